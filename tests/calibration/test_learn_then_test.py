import numpy as np
import pytest
from scipy import stats

from ltt_sklearn import learn_then_test
from ltt_sklearn.p_values import Binomial, HoeffdingBentkus
from ltt_sklearn.procedures import Bonferroni, Holm, ParetoTesting

LOSSES = np.random.default_rng(0).random((400, 5, 2)) < np.linspace(0.01, 0.2, 5)[:, None]


def test_defaults_are_hoeffding_bentkus_and_holm():
    found = learn_then_test(LOSSES[:, :, 0], alpha=0.16)
    named = learn_then_test(
        LOSSES[:, :, 0], alpha=0.16, p_value=HoeffdingBentkus(), procedure=Bonferroni()
    )
    assert np.array_equal(found.p_values, named.p_values)
    assert np.array_equal(found.certified, Holm().reject(found.p_values, 0.1))
    assert 0 < named.certified.sum() < found.certified.sum() < 5


@pytest.mark.parametrize("shape", [(400,), (400, 5), (400, 5, 2)])
def test_several_risks_take_the_largest_p_value_on_the_rows_that_count(shape):
    mask = np.random.default_rng(1).random(shape) < 0.5
    full = np.broadcast_to(mask.reshape(shape + (1,) * (3 - len(shape))), LOSSES.shape)
    losses = np.where(full, LOSSES, np.nan)
    found = learn_then_test(losses, alpha=[0.1, 0.2], mask=mask, p_value=Binomial())
    expected = stats.binom.cdf((LOSSES & full).sum(0), full.sum(0), [0.1, 0.2]).max(axis=1)
    assert found.p_values == pytest.approx(expected)


def test_a_setting_with_no_row_has_p_one():
    found = learn_then_test(np.zeros((99, 2)), alpha=0.1, mask=np.tile([False, True], (99, 1)))
    assert found.p_values[0] == 1
    assert found.certified.tolist() == [False, True]


def test_the_objective_steers_pareto_testing():
    options = {"alpha": 0.3, "procedure": ParetoTesting()}
    assert learn_then_test(LOSSES, **options).certified.all()
    backwards = learn_then_test(LOSSES, objective=[5, 4, 3, 2, 1], **options)
    assert backwards.certified.tolist() == [True, False, False, False, False]


@pytest.mark.parametrize(
    ("losses", "options", "message"),
    [
        ([[-0.1], [0.5]], {}, "1 are outside"),
        ([[1.2], [np.nan]], {}, "2 are outside"),
        ([0, 1], {}, "table of rows"),
        (np.zeros((0, 3)), {}, "non-empty"),
        ([[0]], {"alpha": 0}, "alpha"),
        ([[0]], {"alpha": [0.1, 0.2]}, "one for each"),
        ([[0]], {"delta": np.nan}, "delta"),
        ([[0]], {"mask": [[0.5]]}, "mask"),
        ([[0]], {"mask": [True, True]}, "mask"),
        ([[0]], {"objective": [1, 2]}, "objective"),
    ],
)
def test_bad_input(losses, options, message):
    with pytest.raises(ValueError, match=message):
        learn_then_test(losses, **{"alpha": 0.1, **options})
