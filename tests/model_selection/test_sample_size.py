import numpy as np
import pytest
from scipy.stats import binom

from ltt_sklearn.model_selection import required_sample_size
from ltt_sklearn.p_values import Binomial, CentralLimit, HoeffdingBentkus, PValue
from ltt_sklearn.procedures import Bonferroni, FixedSequence, ParetoTesting, UniformBand
from ltt_sklearn.risks import (
    AbstentionRate,
    Coverage,
    ErrorAbove,
    FalseDiscoveryRate,
    MeanAbsoluteError,
    NegativePredictiveValue,
    PerGroup,
    Precision,
    Recall,
    SelectionCost,
    make_risk,
)
from ltt_sklearn.rules import LabelSet
from tests.validity import planning


@pytest.mark.parametrize(
    ("risk", "options", "level"),
    [
        (Precision(0.9), {"procedure": FixedSequence()}, 0.1),
        (Precision(0.9), {"procedure": FixedSequence(), "expected": 1}, 0.1),
        (Precision(0.9), {"procedure": FixedSequence(n_starts=5)}, 0.02),
        (Precision(0.9), {"procedure": Bonferroni(), "n_settings": 50}, 0.002),
        (Precision(0.9), {"n_settings": 1}, 0.1),
        (FalseDiscoveryRate(0.1), {"procedure": FixedSequence(), "expected": 0}, 0.1),
        (Recall(0.9), {"delta": 0.01}, 0.01),
        (Coverage(0.9), {}, 0.1),
        (AbstentionRate(0.1), {"procedure": FixedSequence()}, 0.1),
        (PerGroup(Recall(0.9), by="site"), {"n_groups": 5}, 0.1),
        (SelectionCost(1, false_cost=10), {"procedure": FixedSequence()}, 0.1),
    ],
)
def test_with_no_errors_the_size_has_a_closed_form(risk, options, level):
    n_rows = required_sample_size(risk, **options)
    assert type(n_rows) is int
    assert 0.9**n_rows <= level < 0.9 ** (n_rows - 1)


@pytest.mark.parametrize("power", [0.6, 0.95])
def test_one_test_has_the_power_asked_for(power):
    def chance(n_rows):
        errors = np.arange(n_rows + 1)
        return binom.pmf(errors, n_rows, 0.15)[binom.cdf(errors, n_rows, 0.2) <= 0.1].sum()

    n_rows = required_sample_size(Recall(0.8), expected=0.85, power=power)
    assert chance(n_rows - 1) < power <= min(map(chance, range(n_rows, n_rows + 30)))


@pytest.mark.parametrize("plan", planning.PLANS, ids=lambda plan: plan[0])
@pytest.mark.slow
def test_following_the_plan_certifies_as_often_as_promised(plan):
    _, certified = planning.follow_plan(plan, n_runs=100)
    assert 0.8 - 2.5 * np.sqrt(0.8 * 0.2 / 100) <= certified
    assert planning.follow_plan(plan, n_runs=30, scale=0.3)[1] < 0.8


@pytest.mark.parametrize(
    "risk", [Precision(0.9), NegativePredictiveValue(0.9), ErrorAbove(1.0, 0.1)], ids=repr
)
def test_the_default_is_the_calibrators(risk):
    assert required_sample_size(risk) == required_sample_size(risk, procedure=UniformBand()) > 22
    assert required_sample_size(risk, share=1) <= required_sample_size(risk)


def test_weaker_methods_and_more_risks_need_more_rows():
    alone = required_sample_size(Recall(0.9), expected=0.95)
    assert required_sample_size(Recall(0.9), expected=0.95, p_value=HoeffdingBentkus()) > alone
    assert required_sample_size(Recall(0.9), expected=0.95, rule=LabelSet()) > alone
    assert required_sample_size(Recall(0.9), expected=0.95, procedure=ParetoTesting()) > alone
    precision, recall = required_sample_size([Precision(0.9), Recall(0.9)], expected=[0.95, 0.95])
    assert precision > recall > alone


def test_the_normal_test_follows_the_textbook_formula():
    n_rows = required_sample_size(
        MeanAbsoluteError(5), expected=4, std=10, p_value=CentralLimit(), n_settings=1
    )
    assert n_rows == np.ceil(((1.28155 + 0.84162) * 10) ** 2)


def test_a_loss_is_planned_in_its_own_units():
    def plan(scale):
        risk = make_risk(abs, 0.3 * scale, bounds=(0, scale))
        return required_sample_size(risk, expected=0.25 * scale, std=0.1 * scale)

    assert plan(1) == plan(512)


class Unknown(PValue):
    def compute(self, summary, alpha, delta):
        return np.ones(len(summary.count))


@pytest.mark.parametrize(
    ("risk", "options", "message"),
    [
        (Precision(0.9), {"expected": 0.9}, "strictly better"),
        (Precision(0.9), {"expected": 0.05}, "strictly better"),
        (Precision(0.9), {"expected": 95}, r"lies in \[0, 1\]"),
        (Precision(0.9), {"expected": np.nan}, "expected"),
        (Recall(0.9), {"expected": 0.9 + 1e-9}, "too near"),
        (Precision(0.9), {"power": 1}, "power"),
        (Precision(0.9), {"delta": 0}, "delta"),
        (Precision(0.9), {"share": 0}, "share"),
        (Precision(90), {}, "at_least"),
        (Precision(0.9), {"p_value": Unknown()}, "not known"),
        (Recall(0.9), {"procedure": UniformBand()}, "UniformBand covers only"),
        (PerGroup(Recall(0.9), by="site"), {}, "n_groups"),
        (PerGroup(Recall(0.9), by="y"), {"n_groups": 2}, "never be certified"),
        ([Precision(0.9), Recall(0.9)], {"expected": 0.95}, "each of the 2 risks"),
        ([Precision(0.9), ErrorAbove(1)], {}, "No one rule"),
        (MeanAbsoluteError(1), {}, "max_loss"),
        (MeanAbsoluteError(1), {"p_value": CentralLimit()}, "expected and std"),
        (MeanAbsoluteError(1, max_loss=2), {"p_value": Binomial()}, "0 or 1"),
        ("precision", {}, "make_risk"),
    ],
)
def test_refusals(risk, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        required_sample_size(risk, **options)
