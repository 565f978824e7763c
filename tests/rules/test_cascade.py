import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier

from ltt_sklearn import Certificate, FunctionClassifier, LTTCalibrator
from ltt_sklearn._core import _losses
from ltt_sklearn.exceptions import NotCertifiedWarning, WorseThanChanceWarning
from ltt_sklearn.procedures import Holm, UniformBand
from ltt_sklearn.risks import Accuracy, Agreement, PerGroup, Precision
from ltt_sklearn.rules import Cascade
from tests.helpers import assert_same_results, calibrate

LABELS = np.array(["cat", "dog", "fox"])


def stage_scores(n_rows=1500, signals=(1.5, 4), n_classes=3, seed=0):
    """Return each model's probabilities, of shape (rows, models, classes), and the labels."""
    rng = np.random.default_rng(seed)
    y = rng.integers(n_classes, size=n_rows)
    truth = np.eye(n_classes)[y]
    odds = np.stack([np.exp(s * (s * truth + rng.normal(size=truth.shape))) for s in signals], 1)
    return odds / odds.sum(axis=2, keepdims=True), LABELS[y]


class Lookup:
    """A model on row numbers, which records the rows that it is asked about."""

    def __init__(self, table):
        self.table, self.asked = table, []

    def __call__(self, rows):
        assert len(rows)
        self.asked += list(rows)
        return self.table[rows]


def models_of(scores):
    tables = [Lookup(table) for table in scores.transpose(1, 0, 2)]
    return tables, [FunctionClassifier(t, classes=LABELS[: scores.shape[2]]) for t in tables]


def by_hand(scores, thresholds):
    limits = [*thresholds, -np.inf]
    stage = np.array([next(k for k, t in enumerate(limits) if row[k].max() >= t) for row in scores])
    return stage, LABELS[scores[np.arange(len(scores)), stage].argmax(axis=1)]


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(2, 4), st.integers(2, 3), st.integers(0, 999), st.booleans())
def test_the_sweep_equals_brute_force(n_models, n_classes, seed, is_sparse):
    scores, y = stage_scores(40, (0.5, 1, 1.5, 2)[:n_models], n_classes, seed)
    scores, costs = scores.round(1), [1, 3, 10, 0.5][:n_models]
    names = ["threshold"] if n_models == 2 else [f"threshold_{k}" for k in range(n_models - 1)]
    grid = {name: [0.7, np.inf, [-np.inf, 0.5, 0.9][k]] for k, name in enumerate(names)}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_losses, "_MAX_CELLS", 0 if is_sparse else 999)
        options = {"rule": Cascade(costs=costs), "lambda_grid": grid, "procedure": Holm()}
        risks = [Accuracy(0.5), Precision(0.5)]
        found = calibrate(scores, y, risks, pos_label="dog", **options).results_
    for j in range(len(found["objective"])):
        stage, answer = by_hand(scores, [found[f"param_{name}"][j] for name in names])
        assert found["accuracy_estimate"][j] == pytest.approx(np.mean(answer == y))
        assert found["precision_count"][j] == np.sum(answer == "dog")
        assert -found["objective"][j] == pytest.approx(np.cumsum(costs)[stage].mean())


@pytest.mark.parametrize("batch_size", [None, 64])
@pytest.mark.parametrize("signals", [(1.5, 4), (1, 2, 4), (1, 1.5, 2, 4)])
def test_each_model_runs_once_on_the_rows_that_reach_it(signals, batch_size):
    scores, y = stage_scores(signals=signals)
    tables, (first, *later) = models_of(scores)
    rule = Cascade(later, costs=[4**k for k in range(len(signals))])
    rows = list(range(len(y)))
    router = LTTCalibrator(first, Accuracy(0.93), rule=rule, batch_size=batch_size).fit(rows, y)
    assert all(table.asked == rows for table in tables)
    assert router.objective_ == "cost"
    stage, answer = by_hand(scores, router.best_lambda_.values())
    assert 0 < np.mean(stage == len(later)) < 0.6
    for method, expected in [("predict", answer), ("stage", stage)]:
        for table in tables:
            table.asked.clear()
        assert np.array_equal(getattr(router, method)(rows), expected)
        reached = [np.flatnonzero(stage >= k).tolist() for k in range(len(tables))]
        if method == "stage":
            reached[-1] = []
        assert [table.asked for table in tables] == reached
    sure = np.flatnonzero(stage == 0)
    assert np.array_equal(router.predict(sure), answer[sure])  # No model gets an empty batch.
    assert router.score(rows, y) == pytest.approx(-np.cumsum(rule.costs)[stage].mean())


