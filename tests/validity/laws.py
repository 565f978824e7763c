"""Laws of (score, label) whose true precision and recall are known at every threshold."""

from dataclasses import dataclass

import numpy as np
from scipy import stats
from scipy.special import expit

CELLS = 50_000
RANKS = (np.arange(CELLS) + 0.5) / CELLS


@dataclass
class Law:
    """Equally likely cells, each with a score and a chance that the label is 1."""

    scores: np.ndarray  # Never decreasing.
    chances: np.ndarray

    def __post_init__(self):
        self.positives_above = np.append(np.cumsum(self.chances[::-1])[::-1], 0) / len(self.scores)

    def draw(self, n_rows, rng):
        cells = rng.integers(len(self.scores), size=n_rows)
        return self.scores[cells], (rng.random(n_rows) < self.chances[cells]).astype(int)

    def above(self, thresholds):
        """Return P(score >= t) and P(score >= t, y = 1)."""
        first = np.searchsorted(self.scores, thresholds)
        return 1 - first / len(self.scores), self.positives_above[first]

    def precision(self, thresholds):
        selected, true = self.above(thresholds)
        return np.where(selected > 0, true / np.maximum(selected, 1e-300), 1.0)

    def recall(self, thresholds):
        return self.above(thresholds)[1] / self.positives_above[0]

    def negative_predictive_value(self, thresholds):
        selected, true = self.above(thresholds)
        missed = self.positives_above[0] - true
        return np.where(selected < 1, 1 - missed / np.maximum(1 - selected, 1e-300), 1.0)

    def best_recall(self, at_least):
        """Return the best recall of any threshold that meets the precision target."""
        meets = self.precision(self.scores) >= at_least
        return self.recall(self.scores)[meets].max(initial=0)


def calibrated(scores):
    return Law(scores, scores)


def binormal(prevalence, separation):
    """Unit normal scores `separation` apart, reported as the true probability."""
    x = np.linspace(-8, 8 + separation, 200_001)
    cdf = (1 - prevalence) * stats.norm.cdf(x) + prevalence * stats.norm.cdf(x - separation)
    odds = separation * np.interp(RANKS, cdf, x) - separation**2 / 2
    return calibrated(expit(odds + np.log(prevalence / (1 - prevalence))))


def pieces(cuts, chances):
    return Law(RANKS, np.array(chances)[np.searchsorted(cuts, RANKS)])


def reported_laws():
    """The seven laws of the power benchmark."""
    return {
        "uniform": calibrated(RANKS),
        "Beta(.5, .5)": calibrated(stats.beta.ppf(RANKS, 0.5, 0.5)),
        "Beta(2, 2)": calibrated(stats.beta.ppf(RANKS, 2, 2)),
        "20 ties": calibrated((np.floor(20 * RANKS) + 0.5) / 20),
        "squashed": Law(0.1 + 0.8 * RANKS, RANKS),
        "2% positives": binormal(0.02, 3.5),
        "not monotone": pieces([0.5, 0.6, 0.97], [0.1, 0.6, 0.98, 0.5]),
    }


def tuning_laws():
    """Other laws, on which the defaults are tuned."""
    return {
        "Beta(.3, .7)": calibrated(stats.beta.ppf(RANKS, 0.3, 0.7)),
        "Beta(1.5, .8)": calibrated(stats.beta.ppf(RANKS, 1.5, 0.8)),
        "Beta(1, 1.5)": calibrated(stats.beta.ppf(RANKS, 1, 1.5)),
        "weak, balanced": binormal(0.5, 1.1),
        "30% positives": binormal(0.3, 2.0),
        "10% positives": binormal(0.1, 2.2),
        "5% positives": binormal(0.05, 4.0),
        "8 ties": calibrated((np.floor(8 * RANKS) + 0.9) / 8),
        "noisy labels": Law(RANKS, 0.03 + 0.94 * expit(12 * (RANKS - 0.65))),
        "small pure top": pieces([0.3, 0.9], [0.1, 0.55, 0.99]),
    }
