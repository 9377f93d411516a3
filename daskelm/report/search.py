"""Plots of a search's scores."""

from typing import Any

import numpy as np

from daskelm.errors import InputError
from daskelm.estimators.interface import trained_model
from daskelm.report.style import BLUE, CHOSEN, RED, axes, score_name
from daskelm.selection.results import AXES, ScoreTable, Selection

_ANNOTATED_CELLS = 80
_MOST_CURVES = 8


def plot_validation(model: Any, parameter: str = "alpha", *, ax: Any = None) -> Any:
    """The validation score, with its standard error, along "alpha", "n_hidden" or "sigma".

    Along alpha there is a curve for each width, at the chosen sigma. Along the others there is
    one for each sigma, or each width, at its best alpha.
    """
    if parameter not in AXES:
        raise InputError(f"parameter must be 'alpha', 'n_hidden' or 'sigma'; got {parameter!r}.")
    selection, ax = _selection(model), axes(ax)
    table, (_, width, sigma) = selection.grid, selection.grid.chosen
    if parameter == "alpha":
        means, errors, other = table.means[..., sigma].T, table.errors[..., sigma].T, "n_hidden"
    elif parameter == "sigma":
        (means, errors), other = _at_best_alpha(table), "n_hidden"
    else:
        (means, errors), other = (values.T for values in _at_best_alpha(table)), "sigma"

    order, chosen = np.argsort(table.axes[other]), width if other == "n_hidden" else sigma
    shown = order[:: -(-len(order) // _MOST_CURVES)]
    shown = order[np.isin(order, [*shown, chosen])]
    for i, colour in zip(shown, _colours(len(shown)), strict=True):
        value = table.axes[other][i]
        name = f"sigma {value:.3g}" if other == "sigma" else f"{value:,} units"
        _curve(ax, table.axes[parameter], means[i], errors[i], name, colour)
    _finish(ax, table, parameter, selection.scoring, means)
    return ax


def plot_map(model: Any, *, ax: Any = None) -> Any:
    """The validation score of each sigma and width, at its best alpha."""
    from matplotlib.patches import Rectangle

    selection, ax = _selection(model), axes(ax)
    table = selection.grid
    columns, rows = (np.argsort(table.axes[name]) for name in ("n_hidden", "sigma"))
    means = _at_best_alpha(table)[0][np.ix_(columns, rows)].T
    low = np.nanquantile(means, 0.15)  # so that a few poor cells do not take all the colours
    image = ax.imshow(means, cmap="Blues", origin="lower", aspect="auto", vmin=low)
    ax.figure.colorbar(image, ax=ax, label=score_name(selection.scoring), extend="min")
    if means.size <= _ANNOTATED_CELLS:
        for (i, j), mean in np.ndenumerate(means):
            colour = "white" if image.norm(mean) > 0.6 else "black"
            ax.text(j, i, f"{mean:.4g}", ha="center", va="center", color=colour, fontsize=8)
    _, width, sigma = table.chosen
    corner = columns.tolist().index(width) - 0.5, rows.tolist().index(sigma) - 0.5
    ax.add_patch(Rectangle(corner, 1, 1, fill=False, edgecolor=RED, linewidth=2.5, clip_on=False))
    for axis, name, order in ((ax.xaxis, "n_hidden", columns), (ax.yaxis, "sigma", rows)):
        places = np.arange(0, len(order), -(-len(order) // 12))
        axis.set_ticks(places, [f"{value:,.5g}" for value in table.axes[name][order[places]]])
    ax.set(xlabel="hidden units", ylabel="sigma")
    return ax


def plot_pruning(model: Any, *, ax: Any = None) -> Any:
    """The validation score against the units kept, beside that of simply narrower models."""
    selection = _selection(model)
    if (table := selection.pruning) is None:
        raise InputError("This model was not pruned. Search with prune=True.")
    grid, ax = selection.grid, axes(ax)
    means, errors = (values[:, 0] for values in _at_best_alpha(table))
    _curve(ax, table.axes["n_hidden"], means, errors, "the best units", BLUE)
    narrower = (values[:, grid.chosen[2]] for values in _at_best_alpha(grid))
    _curve(ax, grid.axes["n_hidden"], next(narrower), next(narrower), "the first units", "#999999")
    _finish(ax, table, "n_hidden", selection.scoring, means)
    return ax


def _selection(model: Any) -> Selection:
    if (selection := trained_model(model).selection) is None:
        raise InputError(f"This {type(model).__name__} was not chosen by a search.")
    return selection


def _at_best_alpha(table: ScoreTable) -> tuple[np.ndarray, np.ndarray]:
    """The means and their errors, by [width, sigma]."""
    best = np.nan_to_num(table.means, nan=-np.inf).argmax(axis=0)[None]
    return np.take_along_axis(table.means, best, 0)[0], np.take_along_axis(table.errors, best, 0)[0]


def _colours(count: int) -> Any:
    from matplotlib import colormaps

    return colormaps["viridis"](np.linspace(0.85, 0, count + 1)[1:])


def _curve(ax: Any, x: Any, mean: np.ndarray, error: np.ndarray, name: str, colour: Any) -> None:
    x, mean, error = (values[np.argsort(x)] for values in (x, mean, error))
    ax.plot(x, mean, marker="o", markersize=3.5, color=colour, label=name)
    ax.fill_between(x, mean - error, mean + error, color=colour, alpha=0.15, linewidth=0)


def _finish(ax: Any, table: ScoreTable, parameter: str, scoring: str, means: np.ndarray) -> None:
    values, top = table.axes[parameter], np.nanmax(means)
    ax.scatter([table.choice[parameter]], [table.means[table.chosen]], **CHOSEN)
    if values.all():
        ax.set_xscale("log")
    else:
        ax.set_xscale("symlog", linthresh=values[values > 0].min(initial=1))
    if parameter != "alpha" and len(values) <= 12:
        ax.set_xticks(values, [f"{value:,.5g}" for value in values])
        ax.set_xticks([], minor=True)
    # Hopeless candidates run off the foot of the plot, so that the good ones can be told apart.
    depth = max(
        (2 if parameter == "alpha" else 6) * (top - np.nanmedian(means)),
        6 * table.errors[table.chosen],
    )
    if 0 < depth < top - np.nanmin(means):
        ax.set_ylim(top - depth, top + max(depth / 12, 1.5 * table.errors[table.chosen]))
    ax.set(xlabel=parameter.replace("n_hidden", "hidden units"), ylabel=score_name(scoring))
    ax.grid(alpha=0.25)
    ax.legend(fontsize=8)
