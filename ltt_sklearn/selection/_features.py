"""The space in which similarity is measured: from X, in any container, to a float matrix."""

from typing import Any, TypedDict

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from ltt_sklearn._utils import Array
from ltt_sklearn._utils._containers import as_array, column_names, missing
from ltt_sklearn._utils._validation import check_finite, check_size

MAX_FEATURE_CELLS = 2 * 10**8
# Text and sparse features are made dense. Past both limits, the kernel would take minutes.
_MANY_COLUMNS, _MANY_CELLS = 1000, 10**7


class Space(TypedDict):
    """How to get standardised features from X, as plain data beside the user's own objects."""

    source: Any  # A fitted transformer, a function, columns, or None for all of X.
    n_columns: int
    names: list[Any]  # Of the columns, if they came in a DataFrame.
    categories: dict[int, Array]  # For each text column; it is one-hot encoded.
    allows_missing: bool
    mean: Array
    centre: Array
    scale: Array


def split_pipeline(model: Any) -> tuple[Any, Any] | None:
    """Return the preprocessing and the last step, if the model is or wraps a Pipeline."""
    if isinstance(model, FrozenEstimator):
        return split_pipeline(model.estimator)
    if hasattr(model, "best_estimator_"):
        return split_pipeline(model.best_estimator_)
    return (model[:-1], model[-1]) if isinstance(model, Pipeline) and len(model) > 1 else None


def is_plain_pipeline(model: Any) -> bool:
    """Tell whether the model's outputs are surely those of its last step, unchanged."""
    return type(model.estimator if type(model) is FrozenEstimator else model) is Pipeline


def is_numeric(X: Any) -> bool:
    """Tell whether X is a table of numbers with none missing."""
    values = X.tocsr().data if sparse.issparse(X) else as_array(X)
    if values.dtype.kind == "O":
        if not all(isinstance(value, (int, float, np.number, np.bool_)) for value in values.flat):
            return False
        values = values.astype(np.float64)
    return values.dtype.kind in "biuf" and bool(np.isfinite(values).all())


def fit_source(features: Any, X: Any, y: Array) -> Any:
    """Return the ``features`` setting ready to apply; a transformer is cloned and fitted."""
    if hasattr(features, "transform") and hasattr(features, "fit"):
        return clone(features).fit(X, y)
    if features is None or callable(features) or isinstance(features, slice):
        return features
    if np.ndim(features) > 1 or not np.size(features):
        raise ValueError(
            "features must be columns of X, a transformer or a function of X, and not the data "
            f"itself; got shape {np.shape(features)}."
        )
    return np.atleast_1d(features).tolist()


def apply_source(source: Any, X: Any) -> Any:
    """Return the raw features of X."""
    if source is None:
        return X
    if hasattr(source, "transform"):
        return source.transform(X)
    if callable(source):
        return source(X)
    return _take_columns(X, source)


def other_columns(X: Any, column: str | int) -> list[Any]:
    """Return the columns of X but one: by name if it is a name, and otherwise by position."""
    names = column_names(X)
    if isinstance(column, str):
        others = [name for name in names if name != column]
    else:
        others = np.delete(np.arange(len(names) or np.shape(X)[1]), column).tolist()
    if not others:
        raise ValueError(
            f"X has no column beside the score, {column!r}, to measure the similarity on. Add "
            "the features to X as further columns."
        )
    return others


def _take_columns(X: Any, columns: list[Any] | slice) -> Any:
    """Return some columns, by names, positions or a mask; a slice of names includes its end."""
    names = column_names(X)
    table = X if names else X.tocsr() if sparse.issparse(X) else _as_table(X)
    place = {name: j for j, name in enumerate(names)}
    try:
        key: Any = columns
        if isinstance(key, slice):
            start = place[key.start] if isinstance(key.start, str) else key.start
            stop = place[key.stop] + 1 if isinstance(key.stop, str) else key.stop
            key = slice(start, stop, key.step)
        elif any(isinstance(name, str) for name in key):
            key = [place[name] for name in key]
        positions = np.arange(len(names) or table.shape[1])[key]
    except (KeyError, IndexError, TypeError) as error:
        held = f"the columns {names[:20]}" if names else f"{table.shape[1]} unnamed columns"
        raise ValueError(
            f"X does not have the columns features={columns!r}. It has {held}."
        ) from error
    if hasattr(X, "iloc") and names:
        return X.iloc[:, positions]
    return {names[j]: X[names[j]] for j in positions} if names else table[:, positions]


