"""Users' group labels, read as codes."""

import datetime
from typing import Any

import numpy as np

from ltt_sklearn._utils._containers import as_array, missing
from ltt_sklearn._utils._typing import Array


def encode_groups(values: Any, name: str) -> tuple[Array, list[Any]]:
    """Return each row's group as a position among the sorted groups, and those groups.

    Tuples, and the rows of a table with several columns, name crossed groups.
    """
    array = _one_a_row(values, name)
    if array.dtype.kind != "O":
        _check_known(missing(array), name)
        distinct, codes = unique_codes(array)
        return codes, _plain(distinct)
    position: dict[Any, int] = {}
    codes = np.array([position.setdefault(label, len(position)) for label in array.tolist()])
    labels = list(position)
    _check_known(np.array([_has_gap(label) for label in labels])[codes], name)
    try:
        order = sorted(range(len(labels)), key=labels.__getitem__)
    except TypeError:
        kinds = sorted({type(label).__name__ for label in labels})
        raise ValueError(
            f"{name} mixes types, such as strings and numbers ({', '.join(kinds)}). Convert all "
            "the groups to one type."
        ) from None
    return np.argsort(order)[codes], [_plain_label(labels[index]) for index in order]


def distinct_groups(values: Any, name: str) -> set[Any]:
    """Return the groups as ``encode_groups`` names them, missing ones included."""
    array = _one_a_row(values, name)
    if array.dtype.kind == "O":
        return {_plain_label(label) for label in set(array.tolist())}
    return set(_plain(np.unique(array)))


def show_group(label: Any) -> str:
    """Write a group's label for people to read."""
    return str(label) if isinstance(label, datetime.date) else repr(label)


def _one_a_row(values: Any, name: str) -> Array:
    array = as_array(values)
    if array.ndim not in (1, 2):
        raise ValueError(f"{name} must give one group a row, got shape {array.shape}.")
    if array.ndim == 1 or array.shape[1] == 1:
        return array.reshape(len(array))
    return np.fromiter(zip(*map(_plain, array.T), strict=True), object, len(array))


def unique_codes(array: Array) -> tuple[Array, Array]:
    """Do what ``np.unique`` does with ``return_inverse``, without a sort for dense integers."""
    if (
        array.dtype.kind != "i"
        or not len(array)
        or int(array.max()) - int(array.min()) > 4 * len(array)
    ):
        return np.unique(array, return_inverse=True)
    offsets = array.astype(np.intp) - array.min()
    is_present = np.bincount(offsets) > 0
    return np.flatnonzero(is_present) + array.min(), (np.cumsum(is_present) - 1)[offsets]


def _has_gap(label: Any) -> bool:
    parts = label if isinstance(label, tuple) else (label,)
    return bool(missing(np.fromiter(parts, object, len(parts))).any())


def _check_known(is_missing: Array, name: str) -> None:
    if is_missing.any():
        raise ValueError(
            f"{name} is missing (NaN or None) in {is_missing.sum()} of {len(is_missing)} rows. "
            "Give every row its group."
        )


def _plain(array: Array) -> list[Any]:
    if array.dtype.kind not in "Mm":
        return array.tolist()
    return [_plain_label(each) for each in array.astype(f"{array.dtype.kind}8[us]").tolist()]


def _plain_label(label: Any) -> Any:
    if isinstance(label, tuple):
        return tuple(map(_plain_label, label))
    if isinstance(label, np.generic):
        return _plain(np.array([label]))[0]
    is_naive = isinstance(label, datetime.datetime) and label == label and label.tzinfo is None
    return label.date() if is_naive and label.time() == datetime.time() else label
