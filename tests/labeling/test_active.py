"""ActiveCalibrator as a user meets it."""

import pickle
import pickletools
import subprocess
import sys

import joblib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression

from ltt_sklearn import Certificate, FunctionRegressor, LTTCalibrator
from ltt_sklearn.exceptions import NotCertifiedError, NotCertifiedWarning
from ltt_sklearn.labeling import ActiveCalibrator
from ltt_sklearn.labeling._search import ThresholdSearch
from ltt_sklearn.plotting import RiskCurveDisplay
from ltt_sklearn.risks import Coverage, PerGroup, Precision, Recall
from tests.helpers import ROOT
from tests.saved_cases import split
from tests.test_saved import load, table_of
from tests.validity.labeling import logistic

SAVED = ROOT / "tests" / "data" / "saved" / "format_2"
POOL = logistic(4, -2, 3000, size=3000)
SCORES, Y = POOL.scores, POOL.y
WORDS = np.where(Y, "fraud", "ok")
both_stages = pytest.mark.parametrize("risk", [Precision(0.8), Recall(0.8)], ids=repr)
both_scopes = pytest.mark.parametrize("scope", ["future", "pool"])


def make(risk=None, estimator="precomputed", **changes):
    return ActiveCalibrator(estimator, risk, **{"budget": 150, "random_state": 0} | changes)


def oracle(rows):
    return Y[rows]


class CountingModel:
    classes_ = np.array([False, True])
    n_scored = 0

    def predict_proba(self, X):
        CountingModel.n_scored += len(X)
        return np.column_stack([1 - np.asarray(X), X])


@both_stages
@both_scopes
def test_a_finished_one_is_a_calibrator_whose_certificate_names_its_scope(risk, scope):
    asked = []
    active = make(risk, scope=scope).fit(SCORES, lambda rows: asked.append(rows) or Y[rows])
    assert max(map(len, asked)) == 10
    asked = np.concatenate(asked).tolist()
    assert len(asked) == len(set(asked)) == active.n_labels_ <= 150
    assert active.labels_ == dict(zip(asked, Y[asked], strict=True))
    assert not len(active.ask())

    plain = LTTCalibrator("precomputed", risk).fit(SCORES, Y)
    assert {name for name in vars(plain) if name.endswith("_")} <= set(vars(active))
    assert active.results_.keys() == plain.results_.keys()
    certificate = Certificate.from_json(active.certificate_.to_json())
    assert certificate.certified and certificate.method["scope"] == scope
    assert f"scope='{scope}'" in active.summary()
    assert (certificate.predict(SCORES) == active.predict(SCORES)).all()
    assert 0.5 < active.score(SCORES, Y) <= plain.score(SCORES, Y) + 0.1
    safest = active.certified_lambdas_[0]
    assert active.choose(safest).certificate_.setting == safest
    assert active.certificate_.method["scope"] == scope
    plt.close(RiskCurveDisplay.from_estimator(active).figure_)
    assert len(pickle.dumps(active)) < 30_000  # The pool is not deployed with it.


@both_stages
@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_fit_resumes_without_asking_or_scoring_again(risk, error):
    asked = []

    def flaky(rows):
        if len(asked) == 5:
            asked.append(rows[:0])
            raise error
        asked.append(rows)
        return Y[rows]

    active, before = make(risk, CountingModel()), CountingModel.n_scored
    with pytest.raises(error):
        active.fit(SCORES, flaky)
    assert active.n_labels_ == sum(map(len, asked)) > 0
    assert active.summary().startswith(f"Not finished: {active.n_labels_} of at most 150")
    with pytest.raises(NotFittedError):
        active.predict(SCORES)
    active = pickle.loads(pickle.dumps(active)).set_params(n_jobs=1).fit(SCORES, flaky)
    assert CountingModel.n_scored - before == len(SCORES)
    assert active.n_labels_ == sum(map(len, asked))
    assert active.certificate_ == clone(active).fit(SCORES, oracle).certificate_


def test_an_answer_that_fit_refuses_is_shown_so_that_it_is_not_lost():
    active = make()
    with pytest.raises(ValueError, match="does not know") as caught:
        active.fit(SCORES, lambda rows: (2 if row == rows[0] else 1 for row in rows))
    rows = active.ask()
    assert f"rows {rows.tolist()}, the oracle gave {[2] + [1] * (len(rows) - 1)}" in str(
        caught.value
    )
    assert active.n_labels_ == 0
    active.tell(rows, Y[rows])
    assert active.fit(SCORES, oracle).certificate_ == make().fit(SCORES, oracle).certificate_


