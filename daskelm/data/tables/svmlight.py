"""Streams svmlight (LIBSVM) files into sparse rows on disk.

A feature's index is its column, whether the file counts from 0 or 1: column 0 is then merely
empty, and two files can never disagree about it.
"""

import logging
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskelm.data.dataset import Dataset
from daskelm.data.raw import RawFile, SparseRows
from daskelm.data.tables import streams
from daskelm.data.tables.profile import MAX_INPUTS
from daskelm.engine.progress import Progress
from daskelm.errors import InputError, format_count, warn

log = logging.getLogger("daskelm")

_NUMBER = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?"
_LINE = rf"^({_NUMBER}([ \t]+[0-9]{{1,15}}:{_NUMBER})*)?$"
_PARTS = ("y", "indptr", "indices", "data")


def read(paths: list[Path], folder: Path, width: int | None) -> Dataset:
    """With a `width`, later features are ignored and counted: a model has never seen them."""
    rows = entries = widest = beyond = finished = 0
    whole, total = True, sum(path.stat().st_size for path in paths)
    with ExitStack() as stack:
        out = {name: stack.enter_context((folder / name).open("wb")) for name in _PARTS}
        progress = stack.enter_context(Progress("reading", total, None, unit="B"))
        out["indptr"].write(np.zeros(1, np.int64).data)
        for path in paths:
            line = 0
            with streams.unpacked(path) as (content, file):
                text = streams.Utf8(path, "utf-8")(streams.blocks(content, path))
                for block in streams.whole_lines(text, path):
                    lines = pa.array(block.splitlines(), pa.string())
                    y, lengths, indices, data = _parse(lines, line, path)
                    for name, values in zip(
                        _PARTS, (y, entries + np.cumsum(lengths), indices, data), strict=True
                    ):
                        out[name].write(np.ascontiguousarray(values).data)
                    line, rows, entries = line + len(lines), rows + len(y), entries + len(data)
                    widest = max(widest, int(indices.max(initial=0)) + 1)
                    if width is None and widest > MAX_INPUTS:
                        raise InputError(
                            f"{path.name} has feature {widest - 1:,}; the limit is {MAX_INPUTS:,}."
                        )
                    beyond += int(np.sum(indices >= width)) if width else 0
                    whole &= bool(np.all((y % 1 == 0) & (np.abs(y) < 2**53)))
                    progress.report(0, finished + file.tell(), total)
            finished += path.stat().st_size
    if not rows:
        raise InputError(f"{paths[0].name} has no rows.")
    if beyond:
        warn(
            f"Ignored {format_count(beyond, 'value')} of features that the model was not trained on."
        )
    log.info(
        "%s: svmlight, %s, %s.",
        paths[0].name,
        format_count(rows, "row"),
        format_count(widest, "input"),
    )

    def part(name: str, length: int, dtype: Any) -> RawFile:
        return RawFile(folder / name, (length,), np.dtype(dtype))

    arrays = (
        part("data", entries, float),
        part("indices", entries, np.int64),
        part("indptr", rows + 1, np.int64),
    )
    y_lazy = part("y", rows, float).to_dask()
    X = SparseRows(*arrays, (rows, width or widest)).to_dask()
    return Dataset(paths[0], X, y_lazy.astype(np.int64) if whole else y_lazy, None)


def _parse(
    lines: Any, before: int, path: Path
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    bare = pc.ascii_trim_whitespace(pc.replace_substring_regex(lines, r"#.*|[ \t]qid:[0-9]+", ""))
    if (bad := pc.index(pc.match_substring_regex(bare, _LINE), False).as_py()) >= 0:
        raise InputError(
            f"Line {before + bad + 1:,} of {path.name} is not one number followed by index:value "
            f"pairs: {lines[bad].as_py()[:80]!r}."
        )
    words = pc.ascii_split_whitespace(
        pc.replace_substring(bare.filter(pc.not_equal(bare, "")), ":", " ")
    )
    counts = pc.list_value_length(words).to_numpy().astype(np.int64)
    values = words.flatten().cast(pa.float64()).to_numpy()
    firsts = np.cumsum(counts) - counts
    pairs = np.delete(values, firsts)
    return values[firsts], counts // 2, pairs[::2].astype(np.int64), pairs[1::2]
