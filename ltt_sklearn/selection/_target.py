"""The target region: which labels are wanted, and the score that points to them."""

from typing import Any, TypedDict

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.multiclass import type_of_target

from ltt_sklearn._inputs._labels import distinct_labels, encode_labels, infer_classes
from ltt_sklearn._inputs._outputs import is_regression_model, model_classes
from ltt_sklearn._inputs._task import Task, classification_task
from ltt_sklearn._saving import Saved
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._validation import as_floats, check_number


class Interval(Saved, BaseEstimator):
    """The values of a numeric label that are wanted, both ends included.

    Parameters
    ----------
    low : float, default=None
        The least value wanted; None for no limit.
    high : float, default=None
        The greatest value wanted; None for no limit.

    See Also
    --------
    ltt_sklearn.IICOSSelector : Takes it as ``target``.
    ConformalSelector : Takes it as ``target``.

    Examples
    --------
    >>> from ltt_sklearn.selection import Interval
    >>> high_earners, mid_range = Interval(low=1000), Interval(low=400, high=600)
    """

    def __init__(self, low: float | None = None, high: float | None = None) -> None:
        self.low = low
        self.high = high

    def _ends(self) -> tuple[float, float]:
        low = -np.inf if self.low in (None, -np.inf) else check_number(self.low, "low")
        high = np.inf if self.high in (None, np.inf) else check_number(self.high, "high")
        if not low <= high or (np.isinf(low) and np.isinf(high)):
            raise ValueError(f"An Interval needs low, high or both, with low <= high; got {self}.")
        return low, high


class _Layout(TypedDict, total=False):
    column: str | int  # Of X, where precomputed scores have other columns beside them.


class Target(_Layout):
    """The target region and how to read the model's outputs, as plain data."""

    method: str
    shape: tuple[int, ...]  # Of one row's outputs.
    classes: Array | None  # None for a numeric label.
    wanted: list[int]  # Positions in `classes`.
    ends: tuple[float, float]


def resolve_target(
    setting: Any, model: Any, method: str, outputs: Array, y: Any, columns: list[Any]
) -> Target:
    """Match the ``target`` setting to the model and the calibration labels."""
    if y.ndim != 1:
        raise ValueError(
            f"y must have one column, got shape {y.shape}. To select on several outputs, pass one "
            "score and one boolean label a row, with estimator='precomputed'."
        )
    classes = model_classes(model)
    if isinstance(setting, Interval):
        if classes is not None or outputs.ndim != 1:
            raise ValueError(
                "An Interval needs a regressor, or one precomputed score a row. For a classifier, "
                "target is a label or a list of labels. If X has features beside the score, name "
                "the score with score_column."
            )
        return Target(method=method, shape=(), classes=None, wanted=[], ends=setting._ends())
    labels = list(setting) if isinstance(setting, set) or np.ndim(setting) else [setting]
    if classes is None:
        is_numeric = y.dtype.kind == "f" and type_of_target(y) == "continuous"
        if is_regression_model(model) or is_numeric:
            raise ValueError(
                "For a numeric label, say which values are wanted: target=Interval(low=..., "
                "high=...), from ltt_sklearn.selection."
            )
        width, named = (*outputs.shape, 2)[1], labels[0] if len(labels) == 1 else None
        classes = infer_classes(distinct_labels(y), outputs, width, columns, named)
    task = classification_task(classes, method)
    task.check_outputs(outputs)
    if setting is not None:
        wanted = _positions(labels, classes.tolist())
    elif task.positive is not None:
        wanted = [task.positive]
    else:
        raise ValueError(
            f"Name the labels to select with target, among {classes.tolist()[:20]}. Only binary "
            "classification is supported without it."
        )
    return Target(
        method=method, shape=outputs.shape[1:], classes=classes, wanted=wanted, ends=(0, 0)
    )


def _positions(labels: list[Any], known: list[Any]) -> list[int]:
    if unknown := [label for label in labels if label not in known]:
        raise ValueError(f"target holds {unknown[:5]}, not among the classes {known[:20]}.")
    wanted = sorted({known.index(label) for label in labels})
    if not 0 < len(wanted) < len(known):
        raise ValueError(f"target must hold some of the classes {known[:20]}, but not all.")
    return wanted


def target_task(target: Target) -> Task:
    """Return the task, with the first label wanted as the positive one."""
    if target["classes"] is None:
        return Task("regression", target["method"], np.empty(0))
    classes = target["classes"]
    return classification_task(classes, target["method"], classes[target["wanted"][0]])


def in_target(target: Target, y: Array) -> Array:
    """Return the paper's θ: whether each label is wanted."""
    if y.ndim != 1:
        raise ValueError(f"y must have one column, got shape {y.shape}.")
    if target["classes"] is not None:
        return np.isin(encode_labels(y, target["classes"]), target["wanted"])
    values, (low, high) = as_floats(y, "y"), target["ends"]
    if y.dtype == np.float32:  # So that a float32 0.7 is inside Interval(low=0.7).
        low, high = float(np.float32(low)), float(np.float32(high))
    return (low <= values) & (values <= high)


def depth(predictions: Array, ends: tuple[float, float]) -> Array:
    """Return each prediction's distance from an interval's nearer end; it is negative outside."""
    return np.minimum(predictions - ends[0], ends[1] - predictions)


def target_score(target: Target, outputs: Array, monotone: bool) -> Array:
    """Return the paper's W, one score a row; if ``monotone``, rising towards the target."""
    if outputs.shape[1:] != target["shape"]:
        raise ValueError(
            f"The scores have shape {outputs.shape}, but at calibration they had shape "
            f"{('n_rows', *target['shape'])}. A single row keeps its first dimension: X[i:i + 1]."
        )
    classes, wanted, method = target["classes"], target["wanted"], target["method"]
    if classes is None:
        return depth(outputs, target["ends"]) if monotone else outputs
    if outputs.ndim == 1:
        return target_task(target).score(outputs)
    if method == "decision_function":  # Margins do not add up as probabilities do.
        return outputs[:, wanted].max(axis=1) - np.delete(outputs, wanted, axis=1).max(axis=1)
    return outputs[:, wanted].sum(axis=1)


def describe_sample(target: Target, is_target: Array) -> str:
    """Say which labels are wanted, and how many calibration rows have them."""
    counts = f"{is_target.sum():,} of {len(is_target):,}"
    return f"Target: {_describe(target)}, in {counts} calibration rows."


def _describe(target: Target) -> str:
    if target["classes"] is not None:
        return "y is " + " or ".join(map(repr, target["classes"][target["wanted"]].tolist()))
    low, high = target["ends"]
    if np.isinf(low) or np.isinf(high):
        return f"y >= {low:g}" if np.isinf(high) else f"y <= {high:g}"
    return f"{low:g} <= y <= {high:g}"
