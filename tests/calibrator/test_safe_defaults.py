"""Seeds, group claims, fallbacks and the direction of scores, all under default settings."""

import inspect

import numpy as np
import pytest

from ltt_sklearn import Certificate, IICOSSelector, LTTCalibrator, learn_then_test
from ltt_sklearn.exceptions import NotCertifiedError, NotCertifiedWarning, WorseThanChanceWarning
from ltt_sklearn.labeling import ActiveCalibrator
from ltt_sklearn.model_selection import LTTCalibratorCV, cross_validate_risk, make_scorers
from ltt_sklearn.p_values import Betting
from ltt_sklearn.risks import (
    F1,
    Accuracy,
    FalsePositiveRate,
    MisclassificationCost,
    NegativePredictiveValue,
    PerGroup,
    Precision,
    Recall,
    make_risk,
)
from ltt_sklearn.rules import AbstentionBand, Cascade
from ltt_sklearn.selection import ConformalSelector

RNG = np.random.default_rng(0)
SCORES = RNG.beta(0.5, 0.5, 2000)
Y = (RNG.random(2000) < SCORES).astype(int)
GROUPS = np.arange(2000) // 4


@pytest.mark.parametrize(
    "entry",
    [
        LTTCalibrator,
        LTTCalibratorCV,
        ActiveCalibrator,
        IICOSSelector,
        ConformalSelector,
        learn_then_test,
        cross_validate_risk,
    ],
)
def test_no_seed_is_fixed_by_default(entry):
    assert inspect.signature(entry).parameters["random_state"].default is None


@pytest.mark.parametrize(
    "estimator",
    [
        LTTCalibrator("precomputed", Recall(0.8), p_value=Betting()),
        LTTCalibrator(
            "precomputed", PerGroup(Recall(0.8), np.sign, separate=True), p_value=Betting()
        ),
        LTTCalibratorCV(LTTCalibrator("precomputed", Recall(0.8)), {"p_value": [Betting()]}, cv=2),
        IICOSSelector("precomputed", delta=0.1),
    ],
)
def test_the_recorded_seed_repeats_the_fit(estimator):
    first, second = (estimator.fit(SCORES, Y).certificate_ for _ in range(2))
    assert first.claims != second.claims
    estimator.set_params(random_state=first.method["random_state"])
    assert estimator.fit(SCORES, Y).certificate_ == first


def test_a_fit_with_no_shuffle_is_the_same_on_every_run():
    first, second = (LTTCalibrator("precomputed").fit(SCORES, Y).certificate_ for _ in range(2))
    assert first == second and "random_state" not in first.method


@pytest.mark.slow
def test_an_integer_seed_is_valid_on_one_class_sorted_by_score():
    """The labels are the same in every sample, so only the scores can change the shuffle."""
    calibrator = LTTCalibrator(
        "precomputed", Recall(0.8), lambda_grid=[0.2001], p_value=Betting(), pos_label=1
    )
    samples = np.sort(np.random.default_rng(0).random((40, 400)))
    shares = [
        np.mean([quietly(calibrator.set_params(random_state=seed), s, [1] * 400) for s in samples])
        for seed in range(30)
    ]
    assert np.mean(shares) <= 0.1 and max(shares) <= 0.3


def quietly(calibrator, X, y):
    try:
        return calibrator.set_params(on_failure="raise").fit(X, y).certified_
    except NotCertifiedError:
        return False


def test_a_risk_may_read_groups_and_they_still_describe_the_sample():
    risk = make_risk(lambda y, d, groups: (y != d) & (groups >= 0), 0.4, needs=["groups"])
    fitted = LTTCalibrator("precomputed", risk).fit(SCORES, Y, groups=GROUPS)
    assert fitted.certificate_.method["n_groups"] == 500


