import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import BayesianRidge, LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ltt_sklearn import LTTCalibrator
from ltt_sklearn.procedures import Holm, ParetoTesting
from ltt_sklearn.risks import AbstentionRate, Accuracy, Coverage, ErrorAbove, Precision
from ltt_sklearn.rules import (
    AbstentionBand,
    FunctionRule,
    PredictionInterval,
    UncertaintyAbstention,
)
from tests.helpers import (
    assert_same_results,
    binary_table,
    calibrate,
    calibrated_scores,
    class_scores,
    noisy_predictions,
)

SCORES, LABELS = calibrated_scores()
OUTPUTS, TRUTH = noisy_predictions()
BAND = {"lambda_grid": {"low": [0.1, 0.3], "high": [0.7, 0.9]}, "procedure": Holm()}


@pytest.mark.parametrize(
    "func",
    [
        lambda s, low, high: (s >= high, (s >= high) | (s < low)),
        lambda s, low, high: np.where(s >= high, 1, np.where(s < low, 0, -1)),
        lambda s, *, low, high: np.where(s >= high, 1, np.where(s < low, 0, np.nan)),
        lambda s, **at: np.where(s >= at["high"], 1, np.where(s < at["low"], 0, None)),
    ],
)
def test_a_function_may_decline_in_any_usual_way(func):
    own, built_in = (
        calibrate(SCORES, LABELS, Accuracy(0.85), rule=rule, **BAND)
        for rule in (FunctionRule(func), AbstentionBand())
    )
    assert_same_results(own, built_in)
    assert np.array_equal(own.predict(SCORES), built_in.predict(SCORES))


def test_a_function_gets_the_positive_score_and_any_kind_of_parameter():
    X, y = binary_table()
    words = np.array(["ok", "fraud"])[y]
    model = LogisticRegression().fit(X, words)

    def decide(scores, cut, side):
        return np.where(scores >= cut if side == "above" else scores < cut, "fraud", "ok")

    grid = {"cut": [0.5, 0.8], "side": ["below", "above"]}
    options = {"rule": FunctionRule(decide), "lambda_grid": grid, "pos_label": "fraud"}
    fitted = LTTCalibrator(model, Precision(0.9), **options).fit(X, words)
    assert fitted.best_lambda_ == {"cut": 0.8, "side": "above"}
    assert np.array_equal(fitted.select(X), model.predict_proba(X)[:, 0] >= 0.8)


def test_a_function_may_combine_the_scores_of_several_models():
    X, y = binary_table()
    rule = FunctionRule(lambda scores, cut: scores.mean(axis=1) >= cut)
    fitted = calibrate(X, y, Precision(0.9), rule=rule, lambda_grid=[0.5, 1, 1.5])
    assert fitted.classes_.tolist() == [0, 1]
    assert np.array_equal(fitted.select(X), X.mean(axis=1) >= 1)
    with pytest.raises(ValueError, match="at fit"):
        fitted.select(X[:, :2])


def test_two_stages_equal_brute_force():
    scores, y = class_scores()
    outputs = np.column_stack([scores, np.random.default_rng(1).random(1000)])
    rule = FunctionRule(lambda out, outlier, keep: (out[:, :4] >= keep, out[:, 4] <= outlier))
    grid = {"outlier": [0.7, 0.85, 0.95], "keep": [0.01, 0.1, 0.4]}
    fitted = calibrate(
        outputs, y, [AbstentionRate(0.2), Coverage(0.9)], rule=rule, lambda_grid=grid
    )
    results = fitted.results_
    for j, (outlier, keep) in enumerate(
        zip(results["param_outlier"], results["param_keep"], strict=True)
    ):
        answered = outputs[:, 4] <= outlier
        assert results["abstention_rate_estimate"][j] == pytest.approx(1 - answered.mean())
        covered = scores[np.arange(1000), y][answered] >= keep
        assert results["coverage_estimate"][j] == pytest.approx(covered.mean())
        assert results["objective"][j] == pytest.approx(-(scores[answered] >= keep).sum(1).mean())
    declined = ~fitted.answered(outputs)
    assert fitted.best_lambda_["keep"] == 0.1
    assert not fitted.predict_set(outputs)[declined].any()
    assert np.array_equal(fitted.predict(outputs), np.where(declined, -1, scores.argmax(axis=1)))


def overwrite(scores, cut):
    scores -= cut
    return scores > 0


