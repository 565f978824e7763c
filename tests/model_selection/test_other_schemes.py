"""Separate groups and control in expectation, in searches, checks and forecasts."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import make_pipeline

from ltt_sklearn import FunctionClassifier, LTTCalibrator
from ltt_sklearn.model_selection import (
    LTTCalibratorCV,
    cross_validate_risk,
    make_scorers,
    required_sample_size,
)
from ltt_sklearn.monitoring import RiskMonitor
from ltt_sklearn.risks import AbstentionRate, Agreement, PerGroup, Precision, Recall, SelectionRate
from ltt_sklearn.rules import AbstentionBand, Cascade

RNG = np.random.default_rng(0)
REGION = RNG.choice(["north", "south", "tiny"], 3000, p=[0.6, 0.395, 0.005])
CHANCE = RNG.beta(0.6, 0.8, 3000)
Y = RNG.random(3000) < CHANCE
SCORES = CHANCE ** np.where(REGION == "north", 1, 2.5)
BY_REGION = PerGroup(Recall(0.8), by="region", separate=True, targets={"north": 0.9})
HALVES = [(np.arange(1500), np.arange(1500, 3000))]


def test_each_separate_group_is_measured_at_its_own_threshold():
    calibrator = LTTCalibrator("precomputed", BY_REGION)
    results = cross_validate_risk(
        calibrator, SCORES, Y, cv=HALVES, params={"region": REGION}
    ).results
    for name in ("north", "south"):
        positives = SCORES[1500:][(Y & (name == REGION))[1500:]]
        recall = np.mean(positives >= results[f"param_threshold[{name}]"][0])
        assert results[f"recall[{name}]_estimate"][0] == pytest.approx(recall)
    assert np.isnan(results["recall[tiny]_estimate"][0]) and not results["missed"][0]


@pytest.mark.parametrize(("groups", "drift"), [(None, 0.15), (np.arange(3000), 0.21)])
def test_a_certified_group_that_misses_its_own_target_counts_though_another_failed(groups, drift):
    drifted = np.where((np.arange(3000) >= 1500) & (REGION == "north"), SCORES - drift, SCORES)
    calibrator = LTTCalibrator("precomputed", BY_REGION)
    options = {"cv": HALVES, "params": {"region": REGION}, "groups": groups}
    results = cross_validate_risk(calibrator, drifted, Y, **options).results
    assert 0.8 < results["recall[north]_estimate"][0] < 0.9
    assert results["missed"][0] and not results["certified"][0]


def test_a_promise_in_expectation_is_judged_by_the_mean(monkeypatch):
    calibrator = LTTCalibrator("precomputed", Recall(0.8), delta=None)
    report = cross_validate_risk(calibrator, SCORES[:300], Y[:300], cv=100, test_size=0.9)
    assert report.share_missed > 0.1 and not report.promise_broken
    assert "in expectation" in report.summary()

    def too_lenient(constraint, summary):
        return summary.total - constraint.unit_alpha * (summary.count + 1.5)

    monkeypatch.setattr("ltt_sklearn._engine._conformal_risk_control._excess", too_lenient)
    report = cross_validate_risk(calibrator, SCORES[:300], Y[:300], cv=100, test_size=0.9)
    assert report.share_missed < 0.5 and report.promise_broken


@pytest.mark.filterwarnings("ignore::ltt_sklearn.exceptions.NotCertifiedWarning")
@pytest.mark.parametrize("delta", [0.1, None])
def test_a_search_gives_each_group_its_threshold(delta):
    calibrator = LTTCalibrator("precomputed", BY_REGION, delta=delta)
    search = LTTCalibratorCV(calibrator, {"objective": [None, "precision"]}, cv=2)
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(search).fit(SCORES, Y, region=REGION)
        predicted = pipeline.predict(SCORES, region=REGION)
    north = REGION == "north"
    expected = SCORES[north] >= search.best_lambda_["north"]["threshold"]
    np.testing.assert_array_equal(predicted[north], expected)
    np.testing.assert_array_equal(search.select(SCORES, region=REGION), predicted)


def test_separate_groups_are_planned_as_fits_of_their_own():
    separate = PerGroup(Recall(0.8), by="region", separate=True)
    alone = {"delta": 1 - 0.9 ** (1 / 4), "power": 0.8 ** (1 / 4), "expected": 0.9}
    planned = required_sample_size(separate, n_groups=4, expected=0.9)
    assert planned == required_sample_size(Recall(0.8), **alone)


def test_a_risk_in_two_parameters_is_planned_at_the_bands_level():
    risks, rule = [Precision(0.8), AbstentionRate(0.2)], AbstentionBand()
    n_rows = required_sample_size(risks, rule=rule, expected=[0.99, 0.1])[1]
    passes = []
    for rng in map(np.random.default_rng, range(30)):
        scores, y = rng.random(n_rows), np.ones(n_rows, int)
        fitted = LTTCalibrator("precomputed", risks, rule=rule, pos_label=1).fit(scores, y)
        results = fitted.results_
        passes.append(results["abstention_rate_estimate"][results["certified"]].max())
    assert 0.1 < np.median(passes) < 0.15


@pytest.mark.parametrize("groups", [None, np.arange(3000) // 2])
def test_agreement_is_cross_validated_without_labels(groups):
    outputs = np.column_stack([CHANCE, Y])
    calibrator = LTTCalibrator("precomputed", Agreement(0.9), rule=Cascade(costs=[1, 20]))
    results = cross_validate_risk(calibrator, outputs, cv=HALVES, groups=groups).results
    keeps_cheap = np.maximum(CHANCE, 1 - CHANCE) >= results["param_threshold"][0]
    agrees = ~keeps_cheap | ((CHANCE > 0.5) == Y)
    assert results["agreement_estimate"][0] == pytest.approx(agrees[1500:].mean())
    scores = cross_validate(calibrator, outputs, cv=HALVES, scoring=make_scorers(calibrator))
    assert scores["test_agreement"][0] > 0.88


def test_a_search_without_labels_certifies_on_its_held_out_rows():
    calibrator = LTTCalibrator("precomputed", SelectionRate(0.2), random_state=0)
    grid = {"lambda_grid": [[0.99], [0.9], [0.1]]}
    search = LTTCalibratorCV(calibrator, grid, random_state=0).fit(CHANCE)
    assert search.best_lambda_ == {"threshold": 0.9}
    flagged = CHANCE[search.calibration_indices_] >= 0.9
    assert search.certificate_.claims[0].estimate == pytest.approx(flagged.mean())
    assert search.score(CHANCE) == pytest.approx(np.mean(CHANCE >= 0.9))


def test_a_risk_that_reads_labels_says_so_in_a_search_or_a_report():
    calibrator = LTTCalibrator("precomputed", Precision(0.8))
    with pytest.raises(ValueError, match="requires y"):
        cross_validate_risk(calibrator, CHANCE)
    with pytest.raises(ValueError, match="requires y"):
        LTTCalibratorCV(calibrator, {"lambda_grid": [[0.9], [0.8]]}).fit(CHANCE)


def test_a_seeded_search_without_labels_is_valid_on_sorted_rows():
    """A split that ignored X would certify falsely in 0.6 of these samples."""
    calibrator = LTTCalibrator("precomputed", SelectionRate(0.2))
    search, n_false = LTTCalibratorCV(calibrator, {}, cv=2, random_state=0), 0
    for scores in np.sort(np.random.default_rng(0).random((60, 1000))):
        n_false += search.fit(scores).best_lambda_["threshold"] < 0.8
    assert n_false <= 13  # Three standard errors above delta.


def test_a_search_cannot_change_the_model_that_agreement_is_with():
    cheap, middle, costly = (
        FunctionClassifier(lambda X, power=power: X**power, classes=[0, 1]) for power in (2, 1.5, 1)
    )
    calibrator = LTTCalibrator(cheap, Agreement(0.9), rule=Cascade([costly]))
    search = LTTCalibratorCV(calibrator, {"rule__models": [[costly], [middle, costly]]}, cv=2)
    assert search.fit(CHANCE).certified_
    for grid in ({"rule__models": [[costly], [middle]]}, {"rule": [Cascade([middle])]}):
        with pytest.raises(ValueError, match="must end in the same"):
            LTTCalibratorCV(calibrator, grid).fit(CHANCE)
    rewrapped = FunctionClassifier(costly.func, classes=[0, 1])
    rules = [Cascade([costly]), Cascade([middle, rewrapped])]
    search = GridSearchCV(calibrator, {"rule": rules}, cv=2)
    assert search.fit(CHANCE).best_estimator_.certified_
    with pytest.raises(ValueError, match="must end in the same"):
        search.set_params(param_grid={"rule": [Cascade([costly]), Cascade([middle])]}).fit(CHANCE)


def test_a_search_without_labels_is_repeated_by_its_seed_in_any_container():
    calibrator = LTTCalibrator("precomputed", SelectionRate(0.2))
    first = LTTCalibratorCV(calibrator, {}, cv=2).fit(CHANCE)
    seed = first.certificate_.method["random_state"]
    for X in (CHANCE.tolist(), pd.Series(CHANCE)):
        again = LTTCalibratorCV(calibrator, {}, cv=2, random_state=seed).fit(X)
        assert np.array_equal(again.calibration_indices_, first.calibration_indices_)


def test_a_score_under_sampling_rate_needs_labels():
    fitted = LTTCalibrator("precomputed", SelectionRate(0.2), sampling_rate={False: 0.1})
    with pytest.raises(ValueError, match="requires y"):
        make_scorers(fitted)["neg_selection_rate"](fitted.fit(CHANCE, Y), CHANCE)


def test_a_search_with_no_winner_does_not_stand_for_its_template():
    template = LTTCalibrator("precomputed", Precision(0.8)).fit(CHANCE, Y)
    with pytest.raises(NotFittedError, match="best_estimator_"):
        RiskMonitor(GridSearchCV(template, {}, refit=False).fit(CHANCE, Y))
