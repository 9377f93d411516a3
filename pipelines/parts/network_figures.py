"""Figures 1 to 7 of Parviainen et al. In each, the shading is a 95% interval."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

BLUE, RED = "#1f5fa8", "#c8372d"


def interval(values: np.ndarray) -> np.ndarray:
    """Over the first axis."""
    return np.nanpercentile(values, [2.5, 97.5], axis=0)


def convergence(path: Path, widths: Sequence[int], distances: np.ndarray) -> None:
    with _figure(path, 1, 1, "hidden units", "Frobenius distance to the NNK", (5, 3.4)) as (ax,):
        _band(ax, widths, distances, label="ELM kernel, on WDBC")
        guide = distances[:, 0].mean() * np.sqrt(widths[0] / np.array(widths))
        ax.plot(widths, guide, "--", color=RED, label="1 / √h")
        ax.set(xscale="log", yscale="log")
        ax.legend()


def processes(path: Path, widths: Sequence[int], found: dict[str, Any]) -> None:
    with _figure(path, 2, 3, "hidden units", "accuracy of a Gaussian process") as axes:
        for ax, (name, result) in zip(axes, found.items(), strict=True):
            _band(ax, widths, result.finite, label="ELM kernel")
            ax.axhline(result.infinite, color=RED, label="NNK")
            ax.set(title=name, xscale="log")
        axes[0].legend()


def infinite_by_sigma(path: Path, sigmas: Sequence[float], found: dict[str, Any]) -> None:
    with _figure(path, 2, 3, "sigma", "accuracy of NNK-ELM") as axes:
        for ax, (name, result) in zip(axes, found.items(), strict=True):
            _band(ax, sigmas, result.infinite, label="alpha 0")
            ax.plot(sigmas, result.ridge.mean(axis=0), "--", color=RED, label="alpha 0.01")
            ax.set(title=name)
        axes[0].legend()


def finite_by_width(
    path: Path, widths: Sequence[int], sigmas: Sequence[float], found: dict[str, Any]
) -> None:
    size = 2.2 * len(sigmas) + 1, 10
    with _figure(path, 6, len(sigmas), "hidden units", "accuracy of the ELM", size, "row") as axes:
        for row, (name, result) in zip(np.reshape(axes, (6, -1)), found.items(), strict=True):
            for i, ax in enumerate(row):
                _band(ax, widths, result.finite[..., i])
                ax.axhline(result.infinite[:, i].mean(), color=RED, label="NNK-ELM")
                ax.set_title(f"{name}, sigma {sigmas[i]}", fontsize=9)
        axes[0].legend()


def effect_of_sigma(
    path: Path, widths: Sequence[int], sigmas: Sequence[float], curves: dict[str, Any], what: str
) -> None:
    shades = colormaps["viridis"](np.linspace(0, 0.85, len(sigmas)))
    with _figure(path, 2, 3, "hidden units", what) as axes:
        for ax, (name, values) in zip(axes, curves.items(), strict=True):
            for sigma, curve, shade in zip(sigmas, values.T, shades, strict=True):
                ax.plot(widths, curve, color=shade, label=f"sigma {sigma}")
            ax.set(title=name)
        axes[0].figure.legend(handles=axes[0].lines, loc="outside upper center", ncols=len(sigmas))


def responses(path: Path, x: np.ndarray, found: dict[float, np.ndarray]) -> None:
    size = 2 * len(found) + 1, 2.6
    with _figure(path, 1, len(found), "input", "response of an erf unit", size, "row") as axes:
        for ax, (sigma, values) in zip(axes, found.items(), strict=True):
            _band(ax, x, values, marker="")
            ax.set(title=f"sigma {sigma}")


def _band(ax: Any, x: Any, values: np.ndarray, label: str = "", marker: str = ".") -> None:
    ax.fill_between(x, *interval(values), color=BLUE, alpha=0.18, linewidth=0)
    ax.plot(x, np.nanmean(values, axis=0), marker=marker, color=BLUE, label=label)


@contextmanager
def _figure(
    path: Path, rows: int, columns: int, x: str, y: str, size: Any = (9, 5), sharey: Any = False
) -> Iterator[list[Any]]:
    figure = Figure(size, layout="constrained")
    yield list(figure.subplots(rows, columns, sharex=True, sharey=sharey, squeeze=False).flat)
    figure.supxlabel(x, fontsize=10)
    figure.supylabel(y, fontsize=10)
    figure.savefig(path, dpi=90)
