"""What the plots share."""

from importlib.util import find_spec
from typing import Any

from daskelm.errors import InputError, escape_unprintable

BLUE, RED, GREY = "#1f5fa8", "#c8372d", "#777777"
CHOSEN: dict[str, Any] = {"marker": "*", "color": RED, "s": 170, "zorder": 5, "label": "chosen"}

_SCORES = {"r2": "R²", "f1": "F1", "f1_macro": "F1, mean over classes"}
_LONGEST_LABEL = 24


def require_matplotlib() -> None:
    if not find_spec("matplotlib"):
        raise InputError("Plots need matplotlib. Install it with: pip install 'daskelm[plot]'")


def axes(ax: Any) -> Any:
    if ax is None:
        require_matplotlib()
        from matplotlib import pyplot

        ax = pyplot.figure(layout="constrained").subplots()
    return ax


def score_name(scoring: str) -> str:
    words = scoring.replace("neg_", "− ").replace("class_weighted", "class-weighted")
    return _SCORES.get(scoring, words.replace("_", " "))


def label(value: Any) -> str:
    """A user's text, cut short, in which matplotlib sees no formula."""
    text = escape_unprintable(value)
    text = text if len(text) <= _LONGEST_LABEL else f"{text[: _LONGEST_LABEL - 1]}…"
    return text.replace("$", r"\$")
