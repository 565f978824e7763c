"""Which rows each risk gets, and whether what they certify is true."""

import itertools
import warnings

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.multioutput import MultiOutputClassifier

from ltt_sklearn import FunctionClassifier, FunctionRegressor, LTTCalibrator, risks, rules
from ltt_sklearn.exceptions import NotCertifiedWarning
from ltt_sklearn.labeling import ActiveCalibrator, _random_rows
from ltt_sklearn.risks import PerGroup, Precision, Recall, RiskFunction, RiskStructure, RiskTags
from tests.helpers import class_scores, label_scores, noisy_predictions
from tests.validity.labeling import DELTA, false_recall_certificates, logistic

POOL = logistic(5, 0, 1500, size=1500)
SCORES, Y = POOL.scores, POOL.y.astype(int)
BINARY, TIED = (SCORES, Y), (SCORES.round(1), Y)
CLASSES, NUMBERS = class_scores(1500, n_classes=3), noisy_predictions(1500)


class FalseAlerts(RiskFunction):
    binary = True

    def __init__(self, alpha):
        self.alpha = alpha

    def loss(self, outcome):
        return ~outcome.positive

    def where(self, outcome):
        return outcome.selected

    def __ltt_tags__(self):
        return RiskTags(RiskStructure("selected", -1, "nested"))


class Undeclared(FalseAlerts):
    def loss(self, outcome):
        return ~outcome.positive


class AtMost(rules.DecisionRule):
    def decide(self, outputs, cut):
        return 1 - outputs <= cut

    def __ltt_tags__(self):
        growth = {"selected": {"cut": 1}, "rejected": {"cut": -1}}
        return rules.RuleTags("label", growth, lambda scores, y: 1 - scores, -1, reads="score")


def fit(risk, data, skipped=(), params=None, **changes):
    X, y = data
    settings = {"budget": 200, "random_state": 0} | changes
    active = ActiveCalibrator("precomputed", risk, **settings)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NotCertifiedWarning)
        return active.fit(
            X, lambda rows: [None if row in skipped else y[row] for row in rows], **params or {}
        )


def chose_rows(active):
    return "chosen by score" in active.summary()


def flagged(active, X):
    return active.select(X), 1


def cleared(active, X):
    return ~active.select(X), 0


def answered(active, X):
    return active.answered(X), active.predict(X)


@pytest.mark.parametrize(
    ("risk", "data", "rule", "decide"),
    [
        (Precision(0.85), TIED, None, flagged),
        (Precision(0.85), BINARY, rules.ConfidenceAbstention(), flagged),
        (FalseAlerts(0.15), BINARY, AtMost(), flagged),
        (risks.NegativePredictiveValue(0.85), TIED, None, cleared),
        (risks.NegativePredictiveValue(0.85), BINARY, AtMost(), cleared),
        (risks.Accuracy(0.8), CLASSES, None, answered),
        (risks.ErrorAbove(1.0, 0.2), NUMBERS, None, answered),
    ],
)
def test_the_search_tests_the_very_rows_that_the_rule_selects(risk, data, rule, decide):
    active, (X, y) = fit(risk, data, rule=rule, scope="pool"), data
    assert chose_rows(active) and active.certified_
    counts, answer = decide(active, X)
    assert np.mean(np.abs(answer - y)[counts] > (1 if data is NUMBERS else 0)) <= risk.alpha
    for setting, share in zip(
        active.certified_lambdas_, active.results_["objective"], strict=False
    ):
        assert decide(active.choose(setting), X)[0].mean() == share


def test_a_declared_copy_of_precision_gets_the_same_rows():
    own, built_in = fit(FalseAlerts(0.25), BINARY), fit(Precision(0.75), BINARY)
    assert (own.labels_, own.best_lambda_) == (built_in.labels_, built_in.best_lambda_)


def test_a_loss_that_reads_other_rows_is_refused_before_a_label_is_spent():
    class Misses(FalseAlerts):
        def loss(self, outcome):
            return outcome.positive & (outcome.selected.mean() < 0.5)

        __ltt_tags__ = FalseAlerts.__ltt_tags__

    with pytest.raises(ValueError, match="changed with the other rows"):
        ActiveCalibrator("precomputed", Misses(0.2)).fit(SCORES, pytest.fail)


def test_rounding_noise_does_not_flip_a_block_of_ties():
    active = fit(Precision(0.85), TIED)
    assert (active.select(TIED[0].astype(np.float32) - 1e-7) == active.select(TIED[0])).all()


@pytest.mark.parametrize(
    ("risk", "data", "settings"),
    [
        (Recall(0.8), BINARY, {}),
        (risks.F1(0.7), BINARY, {}),
        (Undeclared(0.3), BINARY, {"lambda_grid": [0.5, 0.7]}),
        (Precision(0.8), BINARY, {"lambda_grid": [0.5, 0.7]}),
        (Precision(0.8), (SCORES[:300], Y[:300]), {}),
        ([Precision(0.7), Recall(0.7)], BINARY, {}),
        (PerGroup(Recall(0.7), by=lambda X: (X * 1e6).astype(int) % 2), BINARY, {}),
        (risks.Coverage(0.8), CLASSES, {}),
        (risks.Coverage(0.8), NUMBERS, {"rule": rules.PredictionInterval()}),
        (risks.FalseNegativeRate(0.3), label_scores(600, n_labels=3), {"rule": rules.LabelSet()}),
    ],
)
def test_other_risks_are_calibrated_as_usual_on_a_uniform_sample(risk, data, settings):
    active, (X, y) = fit(risk, data, **settings), data
    rows = list(active.labels_)
    plain = LTTCalibrator("precomputed", risk, **settings).fit(X[rows], y[rows])
    assert not chose_rows(active) and len(rows) == 200
    assert active.certified_
    assert active.procedure_.get_params().keys() == plain.procedure_.get_params().keys()
    if plain.certificate_.method["n_tested"] == 200:  # Otherwise the two split their rows apart.
        assert active.best_lambda_ == plain.best_lambda_
    # Skipped rows can only count against the target.
    skipping = fit(risk, data, skipped=rows[:4], **settings)
    assert "4 skipped rows" in skipping.summary()
    assert skipping.results_.keys() == active.results_.keys()
    most_useful = [
        max(each.choose(setting).score(X, y) for setting in each.certified_lambdas_)
        for each in (skipping, active)
    ]
    assert most_useful[0] <= most_useful[1]


