"""Checks on settings, data and plug-ins, and the pieces of their messages."""

import importlib
import inspect
import itertools
import math
import numbers
import warnings
from collections.abc import Iterable
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ltt_sklearn._utils import Array
from ltt_sklearn._utils._containers import as_array, with_nan

_MOST_BULLETS = 20


def check_number(value: Any, name: str, low: float = -np.inf, high: float = np.inf) -> float:
    """Return ``value`` as a float, if it lies strictly between ``low`` and ``high``."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, got {value!r}.")
    # Through its digits, so that float32(0.9) means 0.9 and not 0.89999998.
    number = float(str(value)) if isinstance(value, np.floating) else float(value)
    if not low < number < high:
        is_percent = (low, high) == (0, 1) and 1 < number < 100
        hint = f" For {number:g}%, write {number / 100:g}." if is_percent else ""
        raise ValueError(
            f"{name} must lie strictly between {low:g} and {high:g}, got {number:g}.{hint}"
        )
    return number


def check_share(value: Any, name: str) -> float:
    """Return ``value`` as a float strictly between 0 and 1."""
    return check_number(value, name, 0, 1)


def check_up_to_one(value: Any, name: str) -> float:
    """Return ``value`` as a float in (0, 1]."""
    if check_number(value, name) == 1:
        return 1.0
    return check_share(value, f"{name}, unless it is 1,")


def check_count(value: Any, name: str) -> int:
    """Return ``value`` as a positive int."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 1:
        raise ValueError(f"{name} must be a positive integer, got {value!r}.")
    return int(value)


def check_option(value: Any, name: str, options: tuple[str, ...]) -> str:
    """Return ``value``, if it is one of ``options``."""
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}; got {value!r}.")
    return value


def public_module(cls: type) -> str:
    """Return the public package that one of our classes is imported from."""
    return cls.__module__.partition("._")[0]


def check_plugin(value: Any, name: str, base: type, hint: str = "") -> Any:
    """Return ``value``, if it is an instance of the plug-in class ``base``."""
    if not isinstance(value, base):
        if isinstance(value, type) and issubclass(value, base):
            hint = f"Pass an instance: {value.__name__}(...)."
        raise TypeError(
            f"{name} must be a {base.__name__} from {public_module(base)}, got {value!r}. "
            f"{hint}".strip()
        )
    return value


def check_fitted(estimator: Any) -> None:
    """Do as ``check_is_fitted`` does, without building the tags of an estimator that is fitted."""
    if not estimator.__sklearn_is_fitted__():
        check_is_fitted(estimator)


def check_size(size: int, limit: int, what: str, fix: str) -> None:
    """Refuse work past a stated limit."""
    if size > limit:
        raise ValueError(f"Too many {what}: {size:,}, and the limit is {limit:,}. {fix}")


def check_finite(values: Array, what: str) -> Array:
    """Return ``values``, if none is NaN or infinite."""
    finite = np.isfinite(values)
    if not finite.all():
        bad_rows = np.count_nonzero(~finite.reshape(len(values), -1).all(axis=1))
        raise ValueError(
            f"{what} are NaN or infinite (inf) in {bad_rows} of {len(values)} rows. "
            "Fix those rows, or leave such rows out both here and in production."
        )
    return values


def check_row_by_row(
    what: str, pairs: Iterable[tuple[Array, Array]], rtol: float = 1e-6, hint: str = ""
) -> None:
    """Refuse a function that looks across rows, or is random.

    Each pair holds its values on some rows alone, and on the same rows as part of a larger batch.
    """
    for alone, among_all in pairs:
        slack = 1e-3 * rtol * np.abs(among_all[np.isfinite(among_all)]).max(initial=1)
        if not np.allclose(alone, among_all, rtol, slack, equal_nan=True):
            raise ValueError(
                f"A row's {what} changed with the other rows, or is random. It must depend on that "
                "row alone: fix any scale, rank or quantile in advance, and pass any noise as a "
                f"column.{hint}"
            )


def to_float64(array: Array, problem: str, fix: str = "") -> Array:
    """Convert an array, with NaN for its missing values, or raise an error with this message."""
    try:
        return with_nan(array).astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{problem} ({error}). {fix}".strip()) from error


def as_floats(values: Any, what: str, lowest: bool = False) -> Array:
    """Convert any container of finite numbers to float64; ``lowest`` allows -inf too."""
    array = as_array(values)
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {what} must be real numbers.")
    array = np.atleast_1d(to_float64(array, f"{what} must be numbers"))
    if not (lowest and array.max(initial=0) < np.inf):
        check_finite(np.where(array == -np.inf, 0, array) if lowest else array, what)
    return array


def declared(plugin: Any) -> Any:
    """Return a plug-in's tags, without the claims made for code that a subclass has replaced.

    Proofs rest on those claims, so a parent's must not vouch for a subclass or a mixin.
    """
    tags, cls = plugin.__ltt_tags__(), plugin.__class__
    return tags._without_claims() if _is_stale(cls, tags._claims_are_about) else tags


def is_built_in(plugin: Any) -> bool:
    """Tell whether the plug-in's class is one of this package's."""
    return type(plugin).__module__.startswith("ltt_sklearn.")


@cache
def _is_stale(cls: Any, methods: tuple[str, ...]) -> bool:
    def depth(name: str) -> int:
        return next(index for index, owner in enumerate(cls.__mro__) if name in vars(owner))

    return depth("__ltt_tags__") > min(map(depth, methods))


class PluginTags:
    """Base of the four kinds of tags."""

    _claims_are_about: tuple[str, ...]  # The methods whose behaviour the tags describe.

    def _without_claims(self) -> Any:
        raise NotImplementedError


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


def bullets(items: Iterable[str], count: int, where: str = "") -> list[str]:
    """Return a line for each of the first of ``count`` items, and say ``where`` the others are."""
    lines = [f"  - {item}" for item in itertools.islice(items, _MOST_BULLETS)]
    if count > _MOST_BULLETS:
        lines.append(f"  - and {count - _MOST_BULLETS:,} more{where and ', listed in ' + where}")
    return lines


def round_up(forecast: float) -> int:
    """Round a forecast up to two digits."""
    whole = math.ceil(forecast - 1e-6)
    unit = 10 ** max(len(str(whole)) - 2, 0)
    return -(-whole // unit) * unit


def import_extra(module_name: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the extra that brings it."""
    try:
        return importlib.import_module(module_name)
    except ImportError as error:
        raise ImportError(
            f"This feature needs {module_name.partition('.')[0]}, from the '{extra}' extra of "
            f'ltt_sklearn. In a clone, run: pip install ".[{extra}]"'
        ) from error
