"""The exact sequential test that a set of rows has an error rate of at most alpha.

Rows are read in a random order. The test passes once the first ``rows[k]`` of them hold at most
``k`` errors, for any ``k``. Both null distributions give the same probability to all sequences
with the same length and number of errors. So the probability of first passing with ``k`` errors
is a count of sequences times the probability of one of them.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ltt_sklearn._utils import Array

# Rounding must not reject a probability that equals its allowance, or a rate that equals alpha.
_ROUNDING = 1e-12
_FIRST_STEPS = 24


class Crossing(NamedTuple):
    """Where a sequence of errors passes the test.

    Attributes
    ----------
    n_rows : int
        The number of rows read until then.
    p_value : float
        The probability under the null of passing there or earlier, which is at most delta.
    """

    n_rows: int
    p_value: float


class Boundary(NamedTuple):
    """The test of one set of rows.

    Attributes
    ----------
    alpha : float
        Maximum error rate that meets the target.
    delta : float
        Maximum probability of passing a set that misses it.
    horizon : int
        Maximum number of rows that the test reads.
    population : int or None
        The size of the finite set that rows are drawn from, without replacement. None stands
        for independent draws.
    spending_power : float
        By row n, the test has spent at most ``delta * (n / horizon) ** spending_power``.
    """

    alpha: float
    delta: float
    horizon: int
    population: int | None = None
    spending_power: float = 0.7

    def steps(self, count: int | None = None) -> tuple[Array, Array]:
        """Return the rows needed to pass with 0, 1, ... errors, and the delta spent up to each.

        With `count`, only that many steps are computed.
        """
        return _steps(self, self.horizon if count is None else count)[:2]

    def crossing(self, errors: Array) -> Crossing | None:
        """Return where `errors`, one value for each row up to the horizon, first pass."""
        n_errors = np.cumsum(errors)
        # Most sequences pass early, and the cost of the steps is quadratic in their number.
        count = _FIRST_STEPS
        while True:
            rows, spent = self.steps(count)
            passed = np.flatnonzero(n_errors[rows - 1] <= np.arange(len(rows)))
            if len(passed):
                return Crossing(int(rows[passed[0]]), float(spent[passed[0]]))
            if len(rows) < count:
                return None
            count *= 2


def fewest_rows(alpha: float, delta: float, population: int | None = None) -> int:
    """Return the fewest rows with which any finite-sample test passes, given no error at all."""
    if population is None:
        return max(1, math.ceil((math.log(delta) + _ROUNDING) / math.log1p(-alpha)))
    correct = population - _null_errors(alpha, population)
    n_rows, probability = 0, 1.0
    while n_rows == 0 or probability > delta * (1 + _ROUNDING):
        probability *= (correct - n_rows) / (population - n_rows)
        n_rows += 1
    return n_rows


def _null_errors(alpha: float, population: int) -> int:
    """Return the fewest errors with which a finite set misses the target."""
    return min(math.floor(alpha * population * (1 + _ROUNDING)) + 1, population)


@lru_cache(maxsize=16)
def _log_products(start: float, length: int, falling: bool) -> list[float]:
    """Return the logs of the products of 0 to `length` factors, which may fall by 1 each."""
    factors = np.maximum(start - np.arange(length), 0) if falling else np.full(length, start)
    with np.errstate(divide="ignore"):
        return [0.0, *np.cumsum(np.log(factors)).tolist()]


@lru_cache(maxsize=16)
def _allowances(delta: float, horizon: int, power: float) -> list[float]:
    """Return how much of delta may be spent by each row."""
    shares = np.linspace(0, 1, horizon + 1) ** power
    return (delta * (1 + _ROUNDING) * shares).tolist()


@lru_cache(maxsize=1024)
def _steps(test: Boundary, count: int) -> tuple[Array, Array, Array]:
    """For 0, 1, ... errors, find the first row at which passing stays within the allowance.

    The third array lets a call for twice as many steps resume from here.
    """
    # Entry c of log_counts is the log of the number of sequences with c correct rows and n_errors
    # errors that have not passed with fewer errors. The last entry also holds for every larger c.
    rows, spent, log_counts = [], [0.0], np.zeros(1)
    if count > _FIRST_STEPS:
        earlier = _steps(test, count // 2)
        if len(earlier[0]) < count // 2:
            return earlier
        rows, spent, log_counts = earlier[0].tolist(), [0.0, *earlier[1].tolist()], earlier[2]
    finite = test.population is not None
    errors, total = test.alpha, 1  # The null's error rate is errors / total.
    if test.population is not None:
        errors, total = _null_errors(test.alpha, test.population), test.population
        count = min(count, int(errors))
    # One sequence with e errors and c correct rows has the log probability
    # log_errors[e] + log_correct[c] - log_total[e + c].
    log_errors = _log_products(errors, count, finite)
    log_correct = _log_products(total - errors, test.horizon, finite)
    log_total = _log_products(total, test.horizon, finite)
    allowed = _allowances(test.delta, test.horizon, test.spending_power)

    n_rows = rows[-1] if rows else 1
    for n_errors in range(len(rows), count):
        log_count = float(log_counts[-1])
        log_weight = log_count + log_errors[n_errors]
        while n_rows <= test.horizon:
            probability = math.exp(log_weight + log_correct[n_rows - n_errors] - log_total[n_rows])
            if spent[-1] + probability <= allowed[n_rows]:
                break
            n_rows += 1
        else:
            break
        rows.append(n_rows)
        spent.append(min(spent[-1] + probability, test.delta))
        # A sequence goes on only if its next error comes by row n_rows.
        surviving = np.empty(n_rows - n_errors)
        surviving[len(log_counts) :] = log_count
        surviving[: len(log_counts)] = log_counts[: len(surviving)]
        log_counts = np.logaddexp.accumulate(surviving)
    steps = np.array(rows, dtype=np.intp), np.array(spent[1:]), log_counts
    for each in steps:
        each.flags.writeable = False  # The cache hands the same arrays to every caller.
    return steps
