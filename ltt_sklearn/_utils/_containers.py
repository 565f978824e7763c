"""Rows and columns of any container: arrays, frames, Arrow tables, dicts of arrays and lists."""

import itertools
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from scipy import sparse

from ltt_sklearn._utils import Array

LISTS_NEED = (
    "Lists of different lengths need an LTTCalibrator that is fitted on such lists, with a list "
    "of labels for each row of y."
)


class UnequalRowsError(ValueError):
    """The rows have different lengths, and one array cannot hold them."""


def as_array(values: Any) -> Array:
    """Convert a container to an array, keeping its missing values and its mixed types visible."""
    if type(values) is np.ndarray and values.dtype != object:
        return values
    values = from_tensor(values)
    if sparse.issparse(values):
        return values.toarray()
    if is_dict(values) or _is_arrow(values) or _has_mixed_dtypes(values):
        return _stack_columns(values)
    if isinstance(values, (list, tuple)):
        return _from_list(values)
    if hasattr(getattr(values, "type", None), "index_type"):  # NumPy drops its nulls.
        values = values.cast(values.type.value_type)  # Arrow's dictionary encoding.
    array = np.asarray(unmask(values))
    if array.dtype == object and array.ndim == 1 and len(array) and _is_list(array[0]):
        return _from_list(array.tolist())
    return array


def _has_mixed_dtypes(values: Any) -> bool:
    return hasattr(values, "columns") and len(set(map(str, getattr(values, "dtypes", ())))) > 1


def _stack_columns(table: Any) -> Array:
    count_rows(table, "the table")
    columns = [take_column(table, index) for index in range(len(column_names(table)))]
    kinds = {column.dtype.kind for column in columns}
    if len(kinds) > 1 and (kinds - set("biuf") or any(map(_has_large_values, columns))):
        columns = list(map(_as_objects, columns))
    return np.column_stack(columns)


def _as_objects(column: Array) -> Array:
    if column.dtype.kind in "Mm":  # In nanoseconds, times would become integers.
        column = column.astype(f"{column.dtype.kind}8[us]")
    return column.astype(object)


def _from_list(values: Any) -> Array:
    try:
        array = np.asarray(values)
    except ValueError:
        lengths = enumerate(map(np.size, values))
        _, first = next(lengths)
        odd = (f": row 0 has {first}, and row {k} has {n}" for k, n in lengths if n != first)
        where = next(odd, "")
        message = f"The rows must all have the same number of values{where}. {LISTS_NEED}"
        raise UnequalRowsError(message) from None
    if array.dtype.kind == "f" and _has_large_values(array):
        return np.asarray(values, dtype=object)
    if array.dtype.kind != "U":
        return array
    objects = np.asarray(values, dtype=object)  # NumPy would turn NaN into "nan", and 1 into "1".
    if not all(isinstance(value, str) for value in objects.flat):
        return objects
    if set(map(type, objects.flat)) <= {str, np.str_}:
        return array
    return np.reshape([str.__str__(value) for value in objects.flat], array.shape)  # Enum members.


def _has_large_values(array: Array) -> bool:
    """Tell whether float64 could round some of the values, as it does 64-bit ids."""
    return bool(np.abs(array[np.isfinite(array)], dtype=float).max(initial=0) >= 2**53)


def _is_list(value: Any) -> bool:
    return isinstance(value, (list, np.ndarray))


def unmask(values: Any) -> Any:
    """Fill a masked array's masked entries with NaN or None; other containers stay as they are."""
    if not isinstance(values, np.ma.MaskedArray):
        return values
    if not np.ma.is_masked(values):
        return values.data
    filler: Any = np.nan if values.dtype.kind in "biuf" else None
    return np.where(values.mask, filler, values.data)


def missing(values: Array) -> Array:
    """Mark None, NaN, NaT and pandas' NA."""
    if values.dtype.kind != "O":
        return values != values
    # NA != NA is NA, which has no truth value.
    flags = [value is None or str(value != value) != "False" for value in values.flat]
    return np.array(flags, dtype=bool).reshape(values.shape)


def with_nan(values: Array) -> Array:
    """Write each missing value of an object array as NaN; other arrays stay as they are."""
    return np.where(missing(values), np.nan, values) if values.dtype.kind == "O" else values


def as_rows(values: Any) -> Any:
    """Return a generator's rows as a list, and any other container as it is."""
    return list(values) if isinstance(values, Iterator) else values


def count_rows(data: Any, name: str = "X") -> int:
    """Return the number of rows in any container."""
    if is_dict(data):
        lengths = {count_rows(values, f"{name}[{key!r}]") for key, values in data.items()}
        if len(lengths) > 1:
            raise ValueError(f"The arrays in {name} have different lengths: {sorted(lengths)}.")
        return max(lengths, default=0)
    if hasattr(data, "__array__") and not hasattr(data, "shape"):
        data = np.asarray(data)
    try:
        return data.shape[0] if hasattr(data, "shape") else len(data)
    except (TypeError, IndexError):
        raise TypeError(f"{name} must hold one entry for each row, got {data!r}.") from None


