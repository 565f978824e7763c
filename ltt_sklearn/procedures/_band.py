"""The uniform band, and its boundary: levels that a Bernoulli(α) walk rarely reaches.

A point of the walk is (correct, errors), and its p-value is P(Bin(correct + errors, α) <= errors).
The proof in docs/proofs/uniform_band.md needs one property of the boundary: at any number of
correct rows, the level never rises as the horizon grows.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import gammaln
from scipy.stats import beta, binom, nbinom

from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._validation import declared
from ltt_sklearn.p_values import LossSummary, PValue
from ltt_sklearn.procedures._base import FWERProcedure, Problem, ProcedureTags, Verdict, verdict_on

HORIZON_SHARE = 0.01  # Of δ, for each of the two bounds behind the horizon.
_EXACT_ERRORS = 1_000  # The exact computation is quadratic in the walk's expected errors.
_STEPS_PER_DOUBLING = 32
_BLOCK = (
    64  # Corners solved for at a time, so that their probabilities fit in the processor's cache.
)
# The level peaks at this share of all rows, up to a maximum. Both were tuned for power.
_PEAK_SHARE = 0.03
_MAX_PEAK = 128


class UniformBand(FWERProcedure):
    """Certify any threshold whose binomial p-value is under a band that holds at all thresholds.

    It supports 0/1 risks among nested selections: precision, negative predictive value, accuracy
    among answered rows and ``ErrorAbove``. It pays nothing for the size of the grid, so it needs
    no grid from you and no split, and it assumes nothing about how the risk varies with the
    threshold. It also supports a 0/1 risk that is monotone in two parameters, such as
    ``AbstentionRate`` under ``AbstentionBand``. Several risks or segments get equal shares of δ.
    It refuses any rule, risk or p-value that its proof, in the manual, does not cover.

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
            2000, observed_grid=lambda *_: True, shares_delta=True, check=self._check_supports
        )

    def certify(self, problem: Problem, delta: float) -> Verdict:
        """Return the λ to certify; see :meth:`FWERProcedure.certify`."""
        self._check_supports(problem.constraints, problem.tests)
        share = delta / len(problem.constraints)
        pairs = zip(problem.constraints, problem.summaries, strict=True)
        levels = np.array([_constraint_levels(problem, *pair, share) for pair in pairs])
        table = problem.p_value_table(share)
        verdict = verdict_on(problem, table, ((table <= levels) & (levels > 0)).all(axis=0), levels)
        return replace(verdict, is_band=True)

    def _check_supports(self, constraints: list[Constraint], tests: list[PValue]) -> None:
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


def _constraint_levels(
    problem: Problem, constraint: Constraint, summary: LossSummary, delta: float
) -> Array:
    """Return the level that each λ's p-value must reach."""
    grid = problem.grid
    alpha = constraint.unit_alpha
    if constraint.structure == "nested":
        return band_levels(*_count_correct(problem, constraint, summary), alpha, delta)
    if grid.origin == "observed":
        return np.full(len(grid), level_at_any_pair(int(summary.count.max()), alpha, delta))
    n_sequences = min(len(np.unique(grid.values[name])) for name in constraint.safer)
    return np.full(len(grid), delta / n_sequences)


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


def level_at_any_pair(n_rows: int, alpha: float, delta: float) -> float:
    """Cut one parameter's range into m equally likely strips, and test each at δ / m and α - 1 / m.

    The m that allows the most errors depends on the number of rows alone.
    """
    m = np.ceil(np.geomspace(2, 2 + 10 * n_rows * alpha, 30) / alpha)
    max_errors = binom.ppf(delta / m, n_rows, alpha - 1 / m).max() - 1
    if max_errors < 0:
        return 0.0
    return binom.cdf([max_errors, max_errors + 1], n_rows, alpha).mean()  # Avoids ties.


def band_levels(correct: Array, n_correct: int, n_rows: int, alpha: float, delta: float) -> Array:
    """Return the level for selections that hold ``correct`` of ``n_correct`` correct rows."""
    horizon = _horizon(n_correct, n_rows, HORIZON_SHARE * delta)
    budget = (1 - 2 * HORIZON_SHARE) * delta
    cutoff = exact_cutoff(alpha)
    levels = np.zeros(len(correct))
    if not cutoff:  # With α so near 1, even one correct row is past the exact part.
        return _mixture_levels(correct, 1, max(n_rows, 1), alpha, budget)
    if horizon > cutoff:
        budget /= 2
        beyond = correct > cutoff
        levels[beyond] = _mixture_levels(correct[beyond], cutoff, n_rows, alpha, budget)
    horizon = min(horizon, cutoff)
    within = (correct > 0) & (correct <= horizon)
    peak = int(np.clip(2 ** np.rint(np.log2(_PEAK_SHARE * max(n_rows, 1))), 1, _MAX_PEAK))
    scale = exact_scale(horizon, peak, alpha, budget)
    levels[within] = np.minimum(_levels(correct[within], scale, peak), budget)
    return levels


def shape(correct: Array, peak: int) -> Array:
    """Return the relative level, at most 1.

    A margin of evidence costs a selection a share of its rows that falls as 1 / √correct, so
    that is how the level falls. Below the peak it falls too: such selections are of little use.
    """
    return np.sqrt(np.minimum(correct / peak, peak / correct))


def exact_cutoff(alpha: float) -> int:
    """Return the number of correct rows up to which the boundary is exact."""
    return int(_EXACT_ERRORS * (1 - alpha) / alpha)


