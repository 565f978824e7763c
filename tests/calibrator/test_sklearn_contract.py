import pickle
import threading

import numpy as np
import pytest
import sklearn
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import (
    GridSearchCV,
    GroupShuffleSplit,
    KFold,
    ShuffleSplit,
    cross_validate,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from ltt_sklearn import LTTCalibrator
from ltt_sklearn._utils._random import make_seed
from ltt_sklearn.procedures import Holm
from ltt_sklearn.risks import Accuracy, Precision, Recall, make_risk
from tests.helpers import assert_same_results, binary_table

X, Y = binary_table()


@pytest.fixture
def model():
    return LogisticRegression().fit(*binary_table(seed=1))


def test_a_prefit_model_survives_clone_pipeline_and_pickle(model):
    calibrator = LTTCalibrator(model, Precision())
    twin = clone(calibrator).fit(X, Y)
    assert twin.estimator is model
    assert twin.risk is not calibrator.risk
    pipeline = clone(make_pipeline(FunctionTransformer(), calibrator)).fit(X, Y)
    loaded = pickle.loads(pickle.dumps(twin))
    assert np.array_equal(pipeline.predict(X), loaded.predict(X))
    assert np.array_equal(loaded.estimator_.coef_, model.coef_)
    assert loaded.summary() == twin.summary()
    assert not hasattr(clone(twin), "results_")


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_grid_search_reaches_each_risk_and_keeps_the_fit(model, n_jobs):
    calibrator = LTTCalibrator(model, [Precision(), Recall(0.3)])
    grid = {"risk__0__at_least": [0.9, 0.7], "procedure": [None, Holm()]}
    search = GridSearchCV(calibrator, grid, cv=2, n_jobs=n_jobs, error_score="raise").fit(X, Y)
    assert (
        search.best_params_["risk__0__at_least"] == search.best_estimator_.risks_[0].at_least == 0.7
    )
    assert np.array_equal(search.best_estimator_.estimator_.coef_, model.coef_)
    assert calibrator.get_params()["risk__0__at_least"] == 0.9


def test_cross_validate_keeps_the_fit(model):
    found = cross_validate(LTTCalibrator(model, Recall()), X, Y, cv=3, return_estimator=True)
    assert all(np.array_equal(each.estimator_.coef_, model.coef_) for each in found["estimator"])
    assert (found["test_score"] > 0.7).all()


def test_set_params_never_edits_a_prefit_model(model):
    calibrator = LTTCalibrator(model, [Precision(), Recall()])
    with pytest.raises(ValueError, match="cv='prefit'"):
        calibrator.set_params(estimator__tol=5)
    assert clone(calibrator).set_params(cv=0.5, estimator__tol=5).estimator.tol == 5
    assert clone(calibrator).set_params(cv=0.5).set_params(estimator__tol=5).estimator.tol == 5
    assert model.tol == 1e-4
    assert calibrator.set_params(**calibrator.get_params()).estimator is model
    assert calibrator.set_params(risk__1=Accuracy(), risk__1__at_least=0.7).risk[1].at_least == 0.7
    with pytest.raises(ValueError, match="no item 2"):
        calibrator.set_params(risk__2__alpha=0.1)


def test_later_changes_cannot_void_a_certificate(model):
    fitted = LTTCalibrator(model, Precision()).fit(X, Y)
    before, summary = fitted.predict(X), fitted.summary()
    model.fit(X, 1 - Y)
    fitted.set_params(risk__at_least=0.99, delta=0.001)
    assert np.array_equal(fitted.predict(X), before)
    assert (fitted.summary(), fitted.risks_[0].at_least) == (summary, 0.9)


def test_a_frozen_model_is_not_copied(model):
    model.lock = threading.Lock()
    with pytest.raises(TypeError, match="FrozenEstimator"):
        LTTCalibrator(model).fit(X, Y)
    assert LTTCalibrator(FrozenEstimator(model)).fit(X, Y).estimator_.estimator is model


def test_a_split_trains_on_one_part_and_calibrates_on_the_other():
    cv = ShuffleSplit(1, test_size=0.4, random_state=make_seed(0, Y).integer("training rows"))
    ((train, held_out),) = cv.split(X)
    by_hand = LTTCalibrator(LogisticRegression().fit(X[train], Y[train]), random_state=0).fit(
        X[held_out], Y[held_out]
    )
    for setting in (cv, 0.4, [(train, held_out)]):
        assert_same_results(
            LTTCalibrator(LogisticRegression(), cv=setting, random_state=0).fit(X, Y), by_hand
        )


@pytest.mark.parametrize("cv", [5, KFold(2), None, "auto", 1.5, [(np.arange(9), np.arange(8, 99))]])
def test_cv_must_make_one_honest_split(cv):
    with pytest.raises(ValueError, match=r"^cv must"):
        LTTCalibrator(LogisticRegression(), cv=cv).fit(X, Y)


@pytest.mark.parametrize("cv", [0.5, GroupShuffleSplit(1, test_size=0.5, random_state=0)])
def test_groups_reach_the_splitter(cv):
    groups = np.arange(len(X)) // 3
    fitted = LTTCalibrator(LogisticRegression(), Recall(), cv=cv).fit(X, Y, groups=groups)
    method = fitted.certificate_.method
    assert (method["n_groups"], method["n_rows"]) == (len(X) // 6, len(X) // 2)


def missed_amount(y, decision, amount):
    return amount * (y > decision)


@pytest.mark.parametrize(("routing", "alias"), [(False, None), (True, None), (True, "euros")])
def test_metadata_is_sliced_with_each_fold(model, routing, alias):
    amount = np.random.default_rng(0).uniform(0, 10, len(X))
    calibrator = LTTCalibrator(
        model, make_risk(missed_amount, 1, bounds=(0, 10), needs=["amount"]), random_state=0
    )
    expected = [
        clone(calibrator).fit(X[train], Y[train], amount=amount[train]).score(X[test], Y[test])
        for train, test in KFold(2).split(X)
    ]
    with sklearn.config_context(enable_metadata_routing=routing):
        if alias:
            calibrator.set_fit_request(amount=alias)
        search = GridSearchCV(calibrator, {"risk__alpha": [1]}, cv=KFold(2), error_score="raise")
        search.fit(X, Y, **{alias or "amount": amount})
    assert search.best_score_ == pytest.approx(np.mean(expected))


def test_a_pipeline_scores_with_routing_on(model):
    pipeline = make_pipeline(FunctionTransformer(), LTTCalibrator(model)).fit(X, Y)
    with sklearn.config_context(enable_metadata_routing=True):
        assert pipeline.score(X, Y) == pipeline[-1].score(X, Y) > 0


@pytest.mark.skipif(sklearn.__version__.startswith("1.6"), reason="Its scorer ignores our request")
def test_routing_reaches_the_objective(model):
    objective = make_risk(missed_amount, 0.5, needs=["amount"])
    pipeline = make_pipeline(FunctionTransformer(), LTTCalibrator(model, objective=objective))
    with sklearn.config_context(enable_metadata_routing=True):
        whole, half = (
            cross_validate(pipeline, X, Y, params={"amount": np.full(len(Y), amount)}, cv=2)
            for amount in (1.0, 0.5)
        )
    assert (whole["test_score"] < 0).all()
    assert half["test_score"] == pytest.approx(whole["test_score"] / 2)


def test_tags_follow_the_model():
    assert is_classifier(LTTCalibrator(LogisticRegression()))
    assert is_classifier(LTTCalibrator("precomputed", Precision()))
    assert is_regressor(LTTCalibrator(LinearRegression()))
