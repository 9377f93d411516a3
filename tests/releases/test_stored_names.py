"""The names in files stay as they are, whatever becomes of the Python names.

stored_names.json lists them. `python -m tests.releases.test_stored_names` writes it again, which
may only add to it.
"""

import json
import pkgutil
from dataclasses import dataclass, make_dataclass, replace
from importlib import import_module

import numpy as np
import pytest

import daskelm
from daskelm.engine.checkpoint import Checkpoint
from daskelm.engine.fingerprint import digest
from daskelm.engine.rows import Rows
from daskelm.engine.running import key_of
from daskelm.solvers.gather import Method
from daskelm.solvers.survey import survey_pass
from daskelm.storage.stored_names import DECLARED, stored_as
from tests.releases.writing import HERE

LIST = HERE / "stored_names.json"


def declarations():
    """One line for each name with its first fields, and one for each field that was added."""
    for module in pkgutil.walk_packages(daskelm.__path__, "daskelm."):
        if not module.name.endswith("__main__"):
            import_module(module.name)
    lines = set()
    for stored in DECLARED.values():
        first = [name for name in stored.attributes if name not in stored.added]
        lines.add(f"{stored.name}({' '.join(first)}) as {stored.key_form}")
        lines.update(f"{stored.name} + {name}" for name in stored.added)
    return sorted(lines)


@pytest.fixture
def refactored():
    """`Method` with another name, a renamed field, another order and a new field."""
    fields = [("dtype", str), ("solver", str), ("device", str | None, None)]
    kind = make_dataclass("Strategy", fields, frozen=True)
    kind.__module__ = "daskelm.elsewhere"
    yield stored_as("Method", "solver precision", added="device", renamed={"precision": "dtype"})(
        kind
    )
    del DECLARED[kind]


def test_no_stored_name_has_changed():
    assert set(json.loads(LIST.read_text())) <= set(declarations())


def test_a_refactored_type_keeps_its_key_and_reads_its_results(refactored, tmp_path):
    old, new = Method("gram", "float32"), refactored("float32", "gram")
    assert digest(new) == digest(old) != digest(replace(new, device="gpu"))
    Checkpoint(tmp_path).record("key", [Method], old)
    assert Checkpoint(tmp_path).recall("key", [refactored]) == new


def test_a_progress_label_is_no_part_of_a_key():
    rows = Rows.of(X=np.ones((3, 2)))
    job = survey_pass(rows, "error", classes=False)
    assert key_of(replace(job, name="counting"), rows) == key_of(job, rows)


def test_nothing_gets_into_a_key_without_a_stored_name():
    with pytest.raises(TypeError, match="needs a name from stored_as"):
        digest(survey_pass)
    with pytest.raises(TypeError, match=r"differ in \['second'\]"):

        @stored_as("Pair", "first")
        @dataclass
        class Pair:
            first: int
            second: int


if __name__ == "__main__":
    LIST.write_text(json.dumps(declarations(), indent=1) + "\n")
