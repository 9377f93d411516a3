"""Recognises a zarr store, and finds its groups and arrays, from its files alone."""

import re
import zipfile
from pathlib import Path, PurePosixPath

from daskelm.storage import remote
from daskelm.storage.files import ZARR_MARKERS, has_zarr_metadata, is_file, is_folder

_MAX_DEPTH = 4  # how many levels of folders below the root are searched for arrays


def is_store(path: Path) -> bool:
    """Return whether a path is a zarr store. A local one needs no metadata at its root."""
    if remote.is_remote(path):  # a look into every remote folder would take too long
        return is_folder(path) and has_zarr_metadata(path)
    if has_zarr_metadata(path):
        return True
    return (path.is_dir() or path.is_file()) and bool(list_nodes(path))


def is_netcdf(path: Path) -> bool:
    """Return whether a path is a local NetCDF file, of the classic format or of HDF5's."""
    if remote.is_remote(path) or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) in (b"CDF\x01", b"CDF\x02", b"CDF\x05", b"\x89HDF")


def list_nodes(path: Path) -> list[str]:
    """Return the relative paths of all the folders with zarr metadata, in a folder or a zip."""
    if is_file(path):
        try:
            with zipfile.ZipFile(path) as archive:
                files = [PurePosixPath(name) for name in archive.namelist()]
        except (zipfile.BadZipFile, NotImplementedError, UnicodeError):
            return []
        return ["/".join(file.parts[:-1]) for file in files if file.name in ZARR_MARKERS]
    names = []
    folders = [path]
    for _ in range(_MAX_DEPTH + 1):
        nodes = [folder for folder in folders if has_zarr_metadata(folder)]
        names += ["/".join(folder.relative_to(path).parts) for folder in nodes]
        groups = (folder for folder in folders if not _is_array(folder))
        folders = [child for group in groups for child in group.iterdir() if is_folder(child)]
    return names


def _is_array(folder: Path) -> bool:
    file = folder / "zarr.json"
    is_version_3 = is_file(file) and not re.search(rb'"node_type":\s*"group"', file.read_bytes())
    return is_version_3 or is_file(folder / ".zarray")
