import pickle
import warnings

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from sklearn.base import clone, is_classifier
from sklearn.datasets import make_classification
from sklearn.exceptions import FitFailedWarning, NotFittedError
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import f1_score, recall_score
from sklearn.model_selection import KFold, PredefinedSplit, cross_validate
from sklearn.pipeline import make_pipeline

from ltt_sklearn import LTTCalibrator
from ltt_sklearn.exceptions import NotCertifiedError, NotCertifiedWarning
from ltt_sklearn.model_selection import LTTCalibratorCV
from ltt_sklearn.p_values import Betting, Binomial
from ltt_sklearn.procedures import Bonferroni, FixedSequence, Holm, UniformBand
from ltt_sklearn.risks import Coverage, PerGroup, Precision, Recall, SelectionCost
from ltt_sklearn.rules import ConfidenceAbstention, PredictionInterval, Threshold

X, Y = make_classification(1500, 5, class_sep=1.5, random_state=0)
MODEL = LogisticRegression().fit(X[:300], Y[:300])
X, Y = X[300:], Y[300:]
GRID = {"procedure": [Bonferroni(), None]}


def search(grid=GRID, calibrator=None, cv=2, **options):
    return LTTCalibratorCV(
        calibrator or LTTCalibrator(MODEL, Precision(0.8), random_state=0),
        grid,
        cv=cv,
        random_state=0,
        **options,
    )


class Spy(LogisticRegression):
    """Logs the row numbers, held in the last column, that it is fitted and run on."""

    log = []

    def fit(self, X, y):
        self.log.append(("fit", set(X[:, -1])))
        return super().fit(X[:, :-1], y)

    def predict_proba(self, X):
        self.log.append(("run", set(X[:, -1])))
        return super().predict_proba(X[:, :-1])


def test_the_winner_alone_sees_the_calibration_rows_and_never_trains_on_them():
    Spy.log.clear()
    calibrator = LTTCalibrator(Spy(), Precision(0.8), cv=0.4)
    fitted = search({"estimator__tol": [1e-4, 1e-2]}, calibrator).fit(np.c_[X, np.arange(1200)], Y)
    searched, held_out = set(fitted.search_indices_), set(fitted.calibration_indices_)
    assert len(held_out) == 480 and searched == set(range(1200)) - held_out
    assert Spy.log[-2:] == [("fit", searched), ("run", held_out)]
    assert all(rows <= searched for _, rows in Spy.log[:-1])
    assert fitted.best_params_["estimator__tol"] == fitted.best_estimator_.estimator_.tol
    assert fitted.best_estimator_.cv == 0.4


@pytest.mark.filterwarnings("ignore::ltt_sklearn.exceptions.NotCertifiedWarning")
@pytest.mark.usefixtures("seed_ignores_labels")
def test_the_calibration_labels_change_nothing_in_the_search():
    first = search().fit(X, Y)
    y = Y.copy()
    y[first.calibration_indices_] = 0
    second = search().fit(X, y)
    np.testing.assert_array_equal(first.calibration_indices_, second.calibration_indices_)
    for key in ("split0_test_score", "split1_test_score"):
        np.testing.assert_array_equal(first.cv_results_[key], second.cv_results_[key])
    assert first.certified_ and not second.certified_


def test_it_equals_the_search_and_the_fit_done_by_hand():
    fitted = search(cv=KFold(2)).fit(X, Y)
    rows, held_out = fitted.search_indices_, fitted.calibration_indices_
    by_hand = [
        cross_validate(
            LTTCalibrator(MODEL, Precision(0.8), procedure=p), X[rows], Y[rows], cv=KFold(2)
        )["test_score"].mean()
        for p in GRID["procedure"]
    ]
    np.testing.assert_allclose(fitted.cv_results_["mean_test_score"], by_hand)
    assert fitted.best_index_ == np.argmax(by_hand) and fitted.best_score_ == max(by_hand)
    plain = LTTCalibrator(MODEL, Precision(0.8), **fitted.best_params_).fit(
        X[held_out], Y[held_out]
    )
    assert fitted.best_lambda_ == plain.best_lambda_
    assert fitted.certified_lambdas_ == plain.certified_lambdas_
    assert fitted.summary().startswith(plain.summary())
    for method in ("predict", "select", "answered", "predict_proba", "decision_function"):
        np.testing.assert_array_equal(getattr(fitted, method)(X), getattr(plain, method)(X))
    assert fitted.score(X, Y) == pytest.approx(recall_score(Y, plain.predict(X)))
    assert len(pd.DataFrame(fitted.cv_results_)) == 2
    assert is_classifier(fitted) and fitted.n_features_in_ == 5 and list(fitted.classes_) == [0, 1]
    assert not hasattr(fitted, "predict_set")


