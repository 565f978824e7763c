import pickle

import numpy as np
import pytest
from scipy import stats

from ltt_sklearn import Certificate, learn_then_test
from ltt_sklearn.model_selection import required_sample_size
from ltt_sklearn.p_values import BestBet, Binomial
from ltt_sklearn.procedures import Bonferroni, Holm, ParetoTesting
from ltt_sklearn.risks import SelectionRate

LOSSES = np.random.default_rng(0).random((400, 5, 2)) < np.linspace(0.01, 0.2, 5)[:, None]


@pytest.mark.parametrize(
    ("dtype", "test", "alpha"),
    [(bool, Binomial(), 0.151), (int, Binomial(), 0.151), (float, BestBet(), 0.164)],
)
def test_the_default_p_value_follows_the_type_and_the_procedure_is_holm(dtype, test, alpha):
    losses = LOSSES[:, :, 0].astype(dtype)
    found = learn_then_test(losses, alpha=alpha)
    named = learn_then_test(losses, alpha=alpha, p_value=test, procedure=Bonferroni())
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
        ([[0]], {"alpha": {"wrong": 0.1}}, "losses names none"),
        ([[0]], {"groups": [1, 2]}, "losses has 1 rows, and groups has 2"),
        ([[0]], {"alpha": "best"}, "does not support a target of .best."),
        ([[0]], {"groups": [1], "p_value": Binomial()}, "with groups"),
        ([[0]], {"max_rows_per_group": 2}, "needs groups"),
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
    with pytest.raises(ValueError, match="same columns as losses"):
        learn_then_test(frame, alpha=2, bounds=(1, 5), mask=mask.rename(columns={"terse": "short"}))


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


def test_named_targets_go_by_name():
    frame = prompts()
    tables = {"points": frame, "slow": frame * 0 + [0, 0, 1] > 0}
    options = {"alpha": {"slow": 0.05, "points": 2}, "bounds": {"points": (1, 5)}}
    found = learn_then_test(tables, **options)
    assert found.certified_names == ["plain"]
    certificate = Certificate.from_json(pickle.loads(pickle.dumps(found)).certificate.to_json())
    assert certificate.setting == {"name": "plain"}
    assert certificate.method["p_values"] == ("BestBet", "Binomial")
    points, slow = certificate.claims
    assert (points.name, points.target, slow.name, slow.target) == ("points", 2, "slow", 0.05)
    assert points.estimate == pytest.approx(frame["plain"].mean())
    assert slow.p_value == pytest.approx(0.95**500)
    masked = learn_then_test(tables, mask={"slow": frame.index < 100}, **options)
    assert [claim.count for claim in masked.certificate.claims] == [500, 100]
    for alpha in {"points": 2}, {"points": 2, "slow": 0.05, "rude": 0.1}:
        with pytest.raises(ValueError, match="alpha names the targets"):
            learn_then_test(tables, **options | {"alpha": alpha})
    with pytest.raises(ValueError, match="another order"):
        learn_then_test(tables | {"points": frame[::-1]}, **options)
    with pytest.raises(ValueError, match="another order"):
        learn_then_test(tables, groups=frame["plain"][::-1], **options)


@pytest.mark.parametrize("cap", [1, 3])
@pytest.mark.parametrize("share_counted", [1, 0.6])
def test_groups_are_tested_as_one_loss_each(cap, share_counted):
    rng = np.random.default_rng(0)
    groups = rng.integers(100, size=400)
    mask = rng.random(400) < share_counted
    losses = LOSSES[:, :, 0]
    found = learn_then_test(losses, alpha=0.2, groups=groups, mask=mask, max_rows_per_group=cap)
    parts = [losses[mask & (groups == label)] for label in np.unique(groups[mask])]
    means = np.array([part.mean(axis=0) for part in parts])
    weights = np.array([min(len(part), cap) / cap for part in parts])
    expected = learn_then_test((0.2 + weights[:, None] * (means - 0.2)).clip(0, 1), alpha=0.2)
    assert found.p_values == pytest.approx(expected.p_values, rel=1e-6)
    assert found.estimates[:, 0] == pytest.approx(np.average(means, axis=0, weights=weights))
    (claim,) = found.certificate.claims
    assert "in the average group" in claim.statement
    assert claim.count == len(parts)
    assert claim.pooled == pytest.approx(losses[mask, found.best].mean())


@pytest.mark.parametrize("procedure", [None, ParetoTesting()])
def test_copies_of_a_row_in_one_group_are_no_evidence(procedure):
    options = {"alpha": 0.15, "procedure": procedure, "random_state": 0}
    losses = np.repeat(np.arange(20) == 7, 50)[:, None]
    assert learn_then_test(losses, **options).best == 0
    assert learn_then_test(losses, groups=np.arange(1000) // 50, **options).best is None


@pytest.mark.parametrize(("rate", "reason"), [(0.3, "falls short"), (0.09, "more rows may help")])
def test_a_failure_names_the_closest_setting_and_the_reason(rate, reason):
    found = learn_then_test({"far": [1] * 200, "near": np.arange(200) < 200 * rate}, alpha=0.1)
    assert not found.certificate.certified
    assert found.certificate.diagnosis[0].startswith("The closest setting was 'near'.")
    assert reason in found.summary()


def test_a_series_objective_takes_linear_time():
    pd = pytest.importorskip("pandas")

    class Name(str):
        __hash__ = str.__hash__

        def __eq__(self, other):
            comparisons.append(other)
            return str.__eq__(self, other)

    comparisons = []
    names = pd.Index([Name(k) for k in range(500)], dtype=object)
    frame = pd.DataFrame(np.zeros((100, 500), bool), columns=names)
    objective = pd.Series(np.arange(500), names)[::-1]
    assert learn_then_test(frame, alpha=0.2, objective=objective).best == "499"
    assert len(comparisons) < 5000


def test_a_column_for_each_target_is_one_setting():
    columns = {"wrong": LOSSES[:, 0, 0], "slow": LOSSES[:, 1, 1]}
    alpha = {"slow": 0.1, "wrong": 0.05}
    expected = max(stats.binom.cdf(columns[name].sum(), 400, alpha[name]) for name in alpha)
    assert learn_then_test(columns, alpha=alpha).p_values == pytest.approx([expected])


def test_the_advised_plan_for_a_table_has_its_power():
    rng, rates = np.random.default_rng(0), np.r_[0.05, [0.2] * 29]
    summary = learn_then_test(rng.random((100, 30)) < rates, alpha=0.1).summary()
    assert "(SelectionRate(0.1), expected=..., procedure=Holm(), n_settings=30)" in summary
    size = required_sample_size(SelectionRate(0.1), expected=0.05, procedure=Holm(), n_settings=30)
    tables = rng.random((100, size, 30)) < rates
    assert np.mean([learn_then_test(each, alpha=0.1).certified[0] for each in tables]) > 0.7
