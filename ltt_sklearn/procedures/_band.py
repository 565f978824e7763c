"""A band that holds at all thresholds at once."""

from dataclasses import replace

import numpy as np

from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._utils._declarations import declared
from ltt_sklearn._utils._typing import Array
from ltt_sklearn.p_values import LossSummary, PValue
from ltt_sklearn.procedures._base import FWERProcedure, ProcedureTags, Verdict, verdict_on
from ltt_sklearn.procedures._boundary import band_levels
from ltt_sklearn.procedures._problem import Problem


class UniformBand(FWERProcedure):
    """Certify any threshold whose binomial p-value is under a band that holds at all thresholds.

    It serves 0/1 risks among nested selections: precision, negative predictive value, accuracy
    among answered rows and ``ErrorAbove``. It pays nothing for the size of the grid, so it needs
    no grid from you and no split, and it assumes nothing about how the risk varies with the
    threshold. Several risks or groups get equal shares of δ. It refuses any rule, risk or
    p-value that its proof, in the manual's page on guarantees, does not cover.

    See Also
    --------
    FixedSequence : The default for risks such as recall.
    PerRisk : Combines the two for several risks.

    Examples
    --------
    >>> import numpy as np
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.procedures import UniformBand
    >>> from ltt_sklearn.risks import Precision
    >>> rng = np.random.default_rng(0)
    >>> scores = rng.beta(0.5, 0.5, 2000)
    >>> y = rng.random(2000) < scores
    >>> flagger = LTTCalibrator("precomputed", Precision(0.8), procedure=UniformBand())
    >>> flagger.fit(scores, y).certified_
    True
    """

    def __ltt_tags__(self) -> ProcedureTags:
        return ProcedureTags(
            2000, observed_grid=lambda *case: True, shares_delta=True, check=self._check_serves
        )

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
        return replace(verdict, is_band=True)

    def _check_serves(self, constraints: list[Constraint], tests: list[PValue]) -> None:
        for constraint, test in zip(constraints, tests, strict=True):
            if not (constraint.binary and constraint.structure == "nested"):
                raise ValueError(
                    "UniformBand covers only precision-like risks under one threshold, such as "
                    f"Precision under Threshold, and not {constraint.source}. Leave "
                    "procedure=None, or use Holm()."
                )
            if not declared(test).on_counts:
                raise ValueError(f"UniformBand's proof needs Binomial() p-values, not {test!r}.")


def _count_correct(
    problem: Problem, constraint: Constraint, summary: LossSummary
) -> tuple[Array, int, int]:
    """Return the correct rows at each λ and in the loosest selection there is, and all rows."""
    correct = summary.count - np.rint(summary.total).astype(np.int64)
    if problem.grid.origin == "observed":  # Any threshold could have been on the grid.
        (safer,) = constraint.safer.values()
        errors, counted = summary.per_row(dict.fromkeys(problem.grid.values, -safer * np.inf))
    else:
        errors, counted = summary.per_row(int(summary.count.argmax()))
    return correct, int(np.count_nonzero(counted) - np.count_nonzero(errors)), len(counted)
