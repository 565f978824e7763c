"""Labelling a uniform sample of the pool, for any risk."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ltt_sklearn._calibration._flow import calibrate
from ltt_sklearn._calibration._job import Job
from ltt_sklearn._certification._diagnosis import diagnose
from ltt_sklearn._certification._rows_needed import fewest_rows
from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._utils._parallel import Workers
from ltt_sklearn._utils._typing import Array
from ltt_sklearn.labeling._pool import ScoredPool
from ltt_sklearn.labeling._search import check_budget
from ltt_sklearn.labeling._skipped import check_skippable, with_worst_labels
from ltt_sklearn.labeling._stage import Conclusion, Labels, Stage, Terms

_DRAWS_FOR_EACH_ROW = 10  # If the budget covers the pool, further draws cost no label.
_SKIPS = "whether a row was skipped depends on that row alone."


def rehearse(pool: ScoredPool, positions: Array, delta: float) -> list[Constraint]:
    """Calibrate on placeholder labels, so that a faulty setting is found before any is paid for."""
    sample = pool.sample(pool.rows(positions, []), 0)
    job = replace(pool.job(Workers()), explain=lambda tested: [])
    return calibrate(sample, job, delta).findings.constraints


class RandomRows(Stage):
    """Draws the whole sample at the start, and calibrates once every row has its label."""

    def __init__(self, pool: ScoredPool, terms: Terms) -> None:
        self.pool, self.delta, self.scope = pool, terms.delta, terms.scope
        rng = np.random.default_rng(terms.seed)
        if terms.scope == "pool":  # Only draws with replacement are independent.
            size = terms.budget if terms.budget < len(pool) else _DRAWS_FOR_EACH_ROW * len(pool)
            self.draws = rng.integers(len(pool), size=size)
        else:
            self.draws = rng.choice(len(pool), min(terms.budget, len(pool)), replace=False)
        self.seed = int(rng.integers(2**63))
        self.unlabelled = np.array(list(dict.fromkeys(self.draws.tolist())), np.intp)
        self.n_pending = 0

        needed = max(_fewest(each, self.delta) for each in rehearse(pool, self.draws, self.delta))
        if len(self.draws) < needed:
            check_budget(terms.budget, needed, self.delta)
            raise ValueError(
                f"The pool has {len(pool)} rows, and the target takes at least {needed}, even if "
                "no label shows an error. Use a larger pool, or choose a looser target."
            )

    @property
    def pending(self) -> Array:
        return self.unlabelled[: self.n_pending]

    @property
    def finished(self) -> bool:
        return not len(self.unlabelled)

    def ask(self, n_rows: int) -> Array:
        rows = self.unlabelled[:n_rows].copy()
        self.n_pending = max(self.n_pending, len(rows))
        return rows

    def check(self, rows: Array, labels: list[Any]) -> None:
        if any(label is None for label in labels):
            check_skippable(self.pool.risks)

    def tell(self, rows: Array, labels: list[Any]) -> None:
        remaining = self.unlabelled[~np.isin(self.unlabelled, rows)]
        self.unlabelled, self.n_pending = remaining, self.n_pending - len(rows)

    def conclude(self, labels: Labels, job: Job) -> Conclusion:
        drawn = [labels[row] for row in self.draws.tolist()]
        rows, assumptions = self.pool.rows(self.draws, drawn), []
        sample = self.pool.sample(rows, self.seed)
        if (skipped := np.array([label is None for label in drawn])).any():
            sample, job = with_worst_labels(sample, job, skipped)
            assumptions = [_SKIPS]
        job = replace(job, explain=partial(diagnose, may_choose_rows=False))
        how = "drawn at random"
        if self.scope == "pool":
            how = f"from {len(drawn):,} random draws with replacement"
        return Conclusion(sample, calibrate(sample, job, self.delta), how, assumptions, {})


def _fewest(constraint: Constraint, delta: float) -> int:
    """Return a number of rows below which a constraint cannot pass."""
    rows = fewest_rows(constraint.unit_alpha, delta)
    return rows // 2 if constraint.by_unit else rows  # In F-beta, a row can weigh two errors.
