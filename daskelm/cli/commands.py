"""The commands. Each parses its arguments, calls `daskelm.pipeline` and prints the result."""

import json
import math
import shlex
import time
from collections.abc import Callable
from typing import Any

import click

import daskelm
from daskelm.cli import options, text
from daskelm.cli.program import Program
from daskelm.cli.sections import Sectioned
from daskelm.cli.session import command, loaded, session
from daskelm.errors import InputError, printable


@click.group(
    cls=Program, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(daskelm.__version__, prog_name="daskelm")
def main() -> None:
    """Train Extreme Learning Machines on data larger than memory.

    Try `daskelm demo`. Results go to standard output, and progress and notes to standard error.
    """


@main.command("import")
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
@click.argument("store")
@options.target
@options.drop
@options.groups
@click.option("--like", metavar="STORE", help="Use the schema of this store, as a test set must.")
@options.labels
@options.types
@options.tables
@options.overwrite
@options.running
@command
def import_(sources: tuple[str, ...], store: str, as_json: bool, **arguments: Any) -> None:
    """Stream tables into a store, to train on them again and again.

    A SOURCE is a CSV, TSV or whitespace table (plain or compressed), a Parquet, .npy or svmlight
    file, or a folder of them.

    \b
    Example:
      daskelm import sales-*.csv.gz sales.zarr --target price --drop note
    """
    dataset = loaded("import_table")(sources, store, **options.given(arguments))
    rows, inputs = dataset.X.shape
    _show({"store": store, "rows": rows, "inputs": inputs}, as_json, text.of_import)


@main.command(cls=Sectioned)
@click.argument("data")
@click.argument("model")
@options.model
@options.holdout
@click.option("--report", metavar="FILE", help="Write an HTML page on the choice, with plots.")
@click.option("--compact", is_flag=True, help="Save a smaller model that cannot be updated.")
@options.overwrite
@options.running
@command
def fit(data: str, model: str, as_json: bool, **arguments: Any) -> None:
    """Train on DATA, and save the model as MODEL.

    DATA is a zarr store, a table, a folder of tables, or a pattern in quotes such as "part-*.csv".
    Of --hidden, --sigma and --alpha, those that are not given as one value are chosen by
    validation.

    \b
    Examples:
      daskelm fit houses.csv model.elm --target price --report report.html
      daskelm fit train.zarr model.elm --hidden 500,2000 --alpha 1 --memory-limit 1GB
    """
    pipeline, start = loaded("pipeline"), time.perf_counter()
    from daskelm.pipeline.description import describe_model

    estimator = pipeline.train(data, model, **options.given(arguments))
    result = describe_model(estimator, model)
    result |= {
        "model": model,
        "report": arguments["report"],
        "seconds": time.perf_counter() - start,
    }
    _show(result, as_json, text.of_fit)


@main.command()
@click.argument("model")
@click.argument("data")
@click.argument("out")
@options.keep
@options.probabilities
@click.option(
    "--coverage",
    type=float,
    metavar="SHARE",
    help="Add intervals or sets that hold this share, such as 0.9.",
)
@options.inputs
@options.overwrite
@options.running
@command
def predict(model: str, data: str, out: str, as_json: bool, **arguments: Any) -> None:
    """Write a prediction for each row of DATA to OUT.

    OUT ends in .zarr, .parquet or .csv, or is - for CSV on standard output.

    \b
    Example:
      daskelm predict model.elm new.csv predictions.csv --keep id
    """
    if out == "-" and as_json:
        raise InputError("--json needs standard output, so write the predictions to a file.")
    rows = loaded("pipeline").predict(model, data, out, **options.given(arguments))
    if out != "-":
        _show({"rows": rows, "out": out}, as_json, text.of_prediction)


@main.command()
@click.argument("model")
@click.argument("data")
@options.target
@options.labels
@options.certificate
@options.inputs
@options.running
@command
def evaluate(model: str, data: str, as_json: bool, **arguments: Any) -> None:
    """Score MODEL on DATA.

    Gives R², RMSE and MAE; or accuracy, balanced accuracy, F1, ROC AUC, log loss and the
    confusion matrix. A certificate then bounds the error on new rows.

    \b
    Example:
      daskelm evaluate model.elm test.zarr --json
    """
    scores = loaded("pipeline").evaluate(model, data, **options.given(arguments))
    _show(scores, as_json, text.of_scores)


@main.command(cls=Sectioned)
@click.argument("data")
@options.model
@options.holdout
@options.running
@command
def plan(data: str, as_json: bool, **arguments: Any) -> None:
    """Show a fit's passes, peak memory and time, without running it.

    \b
    Example:
      daskelm plan train.zarr --hidden 8000 --memory-limit 4GB
    """
    _show(loaded("pipeline").plan(data, **options.given(arguments)), as_json, text.of_plan)


@main.command()
@click.argument("path", metavar="MODEL|DATA")
@options.types
@options.tables
@options.output
@command
def info(path: str, as_json: bool, **arguments: Any) -> None:
    """Describe a model file or a store, or show what is detected in a table."""
    _show(loaded("pipeline").info(path, **options.given(arguments)), as_json, text.of_info)


@main.command()
@click.argument("folder", required=False)
@options.overwrite
def demo(folder: str | None, overwrite: bool) -> None:
    """Make up some data, then train, evaluate and predict.

    The files go into FOLDER. By default that is a new one, named daskelm-demo.
    """
    with session():
        loaded("pipeline")
        from daskelm.pipeline.demo import write_demo_data

        where = write_demo_data(folder, overwrite)
    train, test, model, out = (
        str(where / name) for name in ("train.zarr", "test.zarr", "model.elm", "predictions.csv")
    )
    replace = ["--overwrite"] if overwrite else []
    pinned = ["--hidden", "500", "--sigma", "0.15"]
    for words in (
        ["info", train],
        ["plan", train, *pinned],
        ["fit", train, model, *pinned, *replace],
        ["evaluate", model, test],
        ["predict", model, test, out, *replace],
    ):
        click.secho(f"\n$ daskelm {printable(shlex.join(words))}", bold=True)
        main(words, standalone_mode=False)


def _show(result: dict[str, Any], as_json: bool, describe: Callable[[dict[str, Any]], str]) -> None:
    click.echo(json.dumps(_finite(result), default=str) if as_json else describe(result))


def _finite(value: Any) -> Any:
    """Return a result with None for each infinity and NaN, which JSON cannot express."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
