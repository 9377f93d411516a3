"""Runs a pass: each leaf summarises its range of rows, and the summaries merge in a tree."""

import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any, Generic, Protocol, Self, TypeVar

import numpy as np
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import List, Task, TaskRef

from daskelm.engine import cluster
from daskelm.engine.blas import blas_threads
from daskelm.engine.executor import Executor
from daskelm.engine.graph import Graph
from daskelm.engine.machine import release_memory
from daskelm.engine.plan import Cost, Plan, plan_for_first_workers
from daskelm.engine.progress import Progress
from daskelm.engine.rows import Batch, Rows, cut_into_batches
from daskelm.engine.sources import InMemorySource, StoredSource

_MIN_THREADED_SECONDS = 0.1  # for less work, waking BLAS's threads costs more than they save


class Summary(Protocol):
    """What a pass makes of some rows, such as their sums. Any class that can merge is one."""

    def merge(self, other: Self) -> Self:
        """Return the summary of these rows and of those that follow them. It changes neither."""


S = TypeVar("S", bound=Summary)


@dataclass(frozen=True)
class NoSummary:
    """The summary of a pass that is run only for what it writes."""

    def merge(self, other: Self) -> Self:
        return self


@dataclass(frozen=True)
class Batches:
    """The batches of one leaf, in order. They are read as they are needed, and only once."""

    max_rows: int  # in the largest batch, for sizing buffers
    stream: Iterator[Batch]

    def __iter__(self) -> Iterator[Batch]:
        return self.stream


@dataclass(frozen=True)
class Stage:
    """The part that a pass plays in a job, where one kind of pass can play several."""

    label: str  # shown to the user, and free to change
    stored_name: str  # part of the checkpoint's keys


@dataclass(frozen=True)
class Memo:
    """What a checkpoint needs to save a pass's summary, and to find it when the job is run again.

    The summary is filed under a digest of `stored_name`, `identity` and the range of the rows.
    """

    stored_name: str  # of the pass; unlike `Pass.name`, it is part of the checkpoint's format
    types: tuple[type, ...]  # the classes in the summary, beside plain values and arrays
    identity: Any = None  # all that the summary depends on, if not the pass's function and its rows
    # Whether the pass may be saved in rounds and resumed partway. It may not if the rows that it
    # reads are in other places than the identity has them.
    divisible: bool = True


@dataclass(frozen=True)
class Pass(Generic[S]):
    """One reading of the rows, which reduces them to one summary of type S.

    The engine cuts the rows into leaves, calls `summarise` on the batches of each in a dask task,
    and merges the results in the order of their rows. `running.run_pass` does all of that.
    """

    name: str  # as in "training": shown in the progress bar, the dashboard and messages
    summarise: Callable[[Batches], S]  # makes the summary of one leaf
    cost: Cost
    memo: Memo | None = None  # without one, the summary is not saved in a checkpoint


def merge_all(summaries: Iterable[S]) -> S:
    """Merge one or more summaries in order, with a running total."""
    return reduce(lambda total, summary: total.merge(summary), summaries)


def execute(job: Pass[S], rows: Rows, plan: Plan, progress: Progress) -> S:
    """Run a pass by the given plan, and return the summary of all the rows."""
    if _needs_no_scheduler(rows, plan):
        nodes: dict[Any, Any] = {}
        for source in rows.sources.values():
            nodes |= {key: node() for key, node in source.graph().items()}
        slices = _read_task(rows, rows.start, rows.stop, plan)(nodes)
        return _LeafRunner.of(job, rows, plan, progress)(rows.start, rows.stop, slices)

    if plan.machine.is_assumed:
        plan = plan_for_first_workers(plan, job.name, rows, job.cost)
    with Executor(
        plan.machine, threads=plan.threads, blas_threads=_blas_threads(plan), progress=progress
    ) as executor:
        return executor.compute(tree(job, rows, plan, progress))


def _needs_no_scheduler(rows: Rows, plan: Plan) -> bool:
    """Return whether the pass is one leaf that this process can read, and so is a plain call."""
    readable = InMemorySource if plan.machine.client else (InMemorySource, StoredSource)
    sources = rows.sources.values()
    return len(plan.leaves) == 1 and all(isinstance(source, readable) for source in sources)


