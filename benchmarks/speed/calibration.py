"""The time and memory of a fit and of a prediction, as ratios measured in one run."""

import copy
import os
import platform
import subprocess
import sys
import tracemalloc
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
from mapie import risk_control as mapie
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from benchmarks.speed.timing import best_times
from ltt_sklearn import LTTCalibrator
from ltt_sklearn.p_values import HoeffdingBentkus
from ltt_sklearn.procedures import HammingGraph, Holm
from ltt_sklearn.procedures._band import exact_scale
from ltt_sklearn.risks import (
    Coverage,
    FalseDiscoveryRate,
    FalseNegativeRate,
    FalsePositiveRate,
    NegativePredictiveValue,
    PerGroup,
    Precision,
    Recall,
)
from ltt_sklearn.rules import AbstentionBand

LABEL_GRID = np.arange(100) / 100
FIRST_FIT = """
import time, numpy as np
from ltt_sklearn import LTTCalibrator
from ltt_sklearn.risks import Precision
rng = np.random.default_rng(0)
scores = rng.random({n_rows})
y = (rng.random({n_rows}) < scores).astype(int)
start = time.process_time()
LTTCalibrator("precomputed", Precision({target})).fit(scores, y)
print(time.process_time() - start)
"""


def draw(shape):
    rng = np.random.default_rng(0)
    scores = rng.random(shape) if np.ndim(shape) == 0 else rng.beta(0.05, 1, shape)
    return scores, (rng.random(shape) < scores).astype(int)


def fit(data, risk, **settings):
    """Return the work of one fit, to be timed."""
    return lambda: LTTCalibrator("precomputed", risk, **settings).fit(*data)


def against_mapie(ours, theirs, repeats=5):
    ours, theirs = best_times(ours, theirs, repeats=repeats)
    return f"{theirs / ours:,.1f}x faster ({ours * 1e3:.1f} ms against {theirs * 1e3:,.1f} ms)"


def against_sort(data, risk, repeats):
    ours, sort = best_times(fit(data, risk), lambda: np.sort(data[0], axis=None), repeats=repeats)
    return f"{ours / sort:.1f}x ({ours * 1e3:,.0f} ms against {sort * 1e3:,.1f} ms)"


def memory(data, risk):
    tracemalloc.start()
    fit(data, risk)()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{peak / data[0].nbytes:.2f}x"


def precision(n_rows, n_thresholds, repeats=5):
    data, grid = draw(n_rows), np.linspace(0, 0.99, n_thresholds)
    controller = mapie.BinaryClassificationController(
        lambda scores: np.column_stack([1 - scores, scores]),
        "precision",
        0.8,
        list_predict_params=grid,
    )
    ours = fit(data, Precision(0.8), lambda_grid=grid, p_value=HoeffdingBentkus(), procedure=Holm())
    return against_mapie(ours, lambda: controller.calibrate(*data), repeats)


def multilabel(**settings):
    data = draw((4000, 80))
    data[1][np.arange(4000), data[0].argmax(axis=1)] = 1  # MAPIE refuses a row with no label.

    def theirs():
        mapie.MultiLabelClassificationController(
            np.asarray, "precision", "ltt", 0.7, 0.9, predict_params=LABEL_GRID
        ).calibrate(*data)

    return against_mapie(fit(data, FalseDiscoveryRate(0.3), **settings), theirs)


def band():
    data, low, high = draw(10_000), np.linspace(0.01, 0.5, 100), np.linspace(0.5, 0.99, 100)
    controller = mapie.BinaryClassificationController(
        lambda scores, low, high: np.where(scores >= high, 1, np.where(scores < low, 0, np.nan)),
        [mapie.precision, mapie.negative_predictive_value],
        [0.8, 0.8],
        best_predict_param_choice=mapie.abstention_rate,
        list_predict_params=np.array([(a, b) for a in low for b in high]),
    )
    ours = fit(
        data,
        [Precision(0.8), NegativePredictiveValue(0.8)],
        rule=AbstentionBand(),
        lambda_grid={"low": low, "high": high},
        p_value=HoeffdingBentkus(),
        procedure=Holm(),
    )
    return against_mapie(ours, lambda: controller.calibrate(*data))


def hamming():
    grid = {"low": np.linspace(0, 0.5, 100), "high": np.linspace(1, 0.5, 1000)}
    risks = [FalsePositiveRate(0.2), FalseNegativeRate(0.2)]
    work = fit(
        draw(10_000), risks, rule=AbstentionBand(), lambda_grid=grid, procedure=HammingGraph()
    )
    return f"{best_times(work)[0]:.2f} s"


def many_classes():
    rng = np.random.default_rng(0)
    logits, y = rng.normal(size=(50_000, 1000)), rng.integers(1000, size=50_000)
    logits[np.arange(len(y)), y] += 3
    return softmax(logits, axis=1), y


