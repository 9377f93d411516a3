"""The commands' results, as text for people."""

from collections.abc import Sequence
from typing import Any

from daskelm.errors import format_count, printable

_WIDEST_MATRIX = 12
_NAMES = {"r2": "R²", "rmse": "RMSE", "mae": "MAE", "f1": "F1", "roc_auc": "ROC AUC"}


def table(rows: Sequence[Sequence[Any]], left: int = 1) -> str:
    """Aligned columns: the first `left` to the left, and the others to the right."""
    cells = [[_cell(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if j < left else cell.rjust(width)
            for j, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in cells
    )


def facts(entries: dict[str, Any]) -> str:
    return table([(_name(key), value) for key, value in entries.items()], left=2)


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"


def size(n_bytes: float) -> str:
    from daskelm.engine.settings import format_size

    return format_size(n_bytes)


def of_fit(result: dict[str, Any]) -> str:
    used = f" ({result['units_in_use']:,} in use)" if "units_in_use" in result else ""
    passes = f", {result['passes']:,} passes" * (result["passes"] > 1 and "alpha" in result)
    units = format_count(result["hidden"], "centre" if "kernel" in result["parameters"] else "unit")
    lines = [
        f"Trained {result['class']} with {units}{used} on "
        f"{format_count(result['rows'], 'row')} in {duration(result['seconds'])} "
        f"({result['solver']}, {result['precision']}{passes})."
    ]
    if "selection" in result:
        chosen = f"sigma {_cell(result['sigma'])} and " * bool(result["hidden"])
        chosen += f"alpha {_cell(result['alpha'])}"
        lines.append(f"Chose {chosen}: {_selection(result['selection'])}.")
    if evidence := result.get("log_marginal_likelihood"):
        lines.append(
            f"At sigma {result['sigma']:.3g} the log marginal likelihood is {evidence:.1f}."
        )
    if "certificate" in result:
        lines.append(_certificate(result))
    saved = f"Saved {printable(result['model'])} ({size(result['bytes'])})"
    return "\n".join(
        [*lines, saved + (f" and {printable(r)}." if (r := result["report"]) else ".")]
    )


def _certificate(result: dict[str, Any]) -> str:
    found = result["certificate"]
    note = " That divisor is --clip, by default the spread of y." * ("min(" in found["error"])
    return found["text"] + note


def _selection(found: dict[str, Any]) -> str:
    splits = f" in {found['splits']} splits" * (found["splits"] > 1)
    pruned = f", pruned from {found['pruned_from']:,} units" if found["pruned_from"] else ""
    among = format_count(found["candidates"], "candidate")
    if found["scoring"] == "neg_bound":
        return f"the least bound by {found['method'].removesuffix('_bound')}, among {among}"
    if "stability" in found:
        validation = f"in {found['splits']} folds" if found["splits"] > 1 else "by leave-one-out"
        return (
            f"{_name(found['scoring'].removeprefix('neg_'))} {_cell(abs(found['score']))} "
            f"{validation} and hypothesis stability {_cell(found['stability'])}, the "
            f"{'most stable' if found['most_stable'] else 'simplest'} within a standard error of "
            f"the least error, among {among}"
        )
    return (
        f"{_name(found['scoring'])} {_cell(found['score'])} by {found['method']}{splits} "
        f"({found['folds']}), among {among}{pruned}"
    )


def of_import(result: dict[str, Any]) -> str:
    shape = f"{format_count(result['rows'], 'row')} of {format_count(result['inputs'], 'input')}"
    return f"Wrote {shape} to {printable(result['store'])}."


def of_prediction(result: dict[str, Any]) -> str:
    return f"Wrote {format_count(result['rows'], 'prediction')} to {printable(result['out'])}."


def of_scores(scores: dict[str, Any]) -> str:
    text = facts(
        {name: value for name, value in scores.items() if not isinstance(value, list | dict)}
    )
    text += f"\n\n{_certificate(scores)}"
    if "confusion_matrix" not in scores:
        return text
    classes = [str(label) for label in scores["classes"]]
    if len(classes) > _WIDEST_MATRIX:
        return f"{text}\n\nThe confusion matrix of {len(classes):,} classes is given by --json."
    rows = [[label, *row] for label, row in zip(classes, scores["confusion_matrix"], strict=True)]
    return f"{text}\n\n" + table([["true \\ predicted", *classes], *rows])


def of_plan(plan: dict[str, Any]) -> str:
    header = (
        "pass",
        "reads",
        "tasks",
        "rows a task",
        "rows a tile",
        "threads",
        "times",
        "memory",
        "time",
    )
    passes = [
        (
            *(entry["name"], ", ".join(entry["reads"])),
            *(entry[key] for key in ("tasks", "task_rows", "tile_rows", "threads", "repeats")),
            *(size(entry["peak_bytes"]), duration(entry["seconds"])),
        )
        for entry in plan["passes"]
    ]
    solver = f"{plan['solver']} in {plan['precision']}"
    if plan["fallbacks"]:
        solver += f"; if rounding matters, again by {' or '.join(plan['fallbacks'])}"
    where = f" on each of {plan['processes']} workers" * (plan["processes"] > 1)
    summary = {
        "job": f"{plan['task']}: {format_count(plan['rows'], 'row')}, "
        f"{format_count(plan['inputs'], 'input')}, {format_count(plan['hidden'], 'hidden unit')}",
        **({"search": _search(plan["search"])} if plan["search"] else {}),
        "solver": solver,
        **({"why": plan["reason"]} if plan["reason"] else {}),
        **({"cache of H": plan["cache"]} if plan["cache"] else {}),
        "peak memory": f"{size(plan['peak_bytes'])}{where} (limit {size(plan['memory_limit'])})",
        "time": f"about {duration(plan['seconds'])}",
    }
    if plan["precision"] == "float32" and plan["fallbacks"] and plan["seconds_in_float64"]:
        summary["time"] += f", or {duration(plan['seconds_in_float64'])} in float64"
    return f"{table([header, *passes], left=2)}\n\n{facts(summary)}"


def _search(search: dict[str, Any]) -> str:
    axes = (format_count(search[f"{noun}s"], noun) for noun in ("sigma", "width", "alpha"))
    return f"up to {' x '.join(axes)}, by {search['method']} in {format_count(search['splits'], 'split')}"


def of_info(info: dict[str, Any]) -> str:
    entries = {name: value for name, value in info.items() if not isinstance(value, dict)}
    if "columns" in info:
        kinds = [f"{name} ({kind})" for name, kind in info["columns"].items()]
        entries["columns"] = ", ".join(kinds[:30]) + ", ..." * (len(kinds) > 30)
    if info["kind"] == "table":
        return facts(entries)
    if info["kind"] == "model":
        if "columns" in info:  # the schema fills a table's cells, before they could be counted
            entries.pop("imputed_cells", None)
        entries["size"] = size(entries.pop("bytes"))
        if "classes" in entries:
            shown = ", ".join(map(str, entries["classes"][:30]))
            entries["classes"] = shown + ", ..." * (len(entries["classes"]) > 30)
        if "selection" in info:
            entries["chosen"] = _selection(info["selection"])
        if "certificate" in info:
            entries["certificate"] = info["certificate"]["text"]
        others = {k: v for k, v in info["parameters"].items() if k not in {*entries, "n_hidden"}}
        return facts(entries | others)
    arrays = [
        (name, _dimensions(a["shape"]), a["dtype"], _dimensions(a["chunks"]), size(a["bytes"]))
        for name, a in info["arrays"].items()
    ]
    header = ("array", "shape", "type", "chunks", "unpacked")
    return f"{facts(entries)}\n\n{table([header, *arrays], left=4)}"


def _name(key: str) -> str:
    return _NAMES.get(key, key.replace("class_weighted", "class-weighted").replace("_", " "))


def _dimensions(shape: Sequence[int]) -> str:
    return " x ".join(f"{length:,}" for length in shape)


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_cell, value[:30])) + ", ..." * (len(value) > 30)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"
    return f"{value:,}" if isinstance(value, int) else printable(value)
