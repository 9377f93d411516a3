"""One HTML page that needs no other file, and runs nothing."""

import base64
import io
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from html import escape
from typing import Any

import numpy as np

import daskelm
from daskelm.errors import escape_unprintable
from daskelm.estimators.interface import trained_model
from daskelm.estimators.trained import TrainedModel
from daskelm.maths.features.targets import ClassTargets, RegressionTargets
from daskelm.passes.evaluate import evaluate_predictor
from daskelm.report.errors import plot_calibration, plot_confusion, plot_residuals
from daskelm.report.search import plot_map, plot_pruning, plot_validation
from daskelm.report.style import require_matplotlib, score_name
from daskelm.selection.results import Selection
from daskelm.storage.files import PathLike, atomic_write

_LISTED, _BEST, _TARGETS = 200, 10, 4
_COVERAGES = (0.5, 0.8, 0.9, 0.95, 0.99)

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<link rel="icon" href="data:,">
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2128; background: white;
       max-width: 68rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.6rem; margin-bottom: 0 }
h2 { font-size: 1.15rem; margin-top: 2.2rem; border-bottom: 1px solid #d5dae0 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; margin: .8rem 0 1.2rem }
th, td { text-align: left; vertical-align: top; padding: .15rem 1.6rem .15rem 0 }
th { font-weight: 500; color: #57606a; overflow-wrap: normal }
.plots { display: grid; gap: 1.2rem;
         grid-template-columns: repeat(auto-fill, minmax(min(27rem, 100%), 1fr)) }
figure { margin: 0 }
img { width: 100% }
figcaption, footer { color: #57606a; font-size: .87rem }
footer { margin-top: 2.5rem }
</style>
"""

Plot = tuple[str, Callable[..., Any]]  # a caption, and what draws on `ax`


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
    model = trained_model(model)
    selection = model.selection
    parts = [_HEAD, _tag("title", title), _tag("h1", title), _tag("p", _headline(model))]
    parts += [_tag("h2", "Model"), _facts(_model(model)), _tag("h2", "Data"), *_data(model)]
    if model.certificate or model.conformal:
        parts += [_tag("h2", "Trust"), *_trust(model)]
    if selection:
        parts += [
            _tag("h2", "Search"),
            *_search(selection),
            _figures(_search_plots(model, selection)),
        ]
    if X is not None or model.out_of_fold:
        where = _origin_of_unseen(model) if X is None else _scores(model, X, y, sample_weight)
        parts += [_tag("h2", "Errors"), _tag("p", where)]
        parts.append(_figures(_error_plots(model, (X, y, sample_weight))))
    if selection:
        seconds = selection.seconds | {"in all": sum(selection.seconds.values())}
        parts += [
            _tag("h2", "Timings of the search"),
            _facts({k: f"{v:,.2f} s" for k, v in seconds.items()}),
        ]
    parts.append(_tag("footer", f"Written by daskelm {daskelm.__version__}."))
    with atomic_write(path, overwrite) as partial_file:
        partial_file.write_text("\n".join(parts), encoding="utf-8")


def _headline(model: TrainedModel) -> str:
    text = f"{model.name} with {model.layer.shape.n_hidden:,} {model.family.unit_name}"
    if (selection := model.selection) is None:
        return f"{text}, trained with no search."
    if selection.is_by_bound:
        theory = selection.method.removesuffix("_bound").replace("_", " ")
        return f"{text}, which had the least bound by {theory}."
    if selection.grid.stability is not None:
        return f"{text}. {_choice_by_stability(selection)}"
    table = selection.pruning or selection.grid
    return (
        f"{text}. Its {score_name(selection.scoring)} in validation is {selection.score:.4g}, with "
        f"a standard error of {table.errors[table.chosen]:.2g}. As the best of "
        f"{selection.grid.errors.size:,} candidates, that is a little optimistic."
    )


def _choice_by_stability(selection: Selection) -> str:
    facts = selection.describe()
    validation = f"in {facts['splits']} folds" if facts["splits"] > 1 else "by leave-one-out"
    return (
        f"Its {score_name(selection.scoring.removeprefix('neg_'))} {validation} is "
        f"{abs(selection.score):.4g}, and its hypothesis stability {facts['stability']:.3g}. Among "
        f"{facts['candidates']:,} candidates, it is the "
        f"{'most stable' if selection.is_most_stable else 'simplest'} within a standard error of "
        "the least error."
    )


def _model(model: TrainedModel) -> dict[str, Any]:
    facts = {model.family.unit_name: model.layer.shape.n_hidden, "sigma": model.estimator.sigma_}
    if model.selection and model.selection.pruning:
        facts["pruned from"] = f"{model.selection.grid.choice['n_hidden']:,} units"
    shown = ("alpha", "activation", "kernel", "loss", "scaling", "log_marginal_likelihood_")
    facts |= {
        n.replace("_", " ").strip(): getattr(model.estimator, n)
        for n in shown
        if hasattr(model.estimator, n)
    }
    if getattr(model.targets, "class_weight", None) is not None:
        facts["class weights"] = str(model.estimator.class_weight)
    if model.probability_caveat:
        facts["probabilities"] = model.probability_caveat
    return facts | {
        "solver": f"{model.estimator.solver_}, in {model.estimator.precision_}",
        "seed": model.estimator.random_state,
    }


def _data(model: TrainedModel) -> Iterator[str]:
    schema, targets = model.schema, model.targets
    facts = {"rows": model.estimator.n_samples_seen_, "inputs": model.layer.shape.n_inputs}
    facts |= {
        "dropped rows": model.estimator.n_dropped_,
        "imputed cells": model.estimator.n_imputed_,
    }
    facts = {name: count for name, count in facts.items() if count}
    if schema and schema.target:
        facts["target"] = schema.target
    if isinstance(targets, ClassTargets) and model.class_counts:
        counts = zip(targets.labels[:_LISTED], model.class_counts.rows, strict=False)
        facts["classes"] = ", ".join(f"{name} ({rows:,})" for name, rows in counts)
    elif targets.n_columns > 1:
        facts["targets"] = targets.n_columns
    kinds = schema.describe()["columns"] if schema else {}
    for kind in dict.fromkeys(kinds.values()):
        names = [name for name in kinds if kinds[name] == kind]
        facts[f"columns: {kind}"] = ", ".join(names[:_LISTED]) + ", …" * (len(names) > _LISTED)
    yield _facts(facts)


def _trust(model: TrainedModel) -> Iterator[str]:
    if certificate := model.certificate:
        yield _tag("p", certificate)
        yield _tag("p", "It rests on these conditions, most of which daskelm cannot check:")
        yield f"<ul>{''.join(_tag('li', condition) for condition in certificate.conditions)}</ul>"
    if conformal := model.conformal:
        rows, numbers = len(conformal.nonconformity), isinstance(model.targets, RegressionTargets)
        kind = "Intervals" if numbers else "Sets, which may be empty,"
        yield _tag("p", f"{kind} are calibrated on {rows:,} rows.")
        if conformal.caveat:
            yield _tag("p", f"No guarantee of the coverage. {conformal.caveat}")
        coverages = [share for share in _COVERAGES if share * (rows + 1) <= rows]
        sizes = [conformal.limit(c) if numbers else conformal.mean_size(c) for c in coverages]
        header = "coverage", "prediction ±" if numbers else "classes in a set, on average"
        body = [
            [_tag("td", f"{c:.0%}"), _tag("td", s)] for c, s in zip(coverages, sizes, strict=True)
        ]
        yield _table([[_tag("th", name) for name in header], *body])


def _search(selection: Selection) -> Iterator[str]:
    grid = selection.grid
    facts: dict[str, Any] = {"method": selection.method, "folds": selection.folds}
    facts |= {"splits": len(grid.scores), "widths": grid.axes["n_hidden"]}
    facts |= {"sigmas": grid.axes["sigma"], "alphas": grid.axes["alpha"]}
    if len(selection.dropped_sigmas):
        facts["sigmas dropped after a trial"] = selection.dropped_sigmas
    yield _facts(facts)
    results = grid.results()
    keys = ["rank_test_score", "param_n_hidden", "param_sigma", "param_alpha"]
    keys += ["mean_test_score", "sem_test_score"]
    best = np.argsort(results["rank_test_score"], kind="stable")[:_BEST]
    header = ["rank", "units", "sigma", "alpha", score_name(selection.scoring), "standard error"]
    if grid.stability is not None:
        keys.append("stability")
        header.append("hypothesis stability")
        best = grid.by_stability()[:_BEST]
        yield _tag(
            "p",
            "The candidates within a standard error of the least error come first, in order of "
            "stability. The rank goes by the error alone.",
        )
    rows = [[_tag("td", results[key][i]) for key in keys] for i in best]
    yield _table([[_tag("th", name) for name in header], *rows])


def _search_plots(model: TrainedModel, selection: Selection) -> Iterator[Plot]:
    varied = {name for name, values in selection.grid.axes.items() if len(values) > 1}
    captions = {
        "alpha": "Along alpha, at the chosen sigma. The bands are one standard error.",
        "n_hidden": "Along the width, each point at its best alpha.",
        "sigma": "Along sigma, each point at its best alpha.",
    }
    for name in captions:
        if name in varied and (name != "sigma" or "n_hidden" not in varied):
            yield captions[name], partial(plot_validation, model.estimator, name)
    if varied >= {"n_hidden", "sigma"}:
        yield "Each sigma and width at its best alpha.", partial(plot_map, model.estimator)
    if selection.pruning:
        yield (
            "Pruning, beside simply taking a narrower model.",
            partial(plot_pruning, model.estimator),
        )


def _origin_of_unseen(model: TrainedModel) -> str:
    out_of_fold = model.calibration and model.calibration.out_of_fold
    if model.selection and model.selection.folds == "training rows" and not out_of_fold:
        return "On the training rows, which look better than new ones will."
    return "On rows that were held out in validation."


def _error_plots(model: TrainedModel, data: tuple[Any, ...]) -> Iterator[Plot]:
    if isinstance(model.targets, RegressionTargets):
        for target in range(min(model.targets.n_columns, _TARGETS)):
            caption = f"Residuals of column {target}." if model.targets.row_shape else "Residuals."
            yield caption, partial(plot_residuals, model.estimator, *data, target=target)
    if isinstance(model.targets, ClassTargets):
        yield "Where each class's rows go.", partial(plot_confusion, model.estimator, *data)
    if model.calibration:
        caption = "The probabilities against what came."
        if caveat := model.probability_caveat:
            caption += f" {caveat}"
        elif data[0] is None and model.calibration.out_of_fold:
            caption += " They were fitted to these rows."
        yield caption, partial(plot_calibration, model.estimator, *data)


def _scores(model: TrainedModel, X: Any, y: Any, sample_weight: Any) -> str:
    evaluation = evaluate_predictor(model.predictor, model.rows(X, y, sample_weight), ranks=True)
    sketch = evaluation.row_counts.sketch
    seen = not model.sketch or not sketch or model.sketch.overlaps(sketch)
    scores = {k: v for k, v in evaluation.scores().items() if isinstance(v, float)}
    return (
        f"On {evaluation.row_counts.rows:,} rows: "
        f"{', '.join(f'{score_name(name)} {value:.4g}' for name, value in scores.items())}. "
        + "Rows that the model was trained on look better than new ones will."
        * seen
    )


def _figures(plots: Iterable[Plot]) -> str:
    """An SVG within an <img> can neither run nor fetch anything."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figures = []
    # The browser sets the text, so it shows scripts for which matplotlib has no font.
    with rc_context({"svg.fonttype": "none", "text.usetex": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        for caption, draw in plots:
            figure, svg = Figure((6, 4.2), layout="constrained"), io.BytesIO()
            draw(ax=figure.subplots())
            figure.savefig(svg, format="svg", dpi=160, metadata={"Date": None, "Creator": None})
            source = f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
            image = f'<img alt="{escape(caption)}" src="{source}">'
            figures.append(f"<figure>{image}{_tag('figcaption', caption)}</figure>")
    return f'<div class="plots">{"".join(figures)}</div>'


def _facts(facts: dict[str, Any]) -> str:
    return _table([[_tag("th", name), _tag("td", value)] for name, value in facts.items()])


def _table(rows: Sequence[Sequence[str]]) -> str:
    return "<table>" + "\n".join(f"<tr>{''.join(cells)}</tr>" for cells in rows) + "</table>"


def _tag(name: str, value: Any) -> str:
    """All text reaches the page through here."""
    return f"<{name}>{escape(_text(value))}</{name}>"


def _text(value: Any) -> str:
    if isinstance(value, np.ndarray | tuple | list):
        return "; ".join(map(_text, value[:_LISTED]))
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:.4g}"
    return f"{value:,}" if isinstance(value, int | np.integer) else escape_unprintable(value)
