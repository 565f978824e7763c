"""Every pair of features gives its recorded certificate and decisions, wording aside.

After a deliberate change, record them again with: python -m tests.test_feature_pairs
"""

import hashlib
import itertools
import json
import warnings

import numpy as np
import pytest
from sklearn.naive_bayes import GaussianNB

from ltt_sklearn import IICOSSelector, LTTCalibrator, risks, rules
from ltt_sklearn.exceptions import NotCertifiedError
from ltt_sklearn.labeling import ActiveCalibrator
from ltt_sklearn.model_selection import LTTCalibratorCV
from ltt_sklearn.monitoring import RiskMonitor
from ltt_sklearn.p_values import Betting
from ltt_sklearn.procedures import ParetoTesting
from ltt_sklearn.selection import ConformalSelector, Similarity
from tests.helpers import ROOT, calibrated_scores, class_scores, label_scores, noisy_predictions

RECORDED = ROOT / "tests" / "data" / "feature_pairs.json"
N = 900
OLD, NEW = slice(600), slice(600, N)
RNG = np.random.default_rng(5)
GROUPS, REGION = np.arange(N) // 2, RNG.choice(["north", "south"], N)
WEIGHT, AMOUNT = RNG.uniform(1, 1.2, N), RNG.uniform(1, 2, N)
BINARY, CLASSES = calibrated_scores(N), class_scores(N)
LABELS, NUMBERS = label_scores(N), noisy_predictions(N)
TWO_MODELS = np.column_stack([BINARY[0], np.where(BINARY[1], 0.9, 0.1)]), BINARY[1]
GRID = [0.9, 0.7, 0.5, 0.3, 0.1]


def is_wrong(y, decision):
    return y != decision


def above(scores, cut):
    return scores >= cut


# The rows, the risks and any other settings.
TASKS = {
    "precision": (BINARY, [risks.Precision(0.75)], {}),
    "recall": (BINARY, [risks.Recall(0.7)], {}),
    "both": (BINARY, [risks.Precision(0.7), risks.Recall(0.6)], {}),
    "out of reach": (BINARY, [risks.Precision(0.999)], {}),
    "f1": (BINARY, [risks.F1(0.65)], {}),
    "own loss": (BINARY, [risks.make_risk(is_wrong, 0.35, binary=True)], {}),
    "own rule": (
        BINARY,
        [risks.Recall(0.6)],
        {"rule": rules.FunctionRule(above), "lambda_grid": GRID},
    ),
    "band": (BINARY, [risks.Precision(0.7), risks.AbstentionRate(0.5)], {}),
    "cascade": (TWO_MODELS, [risks.Accuracy(0.8)], {"rule": rules.Cascade(costs=[1, 9])}),
    "abstention": (CLASSES, [risks.Accuracy(0.7)], {}),
    "sets": (CLASSES, [risks.Coverage(0.75)], {}),
    "multilabel": (LABELS, [risks.FalseDiscoveryRate(0.3)], {"rule": rules.LabelSet()}),
    "interval": (NUMBERS, [risks.Coverage(0.7)], {"rule": rules.PredictionInterval()}),
    "error": (NUMBERS, [risks.MeanAbsoluteError(0.5, 1)], {}),
}
# Settings of the estimator, and arguments of fit. The names that have neither are read in `run`.
OPTIONS = {
    "groups": ({"max_rows_per_group": 1}, {"groups": GROUPS}),
    "pooled groups": ({"max_rows_per_group": 2}, {"groups": GROUPS}),
    "weights": ({"max_sample_weight": 1.2}, {"sample_weight": WEIGHT}),
    "rate": ({"sampling_rate": {0: 0.8}}, {}),
    "amount": ({}, {"amount": AMOUNT}),
    "segments": ({}, {"region": REGION}),
    "separate": ({}, {"region": REGION}),
    "by class": ({}, {}),
    "expectation": ({"delta": None}, {}),
    "grid": ({"lambda_grid": GRID}, {}),
    "betting": ({"p_value": Betting()}, {}),
    "pareto": ({"procedure": ParetoTesting()}, {}),
    "cv": ({"estimator": GaussianNB(), "cv": 0.7}, {}),
    "batches": ({}, {}),
    "active": ({}, {}),
    "search": ({}, {}),
    "monitor": ({}, {}),
}
SELECTORS = {
    "quota": {"n_select": 5},
    "delta": {"delta": 0.1},
    "similarity": {"similarity": Similarity(fraction=0.9, features=[1]), "n_select": 3},
    "cost": {"risk": risks.SelectionCost(3, 10, 1)},
    "cv": {"estimator": GaussianNB(), "cv": 0.7, "score_column": None},
    "cap": {"max_lfdr": 1},
}
CASES = [
    *((task,) for task in TASKS),
    *itertools.product(TASKS, OPTIONS),
    *(
        (task, *pair)
        for task in ("precision", "recall")
        for pair in itertools.combinations(OPTIONS, 2)
    ),
    *(("selector", *pair) for pair in itertools.combinations_with_replacement(SELECTORS, 2)),
    ("conformal",),
]


