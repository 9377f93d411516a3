"""What the whole of a table holds, and the schema that follows from it."""

import logging
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow.compute as pc

from daskelm.data.tables.cells import FEW_LABELS, are_padded_codes
from daskelm.data.tables.column_coder import BOOLEANS, ColumnCoder
from daskelm.data.tables.levels import MAX_LEVELS, LevelCounts, near_twins
from daskelm.data.tables.names import is_hidden_index
from daskelm.data.tables.schema import DAY, OTHER, Column, Schema
from daskelm.errors import InputError, format_count, format_values, warn
from daskelm.maths.features.scaling import ColumnStats

log = logging.getLogger("daskelm")

MAX_INPUTS = 1_000_000
KEPT_LEVELS = 200

_RARE_ROWS, _SMALL_TABLE = 5, 500
_INDEX_NAME = re.compile(r"(?i:index|level_0|unnamed: 0(\.[0-9]+)?)")  # as pandas saves its index
_POOLED_SHARE_TO_WARN = 0.1  # of the rows, whose levels are too rare to keep
ID_NAME = re.compile(
    rf"(?i:(.*[ _.-])?(id|uuid)|row ?(number|no\.?)?)|.*[a-z](Id|ID)|{_INDEX_NAME.pattern}"
)


@dataclass(frozen=True)
class Profile:
    """A summary of coded rows."""

    rows: int
    stats: ColumnStats
    fractional: np.ndarray  # for each column: whether a number is not whole, or a date has a time
    repeats: np.ndarray  # whether a column that is named as an identifier has a value twice
    unknown: np.ndarray  # how many cells have the code OTHER
    levels: dict[int, LevelCounts]

    @classmethod
    def of(cls, coded: np.ndarray, coders: Sequence[ColumnCoder]) -> Self:
        fractional, repeats = np.zeros((2, len(coders)), bool)
        unknown, levels = np.zeros(len(coders), int), {}
        for j, coder in enumerate(coders):
            numbered = coder.kind == "number" and (coder.is_target or ID_NAME.fullmatch(coder.name))
            if not (numbered or coder.kind in ("category", "date")):
                continue
            values = coded[np.isfinite(coded[:, j]), j]
            if coder.kind == "category":
                unknown[j] = np.sum(values == OTHER)
                if not coder.fixed:
                    levels[j] = LevelCounts.of(values, coder.levels)
            else:
                fractional[j] = np.any(values % (DAY if coder.kind == "date" else 1))
                repeats[j] = len(np.unique(values)) < len(values)
        return cls(len(coded), ColumnStats.of(coded), fractional, repeats, unknown, levels)

    def merge(self, other: Self) -> Self:
        levels = dict(self.levels)
        for j, counts in other.levels.items():
            levels[j] = levels[j].merge(counts) if j in levels else counts
        return type(self)(
            self.rows + other.rows,
            self.stats.merge(other.stats),
            self.fractional | other.fractional,
            self.repeats | other.repeats,
            self.unknown + other.unknown,
            levels,
        )

    def empty_cells(self, j: int) -> int:
        return self.rows - round(self.stats.weight[j])


def learn_columns(
    profile: Profile, coders: Sequence[ColumnCoder], missing: str, insisted: Collection[str]
) -> dict[int, Column]:
    """The columns to use, by position. `insisted` names those whose type the user has set."""
    used, left_out = {}, defaultdict(list)
    for j, coder in enumerate(coders):
        if reason := _unusable(profile, j, coder, coder.name in insisted):
            left_out[reason].append(coder.name)
        else:
            used[j] = _column(profile, j, coder, missing)
        has_too_many_levels = j not in used or used[j].pooled > _POOLED_SHARE_TO_WARN
        is_detected_category = j in profile.levels and coder.name not in insisted
        if is_detected_category and has_too_many_levels and _are_mostly_codes(profile.levels[j]):
            warn(
                f"Column {coder.name!r} holds zero-padded numerals, so it is a category, and it "
                "has too many levels to keep. If it is a quantity, say so with types= or, in a "
                "data frame, convert it to numbers."
            )
    reasons = "; ".join(f"{format_values(names)} ({reason})" for reason, names in left_out.items())
    if not used:
        raise InputError(
            f"No column is left to learn from. {reasons and f'Left out: {reasons}.'}".strip()
        )
    if (width := sum(len(column.inputs) for column in used.values())) > MAX_INPUTS:
        raise InputError(f"The columns make {width:,} inputs; the limit is {MAX_INPUTS:,}.")

    for kind in dict.fromkeys(column.kind for column in used.values()):
        alike = [column for column in used.values() if column.kind == kind]
        shown = [c.name + _levels_note(c) for c in alike[:12]] + ["..."] * (len(alike) > 12)
        log.info("  %s (%s): %s", kind, f"{len(alike):,}", ", ".join(shown))
    if reasons:
        warn(f"Columns left out: {reasons}.")
    for column in used.values():
        if twins := near_twins(column.levels):
            warn(
                f"Column {column.name!r} has the levels {format_values(twins)}, which differ only in case "
                "or spacing. They count as different ones."
            )
    return used