def test_an_interruption_inside_tell_keeps_its_labels(monkeypatch):
    def interrupt(self):
        raise KeyboardInterrupt

    active = make().start(SCORES)
    rows = active.ask()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ThresholdSearch, "_advance", interrupt)
        active.tell(rows, Y[rows])
    assert active.n_labels_ == len(rows)
    assert active.fit(SCORES, oracle).certificate_ == make().fit(SCORES, oracle).certificate_


def test_another_process_finishes_the_work(tmp_path):
    work = [make(risk).start(SCORES) for risk in (Precision(0.8), Recall(0.8))]
    for active in work:
        active.tell(rows := active.ask(), Y[rows])
    saved = pickle.dumps((work, SCORES, Y), protocol=3)
    names = {arg for code, arg, _ in pickletools.genops(saved) if code.name == "GLOBAL"}
    assert not [name for name in names if name.startswith("ltt_sklearn") and "._" in name]
    program = (
        "import pickle, sys; work, X, y = pickle.load(sys.stdin.buffer); "
        "print([each.fit(X, y.take).certificate_.to_json() for each in work])"
    )
    done = subprocess.run([sys.executable, "-c", program], input=saved, cwd=ROOT, stdout=-1)
    expected = [clone(each).fit(SCORES, oracle).certificate_.to_json() for each in work]
    assert done.stdout.decode().strip() == str(expected)


def test_unfinished_work_is_never_dropped():
    active = make(Precision(0.8), CountingModel()).start(SCORES)
    active.tell(rows := active.ask(), Y[rows])
    for X, message in [(SCORES[1:], "X has 2,999 rows"), (SCORES[::-1], "not the pool")]:
        with pytest.raises(ValueError, match=message):
            active.fit(X, oracle)
    with pytest.raises(ValueError, match="risk__at_least has changed"):
        active.set_params(risk__at_least=0.5).fit(SCORES, oracle)
    active.set_params(risk__at_least=0.8).start(SCORES.tolist())
    assert list(active.labels_) == rows.tolist()
    assert active.fit(SCORES, oracle).certified_


@both_stages
@pytest.mark.parametrize("estimator", ["precomputed", CountingModel()], ids=["scores", "model"])
def test_finished_work_gives_the_same_result_and_asks_for_nothing(risk, estimator):
    active = make(risk, estimator).fit(SCORES, oracle)
    certificate, labels = active.choose(active.certified_lambdas_[0]).certificate_, active.labels_
    active = pickle.loads(pickle.dumps(active)).set_params(ask_size=3)
    for X in (SCORES, SCORES.tolist(), pd.Series(SCORES)):
        assert active.fit(X, pytest.fail).certificate_ == certificate
        assert not len(active.start(X).ask())
    assert active.labels_ == labels


def test_a_retry_with_no_seed_repeats_the_failure_and_buys_no_labels():
    active = make(Precision(0.8), on_failure="raise", random_state=None)
    with pytest.raises(NotCertifiedError) as first:
        active.fit(SCORES, lambda rows: [False] * len(rows))
    labels = active.labels_
    with pytest.raises(NotCertifiedError) as second:
        active.fit(SCORES, pytest.fail)
    assert str(second.value) == str(first.value)
    assert not hasattr(active, "certificate_")
    with pytest.warns(NotCertifiedWarning):
        active.set_params(on_failure="warn").fit(SCORES, pytest.fail)
    assert not active.certified_ and active.labels_ == labels


@pytest.mark.parametrize(
    ("changes", "X", "message"),
    [
        ({}, SCORES[1:], "X has 2,999 rows"),
        ({}, SCORES[::-1], "not the pool"),
        ({}, np.append(SCORES[:-1], 0.5), "not the pool"),
        ({"budget": 300}, SCORES, "budget has changed"),
        ({"random_state": 1}, SCORES, "random_state has changed"),
        ({"risk__at_least": 0.7}, SCORES, "risk__at_least has changed"),
        ({"estimator": CountingModel()}, SCORES, "estimator has changed"),
    ],
)
def test_finished_work_refuses_another_pool_or_setting(changes, X, message):
    active = make(Precision(0.8)).fit(SCORES, oracle)
    certificate, labels = active.certificate_, active.labels_
    with pytest.raises(ValueError, match=f"has finished.*{message}.*clone"):
        active.set_params(**changes).fit(X, pytest.fail)
    assert (active.certificate_, active.labels_) == (certificate, labels)
    assert clone(active).start(X).n_labels_ == 0


