"""Writes the report: one HTML page that needs no other file, and runs nothing."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import daskelm
from daskelm.estimators.interface import trained_model
from daskelm.estimators.trained import TrainedModel
from daskelm.maths.features.ensemble import Ensemble
from daskelm.maths.features.targets import ClassTargets, RegressionTargets
from daskelm.passes.evaluate import evaluate_predictor
from daskelm.report.errors import plot_calibration, plot_confusion, plot_residuals
from daskelm.report.markup import (
    HEAD,
    MAX_LISTED,
    Plot,
    bullet_list,
    facts_table,
    figure_grid,
    table,
    tag,
)
from daskelm.report.search import plot_map, plot_pruning, plot_validation, width_name
from daskelm.report.style import require_matplotlib, score_name
from daskelm.selection.results import Selection
from daskelm.storage.files import PathLike, atomic_write

_MAX_CANDIDATES = 10  # in the table of the best ones
_MAX_RESIDUAL_PLOTS = 4  # each is of one column of y
_COVERAGES = (0.5, 0.8, 0.9, 0.95, 0.99)  # at which the size of intervals or sets is shown


def write(
    model: Any,
    path: PathLike,
    X: Any = None,
    y: Any = None,
    sample_weight: Any = None,
    *,
    title: str = "daskelm report",
    overwrite: bool = True,
) -> None:
    """Write a page with the model, its data, its search, its errors and the timings.

    Parameters
    ----------
    model : fitted estimator or search
    path : str or path
    X, y, sample_weight : arrays, optional
        The rows on which to show the errors. Without them, a classifier's search shows those
        that it held out.
    title : str
    overwrite : bool
    """
    require_matplotlib()
    trained = trained_model(model)
    parts = [HEAD, tag("title", title), tag("h1", title), tag("p", _headline(trained))]
    parts += [tag("h2", "Model"), facts_table(_model_facts(trained))]
    parts += [tag("h2", "Data"), facts_table(_data_facts(trained))]
    if trained.certificate or trained.conformal:
        parts += _trust_section(trained)
    if trained.selection:
        parts += _search_section(trained, trained.selection)
    if X is not None or trained.out_of_fold:
        parts += _errors_section(trained, X, y, sample_weight)
    if trained.selection:
        parts += _timings_section(trained.selection)
    parts.append(tag("footer", f"Written by daskelm {daskelm.__version__}."))
    with atomic_write(path, overwrite) as temporary:
        temporary.write_text("\n".join(parts), encoding="utf-8")


def _headline(model: TrainedModel) -> str:
    """Return the opening sentences, which say what the model is and how it was chosen."""
    text = f"{model.name} with {model.layer.shape.n_hidden:,} {model.family.unit_name}"
    selection = model.selection
    if selection is None:
        return f"{text}, trained with no search."
    if selection.is_by_bound:
        theory = selection.method.removesuffix("_bound").replace("_", " ")
        return f"{text}, which had the least bound by {theory}."
    if selection.grid.stability is not None:
        return f"{text}. {_describe_stable_choice(selection)}"
    scores = selection.pruning or selection.grid
    return (
        f"{text}. Its {score_name(selection.scoring)} in validation is {selection.score:.4g}, with "
        f"a standard error of {scores.errors[scores.chosen]:.2g}. As the best of "
        f"{len(selection.grid.scored):,} candidates, that is a little optimistic."
    )


def _describe_stable_choice(selection: Selection) -> str:
    """Return the sentences on a model that was chosen for its hypothesis stability."""
    facts = selection.describe()
    validation = f"in {facts['splits']} folds" if facts["splits"] > 1 else "by leave-one-out"
    return (
        f"Its {score_name(selection.scoring.removeprefix('neg_'))} {validation} is "
        f"{abs(selection.score):.4g}, and its hypothesis stability {facts['stability']:.3g}. Among "
        f"{facts['candidates']:,} candidates, it is the "
        f"{'most stable' if selection.is_most_stable else 'simplest'} within a standard error of "
        "the least error."
    )


def _model_facts(model: TrainedModel) -> dict[str, Any]:
    """Return the model's parameters and its solver, under the names that the page shows."""
    estimator = model.estimator
    facts = {model.family.unit_name: model.layer.shape.n_hidden, "sigma": estimator.sigma_}
    names = ["alpha", "activation", "kernel", "loss", "scaling", "log_marginal_likelihood_"]
    if isinstance(model.layer, Ensemble):
        del facts["sigma"]
        facts["members"] = model.layer.shape.n_members
        names = ["alpha", "loss"]
    if model.selection and model.selection.pruning:
        facts["pruned from"] = f"{model.selection.grid.choice['n_hidden']:,} units"
    for name in names:
        if hasattr(estimator, name):
            facts[name.replace("_", " ").strip()] = getattr(estimator, name)
    if getattr(model.targets, "class_weight", None) is not None:
        facts["class weights"] = str(estimator.class_weight)
    if model.probability_caveat:
        facts["probabilities"] = model.probability_caveat
    facts["solver"] = f"{estimator.solver_}, in {estimator.precision_}"
    facts["seed"] = estimator.random_state
    return facts


