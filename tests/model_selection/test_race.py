import itertools
import pickle
import pickletools

import joblib
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from ltt_sklearn import Certificate
from ltt_sklearn.exceptions import NotCertifiedWarning
from ltt_sklearn.model_selection import Race
from tests.validity.race import DELTA, RATES, compare, false_share, reader

COSTS = {0: 1, 1: 2, 2: 5, 3: 30}
TARGETS = {"wrong": 0.1, "slow": 0.05}
RNG = np.random.default_rng(0)
TABLES = {
    "wrong": RNG.random((1000, 4)) < [0.3, 0.02, 0.04, 0.01],
    "slow": RNG.random((1000, 4)) < [0, 0.2, 0.01, 0],
}
look_up = reader(TABLES)
pytestmark = pytest.mark.filterwarnings("ignore::ltt_sklearn.exceptions.NotCertifiedWarning")


def make_race(**options):
    return Race(**{"costs": COSTS, "targets": TARGETS, "random_state": 0, **options})


def logged(log):
    def evaluate(name, positions):
        log.extend((name, position) for position in positions.tolist())
        return look_up(name, positions)

    return evaluate


def reloaded(race):
    saved = pickle.dumps(race, protocol=3)
    names = {arg for op, arg, _ in pickletools.genops(saved) if op.name == "GLOBAL"}
    assert {name for name in names if not name.startswith("numpy")} == {"ltt_sklearn _load_saved"}
    return pickle.loads(saved)


def test_it_finds_the_cheapest_candidate_that_meets_every_target():
    log = []
    race = make_race().fit(1000, logged(log))
    assert (race.best_, race.certified_) == (2, True)
    assert race.n_evaluations_ == len(log) == len(set(log)) < 1000
    results = race.results_
    assert results["status"][:3].tolist() == ["unlikely to pass", "unlikely to pass", "certified"]
    rows = [position for name, position in log if name == 2]
    assert results["n_evaluations"][2] == len(rows)
    certificate = Certificate.from_json(race.certificate_.to_json())
    assert certificate == race.certificate_
    assert certificate.setting == {"name": 2}
    for claim, (name, alpha) in zip(certificate.claims, TARGETS.items(), strict=True):
        assert (claim.name, claim.target, claim.count) == (name, alpha, len(rows))
        assert claim.estimate == pytest.approx(TABLES[name][rows, 2].mean())
        assert claim.p_value <= 0.1 / 4
    assert "the failure rate for 'slow' is at most 0.05" in race.summary()
    assert "Best: 2, with the lowest cost" in certificate.to_html()


@pytest.mark.filterwarnings("ignore:fit resumed this race")
@pytest.mark.parametrize("budget", [None, 5])
def test_the_exact_probability_of_a_false_certificate_is_within_its_share_of_delta(budget):
    """Every column of 8 rows, weighted by its probability at the target."""
    probability = 0
    for column in itertools.product([False, True], repeat=8):
        tables = {"wrong": np.column_stack([column, np.ones(8, bool)])}
        race = Race({0: 1, 1: 2}, {"wrong": 0.5}, delta=0.4, budget=budget, random_state=0)
        race.fit(8, reader(tables)).set_params(budget=None).fit(8, reader(tables))
        probability += race.certified_ / 2**8
    assert 0.13 < probability <= 0.2


@pytest.mark.slow
@pytest.mark.parametrize("budget_step", [None, 100])
def test_false_certificates_are_within_delta(budget_step):
    assert 0.03 < false_share(600, 6, 300, budget_step) <= DELTA + 0.025


def test_the_order_of_the_answers_in_a_batch_cannot_bias_the_test():
    def passes_first(name, positions):
        return {"wrong": np.sort(rng.random(len(positions)) < 0.5)}

    rng = np.random.default_rng(0)
    races = [Race({"a": 1}, {"wrong": 0.5}, random_state=seed) for seed in range(500)]
    assert np.mean([race.fit(10, passes_first).certified_ for race in races]) < 0.12


def test_it_nears_holm_with_a_sixth_of_the_evaluations():
    race, holm = compare(RATES["Risk unrelated to cost"], 30).mean(axis=2)
    assert race[0] >= holm[0] - 0.06
    assert race[1] <= holm[1] / 6


@pytest.mark.parametrize("error", [ConnectionError, KeyboardInterrupt])
def test_it_resumes_from_a_pickle_after_every_call(error):
    expected, log, asked = [], [], []
    whole = make_race().fit(1000, logged(expected))

    def flaky(name, positions):
        asked.append((name, positions.tolist()))
        if len(asked) % 2:
            positions[:] = 0
            raise error
        return logged(log)(name, positions)

    race = reloaded(make_race())
    while True:
        try:
            race.fit(1000, flaky)
            break
        except error:
            race = reloaded(race)
            assert race.n_evaluations_ == len(log)
            assert race.certificate_.certified == race.certified_
    assert log == expected
    assert asked[::2] == asked[1::2]
    with pytest.warns(UserWarning, match="evaluated nothing"):
        assert reloaded(race).fit(1000, flaky).certificate_ == whole.certificate_
    assert log == expected


