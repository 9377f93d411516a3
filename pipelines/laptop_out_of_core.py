"""Fashion-MNIST from its raw files to a store, a model and a test score, in bounded memory.

    python pipelines/laptop_out_of_core.py --out fashion

The four IDX files come with Debian's and Ubuntu's package dataset-fashion-mnist, or from
https://github.com/zalandoresearch/fashion-mnist (Xiao, Rasul and Vollgraf, 2017; MIT licence).
MNIST has the same format, and works too.
"""

import argparse
import gzip
import math
import shutil
import sys
import tempfile
import time
import zlib
from pathlib import Path

import numpy as np

import daskelm as de

DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
UNSIGNED_BYTES = b"\0\0\x08"


def read_idx(folder: Path, name: str, scratch: Path) -> np.ndarray:
    """An IDX file, plain or gzipped, mapped from disk with one flat row for each item."""
    path = folder / name
    if not path.is_file():
        packed, path = folder / f"{name}.gz", scratch / name
        if not packed.is_file():
            raise FileNotFoundError(
                f"{packed} is missing. Install dataset-fashion-mnist, or name the folder that "
                "holds the four IDX files with --data."
            )
        try:
            with gzip.open(packed) as source, path.open("wb") as target:
                shutil.copyfileobj(source, target)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise de.errors.InputError(f"{packed} is damaged: {error}") from error

    with path.open("rb") as file:
        magic = file.read(4)
        known = len(magic) == 4 and magic.startswith(UNSIGNED_BYTES)
        shape = [int.from_bytes(file.read(4)) for _ in range(magic[3] if known else 0)]
        offset = file.tell()
    if not shape or path.stat().st_size != offset + math.prod(shape):
        raise de.errors.InputError(f"{folder / name} is not a whole IDX file of bytes.")
    flat = (shape[0], math.prod(shape[1:])) if len(shape) > 1 else (shape[0],)
    return np.memmap(path, np.uint8, "r", offset, flat)


def import_split(folder: Path, split: str, store: Path) -> de.Dataset:
    with tempfile.TemporaryDirectory(dir=store.parent) as scratch:
        images = read_idx(folder, f"{split}-images-idx3-ubyte", Path(scratch))
        labels = read_idx(folder, f"{split}-labels-idx1-ubyte", Path(scratch))
        return de.write_dataset(store, images, labels, overwrite=True)


def run(data: Path, out: Path, hidden: int, family: str) -> None:
    out.mkdir(parents=True, exist_ok=True)
    train = import_split(data, "train", out / "train.zarr")
    test = import_split(data, "t10k", out / "test.zarr")

    start = time.perf_counter()
    if family == "elm":
        model = de.ELMClassifier(hidden, random_state=0)
    else:  # this alpha did best on held-out training images
        model = de.NNKClassifier(alpha=1e-3, n_centers=hidden, random_state=0)
    model.fit(train.X, train.y)
    seconds = time.perf_counter() - start
    model.save(out / "model.elm")

    print(f"Trained {hidden:,} units on {model.n_samples_seen_:,} images in {seconds:.1f} s")
    print(f"Saved {out / 'model.elm'}")
    print(f"Test accuracy: {model.score(test.X, test.y):.4f}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--data", type=Path, default=DEBIAN_FOLDER, help="folder of IDX files")
    parser.add_argument("--out", type=Path, default=Path("fashion"), help="for stores and model")
    parser.add_argument("--model", choices=["elm", "nnk"], default="elm")
    parser.add_argument("--hidden", type=int, default=4096, help="units, or centres")
    parser.add_argument("--memory-limit", default="1GB")
    options = parser.parse_args()
    try:
        with de.config(memory_limit=options.memory_limit):
            run(options.data, options.out, options.hidden, options.model)
    except (de.errors.InputError, OSError) as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
