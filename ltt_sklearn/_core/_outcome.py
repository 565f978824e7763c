"""A rule's decisions on some rows, and what they amount to given the truth."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ltt_sklearn._inputs._labels import NO_LABELS, as_indicator, encode_labels, fill_declined
from ltt_sklearn._inputs._lists import Lists, check_same_shapes, for_user
from ltt_sklearn._inputs._outputs import Task, placeholder_truth
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._containers import missing, take_rows
from ltt_sklearn._utils._validation import check_finite

KINDS = {"label": "labels", "set": "sets", "interval": "intervals", "value": "point predictions"}


class MissingLabelsError(ValueError):
    """A risk read the truth of rows that came without it."""


class DecisionVariesError(Exception):
    """A loss read the decision itself, in a state of a sweep that tells only counts."""


@dataclass(frozen=True, eq=False)
class Decision:
    """One decision a row, in the package's encoding.

    ``values`` holds class indices for the kind "label", an (n, K) mask for "set", (n, 2) bounds
    for "interval" and floats for "value". It means nothing where ``answered`` is False.
    """

    kind: str
    values: Array
    answered: Array | None = None
    stage: Array | None = None  # Which of several models answers, from 0.
    cost: Array | None = None  # Of all the models that the row reaches.
    kept: Array | None = None  # Whether a model before the last answers.
    last: Array | None = None  # The last model's answer; -1 where it was not run.
    point: Array | None = None  # The prediction beside an interval, if the rule has its own.

    def answered_mask(self) -> Array:
        """Return the mask of the rows not declined."""
        return np.ones(len(self.values), bool) if self.answered is None else self.answered

    def shown(self, task: Task, outputs: Array) -> Array:
        """Return what ``predict``, ``predict_set`` or ``predict_interval`` gives."""
        if self.kind == "set":
            return self.values if self.answered is None else self.values & self.answered[:, None]
        if self.kind == "interval":
            return np.where(self.answered_mask()[:, None], self.values, np.nan)
        return self.prediction(task, outputs)

    def prediction(self, task: Task, outputs: Array) -> Array:
        """Return one answer a row, in the user's labels."""
        is_answer = self.kind in ("label", "value") or task.kind == "multilabel"
        encoded = self.values if is_answer else self._own_answer(task, outputs)
        if self.answered is None:
            return task.decode(encoded)
        label = task.declined_label()
        if label is not None:
            return fill_declined(task.decode(encoded), self.answered, label)
        encoded = encoded.copy()
        encoded[~self.answered] = self._own_answer(task, outputs)[~self.answered]
        return task.decode(encoded)

    def _own_answer(self, task: Task, outputs: Array) -> Array:
        return task.own_answer(outputs) if self.point is None else self.point


def read_decision(result: Any, task: Task, outputs: Array) -> Decision:
    """Encode whatever ``DecisionRule.decide`` may return."""
    if isinstance(result, Decision):
        return result
    if isinstance(result, Lists):
        return Decision("set", result)  # type: ignore[arg-type]
    values, answered = result if isinstance(result, tuple) else (result, None)
    values = np.asarray(values)
    if values.ndim not in (1, 2) or len(values) != len(outputs):
        raise ValueError(
            f"The rule must return one decision for each of {len(outputs)} rows, got shape "
            f"{values.shape}."
        )
    if answered is not None:
        answered = np.asarray(answered)
        if answered.dtype != bool or answered.shape != (len(outputs),):
            raise ValueError("In a rule's (decision, answered), answered must be a 1-D bool mask.")
    if task.kind == "regression":
        return _read_numbers(values, answered)
    if values.ndim == 2 or task.kind == "multilabel":
        if values.shape[1:] != task.classes.shape:
            raise ValueError(
                f"A rule that returns sets needs a column for each of the {len(task.classes)} "
                f"classes, got shape {values.shape}."
            )
        return Decision("set", as_indicator(values, "decision"), answered)
    if values.dtype == bool:
        return Decision("label", task.from_selection(values, outputs), answered)
    return _read_labels(values, answered, task)


def _read_numbers(values: Array, answered: Array | None) -> Decision:
    if values.dtype == bool or values.shape[1:] not in ((), (2,)):
        raise ValueError(
            "On a regressor the rule must return predictions, or (n, 2) intervals. To decline "
            "rows, return (predictions, answered)."
        )
    values = values.astype(np.float64, copy=False)
    declined = np.isnan(values if values.ndim == 1 else values.min(axis=1))
    if values.ndim == 1:
        check_finite(values[~declined], "The rule's predictions")
    kind = "value" if values.ndim == 1 else "interval"
    return Decision(kind, values, _also_declining(declined, answered))


