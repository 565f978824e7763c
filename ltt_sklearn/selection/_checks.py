"""Checks on the settings and arrays of online selection."""

from typing import Any

import numpy as np

from ltt_sklearn._model._labels import as_target
from ltt_sklearn._utils._typing import Array
from ltt_sklearn._utils._validation import as_floats, check_count, check_number, check_share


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