def fit_space(
    source: Any, raw: Any, rows: Array | slice, standardize: bool, allows_missing: bool
) -> Space:
    """Learn the categories, means and scales of the raw calibration features in ``rows``."""
    if sparse.issparse(raw):
        _check_width(raw.shape[0], raw.shape[1], "The sparse features (such as encoded text) have")
    table = _as_table(raw)
    categories = {
        j: np.unique(column[~missing(column)].astype(str))
        for j, column in enumerate(table[rows].T if table.dtype.kind in "OU" else ())
        if any(isinstance(value, str) for value in column)
    }
    if categories:
        names, widest = column_names(raw), max(categories, key=lambda j: len(categories[j]))
        name = names[widest] if names else widest
        subject = f"Text column {name!r} has {len(categories[widest]):,} values, so the text takes"
        _check_width(len(table), sum(map(len, categories.values())), subject)
    matrix = _as_numbers(table, categories)
    is_known = ~np.isnan(matrix)
    check_finite(np.where(is_known, matrix, 0), "The features for the similarity")
    matrix, counts = matrix[rows], np.maximum(is_known[rows].sum(axis=0), 1)
    mean = np.nansum(matrix, axis=0) / counts
    spread = np.sqrt(np.nansum((matrix - mean) ** 2, axis=0) / counts)
    varies = spread > counts * np.finfo(float).eps * np.abs(mean)
    return Space(
        source=source,
        n_columns=table.shape[1],
        names=column_names(raw),
        categories=categories,
        allows_missing=allows_missing or not is_known.all(),
        mean=mean,
        centre=mean if standardize else np.zeros_like(mean),
        scale=np.where(varies & standardize, spread, 1.0),
    )


def embed(space: Space, raw: Any, n_rows: int) -> Array:
    """Return the standardised matrix of some raw features; named columns are matched by name."""
    names, given = space["names"], column_names(raw)
    if names and given and given != names:
        if absent := [name for name in names if name not in given]:
            raise ValueError(f"The similarity needs the columns {absent[:20]}, as at fit.")
        raw = apply_source(names, raw)
    table = _as_table(raw)
    if table.shape != (n_rows, space["n_columns"]):
        raise ValueError(
            f"The features for the similarity have shape {table.shape}, but {n_rows} rows of "
            f"{space['n_columns']} columns were expected."
        )
    matrix = _as_numbers(table, space["categories"])
    if space["allows_missing"]:
        matrix = np.where(np.isnan(matrix), space["mean"], matrix)
    check_finite(matrix, "The features for the similarity")
    matrix = np.subtract(matrix, space["centre"], order="C")
    return np.divide(matrix, space["scale"], out=matrix)


def _check_width(n_rows: int, n_columns: int, subject: str) -> None:
    if n_columns > _MANY_COLUMNS and n_rows * n_columns > _MANY_CELLS:
        limit = max(_MANY_COLUMNS, _MANY_CELLS // n_rows)
        raise ValueError(
            f"{subject} {n_columns:,} columns, and the limit is {limit:,} for a similarity on "
            f"{n_rows:,} rows. In Similarity(features=...), leave out identifiers, or give a "
            "transformer with fewer columns, such as OneHotEncoder(max_categories=50) for "
            "categories or TruncatedSVD(20) for sparse input."
        )


def _check_cells(n_rows: int, n_columns: int) -> None:
    fix = "Give Similarity fewer features, such as features=TruncatedSVD(20), or send fewer rows."
    check_size(n_rows * n_columns, MAX_FEATURE_CELLS, "rows times similarity features", fix)


def _as_table(raw: Any) -> Array:
    if sparse.issparse(raw):
        _check_cells(*raw.shape)
        return raw.toarray()
    table = as_array(raw)
    return table.reshape(len(table), -1)


def _as_numbers(table: Array, categories: dict[int, Array]) -> Array:
    """Return the numeric columns, NaN where missing, and then the one-hot text columns."""
    _check_cells(len(table), table.shape[1] + sum(map(len, categories.values())))
    numbers = np.delete(table, list(categories), axis=1) if categories else table
    if numbers.dtype.kind == "O":
        numbers = np.where(missing(numbers), np.nan, numbers)
    try:
        numbers = numbers.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"The similarity is measured on numbers and text ({error}). Say what to measure it "
            "on with Similarity(features=...): columns, a transformer or a function."
        ) from error
    flags = [_one_hot(table[:, j].astype(str), known) for j, known in categories.items()]
    return np.hstack([numbers, *flags]) if flags else numbers


def _one_hot(values: Array, known: Array) -> Array:
    """Flag each value among the sorted ``known`` ones; an unknown value gets no flag."""
    places = np.searchsorted(known, values).clip(max=len(known) - 1)
    flags = np.zeros((len(values), len(known)), bool)
    flags[np.arange(len(values)), places] = known[places] == values
    return flags
