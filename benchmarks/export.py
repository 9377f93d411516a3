"""Exported models beside daskelm itself: their agreement, one row's latency, and the start-up time.

Each model is fitted to a CSV file with `--holdout 0.2`, and tried on a random fifth of the table.
The ONNX file runs in a new environment that has only onnxruntime, NumPy and what they require.
"""

import argparse
import subprocess
import sys
import tempfile
import time
import venv
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import daskelm as de
from benchmarks import harness, tables
from daskelm.maths.features.activations import ACTIVATIONS

LAYER_TABLES = ["california", "adult"]
LAYERS: dict[str, dict[str, Any]] = {
    **{name: {"activation": name, "n_hidden": 1024} for name in ACTIVATIONS},
    "direct links": {"direct_links": True, "n_hidden": 1024},
    **{
        f"kernel {name}": {"family": "nnk", "kernel": name, "n_hidden": 1024}
        for name in ("nnk", "gaussian", "arccos")
    },
}

_SERVING = Path(__file__).with_name("serving.py")
_MAX_TEST_ROWS = 50_000


class Trial:
    """One model of one table, with its ONNX file and its test rows in a folder."""

    def __init__(self, folder: Path, data: Path, name: str, parameters: dict[str, Any]) -> None:
        table = tables.TABLES[name]
        X, y, X_test, _ = tables.split(data, table)
        X.assign(target=y).to_csv(folder / "train.csv", index=False)
        self.folder = folder
        self.model = de.pipeline.train(
            folder / "train.csv",
            folder / "model.elm",
            target="target",
            task="classification" if table.classifies else "regression",
            holdout=0.2,
            overwrite=True,
            random_state=0,
            **parameters,
        )
        self.exported = de.pipeline.export(self.model, folder / "model.onnx", overwrite=True)
        self.X = X_test[:_MAX_TEST_ROWS]
        self.spread = None if table.classifies else y.std()
        ports = self.exported["inputs"].items()
        np.savez(folder / "rows.npz", **{c: _as_input(self.X[c], port) for c, port in ports})

    def serve(self, python: Path | str, file: str) -> dict[str, np.ndarray]:
        """Return what `serving.py` saves, for the model in this file."""
        self._run(python, file, "out.npz")
        with np.load(self.folder / "out.npz") as saved:
            return dict(saved)

    def time_start(self, python: Path | str, file: str, rounds: int) -> float:
        """Return the least time from the start of a process to its exit after one prediction."""
        return min(self._run(python, file) for _ in range(rounds))

    def compare(self, outputs: dict[str, np.ndarray]) -> str:
        """Return the largest difference from daskelm's own outputs, in words."""
        model, X = self.model, self.X
        if self.spread is None:
            n_differing = np.sum(outputs["prediction"] != model.predict(X))
            gap = np.abs(outputs["probabilities"] - model.predict_proba(X)).max()
            return f"{gap:.0e}; {n_differing} of {len(X):,} classes"
        expected = np.c_[model.predict(X), model.predict_interval(X)]
        gaps = np.abs(np.c_[outputs["prediction"], outputs["interval"]] - expected) / self.spread
        return f"{gaps[:, 0].max():.0e}; interval {gaps[:, 1:].max():.0e}"

    def _run(self, python: Path | str, file: str, *more: str) -> float:
        start = time.perf_counter()
        subprocess.run(
            [python, "-P", _SERVING, file, "rows.npz", *more], check=True, cwd=self.folder
        )
        return time.perf_counter() - start


def _as_input(cells: pd.Series, port: dict[str, Any]) -> np.ndarray:
    """Return a column as the graph's description says that it goes in."""
    if port["type"] == "string":
        return np.array(["" if pd.isna(cell) else str(cell) for cell in cells])
    if port["description"].startswith("seconds since 1970"):
        return (
            (pd.to_datetime(cells.astype(object)) - pd.Timestamp(0)).dt.total_seconds().to_numpy()
        )
    return cells.to_numpy(float)


def make_environment(folder: Path) -> Path:
    """Return the Python of a new environment with onnxruntime and NumPy."""
    venv.create(folder, with_pip=True)
    python = folder / "bin" / "python"
    subprocess.run([python, "-m", "pip", "install", "--quiet", "onnxruntime", "numpy"], check=True)
    return python


def measure_table(trial: Trial, python: Path, rounds: int) -> list[str]:
    """Return a table's cells, each with the figure of the ONNX file and then that of daskelm."""
    sides = ((python, "model.onnx"), (sys.executable, "model.elm"))
    served = [trial.serve(*side) for side in sides]
    starts = [trial.time_start(*side, rounds) for side in sides]
    return [
        f"{len(trial.model.hidden_bias_):,}",
        trial.compare(served[0]),
        " / ".join(f"{1e3 * side['row_seconds']:.2f}" for side in served),
        " / ".join(f"{1e6 * side['batch_seconds'] / len(trial.X):.0f}" for side in served),
        " / ".join(f"{seconds:.2f}" for seconds in starts),
    ]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=f"{__doc__} {tables.__doc__}")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rounds", type=int, default=3, help="of the start-up")
    parser.add_argument("--python", type=Path, help="of such an environment, if there is one")
    options = parser.parse_args(arguments)
    print(harness.describe_machine())

    with tempfile.TemporaryDirectory() as name, warnings.catch_warnings(action="ignore"):
        scratch = Path(name)
        python = options.python or make_environment(scratch / "environment")
        rows = []
        for table in tables.TABLES:
            trial = Trial(scratch, options.folder, table, {})
            rows.append([f"`{table}`", *measure_table(trial, python, options.rounds)])
        header = ("table", "units", "difference", "one row, ms", "many, µs a row", "start-up, s")
        harness.print_table(header, rows)

        rows = []
        for layer, parameters in LAYERS.items():
            trials = (Trial(scratch, options.folder, table, parameters) for table in LAYER_TABLES)
            rows.append([layer, *(t.compare(t.serve(python, "model.onnx")) for t in trials)])
        harness.print_table(["layer", *(f"`{table}`" for table in LAYER_TABLES)], rows)


if __name__ == "__main__":
    main()
