"""Finding a setting that has changed since work began, also in place or after pickling."""

import hashlib
import pickle
from collections.abc import Iterator, Mapping
from typing import Any

import joblib
import numpy as np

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
