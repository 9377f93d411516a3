"""Finding columns by the names and numbers that users give."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from daskelm.errors import InputError, format_values

ColumnName = str | int


def folded(name: str) -> str:
    """A name without what differs between two typings of it: case and spacing."""
    return "".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def positional(count: int) -> list[str]:
    """The names of columns that have none."""
    return [str(i) for i in range(count)]


def tidy(names: Iterable[object], source: str) -> list[str]:
    """A header's names. An empty one is made up as pandas does, and a repeated one is refused."""
    tidied = [str(name).strip() or f"Unnamed: {i}" for i, name in enumerate(names)]
    if repeated := [name for name, count in Counter(tidied).items() if count > 1]:
        raise InputError(
            f"{source} has more than one column called {format_values(repeated)}. Rename one."
        )
    return tidied


def match(wanted: Iterable[str], names: Sequence[str]) -> list[int | None]:
    """Where each wanted name is: spelled the same or, failing that, in one other typing."""
    wanted = list(wanted)
    exact, taken, loose = {name: i for i, name in enumerate(names)}, set(wanted), {}
    if taken - exact.keys():
        for i, name in enumerate(names):
            if name not in taken:
                loose[folded(name)] = None if folded(name) in loose else i
    return [exact[name] if name in exact else loose.get(folded(name)) for name in wanted]


def find(column: ColumnName, names: Sequence[str], source: str) -> int:
    """A column by its name, or by its number from 0, negative from the end."""
    if isinstance(column, str) and (found := match([column.strip()], names)[0]) is not None:
        return found
    if re.fullmatch(r"-?[0-9]{1,9}", str(column)):
        if -len(names) <= int(column) < len(names):
            return int(column) % len(names)
        raise InputError(f"{source} has no column {column}: they run from 0 to {len(names) - 1}.")
    if list(names) == positional(len(names)):
        raise InputError(
            f"{source} seems to have no header, so there is no column {column!r}. Give its number, "
            "from 0, or say header=True."
        )
    close = get_close_matches(str(column), names[:2000], n=1)
    hint = f"Did you mean {close[0]!r}?" if close else f"It has {format_values(names, 20)}."
    raise InputError(f"{source} has no column {column!r}. {hint}")


def as_list(columns: ColumnName | Iterable[ColumnName] | None) -> list[ColumnName]:
    return [columns] if isinstance(columns, str | int) else list(columns or ())


def is_hidden_index(name: str) -> bool:
    """Return whether pandas or dask gave this name to an index that had none, to save it."""
    return name.startswith("__index_level_") or name == "__null_dask_index__"
