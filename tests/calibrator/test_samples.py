"""Groups, sampling weights, class rates and amounts, against scikit-learn's weighted metrics."""

import tracemalloc
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import binom
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_validate

from ltt_sklearn import Certificate, IICOSSelector, LTTCalibrator, risks
from ltt_sklearn.model_selection import LTTCalibratorCV, cross_validate_risk, make_scorers
from ltt_sklearn.p_values import Binomial, CentralLimit, PValue
from ltt_sklearn.plotting import RiskCurveDisplay
from ltt_sklearn.procedures import Holm, Ladder, UniformBand
from ltt_sklearn.risks import F1, Coverage, FBeta, PerGroup, Precision, Recall
from tests.helpers import (
    assert_same_results,
    binary_table,
    calibrate,
    calibrated_scores,
    class_scores,
    noisy_predictions,
)
from tests.validity.samples import SAMPLES
from tests.validity.simulation import allowance

RNG = np.random.default_rng(1)
SCORES, Y = calibrated_scores(1500)
GROUPS, AMOUNTS = RNG.integers(600, size=1500), RNG.lognormal(size=1500)
WEIGHTS, REGIONS = RNG.uniform(1, 2, 1500), RNG.integers(2, size=1500)
GROUP_WEIGHTS = 1 + GROUPS % 2
FEW = {"lambda_grid": [0.8, 0.5, 0.3], "procedure": Holm()}
# The settings, the arguments of fit, and what each row weighs before its group is scaled.
DESIGNS = {
    "plain": ({}, {}, 1),
    "groups": ({"max_rows_per_group": 1}, {"groups": GROUPS}, 1),
    "capped groups": ({"max_rows_per_group": 2}, {"groups": GROUPS}, 1),
    "weights": ({"max_sample_weight": 2}, {"sample_weight": WEIGHTS}, WEIGHTS),
    "rate": ({"sampling_rate": {0: 0.5}}, {}, 2 - Y),
    "weighted groups": (
        {"max_sample_weight": 2, "max_rows_per_group": 1},
        {"groups": GROUPS, "group_weight": GROUP_WEIGHTS},
        GROUP_WEIGHTS,
    ),
    "all at once": (
        {"max_sample_weight": 2, "sampling_rate": {1: 0.5}, "max_rows_per_group": 12},
        {"groups": GROUPS, "sample_weight": WEIGHTS},
        WEIGHTS * (1 + Y),
    ),
}


def row_weights(design, counted):
    settings, params, weights = DESIGNS[design]
    if "groups" not in params:
        return weights * counted
    cap = settings.get("max_rows_per_group", 1)
    return weights * counted * cap / np.maximum(np.bincount(GROUPS, counted), cap)[GROUPS]


def is_false(y, decision):
    return y == 0


def is_flagged(y, decision):
    return decision == 1


def f_score(beta, y, flags, weights):
    return (1 + beta**2) * weights @ (y * flags) / (weights @ (beta**2 * y + flags))


def mean_of(values):
    return lambda y, flags, weights: np.average(values(y, flags), weights=weights)


# The risk, its rows that count, and its metric on weighted rows.
RISKS = {
    "precision": (Precision(0.7), lambda y, f: f, mean_of(lambda y, f: y)),
    "recall": (Recall(0.5), lambda y, f: y, mean_of(lambda y, f: f)),
    "negative_predictive_value": (
        risks.NegativePredictiveValue(0.7),
        lambda y, f: ~f,
        mean_of(lambda y, f: 1 - y),
    ),
    "false_positive_rate": (risks.FalsePositiveRate(), lambda y, f: 1 - y, mean_of(lambda y, f: f)),
    "f1": (F1(0.7), np.logical_or, partial(f_score, 1)),
    "f_beta": (FBeta(0.7, 2), np.logical_or, partial(f_score, 2)),
    "misclassification_cost": (
        risks.MisclassificationCost(1, false_positive=1, false_negative=4),
        lambda y, f: y >= 0,
        mean_of(lambda y, f: f * (1 - y) + 4 * y * ~f),
    ),
    "is_false": (
        risks.make_risk(is_false, 0.3, binary=True, where=is_flagged),
        lambda y, f: f,
        mean_of(lambda y, f: 1 - y),
    ),
}


