import numpy as np
import pytest

from ltt_sklearn.p_values import CentralLimit
from ltt_sklearn.procedures import Ladder
from ltt_sklearn.risks import F1, MeanAbsoluteError, Precision
from tests.helpers import calibrate, calibrated_scores, noisy_predictions

GRID = np.linspace(1, 0, 60)


class ByHand(Ladder):
    def certify(self, problem, delta):
        first, second = problem.split(0.1)
        expected = 9 * first.summaries[0].count
        start = min(1.5 * np.log(1 / delta) * 0.8 / 0.2, expected[-1] / 4)
        sizes = [start * 2**k for k in range(20) if start * 2**k <= expected[-1]]
        starts = {np.argmax(expected >= size) for size in sizes}
        errors, n = first.summaries[0].total, first.summaries[0].count
        starts = {
            j for j in starts if j == min(starts) or errors[j] <= 0.2 * n[j] + 0.8 * n[j] ** 0.5
        }
        certified, budget = [], 0
        for j, p_value in enumerate(second.p_values(delta)):
            budget += delta / len(starts) * (j in starts)
            certified.append(p_value <= budget and budget > 0)
            budget *= certified[-1]
        return np.array(certified)


@pytest.mark.parametrize("n_rows", [300, 1000, 3000])
def test_it_equals_its_definition_in_any_order_of_the_grid(n_rows):
    scores, y = calibrated_scores(n_rows)
    y[scores > 0.99] = np.arange(np.sum(scores > 0.99)) % 3 > 0  # The first start fails.
    ours = calibrate(scores, y, Precision(0.8), lambda_grid=GRID[::-1], procedure=Ladder())
    by_hand = calibrate(scores, y, Precision(0.8), lambda_grid=GRID, procedure=ByHand())
    assert ours.results_["certified"][::-1].tolist() == by_hand.results_["certified"].tolist()
    assert ours.certified_ or n_rows < 3000


def test_the_groups_that_place_the_starts_are_not_tested():
    scores, y = calibrated_scores(1000)
    fitted = calibrate(scores, y, Precision(0.8), {"groups": np.arange(1000) // 5})
    assert isinstance(fitted.procedure_, Ladder)
    assert fitted.results_["precision_count"].max() == 180


def test_a_rare_class_wastes_no_delta_on_settings_that_clearly_miss(monkeypatch):
    def certified(seed):
        rng = np.random.default_rng(seed)
        scores = rng.normal(9 * (y := rng.permutation(5000) < 50))
        return calibrate(scores, y, Precision(0.9), {"groups": np.arange(5000)}).certified_

    n_certified = sum(map(certified, range(20)))
    monkeypatch.setattr("ltt_sklearn.procedures._sequence._MAX_STANDARD_ERRORS", 1e9)
    assert n_certified > 1.5 * sum(map(certified, range(20)))


def test_refusals():
    with pytest.raises(ValueError, match="known safe end"):
        calibrate(*calibrated_scores(), F1(0.5), procedure=Ladder())
    with pytest.raises(ValueError, match="bounded risk"):
        options = {"procedure": Ladder(), "p_value": CentralLimit()}
        calibrate(*noisy_predictions(), MeanAbsoluteError(0.5), **options)
    with pytest.raises(ValueError, match="train_size"):
        calibrate(*calibrated_scores(), Precision(), procedure=Ladder(1.5))
