import pickle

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
        ([[2]], {"bounds": (1, 5)}, "alpha must lie strictly between 1 and 5"),
        ([[6]], {"bounds": (0, 5)}, r"lie in \[0, 5\], but 1 are outside"),
        ([[0]], {"bounds": (0, np.inf)}, "bounds must be"),
        ([[0]], {"bounds": (1, 0)}, "bounds must be"),
        ({"id": ["a"], "loss": [0]}, {}, "numbers alone"),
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


def prompts():
    pd = pytest.importorskip("pandas")
    rng = np.random.default_rng(0)
    rates = {"terse": 0.4, "plain": 0.1, "worked example": 0.05}
    return pd.DataFrame({name: 1 + rng.binomial(4, rate, 500) for name, rate in rates.items()})


@pytest.mark.parametrize("form", [lambda f: f, lambda f: f.convert_dtypes(), dict])
def test_a_frame_with_bounds_equals_the_rescaled_array(form):
    frame = prompts()
    found = learn_then_test(form(frame), alpha=2, bounds=(1, 5))
    plain = learn_then_test((frame.to_numpy() - 1) / 4, alpha=0.25)
    assert np.array_equal(found.p_values, plain.p_values)
    assert (found.names, plain.names) == (list(frame), [0, 1, 2])
    assert found.certified_names == ["plain", "worked example"]
    assert (found.best, plain.best) == ("worked example", 2)
    assert found.estimates[:, 0] == pytest.approx(frame.mean().to_numpy())
    text = pickle.loads(pickle.dumps(found)).summary()
    assert "the mean loss is at most 2" in text
    assert f"'terse': not certified (observed {frame['terse'].mean():.4g} on 500 rows" in text


def test_the_objective_and_the_mask_go_by_name():
    frame = prompts()
    saving = {"worked example": -900, "plain": -100, "terse": -20}
    for objective in (saving, type(frame["plain"])(saving), [-20, -100, -900]):
        assert learn_then_test(frame, alpha=2, bounds=(1, 5), objective=objective).best == "plain"
    with pytest.raises(ValueError, match=r"no value for \['terse'"):
        learn_then_test(frame, alpha=2, bounds=(1, 5), objective={"plain": 1})
    mask = (frame > 0).assign(plain=False)[["plain", "terse", "worked example"]]
    found = learn_then_test(frame, alpha=2, bounds=(1, 5), mask=mask)
    assert found.certified_names == ["worked example"]


def test_a_list_of_frames_holds_one_risk_each():
    frame = prompts()
    seconds = frame * 0 + [1, 2, 30]
    found = learn_then_test([frame, seconds], alpha=[2, 10], bounds=[(1, 5), (0, 60)])
    assert found.certified_names == ["plain"]
    with pytest.raises(ValueError, match="same columns"):
        learn_then_test([frame, seconds.iloc[:, ::-1]], alpha=2, bounds=(0, 60))


def test_nothing_certified_has_no_best():
    found = learn_then_test(np.ones((50, 30)), alpha=0.1)
    assert found.best is None
    assert found.summary().startswith("Nothing was certified")
    assert "and 10 more" in found.summary()
