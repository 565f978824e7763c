"""How many rows a test needs."""

import math
from collections.abc import Callable

import numpy as np
from scipy.stats import binom, norm

from ltt_sklearn._losses import CountedLosses
from ltt_sklearn._typing import Array
from ltt_sklearn.p_values import LossSummary, PValue

MAX_ROWS = 10**9


def rows_needed(
    test: PValue,
    alpha: float,
    mean: float,
    level: Callable[[int], float],
    *,
    power: float = 0.8,
    variance: float | None = None,
) -> int | None:
    """Return how many counted rows pass the test with probability ``power``; None if too many.

    ``alpha``, the true ``mean`` loss and its ``variance`` are on the p-values' scale, and
    ``level`` gives the test's level at a number of rows. With no variance the loss is 0 or 1 and,
    for the built-in tests on counts, the answer is exact; otherwise it is a normal approximation.
    """
    if not mean < alpha:
        return None
    is_exact = variance is None and test._dominates_binomial
    if variance is None or not test._uses_variance:
        variance = max(variance or 0.0, mean * (1 - mean), 0.0 if is_exact else alpha * (1 - alpha))
    n_rows = 1
    for _ in range(8):  # The level may depend on the rows, though only slowly.
        at = level(max(n_rows, math.ceil(math.log(0.1) / math.log1p(-min(alpha, 0.999)))))
        if not at > 0:
            return None
        needed = _approximate(alpha, mean, variance, at, power, test.asymptotic)
        if needed > MAX_ROWS:
            return None
        if is_exact:
            needed = _exact(test, alpha, mean, at, power, needed)
        if needed <= n_rows:
            break
        n_rows = needed
    return n_rows


def _approximate(
    alpha: float, mean: float, variance: float, level: float, power: float, asymptotic: bool
) -> int:
    """Solve a Bernstein-type bound, which tracks the betting test, or the normal test."""
    gap, evidence = alpha - mean, math.log(1 / level)
    margin = norm.isf(level) if asymptotic else math.sqrt(2 * evidence)
    rows = variance * (max(margin + norm.ppf(power), 0) / gap) ** 2
    return max(math.ceil(rows + (0 if asymptotic else evidence / math.log1p(gap))), 2)


def _exact(test: PValue, alpha: float, mean: float, level: float, power: float, guess: int) -> int:
    """Return the fewest rows from which the power, a sawtooth, stays at or above its target."""

    def enough(counts: Array) -> Array:
        errors = binom.ppf(power, counts, mean) if mean > 0 else np.zeros(len(counts))
        return test._checked(LossSummary(CountedLosses(counts, errors)), alpha, level) <= level

    high = 2 * guess + 50
    while not enough(np.arange(high, high + 50)).all():
        high *= 2
    # Every count where that is cheap, and otherwise steps of about 0.2%.
    counts = np.unique(np.geomspace(1, high, min(8 * high, 6000)).round().astype(np.int64))
    failures = np.flatnonzero(~enough(counts))
    return int(counts[min(failures[-1] + 1, len(counts) - 1)]) if len(failures) else 1
