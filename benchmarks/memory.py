"""Whether memory is flat in the rows, stays under the limit, and is what `plan` predicted.

Each figure is for a whole `daskelm fit` process, from its start to the saved model.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks import harness
from benchmarks.harness import megabytes


def fit(store: Path, hidden: int, limit: str | None, *more: str) -> dict[str, float]:
    options = [
        "--hidden",
        hidden,
        "--select",
        "none",
        *more,
        *(["--memory-limit", limit] if limit else []),
    ]
    plan = harness.run_command("plan", store, *options)
    result = harness.run_command("fit", store, store.with_name("m.elm"), "--overwrite", *options)
    return result | {"planned": plan["peak_bytes"], "planned_seconds": plan["seconds"]}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=400_000)
    parser.add_argument("--hidden", type=int, default=1024)
    parser.add_argument("--quick", action="store_true", help="only the comparison of two sizes")
    options = parser.parse_args(arguments)
    n, h = options.rows, options.hidden

    cases: list[tuple] = [(n, h, None), (10 * n, h, None)]
    if not options.quick:
        cases += [
            (n, h // 4, None),
            (n, h, "450MB"),
            (n, h, None, "--precision", "float64"),
            (n // 4, 4 * h, None),
            (n // 4, 4 * h, "1GB"),
            (n // 4, 4 * h, "750MB"),
            (n // 4, h, None, "--solver", "svd"),
            (4 * h, 16 * h, None),
        ]
    with tempfile.TemporaryDirectory() as folder:
        stores = {rows: Path(folder, f"{rows}.zarr") for rows, *_ in cases}
        for rows, store in stores.items():
            harness.in_new_process(harness.write_store, store, rows)
        fit(stores[n], h, None)  # fills the cache of compiled kernels
        results = [fit(stores[rows], *settings) for rows, *settings in cases]

    print(harness.describe_machine())
    harness.print_table(
        ("rows", "units", "solver", "limit", "peak", "planned", "plan's error", "time", "planned"),
        [
            (
                *(
                    f"{rows:,}",
                    f"{hidden:,}",
                    f"{r['solver']}, {r['precision']}",
                    limit or "default",
                ),
                *(
                    megabytes(r["peak"]),
                    megabytes(r["planned"]),
                    f"{r['planned'] / r['peak'] - 1:+.0%}",
                ),
                *(f"{r['seconds']:.1f} s", f"{r['planned_seconds']:.1f} s"),
            )
            for (rows, hidden, limit, *_), r in zip(cases, results, strict=True)
        ],
    )
    small, large = results[:2]
    print(
        f"Ten times the rows: {large['peak'] / small['peak']:.2f} times the peak memory, "
        f"{large['seconds'] / small['seconds']:.1f} times the time"
    )


if __name__ == "__main__":
    main()
