"""The base of the selectors: which labels are wanted, and each row's score for them."""

import numbers
from typing import Any, TypedDict

import numpy as np
from scipy.special import logsumexp
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.multiclass import type_of_target

from ltt_sklearn._certificate._build import Provenance
from ltt_sklearn._engine._sample import DataDigest
from ltt_sklearn._inputs._callers import Callers
from ltt_sklearn._inputs._labels import (
    distinct_labels,
    encode_labels,
    infer_classes,
)
from ltt_sklearn._inputs._outputs import (
    Task,
    classification_task,
    is_regression_model,
    model_classes,
    model_scores,
    resolve_method,
    seed_scores,
)
from ltt_sklearn._inputs._reader import (
    Reader,
    check_direction,
    warn_if_worse_than_chance,
)
from ltt_sklearn._inputs._wrapper import ModelWrapper
from ltt_sklearn._saving import Saved
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._containers import (
    column_names,
    take_column,
)
from ltt_sklearn._utils._random import Seed
from ltt_sklearn._utils._validation import (
    as_floats,
    check_number,
)
from ltt_sklearn.selection._lfdr import interval_margin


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


class _OptionalColumn(TypedDict, total=False):
    column: str | int  # Of X, where precomputed scores have other columns beside them.


class Target(_OptionalColumn):
    """The target region and how to read the model's outputs, as plain data."""

    method: str
    shape: tuple[int, ...]  # Of one row's outputs.
    classes: Array | None  # None for a numeric label.
    wanted: list[int]  # Positions in `classes`.
    ends: tuple[float, float]


