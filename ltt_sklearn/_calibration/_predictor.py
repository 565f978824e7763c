"""Applying a chosen λ to new rows, a batch at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ltt_sklearn._core._outcome import Decision
from ltt_sklearn._model._outputs import join_precomputed
from ltt_sklearn._model._task import Task
from ltt_sklearn._utils._containers import check_columns, check_rows, take_rows
from ltt_sklearn._utils._parallel import BATCH_CELLS, Workers
from ltt_sklearn._utils._typing import Array, Setting
from ltt_sklearn.rules import DecisionRule

Reading = Callable[[Decision, Task, Array], Array]


@dataclass(frozen=True, eq=False)
class Predictor:
    """The model, the rule and its λ, with the layout that the outputs had at ``fit``."""

    model: Any
    rule: DecisionRule
    task: Task
    setting: Setting
    columns: list[Any]  # Of X, if it had names.
    output_shape: tuple[int, ...] | None  # Of one row.

    def decide(self, X: Any) -> tuple[Decision, Array]:
        """Return the decisions, and the outputs behind them."""
        check_columns(self.columns, X)
        outputs = self.rule._outputs(self.model, self.task.method, join_precomputed(self.model, X))
        self.task._check_new_outputs(outputs, self.output_shape, self.rule._design is None)
        return self.rule._decision(self.task, outputs, self.setting), outputs

    def read(self, X: Any, reading: Reading, workers: Workers) -> Array:
        """Return one reading of the decisions, holding the outputs of one batch at a time."""
        X = join_precomputed(self.model, X)
        is_table = self.task.kind == "multilabel" and self.task.method == "precomputed"
        at_most = BATCH_CELLS // len(self.task.classes) + 1 if is_table else None
        batches = workers.batches(check_rows(X), at_most)
        if len(batches) < 2:
            return self._read_batch(X, reading)
        parts = ((take_rows(X, batch), reading) for batch in batches)
        return np.concatenate(workers.map(self._read_batch, parts, len(batches), "predicting"))

    def _read_batch(self, X: Any, reading: Reading) -> Array:
        decision, outputs = self.decide(X)
        return reading(decision, self.task, outputs)


def selected_rows(decision: Decision, task: Task, outputs: Array) -> Array:
    """Read the rows given ``pos_label``."""
    return (decision.values == task._require_positive("select")) & decision.answered_mask()


def answered_rows(decision: Decision, task: Task, outputs: Array) -> Array:
    """Read the rows not declined."""
    return decision.answered_mask()
