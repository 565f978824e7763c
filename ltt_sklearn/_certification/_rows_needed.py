"""How many rows a test needs."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.special import bdtr, ndtri

from ltt_sklearn._core._losses import CountedLosses
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._validation import declared
from ltt_sklearn.p_values import BestBet, Betting, HoeffdingBentkus, LossSummary, PValue
from ltt_sklearn.p_values._base import checked_p_values

MAX_ROWS = 10**9
_STEPS = 128  # Counts tried at once in a search.


def rows_needed(
    test: PValue,
    alpha: float,
    mean: float,
    level: Callable[[int], float],
    *,
    power: float = 0.8,
    variance: float | None = None,
    delta: float = 0.1,
) -> int | None:
    """Return how many counted rows pass the test with probability ``power``; None if too many.

    ``alpha``, the true ``mean`` loss and its ``variance`` are on the p-values' scale, ``level``
    gives the test's level at a number of rows, and ``delta`` is the most that it can be.
    With no variance the loss is 0 or 1 and, for the built-in tests on counts, the answer is exact;
    otherwise it is a normal approximation. A user's finite-sample test is taken to be as strong
    as Hoeffding-Bentkus.
    """
    if not mean < alpha:
        return None
    spread = mean * (1 - mean) if variance is None else variance
    passes: Callable[[float, Array], Array]
    if test.asymptotic:
        passes = partial(_normal_passes, alpha - mean, spread, power)
    elif isinstance(test, (BestBet, Betting)):
        passes = partial(_betting_passes, alpha, mean, spread, power, isinstance(test, BestBet))
    else:
        known = test if declared(test).on_counts else HoeffdingBentkus()
        passes = partial(_total_passes, known, alpha, mean, variance, power)
    # The level may depend on the rows, though only slowly. No test passes on fewer than these.
    n_rows = fewest_rows(min(alpha, 0.999), delta) if alpha > 0 else 2
    at, needed = level(n_rows), None
    for _ in range(6):
        needed = _first_lasting(partial(passes, at)) if at > 0 else None
        if needed is None or needed <= n_rows:
            break
        n_rows = math.ceil(1.1 * needed)  # A little beyond, so that this settles in a few rounds.
        if (lower := level(n_rows)) >= at:
            break
        at = lower
    return needed


def fewest_rows(alpha: float, level: float) -> int:
    """Return the fewest rows with which any finite-sample test passes, given no loss at all."""
    return max(math.ceil(math.log(level) / math.log1p(-alpha) - 1e-9), 1)


def _first_lasting(passes: Callable[[Array], Array]) -> int | None:
    """Return the count after the last that fails: a discrete test's power is a sawtooth."""
    counts = 2 ** np.arange(MAX_ROWS.bit_length() + 1)
    failures = np.flatnonzero(~passes(counts))
    if not len(failures):
        return 1
    if failures[-1] == len(counts) - 1:
        return None
    low = int(counts[failures[-1]])
    high = 4 * low
    # A failure may hide between the counts tried, so look well past the last one found.
    for n_steps, reach in ((_STEPS, 32), (4 * _STEPS, 0)):
        counts = np.unique(np.linspace(low, high, n_steps).round().astype(np.int64))
        last = min(np.flatnonzero(~passes(counts))[-1], len(counts) - 2)
        low = int(counts[last])
        high = low + max(
            min(reach * int(counts[1] - counts[0]), 4 * _STEPS - 1), (high - low) // 64
        )
    return int(counts[last + 1])


def _total_passes(
    test: PValue,
    alpha: float,
    mean: float,
    variance: float | None,
    power: float,
    level: float,
    counts: Array,
) -> Array:
    """Put the ``power`` quantile of the total loss to a test that reads totals alone."""
    if variance is None:
        totals = _binomial_quantile(power, counts, mean)
    else:
        totals = np.clip(counts * mean + ndtri(power) * np.sqrt(counts * variance), 0, counts)
    return checked_p_values(test, LossSummary(CountedLosses(counts, totals)), alpha, level) <= level


def _binomial_quantile(power: float, counts: Array, rate: float) -> Array:
    """Correct a skewed normal quantile, which is many times quicker than ``binom.ppf``."""
    z = ndtri(power)
    guess = counts * rate + z * np.sqrt(counts * rate * (1 - rate))
    errors = np.clip(np.floor(guess + (z * z - 1) * (1 - 2 * rate) / 6), 0, counts)
    exact = np.flatnonzero(guess < 1e4)  # Further out, one error more or less is nothing.
    errors[exact] = np.maximum(errors[exact] - 1, 0) * (rate > 0)
    while len(exact := exact[bdtr(errors[exact], counts[exact], rate) < power]):
        errors[exact] += 1
    return errors


def _normal_passes(gap: float, variance: float, power: float, level: float, counts: Array) -> Array:
    margin = (ndtri(power) - ndtri(level)) * math.sqrt(variance)
    return (gap * np.sqrt(counts) >= margin) & (counts > 1) & (variance > 0)


def _betting_passes(
    alpha: float,
    mean: float,
    variance: float,
    power: float,
    is_best_bet: bool,
    level: float,
    counts: Array,
) -> Array:
    """Follow the expected bets, on the losses with this mean and variance that hurt them most.

    Those take two values, one of them 1. The final wealth is never above the peak that is tested.
    """
    variance = min(variance, mean * (1 - mean))
    small = mean - variance / (1 - mean)
    chance = (mean - small) / (1 - small)
    if is_best_bet:  # Short of ruin.
        bets = np.full((1, 1), min((alpha - mean) / (alpha - small), 1 - 1e-12) / (1 - alpha))
    else:
        seen = (np.arange(32)[:, None] + 0.5) / 32 * counts
        estimate = (0.25 + seen * variance) / (seen + 1)
        bets = np.minimum(1, np.sqrt(2 * math.log(1 / level) / counts / estimate))
    win, loss = np.log1p(bets * (alpha - small)), np.log1p(bets * (alpha - 1))
    growth = counts * (win + chance * (loss - win)).mean(axis=0)
    noise = np.sqrt(counts * chance * (1 - chance) * ((win - loss) ** 2).mean(axis=0))
    return growth - ndtri(power) * noise >= math.log(1 / level)
