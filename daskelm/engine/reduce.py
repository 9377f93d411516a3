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
from daskelm.engine.rows import Batch, Rows, batches
from daskelm.engine.sources import InMemorySource, StoredSource

_BRIEF = 0.1  # seconds of work, for which waking BLAS's threads costs more than they save


class Summary(Protocol):
    def merge(self, other: Self) -> Self:
        """The summary of these rows and those that follow them. It changes neither."""


S = TypeVar("S", bound=Summary)


@dataclass(frozen=True)
class NoSummary:
    """The summary of a pass that is run only for what it writes."""

    def merge(self, other: Self) -> Self:
        return self


@dataclass(frozen=True)
class Batches:
    """The rows of one leaf, to be gone through once."""

    max_rows: int  # rows in the largest tile, for sizing buffers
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
    """What a checkpoint needs to keep a pass's summary."""

    stored_name: str  # of the pass; unlike its label, this is part of the format
    types: tuple[type, ...]  # that the summary is made of
    identity: Any = None  # all that it depends on, if that is not the pass's function and its rows
    divisible: bool = True  # False if its rows are not in the places that the identity has them


@dataclass(frozen=True)
class Pass(Generic[S]):
    name: str  # as in "training": shown in the progress bar, the dashboard and messages
    summarise: Callable[[Batches], S]
    cost: Cost
    memo: Memo | None = None


def merge_all(summaries: Iterable[S]) -> S:
    return reduce(lambda total, summary: total.merge(summary), summaries)


def execute(job: Pass[S], rows: Rows, plan: Plan, progress: Progress) -> S:
    """Run a pass by the given plan, and return the summary of all the rows."""
    if _needs_no_scheduler(rows, plan):
        nodes: dict[Any, Any] = {}
        for source in rows.sources.values():
            nodes |= {key: node() for key, node in source.graph().items()}
        blocks = _blocks(rows, rows.start, rows.stop, plan)(nodes)
        return _Leaf.of(job, rows, plan, progress)(rows.start, rows.stop, blocks)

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
    if plan.machine.client or plan.core_seconds < _BRIEF:
        return 1
    return plan.machine.threads // plan.threads


def leaf_tasks(
    name: str, make: Callable[[Batches], Any], rows: Rows, plan: Plan, progress: Progress
) -> list[Delayed]:
    """What `make` gives for each leaf, with no merging."""
    graph, leaves = _leaves(Pass(name, make, Cost()), rows, plan, progress)
    layer = HighLevelGraph.from_collections(name := f"{name}-{uuid.uuid4().hex}", dict(graph))
    return [Delayed(part.key, layer, layer=name) for part in leaves]


@dataclass(frozen=True)
class _Leaf(Generic[S]):
    """What all leaves have in common. It is one node of the graph, so a worker is sent it once."""

    summarise: Callable[[Batches], S]
    names: list[str]
    batch_rows: int
    blas: int
    trims: bool  # whether earlier leaves and merges leave enough behind to be worth handing back
    progress: Progress
    build: str | None  # that a worker must have, though it joins while the pass runs

    @classmethod
    def of(cls, job: Pass[S], rows: Rows, plan: Plan, progress: Progress) -> "_Leaf[S]":
        client = plan.machine.client
        trims = len(plan.leaves) > plan.threads and job.cost.summary_bytes > 2**20
        build = cluster.build() if client else None
        return cls(
            job.summarise,
            list(rows.sources),
            plan.batch_rows,
            _blas_threads(plan),
            trims,
            progress,
            build,
        )

    def __call__(self, start: int, stop: int, blocks: list[Iterable[np.ndarray]]) -> S:
        def reported() -> Iterator[Batch]:
            named = dict(zip(self.names, blocks, strict=True))
            for batch in batches(named, start, stop, self.batch_rows):
                yield batch
                self.progress.report(start, batch.stop, stop)

        if self.build:
            cluster.require_build(self.build, cluster.build(), "A worker that has just joined")
        if self.trims:
            release_memory()
        with blas_threads(self.blas):
            return self.summarise(Batches(min(self.batch_rows, stop - start), reported()))


def _blocks(rows: Rows, start: int, stop: int, plan: Plan) -> Task:
    return List(*(source.task(start, stop, plan.batch_rows) for source in rows.sources.values()))


def _leaves(
    job: Pass[S], rows: Rows, plan: Plan, progress: Progress
) -> tuple[Graph, list[TaskRef]]:
    graph = Graph(plan.machine.client)
    leaf = graph.add_value(f"{job.name}-setup", _Leaf.of(job, rows, plan, progress))
    for source in rows.sources.values():
        graph.update(source.graph())
    return graph, [
        graph.add_task(job.name, _Leaf.__call__, leaf, *span, _blocks(rows, *span, plan))
        for span in plan.leaves
    ]


def tree(job: Pass[S], rows: Rows, plan: Plan, progress: Progress) -> Delayed:
    """The summary of all the rows, to be computed."""
    graph, level = _leaves(job, rows, plan, progress)
    add = graph.add_task
    if plan.fan_in == 1:
        level = [reduce(lambda total, part: add("merge", _merge, total, part), level)]
    while len(level) > 1:
        groups = [level[i : i + plan.fan_in] for i in range(0, len(level), plan.fan_in)]
        level = [add("merge", _merge, *group) if len(group) > 1 else group[0] for group in groups]
    return Delayed(level[0].key, dict(graph))


def _merge(*summaries: S) -> S:
    return merge_all(summaries)
