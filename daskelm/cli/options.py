"""The options that several commands share."""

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


output = _together(
    click.option("--json", "as_json", is_flag=True, help="Print the result as JSON."),
    click.option("--quiet", "-q", is_flag=True, help="Show no progress or notes, only warnings."),
)

running = _together(
    click.option(
        "--memory-limit",
        metavar="SIZE",
        help="The most memory for the whole process, such as 2GB.  "
        "[default: a share of what is free]",
    ),
    click.option(
        "--workers",
        type=int,
        metavar="N",
        help="Threads to use.  [default: one for each core]",
    ),
    click.option("--scheduler", metavar="ADDRESS", help="Run on the dask cluster at this address."),
    output,
)

overwrite = click.option(
    "--overwrite", is_flag=True, help="Replace the output, once the new one is whole."
)

inputs = click.option(
    "--x", default="X", metavar="NAME", help="The store's array of inputs.  [default: X]"
)

target = click.option(
    "--target", metavar="NAME", help="The store's array of targets.  [default: y]"
)

model = _together(
    target,
    inputs,
    _choice("--task", "regression", "classification", help="[default: inferred from the target]"),
    click.option(
        "--hidden", "n_hidden", type=int, metavar="N", help="Hidden units.  [default: 1000]"
    ),
    click.option(
        "--sigma",
        type=float,
        metavar="S",
        help="Standard deviation of the hidden weights.  [default: 1/sqrt(inputs)]",
    ),
    click.option("--alpha", type=float, metavar="A", help="The ridge penalty.  [default: 1]"),
    _choice("--activation", "erf", "tanh", "sigmoid", "relu", "cos", "rbf", help="[default: erf]"),
    _choice("--weights", "normal", "uniform", help="Of the hidden layer.  [default: normal]"),
    click.option(
        "--bias-scale",
        type=float,
        metavar="B",
        help="Standard deviation of the biases, over sigma.  [default: sqrt(inputs)]",
    ),
    click.option(
        "--direct-links",
        is_flag=True,
        default=None,
        help="Feed the inputs to the output layer too.",
    ),
    _choice("--scaling", "standard", "minmax", "none", help="Of the inputs.  [default: standard]"),
    _choice("--class-weight", "balanced", help="Give every class the same total weight."),
    _choice("--missing", "error", "impute", "drop", help="For NaN and inf.  [default: error]"),
    _choice("--solver", "auto", "gram", "dual", "svd", help="[default: auto]"),
    _choice("--precision", "auto", "float32", "float64", help="[default: auto]"),
    click.option(
        "--seed",
        "random_state",
        type=int,
        default=0,
        metavar="N",
        help="For the hidden layer.  [default: 0]",
    ),
)


def given(options: dict[str, Any]) -> dict[str, Any]:
    """The options that the user gave, as the pipeline's arguments."""
    found = {name: value for name, value in options.items() if value is not None}
    if found.get("scaling") == "none":
        found["scaling"] = None
    return found
