"""Plots of a model's errors, on the rows given or else on those that its search held out."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from daskelm.engine.rows import Batch, Rows
from daskelm.errors import InputError
from daskelm.estimators.classification import UNCALIBRATED
from daskelm.estimators.interface import trained_model
from daskelm.estimators.trained import TrainedModel, warn_of_missing
from daskelm.maths.features.targets import ClassTargets, RegressionTargets
from daskelm.maths.stats.metrics import Confusion
from daskelm.passes.evaluate import (
    Evaluation,
    ScoredRows,
    evaluate_predictor,
    evaluate_scores,
    sample_scores,
)
from daskelm.report.style import BLUE, GREY, RED, axes_or_new, format_label
from daskelm.selection.probability_calibration import RescaledRows

_SAMPLE_SCORES = 2**18  # about how many scores are computed for a plot, over all the columns
_MAX_POINTS = 5000  # in a scatter plot
_MAX_CLASSES = 40  # in a confusion matrix
_MAX_ANNOTATED_CLASSES = 12  # with more, its cells have no room for their numbers
_MAX_PROBABILITY_BINS = 12

# The running mean of the residuals has a point for each bin.
_MAX_RESIDUAL_BINS = 24
_MIN_ROWS_PER_RESIDUAL_BIN = 30


def plot_confusion(
    model: Any, X: Any = None, y: Any = None, sample_weight: Any = None, *, ax: Any = None
) -> Any:
    """Plot the share of each true class that goes to each predicted one.

    Only the commonest classes are shown.
    """
    trained = trained_model(model)
    if not isinstance(trained.targets, ClassTargets):
        raise InputError("A confusion matrix needs a classifier with one label to a row.")
    return draw_confusion(evaluate_rows(trained, X, y, sample_weight).sums, ax=ax)


def draw_confusion(confusion: Confusion, *, ax: Any) -> Any:
    matrix = confusion.matrix[:-1]  # the last row is for labels that the model does not know
    totals = matrix.sum(axis=1)
    shown = np.sort(np.argsort(-totals, kind="stable")[:_MAX_CLASSES])
    shares = (matrix / np.where(totals > 0, totals, 1)[:, None])[np.ix_(shown, shown)]

    ax = axes_or_new(ax)
    _draw_shares(ax, shares)
    _label_classes(ax, [format_label(name) for name in confusion.labels[shown]])
    return ax


def plot_calibration(
    model: Any, X: Any = None, y: Any = None, sample_weight: Any = None, *, ax: Any = None
) -> Any:
    """Plot how often an outcome occurs, against the probability that the model gave it.

    With more than two classes, the outcome is that the likeliest class is right.
    """
    trained = trained_model(model)
    if trained.calibration is None:
        raise InputError(UNCALIBRATED)
    return draw_calibration(trained, _scored_rows(trained, X, y, sample_weight), ax=ax)


def draw_calibration(trained: TrainedModel, scored: ScoredRows, *, ax: Any) -> Any:
    calibration = trained.calibration
    assert calibration is not None
    ax = axes_or_new(ax)

    probabilities = calibration.probabilities(scored.scores, 1)
    outcomes = scored.truth
    if calibration.exclusive:
        outcomes = outcomes[np.arange(len(outcomes)), probabilities.argmax(axis=1)]
        probabilities = probabilities.max(axis=1)
        xlabel = "probability of the likeliest class"
    elif isinstance(trained.targets, ClassTargets):  # there are two classes
        xlabel = f"probability of {format_label(trained.column_names[1])}"
    else:
        xlabel = "probability of a label"
    if trained.has_weighted_probabilities:
        xlabel = f"class-weighted {xlabel}"

    weight = np.repeat(scored.sample_weight, probabilities.size // len(probabilities))
    stated, observed, counts = _bin_by_probability(probabilities.ravel(), outcomes.ravel(), weight)
    bars = 2 * np.sqrt(stated * (1 - stated) / counts)
    ax.plot([0, 1], [0, 1], color=GREY, linewidth=1, linestyle="--", label="stated = observed")
    ax.errorbar(
        stated, observed, bars, marker="o", color=BLUE, label="the model, ± 2 standard errors"
    )
    top = min(1.25 * max(stated.max(), observed.max()), 1) or 1  # a rare class stays near 0
    ax.set(xlabel=xlabel, ylabel="observed share", xlim=(0, top), ylim=(-0.02 * top, 1.02 * top))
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
    """Plot the residuals of one column of y against its predictions, with their running mean."""
    trained = trained_model(model)
    if not isinstance(trained.targets, RegressionTargets):
        raise InputError("Residuals need a regressor.")
    return draw_residuals(trained, _scored_rows(trained, X, y, sample_weight), target=target, ax=ax)


def draw_residuals(trained: TrainedModel, scored: ScoredRows, *, target: int, ax: Any) -> Any:
    assert isinstance(trained.targets, RegressionTargets)
    ax = axes_or_new(ax)
    order = np.argsort(scored.scores[:, target])
    predicted = trained.targets.inverse_link(scored.scores[order, target])
    residuals = scored.Y[order, target] - predicted
    weight = scored.sample_weight[order]

    step = math.ceil(len(order) / _MAX_POINTS)
    opacity = np.clip(500 / len(order[::step]), 0.2, 0.8)
    ax.scatter(
        predicted[::step], residuals[::step], s=7, c=BLUE, alpha=opacity, lw=0, rasterized=True
    )
    ax.axhline(0, color=GREY, linewidth=1)
    ax.plot(
        _bin_means(predicted, weight),
        _bin_means(residuals, weight),
        color=RED,
        label="running mean",
    )
    ax.set(
        xlabel=f"predicted {format_label(trained.column_names[target])}", ylabel="true − predicted"
    )
    ax.locator_params(nbins=6)
    ax.legend(fontsize=8)
    return ax


def evaluate_rows(trained: TrainedModel, X: Any, y: Any, sample_weight: Any) -> Evaluation:
    """Return the evaluation of these rows or, without X, of the out-of-fold scores."""
    if X is None:
        return evaluate_out_of_fold(trained)[0]
    evaluation = evaluate_predictor(
        trained.predictor, trained.rows(X, y, sample_weight), ranks=True
    )
    warn_of_missing(evaluation.row_counts)
    return evaluation


def evaluate_out_of_fold(trained: TrainedModel) -> tuple[Evaluation, Rows]:
    """Return the evaluation of the rows that a search held out, and their y and weights.

    The decisions are those of the folds' models, and the probabilities as they were calibrated.
    """
    scored = _require_out_of_fold(trained)
    targets = trained.targets
    y = scored.Y if isinstance(targets, RegressionTargets) else targets.decode(scored.Y)
    batch = Batch(0, len(y), y=y, weight=scored.sample_weight)
    evaluation = evaluate_scores(trained.predictor, batch, scored.scores, ranks=trained.classifies)
    if isinstance(scored, RescaledRows):
        by_folds = evaluate_scores(trained.predictor, batch, scored.fold_scores, ranks=False)
        evaluation = replace(evaluation, sums=by_folds.sums)
    return evaluation, Rows.of(y=y, weight=scored.sample_weight)


def sample_rows(trained: TrainedModel, rows: Rows) -> ScoredRows:
    """Return the scores of as many of these rows as a plot needs."""
    max_rows = max(_SAMPLE_SCORES // trained.targets.n_columns, _MAX_POINTS)
    return sample_scores(trained.predictor, rows, max_rows)


def _scored_rows(trained: TrainedModel, X: Any, y: Any, sample_weight: Any) -> ScoredRows:
    """Return the scores of a sample of these rows or, without X, the out-of-fold scores."""
    if X is None:
        return _require_out_of_fold(trained)
    return sample_rows(trained, trained.rows(X, y, sample_weight))


def _require_out_of_fold(trained: TrainedModel) -> ScoredRows:
    """Return the scores of the rows that the model's search held out, or ask for X and y."""
    if trained.out_of_fold is None:
        raise InputError("This model holds no scores of unseen rows. Give X and y to plot.")
    return trained.out_of_fold


