import numpy as np
import pytest
from scipy.stats import kstest
from sklearn.linear_model import LogisticRegression

from ltt_sklearn.selection import ConformalSelector, Interval
from ltt_sklearn.selection._conformal import reject_online
from tests.selection.helpers import blobs, reference


@pytest.mark.parametrize("method", ["lond", "saffron", "addis"])
def test_every_decision_matches_online_fdr_in_r(method):
    table = reference("online_fdr.csv")
    for stream in np.unique(table["stream"]):
        rows = table[table["stream"] == stream]
        assert np.array_equal(reject_online(rows["p"], method, 0.1, None), rows[method] == 1)


@pytest.mark.parametrize(("method", "low", "high"), [("saffron", 0.5, 1), ("addis", 0.25, 0.5)])
def test_a_long_stream_is_decided_by_the_sum_over_all_rejections(method, low, high):
    rng = np.random.default_rng(0)
    is_signal = rng.random(12_000) < 0.3 * (np.arange(12_000) % 4000 < 1500)  # With long gaps.
    p_values = rng.random(12_000) ** np.where(is_signal, 12, 1)
    step, steps, expected = 0, np.zeros(1), []
    for p_value in p_values:
        wealth = np.where(np.arange(len(steps)) < 2, 0.05, 0.1)
        level = (high - low) * 0.4374901658 * wealth @ (step - steps + 1) ** -1.6
        expected.append(p_value <= min(level, low))
        if expected[-1]:
            steps = np.append(steps, step)
        step += low < p_value <= high
    assert sum(expected[8000:]) > 100
    assert np.array_equal(reject_online(p_values, method, 0.1, None), expected)


def test_p_values_match_the_authors_code():
    rows, expected = reference("lfdr_calibration.csv"), reference("lfdr_expected.csv")
    selector = ConformalSelector("precomputed", "saffron", randomize=False)
    selector.fit(rows["w"], rows["theta"])
    assert selector.p_values(expected["w"]) == pytest.approx(expected["p"], abs=1e-12)


@pytest.mark.usefixtures("seed_ignores_labels")
def test_tied_null_scores_give_uniform_p_values_only_when_randomised():
    scores = np.random.default_rng(0).integers(3, size=22_000)
    selector = ConformalSelector("precomputed", "saffron").fit(scores[2000:], np.arange(20_000) < 5)
    assert kstest(selector.p_values(scores[:2000]), "uniform").pvalue > 0.05
    assert np.array_equal(selector.p_values(scores[:50]), selector.p_values(scores)[:50])
    selector.set_params(randomize=False)
    assert kstest(selector.p_values(scores[:2000]), "uniform").pvalue < 1e-9


@pytest.mark.parametrize("method", ["predict_proba", "decision_function"])
@pytest.mark.parametrize("target", ["a", "b"])
def test_either_class_can_be_the_target(target, method):
    X, y = blobs(3000, gap=2.5)
    y = np.array(["a", "b"])[y]
    selector = ConformalSelector(
        LogisticRegression(), "saffron", target=target, n_select=60, response_method=method, cv=0.7
    )
    selected = selector.fit(X[:2000], y[:2000]).select(X[2000:])
    assert selected.sum() == 60
    assert np.mean(y[2000:][selected] == target) > 0.8


@pytest.mark.parametrize("ends", [(1, None), (None, -1), (-0.3, 0.3)])
def test_scores_point_into_an_interval(ends):
    y = np.random.default_rng(0).normal(size=4000)
    selector = ConformalSelector("precomputed", "lond", target=Interval(*ends), n_select=30)
    chosen = y[3000:][selector.fit(y[:3000], y[:3000]).select(y[3000:])]
    assert len(chosen) == 30
    assert np.mean(chosen == chosen.clip(*ends)) > 0.9


def test_errors_name_the_fix():
    with pytest.raises(ValueError, match="IICOSSelector with similarity=None"):
        ConformalSelector("precomputed", "sast").fit([0, 1], [0, 1])
    with pytest.raises(ValueError, match="outside the target"):
        ConformalSelector("precomputed", "saffron").fit([0.8, 0.9], [1, 1])
