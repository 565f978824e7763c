"""From the user's model, X and y to labelled rows: the task, the rule and the one pass."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ltt_sklearn._certification._defaults import default_risk, default_rule
from ltt_sklearn._core._outcome import Rows
from ltt_sklearn._model._classes import infer_classes
from ltt_sklearn._model._labels import distinct_labels
from ltt_sklearn._model._outputs import is_regression_model, model_classes, model_outputs
from ltt_sklearn._model._task import Task, classification_task
from ltt_sklearn._utils._containers import column_names, count_rows, take_rows
from ltt_sklearn._utils._parallel import BATCH_CELLS, Workers
from ltt_sklearn._utils._typing import Array, Setting
from ltt_sklearn.risks import RiskFunction
from ltt_sklearn.rules import DecisionRule


def _run_model(
    rule: DecisionRule | None, model: Any, method: str, X: Any, workers: Workers
) -> Array:
    """Return the outputs for all rows; X is sliced only if there are several batches."""
    func = model_outputs if rule is None else rule._outputs
    batches = workers.batches(count_rows(X))
    if method == "precomputed" or not batches:
        return func(model, method, X)
    parts = [X] if len(batches) == 1 else (take_rows(X, batch) for batch in batches)
    outputs = workers.map(func, ((model, method, p) for p in parts), len(batches), "model outputs")
    return outputs[0] if len(outputs) == 1 else np.concatenate(outputs)


@dataclass(frozen=True, eq=False)
class PendingRows:
    """Multilabel rows whose outputs, which may not fit in memory, are made a batch at a time."""

    task: Task
    model: Any
    X: Any
    y: Any
    data: dict[str, Any]

    def __len__(self) -> int:
        return self.y.shape[0]

    def take(self, rows: Array | slice) -> "PendingRows":
        """Select rows by position."""
        data = {name: take_rows(values, rows) for name, values in self.data.items()}
        return PendingRows(self.task, self.model, take_rows(self.X, rows), self.y[rows], data)

    def load(self) -> Rows:
        """Run the model."""
        outputs = self.task._check_outputs(model_outputs(self.model, self.task.method, self.X))
        return Rows(self.task, outputs, self.task._encode(self.y), self.data)


@dataclass(frozen=True, eq=False)
class Reader:
    """Works out the task from the model, the labels, the risks and the rule, and reads the rows."""

    model: Any
    method: str
    risks: list[RiskFunction] | None
    rule: DecisionRule | None
    pos_label: Any
    abstain_label: Any
    first_setting: Setting | None  # Of the user's grid, to see what an opaque rule returns.
    workers: Workers

    def read(
        self, X: Any, y: Any, data: dict[str, Any]
    ) -> tuple[Rows | PendingRows, list[RiskFunction], DecisionRule]:
        """Return the rows, with the risks and the rule that apply to them."""
        outputs = None
        if y.ndim == 2:
            task = self._plain_task("multilabel", np.arange(y.shape[1]))
        elif self._says_regression():
            task = self._plain_task("regression", np.empty(0))
        else:
            outputs = _run_model(None, self.model, self.method, X, self.workers)
            task = self._task_from_outputs(X, y, outputs)
        risks = self.risks or [default_risk(task)]
        rule = default_rule(task, risks) if self.rule is None else self.rule
        rule._check_serves(task)
        if task.kind == "multilabel" and rule._design is not None:
            is_large = self.method == "precomputed" and math.prod(y.shape) > BATCH_CELLS
            if is_large or self.workers.batch_size is not None:
                return PendingRows(task, self.model, X, y, data), risks, rule
        if outputs is None:
            outputs = _run_model(rule, self.model, self.method, X, self.workers)
        task._check_outputs(outputs, extra_columns=rule._design is None)
        rule._check_outputs(task, outputs)
        return Rows(task, outputs, task._encode(y), data), risks, rule

    def _plain_task(self, kind: str, classes: Array) -> Task:
        if self.pos_label is not None:
            raise ValueError(f"pos_label has no meaning in a {kind} task; leave it None.")
        return Task(kind, self.method, classes, None, self.abstain_label)

    def _risks_serve(self, *kinds: str) -> bool:
        return all(set(kinds) & set(risk._profiles) for risk in self.risks or [])

    def _says_regression(self) -> bool:
        """Tell whether the model, the risks or the rule settle that y is a number to predict."""
        if model_classes(self.model) is not None:
            return False
        if self.rule is not None and "regression" not in self.rule._tasks:
            return False
        return (
            (self.rule is not None and self.rule._tasks == ("regression",))
            or not self._risks_serve("label", "set")
            or (is_regression_model(self.model) and self._risks_serve("value", "interval"))
        )

    def _task_from_outputs(self, X: Any, y: Array, outputs: Array) -> Task:
        classes = model_classes(self.model)
        if classes is None:
            width = 2 if outputs.ndim == 1 else outputs.shape[1]
            seen = distinct_labels(y)
            is_opaque = self.rule is not None and self.rule._design is None
            is_continuous = y.dtype.kind == "f" and bool((seen % 1).any())
            is_count = y.dtype.kind in "iuf" and width == 2 < len(seen) and not is_opaque
            if (is_continuous or is_count) and self._risks_serve("value", "interval"):
                return self._plain_task("regression", np.empty(0))
            if is_continuous:
                raise ValueError(
                    f"Unknown label type: y is continuous, and {self.risks} is about classes. On "
                    "a regressor use Coverage, ErrorAbove, MeanAbsoluteError or MeanSquaredError."
                )
            if self.rule is not None and is_opaque and width != len(seen):
                width = self._classes_of_rule(self.rule, outputs, len(seen))
            columns = column_names(X) if self.method == "precomputed" else []
            classes = infer_classes(seen, outputs, width, columns, self.pos_label)
        return classification_task(classes, self.method, self.pos_label, self.abstain_label)

    def _classes_of_rule(self, rule: DecisionRule, outputs: Array, n_seen: int) -> int:
        """Count the classes where the columns are the rule's business and need not match them."""
        result = rule.decide(outputs.copy(), **(self.first_setting or {}))
        shape = np.shape(result[0] if isinstance(result, tuple) else result)
        return shape[1] if len(shape) == 2 else max(n_seen, 2)
