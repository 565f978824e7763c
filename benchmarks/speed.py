"""Every speed and memory target, as ratios measured in one run."""

import os
import platform
import subprocess
import sys
import time
import tracemalloc
import warnings
from importlib.metadata import version
from pathlib import Path

import numpy as np
import selection_speed
from mapie import risk_control as mapie

from ltt_sklearn import LTTCalibrator
from ltt_sklearn.p_values import HoeffdingBentkus
from ltt_sklearn.procedures import HammingGraph, Holm
from ltt_sklearn.risks import (
    FalseDiscoveryRate,
    FalseNegativeRate,
    FalsePositiveRate,
    NegativePredictiveValue,
    Precision,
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
start = time.perf_counter()
LTTCalibrator("precomputed", Precision({target})).fit(scores, y)
print(time.perf_counter() - start)
"""


def seconds(work, repeats=5):
    """Return the best time of up to `repeats` runs; work that takes seconds runs once."""
    times = []
    while len(times) < repeats and sum(times) < 3:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def draw(shape):
    rng = np.random.default_rng(0)
    scores = rng.random(shape) if np.ndim(shape) == 0 else rng.beta(0.05, 1, shape)
    return scores, (rng.random(shape) < scores).astype(int)


def fit_time(data, risk, **settings):
    return seconds(lambda: LTTCalibrator("precomputed", risk, **settings).fit(*data))


def against_mapie(ours, theirs):
    return f"{theirs / ours:,.1f}x faster ({ours * 1e3:.1f} ms against {theirs * 1e3:,.0f} ms)"


def precision(n_rows, n_thresholds):
    data, grid = draw(n_rows), np.linspace(0, 0.99, n_thresholds)
    controller = mapie.BinaryClassificationController(
        lambda scores: np.column_stack([1 - scores, scores]),
        "precision",
        0.8,
        list_predict_params=grid,
    )
    ours = fit_time(
        data, Precision(0.8), lambda_grid=grid, p_value=HoeffdingBentkus(), procedure=Holm()
    )
    return against_mapie(ours, seconds(lambda: controller.calibrate(*data)))


def multilabel(**settings):
    data = draw((4000, 80))
    data[1][np.arange(4000), data[0].argmax(axis=1)] = 1  # MAPIE refuses a row with no label.

    def theirs():
        mapie.MultiLabelClassificationController(
            np.asarray, "precision", "ltt", 0.7, 0.9, predict_params=LABEL_GRID
        ).calibrate(*data)

    return against_mapie(fit_time(data, FalseDiscoveryRate(0.3), **settings), seconds(theirs))


def band():
    data, low, high = draw(10_000), np.linspace(0.01, 0.5, 100), np.linspace(0.5, 0.99, 100)
    controller = mapie.BinaryClassificationController(
        lambda scores, low, high: np.where(scores >= high, 1, np.where(scores < low, 0, np.nan)),
        [mapie.precision, mapie.negative_predictive_value],
        [0.8, 0.8],
        best_predict_param_choice=mapie.abstention_rate,
        list_predict_params=np.array([(a, b) for a in low for b in high]),
    )
    ours = fit_time(
        data,
        [Precision(0.8), NegativePredictiveValue(0.8)],
        rule=AbstentionBand(),
        lambda_grid={"low": low, "high": high},
        p_value=HoeffdingBentkus(),
        procedure=Holm(),
    )
    return against_mapie(ours, seconds(lambda: controller.calibrate(*data)))


def hamming():
    grid = {"low": np.linspace(0, 0.5, 100), "high": np.linspace(1, 0.5, 1000)}
    risks = [FalsePositiveRate(0.2), FalseNegativeRate(0.2)]
    took = fit_time(
        draw(10_000), risks, rule=AbstentionBand(), lambda_grid=grid, procedure=HammingGraph()
    )
    return f"{took:.2f} s"


def against_sort():
    data = draw(10**6)
    ours, sort = fit_time(data, Precision(0.8)), seconds(lambda: np.sort(data[0]))
    return f"{ours / sort:.1f}x ({ours * 1e3:.0f} ms against {sort * 1e3:.1f} ms)"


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


def memory():
    data = draw(10**7)
    tracemalloc.start()
    LTTCalibrator("precomputed", Precision(0.8)).fit(*data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{peak / data[0].nbytes:.1f}x"


def more_rows():
    small, large = (fit_time(draw(n_rows), Precision(0.8)) for n_rows in (10**6, 10**7))
    return f"{large / small:.1f}x"


def larger_grid():
    data = draw(10**4)
    small, large = (
        fit_time(data, Precision(0.8), lambda_grid=np.linspace(0, 1, n)) for n in (10**4, 10**5)
    )
    return f"{large / small:.1f}x"


WORK = [
    ("Precision, 100,000 rows x 1,000 thresholds", "200x MAPIE", lambda: precision(100_000, 1000)),
    (
        "Multilabel FDR, 4,000 x 80 x 100 thresholds",
        "100x MAPIE",
        lambda: multilabel(lambda_grid=LABEL_GRID, p_value=HoeffdingBentkus(), procedure=Holm()),
    ),
    ("The same rows, with our default grid, p-value and procedure", "none", multilabel),
    ("Two risks on a 100 x 100 abstention grid, 10,000 rows", "100x MAPIE", band),
    (
        "Precision, 1,000 rows x 100 thresholds",
        "no slower than MAPIE",
        lambda: precision(1000, 100),
    ),
    ("Hamming graph on a 100 x 1,000 grid", "seconds", hamming),
    ("Default fit on 10^6 scores, against one sort", "at most 10x", against_sort),
    ("Slowest first fit in a process, up to 10^6 scores", "under 1 s", first_fit),
    ("Peak memory at 10^7 scores, against the scores", "at most 6x", memory),
    ("Ten times the rows (10^6 to 10^7)", "at most 15x", more_rows),
    ("Ten times the grid (10^4 to 10^5)", "at most 15x", larger_grid),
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


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # MAPIE warns about abstentions and empty selections.
    print(f"{hardware()}\n\n| Work | Target | Measured |\n|---|---|---|")
    for name, target, measure in WORK:
        print(f"| {name} | {target} | {measure()} |", flush=True)
    selection_speed.main()
