"""A threshold for each group, and labels in batches: validity, power and time.

Run: python benchmarks/groups_and_batches.py [runs]
"""

import sys
import time
import warnings
from contextlib import contextmanager, nullcontext
from unittest import mock

import numpy as np
from laws import reported_laws

from ltt_sklearn import LTTCalibrator
from ltt_sklearn.exceptions import NotCertifiedWarning, SortedRowsWarning, WorseThanChanceWarning
from ltt_sklearn.risks import Coverage, PerGroup, Precision, Recall

JUST_SHORT = 0.7999


@contextmanager
def quietly():
    """Explaining each refusal would take most of the time, and decides nothing."""
    with (
        warnings.catch_warnings(),
        mock.patch("ltt_sklearn._certification._issuing.diagnose", lambda _: []),
    ):
        for category in NotCertifiedWarning, SortedRowsWarning, WorseThanChanceWarning:
            warnings.simplefilter("ignore", category)
        yield


def share_of(is_false, runs, **options):
    with quietly():
        return np.mean([is_false(np.random.default_rng(run), **options) for run in range(runs)])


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
    whole_delta = mock.patch("ltt_sklearn._calibration._separate.share_of_delta", lambda d, *_: d)
    with nullcontext() if corrected else whole_delta:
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
    in_order = mock.patch("ltt_sklearn._calibration._batches.Received.shuffled", lambda s, _: s)
    with nullcontext() if shuffled else in_order:
        return calibrator.partial_fit(scores[100:], np.sort(y[100:])[::-1]).certified_


def power_in_batches(law, runs):
    """Return the share of the best recall at 5,063 rows: by five looks, and by one fit."""
    kept = []
    with quietly():
        for run in range(runs):
            scores, y = law.draw(5063, np.random.default_rng(run))
            stepwise = LTTCalibrator("precomputed", Precision(0.9))
            for part in slice(1000), slice(1000, None):
                stepwise.partial_fit(scores[part], y[part])
            both = stepwise, LTTCalibrator("precomputed", Precision(0.9)).fit(scores, y)
            kept.append([law.recall(c.certificate_.setting["threshold"]) for c in both])
    return np.mean(kept, axis=0) / law.best_recall(0.9)


def seconds_for_many_groups(risk, separate):
    rng = np.random.default_rng(0)
    scores, group = rng.beta(0.5, 0.5, 10**6), rng.integers(1000, size=10**6)
    y, start = rng.random(10**6) < scores, time.process_time()
    calibrator = LTTCalibrator("precomputed", PerGroup(risk, by="group", separate=separate))
    calibrator.fit(scores, y, group=group)
    return time.process_time() - start


SEPARATE = (
    "precision",
    "recall",
    "recall, rows sorted",
    "recall, customers in two groups",
    "coverage in each class",
)

if __name__ == "__main__":
    runs = int(sys.argv[1]) if len(sys.argv) > 1 else 500
    print(f"False certificates in {runs} runs: corrected, and not")
    for problem in SEPARATE:
        shares = [share_of(separate_is_false, runs, problem=problem, corrected=c) for c in (1, 0)]
        print(f"  separate, {problem}:", *shares)
    for problem in "rows", "groups", "weights":
        ways = ("partial_fit", "refit")[: 2 if problem == "rows" else 1]
        shares = [share_of(batches_are_false, runs // 2, problem=problem, way=way) for way in ways]
        print(f"  batches ({runs // 2} runs), {problem}:", *shares)
    print(
        "  one large batch:",
        *(share_of(one_large_batch_is_false, runs, shuffled=s) for s in (1, 0)),
    )
    for name in "uniform", "Beta(.5, .5)", "2% positives":
        print(
            f"Power, {name}: batches, one fit:",
            power_in_batches(reported_laws()[name], 50).round(2),
        )
    for risk in Recall(0.8), Precision(0.8):
        shared, separate = (seconds_for_many_groups(risk, each) for each in (False, True))
        print(f"1,000 groups, {risk}: shared {shared:.1f} s, separate {separate:.1f} s")
