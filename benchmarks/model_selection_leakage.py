"""False certificates from a leaking Pipeline, and what cross_validate_risk says of calibrators."""

import argparse
import warnings

import numpy as np
from hard_problems import NoMargin
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from ltt_sklearn import LTTCalibrator
from ltt_sklearn.exceptions import NotCertifiedWarning
from ltt_sklearn.model_selection import cross_validate_risk
from ltt_sklearn.procedures import FixedSequence
from ltt_sklearn.risks import Precision, Recall


def leakage(n_runs, n_rows=1000):
    """Labels are coin flips, so every certificate of 70% precision is false."""
    found = {"Calibrator last in the Pipeline": [], "Pipeline inside the calibrator": []}
    for seed in range(n_runs):
        rng = np.random.default_rng(seed)
        X, y = rng.normal(size=(n_rows, 2000)).astype(np.float32), rng.integers(2, size=n_rows)
        select, model = SelectKBest(k=100), LogisticRegression()
        outside = make_pipeline(select, LTTCalibrator(model, Precision(0.7), cv=0.5))
        inside = LTTCalibrator(make_pipeline(select, model), Precision(0.7), cv=0.5)
        fits = outside.fit(X, y)[-1], inside.fit(X, y)
        for flags, fitted in zip(found.values(), fits, strict=True):
            flags.append(fitted.certified_)
    return {name: np.mean(flags) for name, flags in found.items()}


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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    n_runs = parser.parse_args().runs
    warnings.simplefilter("ignore", NotCertifiedWarning)
    print("| Arrangement | False certificates |\n|---|---|")
    for name, share in leakage(n_runs).items():
        print(f"| {name} | {share:.2f} |")
    print("\n| Calibrator | Splits past the target | `share_missed` | `promise_broken` |")
    print("|---|---|---|---|")
    fine = {"lambda_grid": np.linspace(0, 1, 501), "procedure": FixedSequence()}
    for name, settings in {"Default": {}, "No margin": {"p_value": NoMargin(), **fine}}.items():
        shares = verdicts(LTTCalibrator("precomputed", Recall(0.9), **settings), n_runs)
        print("| {} | {:.2f} | {:.3f} | {:.2f} |".format(name, *shares))
