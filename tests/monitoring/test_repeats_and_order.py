"""Live rows that come again, or in an order that is not that of time."""

import pickle

import numpy as np
import pytest

from ltt_sklearn._utils._resuming import MEMORY, check_new_rows, hash_rows, no_rows, remember
from ltt_sklearn.monitoring import RiskMonitor
from ltt_sklearn.monitoring._live_rows import reading_order
from ltt_sklearn.risks import Precision
from tests.helpers import calibrate, calibrated_scores

SCORES, Y = calibrated_scores(3000)
FLAGGER = calibrate(SCORES, Y, Precision(0.8), random_state=0)
GROUPED = calibrate(SCORES, Y, Precision(0.8), {"groups": np.arange(3000)}, random_state=0)


def update(monitor, scores, y, has_scores=True):
    if has_scores:
        return monitor.update(scores, y)
    return monitor.update(None, y, decisions=FLAGGER.predict(scores))


def reading_as_given(monitor):
    """Return the monitor with the order of those that were saved in format 2."""
    monitor._has_format_2_order = True
    return monitor


@pytest.mark.parametrize("has_scores", [True, False])
@pytest.mark.parametrize("day", [30, 5000])
def test_a_rolling_week_is_refused_and_changes_nothing(day, has_scores):
    scores, y = calibrated_scores(8 * day, 1)
    monitor = update(RiskMonitor(FLAGGER), scores[: 7 * day], y[: 7 * day], has_scores)
    before = pickle.dumps(monitor)
    with pytest.raises(ValueError, match="repeats rows from an earlier call of update"):
        update(monitor, scores[day:], y[day:], has_scores)
    assert pickle.dumps(monitor) == before
    assert update(monitor, scores[7 * day :], y[7 * day :], has_scores).n_seen == 8 * day


def test_repeats_are_found_in_another_order_and_long_after():
    scores, y = calibrated_scores(50_000, 1)
    monitor = RiskMonitor(FLAGGER).update(scores, y)
    for rows in (np.random.default_rng(0).permutation(np.arange(49_900, 50_000)), slice(1000)):
        with pytest.raises(ValueError, match="repeats rows"):
            monitor.update(scores[rows], y[rows])


@pytest.mark.parametrize("chances", [[1], [0.999, 0.001], [0.5, 0.5], [0.1] * 10, [1e-3] * 1000])
@pytest.mark.parametrize("arrange", [np.asarray, np.sort])
def test_tied_rows_pass_in_bounded_memory(chances, arrange):
    rng, history = np.random.default_rng(0), no_rows()
    for size in rng.choice([1, 30, 1000, 5000], 60):
        rows = hash_rows(arrange(rng.choice(len(chances), size, p=chances)))
        history = remember(history, rows, check_new_rows(history, rows, "update"))
    assert len(history["rows"]) == MEMORY >= len(history["runs"])


@pytest.mark.parametrize("is_grouped", [False, True])
@pytest.mark.parametrize("by", ["label", "score"])
def test_a_sorted_batch_alarms_only_if_the_target_is_missed(by, is_grouped):
    def watch(monitor, scores, y):
        order = np.argsort(y if by == "label" else scores, kind="stable")
        groups = np.arange(len(y)) if is_grouped else None
        return monitor.update(scores[order], y[order], groups=groups)

    flagger = GROUPED if is_grouped else FLAGGER
    scores, y = calibrated_scores(20_000, 1)
    assert y[flagger.select(scores)].mean() > 0.8
    assert not watch(RiskMonitor(flagger), scores, y).alarm
    assert watch(RiskMonitor(flagger), scores, y * (np.arange(20_000) % 4 > 0)).alarm_at == 20_000
    assert watch(reading_as_given(RiskMonitor(flagger)), scores, y).alarm


def test_interleaved_groups_are_shuffled_by_their_labels_and_not_by_position():
    codes = np.tile(np.arange(50), 2)
    labels = [f"customer {code}" for code in range(50)]
    turns = reading_order(codes, labels, 0)[0]
    assert sorted(turns) == list(range(50)) != turns.tolist()
    np.testing.assert_array_equal(reading_order(codes, labels, 12_345)[0], turns)
    np.testing.assert_array_equal(reading_order(codes, labels[::-1], 0)[0], turns[::-1])


def test_a_repeated_group_is_told_the_order_to_use():
    monitor = RiskMonitor(GROUPED).update(SCORES[:5], Y[:5], groups=np.arange(5))
    with pytest.raises(ValueError, match="in the order in which they started"):
        monitor.update(SCORES[5:7], Y[5:7], groups=[4, 5])