def _blas_threads(plan: Plan) -> int:
    """Return the BLAS threads of each leaf. With fewer leaves than cores, BLAS has the rest."""
    if plan.machine.client or plan.core_seconds < _MIN_THREADED_SECONDS:
        return 1
    return plan.machine.threads // plan.threads


def leaf_tasks(
    name: str, function: Callable[[Batches], Any], rows: Rows, *, plan: Plan, progress: Progress
) -> list[Delayed]:
    """Return a task for each leaf, which applies the function to its batches. None is merged."""
    graph, leaves = _leaf_graph(Pass(name, function, Cost()), rows, plan, progress)
    layer_name = f"{name}-{uuid.uuid4().hex}"
    layers = HighLevelGraph.from_collections(layer_name, dict(graph))
    return [Delayed(leaf.key, layers, layer=layer_name) for leaf in leaves]


@dataclass(frozen=True)
class _LeafRunner(Generic[S]):
    """Summarises any leaf of a pass. It is one node of the graph, so a worker is sent it once."""

    summarise: Callable[[Batches], S]
    array_names: list[str]
    batch_rows: int
    n_blas_threads: int
    releases_memory: bool  # whether earlier leaves and merges free enough to be worth handing back
    progress: Progress
    required_build: str | None  # that a worker must have, even if it joins while the pass runs

    @classmethod
    def of(cls, job: Pass[S], rows: Rows, plan: Plan, progress: Progress) -> "_LeafRunner[S]":
        """Take from a pass and its plan what a leaf needs to know of them."""
        return cls(
            summarise=job.summarise,
            array_names=list(rows.sources),
            batch_rows=plan.batch_rows,
            n_blas_threads=_blas_threads(plan),
            releases_memory=len(plan.leaves) > plan.threads and job.cost.summary_bytes > 2**20,
            progress=progress,
            required_build=cluster.build() if plan.machine.client else None,
        )

    def __call__(self, start: int, stop: int, slices: list[Iterable[np.ndarray]]) -> S:
        """Summarise the rows from `start` to `stop`, given each array's consecutive slices."""

        def batches_with_progress() -> Iterator[Batch]:
            slices_by_name = dict(zip(self.array_names, slices, strict=True))
            for batch in cut_into_batches(slices_by_name, start, stop, self.batch_rows):
                yield batch
                self.progress.report(start, batch.stop, stop)

        if self.required_build:
            place = "A worker that has just joined"
            cluster.require_build(self.required_build, cluster.build(), place)
        if self.releases_memory:
            release_memory()
        max_rows = min(self.batch_rows, stop - start)
        with blas_threads(self.n_blas_threads):
            return self.summarise(Batches(max_rows, batches_with_progress()))


def _read_task(rows: Rows, start: int, stop: int, plan: Plan) -> Task:
    """Return the part of a leaf's task that evaluates to the slices of each of its arrays."""
    return List(*(source.task(start, stop, plan.batch_rows) for source in rows.sources.values()))


def _leaf_graph(
    job: Pass[S], rows: Rows, plan: Plan, progress: Progress
) -> tuple[Graph, list[TaskRef]]:
    """Return a graph with a task for each leaf of the plan, and those tasks in order."""
    graph = Graph(plan.machine.client)
    runner = graph.add_value(f"{job.name}-setup", _LeafRunner.of(job, rows, plan, progress))
    for source in rows.sources.values():
        graph.update(source.graph())
    leaves = []
    for start, stop in plan.leaves:
        slices = _read_task(rows, start, stop, plan)
        leaves.append(graph.add_task(job.name, _LeafRunner.__call__, runner, start, stop, slices))
    return graph, leaves


def tree(job: Pass[S], rows: Rows, plan: Plan, progress: Progress) -> Delayed:
    """Return the task that gives the summary of all the rows: the root of the tree of merges."""
    graph, level = _leaf_graph(job, rows, plan, progress)

    def add_merge(*nodes: TaskRef) -> TaskRef:
        return graph.add_task("merge", _merge, *nodes) if len(nodes) > 1 else nodes[0]

    if plan.fan_in == 1:  # a running total
        level = [reduce(add_merge, level)]
    while len(level) > 1:
        level = [add_merge(*level[i : i + plan.fan_in]) for i in range(0, len(level), plan.fan_in)]
    return Delayed(level[0].key, dict(graph))


def _merge(*summaries: S) -> S:
    return merge_all(summaries)
