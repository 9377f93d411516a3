"""What a user can say about a table, in place of each guess."""

import codecs
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self

from daskelm.errors import InputError, format_values, refuse_unknown_arguments
from daskelm.storage.files import PathLike

MAX_COLUMNS = 100_000
MAX_ROW_BYTES = 4 * 2**20
MAX_SKIPPED_ROWS = 10_000_000

WHITESPACE = "whitespace"
KINDS = ("number", "category", "date", "time", "vector")

# These kinds are read as more general ones, and the cells then tell them apart.
SUBKINDS = {"datetime": "date", "boolean": "category"}
_CHOICES = {
    "format": ("csv", "jsonl", "parquet", "arrow", "xlsx", "npy", "svmlight"),
    "decimal": (".", ","),
    "date_order": ("dmy", "mdy", "ymd"),
    "header": (True, False),
    "quoting": (True, False),
    "skip_footer": (True, False),
}
_SEPARATORS = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": WHITESPACE}


@dataclass(frozen=True)
class ReadOptions:
    """How to read a table, as `import_table` describes. None leaves a matter to be detected."""

    format: str | None = None
    encoding: str | None = None
    separator: str | None = None
    quoting: bool | None = None
    header: bool | None = None
    skip_rows: int | None = None
    skip_footer: bool | None = None
    decimal: str | None = None
    date_order: str | None = None
    missing_values: Collection[str] | None = None
    types: Mapping[str | int, str] = field(default_factory=dict)
    labels: PathLike | None = None
    sheet: str | int | None = None

    @classmethod
    def take(cls, arguments: dict[str, Any]) -> Self:
        """Remove these options from keyword arguments, and return them in their standard form."""
        given = {f.name: arguments.pop(f.name) for f in fields(cls) if f.name in arguments}
        given = {name: value for name, value in given.items() if value is not None}
        if "separator" in given:
            given["separator"] = _SEPARATORS.get(given["separator"], given["separator"])
        if isinstance(given.get("missing_values"), str | int | float):
            given["missing_values"] = [given["missing_values"]]
        if isinstance(given.get("types"), Mapping):
            given["types"] = {
                name: SUBKINDS.get(kind, kind) for name, kind in given["types"].items()
            }
        return cls(**given)

    @classmethod
    def only(cls, arguments: dict[str, Any], function: Callable[..., Any] | None = None) -> Self:
        """Return the options from keyword arguments, as `take` does, and refuse any others.

        The message may suggest one of the parameters of `function`, which was given them.
        """
        refuse_unknown_arguments(function or cls, arguments, [f.name for f in fields(cls)])
        return cls.take(arguments)

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in (None, *choices):
                raise InputError(
                    f"{name}= takes {format_values(choices)}; got {getattr(self, name)!r}."
                )
        if wrong := [kind for kind in self.types.values() if kind not in KINDS]:
            raise InputError(f"A column's type is one of {format_values(KINDS)}; got {wrong[0]!r}.")
        separator = self.separator
        if separator not in (None, WHITESPACE) and (
            len(str(separator).encode()) != 1 or separator in ('"', "\n", "\r")
        ):
            raise InputError(
                f"separator= takes one character, 'tab' or 'whitespace'; got {separator!r}."
            )
        if self.skip_rows is not None and not 0 <= self.skip_rows <= MAX_SKIPPED_ROWS:
            raise InputError(
                f"skip_rows= cannot be negative, or above {MAX_SKIPPED_ROWS:,}; got "
                f"{self.skip_rows}."
            )
        try:
            b"ab".decode(codecs.lookup(self.encoding or "ascii").name, "replace")
        except (LookupError, ValueError):  # idna and the like are codecs, but not for files.
            raise InputError(
                f"There is no encoding for text files called {self.encoding!r}."
            ) from None