def _read_labels(values: Array, answered: Array | None, task: Task) -> Decision:
    declined = missing(values) if answered is None else missing(values) | ~answered
    markers = (-1, "abstain") if str(task.abstain_label) == "auto" else (task.abstain_label,)
    for marker in markers:
        comparable = values.dtype.kind == "O" or isinstance(marker, str) == (
            values.dtype.kind == "U"
        )
        if comparable and marker is not None and marker not in task.classes.tolist():
            declined[~declined] = values[~declined] == marker
    codes = np.zeros(len(values), np.int32)
    if not declined.all():
        name = "The rule's decision (return a boolean mask to select rows)"
        codes[~declined] = encode_labels(values[~declined], task.classes, name)
    return Decision("label", codes, _also_declining(declined, answered))


def _also_declining(declined: Array, answered: Array | None) -> Array | None:
    if not declined.any():
        return answered
    return ~declined if answered is None else answered & ~declined


@dataclass(frozen=True, eq=False)
class Rows:
    """The model's outputs on some rows, the encoded truth and the metadata that risks read."""

    task: Task
    outputs: Any  # An array or Lists, as is `truth`.
    truth: Any
    data: dict[str, Any] = field(default_factory=dict)
    is_labelled: bool = True  # If not, `truth` is a placeholder, and no risk may read it.

    def __len__(self) -> int:
        return len(self.outputs)

    @property
    def width(self) -> int:
        """The mean number of scores in a row."""
        return row_width(self.task, self.truth)

    @cached_property
    def sorted_cuts(self) -> dict[Any, Array]:
        """By rule, the cuts that were sorted to make a grid, until the sweep takes them over."""
        return {}

    def take(self, rows: Array | slice) -> "Rows":
        """Select rows by position."""
        data = take_rows(self.data, rows)
        return Rows(self.task, self.outputs[rows], self.truth[rows], data, self.is_labelled)

    def with_other_labels(self) -> "Rows":
        """Return these rows with every label changed."""
        if self.task.kind == "multilabel":
            return replace(self, truth=~self.truth)
        if self.task.kind == "regression":
            return replace(self, truth=self.truth + 1e6 * (1 + np.abs(self.truth).max()))
        return replace(self, truth=(self.truth.astype(np.intp) + 1) % len(self.task.classes))

    def load(self) -> "Rows":
        """Return these rows, whose outputs are at hand."""
        return self

    def outcome(self, decision: Decision) -> "Outcome":
        """Set a decision beside the truth."""
        return Outcome(self, decision.kind, lambda: decision)


