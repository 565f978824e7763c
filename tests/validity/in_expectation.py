"""Least favourable problems for control in expectation."""

from contextlib import nullcontext

import numpy as np

from ltt_sklearn import LTTCalibrator
from ltt_sklearn.risks import PerGroup, Recall
from tests.validity.controls import no_extra_row
from tests.validity.simulation import quietly

PROBLEMS = ("rows", "rows sorted", "groups", "heavy rows score low", "each of three groups")


def true_risk(rng, problem):
    """Return the share of positives that a calibration on 10 of them misses; the target is 0.1."""
    scores, risk, settings, metadata = rng.random(10), Recall(0.9), {}, {}
    if problem == "rows sorted":
        scores = np.sort(scores)
    elif problem == "groups":
        scores, metadata = scores.repeat(5), {"groups": np.arange(10).repeat(5)}
    elif problem == "heavy rows score low":  # Scores under 0.2 were kept one in four.
        scores = rng.random(400)
        scores = scores[rng.random(400) < np.where(scores < 0.2, 0.25, 1)][:60]
        settings, metadata = {"max_sample_weight": 4}, {"sample_weight": 1 + 3 * (scores < 0.2)}
    elif problem == "each of three groups":
        scores, metadata = rng.random(30), {"group": np.arange(30) % 3}
        risk = PerGroup(risk, by="group", separate=True)
    calibrator = LTTCalibrator("precomputed", risk, delta=None, pos_label=1, **settings)
    certificate = calibrator.fit(scores, np.ones(len(scores), int), **metadata).certificate_
    setting = certificate.groups[0]["setting"] if certificate.groups else certificate.setting
    return max(setting["threshold"], 0)


def true_risks(problem, runs, corrected=True):
    with quietly(), nullcontext() if corrected else no_extra_row():
        return np.array([true_risk(np.random.default_rng(run), problem) for run in range(runs)])
