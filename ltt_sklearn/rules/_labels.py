"""Rules that give each row one label, or decline it."""

import numpy as np

from ltt_sklearn._core._grid import Grid
from ltt_sklearn._core._losses import Flips
from ltt_sklearn._core._outcome import Decision, Outcome, Rows, read_decision
from ltt_sklearn._model._task import Task
from ltt_sklearn._utils._typing import Array, Setting
from ltt_sklearn.rules._base import DecisionRule, Design, Sweep, everywhere, threshold_extremes


class _OneAgainstRest(DecisionRule):
    _tasks = ("binary", "multiclass")

    def _check_serves(self, task: Task) -> None:
        super()._check_serves(task)
        task._require_positive(type(self).__name__)

    def _view(self, task: Task, outputs: Array) -> Array:
        return task._score(outputs)

    @staticmethod
    def _state(rows: Rows, selected: bool, answered: bool = True) -> Outcome:
        result = everywhere(rows, selected), None if answered else everywhere(rows, False)
        return rows.outcome(read_decision(result, rows.task, rows.outputs))

    @staticmethod
    def _positive_label(task: Task) -> object:
        return task.classes.tolist()[task.positive]


class Threshold(_OneAgainstRest):
    """Predict ``pos_label`` where its score is at least ``threshold``.

    Other rows get the other class or, with several, the best of the others.
    """

    _design = Design(
        "label",
        {"selected": {"threshold": -1}, "rejected": {"threshold": 1}},
        threshold_extremes(np.inf),
    )

    def decide(self, outputs: Array, threshold: float) -> Array:
        """Return the mask of the rows selected; see :meth:`DecisionRule.decide`."""
        return outputs >= threshold

    def _sweep(self, rows: Rows, grid: Grid) -> Sweep:
        states = (self._state(rows, selected) for selected in (False, True))
        return Sweep(states, (Flips("threshold", self._cuts(rows)[None]),))

    def _describe(self, task: Task, setting: Setting) -> str:
        label, threshold = self._positive_label(task), setting["threshold"]
        if np.isinf(threshold):
            return f"predict {label!r} for {'no' if threshold > 0 else 'every'} row"
        return f"predict {label!r} where its score is at least the threshold"


class AbstentionBand(_OneAgainstRest):
    """Predict ``pos_label`` from ``high`` up and the other class below ``low``; decline between.

    Grid points with ``low`` above ``high`` are left out.
    """

    _design = Design(
        "label",
        {"selected": {"high": -1}, "rejected": {"low": 1}, "answered": {"low": 1, "high": -1}},
        (
            {"low": -np.inf, "high": np.inf},
            {"low": np.inf, "high": np.inf},
            {"low": -np.inf, "high": -np.inf},
        ),
        declines=True,
    )

    def decide(self, outputs: Array, low: float, high: float) -> tuple[Array, Array]:
        """Return the rows selected and the rows answered; see :meth:`DecisionRule.decide`."""
        selected = outputs >= high
        return selected, selected | (outputs < low)

    def _sweep(self, rows: Rows, grid: Grid) -> Sweep:
        cuts = self._cuts(rows)[None]
        states = (self._state(rows, *flags) for flags in [(False,), (False, False), (True,)])
        return Sweep(states, (Flips("low", cuts), Flips("high", cuts)))

    def _allows(self, values: dict[str, Array]) -> Array:
        return values["low"] <= values["high"]

    def _describe(self, task: Task, setting: Setting) -> str:
        return (
            f"predict {self._positive_label(task)!r} where its score is at least high, another "
            "label below low, and decline between"
        )


class ConfidenceAbstention(DecisionRule):
    """Predict the top class where its score is at least ``threshold``, and decline elsewhere."""

    _tasks = ("binary", "multiclass")
    _design = Design(
        "label",
        {part: {"threshold": -1} for part in ("selected", "rejected", "answered")},
        threshold_extremes(np.inf),
        declines=True,
    )

    def decide(self, outputs: Array, threshold: float) -> tuple[Array, Array]:
        """Return each row's top column and the rows answered."""
        return outputs.argmax(axis=1), outputs.max(axis=1) >= threshold

    def _view(self, task: Task, outputs: Array) -> Array:
        return task._table(outputs)

    def _decision(self, task: Task, outputs: Array, setting: Setting) -> Decision:
        return Decision("label", *self.decide(self._view(task, outputs), **setting))

    def _cuts(self, rows: Rows) -> Array:
        return super()._cuts(rows).max(axis=1)

    def _sweep(self, rows: Rows, grid: Grid) -> Sweep:
        top = rows.task._own_answer(rows.outputs)
        states = (rows.outcome(Decision("label", top, everywhere(rows, f))) for f in (False, True))
        return Sweep(states, (Flips("threshold", self._cuts(rows)[None]),))

    def _describe(self, task: Task, setting: Setting) -> str:
        return "answer where the top score is at least the threshold, else decline"
