"""A model's outputs: the task and classes that they are about, and how to get them as an array."""

import copy
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, get_tags

from ltt_sklearn._inputs._labels import (
    as_indicator,
    code_dtype,
    encode_labels,
    order_by_class,
    resolve_abstain_label,
)
from ltt_sklearn._inputs._lists import Lists, label_lists, score_lists
from ltt_sklearn._saving import PlainState, Saved
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._containers import (
    as_array,
    check_columns,
    column_names,
    count_rows,
    from_tensor,
    missing,
    unmask,
)
from ltt_sklearn._utils._random import evenly_spaced
from ltt_sklearn._utils._validation import as_floats, check_finite, check_option

_PROBABILITY_SLACK = 1e-3  # Rounded probabilities reach 1.00001.


def are_probabilities(scores: Array) -> bool:
    """Tell whether all the scores lie in [0, 1], but for rounding and gaps (NaN)."""
    return not (np.abs(scores - 0.5) > 0.5 + _PROBABILITY_SLACK).any()


def sum_to_one(scores: Array) -> bool:
    """Tell whether each row holds the probabilities of all the classes."""
    return are_probabilities(scores) and np.allclose(scores.sum(axis=1), 1, atol=0.011)


@dataclass(frozen=True, eq=False)
class Task(Saved):
    """How to read a model's outputs and the labels that go with them.

    Attributes
    ----------
    kind : {"binary", "multiclass", "multilabel", "regression"}
        The kind of target.
    method : str
        The model's method that gives the outputs, or ``"precomputed"``.
    classes : ndarray of shape (n_classes,)
        The labels, in the order of the output columns; empty for regression, and for
        multilabel rows that are lists or masks of any size.
    positive : int or None
        The position of ``pos_label`` in ``classes``, if there is one.
    abstain_label : object
        The calibrator's setting of that name.

    See Also
    --------
    RuleTags : Its ``describe`` and ``check`` functions are given the task.

    Examples
    --------
    >>> import numpy as np
    >>> from ltt_sklearn.rules import Task
    >>> task = Task("binary", "predict_proba", np.array(["fraud", "ok"]), positive=0)
    >>> task.pos_label
    'fraud'
    >>> task.score(np.array([[0.9, 0.1], [0.2, 0.8]]))
    array([0.9, 0.2])
    """

    kind: str
    method: str
    classes: Array
    positive: int | None = None
    abstain_label: Any = "auto"

    @property
    def pos_label(self) -> Any:
        """The positive class in the user's labels, or None."""
        return None if self.positive is None else self.classes.tolist()[self.positive]

    @property
    def has_lists(self) -> bool:
        """Whether each row is a list or a mask of its own size."""
        return self.kind == "multilabel" and not len(self.classes)

    def encode(self, y: Any) -> Any:
        """Return class indices, a boolean matrix or floats, as the kind of task requires."""
        if self.has_lists:
            return label_lists(y)
        if self.kind == "multilabel":
            if y.shape[1:] != self.classes.shape:
                raise ValueError(f"y must have {len(self.classes)} columns, got shape {y.shape}.")
            return as_indicator(y)
        if y.ndim != 1:
            raise ValueError(f"y must have one column for a {self.kind} task, got {y.shape}.")
        return as_floats(y, "y") if self.kind == "regression" else encode_labels(y, self.classes)

    def check_outputs(
        self, outputs: Array, extra_columns: bool = False, fitted: tuple[int, ...] | None = None
    ) -> Array:
        """Return ``outputs``, if they have this task's columns and a row's ``fitted`` shape."""
        if self.has_lists:
            return outputs
        width = 1 if outputs.ndim == 1 else outputs.shape[1]
        allowed = (1, 2) if self.kind in ("binary", "regression") else (len(self.classes),)
        if outputs.ndim > 2 or not (width in allowed or (extra_columns and width > allowed[0])):
            raise ValueError(
                f"The scores have shape {outputs.shape}, but this {self.kind} task needs "
                f"{' or '.join(map(str, allowed))} columns."
            )
        is_flipped = (
            width == 1 and self.positive == 0 and self.method not in ("precomputed", "predict")
        )
        if self.kind == "regression" or is_flipped:  # There, -inf does not mean "never".
            check_finite(outputs, "The scores")
        # One column of a binary model stands for two class probabilities, and for nothing else.
        is_pair = self.kind == "binary" and not extra_columns and self.method == "precomputed"
        if fitted in (None, outputs.shape[1:]) or (is_pair and (width == 1 or sum_to_one(outputs))):
            return outputs
        raise ValueError(
            f"The scores have shape {outputs.shape}, but each row had shape {fitted} at fit. "
            "Pass the same columns as at fit."
        )

    def require_positive(self, user: str) -> int:
        """Return the position of ``pos_label``, or say that ``user`` needs one."""
        if self.positive is None:
            raise ValueError(
                f"{user} is about one class. Name it with pos_label, one of "
                f"{self.classes.tolist()[:20]}. Only binary classification is supported "
                "without it."
            )
        return self.positive

    def score(self, outputs: Array) -> Array:
        """Return one score a row, higher meaning ``pos_label``."""
        if outputs.ndim == 2:
            return np.ascontiguousarray(outputs[:, self.positive])
        # A classifier's single column is about classes_[1]; any other is about pos_label.
        if self.positive == 0 and self.method == "decision_function":
            return -outputs
        if self.positive == 0 and self.method == "predict_proba":
            return 1 - outputs
        return outputs

    def table(self, outputs: Array) -> Array:
        """Return one score for each row and class."""
        if outputs.ndim == 2:
            return outputs[:, : len(self.classes)]
        score = self.score(outputs)
        if self.method == "decision_function":
            other = -score
        elif are_probabilities(score):
            other = 1 - score
        else:
            raise ValueError(
                "This rule needs a score for each class, and a single column outside [0, 1] "
                "does not say where the classes meet. If it holds logits, use "
                'FunctionClassifier(classes=[...], output="logits") as the model. For other '
                "scores, pass two columns: np.column_stack([-s, s])."
            )
        return np.column_stack([other, score] if self.positive == 1 else [score, other])

    def tables(self, outputs: Array, n_models: int) -> Array:
        """Return one score for each row, model and class, from models' outputs side by side."""
        if outputs.shape[1] == n_models:
            return self.table(outputs.ravel()).reshape(len(outputs), n_models, 2)
        return outputs.reshape(len(outputs), n_models, -1)

    def own_answer(self, outputs: Array) -> Array:
        """Return what the model answers with no rule on top, encoded."""
        if self.kind == "regression":
            return outputs if outputs.ndim == 1 else outputs[:, 0]
        if self.kind == "multilabel":
            return self.table(outputs) > (0 if self.method == "decision_function" else 0.5)
        return self.table(outputs).argmax(axis=1)

    def from_selection(self, selected: Array, outputs: Array) -> Array:
        """Return class indices: ``pos_label`` where selected, else the best other class."""
        positive = self.require_positive("A rule that selects rows")
        if self.kind == "binary":
            return (selected if positive == 1 else ~selected).view(np.int8)
        others = np.delete(self.table(outputs), positive, axis=1).argmax(axis=1)
        others += others >= positive
        return np.where(selected, positive, others).astype(code_dtype(len(self.classes)))

    def decode(self, encoded: Array) -> Array:
        """Return encoded targets in the user's own terms."""
        if self.kind == "multilabel":
            return encoded if isinstance(encoded, Lists) else encoded.astype(np.int64)
        return encoded if self.kind == "regression" else self.classes[encoded]

    def declined_label(self) -> Any:
        """Return what ``predict`` gives for a declined row; None if the user opted out."""
        if self.abstain_label is None:
            return None
        if self.kind == "regression":
            return np.nan if str(self.abstain_label) == "auto" else self.abstain_label
        classes = np.arange(2) if self.kind == "multilabel" else self.classes
        return resolve_abstain_label(self.abstain_label, classes)


