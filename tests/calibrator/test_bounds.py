"""Targets of "best": exact values, levels, the choice, and every feature that meets them."""

import pickle

import numpy as np
import pytest
from scipy.stats import beta, binom
from sklearn.model_selection import GridSearchCV

from ltt_sklearn import Certificate, IICOSSelector, LTTCalibrator
from ltt_sklearn._engine import _bounds
from ltt_sklearn.exceptions import NotCertifiedWarning
from ltt_sklearn.labeling import ActiveCalibrator
from ltt_sklearn.model_selection import LTTCalibratorCV, cross_validate_risk, required_sample_size
from ltt_sklearn.monitoring import RiskMonitor
from ltt_sklearn.p_values import BestBet, Betting, CentralLimit, HoeffdingBentkus
from ltt_sklearn.procedures import Holm
from ltt_sklearn.risks import (
    F1,
    AbstentionRate,
    Accuracy,
    Agreement,
    Coverage,
    FalseDiscoveryRate,
    FalsePositiveRate,
    HitRate,
    MeanAbsoluteError,
    NegativePredictiveValue,
    NoFalseItems,
    PerGroup,
    Precision,
    Recall,
    make_risk,
)
from ltt_sklearn.rules import AbstentionBand, Cascade, FunctionRule, TopK

RNG = np.random.default_rng(0)
SCORES = RNG.beta(0.5, 0.5, 3000)
Y = (RNG.random(3000) < SCORES).astype(int)
REGION = RNG.choice(["north", "south", "west"], 3000)
AMOUNT = RNG.uniform(1, 5, 3000)
BOTH = [Precision("best"), Recall("best")]


def fit(risk, params=None, **options):
    calibrator = LTTCalibrator("precomputed", risk, random_state=0, **options)
    return calibrator.fit(SCORES, Y, **(params or {}))


def clopper_pearson(correct, level):
    return beta.ppf(level, correct.sum(), len(correct) - correct.sum() + 1)


def paired(y, decision):
    return (decision != y) - 0.5 * y


def test_one_threshold_gives_clopper_pearson_rounded_down():
    (claim,) = fit(Precision("best"), lambda_grid=[0.9]).certificate_.claims
    assert 0 <= clopper_pearson(Y[SCORES >= 0.9], 0.1) - claim.target < 1e-6
    assert claim.statement == f"precision is at least {claim.target}"
    assert claim.estimate > claim.target and claim.p_value is None


def test_delta_is_shared_among_risks_segments_and_settings():
    risks = [PerGroup(Precision("best"), by="region"), FalsePositiveRate("best"), Recall(0.5)]
    results = fit(risks, {"region": REGION}, lambda_grid=[0.4, 0.6]).results_
    north = clopper_pearson(Y[(SCORES >= 0.6) & (REGION == "north")], 0.1 / 3 / 3 / 2)
    assert results["precision[north]_bound"][1] == pytest.approx(north, abs=1e-6)
    upper = 1 - clopper_pearson(SCORES[Y == 0] < 0.4, 0.1 / 3 / 2)
    assert 0 <= results["false_positive_rate_bound"][0] - upper < 1e-6


def test_the_fixed_targets_get_one_share():
    n_found = np.count_nonzero(SCORES[Y == 1] >= 0.5)
    target = beta.ppf(0.07, n_found, Y.sum() - n_found + 1)  # Its p-value is 0.07.
    assert fit(Recall(target), lambda_grid=[0.5]).certified_
    with pytest.warns(NotCertifiedWarning, match="precision has a lower bound"):
        failed = fit([Precision("best"), Recall(target)], lambda_grid=[0.5])
    assert failed.certificate_.claims[0].target is None
    assert Certificate.from_json(failed.certificate_.to_json()) == failed.certificate_
    with pytest.raises(ValueError, match="there is none"):
        RiskMonitor(failed)


