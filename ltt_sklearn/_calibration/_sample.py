"""The calibration rows, with all that is known about each."""

import collections
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ltt_sklearn._calibration._sampling import Sampling
from ltt_sklearn._certification._issuing import DataDigest
from ltt_sklearn._core._outcome import Rows
from ltt_sklearn._inputs._outputs import model_scores
from ltt_sklearn._inputs._reader import check_direction, note_logits, warn_if_worse_than_chance
from ltt_sklearn._inputs._task import Task, seed_scores
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._containers import take_rows
from ltt_sklearn._utils._parallel import BATCH_CELLS, Workers
from ltt_sklearn._utils._random import Seed
from ltt_sklearn.risks._base import RiskFunction
from ltt_sklearn.risks._groups import Groups, find_groups
from ltt_sklearn.rules._base import BoundRule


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
    _digests: list[str] = field(default_factory=list)  # Of pending rows, once they have passed.

    def __len__(self) -> int:
        """Return the number of independent units: the groups, or else the rows."""
        return self.sampling.n_units

    def rows_of(self, units: Array) -> Rows:
        """Return the rows of some units."""
        return self.rows.take(self.sampling.rows_of(units)).load()

    def take(self, rows: Array, groups: list[Groups | None], rule: BoundRule) -> "Sample":
        """Return the sample that a fit on these rows alone would have."""
        part = self.rows.take(rows)
        return Sample(part, groups, self.sampling.take(rows), seed_for(self.seed, part, rule))

    def batches(self, workers: Workers) -> Iterator[Rows]:
        """Yield the rows in order: all at once, or as few batches as the jobs can run at a time."""
        if isinstance(self.rows, Rows):
            yield self.rows
            return
        batches = workers.batches(
            len(self.rows), max(BATCH_CELLS // len(self.rows.task.classes), 1)
        )
        digest, parts = DataDigest(), ((self.rows.take(batch),) for batch in batches)
        for rows in workers.each(PendingRows.load, parts, len(batches), "sweeping rows"):
            digest.update(rows.outputs, rows.truth)
            yield rows
        self._digests.append(digest.hexdigest())

    def sha256(self) -> str:
        """Identify the outputs and the labels."""
        if isinstance(self.rows, Rows):
            return DataDigest().update(self.rows.outputs, self.rows.truth).hexdigest()
        if not self._digests:
            collections.deque(self.batches(Workers(None, None, 0)), maxlen=0)
        return self._digests[0]

    def cautions(self, rule: BoundRule, is_direction_stated: bool = True) -> list[str]:
        """Return the signs that the rule would misread the scores, and warn of the grave ones."""
        if not isinstance(self.rows, Rows):
            return []
        task, outputs, truth = rule.task, self.rows.outputs, self.rows.truth
        by_class = rule.tags.reads == "class_scores"
        if by_class and rule.tags.has_stages:
            tables = rule.view(outputs)
            found = note_logits(task, tables[:, 0])
            for k in range(tables.shape[1]):
                whose = f"The scores of model {k} of the cascade"
                found += warn_if_worse_than_chance(task, tables[:, k], truth, whose)
            return found
        if rule.takes_extra_columns:
            return []
        if not is_direction_stated:
            check_direction(task, outputs, truth, "pos_label")
        found = note_logits(task, outputs) if by_class else []
        return found + warn_if_worse_than_chance(task, outputs, truth)


def labels_of(rows: Rows | PendingRows) -> Any:
    """Return y, as the user gave it."""
    return rows.y if isinstance(rows, PendingRows) else rows.task.decode(rows.truth)


def with_outputs(seed: Seed, rows: Rows | PendingRows, rule: BoundRule) -> Seed:
    """Mix the rows' outputs into a seed. Multilabel outputs may not exist before the shuffle."""
    if rows.task.kind == "multilabel":
        return seed
    return seed.with_scores(seed_scores(rows.task, rows.load().outputs, len(rule.tags.costs)))


def seed_for(seed: Seed, rows: Rows | PendingRows, rule: BoundRule) -> Seed:
    """Return the seed that a fit on these rows alone would have."""
    return with_outputs(seed.for_labels(labels_of(rows)), rows, rule)


def sample_of(
    rows: Rows | PendingRows,
    y: Any,
    risks: list[RiskFunction],
    sampling: Sampling,
    seed: Seed,
) -> Sample:
    """Find each risk's groups among the rows."""
    groups = [find_groups(risk, rows.task, y, rows.data) for risk in risks]
    return Sample(rows, groups, sampling, seed)
