"""What a model's outputs mean: the kind of task, the classes and the positive one."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ltt_sklearn._inputs._labels import (
    as_indicator,
    code_dtype,
    encode_labels,
    resolve_abstain_label,
)
from ltt_sklearn._inputs._lists import Lists, label_lists
from ltt_sklearn._saving import Saved
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._random import evenly_spaced
from ltt_sklearn._utils._validation import as_floats, check_finite

_PROBABILITY_SLACK = 1e-3  # Rounded probabilities reach 1.00001.


def are_probabilities(scores: Array) -> bool:
    """Tell whether all the scores lie in [0, 1], but for rounding and gaps (NaN)."""
    return not (np.abs(scores - 0.5) > 0.5 + _PROBABILITY_SLACK).any()


def _sum_to_one(scores: Array) -> bool:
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
        if fitted in (None, outputs.shape[1:]) or (
            is_pair and (width == 1 or _sum_to_one(outputs))
        ):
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