def test_a_larger_budget_resumes():
    log = []
    with pytest.warns(NotCertifiedWarning, match="call fit again"):
        race = make_race(budget=25).fit(1000, logged(log))
    assert (race.best_, race.n_evaluations_) == (None, 25)
    assert "fresh rows" not in race.summary()
    race = reloaded(race).set_params(budget=None, costs=dict(reversed(COSTS.items())))
    assert race.fit(1000, logged(log)).best_ == 2
    assert race.n_evaluations_ == len(log) == len(set(log))
    with pytest.raises(NotFittedError):
        clone(race).summary()


@pytest.mark.parametrize(
    ("changes", "n_rows"),
    [
        ({"delta": 0.2}, 1000),
        ({"targets": {"wrong": 0.1}}, 1000),
        ({"costs": {2: 5}}, 1000),
        ({}, 999),
    ],
)
def test_a_race_that_has_begun_keeps_its_settings(changes, n_rows):
    race = make_race(budget=50).fit(1000, look_up)
    before = race.certificate_
    with pytest.raises(ValueError, match="This race began with"):
        race.set_params(**changes).fit(n_rows, look_up)
    assert race.certificate_ == before


@pytest.mark.parametrize(
    ("slow", "message"),
    [
        ([False] * 9, "one value for each of the 10"),
        (False, "one value for each"),
        ([0] * 9 + [0.5], "holds 0.5"),
        ([0] * 9 + [np.nan], "holds nan"),
        ([False] * 9 + [None], "holds None"),
        (["0"] * 10, "holds '0'"),
        (None, "without 'slow'"),
    ],
)
def test_a_bad_answer_changes_nothing(slow, message):
    race = make_race(budget=20).fit(1000, look_up).set_params(budget=None)
    before = joblib.hash(race)
    answer = {"wrong": [True] * 10} | ({} if slow is None else {"slow": slow})
    with pytest.raises(ValueError, match=message):
        race.fit(1000, lambda name, positions: answer)
    assert joblib.hash(race) == before


def test_a_misspelt_target_can_be_corrected_before_anything_is_recorded():
    race = make_race(targets={"rong": 0.1})
    with pytest.raises(ValueError, match="without 'rong'"):
        race.fit(1000, look_up)
    assert race.set_params(targets=TARGETS).fit(1000, look_up).best_ == 2


def test_pandas_in_and_out():
    pd = pytest.importorskip("pandas")
    race = make_race(costs=pd.Series(COSTS), targets=pd.Series(TARGETS))
    race.fit(1000, lambda *arguments: pd.DataFrame(look_up(*arguments)).convert_dtypes())
    assert race.certificate_ == make_race().fit(1000, look_up).certificate_
    assert len(pd.DataFrame(race.results_)) == 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"costs": {}}, "non-empty dict"),
        ({"costs": [1, 2]}, "non-empty dict"),
        ({"costs": {0: -1}}, "0 or more"),
        ({"costs": {0: np.nan}}, r"costs\[0\]"),
        ({"targets": {"wrong": 10}}, "write 0.1"),
        ({"targets": {0: 0.1}}, "strings"),
        ({"delta": None}, "delta"),
        ({"budget": 0}, "budget"),
    ],
)
def test_bad_settings_are_refused_before_any_call(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make_race(**options).fit(1000, lambda name, positions: pytest.fail("It was called."))


@pytest.mark.parametrize("n_targets", [1, 8])
def test_the_fewest_rows_certify_a_perfect_candidate_and_fewer_are_refused(n_targets):
    targets = {f"check {k}": 0.1 for k in range(n_targets)}
    race = Race({"a": 0, "b": 0}, targets)
    assert 0.9**29 < 0.1 / 2 < 0.9**28
    with pytest.raises(ValueError, match="takes 29 rows"):
        race.fit(28, lambda name, positions: pytest.fail("It was called."))
    race.fit(29, lambda name, positions: dict.fromkeys(targets, [False] * len(positions)))
    assert (race.best_, race.n_evaluations_) == ("a", 29)


@pytest.mark.parametrize(
    ("n_failures", "reason"), [(50, "Every candidate missed"), (7, "more rows")]
)
def test_a_failure_gives_its_reason(n_failures, reason):
    tables = {"wrong": np.arange(100)[:, None] < [100, n_failures]}
    with pytest.warns(NotCertifiedWarning, match=reason):
        race = Race({0: 1, 1: 2}, {"wrong": 0.1}, random_state=0).fit(100, reader(tables))
    assert "The closest candidate was 1." in race.summary()
    assert "fresh rows" in race.summary()


def test_verbose_shows_the_evaluations_and_the_best(capsys):
    race = make_race(verbose=1).fit(1000, look_up)
    lines = capsys.readouterr().out.splitlines()
    assert lines[0] == "[Race] 10 evaluations; best so far: None"
    assert lines[-1] == f"[Race] {race.n_evaluations_} evaluations; best so far: 2"


def test_passes_given_as_failures_are_queried_and_a_second_fit_says_that_it_did_nothing():
    def swapped(name, positions):
        return {target: ~each for target, each in look_up(name, positions).items()}

    race = make_race().fit(1000, swapped)
    assert "True for a failure" in race.summary()
    with pytest.warns(NotCertifiedWarning, match="evaluated nothing"):
        race.fit(1000, look_up)