def report_cells(
    profile: Profile, coders: Sequence[ColumnCoder], used: dict[int, Column], schema: Schema
) -> None:
    """Count what was empty or new, and refuse it where the schema does."""
    empty = {c.name: n for j, c in used.items() if (n := profile.empty_cells(j))}
    kinds = {column.name: column.kind for column in used.values()}
    holes = {name: n for name, n in empty.items() if kinds[name] not in ("category", "boolean")}
    if holes and schema.missing == "error":
        raise InputError(
            f"The table has {format_count(sum(holes.values()), 'cell')} with NaN, inf or nothing, in "
            f"{format_values(holes)}. Correct the data, or train with missing='impute' or missing='drop'."
        )
    if empty and schema.missing == "impute":
        warn(
            f"Filled in {format_count(sum(empty.values()), 'empty cell')}, in {format_values(empty)}."
        )
    empty_categories = empty.keys() - holes.keys()
    unforeseen = [c.name for c in used.values() if c.name in empty_categories and not c.indicator]
    if unforeseen and schema.missing != "impute":
        warn(
            f"There are empty cells in {format_values(unforeseen)}, where training saw none. They count "
            "as none of the known levels."
        )
    for j, column in used.items():
        if notice := coders[j].zone_notice:
            warn(notice)
        if coders[j].fixed and profile.unknown[j] > round(column.pooled * profile.rows):
            what = "rare or new" if column.pooled else "new"
            fate = "one level, as the rare ones did" if column.pooled else "none of the known ones"
            warn(
                f"Column {column.name!r} has {what} levels in "
                f"{format_count(profile.unknown[j], 'row')}, such as {format_values(coders[j].new_levels)}. "
                f"They count as {fate}."
            )


def _unusable(profile: Profile, j: int, coder: ColumnCoder, insisted: bool) -> str | None:
    filled = profile.rows - profile.empty_cells(j)
    if is_hidden_index(coder.name):
        return "a saved index"
    if coder.kind == "other":
        return "of a type that cannot be used"
    overflowed = j in profile.levels and profile.levels[j].levels.overflowed
    if not filled and not overflowed:
        return "empty"
    if coder.kind == "number" and not insisted:
        return _as_row_label(profile, j, coder.name) if filled > 2 else None
    if coder.kind != "category":
        return None
    levels = profile.levels[j]
    if insisted and overflowed:
        raise InputError(
            f"Column {coder.name!r} has more than the limit of {MAX_LEVELS:,} categories, or of "
            "8 MB of text in their names."
        )
    varied = len(levels) >= max(0.9 * filled, 10) or len(levels) > max(filled / 2, 50)
    if insisted or not (overflowed or varied):
        return None
    spaces = pc.sum(pc.count_substring(levels.names, " "), min_count=0).as_py()
    is_prose = spaces > 2 * len(levels) or (overflowed and not len(levels))
    return "free text" if is_prose else "identifier"


def _are_mostly_codes(levels: LevelCounts) -> bool:
    """Return whether over 90% of the levels are numerals, with the zero-padding of codes."""
    names = levels.levels.names
    return pc.ascii_is_decimal(names).true_count > 0.9 * len(names) and are_padded_codes(names)


def _as_row_label(profile: Profile, j: int, name: str) -> str | None:
    """Return what a column of numbers is, if it only labels the rows."""
    if profile.fractional[j] or not ID_NAME.fullmatch(name):
        return None
    low, high = profile.stats.low[j], profile.stats.high[j]
    must_repeat = high < 2**53 and high - low + 1 < profile.stats.weight[j]
    if not (profile.repeats[j] or must_repeat):
        return "identifier"
    # A column of small numbers that is called "index" may be a measurement.
    counts_rows = low == 0 and high > FEW_LABELS
    is_index = _INDEX_NAME.fullmatch(name) and (counts_rows or name.lower() != "index")
    return "a saved index" if is_index else None


def _column(profile: Profile, j: int, coder: ColumnCoder, missing: str) -> Column:
    indicator = profile.empty_cells(j) > 0
    if coder.kind != "category":
        kind = "datetime" if coder.kind == "date" and profile.fractional[j] else str(coder.kind)
        fill = float(profile.stats.mean[j])
        indicator &= missing == "impute"
        return Column(coder.name, kind, indicator=indicator, fill=fill, zone=coder.zone)
    counts = profile.levels[j].commonest(KEPT_LEVELS)
    total = int(profile.levels[j].rows.sum())
    words = {level.lower() for level in counts}
    if words <= BOOLEANS.keys() and len({BOOLEANS[word] for word in words}) == len(words):
        share = sum(n for level, n in counts.items() if BOOLEANS[level.lower()]) / total
        return Column(coder.name, "boolean", indicator=indicator, fill=share)
    least = _RARE_ROWS if profile.rows >= _SMALL_TABLE else 1
    levels = tuple(sorted(level for level in counts if counts[level] >= least))
    rare = total - sum(counts[level] for level in levels)
    return Column(coder.name, "category", levels, rare / profile.rows, indicator)


def _levels_note(column: Column) -> str:
    if column.kind != "category":
        return ""
    return f" [{format_count(len(column.levels), 'level')}{', rare ones pooled' * bool(column.pooled)}]"
