"""Labels that arrive in batches."""

import pickle
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from ltt_sklearn import LTTCalibrator
from ltt_sklearn._engine._partial_fit import look_share
from ltt_sklearn.exceptions import NotCertifiedError, NotCertifiedWarning
from ltt_sklearn.risks import Coverage, PerGroup, Precision, Recall
from tests.helpers import (
    assert_same_results,
    binary_table,
    calibrate,
    calibrated_scores,
    label_scores,
    noisy_predictions,
)
from tests.validity.groups_and_batches import batches_are_false, one_large_batch_is_false
from tests.validity.simulation import share_of

pytestmark = pytest.mark.filterwarnings("ignore::ltt_sklearn.exceptions.NotCertifiedWarning")


def feed(calibrator, X, y, ends, **metadata):
    for start, end in zip([0, *ends], ends, strict=False):
        part = {name: values[start:end] for name, values in metadata.items()}
        calibrator.partial_fit(X[start:end], y[start:end], **part)
    return calibrator


def test_the_shares_of_delta_sum_to_one():
    assert sum(map(look_share, range(995))) == pytest.approx(float(1 - Fraction(5, 1000)))


@pytest.mark.parametrize(
    ("data", "risk", "settings", "metadata"),
    [
        (calibrated_scores, Precision(0.7), {}, {}),
        (calibrated_scores, Recall(0.7), {"max_sample_weight": 2}, {"sample_weight": [1, 2] * 450}),
        (calibrated_scores, Recall(0.7), {}, {"groups": np.arange(900) // 2}),
        (calibrated_scores, Recall(0.6, weight="w", max_weight=2), {}, {"w": [1, 2] * 450}),
        (calibrated_scores, PerGroup(Recall(0.7), by="g"), {}, {"g": ["a", "b"] * 450}),
        (label_scores, Recall(0.7), {}, {}),
        (noisy_predictions, Coverage(0.8), {}, {}),
    ],
)
def test_it_certifies_the_union_of_fits_at_the_fixed_sizes(data, risk, settings, metadata):
    X, y = data(900)
    stepwise = feed(
        LTTCalibrator("precomputed", risk, random_state=0, **settings),
        X,
        y,
        [400, 450, 600, 900],
        **metadata,
    )
    union = []
    for size, delta in (400, 0.1 / 6), (600, 0.5 / 42), (900, 0.5 / 56):
        part = {name: values[:size] for name, values in metadata.items()}
        union += calibrate(
            X[:size], y[:size], risk, part, delta=delta, **settings
        ).certified_lambdas_
    assert union
    assert sorted(map(str, stepwise.certified_lambdas_)) == sorted(map(str, union))
    assert set(stepwise.results_["look"]) == {0, 1, 2}


def test_the_choice_among_all_looks_is_by_the_latest_rows():
    scores, y = calibrated_scores(900)
    y[400:] &= np.arange(500) % 4 > 0  # The later looks then certify less.
    fitted = feed(LTTCalibrator("precomputed", Precision(0.7)), scores, y, [400, 600, 900])
    recall = {
        each["threshold"]: y[scores >= each["threshold"]].sum()
        for each in fitted.certified_lambdas_
    }
    assert recall[fitted.best_lambda_["threshold"]] == max(recall.values())
    assert fitted.certificate_.method["objective_value"] == pytest.approx(
        max(recall.values()) / y.sum()
    )
    assert "from the look at the first 400 rows" in fitted.summary()


def test_it_says_when_the_next_look_comes_and_resumes_from_a_pickle():
    scores, y = calibrated_scores(700)
    fitted = feed(LTTCalibrator("precomputed", Recall(0.8)), scores, y, [200, 320])
    assert "made 2 looks. The next comes at 450 rows, which takes 130 more" in fitted.summary()
    resumed = pickle.loads(pickle.dumps(fitted)).partial_fit(scores[320:], y[320:])
    assert_same_results(resumed, fitted.partial_fit(scores[320:], y[320:]))


def test_frames_are_kept_for_a_risk_that_reads_them():
    X, y = binary_table(900)
    frame = pd.DataFrame(X, columns=list("abc"))
    model, risk = LogisticRegression().fit(frame, y), PerGroup(Recall(0.6), lambda X: X["a"] > 0.6)
    stepwise = feed(LTTCalibrator(model, risk), frame, y, [600, 900])
    whole = calibrate(frame, y, risk, estimator=model, delta=0.5 / 42)
    assert stepwise.certified_lambdas_[: len(whole.certified_lambdas_)] == whole.certified_lambdas_
    assert whole.certified_


def test_a_new_group_withdraws_the_looks_that_did_not_test_it():
    scores, y = calibrated_scores(900)
    group = np.where(np.arange(900) < 410, "old", "new")
    fitted = feed(
        LTTCalibrator("precomputed", PerGroup(Recall(0.7), "g")), scores, y, [400], g=group
    )
    assert fitted.certified_
    fitted.partial_fit(scores[400:420], y[400:420], g=group[400:420])
    assert not fitted.certified_ and not fitted.certified_lambdas_
    assert "No look has tested g 'new'" in fitted.summary()
    fitted.partial_fit(scores[420:], y[420:], g=group[420:])
    assert fitted.certified_ and 0 not in fitted.results_["look"]


def test_separate_groups_keep_what_an_earlier_look_gave_them():
    scores, y = calibrated_scores(1500)
    group = np.where(np.arange(1500) < 700, "old", np.resize(["old", "new"], 1500))
    y[700:] *= group[700:] == "new"
    risk = PerGroup(Precision(0.85), "g", separate=True)
    fitted = feed(LTTCalibrator("precomputed", risk), scores, y, [666], g=group)
    first = fitted.best_lambda_["old"]
    fitted.partial_fit(scores[666:], y[666:], g=group[666:])
    assert fitted.best_lambda_["old"] == first is not None
    assert "new" in fitted.best_lambda_


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"groups": np.arange(195, 215)}, "in an earlier batch"),
        ({"groups": None}, "with every batch"),
        ({"sample_weight": np.ones(20)}, "with every batch"),
        ({"y": np.full(20, 7)}, "7"),
        ({"X": np.full(20, np.nan)}, "NaN"),
        ({"classes": [0, 2]}, "classes"),
    ],
)
def test_a_bad_batch_changes_nothing(change, message):
    scores, y = calibrated_scores(220)
    fitted = feed(
        LTTCalibrator("precomputed", Recall(0.7)), scores, y, [200], groups=np.arange(220)
    )
    before, batch = (
        pickle.dumps(fitted),
        {"X": scores[200:], "y": y[200:], "groups": np.arange(200, 220)},
    )
    with pytest.raises(ValueError, match=message):
        fitted.partial_fit(**batch | change)
    assert pickle.dumps(fitted) == before


