"""A Parquet file of made-up embeddings: its import beside pyarrow's own read, and a fit on it.

Each row has a list of float32 of unit length, a category and a label. The peer's time is the better
of `read_table` and `iter_batches`. The plain copy reads the file and writes the embeddings' bytes
to another, which any import must do. Smaller files show whether the memory grows with the rows.
"""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

from benchmarks import harness

_GROUP_ROWS = 50_000


def write_parquet(path: Path, n_rows: int, size: int) -> None:
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq

    rng = np.random.default_rng(0)
    direction = rng.standard_normal(size)

    def make_group(n: int) -> pa.Table:
        vectors = rng.standard_normal((n, size), np.float32)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        lists = pa.ListArray.from_arrays(np.arange(n + 1) * size, vectors.ravel())
        language = rng.choice(["de", "en", "fr"], n)
        label = vectors @ direction + (language == "en") > rng.normal(0, 0.3, n)
        return pa.table({"embedding": lists, "language": language, "label": label})

    with pq.ParquetWriter(path, make_group(1).schema) as writer:
        for start in range(0, n_rows, _GROUP_ROWS):
            writer.write_table(make_group(min(_GROUP_ROWS, n_rows - start)))


def with_read_table(path: Path, small: Path) -> float:
    import pyarrow.parquet as pq

    pq.read_table(small)
    start = time.perf_counter()
    pq.read_table(path)
    return time.perf_counter() - start


def with_iter_batches(path: Path, small: Path) -> float:
    import pyarrow.parquet as pq

    pq.read_table(small)
    start = time.perf_counter()
    sum(map(len, pq.ParquetFile(path).iter_batches(4096)))
    return time.perf_counter() - start


def with_plain_copy(path: Path, small: Path) -> float:
    import pyarrow.parquet as pq

    pq.read_table(small)
    copy = path.with_suffix(".raw")
    start = time.perf_counter()
    with copy.open("wb") as file:
        for batch in pq.ParquetFile(path).iter_batches(4096):
            file.write(batch["embedding"].flatten().to_numpy())
    seconds = time.perf_counter() - start
    copy.unlink()
    return seconds


def with_daskelm(path: Path, small: Path) -> float:
    import daskelm as de

    store = path.with_suffix(".zarr")
    de.import_table(small, store, target="label")
    shutil.rmtree(store)
    start = time.perf_counter()
    de.import_table(path, store, target="label")
    seconds = time.perf_counter() - start
    shutil.rmtree(store)
    return seconds


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[250_000, 1_000_000])
    parser.add_argument("--size", type=int, default=384)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args(arguments)

    ways = (with_read_table, with_iter_batches, with_plain_copy, with_daskelm)
    pinned = ("--hidden", 1024, "--select", "none", "--overwrite")
    table = []
    with tempfile.TemporaryDirectory() as folder:
        path, small = Path(folder, "rows.parquet"), Path(folder, "small.parquet")
        harness.in_new_process(write_parquet, small, 1000, options.size)
        for n_rows in options.rows:
            harness.in_new_process(write_parquet, path, n_rows, options.size)
            runs = [
                [harness.in_new_process(way, path, small) for way in ways]
                for _ in range(options.rounds)
            ]
            *theirs, copied, ours = map(min, zip(*runs, strict=True))
            fit = harness.run_command(
                "fit", path, Path(folder, "m.elm"), "--target", "label", *pinned
            )
            times = (f"{seconds:.1f} s" for seconds in (*theirs, copied, ours))
            trained = f"{fit['wall']:.0f} s", harness.megabytes(fit["peak"])
            table.append((f"{n_rows:,}", *times, f"{ours / min(theirs):.2f}", *trained))
    print(harness.describe_machine())
    timed = ("read_table", "iter_batches", "plain copy", "import_table")
    header = ("rows", *timed, "time ratio", "fit", "its peak memory")
    harness.print_table(header, table)


if __name__ == "__main__":
    main()