def test_a_multilabel_model_is_recognised():
    X, y = label_scores(600, n_labels=3)
    model = MultiOutputClassifier(LogisticRegression()).fit(X[:200], y[:200])
    settings = {"budget": 100, "batch_size": 150, "random_state": 0}
    for each in (model, FunctionClassifier(classes=list("abc"), multilabel=True)):
        active = ActiveCalibrator(each, risks.FalseNegativeRate(0.3), **settings)
        assert active.fit(X[200:], lambda rows: y[200:][rows]).predict_set(X).shape == y.shape


def test_a_pair_of_quantile_models():
    X, y = NUMBERS[0][:, 0], NUMBERS[1]
    pair = FunctionRegressor(lambda x: x - 1), FunctionRegressor(lambda x: x + 1)
    active = ActiveCalibrator(pair, rule=rules.QuantileInterval(), budget=200, random_state=0)
    expected = fit(None, (np.column_stack([X - 1, X + 1]), y), rule=rules.QuantileInterval())
    assert active.fit(X, y.take).best_lambda_ == expected.best_lambda_ is not None


@pytest.mark.parametrize("classes", [["ok", "fraud"], ["fraud", "ok"]])
def test_a_cascade_of_stored_outputs_follows_the_order_of_the_classes(classes):
    X = np.column_stack([1 - SCORES, SCORES, 1 - Y, Y])
    y, rule = np.array(classes)[Y], rules.Cascade(costs=[1, 20])
    active = fit(risks.Accuracy(0.9), (X, y), rule=rule, classes=classes)
    assert active.certified_ and np.mean(active.predict(X) == y) >= 0.9


@pytest.mark.parametrize(
    ("risk", "data", "rule"),
    [
        ([Recall(0.7), Precision(0.7), risks.SelectionRate(0.9), risks.F1(0.7)], BINARY, None),
        ([risks.Accuracy(0.7), risks.AbstentionRate(0.9)], CLASSES, None),
        ([risks.Coverage(0.7)], CLASSES, None),
        ([Recall(0.7), Precision(0.7)], BINARY, rules.FunctionRule(lambda s, t: s >= t)),
    ],
)
def test_a_skipped_row_takes_the_worst_label_for_each_risk_and_setting(risk, data, rule):
    (X, y), settings = data, {"lambda_grid": [0.2, 0.6, 0.9], "rule": rule}
    rows = np.array(list(fit(risk, data, **settings).labels_))
    results, tried = fit(risk, data, skipped=rows[:2], **settings).results_, []
    for labels in itertools.product(np.unique(y), repeat=2):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", NotCertifiedWarning)
            plain = LTTCalibrator("precomputed", risk, **settings)
            tried.append(plain.fit(X[rows], np.append(labels, y[rows[2:]])).results_)
    for name in [name for name in results if name.endswith("_p_value")]:
        assert results[name] == pytest.approx(np.max([each[name] for each in tried], axis=0))


def test_skipping_works_under_a_users_rule_and_is_an_error_in_the_search():
    skipped = range(0, 1500, 40)
    assert fit(Recall(0.7), BINARY, skipped, rule=AtMost()).certified_
    as_errors = SCORES, np.where(np.isin(range(1500), skipped), 0, Y)
    active = fit(Precision(0.8), BINARY, skipped)
    assert None in active.labels_.values()
    assert active.certificate_.claims == fit(Precision(0.8), as_errors).certificate_.claims


@pytest.mark.parametrize("risk", [PerGroup(risks.Coverage(0.8), by="y"), risks.FBeta(0.7, 2)])
def test_a_skip_is_refused_where_the_label_decides_the_group_or_weight(risk):
    active = ActiveCalibrator("precomputed", risk, random_state=0).start(SCORES)
    with pytest.raises(ValueError, match="cannot be skipped"):
        active.tell(active.ask(2), [1, None])
    assert active.n_labels_ == 0
    assert active.fit(SCORES, Y.take).certified_


def test_a_small_pool_is_drawn_with_replacement_and_no_row_is_labelled_twice():
    active = fit(Recall(0.8), (SCORES[:100], Y[:100]), scope="pool", budget=90)
    assert active.n_labels_ < active.certificate_.method["n_rows"] == 90
    active = fit(Recall(0.8), (SCORES[:100], Y[:100]), scope="pool", budget=10**9)
    assert active.n_labels_ <= 100 < active.certificate_.method["n_rows"]


@pytest.mark.parametrize("scope", ["future", "pool"])
def test_skipping_the_misses_certifies_falsely_only_without_the_worst_label(scope, monkeypatch):
    assert false_recall_certificates(scope, 0.5, 10) <= DELTA + 0.1
    monkeypatch.setattr(_random_rows, "with_worst_labels", lambda sample, job, _: (sample, job))
    assert false_recall_certificates(scope, 0.5, 10) > DELTA + 0.1
