"""Negative controls: each removes one correction, so that a check can be seen to fail.

Every patch of the package's private code that a simulation needs is in this file.
"""

from contextlib import ExitStack
from functools import cache
from unittest import mock

import numpy as np
from scipy.stats import binom, hypergeom

from ltt_sklearn._core import _boundary
from ltt_sklearn.monitoring._detector import Detector
from ltt_sklearn.monitoring._live_rows import reading_order
from ltt_sklearn.p_values import PValue
from ltt_sklearn.procedures import FWERProcedure, ProcedureTags


class Uncorrected(FWERProcedure):
    """Test every λ at δ, on the grid that the default would use."""

    def reject(self, p_values, delta):
        return p_values <= delta

    def __ltt_tags__(self):
        return ProcedureTags(200, observed_grid=lambda constraints, tests: True)


class NoMargin(PValue):
    """Believe the estimate."""

    def compute(self, summary, alpha, delta):
        return (summary.mean > alpha).astype(float)


NO_CORRECTION = {"procedure": Uncorrected()}
# Where the risk is monotone, multiplicity is free, and the margin is the whole correction.
NO_MARGIN = {"procedure": Uncorrected(), "p_value": NoMargin()}


def no_diagnosis():
    """Explaining each refusal would take most of a simulation's time, and decides nothing."""
    return mock.patch("ltt_sklearn._engine._calibrate.diagnose", lambda *_: [])


def whole_delta_for_each_group():
    return mock.patch("ltt_sklearn._engine._per_segment.share_of_delta", lambda delta, *_: delta)


def batches_in_order():
    return mock.patch(
        "ltt_sklearn._engine._partial_fit._shuffled_places", lambda n, _: np.arange(n)
    )


def no_extra_row():
    return mock.patch(
        "ltt_sklearn._engine._conformal_risk_control._excess",
        lambda constraint, summary: summary.total - constraint.unit_alpha * summary.count,
    )


@cache
def uncorrected_steps(test, count):
    """Return a boundary that spends all of delta at every row: the control for the real one."""
    errors, rows = np.arange(min(count, test.horizon))[:, None], np.arange(1, test.horizon + 1)
    if test.population is None:
        chances = binom.pmf(errors, rows, test.alpha)
    else:
        n_errors = int(test.alpha * test.population + 1e-9) + 1
        chances = np.exp(hypergeom.logpmf(errors, test.population, n_errors, rows))
    passes = chances.cumsum(axis=0) <= test.delta
    first = rows[passes.argmax(axis=1)[passes.any(axis=1)]] if test.horizon else rows
    return first, np.full(len(first), test.delta)


def whole_delta_at_each_label():
    return mock.patch.object(_boundary, "_steps", uncorrected_steps)


def whole_level_for_each_target(level):
    start = Detector.start
    return mock.patch.object(Detector, "start", lambda alpha, _: start(alpha, level))


def groups_as_they_end():
    def as_they_end(codes, labels, n_seen):
        return reading_order(codes, None, n_seen)

    stack = ExitStack()
    stack.enter_context(mock.patch("ltt_sklearn.monitoring._monitor.reading_order", as_they_end))
    stack.enter_context(mock.patch("ltt_sklearn.monitoring._live_rows.scramble", lambda rows: rows))
    return stack


def sorted_batch_as_given():
    return mock.patch("ltt_sklearn.monitoring._live_rows._is_sorted", lambda values: False)
