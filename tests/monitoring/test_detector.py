"""The sequential test and the history, against their definitions."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ltt_sklearn.monitoring import RiskMonitor
from ltt_sklearn.monitoring._detector import MOST_POINTS, Detector, History
from tests.validity.monitoring import FALSE_ALARM, alarm_rate, cases, flagged


def by_definition(excess, bets, level):
    """Keep a separate wealth for every start; return the evidence, the alarm and the start."""
    unstaked = (1 + np.arange(len(excess) + 1) / 1000) ** -0.5
    wealth, evidence = np.zeros((len(bets), len(excess))), []
    for t, z in enumerate(excess):
        wealth[:, t] = unstaked[t] - unstaked[t + 1]
        wealth *= (1 + bets * z)[:, None]
        evidence.append(wealth.sum(axis=1).mean() + unstaked[t + 1])
        if evidence[-1] >= level:
            return evidence, t + 1, wealth[wealth.sum(axis=1).argmax()].argmax() + 1
    return evidence, None, None


@settings(max_examples=10)
@given(st.integers(0, 99), st.sampled_from([0.02, 0.1, 0.5]), st.integers(0, 1400))
def test_it_is_the_mixture_over_every_start(seed, alpha, change):
    rng = np.random.default_rng(seed)
    risk = np.where(np.arange(1400) < change, 0.8, 1.7) * alpha
    excess, rows = (rng.random(1400) < risk) / alpha - 1, np.arange(1, 1401)
    detector, cut = Detector.start(alpha, 0.05), rng.integers(1400)
    expected, alarm_at, change_at = by_definition(excess, detector.bets, 20)
    detector, first = detector.after(excess[:cut], rows[:cut])
    detector, second = detector.after(excess[cut:], rows[cut:])
    evidence = np.append(first, second)
    np.testing.assert_allclose(evidence[: len(expected)], expected, rtol=1e-9)
    assert np.isnan(evidence[len(expected) :]).all()
    assert (detector.alarm_at, detector.change_at) == (alarm_at, change_at)


def test_a_perfect_past_neither_underflows_nor_hides_a_change():
    losses = np.repeat([0.0, 1.0], [100_000, 2000])
    detector, _ = Detector.start(1e-4, 0.05).after(losses / 1e-4 - 1, np.arange(1, 102_001))
    assert 100_000 < detector.alarm_at < 100_005
    assert detector.change_at == 100_001


def test_a_rare_loss_that_triples_is_found():
    """A bet of 1/64 loses money here."""
    excess = (np.arange(30_000) % 333 == 332) / 0.001 - 1
    assert Detector.start(0.001, 0.05).after(excess, np.arange(30_000))[0].alarm_at


def test_the_history_holds_exact_totals_at_few_points():
    rng = np.random.default_rng(0)
    errors, history = rng.random(20_001), History()
    for part in np.split(np.arange(20_001), [1, 511, 512, 513, 1024, 9000]):
        history = history.after(2 * part + 2, errors[part], np.ones(len(part)), errors[part])
        assert len(history.points) <= MOST_POINTS + 1
    rows, risk, evidence, window = history.running(100)
    counts = (rows / 2).astype(int)
    assert window == 128 and counts.tolist() == [*range(0, 20_001, 64), 20_001]
    np.testing.assert_array_equal(evidence[1:], errors[counts[1:] - 1])
    np.testing.assert_allclose(risk[2:-1], [errors[n - 128 : n].mean() for n in counts[2:-1]])
    assert history.risk_from(1000) == (897, pytest.approx(errors[448:].mean()))


@pytest.fixture(scope="module")
def all_cases():
    return cases()


@pytest.mark.parametrize(
    ("name", "control", "n_rows", "n_control_runs"),
    [
        ("precision 0.9", "restarts", 50_000, 6),
        ("sampled labels", "no weights", 5000, 5),
        ("groups of ten", "no groups", 5000, 5),
        ("interleaved groups", "no shuffle", 5000, 5),
        ("sorted by label", "read as sorted", 5000, 5),
    ],
)
def test_false_alarms_are_rare_only_with_each_correction(
    all_cases, name, control, n_rows, n_control_runs
):
    assert alarm_rate(all_cases[name], 20, n_rows) <= 2 * FALSE_ALARM
    assert alarm_rate(all_cases[f"control: {control}"], n_control_runs, n_rows) > 2 * FALSE_ALARM


@pytest.mark.parametrize(("name", "n_targets"), [("precision 0.9", 1), ("ten regions", 10)])
def test_the_monitor_alarms_when_the_evidence_reaches_its_share_of_the_level(
    all_cases, name, n_targets
):
    is_wrong = np.arange(1000) % 5 == 0
    bets = Detector.start(0.1, FALSE_ALARM / n_targets).bets
    early, due = (
        by_definition(is_wrong / 0.1 - 1, bets, n_targets / level)[1]
        for level in (2 * FALSE_ALARM, FALSE_ALARM)
    )
    regions = {"region": np.zeros(1000, int)} if n_targets > 1 else {}
    monitor = RiskMonitor(all_cases[name][0], FALSE_ALARM)
    assert early < monitor.update(None, **flagged(is_wrong, **regions)).alarm_at == due