def classification_task(
    classes: Array, method: str, pos_label: Any = None, abstain_label: Any = "auto"
) -> Task:
    """Describe a task with one label a row."""
    known = classes.tolist()
    if len(known) < 2:
        raise ValueError(f"The model knows one class, {known}; at least two are needed.")
    if pos_label is None:
        # The order of a DataFrame's columns must not decide which class is the positive one.
        is_reversed = method == "precomputed" and len(known) == 2 and known[0] > known[1]
        positive = int(not is_reversed) if len(known) == 2 else None
    elif np.ndim(pos_label) == 0 and pos_label in known:
        positive = known.index(pos_label)
    else:
        raise ValueError(f"pos_label={pos_label!r} is not one of the classes {known[:20]}.")
    kind = "binary" if len(known) == 2 else "multiclass"
    return Task(kind, method, classes, positive, abstain_label)


def seed_scores(task: Task, outputs: Array, n_models: int = 1) -> Array:
    """Return a few scores for a seed: the same ones, however the columns are laid out."""
    outputs = outputs[evenly_spaced(len(outputs))]
    if n_models > 1:
        outputs = task.tables(outputs, n_models)[:, 0]
    if task.kind == "binary" and outputs.shape[1:] in ((), (2,)):
        return task.score(outputs)
    return outputs.reshape(len(outputs), -1).max(axis=1)