def _data_facts(model: TrainedModel) -> dict[str, Any]:
    """Return what the model knows of its training rows, under the names that the page shows."""
    schema = model.schema
    targets = model.targets
    counts = {
        "rows": model.estimator.n_samples_seen_,
        "inputs": model.layer.shape.n_inputs,
        "dropped rows": model.estimator.n_dropped_,
        "imputed cells": model.estimator.n_imputed_,
    }
    facts = {name: count for name, count in counts.items() if count}
    if schema and schema.target:
        facts["target"] = schema.target
    if isinstance(targets, ClassTargets) and model.class_counts:
        classes = zip(targets.labels[:MAX_LISTED], model.class_counts.rows, strict=False)
        facts["classes"] = ", ".join(f"{name} ({n_rows:,})" for name, n_rows in classes)
    elif targets.n_columns > 1:
        facts["targets"] = targets.n_columns
    kinds = schema.describe()["columns"] if schema else {}
    for kind in dict.fromkeys(kinds.values()):
        names = [name for name in kinds if kinds[name] == kind]
        if len(names) > MAX_LISTED:
            names = [*names[:MAX_LISTED], "…"]
        facts[f"columns: {kind}"] = ", ".join(names)
    return facts


def _trust_section(model: TrainedModel) -> Iterator[str]:
    """Yield the HTML on the model's certificate, and on its intervals or sets."""
    yield tag("h2", "Trust")
    if certificate := model.certificate:
        yield tag("p", certificate)
        yield tag("p", "It rests on these conditions, most of which daskelm cannot check:")
        yield bullet_list(certificate.conditions)
    if conformal := model.conformal:
        n_rows = len(conformal.nonconformity)
        subject = "Sets, which may be empty," if model.classifies else "Intervals"
        yield tag("p", f"{subject} are calibrated on {conformal.n_rows:,} rows.")
        if conformal.caveat:
            yield tag("p", f"No guarantee of the coverage. {conformal.caveat}")
        # So many rows can vouch for a coverage of at most n_rows / (n_rows + 1).
        coverages = [coverage for coverage in _COVERAGES if coverage * (n_rows + 1) <= n_rows]
        size_name = "classes in a set" if model.classifies else "prediction ±"
        if model.classifies or conformal.scale:
            size_name += ", on average"
        rows = [(f"{c:.0%}", conformal.mean_size(c, model.targets)) for c in coverages]
        yield table(["coverage", size_name], rows)


def _search_section(model: TrainedModel, selection: Selection) -> Iterator[str]:
    """Yield the HTML on the search: its grid, its best candidates and its plots."""
    grid = selection.grid
    facts: dict[str, Any] = {
        "method": selection.method,
        "folds": selection.folds,
        "splits": len(grid.scores),
        "widths": grid.axes["n_hidden"],
        "sigmas": grid.axes["sigma"],
        "alphas": grid.axes["alpha"],
    }
    if isinstance(model.layer, Ensemble):
        del facts["sigmas"]
        facts["widths of a member"] = facts.pop("widths")
    if len(selection.dropped_sigmas):
        facts["sigmas dropped after a trial"] = selection.dropped_sigmas
    if selection.sample_rows:
        facts["rows in the sample that was split"] = selection.sample_rows
    yield tag("h2", "Search")
    yield facts_table(facts)
    yield from _best_candidates(model, selection)
    yield figure_grid(_search_plots(model, selection))


