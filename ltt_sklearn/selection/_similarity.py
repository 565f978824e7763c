"""The interactive constraint."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics.pairwise import kernel_metrics

from ltt_sklearn._utils._random import Seed
from ltt_sklearn._utils._saving import Saved
from ltt_sklearn._utils._typing import Array
from ltt_sklearn._utils._validation import check_number, check_option
from ltt_sklearn.selection._checks import check_up_to_one
from ltt_sklearn.selection._kernels import Kernel, gram, sums_over_earlier_rows

# The positives' own similarity is taken over at most this many of them.
_SAMPLE, _SAMPLE_FOR_PAIR_FUNCTIONS = 5000, 300


class Similarity(Saved, BaseEstimator):
    """A bound K on the mean similarity between pairs of correct selections.

    Give exactly one of ``at_most`` and ``fraction``.

    Parameters
    ----------
    at_most : float, default=None
        K itself.
    fraction : float, default=None
        K as a share, in (0, 1], of the mean similarity between the calibration rows in the
        target. Smaller is more diverse, and takes a longer stream.
    kernel : str or callable, default="rbf"
        A name from :func:`sklearn.metrics.pairwise.kernel_metrics`, or a symmetric function:
        either of two matrices, giving a matrix, or (far slower) of two rows, giving a number.
    gamma : float or None, default=1.0
        The scale of a named kernel; "rbf" is ``exp(-gamma * squared distance)``. None is
        1 / n_features, which suits more than a handful of features.
    features : columns, transformer or callable, default=None
        What the similarity is measured on: names or positions of columns of X, a function of X,
        or a transformer, which is cloned and fitted on the calibration rows. None is all of X,
        or what a Pipeline's last step sees if X is not all finite numbers. Text columns are
        one-hot encoded. A missing value counts as its column's mean if the model is a Pipeline
        or the calibration rows had any, and is otherwise an error.
    standardize : bool, default=True
        Whether to give each feature mean 0 and variance 1 on the calibration rows.
    kernel_params : dict, default=None
        Further arguments of the kernel, such as ``degree``.

    Examples
    --------
    >>> from ltt_sklearn.selection import Similarity
    >>> twice_as_varied = Similarity(fraction=0.5, features=["age", "region"])
    >>> by_direction = Similarity(at_most=0.2, kernel="cosine")
    """

    def __init__(
        self,
        at_most: float | None = None,
        *,
        fraction: float | None = None,
        kernel: str | Callable[..., Any] = "rbf",
        gamma: float | None = 1.0,
        features: Any = None,
        standardize: bool = True,
        kernel_params: dict[str, Any] | None = None,
    ) -> None:
        self.at_most = at_most
        self.fraction = fraction
        self.kernel = kernel
        self.gamma = gamma
        self.features = features
        self.standardize = standardize
        self.kernel_params = kernel_params

    def _kernel(self, features: Array) -> Kernel:
        """Return the kernel as plain data, tried on a few of the calibration features."""
        params = dict(self.kernel_params or {})
        if callable(self.kernel):
            on_matrices = _takes_matrices(self.kernel, params, features)
            kernel = Kernel(metric=self.kernel, params=params, on_matrices=on_matrices)
        else:
            check_option(self.kernel, "kernel", tuple(kernel_metrics()))
            gamma = params.get("gamma", self.gamma)
            gamma = 1 / features.shape[1] if gamma is None else check_number(gamma, "gamma", 0)
            kernel = Kernel(metric=self.kernel, params=params | {"gamma": gamma}, on_matrices=False)
            if "chi2" in self.kernel and self.standardize:
                raise ValueError(f"The {self.kernel} kernel needs standardize=False.")
        gram(kernel, features[:2], features[:3])
        return kernel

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
        is_slow = callable(kernel["metric"]) and not kernel["on_matrices"]
        n = min(len(positives), _SAMPLE_FOR_PAIR_FUNCTIONS if is_slow else _SAMPLE)
        sample = np.sort(seed.stream("similarity sample").choice(len(positives), n, replace=False))
        own = float(sums_over_earlier_rows(kernel, positives[sample]).sum()) / (n * (n - 1) / 2)
        if own <= 0:
            raise ValueError(
                f"The rows in the target have a mean similarity of {own:g}, so a fraction of it "
                "means nothing. Use a smaller gamma (such as gamma=None), or fewer features."
            )
        return fraction * own


def _takes_matrices(function: Callable[..., Any], params: dict[str, Any], features: Array) -> bool:
    """Tell scikit-learn's two conventions apart: SVC passes matrices, KernelRidge passes rows."""
    n_other = 4 if features.shape[1] == 3 else 3  # With 3 columns, a @ b would have this shape.
    a, b = (features[np.arange(n) % len(features)] for n in (2, n_other))
    try:
        return np.shape(function(a, b, **params)) == (2, n_other)
    except (TypeError, ValueError, IndexError):
        return False
