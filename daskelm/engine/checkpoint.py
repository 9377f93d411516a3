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

_MARKER_FILE = "daskelm-checkpoint.json"  # holds the format's version, the seed and the fit
_opened_folders: set[str] = set()  # those that this process has used


@dataclass(frozen=True)
class Checkpoint:
    """A folder with one file for each saved result, and a marker file that says whose they are."""

    folder: Path

    def claim(self, parameters: dict[str, Any], rows: Rows) -> None:
        """Make this the folder of one fit, and refuse it if it holds the results of another."""
        this_fit = {
            "settings": {name: _describe(value) for name, value in parameters.items()},
            "data": {name: digest(source) for name, source in rows.sources.items()},
        }
        if not self._has_results():  # any earlier fit was refused, or did nothing
            self._write_marker(self._open_marker() | {"fit": this_fit})
            return
        stored_fit = self._set_default("fit", this_fit)
        for part, values in this_fit.items():
            stored_values = stored_fit[part]
            names = stored_values.keys()  # a setting that it lacks was added by a later release
            if part == "data":
                names = names | values.keys()
            differing = sorted(k for k in names if values.get(k) != stored_values.get(k))
            if differing:
                raise InputError(
                    f"The checkpoint {self.folder} was made from other {part}: they differ in "
                    f"{format_values(differing, 4)}. Delete it, or name another folder with "
                    "checkpoint=."
                )
        if stored_fit is not this_fit:
            log.info("Resuming from %s.", self.folder)

    @property
    def is_of_first_release(self) -> bool:
        """Whether release 0.1.0 began the folder. It did not name itself in the marker."""
        return "written_by" not in self._open_marker()

    def claimed_layer(self) -> str | None:
        """Return the hidden layer of the fit whose results are here, or None if there are none."""
        fit = self._open_marker().get("fit")
        if not fit or not self._has_results():
            return None
        return "grown" if fit["settings"].get("layer") == repr("grown") else "random"

    def seed(self, drawn: int) -> int:
        """Return the first seed that was drawn for this folder, so an unseeded job resumes too."""
        return self._set_default("seed", drawn)

    def holds(self, key: str) -> bool:
        """Return whether a result is saved under this key. It is False if that cannot be told."""
        with suppress(OSError):
            return exists(self._file(key))
        return False

    def recall(self, key: str, types: Sequence[type]) -> Any:
        """Return the result saved under this key, or None if it is absent or cannot be read.

        `types` are the classes that it holds, beside plain values and arrays.
        """
        try:
            return _format(types).read(self._file(key))["result"]
        except OSError:
            return None
        except InputError:
            warn(f"{self._file(key)} is damaged, so that part of the job is done again.")
            return None

    def record(self, key: str, types: Sequence[type], result: Any) -> None:
        """Save a result under this key. If that fails the job goes on, since it is worth more."""
        try:
            with atomic_replace(self._file(key)) as file:
                _format(types).write(file, {"result": result})
        except OSError as error:
            cause = getattr(error.__cause__, "strerror", None) or error.strerror or "it is failing"
            warn(f"The job goes on, but cannot add to the checkpoint {self.folder}: {cause}.")

    def _has_results(self) -> bool:
        return any(name.endswith(".result") for name in _names_in(self.folder))

    def _file(self, key: str) -> Path:
        return self.folder / f"{key}.result"

    def _set_default(self, name: str, value: Any) -> Any:
        """Return the marker's entry of this name, after setting it to `value` if it was absent."""
        marker = self._open_marker()
        if name not in marker:
            marker[name] = value
            self._write_marker(marker)
        return marker[name]

    def _open_marker(self) -> dict[str, Any]:
        """Return the contents of the marker file. A new or an empty folder is given one."""
        folder, file = self.folder, self.folder / _MARKER_FILE
        try:
            marker = json.loads(with_retries(file, file.read_bytes))
            _format(()).require_known(folder, marker["version"])
            return marker
        except InputError:
            raise
        except (ValueError, KeyError, TypeError) as error:
            raise DamagedFileError(f"The checkpoint {folder} is damaged. Delete it.") from error
        except (FileNotFoundError, NotADirectoryError):
            pass
        if is_file(folder) or (exists(folder) and _has_other_files(folder)):
            raise InputError(f"{folder} holds other files. A checkpoint needs a folder of its own.")
        if not is_remote(folder):
            folder.mkdir(parents=True, exist_ok=True)
        check_output(file, overwrite=True)
        marker = {"version": FORMAT_VERSION, "written_by": daskelm.__version__}
        self._write_marker(marker)
        return marker

    def _write_marker(self, marker: dict[str, Any]) -> None:
        with atomic_replace(self.folder / _MARKER_FILE) as file:
            file.write_text(json.dumps(marker, indent=1))


def current() -> Checkpoint | None:
    """Return the checkpoint that the user has asked for, or None if there is none."""
    if not (folder := settings.checkpoint()):
        return None
    checkpoint = Checkpoint(resolve_path(locate(folder)))
    try:
        checkpoint._open_marker()
    except OSError:
        # A job that is under way goes on without its checkpoint, but none starts without it.
        if str(checkpoint.folder) not in _opened_folders:
            raise
    _opened_folders.add(str(checkpoint.folder))
    return checkpoint


def _describe(setting: Any) -> str:
    """Return a plain setting as it is written, and any other as its digest."""
    return repr(setting) if isinstance(setting, str | int | float | None) else digest(setting)


def _has_other_files(folder: Path) -> bool:
    return any(not name.startswith((_MARKER_FILE, ".")) for name in _names_in(folder))


def _names_in(folder: Path) -> list[str]:
    return with_retries(folder, lambda: [entry.name for entry in folder.iterdir()])


def _format(types: Sequence[type]) -> Format:
    """Return the file format of a result that holds these types."""
    parts = {stored_name(kind).name: kind for kind in types}
    return Format("checkpoint", FORMAT_VERSION, parts=parts, texts={})
