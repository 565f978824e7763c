import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit, softmax
from sklearn.linear_model import Ridge

from ltt_sklearn import IICOSSelector
from ltt_sklearn.risks import FalseDiscoveryRate
from ltt_sklearn.selection import Interval, KernelLFDR, LocalFDR, LogisticLFDR
from tests.selection.helpers import reference


def test_the_kernel_estimate_matches_the_authors_code():
    rows, expected = reference("lfdr_calibration.csv"), reference("lfdr_expected.csv")
    selector = IICOSSelector("precomputed", lfdr=KernelLFDR(expected["bandwidth"][0]))
    lfdr = 1 - selector.fit(rows["w"], rows["theta"]).score_samples(expected["w"])
    assert np.abs(lfdr - expected["L"]).max() < 1e-3


@given(st.integers(0, 10**6), st.integers(2, 300), st.sampled_from([1e-9, 1, 1e9]))
def test_the_table_equals_the_kernel_average(seed, n_rows, scale):
    rng = np.random.default_rng(seed)
    scores, wanted = scale * rng.standard_t(2, n_rows), rng.random(n_rows) < 0.5
    bandwidth = 0.9 * scores.std(ddof=1) * n_rows**-0.2
    points = scores + bandwidth * rng.uniform(-3, 3, n_rows)
    direct = softmax(-0.5 * ((points[:, None] - scores) / bandwidth) ** 2, axis=1) @ ~wanted
    table = KernelLFDR().tabulate(scores, wanted)
    assert np.abs(np.interp(points, *table) - direct).max() < 1e-3


def piled_up(n_rows, rng):
    """Return an overconfident model's probabilities, and labels."""
    margin = rng.normal(0, 2.5, n_rows)
    return expit(5 * margin), rng.random(n_rows) < expit(margin)


@pytest.mark.parametrize("n_labels", [1000, 5000])
def test_the_default_selects_from_probabilities_that_pile_up(n_labels):
    rng, false, kept = np.random.default_rng(0), [], []
    scores, wanted = piled_up(5000, rng)
    most = np.sum(np.cumsum(~wanted[np.argsort(-scores)]) <= 0.07 * np.arange(1, 5001))
    for _ in range(20):
        selector = IICOSSelector("precomputed", FalseDiscoveryRate(0.07))
        picks = wanted[selector.fit(*piled_up(n_labels, rng)).select(scores)]
        false.append(np.mean(~picks))
        kept.append(len(picks) / most)
    assert min(kept) > 0
    assert np.mean(kept) > 0.75
    assert np.mean(false) < 0.07 + 2 * np.sqrt(0.07 * 0.93 / most)


def floor_by_brute_force(scores, wanted):
    shares = np.array(
        [(np.sum(~wanted[scores >= s]) + 1) / (np.sum(scores >= s) + 1) for s in scores]
    )
    return np.array([shares[scores <= s].min() for s in scores])


def test_probabilities_get_a_local_ridge_line_in_their_clipped_log_odds():
    scores, wanted = piled_up(500, np.random.default_rng(0))
    scores[:4] = 0, 1, -0.001, 1.001
    values = logit(scores.clip(1e-6, 1 - 1e-6))
    distances = (values[:, None] - values) / (0.9 * values.std(ddof=1) * 500**-0.2)
    chance = IICOSSelector("precomputed").fit(scores, wanted).score_samples(scores)
    lines = [Ridge().fit(d[:, None], wanted, np.exp(-0.5 * d**2)) for d in distances[:100]]
    most = 1 - floor_by_brute_force(scores, wanted)[:100]
    assert np.abs(chance[:100] - np.clip([line.intercept_ for line in lines], 0, most)).max() < 1e-3


@pytest.mark.filterwarnings("ignore::ltt_sklearn.exceptions.SelectionStallWarning")
@pytest.mark.parametrize("lfdr", [None, KernelLFDR()])
@pytest.mark.parametrize("decimals", [1, 9])
@pytest.mark.parametrize("ends", [None, (1, np.inf), (-np.inf, -1), (-1.2, 1.2)])
def test_the_default_is_floored_by_the_false_share_of_looser_cuts(ends, decimals, lfdr):
    rng = np.random.default_rng(0)
    scores = rng.normal(size=60).round(decimals)
    values = scores + rng.normal(0, 0.2, 60)
    low, high = ends or (1, np.inf)
    wanted = (low <= values) & (values <= high)
    selector = IICOSSelector("precomputed", lfdr=lfdr, target=ends and Interval(*ends))
    found = 1 - selector.fit(scores, values if ends else wanted).score_samples(scores)
    smooth = np.interp(scores, *KernelLFDR().tabulate(scores, wanted))
    floor = floor_by_brute_force(np.minimum(scores - low, high - scores), wanted)
    assert (floor > smooth + 0.01).any()
    assert found == pytest.approx(np.maximum(smooth, floor), abs=5e-3)