def test_refusals():
    scores, y = calibrated_scores(300)
    assert not hasattr(LTTCalibrator(LogisticRegression(), cv=0.3), "partial_fit")
    with pytest.raises(ValueError, match="needs delta"):
        LTTCalibrator("precomputed", Recall(0.8), delta=None).partial_fit(scores, y)
    fitted = LTTCalibrator("precomputed", Recall(0.8)).partial_fit(scores, y)
    with pytest.raises(ValueError, match="risk has changed"):
        fitted.set_params(risk__at_least=0.7).partial_fit(scores, y)
    with pytest.raises(ValueError, match="cannot continue from fit"):
        fitted.fit(scores, y).partial_fit(scores, y)


def test_a_look_that_fails_is_announced_and_stays_spent():
    scores, y = calibrated_scores(40)
    with pytest.warns(NotCertifiedWarning, match="Adding rows with partial_fit keeps"):
        LTTCalibrator("precomputed", Precision(0.99)).partial_fit(scores, y)
    strict = LTTCalibrator("precomputed", Precision(0.99), on_failure="raise")
    with pytest.raises(NotCertifiedError):
        strict.partial_fit(scores, y)
    assert strict.certificate_.method["n_looks"] == 1


@pytest.mark.slow
def test_stopping_at_the_first_pass_is_within_delta():
    assert share_of(batches_are_false, 30, problem="rows", n_batches=12) <= 0.1
    assert share_of(batches_are_false, 30, problem="rows", n_batches=12, way="refit") > 0.25


def test_a_sorted_batch_is_shuffled():
    assert share_of(one_large_batch_is_false, 20) <= 0.1
    assert share_of(one_large_batch_is_false, 5, shuffled=False) == 1


