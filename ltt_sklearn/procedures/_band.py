"""A band that holds at all thresholds at once."""

from dataclasses import replace

import numpy as np

from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._utils._typing import Array
from ltt_sklearn.p_values import LossSummary, PValue
from ltt_sklearn.procedures._base import FWERProcedure, Verdict, verdict_on
from ltt_sklearn.procedures._boundary import band_levels
from ltt_sklearn.procedures._problem import Problem


class UniformBand(FWERProcedure):
    """Certify any threshold whose binomial p-value is under a band that holds at all thresholds.

    It serves 0/1 risks among nested selections: precision, negative predictive value, accuracy
    among answered rows and ``ErrorAbove``. It pays nothing for the size of the grid, so it needs
    no grid from you and no split, and it assumes nothing about how the risk varies with the
    threshold. Several risks or groups get equal shares of δ. It refuses any rule, risk or
    p-value that its proof, in the manual's page on guarantees, does not cover.
    """

    _grid_size = 2000
    _shares_delta = True

    def certify(self, problem: Problem, delta: float) -> Verdict:
        """Return the λ to certify; see :meth:`FWERProcedure.certify`."""
        self._check_serves(problem.constraints, problem.tests)
        share = delta / len(problem.constraints)
        levels = np.array(
            [
                band_levels(*_count_correct(problem, each, summary), each.unit_alpha, share)
                for each, summary in zip(problem.constraints, problem.summaries, strict=True)
            ]
        )
        table = problem.p_value_table(share)
        verdict = verdict_on(problem, table, ((table <= levels) & (levels > 0)).all(axis=0), levels)
        return replace(verdict, _has_band=True)

    def _check_serves(self, constraints: list[Constraint], tests: list[PValue]) -> None:
        for constraint, test in zip(constraints, tests, strict=True):
            if not (constraint.binary and constraint.structure == "nested"):
                raise ValueError(
                    "UniformBand covers only a 0/1 risk among nested selections, such as "
                    f"Precision under Threshold, and not {constraint.source}. Leave "
                    "procedure=None, or use Holm()."
                )
            if not test._dominates_binomial:
                raise ValueError(f"UniformBand's proof needs Binomial() p-values, not {test!r}.")

    def _allows_observed_grid(self, constraints: list[Constraint], tests: list[PValue]) -> bool:
        return True


def _count_correct(
    problem: Problem, constraint: Constraint, summary: LossSummary
) -> tuple[Array, int, int]:
    """Return the correct rows at each λ and in the loosest selection there is, and all rows."""
    correct = summary.count - np.rint(summary.total).astype(np.int64)
    if problem.grid.origin == "observed":  # Any threshold could have been on the grid.
        (safer,) = constraint.safer.values()
        errors, counted = summary._losses.at(dict.fromkeys(problem.grid.values, -safer * np.inf))
    else:
        errors, counted = summary._losses.column(int(summary.count.argmax()))
    return correct, int(np.count_nonzero(counted) - np.count_nonzero(errors)), len(counted)