@pytest.mark.filterwarnings("ignore::ltt_sklearn.exceptions.SelectionStallWarning")
@pytest.mark.parametrize(
    ("n_labels", "share", "gap", "mislabelled"), [(1000, 0.02, 2.5, 0), (300, 0.1, 3.5, 0.2)]
)
def test_a_rare_class_or_noisy_labels_keep_the_false_share_within_alpha(
    n_labels, share, gap, mislabelled
):
    rng, false = np.random.default_rng(0), []
    for _ in range(100):
        wanted = rng.random(n_labels + 3000) < share
        scores = expit(gap * rng.normal(gap * wanted) - gap**2 / 2 + logit(share))
        wanted &= rng.random(len(wanted)) >= mislabelled
        selector = IICOSSelector("precomputed", FalseDiscoveryRate(0.05), random_state=0)
        selector.fit(scores[:n_labels], wanted[:n_labels])
        picks = wanted[n_labels:][selector.select(scores[n_labels:])]
        false.append(np.sum(~picks) / max(len(picks), 1))
    assert np.mean(false) <= 0.05


class Subclass(KernelLFDR):
    def tabulate(self, scores, is_target):
        return super().tabulate(scores, is_target)


@pytest.mark.parametrize(
    ("options", "scale"),
    [
        ({"lfdr": KernelLFDR(0.05)}, 1),
        ({"lfdr": Subclass()}, 1),
        ({"target": Interval(low=0.5)}, 1),
        ({}, 1.01),
        ({}, 1e-9),
    ],
)
def test_other_scores_keep_their_own_units(options, scale):
    scores, wanted = piled_up(500, np.random.default_rng(0))
    scores *= scale
    selector = IICOSSelector("precomputed", FalseDiscoveryRate(0.3), **options)
    lfdr = 1 - selector.fit(scores, wanted.astype(int)).score_samples(scores)
    assert lfdr == pytest.approx(np.interp(scores, *selector.lfdr_.tabulate(scores, wanted)))


def test_the_bandwidth_does_not_collapse_when_most_scores_are_tied():
    rng = np.random.default_rng(0)
    scores = np.append(np.zeros(1700), rng.random(300))
    table = KernelLFDR().tabulate(scores, (scores > 0) & (rng.random(2000) < 0.7))
    assert np.abs(np.interp(np.linspace(0.3, 0.9, 200), *table) - 0.3).mean() < 0.1


@pytest.mark.parametrize("lfdr", [KernelLFDR(), LogisticLFDR()])
def test_degenerate_and_distant_scores(lfdr):
    wanted = np.arange(100) >= 75
    assert np.interp([-5, 5], *lfdr.tabulate(np.ones(100), wanted)).tolist() == [0.75, 0.75]
    assert (lfdr.tabulate(np.arange(100.0), wanted & False)[1] == 1).all()
    far = np.interp([-1e300, 1e300], *lfdr.tabulate(np.arange(100.0), wanted))
    assert far == pytest.approx([1, 0], abs=0.01)


@pytest.mark.parametrize("show", [lambda margin: margin, expit, lambda margin: margin / 30 + 0.5])
def test_the_logistic_estimate_recovers_a_logistic_truth(show):
    rng = np.random.default_rng(0)
    margin, points = rng.normal(0, 3, 20_000), np.linspace(-5, 5, 50)
    table = LogisticLFDR().tabulate(show(margin), rng.random(20_000) < expit(0.7 * margin - 1))
    assert np.abs(np.interp(show(points), *table) - expit(1 - 0.7 * points)).max() < 0.02


@pytest.mark.parametrize("bandwidth", [0, np.nan, 1e-12])
def test_a_bad_bandwidth_is_refused(bandwidth):
    with pytest.raises(ValueError, match="bandwidth"):
        KernelLFDR(bandwidth).tabulate(np.arange(4.0), np.arange(4) > 1)


class Table(LocalFDR):
    def __init__(self, values):
        self.values = values

    def tabulate(self, scores, is_target):
        return [0, 1], self.values


def test_a_users_estimate_is_used_and_checked():
    selector = IICOSSelector("precomputed", lfdr=Table([1, 0])).fit([0.0, 1.0], [0, 1])
    assert selector.score_samples([0.25]) == 0.25
    with pytest.raises(ValueError, match=r"a value in \[0, 1\]"):
        selector.set_params(lfdr__values=[1, -1]).fit([0.0, 1.0], [0, 1])
