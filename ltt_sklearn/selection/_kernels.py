"""The similarity g between two sets of feature rows."""

from collections.abc import Callable
from typing import Any, TypedDict

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import pairwise_kernels

from ltt_sklearn._utils import Array

_CELLS_AT_ONCE = 2**21


class Kernel(TypedDict):
    """A kernel as plain data, so that it can be saved."""

    metric: str | Callable[..., Any]
    params: dict[str, Any]
    on_matrices: bool  # A function of two matrices, as for SVC, and not of two rows.


def rbf(gamma: float) -> Kernel:
    """Describe ``exp(-gamma * squared distance)``."""
    return Kernel(metric="rbf", params={"gamma": gamma}, on_matrices=False)


def gram(kernel: Kernel, a: Array, b: Array) -> Array:
    """Return g between each row of ``a`` and each of ``b``."""
    metric, params = kernel["metric"], kernel["params"]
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


def rough_rbf(gamma: float, a: Array, b: Array) -> Array:
    """Return the rbf kernel in float32, several times faster, and too low except for rounding.

    The exponent is one matrix product. Its error is in proportion to the squared lengths of the
    rows, so those are overstated by more than that. An overflow gives 0, infinity or NaN.
    """
    n_columns, centre = a.shape[1], b[0]
    scale = -gamma * (1 + (n_columns + 8) * 2.0**-22)
    left = np.ones((len(a), n_columns + 2), np.float32)
    right = np.ones((n_columns + 2, len(b)), np.float32)
    a, b = a - centre, b - centre
    with np.errstate(all="ignore"):
        left[:, :-2], left[:, -2] = a * (2 * gamma) ** 0.5, scale * np.einsum("ij,ij->i", a, a)
        right[:-2], right[-1] = b.T * (2 * gamma) ** 0.5, scale * np.einsum("ij,ij->i", b, b)
        values = left @ right
        return np.exp(values, out=values)


def with_earlier_rows(kernel: Kernel, features: Array, largest: bool = False) -> Array:
    """Return each row's total similarity to the rows before it, or its ``largest``."""
    step, parts = max(1, _CELLS_AT_ONCE // max(1, len(features))), [np.zeros(0)]
    for start in range(0, len(features), step):
        block = gram(kernel, features[start : start + step], features[: start + step])
        earlier = np.tri(len(block), block.shape[1], k=start - 1, dtype=bool)
        if largest:
            parts.append(block.max(axis=1, where=earlier, initial=-np.inf))
        else:
            parts.append(np.where(earlier, block, 0).sum(axis=1))
    return np.concatenate(parts)
