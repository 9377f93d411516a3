"""The words that stand for true and false, and the rules that recognise them.

The rules differ in strictness. A boolean input may use any of `WORD_VALUES`, in any case. A target
or a hive partition is boolean only with "true" and "false" themselves, so that labels such as "yes"
and "no" stay text.
"""

from collections.abc import Iterable
from typing import Any

import pyarrow.compute as pc

TRUE, FALSE = "true", "false"

# These are the other spellings of those two that programs write. They are the same two levels.
CAPITALISED = ("True", "TRUE", "False", "FALSE")

WORD_VALUES = {TRUE: 1, FALSE: 0, "yes": 1, "no": 0, "t": 1, "f": 0, "y": 1, "n": 0}
CODES = WORD_VALUES | {"1": 1, "0": 0}  # all that is accepted where a boolean is expected


def are_true_or_false(words: Iterable[str]) -> bool:
    """Return whether every word is exactly "true" or "false"."""
    return set(words) <= {TRUE, FALSE}


def are_yes_no_words(words: Iterable[str]) -> bool:
    """Return whether, in any case, the words are at most one for true and one for false."""
    lowered = {word.lower() for word in words}
    if not lowered <= WORD_VALUES.keys():
        return False
    return len({WORD_VALUES[word] for word in lowered}) == len(lowered)


def replace_with_digits(cells: Any) -> Any:
    """Return an Arrow array of text with "1" for "true" and "0" for "false", in any case."""
    cells = pc.replace_substring_regex(cells, f"(?i)^{TRUE}$", "1")
    return pc.replace_substring_regex(cells, f"(?i)^{FALSE}$", "0")
