"""Pickles that hold only public classes and plain state, and the version of their format."""

import datetime
import importlib
import inspect
from collections import deque
from collections.abc import Iterable
from typing import Any

import numpy as np

from ltt_sklearn._saving._migrations import RETIRED, TAG, Retired, migrate
from ltt_sklearn._utils._validation import public_module

FORMAT_VERSION = 3
_CLASSES: dict[str, type] = {}
_STATE_CLASSES: dict[str, type] = {}
_COLLECTIONS = {"set": set, "frozenset": frozenset, "deque": deque}


def _load_saved(package: str, name: str) -> Any:
    """Return an empty object of one of our classes. Every pickle names this function."""
    importlib.import_module(package)
    if name in _CLASSES:
        return object.__new__(_CLASSES[name])
    if name in RETIRED:
        return Retired(name)
    raise ValueError(f"This release of ltt_sklearn has no {name}. Upgrade ltt_sklearn.")


_load_saved.__module__ = "ltt_sklearn"


class Saved:
    """Base of the public classes that users may pickle. They are saved by name, not by file."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.__module__.startswith("ltt_sklearn."):
            _CLASSES[cls.__name__] = cls

    def __reduce_ex__(self, protocol: Any) -> Any:
        cls = type(self)
        if _CLASSES.get(cls.__name__) is not cls:
            return super().__reduce_ex__(protocol)
        return _load_saved, (public_module(cls), cls.__name__), self.__getstate__()

    def __getstate__(self) -> dict[str, Any]:
        return {**to_plain(vars(self)), "_format_version": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version = state.pop("_format_version", 1)
        if version > FORMAT_VERSION:
            raise ValueError(
                f"This {type(self).__name__} was saved in format {version}, and this release "
                f"of ltt_sklearn reads up to format {FORMAT_VERSION}. Upgrade ltt_sklearn."
            )
        if version < FORMAT_VERSION:
            ours = [cls for cls in type(self).__mro__ if _CLASSES.get(cls.__name__) is cls]
            if hasattr(self, "get_params") and ours[0] is type(self):
                state = _default_arguments(type(self)) | state
            state = migrate([cls.__name__ for cls in ours], state, version)
        vars(self).update(from_plain(state))
        self._after_load()

    def _after_load(self) -> None:
        """Make what is not saved."""

    def __copy__(self) -> Any:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin


def _publish(namespace: dict[str, Any]) -> None:
    """Make a public package the ``__module__`` of the saved classes that it exports.

    skops writes that name in its files and asks users to trust it, so it must not be a private one.
    """
    for name in namespace["__all__"]:
        if name in _CLASSES and "._" in _CLASSES[name].__module__:
            _CLASSES[name].__module__ = namespace["__name__"]


class PlainState:
    """Base of the private classes inside a saved object. Each is saved as a dict of its attributes.

    ``saved_as`` and the attributes' names are part of the format; the class's own name is not.
    """

    _saved_as: str

    def __init_subclass__(cls, saved_as: str = "", **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if saved_as:
            cls._saved_as = saved_as
            _STATE_CLASSES[saved_as] = cls


def to_plain(value: Any) -> Any:
    """Return a value as dicts with text keys, lists, arrays, public objects and the user's own."""
    cls = type(value)
    if isinstance(value, PlainState):
        return {TAG: value._saved_as, **to_plain(vars(value))}
    if cls in (list, tuple):
        return cls(map(to_plain, value))
    if cls is dict and all(type(key) is str for key in value):
        return {key: to_plain(member) for key, member in value.items()}
    if cls is dict:
        return {TAG: "dict", "keys": _plain_labels(value), "values": to_plain(list(value.values()))}
    if cls in _COLLECTIONS.values():
        return {TAG: cls.__name__, "values": _plain_labels(value)}
    if cls is np.ndarray and value.dtype == object and value.ndim == 1:
        return {TAG: "object_array", "values": _plain_labels(value.tolist())}
    if isinstance(value, datetime.datetime) and getattr(value, "nanosecond", None) == 0:
        return value.to_pydatetime()  # type: ignore[attr-defined]  # skops cannot load a Timestamp.
    return value


def _plain_labels(labels: Iterable[Any]) -> list[Any]:
    if set(map(type, labels)) <= {str, int, float, bool}:  # There may be millions.
        return list(labels)
    return [to_plain(label) for label in labels]


def from_plain(value: Any) -> Any:
    """Undo :func:`to_plain`."""
    if type(value) in (list, tuple):
        return type(value)(map(from_plain, value))
    if type(value) not in (dict, Retired):
        return value
    state = {key: from_plain(member) for key, member in value.items()}
    tag = state.pop(TAG, None)
    if tag is None:
        return state
    if tag == "dict":
        return dict(zip(state["keys"], state["values"], strict=True))
    if tag == "object_array":
        return np.fromiter(state["values"], object, len(state["values"]))
    if tag in _COLLECTIONS:
        return _COLLECTIONS[tag](state["values"])
    restored: Any = object.__new__(_STATE_CLASSES[tag])
    vars(restored).update(state)
    return restored


def _default_arguments(cls: type) -> dict[str, Any]:
    """Return the constructor's defaults, for the arguments that were added since."""
    parameters = inspect.signature(cls).parameters.values()
    return {each.name: each.default for each in parameters if each.default is not each.empty}