def by_hand(name, design, threshold, times=1, among=True):
    _, counts, metric = RISKS[name]
    flags = threshold <= SCORES
    return metric(Y, flags, row_weights(design, counts(Y, flags) * among) * times)


def fit(risk, design, metadata=None, **options):
    settings, params, _ = DESIGNS[design]
    return calibrate(SCORES, Y, risk, params | (metadata or {}), **FEW | settings | options)


@pytest.mark.parametrize("design", DESIGNS)
def test_every_estimate_in_a_list_and_the_objective(design):
    results = fit([each[0] for each in RISKS.values()], design, objective="f1").results_
    for name in RISKS:
        expected = [by_hand(name, design, t) for t in FEW["lambda_grid"]]
        assert_allclose(results[f"{name}_estimate"], expected, err_msg=name)
    assert_allclose(results["objective"], results["f1_estimate"])


@pytest.mark.parametrize("design", DESIGNS)
def test_amounts_are_capped_in_each_region(design):
    risk = PerGroup(Recall(0.5, weight="amount", max_weight=3), "region")
    results = fit(risk, design, {"amount": AMOUNTS, "region": REGIONS}).results_
    for region in (0, 1):
        expected = by_hand("recall", design, 0.5, AMOUNTS.clip(max=3), region == REGIONS)
        assert results[f"recall[{region}]_estimate"][1] == pytest.approx(expected)


@pytest.mark.parametrize("design", DESIGNS)
def test_scorers_and_the_certificate(design):
    fitted, params = fit(Precision(0.7), design), DESIGNS[design][1]
    threshold, scorers = fitted.best_lambda_["threshold"], make_scorers(fitted)
    for key, name in [("precision", "precision"), ("objective", "recall")]:
        found = scorers[key](fitted, SCORES, Y, **params)
        assert found == pytest.approx(by_hand(name, design, threshold))
    loaded = Certificate.from_json(fitted.certificate_.to_json())
    assert loaded == fitted.certificate_
    assert_array_equal(loaded.predict(SCORES), fitted.predict(SCORES))
    for word, text in [("groups", "groups are independent"), ("_weight", "more than 2.")]:
        assert (text in loaded.summary()) == any(word in name for name in params)


def test_a_weighted_function_as_objective():
    found = fit(Precision(0.7), "all at once", objective=metrics.f1_score).results_["objective"]
    assert found[1] == pytest.approx(by_hand("f1", "all at once", 0.5))


def test_the_summary_gives_the_estimate_by_row():
    fitted = fit(Precision(0.7), "groups")
    plain = metrics.precision_score(Y, fitted.predict(SCORES))
    assert f"pooled over all rows with no cap, {plain:.4g}" in fitted.summary()


def test_a_users_p_value_gets_one_loss_a_group():
    seen = []

    class Reads(PValue):
        def compute(self, summary, alpha, delta):
            seen.append(np.sort(summary.losses(1)))
            return np.ones(3)

    fit(Precision(0.7), "capped groups", p_value=Reads())
    weights = row_weights("capped groups", SCORES >= 0.5)
    errors, mass = np.bincount(GROUPS, weights * (1 - Y)), np.bincount(GROUPS, weights)
    assert_allclose(seen[0], np.sort(0.3 + (errors - 0.3 * mass)[mass > 0] / 2), atol=1e-12)


