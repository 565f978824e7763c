"""Pickles that survive a move of the source files, and the version of their format."""

import importlib
import inspect
from typing import Any

FORMAT_VERSION = 3
_CLASSES: dict[str, type] = {}


def public_module(cls: type) -> str:
    """Return the public package that one of our classes is imported from."""
    return cls.__module__.partition("._")[0]


def _load_saved(package: str, name: str) -> Any:
    """Return an empty object of one of our classes. Every pickle names this function."""
    importlib.import_module(package)
    if name not in _CLASSES:
        raise ValueError(f"This release of ltt_sklearn has no {name}. Upgrade ltt_sklearn.")
    return object.__new__(_CLASSES[name])


_load_saved.__module__ = "ltt_sklearn"


class Saved:
    """Base of all that users may pickle. A class is saved by its name, and not by its file.

    A subclass whose state changed between formats overrides ``_from_format_<n>``.
    """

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
        return {**self.__dict__, "_format_version": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version = state.pop("_format_version", 1)
        if version > FORMAT_VERSION:
            raise ValueError(
                f"This {type(self).__name__} was saved in format {version}, and this release "
                f"of ltt_sklearn reads up to format {FORMAT_VERSION}. Upgrade ltt_sklearn."
            )
        self.__dict__.update(state)
        if (
            version < FORMAT_VERSION
            and hasattr(self, "get_params")
            and type(self).__name__ in _CLASSES
        ):
            self._add_new_parameters()
        if version < 2:
            self._from_format_1()
        if version < 3:
            self._from_format_2()

    def _add_new_parameters(self) -> None:
        for name, parameter in inspect.signature(type(self)).parameters.items():
            if parameter.default is not parameter.empty:
                self.__dict__.setdefault(name, parameter.default)

    def _from_format_1(self) -> None:
        """Bring the state of format 1 to format 2."""

    def _from_format_2(self) -> None:
        """Bring the state of format 2 to format 3."""