def _best_candidates(model: TrainedModel, selection: Selection) -> Iterator[str]:
    """Yield the table of the best candidates, after any note on its order."""
    grid = selection.grid
    results = grid.results()
    headings = {
        "rank_test_score": "rank",
        "param_n_hidden": width_name(model.estimator),
        "param_sigma": "sigma",
        "param_alpha": "alpha",
        "mean_test_score": score_name(selection.scoring),
        "sem_test_score": "standard error",
    }
    if isinstance(model.layer, Ensemble):
        del headings["param_sigma"]
    order = np.argsort(results["rank_test_score"], kind="stable")
    if grid.stability is not None:
        headings["stability"] = "hypothesis stability"
        order = grid.by_stability()
        yield tag(
            "p",
            "The candidates within a standard error of the least error come first, in order of "
            "stability. The rank goes by the error alone.",
        )
    rows = [[results[key][i] for key in headings] for i in order[:_MAX_CANDIDATES]]
    yield table(list(headings.values()), rows)


def _search_plots(model: TrainedModel, selection: Selection) -> Iterator[Plot]:
    """Yield the plots of the parameters for which the search tried several values."""
    estimator = model.estimator
    varied = {name for name, values in selection.grid.axes.items() if len(values) > 1}
    if "alpha" in varied:
        where = ", at the chosen sigma" if "sigma" in varied else ""
        caption = f"Along alpha{where}. The bands are one standard error."
        yield caption, partial(plot_validation, estimator, "alpha")
    if "n_hidden" in varied:
        caption = "Along the width, each point at its best alpha."
        yield caption, partial(plot_validation, estimator, "n_hidden")
    if "sigma" in varied and "n_hidden" in varied:
        yield "Each sigma and width at its best alpha.", partial(plot_map, estimator)
    elif "sigma" in varied:
        caption = "Along sigma, each point at its best alpha."
        yield caption, partial(plot_validation, estimator, "sigma")
    if selection.pruning:
        yield "Pruning, beside simply taking a narrower model.", partial(plot_pruning, estimator)


def _errors_section(model: TrainedModel, X: Any, y: Any, sample_weight: Any) -> Iterator[str]:
    """Yield the HTML on the model's errors, on these rows or, without X, out of fold."""
    yield tag("h2", "Errors")
    if X is None:
        yield tag("p", _describe_out_of_fold_rows(model))
    else:
        yield tag("p", _describe_scores(model, X, y, sample_weight))
    yield figure_grid(_error_plots(model, X, y, sample_weight))


def _describe_out_of_fold_rows(model: TrainedModel) -> str:
    """Return a sentence on which rows the scores that the search kept are of."""
    is_calibrated_out_of_fold = model.calibration and model.calibration.out_of_fold
    had_no_folds = model.selection and model.selection.folds == "training rows"
    if had_no_folds and not is_calibrated_out_of_fold:
        return "On the training rows, which look better than new ones will."
    return "On rows that were held out in validation."


def _describe_scores(model: TrainedModel, X: Any, y: Any, sample_weight: Any) -> str:
    """Score the model on these rows in one pass, and return the scores as a sentence."""
    evaluation = evaluate_predictor(model.predictor, model.rows(X, y, sample_weight), ranks=True)
    scores = ", ".join(
        f"{score_name(name)} {value:.4g}"
        for name, value in evaluation.scores().items()
        if isinstance(value, float)
    )
    text = f"On {evaluation.row_counts.rows:,} rows: {scores}. "
    sketch = evaluation.row_counts.sketch
    may_be_training_rows = not model.sketch or not sketch or model.has_seen(sketch)
    if may_be_training_rows:
        text += "Rows that the model was trained on look better than new ones will."
    return text


def _error_plots(model: TrainedModel, X: Any, y: Any, sample_weight: Any) -> Iterator[Plot]:
    """Yield the plots of errors that suit the model's targets."""
    arguments = (model.estimator, X, y, sample_weight)
    if isinstance(model.targets, RegressionTargets):
        for target in range(min(model.targets.n_columns, _MAX_RESIDUAL_PLOTS)):
            caption = f"Residuals of column {target}." if model.targets.row_shape else "Residuals."
            yield caption, partial(plot_residuals, *arguments, target=target)
    if isinstance(model.targets, ClassTargets):
        yield "Where each class's rows go.", partial(plot_confusion, *arguments)
    if model.calibration:
        caption = "The probabilities against what came."
        if caveat := model.probability_caveat:
            caption += f" {caveat}"
        elif X is None and model.calibration.out_of_fold:
            caption += " They were fitted to these rows."
        yield caption, partial(plot_calibration, *arguments)


def _timings_section(selection: Selection) -> Iterator[str]:
    """Yield the HTML on how long each stage of the search took."""
    timings = selection.seconds | {"in all": sum(selection.seconds.values())}
    yield tag("h2", "Timings of the search")
    yield facts_table({stage: f"{seconds:,.2f} s" for stage, seconds in timings.items()})
