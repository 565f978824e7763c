"""Control in expectation: the mean risk, and agreement with MAPIE's conformal risk control."""

import numpy as np

from ltt_sklearn import LTTCalibrator
from ltt_sklearn.risks import Coverage, Recall
from tests.validity.in_expectation import PROBLEMS, true_risks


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


def main(runs=1000):
    for problem in PROBLEMS:
        risks, naive = true_risks(problem, runs), true_risks(problem, runs, corrected=False)
        print(
            f"{problem}: mean {risks.mean():.3f} ± {risks.std() / runs**0.5:.3f}, above the target "
            f"in {np.mean(risks > 0.1):.0%}; without the extra row, {naive.mean():.3f}"
        )
    same = np.sum([agrees_with_mapie(np.random.default_rng(run)) for run in range(100)], axis=0)
    print(f"Of 100 samples, MAPIE has the same threshold in {same[0]}, and radius in {same[1]}")
