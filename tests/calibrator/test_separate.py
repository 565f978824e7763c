"""A λ for each group."""

import datetime
import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ltt_sklearn import Certificate, LTTCalibrator
from ltt_sklearn.exceptions import NotCertifiedError, NotCertifiedWarning
from ltt_sklearn.risks import Accuracy, Coverage, PerGroup, Precision, Recall, make_risk
from ltt_sklearn.rules import ConfidenceAbstention, PredictionSet
from tests.helpers import (
    binary_table,
    calibrate,
    calibrated_scores,
    class_scores,
    label_scores,
    noisy_predictions,
)
from tests.validity.groups_and_batches import separate_is_false
from tests.validity.simulation import share_of

REGIONS = np.array(["east", "north", "<b>west"])


def regions(n_rows):
    return np.random.default_rng(1).choice(REGIONS, n_rows)


def apart(risk, by="region", **options):
    return PerGroup(risk, by=by, separate=True, **options)


@pytest.mark.parametrize(
    ("data", "risks", "settings", "method"),
    [
        (calibrated_scores, [Precision(0.8)], {}, "predict"),
        (calibrated_scores, [Precision(0.6), Recall(0.7)], {"batch_size": 100}, "predict"),
        (calibrated_scores, [Precision(0.7)], {"sampling_rate": {0: 0.8}}, "predict"),
        (calibrated_scores, [Recall(0.8)], {"delta": None}, "predict"),
        (class_scores, [Accuracy(0.8)], {"rule": ConfidenceAbstention()}, "predict"),
        (label_scores, [Recall(0.7)], {"batch_size": 100}, "predict_set"),
        (noisy_predictions, [Coverage(0.8)], {}, "predict_interval"),
    ],
)
def test_each_group_gets_the_fit_that_it_would_get_alone(data, risks, settings, method):
    (X, y), region = data(1500), regions(1500)
    fitted = calibrate(X, y, [apart(risk) for risk in risks], {"region": region}, **settings)
    certificate = Certificate.from_json(fitted.certificate_.to_json())
    decisions = getattr(fitted, method)(X, region=region)
    np.testing.assert_array_equal(getattr(certificate, method)(X, groups=region), decisions)
    share = {"delta": 1 - 0.9 ** (1 / 3)} | settings
    for name in REGIONS:
        alone = calibrate(X[region == name], y[region == name], risks, **share)
        assert fitted.best_lambda_[name] == alone.best_lambda_ is not None
        own = fitted.results_["group"] == name
        for column, values in alone.results_.items():
            np.testing.assert_allclose(fitted.results_[column][own], values, rtol=1e-9)
        expected = getattr(alone, method)(X[region == name])
        np.testing.assert_array_equal(decisions[region == name], expected)