@pytest.mark.parametrize("n_classes", [2, 3])
def test_precomputed_outputs_equal_the_models_and_may_have_gaps(n_classes):
    scores, y = stage_scores(n_classes=n_classes)
    _, (small, large) = models_of(scores)
    router = calibrate(np.arange(len(y)), y, Accuracy(0.95), None, small, rule=Cascade([large]))
    stage, answer = by_hand(scores, router.best_lambda_.values())
    gaps, only_small = scores.copy(), scores.copy()
    gaps[stage == 0, 1] = only_small[:, 1] = np.nan
    forms = [lambda s: s, lambda s: s.reshape(len(s), -1), lambda s: [s[:, 0], s[:, 1]]]
    for form in forms + [lambda s: s[:, :, 1]] * (n_classes == 2):
        given = calibrate(form(scores), y, Accuracy(0.95), rule=Cascade())
        assert given.best_lambda_ == pytest.approx(router.best_lambda_)
        assert np.array_equal(given.predict(form(gaps)), answer)
        assert np.array_equal(given.certificate_.predict(form(gaps)), answer)
        with pytest.raises(ValueError, match=f"NaN in {stage.sum()} of the .* that reach it"):
            given.certificate_.predict(form(only_small))
        assert np.array_equal(given.stage(form(only_small)), stage)
        with pytest.raises(ValueError, match=f"model 1 .* NaN in {stage.sum()} of"):
            given.predict(form(only_small))
        with pytest.raises(ValueError, match="fit needs every model's outputs"):
            clone(given).fit(form(gaps), y)


def test_later_models_may_order_the_classes_otherwise_or_give_labels():
    scores, y = stage_scores()
    (_, table), (small, large) = models_of(scores)
    backwards = FunctionClassifier(lambda rows: table(rows)[:, ::-1], classes=LABELS[::-1])
    labels = FunctionClassifier(large.predict, classes=LABELS[::-1], output="labels")
    plain, *others = (
        calibrate(np.arange(len(y)), y, Accuracy(0.95), None, small, rule=Cascade([model]))
        for model in (large, backwards, labels)
    )
    rows = np.arange(len(y))
    for other, last in zip(others, (backwards.predict_proba, labels.predict), strict=True):
        assert_same_results(plain, other)
        found = other.certificate_.predict([scores[:, 0], last(rows)])
        assert np.array_equal(found, plain.predict(rows))


def fitted_pair():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 2))
    y = np.where(X @ [1, 0.4] > 0, "yes", "no")
    weak = np.column_stack([X[:300, 0], np.zeros(300)])
    small, large = RidgeClassifier().fit(weak, y[:300]), LogisticRegression().fit(X[:300], y[:300])
    return small, large, X[300:], y[300:]


def test_it_survives_clone_pickle_jobs_and_a_refit_of_its_models():
    small, large, X, y = fitted_pair()
    router = LTTCalibrator(
        small, Accuracy(0.95), rule=Cascade([large], costs=[1, 20]), random_state=0
    ).fit(X, y)
    answer = router.predict(X)
    assert np.array_equal(answer, np.where(router.stage(X), large.predict(X), small.predict(X)))
    with joblib.parallel_backend("threading"):
        assert_same_results(router, clone(router).set_params(n_jobs=2, batch_size=300).fit(X, y))
    certificate = Certificate.from_json(router.certificate_.to_json())
    assert certificate == router.certificate_
    stated = [(stage["cost"], stage["response_method"]) for stage in certificate.stages]
    assert stated == [(1, "decision_function"), (20, "predict_proba")]
    outputs = [small.decision_function(X), large.predict_proba(X)]
    assert np.array_equal(certificate.predict(outputs), answer)
    large.fit(X, y[::-1])
    assert np.array_equal(pickle.loads(pickle.dumps(router)).predict(X), answer)


@pytest.mark.parametrize("n_models", [2, 3])
def test_the_last_model_answers_when_nothing_is_certified(n_models):
    scores, y = stage_scores(200, (2, 1, 0.5)[:n_models])
    router = calibrate(scores, y, Accuracy(0.999), rule=Cascade(costs=[1] * n_models))
    with pytest.warns(NotCertifiedWarning, match="the last model answers every row"):
        assert (router.stage(scores) == n_models - 1).all()


@pytest.mark.parametrize("n_models", [2, 3])
def test_the_cost_follows_groups_and_weights(n_models):
    scores, y = stage_scores(900, (1.5, 2, 4)[-n_models:])
    rng, costs = np.random.default_rng(1), [1, 5, 20][:n_models]
    groups, weights = rng.integers(500, size=900), rng.uniform(1, 2, 900)
    for data, options, weight in [
        ({"groups": groups}, {}, 1 / np.bincount(groups)[groups]),
        ({"sample_weight": weights}, {"max_sample_weight": 2}, weights),
    ]:
        router = calibrate(scores, y, Accuracy(0.93), data, rule=Cascade(costs=costs), **options)
        expected = np.average(np.cumsum(costs)[router.stage(scores)], weights=weight)
        assert router.certificate_.method["objective_value"] == pytest.approx(expected)
        assert router.score(scores, y, **data) == pytest.approx(-expected)


