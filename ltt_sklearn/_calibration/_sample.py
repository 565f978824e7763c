"""The calibration rows, with all that is known about each."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ltt_sklearn._calibration._sampling import Sampling
from ltt_sklearn._certification._issuing import DataDigest
from ltt_sklearn._core._outcome import Rows
from ltt_sklearn._model._chance import warn_if_worse_than_chance
from ltt_sklearn._model._outputs import model_scores
from ltt_sklearn._model._task import Task
from ltt_sklearn._utils._containers import take_rows
from ltt_sklearn._utils._parallel import BATCH_CELLS, Workers
from ltt_sklearn._utils._random import Seed
from ltt_sklearn._utils._typing import Array
from ltt_sklearn.risks._groups import Groups
from ltt_sklearn.rules._bound import BoundRule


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
        outputs = self.task.check_outputs(model_scores(self.model, self.task.method, self.X))
        return Rows(self.task, outputs, self.task.encode(self.y), self.data)


@dataclass(frozen=True, eq=False)
class Sample:
    """Labelled rows, each risk's groups among them, and the seed of their shuffles."""

    rows: Rows | PendingRows
    groups: list[Groups | None]
    sampling: Sampling
    seed: Seed
    _digest: DataDigest = field(default_factory=DataDigest)  # Of pending rows, as they pass.

    def __len__(self) -> int:
        """Return the number of independent units: the groups, or else the rows."""
        return self.sampling.n_units

    def rows_of(self, units: Array) -> Rows:
        """Return the rows of some units."""
        return self.rows.take(self.sampling.rows_of(units)).load()

    def batches(self, workers: Workers) -> Iterator[Rows]:
        """Yield the rows in order: all at once, or as few batches as the jobs can run at a time."""
        if isinstance(self.rows, Rows):
            yield self.rows
            return
        batches = workers.batches(
            len(self.rows), max(BATCH_CELLS // len(self.rows.task.classes), 1)
        )
        parts = ((self.rows.take(batch),) for batch in batches)
        for rows in workers.each(PendingRows.load, parts, len(batches), "sweeping rows"):
            self._digest.update(rows.outputs, rows.truth)
            yield rows

    def sha256(self) -> str:
        """Identify the outputs and the labels, once the rows have been measured."""
        if isinstance(self.rows, Rows):
            return DataDigest().update(self.rows.outputs, self.rows.truth).hexdigest()
        return self._digest.hexdigest()

    def cautions(self, rule: BoundRule) -> list[str]:
        """Warn of scores that the rule would read backwards, and return the warnings."""
        if rule.takes_extra_columns or not isinstance(self.rows, Rows):
            return []
        return warn_if_worse_than_chance(rule.task, self.rows.outputs, self.rows.truth)