def row_width(task: Task, y: Any) -> int:
    """Return the mean number of scores in a row, rounded up, to size batches by."""
    return max(-(-y.size // len(y)) if isinstance(y, Lists) else len(task.classes), 1)


def make_rows(task: Task, outputs: Array, truth: Array | None, data: dict[str, Any]) -> Rows:
    """Return rows with their encoded labels, or with a placeholder if there are none."""
    if truth is None:
        return Rows(task, outputs, placeholder_truth(task, outputs), data, is_labelled=False)
    if task.has_lists:
        check_same_shapes(outputs, truth)
    return Rows(task, outputs, truth, data)


class Outcome:
    """A rule's decisions on some rows, beside the truth: what a risk computes its loss from.

    The calibrator builds these. Each attribute is an array with one entry a row, computed when
    first read. ``y`` and ``decision`` are in the user's own labels; the others spare a risk from
    knowing them.

    Attributes
    ----------
    kind : {"label", "set", "interval", "value"}
        What the rule returns: a class, a set of classes, an interval or a number.
    data : dict
        The metadata named in the risk's ``needs``.

    See Also
    --------
    RiskFunction : Receives one in ``loss`` and ``where``.

    Examples
    --------
    >>> from ltt_sklearn.risks import RiskFunction
    >>> class Misses(RiskFunction):
    ...     alpha = 0.05
    ...     def loss(self, outcome):
    ...         return outcome.positive & ~outcome.selected
    """

    def __init__(
        self, rows: Rows, kind: str, decide: Callable[[], Decision], **known: Array
    ) -> None:
        self.kind = kind
        self.data = rows.data
        self._rows = rows
        self._decide = decide
        # A sweep knows these for less than it costs to work them out from the decision.
        self.__dict__.update(known)

    def __len__(self) -> int:
        return len(self._rows)

    @cached_property
    def _decision(self) -> Decision:
        return self._decide()

    @property
    def _truth(self) -> Array:
        if not self._rows.is_labelled:
            raise MissingLabelsError(f"{NO_LABELS} A risk or the objective needs labels.")
        return self._rows.truth

    def _require(self, name: str, *kinds: str) -> None:
        if self.kind not in kinds:
            raise TypeError(
                f"outcome.{name} is not defined when the rule returns {KINDS[self.kind]}."
            )

    @cached_property
    def y(self) -> Array:
        """The truth, in the user's labels."""
        return for_user(self._rows.task.decode(self._truth)).copy()

    @cached_property
    def decision(self) -> Array:
        """What ``predict``, ``predict_set`` or ``predict_interval`` would return."""
        return for_user(self._decision.shown(self._rows.task, self._rows.outputs)).copy()

    @cached_property
    def answered(self) -> Array:
        """Whether the rule answered."""
        return self._decision.answered_mask()

    @cached_property
    def positive(self) -> Array:
        """Whether the true label is ``pos_label``."""
        self._require("positive", "label")
        return self._truth == self._rows.task.require_positive("The risk or objective")

    @cached_property
    def selected(self) -> Array:
        """Whether the rule answered ``pos_label``."""
        self._require("selected", "label")
        positive = self._rows.task.require_positive("The risk or objective")
        return (self._decision.values == positive) & self.answered

    @cached_property
    def rejected(self) -> Array:
        """Whether the rule answered a label other than ``pos_label``."""
        return self.answered & ~self.selected

    @cached_property
    def correct(self) -> Array:
        """Whether the rule answered the true label."""
        self._require("correct", "label")
        return (self._decision.values == self._truth) & self.answered

    @cached_property
    def kept(self) -> Array:
        """Whether the row keeps a cheaper answer: one before a cascade's last, or if selected."""
        return self.selected if self._decision.kept is None else self._decision.kept

    @cached_property
    def agrees(self) -> Array:
        """Whether the answer is the last model's. Outside a cascade, y says where they match."""
        if self._decision.stage is None:
            return ~self.selected | self.positive
        if (last := self._decision.last) is None or (last < 0).any():
            raise ValueError(
                "outcome.agrees needs the last model's class scores on every row. Declare "
                'RiskStructure("kept") for a risk that reads it.'
            )
        return (self._decision.values == last) & self.answered

    @cached_property
    def cost(self) -> Array:
        """In a cascade, the cost of all the models that the row reaches."""
        if self._decision.cost is None:
            raise ValueError("The cost is defined only for a rule with costs, such as Cascade.")
        return self._decision.cost

    @cached_property
    def error(self) -> Array:
        """The absolute error of a numeric prediction; 0 where the rule declined."""
        self._require("error", "value")
        return np.where(self.answered, np.abs(self._decision.values - self._truth), 0.0)

    @cached_property
    def size(self) -> Array:
        """The number of labels in the set, or the width of the interval; 0 where declined."""
        self._require("size", "set", "interval")
        values = self._decision.values
        size = values.sum(axis=1) if self.kind == "set" else values[:, 1] - values[:, 0]
        return np.where(self.answered, np.maximum(size, 0), 0)

    @cached_property
    def n_true(self) -> Array:
        """The number of true labels."""
        self._require("n_true", "set")
        truth = self._truth
        return truth.sum(axis=1) if truth.ndim == 2 else np.ones(len(truth), int)

    @cached_property
    def hits(self) -> Array:
        """The number of true labels in the set; 0 where declined."""
        self._require("hits", "set")
        truth, mask = self._truth, self._decision.values
        found = (mask & truth).sum(axis=1) if truth.ndim == 2 else mask[np.arange(len(mask)), truth]
        return np.where(self.answered, found, 0)

    @cached_property
    def covered(self) -> Array:
        """Whether the interval holds the true value, or the set holds every true label."""
        self._require("covered", "set", "interval")
        if self.kind == "set":
            return (self.hits == self.n_true) & self.answered
        low, high = self._decision.values.T
        return (low <= self._truth) & (self._truth <= high) & self.answered
