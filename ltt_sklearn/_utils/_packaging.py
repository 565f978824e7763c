"""Public import paths, optional extras and the format of saved objects."""

import importlib
import sys
from types import ModuleType
from typing import Any

FORMAT_VERSION = 1


def publish(module_name: str) -> None:
    """Make a public module the home of each name in its ``__all__``.

    Pickles then hold public paths only, so moving a private file breaks no saved model.
    """
    module = sys.modules[module_name]
    for name in module.__all__:
        member = getattr(module, name)
        if any(part.startswith("_") for part in member.__module__.split(".")):
            member.__module__ = module_name


def import_extra(module_name: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the extra that brings it."""
    try:
        return importlib.import_module(module_name)
    except ImportError as error:
        raise ImportError(
            f"This feature needs {module_name.partition('.')[0]}, from the '{extra}' extra of "
            f'ltt_sklearn. In a clone, run: pip install ".[{extra}]"'
        ) from error


class Versioned:
    """Stamp pickles with the format version; a later format migrates in ``__setstate__``."""

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_format_version": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version = state.pop("_format_version")
        if version > FORMAT_VERSION:
            raise ValueError(
                f"This {type(self).__name__} was saved in format {version}, and this release "
                f"of ltt_sklearn reads up to format {FORMAT_VERSION}. Upgrade ltt_sklearn."
            )
        self.__dict__.update(state)
