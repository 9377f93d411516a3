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
from daskelm.engine.progress import Progress
from daskelm.errors import InputError, format_count, warn

log = logging.getLogger("daskelm")

MAX_INDEX = 2**24  # the largest index of a feature; the weights of 256 units then take 17 GB

_NUMBER = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?"
_LINE = rf"^({_NUMBER}([ \t]+[0-9]{{1,15}}:{_NUMBER})*)?$"
_ARRAYS = ("y", "indptr", "indices", "data")  # the scratch files: targets, and a CSR matrix


def read(paths: list[Path], folder: Path, width: int | None) -> Dataset:
    """Copy the files into sparse arrays in `folder`, and return those as a dataset.

    `width` is a model's number of inputs. Later features are ignored and counted, since the model
    has never seen them.
    """
    n_rows = n_entries = n_features = n_ignored = 0
    has_whole_targets = True
    total_bytes = sum(path.stat().st_size for path in paths)
    finished_bytes = 0
    with ExitStack() as stack:
        out = {name: stack.enter_context((folder / name).open("wb")) for name in _ARRAYS}
        progress = stack.enter_context(Progress("reading", total_bytes, None, unit="B"))
        out["indptr"].write(np.zeros(1, np.int64).data)
        for path in paths:
            n_lines = 0
            with streams.open_unpacked(path) as (content, file):
                text = streams.Utf8Transcoder(path, "utf-8")(streams.read_blocks(content, path))
                for block in streams.cut_at_lines(text, path):
                    lines = pa.array(block.splitlines(), pa.string())
                    y, lengths, indices, data = _parse(lines, n_lines, path)
                    indptr = n_entries + np.cumsum(lengths)
                    for name, values in zip(_ARRAYS, (y, indptr, indices, data), strict=True):
                        out[name].write(np.ascontiguousarray(values).data)
                    n_lines += len(lines)
                    n_rows += len(y)
                    n_entries += len(data)
                    last_index = int(indices.max(initial=0))
                    if width is None and last_index > MAX_INDEX:
                        raise InputError(
                            f"{path.name} has feature {last_index:,}; the limit is {MAX_INDEX:,}."
                        )
                    n_features = max(n_features, last_index + 1)
                    if width:
                        n_ignored += int(np.sum(indices >= width))
                    has_whole_targets &= bool(np.all((y % 1 == 0) & (np.abs(y) < 2**53)))
                    progress.report(0, finished_bytes + file.tell(), total_bytes)
            finished_bytes += path.stat().st_size
    if not n_rows:
        raise InputError(f"{paths[0].name} has no rows.")
    if n_ignored:
        warn(
            f"Ignored {format_count(n_ignored, 'value')} of features that the model was not "
            "trained on."
        )
    log.info(
        "%s: svmlight, %s, %s.",
        paths[0].name,
        format_count(n_rows, "row"),
        format_count(n_features, "input"),
    )
    X, targets = _open_arrays(folder, (n_rows, width or n_features), n_entries)
    return Dataset(paths[0], X, targets.astype(np.int64) if has_whole_targets else targets, None)


def _open_arrays(folder: Path, shape: tuple[int, int], n_entries: int) -> tuple[Any, Any]:
    """Return X and y as dask arrays over the scratch files."""

    def open_array(name: str, length: int, dtype: Any) -> RawFile:
        return RawFile(folder / name, (length,), np.dtype(dtype))

    data = open_array("data", n_entries, float)
    indices = open_array("indices", n_entries, np.int64)
    indptr = open_array("indptr", shape[0] + 1, np.int64)
    y = open_array("y", shape[0], float).to_dask()
    return SparseRows(data, indices, indptr, shape, drops_later_columns=True).to_dask(), y


def _parse(
    lines: Any, n_before: int, path: Path
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the lines' targets, each row's number of entries, and their indices and values.

    `n_before` is the number of earlier lines in the file, for an error's message.
    """
    bare = pc.ascii_trim_whitespace(pc.replace_substring_regex(lines, r"#.*|[ \t]qid:[0-9]+", ""))
    bad = pc.index(pc.match_substring_regex(bare, _LINE), False).as_py()
    if bad >= 0:
        raise InputError(
            f"Line {n_before + bad + 1:,} of {path.name} is not one number followed by index:value "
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
