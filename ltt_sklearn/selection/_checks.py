"""Checks on the settings and arrays of online selection."""

from typing import Any

import numpy as np
from scipy.special import gammaln

from ltt_sklearn._inputs._labels import as_target
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._validation import as_floats, check_count, check_number, check_share
from ltt_sklearn.selection._state import Arrivals

_ORDERS_BEYOND_CHANCE = 1e9  # Rows with this many distinct orders are not sorted by luck.
_PICKS_TO_JUDGE, _CLEARLY = 30, 4.0  # In distinct rows, and in standard errors.


def check_quota(n_select: Any) -> int | None:
    """Return ``n_select``, where None means that the stream never stops."""
    return None if n_select is None else check_count(n_select, "n_select")


def check_up_to_one(value: Any, name: str) -> float:
    """Return ``value`` as a float in (0, 1]."""
    return 1.0 if check_number(value, name) == 1 else check_share(value, f"{name}, unless it is 1,")


def as_column(values: Any, name: str, n_rows: int | None = None) -> Array:
    """Return one finite number a row; given ``n_rows``, a single number serves for all."""
    if n_rows is not None and np.ndim(values) == 0:
        return np.full(n_rows, check_number(values, name))
    column = as_floats(values, f"The values of {name}")
    if column.shape[1:] not in ((), (1,)) or n_rows not in (None, len(column)):
        rows = "row" if n_rows is None else f"of {n_rows} rows"
        raise ValueError(f"{name} must hold one number for each {rows}, got shape {column.shape}.")
    return column.ravel()


def as_mask(values: Any, name: str, hint: str) -> Array:
    """Return one boolean a row, from booleans or from 0 and 1."""
    array = as_target(values)
    if array.ndim != 1 or array.dtype.kind not in "biuf" or not np.isin(array, (0, 1)).all():
        raise ValueError(f"{name} must hold one boolean for each row, {hint}.")
    return array.astype(bool)


def as_features(features: Any, n_rows: int) -> Array:
    """Return a finite matrix with ``n_rows`` rows."""
    matrix = as_floats(features, "The features")
    if matrix.ndim > 2 or len(matrix) != n_rows:
        raise ValueError(f"features must have shape ({n_rows}, n_features), got {matrix.shape}.")
    return matrix if matrix.ndim == 2 else matrix[:, None]


def check_not_sorted(scores: Array) -> None:
    """Refuse rows that are sorted by score, unless ties or chance could explain their order."""
    steps = np.diff(scores)
    if (steps > 0).any() and (steps < 0).any():
        return
    ties = np.unique(scores, return_counts=True)[1]
    log_orders = gammaln(len(scores) + 1) - gammaln(ties + 1).sum()
    if log_orders > np.log(_ORDERS_BEYOND_CHANCE):
        raise ValueError(
            f"These {len(scores):,} rows are sorted by score. Under an n_select or a similarity, "
            "the certificate covers only rows in their natural order. Pass them in the order in "
            "which they arrived, or shuffle them."
        )


def check_trial_picks(picks: Array, rows: Arrivals, realized_cost: Array, level: float) -> None:
    """Refuse a rule whose picks among the labelled rows clearly cost more than ``level``."""
    picked, weights = np.unique(picks[picks < len(realized_cost)], return_counts=True)
    if len(picked) < _PICKS_TO_JUDGE:
        return
    shares, costs = weights / weights.sum(), realized_cost[picked]
    mean, error = shares @ costs, np.linalg.norm(shares * (costs - rows.cost[picked]))
    if mean > level + _CLEARLY * error:
        raise ValueError(
            f"In trial streams of the calibration rows, the picks have a mean cost (by default, a "
            f"false share) of {mean:.3g}, clearly above {level:.3g}. The Similarity favours "
            "unusual rows, and the model's scores are too hopeful for those. Train the model on "
            "the Similarity's features too, loosen the Similarity, or set delta. Then fit on "
            "fresh calibration rows."
        )
