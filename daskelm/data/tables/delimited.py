"""Streams a text table through pyarrow's CSV reader."""

import codecs
import io
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from daskelm.data.tables import dialect, streams
from daskelm.data.tables.batches import Batching
from daskelm.data.tables.cells import Marks
from daskelm.data.tables.options import MAX_ROW_BYTES, WHITESPACE, ReadOptions
from daskelm.data.tables.schema import Schema
from daskelm.errors import InputError, format_count, warn

_READ_AHEAD_BYTES, _COLUMN_BYTES = 36 * 2**20, 10_000  # what pyarrow's reader holds
_MANY_COLUMNS = 2000
_TOTAL = r"^\s*((grand |sub)?totals?|sum|summe|gesamt|average|mean):?\s*$"


class _NotPlain(Exception):
    """The quick way of reading has met something that needs the careful way."""


class DelimitedFile:
    """A text table. Its columns come as text until the caller names some in `plain`.

    Those are then converted by pyarrow as it parses, which is several times quicker. If that
    fails on a cell, or a row outgrows the blocks, the read starts again in the careful way and
    goes on from the same row.
    """

    def __init__(
        self, path: Path, options: ReadOptions, known: Collection[str], trained: Schema | None
    ) -> None:
        """The encoding and the separator that were named in training are tried on this file too."""
        self.path, self.options, self.bytes_read = path, options, 0
        self.plain: dict[int, str] = {}  # the decimal mark of each such column
        self._plain_in_use: dict[int, str] = {}  # the columns that the current read converts
        self._block_bytes, self._careful = streams.BLOCK_BYTES, False
        self._as_utf8 = streams.Utf8(path, options.encoding)
        if (
            trained
            and trained.encoding
            and not codecs.lookup(trained.encoding).name.startswith("utf")
        ):
            self._as_utf8 = streams.Utf8(path, options.encoding, trained.encoding)

        sample, whole = b"", True
        for block in self._lines():
            sample += block
            enough = sample.count(b"\n") + sample.count(b"\r") > 40 + 2 * (options.skip_rows or 0)
            if len(sample) > streams.BLOCK_BYTES // 2 and (
                enough or len(sample) > 3 * MAX_ROW_BYTES
            ):
                whole = False
                break
        separator = trained.separator if trained else None
        self.dialect = dialect.detect(sample.decode(), whole, path, options, known, separator)
        self._is_long = not whole
        self.names, self.named = self.dialect.names, self.dialect.named

    def __str__(self) -> str:
        return f"{self._as_utf8.encoding or 'utf-8'} text, {self.dialect}"

    def held_bytes(self, places: Sequence[int]) -> int:
        ahead = _READ_AHEAD_BYTES if self._is_long else 0
        return ahead + _COLUMN_BYTES * len(self.names)

    def batches(self, places: Sequence[int], batching: Batching) -> Iterator[Any]:
        """Each batch is held back until the next has come, since the last may end in a total."""
        batches = self._all_rows()
        held: Any = next(batches, None)
        for following in batches:
            yield held.select(places)
            held = following
        if held is not None and len(held := self._without_footer(held)):
            yield held.select(places)

    def _without_footer(self, batch: Any) -> Any:
        skip = self.options.skip_footer
        if skip is None:
            column = next((c for c in batch.columns if str(c[-1].as_py() or "").strip()), None)
            if column is not None and column.type == pa.string():
                totals = pc.match_substring_regex(column, _TOTAL, ignore_case=True)
                if skip := totals[-1].as_py() and totals.true_count == 1:
                    warn(
                        f"Left out the last row of {self.path.name}, {column[-1].as_py()!r}, as a "
                        "total. skip_footer=False keeps it."
                    )
        return batch.slice(0, len(batch) - 1) if skip else batch

    def _all_rows(self) -> Iterator[Any]:
        done = 0
        while True:
            try:
                skip = done
                for batch in self._read():
                    if len(fresh := batch.slice(min(skip, len(batch)))):
                        yield fresh
                    skip, done = max(skip - len(batch), 0), done + len(fresh)
                    if self._wants_restart:
                        break
                else:
                    return
            except _NotPlain:
                self._careful = True
            except pa.ArrowInvalid as error:
                if "straddl" not in str(error):
                    raise InputError(f"{self.path.name} cannot be read: {error}") from error
                if self._block_bytes >= MAX_ROW_BYTES:
                    raise streams.row_too_long(self.path) from error
                self._block_bytes *= 2

    @property
    def _wants_restart(self) -> bool:
        return self.plain != self._plain_in_use and not self._careful

    def _read(self) -> Iterator[Any]:
        layout, ragged = self.dialect, []
        decimal = next(iter(self.plain.values()), ".")
        self._plain_in_use = {} if self._careful else self.plain
        plain = {i for i, mark in self._plain_in_use.items() if mark == decimal}

        def on_ragged(row: Any) -> str:
            if not row.text.replace(layout.separator, "").strip('" \t\xa0'):
                return "skip"
            ragged.append(row)
            return "error"

        # pyarrow builds a table of the marks for each column, so a wide file gets the fewest.
        is_narrow = layout.n_fields <= _MANY_COLUMNS
        marks = Marks.of(self.options.missing_values).in_values if plain and is_narrow else [""]
        fields = [str(i) for i in range(layout.n_fields)]
        settings = {
            "read_options": pa.csv.ReadOptions(
                column_names=fields, block_size=self._block_bytes, use_threads=False
            ),
            "parse_options": pa.csv.ParseOptions(
                delimiter="\t" if layout.separator == WHITESPACE else layout.separator,
                quote_char='"' if layout.quoting else False,
                newlines_in_values=layout.quoting,
                invalid_row_handler=on_ragged,
            ),
            "convert_options": pa.csv.ConvertOptions(
                column_types={
                    f: pa.float64() if i in plain else pa.string() for i, f in enumerate(fields)
                },
                null_values=sorted(marks),
                decimal_point=decimal,
                check_utf8=False,
            ),
        }
        try:
            with streams.Joined(self._body()) as file, pa.csv.open_csv(file, **settings) as reader:
                for batch in reader:
                    yield self._tidy(batch)
        except pa.ArrowInvalid as error:
            if ragged:
                raise self._ragged_error(ragged[0]) from None
            if plain and "conversion error" in str(error):
                raise _NotPlain from None
            raise

    def _tidy(self, batch: Any) -> Any:
        """Without its empty rows, and the empty columns that a trailing separator makes."""
        empty = pa.repeat(True, len(batch))
        for column in batch.columns:
            if not (empty := pc.and_(empty, _blank(column))).true_count:
                break
        else:
            if self._plain_in_use:
                raise _NotPlain  # a null may have been "NA", which is a row to keep
            batch = batch.filter(pc.invert(empty))
        used = len(self.names)
        for column in batch.columns[used:]:
            if len(filled := column.filter(pc.invert(_blank(column)))):
                raise InputError(
                    f"{self.path.name} has {filled[0].as_py()!r} beyond its last column. Quote "
                    "the fields that hold the separator."
                )
        last = batch.column(used - 1)
        if self.dialect.quoting and last.type == pa.string() and used > 1:
            self._check_quotes(last)
        return batch.select(range(used))

    def _check_quotes(self, last: Any) -> None:
        """In the last column, an unclosed quote swallows whole rows and leaves no ragged one."""
        for cell in last.filter(pc.match_substring_regex(last, "[\r\n]")).to_pylist():
            if dialect.has_swallowed_rows(cell, self.dialect.separator, self.dialect.n_fields):
                raise InputError(
                    f"In {self.path.name}, the quotation mark before {cell[:40]!r} seems never to "
                    "be closed. Close it or, if such marks are plain text, say quoting=False."
                )

    def _lines(self) -> Iterator[bytes]:
        with streams.unpacked(self.path) as (content, file):
            text = self._as_utf8(streams.blocks(content, self.path))
            for block in streams.whole_lines(text, self.path):
                self.bytes_read = file.tell()
                yield block

    def _body(self) -> Iterator[bytes]:
        blocks = _after_lines(self._lines(), self.dialect.data_line)
        if self.dialect.separator != WHITESPACE:
            return blocks
        return (dialect.tabs_for_spaces(b.decode(), self.dialect.quoting).encode() for b in blocks)

    def _ragged_error(self, row: Any) -> InputError:
        text = next(io.StringIO(row.text.strip(), newline=""), "").strip()
        line, wanted = self.dialect.data_line, text.encode()
        for block in self._body():  # pyarrow's count leaves out empty lines
            lines = [line.strip() for line in block.splitlines()]
            line += lines.index(wanted) + 1 if wanted in lines else len(lines)
            if wanted in lines:
                break
        return InputError(
            f"Line {line:,} of {self.path.name} has {format_count(row.actual_columns, 'field')} where "
            f"the others have {row.expected_columns:,}: {text[:80]!r}. Correct or remove it. The "
            f"file was read as {self}; if that is wrong, set separator=."
        )


def _blank(column: Any) -> Any:
    if column.type == pa.string():
        return pc.equal(pc.utf8_trim_whitespace(column), "")
    return column.is_null()


def _after_lines(blocks: Iterable[bytes], count: int) -> Iterator[bytes]:
    for block in blocks:
        if count:
            lines = block.splitlines(keepends=True)
            block, count = b"".join(lines[count:]), max(count - len(lines), 0)
        yield block
