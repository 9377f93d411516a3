"""The kernels, written out from their formulas, and the UCI tables of the reference results."""

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from tests.helpers import SHARED


def equation_4(X, Y, sigmas=1.0):
    A, B = (np.c_[np.ones(len(Z)), Z] * sigmas for Z in (X, Y))
    a, b = (1 + 2 * np.sum(Z**2, axis=1) for Z in (A, B))
    return 2 / np.pi * np.arcsin(2 * A @ B.T / np.sqrt(np.outer(a, b)))


def gaussian(X, Y, sigma):
    return np.exp(-(sigma**2) / 2 * cdist(X, Y, "sqeuclidean"))


def arccos(X, Y, sigma):
    A, B = (np.c_[np.ones(len(Z)), Z] * sigma for Z in (X, Y))
    lengths = np.outer(*(np.linalg.norm(Z, axis=1) for Z in (A, B)))
    angle = np.arccos(np.clip(A @ B.T / lengths, -1, 1))
    return lengths * (np.sin(angle) + (np.pi - angle) * np.cos(angle)) / np.pi


ORACLES = {"nnk": equation_4, "gaussian": gaussian, "arccos": arccos}


def standard(X):
    return (X - X.mean(axis=0)) / X.std(axis=0)


def uci(name):
    def read(file, **options):
        return pd.read_csv(SHARED / "uci" / file, header=None, **options)

    if name == "arcene":
        X, y = (
            np.vstack([read(f"arcene_{part}.{kind}.gz", sep=r"\s+") for part in ("train", "valid")])
            for kind in ("data", "labels")
        )
        return X, y.ravel()
    file, target = {
        "wdbc": ("wdbc.data.gz", 1),
        "pima": ("pima-indians-diabetes.csv.gz", 8),
        "tic-tac-toe": ("tic-tac-toe.data.gz", 9),
        "votes": ("house-votes-84.data.gz", 0),
    }[name]
    table = read(file)
    y = table.pop(target).to_numpy()
    if name == "votes":
        return ((table == "y") * 1.0 - (table == "n")).to_numpy(), y
    return pd.get_dummies(table.iloc[:, int(name == "wdbc") :]).to_numpy(float), y