@pytest.mark.parametrize(
    ("func", "grid", "message"),
    [
        (lambda s, cut: s >= cut, None, "pass lambda_grid"),
        (lambda s, cut: s[:5] >= cut, [0.5], "each of 1000 rows"),
        (lambda s, cut: s * cut, [0.5], "boolean mask"),
        (lambda s, cut: (s >= cut, s), [0.5], "answered"),
        (lambda s, cut: np.ones((1000, 3), bool), [0.5], "2 classes"),
        (lambda s, cut: s >= 0 if cut else np.ones((len(s), 2), bool), [1, 0], "labels before"),
        (overwrite, [0.5], "read-only"),
        (lambda s, cut: s >= np.quantile(s, cut), [0.5, 0.7, 0.9], "that row alone"),
        (lambda s, cut: s / s.max() >= cut, [0.7], "that row alone"),
    ],
)
def test_bad_functions_are_refused(func, grid, message):
    with pytest.raises(ValueError, match=message):
        calibrate(SCORES, LABELS, Precision(), rule=FunctionRule(func), lambda_grid=grid)


def test_a_band_leaves_out_crossed_settings():
    grid = {"low": [0.2, 0.8], "high": [0.5, 0.8]}
    results = calibrate(
        SCORES, LABELS, Accuracy(), rule=AbstentionBand(), lambda_grid=grid
    ).results_
    assert (results["param_low"] <= results["param_high"]).tolist() == [True] * 3
    with pytest.raises(ValueError, match="No point"):
        calibrate(
            SCORES, LABELS, Accuracy(), rule=AbstentionBand(), lambda_grid={"low": [1], "high": [0]}
        )


def fitted_models():
    return [LinearRegression().fit(OUTPUTS, OUTPUTS[:, column]) for column in (0, 1)]


@pytest.mark.parametrize(
    ("risk", "rule"), [(ErrorAbove(0.5), UncertaintyAbstention), (Coverage(), PredictionInterval)]
)
def test_a_second_model_survives_clone_and_is_copied_at_fit(risk, rule):
    model, second = fitted_models()
    fitted = clone(LTTCalibrator(model, risk, rule=rule(second))).fit(OUTPUTS, TRUTH)
    assert fitted.best_lambda_ == pytest.approx(calibrate(OUTPUTS, TRUTH, risk).best_lambda_)
    before = fitted.score(OUTPUTS, TRUTH)
    second.fit(OUTPUTS, 5 * OUTPUTS[:, 1])
    assert pickle.loads(pickle.dumps(fitted)).score(OUTPUTS, TRUTH) == before
    with pytest.raises(ValueError, match="never edited"):
        rule(second).set_params(**{f"{next(iter(rule().get_params()))}__fit_intercept": False})


def test_return_std_serves_as_the_uncertainty():
    model = make_pipeline(StandardScaler(), BayesianRidge()).fit(OUTPUTS[:50], TRUTH[:50])
    columns = np.column_stack(model.predict(OUTPUTS, return_std=True))
    for risk, rule in [(ErrorAbove(1.5), None), (Coverage(), PredictionInterval("return_std"))]:
        fitted = LTTCalibrator(model, risk, rule=rule).fit(OUTPUTS, TRUTH)
        assert_same_results(fitted, calibrate(columns, TRUTH, risk))
    with pytest.raises(ValueError, match=r"UncertaintyAbstention\(uncertainty=that_model\)"):
        LTTCalibrator(fitted_models()[0], ErrorAbove(1)).fit(OUTPUTS, TRUTH)
    with pytest.raises(NotFittedError, match="cv="):
        LTTCalibrator(make_pipeline(StandardScaler(), BayesianRidge()), ErrorAbove(1)).fit(
            OUTPUTS, TRUTH
        )


def test_declined_numbers_are_nan():
    fitted = calibrate(OUTPUTS, TRUTH, ErrorAbove(0.5))
    answered = OUTPUTS[:, 1] <= fitted.best_lambda_["threshold"]
    np.testing.assert_array_equal(
        fitted.predict(OUTPUTS), np.where(answered, OUTPUTS[:, 0], np.nan)
    )


@pytest.mark.parametrize("shift", [0.1, 1])
def test_intervals_cover_tied_residuals_exactly_as_counted(shift):
    rng = np.random.default_rng(0)
    y = rng.integers(50, size=2000) * shift
    predictions = y + rng.choice([-3, 0, 3], 2000) * shift
    fitted = calibrate(predictions, y, Coverage(0.9))
    low, high = fitted.predict_interval(predictions).T
    chosen = fitted.results_["param_radius"] == fitted.best_lambda_["radius"]
    assert np.mean((low <= y) & (y <= high)) == pytest.approx(
        fitted.results_["coverage_estimate"][chosen][0]
    )
    assert 3 * shift < fitted.best_lambda_["radius"] < 3.0001 * shift


def test_intervals_under_a_procedure_that_learns_from_their_widths():
    radii = np.linspace(0.5, 3, 26)
    fitted = calibrate(OUTPUTS, TRUTH, Coverage(0.9), lambda_grid=radii, procedure=ParetoTesting())
    assert fitted.results_["objective"] == pytest.approx(-2 * radii * OUTPUTS[:, 1].mean())
    assert 1.645 < fitted.best_lambda_["radius"] < 2  # 1.645 covers exactly 90%.
