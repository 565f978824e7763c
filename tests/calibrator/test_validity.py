"""Each default on least favourable problems; benchmarks.validity runs them at length."""

import pytest

from tests.validity.problems import PROBLEMS
from tests.validity.simulation import allowance

RUNS = 200
# Left to the benchmark: two are slow, and the last one's naive excess takes more runs to show.
LONG = (
    "Precision: past the cut-off, n = 200,000",
    "Selective regression: Betting under Holm",
    "Recall with false positive rate",
)


@pytest.mark.parametrize("name", [name for name in PROBLEMS if name not in LONG])
@pytest.mark.slow
def test_false_certificates_stay_within_delta_only_with_the_correction(name):
    problem = PROBLEMS[name]
    assert problem.false_share(RUNS) <= allowance(RUNS)
    assert problem.false_share(RUNS // 2, naive=True) > allowance(RUNS)
