"""A fitted model with the layout that its inputs and outputs had, for ``fit`` and ``predict``."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ltt_sklearn._model._labels import as_target, check_label_columns
from ltt_sklearn._model._outputs import join_precomputed
from ltt_sklearn._model._task import Task
from ltt_sklearn._utils._containers import check_columns, count_rows, take_rows
from ltt_sklearn._utils._parallel import Workers
from ltt_sklearn._utils._saving import Saved
from ltt_sklearn._utils._typing import Array


@dataclass(frozen=True, eq=False)
class ModelReader(Saved):
    """Reads new rows and labels as the calibration rows were read."""

    model: Any
    task: Task
    columns: list[Any]  # Of X, if it had names.
    label_columns: list[Any]  # Of a multilabel y, if it or the scores had names.
    shape: tuple[int, ...] | None  # Of one row's outputs.

    def outputs(self, X: Any, run: Callable[..., Array], extra_columns: bool) -> Array:
        """Call ``run(model, method, X)``, and check that its result is laid out as at ``fit``."""
        check_columns(self.columns, X)
        outputs = run(self.model, self.task.method, join_precomputed(self.model, X))
        return self.task.check_outputs(outputs, extra_columns, self.shape)

    def truth(self, y: Any) -> Array:
        """Return the encoded labels."""
        check_label_columns(self.label_columns, y)
        return self.task.encode(as_target(y))


def run_in_batches(
    run: Callable[..., Array], model: Any, method: str, X: Any, workers: Workers
) -> Array:
    """Return the outputs for all rows; X is sliced only if there are several batches."""
    batches = workers.batches(count_rows(X))
    if method == "precomputed" or not batches:
        return run(model, method, X)
    parts = [X] if len(batches) == 1 else (take_rows(X, batch) for batch in batches)
    outputs = workers.map(run, ((model, method, p) for p in parts), len(batches), "model outputs")
    return outputs[0] if len(outputs) == 1 else np.concatenate(outputs)