def test_sampling_rate_is_the_exact_band_at_the_shifted_level():
    ours = calibrate(SCORES, Y, Precision(0.7), sampling_rate={0: 0.25})
    shifted = calibrate(SCORES, Y, Precision(1 - 0.3 / (0.3 + 4 * 0.7)))
    assert isinstance(ours.procedure_, UniformBand) and ours.certified_
    assert ours.certified_lambdas_ == shifted.certified_lambdas_
    assert ours.best_lambda_ == shifted.best_lambda_


def test_sampling_rate_leaves_recall_as_it_is():
    plain, sampled = (fit(Recall(0.5), design).results_ for design in ("plain", "rate"))
    assert_array_equal(plain["p_value"], sampled["p_value"])


def test_f1_has_the_exact_test_of_the_jaccard_index():
    flags, results = SCORES >= 0.8, fit(F1(0.7), "plain").results_
    expected = binom.cdf(np.sum(flags != Y), np.sum(flags | Y), 1 - 0.7 / (2 - 0.7))
    assert results["p_value"][0] == pytest.approx(expected)
    assert results["f1_estimate"][0] == pytest.approx(metrics.f1_score(Y, flags))
    found = fit(FBeta(0.7, 0.5), "plain").results_["f_beta_estimate"][0]
    assert found == pytest.approx(metrics.fbeta_score(Y, flags, beta=0.5))


def test_the_scale_of_the_weights_and_the_names_of_the_groups_do_not_matter():
    first = fit(Precision(0.7), "weighted groups")
    params = {
        "groups": pd.Series([f"c{g:03}" for g in GROUPS], index=np.arange(1500)[::-1]),
        "group_weight": (GROUP_WEIGHTS / 1024).tolist(),
    }
    second = calibrate(SCORES, Y, Precision(0.7), params, max_sample_weight=2 / 1024, **FEW)
    assert_same_results(first, second)


def test_class_rates_among_many_classes():
    scores, y = class_scores()
    results = calibrate(scores, y, Coverage(), sampling_rate={2: 0.2}, **FEW).results_
    weights = np.where(y == 2, 5, 1)
    covered = np.average(scores[np.arange(len(y)), y] >= 0.5, weights=weights)
    size = np.average((scores >= 0.5).sum(axis=1), weights=weights)
    assert_allclose([results["coverage_estimate"][1], -results["objective"][1]], [covered, size])


@pytest.mark.parametrize("design", ["groups", "weights"])
def test_an_infinite_width_leaves_the_other_widths_alone(design):
    (settings, params, _), (X, y) = DESIGNS[design], noisy_predictions()
    fitted = calibrate(X, y, Coverage(), params, lambda_grid=[np.inf, 3, 2], **settings)
    spread = np.average(X[:, 1], weights=row_weights(design, np.ones(1500)))
    assert_allclose(fitted.results_["objective"], [-np.inf, -6 * spread, -4 * spread])


@pytest.mark.parametrize("design", ["plain", "groups"])
def test_no_threshold_selects_a_score_of_minus_infinity(design):
    scores = np.where(np.arange(1500) % 10, SCORES, -np.inf)
    fitted = calibrate(scores, Y, Recall(0.8), DESIGNS[design][1], lambda_grid=[-np.inf])
    expected = np.average(scores > -np.inf, weights=row_weights(design, Y))
    assert fitted.results_["recall_estimate"][0] == pytest.approx(expected)
    for predict in (fitted.predict, fitted.certificate_.predict):
        assert predict(np.array([-np.inf, -1e300])).tolist() == [0, 1]


def with_one(value):
    return np.append(value, WEIGHTS[1:])


