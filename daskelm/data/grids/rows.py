"""Gives the cells of a grid as the lazy rows of a fit or a score. A masked cell has weight 0."""

import logging
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Any, NamedTuple, Self

import dask
import dask.array as da
import numpy as np
import xarray as xr

from daskelm.data.grids import variables
from daskelm.data.grids.blocks import Blocks
from daskelm.data.grids.cells import CellCoder, Masking, is_empty, to_frame
from daskelm.data.tables import frames, names
from daskelm.data.tables.schema import Schema
from daskelm.engine.executor import compute
from daskelm.engine.sources import RowArray
from daskelm.errors import InputError, format_count, format_values, warn

log = logging.getLogger("daskelm")

_FRAME_COPIES = 4  # of a block's cells, while a schema is learned from them


class GridRows(NamedTuple):
    """The arrays of a job, with a row for each cell. X carries its schema."""

    X: da.Array
    y: da.Array
    sample_weight: da.Array
    groups: da.Array | None


def training_rows(
    X: xr.Dataset, y: Any, sample_weight: Any, groups: Any, *, missing: str, in_time_order: bool
) -> GridRows:
    """Return the rows of a fit, after learning the schema of the variables.

    With `in_time_order`, the rows of an earlier time all come before those of a later one.
    """
    grid = _Grid.of(X, list(X), y, sample_weight, groups, in_time_order=in_time_order)
    if leaked := grid.find_targets_among_inputs():
        warn(f"X holds the target {format_values(leaked)}, which is left out of the inputs.")
        grid = grid.with_inputs([name for name in grid.input_names if name not in leaked])
    if not grid.inputs:
        raise InputError("X is empty: it has no variables to learn from.")
    masking = Masking.of(grid.inputs, required=[missing != "impute"] * len(grid.inputs))
    grid.report_masked_cells(masking)
    if missing == "impute" or any(variable.dtype.kind not in "biuf" for variable in grid.inputs):
        schema = grid.learn_schema(masking, missing)
        spanning = compress(grid.input_names, masking.spanning)
        schema = replace(schema, spanning=tuple(spanning))
    else:
        schema = Schema.of_names(grid.input_names)
    if not set(grid.target_names).intersection(grid.input_names):
        schema = schema.with_targets(grid.target_names)

    grid = grid.with_inputs([column.name for column in schema.columns])
    return grid.to_rows(CellCoder.of(schema, grid.inputs, reports=False))


def new_rows(
    X: xr.Dataset, y: Any, sample_weight: Any, groups: Any, *, schema: Schema | None, n_inputs: int
) -> GridRows:
    """Return labelled rows that come after the fit, with the inputs of a model's schema."""
    found, schema = variables.model_inputs(X, schema, n_inputs)
    grid = _Grid.of(X, found, y, sample_weight, groups, in_time_order=False)
    coder = CellCoder.of(replace(schema, learned_here=False), grid.inputs, reports=True)
    grid.report_masked_cells(coder.masking)
    return grid.to_rows(coder)


