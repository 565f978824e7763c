"""The similarity constraint: its kernel, its bound and the features it is measured on."""

from collections.abc import Callable
from typing import Any, TypedDict

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist, pdist
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.metrics.pairwise import kernel_metrics, pairwise_kernels
from sklearn.pipeline import Pipeline

from ltt_sklearn._saving import Saved
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._containers import as_array, column_names, missing, take_rows
from ltt_sklearn._utils._random import Seed
from ltt_sklearn._utils._validation import (
    check_finite,
    check_number,
    check_option,
    check_size,
    check_up_to_one,
    to_float64,
)

_CELLS_AT_ONCE = 2**21
_SAMPLE_SIZE = 5000  # Rows used for the mean similarity within the target.
_SMALL_SAMPLE_SIZE = 300  # The same for a slow kernel, and the rows used to set a kernel's scale.
_ROWS_FOR_KERNEL_CHECK = 30  # The minimum for any kernel, and the maximum for a slow one.
_DISTANCES = {"rbf": "sqeuclidean", "laplacian": "cityblock"}


class Kernel(TypedDict):
    """A kernel as plain data, so that it can be saved."""

    metric: str | Callable[..., Any]
    params: dict[str, Any]
    on_matrices: bool  # A function of two matrices, as for SVC, and not of two rows.


def rbf(gamma: float) -> Kernel:
    """Describe ``exp(-gamma * squared distance)``."""
    return Kernel(metric="rbf", params={"gamma": gamma}, on_matrices=False)


def kernel_matrix(kernel: Kernel, a: Array, b: Array) -> Array:
    """Return the similarity between each row of ``a`` and each of ``b``."""
    metric = kernel["metric"]
    params = kernel["params"]
    if metric == "rbf":
        # scikit-learn's input checks would cost ten times the arithmetic, at every selection.
        values = cdist(a, b, "sqeuclidean")
        values *= -params["gamma"]
        return np.exp(values, out=values)
    if callable(metric) and kernel["on_matrices"]:
        values = np.asarray(metric(a, b, **params), dtype=float)
    else:
        values = pairwise_kernels(a, b, metric=metric, filter_params=True, **params)
    if not np.isfinite(values).all():
        raise ValueError(
            f"The kernel gave {np.sum(~np.isfinite(values))} NaN or infinite similarities. "
            "It must be finite for every pair of rows."
        )
    return values


def approximate_rbf(kernel: Kernel, a: Array, b: Array) -> Array:
    """Return an rbf kernel in float32: several times faster, and too low except for rounding.

    The exponent is one matrix product. Its error is in proportion to the squared lengths of the
    rows, so those are overstated by more than that. An overflow gives 0, infinity or NaN.
    """
    gamma = kernel["params"]["gamma"]
    n_columns = a.shape[1]
    scale = -gamma * (1 + (n_columns + 8) * 2.0**-22)
    left = np.ones((len(a), n_columns + 2), np.float32)
    right = np.ones((n_columns + 2, len(b)), np.float32)
    a = a - b[0]
    b = b - b[0]
    with np.errstate(all="ignore"):
        left[:, :-2] = a * (2 * gamma) ** 0.5
        left[:, -2] = scale * np.einsum("ij,ij->i", a, a)
        right[:-2] = b.T * (2 * gamma) ** 0.5
        right[-1] = scale * np.einsum("ij,ij->i", b, b)
        values = left @ right
        return np.exp(values, out=values)