def _draw_shares(ax: Any, shares: np.ndarray) -> None:
    """Draw a confusion matrix of shares, with the number in each cell if there is room."""
    from matplotlib.colors import PowerNorm

    image = ax.imshow(shares, cmap="Blues", norm=PowerNorm(0.5, 0, 1), aspect="auto")
    ax.figure.colorbar(image, ax=ax, label="share of the true class")
    if len(shares) > _MAX_ANNOTATED_CLASSES:
        return
    font_size = 10 - len(shares) // 3
    for (i, j), share in np.ndenumerate(shares):
        colour = "white" if share > 0.4 else "black"
        text = f"{share:.1%}" if share else ""
        ax.text(j, i, text, ha="center", va="center", color=colour, fontsize=font_size)


def _label_classes(ax: Any, names: list[str]) -> None:
    """Put the classes' names on both axes of a confusion matrix, slanted if they are long."""
    font_size = 9 - len(names) // 10
    are_long = sum(map(len, names)) > 40 and max(map(len, names)) > 2
    slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if are_long else {}
    ax.set_xticks(range(len(names)), names, fontsize=font_size, **slant)
    ax.set_yticks(range(len(names)), names, fontsize=font_size)
    ax.set(xlabel="predicted", ylabel="true")


def _bin_by_probability(
    probabilities: np.ndarray, outcomes: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the mean probability, the mean outcome and the count of each bin that is not empty.

    The bins divide the range from 0 to the highest probability equally, and the means are weighted.
    """
    n_bins = int(np.clip(np.sqrt(len(probabilities)) / 5, 3, _MAX_PROBABILITY_BINS))
    shares = probabilities / (probabilities.max() or 1)
    bins = np.minimum((shares * n_bins).astype(int), n_bins - 1)
    counts = np.bincount(bins)
    is_filled = counts > 0
    bin_weights = np.bincount(bins, weight)[is_filled]
    stated = np.bincount(bins, weight * probabilities)[is_filled] / bin_weights
    observed = np.bincount(bins, weight * outcomes)[is_filled] / bin_weights
    return stated, observed, counts[is_filled]


def _bin_means(values: np.ndarray, weight: np.ndarray) -> list[float]:
    """Return the weighted means of consecutive runs of values, which are about equally long."""
    n_bins = np.clip(len(values) // _MIN_ROWS_PER_RESIDUAL_BIN, 1, _MAX_RESIDUAL_BINS)
    bins = np.array_split(np.arange(len(values)), n_bins)
    return [np.average(values[rows], weights=weight[rows]) for rows in bins]
