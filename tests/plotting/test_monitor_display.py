import pickle

import matplotlib.pyplot as plt
import numpy as np
import pytest

from ltt_sklearn.monitoring import RiskMonitor
from ltt_sklearn.plotting import RiskMonitorDisplay
from ltt_sklearn.risks import PerGroup, Precision, Recall
from tests.helpers import calibrate, calibrated_scores

SHOPS = np.array(["$a_$", "b"] * 1000)
FLAGGER = calibrate(*calibrated_scores(2000), PerGroup(Precision(0.85), by="shop"), {"shop": SHOPS})


def test_it_draws_the_target_that_alarmed():
    y = np.where((np.arange(2000) >= 1000) & (np.arange(2000) % 4 == 0), 0, 1)
    monitor = RiskMonitor(FLAGGER).update(np.ones(2000), y, shop=SHOPS)
    display = RiskMonitorDisplay.from_monitor(monitor, window=100)
    display.figure_.canvas.draw()
    assert display.ax_.get_title().endswith(rf"'\$a_\$': alarm at row {monitor.alarm_at:,}")
    rows, precision = display.ax_.lines[0].get_data()
    assert set(precision[(rows > 200) & (rows < 1000)]) == {1} and precision[-1] == 0.5
    rows, evidence = display.axes_[1].lines[0].get_data()
    assert rows[-1] == monitor.alarm_at and evidence[-1] >= 40 > evidence[:-1].max()
    assert pickle.loads(pickle.dumps(display)).alarm_at == monitor.alarm_at
    other = RiskMonitorDisplay.from_monitor(monitor, name="precision[b]", ax=plt.subplots()[1])
    assert other.ax_.get_title().endswith("no alarm") and len(other.figure_.axes) == 2


def test_an_empty_monitor_is_drawn_and_an_unknown_name_refused():
    monitor = RiskMonitor(FLAGGER)
    assert RiskMonitorDisplay.from_monitor(monitor).rows.tolist() == [0]
    with pytest.raises(ValueError, match=r"precision\[b\]"):
        RiskMonitorDisplay.from_monitor(monitor, name="b")


def test_a_watched_target_is_drawn_before_one_that_is_not():
    rng = np.random.default_rng(0)
    scores = rng.beta(0.5, 0.5, 6000)
    y = rng.random(6000) < scores
    fitted = calibrate(scores, y, [Precision(0.8), Recall(0.6)])
    flagged = fitted.select(scores)
    monitor = RiskMonitor(fitted).update(scores[flagged], y[flagged])
    assert RiskMonitorDisplay.from_monitor(monitor).ax_.get_title() == "Precision: no alarm"
    display = RiskMonitorDisplay.from_monitor(monitor, name="recall")
    assert display.ax_.get_title() == "Recall: not watched"
