import pickle

import numpy as np
import pytest
import sklearn
from sklearn.datasets import make_classification
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_score, recall_score
from sklearn.model_selection import GridSearchCV, KFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ltt_sklearn import LTTCalibrator
from ltt_sklearn.exceptions import NotCertifiedWarning, WorseThanChanceWarning
from ltt_sklearn.model_selection import LTTCalibratorCV, make_scorers
from ltt_sklearn.procedures import Bonferroni
from ltt_sklearn.risks import (
    FalsePositiveRate,
    MeanAbsoluteError,
    PerGroup,
    Precision,
    Recall,
    SelectionCost,
)

RNG = np.random.default_rng(0)
SCORES = RNG.beta(0.4, 0.4, 2000)
Y = np.where(RNG.random(2000) < SCORES, "yes", "no")


def score_all(estimator, X, y):
    return {name: scorer(estimator, X, y) for name, scorer in make_scorers(estimator).items()}


def test_each_risk_agrees_with_scikit_learn():
    risks = [Precision(0.8), FalsePositiveRate(0.3), Precision(0.7)]
    fitted = LTTCalibrator("precomputed", risks).fit(SCORES[:1000], Y[:1000])
    y, predicted = Y[1000:], fitted.predict(SCORES[1000:])
    assert score_all(fitted, SCORES[1000:], y) == pytest.approx(
        {
            "precision": precision_score(y, predicted, pos_label="yes"),
            "neg_false_positive_rate": recall_score(y, predicted, pos_label="no") - 1,
            "precision_2": precision_score(y, predicted, pos_label="yes"),
            "objective": recall_score(y, predicted, pos_label="yes"),
            "certified": 1,
        }
    )


def test_the_default_risk_is_scored_as_a_loss():
    fitted = LTTCalibrator("precomputed").fit(SCORES, Y)
    expected = precision_score(Y, fitted.predict(SCORES), pos_label="yes") - 1
    assert score_all(fitted, SCORES, Y)["neg_risk"] == pytest.approx(expected)


def test_a_regressors_risk_is_in_the_units_of_y():
    X, y = np.c_[np.zeros(2000), SCORES], 10 * SCORES
    fitted = LTTCalibrator("precomputed", MeanAbsoluteError(3, max_loss=20)).fit(X, y)
    expected = -y[fitted.answered(X)].mean()
    assert score_all(fitted, X, y)["neg_mean_absolute_error"] == pytest.approx(expected)


def test_a_failed_fit_is_scored_without_a_warning():
    with pytest.warns(NotCertifiedWarning), pytest.warns(WorseThanChanceWarning):
        fitted = LTTCalibrator("precomputed", Precision(0.9), pos_label="yes").fit(1 - SCORES, Y)
    found = score_all(fitted, SCORES, Y)
    assert np.isnan(found["precision"]) and found["objective"] == found["certified"] == 0


def test_routed_metadata_follows_the_folds():
    fee, region = np.linspace(0, 2, 2000), np.arange(2000) % 3
    risks = [SelectionCost(0.4, false_cost="fee", max_loss=2), PerGroup(Recall(0.5), by="region")]
    calibrator = LTTCalibrator("precomputed", risks, lambda_grid=[0.4, 0.6])
    scorers = pickle.loads(pickle.dumps(make_scorers(calibrator)))
    with sklearn.config_context(enable_metadata_routing=True):
        params = {"fee": fee, "region": region}
        found = cross_validate(
            calibrator,
            SCORES,
            Y,
            cv=KFold(2),
            scoring=scorers,
            params=params,
            return_estimator=True,
        )
    chosen, positive = found["estimator"][0].select(SCORES[:1000]), Y[:1000] == "yes"
    assert found["test_neg_selection_cost"][0] == pytest.approx(
        -(fee[:1000] * ~positive)[chosen].mean()
    )
    worst = min(chosen[positive & (region[:1000] == each)].mean() for each in range(3))
    assert found["test_recall"][0] == pytest.approx(worst)


def test_in_a_grid_search():
    calibrator = LTTCalibrator("precomputed", Precision(0.8))
    grid = {"risk__at_least": [0.7, 0.9], "procedure": [Bonferroni()]}
    search = GridSearchCV(calibrator, grid, scoring=make_scorers(calibrator), refit=False, cv=2)
    results = search.fit(SCORES, Y).cv_results_
    assert results["rank_test_precision"].tolist() == [2, 1]
    assert results["rank_test_objective"].tolist() == [1, 2]


def test_through_a_pipeline_and_a_search():
    X, y = make_classification(1500, 5, class_sep=1.5, scale=100, shift=3, random_state=0)
    scaler = StandardScaler().fit(X[:300])
    model = LogisticRegression().fit(scaler.transform(X[:300]), y[:300])
    search = LTTCalibratorCV(LTTCalibrator(model, Precision(0.8)), {}, cv=2)
    pipeline = make_pipeline(FrozenEstimator(scaler), search).fit(X[300:], y[300:])
    expected = precision_score(y, pipeline.predict(X))
    assert score_all(pipeline, X, y)["precision"] == pytest.approx(expected)


def test_refusals():
    with pytest.raises(TypeError, match="LTTCalibrator or an IICOSSelector"):
        make_scorers(LogisticRegression())
    calibrator = LTTCalibrator("precomputed", Precision(0.8))
    scorer = make_scorers(calibrator)["precision"]
    with pytest.raises(NotFittedError):
        scorer(calibrator, SCORES, Y)
    with pytest.raises(ValueError, match="sample_weight is negative"):
        scorer(calibrator.fit(SCORES, Y), SCORES, Y, sample_weight=-SCORES)
