"""LightGBM, XGBoost and CatBoost themselves; they need the ``boosters`` extra."""

import numpy as np
import pandas as pd
import pytest

from ltt_sklearn import IICOSSelector, LTTCalibrator
from ltt_sklearn.risks import Accuracy, Coverage, Precision
from ltt_sklearn.selection import Interval
from tests.helpers import assert_same_results, binary_table
from tests.inputs.test_misreads import ESTIMATORS, assert_same_picks, assert_warns_of_chance_first

ROWS, Y = binary_table(1200)
X = pd.DataFrame(ROWS, columns=list("abc"))
VALUES = ROWS.sum(axis=1) + np.random.default_rng(1).normal(size=len(X))
TRAIN, HELD = slice(400), slice(400, None)
LIBRARIES = {
    "lightgbm": ("LGBM", {"n_jobs": 1, "verbose": -1}),
    "xgboost": ("XGB", {"n_jobs": 1}),
    "catboost": ("CatBoost", {"thread_count": 1, "verbose": 0, "allow_writing_files": False}),
}


@pytest.fixture(params=LIBRARIES)
def booster(request):
    library, (prefix, settings) = pytest.importorskip(request.param), LIBRARIES[request.param]
    return lambda kind: getattr(library, prefix + kind)(
        n_estimators=15, max_depth=3, learning_rate=0.3, **settings
    )


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_classifier_agrees_with_its_scores_and_refuses_reordered_columns(booster, name):
    model = booster("Classifier").fit(X[TRAIN], Y[TRAIN])
    scores = model.predict_proba(X[HELD])
    fitted = ESTIMATORS[name](model).fit(X[HELD], Y[HELD])
    assert_same_picks(fitted, X[HELD], ESTIMATORS[name]("precomputed").fit(scores, Y[HELD]), scores)
    with pytest.raises(ValueError, match=r"(?i)column|feature"):
        fitted.select(X[list("cba")])


def test_a_regressor_agrees_with_its_predictions(booster):
    model = booster("Regressor").fit(X[TRAIN], VALUES[TRAIN])
    rows, y, predicted = X[HELD], VALUES[HELD], model.predict(X[HELD])
    assert_same_results(
        LTTCalibrator(model).fit(rows, y),
        LTTCalibrator("precomputed", Coverage(0.9)).fit(predicted, y),
    )
    fitted = IICOSSelector(model, target=Interval(2, np.inf)).fit(rows, y)
    clean = IICOSSelector("precomputed", target=Interval(2, np.inf)).fit(predicted, y)
    assert_same_picks(fitted, rows, clean, predicted)


def test_cv_trains_a_booster(booster):
    flagger = LTTCalibrator(booster("Classifier"), Precision(0.8), cv=0.5).fit(X, Y)
    assert Y[flagger.select(X)].mean() > 0.8
    low, high = LTTCalibrator(booster("Regressor"), cv=0.5).fit(X, VALUES).predict_interval(X).T
    assert np.mean((low <= VALUES) & (high >= VALUES)) > 0.88


def test_several_classes_are_predicted_as_one_label_a_row(booster):
    y = np.digitize(ROWS[:, 0], [0, 1.3])
    model = booster("Classifier").fit(X[TRAIN], y[TRAIN])
    expected = np.ravel(model.predict(X))
    for estimator in (LTTCalibrator(model, Accuracy(0.9)), IICOSSelector(model, target=2)):
        found = estimator.fit(X[HELD], y[HELD]).predict(X)
        assert found.shape == expected.shape
        assert np.mean(found == expected) > 0.95


def test_a_native_booster_with_pos_label_zero_warns_first():
    lightgbm = pytest.importorskip("lightgbm")
    settings = {"objective": "binary", "verbose": -1, "num_threads": 1}
    model = lightgbm.train(settings, lightgbm.Dataset(ROWS[TRAIN], Y[TRAIN]), 15)
    assert_warns_of_chance_first(LTTCalibrator(model, pos_label=0), ROWS[HELD], Y[HELD])


def test_a_model_of_two_quantiles_is_refused():
    model = pytest.importorskip("xgboost").XGBRegressor(
        objective="reg:quantileerror", quantile_alpha=[0.05, 0.95], n_estimators=5, n_jobs=1
    )
    model.fit(X[TRAIN], VALUES[TRAIN] + 20)
    with pytest.raises(ValueError, match=r"\b(2|two)\b"):
        LTTCalibrator(model, Coverage(0.9)).fit(X[HELD], VALUES[HELD] + 20)
