"""Tells which cells of a block are masked, and turns the others into a model's inputs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from daskelm.data.tables import frames
from daskelm.data.tables.schema import Schema
from daskelm.errors import InputError


def is_empty(block: np.ndarray) -> np.ndarray:
    """Return a mask of the values that xarray takes for missing, and of empty text."""
    if block.dtype.kind in "OSTU":
        return pd.isna(block) | (block == "")
    return pd.isna(block)


@dataclass(frozen=True)
class Masking:
    """The rule by which a cell is masked, as the sea is on a map of the land."""

    required: Sequence[bool]  # A cell is masked if it lacks any of these variables,
    spanning: Sequence[bool]  # or all of these, which are those with the most dimensions.

    @classmethod
    def of(cls, variables: Sequence[Any], required: Sequence[bool]) -> Self:
        most_dims = max(variable.ndim for variable in variables)
        return cls(required, [variable.ndim == most_dims for variable in variables])

    def is_usable(self, blocks: Sequence[np.ndarray]) -> np.ndarray:
        """Return whether each cell is not masked, given a block of each variable."""
        has_required = np.ones(blocks[0].shape, bool)
        has_spanning = np.zeros(blocks[0].shape, bool)
        for block, is_required, is_spanning in zip(
            blocks, self.required, self.spanning, strict=True
        ):
            is_present = ~is_empty(block)
            if is_required:
                has_required &= is_present
            if is_spanning:
                has_spanning |= is_present
        return has_required & has_spanning


@dataclass(frozen=True)
class CellCoder:
    """Makes a model's inputs from blocks of the variables that its schema names, in that order."""

    schema: Schema
    masking: Masking
    dtype: np.dtype  # of the inputs
    reports: bool  # whether new levels and empty cells get a warning

    @classmethod
    def of(cls, schema: Schema, variables: Sequence[Any], *, reports: bool) -> Self:
        """Return the coder that masks any gap of a kind that training did not see."""
        masking = Masking.of(variables, [not column.indicator for column in schema.columns])
        spanning = [column.name in (schema.spanning or ()) for column in schema.columns]
        if any(spanning):  # One time of a map no longer shows which variables span the times.
            masking = replace(masking, spanning=spanning)
        is_narrow = all(np.can_cast(variable.dtype, np.float32) for variable in variables)
        dtype = np.float32 if schema.names_only and is_narrow else np.float64
        return cls(schema, masking, np.dtype(dtype), reports)

    def code(self, blocks: Sequence[np.ndarray], chosen: np.ndarray) -> np.ndarray:
        """Return a row of inputs for each cell that the mask `chosen` selects."""
        self._refuse_infinity(blocks)
        if self.schema.names_only:
            return np.stack([block[chosen] for block in blocks], axis=1, dtype=self.dtype)
        names = [column.name for column in self.schema.columns]
        frame = to_frame(names, blocks, chosen)
        return np.asarray(frames.encode(frame, self.schema, report=self.reports))

    def code_all(self, *blocks: np.ndarray) -> np.ndarray:
        """Return the inputs of every cell, along a last axis. A masked cell's are of no use."""
        if self.schema.names_only:
            self._refuse_infinity(blocks)
            return np.stack(blocks, axis=-1, dtype=self.dtype)
        is_usable = self.masking.is_usable(blocks)
        inputs = np.zeros((*is_usable.shape, len(self.schema.inputs)))
        inputs[is_usable] = self.code(blocks, is_usable)
        return inputs

    def _refuse_infinity(self, blocks: Sequence[np.ndarray]) -> None:
        """Refuse an infinite value in a cell that is not masked, unless gaps are imputed."""
        for column, block in zip(self.schema.columns, blocks, strict=True):
            if self.schema.missing == "impute" or block.dtype.kind != "f":
                continue
            is_infinite = np.isinf(block)
            if is_infinite.any() and self.masking.is_usable(blocks)[is_infinite].any():
                raise InputError(
                    f"The variable {column.name!r} has an infinite value. Correct it, or mask it "
                    "with where(numpy.isfinite(...))."
                )


def to_frame(names: Sequence[str], blocks: Sequence[np.ndarray], chosen: np.ndarray) -> Any:
    """Return the cells that a mask selects as a data frame, with a column for each variable."""
    columns = {name: block[chosen] for name, block in zip(names, blocks, strict=True)}
    return pd.DataFrame(columns, copy=False)
