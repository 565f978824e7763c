"""RiskMonitor beside MAPIE's RiskMonitoring on the same streams: the delay of an alarm."""

import numpy as np
from mapie.exchangeability_testing import RiskMonitoring
from mapie.exchangeability_testing.bounds import GammaExponentialMixtureBound

from ltt_sklearn.monitoring import RiskMonitor
from ltt_sklearn.risks import Precision
from tests.validity.monitoring import flagged, flagger

ALPHA, BEFORE, LEVEL = 0.1, 0.08, 0.05
N_AFTER = 20_000


def mapie_monitors(reference):
    """MAPIE halves test_level twice, so four times ours is its strongest at the same guarantee."""
    labels = 1 - reference, np.ones(len(reference), int)
    return {
        "default": RiskMonitoring("precision", reference_data=labels, warn=False),
        "threshold": RiskMonitoring("precision", LEVEL, threshold=ALPHA, warn=False),
        "best": RiskMonitoring("precision", 4 * LEVEL, threshold=ALPHA, warn=False),
    }


def mapie_alarm(monitor, is_wrong):
    """Return the first row at which MAPIE's lower bound passes its threshold.

    Its update solves for the bound at every row so far. Asking its own mixture whether the
    threshold is outside the bound gives the same row, at a fraction of the cost.
    """
    level, counts = monitor.test_level_online / 2, np.arange(1, len(is_wrong) + 1)
    mixture, errors = GammaExponentialMixtureBound(1, 1, level), np.cumsum(is_wrong)
    spread = np.cumsum((is_wrong - np.append(0.5, (errors / counts)[:-1])) ** 2)
    excess = errors - monitor.threshold * counts
    for row in np.flatnonzero((excess > 0) & is_wrong):  # The bound rises only at an error.
        if mixture.log_supermg(excess[row], spread[row]) > -np.log(level):
            return row + 1
    return np.inf


def check_against_update(monitor, is_wrong, row):
    n_rows = int(min(row, len(is_wrong)))
    monitor.update(1 - is_wrong[:n_rows], np.ones(n_rows, int))
    crossed = np.flatnonzero(monitor.online_risk_lower_bound_sequence_history > monitor.threshold)
    assert (crossed[0] + 1 if len(crossed) else np.inf) == row


def delays(calibrator, n_good, after, runs):
    rng, found = np.random.default_rng(0), {}
    for run in range(runs):
        is_wrong = rng.random(n_good + N_AFTER) < np.repeat([BEFORE, after], [n_good, N_AFTER])
        ours = RiskMonitor(calibrator, LEVEL).update(None, **flagged(is_wrong))
        found.setdefault("ours", []).append((ours.alarm_at or np.inf) - n_good)
        found.setdefault("start", []).append(abs((ours.change_at or np.inf) - n_good - 1))
        for name, monitor in mapie_monitors(rng.random(1000) < BEFORE).items():
            row = mapie_alarm(monitor, is_wrong)
            found.setdefault(name, []).append(row - n_good)
            if run == 0:
                check_against_update(monitor, is_wrong, row)
    return {name: np.median(each) for name, each in found.items()}


def main(runs=300):
    calibrator = flagger(Precision(1 - ALPHA))
    for after in (0.15, 0.25):
        for n_good in (0, 1000, 10_000):
            found = delays(calibrator, n_good, after, runs)
            peers = [
                f"{found[name]:,.0f} ({found['ours'] / found[name]:.2f})"
                for name in ("default", "threshold", "best")
            ]
            cells = [after, f"{n_good:,}", f"{found['ours']:,.0f}", *peers, f"{found['start']:.0f}"]
            print("|", " | ".join(map(str, cells)), "|", flush=True)