def one_row(container):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 20))
    X, y = container(X), X[:, 0] + rng.logistic(size=3000) > 0
    model = LogisticRegression().fit(X[:1000], y[:1000])
    flagger = LTTCalibrator(model, Precision(0.7)).fit(X[1000:], y[1000:])
    rows = [X[i : i + 1] for i in range(300)]
    ours, theirs = best_times(
        lambda: [flagger.predict(row) for row in rows],
        lambda: [model.predict_proba(row) for row in rows],
        repeats=15,
    ) / len(rows)
    return f"{ours / theirs:.2f}x ({ours * 1e6:,.0f} µs against {theirs * 1e6:,.0f} µs)"


def many_risks(risk, lowest, highest):
    work = fit(draw(3000), [risk(target) for target in np.linspace(lowest, highest, 100)])

    def first():
        exact_scale.cache_clear()  # The boundaries that a process keeps from earlier fits.
        work()

    return "{:.2f} s, and {:.2f} s for a later fit".format(*best_times(first, work, repeats=3))


def first_fit():
    programs = [
        FIRST_FIT.format(n_rows=n_rows, target=target)
        for n_rows in (7000, 17_000, 10**6)
        for target in (0.5, 0.8, 0.9, 0.99)
    ]
    times = [
        float(subprocess.check_output([sys.executable, "-W", "ignore", "-c", p])) for p in programs
    ]
    return f"{max(times):.2f} s"


def more_rows():
    small, large = best_times(*(fit(draw(n_rows), Precision(0.8)) for n_rows in (10**6, 10**7)))
    return f"{large / small:.1f}x"


def batch_between_looks():
    def after(n_rows):
        (scores, y), region = draw(n_rows + 100), np.arange(n_rows + 100) % 4
        calibrator = LTTCalibrator("precomputed", PerGroup(Recall(0.8), "region"))
        calibrator.partial_fit(scores[100:], y[100:], region=region[100:])
        return lambda: copy.copy(calibrator).partial_fit(scores[:100], y[:100], region=region[:100])

    early, late = best_times(after(1000), after(100_000), repeats=25)
    return f"{late / early:.1f}x"


def larger_grid():
    data, grids = draw(10**4), (np.linspace(0, 1, size) for size in (10**4, 10**5))
    small, large = best_times(*(fit(data, Precision(0.8), lambda_grid=grid) for grid in grids))
    return f"{large / small:.1f}x"


WORK = [
    ("Precision, 100,000 rows x 1,000 thresholds", lambda: precision(100_000, 1000)),
    (
        "Multilabel FDR, 4,000 x 80 x 100 thresholds",
        lambda: multilabel(lambda_grid=LABEL_GRID, p_value=HoeffdingBentkus(), procedure=Holm()),
    ),
    ("The same rows, with our default grid, p-value and procedure", multilabel),
    ("Two risks on a 100 x 100 abstention grid, 10,000 rows", band),
    ("Precision, 1,000 rows x 100 thresholds", lambda: precision(1000, 100)),
    ("The same, as the least of 200 fits", lambda: precision(1000, 100, repeats=200)),
    ("Hamming graph on a 100 x 1,000 grid", hamming),
    (
        "Precision on 10^6 scores, against one sort",
        lambda: against_sort(draw(10**6), Precision(0.8), repeats=25),
    ),
    (
        "Prediction sets, 50,000 x 1,000, against one sort",
        lambda: against_sort(many_classes(), Coverage(0.9), repeats=3),
    ),
    (
        "Their peak memory, against the scores",
        lambda: memory(many_classes(), Coverage(0.9)),
    ),
    (
        "predict on one row of an array, against a logistic model",
        partial(one_row, np.asarray),
    ),
    (
        "The same on a DataFrame",
        partial(one_row, lambda X: pd.DataFrame(X).add_prefix("x")),
    ),
    ("100 recall targets on 3,000 rows", partial(many_risks, Recall, 0.6, 0.8)),
    ("100 precision risks, all at 0.8", partial(many_risks, Precision, 0.8, 0.8)),
    ("100 precision targets from 0.6 to 0.8", partial(many_risks, Precision, 0.6, 0.8)),
    ("Slowest first fit in a process, up to 10^6 scores", first_fit),
    (
        "Peak memory at 10^7 scores, against the scores",
        lambda: memory(draw(10**7), Precision(0.8)),
    ),
    ("Ten times the rows (10^6 to 10^7)", more_rows),
    ("Ten times the grid (10^4 to 10^5)", larger_grid),
    ("100 more rows under PerGroup, after 10^5 against 10^3", batch_between_looks),
]


def hardware():
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    libraries = ", ".join(f"{n} {version(n)}" for n in ("numpy", "scipy", "scikit-learn", "mapie"))
    return (
        f"{names[0] if names else platform.processor()}, {os.cpu_count()} cores, "
        f"{platform.system()}; Python {platform.python_version()}, {libraries}"
    )


def main():
    print(f"{hardware()}\n\n| Work | Measured |\n|---|---|")
    for name, measure in WORK:
        print(f"| {name} | {measure()} |", flush=True)
