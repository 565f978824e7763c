"""Pieces of messages, and warnings that point at the user's line."""

import inspect
import math
import warnings


def warn_user(message: str, category: type[Warning]) -> None:
    """Warn at the first line outside this package."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("ltt_sklearn."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def counted(count: int, noun: str) -> str:
    """Write a count with its noun, as in "1 row" and "1,000 rows"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(items: list[str], most: int) -> str:
    """Join at most ``most`` items, and count the others."""
    more = [f"and {len(items) - most:,} more"] if len(items) > most else []
    return "; ".join([*items[:most], *more])


def round_up(forecast: float) -> int:
    """Round a forecast up to two digits."""
    whole = math.ceil(forecast - 1e-6)
    unit = 10 ** max(len(str(whole)) - 2, 0)
    return -(-whole // unit) * unit
