"""A scratch file of coded rows, as the sources X, y and groups."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskelm.data.raw import RawFile
from daskelm.data.tables.coding import ColumnCoder
from daskelm.data.tables.profile import Profile
from daskelm.data.tables.schema import Column, Schema
from daskelm.data.tables.spool import Carried
from daskelm.engine.sources import Stored
from daskelm.errors import InputError


class TableInputs(Stored):
    """Coded rows, expanded a tile at a time."""

    def __init__(
        self, coded: RawFile, schema: Schema, used: dict[int, Column], coders: list[ColumnCoder]
    ) -> None:
        super().__init__((coded.shape[0], len(schema.inputs)), np.dtype(float), 1)
        self.coded, self.schema, self.columns = coded, schema, list(used)
        # Levels were numbered as they were met, before it was known which would be kept.
        self.renumbering = {
            place: np.array([*map(ColumnCoder.of(column).code_of, coders[j].codes), np.nan])
            for place, (j, column) in enumerate(used.items())
            if coders[j].kind == "category" and not coders[j].fixed
        }

    def read(self, start: int, stop: int) -> np.ndarray:
        rows = self.coded.read(start, stop).take(self.columns, axis=1)
        for j, final in self.renumbering.items():
            rows[:, j] = final[np.nan_to_num(rows[:, j], nan=-1).astype(np.intp)]
        return self.schema.expand(rows)


class TableTarget(Stored):
    """The last coded column: whole numbers as integers, and labels as the file has them."""

    def __init__(self, coded: RawFile, coder: ColumnCoder, profile: Profile) -> None:
        self.coded, self.labels = coded, None
        largest = max(abs(profile.stats.low[-1]), abs(profile.stats.high[-1]))
        if coder.kind == "category":
            self.labels = _as_given(list(coder.codes), coder.arrow_type)
            dtype = self.labels.dtype
        elif coder.kind == "number":
            dtype = np.dtype(float if profile.fractional[-1] or largest >= 2**53 else np.int64)
        else:
            raise InputError(
                f"The target {coder.name!r} holds {coder.kind}s. To take them as classes, make it "
                "a category with types=."
            )
        super().__init__(coded.shape[:1], dtype, 1)

    def read(self, start: int, stop: int) -> np.ndarray:
        values = np.concatenate([b[:, -1].copy() for b in self.coded.small_blocks(start, stop)])
        return (
            values.astype(self.dtype)
            if self.labels is None
            else self.labels[values.astype(np.intp)]
        )


class TableGroups(Stored):
    """A carried column, as text."""

    def __init__(self, carried: Carried) -> None:
        super().__init__((carried.starts[-1],), np.dtype(object), 1)
        self.carried = carried

    def read(self, start: int, stop: int) -> np.ndarray:
        cells = pc.utf8_trim_whitespace(self.carried.read(start, stop)[0].cast(pa.string()))
        return pc.if_else(pc.equal(cells, ""), None, cells).to_numpy()


def _as_given(levels: list[str], arrow_type: Any) -> np.ndarray:
    if pa.types.is_boolean(arrow_type) or pa.types.is_integer(arrow_type):
        return pa.array(levels).cast(arrow_type).to_numpy(zero_copy_only=False)
    return np.array(levels, dtype=object)
