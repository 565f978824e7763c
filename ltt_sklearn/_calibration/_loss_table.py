"""Reading a user's table of losses, with the names of its columns."""

from typing import Any

import numpy as np

from ltt_sklearn._utils import Array
from ltt_sklearn._utils._containers import as_array, column_names, from_tensor, is_dict, missing


def read_table(losses: Any, mask: Any) -> tuple[Array, Array, list[Any]]:
    """Return the losses and the entries that count, in three dimensions, and any names."""
    table, names = _numbers_and_names(losses, "losses")
    if table.ndim not in (2, 3) or not table.size:
        raise ValueError(
            "losses must be a non-empty table of rows by settings (by risks), got shape "
            f"{table.shape}."
        )
    counted, own = (np.ones(len(table)), []) if mask is None else _numbers_and_names(mask, "mask")
    if counted.shape != table.shape[: max(counted.ndim, 1)] or not np.isin(counted, (0, 1)).all():
        raise ValueError(
            f"mask must be boolean, with the shape of losses {table.shape} or its first "
            f"dimensions; got shape {counted.shape}."
        )
    if own != names and set(own) == set(names):
        counted = counted[:, [own.index(name) for name in names]]
    table = np.atleast_3d(table)
    counted = counted.astype(bool).reshape(counted.shape + (1,) * (3 - counted.ndim))
    return table, np.broadcast_to(counted, table.shape), names


def read_objective(objective: Any, names: list[Any], n_settings: int) -> Array:
    """Return one number for each setting; a dict, or a Series that has the names, goes by name."""
    keys = list(objective.keys()) if hasattr(objective, "keys") else []
    by_name = names or list(range(n_settings))
    if is_dict(objective) or (names and keys and keys != list(range(len(keys)))):
        if lacking := [name for name in by_name if name not in keys]:
            raise ValueError(f"objective has no value for {lacking[:10]}. Give one to each column.")
        objective = objective if keys == by_name else [objective[name] for name in by_name]
    values = np.asarray(list(objective.values()) if is_dict(objective) else from_tensor(objective))
    if values.shape != (n_settings,):
        raise ValueError(f"objective must have one value for each of the {n_settings} settings.")
    return values.astype(np.float64)


def _numbers_and_names(table: Any, what: str) -> tuple[Array, list[Any]]:
    is_listed = isinstance(table, (list, tuple)) and table and hasattr(table[0], "columns")
    if is_listed:  # A frame for each risk.
        parts, names = zip(*(_numbers_and_names(each, what) for each in table), strict=True)
        if any(own != names[0] for own in names) or len({part.shape for part in parts}) > 1:
            raise ValueError(f"The frames in {what} must have the same rows and the same columns.")
        return np.stack(parts, axis=-1), names[0]
    array = as_array(from_tensor(table))
    if array.dtype.kind == "O":
        array = np.where(missing(array), np.nan, array)
    try:
        return array.astype(np.float64, copy=False), column_names(table)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{what} must hold numbers alone ({error}). Drop any column of text or identifiers."
        ) from error
