"""Plots of a model's errors, on the rows given or else on those that its search held out."""

from typing import Any

import numpy as np

from daskelm.errors import InputError
from daskelm.estimators.classification import UNCALIBRATED
from daskelm.estimators.interface import trained_model
from daskelm.estimators.trained import TrainedModel
from daskelm.maths.features.targets import ClassTargets, RegressionTargets
from daskelm.maths.stats.metrics import Confusion
from daskelm.passes.evaluate import ScoredRows, sample_scores
from daskelm.report.style import BLUE, GREY, RED, axes, label
from daskelm.selection.probabilities import RescaledRows

_SAMPLE_SCORES = 2**18
_POINTS = 5000
_MOST_CLASSES, _ANNOTATED_CLASSES = 40, 12
_BINS = 12


def plot_confusion(
    model: Any, X: Any = None, y: Any = None, sample_weight: Any = None, *, ax: Any = None
) -> Any:
    """The share of each true class that goes to each predicted one, for the commonest classes."""
    model = trained_model(model)
    if not isinstance(targets := model.targets, ClassTargets):
        raise InputError("A confusion matrix needs a classifier with one label to a row.")
    if X is None:
        found = _scored(model, None, None, None)
        scores = found.fold_scores if isinstance(found, RescaledRows) else found.scores
        truth, chosen = targets.decode(found.Y), targets.choose(scores)
        matrix = Confusion.of(targets.labels, truth, chosen, found.sample_weight).matrix[:-1]
    else:
        matrix = model.evaluate(model.rows(X, y, sample_weight)).sums.matrix[:-1]
    totals, ax = matrix.sum(axis=1), axes(ax)
    shown = np.sort(np.argsort(-totals, kind="stable")[:_MOST_CLASSES])
    shares = (matrix / np.where(totals > 0, totals, 1)[:, None])[np.ix_(shown, shown)]

    from matplotlib.colors import PowerNorm

    image = ax.imshow(shares, cmap="Blues", norm=PowerNorm(0.5, 0, 1), aspect="auto")
    ax.figure.colorbar(image, ax=ax, label="share of the true class")
    for (i, j), share in np.ndenumerate(shares) if len(shown) <= _ANNOTATED_CLASSES else ():
        colour, text = "white" if share > 0.4 else "black", f"{share:.1%}" if share else ""
        ax.text(j, i, text, ha="center", va="center", color=colour, fontsize=10 - len(shown) // 3)
    names, size = [label(name) for name in targets.labels[shown]], 9 - len(shown) // 10
    long = sum(map(len, names)) > 40 and max(map(len, names)) > 2
    slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if long else {}
    ax.set_xticks(range(len(shown)), names, fontsize=size, **slant)
    ax.set_yticks(range(len(shown)), names, fontsize=size)
    ax.set(xlabel="predicted", ylabel="true")
    return ax


def plot_calibration(
    model: Any, X: Any = None, y: Any = None, sample_weight: Any = None, *, ax: Any = None
) -> Any:
    """How often an outcome comes, against the probability that it was given.

    With more than two classes, the outcome is that the likeliest class is right.
    """
    model = trained_model(model)
    if (calibration := model.calibration) is None:
        raise InputError(UNCALIBRATED)
    found, ax = _scored(model, X, y, sample_weight), axes(ax)
    stated, came = calibration.probabilities(found.scores, 1), found.truth
    if calibration.exclusive:
        came = came[np.arange(len(came)), stated.argmax(axis=1)]
        stated, name = stated.max(axis=1), "probability of the likeliest class"
    else:
        binary = isinstance(model.targets, ClassTargets)
        name = f"probability of {label(model.estimator.classes_[1]) if binary else 'a label'}"
    if model.has_weighted_probabilities:
        name = f"class-weighted {name}"
    weight = np.repeat(found.sample_weight, stated.size // len(stated))
    count = int(np.clip(np.sqrt(stated.size) / 5, 3, _BINS))
    bins = np.minimum((stated.ravel() * count).astype(int), count - 1)
    rows, mass, said, happened = (
        np.bincount(bins, terms)[np.bincount(bins) > 0]
        for terms in (None, weight, weight * stated.ravel(), weight * came.ravel())
    )
    x, right = said / mass, happened / mass
    ax.plot([0, 1], [0, 1], color=GREY, linewidth=1, linestyle="--", label="stated = observed")
    bars = 2 * np.sqrt(x * (1 - x) / rows)
    ax.errorbar(x, right, bars, marker="o", color=BLUE, label="the model, ± 2 standard errors")
    ax.set(xlabel=name, ylabel="observed share", xlim=(0, 1), ylim=(-0.02, 1.02))
    ax.grid(alpha=0.25)
    ax.legend(fontsize=8, loc="upper left")
    return ax


def plot_residuals(
    model: Any,
    X: Any = None,
    y: Any = None,
    sample_weight: Any = None,
    *,
    target: int = 0,
    ax: Any = None,
) -> Any:
    """The residuals of one column of y against its predictions, with their running mean."""
    model = trained_model(model)
    if not isinstance(model.targets, RegressionTargets):
        raise InputError("Residuals need a regressor.")
    found, ax = _scored(model, X, y, sample_weight), axes(ax)
    order = np.argsort(found.scores[:, target])
    predicted, weight = found.scores[order, target], found.sample_weight[order]
    residual, step = found.Y[order, target] - predicted, -(-len(order) // _POINTS)
    faint = np.clip(500 / len(order[::step]), 0.2, 0.8)
    ax.scatter(predicted[::step], residual[::step], 7, BLUE, alpha=faint, lw=0, rasterized=True)
    parts = np.array_split(np.arange(len(order)), np.clip(len(order) // 30, 1, 2 * _BINS))
    means = ([np.average(v[p], weights=weight[p]) for p in parts] for v in (predicted, residual))
    ax.axhline(0, color=GREY, linewidth=1)
    ax.plot(*means, color=RED, label="running mean")
    name = model.schema and model.schema.target
    ax.set(xlabel=f"predicted {label(name or 'y')}", ylabel="true − predicted")
    ax.locator_params(nbins=6)
    ax.legend(fontsize=8)
    return ax


def _scored(model: TrainedModel, X: Any, y: Any, sample_weight: Any) -> ScoredRows:
    if X is not None:
        most = max(_SAMPLE_SCORES // model.targets.n_columns, _POINTS)
        return sample_scores(model.predictor, model.rows(X, y, sample_weight), most)
    if model.out_of_fold is None:
        raise InputError("This model holds no scores of unseen rows. Give X and y to plot.")
    return model.out_of_fold
