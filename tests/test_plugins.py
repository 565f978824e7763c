"""One suite for every plug-in, built in or a user's own."""

import inspect
import pickle

import numpy as np
import pytest
from sklearn.base import clone

from ltt_sklearn import LTTCalibrator, p_values, procedures, risks, rules
from tests.helpers import (
    assert_same_results,
    calibrate,
    calibrated_scores,
    class_scores,
    label_scores,
    noisy_predictions,
)

BINARY, CLASSES = calibrated_scores(), class_scores()
LABELS, NUMBERS = label_scores(), noisy_predictions()
QUANTILES = NUMBERS[0] @ np.array([[1, 1], [-1, 1]]), NUMBERS[1]
TWO_MODELS = np.column_stack([BINARY[0], 0.1 + 0.8 * BINARY[1]]), BINARY[1]
GRID = np.linspace(0, 0.9, 10)


class Misses(risks.RiskFunction):
    binary = True

    def __init__(self, alpha):
        self.alpha = alpha

    def loss(self, outcome):
        return outcome.positive & ~outcome.selected


class Hoeffding(p_values.PValue):
    def compute(self, summary, alpha, delta):
        return np.exp(-2 * summary.count * np.maximum(alpha - summary.mean, 0) ** 2)


class HalvingBudget(procedures.FWERProcedure):
    def reject(self, p_values, delta):
        return p_values <= delta / 2.0 ** np.arange(1, len(p_values) + 1)


class BestGuess(procedures.FWERProcedure):
    def certify(self, problem, delta):
        first, second = problem.split(0.3)
        guess = np.arange(len(problem.grid)) == first.p_values(delta).argmin()
        return guess & (second.p_values(delta) <= delta)


class TopK(rules.DecisionRule):
    def decide(self, outputs, k):
        return outputs >= np.sort(outputs, axis=1)[:, [-k]]


def is_wrong(y, decision):
    return y != decision


def at_least(outputs, cut):
    return outputs >= cut


def jobs(name, data, plugins, **settings):
    return [(name, plugin, data, settings) for plugin in plugins]


JOBS = [
    *jobs(
        "risk",
        BINARY,
        [
            risks.Precision(0.8),
            risks.Recall(),
            risks.Specificity(),
            risks.NegativePredictiveValue(0.8),
            risks.Accuracy(0.7),
            risks.FalseDiscoveryRate(0.2),
            risks.FalseNegativeRate(),
            risks.FalsePositiveRate(),
            risks.AbstentionRate(),
            risks.SelectionRate(),
            risks.SelectionCost(1, 4, 0.2),
            risks.F1(0.7),
            risks.FBeta(0.7, 2),
            risks.MisclassificationCost(0.5, false_positive=1, false_negative=3),
            risks.PerGroup(risks.Coverage(), "y"),
            risks.make_risk(is_wrong, 0.3),
            Misses(0.1),
        ],
    ),
    *jobs(
        "risk",
        NUMBERS,
        [
            risks.Coverage(),
            risks.ErrorAbove(0.5),
            risks.MeanAbsoluteError(0.3, 1),
            risks.MeanSquaredError(0.2, 1),
        ],
    ),
    *jobs(
        "p_value",
        BINARY,
        [
            p_values.Binomial(),
            p_values.HoeffdingBentkus(),
            p_values.Betting(),
            p_values.BestBet(),
            p_values.CentralLimit(),
            Hoeffding(),
        ],
        risk=risks.Precision(0.7),
        lambda_grid=[*GRID, 2],
    ),
    *jobs(
        "procedure",
        BINARY,
        [
            procedures.Bonferroni(),
            procedures.Holm(),
            procedures.FixedSequence(2),
            procedures.Fallback(),
            procedures.HammingGraph(),
            procedures.SequentialGraphical(np.full(10, 0.1), np.eye(10, k=1)),
            procedures.SplitFixedSequence(),
            procedures.ParetoTesting(),
            procedures.UniformBand(),
            procedures.Ladder(),
            procedures.PerRisk([procedures.Holm()]),
            HalvingBudget(),
            BestGuess(),
        ],
        risk=risks.Precision(0.8),
        lambda_grid=GRID[::-1],
    ),
    *jobs(
        "rule", BINARY, [rules.Threshold(), rules.AbstentionBand(), rules.ConfidenceAbstention()]
    ),
    *jobs("rule", BINARY, [rules.FunctionRule(at_least)], lambda_grid=GRID),
    *jobs("rule", CLASSES, [rules.PredictionSet()], risk=risks.Coverage()),
    *jobs("rule", CLASSES, [TopK()], risk=risks.Coverage(), lambda_grid=[1, 2, 3]),
    *jobs("rule", LABELS, [rules.LabelSet()]),
    *jobs("risk", BINARY, [risks.Agreement(0.8)]),
    *jobs("rule", CLASSES, [rules.TopK()], risk=risks.HitRate()),
    *jobs("risk", LABELS, [risks.NoFalseItems(0.7), risks.HitRate()]),
    *jobs("rule", NUMBERS, [rules.PredictionInterval()]),
    *jobs("rule", QUANTILES, [rules.QuantileInterval()]),
    *jobs(
        "rule", TWO_MODELS, [rules.Cascade(["precomputed"], costs=[1, 9])], risk=risks.Accuracy()
    ),
    *jobs("rule", NUMBERS, [rules.UncertaintyAbstention()], risk=risks.ErrorAbove(0.5)),
]
BASES = (risks.RiskFunction, p_values.PValue, procedures.FWERProcedure, rules.DecisionRule)
every_plugin = pytest.mark.parametrize(
    ("name", "plugin", "data", "settings"), JOBS, ids=[type(job[1]).__name__ for job in JOBS]
)