def test_a_risk_may_read_sample_weight_and_it_still_describes_the_sample():
    risk = make_risk(lambda y, d, sample_weight: y != d, 0.4, needs=["sample_weight"])
    with pytest.raises(ValueError, match="needs max_sample_weight"):
        LTTCalibrator("precomputed", risk).fit(SCORES, Y, sample_weight=1 + Y)
    fitted = LTTCalibrator("precomputed", risk, max_sample_weight=2)
    assert fitted.fit(SCORES, Y, sample_weight=1 + Y).constraints_[0].by_unit


def test_segments_cannot_be_named_groups():
    with pytest.raises(ValueError, match="another name"):
        LTTCalibrator("precomputed", PerGroup(Recall(), "groups")).fit(SCORES, Y, groups=Y)


def test_sample_weight_means_sampled_rows_even_if_it_is_constant_in_each_group():
    calibrator = LTTCalibrator("precomputed", Recall(0.7), max_sample_weight=2)
    weights = 1 + GROUPS % 2
    with pytest.raises(ValueError, match=r"set max_rows_per_group.*group_weight"):
        calibrator.fit(SCORES, Y, groups=GROUPS, sample_weight=weights)
    calibrator.set_params(max_rows_per_group=1)
    with pytest.raises(ValueError, match="A group has 4 rows"):
        calibrator.fit(SCORES, Y, groups=GROUPS, sample_weight=weights)
    fitted = calibrator.fit(SCORES, Y, groups=GROUPS, group_weight=weights)
    found = np.bincount(GROUPS, fitted.select(SCORES) * Y)
    n_positive = np.bincount(GROUPS, Y)
    has = n_positive > 0
    expected = np.average(found[has] / n_positive[has], weights=weights[::4][has])
    assert fitted.certificate_.claims[0].estimate == pytest.approx(expected)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"group_weight": Y}, "needs groups"),
        ({"group_weight": Y, "groups": GROUPS}, "same on every row"),
        ({"group_weight": 2 + 0 * Y, "sample_weight": 1 + Y, "groups": GROUPS}, "reaches 4"),
    ],
)
def test_group_weight_is_checked(params, message):
    cap = 4 if "groups" in params else None
    calibrator = LTTCalibrator("precomputed", max_sample_weight=2, max_rows_per_group=cap)
    with pytest.raises(ValueError, match=message):
        calibrator.fit(SCORES, Y, **params)


@pytest.mark.parametrize(
    "settings",
    [{"risk": Recall(0.8, weight=np.sign, max_weight=1)}, {"sampling_rate": {0: 0.5}}],
)
def test_amounts_and_sampled_rows_need_a_stated_cap(settings):
    with pytest.raises(ValueError, match="set max_rows_per_group"):
        LTTCalibrator("precomputed", **settings).fit(SCORES, Y, groups=GROUPS)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("separate", [None, False, True])
def test_a_claim_by_group_says_so_and_gives_the_pooled_uncapped_figure(separate, method):
    amount, half = 1 + 20 * (SCORES < 0.2), np.arange(2000) // 1000
    risk = Recall(0.5, weight="amount", max_weight=2)
    params = {"groups": GROUPS, "amount": amount}
    if separate is not None:
        risk, params["half"] = PerGroup(risk, "half", separate=separate), half
    calibrator = LTTCalibrator("precomputed", risk, max_rows_per_group=1)
    fitted = getattr(calibrator, method)(SCORES, Y, **params)
    flags = fitted.select(SCORES, **({"half": half} if separate else {}))
    for k, claim in enumerate(fitted.certificate_.claims):
        rows = (Y == 1) & (True if separate is None else half == k)
        assert claim.pooled == pytest.approx(np.average(flags[rows], weights=amount[rows]))
        assert claim.statement.endswith("in the average group")
        for text in (fitted.summary(), fitted.certificate_.to_html()):
            assert f"no cap, {claim.pooled:.4g}" in text


