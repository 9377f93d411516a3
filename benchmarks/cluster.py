"""Worker processes beside threads, the costs of a task and a merge, and a projection from those.

The projection is arithmetic on costs measured here. No large cluster is run.
"""

import argparse
import math
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from distributed import Client, LocalCluster, get_task_stream

import daskelm as de
from benchmarks import harness
from daskelm.data.manifest import CRC_BYTES
from daskelm.data.store_writer import StoreWriter, WrittenChunks
from daskelm.engine.machine import Machine
from daskelm.engine.plan import make_plan
from daskelm.engine.progress import Progress
from daskelm.engine.reduce import Pass, tree
from daskelm.engine.rows import Rows
from daskelm.maths.features.layer import LayerShape
from daskelm.maths.linear.moments import Moments
from daskelm.passes.solve_method import SolveMethod

NETWORK = 1.25e9  # bytes a second, assumed


@contextmanager
def workers(count: int) -> Iterator[Client]:
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=count, threads_per_worker=1, **loopback) as up,
        Client(up) as client,
    ):
        yield client


def best(action: Callable[[], Any], rounds: int) -> float:
    """After a warm-up."""
    seconds = []
    for _ in range(rounds + 1):
        start = time.perf_counter()
        action()
        seconds.append(time.perf_counter() - start)
    return min(seconds[1:])


def graph_of(path: Path, n_rows: int, hidden: int, cores: int) -> tuple[float, Any, Any]:
    """The seconds to open a store of metadata alone, and to plan and build its training graph."""
    examples = {"X": np.empty((0, harness.INPUTS), np.float32), "y": np.empty(0, np.float32)}
    writer = StoreWriter(path, examples, n_rows)
    checksums = bytes(CRC_BYTES * math.ceil(n_rows / writer.chunk_rows))
    writer.finish(WrittenChunks(dict.fromkeys(examples, checksums), None))

    start = time.perf_counter()
    data = de.open_dataset(path)
    rows = Rows.of(X=data.X, y=data.y)
    cost = SolveMethod("gram", "float32").cost(LayerShape(harness.INPUTS, hidden), 1, rows)
    machine = replace(Machine.current(), processes=cores, limit=4 * 10**9)
    plan = make_plan("training", rows, cost, machine)
    graph = tree(Pass("training", list, cost), rows, plan, Progress.hidden()).dask
    return time.perf_counter() - start, plan, graph


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--hidden", type=int, default=1024)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="of the projected jobs")
    options = parser.parse_args(arguments)
    h, cores, folder = (
        options.hidden,
        math.ceil(1000 * options.scale),
        tempfile.TemporaryDirectory(),
    )
    harness.write_store(store := Path(folder.name, "d.zarr"), options.rows)
    data = de.open_dataset(store)

    def fit(share: float = 1) -> float:
        start, arrays = time.perf_counter(), (data.X, data.y)
        if share < 1:
            arrays = tuple(array[: int(share * options.rows)] for array in arrays)
        de.ELMRegressor(h, random_state=0).fit(*arrays)
        return time.perf_counter() - start

    seconds = dict.fromkeys(("two threads", "one worker", "two workers"), math.inf)
    for _ in range(options.rounds):  # in turns, since the machine's speed drifts
        for way, count in zip(seconds, range(3), strict=True):
            with workers(count) if count else de.config(workers=2):
                fit(0.1)
                seconds[way] = min(seconds[way], fit())
    with folder, workers(2) as client:
        fit(0.1)
        with get_task_stream() as tasks:
            fit()
        leaves = [task for task in tasks.data if str(task["key"][0]).startswith("training")]
        row = sum(s["stop"] - s["start"] for t in leaves for s in t["startstops"]) / options.rows
        count = 2 * cores
        task = best(lambda: client.gather(client.map(abs, range(count), pure=False)), 1) / count
        terabyte = int(options.scale * 1e12 / (4 * harness.INPUTS))
        built, small, _ = graph_of(Path(folder.name, "a"), terabyte, h, cores)
        building, plan, large = graph_of(Path(folder.name, "b"), 4 * terabyte, h, cores)

    sums = replace(Moments.empty(h + 1), weight=1.0, scatter=np.eye(h + 1))
    merge, send = best(lambda: sums.merge(sums), 5), sums.scatter.nbytes / NETWORK
    print(f"{options.rows:,} x {harness.INPUTS} rows, {h:,} units\n{harness.describe_machine()}")
    table = [(way, f"{s:.2f} s", f"{seconds['one worker'] / s:.2f}") for way, s in seconds.items()]
    harness.print_table(("way", "time", "speed, against one worker"), table)
    print(f"A row: {row * 1e6:.1f} µs. A task: {task * 1e3:.2f} ms. A merge: {merge * 1e3:.1f} ms.")
    print(f"Graph of {terabyte:,} rows: {len(small.leaves):,} leaves, built in {built:.1f} s")

    n = 4 * terabyte
    parts = {
        "building the graph": building,
        "the rows": n * row / cores,
        "merging and sending": len(plan.leaves) * (merge + send) / cores,
        "the tree's last levels": math.log(cores + 1, plan.fan_in) * plan.fan_in * (merge + send),
        "scheduling, if none overlaps": len(large) * task,
    }
    parts["in all"] = sum(parts.values())
    header = f"projection: {n:,} rows, {cores:,} cores", "time"
    harness.print_table(header, [(name, f"{value:.1f} s") for name, value in parts.items()])


if __name__ == "__main__":
    main()
