"""What the benchmarks share: made-up stores, fresh processes, and the machine's limit."""

import compileall
import io
import json
import multiprocessing
import os
import platform
import shutil
import subprocess
import sys
import time
import zipfile
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
INPUTS = 100

_FIRST_RELEASE = "ae6293f"

# Runs the command line, and reports the peak memory of that process alone.
_CLI = """
import sys
from benchmarks.harness import peak_bytes
from daskelm.cli import main
main(sys.argv[1:], standalone_mode=False)
print(peak_bytes())
"""


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function where no other has left memory, threads or caches behind."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def run_command(*words: Any, package: Path = ROOT) -> dict[str, Any]:
    """The JSON result of `daskelm WORDS`, with the whole process's peak memory and time.

    `package` is the folder that holds the daskelm to run.
    """
    command = [sys.executable, "-c", _CLI, *map(str, words), "--json", "--quiet"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (package, ROOT)))}
    start = time.perf_counter()
    done = subprocess.run(
        command, stdout=subprocess.PIPE, text=True, check=True, cwd=package, env=environment
    )
    result, peak = done.stdout.splitlines()
    return json.loads(result) | {"peak": int(peak), "wall": time.perf_counter() - start}


def install_versions(folder: Path) -> dict[str, Path]:
    """Copy release 0.1.0, from git, and this checkout's package. Return their folders by name.

    Like an installed package, each has its bytecode and no compiled kernels.
    """
    release, current = folder / "release", folder / "current"
    command = ["git", "archive", "--format=zip", _FIRST_RELEASE, "daskelm"]
    archive = subprocess.run(command, stdout=subprocess.PIPE, check=True, cwd=ROOT).stdout
    zipfile.ZipFile(io.BytesIO(archive)).extractall(release)
    no_caches = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "daskelm", current / "daskelm", ignore=no_caches)
    compileall.compile_dir(folder, quiet=1)
    return {"0.1.0": release, "now": current}


def peak_bytes() -> int:
    """This process's greatest resident memory."""
    status = Path("/proc/self/status")
    if status.exists():  # on Linux, getrusage would count the parent's memory at the fork
        line = next(line for line in status.read_text().splitlines() if line.startswith("VmHWM"))
        return int(line.split()[1]) * 1024
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def write_store(path: Path, rows: int, inputs: int = INPUTS, seed: int = 0) -> None:
    """Gaussian float32 inputs, and a smooth target with noise."""
    import dask.array as da

    import daskelm as de

    rng, chunk = da.random.default_rng(seed), 2**21 // inputs
    X = rng.standard_normal((rows, inputs), chunks=(chunk, -1), dtype="float32")
    noise = rng.standard_normal(rows, chunks=chunk, dtype="float32")
    de.write_dataset(path, X, da.sin(X[:, :5].sum(axis=1) / 3) + X[:, 5] * X[:, 6] / 4 + noise / 10)


def product_rates(operations: float, size: int = 3072) -> tuple[float, float]:
    """Float32 matrix products on all cores: the best one's rate, and the mean rate of all.

    They go on for as many operations as a job has. On a shared machine the two differ a lot.
    """
    import numpy as np

    a, b, out = np.random.default_rng(0).random((3, size, size), dtype=np.float32)
    seconds = []
    for _ in range(2 + int(operations / (2 * size**3))):
        start = time.perf_counter()
        np.matmul(a, b, out=out)
        seconds.append(time.perf_counter() - start)
    return 2 * size**3 / min(seconds), 2 * size**3 / float(np.mean(seconds[1:]))


def describe_machine() -> str:
    info = Path("/proc/cpuinfo")
    names = [s for s in info.read_text().splitlines() if "model name" in s] if info.exists() else []
    processor = names[0].split(":")[1].strip() if names else platform.processor()
    return f"{os.cpu_count()} cores of {processor}, Python {platform.python_version()}"


def print_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    print()
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, row))} |")
    print(flush=True)


def megabytes(size: float) -> str:
    return f"{size / 1e6:,.0f} MB"
