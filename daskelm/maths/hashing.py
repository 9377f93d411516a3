"""Randomness that is a function of a row's number or values, so that no chunking can change it."""

import numpy as np

from daskelm.maths.jit import kernel

_ROUNDS = 8


def hash_integers(values: np.ndarray, seed: int) -> np.ndarray:
    """A random 63-bit number for each whole number, the same wherever that number comes."""
    return _scramble(values.astype(np.uint64), np.uint64(seed % 2**64))


def uniform_from_hash(values: np.ndarray, seed: int) -> np.ndarray:
    """As `hash_integers`, in [0, 1)."""
    return (hash_integers(values, seed) >> 10) * 2.0**-53


def hash_rows(X: np.ndarray, seed: int) -> np.ndarray:
    """A random 63-bit number for each row of floats, the same for rows that are equal."""
    return _key_rows(X, np.uint64(seed % 2**64))


def permute_indices(
    index: np.ndarray, size: np.ndarray | int, seed: np.ndarray | int
) -> np.ndarray:
    """Where each index goes in a random permutation of range(size), which is never held whole.

    The permutation is a Feistel network on the fewest bits that hold `size`. A result that is
    out of range goes through it again, which keeps it a permutation.
    """
    seed = seed % 2**64 if isinstance(seed, int) else seed
    sizes, seeds = (np.full(len(index), value, np.uint64) for value in (size, seed))
    return _permute(index.astype(np.uint64), sizes, seeds)


@kernel
def _mix(x: np.uint64) -> np.uint64:
    """The finaliser of SplitMix64 (Steele, Lea and Flood, 2014)."""
    x += np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


@kernel
def _scramble(values: np.ndarray, seed: np.uint64) -> np.ndarray:
    out, key = np.empty(len(values), np.int64), _mix(seed)
    for i in range(len(values)):
        out[i] = _mix(_mix(values[i]) ^ key) >> np.uint64(1)
    return out


@kernel
def _key_rows(X: np.ndarray, seed: np.uint64) -> np.ndarray:
    out, salts = np.empty(len(X), np.int64), _scramble(np.arange(X.shape[1]).view(np.uint64), seed)
    for i in range(len(X)):
        total = np.uint64(0)
        for j in range(len(salts)):
            bits = np.float64(X[i, j] + 0.0).view(np.uint64)  # adding 0 makes -0 into 0
            total += _mix(bits ^ np.uint64(salts[j]))
        out[i] = _mix(total) >> np.uint64(1)
    return out


@kernel
def _permute(index: np.ndarray, sizes: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    out, one = np.empty(len(index), np.int64), np.uint64(1)
    for i in range(len(index)):
        half = np.uint64(2)
        while one << (half + half) < sizes[i]:
            half += one
        x, mask = index[i], (one << half) - one
        while index[i] < sizes[i]:  # an index out of range might never come back
            left, right, key = x >> half, x & mask, seeds[i]
            for _ in range(_ROUNDS):
                key = _mix(key)
                left, right = right, left ^ (_mix(right ^ key) & mask)
            x = (left << half) | right
            if x < sizes[i]:
                break
        out[i] = x
    return out
