"""Compare procedures where the band alone does not apply: the measurements behind the defaults."""

import itertools

import numpy as np

from ltt_sklearn import LTTCalibrator
from ltt_sklearn.procedures import (
    FixedSequence,
    Holm,
    ParetoTesting,
    SplitFixedSequence,
    UniformBand,
)
from ltt_sklearn.risks import (
    AbstentionRate,
    Accuracy,
    NegativePredictiveValue,
    PerGroup,
    Precision,
    Recall,
    make_risk,
)
from ltt_sklearn.rules import AbstentionBand
from tests.validity.laws import tuning_laws

LINE = np.linspace(0.99, 0, 100)
SQUARE = {"low": np.linspace(0.02, 0.5, 10), "high": np.linspace(0.98, 0.5, 10)}


def is_false(y, decision):
    return y == 0


def is_flagged(y, decision):
    return decision == 1


def is_missed(y, decision):
    return (y == 1) & (decision == 0)


def recall(law, setting):
    return law.recall(setting["threshold"])


def specificity(law, setting):
    selected, true = law.above(setting["threshold"])
    return 1 - (selected - true) / (1 - law.positives_above[0])


def answered(law, setting):
    return 1 - law.above(setting["low"])[0] + law.above(setting["high"])[0]


def both_ways(target):
    return [Precision(target), NegativePredictiveValue(target)]


# Name: the risks for a law and a target, the rule, the 100-point grid and the true usefulness.
JOBS = {
    "Precision with recall": (
        lambda law, target: [Precision(target), Recall(max(0.6 * law.best_recall(target), 0.01))],
        None,
        LINE,
        recall,
    ),
    "Precision in 4 groups": (
        lambda law, target: PerGroup(Precision(target - 0.1), by="group"),
        None,
        LINE,
        recall,
    ),
    "Own conditional risk": (
        lambda law, target: make_risk(is_false, 1 - target, binary=True, where=is_flagged),
        None,
        LINE,
        recall,
    ),
    "Own plain risk": (
        lambda law, target: make_risk(
            is_missed, (1 - target) * law.positives_above[0], binary=True
        ),
        None,
        LINE,
        specificity,
    ),
    "Abstention: precision, NPV": (
        lambda law, target: both_ways(target),
        AbstentionBand(),
        SQUARE,
        answered,
    ),
    "Abstention: precision, NPV, rate": (
        lambda law, target: [*both_ways(target), AbstentionRate(0.6)],
        AbstentionBand(),
        SQUARE,
        answered,
    ),
    "Abstention: accuracy": (
        lambda law, target: Accuracy(target),
        AbstentionBand(),
        SQUARE,
        answered,
    ),
}


def usefulness(job, n_rows, runs, procedure, on_grid):
    """Return the mean true usefulness over laws and targets; 0 where nothing is certified."""
    risks, rule, grid, truth = JOBS[job]
    values, metadata = [], {"group": np.arange(n_rows) % 4} if "groups" in job else {}
    for law, target in itertools.product(tuning_laws().values(), (0.8, 0.9)):
        calibrator = LTTCalibrator(
            "precomputed",
            risks(law, target),
            rule=rule,
            procedure=procedure,
            lambda_grid=grid if on_grid else None,
        )
        rng = np.random.default_rng(n_rows)
        for _ in range(runs):
            setting = calibrator.fit(*law.draw(n_rows, rng), **metadata).best_lambda_
            values.append(0 if setting is None else truth(law, setting))
    return np.mean(values)


NESTED = ("Precision in 4 groups", "Abstention: precision, NPV")
SCHEMES = {
    "Default": (None, False),
    "Default, same grid": (None, True),
    "Holm": (Holm(), True),
    "10 starts": (FixedSequence(10), True),
    "Band": (UniformBand(), True),
    "Split sequence": (SplitFixedSequence(), True),
    "Pareto": (ParetoTesting(), True),
}


def main(runs=20):
    print(f"| Job | n | {' | '.join(SCHEMES)} |\n" + "|---" * (len(SCHEMES) + 2) + "|")
    for job, n_rows in itertools.product(JOBS, (500, 5000)):
        row = [
            f"{usefulness(job, n_rows, runs, *scheme):.3f}"
            if name != "Band" or job in NESTED
            else ""
            for name, scheme in SCHEMES.items()
        ]
        print(f"| {job} | {n_rows:,} | {' | '.join(row)} |", flush=True)
