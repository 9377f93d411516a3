"""Plots of what `pipeline.explain` returns."""

import math
from typing import Any

import numpy as np

from daskelm.errors import InputError, format_values
from daskelm.report.style import (
    BLUE,
    GREY,
    axes_or_new,
    drawing_text,
    format_label,
    require_matplotlib,
    score_name,
)
from daskelm.storage.files import PathLike, atomic_write, locate

MAX_BARS = 20
_FORMATS = (".png", ".svg", ".pdf")
_PLOTS_PER_ROW = 3  # of partial dependences, in a picture


def plot_importance(explanation: dict[str, Any], *, ax: Any = None) -> Any:
    """Plot the importance of the leading columns, with two standard errors each way."""
    ax = axes_or_new(ax)
    names = list(explanation["importance"])[:MAX_BARS]
    means = [explanation["importance"][name] for name in names]
    errors = [2 * explanation["standard_error"][name] for name in names]
    ax.barh(range(len(names)), means, xerr=errors, color=BLUE, ecolor="black", height=0.7)
    ax.set_yticks(range(len(names)), list(map(_label_column, names)))
    ax.set_ylim(max(len(names), 5) - 0.5, -0.6)
    ax.axvline(0, color=GREY, linewidth=1)
    ax.set_xlabel(f"{describe_importance(explanation['scoring'])} when the column is shuffled")
    ax.locator_params(axis="x", nbins=6)
    ax.grid(axis="x", alpha=0.25)
    return ax


def plot_partial_dependence(
    explanation: dict[str, Any], column: Any = None, *, ax: Any = None
) -> Any:
    """Plot the model's mean output against a leading column's value. By default it is the first."""
    by_column = explanation["partial_dependence"]
    name = next(iter(by_column), "") if column is None else str(column)
    if name not in by_column:
        raise InputError(
            f"There is no partial dependence on {name!r}. It is given for the leading columns that "
            f"are not vectors: {format_values(by_column) or 'none'}."
        )
    ax = axes_or_new(ax)
    dependence = by_column[name]
    curves = dependence["curves"]
    output = f"mean {explanation['output']}"
    if len(curves) == 1 and explanation["output"] != "prediction":
        output += f" of {format_label(*curves)}"
    limits = _output_limits(by_column)
    if dependence["kind"] in ("category", "boolean"):
        _draw_levels(ax, dependence["values"], curves)
        ax.set(xlabel=output, xlim=limits, ylabel=_label_column(name))
    else:
        _draw_curves(ax, dependence["kind"], dependence["values"], curves)
        ax.set(xlabel=_label_column(name), ylabel=output, ylim=limits)
    ax.grid(alpha=0.25)
    if len(curves) > 1:  # Labels that are given here may begin with an underscore.
        ax.legend(ax.lines, list(map(format_label, curves)), fontsize=8, ncols=2)
    return ax


def describe_importance(scoring: str) -> str:
    """Return what an importance by this score is, such as "fall in accuracy"."""
    change = "rise" if scoring.startswith("neg_") else "fall"
    return f"{change} in {score_name(scoring.removeprefix('neg_'))}"


def check_picture(path: PathLike) -> None:
    """Refuse a picture that `write_picture` could not make."""
    require_matplotlib()
    if locate(path).suffix.lower() not in _FORMATS:
        raise InputError(
            f"Cannot tell what format {path} should have. End it in .png, .svg or .pdf."
        )


def write_picture(explanation: dict[str, Any], path: PathLike, overwrite: bool) -> None:
    """Write one picture, with the importances above the partial dependences."""
    from matplotlib.figure import Figure

    names = list(explanation["partial_dependence"])
    n_rows = math.ceil(len(names) / _PLOTS_PER_ROW)
    heights = [1.5 + 0.2 * min(len(explanation["importance"]), MAX_BARS), *[3.2] * n_rows]
    with drawing_text(), atomic_write(path, overwrite) as temporary:
        figure = Figure((13, sum(heights)), layout="constrained")
        top, *rows = figure.subfigures(len(heights), height_ratios=heights, squeeze=False)[:, 0]
        plot_importance(explanation, ax=top.subplots())
        for i, name in enumerate(names):
            row, place = divmod(i, _PLOTS_PER_ROW)
            if not place:
                grid = rows[row].add_gridspec(1, _PLOTS_PER_ROW)
            plot_partial_dependence(explanation, name, ax=rows[row].add_subplot(grid[place]))
        figure.savefig(temporary, format=locate(path).suffix.lower()[1:], dpi=110)


def _label_column(name: str) -> str:
    return f"column {name}" if name.isdecimal() else format_label(name)


def _output_limits(by_column: dict[str, Any]) -> tuple[float, float] | None:
    """Return one range for the outputs of all the columns, so that their plots can be compared."""
    curves = [curve for column in by_column.values() for curve in column["curves"].values()]
    means = np.concatenate([[], *curves])
    if not len(means) or not np.ptp(means):
        return None
    margin = np.ptp(means) / 20
    return means.min() - margin, means.max() + margin


def _draw_levels(ax: Any, levels: list[Any], curves: dict[str, list[float]]) -> None:
    """Draw a dot for each level and curve, with the levels down the side."""
    for means in curves.values():
        ax.plot(means, range(len(levels)), "o", color=BLUE if len(curves) == 1 else None)
    ax.set_yticks(range(len(levels)), list(map(format_label, levels)), fontsize=9)
    ax.set_ylim(len(levels) - 0.5, -0.5)
    ax.locator_params(axis="x", nbins=5)


def _draw_curves(ax: Any, kind: str, values: list[Any], curves: dict[str, list[float]]) -> None:
    """Draw each curve along the values. Its points lie closer where the rows do."""
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, DateFormatter

    x: Any = values
    if kind == "number":
        ax.locator_params(axis="x", nbins=5)
    elif kind == "time":
        x = np.array([f"1970-01-01T{value}" for value in values], "datetime64[m]")
        ax.xaxis.set_major_formatter(DateFormatter("%H:%M"))
    else:
        x = np.array(values, "datetime64[m]")
        locator = AutoDateLocator(minticks=3, maxticks=6)
        ax.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))
    for means in curves.values():
        ax.plot(x, means, marker="o", markersize=3, color=BLUE if len(curves) == 1 else None)
