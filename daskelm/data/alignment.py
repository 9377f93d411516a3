"""Makes sure that row i of X belongs with row i of y, the weights and the groups.

Rows are paired by position. Two things can break that unnoticed. dask's shuffles, which `merge`,
`sort_values` and `set_index` use, put a partition's rows in a new order each time they run. And two
labelled arrays may hold the same rows in different orders.
"""

import re
import shutil
import sys
import tempfile
import weakref
from dataclasses import dataclass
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
# Matches the names of the dask tasks after which the order of rows is not fixed.
_SHUFFLE_TASK = re.compile(r"barrier$|(task|simple)shuffle|broadcastjoin")


def align_rows(**arrays: Any) -> list[Any]:
    """Return the arrays in the order given, with each shuffled frame fixed in one order of rows.

    Warn if their rows may still be paired wrongly.
    """
    row_arrays = {
        name: array
        for name, array in arrays.items()
        if array is not None and not np.isscalar(array)
    }
    row_arrays |= _fix_shuffled_frames(row_arrays)
    _warn_of_reordered_labels(row_arrays)
    return list((arrays | row_arrays).values())


def _fix_shuffled_frames(arrays: dict[str, Any]) -> dict[str, Any]:
    """Compute those arrays that are shuffled dask frames, and return the results by name.

    Warn if they come with any other array, since that cannot be given the same order.
    """
    shuffled = [name for name, array in arrays.items() if is_shuffled(array)]
    if not shuffled:
        return {}
    frames = {name: arrays[name] for name in shuffled if _is_dask_frame(arrays[name])}
    if len(arrays) > 1 and len(frames) < len(arrays):
        warn(
            f"{shuffled[0]} {_SHUFFLED}, so they may be paired with the wrong rows. Select "
            "all the columns from one dask frame, or call persist() on it before you take "
            "arrays from it."
        )
    return dict(zip(frames, _compute_once(list(frames.values())), strict=True))


def _warn_of_reordered_labels(arrays: dict[str, Any]) -> None:
    """Warn of each array that has the row labels of the first one, in another order."""
    if not arrays:
        return
    (first_name, first), *others = arrays.items()
    for name, array in others:
        if _has_same_labels_in_another_order(first, array):
            warn(
                f"{first_name} and {name} have the same row labels in another order, but their "
                "rows are paired by position. If they belong together by label, reorder "
                f"{name} to match."
            )


def is_shuffled(array: Any) -> bool:
    """Return whether a dask collection's order of rows can change from one run to the next.

    The shuffles on disk and between workers keep no order, and both wait at a barrier. The order
    after a shuffle by tasks or a broadcast join follows from the partitions that were read, and
    dask puts more Parquet files in a partition the fewer columns are selected.
    """
    may_come_from_frame = "dask.dataframe" in sys.modules and dask.is_dask_collection(array)
    if not may_come_from_frame or StoredSource.of_dask_array(array):
        return False
    graph = (array.optimize() if _is_dask_frame(array) else array).__dask_graph__()
    task_names = {key_split(key) for key in graph}
    return any(_SHUFFLE_TASK.search(name) for name in task_names)


def warn_if_shuffled(X: Any) -> None:
    """Warn if X is shuffled, since a lazy result for it may then have its rows in another order."""
    if is_shuffled(X):
        warn(
            f"X {_SHUFFLED}, so a lazy result may not line up with the frame. Call persist() on "
            "the frame first, or predict within its map_partitions."
        )


def _is_dask_frame(array: Any) -> bool:
    return is_a(array, "dask.dataframe", "DataFrame", "Series")


class _ScratchFolder:
    """A private folder of partitions, which is removed once no graph refers to it."""

    def __init__(self) -> None:
        parent = dask.config.get("temporary-directory", None)
        self.folder = Path(tempfile.mkdtemp(prefix="daskelm-", dir=parent))
        weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)

    def write(self, name: str, partition: Any) -> str:
        """Save a partition in the folder, and return the name to read it by."""
        partition.to_pickle(self.folder / name)
        return name

    def read(self, name: str) -> Any:
        import pandas as pd

        return pd.read_pickle(self.folder / name)


def _compute_once(frames: list[Any]) -> list[Any]:
    """Compute dask frames together, and return frames that read the resulting partitions.

    The partitions are kept on the workers or, without a cluster, on disk. The frames are not
    optimised, since dask would then give each selection a shuffle of its own.
    """
    if not frames:
        return []
    import dask.dataframe as dd
    from dask.dataframe.utils import make_meta

    partitions = [frame.to_delayed(optimize_graph=False) for frame in frames]
    metas = list(map(make_meta, frames))
    if client := active_client():
        persisted = dask.persist(*partitions, scheduler=client, optimize_graph=False)
        return [
            dd.from_delayed(parts, meta=meta, verify_meta=False).persist(scheduler=client)
            for parts, meta in zip(persisted, metas, strict=True)
        ]
    scratch = _ScratchFolder()
    writes = [
        [dask.delayed(partial(scratch.write, f"{i}-{j}"))(part) for j, part in enumerate(parts)]
        for i, parts in enumerate(partitions)
    ]
    return [
        dd.from_map(scratch.read, files, meta=meta, enforce_metadata=False)
        for files, meta in zip(dask.compute(*writes), metas, strict=True)
    ]


def _has_same_labels_in_another_order(first: Any, second: Any) -> bool:
    first_labels, second_labels = _row_labels(first), _row_labels(second)
    if first_labels is None or second_labels is None:
        return False
    if _is_same_index(first_labels, second_labels):
        return False
    first_hashes, second_hashes = _hash_labels(first_labels), _hash_labels(second_labels)
    return (
        first_hashes.n_labels == second_hashes.n_labels
        and first_hashes.unordered == second_hashes.unordered
        and first_hashes.ordered != second_hashes.ordered
    )


def _is_same_index(first: Any, second: Any) -> bool:
    """Return whether two indexes can be seen to be equal without computing a dask collection."""
    is_lazy = [dask.is_dask_collection(labels) for labels in (first, second)]
    if all(is_lazy):
        return first.optimize().__dask_keys__() == second.optimize().__dask_keys__()
    return not any(is_lazy) and first.equals(second)


def _row_labels(array: Any) -> Any:
    """Return the index of a pandas, dask or xarray object's rows, or None if it has none."""
    if is_a(array, "pandas", "DataFrame", "Series") or _is_dask_frame(array):
        return array.index
    if is_a(array, "xarray", "DataArray") and array.ndim:
        return array.indexes.get(array.dims[0])
    return None


@dataclass(frozen=True)
class _LabelHashes:
    """Sums of the hashes of row labels, modulo 2⁶⁴."""

    n_labels: int
    unordered: int  # Σ hash(label i), which is the same in any order
    ordered: int  # Σ i · hash(label i)


def _hash_labels(labels: Any) -> _LabelHashes:
    """Return the sums of the hashes of an index. A dask index is hashed partition by partition."""
    if not dask.is_dask_collection(labels):
        import pandas as pd

        hashes = pd.util.hash_pandas_object(labels, index=False).to_numpy()
        positions = np.arange(len(hashes), dtype=np.uint64)
        return _LabelHashes(len(hashes), int(hashes.sum()), int(hashes @ positions))
    tasks = map(dask.delayed(_hash_labels), labels.to_delayed())
    n_labels = unordered = ordered = 0
    for partition in dask.compute(*tasks):
        ordered += partition.ordered + n_labels * partition.unordered
        unordered += partition.unordered
        n_labels += partition.n_labels
    return _LabelHashes(n_labels, unordered % 2**64, ordered % 2**64)