@pytest.mark.parametrize(
    "name",
    [
        "delta",
        "risk",
        "risk__at_least",
        "risk__0__alpha",
        "risk__risk__at_least",
        "risk__0",
        "risk__tolerance",
        "risk__max_loss",
        "risk__by",
        "pos_label",
        "cv",
    ],
)
def test_the_promise_cannot_be_searched(name):
    with pytest.raises(ValueError, match=f"must not hold '{name}'"):
        search([GRID, {name: [0.5]}]).fit(X, Y)


@pytest.mark.parametrize(
    ("estimator", "params", "message"),
    [
        (search({"estimator__tol": [1]}), {}, "cv='prefit'"),
        (search({"proceedure": [None]}), {}, "proceedure"),
        (search([]), {}, "no candidate"),
        (search(calibrator=MODEL), {}, "must be a LTTCalibrator"),
        (search(calibration_size=30), {}, "calibration_size"),
        (search(calibration_size=KFold(2)), {}, "exactly one split"),
        (search(cv=0.3), {}, "calibration_size"),
        (search(scoring=["f1", "recall"]), {}, "one scorer"),
        (search(), {"sample_weight": np.ones(1200)}, "^sample_weight needs max_sample_weight"),
        (search(), {"groups": np.ones(5)}, "lengths must match"),
    ],
)
def test_refusals(estimator, params, message):
    with pytest.raises((ValueError, TypeError), match=message):
        estimator.fit(X, Y, **params)


def test_only_the_final_failure_warns():
    noise = np.random.default_rng(0).permutation(Y)
    with pytest.warns(NotCertifiedWarning, match="closest setting") as caught:
        fitted = search().fit(X, noise)
    assert len(caught) == 1 and caught[0].filename == __file__
    assert not fitted.certified_ and fitted.best_lambda_ is None
    with pytest.warns(NotCertifiedWarning):
        fitted.predict(X)


@pytest.mark.filterwarnings("ignore::ltt_sklearn.exceptions.WorseThanChanceWarning")
def test_only_the_final_failure_raises_and_leaves_no_certificate():
    calibrator = LTTCalibrator(MODEL, Precision(0.8), on_failure="raise")
    fitted = search({"lambda_grid": [[2.0], [0.5]]}, calibrator).fit(X, Y)
    assert fitted.best_lambda_ == {"threshold": 0.5}
    with pytest.raises(NotCertifiedError):
        fitted.fit(X, 1 - Y)
    with pytest.raises(NotFittedError):
        fitted.predict(X)
    assert not hasattr(fitted, "certified_") and not hasattr(fitted, "results_")


def test_candidates_that_all_score_minus_infinity_are_told_apart():
    y = np.linspace(-1, 1, 600)
    y[np.arange(400, 600, 2)] *= 50
    folds = [(np.arange(400), np.arange(400, 600)), (np.arange(400, 600), np.arange(400))]
    calibrator = LTTCalibrator("precomputed", Coverage(0.7))
    fitted = search({"lambda_grid": [[0.01], [3.0], [2.0]]}, calibrator, folds)
    fitted.fit(np.zeros(600), y)
    assert np.isneginf(fitted.cv_results_["mean_test_score"]).all()
    assert fitted.cv_results_["rank_test_score"].tolist() == [3, 2, 1]
    assert fitted.predict_interval([0.0]).tolist() == [[-2, 2]]


def test_when_no_fold_certifies_the_strongest_evidence_wins():
    y = np.tile([1, 0], 100)
    calibrator = LTTCalibrator("precomputed", Precision(0.95))
    fitted = search({"lambda_grid": [[0.0], [0.5]]}, calibrator, calibration_size=0.7).fit(
        y * 1.0, y
    )
    assert not fitted.cv_results_["mean_test_certified"].any()
    assert fitted.best_lambda_ == {"threshold": 0.5}


def test_a_candidate_that_cannot_be_fitted_is_passed_over():
    grid = {"p_value": [Betting(), Binomial()], "procedure": [UniformBand()]}
    with pytest.warns(FitFailedWarning):
        assert search(grid).fit(X, Y).best_index_ == 1
    with pytest.raises(ValueError, match="Binomial"):
        search(grid, error_score="raise").fit(X, Y)


def test_a_bad_row_that_breaks_every_candidate_is_an_error():
    scores = MODEL.predict_proba(X)[:, 1]
    fitted = search({}, LTTCalibrator("precomputed", Precision(0.8))).fit(scores, Y)
    scores[fitted.search_indices_[0]] = np.nan
    causes = pytest.warns((UserWarning, FitFailedWarning), match="NaN")
    with causes, pytest.raises(ValueError, match="no winner"):
        fitted.fit(scores, Y)


def test_under_a_scorer_a_fallback_never_wins():
    calibrator = LTTCalibrator(MODEL, Recall(0.8))
    fitted = search({"lambda_grid": [[2.0], [0.3]]}, calibrator, scoring="recall").fit(X, Y)
    assert fitted.best_lambda_ == {"threshold": 0.3}
    fitted = search(scoring="f1").fit(X, Y)
    assert fitted.score(X, Y) == f1_score(Y, fitted.predict(X))


