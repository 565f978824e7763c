"""The objects that are saved in each format, and the rows that they are fitted on."""

import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.base import clone

from ltt_sklearn import (
    FunctionClassifier,
    FunctionRegressor,
    IICOSSelector,
    LTTCalibrator,
    exceptions,
    learn_then_test,
    p_values,
    plotting,
    procedures,
    risks,
    rules,
)
from ltt_sklearn.labeling import ActiveCalibrator
from ltt_sklearn.model_selection import LTTCalibratorCV, Race, cross_validate_risk, make_scorers
from ltt_sklearn.monitoring import RiskMonitor
from ltt_sklearn.selection import ConformalSelector, Interval, KernelLFDR, LogisticLFDR, Similarity
from tests import saved_models as own
from tests.helpers import calibrated_scores, class_scores, label_scores, noisy_predictions

N_FIT, N_NEW = 400, 30
GRID = [0.9, 0.8, 0.7, 0.6, 0.5, 0.3, 0.1]


def draw_tables():
    """Return each data set as plain lists: X, y and any metadata."""
    n, rng = N_FIT + N_NEW, np.random.default_rng(0)
    scores, y = calibrated_scores(n)
    words, X = np.array(["ok", "fraud"])[y], rng.normal(size=(n, 3)) + np.outer(y, [2.5, 0, 0])

    def plain(values):
        if isinstance(values, dict):
            return {name: plain(each) for name, each in values.items()}
        return (values.round(2) if values.dtype.kind == "f" else values).tolist()

    frame = {"x": X[:, 0], "z": X[:, 1], "fee": rng.random(n), "town": rng.choice(["N", "S"], n)}
    tables = {
        "scores": {"X": scores, "y": y},
        "amounts": {"X": scores, "y": y, "amount": rng.uniform(0, 5, n)},
        "units": {"X": scores, "y": y, "groups": np.arange(n) // 2, "sample_weight": np.ones(n)},
        "named": {"X": {"ok": 1 - scores, "fraud": scores}, "y": words},
        "features": {"X": X, "y": y},
        "frame": {"X": frame, "y": words},
        "classes": dict(zip("Xy", class_scores(n, n_classes=3), strict=True)),
        "labels": dict(zip("Xy", label_scores(n, n_labels=3), strict=True)),
        "numbers": dict(zip("Xy", noisy_predictions(n), strict=True)),
    }
    return plain(tables)


def split(table):
    """Return the rows to fit on and the new rows, each as (X, y, metadata)."""
    X = pd.DataFrame(table["X"]) if isinstance(table["X"], dict) else np.array(table["X"])
    metadata = {name: np.array(values) for name, values in table.items() if name not in ("X", "y")}
    return [
        (X[rows], np.array(table["y"])[rows], {name: each[rows] for name, each in metadata.items()})
        for rows in (slice(N_FIT), slice(N_FIT, None))
    ]


def fit(estimator, table):
    X, y, metadata = split(table)[0]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", exceptions.NotCertifiedWarning)
        return estimator.fit(X, y, **metadata)


def trained(kind, table):
    return kind().fit(*split(table)[1][:2])


def on_scores(risk, **settings):
    return LTTCalibrator("precomputed", risk, **{"lambda_grid": GRID, **settings})


def binary_calibrators():
    precision = risks.Precision(0.7)
    yield "defaults", LTTCalibrator("precomputed", risks.Precision(0.8))
    yield "nothing_certified", on_scores(risks.Precision(0.999))
    rates = [risks.Specificity(0.6), risks.FalsePositiveRate(0.4), risks.SelectionRate(0.7)]
    rates += [risks.FalseDiscoveryRate(0.3), risks.FalseNegativeRate(0.5), risks.Accuracy(0.6)]
    yield "rates", on_scores(rates, procedure=procedures.Bonferroni(), objective="precision")
    each = procedures.PerRisk([procedures.UniformBand(), procedures.FixedSequence(order="safest")])
    tests = [p_values.Binomial(), p_values.HoeffdingBentkus()]
    yield "per_risk", on_scores([precision, risks.Recall(0.5)], procedure=each, p_value=tests)
    graph = procedures.SequentialGraphical(np.full(7, 1 / 7), np.eye(7, k=1))
    for name, procedure, p_value in [
        ("holm_betting", procedures.Holm(), p_values.Betting()),
        ("fallback_central_limit", procedures.Fallback(), p_values.CentralLimit()),
        ("two_starts", procedures.FixedSequence(2), None),
        ("graph", graph, None),
        ("split_sequence", procedures.SplitFixedSequence(), None),
        ("pareto", procedures.ParetoTesting(), None),
        ("own_tests", own.HalvingBudget(), own.Hoeffding()),
    ]:
        yield name, on_scores(precision, procedure=procedure, p_value=p_value)
    band = {"rule": rules.AbstentionBand(), "lambda_grid": {"low": [0.1, 0.3], "high": [0.9, 0.7]}}
    both = [precision, risks.NegativePredictiveValue(0.7), risks.AbstentionRate(0.7)]
    yield "band", on_scores(both, abstain_label=9, **band)
    yield "hamming", on_scores(risks.Accuracy(0.8), procedure=procedures.HammingGraph(), **band)
    yield "f1", on_scores(risks.F1(0.6), objective="f1")
    yield "f_beta", on_scores(risks.FBeta(0.6, 2), p_value=p_values.BestBet())
    yield "cost", on_scores(risks.MisclassificationCost(0.6, false_positive=1, false_negative=2))
    yield "sampling_rate", on_scores(risks.Precision(0.6), sampling_rate={0: 0.5})
    yield "on_average", on_scores(risks.Recall(0.8), delta=None)
    yield "own_risk", on_scores(own.Misses(0.2))
    margins = [0.1, 0.2, 0.3]
    yield "own_rule", on_scores(risks.Accuracy(0.8), rule=own.Margin(), lambda_grid=margins)
    wrong = risks.make_risk(own.is_wrong, 0.3, binary=True, where=own.is_flagged)
    yield "functions", on_scores(wrong, rule=rules.FunctionRule(own.at_least))


def other_calibrators(tables):
    missed = risks.make_risk(own.missed_amount, 0.6, bounds=(0, 5), needs=["amount"])
    yield "metadata", "amounts", on_scores(missed, objective=risks.FalsePositiveRate())
    money = risks.Recall(0.6, weight="amount", max_weight=5)
    yield "by_amount", "amounts", on_scores(money)
    options = {"max_rows_per_group": 2, "max_sample_weight": 1, "procedure": procedures.Ladder()}
    yield "by_unit", "units", on_scores(risks.Precision(0.6), **options)
    yield "named_columns", "named", on_scores(risks.Precision(0.8), pos_label="fraud")

    model, precision = trained(own.ProbabilityModel, tables["features"]), risks.Precision(0.8)
    yield "model", "features", LTTCalibrator(model, precision, lambda_grid=GRID, batch_size=128)
    unfitted = LTTCalibrator(own.ProbabilityModel(), precision, lambda_grid=GRID, cv=0.5)
    yield "trained_by_cv", "features", unfitted
    grid = {"estimator__scale": [0.1, 1.0], "procedure": [None, procedures.Holm()]}
    yield "search_over_model", "features", LTTCalibratorCV(clone(unfitted), grid, cv=2)
    sides = risks.PerGroup(risks.Recall(0.7), by=own.side)
    yield "groups_by_function", "features", LTTCalibrator(model, sides, lambda_grid=GRID)
    opt_out = {"rule": rules.ConfidenceAbstention(), "abstain_label": None, "lambda_grid": GRID}
    yield "opt_out", "features", LTTCalibrator(model, risks.Accuracy(0.9), **opt_out)

    small = FunctionClassifier(own.first_column, classes=[0, 1], output="logits")
    options = {"rule": rules.Cascade([model], costs=[1, 5]), "lambda_grid": GRID}
    yield "cascade", "features", LTTCalibrator(small, risks.Accuracy(0.75), **options)

    yield "agreement", "scores", on_scores(risks.Agreement(0.7))
    yield "best", "scores", on_scores([risks.Precision("best"), risks.Recall(0.6)])

    # "fraud" is the first class, so its margins are negative.
    margins, first = trained(own.MarginModel, tables["frame"]), {"pos_label": "fraud"}
    options = {"lambda_grid": [-2, 0, 2], **first}
    yield "first_class_margins", "frame", LTTCalibrator(margins, precision, **options)
    model, options = trained(own.ProbabilityModel, tables["frame"]), {"lambda_grid": GRID, **first}
    towns = risks.PerGroup(risks.Recall(0.7), by="town")
    yield "groups_by_column", "frame", LTTCalibrator(model, towns, **options)
    towns = risks.PerGroup(risks.Recall(0.7), by="town", separate=True, targets={"N": 0.8})
    yield "separate_groups", "frame", LTTCalibrator(model, towns, **options)
    cost = risks.SelectionCost(0.15, false_cost="fee", max_loss=1)
    yield "cost_by_column", "frame", LTTCalibrator(model, cost, **options)

    yield "abstention", "classes", on_scores(risks.Accuracy(0.88))
    yield "one_class", "classes", on_scores(precision, pos_label=0)
    yield "prediction_set", "classes", on_scores(risks.Coverage(0.8), rule=rules.PredictionSet())
    classes = risks.PerGroup(risks.Coverage(0.7), by="y", separate=True)
    yield "separate_classes", "classes", on_scores(classes)
    yield "label_set", "labels", on_scores(risks.FalseDiscoveryRate(0.2), rule=rules.LabelSet())
    yield "no_false_items", "labels", on_scores(risks.NoFalseItems(0.7))
    yield "top_k", "labels", on_scores(risks.HitRate(0.7), rule=rules.TopK())

    centre, spread = (own.ColumnRegressor(index).fit(None, None) for index in (0, 1))
    for name, risk, rule, grid in [
        ("second_model", risks.Coverage(0.8), rules.PredictionInterval(spread), [1, 1.5, 2]),
        ("return_std", risks.ErrorAbove(1, 0.15), None, GRID),
        ("uncertainty", risks.MeanAbsoluteError(0.4, 2), rules.UncertaintyAbstention(spread), GRID),
    ]:
        yield name, "numbers", LTTCalibrator(centre, risk, rule=rule, lambda_grid=grid)
    options = {"rule": rules.QuantileInterval(), "lambda_grid": [0, 0.5, 1]}
    band = FunctionRegressor(own.two_quantiles)
    yield "quantiles", "numbers", LTTCalibrator(band, risks.Coverage(0.8), **options)
    pair = tuple(own.QuantileRegressor(side).fit(None, None) for side in (-1, 1))
    yield "quantile_pair", "numbers", LTTCalibrator(pair, risks.Coverage(0.8), **options)
    yield "squared_error", "numbers", on_scores(risks.MeanSquaredError(0.25, 1))


def selectors(tables):
    model, fdr = trained(own.ProbabilityModel, tables["features"]), risks.FalseDiscoveryRate(0.2)
    diverse, trusting = Similarity(fraction=0.8, features=[1, 2]), {"lfdr": own.TrustTheModel()}
    yield "selector_defaults", "scores", IICOSSelector("precomputed")
    yield "selector_named", "named", IICOSSelector("precomputed", target="fraud", **trusting)
    options = {"similarity": diverse, "n_select": 8, "lfdr": KernelLFDR(), "max_lfdr": 0.6}
    yield "selector_diverse", "features", IICOSSelector(model, fdr, **options)
    yield "selector_delta", "features", IICOSSelector(model, fdr, delta=0.1)
    options = {"similarity": diverse, "n_select": 2, "delta": 0.1, **trusting}
    options["lambda_grid"] = {"level": [0.05, 0.1]}
    loose = risks.FalseDiscoveryRate(0.4)
    yield "selector_delta_diverse", "features", IICOSSelector(model, loose, **options)
    strict = risks.FalseDiscoveryRate(0.001)
    yield "selector_failed", "features", IICOSSelector(model, strict, delta=0.1, **trusting)
    kernel = Similarity(0.2, kernel=own.laplace, features=own.last_two, standardize=False)
    options = {"similarity": kernel, "n_select": 3, "cv": 0.5, **trusting}
    cost = risks.SelectionCost(0.2, own.fee)
    yield "selector_functions", "features", IICOSSelector(own.ProbabilityModel(), cost, **options)
    margins, cost = trained(own.MarginModel, tables["frame"]), risks.SelectionCost(0.1, "fee")
    options = {"target": "fraud", "similarity": Similarity(0.3, features=["z", "town"])}
    yield "selector_frame", "frame", IICOSSelector(margins, cost, n_select=8, **options)
    cost = risks.SelectionCost(0.3, "amount")
    yield "selector_metadata", "amounts", IICOSSelector("precomputed", cost, **trusting)
    regressor, high = own.ColumnRegressor().fit(None, None), Interval(low=0)
    options = {"target": high, "lfdr": LogisticLFDR()}
    yield "selector_interval", "numbers", IICOSSelector(regressor, fdr, **options)
    options = {"similarity": Similarity(0.5, features=[1, 2], gamma="median", aggregate="max")}
    yield "selector_spread", "features", IICOSSelector(model, fdr, n_select=8, **options)
    yield "bh", "features", ConformalSelector(model, "bh", alpha=0.3)
    for method in ("lond", "saffron", "addis"):
        yield method, "features", ConformalSelector(model, method, alpha=0.3, n_select=8)


class KeepGrid(procedures.Holm):
    def certify(self, problem, delta):
        KeepGrid.grid = problem.grid
        return super().certify(problem, delta)


def undrawn(display):
    """Drop the figure and its artists, as matplotlib's pickles hold within one version only."""
    plt.close(display.figure_)
    for name in [name for name in vars(display) if name.endswith("_")]:
        delattr(display, name)
    return display


def products(fitted, tables):
    """Yield what the fitted estimators hand out."""
    for name, data in [("diverse", "features"), ("frame", "frame"), ("delta", "features")]:
        stream = fitted[f"selector_{name}"].start_stream()
        stream.update(split(tables[data])[0][0][:6])
        yield f"stream_{name}", data, stream
    X, y, _ = split(tables["scores"])[0]
    stream = fitted["selector_defaults"].start_stream(max_excess=3)
    stream.update(X[:50])
    known = stream.selected_indices[::2]
    stream.observe(known, y[known])
    yield "stream_feedback", "scores", stream
    yield (
        "ongoing_batches",
        "scores",
        on_scores(risks.Precision(0.7)).partial_fit(X[:280], y[:280]).partial_fit(X[280:], y[280:]),
    )
    # With this seed the search has few cuts, so its p-values are recorded whole and not hashed.
    paid = {"budget": 150, "random_state": 1}
    for name, risk in [("search", risks.Precision(0.7)), ("sample", risks.Recall(0.7))]:
        options = {"lambda_grid": GRID} if name == "sample" else {}
        active = ActiveCalibrator("precomputed", risk, **paid, **options).start(X)
        for _ in range(8):
            rows = active.ask(10)
            active.tell(rows, y[rows])
        yield f"ongoing_active_{name}", "scores", active
    active = ActiveCalibrator("precomputed", risks.Precision(0.7), **paid)
    rows = active.start(X).ask(3)
    yield "ongoing_active_pilot", "scores", active.tell(rows, y[rows])
    monitor = RiskMonitor(fitted["rates"]).update(X[:99], y[:99])
    yield "display_monitor", None, undrawn(plotting.RiskMonitorDisplay.from_monitor(monitor))
    yield "ongoing_monitor", "scores", monitor
    yield "stream_failed", "features", fitted["selector_failed"].start_stream()
    for name, data in [("cost_by_column", "frame"), ("selector_diverse", "features")]:
        yield f"scorers_{name}", data, (make_scorers(fitted[name]), fitted[name])

    X, y, _ = split(tables["features"])[0]
    selector, calibrator = fitted["selector_diverse"], fitted["model"]
    yield "selection_report", None, selector.evaluate(X[:30], y[:30])
    yield "risk_report", None, cross_validate_risk(calibrator, X, y, cv=4)
    yield "ltt_result", None, learn_then_test(X[:, 1:2] > [0, 1, 2], alpha=0.25)
    race = Race({"strict": 2, "loose": 1}, {"wrong": 0.25}, budget=60, random_state=0)
    race.fit(len(X), lambda name, rows: {"wrong": X[rows, 1] > {"strict": 9, "loose": 0}[name]})
    yield "ongoing_race", None, race
    yield "display_race", None, plotting.RaceDisplay(race)
    fit(on_scores(risks.Precision(0.7), procedure=KeepGrid()), tables["scores"])
    yield "grid", None, KeepGrid.grid
    yield "exceptions", None, [getattr(exceptions, name)("Why.") for name in exceptions.__all__]
    for name, display in [
        ("curve", plotting.RiskCurveDisplay.from_estimator(calibrator)),
        ("region", plotting.CertifiedRegionDisplay.from_estimator(fitted["band"])),
        ("spread", plotting.RiskSpreadDisplay.from_estimator(calibrator, X, y, cv=4)),
        ("stream", plotting.StreamDisplay.from_estimator(selector, X[:30], y[:30])),
    ]:
        yield f"display_{name}", None, undrawn(display)


def cases(tables):
    """Yield a name, the name of its data, the object and, for an estimator, an unfitted copy."""
    fitted = {}
    binary = ((name, "scores", each) for name, each in binary_calibrators())
    for name, data, estimator in [*binary, *other_calibrators(tables), *selectors(tables)]:
        seeds = [key for key in estimator.get_params() if key.endswith("random_state")]
        estimator.set_params(**dict.fromkeys(seeds, 0))
        fitted[name] = fit(clone(estimator), tables[data])
        yield name, data, fitted[name], estimator
    for name, data, product in products(fitted, tables):
        yield name, data, product, None