def test_classes_name_the_labels_that_the_first_batch_lacks():
    calibrator, scores = LTTCalibrator("precomputed", Coverage(0.5)), np.eye(3)
    calibrator.partial_fit(scores[[1, 2] * 20], ["b", "c"] * 20, classes=["c", "a", "b"])
    calibrator.partial_fit(scores[[0] * 20], ["a"] * 20)
    assert calibrator.classes_.tolist() == ["a", "b", "c"]
    np.testing.assert_array_equal(calibrator.predict_set(scores), scores)


def test_batches_are_refused_where_one_fit_on_them_would_be():
    scores, y = calibrated_scores(200)
    misspelt = PerGroup(Recall(0.7), by="region", separate=True, targets={"North": 0.95})
    with pytest.raises(ValueError, match="targets names"):
        LTTCalibrator("precomputed", misspelt).partial_fit(scores, y, region=["north"] * 200)

    calibrator = LTTCalibrator(
        "precomputed", Recall(0.7), max_sample_weight=2, max_rows_per_group=2
    )
    calibrator.partial_fit(scores, y, groups=np.arange(200) // 2, sample_weight=[1, 2] * 100)
    scores, y, groups = np.linspace(0, 1, 1000), np.ones(1000, int), 100 + np.arange(1000) // 20
    with pytest.raises(ValueError, match="A group has 20 rows"):
        calibrator.partial_fit(scores, y, groups=groups, sample_weight=[1] * 1000)


def tied_scores(n_rows, decimals, seed=0):
    scores, y = calibrated_scores(n_rows, seed)
    return scores.round(decimals), y


@pytest.mark.parametrize("decimals", [0, 1, 12])
@pytest.mark.parametrize(
    "again",
    [slice(0, 300), slice(300, 600), slice(0, 900), slice(450, 900)],
    ids=["first batch", "shuffled batch", "all so far", "overlap"],
)
def test_rows_that_come_again_are_refused(again, decimals):
    X, y = tied_scores(900, decimals)
    calibrator = feed(LTTCalibrator("precomputed", Recall(0.5), random_state=0), X, y, [300, 600])
    before = pickle.dumps(calibrator)
    with pytest.raises(ValueError, match="repeats rows from an earlier call of partial_fit"):
        calibrator.partial_fit(X[again], y[again])
    assert pickle.dumps(calibrator) == before


@pytest.mark.parametrize("decimals", [0, 1, 3])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_new_rows_with_tied_scores_pass(decimals, is_sorted):
    calibrator = LTTCalibrator("precomputed", Recall(0.5), random_state=0)
    for seed in range(12):
        X, y = tied_scores(500, decimals, seed)
        order = np.lexsort((y, X)) if is_sorted else slice(None)
        calibrator.partial_fit(X[order], y[order])
    assert calibrator.certificate_.method["n_received"] == 6000


@pytest.mark.parametrize("in_place", [False, True])
def test_another_model_between_batches_is_refused(in_place):
    scores, y = calibrated_scores(900)
    X = scores[:, None]
    model = LogisticRegression().fit(X[:100], y[:100])
    calibrator = LTTCalibrator(model, Recall(0.5), random_state=0)
    calibrator.partial_fit(X[200:400], y[200:400])
    calibrator = pickle.loads(pickle.dumps(calibrator))
    calibrator.set_params(estimator=model, n_jobs=1).partial_fit(X[400:600], y[400:600])
    other = model if in_place else LogisticRegression()
    calibrator.set_params(estimator=other.fit(X[100:200], y[100:200]))
    with pytest.raises(ValueError, match="estimator has changed since the first batch"):
        calibrator.partial_fit(X[600:], y[600:])


def test_a_batch_between_looks_finds_the_segments_of_its_own_rows_alone():
    sizes = []

    def side(X):
        sizes.append(len(X))
        return np.ravel(X) > 0.5

    scores, y = calibrated_scores(2100)
    calibrator = LTTCalibrator("precomputed", PerGroup(Recall(0.1), by=side))
    before = calibrator.partial_fit(scores[:2000], y[:2000]).certificate_
    sizes.clear()
    after = calibrator.partial_fit(scores[2000:], y[2000:]).certificate_
    assert max(sizes) == 100
    assert dict(after.method) == {**before.method, "n_received": 2100}
    assert (after.claims, after.data_sha256) == (before.claims, before.data_sha256)
