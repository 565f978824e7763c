"""The package's version, and its optional extras."""

import importlib
from types import ModuleType

VERSION = "0.3.0"


def import_extra(module_name: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the extra that brings it."""
    try:
        return importlib.import_module(module_name)
    except ImportError as error:
        raise ImportError(
            f"This feature needs {module_name.partition('.')[0]}, from the '{extra}' extra of "
            f'ltt_sklearn. In a clone, run: pip install ".[{extra}]"'
        ) from error