def digest(values):
    values = np.asarray(values)
    values = values.round(8) + 0.0 if values.dtype.kind == "f" else values
    return hashlib.sha256(str(values.tolist()).encode()).hexdigest()[:12]


def facts(certificate):
    """Return what a certificate says, without its sentences."""
    content = json.loads(certificate.to_json())
    claims = ("name", "target", "certified", "estimate", "count", "p_value", "pooled")
    method = {
        name: value
        for name, value in content["method"].items()
        if name.startswith(("n_", "delta", "next", "grid", "max_", "objective_", "random"))
    }
    return {
        "claims": [[claim[key] for key in claims] for claim in content["claims"]],
        "groups": [[each["group"], each["setting"]] for each in content["groups"]],
        "method": method,
        **{key: content[key] for key in ("certified", "guarantee", "delta", "setting", "rule")},
    }


def wrapped(risk, options):
    risk = risk.__sklearn_clone__()
    if "amount" in options:
        risk.set_params(weight="amount", max_weight=2)
    if options & {"segments", "separate", "by class"}:
        by = "y" if "by class" in options else "region"
        return risks.PerGroup(risk, by, separate="separate" in options)
    return risk


def run_selector(options):
    X, y = np.column_stack([BINARY[0], NUMBERS[0][:, 0]]), BINARY[1]
    settings = {"estimator": "precomputed", "score_column": 0, "random_state": 0}
    selector = ConformalSelector(**settings)
    if options:
        settings["risk"] = risks.FalseDiscoveryRate(0.3)
        for name in sorted(options):
            settings |= SELECTORS[name]
        selector = IICOSSelector(**settings)
    selector.fit(X[OLD], y[OLD])
    return facts(selector.certificate_) | {"decisions": digest(selector.select(X[NEW]))}


def run(task, options):
    if task in ("selector", "conformal"):
        return run_selector(options)
    (X, y), given, settings = TASKS[task]
    settings, params = {"estimator": "precomputed", "random_state": 0, **settings}, {}
    settings["risk"] = [wrapped(risk, options) for risk in given]
    for name in sorted(options):
        settings |= OPTIONS[name][0]
        params |= OPTIONS[name][1]
    if "by class" in options:
        params.pop("region", None)
    if "cv" in options:
        X = X.reshape(N, -1)

    def part(rows):
        return {name: values[rows] for name, values in params.items()}

    model = ActiveCalibrator(**settings) if "active" in options else LTTCalibrator(**settings)
    if "search" in options:
        model = LTTCalibratorCV(model, {"verbose": [0]}, cv=2, random_state=0)
    if "batches" in options:
        for rows in (slice(250), slice(250, 400), slice(400, 600)):
            model.partial_fit(X[rows], y[rows], **part(rows))
    else:
        labels = (lambda rows: y[rows]) if "active" in options else y[OLD]
        model.fit(X[OLD], labels, **part(OLD))
    found = facts(model.certificate_)
    found["results"] = digest([digest(model.results_[name]) for name in sorted(model.results_)])
    segments = {"region": REGION[NEW]} if "region" in params else {}
    try:
        for method in ("predict", "answered", "predict_set", "predict_interval", "stage"):
            if hasattr(model, method):
                found[method] = digest(getattr(model, method)(X[NEW], **segments))
        found["score"] = float(model.score(X[NEW], y[NEW], **part(NEW)))
        if "monitor" in options:
            monitor = RiskMonitor(model).update(X[NEW], y[NEW], **part(NEW))
            found["evidence"] = monitor.results["evidence"].tolist()
    except NotCertifiedError:
        found["predict"] = "no fallback"
    return found


def record(case):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        try:
            return json.loads(json.dumps(run(case[0], set(case[1:]))))
        except (ValueError, TypeError, AttributeError):
            return "refused"


def assert_close(found, recorded, where):
    if isinstance(recorded, dict):
        for key, value in recorded.items():
            assert_close(found[key], value, f"{where}[{key!r}]")
    elif isinstance(recorded, list):
        for index, pair in enumerate(zip(found, recorded, strict=True)):
            assert_close(*pair, f"{where}[{index}]")
    elif isinstance(recorded, float):
        assert found == pytest.approx(recorded, rel=1e-6, nan_ok=True), where
    else:
        assert found == recorded, where


@pytest.fixture(scope="module")
def recorded():
    return json.loads(RECORDED.read_text("utf-8"))


@pytest.mark.parametrize("case", CASES, ids=", ".join)
def test_it_gives_what_was_recorded(case, recorded):
    found, expected = record(case), recorded[", ".join(case)]
    assert (found == "refused") == (expected == "refused")
    assert_close(found, expected, "it")


if __name__ == "__main__":
    lines = [f"{json.dumps(', '.join(case))}: {json.dumps(record(case))}" for case in CASES]
    RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")
