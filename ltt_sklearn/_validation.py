"""Checks on settings and data, and access to rows and columns of any container."""

import numbers
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import _safe_indexing, check_random_state

from ltt_sklearn._typing import Array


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


def check_plugin(value: Any, name: str, base: type, hint: str = "") -> Any:
    """Return ``value``, if it is an instance of the plug-in class ``base``."""
    if not isinstance(value, base):
        if isinstance(value, type) and issubclass(value, base):
            hint = f"Pass an instance: {value.__name__}(...)."
        raise TypeError(
            f"{name} must be a {base.__name__} from {base.__module__}, got {value!r}. "
            f"{hint}".strip()
        )
    return value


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
            "Fix those rows, or drop them both now and in production."
        )
    return values


def as_floats(values: Any, what: str) -> Array:
    """Convert any container of finite numbers to float64."""
    array = np.asarray(values.toarray() if sparse.issparse(values) else values)
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {what} must be real numbers.")
    if array.dtype.kind == "O":
        array = np.where(missing(array), np.nan, array)
    try:
        array = array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{what} must be numbers: {error}") from error
    return check_finite(np.atleast_1d(array), what)


def missing(values: Array) -> Array:
    """Mark None, NaN, NaT and pandas' NA."""
    if values.dtype.kind != "O":
        return values != values
    # NA != NA is NA, which has no truth value.
    flags = [value is None or str(value != value) != "False" for value in values.flat]
    return np.array(flags, dtype=bool).reshape(values.shape)


def draw_seed(random_state: Any) -> int:
    """Turn a scikit-learn ``random_state`` into one integer."""
    return int(check_random_state(random_state).randint(2**31 - 1))


def count_rows(data: Any, name: str = "X") -> int:
    """Return the number of rows in any container."""
    if hasattr(data, "__array__") and not hasattr(data, "shape"):
        data = np.asarray(data)
    try:
        return data.shape[0] if hasattr(data, "shape") else len(data)
    except (TypeError, IndexError):
        raise TypeError(f"{name} must hold one entry for each row, got {data!r}.") from None


def check_rows(X: Any, **others: Any) -> int:
    """Return the number of rows of ``X``, if there are any and all ``others`` have as many."""
    n_rows = count_rows(X)
    for name, values in others.items():
        if count_rows(values, name) != n_rows:
            raise ValueError(
                f"Inconsistent numbers of samples: X has {n_rows} rows, and {name} has "
                f"{count_rows(values)}. Their lengths must match."
            )
    if n_rows == 0:
        raise ValueError("X is empty: it has 0 rows, and at least one sample is needed.")
    return n_rows


def take_rows(data: Any, rows: Array | slice) -> Any:
    """Select rows by position, keeping the container's type."""
    if sparse.issparse(data):
        return data.tocsr()[rows]
    if hasattr(data, "__array__") and not hasattr(data, "shape"):
        data = np.asarray(data)
    return _safe_indexing(data, rows)


def column_names(X: Any) -> list[Any]:
    """Return the column names of a DataFrame; other containers have none."""
    return list(getattr(X, "columns", ()))


def take_column(X: Any, key: str | int) -> Array:
    """Return one column of ``X``, by name or by position."""
    if isinstance(key, str):
        if key not in column_names(X):
            raise ValueError(f"X has no column {key!r}; its named columns are {column_names(X)}.")
        return np.asarray(X[key])
    if sparse.issparse(X):
        return X.tocsc()[:, [key]].toarray().ravel()
    return np.asarray(_safe_indexing(X if hasattr(X, "shape") else np.asarray(X), key, axis=1))
