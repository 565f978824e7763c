"""The objective at each λ, on all the calibration rows or on a part of them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ltt_sklearn._calibration._evidence import metric_weights, weigh_objective
from ltt_sklearn._calibration._job import Job
from ltt_sklearn._calibration._measure import outcome_at
from ltt_sklearn._calibration._sample import Sample
from ltt_sklearn._certification._objective import Objective
from ltt_sklearn._core._grid import Grid
from ltt_sklearn._core._losses import Losses
from ltt_sklearn._utils import Array


@dataclass(frozen=True, eq=False)
class Usefulness:
    """The candidate objectives with their rows' values, and the first risk's evidence."""

    sample: Sample
    job: Job
    grid: Grid
    risk: Losses
    measured: list[Losses]  # Empty if the objective is a function.

    @property
    def objective(self) -> Objective:
        """The candidate that is the objective."""
        return self.job.objectives[self._overall[0]]

    def on(self, units: Array | None) -> Array:
        """Return the objective at each λ from these units alone; None means all."""
        return (self._overall if units is None else self._choose(units))[1]

    @cached_property
    def _overall(self) -> tuple[int, Array]:
        return self._choose(None)

    def _choose(self, units: Array | None) -> tuple[int, Array]:
        sample, job = self.sample, self.job
        if not self.measured:
            rows, sampling = sample.rows.load(), sample.sampling
            if units is not None:
                rows, sampling = sample.rows_of(units), sampling.take(sampling.rows_of(units))
            weights = metric_weights(sampling, rows)
            outcomes = (outcome_at(job.rule, job.kind, rows, setting) for setting in self.grid)
            return 0, np.array([job.objectives[0].call(outcome, weights) for outcome in outcomes])

        def mean(losses: Losses) -> Array:
            return (losses if units is None else losses.take(units)).mean()

        values = []
        for objective, losses in zip(job.objectives, self.measured, strict=True):
            evidence = weigh_objective(objective, job.kind, sample.sampling, sample.rows)
            values.append(
                objective.signed(evidence.constraint.to_metric(mean(evidence.of(losses))))
            )
        if len(values) == 1:
            return 0, values[0]
        # The useful one is that whose best value costs the most risk.
        cost, filled = np.nan_to_num(mean(self.risk)), np.nan_to_num(values, nan=-np.inf)
        chosen = int(np.argmax([cost[each == each.max()].min() for each in filled]))
        return chosen, values[chosen]
