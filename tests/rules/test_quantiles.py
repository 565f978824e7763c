import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.base import clone, is_regressor
from sklearn.ensemble import GradientBoostingRegressor

from ltt_sklearn import Certificate, FunctionRegressor, LTTCalibrator
from ltt_sklearn.exceptions import NotCertifiedWarning
from ltt_sklearn.risks import Coverage
from ltt_sklearn.rules import QuantileInterval
from tests.helpers import assert_same_results, calibrate


def quantiles(n_rows=500, reach=1.0):
    rng = np.random.default_rng(0)
    centre, noise = rng.normal(size=n_rows), rng.uniform(0.1, 2, n_rows)
    ends = np.column_stack([centre - reach * noise, centre + reach * noise])
    return ends, centre + noise * rng.normal(size=n_rows)


def fit(X, y, data=None, model="precomputed", **options):
    return calibrate(X, y, Coverage(0.9), data, model, rule=QuantileInterval(), **options)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 999))
def test_the_sweep_equals_brute_force_on_crossed_and_tied_quantiles(seed):
    *ends, y = np.random.default_rng(seed).integers(-3, 4, (3, 30)) / 10
    grid = [np.inf, 0.3, 0.1, 0.05, 0, -0.05, -0.1, -0.5, -np.inf]
    found = fit(np.transpose(ends), y, lambda_grid=grid).results_
    low, high = np.sort(ends, axis=0)
    for j, margin in enumerate(grid):
        middle = low / 2 + high / 2
        covered = ((low - margin <= y) & (y <= high + margin)) | (y == middle)
        assert found["coverage_estimate"][j] == pytest.approx(covered.mean())
        assert -found["objective"][j] == pytest.approx((high - low + 2 * margin).clip(0).mean())


@pytest.mark.parametrize("reach", [1, 3])
def test_the_margin_is_the_order_statistic_of_the_binomial_test(reach):
    X, y = quantiles(reach=reach)
    needed = np.sort(np.maximum(X[:, 0] - y, y - X[:, 1]))[::-1]
    misses = np.flatnonzero(stats.binom.cdf(np.arange(500), 500, 0.1) <= 0.1)[-1]
    margin = fit(X, y).best_lambda_["margin"]
    assert needed[misses] <= margin < needed[misses - 1]
    assert (margin < 0) == (reach == 3)


def test_crossed_quantiles_are_swapped_and_the_certificate_agrees():
    X, y = quantiles(reach=3)
    crossed = np.where(np.arange(500)[:, None] % 2, X, X[:, ::-1])
    ranges = fit(crossed, y, model=FunctionRegressor())
    assert_same_results(ranges, fit(X, y))
    bounds = ranges.predict_interval(crossed)
    assert (np.diff(bounds) >= 0).all() and (np.diff(bounds) == 0).any()
    assert ranges.predict(crossed) == pytest.approx(X.mean(axis=1))
    certificate = Certificate.from_json(ranges.certificate_.to_json())
    for outputs in (crossed, tuple(crossed.T)):
        assert np.array_equal(certificate.predict_interval(outputs), bounds)
        assert np.array_equal(certificate.predict(outputs), ranges.predict(crossed))
    with pytest.raises(ValueError, match="a low and a high quantile"):
        certificate.predict(y)


def test_a_pair_of_models_is_copied_cloned_pickled_and_trained():
    X, y = quantiles()
    pair = [
        GradientBoostingRegressor(loss="quantile", alpha=alpha, n_estimators=3, random_state=0)
        for alpha in (0.05, 0.95)
    ]
    assert fit(X, y, model=pair, cv=0.5).certified_ and not hasattr(pair[0], "estimators_")
    pair = tuple(model.fit(X[:100], y[:100]) for model in pair)
    ranges = fit(X[100:], y[100:], model=pair, batch_size=150)
    assert is_regressor(ranges) and ranges.n_features_in_ == 2
    assert_same_results(ranges, fit(np.transpose([m.predict(X[100:]) for m in pair]), y[100:]))
    assert_same_results(ranges, clone(ranges).fit(X[100:], y[100:]))
    bounds = ranges.predict_interval(X)
    pair[0].fit(X, -y)
    assert np.array_equal(pickle.loads(pickle.dumps(ranges)).predict_interval(X), bounds)
    with pytest.raises(ValueError, match=r"rule=QuantileInterval\(\)"):
        LTTCalibrator(pair).fit(X, y)
    with pytest.raises(ValueError, match="a pair of models"):
        fit(X, y, model=pair[0])


def test_the_width_follows_groups_and_weights():
    (X, y), rng = quantiles(reach=3), np.random.default_rng(1)
    groups, weights = rng.integers(300, size=500), rng.uniform(1, 2, 500)
    for data, options, weight in [
        ({"groups": groups}, {}, 1 / np.bincount(groups)[groups]),
        ({"sample_weight": weights}, {"max_sample_weight": 2}, weights),
    ]:
        ranges = fit(X, y, data, **options)
        width = np.average(np.diff(ranges.predict_interval(X))[:, 0], weights=weight)
        assert ranges.certificate_.method["objective_value"] == pytest.approx(width)


def test_nothing_certified_gives_the_whole_line():
    X, y = quantiles(5)
    with pytest.warns(NotCertifiedWarning):
        assert fit(X, y).predict_interval(X[:1]).tolist() == [[-np.inf, np.inf]]
