"""The sources X and groups of a table, which read from its scratch files."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskelm.data.raw import RawFile
from daskelm.data.tables.column_coder import ColumnCoder, as_text
from daskelm.data.tables.passthrough import PassthroughColumns
from daskelm.data.tables.schema import OTHER, Column, Schema
from daskelm.engine.sources import StoredSource


class TableInputs(StoredSource):
    """A source of the model's inputs, which expands coded rows a batch at a time."""

    def __init__(
        self, coded: RawFile, schema: Schema, used: dict[int, Column], coders: list[ColumnCoder]
    ) -> None:
        super().__init__((coded.shape[0], len(schema.inputs)), np.dtype(float), 1)
        self.coded = coded
        self.schema = schema
        self.columns = list(used)  # the positions of the schema's columns in the coded rows
        # Levels were numbered as they were met, before it was known which would be kept.
        self.renumbering = {
            position: _final_codes(column, coders[j])
            for position, (j, column) in enumerate(used.items())
            if coders[j].kind == "category" and not coders[j].trained
        }

    def read(self, start: int, stop: int) -> np.ndarray:
        blocks = self.coded.small_blocks(start, stop)
        rows = np.concatenate([block.take(self.columns, axis=1) for block in blocks])
        for j, final in self.renumbering.items():
            rows[:, j] = final[np.nan_to_num(rows[:, j], nan=-1).astype(np.intp)]
        return self.schema.expand(rows)


class TableGroups(StoredSource):
    """A source of each row's group: the first carried column as text, with None where empty."""

    def __init__(self, passthrough: PassthroughColumns) -> None:
        super().__init__((passthrough.starts[-1],), np.dtype(object), 1)
        self.passthrough = passthrough

    def read(self, start: int, stop: int) -> np.ndarray:
        cells = as_text(self.passthrough.read(start, stop)[0].combine_chunks())
        cells = pc.replace_substring_regex(cells, r"^(-?[0-9]+)\.0$", r"\1")
        return pc.if_else(pc.equal(cells, ""), None, cells).to_numpy(zero_copy_only=False)


def _final_codes(column: Column, coder: ColumnCoder) -> np.ndarray:
    """Return the schema's code for each level that was met, and last a NaN for the empty cells."""
    names = coder.levels.names
    if column.kind == "boolean":
        codes = ColumnCoder.from_column(column).look_up_codes(names.to_pylist())
    else:
        codes = pc.index_in(names, pa.array(column.levels, pa.string())).fill_null(OTHER).to_numpy()
    return np.r_[codes, np.nan].astype(np.float32)
