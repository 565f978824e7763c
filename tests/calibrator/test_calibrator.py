"""What a fitted calibrator chooses, says and predicts."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.metrics import f1_score, precision_score, recall_score
from sklearn.multiclass import OutputCodeClassifier

from ltt_sklearn import LTTCalibrator
from ltt_sklearn.exceptions import NotCertifiedError, NotCertifiedWarning
from ltt_sklearn.p_values import Betting, CentralLimit
from ltt_sklearn.procedures import Holm
from ltt_sklearn.risks import (
    AbstentionRate,
    Accuracy,
    Coverage,
    ErrorAbove,
    FalseDiscoveryRate,
    FalseNegativeRate,
    FalsePositiveRate,
    MeanAbsoluteError,
    NegativePredictiveValue,
    PerGroup,
    Precision,
    Recall,
    make_risk,
)
from ltt_sklearn.rules import AbstentionBand, ConfidenceAbstention, FunctionRule
from tests.helpers import (
    binary_table,
    calibrate,
    calibrated_scores,
    class_scores,
    label_scores,
    noisy_predictions,
)

BINARY, CLASSES = calibrated_scores(), class_scores()
LABELS, NUMBERS = label_scores(), noisy_predictions()
BOTH_WAYS = [Precision(0.85), NegativePredictiveValue(0.85)]
FALSE_ALARMS = make_risk(lambda y, decision: decision > y, 0.1, binary=True)
MISSES = make_risk(lambda y, decision: decision < y, 0.1)


@pytest.mark.parametrize(
    ("data", "risk", "settings", "expected"),
    [
        (BINARY, None, {}, "Threshold Binomial UniformBand recall"),
        (BINARY, Recall(), {}, "Threshold Binomial FixedSequence precision"),
        (BINARY, FalsePositiveRate(), {}, "Threshold Binomial FixedSequence recall"),
        (BINARY, NegativePredictiveValue(), {}, "Threshold Binomial UniformBand specificity"),
        (BINARY, [Precision(0.8), Recall(0.6)], {}, "Threshold Binomial PerRisk recall"),
        (BINARY, Precision(), {"lambda_grid": [0.8, 0.9]}, "Threshold Binomial Holm recall"),
        (BINARY, Precision(0.8), {"p_value": Betting()}, "Threshold Betting ParetoTesting recall"),
        (BINARY, FALSE_ALARMS, {}, "Threshold Binomial ParetoTesting recall"),
        (BINARY, MISSES, {}, "Threshold BestBet ParetoTesting specificity"),
        (
            BINARY,
            BOTH_WAYS,
            {"rule": AbstentionBand()},
            "AbstentionBand Binomial UniformBand answered",
        ),
        (
            BINARY,
            [*BOTH_WAYS, AbstentionRate(0.7)],
            {},
            "AbstentionBand Binomial PerRisk answered",
        ),
        (BINARY, AbstentionRate(), {}, "ConfidenceAbstention Binomial FixedSequence accuracy"),
        (CLASSES, None, {}, "ConfidenceAbstention Binomial UniformBand answered"),
        (CLASSES, Precision(), {"pos_label": 2}, "Threshold Binomial UniformBand recall"),
        (CLASSES, Coverage(), {}, "PredictionSet Binomial FixedSequence set_size"),
        (CLASSES, PerGroup(Coverage(), "y"), {}, "PredictionSet Binomial FixedSequence set_size"),
        (LABELS, None, {}, "LabelSet BestBet FixedSequence recall"),
        (LABELS, FalseNegativeRate(), {}, "LabelSet BestBet FixedSequence set_size"),
        (
            LABELS,
            [FalseDiscoveryRate(0.3), FalseNegativeRate(0.3)],
            {},
            "LabelSet BestBet PerRisk recall",
        ),
        (NUMBERS, None, {}, "PredictionInterval Binomial FixedSequence width"),
        (NUMBERS, ErrorAbove(0.5), {}, "UncertaintyAbstention Binomial UniformBand answered"),
        (
            NUMBERS,
            MeanAbsoluteError(0.3, 1),
            {},
            "UncertaintyAbstention BestBet ParetoTesting answered",
        ),
        (NUMBERS, AbstentionRate(), {}, "UncertaintyAbstention Binomial FixedSequence error"),
    ],
)
def test_one_short_call_for_each_job(data, risk, settings, expected):
    fitted = LTTCalibrator("precomputed", risk, **settings).fit(*data)
    chosen = [type(each).__name__ for each in (fitted.rule_, fitted.p_value_, fitted.procedure_)]
    assert [*chosen, fitted.objective_] == expected.split()
    assert all(name in fitted.summary() for name in chosen)
    table = pd.DataFrame(fitted.results_)
    assert fitted.best_lambda_ in fitted.certified_lambdas_
    assert fitted.score(*data) == pytest.approx(table.objective[table.certified].max())


def test_the_summary_states_the_guarantee():
    fitted = calibrate(*BINARY, Precision(0.85), delta=0.05)
    flagged = fitted.select(BINARY[0])
    for phrase in [
        "finite-sample",
        "probability at least 95%",
        "precision is at least 0.85",
        f"{BINARY[1][flagged].sum()} of {flagged.sum()}",
        f"threshold={fitted.best_lambda_['threshold']!r})",
        "1,000 calibration rows",
    ]:
        assert phrase in fitted.summary()


def test_the_summary_owns_up_to_caps_empty_sets_and_asymptotics():
    fitted = calibrate(*NUMBERS, MeanAbsoluteError(0.3, max_loss=0.8))
    capped = np.abs(NUMBERS[0][:, 0] - NUMBERS[1])[fitted.answered(NUMBERS[0])] > 0.8
    assert f"{capped.mean():.1%} of answered rows were capped" in fitted.summary()
    fitted = calibrate(*LABELS, FalseDiscoveryRate())
    assert f"{fitted.predict_set(LABELS[0]).any(axis=1).mean():.1%} of the sets" in fitted.summary()
    summary = calibrate(*NUMBERS, MeanAbsoluteError(0.3), p_value=CentralLimit()).summary()
    assert "asymptotic" in summary
    assert "finite-sample" not in summary


@pytest.mark.parametrize(
    ("objective", "metric"),
    [("precision", precision_score), (Recall(), recall_score), (f1_score, f1_score)],
)
def test_objectives_choose_the_best_certified(objective, metric):
    scores, y = BINARY
    fitted = calibrate(
        scores, y, Precision(0.6), objective=objective, lambda_grid=np.linspace(0, 0.9, 10)
    )
    best = max(metric(y, scores >= each["threshold"]) for each in fitted.certified_lambdas_)
    assert metric(y, fitted.predict(scores)) == best == pytest.approx(fitted.score(scores, y))


def test_a_risk_as_the_objective_is_minimised_in_its_own_units():
    scores, y = BINARY
    cost = make_risk(lambda y, d, fee: fee * (y != d), 1, bounds=(0, 9), needs=["fee"])
    fee = np.where(y == 1, 9, 1)
    fitted = calibrate(scores, y, Precision(0.6), {"fee": fee}, objective=cost)
    least = min(np.mean(fee * (y != (scores >= s["threshold"]))) for s in fitted.certified_lambdas_)
    assert fitted.score(scores, y, fee=fee) == pytest.approx(-least)


@pytest.mark.parametrize(
    ("data", "risk", "method", "value", "worst"),
    [
        (BINARY, Precision(0.99), "select", False, 0),
        (BINARY, NegativePredictiveValue(0.99), "predict", 1, 0),
        (BINARY, FALSE_ALARMS, "select", False, 0),
        (BINARY, MISSES, "select", True, 0),
        (CLASSES, Accuracy(), "answered", False, 0),
        (CLASSES, Coverage(), "predict_set", True, -4),
        (LABELS, FalseDiscoveryRate(), "predict", 0, 0),
        (NUMBERS, Coverage(), "predict_interval", [-np.inf, np.inf], -np.inf),
        (NUMBERS, ErrorAbove(0.1), "answered", False, 0),
    ],
)
def test_nothing_certified_warns_and_falls_back_on_the_safest(data, risk, method, value, worst):
    X, y = data
    with pytest.warns(NotCertifiedWarning, match="closest setting"):
        fitted = LTTCalibrator("precomputed", risk, random_state=0).fit(X[:15], y[:15])
    assert (fitted.certified_, fitted.best_lambda_, fitted.certified_lambdas_) == (False, None, [])
    with pytest.warns(NotCertifiedWarning, match="Nothing was certified"):
        assert (getattr(fitted, method)(X) == value).all()
    assert fitted.score(X, y) == worst


def test_an_opaque_rule_has_no_fallback():
    rule = FunctionRule(lambda scores, cut: scores >= cut)
    fitted = calibrate(
        BINARY[0][:15], BINARY[1][:15], Recall(), rule=rule, lambda_grid=[0.9, 0, 0.99]
    )
    with pytest.raises(NotCertifiedError, match="no setting of FunctionRule is safe"):
        fitted.select(BINARY[0])


def test_a_failed_refit_leaves_no_stale_certificate():
    fitted = LTTCalibrator("precomputed", Precision(), on_failure="raise").fit(*BINARY)
    with pytest.raises(NotCertifiedError, match="closest setting"):
        fitted.fit(BINARY[0][:15], BINARY[1][:15])
    with pytest.raises(NotFittedError):
        fitted.predict(BINARY[0])


@pytest.mark.parametrize(
    ("names", "setting", "declined"),
    [
        (np.arange(4, dtype=np.uint8), "auto", -1),
        (np.arange(4.0), "auto", -1),
        (np.array(list("abcd")), "auto", "abstain"),
        (np.array(list("abcd"), dtype=object), "auto", "abstain"),
        (np.arange(-1, 3), 999, 999),
        (np.arange(4), "ask a person", "ask a person"),
    ],
)
def test_declined_rows_get_the_abstain_label(names, setting, declined):
    scores, y = CLASSES
    fitted = calibrate(scores, names[y], Accuracy(), abstain_label=setting)
    answered, predicted = fitted.answered(scores), fitted.predict(scores)
    assert set(predicted[~answered].tolist()) == {declined}
    assert predicted[answered].tolist() == names[scores.argmax(axis=1)][answered].tolist()


@pytest.mark.parametrize("y", [2 * BINARY[1] - 1, BINARY[1] == 1])
def test_an_abstain_label_that_clashes_or_is_undefined(y):
    with pytest.raises(ValueError, match="abstain_label"):
        calibrate(BINARY[0], y, Accuracy(), rule=ConfidenceAbstention())


@pytest.mark.parametrize("rule", [ConfidenceAbstention(), AbstentionBand()], ids=repr)
@pytest.mark.parametrize("model", [LogisticRegression(), RidgeClassifier()], ids=repr)
def test_opting_out_lets_the_model_answer(rule, model):
    X, y = binary_table()
    fitted = LTTCalibrator(model.fit(X, y), Accuracy(0.95), rule=rule, abstain_label=None).fit(X, y)
    declined = ~fitted.answered(X)
    assert 0.1 < declined.mean() < 0.9
    assert np.array_equal(fitted.predict(X)[declined], model.predict(X)[declined])


def test_methods_are_offered_where_they_apply():
    def offered(calibrator):
        names = ["select", "predict_set", "predict_interval", "predict_proba", "decision_function"]
        return " ".join(name for name in names if hasattr(calibrator, name))

    X, y = binary_table()
    assert offered(LTTCalibrator(RidgeClassifier(), Accuracy())) == "select decision_function"
    assert offered(calibrate(*CLASSES, Coverage())) == "predict_set"
    assert (
        offered(LTTCalibrator(LinearRegression(), cv=0.5).fit(X, X[:, 0] + y)) == "predict_interval"
    )
    fitted = LTTCalibrator(LogisticRegression(), cv=0.5).fit(X, y)
    assert np.array_equal(fitted.predict_proba(X), fitted.estimator_.predict_proba(X))
    assert np.array_equal(fitted.decision_function(X), fitted.estimator_.decision_function(X))


@pytest.mark.parametrize("method", ["predict", "predict_proba", "decision_function"])
def test_any_object_with_a_prediction_method(method):
    model = type("Model", (), {method: staticmethod(lambda rows: [row["p"] for row in rows])})()
    rows = [{"p": score} for score in BINARY[0]]
    assert (
        LTTCalibrator(model).fit(rows, BINARY[1]).best_lambda_
        == calibrate(*BINARY, None).best_lambda_
    )


def test_a_classifier_that_gives_only_labels():
    X, y = binary_table()
    words = np.array(["no", "yes"])[y]
    model = OutputCodeClassifier(LogisticRegression(), code_size=4, random_state=0).fit(X, words)
    assert np.array_equal(
        LTTCalibrator(model, Precision(0.8)).fit(X, words).predict(X), model.predict(X)
    )


@pytest.mark.parametrize(
    ("data", "risk", "settings", "message"),
    [
        (CLASSES, Precision(), {}, "pos_label"),
        (CLASSES, MISSES, {}, "No rule follows"),
        (NUMBERS, MISSES, {}, "No rule follows"),
        (LABELS, Precision(), {"pos_label": 1}, "no meaning"),
        (NUMBERS, MeanAbsoluteError(0.3), {}, "max_loss"),
        ((NUMBERS[0][:, 0], NUMBERS[1]), ErrorAbove(1), {}, "two columns"),
        ((9 * BINARY[0], BINARY[1]), Coverage(), {}, "score for each class"),
        (BINARY, BOTH_WAYS, {"p_value": [Betting()]}, "list of 2"),
        (BINARY, Precision(), {"rule": AbstentionBand(), "lambda_grid": [0.5]}, "one parameter"),
        (BINARY, Precision(), {"estimator": "my model"}, "'precomputed' or a model"),
    ],
)
def test_ambiguous_jobs_are_refused_with_the_fix(data, risk, settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        calibrate(*data, risk, **settings)


def test_each_risk_keeps_its_own_p_value_and_columns():
    fitted = calibrate(*BINARY, [Precision(0.6), MISSES, Precision(0.7)], procedure=Holm())
    assert [type(test).__name__ for test in fitted.p_value_] == ["Binomial", "BestBet", "Binomial"]
    columns = [fitted.results_[f"{name}_p_value"] for name in ("precision", "risk", "precision_2")]
    assert np.array_equal(fitted.results_["p_value"], np.max(columns, axis=0))


def test_the_summary_gives_the_very_threshold_even_among_saturated_scores():
    scores = 1 - 1e-9 * (1 - BINARY[0])
    fitted = calibrate(scores, BINARY[1], Precision(0.85))
    printed = float(re.search(r"threshold=([^)]+)", fitted.summary())[1])
    assert np.array_equal(scores >= printed, fitted.select(scores))
    assert np.array_equal(
        fitted.select(scores), calibrate(*BINARY, Precision(0.85)).select(BINARY[0])
    )


def test_the_summary_warns_that_opting_out_answers_rows_that_are_not_covered():
    for label, is_said in [(None, True), ("auto", False)]:
        fitted = calibrate(*BINARY, Accuracy(), rule=ConfidenceAbstention(), abstain_label=label)
        assert ("predict answers every row" in fitted.summary()) == is_said


@pytest.mark.parametrize("risk", [Accuracy(0.9), [Precision(0.9), NegativePredictiveValue(0.9)]])
def test_declining_is_suggested_where_it_helps(risk):
    assert "rule=ConfidenceAbstention()" in calibrate(*BINARY, risk).summary()
    assert calibrate(*BINARY, risk, rule=ConfidenceAbstention()).certified_
    hopeless = calibrate(*BINARY, [Precision(0.95), Recall(0.95)])
    assert "rule=ConfidenceAbstention()" not in hopeless.summary()