BOUND = {"max_sample_weight": 2}
BY_AMOUNT = {"risk": Recall(weight="amount", max_weight=2)}
BEFORE_THE_MODEL = [
    (BOUND, {"sample_weight": with_one(-1)}, "negative in 1 rows. Give"),
    (BOUND, {"sample_weight": with_one(np.nan)}, "NaN.*Fix those rows"),
    (BOUND, {"sample_weight": with_one(3)}, "reaches 3, above max_sample_weight=2. Set"),
    ({}, {"sample_weight": WEIGHTS}, "needs max_sample_weight: the largest"),
    (BOUND, {}, "got no weights. Pass"),
    ({"max_sample_weight": np.inf}, {"sample_weight": WEIGHTS}, "max_sample_weight must"),
    ({"max_rows_per_group": 5}, {}, "got no groups. Pass"),
    ({"max_rows_per_group": 0}, {"groups": GROUPS}, "max_rows_per_group must"),
    (
        BOUND,
        {"groups": GROUPS, "sample_weight": WEIGHTS},
        "set max_rows_per_group to the most rows",
    ),
    ({"sampling_rate": {0: 0.5}}, {"groups": GROUPS}, "set max_rows_per_group to the most rows"),
    ({"sampling_rate": {0: 10}}, {}, "at most 1; got 10. If one in ten"),
    ({"sampling_rate": {0: 0}}, {}, "above 0 and at most 1; got 0"),
    ({"sampling_rate": 0.1}, {}, "must be a dict"),
    ({}, {"groups": with_one(np.nan)}, "groups is missing"),
]


@pytest.mark.parametrize(
    ("settings", "params", "message"),
    [
        *BEFORE_THE_MODEL,
        ({"sampling_rate": {"ok": 0.1}}, {}, r"names \['ok'\], and the classes are \[0, 1\]. Use"),
        ({"risk": Recall(weight="amount")}, {"amount": AMOUNTS}, "needs max_weight"),
        ({"risk": Recall(weight=AMOUNTS, max_weight=2)}, {}, "use weight='amount'"),
        ({"risk": Recall(weight=lambda X: X / X.max(), max_weight=2)}, {}, "that row alone"),
        (BY_AMOUNT, {}, "needs 'amount'"),
        (BY_AMOUNT, {"amount": with_one(-1)}, "amount is negative"),
        (BY_AMOUNT, {"amount": with_one(np.nan)}, "NaN"),
        ({"p_value": Binomial()}, {"groups": GROUPS}, "with groups. Leave p_value=None"),
        ({"procedure": UniformBand()}, {"groups": GROUPS}, "with groups. Leave procedure=None"),
        ({"objective": is_false}, {"groups": GROUPS}, "must take sample_weight"),
        ({"risk": FBeta(0.8, 0)}, {}, "beta"),
        ({"risk": risks.MisclassificationCost(0.5, 0, 0)}, {}, "both 0"),
        ({"risk": risks.MisclassificationCost(0.5, -1, 2)}, {}, "false_positive"),
    ],
)
def test_errors_give_the_fix(settings, params, message):
    with pytest.raises((ValueError, TypeError), match=message):
        LTTCalibrator("precomputed", random_state=0, **settings).fit(SCORES, Y, **params)


@pytest.mark.parametrize(("settings", "params", "message"), BEFORE_THE_MODEL)
def test_a_search_raises_them_before_any_fit(settings, params, message):
    search = LTTCalibratorCV(
        LTTCalibrator("precomputed", random_state=0, **settings),
        {"procedure": [None]},
        random_state=0,
    )
    with pytest.raises((ValueError, TypeError), match=f"^[^\n]*{message}"):
        search.fit(SCORES, Y, **params)


def test_cv_tests_the_held_out_groups_and_passes_arguments_to_the_model():
    (X, y), (settings, params, _) = binary_table(), DESIGNS["weighted groups"]
    train, test = np.flatnonzero(GROUPS < 200), np.flatnonzero(GROUPS >= 200)
    ours = LTTCalibrator(
        LogisticRegression(), Recall(0.7), cv=[(train, test)], random_state=0, **settings, **FEW
    )
    ours.fit(X, y, **params, estimator__sample_weight=AMOUNTS)
    model = LogisticRegression().fit(X[train], y[train], AMOUNTS[train])
    held_out = {name: values[test] for name, values in params.items()}
    by_parts = calibrate(X[test], y[test], Recall(0.7), held_out, model, **settings, **FEW)
    assert_same_results(ours, by_parts)
    with pytest.raises(ValueError, match="one group on both sides"):
        ours.set_params(cv=[(test[::2], test[1::2])]).fit(X, y, **params)


