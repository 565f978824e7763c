"""What cross_validate_risk says of calibrators."""

import numpy as np

from ltt_sklearn import LTTCalibrator
from ltt_sklearn.model_selection import cross_validate_risk
from ltt_sklearn.procedures import FixedSequence
from ltt_sklearn.risks import Recall
from tests.validity.controls import NoMargin


def verdicts(calibrator, n_runs, n_rows=2000):
    """Return the mean shares of splits past the target and missed, and the share of alarms."""
    found = []
    for seed in range(n_runs):
        rng = np.random.default_rng(seed)
        scores = rng.random(n_rows)
        report = cross_validate_risk(calibrator, scores, rng.random(n_rows) < scores)
        past = np.mean(report.results["recall_estimate"] < 0.9)
        found.append((past, report.share_missed, report.promise_broken))
    return np.mean(found, axis=0)


def main(runs=100):
    print("| Calibrator | Splits past the target | `share_missed` | `promise_broken` |")
    print("|---|---|---|---|")
    fine = {"lambda_grid": np.linspace(0, 1, 501), "procedure": FixedSequence()}
    for name, settings in {"Default": {}, "No margin": {"p_value": NoMargin(), **fine}}.items():
        shares = verdicts(LTTCalibrator("precomputed", Recall(0.9), **settings), runs)
        print("| {} | {:.2f} | {:.3f} | {:.2f} |".format(name, *shares))
