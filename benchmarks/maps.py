"""Trains on a made-up map and predicts it, within a memory limit, from the shell and from Python.

The map has three variables over (time, y, x), one over (y, x) and one over time. About a third of
its cells are sea. It is stored either with a chunk for each time, or in tiles of all the times.
"""

import argparse
import tempfile
import time
from pathlib import Path

from benchmarks import harness

_TIMES = 100
_MODEL = {"n_hidden": 128, "sigma": 0.5, "alpha": 1.0}


def write_map(path: Path, side: int, chunks: tuple[int, ...]) -> None:
    import dask.array as da
    import numpy as np
    import xarray as xr

    rng, dims = da.random.default_rng(0), ("time", "y", "x")
    wave = xr.DataArray(np.linspace(0, 9, side, dtype="float32"), dims="x")
    height = (np.sin(wave) + np.cos(wave.rename(x="y"))).chunk(y=chunks[1], x=chunks[2])
    grid = xr.Dataset(coords={"time": xr.date_range("2020-01-01", periods=_TIMES)})
    for name in ("rain", "heat", "wind", "noise"):
        values = rng.standard_normal((_TIMES, side, side), chunks=chunks, dtype="float32")
        grid[name] = xr.DataArray(values, dims=dims).where(height > -0.4)
    grid["height"] = height.transpose("y", "x")
    grid["season"] = np.sin(grid.time.dt.dayofyear / 16).astype("float32")
    grid["growth"] = np.sin(grid.rain) * grid.height + grid.heat * grid.season + grid.noise / 10
    grid.drop_vars("noise").to_zarr(path, consolidated=False, mode="w")


def with_python(path: Path, out: Path, limit: str) -> tuple[float, float, int, float]:
    """Return the seconds to train and to predict, the peak memory, and the R²."""
    import xarray as xr

    import daskelm as de

    grid = xr.open_zarr(path, consolidated=False)
    X, y = grid.drop_vars("growth"), grid.growth
    with de.config(memory_limit=limit):
        start = time.perf_counter()
        model = de.ELMRegressor(**_MODEL, random_state=0).fit(X, y)
        trained = time.perf_counter()
        model.predict(X).to_zarr(out, consolidated=False, mode="w")
        predicted = time.perf_counter()
    peak = harness.peak_bytes()
    errors = xr.open_zarr(out, consolidated=False).prediction - y
    return trained - start, predicted - trained, peak, float(1 - (errors**2).mean() / y.var())


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=1000, help="the cells along y and along x")
    parser.add_argument("--memory-limit", default="1GB")
    options = parser.parse_args(arguments)

    side, limit = options.side, ("--memory-limit", options.memory_limit)
    layouts = {"one time": (1, side, side), "tiles": (_TIMES, side // 8, side // 8)}
    pinned = (
        "--hidden",
        _MODEL["n_hidden"],
        "--sigma",
        _MODEL["sigma"],
        "--alpha",
        _MODEL["alpha"],
    )
    table = []
    with tempfile.TemporaryDirectory() as folder:
        path, model, out = (Path(folder, name) for name in ("map.zarr", "m.elm", "out.zarr"))
        for layout, chunks in layouts.items():
            harness.in_new_process(write_map, path, side, chunks)
            *seconds, peak, r2 = harness.in_new_process(with_python, path, out, limit[1])
            table.append(
                (
                    layout,
                    "Python",
                    *(f"{s:.0f} s" for s in seconds),
                    harness.megabytes(peak),
                    f"{r2:.3f}",
                )
            )

            reading = (*limit, "--absent-chunks", "ignore")
            fit = harness.run_command(
                "fit", path, model, "--target", "growth", *pinned, *reading, "--overwrite"
            )
            predict = harness.run_command("predict", model, path, out, *reading, "--overwrite")
            r2 = harness.run_command("evaluate", model, path, *reading)["r2"]
            peak = max(fit["peak"], predict["peak"])
            times = (f"{run['wall']:.0f} s" for run in (fit, predict))
            table.append((layout, "shell", *times, harness.megabytes(peak), f"{r2:.3f}"))
    print(harness.describe_machine(), f"; {_TIMES * side**2:,} cells", sep="")
    harness.print_table(("chunks", "from", "fit", "predict", "peak memory", "R²"), table)


if __name__ == "__main__":
    main()