def test_a_search_certifies_on_whole_groups_that_it_never_saw():
    settings, params, _ = DESIGNS["weighted groups"]
    calibrator = LTTCalibrator("precomputed", Precision(0.7), random_state=0, **settings, **FEW)
    search = LTTCalibratorCV(calibrator, {"lambda_grid": [[0.9], [0.5]]}, cv=2, random_state=0)
    rows = search.fit(SCORES, Y, **params).calibration_indices_
    assert not set(GROUPS[rows]) & set(GROUPS[search.search_indices_])
    held_out = {name: values[rows] for name, values in params.items()}
    calibrator.set_params(lambda_grid=[0.5]).fit(SCORES[rows], Y[rows], **held_out)
    assert_same_results(search, calibrator)


def test_cross_validation_fits_and_measures_by_groups_and_weights():
    settings, params, _ = DESIGNS["weighted groups"]
    calibrator = LTTCalibrator(
        "precomputed", Precision(0.6), lambda_grid=[0.5], random_state=0, **settings
    )
    splits = list(GroupKFold(2).split(SCORES, Y, GROUPS))
    among = [np.isin(np.arange(1500), test) for _, test in splits]
    expected = [by_hand("precision", "weighted groups", 0.5, among=rows) for rows in among]
    report = cross_validate_risk(calibrator, SCORES, Y, cv=splits, params=params, random_state=0)
    assert_allclose(report.results["precision_estimate"], expected)
    with sklearn.config_context(enable_metadata_routing=True):
        scoring = make_scorers(calibrator)
        scores = cross_validate(calibrator, SCORES, Y, cv=splits, params=params, scoring=scoring)
    assert_allclose(scores["test_precision"], expected)


def test_the_curve_has_the_estimate_by_group_and_no_bound():
    plt = pytest.importorskip("matplotlib.pyplot")
    display = RiskCurveDisplay.from_estimator(fit(Precision(0.7), "groups"))
    plt.close(display.figure_)
    assert display.estimates[0, 1] == pytest.approx(by_hand("precision", "groups", 0.5))
    assert display.bounds is None or np.isnan(display.bounds).all()


def test_no_matrix_of_groups_by_settings_is_held():
    (scores, y), groups = calibrated_scores(20_000), np.arange(20_000) // 4
    tracemalloc.start()
    fitted = calibrate(scores, y, Precision(0.8), {"groups": groups})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5000 * len(fitted.results_["certified"]) * 8 / 2