@dataclass(frozen=True)
class _Grid:
    """The aligned xarray variables of a job."""

    dims: tuple[Hashable, ...]
    in_time_order: bool
    input_names: list[str]
    inputs: list[Any]
    target_names: list[str]  # none if there is one target, which has no name
    targets: list[Any]
    weight: Any
    groups: Any  # or None

    @classmethod
    def of(
        cls,
        X: xr.Dataset,
        input_names: Sequence[Hashable],
        y: Any,
        sample_weight: Any,
        groups: Any,
        *,
        in_time_order: bool,
    ) -> Self:
        """Align the inputs with the others, on the dimensions of y."""
        if sample_weight is None or np.isscalar(sample_weight):
            sample_weight = xr.DataArray(np.float32(1) if sample_weight is None else sample_weight)
        given = {"y": y, "sample_weight": sample_weight, "groups": groups}
        inputs, arrays = variables.align([X[name] for name in input_names], given)
        time = variables.find_time(arrays["y"]) if in_time_order else None
        inputs = [variables.sort_along(time, array) for array in inputs]
        arrays = {name: variables.sort_along(time, array) for name, array in arrays.items()}
        y = arrays["y"]
        targets = [y[name] for name in y] if isinstance(y, xr.Dataset) else [y]
        if not targets:
            raise InputError("y is a Dataset with no variables.")
        return cls(
            dims=tuple(sorted(variables.grid_dims(targets), key=lambda dim: dim != time)),
            in_time_order=in_time_order,
            input_names=names.tidy(input_names, "X"),
            inputs=[variables.decode(array.variable) for array in inputs],
            target_names=[str(target.name) for target in targets if target.name is not None],
            targets=[variables.decode(target.variable) for target in targets],
            weight=variables.decode(arrays["sample_weight"].variable),
            groups=_as_labels(arrays["groups"]).variable if groups is not None else None,
        )

    def with_inputs(self, chosen: list[str]) -> Self:
        """Return the grid with only the inputs of these names."""
        by_name = dict(zip(self.input_names, self.inputs, strict=True))
        return replace(self, input_names=chosen, inputs=[by_name[name] for name in chosen])

    def find_targets_among_inputs(self) -> list[str]:
        """Return the inputs that have a target's name and its values, which its past has not."""
        leaked = []
        for name, target in zip(self.target_names, self.targets, strict=False):
            if name in self.input_names:
                pair = replace(self.with_inputs([name]), targets=[target])
                matches = [dask.delayed(_has_values_of)(*block) for block in pair._delayed_blocks()]
                if compute(dask.delayed(all)(matches)):
                    leaked.append(name)
        return leaked

    def to_rows(self, coder: CellCoder) -> GridRows:
        """Return the lazy rows, with the inputs that this coder makes."""
        n_inputs = len(coder.schema.inputs)
        blocks = self._blocks(coder.dtype.itemsize * n_inputs + 8 * len(self.targets) + 8)
        inputs = list(map(blocks.broadcast, self.inputs))
        targets = list(map(blocks.broadcast, self.targets))
        X = blocks.map(coder.code_all, inputs, (n_inputs,), coder.dtype)
        y = blocks.to_rows(targets[0])
        if len(targets) > 1:
            dtype = np.result_type(*targets)
            y = blocks.to_rows(blocks.map(_stack, targets, (len(targets),), dtype))
            y = RowArray.of(y, Schema.of_names(self.target_names))
        weigh = partial(_weigh, coder.masking, len(inputs))
        weight = blocks.broadcast(self.weight)
        weight = blocks.map(weigh, [weight, *inputs, *targets], (), weight.dtype)
        groups = None
        if self.groups is not None:
            groups = blocks.broadcast(self.groups)
            groups = blocks.to_rows(blocks.map(_fill_groups, [groups, weight], (), groups.dtype))
        return GridRows(
            X=RowArray.of(blocks.to_rows(X), coder.schema),
            y=y,
            sample_weight=blocks.to_rows(weight),
            groups=groups,
        )

    def learn_schema(self, masking: Masking, missing: str) -> Schema:
        """Learn the kinds, levels and fills of the inputs, in a pass over the usable cells."""
        make_frame = dask.delayed(partial(_usable_frame, masking, self.input_names))
        partitions = [make_frame(*block) for block in self._delayed_blocks()]
        return frames.learn_schema_of_partitions(self.input_names, partitions, missing)

    def report_masked_cells(self, masking: Masking) -> None:
        """Count the cells in a pass, and say so if the inputs mask most of those with a target."""
        count = dask.delayed(partial(_count_cells, masking, len(self.inputs)))
        counts = compute(dask.delayed(sum)([count(*block) for block in self._delayed_blocks()]))
        n_cells, n_labelled, n_usable, *gaps = counts.tolist()
        log.info(
            "  %s, of which %s are masked", format_count(n_cells, "cell"), f"{n_cells - n_usable:,}"
        )
        if not n_labelled:
            raise InputError("The target is NaN in every cell.")
        if n_usable >= n_labelled / 2:
            return
        message = (
            f"Of the {format_count(n_labelled, 'cell')} with a target, {n_labelled - n_usable:,} "
            f"are masked for lack of inputs. {self.input_names[np.argmax(gaps)]!r} is NaN in "
            f"{max(gaps):,} of them. If those are gaps, train with missing='impute' or without it."
        )
        if not n_usable:
            raise InputError(message)
        warn(message)

    def _blocks(self, row_bytes: int) -> Blocks:
        spanning = [*self.inputs, *self.targets]
        return Blocks.of(spanning, self.dims, row_bytes, in_c_order=self.in_time_order)

    def _delayed_blocks(self) -> list[tuple[Any, ...]]:
        """Return, for each block, that of each input and then of each target."""
        used = [*self.inputs, *self.targets]
        blocks = self._blocks(_FRAME_COPIES * 8 * len(used))
        arrays = (blocks.broadcast(variable).to_delayed().ravel() for variable in used)
        return list(zip(*arrays, strict=True))


def _as_labels(groups: xr.DataArray) -> xr.DataArray:
    """Return the groups, with cftime's dates as text, since a group is a number or text."""
    holds_dates = groups.dtype == object and hasattr(groups, "dt")
    return groups.dt.strftime("%Y-%m-%dT%H:%M:%S") if holds_dates else groups


def _has_targets(targets: Sequence[np.ndarray]) -> np.ndarray:
    return ~np.logical_or.reduce([is_empty(block) for block in targets])


def _has_values_of(block: np.ndarray, target: np.ndarray) -> bool:
    """Return whether a block equals the target in every cell that has one."""
    return bool(np.all((block == target) | is_empty(target)))


def _stack(*blocks: np.ndarray) -> np.ndarray:
    return np.stack(blocks, axis=-1)


def _weigh(masking: Masking, n_inputs: int, weight: np.ndarray, *blocks: np.ndarray) -> np.ndarray:
    """Return the weights, with 0 for each cell that is masked or lacks a target."""
    is_usable = masking.is_usable(blocks[:n_inputs]) & _has_targets(blocks[n_inputs:])
    return np.where(is_usable, weight, weight.dtype.type(0))


def _fill_groups(groups: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return the groups, with one made up for the cells of weight 0, which may have none."""
    placeholder = "" if groups.dtype == object else np.zeros((), groups.dtype)
    return np.where(weight > 0, groups, placeholder)


def _usable_frame(masking: Masking, input_names: list[str], *blocks: np.ndarray) -> Any:
    """Return the inputs of the cells that have a target and are not masked, as a data frame."""
    inputs, targets = blocks[: len(input_names)], blocks[len(input_names) :]
    return to_frame(input_names, inputs, masking.is_usable(inputs) & _has_targets(targets))


def _count_cells(masking: Masking, n_inputs: int, *blocks: np.ndarray) -> np.ndarray:
    """Count all the cells, those with a target, the usable ones, and each input's gaps in those."""
    inputs = blocks[:n_inputs]
    is_labelled = _has_targets(blocks[n_inputs:])
    masks = [is_labelled, is_labelled & masking.is_usable(inputs)]
    masks += [is_labelled & is_empty(block) for block in inputs]
    return np.array([is_labelled.size, *map(np.count_nonzero, masks)])
