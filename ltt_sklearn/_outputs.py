"""Running a user's model: which method to call, and its outputs as one clean array."""

import copy
from typing import Any

import numpy as np
from sklearn.base import is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator

from ltt_sklearn._labels import encode_labels
from ltt_sklearn._typing import Array
from ltt_sklearn._validation import as_floats, check_option, count_rows

_METHODS = ("predict_proba", "decision_function", "predict")


def is_precomputed(model: Any) -> bool:
    """Tell whether X holds the scores."""
    return isinstance(model, str) and model == "precomputed"


def is_regression_model(model: Any) -> bool:
    """Tell whether the model says that it is a regressor."""
    return hasattr(model, "__sklearn_tags__") and is_regressor(model)


def model_classes(model: Any) -> Array | None:
    """Return the classes of a single-output classifier, or None for any other model."""
    classes = getattr(model, "classes_", None)
    return None if classes is None or np.ndim(classes[0]) else np.asarray(classes)


def resolve_method(model: Any, response_method: str) -> str:
    """Return the name of the model's method that gives the outputs, or ``"precomputed"``."""
    check_option(response_method, "response_method", ("auto", *_METHODS))
    if is_precomputed(model):
        return "precomputed"
    names = _METHODS if response_method == "auto" else (response_method,)
    for name in names:
        if hasattr(model, name):
            return name
    raise TypeError(
        f"estimator must be 'precomputed' or a model with the method {' or '.join(names)}; "
        f"got {model!r}."
    )


def model_outputs(model: Any, method: str, X: Any) -> Array:
    """Run the model once, and return finite float64 outputs of one or two dimensions."""
    try:
        raw = X if method == "precomputed" else getattr(model, method)(X)
    except NotFittedError as error:
        raise NotFittedError(
            f"{type(model).__name__} is not fitted, and cv='prefit' never trains. Fit it on "
            "other rows first, or pass cv=0.3 to train on 70% of these and calibrate on the rest."
        ) from error
    classes = model_classes(model)
    if method == "predict" and classes is not None and np.ndim(raw) == 1:
        return np.eye(len(classes))[encode_labels(np.asarray(raw), classes, "predict's output")]
    outputs = as_floats(_join_labels(raw, getattr(model, "classes_", None)), "The scores")
    if len(outputs) != count_rows(X):
        raise ValueError(f"The model gave {len(outputs)} outputs for {count_rows(X)} rows.")
    return outputs[:, 0] if outputs.shape[1:] == (1,) else outputs


def join_precomputed(model: Any, X: Any) -> Any:
    """Return X with one entry a row, if it is a multi-output classifier's list of scores."""
    return _join_labels(X) if is_precomputed(model) else X


def _join_labels(raw: Any, classes: Any = None) -> Any:
    """Turn a multi-output classifier's list of (n, 2) arrays into one column for each label."""
    if not (isinstance(raw, list) and raw and np.ndim(raw[0]) == 2):
        return raw
    # A label that was constant in training has one column, for whichever value it had.
    ever_true = [True] * len(raw) if classes is None else [each[-1] == 1 for each in classes]
    return np.column_stack(
        [np.asarray(table)[:, -1] * flag for table, flag in zip(raw, ever_true, strict=True)]
    )


def private_copy(model: Any) -> Any:
    """Return a copy that refitting the original cannot change; a frozen model is shared."""
    if isinstance(model, FrozenEstimator):
        return model
    try:
        return copy.deepcopy(model)
    except TypeError as error:
        raise TypeError(
            f"{type(model).__name__} cannot be copied. Wrap it in sklearn.frozen.FrozenEstimator "
            "to use it as it is, and never refit it."
        ) from error