def test_with_independent_groups_delta_is_divided_and_sizes_are_in_those_groups():
    (scores, y), region = calibrated_scores(1500), regions(1500)
    customer = np.where(region == "east", 0, np.arange(1500) // 2)
    risk = apart(Recall(0.7), min_size=20)
    fitted = calibrate(scores, y, risk, {"region": region, "groups": customer})
    assert "east" not in fitted.best_lambda_
    north = region == "north"
    alone = calibrate(
        scores[north], y[north], Recall(0.7), {"groups": customer[north]}, delta=0.1 / 3
    )
    assert fitted.best_lambda_["north"] == alone.best_lambda_ is not None


@pytest.fixture(scope="module")
def mixed():
    """East cannot pass, and the south is too small to test."""
    (scores, y), region = calibrated_scores(1500), regions(1500)
    region[:5], y = "south", np.where(region == "east", y[::-1], y)
    risk = apart(Precision(0.8), min_size=50, targets={"north": 0.85})
    return calibrate(scores, y, risk, {"region": region})


def test_a_group_that_fails_or_is_unknown_gets_the_safest_decision_and_a_warning(mixed):
    assert not mixed.certified_
    assert mixed.certified_groups_ == ["<b>west", "north"]
    assert mixed.best_lambda_["east"] is None
    assert mixed.certificate_.method["delta_in_each_group"] == pytest.approx(1 - 0.9 ** (1 / 3))
    assert mixed.predict([1.0, 0.1], region=["north", "north"]).tolist() == [1, 0]
    for name in "east", "south", "new":
        for predict, key in (mixed.predict, "region"), (mixed.certificate_.predict, "groups"):
            with pytest.warns(NotCertifiedWarning, match=name):
                assert predict([1.0, 1.0], **{key: ["north", name]}).tolist() == [1, 0]


def test_the_summary_and_the_page_name_each_group_and_its_threshold(mixed):
    summary, page = mixed.summary(), mixed.certificate_.to_html()
    line = f"threshold={mixed.best_lambda_['north']['threshold']!r}"
    assert f"region 'north': {line}" in summary and line in page
    assert summary.startswith("Certified (finite-sample) for 2 of 3 segments")
    assert "precision in region 'north' is at least 0.85" in summary
    assert "Not certified, and given the safest setting: region 'east'" in summary
    assert "not covered: region 'south'" in summary
    assert "<b>west" not in page and "&lt;b&gt;west" in page


def test_choose_moves_one_group_and_refuses_another_groups_setting(mixed):
    fitted = pickle.loads(pickle.dumps(mixed))
    option = next(each for each in fitted.certified_lambdas_ if "north" in each)
    assert fitted.choose(option).best_lambda_ == mixed.best_lambda_ | option != mixed.best_lambda_
    with pytest.raises(ValueError, match="not certified"):
        fitted.choose({"east": option["north"]})
    assert fitted.choose(mixed.best_lambda_).best_lambda_ == mixed.best_lambda_


def test_no_group_is_large_enough():
    scores, y = calibrated_scores(90)
    fitted = calibrate(scores, y, apart(Recall(0.8), min_size=80), {"region": regions(90)})
    assert (fitted.certified_, fitted.best_lambda_, fitted.certified_groups_) == (False, None, [])
    assert "No segment reaches min_size" in fitted.summary()
    with pytest.raises(NotCertifiedError):
        fitted.set_params(on_failure="raise").fit(scores, y, region=regions(90))


def test_each_class_joins_the_set_at_its_own_threshold():
    scores, y = class_scores(1500)
    fitted = calibrate(scores, y, apart(Coverage(0.9), by="y"))
    thresholds = [fitted.best_lambda_[label]["threshold"] for label in range(4)]
    assert len(set(thresholds)) == 4
    np.testing.assert_array_equal(fitted.predict_set(scores), scores >= thresholds)
    np.testing.assert_array_equal(fitted.certificate_.predict_set(scores), scores >= thresholds)


def test_a_target_may_be_keyed_by_a_timestamp():
    scores, y = calibrated_scores(2000)
    days = pd.Series(pd.to_datetime(["2026-01-01", "2026-01-02"] * 1000))
    risk = apart(Recall(0.7), by="day", targets={days[0]: 0.9})
    fitted = LTTCalibrator("precomputed", risk, random_state=0).fit(scores, y, day=days)
    certificate = Certificate.from_json(fitted.certificate_.to_json())
    assert [claim.target for claim in certificate.claims] == [0.9, 0.7]


def test_crossed_columns_are_read_from_x():
    X, y = binary_table(2000)
    days = np.array([datetime.date(2026, 1, 1), datetime.date(2026, 1, 2)], "datetime64[ns]")
    frame = pd.DataFrame({"x": X.sum(axis=1), "shop": regions(2000), "day": np.resize(days, 2000)})
    model = make_pipeline(
        sklearn.compose.make_column_transformer(("passthrough", ["x"])), LogisticRegression()
    ).fit(frame, y)
    fitted = LTTCalibrator(model, apart(Recall(0.7), by=["shop", "day"])).fit(frame, y)
    assert len(fitted.certified_groups_) == 6
    cells = zip(frame["shop"], frame["day"].dt.date, strict=True)
    scores = model.predict_proba(frame)
    expected = scores[:, 1] >= [fitted.best_lambda_[cell]["threshold"] for cell in cells]
    np.testing.assert_array_equal(fitted.select(frame), expected)
    ported = Certificate.from_json(fitted.certificate_.to_json())
    np.testing.assert_array_equal(ported.predict(scores, frame[["shop", "day"]]), expected)


@pytest.mark.parametrize("routing", [False, True])
def test_a_pipeline_passes_the_groups_on(routing):
    (X, y), region = binary_table(), regions(1500)
    with sklearn.config_context(enable_metadata_routing=routing):
        last = LTTCalibrator(LogisticRegression(), apart(Recall(0.7)), cv=0.5)
        name = "region" if routing else "lttcalibrator__region"
        pipeline = make_pipeline(StandardScaler(), last).fit(X, y, **{name: region})
        expected = last.predict(pipeline[0].transform(X), region=region)
        np.testing.assert_array_equal(pipeline.predict(X, region=region), expected)
        assert last.score(pipeline[0].transform(X), y, region=region) > 0.7


@pytest.mark.parametrize(
    ("risk", "message"),
    [
        ([apart(Recall(0.8)), Precision(0.6)], "every risk"),
        ([apart(Recall(0.8)), PerGroup(Precision(0.6), by="region")], "every risk"),
        ([apart(Recall(0.8)), apart(Precision(0.6), min_size=5)], "same min_size"),
        (PerGroup(Recall(0.8), by="region", min_size=5), "need separate=True"),
        (apart(Recall(0.8), targets={"North": 0.9}), "targets names"),
        (apart(Recall(0.8), targets={"north": 90}), "at_least"),
        (apart(Recall(0.8), by=["region", "y"]), "'y' in a list"),
    ],
)
def test_refusals(risk, message):
    with pytest.raises(ValueError, match=message):
        calibrate(*calibrated_scores(300), risk, {"region": regions(300)})


def test_a_setting_for_each_class_needs_a_loss_that_reads_only_that_class():
    reads_the_set = make_risk(lambda y, sets: sets.sum(axis=1) > 2, alpha=0.3)
    for risk, rule in (reads_the_set, PredictionSet()), (Accuracy(0.8), ConfidenceAbstention()):
        with pytest.raises(ValueError, match="new row's class is unknown"):
            calibrate(*class_scores(300), apart(risk, by="y"), rule=rule)


def test_predictions_need_each_rows_group(mixed):
    with pytest.raises(ValueError, match="region="):
        mixed.predict([0.5])
    with pytest.raises(ValueError, match="Inconsistent"):
        mixed.predict([0.5], region=["north", "north"])
    with pytest.raises(TypeError, match="regoin"):
        mixed.predict([0.5], regoin=["north"])
    with pytest.raises(ValueError, match="groups="):
        mixed.certificate_.predict([0.5])


@pytest.mark.parametrize("problem", ["recall", "recall, rows sorted"])
@pytest.mark.slow
def test_a_miss_in_any_group_is_within_delta(problem):
    assert share_of(separate_is_false, 80, problem=problem) <= 0.1 + 2 * (0.09 / 80) ** 0.5
    assert share_of(separate_is_false, 30, problem=problem, corrected=False) > 0.25
