"""How often RiskMonitor ever alarms on streams whose risk is exactly at its target.

Each control removes one correction, and must alarm far too often.
"""

import warnings
from contextlib import nullcontext
from functools import partial

import numpy as np

from ltt_sklearn import LTTCalibrator
from ltt_sklearn.monitoring import RiskMonitor
from ltt_sklearn.risks import F1, PerGroup, Precision
from tests.validity.controls import (
    groups_as_they_end,
    sorted_batch_as_given,
    whole_level_for_each_target,
)

FALSE_ALARM = 0.1
N_REGIONS = 10


def flagger(risk, params=None, **settings):
    """Return a calibrator that flags the scores above 0.5."""
    y = np.arange(8000) % 2
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        calibrator = LTTCalibrator("precomputed", risk, lambda_grid=[0.5], **settings)
        return calibrator.fit(y.astype(float), y, **(params or {}))


def flagged(is_wrong, **params):
    """Return the arguments of an update in which every row was flagged."""
    return {"y": 1 - is_wrong, "decisions": np.ones(len(is_wrong), int), **params}


def plain(rng, n_rows, alpha=0.1):
    return flagged(rng.random(n_rows) < alpha)


def rare(rng, n_rows):
    return plain(rng, n_rows, 0.002)


def f1(rng, n_rows):
    """True positives, false positives and false negatives at 4 : 1 : 1 give an F1 of 0.8."""
    cell = rng.integers(6, size=n_rows)
    return {"y": (cell != 0).astype(int), "decisions": (cell != 1).astype(int)}


def regions(rng, n_rows):
    return plain(rng, n_rows) | {"region": rng.integers(N_REGIONS, size=n_rows)}


def sampled(rng, n_rows):
    """Half of the correct rows get a label, and all of the errors."""
    is_wrong = rng.random(n_rows) < 0.1 / (0.1 + 0.9 / 2)
    return flagged(is_wrong, sample_weight=np.where(is_wrong, 1, 2))


def clustered(rng, n_rows):
    """All ten rows of a group are right, or all are wrong."""
    groups = np.arange(n_rows) // 10
    return flagged((rng.random(n_rows) < 0.1)[groups], groups=groups)


def interleaved(rng, n_rows):
    """The wrong groups have 20 rows and the others one, and the rows are shuffled."""
    is_wrong = rng.random(round(n_rows / 2.9)) < 0.1
    groups = rng.permutation(np.repeat(np.arange(len(is_wrong)), np.where(is_wrong, 20, 1)))
    return flagged(is_wrong[groups], groups=groups)


def by_label(rng, n_rows):
    """The errors come first."""
    return flagged(np.sort(rng.random(n_rows) < 0.1)[::-1])


def without(stream, name):
    return lambda rng, n_rows: {k: v for k, v in stream(rng, n_rows).items() if k != name}


def restarted(calibrator, batch):
    """Control: forget the past by starting a new monitor, at the full level, 25 times."""
    parts = zip(*(np.array_split(batch[name], 25) for name in ("y", "decisions")), strict=True)
    return any(watch(calibrator, {"y": y, "decisions": made}) for y, made in parts)


def watch(calibrator, batch, **settings):
    return RiskMonitor(calibrator, FALSE_ALARM, **settings).update(None, **batch).alarm


def weighted(calibrator, batch):
    return watch(calibrator, batch, max_sample_weight=2)


def cases():
    """Return each case's calibrator, stream, way of watching and patch, by name."""
    precision = flagger(Precision(0.9))
    by_region = flagger(
        PerGroup(Precision(0.9), by="region"), {"region": np.arange(8000) // 2 % N_REGIONS}
    )
    grouped = flagger(Precision(0.9), {"groups": np.arange(8000) // 2})
    unshared = partial(whole_level_for_each_target, FALSE_ALARM)
    return {
        "precision 0.9": (precision, plain, watch, nullcontext),
        "precision 0.998": (flagger(Precision(0.998)), rare, watch, nullcontext),
        "F1 0.8": (flagger(F1(0.8)), f1, watch, nullcontext),
        "ten regions": (by_region, regions, watch, nullcontext),
        "sampled labels": (precision, sampled, weighted, nullcontext),
        "groups of ten": (grouped, clustered, watch, nullcontext),
        "interleaved groups": (grouped, interleaved, watch, nullcontext),
        "sorted by label": (precision, by_label, watch, nullcontext),
        "control: restarts": (precision, plain, restarted, nullcontext),
        "control: no sharing": (by_region, regions, watch, unshared),
        "control: no weights": (precision, without(sampled, "sample_weight"), watch, nullcontext),
        "control: no groups": (precision, without(clustered, "groups"), watch, nullcontext),
        "control: no shuffle": (grouped, interleaved, watch, groups_as_they_end),
        "control: read as sorted": (precision, by_label, watch, sorted_batch_as_given),
    }


def alarm_rate(case, n_runs, n_rows):
    calibrator, stream, run, patch = case
    rng = np.random.default_rng(0)
    with patch():
        return np.mean([run(calibrator, stream(rng, n_rows)) for _ in range(n_runs)])
