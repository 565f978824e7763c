"""Refusing rows that were passed before. docs/proofs/groups_and_batches.md has the error rates."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import bdtrc

from ltt_sklearn._utils._typing import Array

RUN_LENGTH = 40  # In blocks of equal rows. Each block matches by chance about 1 time in 3 at most.
MEMORY = 4096  # The number of row hashes, and of run hashes, that `remember` keeps.
_SPLIT_PAIRS_LEVEL = 1e-9


def scramble(numbers: Array) -> Array:
    """Hash integers as SplitMix64 does."""
    bits = (numbers.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    return bits


def hash_rows(*arrays: Array) -> Array:
    """Return one hash a row. It reads float32, since a model's last digits vary with the batch."""
    hashes = np.zeros(len(arrays[0]), np.uint64)
    for array in arrays:
        with np.errstate(over="ignore"):
            bits = array.astype(np.float32).reshape(len(array), -1).view(np.uint32)
        hashes = scramble(hashes + _combine(bits))
    return hashes


def no_rows() -> dict[str, Array]:
    """Return the history of a stream that has had no rows."""
    return {"rows": np.empty(0, np.uint64), "runs": np.empty(0, np.uint64)}


def check_new_rows(history: dict[str, Array], rows: Array, method: str) -> Array:
    """Refuse hashed rows that repeat earlier ones beyond chance. Return their runs' hashes."""
    earlier = _hash_runs(history["rows"])
    runs = _hash_runs(np.concatenate([history["rows"], rows]))[len(earlier) :]
    if len(history["rows"]) and (
        _has_earlier_run(runs, np.concatenate([earlier, history["runs"]]))
        or _has_too_many_split_pairs(history["rows"], rows)
    ):
        raise ValueError(
            f"This batch repeats rows from an earlier call of {method}, and counting a row twice "
            "would void the guarantee. The batch was not used. Pass only the rows that are new "
            "since the last call."
        )
    return runs


def remember(history: dict[str, Array], rows: Array, runs: Array) -> dict[str, Array]:
    """Keep the latest rows, and the runs with the smallest hashes: a uniform sample of them all."""
    runs = np.concatenate([history["runs"], runs])
    if len(runs) > MEMORY:
        runs = np.partition(runs, MEMORY)[:MEMORY].copy()
    latest = np.concatenate([history["rows"], rows[-MEMORY:]])[-MEMORY:]
    return {"rows": latest, "runs": runs}


def _combine(table: Array) -> Array:
    """Return one number for each row of a table of integers."""
    factors = scramble(np.arange(table.shape[1])) | np.uint64(1)
    return np.einsum("ij,j->i", table, factors)


def _hash_runs(rows: Array) -> Array:
    """Hash every run of blocks. Equal rows in a row are one block, so ties are not evidence."""
    starts = np.flatnonzero(np.append(True, rows[1:] != rows[:-1]))
    if len(starts) < RUN_LENGTH:
        return rows[:0]
    sizes = np.diff(starts, append=len(rows)).astype(np.uint64)
    return _combine(sliding_window_view(scramble(rows[starts] + sizes), RUN_LENGTH))


def _has_earlier_run(runs: Array, earlier: Array) -> bool:
    """Look for an earlier run. One that recurs within the batch is a pattern, like 0, 1, 0, 1."""
    distinct, counts = np.unique(runs, return_counts=True)
    return bool(np.isin(earlier, distinct[counts == 1]).any())


def _has_too_many_split_pairs(earlier: Array, rows: Array) -> bool:
    """Find repeats in any order, from the rows that occur exactly twice.

    By chance, at most half of those pairs have one earlier row and one new row.
    """
    distinct, counts = np.unique(np.concatenate([earlier, rows]), return_counts=True)
    pairs = distinct[counts == 2]
    n_split = len(np.intersect1d(np.intersect1d(pairs, earlier), rows))
    return n_split > 0 and bool(bdtrc(n_split - 1, len(pairs), 0.5) < _SPLIT_PAIRS_LEVEL)
