"""Opens what the commands are given: a store or tables, and a model."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from daskelm.data.dataset import open_dataset
from daskelm.data.foreign import is_store
from daskelm.data.tables import names
from daskelm.data.tables.options import ReadOptions
from daskelm.data.tables.parts import Part, Paths, list_parts
from daskelm.data.tables.schema import Schema
from daskelm.data.tables.table import Table, TableRequest, open_table
from daskelm.engine.sources import schema_of
from daskelm.errors import InputError
from daskelm.estimators.interface import Estimator, trained_model
from daskelm.estimators.loading import load
from daskelm.estimators.trained import TrainedModel
from daskelm.storage.files import PathLike, is_path, locate, resolve_path

_INPUTS_ALONE: dict[str, Any] = {"y": None, "sample_weight": None, "groups": None}


@dataclass(frozen=True)
class Data:
    """Where the rows are, and how to read them."""

    parts: list[Part]  # a store is one
    is_store: bool
    x: str
    absent_chunks: str
    options: ReadOptions

    @classmethod
    def take(cls, data: Paths, arguments: dict[str, Any]) -> Self:
        """Remove the options for reading from `arguments`."""
        single = locate(data) if is_path(data) else None
        stored = single is not None and is_store(single)
        parts = [Part(single)] if single and stored else list_parts(data)
        x, absent = arguments.pop("x", "X"), arguments.pop("absent_chunks", "warn")
        return cls(parts, stored, x, absent, ReadOptions.take(arguments))

    @property
    def paths(self) -> list[Path]:
        return [part.path for part in self.parts]

    @property
    def inputs(self) -> list[PathLike]:
        return [*self.paths, *filter(None, [self.options.labels])]

    @contextmanager
    def open(self, request: TableRequest, output: PathLike | None = None) -> Iterator[Table]:
        """A table's scratch file goes beside the output, where there is known to be a disk."""
        if self.is_store:
            yield self._open_store(request)
            return
        near = None if output in (None, "-") else resolve_path(locate(output)).parent
        with open_table(self.parts, replace(request, options=self.options), near) as table:
            yield table

    def _open_store(self, request: TableRequest) -> Table:
        path, target = self.paths[0], request.target
        if request.drop or request.keep or self.options != ReadOptions():
            raise InputError(
                f"{path} is a store, so the options for tables' columns and cells do not apply."
            )
        if target not in (None, "y"):
            inputs = open_dataset(path, x=self.x, absent_chunks="ignore", **_INPUTS_ALONE)
            if (schema := schema_of(inputs.X)) and schema.target:  # its column became the array y
                column = schema.header[names.find(target, schema.header, str(path))]
                target = None if column == schema.target else target
        named = {"y": str(target or "y"), "groups": str(request.groups or "groups")}
        others: dict[str, Any] = named if request.labelled else _INPUTS_ALONE
        dataset = open_dataset(path, x=self.x, absent_chunks=self.absent_chunks, **others)
        if request.labelled and dataset.y is None:
            raise InputError(f"{path} has no array 'y'. Name the array of targets with target=.")
        if request.groups is not None and dataset.groups is None:
            raise InputError(f"{path} has no array 'groups'.")
        return Table(dataset)


def open_model(model: PathLike | Estimator) -> TrainedModel:
    """Return the fitted state of a regressor or a classifier, which may be given as its file."""
    found = load(model, compact=True) if is_path(model) else model  # type: ignore[arg-type]
    if not isinstance(found, Estimator):
        raise InputError(f"A {type(found).__name__} makes no predictions.")
    return trained_model(found)


def schema_for(model: TrainedModel) -> Schema:
    """How a table becomes this model's inputs. One trained on arrays takes numbers by position."""
    if model.schema:
        return model.schema
    return Schema.of_names(names.positional_names(model.estimator.n_features_in_), named=False)
