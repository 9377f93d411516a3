"""The sources X, weights and groups of a table, which read from its scratch files."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskelm.data.raw import RawFile
from daskelm.data.tables.coded import CodedFiles
from daskelm.data.tables.column_coder import ColumnCoder, as_text
from daskelm.data.tables.passthrough import PassthroughColumns
from daskelm.data.tables.schema import OTHER, Column, Schema
from daskelm.engine.sources import StoredSource


class TableInputs(StoredSource):
    """A source of the model's inputs, which expands coded rows a batch at a time."""

    def __init__(
        self, coded: CodedFiles, schema: Schema, used: dict[int, Column], coders: list[ColumnCoder]
    ) -> None:
        super().__init__((len(coded), len(schema.inputs)), _input_dtype(coded, used), 1)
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
        batch = self.coded.read(start, stop, self.columns)
        cells = batch.cells
        for j, final in self.renumbering.items():
            cells[:, j] = final[np.nan_to_num(cells[:, j], nan=-1).astype(np.intp)]
        return self.schema.expand(batch, self.dtype)


class TableColumn(StoredSource):
    """A source of one coded column, as numbers or as the labels that its codes stand for."""

    def __init__(
        self, cells: RawFile, column: int, dtype: Any, labels: np.ndarray | None = None
    ) -> None:
        super().__init__(cells.shape[:1], np.dtype(dtype), 1)
        self.cells = cells
        self.column = column
        self.labels = labels  # the label of each code, or None for numbers

    def read(self, start: int, stop: int) -> np.ndarray:
        blocks = self.cells.small_blocks(start, stop)
        return np.concatenate([self.select(block) for block in blocks])

    def select(self, block: np.ndarray) -> np.ndarray:
        """Return the column's values in some coded rows."""
        if self.labels is None:
            return block[:, self.column].astype(self.dtype)
        return self.labels[block[:, self.column].astype(np.intp)]


class TableColumns(StoredSource):
    """A source of several named columns of numbers, side by side."""

    def __init__(self, columns: dict[str, TableColumn]) -> None:
        self.columns = list(columns.values())
        self.cells = self.columns[0].cells
        dtype = np.result_type(*(column.dtype for column in self.columns))
        super().__init__((self.cells.shape[0], len(columns)), dtype, 1)
        self.schema = Schema.of_names(list(columns))

    def read(self, start: int, stop: int) -> np.ndarray:
        blocks = self.cells.small_blocks(start, stop)
        return np.concatenate(
            [np.column_stack([column.select(b) for column in self.columns]) for b in blocks]
        )


class TableGroups(StoredSource):
    """A source of each row's group: the first carried column as text, with None where empty."""

    def __init__(self, passthrough: PassthroughColumns) -> None:
        super().__init__((passthrough.starts[-1],), np.dtype(object), 1)
        self.passthrough = passthrough

    def read(self, start: int, stop: int) -> np.ndarray:
        cells = as_text(self.passthrough.read(start, stop)[0].combine_chunks())
        cells = pc.replace_substring_regex(cells, r"^(-?[0-9]+)\.0$", r"\1")
        return pc.if_else(pc.equal(cells, ""), None, cells).to_numpy(zero_copy_only=False)


def _input_dtype(coded: CodedFiles, used: dict[int, Column]) -> np.dtype:
    """Return float32 if the inputs include vectors of that type, and it rounds no other cell."""
    vector_types = {file.dtype.name for j, file in coded.vectors.items() if j in used}
    has_cycles = any(column.kind in ("date", "datetime", "time") for column in used.values())
    if vector_types != {"float32"} or has_cycles:
        return np.dtype(float)
    for block in coded.cells.small_blocks(0, len(coded)):
        cells = block[:, list(used)]
        with np.errstate(over="ignore"):
            if not np.array_equal(cells, cells.astype(np.float32), equal_nan=True):
                return np.dtype(float)
    return np.dtype(np.float32)


def _final_codes(column: Column, coder: ColumnCoder) -> np.ndarray:
    """Return the schema's code for each level that was met, and last a NaN for the empty cells."""
    names = coder.levels.names
    if column.kind == "boolean":
        codes = ColumnCoder.from_column(column).look_up_codes(names.to_pylist())
    else:
        codes = pc.index_in(names, pa.array(column.levels, pa.string())).fill_null(OTHER).to_numpy()
    return np.r_[codes, np.nan].astype(np.float32)
