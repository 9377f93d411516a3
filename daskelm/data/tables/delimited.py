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
from daskelm.data.tables.cells import MissingMarks
from daskelm.data.tables.options import MAX_ROW_BYTES, WHITESPACE, ReadOptions
from daskelm.data.tables.schema import Schema
from daskelm.errors import InputError, format_count, warn

_READ_AHEAD_BYTES = 36 * 2**20  # what pyarrow's reader holds of a long file
_COLUMN_BYTES = 10_000  # what it holds for each column
_MAX_NARROW_COLUMNS = 2000  # Beyond this, pyarrow is not given the missing-value marks.

# A last row that begins with such a cell is a total.
_TOTAL = r"^\s*((grand |sub)?totals?|sum|summe|gesamt|average|mean):?\s*$"


class _NeedsText(Exception):
    """Converting numbers while parsing has met something that must be read as text."""


class DelimitedFile:
    """A text table. Its columns come as text until the caller names some in `to_convert`.

    Those are then converted by pyarrow as it parses, which is several times quicker. If that
    fails on a cell, the read starts again with all columns as text; if a row outgrows the blocks,
    with larger blocks. Either way it goes on from the same row.
    """

    def __init__(
        self, path: Path, options: ReadOptions, known_names: Collection[str], trained: Schema | None
    ) -> None:
        """Detect the file's dialect. Its header may have `known_names`.

        The encoding and the separator that were named in training are tried on this file too.
        """
        self.path = path
        self.options = options
        self.bytes_read = 0
        self.to_convert: dict[int, str] = {}  # the decimal mark of each such column, by position
        self._converting: dict[int, str] = {}  # the columns that the current read converts
        self._block_bytes = streams.BLOCK_BYTES
        self._is_text_only = False  # whether conversion has failed, and is not to be tried again

        encoding = trained.encoding if trained else None
        if encoding and not codecs.lookup(encoding).name.startswith("utf"):
            self._to_utf8 = streams.Utf8Transcoder(path, options.encoding, code_page=encoding)
        else:
            self._to_utf8 = streams.Utf8Transcoder(path, options.encoding)

        sample, is_whole_file = self._read_sample()
        self.dialect = dialect.detect(
            sample.decode(),
            path,
            options,
            is_whole_file=is_whole_file,
            known_names=known_names,
            trained_separator=trained.separator if trained else None,
        )
        self._is_long = not is_whole_file
        self.names = self.dialect.names
        self.named = self.dialect.named

    def __str__(self) -> str:
        return f"{self._to_utf8.encoding or 'utf-8'} text, {self.dialect}"

    def reader_bytes(self, positions: Sequence[int]) -> int:
        ahead = _READ_AHEAD_BYTES if self._is_long else 0
        return ahead + _COLUMN_BYTES * len(self.names)

    def batches(self, positions: Sequence[int], batching: Batching) -> Iterator[Any]:
        """Yield the columns at these positions, a batch of rows at a time.

        Each batch is held back until the next has come, since the last may end in a total.
        """
        batches = self._read_with_restarts()
        pending: Any = next(batches, None)
        for following in batches:
            yield pending.select(positions)
            pending = following
        if pending is not None:
            pending = self._drop_footer(pending)
            if len(pending):
                yield pending.select(positions)

    def _read_sample(self) -> tuple[bytes, bool]:
        """Return enough lines to detect the dialect from, and whether they are the whole file."""
        min_line_ends = 40 + 2 * (self.options.skip_rows or 0)
        sample = b""
        for block in self._read_lines():
            sample += block
            has_enough_lines = sample.count(b"\n") + sample.count(b"\r") > min_line_ends
            is_too_long = len(sample) > 3 * MAX_ROW_BYTES
            if len(sample) > streams.BLOCK_BYTES // 2 and (has_enough_lines or is_too_long):
                return sample, False
        return sample, True

    def _drop_footer(self, batch: Any) -> Any:
        """Return the file's last batch, less its last row if that is said or seen to be a total."""
        has_footer = self.options.skip_footer
        if has_footer is None:
            column = next((c for c in batch.columns if str(c[-1].as_py() or "").strip()), None)
            if column is not None and column.type == pa.string():
                totals = pc.match_substring_regex(column, _TOTAL, ignore_case=True)
                has_footer = totals[-1].as_py() and totals.true_count == 1
                if has_footer:
                    warn(
                        f"Left out the last row of {self.path.name}, {column[-1].as_py()!r}, as a "
                        "total. skip_footer=False keeps it."
                    )
        return batch.slice(0, len(batch) - 1) if has_footer else batch

    def _read_with_restarts(self) -> Iterator[Any]:
        """Yield every row once, in batches, however often the read has to start again."""
        n_yielded = 0
        while True:
            try:
                n_to_skip = n_yielded
                for batch in self._read_from_start():
                    new_rows = batch.slice(min(n_to_skip, len(batch)))
                    if len(new_rows):
                        yield new_rows
                    n_to_skip = max(n_to_skip - len(batch), 0)
                    n_yielded += len(new_rows)
                    if self._is_restart_due:
                        break
                else:
                    return
            except _NeedsText:
                self._is_text_only = True
            except pa.ArrowInvalid as error:
                if "straddl" not in str(error):  # That is pyarrow's word for a row beyond a block.
                    raise InputError(f"{self.path.name} cannot be read: {error}") from error
                if self._block_bytes >= MAX_ROW_BYTES:
                    raise streams.row_too_long_error(self.path) from error
                self._block_bytes *= 2

    @property
    def _is_restart_due(self) -> bool:
        """Whether the caller has asked for other conversions than the current read makes."""
        return self.to_convert != self._converting and not self._is_text_only

    def _read_from_start(self) -> Iterator[Any]:
        """Yield the batches of one run of pyarrow's reader over the file."""
        layout = self.dialect
        ragged = []
        decimal = next(iter(self.to_convert.values()), ".")  # pyarrow takes one for all columns.
        self._converting = {} if self._is_text_only else self.to_convert
        converted = {i for i, mark in self._converting.items() if mark == decimal}

        def on_ragged(row: Any) -> str:
            if not row.text.replace(layout.separator, "").strip('" \t\xa0'):
                return "skip"
            ragged.append(row)
            return "error"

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
            "convert_options": self._make_convert_options(fields, converted, decimal),
        }
        try:
            with (
                streams.BlockFile(self._read_body()) as file,
                pa.csv.open_csv(file, **settings) as reader,
            ):
                for batch in reader:
                    yield self._tidy(batch)
        except pa.ArrowInvalid as error:
            if ragged:
                raise self._ragged_error(ragged[0]) from None
            if converted and "conversion error" in str(error):
                raise _NeedsText from None
            raise

    def _make_convert_options(self, fields: list[str], converted: set[int], decimal: str) -> Any:
        """Return pyarrow's options for reading some positions as floats, and the rest as text."""
        # pyarrow builds a table of the marks for each column, so a wide file gets the fewest.
        null_values = [""]
        if converted and len(fields) <= _MAX_NARROW_COLUMNS:
            null_values = sorted(MissingMarks.of(self.options.missing_values).in_values)
        return pa.csv.ConvertOptions(
            column_types={
                name: pa.float64() if i in converted else pa.string()
                for i, name in enumerate(fields)
            },
            null_values=null_values,
            decimal_point=decimal,
            check_utf8=False,
        )

    def _tidy(self, batch: Any) -> Any:
        """Return a batch without its empty rows, and the empty columns of a trailing separator."""
        batch = self._drop_empty_rows(batch)
        n_columns = len(self.names)
        for column in batch.columns[n_columns:]:
            filled = column.filter(pc.invert(_is_blank(column)))
            if len(filled):
                raise InputError(
                    f"{self.path.name} has {filled[0].as_py()!r} beyond its last column. Quote "
                    "the fields that hold the separator."
                )
        last = batch.column(n_columns - 1)
        if self.dialect.quoting and last.type == pa.string() and n_columns > 1:
            self._check_quotes(last)
        return batch.select(range(n_columns))

    def _drop_empty_rows(self, batch: Any) -> Any:
        empty = pa.repeat(True, len(batch))
        for column in batch.columns:
            empty = pc.and_(empty, _is_blank(column))
            if not empty.true_count:
                return batch
        if self._converting:
            raise _NeedsText  # A null may have been "NA", which is a row to keep.
        return batch.filter(pc.invert(empty))

    def _check_quotes(self, last: Any) -> None:
        """Refuse a cell of the last column that begins with an unclosed quotation mark.

        There such a mark swallows whole rows, and leaves no ragged one to give it away.
        """
        for cell in last.filter(pc.match_substring_regex(last, "[\r\n]")).to_pylist():
            if dialect.has_swallowed_rows(cell, self.dialect.separator, self.dialect.n_fields):
                raise InputError(
                    f"In {self.path.name}, the quotation mark before {cell[:40]!r} seems never to "
                    "be closed. Close it or, if such marks are plain text, say quoting=False."
                )

    def _read_lines(self) -> Iterator[bytes]:
        """Yield the file as blocks of whole lines in UTF-8, and keep `bytes_read` up to date."""
        with streams.open_unpacked(self.path) as (content, file):
            text = self._to_utf8(streams.read_blocks(content, self.path))
            for block in streams.cut_at_lines(text, self.path):
                self.bytes_read = file.tell()
                yield block

    def _read_body(self) -> Iterator[bytes]:
        """Return the blocks of lines from the first row of data on, with tabs for whitespace."""
        blocks = _skip_lines(self._read_lines(), self.dialect.data_line)
        if self.dialect.separator != WHITESPACE:
            return blocks
        return (dialect.tabs_for_spaces(b.decode(), self.dialect.quoting).encode() for b in blocks)

    def _ragged_error(self, row: Any) -> InputError:
        """Return the error for a row that has the wrong number of fields."""
        text = next(io.StringIO(row.text.strip(), newline=""), "").strip()
        line_number = self._find_line(text.encode())
        return InputError(
            f"Line {line_number:,} of {self.path.name} has "
            f"{format_count(row.actual_columns, 'field')} where the others have "
            f"{row.expected_columns:,}: {text[:80]!r}. Correct or remove it. The file was read as "
            f"{self}; if that is wrong, set separator=."
        )

    def _find_line(self, text: bytes) -> int:
        """Return a line's number, from 1. pyarrow's own count leaves out empty lines."""
        n_lines = self.dialect.data_line
        for block in self._read_body():
            lines = [line.strip() for line in block.splitlines()]
            if text in lines:
                return n_lines + lines.index(text) + 1
            n_lines += len(lines)
        return n_lines


def _is_blank(column: Any) -> Any:
    """Return for each cell whether it is empty, as text or as a converted number."""
    if column.type == pa.string():
        return pc.equal(pc.utf8_trim_whitespace(column), "")
    return column.is_null()


def _skip_lines(blocks: Iterable[bytes], count: int) -> Iterator[bytes]:
    """Yield blocks of whole lines, without the first `count` lines."""
    for block in blocks:
        if count:
            lines = block.splitlines(keepends=True)
            block = b"".join(lines[count:])
            count = max(count - len(lines), 0)
        yield block