def test_bad_settings_are_named():
    small, large, X, y = fitted_pair()
    other = LogisticRegression().fit(X, y == "yes")
    labels = FunctionClassifier(large.predict, classes=["no", "yes"], output="labels")
    for model, rule, message in [
        (small, Cascade(), "either all its models"),
        ("precomputed", Cascade([large]), "either all its models"),
        (small, Cascade([large] * 4), "2 to 4 models, the first included; got 5"),
        (small, Cascade([large], costs=[20]), "for each of the 2 models"),
        (small, Cascade([large], costs=20), "for each of the 2 models"),
        (small, Cascade([large], costs=[1, -1]), "0 or more"),
        (small, Cascade([other]), "the same labels"),
        (small, Cascade([LinearRegression()]), "is a regressor"),
        (small, Cascade([LogisticRegression()]), "Model 1 .* is not fitted"),
        (labels, Cascade([large]), "gives labels alone"),
        ("precomputed", Cascade(costs=[1, 2, 3]), "side by side"),
        ("precomputed", Cascade(), 'output="logits"'),
    ]:
        with pytest.raises(ValueError, match=message):
            LTTCalibrator(model, Accuracy(), rule=rule).fit(X, y)
    with pytest.raises(ValueError, match="UniformBand"):
        LTTCalibrator(small, Accuracy(), rule=Cascade([large]), procedure=UniformBand()).fit(X, y)
    with pytest.raises(ValueError, match="only for a rule with costs"):
        LTTCalibrator(small, Precision(), objective="cost").fit(X, y)


def test_named_columns_must_keep_one_order():
    pd = pytest.importorskip("pandas")
    scores, y = stage_scores()
    small, large = (pd.DataFrame(scores[:, k, ::-1], columns=LABELS[::-1]) for k in (0, 1))
    named = calibrate(pd.concat([small, large], axis=1), y, Accuracy(0.95), rule=Cascade())
    assert named.certified_ and named.classes_.tolist() == ["fox", "dog", "cat"]
    with pytest.raises(ValueError, match="same order"):
        calibrate(pd.concat([small, large[LABELS]], axis=1), y, Accuracy(), rule=Cascade())


def test_a_model_that_is_always_sure_can_be_passed_over():
    scores, y = stage_scores(signals=(0.3, 0.3, 4))
    scores[:, :2] = scores[:, :2] == scores[:, :2].max(axis=2, keepdims=True)
    router = calibrate(scores, y, Accuracy(0.9), rule=Cascade(costs=[1, 2, 20]))
    assert router.certified_ and (router.stage(scores) == 2).all()


def test_a_model_that_runs_backwards_is_named():
    scores, y = stage_scores()
    scores[:, 1] = 1 - scores[:, 1]
    with pytest.warns(WorseThanChanceWarning, match="model 1 of the cascade"):
        calibrate(scores, y, Accuracy(0.7), rule=Cascade())


def test_each_group_may_have_its_own_threshold():
    (scores, y), rows = stage_scores(), np.arange(1500)
    (_, table), (small, large) = models_of(scores)
    region = np.array(["north", "south"])[rows % 2]
    risk = PerGroup(Accuracy(0.9), by="region", separate=True)
    router = calibrate(rows, y, risk, {"region": region}, small, rule=Cascade([large]))
    limits = [router.best_lambda_[each]["threshold"] for each in region]
    stage = (scores[:, 0].max(axis=1) < limits).astype(int)
    table.asked.clear()
    assert np.array_equal(router.stage(rows, region=region), stage)
    answer = router.predict(rows, region=region)
    assert sorted(table.asked) == np.flatnonzero(stage).tolist()
    assert np.array_equal(answer, LABELS[scores[rows, stage].argmax(axis=1)])
    assert np.array_equal(router.certificate_.predict(scores, groups=region), answer)


@pytest.mark.parametrize("last", ["labels", "confidence"])
@pytest.mark.parametrize("as_logits", [False, True])
def test_stored_outputs_with_one_column_for_the_last_model_are_refused(last, as_logits):
    """Three columns and one would otherwise be read as two models with two classes."""
    tables = stage_scores()[0]
    first = np.log(tables[:, 0]) if as_logits and last == "labels" else tables[:, 0]
    column = tables[:, 1].argmax(axis=1) if last == "labels" else tables[:, 1].max(axis=1)
    calibrator = LTTCalibrator("precomputed", Agreement(0.95), rule=Cascade(costs=[1, 20]))
    joined = np.column_stack([first, column])
    for X in (joined, joined[np.argsort(column)], [first, column]):
        with pytest.raises(ValueError, match="one-hot"):
            calibrator.fit(X)


