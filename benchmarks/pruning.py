"""Test error against the units kept by pruning a wide model, beside simply narrower models.

Both have the default sigma, and an alpha chosen by validation.
"""

import argparse
import time
import warnings
from pathlib import Path

import daskelm as de
from benchmarks import harness, tables


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=f"{__doc__} {tables.__doc__}")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--widths", type=int, nargs="+", default=[64, 128, 256, 512, 1024, 2048])
    options = parser.parse_args(arguments)
    warnings.simplefilter("ignore", de.errors.DaskelmWarning)

    columns, header, widest = [], ["units"], max(options.widths)
    for name, train, test, target in tables.split_tables(options.folder):
        data = de.import_table(train, train.with_name("a.zarr"), target, overwrite=True)
        held = de.import_table(test, test.with_name("b.zarr"), like=data.path, overwrite=True)
        X, y = held.X.compute(), held.y.compute()
        kind = de.ELMRegressorCV if y.dtype.kind in "if" else de.ELMClassifierCV
        shared = {"sigmas": X.shape[1] ** -0.5, "method": "holdout", "random_state": 0}
        pruned = [kind(widest, prune=[w], **shared).fit(data.X, data.y) for w in options.widths]
        narrow = [kind(w, **shared).fit(data.X, data.y) for w in options.widths]
        columns += [[f"{1 - m.score(X, y):.4f}" for m in models] for models in (pruned, narrow)]
        header += [f"{name}, pruned", "narrower"]
    columns.append([f"{_seconds_to_predict(model, X) / len(X) * 1e6:.1f} µs" for model in pruned])
    rows = zip((f"{width:,}" for width in options.widths), *columns, strict=True)
    harness.print_table([*header, "a row of the last"], list(rows))


def _seconds_to_predict(model: de.ELMRegressorCV, X: object) -> float:
    seconds = []
    for _ in range(5):
        start = time.perf_counter()
        model.predict(X)
        seconds.append(time.perf_counter() - start)
    return min(seconds)


if __name__ == "__main__":
    main()
