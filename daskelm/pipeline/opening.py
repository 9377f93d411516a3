"""Opens what the commands are given."""

from pathlib import Path
from typing import Any

from daskelm.data.dataset import Dataset, open_dataset
from daskelm.data.files import PathLike
from daskelm.errors import InputError
from daskelm.estimators.elm import BaseELM
from daskelm.estimators.loading import load


def labelled(data: PathLike, x: str, target: str | None) -> Dataset:
    """A dataset that has targets."""
    dataset = open_dataset(data, x=x, y=target or "y")
    if dataset.y is None:
        raise InputError(f"{data} has no array 'y'. Name the array of targets with target=.")
    return dataset


def trained(model: PathLike | BaseELM) -> Any:
    """A model that can predict."""
    found = load(model, compact=True) if isinstance(model, str | Path) else model
    if not isinstance(found, BaseELM):
        raise InputError(f"A {type(found).__name__} makes no predictions.")
    return found
