"""What a target of "best" promises, as a share of what is true, and how long it takes."""

import timeit
import warnings

import numpy as np

from ltt_sklearn import LTTCalibrator
from ltt_sklearn.exceptions import NotCertifiedWarning
from ltt_sklearn.risks import Precision, Recall
from tests.validity.laws import reported_laws

SIZES = (200, 1000, 5000)


def fits(risks, law, n_rows, runs):
    for run in range(runs):
        scores, y = law.draw(n_rows, np.random.default_rng(run))
        calibrator = LTTCalibrator("precomputed", risks, pos_label=1, random_state=run)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", NotCertifiedWarning)
            yield calibrator.fit(scores, y) if y.any() else None


def bound_at_recall(law, n_rows, runs):
    """Return the precision promised at a recall of 0.7, over the true best; a failure counts 0."""
    best = law.precision(law.scores)[law.recall(law.scores) >= 0.7].max()
    found = fits([Precision("best"), Recall(0.7)], law, n_rows, runs)
    return sum(each.certificate_.claims[0].target or 0 for each in found if each) / runs / best


def recall_kept(law, n_rows, runs, is_stated):
    """Return the recall at a precision of 0.8, over the true best, stated first or chosen after."""
    risks = Precision(0.8) if is_stated else [Precision("best"), Recall("best")]
    total = 0.0
    for each in filter(None, fits(risks, law, n_rows, runs)):
        results = each.results_
        passes = results["certified"] if is_stated else results["precision_bound"] >= 0.8
        total += law.recall(results["param_threshold"][passes]).max(initial=0)
    return total / runs / law.best_recall(0.8)


def seconds(risks, scores, y):
    calibrator = LTTCalibrator("precomputed", risks)
    return min(timeit.repeat(lambda: calibrator.fit(scores, y), number=1, repeat=7))


def main(runs=40):
    laws = reported_laws()
    rows = {
        "precision bound at recall 0.7": bound_at_recall,
        "recall kept, choosing afterwards": lambda *given: recall_kept(*given, False),
        "recall kept, target stated first": lambda *given: recall_kept(*given, True),
    }
    for title, measure in rows.items():
        means = [np.mean([measure(law, n, runs) for law in laws.values()]) for n in SIZES]
        print(title, np.round(means, 3))
    scores, y = laws["Beta(.5, .5)"].draw(10**6, np.random.default_rng(0))
    for risks in None, [Precision("best"), Recall(0.7)], [Precision("best"), Recall("best")]:
        print(f"{risks}: {seconds(risks, scores, y):.3f} s on a million rows")
