"""The similarity g between two sets of feature rows."""

from collections.abc import Callable, Iterator
from typing import Any, TypedDict

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import pairwise_kernels

from ltt_sklearn._utils._typing import Array

_CELLS_AT_ONCE = 2**21


class Kernel(TypedDict):
    """A kernel as plain data, so that it can be saved."""

    metric: str | Callable[..., Any]
    params: dict[str, Any]
    on_matrices: bool  # A function of two matrices, as for SVC, and not of two rows.


def rbf(gamma: float) -> Kernel:
    """Describe ``exp(-gamma * squared distance)``."""
    return Kernel(metric="rbf", params={"gamma": gamma}, on_matrices=False)


def gram(kernel: Kernel, a: Array, b: Array, rough: bool = False) -> Array:
    """Return g between each row of ``a`` and each of ``b``; if ``rough``, float32 may serve."""
    metric, params = kernel["metric"], kernel["params"]
    if metric == "rbf":
        # scikit-learn's input checks would cost ten times the arithmetic, at every selection.
        values = cdist(a, b, "sqeuclidean")
        values *= -params["gamma"]
        return np.exp(values, out=values, dtype=np.float32 if rough else np.float64)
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


def sums_over_earlier_rows(kernel: Kernel, features: Array) -> Array:
    """Return, for each row, its total similarity to the rows before it."""
    return np.concatenate([np.zeros(0), *_earlier_sums(kernel, features)])


def _earlier_sums(kernel: Kernel, features: Array) -> Iterator[Array]:
    step = max(1, _CELLS_AT_ONCE // max(1, len(features)))
    for start in range(0, len(features), step):
        block = gram(kernel, features[start : start + step], features[: start + step])
        yield np.tril(block, k=start - 1).sum(axis=1)
