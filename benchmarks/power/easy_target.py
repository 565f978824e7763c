"""What a target that is easily met costs: the review queue, with and without AbstentionRate."""

import numpy as np
from scipy.special import expit
from scipy.stats import norm

from ltt_sklearn import LTTCalibrator
from ltt_sklearn.risks import AbstentionRate, FalseNegativeRate, Precision
from ltt_sklearn.rules import AbstentionBand

RARE, GAP = 0.002, 3.9


def queue(extra, rng):
    """Return the true share of rows declined; NaN if nothing is certified."""
    y = (rng.random(500_000) < RARE).astype(int)
    risks = [Precision(0.8), FalseNegativeRate(0.1), *extra]
    calibrator = LTTCalibrator("precomputed", risks, rule=AbstentionBand())
    chosen = calibrator.fit(expit(rng.normal(GAP * y) - 4), y).best_lambda_
    if chosen is None:
        return np.nan
    ends = np.array([np.log(chosen[end] / (1 - chosen[end])) + 4 for end in ("low", "high")])
    return np.diff((1 - RARE) * norm.cdf(ends) + RARE * norm.cdf(ends - GAP))[0]


def main(runs=20):
    for extra in [], [AbstentionRate(0.01)]:
        shares = np.array([queue(extra, np.random.default_rng(run)) for run in range(runs)])
        print(f"{extra}: {np.nanmean(shares):.3%}, and {np.isnan(shares).sum()} of {runs} failed")
