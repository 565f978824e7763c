"""A band that holds at all thresholds at once."""

from dataclasses import replace

import numpy as np
from scipy.stats import binom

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
    threshold. It also serves a 0/1 risk that is monotone in two parameters, such as
    ``AbstentionRate`` under ``AbstentionBand``. Several risks or groups get equal shares of δ. It
    refuses any rule, risk or p-value that its proof, in the manual, does not cover.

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
        pairs = zip(problem.constraints, problem.summaries, strict=True)
        levels = np.array([_levels(problem, *pair, share) for pair in pairs])
        table = problem.p_value_table(share)
        verdict = verdict_on(problem, table, ((table <= levels) & (levels > 0)).all(axis=0), levels)
        return replace(verdict, is_band=True)

    def _check_serves(self, constraints: list[Constraint], tests: list[PValue]) -> None:
        for constraint, test in zip(constraints, tests, strict=True):
            is_nested = constraint.binary and constraint.structure == "nested"
            if not (is_nested or is_monotone_in_two(constraint)):
                raise ValueError(
                    "UniformBand covers only precision-like risks under one threshold, such as "
                    f"Precision under Threshold, and not {constraint.source}. Leave "
                    "procedure=None, or use Holm()."
                )
            if not declared(test).on_counts:
                raise ValueError(f"UniformBand's proof needs Binomial() p-values, not {test!r}.")


def is_monotone_in_two(constraint: Constraint) -> bool:
    """Tell whether a 0/1 loss is monotone, and depends on two parameters."""
    return constraint.binary and constraint.structure == "monotone" and len(constraint.safer) == 2


def _levels(problem: Problem, constraint: Constraint, summary: LossSummary, delta: float) -> Array:
    """Return the level that each λ's p-value must reach."""
    grid, alpha = problem.grid, constraint.unit_alpha
    if constraint.structure == "nested":
        return band_levels(*_count_correct(problem, constraint, summary), alpha, delta)
    if grid.origin == "observed":
        return np.full(len(grid), level_at_any_pair(int(summary.count.max()), alpha, delta))
    n_sequences = min(len(np.unique(grid.values[name])) for name in constraint.safer)
    return np.full(len(grid), delta / n_sequences)


def level_at_any_pair(n_rows: int, alpha: float, delta: float) -> float:
    """Cut one parameter's range into m equally likely strips, and test each at δ / m and α - 1 / m.

    The m that allows the most errors depends on the number of rows alone.
    """
    m = np.ceil(np.geomspace(2, 2 + 10 * n_rows * alpha, 30) / alpha)
    most_errors = binom.ppf(delta / m, n_rows, alpha - 1 / m).max() - 1
    if most_errors < 0:
        return 0.0
    return binom.cdf([most_errors, most_errors + 1], n_rows, alpha).mean()  # Clear of rounding.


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