def _horizon(n_correct: int, n_rows: int, level: float) -> int:
    """Bound the share of correct rows from above, and then the count that this share can give."""
    if n_correct >= n_rows:
        return max(n_rows, 1)
    share = beta.isf(level, n_correct + 1, n_rows - n_correct)
    count = max(binom.isf(level, n_rows, share), 1)
    # Rounding up to one of eight values per doubling lets fits share cached boundaries.
    return int(min(np.ceil(2 ** (np.ceil(8 * np.log2(count)) / 8)), n_rows))


def _levels(correct: Array, scale: float, peak: int) -> Array:
    # Below exp(-1/2), a p-value falls faster with each correct row than the level does, so a
    # point that passes still passes with more correct rows. The search for corners relies on it.
    return np.minimum(scale * shape(correct, peak), 0.5)


@lru_cache(maxsize=4096)
def exact_scale(horizon: int, peak: int, alpha: float, budget: float) -> float:
    """Return the largest scale whose boundary is crossed by the horizon with at most ``budget``.

    The candidates form one lattice for all horizons, so the result never rises with the horizon.
    """

    def scale(step: int) -> float:
        return budget * 2 ** (-step / _STEPS_PER_DOUBLING)

    # At the last step the levels sum to at most the budget, so the union bound applies.
    low, high = -6 * _STEPS_PER_DOUBLING, int(np.ceil(_STEPS_PER_DOUBLING * np.log2(horizon)))
    guess = 2 * _STEPS_PER_DOUBLING
    # Each scale tried bounds the corners of those left. More errors than the median never pass.
    fewest = np.ones(int(nbinom.median(horizon, 1 - alpha)) + 1, int)
    most = np.full(len(fewest), horizon + 1)
    attempt = 0
    while low < high:
        # The crossing probability is nearly proportional to the scale, so guessing beats halving.
        step = min(max(guess, low), high - 1) if attempt < 6 else (low + high) // 2
        found = corners(scale(step), peak, alpha, fewest, most)
        crossing = crossing_probability(found[found <= horizon], alpha)
        if crossing <= budget:
            high, most = step, found
        else:
            low, fewest = step + 1, found
        guess = step + round(1.15 * _STEPS_PER_DOUBLING * np.log2(max(crossing / budget, 0.1)))
        attempt += 1
    return scale(high)


def corners(scale: float, peak: int, alpha: float, low: Array, high: Array) -> Array:
    """Return, for 0, 1, 2... errors, the fewest correct rows in a range that pass, or its end."""

    def passes(correct: Array, errors: Array) -> Array:
        return binom.cdf(errors, correct + errors, alpha) <= _levels(correct, scale, peak)

    return _first_true(passes, low, high)


def crossing_probability(corners: Array, alpha: float) -> float:
    """Return the probability that the walk ever has ``corners[e]`` correct rows and ≤ e errors.

    It first does so exactly at some corner. The chance of arriving at a corner is the sum, over
    the corners up to it, of first crossing there and going on: a triangular system.
    """
    if not len(corners):
        return 0.0
    errors = np.arange(len(corners))
    n = np.arange(corners[-1] + len(corners))
    log_gamma = gammaln(n.clip(1))
    of_correct = np.append(-np.inf, (n * np.log1p(-alpha) - log_gamma)[1:])
    of_wrong = errors * np.log(alpha) - gammaln(errors + 1)

    def arrival(correct: Array, wrong: Array) -> Array:
        """Return the chance of exactly ``wrong`` errors before the ``correct``-th correct row."""
        logs = log_gamma.take(correct + wrong, mode="clip")
        logs += of_correct.take(correct, mode="clip")  # No chance without a correct row to come.
        logs += of_wrong.take(wrong, mode="clip")
        return np.exp(logs, out=logs)

    first = arrival(corners, errors)
    for start in range(0, len(corners), _BLOCK):
        end = start + _BLOCK
        block = slice(start, end)
        onward = arrival(corners[block, None] - corners[:end], errors[block, None] - errors[:end])
        rest = first[block] - onward[:, :start] @ first[:start]
        first[block] = solve_triangular(
            onward[:, block], rest, lower=True, unit_diagonal=True, check_finite=False
        )
    return float(first.sum())


def _mixture_levels(correct: Array, cutoff: int, n_rows: int, alpha: float, budget: float) -> Array:
    """Return the levels of a mixture martingale, which Ville's inequality bounds for all time."""
    # One alternative error rate for each doubling of the selection, the best one at that size.
    sizes = cutoff * 2.0 ** np.arange(np.ceil(np.log2(n_rows / cutoff)) + 1) / (1 - alpha)
    gaps = np.sqrt(2 * np.log(len(sizes) / budget) * alpha * (1 - alpha) / sizes)
    rates = np.maximum(alpha - gaps, alpha / 2)[:, None]
    gain = correct * np.log((1 - rates) / (1 - alpha)) - np.log(len(sizes) / budget)
    cost = np.log(alpha / rates)

    def fails(errors: Array, k: Array) -> Array:
        return np.exp((gain[:, k] - errors * cost).clip(max=1)).sum(axis=0) < 1

    # The sum of the terms lies between the largest and their number times the largest.
    low = np.maximum((gain / cost).max(axis=0, initial=0), 0).astype(int)
    high = ((gain + np.log(len(sizes))) / cost).max(axis=0, initial=0).astype(int) + 1
    allowed = _first_true(fails, low, high) - 1
    return np.where(allowed >= 0, binom.cdf(allowed, correct + allowed, alpha), 0.0)


def _first_true(holds: Callable[[Array, Array], Array], low: Array, high: Array) -> Array:
    """Bisect each range for the first integer where ``holds(integers, positions)``, or ``high``."""
    low, high = low.copy(), high.copy()
    while len(k := np.flatnonzero(low < high)):
        middle = (low[k] + high[k]) // 2
        found = holds(middle, k)
        high[k[found]], low[k[~found]] = middle[found], middle[~found] + 1
    return high
