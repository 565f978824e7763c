"""A pair of regressors, read as one model with two outputs."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin

from ltt_sklearn._model._outputs import model_classes, model_outputs, private_copy
from ltt_sklearn._utils._saving import Saved
from ltt_sklearn._utils._typing import Array


class ModelPair(Saved, RegressorMixin, BaseEstimator):
    """The models of a low and a high quantile."""

    def __init__(self, low: Any, high: Any) -> None:
        self.low = low
        self.high = high

    @property
    def n_features_in_(self) -> int:
        """Number of features that the models were fitted on."""
        return self.low.n_features_in_

    @property
    def feature_names_in_(self) -> Array:
        """Names of the features that the models were fitted on."""
        return self.low.feature_names_in_

    def fit(self, X: Any, y: Any, **params: Any) -> "ModelPair":
        """Train both models."""
        for model in (self.low, self.high):
            model.fit(X, y, **params)
        return self

    def predict(self, X: Any) -> Array:
        """Return the two predictions as columns."""
        return np.column_stack([model_outputs(m, "predict", X) for m in (self.low, self.high)])

    def __deepcopy__(self, memo: Any) -> "ModelPair":
        return ModelPair(private_copy(self.low), private_copy(self.high))


def as_model(estimator: Any) -> Any:
    """Return a tuple or list of two regressors as one model, and anything else as it is."""
    is_pair = isinstance(estimator, (list, tuple)) and len(estimator) == 2
    if is_pair and all(hasattr(m, "predict") and model_classes(m) is None for m in estimator):
        return ModelPair(*estimator)
    return estimator
