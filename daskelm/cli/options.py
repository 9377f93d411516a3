"""The options that several commands share."""

import csv
import re
from collections.abc import Callable
from typing import Any

import click

Decorator = Callable[[Any], Any]


def _together(*decorators: Decorator) -> Decorator:
    def apply(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def _choice(flag: str, *choices: str, help: str) -> Decorator:
    return click.option(flag, type=click.Choice(choices), help=help)


def _flag(flag: str, help: str) -> Decorator:
    return click.option(flag, is_flag=True, default=None, help=help)


def _number(flag: str, letter: str, help: str) -> Decorator:
    return click.option(flag, type=float, metavar=letter, help=help)


def _numbers(flag: str, name: str, kind: click.ParamType, letter: str, help: str) -> Decorator:
    """One value, which pins a parameter, or several to choose among."""

    def parse(context: click.Context, option: click.Parameter, text: str | None) -> Any:
        if text is None:
            return None
        if re.search(r",0\d", text) or (kind is click.INT and re.fullmatch(r"\d,\d{3}", text)):
            raise click.BadParameter(
                f"a comma separates values, so {text} would be several. Write one number without "
                f"it, or several as '{text.replace(',', ', ')}'."
            )
        values = [kind(item, option, context) for item in text.split(",")]
        return values if len(values) > 1 else values[0]

    help += "  [default: selected]"
    return click.option(flag, name, callback=parse, metavar=f"{letter},...", help=help)


def _count_or_share(context: click.Context, option: click.Parameter, text: str | None) -> Any:
    return text and (click.INT if text.isdigit() else click.FLOAT)(text, option, context)


output = _together(
    click.option("--json", "as_json", is_flag=True, help="Print the result as JSON."),
    click.option("--quiet", "-q", is_flag=True, help="Show no progress or notes, only warnings."),
)

running = _together(
    click.option(
        "--memory-limit",
        metavar="SIZE",
        help="The most memory for the whole process, such as 2GB."
        "  [default: a share of what is free]",
    ),
    click.option(
        "--workers",
        type=int,
        metavar="N",
        help="Threads to use.  [default: one for each core]",
    ),
    click.option(
        "--scheduler", metavar="ADDRESS", help="Run on this dask cluster: an address, or its file."
    ),
    click.option(
        "--checkpoint", metavar="DIR", help="Save progress here, and resume from what is here."
    ),
    output,
)

overwrite = click.option(
    "--overwrite", is_flag=True, help="Replace the output, once the new one is whole."
)


def _pairs(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> Any:
    pairs = [item.rpartition("=") for value in values for item in value.split(",")]
    if not all(column for column, _, _ in pairs):
        raise click.BadParameter("write it as COL=TYPE, such as zip=category.")
    return {column: kind for column, _, kind in pairs} or None


def _items(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> Any:
    """Lists with commas, in which an item that holds a comma is quoted as in CSV."""
    return [item for value in values for item in next(csv.reader([value or '""']))] or None


def _columns(flag: str, help: str) -> Decorator:
    return click.option(flag, multiple=True, callback=_items, metavar="COL,...", help=help)


def _once(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> Any:
    if len(values) > 1:
        raise click.BadParameter("name one. Several targets go in a store, as the columns of y.")
    return values[0] if values else None


target = click.option(
    "--target",
    multiple=True,
    callback=_once,
    metavar="COL",
    help="What to predict: a table's column, by name or by number from 0 (-1 is the last), or a "
    "store's array.",
)
drop = _columns("--drop", "Columns to leave out.")
keep = _columns("--keep", "Columns to copy to the output, such as an id.")
groups = click.option(
    "--groups",
    metavar="COL",
    help="A column, or a store's array, whose equal values keep rows together in validation and"
    " in --holdout.",
)
probabilities = _flag("--probabilities", "Add each class's probability.")
labels = click.option("--labels", metavar="FILE", help="Take the targets from a file of their own.")
types = click.option(
    "--types",
    multiple=True,
    callback=_pairs,
    metavar="COL=TYPE,...",
    help="Set columns to number, category, date or time.",
)

tables = _together(
    _choice("--format", "csv", "parquet", "npy", "svmlight", help="[default: detected]"),
    click.option("--encoding", metavar="NAME", help="Such as cp1250.  [default: detected]"),
    click.option("--separator", metavar="CHAR", help="Or tab, or whitespace.  [default: detected]"),
    click.option("--header/--no-header", default=None, help="[default: detected]"),
    click.option("--quoting/--no-quoting", default=None, help="[default: detected]"),
    click.option(
        "--skip-rows", type=int, metavar="N", help="Lines of titles.  [default: detected]"
    ),
    click.option(
        "--skip-footer/--no-skip-footer",
        default=None,
        help="A last row of totals.  [default: detected]",
    ),
    _choice("--decimal", ".", ",", help="The decimal mark.  [default: detected]"),
    _choice("--date-order", "dmy", "mdy", "ymd", help="[default: detected]"),
    click.option(
        "--missing-values",
        multiple=True,
        callback=_items,
        metavar="TEXT,...",
        help="Cells that count as empty.  [default: NA, ?, null and the like]",
    ),
)

inputs = _together(
    tables,
    click.option("--x", metavar="NAME", help="A store's array of inputs.  [default: X]"),
    _choice(
        "--absent-chunks",
        "warn",
        "error",
        "ignore",
        help="In other tools' stores.  [default: warn]",
    ),
)

selection = _together(
    _choice(
        "--select",
        *("kfold", "holdout", "bootstrap", "loo", "blb"),
        *("hypothesis_stability", "hypothesis_stability_bound"),
        *("rademacher", "uniform_stability", "none"),
        help="How to choose what is not pinned to one value.  [default: suits the job]",
    ),
    click.option(
        "--cv",
        callback=_count_or_share,
        metavar="K",
        help="Folds or bootstrap samples, or the share to hold out.  [default: 5]",
    ),
    _choice(
        "--folds",
        *("random", "stratified", "group", "time"),
        help="[default: by group if there are groups, else stratified for classes]",
    ),
    groups,
    click.option(
        "--scoring",
        metavar="NAME",
        help="r2, neg_mean_squared_error, neg_root_mean_squared_error, neg_mean_absolute_error or "
        "neg_mean_pinball_loss; accuracy, balanced_accuracy, f1, f1_macro or neg_log_loss.  "
        "[default: suits the loss]",
    ),
    _flag("--one-standard-error", "Take the simplest model that is as good as the best."),
    _flag("--alpha-per-target", "Choose an alpha for each column of y."),
    _flag("--prune", "Keep only the units that validation shows to be needed."),
    click.option("--blocks", type=int, metavar="N", help="Little samples, for blb and stability."),
    click.option("--block-size", type=int, metavar="N", help="The rows in each."),
    click.option(
        "--all-pairs/--one-difference", default=None, help="[default: all pairs, for ridge]"
    ),
)

objective = _together(
    _choice(
        "--loss",
        *("squared", "logistic", "hinge", "squared_hinge"),
        *("huber", "absolute", "epsilon_insensitive", "quantile"),
        help="[default: squared]",
    ),
    _number("--l1-ratio", "R", "The L1 penalty's share, from 0 to 1.  [default: 0]"),
    _number(
        "--epsilon", "E", "For huber and epsilon_insensitive.  [default: a tenth of y's spread]"
    ),
    _number("--quantile", "Q", "For the quantile loss.  [default: 0.5]"),
    _flag("--penalize-intercept", "As a certificate by uniform stability wants."),
)

certificate = _together(
    _number("--delta", "P", "The chance that the certificate fails.  [default: 0.05]"),
    _number("--clip", "SIZE", "The residual that counts as wholly wrong.  [default: y's spread]"),
)

holdout = _together(
    _number(
        "--holdout", "FRACTION", "Keep rows back for a certificate, and for intervals or sets."
    ),
    certificate,
)
solving = _together(
    _choice(
        "--solver",
        *("auto", "gram", "dual", "svd", "cg", "blocked", "lbfgs", "sgd"),
        help="[default: auto]",
    ),
    _choice("--precision", "auto", "float32", "float64", help="[default: auto]"),
    _number("--tol", "T", "Of an iterative solver.  [default: suits the solver and the loss]"),
    click.option("--max-iter", type=int, metavar="N", help="Its most passes.  [default: 300]"),
    _choice("--cache", "auto", "memory", "disk", "none", help="Where it keeps H.  [default: auto]"),
)

model = _together(
    target,
    drop,
    _choice("--task", "regression", "classification", help="[default: inferred from the target]"),
    click.option(
        "--model",
        "family",
        type=click.Choice(["elm", "nnk", "gp"]),
        help="Random units, infinitely many, or a Gaussian process.  [default: elm]",
    ),
    _choice(
        "--kernel",
        *("nnk", "gaussian", "arccos", "elm", "precomputed"),
        help="For nnk and gp.  [default: nnk]",
    ),
    _number("--amplitude", "A", "For gp: a factor of the kernel.  [default: 1]"),
    _numbers("--hidden", "n_hidden", click.INT, "N", "Hidden units, or for nnk the centres."),
    _numbers("--sigma", "sigma", click.FLOAT, "S", "Standard deviation of the hidden weights."),
    _numbers("--alpha", "alpha", click.FLOAT, "A", "The strength of the penalty."),
    selection,
    objective,
    _choice("--activation", "erf", "tanh", "sigmoid", "relu", "cos", "rbf", help="[default: erf]"),
    _choice(
        "--weights", "normal", "uniform", help="How hidden weights are drawn.  [default: normal]"
    ),
    click.option(
        "--bias-scale",
        type=float,
        metavar="B",
        help="Standard deviation of the biases, over sigma.  "
        "[default: sqrt(inputs); for nnk and gp, 1]",
    ),
    _flag("--direct-links", "Feed the inputs to the output layer too."),
    _choice("--scaling", "standard", "minmax", "none", help="Of the inputs.  [default: standard]"),
    _choice("--class-weight", "balanced", help="Give every class the same total weight."),
    _choice(
        "--missing",
        "error",
        "impute",
        "drop",
        help="For empty cells, NaN and inf.  [default: impute for tables, error for stores]",
    ),
    solving,
    click.option(
        "--seed",
        "random_state",
        type=int,
        default=0,
        metavar="N",
        help="For the hidden layer and the folds.  [default: 0]",
    ),
    labels,
    types,
    inputs,
)


def given(options: dict[str, Any]) -> dict[str, Any]:
    """The options that the user gave, as the pipeline's arguments."""
    found = {name: value for name, value in options.items() if value is not None}
    if found.get("scaling") == "none":
        found["scaling"] = None
    return found
