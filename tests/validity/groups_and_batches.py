"""Least favourable problems for a threshold in each group, and for labels in batches."""

from contextlib import nullcontext

import numpy as np

from ltt_sklearn import LTTCalibrator
from ltt_sklearn.risks import Coverage, PerGroup, Precision, Recall
from tests.validity.controls import batches_in_order, whole_delta_for_each_group

JUST_SHORT = 0.7999


def separate_is_false(rng, problem, corrected=True):
    """Tell whether any of six groups gets a threshold that misses its target."""
    group, scores, metadata = rng.integers(6, size=600), rng.random(600), {}
    y = rng.random(600) < JUST_SHORT
    risk = PerGroup(Precision(0.8), by="group", separate=True)
    if problem != "precision":  # The scores are uniform, so recall is 1 minus the threshold.
        risk = PerGroup(Recall(0.8), by="group", separate=True)
    if problem == "recall, customers in two groups":  # A customer's two rows share one score.
        scores, y = scores[:300].repeat(2), y[:300].repeat(2)
        metadata = {"groups": np.arange(300).repeat(2)}
    if problem == "recall, rows sorted":
        order = np.lexsort([scores, y])
        group, scores, y = group[order], scores[order], y[order]
    metadata["group"] = group
    if problem == "coverage in each class":
        scores, y, metadata = rng.random((600, 6)), group, {}
        risk = PerGroup(Coverage(0.8), by="y", separate=True)
    with nullcontext() if corrected else whole_delta_for_each_group():
        results = LTTCalibrator("precomputed", risk).fit(scores, y, **metadata).results_
    misses = True if problem == "precision" else results["param_threshold"] > 0.2
    return (results["certified"] & misses).any()


def draw_batch(rng, problem, index):
    """Draw 100 units whose precision is just short of 0.8 everywhere, the positives first."""
    scores, chance = rng.random(100), JUST_SHORT
    if problem == "weights":  # The negatives were kept one in two.
        chance = JUST_SHORT / (JUST_SHORT + (1 - JUST_SHORT) / 2)
    y = np.sort(rng.random(100) < chance)[::-1]
    if problem == "groups":
        return scores.repeat(4), y.repeat(4), {"groups": 100 * index + np.arange(100).repeat(4)}
    return scores, y, {"sample_weight": 2.0 - y} if problem == "weights" else {}


def batches_are_false(rng, problem, way="partial_fit", n_batches=20):
    """Add sorted batches until something is certified, which is then false."""
    settings = {"max_sample_weight": 2} if problem == "weights" else {}
    calibrator, seen = LTTCalibrator("precomputed", Precision(0.8), **settings), []
    for index in range(n_batches):
        seen.append(draw_batch(rng, problem, index))
        scores, y, metadata = seen[-1]
        if way == "refit":
            scores, y = (np.concatenate([batch[k] for batch in seen]) for k in (0, 1))
            metadata = {
                name: np.concatenate([batch[2][name] for batch in seen]) for name in metadata
            }
            calibrator.fit(scores, y, **metadata)
        else:
            calibrator.partial_fit(scores, y, **metadata)
        if calibrator.certified_:
            return True
    return False


def one_large_batch_is_false(rng, shuffled=True):
    """After 100 rows come 2,000 more, sorted, so that several looks test a part of one batch."""
    scores, y = rng.random(2100), rng.random(2100) < JUST_SHORT
    calibrator = LTTCalibrator("precomputed", Precision(0.8)).partial_fit(scores[:100], y[:100])
    with nullcontext() if shuffled else batches_in_order():
        return calibrator.partial_fit(scores[100:], np.sort(y[100:])[::-1]).certified_


SEPARATE = (
    "precision",
    "recall",
    "recall, rows sorted",
    "recall, customers in two groups",
    "coverage in each class",
)
