"""Warnings that point at the user's line."""

import inspect
import warnings


def warn_user(message: str, category: type[Warning]) -> None:
    """Warn at the first line outside this package."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("ltt_sklearn."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