def test_the_suite_covers_every_built_in():
    members = [getattr(m, n) for m in (risks, p_values, procedures, rules) for n in m.__all__]
    built_in = {each for each in members if inspect.isclass(each) and issubclass(each, BASES)}
    assert built_in - set(BASES) <= {type(job[1]) for job in JOBS}


@every_plugin
def test_clone_and_pickle_change_nothing_and_fit_leaves_no_state(name, plugin, data, settings):
    saved = pickle.dumps(plugin)
    calibrator = LTTCalibrator("precomputed", random_state=0, **{name: plugin}, **settings).fit(
        *data
    )
    assert pickle.dumps(plugin) == saved
    assert_same_results(clone(calibrator).fit(*data), calibrator)
    assert_same_results(
        clone(calibrator).set_params(**{name: pickle.loads(saved)}).fit(*data), calibrator
    )
    assert pickle.loads(pickle.dumps(calibrator)).score(*data) == calibrator.score(*data)


@every_plugin
def test_nested_parameters(name, plugin, data, settings):
    calibrator = LTTCalibrator("precomputed", **{name: plugin}, **settings)
    prefix, marker = f"{name}__", object()
    nested = {key[len(prefix) :] for key in calibrator.get_params() if key.startswith(prefix)}
    assert nested == set(plugin.get_params())
    for key in nested:
        twin = clone(calibrator).set_params(**{prefix + key: marker})
        assert twin.get_params()[prefix + key] is marker
        assert plugin.get_params()[key] is not marker


@every_plugin
def test_only_settings_with_evidence_are_certified(name, plugin, data, settings):
    fitted = LTTCalibrator("precomputed", **{name: plugin}, **settings).fit(*data)
    results = fitted.results_
    p, certified = results["p_value"], results["certified"]
    assert certified.dtype == bool
    assert 0 < certified.sum() < len(certified)
    assert ((p >= 0) & (p <= 1)).all()
    assert (p[certified] <= 0.1).all()
    for constraint in fitted.constraints_:
        assert (p[results[f"{constraint.name}_count"] == 0] == 1).all()


