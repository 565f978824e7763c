"""The time and memory of groups, weights, labelling and monitoring."""

import copy
import pickle
import time
import tracemalloc

import numpy as np
from mapie.exchangeability_testing import RiskMonitoring

from benchmarks.power.monitoring import ALPHA, BEFORE
from benchmarks.power.samples import header, row
from ltt_sklearn import LTTCalibrator
from ltt_sklearn._core import _boundary
from ltt_sklearn.monitoring import RiskMonitor
from ltt_sklearn.risks import (
    FalseDiscoveryRate,
    HitRate,
    NoFalseItems,
    PerGroup,
    Precision,
    Recall,
)
from ltt_sklearn.rules import LabelSet, TopK
from tests.validity.labeling import (
    chosen_rows,
    logistic,
)
from tests.validity.monitoring import flagger


def binary(n_rows, rng):
    scores = rng.beta(0.5, 0.5, n_rows)
    return scores, rng.random(n_rows) < scores


def timed(function, *arguments, **keywords):
    started = time.process_time()
    function(*arguments, **keywords)
    return time.process_time() - started


def lists():
    header("Risk", "Rule", "Seconds", "Sorts", "Peak memory, in copies of the scores")
    rng = np.random.default_rng(0)
    ends = np.append(10**5, rng.integers(0, 199, 10**5 - 1)).cumsum()
    labels = rng.random(ends[-1]) < 0.1
    scores = 3 * labels + rng.normal(size=len(labels))
    X, y = np.split(scores, ends[:-1]), np.split(labels, ends[:-1])
    sort = min(timed(np.sort, scores) for _ in range(3))
    risks = NoFalseItems(0.9), HitRate(0.9), Recall(0.9), FalseDiscoveryRate(0.1)
    for risk, rule in [*((risk, LabelSet()) for risk in risks), (HitRate(0.9), TopK())]:
        calibrator = LTTCalibrator("precomputed", risk, rule=rule, random_state=0)
        seconds = min(timed(calibrator.fit, X, y) for _ in range(2))
        tracemalloc.start()
        calibrator.fit(X, y)
        copies = tracemalloc.get_traced_memory()[1] / scores.nbytes
        tracemalloc.stop()
        row(repr(risk), repr(rule), f"{seconds:.2f}", f"{seconds / sort:.1f}", f"{copies:.1f}")


def samples():
    header("Fit", "Rows", "Seconds", "Times the plain fit", "Peak memory, in copies of the input")
    rng = np.random.default_rng(0)
    for n_rows in (10**4, 10**6):
        scores, y = binary(n_rows, rng)
        y, groups = y.astype(int), {"groups": rng.integers(n_rows // 10, size=n_rows)}
        fits = {
            "Precision": (Precision(0.9), {}, {}),
            'objective="f1"': (Precision(0.9), {"objective": "f1"}, {}),
            "sampling_rate": (Precision(0.9), {"sampling_rate": {0: 0.5}}, {}),
            "Groups of 10 rows": (Precision(0.9), {}, groups),
            "sample_weight": (
                Precision(0.9),
                {"max_sample_weight": 2},
                {"sample_weight": rng.uniform(1, 2, n_rows)},
            ),
        }
        plain = None
        for name, (risk, settings, metadata) in fits.items():
            fit = LTTCalibrator("precomputed", risk, **settings).fit
            seconds = min(timed(fit, scores, y, **metadata) for _ in range(3))
            plain = plain or seconds
            tracemalloc.start()
            fit(scores, y, **metadata)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            size = sum(each.nbytes for each in (scores, y, *metadata.values()))
            row(name, f"{n_rows:,}", seconds, f"{seconds / plain:.1f}", f"{peak / size:.1f}")


def seconds_for_many_segments(risk, separate):
    rng = np.random.default_rng(0)
    scores, group = rng.beta(0.5, 0.5, 10**6), rng.integers(1000, size=10**6)
    y, start = rng.random(10**6) < scores, time.process_time()
    calibrator = LTTCalibrator("precomputed", PerGroup(risk, by="group", separate=separate))
    calibrator.fit(scores, y, group=group)
    return time.process_time() - start


def many_segments():
    for risk in Recall(0.8), Precision(0.8):
        shared, separate = (seconds_for_many_segments(risk, each) for each in (False, True))
        print(f"1,000 segments, {risk}: shared {shared:.1f} s, separate {separate:.1f} s")


def first_time(function, *arguments):
    for cached in (_boundary._steps, _boundary._log_products, _boundary._allowances):
        cached.cache_clear()
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def labeling():
    print("| Pool | Target | Scope | Sorts, median of 5 | Most |\n" + "|---" * 5 + "|")
    for shift, target in [(-6, 0.9), (-2, 0.7), (-2, 0.99)]:
        pool = logistic(4, shift, 10**6, size=10**6)
        sort = min(first_time(np.sort, pool.scores) for _ in range(5))
        for scope in ("future", "pool"):
            problem = (chosen_rows(scope), pool.scores, pool.y, target, 1000)
            sorts = [first_time(*problem, np.random.default_rng(seed)) / sort for seed in range(5)]
            figures = f"{np.median(sorts):.0f} | {max(sorts):.0f}"
            print(f"| Shift {shift} | {target} | {scope} | {figures} |")


def seconds(work, repeats=5):
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def monitoring():
    calibrator = flagger(Precision(1 - ALPHA))
    rng = np.random.default_rng(0)
    scores = rng.uniform(0.6, 1, 10**6)  # Every row is flagged, and counts.
    y = (rng.random(10**6) > BEFORE).astype(int)
    later = rng.uniform(0.6, 1, 512)
    sort = seconds(lambda: np.sort(scores))
    for name, risk in (("one risk", None), ("two risks", [Precision(0.9), Recall(0.9)])):
        bulk = seconds(lambda risk=risk: RiskMonitor(calibrator, risk=risk).update(scores, y))
        print(f"10^6 rows, {name}: {bulk / sort:.1f} sorts ({bulk:.3f} s against {sort:.4f} s)")
    for n_rows in (10, 10**4, 10**6):
        monitor = RiskMonitor(calibrator).update(scores[:n_rows], y[:n_rows])
        assert not monitor.alarm

        def more(monitor=monitor):
            monitor = copy.deepcopy(monitor)
            for k in range(512):
                monitor.update(later[k : k + 1], y[k : k + 1])

        size = len(pickle.dumps(monitor))
        print(f"after {n_rows:,} rows: {seconds(more) / 512 * 1e6:.0f} µs a row, {size:,} bytes")
    theirs = RiskMonitoring("precision", threshold=ALPHA).update(y[: 10**4], np.ones(10**4, int))
    one = seconds(lambda: theirs.update(y[:1], np.ones(1, int)), 2)
    print(f"MAPIE after 10,000 rows: {one:.2f} s a row")
