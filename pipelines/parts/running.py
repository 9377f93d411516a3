"""A study's command line, its input files, its progress and its tables."""

import argparse
import csv
import re
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

import daskelm as de
from daskelm.errors import InputError

_BEGAN = time.monotonic()
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


def study_parser(description: str | None, out: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, default=Path("data"), metavar="DIR")
    parser.add_argument("--out", type=Path, default=Path(out), metavar="DIR")
    parser.add_argument("--quick", action="store_true", help="fewer repeats and sizes")
    return parser


def guarded(job: Callable[[argparse.Namespace], None], options: argparse.Namespace) -> None:
    """Bad input ends in one message."""
    try:
        job(options)
    except (InputError, OSError) as error:
        flags = re.sub(r"\b(header|quoting)=False", r"--no-\1", str(error))
        sys.exit("Error: " + re.sub(r"\b(header|separator|encoding)=(True)?", r"--\1", flags))
    except KeyboardInterrupt:
        sys.exit(130)


def say(step: str) -> None:
    minutes, seconds = divmod(int(time.monotonic() - _BEGAN), 60)
    print(f"[{minutes:2}:{seconds:02}] {step}", file=sys.stderr, flush=True)


@contextmanager
def on_a_fixed_grid() -> Iterator[None]:
    """A study's grid is its protocol, so advice to extend it is noise."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*on the edge of the grid", de.errors.SelectionWarning)
        yield


@contextmanager
def data_file(folder: Path, name: str, origin: str) -> Iterator[Path]:
    """The file of that name, packed or not, in the folder or in one below it.

    If it is missing, or the block finds it malformed, the error says where it comes from.
    """
    found = [
        p for ending in ("", ".gz") for up in ("", "*/") for p in folder.glob(up + name + ending)
    ]
    if not found:
        raise InputError(f"{folder} has no {name}. It is {origin}.")
    try:
        yield found[0]
    except ValueError as error:
        fault = str(error).rstrip(".")
        raise InputError(f"{found[0]} is malformed: {fault}. It should be {origin}.") from error


def cells(path: Path, columns: Any = None, **options: Any) -> np.ndarray:
    """A whole small table, as trimmed strings."""
    batches = de.read_table(path, columns, **options)
    parts = [np.column_stack([np.array(c.to_pylist(), str) for c in b.columns]) for b in batches]
    if not parts:
        raise ValueError("it has no rows")
    return np.char.strip(np.concatenate(parts))


def numbers(text: np.ndarray) -> np.ndarray:
    if not np.isfinite(values := text.astype(float)).all():
        raise ValueError("it holds a number that is not finite")
    return values


def inert(value: Any) -> Any:
    """A cell that a spreadsheet will not run as a formula."""
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


class Results:
    """Tables as CSV files, and together in results.md."""

    def __init__(self, folder: Path, title: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self._text = folder, ""
        self.note(f"# {title}")

    def note(self, text: str) -> None:
        print(text, end="\n\n", flush=True)
        self._text += f"{text}\n\n"
        (self.folder / "results.md").write_text(self._text, encoding="utf-8")

    def table(self, name: str, caption: str, header: Sequence[Any], rows: Sequence[Any]) -> None:
        self.csv(name, header, rows)
        lines = (header, ["---"] * len(header), *rows)
        plain = [
            [re.sub(r"([\\`*<>\[\]|])", r"\\\1", str(cell)) for cell in line] for line in lines
        ]
        self.note(f"{caption}\n\n" + "\n".join(f"| {' | '.join(line)} |" for line in plain))

    def csv(self, name: str, header: Sequence[Any], rows: Iterable[Sequence[Any]]) -> None:
        with (self.folder / f"{name}.csv").open("w", encoding="utf-8-sig", newline="") as file:
            csv.writer(file).writerows(map(inert, row) for row in (header, *rows))
