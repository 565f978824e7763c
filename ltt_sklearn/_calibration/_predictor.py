"""Applying a chosen λ to new rows, a batch at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ltt_sklearn._calibration._choice import Choice, SeparateChoice
from ltt_sklearn._core._outcome import Decision, Outcome, Rows
from ltt_sklearn._inputs._outputs import join_precomputed
from ltt_sklearn._inputs._reader import ModelReader
from ltt_sklearn._inputs._task import Task
from ltt_sklearn._inputs._wrapper import collect_metadata
from ltt_sklearn._utils import Array, Setting
from ltt_sklearn._utils._containers import check_rows, take_rows
from ltt_sklearn._utils._parallel import BATCH_CELLS, Workers
from ltt_sklearn.risks._groups import grouping_needs
from ltt_sklearn.rules import DecisionRule
from ltt_sklearn.rules._base import BoundRule

Reading = Callable[[Decision, Task, Array], Array]


@dataclass(frozen=True, eq=False)
class Predictor:
    """The model, the rule and its λ."""

    reader: ModelReader
    rule: DecisionRule
    choice: Choice

    @property
    def needs(self) -> tuple[str, ...]:
        """The metadata that tell which λ a row gets."""
        return (
            grouping_needs(self.choice.grouping) if isinstance(self.choice, SeparateChoice) else ()
        )

    def decide(self, X: Any, params: dict[str, Any], **options: Any) -> tuple[Decision, Array]:
        """Return the decisions, and the outputs behind them; ``options`` go to ``outputs_at``."""
        rule = BoundRule(self.rule, self.reader.task)
        data = collect_metadata(X, self.needs, params)
        if data:
            check_rows(X, **{name: values for name, values in data.items() if name != "X"})
        return self.choice.decide(rule, partial(self._outputs, rule, **options), X, data)

    def read(self, X: Any, params: dict[str, Any], reading: Reading, workers: Workers) -> Array:
        """Return one reading of the decisions, holding the outputs of one batch at a time."""
        X, task = join_precomputed(self.reader.model, X), self.reader.task
        is_table = task.kind == "multilabel" and task.method == "precomputed"
        batches = workers.batches(
            check_rows(X, **params), BATCH_CELLS // len(task.classes) + 1 if is_table else None
        )
        if len(batches) < 2:
            return self._read_batch(X, params, reading)
        parts = ((take_rows(X, batch), take_rows(params, batch), reading) for batch in batches)
        return np.concatenate(workers.map(self._read_batch, parts, len(batches), "predicting"))

    def outcome(
        self, X: Any, y: Any, needs: tuple[str, ...], params: dict[str, Any]
    ) -> tuple[Outcome, Rows]:
        """Set the decisions on labelled rows beside their truth."""
        (decision, outputs), truth = self.decide(X, params), self.reader.truth(y)
        data = collect_metadata(X, needs, params)
        check_rows(outputs, y=truth, **{k: v for k, v in data.items() if k != "X"})
        rows = Rows(self.reader.task, outputs, truth, data)
        return rows.outcome(decision), rows

    def _outputs(self, rule: BoundRule, X: Any, setting: Setting, **options: Any) -> Array:
        at = rule.tags.outputs_at
        run = rule.tags.outputs if at is None else partial(at, setting, **options)
        return self.reader.outputs(X, run, rule.takes_extra_columns)

    def _read_batch(self, X: Any, params: dict[str, Any], reading: Reading) -> Array:
        options = {"last": False} if reading is stages else {}  # Its answers are not read.
        decision, outputs = self.decide(X, params, **options)
        return reading(decision, self.reader.task, outputs)


def selected_rows(decision: Decision, task: Task, outputs: Array) -> Array:
    """Read the rows given ``pos_label``."""
    return (decision.values == task.require_positive("select")) & decision.answered_mask()


def answered_rows(decision: Decision, task: Task, outputs: Array) -> Array:
    """Read the rows not declined."""
    return decision.answered_mask()


def stages(decision: Decision, task: Task, outputs: Array) -> Array:
    """Read which model answers each row."""
    assert decision.stage is not None
    return decision.stage