def test_rules_are_compared_on_one_objective():
    def recall(estimator, X, y):
        return estimator.select(X)[y == 1].mean()

    grid = {"rule": [Threshold(), ConfidenceAbstention()]}
    found, expected = (search(grid, scoring=each).fit(X, Y).cv_results_ for each in (None, recall))
    np.testing.assert_allclose(found["mean_test_score"], expected["mean_test_score"])


def test_prefit_models_keep_their_fit_and_nothing_given_is_edited():
    wrong, procedure = LogisticRegression().fit(X[:50], 1 - Y[:50]), FixedSequence()
    grid = {"estimator": [wrong, MODEL], "procedure": [procedure], "procedure__n_starts": [10]}
    fitted = clone(search(grid)).fit(X, Y)
    assert fitted.best_params_["estimator"] is MODEL
    assert fitted.best_estimator_.estimator_ is not MODEL
    np.testing.assert_array_equal(fitted.predict_proba(X), MODEL.predict_proba(X))
    assert procedure.n_starts == 1 and fitted.procedure_.n_starts == 10


def test_fitted_spread_models_can_be_searched():
    rng = np.random.default_rng(0)
    x = rng.random((1500, 1))
    y = x[:, 0] * rng.normal(size=1500)
    model, spread = (LinearRegression().fit(x[:300], each[:300]) for each in (y, np.abs(y)))
    calibrator = LTTCalibrator(model, Coverage(0.9), rule=PredictionInterval())
    fitted = search({"rule__spread": [None, spread]}, calibrator).fit(x[300:], y[300:])
    assert fitted.best_params_["rule__spread"] is spread and fitted.certified_


@pytest.mark.parametrize("routing", [False, True])
def test_metadata_and_groups_follow_their_rows(routing):
    rows = np.arange(1200)
    # A cost that lands on another row exceeds max_loss, and is an error.
    params = {"fee": np.where(Y == 1, 99.0, 1.0), "groups": rows // 3, "region": list(rows % 2)}
    cost = SelectionCost(0.3, false_cost="fee", max_loss=1)
    risks = [cost, PerGroup(Recall(0.5), by="region")]
    calibrator = LTTCalibrator(MODEL, risks, objective=cost, lambda_grid=[0.4, 0.6])
    with sklearn.config_context(enable_metadata_routing=routing):
        fitted = search({"procedure": [Holm()]}, calibrator, error_score="raise").fit(
            X, Y, **params
        )
    assert fitted.certified_ and -0.3 < fitted.best_score_ < 0
    assert not set(fitted.search_indices_ // 3) & set(fitted.calibration_indices_ // 3)
    assert -0.3 < fitted.score(X, Y, fee=params["fee"]) < 0


def test_a_router_reaches_it_under_an_alias():
    calibrator = LTTCalibrator(MODEL, PerGroup(Recall(0.5), by="region"))
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(search({}, calibrator.set_fit_request(region="area")))
        pipeline.fit(X, Y, area=np.arange(1200) % 2)
    assert [each.name for each in pipeline[-1].constraints_] == ["recall[0]", "recall[1]"]


@pytest.mark.parametrize(
    "form",
    [pd.Series, pl.Series, list, lambda s: pd.Series(s, index=-np.arange(len(s)))],
)
def test_containers_change_nothing(form):
    scores, labels = MODEL.predict_proba(X)[:, 1], pd.Series(np.where(Y, "yes", "no"))
    calibrator = LTTCalibrator("precomputed", Precision(0.8), random_state=0)
    fitted = search({}, calibrator).fit(form(scores), labels.astype("category").to_frame())
    assert fitted.best_lambda_ == search({}).fit(X, Y).best_lambda_


def test_predefined_folds_number_the_rows_of_x():
    folds = np.arange(1200) // 600
    fitted = search(cv=PredefinedSplit(folds)).fit(X, Y)
    rows = fitted.search_indices_
    train, test = rows[rows >= 600], rows[rows < 600]
    plain = LTTCalibrator(MODEL, Precision(0.8)).fit(X[train], Y[train])
    assert fitted.cv_results_["split0_test_score"][1] == plain.score(X[test], Y[test])


def test_threads_change_no_result_and_no_warning_filter():
    grid = {"lambda_grid": [[2.0], [3.0], [0.5]]}
    filters = list(warnings.filters)
    with joblib.parallel_config("threading"):
        fitted = search(grid, n_jobs=2).fit(X, Y)
    assert warnings.filters == filters
    assert fitted.best_score_ == search(grid).fit(X, Y).best_score_


def test_a_pickle_holds_neither_the_rows_nor_private_classes():
    fitted = search().fit(X, Y)
    saved = pickle.dumps(fitted)
    assert b"model_selection._" not in saved and X[0].tobytes() not in saved
    np.testing.assert_array_equal(pickle.loads(saved).predict(X), fitted.predict(X))
