"""Checks on work that continues across calls: repeated rows, and changed settings.

docs/proofs/groups_and_batches.md has the error rates of the check for repeated rows.
"""

import hashlib
import pickle
from collections.abc import Iterator, Mapping
from typing import Any

import joblib
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import bdtrc

from ltt_sklearn._utils import Array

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


def hash_pool(outputs: Array) -> str:
    """Return a hash of the pool's outputs, in their order."""
    return hashlib.sha256(hash_rows(outputs).astype("<u8").tobytes()).hexdigest()


def no_rows() -> dict[str, Array]:
    """Return the history of a stream that has had no rows."""
    return {"rows": np.empty(0, np.uint64), "runs": np.empty(0, np.uint64)}


def check_new_rows(history: dict[str, Array], rows: Array, method: str) -> Array:
    """Refuse hashed rows that repeat earlier ones beyond chance. Return their runs' hashes."""
    earlier = history["rows"]
    tail = earlier[_block_starts(earlier)[-RUN_LENGTH:][0] :]
    latest = np.concatenate([tail, rows])
    runs = _hash_runs(latest)[len(_block_starts(tail)) // RUN_LENGTH :]  # The tail's is not new.
    # Only the earlier rows that come again matter. The row after them keeps their runs apart.
    comes_again = _may_be_among(earlier, latest)
    earlier_runs = _hash_runs(earlier[comes_again | np.roll(comes_again, 1)])
    if len(earlier) and (
        _has_earlier_run(runs, np.concatenate([earlier_runs, history["runs"]]))
        # Fewer pairs can only lower the p-value, so the first test is a quick screen.
        or all(_has_too_many_split_pairs(each, rows) for each in (earlier[comes_again], earlier))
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


def _may_be_among(hashes: Array, others: Array) -> Array:
    """Mark the hashes that are among the others, and a few more, by their last 16 bits."""
    table = np.zeros(2**16, bool)
    table[others.astype(np.uint16)] = True
    return table.take(hashes.astype(np.uint16))


def _block_starts(rows: Array) -> Array:
    return np.flatnonzero(np.append(True, rows[1:] != rows[:-1]))


def _hash_runs(rows: Array) -> Array:
    """Hash every run of blocks. Equal rows in a row are one block, so ties are not evidence."""
    starts = _block_starts(rows)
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


_FREE_TO_CHANGE = ("ask_size", "on_failure", "batch_size", "n_jobs", "verbose")


def record_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings by their nested names, in a form that later changes cannot reach.

    Functions and unknown objects are kept by reference, which a pickle preserves.
    """
    record: dict[str, Any] = {}
    for name, value in settings.items():
        if name.rpartition("__")[2] not in _FREE_TO_CHANGE:
            record.update(_entries(name, value))
    return record


def changed_setting(record: dict[str, Any], settings: Mapping[str, Any]) -> str | None:
    """Return the nested name of the first setting that differs from its record, if any."""
    for name, value in record_settings(settings).items():
        # A parameter that a later release added has no record.
        if name in record and not _is_same(value, record[name]):
            return name
    return None


def digest(value: Any) -> str | None:
    """Return a hash of any object, or None if it cannot be pickled."""
    try:
        return joblib.hash(value)
    except (pickle.PicklingError, TypeError, AttributeError):
        return None


def _entries(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if hasattr(value, "get_params") and not isinstance(value, type):
        yield name, type(value).__name__
        parameters = value.get_params(deep=False)
        yield from record_settings({f"{name}__{k}": v for k, v in parameters.items()}).items()
        for key, fitted in getattr(value, "__dict__", {}).items():
            if key.endswith("_") and not key.startswith("_"):  # Shows a model that was refitted.
                yield f"{name}__{key}", _by_value(fitted)
    elif isinstance(value, Mapping):
        yield name, sorted(map(str, value))
        for key, member in value.items():
            yield from _entries(f"{name}__{key}", member)
    elif isinstance(value, list | tuple) and not all(map(np.isscalar, value)):
        yield name, len(value)
        for index, member in enumerate(value):
            yield from _entries(f"{name}__{index}", member)
    elif isinstance(value, list | tuple):
        yield name, _by_value(np.array(value))
    else:
        yield name, _by_value(value)


def _by_value(value: Any) -> Any:
    """Replace an array by a hash of its values: it can change in place, and joblib copies it."""
    if not isinstance(value, np.ndarray):
        return value
    if value.dtype.kind in "biuf":
        return hashlib.sha256(value.astype("<f8").tobytes()).hexdigest()
    members = value.ravel().tolist()
    if all(map(np.isscalar, members)):
        return hashlib.sha256(str([*map(str, members)]).encode()).hexdigest()
    return members


def _is_same(new: Any, old: Any) -> bool:
    if isinstance(new, list) and isinstance(old, list):
        return len(new) == len(old) and all(map(_is_same, new, old))
    if np.isscalar(new) and np.isscalar(old):
        return bool(new == old or (new != new and old != old))
    return new is old or (digest(new) is not None and digest(new) == digest(old))
