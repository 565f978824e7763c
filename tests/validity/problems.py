"""Least favourable problems with known true risk, for the validity benchmark and the tests."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.stats import norm

from ltt_sklearn import LTTCalibrator
from ltt_sklearn.p_values import Betting
from ltt_sklearn.procedures import HammingGraph, Holm, UniformBand
from ltt_sklearn.risks import (
    AbstentionRate,
    Accuracy,
    Coverage,
    ErrorAbove,
    FalseDiscoveryRate,
    FalseNegativeRate,
    FalsePositiveRate,
    MeanAbsoluteError,
    MeanSquaredError,
    NegativePredictiveValue,
    PerGroup,
    Precision,
    Recall,
    make_risk,
)
from ltt_sklearn.rules import AbstentionBand, FunctionRule, PredictionSet
from tests.validity.controls import NO_CORRECTION, NO_MARGIN
from tests.validity.laws import RANKS, Law, pieces
from tests.validity.simulation import DELTA, quietly

GOOD = 0.7999  # Just short of the target of 0.8.


@dataclass
class HardProblem:
    risk: object
    draw: Callable  # rng -> X, y and perhaps the metadata for fit
    is_null: Callable  # the grid's columns -> whether each λ truly misses a target
    naive: dict
    settings: dict = field(default_factory=dict)
    cheap: bool = True
    ignored: tuple = ()  # The metadata that the naive run does not pass.

    def false_share(self, runs, naive=False):
        """Return the share of runs that certify any λ that misses a target."""
        settings = {"risk": self.risk, **self.settings, **(self.naive if naive else {})}
        calibrator = LTTCalibrator("precomputed", delta=DELTA, **settings)
        false = 0
        with quietly():
            for run in range(runs):
                X, y, *metadata = self.draw(np.random.default_rng(run))
                passed = {k: v for k, v in metadata if not (naive and k in self.ignored)}
                results = calibrator.set_params(random_state=run).fit(X, y, **passed).results_
                grid = {key[6:]: v for key, v in results.items() if key.startswith("param_")}
                false += np.any(results["certified"] & self.is_null(**grid))
        return false / runs


def always(**grid):
    return True


def precision_on(law, n_rows, target=0.8, sort=False, cheap=True):
    def draw(rng):
        scores, y = law.draw(n_rows, rng)
        order = np.argsort(y) if sort else slice(None)
        return scores[order], y[order]

    def is_null(threshold):
        return law.precision(threshold) < target

    return HardProblem(Precision(target), draw, is_null, NO_CORRECTION, cheap=cheap)


def comb(teeth):
    """The label is a function of the score; precision touches 0.8 from below at each tooth."""
    return Law(RANKS, (RANKS * teeth % 1 < 0.8).astype(float))


FLAT = pieces([], [GOOD])
TWO_SIDED = pieces([0.5], [1 - GOOD, GOOD])  # Every band misses 0.8 in each metric, some barely.


def precision_in_groups(rng):
    """Group 0 is barely short at every threshold; the others are perfect, and hide it."""
    group = rng.integers(3, size=1500)
    y = (rng.random(1500) < GOOD) | (group > 0)
    return rng.random(1500), y.astype(int), ("group", group)


def recall_in_groups(rng):
    """Group 0 has uniform scores, and so recall 1 - t; the others are far safer."""
    group = rng.integers(3, size=900)
    return rng.random(900) + (group > 0), (rng.random(900) < 0.7).astype(int), ("group", group)


def shifted_classes(rng):
    """Scores are uniform on [0, 1] for negatives and on [0.8, 1.8] for positives."""
    y = rng.integers(2, size=800)
    return rng.random(800) + 0.8 * y, y


def flat_multiclass(rng):
    top, confidence = rng.integers(3, size=600), rng.uniform(0.4, 1, 600)
    scores = np.where(np.arange(3) == top[:, None], confidence[:, None], 0.1)
    return scores, np.where(rng.random(600) < GOOD, top, (top + 1) % 3)


def uniform_multiclass(rng):
    return rng.random((600, 3)), rng.integers(3, size=600)


def uniform_multilabel(rng):
    """A label is false 30% of the time, whatever its score; rows come sorted by their labels."""
    y = rng.random((200, 4)) < 0.7
    return rng.random((200, 4)), y[np.argsort(-y.sum(axis=1))]


def one_label_in_four(rng):
    """Each row has one true label, so that its loss has the largest variance that it can."""
    return rng.random((200, 4)), np.eye(4, dtype=bool)[np.sort(rng.integers(4, size=200))]


def scaled_noise(rng):
    spread = rng.uniform(0.5, 2, 400)
    return np.column_stack([np.zeros(400), spread]), rng.normal(size=400) * spread


def flat_errors(rng):
    """The error is 1 just over 20% of the time and otherwise 0, whatever the uncertainty."""
    return np.column_stack([np.zeros(400), rng.random(400)]), 1.0 * (rng.random(400) > GOOD)


def with_outlier_score(rng):
    return rng.random((400, 4)), rng.integers(3, size=400)


def two_stages(outputs, outlier, threshold):
    return outputs[:, :3] >= threshold, outputs[:, 3] <= outlier


def is_false(y, decision):
    return y == 0


def is_flagged(y, decision):
    return decision == 1


BAND = {"rule": AbstentionBand()}
FEW = {"lambda_grid": np.linspace(1, 0, 41)}
PROBLEMS = {
    "Precision: flat, n = 200": precision_on(FLAT, 200),
    "Precision: flat, n = 2,000": precision_on(FLAT, 2000),
    "Precision: comb, 20 teeth": precision_on(comb(20), 1000, target=0.8001),
    "Precision: comb, 500 teeth": precision_on(comb(500), 1000, target=0.8001),
    "Precision: oscillating": precision_on(Law(RANKS, 0.8 + 0.1 * np.cos(60 * RANKS)), 1000),
    "Precision: 10 tied scores": precision_on(Law(np.floor(10 * RANKS), FLAT.chances), 1000),
    "Precision: rare positives": precision_on(pieces([0.96], [0, GOOD]), 5000),
    "Precision: sorted by label": precision_on(FLAT, 1000, sort=True),
    "Precision: past the cut-off, n = 10,000": precision_on(pieces([], [0.4999]), 10_000, 0.5),
    "Precision: past the cut-off, n = 200,000": precision_on(FLAT, 200_000, cheap=False),
    "Precision in 3 groups": HardProblem(
        PerGroup(Precision(0.8), "group"), precision_in_groups, always, NO_CORRECTION
    ),
    "Precision in 3 groups, under the band": HardProblem(
        PerGroup(Precision(0.8), "group"),
        precision_in_groups,
        always,
        NO_CORRECTION,
        {"procedure": UniformBand()},
    ),
    "Recall in 3 groups": HardProblem(
        PerGroup(Recall(0.8), "group"),
        recall_in_groups,
        lambda threshold: threshold > 0.2,
        NO_MARGIN,
    ),
    "Precision with recall": HardProblem(
        [Precision(0.8), Recall(0.02)], lambda rng: FLAT.draw(1000, rng), always, NO_CORRECTION
    ),
    "Recall with false positive rate": HardProblem(
        [Recall(0.7), FalsePositiveRate(0.3)],
        shifted_classes,
        lambda threshold: (threshold < 0.7) | (threshold > 1.1),
        NO_CORRECTION,
    ),
    "Own conditional risk": HardProblem(
        make_risk(is_false, 0.2, binary=True, where=is_flagged),
        lambda rng: FLAT.draw(1000, rng),
        always,
        NO_CORRECTION,
    ),
    "2-D band: precision and NPV": HardProblem(
        [Precision(0.8), NegativePredictiveValue(0.8)],
        lambda rng: pieces([0.5], [0, GOOD]).draw(1000, rng),
        always,
        NO_CORRECTION,
        BAND,
        cheap=False,
    ),
    "2-D band: abstention rate, every pair of scores": HardProblem(
        AbstentionRate(0.2),
        lambda rng: (rng.random(300), rng.integers(2, size=300)),
        lambda low, high: high.clip(0, 1) - low.clip(0, 1) > 0.2,
        NO_CORRECTION,
        {**BAND, "procedure": UniformBand()},
        cheap=False,
    ),
    "Own conditional risk: 20 rows, scores of any scale": HardProblem(
        make_risk(is_false, 0.2, binary=True, where=is_flagged),
        lambda rng: (rng.normal(0, 30, 20), (rng.random(20) < GOOD).astype(int)),
        always,
        NO_MARGIN,
        {"pos_label": 1},
    ),
    "2-D band: accuracy": HardProblem(
        Accuracy(0.8), lambda rng: TWO_SIDED.draw(1000, rng), always, NO_CORRECTION, BAND
    ),
    "2-D band: accuracy, Hamming graph": HardProblem(
        Accuracy(0.8),
        lambda rng: TWO_SIDED.draw(1000, rng),
        always,
        NO_CORRECTION,
        {
            **BAND,
            "procedure": HammingGraph(),
            "lambda_grid": {"low": np.linspace(0.1, 0.5, 9), "high": np.linspace(0.5, 0.9, 9)},
        },
    ),
}
TASKS = {
    "Selective classification": HardProblem(Accuracy(0.8), flat_multiclass, always, NO_CORRECTION),
    "One class against the rest": HardProblem(
        Recall(0.8),
        uniform_multiclass,
        lambda threshold: threshold > 0.2,
        NO_MARGIN,
        {"pos_label": 2},
    ),
    "Prediction sets": HardProblem(
        Coverage(0.8), uniform_multiclass, lambda threshold: threshold > 0.2, NO_MARGIN
    ),
    "Multilabel FDR, sorted rows": HardProblem(
        FalseDiscoveryRate(0.3 * (1 - 0.8**4) - 1e-6),
        uniform_multilabel,
        lambda threshold: threshold < 0.8001,
        NO_MARGIN,
        FEW,
    ),
    "Multilabel FNR": HardProblem(
        FalseNegativeRate(0.1999),
        uniform_multilabel,
        lambda threshold: threshold > 0.1999,
        NO_MARGIN,
        FEW,
    ),
    "Multilabel FNR, on the tested rows' scores": HardProblem(
        FalseNegativeRate(0.1999),
        one_label_in_four,
        lambda threshold: threshold > 0.1999,
        NO_MARGIN,
    ),
    "Recall of prediction sets": HardProblem(
        Recall(0.8),
        uniform_multiclass,
        lambda threshold: threshold > 0.2,
        NO_MARGIN,
        {"rule": PredictionSet()},
    ),
    "Prediction intervals": HardProblem(
        Coverage(0.8), scaled_noise, lambda radius: radius < norm.ppf(0.9), NO_MARGIN
    ),
    "Selective regression: ErrorAbove": HardProblem(
        ErrorAbove(0.5, 0.2), flat_errors, always, NO_CORRECTION
    ),
    "Selective regression: absolute error": HardProblem(
        MeanAbsoluteError(0.2, max_loss=1), flat_errors, always, NO_MARGIN, FEW
    ),
    "Selective regression: Betting under Holm": HardProblem(
        MeanAbsoluteError(0.2, max_loss=1),
        flat_errors,
        always,
        NO_MARGIN,
        {"lambda_grid": np.linspace(1, 0.1, 10), "procedure": Holm(), "p_value": Betting()},
    ),
    "Selective regression: squared error": HardProblem(
        MeanSquaredError(0.2, max_loss=1), flat_errors, always, NO_MARGIN, FEW
    ),
    "Two stages": HardProblem(
        [AbstentionRate(0.1999), Coverage(0.8001)],
        with_outlier_score,
        lambda outlier, threshold: (outlier < 0.8001) | (threshold > 0.1999),
        NO_MARGIN,
        {
            "rule": FunctionRule(two_stages),
            "lambda_grid": {"outlier": [1, 0.95, 0.9, 0.8], "threshold": [0.05, 0.1, 0.15, 0.2]},
        },
    ),
}
PROBLEMS.update({name: replace(problem, cheap=False) for name, problem in TASKS.items()})