def check_rows(**given: Any) -> int:
    """Return the number of rows, if all that is not None has as many, with no index shuffled."""
    given = {name: values for name, values in given.items() if values is not None}
    (first, n_rows), *others = [(name, count_rows(each, name)) for name, each in given.items()]
    for name, count in others:
        if count != n_rows:
            raise ValueError(
                f"Inconsistent numbers of samples: {first} has {n_rows} rows, and {name} has "
                f"{count}. Their lengths must match."
            )
    indexes = [(name, each.index) for name, each in given.items() if hasattr(each, "iloc")]
    for (first, expected), (name, index) in itertools.combinations(indexes, 2):
        check_index(index, expected, name, first)
    return n_rows


def check_index(index: Any, expected: Any, name: str, other: str) -> None:
    """Refuse a pandas index that holds the ``expected`` labels in another order."""
    if len(index) != len(expected) or index.equals(expected) or np.array_equal(index, expected):
        return
    if set(index) == set(expected):
        raise ValueError(
            f"The index of {name} has the same labels as that of {other}, in another order, and "
            f"rows are matched by position. Put {name} in that order with .loc or .reindex; or, "
            "if the positions are right, pass it as .to_numpy()."
        )


def take_rows(data: Any, rows: Array | slice) -> Any:
    """Select rows by their positions or a slice, keeping the container's type. None stays None."""
    if data is None:
        return None
    if sparse.issparse(data):
        return data.tocsr()[rows]
    if is_dict(data):
        return {key: take_rows(values, rows) for key, values in data.items()}
    if hasattr(data, "iloc"):
        return data.iloc[rows]
    if hasattr(data, "__array__") and not hasattr(data, "shape"):
        data = np.asarray(data)
    if isinstance(rows, slice):
        return data[rows]
    if _is_arrow(data):
        return data.take(rows)
    return data[rows] if hasattr(data, "shape") else [data[row] for row in rows.tolist()]


def column_names(X: Any) -> list[Any]:
    """Return the column names of a frame, a table or a dict; other containers have none."""
    if is_dict(X):
        return list(X)
    return list(X.column_names if _is_arrow(X) else getattr(X, "columns", ()))


def is_dict(data: Any) -> bool:
    """Tell whether the data are a dict of arrays; SciPy's DOK matrices are dicts too."""
    return isinstance(data, Mapping) and not sparse.issparse(data)


def _is_arrow(data: Any) -> bool:
    return hasattr(type(data), "column_names") and hasattr(type(data), "schema")


def take_column(X: Any, key: str | int) -> Array:
    """Return one column of ``X``, by name or by position."""
    names = column_names(X)
    if isinstance(key, str):
        if key not in names:
            raise ValueError(f"X has no column {key!r}; its named columns are {names}.")
        return as_array(X[key])
    if sparse.issparse(X):
        return X.tocsc()[:, [key]].toarray().ravel()
    if hasattr(X, "iloc"):
        return as_array(X.iloc[:, key])
    return as_array(X[names[key]]) if names else as_array(X)[:, key]


def check_columns(fitted: list[Any], X: Any) -> None:
    """Refuse columns that were reordered or replaced since ``fit``.

    Some models ignore the names. Dropping or adding columns is left to the model to refuse.
    """
    given = column_names(X) if len(fitted) > 1 else []
    if not given or given == fitted:
        return
    shared = set(given) & set(fitted)
    is_in_order = [name for name in given if name in shared] == [n for n in fitted if n in shared]
    if len(given) == len(fitted) or not is_in_order:
        raise ValueError(
            f"X has the columns {given[:20]}, and must have the columns that it had at fit, in "
            f"the same order: {fitted[:20]}. The feature names should match."
        )


def join_rows(first: Any, second: Any) -> Any:
    """Return the rows of both, in the first one's kind of container."""
    if sparse.issparse(first):
        return sparse.vstack([first, second], format="csr")
    if is_dict(first):
        return {key: join_rows(values, second[key]) for key, values in first.items()}
    if isinstance(first, (list, tuple)):
        return [*first, *second]
    library = type(first).__module__.partition(".")[0]
    if library in ("pandas", "polars"):
        return sys.modules[library].concat([first, type(first)(second)])
    if _is_arrow(first):
        arrow = sys.modules[library]
        return arrow.concat_tables([arrow.table(first), arrow.table(second)])
    arrays = np.asarray(first), np.asarray(second)
    kinds = {array.dtype.kind for array in arrays}
    # NumPy would turn 1 into "1" beside text.
    return np.concatenate(arrays, dtype=None if len(kinds) == 1 or kinds <= set("biuf") else object)


def from_tensor(value: Any) -> Any:
    """Return a tensor as an array, nested lists of tensors as lists of arrays; else the value."""
    if not _starts_with_tensor(value):
        return value
    if isinstance(value, (list, tuple)):
        return [from_tensor(each) for each in value]
    tensor = value.detach().cpu()
    try:
        return tensor.numpy()
    except TypeError:  # NumPy has no bfloat16 or float8, and float32 holds them exactly.
        return tensor.float().numpy()


def _starts_with_tensor(value: Any) -> bool:
    while isinstance(value, (list, tuple)) and value:
        value = value[0]
    return all(hasattr(type(value), name) for name in ("detach", "cpu", "numpy"))
