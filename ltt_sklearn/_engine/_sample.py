"""What a calibration is given: the sample of rows, and the settings of the fit."""

import collections
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._core._design import Design
from ltt_sklearn._core._grid import Grid
from ltt_sklearn._core._outcome import Rows, row_width
from ltt_sklearn._engine._objective import Objective
from ltt_sklearn._inputs._lists import Lists, check_same_shapes
from ltt_sklearn._inputs._outputs import Task, model_lists, model_scores, seed_scores
from ltt_sklearn._inputs._reader import run_in_batches
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._containers import take_rows
from ltt_sklearn._utils._parallel import BATCH_CELLS, Workers
from ltt_sklearn._utils._random import Seed
from ltt_sklearn.risks import RiskFunction
from ltt_sklearn.risks._constraints import state_risks
from ltt_sklearn.risks._groups import Segments, find_segments
from ltt_sklearn.rules._base import BoundRule


@dataclass(frozen=True, eq=False)
class PendingRows:
    """Multilabel rows whose outputs, which may not fit in memory, are made a batch at a time."""

    task: Task
    model: Any
    X: Any
    y: Any
    data: dict[str, Any]
    positions: Array  # Among the user's rows, for errors.
    batch_size: int | None

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def width(self) -> int:
        """The mean number of scores in a row."""
        return row_width(self.task, self.y)

    def take(self, rows: Array | slice) -> "PendingRows":
        """Select rows by position."""
        X, data = take_rows(self.X, rows), take_rows(self.data, rows)
        return replace(self, X=X, y=self.y[rows], data=data, positions=self.positions[rows])

    def batches(self, workers: Workers) -> Iterator[Rows]:
        """Yield the rows in order, holding only as many batches as the jobs can run at a time."""
        batches = workers.batches(len(self), max(BATCH_CELLS // self.width, 1))
        parts = ((self.take(batch),) for batch in batches)
        return workers.each(PendingRows.load, parts, len(batches), "sweeping rows")

    def load(self) -> Rows:
        """Run the model."""
        task = self.task
        run = model_lists if task.has_lists else model_scores
        outputs = run_in_batches(run, self.model, task.method, self.X, Workers(self.batch_size))
        if task.has_lists:
            check_same_shapes(outputs, self.y, self.positions)
        return Rows(task, task.check_outputs(outputs), task.encode(self.y), self.data)


@dataclass(frozen=True, eq=False)
class Sample:
    """Calibration rows, with their design, each risk's segments, and the seed of their shuffles."""

    rows: Rows | PendingRows
    segments: list[Segments | None]
    design: Design
    seed: Seed
    look: int | None = None  # Of partial_fit.
    segment: Any = None  # Set, with its name, if these rows are one segment that is tested alone.
    segment_name: str | None = None
    _digests: list[str] = field(default_factory=list)  # Of pending rows, once they have passed.

    def __len__(self) -> int:
        """Return the number of independent units: the groups, or else the rows."""
        return self.design.n_units

    def rows_of(self, units: Array) -> Rows:
        """Return the rows of some units."""
        return self.rows.take(self.design.rows_of(units)).load()

    def describe(self) -> dict[str, int]:
        """Return the sizes, for a certificate's ``method``."""
        n_groups = {"n_groups": len(self)} if self.design.is_grouped else {}
        return {"n_rows": len(self.rows), **n_groups}

    def batches(self, workers: Workers) -> Iterator[Rows]:
        """Yield the rows in order: all at once, or as few batches as the jobs can run at a time."""
        if isinstance(self.rows, Rows):
            yield self.rows
            return
        digest = DataDigest()
        for rows in self.rows.batches(workers):
            digest.update(rows.outputs, rows.truth)
            yield rows
        self._digests.append(digest.hexdigest())

    def sha256(self) -> str:
        """Identify the outputs and the labels."""
        if isinstance(self.rows, Rows):
            return DataDigest().update(self.rows.outputs, self.rows.truth).hexdigest()
        if not self._digests:
            collections.deque(self.batches(Workers()), maxlen=0)
        return self._digests[0]


def make_sample(
    rows: Any, risks: list[RiskFunction], design: Design, seed: Seed, look: int | None = None
) -> Sample:
    """Find each risk's segments among the rows."""
    return Sample(rows, [find_segments(risk, rows) for risk in risks], design, seed, look)


def with_outputs(seed: Seed, rows: Rows | PendingRows, rule: BoundRule) -> Seed:
    """Mix the rows' outputs into a seed. Multilabel outputs may not exist before the shuffle."""
    if rows.task.kind == "multilabel":
        return seed
    return seed.with_scores(seed_scores(rows.task, rows.load().outputs, len(rule.tags.costs)))


def seed_for(seed: Seed, rows: Rows | PendingRows, rule: BoundRule) -> Seed:
    """Return the seed that a fit on these rows alone would have."""
    if isinstance(rows, PendingRows):
        y = rows.y
    else:
        y = rows.task.decode(rows.truth) if rows.is_labelled else None
    return with_outputs(seed.for_labels(y), rows, rule)


@dataclass(frozen=True, eq=False)
class FitConfig:
    """The settings of a fit. None stands for a default that depends on the sample's size."""

    risks: list[RiskFunction]
    rule: BoundRule
    kind: str  # Of decision.
    objectives: list[Objective]  # Several, if the one that opposes the risk is still to be found.
    grid: Grid | None = None
    p_value: Any = None
    procedure: Any = None
    workers: Workers = Workers()  # noqa: RUF009
    has_own_objective: bool = False
    explains_failure: bool = True
    may_choose_rows: bool = True  # Whether to suggest ActiveCalibrator.

    @cached_property
    def stated(self) -> list[Constraint]:
        """One constraint for each risk, before any segments, groups or weights."""
        rule = self.rule
        return state_risks(self.risks, self.kind, rule.tags.growth, rule.name, rule.task)


class DataDigest:
    """The SHA-256 of outputs and encoded labels, however the rows are batched."""

    def __init__(self) -> None:
        self._parts = [hashlib.sha256(), hashlib.sha256()]

    def update(self, outputs: Array, truth: Array) -> "DataDigest":
        """Add the next rows."""
        arrays = [outputs, truth]
        if isinstance(outputs, Lists):
            sizes = outputs.lengths if outputs.counts is None else outputs.counts
            arrays = [outputs.ravel(), truth.ravel(), sizes]
            self._parts = [*self._parts, hashlib.sha256()][:3]
        for part, values in zip(self._parts, arrays, strict=True):
            part.update(np.ascontiguousarray(values, values.dtype.newbyteorder("<")).data)
        return self

    def hexdigest(self) -> str:
        """Return the digest of the rows so far."""
        return hashlib.sha256(b"".join(part.digest() for part in self._parts)).hexdigest()
