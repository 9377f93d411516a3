"""Trains under a small memory limit on a store that is larger than this machine's memory.

The store is written to a temporary folder (see --folder), and deleted afterwards.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

import psutil

from benchmarks import harness
from benchmarks.harness import megabytes
from benchmarks.memory import fit


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--share", type=float, default=1.15, help="the data's size over memory's")
    parser.add_argument("--hidden", type=int, default=1024)
    parser.add_argument("--memory-limit", default="1GB")
    parser.add_argument("--folder", default=tempfile.gettempdir())
    options = parser.parse_args(arguments)

    memory = psutil.virtual_memory().total
    size, free = options.share * memory, shutil.disk_usage(options.folder).free
    if free < 1.2 * size:
        sys.exit(
            f"This needs {megabytes(1.2 * size)} in {options.folder}, which has {megabytes(free)}."
        )
    rows = int(size / (4 * harness.INPUTS))
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        store = Path(folder, "large.zarr")
        harness.in_new_process(harness.write_store, store, rows)
        on_disk = sum(file.stat().st_size for file in store.rglob("*"))
        result = fit(store, options.hidden, options.memory_limit)

    print(f"{harness.describe_machine()}, {memory / 1e9:.1f} GB of memory")
    harness.print_table(
        ("rows", "on disk", "units", "limit", "peak", "planned", "time", "planned"),
        [
            (
                *(f"{result['rows']:,}", f"{on_disk / 1e9:.1f} GB", f"{options.hidden:,}"),
                *(options.memory_limit, megabytes(result["peak"]), megabytes(result["planned"])),
                *(f"{result['seconds']:.0f} s", f"{result['planned_seconds']:.0f} s"),
            )
        ],
    )


if __name__ == "__main__":
    main()