@pytest.mark.parametrize(
    "name",
    [
        "Whole groups wrong, sorted by label",
        "The largest groups wrong, every row counted",
        "The heaviest rows wrong",
        "One negative in ten kept",
    ],
)
@pytest.mark.slow
def test_false_certificates_stay_within_delta_only_with_the_correction(name):
    """A small grid keeps this quick; benchmarks.validity runs the default one at length."""
    problem, runs = SAMPLES[name], 40
    problem = replace(problem, settings={**problem.settings, "lambda_grid": [0.8, 0.5, 0.3, 0]})
    assert problem.false_share(runs) <= allowance(runs)
    assert problem.false_share(runs // 4, naive=True) > allowance(runs)


def test_a_selector_refuses_weights_and_groups():
    X, y = binary_table(300)
    selector = IICOSSelector(LogisticRegression().fit(X, y))
    for name in ("sample_weight", "groups"):
        with pytest.raises((ValueError, TypeError), match=name):
            selector.fit(X, y, **{name: np.ones(300)})
    with pytest.raises((ValueError, TypeError), match="weight"):
        selector.set_params(risk=Precision(0.8, weight=first_column, max_weight=2)).fit(X, y)


def first_column(X):
    return np.abs(X[:, 0])


@pytest.mark.parametrize("separate", [False, True])
@pytest.mark.parametrize("delta", [0.1, None])
def test_a_class_rate_changes_nothing_inside_that_class(separate, delta):
    scores, risk = np.c_[1 - SCORES, SCORES], PerGroup(Coverage(0.9), by="y", separate=separate)
    plain, sampled = (
        calibrate(scores, Y, risk, delta=delta, sampling_rate=rate) for rate in (None, {0: 0.01})
    )
    assert sampled.certified_
    assert_array_equal(sampled.results_["certified"], plain.results_["certified"])


def test_sample_weight_cannot_be_an_amount():
    risk = Recall(0.5, weight="sample_weight", max_weight=2)
    with pytest.raises(ValueError, match="cannot be"):
        calibrate(SCORES, Y, risk, {"sample_weight": WEIGHTS}, max_sample_weight=2)


def sampled_customers():
    """Return customers with 2 positives and 20 kept negatives, nearly all of which score lower."""
    rng = np.random.default_rng(0)
    y = np.tile(np.arange(22) < 2, 600).astype(int)
    return rng.normal(size=len(y)) + 4.5 * y, y, np.arange(len(y)) // 22


def fit_sampled(risk, cap, **settings):
    scores, y, groups = sampled_customers()
    settings = {"sampling_rate": {0: 0.1}, "max_rows_per_group": cap, "random_state": 0} | settings
    return LTTCalibrator("precomputed", risk, **settings).fit(scores, y, groups=groups)


def test_the_cap_on_sampled_groups_is_about_the_rows_that_count():
    scores, _, groups = sampled_customers()
    fitted = fit_sampled(Precision(0.2), 4)
    results = fitted.results_
    most = np.array([np.bincount(groups, scores >= t).max() for t in results["param_threshold"]])
    passes = results["p_value"] < 1e-6
    assert (passes & (most > 4)).any()
    assert not results["certified"][most > 4].any()
    assert results["certified"][passes & (most == 4)].all()
    assert (passes & (most == 4)).any()
    assert "each group counted for at most 4 sampled rows" in fitted.summary()
    assert "over all rows pooled" in fitted.certificate_.assumptions[-1]


@pytest.mark.filterwarnings("ignore:Nothing was certified")
@pytest.mark.parametrize(
    ("cap", "grid", "cause"),
    [(1, [3.5], "rows that count, above max_rows_per_group=1"), (5000, None, "no model a chance")],
)
def test_a_cap_that_fails_the_fit_is_named(cap, grid, cause):
    fitted = fit_sampled(Precision(0.5), cap, lambda_grid=grid)
    assert not fitted.certified_
    assert cause in " ".join(fitted.certificate_.diagnosis[:2])


def test_groups_are_scaled_down_if_every_row_that_can_count_was_kept():
    scores, y, groups = sampled_customers()
    fitted = fit_sampled(Recall(0.9), 1)
    whole = LTTCalibrator("precomputed", Recall(0.9)).fit(scores, y, groups=groups)
    assert fitted.best_lambda_ == whole.best_lambda_
    assert fitted.certificate_.claims[0].statement.endswith("in the average group")
    for settings in ({}, {"delta": None}):
        with pytest.raises(ValueError, match="A group has 2 rows that count"):
            fit_sampled(Recall(0.9), 1, sampling_rate={1: 0.5}, **settings)


def test_a_loose_cap_costs_the_central_limit_test_nothing():
    default = fit_sampled(Precision(0.8), 600, p_value=CentralLimit())
    assert default.certified_
    assert isinstance(default.procedure_, Holm)
    ladder = fit_sampled(Precision(0.8), 600, p_value=CentralLimit(), procedure=Ladder())
    assert ladder.best_lambda_["threshold"] <= default.best_lambda_["threshold"]
