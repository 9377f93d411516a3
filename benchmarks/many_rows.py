"""The default `daskelm fit` on millions of rows, beside one plain fit of the model that it chose.

Both are whole commands on one store, after a warm-up on a small one. The plain fit has the chosen
layer, width, sigma and alpha, and no search. Where it picks conjugate gradients, which only come
close to the exact model that a search returns, it is timed again with the exact solver.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import dask.array as da

import daskelm as de
from benchmarks import harness


def write_noisy_store(path: Path, rows: int) -> None:
    """Write Gaussian inputs and a linear target with much noise, for which few units are enough."""
    rng, chunk = da.random.default_rng(0), 2**21 // harness.INPUTS
    X = rng.standard_normal((rows, harness.INPUTS), chunks=(chunk, -1), dtype="float32")
    noise = rng.standard_normal(rows, chunks=chunk, dtype="float32")
    de.write_dataset(path, X, X[:, :3].sum(axis=1) / 3 + noise)


TARGETS = {"smooth": harness.write_store, "noisy": write_noisy_store}


def compare(store: Path, model: Path, layer: str) -> list[dict[str, Any]]:
    """Return the results of the default fit, of its plan, and of each plain fit."""
    words = ("--seed", 0, "--layer", layer)
    searched = harness.run_command("fit", store, model, "--overwrite", *words)
    plan = harness.run_command("plan", store, *words)
    chosen = de.load(model)
    is_grown = "members" in searched
    parameters = chosen.get_params()
    pinned = ["--hidden", parameters["n_hidden"], "--alpha", parameters["alpha"]]
    pinned += ["--sigma", parameters["sigma"], "--layer", "grown" if is_grown else "random"]
    words = ("fit", store, model, "--overwrite", "--seed", 0, *pinned)
    plain = [harness.run_command(*words)]
    if plain[0]["solver"] == "cg":
        plain.append(harness.run_command(*words, "--solver", "gram"))
    return [searched, plan["if_grown"] if is_grown else plan, *plain]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=4_000_000)
    parser.add_argument("--targets", nargs="+", default=list(TARGETS), choices=TARGETS)
    parser.add_argument("--layers", nargs="+", default=["auto", "random"])
    options = parser.parse_args(arguments)

    table = []
    with tempfile.TemporaryDirectory() as folder:
        model, small = Path(folder, "model.elm"), Path(folder, "small.zarr")
        harness.in_new_process(harness.write_store, small, options.rows // 100)
        for layer in options.layers:
            compare(small, model, layer)
        for target in options.targets:
            store = Path(folder, f"{target}.zarr")
            harness.in_new_process(TARGETS[target], store, options.rows)
            for layer in options.layers:
                searched, plan, *plain = compare(store, model, layer)
                kind = "grown" if "members" in searched else "random"
                chosen, taken = f"{searched['hidden']:,} {kind} units", searched["wall"]
                beside = "; ".join(
                    f"{run['solver']}: {run['wall']:.1f} s ({taken / run['wall']:.2f}×)"
                    for run in plain
                )
                times = f"{plan['seconds']:.0f} s", f"{taken:.1f} s"
                table.append((target, layer, chosen, *times, beside))
                print(*table[-1], sep="; ", flush=True)
    print(f"{options.rows:,} x {harness.INPUTS} rows; {harness.describe_machine()}")
    header = ("target", "layer", "chosen", "planned", "default fit", "plain fit")
    harness.print_table(header, table)


if __name__ == "__main__":
    main()