@pytest.mark.parametrize(
    ("make", "params", "options"),
    [
        (F1, {}, {}),
        (Precision, {}, {"sampling_rate": {0: 0.2}}),
        (Precision, {}, {"p_value": HoeffdingBentkus()}),
        (Precision, {}, {"p_value": BestBet()}),
        (Precision, {}, {"p_value": CentralLimit()}),
        (Precision, {"groups": np.arange(3000) // 5}, {"max_rows_per_group": 3}),
        (Recall, {"sample_weight": AMOUNT}, {"max_sample_weight": 5}),
        (F1, {"groups": np.arange(3000) // 2}, {}),
        (Precision, {"sample_weight": AMOUNT}, {"max_sample_weight": 5, "sampling_rate": {1: 0.5}}),
        (lambda target: Recall(target, weight="amount", max_weight=4), {"amount": AMOUNT}, {}),
        (lambda target: make_risk(paired, target, bounds=(-0.5, 1)), {}, {}),
    ],
)
def test_the_bound_is_the_strictest_target_that_passes(make, params, options):
    options = {"lambda_grid": [0.6], **options}
    (claim,) = fit(make("best"), params, **options).certificate_.claims
    assert fit(make(claim.target), params, **options).certified_
    stricter = claim.target + (3e-6 if claim.relation == "at least" else -3e-6)
    with pytest.warns(NotCertifiedWarning, match='a target of "best"'):
        assert not fit(make(stricter), params, **options).certified_


def in_cell(outputs, cell):
    return outputs == cell


def share_with_a_false_bound(kind, runs, n_cells=50, size=50):
    """The settings flag disjoint rows, so their bounds fail independently: the worst case."""
    cells, n_false = np.repeat(np.arange(n_cells, dtype=float), size), 0
    options = {"rule": FunctionRule(in_cell), "lambda_grid": {"cell": np.unique(cells)}}
    for run in range(runs):
        rng = np.random.default_rng(run)
        X, y, params = cells, (rng.random(len(cells)) < 0.5).astype(int), {}
        if kind == "groups":  # Each group is one row, three times over.
            X, y, params = X.repeat(3), y.repeat(3), {"groups": np.arange(len(y)).repeat(3)}
        if kind == "weights":  # A negative row was kept half as often.
            y = (rng.random(len(cells)) < 2 / 3).astype(int)
            params = {"sample_weight": 2.0 - y}
            options["max_sample_weight"] = 2
        calibrator = LTTCalibrator("precomputed", Precision("best"), delta=0.2, **options)
        n_false += (calibrator.fit(X, y, **params).results_["precision_bound"] > 0.5).any()
    return n_false


@pytest.mark.filterwarnings("ignore:.*chance")
@pytest.mark.parametrize("kind", ["rows", "groups", "weights"])
def test_all_bounds_hold_at_once_and_not_without_the_sharing(kind, monkeypatch):
    assert share_with_a_false_bound(kind, 20) <= binom.isf(0.01, 20, 0.2)
    shared = _bounds.upper_bounds
    monkeypatch.setattr(_bounds, "upper_bounds", lambda test, s, level: shared(test, s, 50 * level))
    assert share_with_a_false_bound(kind, 20) > binom.isf(0.01, 20, 0.2)


def test_the_default_grid_reads_only_rows_that_the_bounds_do_not(monkeypatch):
    is_reserved = np.arange(3000) % 10 == 0
    monkeypatch.setattr(_bounds, "_reserve", lambda sample: is_reserved)
    risks = [Precision("best"), Recall(0.7)]
    results = fit(risks).results_
    other = np.where(is_reserved, SCORES, SCORES**2), np.where(is_reserved, Y, SCORES > 0.5)
    again = LTTCalibrator("precomputed", risks).fit(*other).results_
    np.testing.assert_array_equal(results["param_threshold"], again["param_threshold"])
    flagged = SCORES[~is_reserved, None] >= results["param_threshold"]
    np.testing.assert_array_equal(results["precision_count"], flagged.sum(axis=0))


def test_the_best_bound_is_chosen_and_is_near_the_truth():
    fitted = fit([Precision("best"), Recall(0.7)])
    precision, recall = fitted.certificate_.claims
    results = fitted.results_
    assert precision.target == results["precision_bound"][results["certified"]].max()
    assert 0.8 < precision.target < 0.87 and recall.target == 0.7
    assert "only an estimate" in fitted.summary()
    assert precision.statement in fitted.certificate_.to_html()
    by_recall = fit([Precision("best"), Recall(0.7)], objective="recall")
    assert by_recall.best_lambda_["threshold"] < fitted.best_lambda_["threshold"]


def test_choose_moves_the_claims_and_the_monitor_watches_them():
    fitted = pickle.loads(pickle.dumps(fit(BOTH)))
    results = fitted.results_
    assert 15 <= len(results["certified"]) <= 35
    row = np.flatnonzero(results["precision_bound"] >= 0.8)[0]
    fitted.choose({"threshold": results["param_threshold"][row]})
    bounds = [results["precision_bound"][row], results["recall_bound"][row]]
    assert [claim.target for claim in fitted.certificate_.claims] == bounds
    assert [each.target for each in fitted.constraints_] == pytest.approx(bounds)
    monitor = RiskMonitor(fitted).update(SCORES, Y)
    assert monitor.results["target"] == pytest.approx(bounds)
    assert not monitor.alarm
    saved = Certificate.from_json(fitted.certificate_.to_json())
    assert RiskMonitor(saved).results["target"] == pytest.approx(bounds)
    assert RiskMonitor(fitted).update(SCORES, Y[::-1]).alarm
    assert 0.8 < fitted.score(SCORES, Y) < 0.9


def test_a_setting_with_no_counted_row_is_not_certified():
    results = fit(Precision("best"), lambda_grid=[0.5, 2]).results_
    assert results["certified"].tolist() == [True, False]
    assert np.isnan(results["precision_bound"][1])
    with pytest.warns(NotCertifiedWarning, match="no flagged rows for precision"):
        fit(Precision("best"), lambda_grid=[2])


@pytest.mark.parametrize("separate", [False, True])
def test_each_segment_has_its_own_bound(separate):
    options = {"by": "region", "separate": separate}
    risks = [PerGroup(Precision("best"), **options), PerGroup(Recall(0.7), **options)]
    fitted = fit(risks, {"region": REGION})
    bounds = [claim.target for claim in fitted.certificate_.claims if claim.metric == "precision"]
    assert len(set(bounds)) == 3 and 0.7 < min(bounds) < max(bounds) < 0.88
    watched = RiskMonitor(fitted).update(SCORES, Y, region=REGION).results["target"]
    assert watched == pytest.approx([*bounds, 0.7, 0.7, 0.7])
    assert RiskMonitor(fitted.certificate_).results["target"] == pytest.approx(watched)


def test_one_segment_may_be_open():
    risk = PerGroup(Precision(0.8), by="region", separate=True, targets={"west": "best"})
    fitted = fit(risk, {"region": REGION})
    north, _, west = fitted.certificate_.claims
    assert north.target == 0.8 and west.target == np.nanmax(fitted.results_["precision_bound"])


def test_other_rules_and_tasks():
    band = fit([Accuracy("best"), AbstentionRate(0.3)], rule=AbstentionBand())
    assert 0.8 < band.certificate_.claims[0].target < 0.9
    rng = np.random.default_rng(1)
    spread = rng.random(3000)
    X, y = np.column_stack([SCORES, spread]), SCORES + spread * rng.normal(size=3000)
    for risks, options in [
        ([MeanAbsoluteError("best", max_loss=2), AbstentionRate(0.5)], {}),
        ([MeanAbsoluteError("best"), AbstentionRate(0.5)], {"p_value": [CentralLimit(), None]}),
    ]:
        gate = LTTCalibrator("precomputed", risks, random_state=0, **options).fit(X, y)
        assert 0.2 < gate.certificate_.claims[0].target < 0.3  # The truth is 0.2 at best.
    intervals = LTTCalibrator("precomputed", Coverage("best"), random_state=0).fit(SCORES, y)
    assert intervals.certificate_.claims[0].target > 0.99
    sets = LTTCalibrator("precomputed", FalseDiscoveryRate("best"), random_state=0)
    assert sets.fit(SCORES.reshape(-1, 3), Y.reshape(-1, 3)).certificate_.claims[0].target < 0.05


def test_lists_and_cascades():
    scores, relevant = list(SCORES.reshape(-1, 5)), list(Y.reshape(-1, 5))
    scores[0], relevant[0] = scores[0][:2], relevant[0][:2]
    top = LTTCalibrator("precomputed", HitRate("best"), rule=TopK(), random_state=0)
    assert top.fit(scores, relevant).results_["param_k"].dtype.kind == "i"
    assert top.certificate_.claims[0].target > 0.98
    claims = LTTCalibrator("precomputed", [NoFalseItems("best"), Recall(0.5)], random_state=0)
    assert 0.6 < claims.fit(scores, relevant).certificate_.claims[0].target < 0.95
    cascade = Cascade(costs=[1, 10])
    cheap = LTTCalibrator("precomputed", Agreement("best"), rule=cascade, lambda_grid=[0.9])
    claim = cheap.fit(np.column_stack([SCORES, 0.1 + 0.8 * Y])).certificate_.claims[0]
    agrees = (np.abs(SCORES - 0.5) < 0.4) | ((SCORES > 0.5) == Y)
    assert claim.target == pytest.approx(clopper_pearson(agrees, 0.1), abs=1e-6)


def test_there_is_no_bound_where_a_sampled_group_is_over_the_cap():
    params = {"groups": np.where(np.abs(SCORES - 0.6) < 0.05, -1, np.arange(3000))}
    options = {"sampling_rate": {0: 0.5}, "max_rows_per_group": 2}
    results = fit(Precision("best"), params, lambda_grid=[0.5, 0.7], **options).results_
    assert np.isnan(results["precision_bound"]).tolist() == [True, False]
    assert results["certified"].tolist() == [False, True]
    with pytest.warns(NotCertifiedWarning, match="max_rows_per_group"):
        fit(Precision("best"), params, lambda_grid=[0.5], **options)


@pytest.mark.parametrize("n_rows", [2, 3, 12, 25])
def test_a_few_rows(n_rows):
    X, y = np.resize([0.9, 0.9, 0.1], n_rows + 1), np.resize([1, 1, 0], n_rows + 1)
    fitted = LTTCalibrator("precomputed", BOTH, random_state=0).fit(X, y)
    assert 0 < fitted.certificate_.claims[0].target < 0.9


def test_searches_keep_the_guarantee():
    calibrator = LTTCalibrator("precomputed", Precision("best"), lambda_grid=[0.5])
    grid = {"lambda_grid": [[0.5], [0.9]]}
    best = GridSearchCV(calibrator, grid, cv=2).fit(SCORES, Y).best_estimator_
    expected = clopper_pearson(Y[SCORES >= 0.9], 0.1 / 2)
    assert best.certificate_.claims[0].target == pytest.approx(expected, abs=1e-6)
    search = LTTCalibratorCV(calibrator, grid, cv=2, random_state=0).fit(SCORES, Y)
    rows = search.calibration_indices_
    expected = clopper_pearson(Y[rows][SCORES[rows] >= 0.9], 0.1)
    assert search.certificate_.claims[0].target == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    "call",
    [
        lambda: fit(Recall("best"), delta=None),
        lambda: LTTCalibrator("precomputed", Recall("best")).partial_fit(SCORES, Y),
        lambda: ActiveCalibrator("precomputed", Precision("best"), budget=100).start(SCORES),
        lambda: IICOSSelector("precomputed", risk=Precision("best")).fit(SCORES, Y),
        lambda: IICOSSelector("precomputed", risk=Precision("best"), delta=0.1).fit(SCORES, Y),
        lambda: required_sample_size(Recall("best")),
        lambda: cross_validate_risk(LTTCalibrator("precomputed", BOTH), SCORES, Y),
    ],
)
def test_what_needs_a_number_refuses(call):
    with pytest.raises(ValueError, match='does not support a target of "best"'):
        call()


def test_bad_settings():
    with pytest.raises(TypeError, match='a number or "best"'):
        fit(Precision("Best"))
    with pytest.raises(ValueError, match="all are"):
        fit(BOTH, procedure=Holm())
    with pytest.raises(ValueError, match="falls as the target loosens"):
        fit(BOTH, p_value=Betting())
    with pytest.raises(ValueError, match="falls as the target loosens"):
        fit(BOTH, {"groups": np.arange(3000) // 2}, p_value=HoeffdingBentkus())


@pytest.mark.parametrize("separate", [False, True])
@pytest.mark.parametrize("params", [{}, {"groups": np.arange(3000)}], ids=["rows", "groups"])
def test_only_gives_the_other_segments_no_share(separate, params):
    risk = PerGroup(Precision("best"), by="region", only=["south"], separate=separate)
    fitted = fit(risk, {"region": REGION, **params}, lambda_grid=[0.5])
    south = REGION == "south"
    alone = LTTCalibrator("precomputed", Precision("best"), lambda_grid=[0.5])
    alone.fit(SCORES[south], Y[south], **{name: each[south] for name, each in params.items()})
    (claim,) = fitted.certificate_.claims
    assert (claim.group, claim.target) == ("region 'south'", alone.certificate_.claims[0].target)
    assert "Only the segments that the claims name" in fitted.summary()
    for source in fitted, fitted.certificate_:
        monitor = RiskMonitor(source).update(SCORES, Y, region=REGION, **params)
        assert monitor.results["count"].tolist() == [claim.count]


def test_only_with_a_fixed_target():
    risk = PerGroup(Recall(0.8), by="region", only=["north", "south"])
    in_batches = LTTCalibrator("precomputed", risk, random_state=0)
    for rows in np.split(np.arange(3000), 3):
        in_batches.partial_fit(SCORES[rows], Y[rows], region=REGION[rows])
    for fitted in fit(risk, {"region": REGION}), in_batches:
        assert [c.name for c in fitted.certificate_.claims] == ["recall[north]", "recall[south]"]
        assert fitted.certified_ and fitted.predict(SCORES, region=REGION).any()


def test_a_named_segment_that_is_absent_fails():
    options = {"by": "region", "only": ["north", "east"]}
    for target in 0.8, "best":
        with pytest.warns(NotCertifiedWarning, match="region 'east'"):
            assert not fit(PerGroup(Recall(target), **options), {"region": REGION}).certified_
    with pytest.raises(ValueError, match=r"only names \['east'\]"):
        fit(PerGroup(Recall(0.8), separate=True, **options), {"region": REGION})
    with pytest.raises(TypeError, match="non-empty list"):
        fit(PerGroup(Recall(0.8), by="region", only="north"), {"region": REGION})


def test_repr_shows_the_target():
    assert repr(Precision(0.9)) == "Precision(at_least=0.9)"
    assert repr(PerGroup(Recall(), by="a")) == "PerGroup(by='a', risk=Recall(at_least=0.9))"
    assert repr(FalsePositiveRate()) == "FalsePositiveRate(alpha=0.1)"


def test_the_bound_under_a_band_is_near_a_target_that_can_be_certified():
    fixed = [NegativePredictiveValue(0.85), AbstentionRate(0.3)]
    assert fit([Precision(0.85), *fixed]).certified_
    calibrators = [
        LTTCalibrator("precomputed", [Precision("best"), *fixed], random_state=seed)
        for seed in range(4)
    ]
    assert min(each.fit(SCORES, Y).certificate_.claims[0].target for each in calibrators) > 0.78


def test_a_monitor_finds_the_bounds_of_a_second_function_for_segments():
    risks = [
        PerGroup(Recall(0.7), by=lambda X: X > -1),
        PerGroup(Precision("best"), by=lambda X: (X * 1e6).astype(int) % 2),
    ]
    certificate = fit(risks).certificate_
    monitor = RiskMonitor(Certificate.from_json(certificate.to_json()))
    assert monitor.results["target"] == pytest.approx([each.target for each in certificate.claims])


def test_separate_segments_with_a_bound_and_a_fixed_target_name_both_methods():
    risk = PerGroup(Precision("best"), by="region", separate=True, targets={"north": 0.8})
    summary = fit(risk, {"region": REGION}).summary()
    assert "UniformBand or Bonferroni bounds" in summary
    assert "for the best bound or recall in each segment" in summary
