"""Finding the estimator that certifies, inside searches and Pipelines."""

from typing import Any

from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from ltt_sklearn._certification._estimator import Certifier


def unwrap(estimator: Any, X: Any = None) -> tuple[Any, Any]:
    """Return the calibrator or selector inside searches and Pipelines, and X as it arrives."""
    inner = estimator
    while not isinstance(inner, Certifier):
        if isinstance(inner, Pipeline):
            X = X if X is None or len(inner) == 1 else inner[:-1].transform(X)
            inner = inner[-1]
        elif isinstance(inner, BaseEstimator) and hasattr(inner, "calibrator"):
            inner = getattr(inner, "best_estimator_", inner.calibrator)
        elif isinstance(inner, BaseEstimator) and hasattr(inner, "refit"):
            inner = getattr(inner, "best_estimator_", inner.estimator)
        else:
            raise TypeError(
                "estimator must be an LTTCalibrator or an IICOSSelector, or a search or Pipeline "
                f"that ends in one; got {type(inner).__name__}."
            )
    return inner, X