def _resolve_target(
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
        if len(y) >= _MIN_ROWS_FOR_RANGE_CHECK and distinct_labels(y)[:3].tolist() == [0, 1]:
            _check_tells_flags_apart(*setting._ends())
        return Target(method=method, shape=(), classes=None, wanted=[], ends=setting._ends())
    labels = list(setting) if isinstance(setting, set) or np.ndim(setting) else [setting]
    if classes is None:
        is_numeric = y.dtype.kind == "f" and type_of_target(y) == "continuous"
        if is_regression_model(model) or is_numeric:
            raise ValueError(
                "For a numeric label, say which values are wanted: target=Interval(low=..., "
                "high=...), from ltt_sklearn.selection."
            )
        width = outputs.shape[1] if outputs.ndim > 1 else 2
        named = labels[0] if len(labels) == 1 else None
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
    """Return whether each label is in the target."""
    if y.ndim != 1:
        raise ValueError(f"y must have one column, got shape {y.shape}.")
    if target["classes"] is not None:
        return np.isin(encode_labels(y, target["classes"]), target["wanted"])
    values = as_floats(y, "y")
    low, high = target["ends"]
    if y.dtype == bool:
        _check_tells_flags_apart(low, high)
    if y.dtype == np.float32:  # So that a float32 0.7 is inside Interval(low=0.7).
        low, high = float(np.float32(low)), float(np.float32(high))
    return (low <= values) & (values <= high)


def _check_tells_flags_apart(low: float, high: float) -> None:
    if low <= 0 and high >= 1:  # Every row would count as wanted.
        raise ValueError(
            f"y holds only True and False, or 0 and 1, which the Interval from {low:g} to {high:g} "
            "cannot tell apart. Pass the numbers that it is about."
        )


def target_score(target: Target, outputs: Array, monotone: bool) -> Array:
    """Return one score for each row. If ``monotone``, it rises towards the target."""
    wanted = target["wanted"]
    if target["classes"] is None:
        return interval_margin(outputs, target["ends"]) if monotone else outputs
    if outputs.ndim == 1:
        return target_task(target).score(outputs)
    if target["method"] == "decision_function":  # Margins do not add up as probabilities do.
        return outputs[:, wanted].max(axis=1) - np.delete(outputs, wanted, axis=1).max(axis=1)
    return outputs[:, wanted].sum(axis=1)


def describe_sample(target: Target, is_target: Array) -> str:
    """Say which labels are wanted, and how many calibration rows have them."""
    low, high = target["ends"]
    if target["classes"] is not None:
        text = "y is " + " or ".join(map(repr, target["classes"][target["wanted"]].tolist()))
    elif np.isinf(high):
        text = f"y >= {low:g}"
    elif np.isinf(low):
        text = f"y <= {high:g}"
    else:
        text = f"{low:g} <= y <= {high:g}"
    return f"Target: {text}, in {is_target.sum():,} of {len(is_target):,} calibration rows."


_NAME_THE_SCORE = (
    "If X has other columns beside the score, say which is the score with score_column=, by name "
    "or position."
)
_MIN_ROWS_FOR_RANGE_CHECK = 30  # In fewer rows, margins or counts may lie in [0, 1] by chance.


def fit_scores(
    model: Any, method: str, setting: Any, column: Any, X: Any, y: Array, reads_columns: bool
) -> tuple[Target, Array]:
    """Return the target region with the layout of the scores, and the calibration outputs."""
    if column is not None:
        column = _check_column(column, method)
        outputs = finite_scores(model, method, _score_column(X, column))
        target = _resolve_target(setting, model, method, outputs, y, [])
        target["column"] = column
        return target, outputs
    header = column_names(X) if method == "precomputed" else []
    is_table = method == "precomputed" and max([len(header), *getattr(X, "shape", ())[1:]]) > 1
    try:
        outputs = finite_scores(model, method, X)
        target = _resolve_target(setting, model, method, outputs, y, header)
    except ValueError as error:
        if not is_table:
            raise
        raise ValueError(f"{error} {_NAME_THE_SCORE}") from error
    if method == "precomputed" and outputs.ndim == 2:
        _check_class_scores(outputs, distinct_labels(y).tolist(), header, reads_columns)
    return target, outputs


def make_reader(model: Any, target: Target, columns: list[Any]) -> Reader:
    """Return the reader of new rows, given the ``columns`` that X had at ``fit``."""
    return Reader(model, target_task(target), columns, [], None)


def read_scores(reader: Reader, target: Target, X: Any) -> Array:
    """Return the outputs for rows that the reader has checked."""
    column, columns = target.get("column"), reader.columns
    if isinstance(column, int) and columns and column_names(X) not in ([], columns):
        raise ValueError(
            f"score_column={column} is a position, so X must have the columns that it had at "
            f"fit, {columns[:20]}; got {column_names(X)[:20]}."
        )

    def run(model: Any, method: str, X: Any) -> Array:
        outputs = finite_scores(model, method, X)
        if outputs.shape[1:] != target["shape"]:
            raise ValueError(
                f"The scores have shape {outputs.shape}, but at calibration they had shape "
                f"{('n_rows', *target['shape'])}. A single row keeps its first dimension: "
                "X[i:i + 1]."
            )
        return outputs

    return reader.outputs(_score_column(X, column), run, extra_columns=False)


def finite_scores(model: Any, method: str, X: Any) -> Array:
    """Run the model. Unlike a threshold, a selector gives -inf no meaning."""
    outputs = model_scores(model, method, X)
    if outputs.min(initial=0) == -np.inf:
        raise ValueError(
            f"The scores hold -inf in {np.count_nonzero(outputs == -np.inf):,} places, and a "
            "selector needs finite scores: it can pick a row with any score, however low. If "
            "those rows must never be picked, leave them out both at fit and when selecting. "
            "If the scores are logarithms, pass the probabilities."
        )
    return outputs


def _score_column(X: Any, column: str | int | None) -> Any:
    try:
        return X if column is None else take_column(X, column)
    except IndexError as error:
        raise ValueError(
            f"X has no column at score_column={column}. Pass a table with the score and the "
            "other columns."
        ) from error


def _check_column(column: Any, method: str) -> str | int:
    if method != "precomputed":
        raise ValueError(
            f"score_column={column!r} is for estimator='precomputed'. A model makes its own "
            "scores: leave score_column out."
        )
    if isinstance(column, bool) or not isinstance(column, (str, numbers.Integral)):
        raise TypeError(f"score_column must be one column's name or position, got {column!r}.")
    return column if isinstance(column, str) else int(column)


def _check_class_scores(
    outputs: Array, labels: list[Any], header: list[Any], reads_columns: bool
) -> None:
    """Refuse a table that may be a score beside features, and not one score for each class."""
    width = outputs.shape[1]
    in_unit = ((outputs >= -0.001) & (outputs <= 1.001)).all(axis=0)
    has_names = header != list(range(width)) and set(map(str, labels)) <= set(map(str, header))
    if has_names or (in_unit.all() and np.allclose(outputs.sum(axis=1), 1, atol=0.02)):
        return
    if np.allclose(logsumexp(outputs, axis=1), 0, atol=0.02):
        return
    is_too_wide = len(labels) <= 2 < width or 2 * len(labels) < width
    is_mixed = in_unit.any() and not in_unit.all() and len(outputs) >= _MIN_ROWS_FOR_RANGE_CHECK
    if reads_columns or is_too_wide or is_mixed:
        raise ValueError(
            f"X has {width} columns that are not the probabilities of {width} classes, so a "
            f"feature could be taken for the score. {_NAME_THE_SCORE} If each column scores one "
            "class, pass a DataFrame whose column names are the labels."
        )


class BaseSelector(ModelWrapper):
    """Base of the estimators that select rows whose label is in ``target``."""

    target: Any
    score_column: str | int | None
    response_method: str

    def _fit_target(
        self, X: Any, y: Any, params: dict[str, Any], reads_columns: bool = False
    ) -> tuple[Any, Array, Array, dict[str, Any], Seed]:
        """Return the calibration rows, their outputs, which are in the target, metadata and seed.

        ``reads_columns`` says whether costs or a similarity read X too.
        """
        if params.get("groups") is not None and self._is_prefit:
            raise TypeError(
                "In a selector, groups only guides the split made by cv, and cv='prefit' makes "
                "none. Leave it out, or use LTTCalibrator, which takes groups."
            )
        inputs, seed = self._fit_model(X, y, params)
        X, y, data = inputs.X, inputs.y, inputs.metadata(self._needs())
        method = resolve_method(self.estimator_, self.response_method)
        self._target, outputs = fit_scores(
            self.estimator_, method, self.target, self.score_column, X, y, reads_columns
        )
        self._columns = column_names(X)
        self._cautions = []
        task = target_task(self._target)
        if self._target["classes"] is not None:
            self.classes_ = self._target["classes"]
            truth = task.encode(y)
            if self.target is None and model_classes(self.estimator_) is None:
                check_direction(task, outputs, truth, "target")
            self._cautions = warn_if_worse_than_chance(task, outputs, truth)
        seed = seed.with_scores(seed_scores(task, outputs))
        return X, outputs, in_target(self._target, y), data, seed

    def _make_provenance(
        self, delta: float | None, callers: Callers, seed: Seed, outputs: Array, is_target: Array
    ) -> Provenance:
        method = callers.describe() | seed.describe()
        digest = DataDigest().update(outputs, is_target).hexdigest()
        return Provenance(delta, method=method, cautions=self._cautions, data_sha256=digest)

    def _outputs(self, X: Any) -> Array:
        """Run the model on new rows."""
        reader = make_reader(self.estimator_, self._target, self._columns)
        return read_scores(reader, self._target, reader.read(X).X)

    def _score_layout(self) -> tuple[Reader, list[str]]:
        """Return what a certificate says about the scores, and the notes that go with it."""
        column = self._target.get("column")
        task = target_task(self._target)
        names = self._columns if column is None else []
        reader = Reader(self.estimator_, task, names, [], self._target["shape"])
        return reader, [] if column is None else [f"The score is column {column!r} of X."]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if tags.classifier_tags is not None:
            tags.classifier_tags.multi_label = False
            tags.classifier_tags.multi_class &= self.target is not None
        if tags.regressor_tags is not None:
            tags.regressor_tags.poor_score = True  # A selector has no `score` method.
        return tags
