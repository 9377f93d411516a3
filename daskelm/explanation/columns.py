"""The user's own columns, each with the model's inputs that it became."""

from typing import NamedTuple

from daskelm.data.tables.names import positional_names
from daskelm.data.tables.schema import Column, Schema


class UserColumn(NamedTuple):
    """A column, and where its inputs are. They all change together when its cell does."""

    column: Column
    inputs: slice


def user_columns(schema: Schema | None, n_inputs: int) -> list[UserColumn]:
    """Return the columns that a model takes. Those of an array go by their numbers."""
    schema = schema or Schema.of_names(positional_names(n_inputs))
    spans = zip(schema.columns, schema.input_ranges, strict=True)
    return [UserColumn(column, slice(start, stop)) for column, (start, stop) in spans]