def test_other_metadata_is_another_pool():
    town = np.array(["a", "b"] * 1500)
    active = make(PerGroup(Recall(0.3), by="town"), budget=400).fit(SCORES, oracle, town=town)
    assert active.fit(SCORES, pytest.fail, town=pd.Series(town)).certified_
    with pytest.raises(ValueError, match="town has changed"):
        active.fit(SCORES, pytest.fail, town=town[::-1])


@pytest.mark.parametrize("path", sorted(SAVED.glob("ongoing_active*.gz")), ids=lambda p: p.stem)
def test_fit_goes_on_with_work_from_format_2_and_then_keeps_its_result(path):
    X, y, _ = split(table_of(path))[0]
    by_hand, by_fit = load(path)["saved"], load(path)["saved"]
    while len(rows := by_hand.ask()):
        by_hand.tell(rows, y[rows])
    assert by_fit.fit(X, y.take).fit(X, pytest.fail).certificate_ == by_hand.certificate_
    with pytest.raises(ValueError, match="budget has changed"):
        by_fit.set_params(budget=999).start(X)


@both_stages
def test_invalid_answers_change_nothing(risk):
    active = make(risk).start(SCORES)
    first, second, third = rows = active.ask(3)
    assert active.ask(3).tolist() == rows.tolist()
    active.tell([third], [False])
    before, other = pickle.dumps(active), np.setdiff1d(range(4), rows)[0]
    for rows, labels, message in [
        ([first, other], [0, 0], "not asked for"),
        ([first, third], [0, 0], "already has a label"),
        ([first, first], [0, 0], "already has a label"),
        ([first, second], [0], "Got 1 label for 2 rows"),
        ([first, second], None, "Got NoneType"),
        ([first, second], {first: 0, second: 1}, "Got dict"),
        ([first, second], [0, 2], r"does not know: \[2\]"),
        ([first, second], ["no", "yes"], "classes="),
        ([first, second], pd.Series([1, None]), "pass None in a list to skip"),
        ([first, second], [1, pd.NA], "pass None in a list to skip"),
        ([float(first)], [0], "integer positions"),
    ]:
        with pytest.raises(ValueError, match=message):
            active.tell(rows, labels)
    with pytest.raises(ValueError, match="positive integer"):
        active.ask(0)
    assert pickle.dumps(active) == before


@pytest.mark.parametrize(
    ("changes", "params", "message"),
    [
        ({"budget": 21}, {}, "at least 22,"),
        ({"budget": 21, "risk": Recall(0.9)}, {}, "at least 22,"),
        ({"budget": 21, "risk": Recall(0.9), "scope": "pool"}, {}, "at least 22,"),
        ({"budget": 10**6, "risk": Recall(0.9999)}, {}, "The pool has 3000 rows"),
        ({"budget": 100.0}, {}, "budget must be"),
        ({"scope": "past"}, {}, "scope must be"),
        ({"delta": None}, {}, "does not support delta=None"),
        ({}, {"groups": Y}, "does not support groups"),
        ({}, {"sample_weight": SCORES}, "does not support sample_weight"),
        ({"risk": Recall(0.8, weight="w", max_weight=1)}, {"w": SCORES}, "a risk's weight"),
        ({"risk": PerGroup(Recall(0.8), by="town")}, {}, "needs 'town'"),
        ({"risk": PerGroup(Recall(0.8), by="y", separate=True)}, {}, "does not support PerGroup"),
        ({"risk": PerGroup(Recall(0.8), by="town", min_size=5)}, {"town": Y}, "need separate=True"),
        ({"classes": ["a", "a"]}, {}, "once each"),
        ({"classes": ["a", "b", "c"], "pos_label": "a"}, {}, "are for 2 classes"),
        ({"pos_label": "fraud"}, {}, "List them all in classes="),
        ({"classes": [0, 1], "estimator": FunctionRegressor()}, {}, "classes=None for regression"),
        ({"classes": ["a", "b"], "estimator": CountingModel()}, {}, "differs from the model's"),
        ({"estimator": LogisticRegression()}, {}, "Fit it first"),
    ],
)
def test_refused_before_a_label_is_spent(changes, params, message):
    with pytest.raises(ValueError, match=message):
        make(**changes).fit(SCORES, pytest.fail, **params)


def test_other_refusals():
    with pytest.raises(TypeError, match="use LTTCalibrator"):
        make().fit(SCORES, Y)
    with pytest.raises(NotFittedError, match="start"):
        make().ask()
    with pytest.raises(ValueError, match=r"pass rule=PredictionInterval\(\)"):
        make(Coverage(0.9)).start(100 * SCORES)
    active = make().start(SCORES)
    before = pickle.dumps(active)
    with pytest.raises(ValueError, match="NaN"):
        active.start(np.append(SCORES, np.nan))
    assert pickle.dumps(active) == before