def similarity_to_earlier_rows(kernel: Kernel, features: Array, largest: bool = False) -> Array:
    """Return each row's total similarity to the rows before it, or its ``largest``."""
    step = max(1, _CELLS_AT_ONCE // max(1, len(features)))
    parts = [np.zeros(0)]
    for start in range(0, len(features), step):
        block = kernel_matrix(kernel, features[start : start + step], features[: start + step])
        earlier = np.tri(len(block), block.shape[1], k=start - 1, dtype=bool)
        if largest:
            parts.append(block.max(axis=1, where=earlier, initial=-np.inf))
        else:
            parts.append(np.where(earlier, block, 0).sum(axis=1))
    return np.concatenate(parts)


class Similarity(Saved, BaseEstimator):
    """A bound K on the similarity between selections: on its mean, or on every pair.

    Give exactly one of ``at_most`` and ``fraction``.

    Parameters
    ----------
    at_most : float, default=None
        K itself.
    fraction : float, default=None
        K as a share, in (0, 1], of the mean similarity between the calibration rows in the
        target. Smaller is more diverse, and takes a longer stream.
    aggregate : {"mean", "max"}, default="mean"
        "mean" bounds the mean similarity between pairs of correct selections, as in the paper.
        "max" fills the space: no two selections, correct or not, are more alike than K. That
        always holds, and the stream stalls once the space is full.
    kernel : str or callable, default="rbf"
        A name from :func:`sklearn.metrics.pairwise.kernel_metrics`, or a symmetric function:
        either of two matrices, giving a matrix, or (far slower) of two rows, giving a number.
    gamma : float, "auto", "median" or None, default="auto"
        The scale of a named kernel; "rbf" is ``exp(-gamma * squared distance)``. With "median",
        for "rbf" and "laplacian", two calibration rows at the median distance have a similarity
        of 1/e. "auto" is the paper's 1, or "median" if at 1 the kernel cannot tell the rows
        apart, as with embeddings. None is 1 / n_features.
    features : columns, transformer or callable, default=None
        What the similarity is measured on: names or positions of columns of X, a function of X,
        or a transformer, which is cloned and fitted on the calibration rows. None is all of X
        but a ``score_column``, or what a Pipeline's last step sees if X is not all finite numbers.
        Text columns are one-hot encoded. A missing value counts as its column's mean if the model
        is a Pipeline or the calibration rows had any, and is otherwise an error.
    standardize : bool, default=True
        Whether to give each feature mean 0 and variance 1 on the calibration rows.
    kernel_params : dict, default=None
        Further arguments of the kernel, such as ``degree``.

    See Also
    --------
    ltt_sklearn.IICOSSelector : Takes it as ``similarity``.

    Examples
    --------
    >>> from ltt_sklearn.selection import Similarity
    >>> twice_as_varied = Similarity(fraction=0.5, features=["age", "region"])
    >>> by_direction = Similarity(at_most=0.2, kernel="cosine")
    >>> no_near_copies = Similarity(at_most=0.8, aggregate="max", gamma="median")
    """

    def __init__(
        self,
        at_most: float | None = None,
        *,
        fraction: float | None = None,
        aggregate: str = "mean",
        kernel: str | Callable[..., Any] = "rbf",
        gamma: float | str | None = "auto",
        features: Any = None,
        standardize: bool = True,
        kernel_params: dict[str, Any] | None = None,
    ) -> None:
        self.at_most = at_most
        self.fraction = fraction
        self.aggregate = aggregate
        self.kernel = kernel
        self.gamma = gamma
        self.features = features
        self.standardize = standardize
        self.kernel_params = kernel_params

    def _fit(
        self, features: Array, is_target: Array, seed: Seed
    ) -> tuple[Kernel, float, list[str]]:
        """Return the kernel, the bound K and any warning, from the calibration features."""
        sample = _sample(features, _SMALL_SAMPLE_SIZE, seed)
        kernel = self._kernel(sample)
        cautions = _check_kernel_varies(kernel, sample)
        return kernel, self._bound(kernel, features[is_target], seed), cautions

    def _kernel(self, features: Array) -> Kernel:
        """Return the kernel as plain data."""
        params = dict(self.kernel_params or {})
        if callable(self.kernel):
            on_matrices = _takes_matrices(self.kernel, params, features)
            kernel = Kernel(metric=self.kernel, params=params, on_matrices=on_matrices)
            if on_matrices:
                _check_pair_by_pair(kernel, features)
            return kernel
        check_option(self.kernel, "kernel", tuple(kernel_metrics()))
        if "chi2" in self.kernel and self.standardize:
            raise ValueError(f"The {self.kernel} kernel needs standardize=False.")
        params["gamma"] = _resolve_gamma(params.get("gamma", self.gamma), self.kernel, features)
        return Kernel(metric=self.kernel, params=params, on_matrices=False)

    def _bound(self, kernel: Kernel, positives: Array, seed: Seed) -> float:
        """Return K, given the features of the calibration rows in the target."""
        if (self.at_most is None) == (self.fraction is None):
            raise ValueError("Similarity needs exactly one of at_most and fraction.")
        if self.at_most is not None:
            return check_number(self.at_most, "at_most", 0 if self.kernel == "rbf" else -np.inf)
        fraction = check_up_to_one(self.fraction, "fraction")
        if len(positives) < 2:
            raise ValueError(
                "Similarity(fraction=...) needs at least 2 calibration rows in the target, and "
                f"has {len(positives)}. Use a larger sample, or give K outright with at_most."
            )
        sample = _sample(positives, _SMALL_SAMPLE_SIZE if _is_slow(kernel) else _SAMPLE_SIZE, seed)
        n = len(sample)
        mean = float(similarity_to_earlier_rows(kernel, sample).sum()) / (n * (n - 1) / 2)
        if mean <= 0:
            raise ValueError(
                f"The rows in the target have a mean similarity of {mean:g}, so a fraction of it "
                "means nothing. Use a smaller gamma, such as gamma='median', or fewer features."
            )
        return fraction * mean


def _sample(features: Array, max_rows: int, seed: Seed) -> Array:
    rng = seed.stream("similarity sample")
    return features[np.sort(rng.choice(len(features), min(len(features), max_rows), replace=False))]


def _is_slow(kernel: Kernel) -> bool:
    return callable(kernel["metric"]) and not kernel["on_matrices"]


def _resolve_gamma(gamma: Any, kernel: str, features: Array) -> float:
    if gamma is None:
        return 1 / features.shape[1]
    if not isinstance(gamma, str):
        return check_number(gamma, "gamma", 0)
    if gamma == "auto":
        unit = Kernel(metric=kernel, params={"gamma": 1.0}, on_matrices=False)
        if kernel not in _DISTANCES or not _check_kernel_varies(unit, features):
            return 1.0
    elif gamma != "median" or kernel not in _DISTANCES:
        raise ValueError(
            f"gamma={gamma!r} is not defined for the {kernel} kernel. Give a number, None or, for "
            "the rbf and laplacian kernels, 'median'."
        )
    distances = pdist(features, _DISTANCES[kernel])
    return 1 / float(np.median(distances[distances > 0])) if distances.any() else 1.0


def _check_kernel_varies(kernel: Kernel, sample: Array) -> list[str]:
    """Return a warning if the rows are all far apart under the kernel, or all equally alike."""
    if _is_slow(kernel):
        sample = sample[:_ROWS_FOR_KERNEL_CHECK]
    values = kernel_matrix(kernel, sample, sample)
    n = len(sample)
    if n < _ROWS_FOR_KERNEL_CHECK:
        return []
    others = values[~np.eye(n, dtype=bool)].reshape(n, n - 1)
    has_neighbour = np.abs(others).max(axis=1) > 1e-6 * np.abs(values).max()
    is_flat = others.any() and np.ptp(others) < 1e-3 * np.abs(others).max()
    if has_neighbour.mean() >= 0.1 and not is_flat:
        return []
    fix = "Give it features that vary, or change the kernel's scale."
    if kernel["metric"] in tuple(_DISTANCES) and np.ptp(sample, axis=0).any():
        fix = f"gamma is {kernel['params']['gamma']:.3g}: use Similarity(gamma='median')."
    return [
        "The kernel cannot tell the rows apart, so the similarity bound will not make the "
        f"selections diverse. A typical pair has a similarity of {np.median(others):.4g}. {fix}"
    ]


def _takes_matrices(function: Callable[..., Any], params: dict[str, Any], features: Array) -> bool:
    """Tell scikit-learn's two conventions apart: SVC passes matrices, KernelRidge passes rows."""
    n_other = 4 if features.shape[1] == 3 else 3  # With 3 columns, a @ b would have this shape.
    a, b = (features[np.arange(n) % len(features)] for n in (2, n_other))
    try:
        return np.shape(function(a, b, **params)) == (2, n_other)
    except (TypeError, ValueError, IndexError):
        return False


def _check_pair_by_pair(kernel: Kernel, sample: Array) -> None:
    """Refuse a function of matrices whose value for two rows changes with the rows around them."""
    in_batch = kernel_matrix(kernel, sample, sample)
    n = len(sample)
    nearest = np.where(np.eye(n, dtype=bool), -np.inf, in_batch).argmax(axis=1)
    rows = np.linspace(0, n - 1, 5).astype(int)
    pairs = np.column_stack([np.tile(rows, 2), np.append(nearest[rows], (rows + 1) % n)])
    fix = "It must depend on those two rows alone: fix any scale in advance, or use gamma='median'."
    try:
        with np.errstate(all="ignore"):
            alone = [kernel_matrix(kernel, sample[[i]], sample[[j]]).item() for i, j in pairs]
    except Exception as error:
        raise ValueError(
            f"The kernel works on a batch, but not on one pair of its rows ({error}). {fix}"
        ) from error
    expected = in_batch[pairs[:, 0], pairs[:, 1]]
    # The tolerance allows for a kernel computed in half precision.
    if not np.allclose(alone, expected, rtol=1e-3, atol=1e-3 * np.abs(expected).max()):
        raise ValueError(
            "The kernel's similarity of two rows changed with the other rows in the batch, or is "
            f"random. {fix}"
        )


MAX_FEATURE_CELLS = 2 * 10**8
# Text and sparse features are made dense. Past both limits, the kernel would take minutes.
_MANY_COLUMNS = 1000
_MANY_CELLS = 10**7


class FeatureSpace(TypedDict):
    """How to get standardised features from X, as plain data beside the user's own objects."""

    source: Any  # A fitted transformer, a function, columns, or None for all of X.
    n_columns: int
    names: list[Any]  # Of the columns, if they came in a DataFrame.
    categories: dict[int, Array]  # For each text column; it is one-hot encoded.
    allows_missing: bool
    mean: Array
    centre: Array
    scale: Array


def _split_pipeline(model: Any) -> tuple[Any, Any] | None:
    """Return the preprocessing and the last step, if the model is or wraps a Pipeline."""
    if isinstance(model, FrozenEstimator):
        return _split_pipeline(model.estimator)
    if hasattr(model, "best_estimator_"):
        return _split_pipeline(model.best_estimator_)
    if isinstance(model, Pipeline) and len(model) > 1:
        return model[:-1], model[-1]
    return None


def fit_features(
    similarity: Similarity,
    model: Any,
    score_column: str | int | None,
    X: Any,
    is_target: Array,
    rows: Array | slice,
) -> tuple[FeatureSpace, Any]:
    """Learn the feature space from some ``rows`` of X.

    Also return the model's last step, if the scores are its outputs on these same features: one
    pass through the Pipeline then gives both. Otherwise return None in its place.
    """
    X_train = X if isinstance(rows, slice) else take_rows(X, rows)
    steps = _split_pipeline(model)
    last_step = None
    if similarity.features is not None:
        source = _fit_source(similarity.features, X_train, is_target[rows])
    elif steps is not None and not _is_numeric(X_train):
        source = steps[0]
        # A subclass or another wrapper could change the last step's outputs.
        if type(model.estimator if type(model) is FrozenEstimator else model) is Pipeline:
            last_step = steps[1]
    elif score_column is not None:
        source = _other_columns(X, score_column)
    else:
        source = None
    raw = apply_source(source, X)
    return _fit_space(source, raw, rows, bool(similarity.standardize), steps is not None), last_step


def _is_numeric(X: Any) -> bool:
    """Return True if X is a table of numbers with none missing."""
    values = X.tocsr().data if sparse.issparse(X) else as_array(X)
    if values.dtype.kind == "O":
        if not all(isinstance(value, (int, float, np.number, np.bool_)) for value in values.flat):
            return False
        values = values.astype(np.float64)
    return values.dtype.kind in "biuf" and bool(np.isfinite(values).all())


def _fit_source(features: Any, X: Any, y: Array) -> Any:
    """Return the ``features`` setting ready to apply; a transformer is cloned and fitted."""
    if hasattr(features, "transform") and hasattr(features, "fit"):
        return clone(features).fit(X, y)
    if callable(features) or isinstance(features, slice):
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


def _other_columns(X: Any, column: str | int) -> list[Any]:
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
    table = X
    if not names:
        table = X.tocsr() if sparse.issparse(X) else _as_table(X)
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


def _fit_space(
    source: Any, raw: Any, rows: Array | slice, standardize: bool, allows_missing: bool
) -> FeatureSpace:
    """Learn the categories, means and scales of the raw calibration features in ``rows``."""
    if sparse.issparse(raw):
        _check_width(raw.shape[0], raw.shape[1], "The sparse features (such as encoded text) have")
    names = column_names(raw)
    table = _as_table(raw)
    categories = {
        j: np.unique(column[~missing(column)].astype(str))
        for j, column in enumerate(table[rows].T if table.dtype.kind in "OU" else ())
        if any(isinstance(value, str) for value in column)
    }
    if categories:
        widest = max(categories, key=lambda j: len(categories[j]))
        name = names[widest] if names else widest
        subject = f"Text column {name!r} has {len(categories[widest]):,} values, so the text takes"
        _check_width(len(table), sum(map(len, categories.values())), subject)
    matrix = _as_numbers(table, categories)
    is_known = ~np.isnan(matrix)
    check_finite(np.where(is_known, matrix, 0), "The features for the similarity")
    matrix = matrix[rows]
    counts = np.maximum(is_known[rows].sum(axis=0), 1)
    mean = np.nansum(matrix, axis=0) / counts
    spread = np.sqrt(np.nansum((matrix - mean) ** 2, axis=0) / counts)
    varies = spread > counts * np.finfo(float).eps * np.abs(mean)
    return FeatureSpace(
        source=source,
        n_columns=table.shape[1],
        names=names,
        categories=categories,
        allows_missing=allows_missing or not is_known.all(),
        mean=mean,
        centre=mean if standardize else np.zeros_like(mean),
        scale=np.where(varies & standardize, spread, 1.0),
    )


def transform_features(space: FeatureSpace, raw: Any, n_rows: int) -> Array:
    """Return the standardised matrix of some raw features; named columns are matched by name."""
    names = space["names"]
    given = column_names(raw)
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
    fix = (
        "Say what to measure it on with Similarity(features=...): columns, a transformer or a "
        "function."
    )
    numbers = to_float64(numbers, "The similarity is measured on numbers and text", fix)
    flags = [_one_hot(table[:, j].astype(str), known) for j, known in categories.items()]
    return np.hstack([numbers, *flags]) if flags else numbers


def _one_hot(values: Array, known: Array) -> Array:
    """Flag each value among the sorted ``known`` ones; an unknown value gets no flag."""
    places = np.searchsorted(known, values).clip(max=len(known) - 1)
    flags = np.zeros((len(values), len(known)), bool)
    flags[np.arange(len(values)), places] = known[places] == values
    return flags
