"""A plug-in that declares what a built-in one does is treated alike, and no better."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binom

from ltt_sklearn import IICOSSelector
from ltt_sklearn.p_values import Binomial, PValue, PValueTags
from ltt_sklearn.procedures import FixedSequence, FWERProcedure, ProcedureTags, UniformBand
from ltt_sklearn.risks import Coverage, Precision, Recall, RiskFunction, RiskStructure, RiskTags
from ltt_sklearn.rules import DecisionRule, PredictionSet, RuleTags, Threshold
from tests.helpers import assert_same_results, calibrate, calibrated_scores, class_scores

SCORES, Y = calibrated_scores()
ENDS = {"threshold": np.inf}, {"threshold": -np.inf}
LIKE_PRECISION = RiskStructure(
    "selected", -1, "nested", "flagged rows", "recall", errors_in="negative", correct_in="positive"
)


class MyPrecision(RiskFunction):
    binary = True

    def __init__(self, alpha, structure=LIKE_PRECISION):
        self.alpha, self.structure = alpha, structure

    def loss(self, outcome):
        return ~outcome.positive

    def where(self, outcome):
        return outcome.selected

    def __ltt_tags__(self):
        return RiskTags(label=self.structure, higher_is_better=True, name="precision")


class MyThreshold(DecisionRule):
    def __init__(self, changes=None):
        self.changes = changes

    def decide(self, outputs, threshold):
        return outputs >= threshold

    def __ltt_tags__(self):
        growth = {"selected": {"threshold": -1}, "rejected": {"threshold": 1}}
        tags = RuleTags("label", growth, lambda scores, y: scores, ends=ENDS, reads="score")
        return replace(tags, **(self.changes or {}))


class MySet(DecisionRule):
    def decide(self, outputs, threshold):
        return outputs >= threshold

    def __ltt_tags__(self):
        growth = {"included": {"threshold": -1}}
        return RuleTags("set", growth, lambda scores, y: scores, ends=ENDS, reads="class_scores")


class MyBinomial(PValue):
    requires_binary = True

    def __init__(self, factor=1):
        self.factor = factor

    def compute(self, summary, alpha, delta):
        return self.factor * binom.cdf(np.round(summary.total), summary.count, alpha)

    def __ltt_tags__(self):
        return PValueTags(on_counts=True)


class MySequence(FWERProcedure):
    def reject(self, p_values, delta):
        return np.logical_and.accumulate(np.asarray(p_values) <= delta)

    def __ltt_tags__(self):
        return ProcedureTags(
            200, observed_grid=self.covers, order=lambda problem: problem.safest_first()
        )

    def covers(self, constraints, tests):
        return len(constraints) == 1 and constraints[0].structure == "monotone"


def assert_alike(own, built_in):
    assert built_in.certified_
    assert repr(own.procedure_) == repr(built_in.procedure_)
    assert_same_results(own, built_in)


@pytest.mark.parametrize("others", [[], [Recall(0.5)]])
def test_a_copy_of_precision(others):
    own = calibrate(SCORES, Y, [MyPrecision(0.15), *others])
    built_in = calibrate(SCORES, Y, [Precision(0.85), *others])
    assert_alike(own, built_in)
    assert own.certificate_ == built_in.certificate_


@pytest.mark.parametrize("delta", [None, 0.1])
def test_a_copy_of_precision_in_the_selector(delta):
    own, built_in = (
        IICOSSelector("precomputed", risk, delta=delta, random_state=0).fit(SCORES, Y)
        for risk in (MyPrecision(0.15), Precision(0.85))
    )
    new = calibrated_scores(200, seed=1)[0]
    assert built_in.select(new).any()
    np.testing.assert_array_equal(own.select(new), built_in.select(new))
    assert own.certificate_ == built_in.certificate_
    if delta:
        assert_alike(own, built_in)


@pytest.mark.parametrize("risk", [Precision(0.85), Recall(0.8)])
@pytest.mark.parametrize("own", [{"rule": MyThreshold()}, {"p_value": MyBinomial()}])
def test_copies_of_threshold_and_binomial(own, risk):
    assert_alike(calibrate(SCORES, Y, risk, **own), calibrate(SCORES, Y, risk))


def test_a_copy_of_binomial_in_the_selector():
    own, built_in = (
        IICOSSelector("precomputed", Precision(0.85), delta=0.1, p_value=test, random_state=0).fit(
            SCORES, Y
        )
        for test in (MyBinomial(), Binomial())
    )
    assert_alike(own, built_in)


def test_a_copy_of_prediction_set():
    X, y = class_scores()
    own, built_in = (calibrate(X, y, Coverage(0.9), rule=r) for r in (MySet(), PredictionSet()))
    assert_alike(own, built_in)
    np.testing.assert_array_equal(own.predict_set(X), built_in.predict_set(X))


def test_a_copy_of_fixed_sequence():
    own = calibrate(SCORES, Y, Recall(0.8), procedure=MySequence())
    assert own.certificate_.method["grid"] == "observed"
    assert_same_results(own, calibrate(SCORES, Y, Recall(0.8)))


def test_a_copy_of_fixed_sequence_in_the_selector():
    own, built_in = (
        IICOSSelector("precomputed", Precision(0.6), delta=0.1, procedure=each, random_state=0).fit(
            SCORES, Y
        )
        for each in (MySequence(), FixedSequence(order="safest"))
    )
    assert built_in.certified_
    assert_same_results(own, built_in)


def overriding(parent, method):
    """Return a subclass with new code for the method, although that code does the same."""

    def same(self, *args, **kwargs):
        return getattr(parent, method)(self, *args, **kwargs)

    return type("Changed", (parent,), {method: same, "__module__": __name__})


@pytest.mark.parametrize(
    "changed",
    [
        {"risk": overriding(Precision, "loss")(0.85)},
        {"risk": overriding(Precision, "where")(0.85)},
        {"risk": overriding(MyPrecision, "loss")(0.15)},
        {"rule": overriding(Threshold, "decide")()},
        {"p_value": overriding(Binomial, "compute")()},
    ],
)
def test_a_subclass_that_overrides_behaviour_loses_the_band(changed):
    options = {"risk": Precision(0.85), "lambda_grid": np.linspace(0.3, 0.9, 10)}
    assert isinstance(calibrate(SCORES, Y, **options).procedure_, UniformBand)
    assert not isinstance(calibrate(SCORES, Y, **options | changed).procedure_, UniformBand)
    with pytest.raises(ValueError, match="UniformBand"):
        calibrate(SCORES, Y, procedure=UniformBand(), **options | changed)


def test_a_subclass_that_overrides_reject_loses_the_observed_grid():
    procedure = overriding(FixedSequence, "reject")()
    fitted = calibrate(SCORES, Y, Recall(0.8), procedure=procedure)
    assert fitted.certificate_.method["grid"] != "observed"


def test_a_subclass_that_overrides_something_else_keeps_the_declaration():
    risk = overriding(Precision, "__repr__")(0.85)
    assert isinstance(calibrate(SCORES, Y, risk).procedure_, UniformBand)


FALSE_STRUCTURES = [
    replace(LIKE_PRECISION, structure="monotone"),
    replace(LIKE_PRECISION, safer=1),
    replace(LIKE_PRECISION, part="rejected"),
    replace(LIKE_PRECISION, errors_in="positive"),
    replace(LIKE_PRECISION, correct_in="negative"),
]


@pytest.mark.parametrize(
    "false",
    [
        *({"risk": MyPrecision(0.15, structure)} for structure in FALSE_STRUCTURES),
        {"rule": MyThreshold({"growth": {"selected": {"threshold": 1}}})},
        {"rule": MyThreshold({"cuts": lambda scores, y: scores / 2})},
        {"rule": MyThreshold({"sign": -1})},
        {"p_value": MyBinomial(0.5)},
    ],
)
def test_a_false_declaration_is_refused(false):
    with pytest.raises(ValueError, match="declare"):
        calibrate(SCORES, Y, **{"risk": Precision(0.85), **false})


@pytest.mark.parametrize("structure", FALSE_STRUCTURES[3:])
def test_the_selector_refuses_false_classes(structure):
    with pytest.raises(ValueError, match="declares"):
        IICOSSelector("precomputed", MyPrecision(0.15, structure), delta=0.1).fit(SCORES, Y)


def test_the_selector_speaks_of_false_selections_only_if_the_risk_declares_them():
    class Hits(MyPrecision):
        def loss(self, outcome):
            return outcome.positive

        def __ltt_tags__(self):
            return RiskTags(label=replace(LIKE_PRECISION, errors_in=None, correct_in=None))

    hits, misses = (
        IICOSSelector("precomputed", r(0.3)).fit(SCORES, Y) for r in (Hits, MyPrecision)
    )
    assert "expected mean cost of the selections is at most 0.3" in hits.summary()
    assert "expected false selection proportion is at most 0.3" in misses.summary()
    with pytest.raises(ValueError, match="counts false picks"):
        hits.start_stream(max_excess=5)