def test_one_hot_labels_serve_as_the_last_models_stored_outputs():
    tables = stage_scores()[0]
    labels = tables[:, 1].argmax(axis=1)
    X = np.column_stack([np.log(tables[:, 0]), labels[:, None] == np.arange(3)])
    fitted = LTTCalibrator("precomputed", Agreement(0.95), rule=Cascade(costs=[1, 20])).fit(X)
    assert 0.95 < np.mean(fitted.predict(X) == labels) == fitted.certificate_.claims[0].estimate


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_list_of_stored_outputs_is_read_as_they_are_side_by_side(n_classes):
    tables, y = stage_scores(n_classes=n_classes)
    listed, joined = list(tables.swapaxes(0, 1)), tables.reshape(len(y), -1)
    rule = Cascade(costs=[1, 20])
    expected, fitted = (calibrate(X, y, Accuracy(0.9), rule=rule) for X in (joined, listed))
    for each in (fitted, fitted.certificate_):
        assert (each.predict(listed) == expected.predict(joined)).all()
    frames = [pd.DataFrame(each, columns=LABELS[:n_classes]) for each in listed]
    for call in (lambda: clone(fitted).fit(frames, y), lambda: fitted.predict(frames)):
        with pytest.raises(ValueError, match="list of frames"):
            call()


def test_a_list_of_tables_is_refused_if_pos_label_is_their_first_column():
    tables, y = stage_scores(n_classes=2)
    listed = list(tables.swapaxes(0, 1))
    fitted = calibrate(tables[:, :, 0], y, Accuracy(0.9), rule=Cascade(), pos_label="cat")
    for call in (fitted.predict, fitted.certificate_.predict, lambda X: clone(fitted).fit(X, y)):
        with pytest.raises(ValueError, match="only the last column is read"):
            call(listed)


@pytest.mark.parametrize("classes", [["not_spam", "spam"], ["credit", "credit_card", "card"]])
@pytest.mark.parametrize("pattern", ["gpt_4o_{}", "{}_llm"])
def test_class_names_that_hold_each_other_are_in_order(classes, pattern):
    tables = stage_scores(n_classes=len(classes))[0]
    names = classes + [pattern.format(each) for each in classes]
    X = pd.DataFrame(tables.reshape(len(tables), -1), columns=names)
    calibrator = LTTCalibrator("precomputed", Agreement(0.95), rule=Cascade(), random_state=0)
    assert_same_results(clone(calibrator).fit(X), calibrator.fit(X.to_numpy()))


def test_percentages_with_a_column_of_whole_numbers_are_scores():
    tables = stage_scores()[0]
    is_first = tables[:, 1].argmax(axis=1) == 0
    rest = tables[:, 1, 1:] / tables[:, 1, 1:].sum(axis=1, keepdims=True) * ~is_first[:, None]
    X = 100 * np.c_[tables[:, 0], is_first, rest]
    assert LTTCalibrator("precomputed", Agreement(0.95), rule=Cascade()).fit(X).certified_


def test_stored_outputs_in_another_order_are_refused_without_labels():
    tables = stage_scores()[0]
    small, large = (pd.DataFrame(np.log(tables[:, k]), columns=LABELS) for k in range(2))
    calibrator = LTTCalibrator("precomputed", Agreement(0.95), rule=Cascade(costs=[1, 20]))
    first, second = small.add_suffix("_small"), large.add_suffix("_gpt_4")
    by_model = pd.concat({"small": small, "large": large}, axis=1)
    for X in (
        first.join(second.iloc[:, ::-1]),
        pd.concat({"small": small, "large": large[LABELS[::-1]]}, axis=1),
        by_model.swaplevel(axis=1).sort_index(axis=1),
        tables.swapaxes(1, 2).reshape(len(tables), -1),
    ):
        with pytest.raises(ValueError, match=r"same order|one model after another"):
            calibrator.fit(X)
    with pytest.warns(WorseThanChanceWarning, match="model 0"):
        calibrator.fit(np.c_[small, large[LABELS[::-1]]])
    numbered = [f"model_{k}_class_{j}" for k in range(2) for j in range(3)]
    for X in (
        first.join(second),
        by_model,
        by_model.set_axis(numbered, axis=1),
        pd.concat([small, large], axis=1),
    ):
        fitted = calibrator.fit(X)
        assert np.mean(fitted.certificate_.predict(X) == tables[:, 1].argmax(axis=1)) > 0.95


def test_a_list_of_one_column_frames_is_refused():
    scores = pd.DataFrame(np.random.default_rng(0).random((500, 3)), columns=LABELS)
    fitted = calibrate(scores, scores > 0.5, Precision(0.8))
    with pytest.raises(ValueError, match="list of frames"):
        fitted.predict([scores[[name]] for name in LABELS[::-1]])