@pytest.mark.parametrize(
    ("data", "risk", "settings", "names"),
    [
        (
            LABELS,
            risks.FalseDiscoveryRate(),
            {"p_value": p_values.Binomial()},
            "Binomial.*FalseDiscoveryRate",
        ),
        (
            BINARY,
            risks.make_risk(is_wrong, 0.3),
            {"p_value": p_values.Binomial()},
            "Binomial.*FunctionRisk",
        ),
        (
            NUMBERS,
            risks.MeanSquaredError(1),
            {"p_value": p_values.HoeffdingBentkus()},
            "HoeffdingBentkus.*MeanSquaredError",
        ),
        (
            BINARY,
            risks.Recall(),
            {"procedure": procedures.UniformBand()},
            "UniformBand.*Recall under Threshold",
        ),
        (
            BINARY,
            risks.Precision(),
            {"procedure": procedures.UniformBand(), "p_value": Hoeffding()},
            "UniformBand.*Hoeffding",
        ),
        (BINARY, risks.Coverage(), {"rule": rules.Threshold()}, "Coverage under Threshold"),
        (BINARY, risks.ErrorAbove(1), {"rule": rules.Threshold()}, "ErrorAbove under Threshold"),
        (
            CLASSES,
            risks.Accuracy(),
            {"rule": rules.PredictionSet()},
            "Accuracy under PredictionSet",
        ),
        (CLASSES, risks.Coverage(), {"rule": rules.LabelSet()}, "LabelSet.*multiclass"),
        (
            NUMBERS,
            risks.Precision(),
            {"rule": rules.PredictionInterval()},
            "Precision under PredictionInterval",
        ),
        (LABELS, risks.Specificity(), {}, "Specificity under LabelSet"),
    ],
)
def test_an_incompatible_pair_is_named(data, risk, settings, names):
    with pytest.raises(ValueError, match=names):
        calibrate(*data, risk, **settings)


class Indices(procedures.FWERProcedure):
    def reject(self, p_values, delta):
        return np.argsort(p_values)


class NotANumber(p_values.PValue):
    def compute(self, summary, alpha, delta):
        return summary.mean * np.nan


def test_a_plugin_that_breaks_its_contract_is_caught():
    with pytest.raises(ValueError, match="boolean mask"):
        calibrate(*BINARY, None, procedure=Indices())
    with pytest.raises(ValueError, match=r"NotANumber.*NaN"):
        calibrate(*BINARY, None, p_value=NotANumber())
    with pytest.raises(TypeError, match=r"outcome\.positive is not defined"):
        calibrate(*LABELS, Misses(0.1))


OVERRIDES = {
    "rule": (rules.Threshold, {"decide": lambda self, outputs, threshold: outputs < threshold}),
    "risk": (risks.Precision, {"where": lambda self, outcome: ~outcome.selected}),
    "p_value": (p_values.Binomial, {"compute": lambda self, summary, alpha, delta: summary.mean}),
}


@pytest.mark.parametrize("as_mixin", [False, True])
@pytest.mark.parametrize("role", OVERRIDES)
def test_an_override_inherits_no_proof(role, as_mixin):
    def fit(plugin):
        settings = {"risk": risks.Precision(), "procedure": procedures.UniformBand(), role: plugin}
        return calibrate(*BINARY, lambda_grid=GRID, **settings)

    parent, methods = OVERRIDES[role]
    assert fit(type("Renamed", (parent,), {})()).certified_
    body = ((type("Mixin", (), methods), parent), {}) if as_mixin else ((parent,), methods)
    with pytest.raises(ValueError, match="UniformBand"):
        fit(type("Changed", *body)())


def test_a_procedure_with_a_mixin_gets_no_grid_of_observed_scores():
    class Eager:
        def reject(self, p_values, delta):
            return p_values <= delta

    class Changed(Eager, procedures.FixedSequence):
        pass

    for kind, is_observed in [(procedures.FixedSequence, True), (Changed, False)]:
        summary = calibrate(*BINARY, risks.Recall(), procedure=kind()).summary()
        assert ("at the observed scores" in summary) == is_observed
