"""Data and oracles that several test modules share."""

import json
import warnings
from pathlib import Path

import numpy as np

from ltt_sklearn import LTTCalibrator
from ltt_sklearn.exceptions import NotCertifiedWarning

ROOT = Path(__file__).parent.parent


def reference_cases(name):
    return json.loads((ROOT / "tests" / "data" / name).read_text())["cases"]


def calibrated_scores(n_rows=1000, seed=0):
    rng = np.random.default_rng(seed)
    scores = rng.beta(0.5, 0.5, n_rows)
    return scores, (rng.random(n_rows) < scores).astype(int)


def binary_table(n_rows=1500, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=n_rows)
    return rng.normal(size=(n_rows, 3)) + 1.3 * y[:, None], y


def class_scores(n_rows=1000, n_classes=4, seed=0):
    rng = np.random.default_rng(seed)
    scores = rng.dirichlet(np.full(n_classes, 0.15), n_rows)
    return scores, (rng.random((n_rows, 1)) > scores.cumsum(axis=1)[:, :-1]).sum(axis=1)


def label_scores(n_rows=600, n_labels=6, seed=0):
    rng = np.random.default_rng(seed)
    scores = rng.beta(0.2, 0.5, (n_rows, n_labels))
    return scores, (rng.random(scores.shape) < scores).astype(int)


def noisy_predictions(n_rows=1500, seed=0):
    """Return the prediction and its spread as two columns, and the truth."""
    rng = np.random.default_rng(seed)
    outputs = np.column_stack([rng.normal(size=n_rows), rng.uniform(0.05, 1, n_rows)])
    return outputs, outputs[:, 0] + outputs[:, 1] * rng.normal(size=n_rows)


def calibrate(X, y, risk, metadata=None, estimator="precomputed", **settings):
    """Fit a calibrator that may or may not certify."""
    settings = {"random_state": 0} | settings
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NotCertifiedWarning)
        return LTTCalibrator(estimator, risk, **settings).fit(X, y, **(metadata or {}))


def assert_same_results(first, second):
    assert first.best_lambda_ == second.best_lambda_
    assert first.results_.keys() == second.results_.keys()
    for name, column in first.results_.items():
        np.testing.assert_array_equal(column, second.results_[name], err_msg=name)
