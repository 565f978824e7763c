"""Shuffling a batch that is sorted by label, score or decision, and so is not in time order."""

from collections.abc import Iterator

import numpy as np
from scipy.special import gammaln

from ltt_sklearn._core._outcome import Decision, Rows
from ltt_sklearn._utils._repeats import scramble
from ltt_sklearn._utils._typing import Array
from ltt_sklearn.monitoring._reading import UnlabelledRows, hash_live_rows

_LOG_LEVEL = np.log(1e-9)


def shuffle_keys_if_sorted(rows: Rows, decision: Decision, codes: Array | None) -> Array | None:
    """Return a pseudo-random key for each unit of a sorted batch, and None for any other batch."""
    units: Array | slice = slice(None)
    if codes is not None:
        units = np.unique(codes, return_index=True)[1]  # Each group's first row stands for it.
    if not any(_is_sorted(column[units]) for column in _columns(rows, decision)):
        return None
    hashes = hash_live_rows(rows, decision)[units]
    positions = np.arange(len(hashes), dtype=np.uint64)
    return scramble(positions + scramble(hashes + positions).sum())


def _columns(rows: Rows, decision: Decision) -> Iterator[Array]:
    """Yield what a table of live rows might have been sorted by."""
    if not isinstance(rows, UnlabelledRows) and rows.truth.ndim == 1:
        yield rows.truth
    if decision.values.ndim == 1:
        yield decision.values
    if decision.answered is not None:
        yield decision.answered
    if rows.outputs.ndim == 1:
        yield rows.outputs
    elif rows.outputs.ndim == 2 and rows.outputs.size:
        yield rows.outputs[:, -1]
        yield rows.outputs.max(axis=1)


def _is_sorted(values: Array) -> bool:
    """Tell whether the values rise, fall or fill one stretch each, beyond what chance explains."""
    starts = np.flatnonzero(np.append(True, values[1:] != values[:-1]))
    heads = values[starts]
    rises = heads[1:] > heads[:-1]
    if rises.all() or not rises.any():
        log_orders = np.log(2)
    elif 2 * len(heads) <= len(values) and len(np.unique(heads)) == len(heads):
        log_orders = gammaln(len(heads) + 1)
    else:
        return False
    sizes = np.diff(starts, append=len(values))
    return bool(log_orders + gammaln(sizes + 1).sum() - gammaln(len(values) + 1) < _LOG_LEVEL)
