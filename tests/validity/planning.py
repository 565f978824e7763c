"""Samples of the size that required_sample_size advises, from laws with a known risk."""

import warnings

import numpy as np

from ltt_sklearn import LTTCalibrator
from ltt_sklearn.exceptions import NotCertifiedWarning
from ltt_sklearn.model_selection import required_sample_size
from ltt_sklearn.p_values import HoeffdingBentkus
from ltt_sklearn.procedures import FixedSequence, Holm, ParetoTesting
from ltt_sklearn.risks import MeanAbsoluteError, Precision, Recall


def two_scores(precision, recall, base_rate=0.3):
    """Return a law with one useful threshold, so that no other adds to the chance of passing."""
    flagged = base_rate * recall / precision

    def draw(n_flagged, rng):
        high = np.arange(round(n_flagged / flagged)) < n_flagged
        chance = np.where(high, precision, base_rate * (1 - recall) / (1 - flagged))
        return np.where(high, 0.9, 0.1), rng.random(len(high)) < chance

    return draw


def step(n_flagged, rng):
    """Return distinct scores, of which the top 30% have a precision of 0.95."""
    scores = rng.random(round(n_flagged / 0.3))
    return scores, rng.random(len(scores)) < np.where(scores > 0.7, 0.95, 0.2)


def positives(n_rows, rng):
    return np.where(rng.random(n_rows) < 0.95, 0.9, 0.1), np.ones(n_rows, int)


def errors(n_rows, rng):
    """Return predictions and uncertainties, and a truth whose error has mean 0.2 and sd 0.12."""
    return np.zeros((n_rows, 2)), rng.beta(2, 8, n_rows)


ONE, ERROR = {"lambda_grid": [0.5]}, MeanAbsoluteError(0.23, max_loss=1)
PARETO = {"procedure": ParetoTesting()}
# The name, the risk, the true value, the law, what the plan is told and what the calibrator is.
PLANS = [
    (
        "Precision 0.9, one test",
        Precision(0.9),
        0.95,
        two_scores(0.95, 0.5),
        {"procedure": FixedSequence()},
        ONE,
    ),
    (
        "Precision 0.9, Holm",
        Precision(0.9),
        0.95,
        two_scores(0.95, 0.5),
        {"procedure": Holm()},
        {"procedure": Holm()},
    ),
    ("Precision 0.9, default, recall 0.1", Precision(0.9), 0.95, two_scores(0.95, 0.1), {}, {}),
    ("Precision 0.9, default, recall 0.9", Precision(0.9), 0.95, two_scores(0.95, 0.9), {}, {}),
    (
        "Precision 0.8, default, 2% positives",
        Precision(0.8),
        0.9,
        two_scores(0.9, 0.3, 0.02),
        {},
        {},
    ),
    ("Precision 0.9, default, distinct scores", Precision(0.9), 0.95, step, {}, {}),
    ("Precision 0.9, Pareto testing", Precision(0.9), 0.95, step, PARETO, PARETO),
    ("Recall 0.9, one threshold", Recall(0.9), 0.95, positives, {"n_settings": 1}, ONE),
    ("Mean error 0.23, betting", ERROR, 0.2, errors, {"n_settings": 1, "std": 0.121}, ONE),
    (
        "Mean error 0.23, Hoeffding-Bentkus",
        ERROR,
        0.2,
        errors,
        {"n_settings": 1, "std": 0.121, "p_value": HoeffdingBentkus()},
        {**ONE, "p_value": HoeffdingBentkus()},
    ),
]


def follow_plan(plan, n_runs, scale=1):
    """Return the planned rows, and the share of samples of that size that are certified."""
    _, risk, expected, draw, planned, settings = plan
    n_rows, rng = required_sample_size(risk, expected=expected, **planned), np.random.default_rng(0)
    calibrator = LTTCalibrator("precomputed", risk, **settings)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NotCertifiedWarning)
        return n_rows, np.mean(
            [calibrator.fit(*draw(round(scale * n_rows), rng)).certified_ for _ in range(n_runs)]
        )
