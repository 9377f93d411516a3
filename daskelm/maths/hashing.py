"""Randomness that is a function of a row's number or values, so that no chunking can change it."""

from typing import Any

import numpy as np

from daskelm.maths.jit import inlined, kernel, twin_of

_FEISTEL_ROUNDS = 8


def hash_integers(values: np.ndarray, seed: int) -> np.ndarray:
    """Return a random 63-bit number for each integer, the same wherever that integer comes."""
    return _hash_integers(values.astype(np.uint64), np.uint64(seed % 2**64))


def uniform_from_hash(values: np.ndarray, seed: int) -> np.ndarray:
    """Return a random float in [0, 1) for each integer, made from `hash_integers`."""
    return (hash_integers(values, seed) >> 10) * 2.0**-53


def hash_rows(X: np.ndarray, seed: int) -> np.ndarray:
    """Return a random 63-bit number for each row of floats, the same for rows that are equal."""
    return _hash_rows(X, np.uint64(seed % 2**64))


def permute_indices(
    index: np.ndarray, size: np.ndarray | int, seed: np.ndarray | int
) -> np.ndarray:
    """Return where each index goes in a random permutation of range(size), never held whole.

    The permutation is a Feistel network on the fewest bits that hold `size`. A result that is out
    of range goes through it again, which keeps it a permutation.
    """
    seed = seed % 2**64 if isinstance(seed, int) else seed
    sizes, seeds = (np.full(len(index), value, np.uint64) for value in (size, seed))
    return _permute(index.astype(np.uint64), sizes, seeds)


@inlined
def _mix(x: Any) -> Any:
    """Scramble 64 bits with the finaliser of SplitMix64 (Steele, Lea and Flood, 2014)."""
    x = x + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def _hash_integers_in_numpy(values: np.ndarray, seed: np.uint64) -> np.ndarray:
    return (_mix(_mix(values) ^ _mix(seed)) >> np.uint64(1)).astype(np.int64)


@twin_of(_hash_integers_in_numpy)
def _hash_integers(values: np.ndarray, seed: np.uint64) -> np.ndarray:
    out = np.empty(len(values), np.int64)
    key = _mix(seed)
    for i in range(len(values)):
        out[i] = _mix(_mix(values[i]) ^ key) >> np.uint64(1)
    return out


@kernel
def _hash_rows(X: np.ndarray, seed: np.uint64) -> np.ndarray:
    out = np.empty(len(X), np.int64)
    salts = _hash_integers(np.arange(X.shape[1]).view(np.uint64), seed)
    for i in range(len(X)):
        total = np.uint64(0)
        for j in range(len(salts)):
            bits = np.float64(X[i, j] + 0.0).view(np.uint64)  # adding 0 makes -0 into 0
            total += _mix(bits ^ np.uint64(salts[j]))
        out[i] = _mix(total) >> np.uint64(1)
    return out


@kernel
def _permute(index: np.ndarray, sizes: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """Put each index through the Feistel network of its size and seed, until it is in range."""
    out = np.empty(len(index), np.int64)
    one = np.uint64(1)
    for i in range(len(index)):
        half_bits = np.uint64(2)
        while one << (half_bits + half_bits) < sizes[i]:
            half_bits += one
        x = index[i]
        mask = (one << half_bits) - one
        while index[i] < sizes[i]:  # an index out of range might never come back
            left, right, key = x >> half_bits, x & mask, seeds[i]
            for _ in range(_FEISTEL_ROUNDS):
                key = _mix(key)
                left, right = right, left ^ (_mix(right ^ key) & mask)
            x = (left << half_bits) | right
            if x < sizes[i]:
                break
        out[i] = x
    return out