@both_stages
def test_labels_and_scores_as_users_hold_them(risk):
    expected = make(risk).fit(SCORES, oracle).select(SCORES)
    series = pd.Series(WORDS, index=np.arange(3000)[::-1], dtype="category")
    frame = pd.DataFrame({"fraud": SCORES, "ok": 1 - SCORES}, index=series.index)
    for X, settings in [
        (SCORES.tolist(), {"classes": ["ok", "fraud"]}),
        (SCORES, {"classes": ["fraud", "ok"], "pos_label": "fraud"}),
        (frame, {"classes": ["ok", "fraud"]}),
    ]:
        active = make(risk, **settings).fit(X, lambda rows: series.iloc[rows])
        assert (active.predict(X) == np.where(expected, "fraud", "ok")).all()
        assert set(active.labels_.values()) == {"ok", "fraud"}


@both_stages
def test_failure_keeps_the_labels(risk):
    active = make(risk, on_failure="raise")
    with pytest.raises(NotCertifiedError, match="worst label was assumed for"):
        active.fit(SCORES, lambda rows: [None] * len(rows))
    assert set(active.labels_.values()) == {None}
    assert not len(active.ask())


def test_a_weak_model_ends_early_and_still_takes_late_labels():
    active = make(budget=300).start(SCORES)
    with pytest.warns(NotCertifiedWarning, match="falls short"):
        while len(rows := active.ask(60)):
            active.tell(rows[:1], Y[rows[:1]] & (len(rows) < 10))  # Errors, after the pilot.
            last = rows
    assert active.n_labels_ < 150
    assert active.tell(last[1:], Y[last[1:]]).labels_[last[-1]] == Y[last[-1]]
    with pytest.warns(NotCertifiedWarning):
        assert not active.select(SCORES).any()
    with pytest.warns(NotCertifiedWarning, match="too few"):
        make().fit(np.full(1000, -np.inf), pytest.fail)


def test_verbose_shows_the_labels_and_the_threshold(capsys):
    active = make(verbose=1).fit(SCORES, oracle)
    last = capsys.readouterr().err.splitlines()[-1]
    assert f"{active.n_labels_} of at most 150 labels" in last
    assert f"threshold={active.best_lambda_['threshold']:.6g}" in last


def test_a_plain_fit_points_here_only_for_lack_of_selected_rows():
    def points_here(risk, scores, y):
        with pytest.warns(NotCertifiedWarning):
            fitted = LTTCalibrator("precomputed", risk).fit(scores, y)
        return "ActiveCalibrator" in fitted.summary()

    rare = logistic(4, -6, 300, size=300)
    assert points_here(Precision(0.9), rare.scores, rare.y)
    with pytest.warns(NotCertifiedWarning):
        on_a_sample = make(budget=300).fit(rare.scores, rare.y.take)
    assert "ActiveCalibrator" not in on_a_sample.summary()
    assert not points_here(Recall(0.95), rare.scores, rare.y)
    assert not points_here(Precision(0.9), SCORES, np.arange(3000) % 2)
    assert not points_here(Precision(0.9), SCORES[:12], np.ones(12, bool) & (SCORES[:12] > 1e-3))


def test_work_resumes_after_joblib_with_arrays_and_nan_among_its_settings(tmp_path):
    settings = {"classes": np.array(["ok", "fraud"]), "lambda_grid": np.linspace(0, 1, 20)}
    active = make(Recall(0.6), abstain_label=np.nan, **settings).start(SCORES, groups=None)
    active.tell(rows := active.ask(), WORDS[rows])
    joblib.dump(active, tmp_path / "work")
    resumed = joblib.load(tmp_path / "work").fit(SCORES, WORDS.take)
    assert resumed.labels_ == active.fit(SCORES, WORDS.take).labels_


@pytest.mark.filterwarnings("ignore::ltt_sklearn.exceptions.NotCertifiedWarning")
def test_the_top_rating_is_certified_when_the_next_falls_a_little_short():
    n_certified = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        ratings = rng.choice(5, 10_000, p=[0.6, 0.2, 0.1, 0.07, 0.03])
        y = 1 * (rng.random(10_000) < np.array([0.01, 0.1, 0.4, 0.83, 1])[ratings])
        active = ActiveCalibrator("precomputed", Precision(0.9), random_state=seed)
        n_certified += active.fit(ratings, y.take).certified_
    assert n_certified >= 17  # About half are, if the search starts at the next rating.
