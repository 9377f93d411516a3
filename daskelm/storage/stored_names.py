"""The names under which types, their fields and functions appear in files.

A checkpoint files each result under a digest of the functions and values that made it, and both
checkpoints and models hold objects field by field. All of that uses the names that `stored_as`
declares, so Python names and the order of fields are free to change. A declared name never does.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, Literal, TypeVar

T = TypeVar("T")

# How an object is spelled in a checkpoint's key: its name and then its values, its values alone,
# or its name and then a mapping of its fields.
KeyForm = Literal["record", "tuple", "object"]


@dataclass(frozen=True)
class StoredName:
    """What `stored_as` has declared for one class or function."""

    name: str
    attributes: dict[str, str]  # from each field's stored name to its Python name, in stored order
    added: Sequence[str]  # the stored names of the fields that came after the type's first release
    key_form: KeyForm

    def values(self, instance: Any) -> dict[str, Any]:
        """Return the fields by stored name. An added field is left out while it is None."""
        values = {name: getattr(instance, attribute) for name, attribute in self.attributes.items()}
        return {
            name: value
            for name, value in values.items()
            if value is not None or name not in self.added
        }


DECLARED: dict[Any, StoredName] = {}  # by class or function


def stored_as(
    name: str,
    field_names: str = "",
    *,
    added: str = "",
    renamed: Mapping[str, str] | None = None,
    key_form: KeyForm = "record",
) -> Callable[[T], T]:
    """Declare the stored name of a class or a function.

    Parameters
    ----------
    name : str
        The name that files know it by.
    field_names : str
        The stored names of the fields that the class was first released with, separated by spaces.
    added : str
        Those of later fields. Each must default to None, which keeps the earlier keys valid.
    renamed : dict, optional
        From a stored name to the Python name, for the fields where the two differ.
    key_form : {"record", "tuple", "object"}
        How an instance is spelled in a checkpoint's key: see `KeyForm`.
    """
    stored = [*field_names.split(), *added.split()]
    attributes = {field: (renamed or {}).get(field, field) for field in stored}

    def declare(thing: T) -> T:
        # A field that no key covers would let one job take another's result for its own.
        if differing := _python_fields(thing) ^ set(attributes.values()):
            raise TypeError(f"stored_as({name!r}) and the class differ in {sorted(differing)}.")
        DECLARED[thing] = StoredName(name, attributes, added.split(), key_form)
        return thing

    return declare


def stored_name(thing: Any) -> StoredName:
    """Return the declaration of a class or a function. A subclass needs one of its own."""
    if thing not in DECLARED:
        raise TypeError(f"{thing!r} goes into a file, so it needs a name from stored_as.")
    return DECLARED[thing]


def _python_fields(thing: Any) -> set[str]:
    """Return the names of a dataclass's or a named tuple's fields. Anything else has none."""
    if is_dataclass(thing):
        return {field.name for field in fields(thing)}
    return set(getattr(thing, "_fields", ()))