@pytest.mark.parametrize(
    "risk",
    [
        [Recall(0.99), Precision(0.99)],
        [Precision(0.99), Recall(0.99)],
        F1(0.99),
        MisclassificationCost(0.01),
        Accuracy(0.99),
    ],
)
def test_with_no_safe_setting_prediction_raises_and_reports_count_a_failure(risk):
    calibrator = LTTCalibrator("precomputed", risk)
    with pytest.warns(NotCertifiedWarning, match="predict raises"):
        calibrator.fit(SCORES, Y)
    for model in (calibrator, Certificate.from_json(calibrator.certificate_.to_json())):
        with pytest.raises(NotCertifiedError):
            model.predict(SCORES)
    scores = {name: f(calibrator, SCORES, Y) for name, f in make_scorers(calibrator).items()}
    assert scores.pop("certified") == 0 and scores.pop("objective") in (0, -1)
    assert np.isnan(list(scores.values())).all()
    assert cross_validate_risk(calibrator, SCORES, Y, cv=2).share_certified == 0


@pytest.mark.parametrize(
    ("risks", "flag"),
    [
        ([Precision(0.9), FalsePositiveRate(0.01)], 0),
        ([NegativePredictiveValue(0.9), Recall(0.99)], 1),
    ],
)
@pytest.mark.parametrize("order", [1, -1])
def test_the_fallback_meets_every_target_whatever_their_order(risks, flag, order):
    with pytest.warns(NotCertifiedWarning):
        calibrator = LTTCalibrator("precomputed", risks[::order]).fit(SCORES[:9], Y[:9])
        assert (calibrator.predict(SCORES) == flag).all()


def test_a_failed_band_declines_every_row():
    calibrator = LTTCalibrator(
        "precomputed", [Precision(), NegativePredictiveValue()], rule=AbstentionBand()
    )
    with pytest.warns(NotCertifiedWarning):
        assert (calibrator.fit(SCORES[:9], Y[:9]).predict(SCORES) == -1).all()


def test_a_failed_cascade_uses_its_last_model():
    both = np.column_stack([SCORES, SCORES**2])
    with pytest.warns(NotCertifiedWarning):
        router = LTTCalibrator("precomputed", Accuracy(0.99), rule=Cascade()).fit(both, Y)
        assert router.stage(both).all()


def test_a_failed_segment_with_no_safe_setting_raises_for_its_rows_alone():
    segment = (np.arange(2000) < 5).astype(int)
    calibrator = LTTCalibrator("precomputed", PerGroup(F1(0.6), "segment", separate=True))
    with pytest.warns(NotCertifiedWarning):
        calibrator.fit(SCORES, Y, segment=segment)
    expected = calibrator.predict(SCORES[5:], segment=segment[5:])
    np.testing.assert_array_equal(
        calibrator.certificate_.predict(SCORES[5:], segment[5:]), expected
    )
    with pytest.raises(NotCertifiedError, match=r"\[1\]"):
        calibrator.predict(SCORES, segment=segment)
    with pytest.raises(NotCertifiedError, match=r"\[1\]"):
        calibrator.certificate_.predict(SCORES, segment)


@pytest.mark.parametrize(
    ("estimator", "argument"),
    [
        (LTTCalibrator("precomputed", Recall(0.8)), "pos_label"),
        (IICOSSelector("precomputed"), "target"),
        (ConformalSelector("precomputed"), "target"),
    ],
)
def test_scores_that_run_backwards_for_a_guessed_class_are_refused(estimator, argument):
    labels = np.where(Y, "fraud", "ok")
    with pytest.raises(ValueError, match=f"Pass {argument}='fraud'"):
        estimator.fit(SCORES, labels)
    assert (
        estimator.set_params(**{argument: "fraud"}).fit(SCORES, labels).select([0.999] * 50).all()
    )


@pytest.mark.parametrize("labels", [1 - Y, Y == 0])
def test_zeros_and_ones_state_the_direction(labels):
    with pytest.warns(WorseThanChanceWarning):
        LTTCalibrator("precomputed", Recall(0.8)).fit(SCORES, labels)
