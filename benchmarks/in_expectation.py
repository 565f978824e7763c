"""Control in expectation: the mean risk, and agreement with MAPIE's conformal risk control.

Run: python benchmarks/in_expectation.py [runs]
"""

import sys
from contextlib import nullcontext
from unittest import mock

import numpy as np
from groups_and_batches import quietly

from ltt_sklearn import LTTCalibrator
from ltt_sklearn.risks import Coverage, PerGroup, Recall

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
    no_extra_row = mock.patch(
        "ltt_sklearn._calibration._on_average._excess",
        lambda constraint, summary: summary.total - constraint.unit_alpha * summary.count,
    )
    with quietly(), nullcontext() if corrected else no_extra_row:
        return np.array([true_risk(np.random.default_rng(run), problem) for run in range(runs)])


def agrees_with_mapie(rng):
    """Compare the threshold for multilabel recall, and the radius of split conformal intervals."""
    from mapie.regression import SplitConformalRegressor
    from mapie.risk_control import MultiLabelClassificationController
    from sklearn.dummy import DummyRegressor

    n_rows, grid = int(rng.integers(30, 500)), np.arange(0, 1, 0.01)
    scores = rng.beta(0.5, 0.5, (n_rows, 5))
    y = rng.random(scores.shape) < scores
    y[np.arange(n_rows), scores.argmax(axis=1)] = True
    peer = MultiLabelClassificationController(lambda X: X, method="crc", predict_params=grid)
    ours = LTTCalibrator("precomputed", Recall(0.9), delta=None, lambda_grid=grid)
    theirs = peer.calibrate(scores, y.astype(int)).best_predict_param[0]
    same_threshold = ours.fit(scores, y.astype(int)).best_lambda_["threshold"] == theirs

    X, target = np.zeros((n_rows, 1)), rng.normal(size=n_rows)
    model = DummyRegressor().fit(X, np.zeros(n_rows))
    theirs = SplitConformalRegressor(model).conformalize(X, target).predict_interval(X[:1])[1]
    ours = LTTCalibrator(model, Coverage(0.9), delta=None).fit(X, target)
    return same_threshold, np.allclose(ours.predict_interval(X[:1]), theirs[:, :, 0], 1e-8, 0)


if __name__ == "__main__":
    runs = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    for problem in PROBLEMS:
        risks, naive = true_risks(problem, runs), true_risks(problem, runs, corrected=False)
        print(
            f"{problem}: mean {risks.mean():.3f} ± {risks.std() / runs**0.5:.3f}, above the target "
            f"in {np.mean(risks > 0.1):.0%}; without the extra row, {naive.mean():.3f}"
        )
    same = np.sum([agrees_with_mapie(np.random.default_rng(run)) for run in range(100)], axis=0)
    print(f"Of 100 samples, MAPIE has the same threshold in {same[0]}, and radius in {same[1]}")
