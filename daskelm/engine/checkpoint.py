"""The folder from which a killed job resumes.

A job is a series of passes, each of which follows from the results of those before. So it resumes
by starting again, and finding the results here. Each is filed under a digest of all that it
depends on, its rows included, so that none can be taken for another's.
"""

import json
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import daskelm
from daskelm.engine import settings
from daskelm.engine.fingerprint import digest
from daskelm.engine.rows import Rows
from daskelm.errors import DamagedFileError, InputError, format_values, warn
from daskelm.storage.archive import Format
from daskelm.storage.files import (
    atomic_replace,
    check_output,
    exists,
    is_file,
    locate,
    resolve_path,
)
from daskelm.storage.remote import is_remote, with_retries
from daskelm.storage.stored_names import stored_name

FORMAT_VERSION = 1

log = logging.getLogger("daskelm")

_MARK = "daskelm-checkpoint.json"
_working: set[str] = set()  # the folders that this process has used


@dataclass(frozen=True)
class Checkpoint:
    folder: Path

    def claim(self, parameters: dict[str, Any], rows: Rows) -> None:
        """Make this the folder of one fit. That of another is refused."""
        plain = str | int | float | None
        described = {
            k: repr(v) if isinstance(v, plain) else digest(v) for k, v in parameters.items()
        }
        mine = {"settings": described, "data": {k: digest(s) for k, s in rows.sources.items()}}
        has_results = any(name.endswith(".result") for name in _names_in(self.folder))
        if not has_results:  # any earlier fit was refused, or did nothing
            self._write_mark(self._mark() | {"fit": mine})
            return
        theirs = self._noted("fit", mine)
        for part, values in mine.items():
            # A setting that the folder lacks was added by a later release.
            names = theirs[part].keys() | (values.keys() if part == "data" else set())
            if others := sorted(k for k in names if values.get(k) != theirs[part].get(k)):
                raise InputError(
                    f"The checkpoint {self.folder} was made from other {part}: they differ in "
                    f"{format_values(others, 4)}. Delete it, or name another folder with checkpoint=."
                )
        if theirs is not mine:
            log.info("Resuming from %s.", self.folder)

    @property
    def is_of_first_release(self) -> bool:
        """Whether release 0.1.0 began the folder. It did not name itself in the mark."""
        return "written_by" not in self._mark()

    def seed(self, drawn: int) -> int:
        """The first seed that was drawn here, so that a job without one resumes too."""
        return self._noted("seed", drawn)

    def holds(self, key: str) -> bool:
        with suppress(OSError):
            return exists(self._file(key))
        return False

    def recall(self, key: str, types: Sequence[type]) -> Any:
        """None if there is no such result, or it cannot be read."""
        try:
            return _format(types).read(self._file(key))["result"]
        except OSError:
            return None
        except InputError:
            warn(f"{self._file(key)} is damaged, so that part of the job is done again.")
            return None

    def record(self, key: str, types: Sequence[type], result: Any) -> None:
        """A job is worth more than its checkpoint, so it goes on if this fails."""
        try:
            with atomic_replace(self._file(key)) as file:
                _format(types).write(file, {"result": result})
        except OSError as error:
            cause = getattr(error.__cause__, "strerror", None) or error.strerror or "it is failing"
            warn(f"The job goes on, but cannot add to the checkpoint {self.folder}: {cause}.")

    def _file(self, key: str) -> Path:
        return self.folder / f"{key}.result"

    def _noted(self, name: str, value: Any) -> Any:
        """What the folder's mark has under this name, which is `value` if it had nothing."""
        mark = self._mark()
        if name not in mark:
            mark[name] = value
            self._write_mark(mark)
        return mark[name]

    def _mark(self) -> dict[str, Any]:
        """A new or an empty folder gets one."""
        folder, file = self.folder, self.folder / _MARK
        try:
            mark = json.loads(with_retries(file, file.read_bytes))
            _format(()).require_known(folder, mark["version"])
            return mark
        except InputError:
            raise
        except (ValueError, KeyError, TypeError) as error:
            raise DamagedFileError(f"The checkpoint {folder} is damaged. Delete it.") from error
        except (FileNotFoundError, NotADirectoryError):
            pass
        if is_file(folder) or (exists(folder) and _has_others(folder)):
            raise InputError(f"{folder} holds other files. A checkpoint needs a folder of its own.")
        if not is_remote(folder):
            folder.mkdir(parents=True, exist_ok=True)
        check_output(file, overwrite=True)
        self._write_mark(mark := {"version": FORMAT_VERSION, "written_by": daskelm.__version__})
        return mark

    def _write_mark(self, mark: dict[str, Any]) -> None:
        with atomic_replace(self.folder / _MARK) as file:
            file.write_text(json.dumps(mark, indent=1))


def current() -> Checkpoint | None:
    """The checkpoint that the user has asked for."""
    if not (folder := settings.checkpoint()):
        return None
    found = Checkpoint(resolve_path(locate(folder)))
    try:
        found._mark()
    except OSError:
        if str(found.folder) not in _working:  # or a job that is under way goes on without it
            raise
    _working.add(str(found.folder))
    return found


def _has_others(folder: Path) -> bool:
    return any(not name.startswith((_MARK, ".")) for name in _names_in(folder))


def _names_in(folder: Path) -> list[str]:
    return with_retries(folder, lambda: [entry.name for entry in folder.iterdir()])


def _format(types: Sequence[type]) -> Format:
    return Format(
        "checkpoint", FORMAT_VERSION, {stored_name(kind).name: kind for kind in types}, {}
    )
