"""Reads table files once, into a scratch file of coded rows that any task can read a part of."""

import logging
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from daskelm.data.tables.coding import Coder
from daskelm.data.tables.delimited import DelimitedFile
from daskelm.data.tables.formats import TableFile, regrouped
from daskelm.data.tables.profile import Profile
from daskelm.engine.progress import Progress
from daskelm.errors import InputError, counted, warn

log = logging.getLogger("daskelm")


@dataclass
class Carried:
    """Columns that go to the output as they came, kept on disk batch by batch."""

    path: Path
    names: list[str]
    starts: list[int] = field(default_factory=lambda: [0])
    offsets: list[int] = field(default_factory=lambda: [0])
    schema: Any = None

    def append(self, arrays: Sequence[Any]) -> None:
        plain = [a.dictionary_decode() if pa.types.is_dictionary(a.type) else a for a in arrays]
        batch = pa.record_batch(plain, names=self.names)
        self.schema = self.schema or batch.schema
        if batch.schema != self.schema:
            raise InputError("The columns to keep have different types in different files.")
        with self.path.open("ab") as file:
            self.offsets.append(self.offsets[-1] + file.write(batch.serialize()))
        self.starts.append(self.starts[-1] + len(batch))

    def read(self, start: int, stop: int) -> Any:
        first, last = bisect_right(self.starts, start) - 1, bisect_right(self.starts, stop - 1)
        with pa.memory_map(str(self.path)) as file:
            file.seek(self.offsets[first])
            batches = [
                pa.ipc.read_record_batch(file.read_buffer(size), self.schema)
                for size in np.diff(self.offsets[first : last + 1]).tolist()
            ]
            return pa.Table.from_batches(batches, self.schema).slice(
                start - self.starts[first], stop - start
            )


def spool(
    files: Iterator[tuple[TableFile, list[int], list[int]]],
    coder: Coder,
    out: Path,
    *,
    total_bytes: int,
    has_target: bool,
    labels: Callable[[int], Any] | None,
    carried: Carried | None,
) -> Profile:
    """Write the coded rows to `out`, less those with no target, which is the last column.

    Each file comes with the positions of the columns to code, and of those to carry.
    """
    profile, dropped, finished = None, 0, 0
    with out.open("wb") as scratch, Progress("reading", total_bytes, None, unit="B") as progress:
        for file, wanted, kept in files:
            text = file if isinstance(file, DelimitedFile) else None
            coder.begin(file.path.name, text.dialect.separator if text else ",")
            for batch in _batches(file):
                arrays = [batch.column(i) for i in wanted]
                coded = coder.code([*arrays, labels(len(batch))] if labels else arrays)
                if text and coder.row == len(batch):
                    text.plain = _plain_columns(coder, wanted, kept)
                if has_target and not (usable := np.isfinite(coded[:, -1])).all():
                    coded, dropped = coded[usable], dropped + int(np.sum(~usable))
                    batch = batch.filter(usable) if carried else batch
                if carried:
                    carried.append([batch.column(i) for i in kept])
                scratch.write(coded.data)
                part = Profile.of(coded, coder.columns)
                profile = profile.merge(part) if profile else part
                progress.report(0, finished + file.bytes_read, total_bytes)
            if not finished:
                log.info("%s: %s.", file.path.name, ", ".join([str(file), *_conventions(coder)]))
            finished += file.path.stat().st_size
    if coder.columns[-1].overflowed and has_target:
        raise InputError(
            f"The target {coder.columns[-1].name!r} has too many values to be classes."
        )
    if profile is None or not profile.rows:
        raise InputError(f"{coder.source} has no rows{' with a target' * bool(dropped)}.")
    if dropped:
        warn(f"Dropped {counted(dropped, 'row')} with no target.")
    return profile


def _batches(file: TableFile) -> Iterator[Any]:
    """The first batch comes on its own, so that the rest can be read in the light of it."""
    batches = file.batches()
    yield from regrouped(batch for _, batch in zip(range(1), batches, strict=False))
    yield from regrouped(batches)


def _plain_columns(coder: Coder, wanted: list[int], kept: list[int]) -> dict[int, str]:
    """The numbers that pyarrow can convert as it parses, with their decimal marks.

    Whole numbers that have shown no mark are left as text if a later 1.234 would be ambiguous.
    """
    usual = next(iter(coder.styles("number")), "." if coder.usual_decimal else None)
    marks = {
        i: c.style or usual
        for i, c in zip(wanted, coder.columns, strict=False)
        if c.kind == "number"
    }
    return {i: mark for i, mark in marks.items() if mark and i not in kept}


def _conventions(coder: Coder) -> list[str]:
    found = [{".": "decimal point", ",": "decimal comma"}[mark] for mark in coder.styles("number")]
    found += [f"dates as {'/'.join(order)}" for order in coder.styles("date")]
    if marks := sorted(coder.marks_met - {""}):
        found.append(f"missing values as {' and '.join(map(repr, marks))}")
    return found