def placeholder_truth(task: Task, outputs: Array) -> Array:
    """Return encoded labels that stand in where the true ones are not known."""
    if task.kind == "regression":
        return task.own_answer(outputs).copy() if outputs.size else np.zeros(len(outputs))
    if task.has_lists:
        return outputs == outputs
    if task.kind == "multilabel":
        return np.ones((len(outputs), len(task.classes)), bool)
    every_class: Array = np.arange(len(task.classes), dtype=code_dtype(len(task.classes)))
    return np.tile(every_class, len(outputs) // len(every_class) + 1)[: len(outputs)]


METHODS = ("predict_proba", "decision_function", "predict")

COLUMNS_FOR_EACH = (
    "Each model of a cascade needs a column for each class. For a model that gives labels, pass "
    "them one-hot: labels[:, None] == classes."
)


def is_precomputed(model: Any) -> bool:
    """Tell whether X holds the scores."""
    return isinstance(model, str) and model == "precomputed"


def model_tags(model: Any) -> Tags | None:
    """Return the model's scikit-learn tags; a mixin with no ``BaseEstimator`` has none."""
    try:
        return get_tags(model) if hasattr(model, "__sklearn_tags__") else None
    except AttributeError:
        return None


def is_regression_model(model: Any) -> bool:
    """Tell whether the model says that it is a regressor."""
    tags = model_tags(model)
    return isinstance(model, RegressorMixin) if tags is None else tags.estimator_type == "regressor"


def model_classes(model: Any) -> Array | None:
    """Return the classes of a single-output classifier, or None for any other model."""
    classes = getattr(model, "classes_", None)
    is_listed = classes is not None and len(classes) and not np.ndim(classes[0])
    return np.asarray(classes) if is_listed else None


def last_step(model: Any, X: Any = None) -> tuple[Any, Any]:
    """Return the model inside Pipelines, searches and frozen wrappers, and X as it sees it."""
    if type(model) is FrozenEstimator:
        return last_step(model.estimator, X)
    if type(model) is Pipeline:
        return last_step(model[-1], X if X is None or len(model) == 1 else model[:-1].transform(X))
    return last_step(model.best_estimator_, X) if hasattr(model, "best_estimator_") else (model, X)


def resolve_method(model: Any, response_method: str) -> str:
    """Return the name of the model's method that gives the outputs, or ``"precomputed"``."""
    check_option(response_method, "response_method", ("auto", *METHODS))
    if is_precomputed(model):
        return "precomputed"
    names = METHODS if response_method == "auto" else (response_method,)
    for name in names:
        if hasattr(model, name):
            if name == "decision_function":
                _check_not_pairwise(last_step(model)[0])
            return name
    raise TypeError(
        f"estimator must be 'precomputed' or a model with the method {' or '.join(names)}; "
        f"got {model!r}."
    )


def _check_not_pairwise(model: Any) -> None:
    is_pairwise = getattr(model, "decision_function_shape", None) == "ovo"
    if is_pairwise and len(getattr(model, "classes_", ())) > 2:
        raise ValueError(
            "With decision_function_shape='ovo', the model scores pairs of classes and not "
            "classes. Set decision_function_shape='ovr', which needs no new training."
        )


def model_outputs(model: Any, method: str, X: Any) -> Array:
    """Run the model once, and return finite float64 outputs of one or two dimensions."""
    return check_finite(model_scores(model, method, X), "The scores")


def model_scores(model: Any, method: str, X: Any) -> Array:
    """Do the same, but allow -inf: the score of a row that no threshold selects."""
    X = unmask(X)
    try:
        raw = X if method == "precomputed" else getattr(model, method)(X)
    except NotFittedError as error:
        raise NotFittedError(
            f"{type(model).__name__} is not fitted, and cv='prefit' never trains. Fit it on "
            "other rows first, or pass cv=0.3 to train on 70% of these and calibrate on the rest."
        ) from error
    classes = model_classes(model)
    outputs = clean_outputs(raw, classes if method == "predict" else None, constant_columns(model))
    if classes is not None:
        outputs = order_by_class(outputs, column_names(raw), classes)
    _check_n_outputs(outputs, X)
    return outputs


def model_lists(model: Any, method: str, X: Any) -> Any:
    """Run the model once, and return a list or a mask of scores for each row."""
    if hasattr(model, "_item_scores"):  # A model made from a function.
        outputs = model._item_scores(X)
    else:
        outputs = score_lists(X if method == "precomputed" else getattr(model, method)(X))
    _check_n_outputs(outputs, X)
    return outputs


def _check_n_outputs(outputs: Any, X: Any) -> None:
    if len(outputs) != count_rows(X):
        raise ValueError(f"The model gave {len(outputs)} outputs for {count_rows(X)} rows.")


def clean_outputs(raw: Any, classes: Array | None = None, constant: Sequence[int] = ()) -> Array:
    """Return a model's outputs as float64. Given ``classes``, labels become scores of 0 and 1."""
    raw = from_tensor(raw)
    if classes is not None and as_array(raw).shape[1:] in ((), (1,)):
        codes = encode_labels(as_array(raw).ravel(), classes, "predict's output")
        return (codes[:, None] == np.arange(len(classes))).astype(np.float64)
    outputs = as_floats(join_labels(raw, constant), "The scores", lowest=True)
    return outputs[:, 0] if outputs.shape[1:] == (1,) else outputs


def constant_columns(model: Any) -> list[int]:
    """Return the labels of a multi-output classifier that were never true in training."""
    classes = getattr(model, "classes_", None)
    is_listed = isinstance(classes, list) and classes and np.ndim(classes[0])
    return [k for k, each in enumerate(classes or ()) if each[-1] != 1] if is_listed else []


def outputs_with_std(model: Any, X: Any) -> Array:
    """Return the columns of ``predict(X, return_std=True)``."""
    step, X = last_step(model, unmask(X))
    with warnings.catch_warnings():
        # scikit-learn's linear models do arithmetic on X as given, which only pandas survives.
        if column_names(X) and not hasattr(X, "iloc") and hasattr(step, "n_features_in_"):
            check_columns(list(getattr(step, "feature_names_in_", ())), X)
            warnings.filterwarnings("ignore", "X does not have valid feature names")
            X = as_array(X)
        columns = from_tensor(step.predict(X, return_std=True))
        return as_floats(np.column_stack(columns), "The scores")


def join_precomputed(model: Any, X: Any) -> Any:
    """Return X with one entry a row, if it is a list of several labels' or models' scores."""
    if not is_precomputed(model) or not _is_table_list(X := from_tensor(X)):
        return X
    if any(map(column_names, X)):
        raise ValueError(
            "X is a list of frames, whose column names and indexes would be lost. Put them side by "
            "side in one frame, as pd.concat(X, axis=1) does."
        )
    shapes = [np.shape(table) for table in X]
    if all(shape[1:] in ((1,), (2,)) for shape in shapes):
        return join_labels(X)
    if len(set(shapes)) > 1:
        raise ValueError(f"X is a list of outputs of shapes {shapes[:10]}. {COLUMNS_FOR_EACH}")
    return np.hstack(X)


def check_last_columns(task: Task, X: Any) -> None:
    """Refuse a list of two-class tables if their last columns are not about ``pos_label``."""
    is_first = task.method == "precomputed" and task.positive == 0
    if is_first and _is_table_list(X) and np.shape(X[0])[1] == 2:
        raise ValueError(
            f"Of each table in a list, only the last column is read, and pos_label="
            f"{task.pos_label!r} is the first class. Pass each model's column for it, side by side."
        )


def _is_table_list(raw: Any) -> bool:
    """Tell whether outputs are a list of tables, each with all the rows."""
    return isinstance(raw, list) and bool(raw) and np.ndim(raw[0]) == 2


def join_labels(raw: Any, constant: Sequence[int] = ()) -> Any:
    """Turn a multi-output classifier's list of (n, 2) arrays into one column for each label."""
    if not _is_table_list(raw):
        return raw
    scores = np.column_stack([np.asarray(table)[:, -1] for table in raw])
    scores[:, list(constant)] = 0  # Such a label has one column, which is about "false".
    return scores


def private_copy(model: Any) -> Any:
    """Return a copy that refitting the original cannot change; a frozen model is shared."""
    if isinstance(model, FrozenEstimator):
        return model
    if isinstance(model, (list, tuple)):
        return [private_copy(each) for each in model]
    try:
        return copy.deepcopy(model)
    except TypeError as error:
        raise TypeError(
            f"{type(model).__name__} cannot be copied. Wrap it in sklearn.frozen.FrozenEstimator "
            "to use it as it is, and never refit it."
        ) from error


class ModelPair(PlainState, RegressorMixin, BaseEstimator, saved_as="model_pair"):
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


def with_gaps(raw: Any) -> Array:
    """Return scores as float64, with NaN for those that are missing."""
    array = as_array(raw)
    is_gap = missing(array)
    filled = as_floats(np.where(is_gap, 0, array), "The scores", lowest=True)
    return np.where(is_gap, np.nan, filled)
