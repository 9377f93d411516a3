"""Sees to it that row i of X belongs with row i of y, the weights and the groups.

Rows are paired by position. Two things can break that unnoticed. dask's shuffles, which `merge`,
`sort_values` and `set_index` use, put a partition's rows in a new order each time they run. And two
labelled arrays may hold the same rows in different orders.
"""

import re
import shutil
import sys
import tempfile
import weakref
from functools import partial
from pathlib import Path
from typing import Any

import dask
import numpy as np
from dask.utils import key_split

from daskelm.data.frame_columns import is_a
from daskelm.engine.machine import active_client
from daskelm.engine.sources import StoredSource
from daskelm.errors import warn

_SHUFFLED = "comes from a dask shuffle, which can give its rows in another order each time it runs"
_SHUFFLE_TASK = re.compile(r"barrier$|(task|simple)shuffle|broadcastjoin")


def aligned(**arrays: Any) -> list[Any]:
    """Return the arrays in the order given, with each shuffled frame fixed in one order."""
    given = {name: a for name, a in arrays.items() if a is not None and not np.isscalar(a)}
    if shuffled := [name for name, array in given.items() if is_shuffled(array)]:
        frames = {name: given[name] for name in shuffled if _is_dask_frame(given[name])}
        if len(frames) < len(given) > 1:
            warn(
                f"{shuffled[0]} {_SHUFFLED}, so they may be paired with the wrong rows. Select "
                "all the columns from one dask frame, or call persist() on it before you take "
                "arrays from it."
            )
        given |= dict(zip(frames, _computed_once(list(frames.values())), strict=True))
    (lead, first), *others = given.items() or [("X", None)]
    for name, array in others:
        if _has_same_labels_in_another_order(first, array):
            warn(
                f"{lead} and {name} have the same row labels in another order, but their rows are "
                f"paired by position. If they belong together by label, reorder {name} to match."
            )
    return list((arrays | given).values())


def is_shuffled(array: Any) -> bool:
    """Return whether a dask collection's order of rows can change from one run to the next.

    The shuffles on disk and between workers keep no order, and both wait at a barrier. The order
    after a shuffle by tasks or a broadcast join follows from the partitions that were read, and
    dask puts more Parquet files in a partition the fewer columns are selected.
    """
    may_be = "dask.dataframe" in sys.modules and dask.is_dask_collection(array)
    if not may_be or StoredSource.find_behind(array):
        return False
    graph = (array.optimize() if _is_dask_frame(array) else array).__dask_graph__()
    task_names = {key_split(key) for key in graph}
    return any(_SHUFFLE_TASK.search(name) for name in task_names)


def warn_of_lazy_order(X: Any) -> None:
    if is_shuffled(X):
        warn(
            f"X {_SHUFFLED}, so a lazy result may not line up with the frame. Call persist() on "
            "the frame first, or predict within its map_partitions."
        )


def _is_dask_frame(array: Any) -> bool:
    return is_a(array, "dask.dataframe", "DataFrame", "Series")


class _Scratch:
    """A private folder of partitions, which is removed once no graph refers to it."""

    def __init__(self) -> None:
        parent = dask.config.get("temporary-directory", None)
        self.folder = Path(tempfile.mkdtemp(prefix="daskelm-", dir=parent))
        weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)

    def write(self, name: str, partition: Any) -> str:
        partition.to_pickle(self.folder / name)
        return name

    def read(self, name: str) -> Any:
        import pandas as pd

        return pd.read_pickle(self.folder / name)


def _computed_once(frames: list[Any]) -> list[Any]:
    """Run the frames together, and keep their partitions: on the workers, or else on disk.

    They are not optimised, since dask would then give each selection a shuffle of its own.
    """
    if not frames:
        return []
    import dask.dataframe as dd
    from dask.dataframe.utils import make_meta

    partitions = [frame.to_delayed(optimize_graph=False) for frame in frames]
    metas = list(map(make_meta, frames))
    if client := active_client():
        kept = dask.persist(*partitions, scheduler=client, optimize_graph=False)
        return [
            dd.from_delayed(parts, meta=meta, verify_meta=False).persist(scheduler=client)
            for parts, meta in zip(kept, metas, strict=True)
        ]
    scratch = _Scratch()
    writes = [
        [dask.delayed(partial(scratch.write, f"{i}-{j}"))(part) for j, part in enumerate(parts)]
        for i, parts in enumerate(partitions)
    ]
    return [
        dd.from_map(scratch.read, files, meta=meta, enforce_metadata=False)
        for files, meta in zip(dask.compute(*writes), metas, strict=True)
    ]


def _has_same_labels_in_another_order(first: Any, second: Any) -> bool:
    mine, theirs = _row_labels(first), _row_labels(second)
    if mine is None or theirs is None:
        return False
    lazy = [dask.is_dask_collection(labels) for labels in (mine, theirs)]
    if all(lazy) and mine.optimize().__dask_keys__() == theirs.optimize().__dask_keys__():
        return False
    if not any(lazy) and mine.equals(theirs):
        return False
    (*my_set, my_order), (*their_set, their_order) = _fingerprint(mine), _fingerprint(theirs)
    return my_set == their_set and my_order != their_order


def _row_labels(array: Any) -> Any:
    if is_a(array, "pandas", "DataFrame", "Series") or _is_dask_frame(array):
        return array.index
    if is_a(array, "xarray", "DataArray") and array.ndim:
        return array.indexes.get(array.dims[0])
    return None


def _fingerprint(labels: Any) -> tuple[int, int, int]:
    """Return the count, a sum of hashes that ignores the order, and one that weighs each by it."""
    if not dask.is_dask_collection(labels):
        import pandas as pd

        hashes = pd.util.hash_pandas_object(labels, index=False).to_numpy()
        return len(hashes), int(hashes.sum()), int(hashes @ np.arange(len(hashes), dtype=np.uint64))
    count = total = ordered = 0
    for rows, plain, weighted in dask.compute(
        *map(dask.delayed(_fingerprint), labels.to_delayed())
    ):
        ordered += weighted + count * plain
        count, total = count + rows, total + plain
    return count, total % 2**64, ordered % 2**64
