"""Importing a numeric CSV, beside pyarrow's own streaming read of it, at two sizes."""

import argparse
import tempfile
import time
from pathlib import Path

from benchmarks import harness

_COLUMNS = 30


def write_csv(path: Path, size: float) -> None:
    import numpy as np
    import pyarrow as pa
    import pyarrow.csv

    rng, names = np.random.default_rng(0), [f"x{j}" for j in range(_COLUMNS)]
    with path.open("wb") as file:
        while file.tell() < size:
            table = pa.table(list(rng.standard_normal((_COLUMNS, 5000)).round(6)), names=names)
            options = pyarrow.csv.WriteOptions(include_header=file.tell() == 0)
            pyarrow.csv.write_csv(table, file, options)


def with_pyarrow(path: Path, small: Path) -> tuple[float, int, int]:
    import pyarrow.csv

    typed = pyarrow.csv.ConvertOptions(column_types=pyarrow.csv.read_csv(small).schema)
    start = time.perf_counter()
    rows = sum(len(batch) for batch in pyarrow.csv.open_csv(path, convert_options=typed))
    return time.perf_counter() - start, harness.peak_bytes(), rows


def with_daskelm(path: Path, small: Path) -> tuple[float, int, int]:
    import daskelm as de

    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        de.import_table(small, Path(folder, "small.zarr"), target=-1)
        start = time.perf_counter()
        rows = len(de.import_table(path, Path(folder, "rows.zarr"), target=-1).X)
        return time.perf_counter() - start, harness.peak_bytes(), rows


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=float, default=200)
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args(arguments)

    table = []
    with tempfile.TemporaryDirectory() as folder:
        path, small = Path(folder, "rows.csv"), Path(folder, "small.csv")
        harness.in_new_process(write_csv, small, 1)
        for size in (options.megabytes * 1e6, options.megabytes * 1e7):
            harness.in_new_process(write_csv, path, size)
            runs = [
                [harness.in_new_process(way, path, small) for way in (with_pyarrow, with_daskelm)]
                for _ in range(options.rounds)
            ]
            (theirs, _, rows), (ours, peak, imported) = map(min, zip(*runs, strict=True))
            assert rows == imported
            times = f"{theirs:.2f} s", f"{ours:.2f} s", f"{ours / theirs:.2f}"
            table.append((harness.megabytes(path.stat().st_size), *times, harness.megabytes(peak)))
    print(harness.describe_machine())
    harness.print_table(("CSV", "pyarrow", "import_table", "time ratio", "peak memory"), table)


if __name__ == "__main__":
    main()
