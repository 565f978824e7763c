"""Cascades and quantile intervals on least favourable problems; the benchmark has them all."""

import pytest

from tests.validity.rules import hard_problems
from tests.validity.simulation import allowance

PROBLEMS, RUNS = hard_problems(), 60


@pytest.mark.parametrize(
    "name",
    ["Cascade of 2, sorted by label", "Cascade of 3", "Agreement of 2", "Quantile intervals"],
)
@pytest.mark.slow
def test_false_certificates_stay_within_delta_only_with_the_correction(name):
    problem, control = PROBLEMS[name]
    assert problem.false_share(RUNS) <= allowance(RUNS)
    assert control.false_share(RUNS // 2) > allowance(RUNS)
