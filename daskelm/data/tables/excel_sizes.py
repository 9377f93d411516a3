"""Refuses a workbook that is too large to be read whole, before it is read.

calamine holds a sheet as a full rectangle, with a copy of a shared text in each cell that has it,
and ends the process if memory runs out. A small file can therefore need any amount.
"""

import re
import zipfile
from array import array
from collections.abc import Iterator
from pathlib import Path

from daskelm.data.tables import streams
from daskelm.data.tables.batches import require_room
from daskelm.errors import InputError

MAX_BYTES = 2**30  # of a workbook unpacked, with each shared text as often as it is used
MAX_CELLS = 50_000_000  # in the rectangle from A1 to a sheet's last row and last column

_CELL_BYTES = 64  # the memory for each cell of that rectangle
_COPIES = 2  # the memory for each byte of the unpacked workbook

# These match the address of a cell that has content, and the number of a cell's shared text.
_ADDRESS = re.compile(rb'c [^>]*?\br="([A-Z]{1,9})([0-9]{1,12})"[^>]*(?<!/)>')
_SHARED_TEXT = re.compile(rb' t="s"[^>]*>\s*<(?:\w+:)?v>([0-9]{1,12})<')
_TEXT_END = re.compile(rb"</(?:\w+:)?si>|<(?:\w+:)?si/>")


def require_readable(path: Path) -> None:
    """Raise an InputError if a workbook is past a limit, or would not fit in memory."""
    with zipfile.ZipFile(path) as archive:
        n_bytes = sum(member.file_size for member in archive.infolist())
        _require_size(path, n_bytes, n_cells=0)
        text_sizes = array("q")
        for name in archive.namelist():
            if name.lower().endswith("sharedstrings.xml"):
                text_sizes = _measure_texts(_read_xml(archive, name, path, cut_after=b"si>"))
        n_cells = 0
        for name in archive.namelist():
            if "worksheets/" in name.lower():
                blocks = _read_xml(archive, name, path, cut_after=b"c>")
                sheet_cells, shared_bytes = _measure_sheet(blocks, text_sizes, path)
                n_cells = max(n_cells, sheet_cells)
                n_bytes += shared_bytes
    _require_size(path, n_bytes, n_cells)


def _require_size(path: Path, n_bytes: int, n_cells: int) -> None:
    if n_bytes > MAX_BYTES:
        raise InputError(
            f"{path.name} unpacks to at least {n_bytes >> 20:,} MiB; the limit for a workbook is "
            f"{MAX_BYTES >> 20:,} MiB, since it is read whole. Save the sheet as CSV."
        )
    needed = _COPIES * n_bytes + _CELL_BYTES * n_cells
    require_room(needed, path.name, "save the sheet as CSV, which is not read whole")


def _read_xml(archive: zipfile.ZipFile, name: str, path: Path, cut_after: bytes) -> Iterator[bytes]:
    """Yield a member of the archive in blocks that end with the last such tag in them, if any."""
    rest = b""
    with archive.open(name) as content:
        for block in streams.read_blocks(content, path):
            whole, tag, following = block.rpartition(cut_after)
            yield rest + whole + tag
            rest = following
    yield rest


def _measure_texts(blocks: Iterator[bytes]) -> array:
    """Return about how many bytes each shared text has."""
    sizes = array("q", [0])
    for block in blocks:
        continued, *others = map(len, _TEXT_END.split(block))
        sizes[-1] += continued
        sizes.extend(others)
    return sizes


def _measure_sheet(blocks: Iterator[bytes], text_sizes: array, path: Path) -> tuple[int, int]:
    """Return the cells of a sheet's rectangle, and the bytes of shared text that they have."""
    last_column = b"A"
    n_rows = n_cells = n_bytes = 0
    for block in blocks:
        used = map(int, _SHARED_TEXT.findall(block))
        n_bytes += sum(text_sizes[index] for index in used if index < len(text_sizes))
        if addresses := _ADDRESS.findall(block):
            columns = {last_column, *(column for column, _ in addresses)}
            last_column = max(columns, key=_column_number)
            n_rows = max(n_rows, *map(int, {row for _, row in addresses}))
            n_cells = n_rows * _column_number(last_column)
        if n_cells > MAX_CELLS:
            raise InputError(
                f"{path.name} has a sheet that reaches column {last_column.decode()} and row "
                f"{n_rows:,}, which makes {n_cells:,} cells; the limit is {MAX_CELLS:,}. Delete "
                "any stray cell far from the table, or save the sheet as CSV."
            )
    return n_cells, n_bytes


def _column_number(letters: bytes) -> int:
    """Return 1 for A, 27 for AA, and so on."""
    return sum((letter - ord("A") + 1) * 26**i for i, letter in enumerate(reversed(letters)))
