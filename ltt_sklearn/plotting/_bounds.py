"""Upper confidence bounds on a risk, from its estimates, counts and p-values."""

from typing import Any

import numpy as np
from scipy.special import betaincinv, ndtri

from ltt_sklearn._core._losses import CountedLosses
from ltt_sklearn._utils import Array
from ltt_sklearn.p_values import HoeffdingBentkus, LossSummary
from ltt_sklearn.p_values._base import checked_p_values
from ltt_sklearn.plotting._source import ConstraintResults


def confidence_bound(evidence: ConstraintResults, level: float) -> tuple[Array, str | None]:
    """Return the bound on the unsafe side of the metric at each λ, and the name of its method."""
    constraint, estimate, count = evidence.constraint, evidence.estimate, evidence.count
    mean = constraint.from_metric(estimate)
    if constraint.by_unit:  # A bound from the count alone would treat the rows as independent.
        return np.full(len(count), np.nan), None
    if not constraint.bounded:
        # The results hold no variance, but the normal test's p-value gives the standard error.
        z = ndtri(evidence.p_value)
        is_known = np.isfinite(z) & (np.abs(z) > 1e-6)
        error = np.abs(mean - constraint.alpha) / np.where(is_known, np.abs(z), np.nan)
        return constraint.to_metric(mean - ndtri(level) * error), "asymptotic"
    total = np.nan_to_num(mean) * count
    if constraint.binary:
        errors = np.rint(total)
        upper = betaincinv(errors + 1, np.maximum(count - errors, 1), 1 - level)
        upper, method = np.where(errors < count, upper, 1.0), "Clopper-Pearson"
    else:
        upper, method = _invert(CountedLosses(count, total), level), "Hoeffding-Bentkus"
    return np.where(count > 0, constraint.to_metric(upper), np.nan), method


def _invert(losses: CountedLosses, level: float) -> Array:
    """Bisect for the smallest target that the test would certify at each λ."""
    summary, test = LossSummary(losses), HoeffdingBentkus()
    low, high = summary.mean, np.ones(len(losses.count))
    middle: Any  # One target for each λ, which this test broadcasts.
    for _ in range(30):
        middle = (low + high) / 2
        passes = checked_p_values(test, summary, middle, level) <= level
        low, high = np.where(passes, low, middle), np.where(passes, middle, high)
    return high
