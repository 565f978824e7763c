"""Agreement against brute force, with each other feature, and the calls that it pays for."""

import pickle
from collections import Counter

import numpy as np
import pytest
from scipy.stats import beta, binom

from ltt_sklearn import Certificate, FunctionClassifier, LTTCalibrator
from ltt_sklearn.exceptions import NotCertifiedWarning
from ltt_sklearn.labeling import ActiveCalibrator
from ltt_sklearn.monitoring import RiskMonitor
from ltt_sklearn.risks import Accuracy, Agreement, PerGroup
from ltt_sklearn.rules import Cascade, ConfidenceAbstention, Threshold
from tests.helpers import assert_same_results, calibrate, class_scores

CLASSES = np.array(["ant", "bee", "cat"])
SMALL, CODES = class_scores(4000, 3)
LARGE = np.eye(3)[CODES]
MIDDLE = 0.5 * class_scores(4000, 3, seed=1)[0] + 0.5 * SMALL
CONFIDENCE, MATCHED = SMALL.max(axis=1), SMALL.argmax(axis=1) == CODES
ROWS = np.arange(4000)
PAID = Counter()  # By model and row. It is global, so that copies of a model count too.


class Counting:
    """Looks up scores by row number, and fails once after ``fails_after`` paid rows."""

    def __init__(self, name, scores, fails_after=None):
        self.name = name
        self.scores = scores
        self.fails_after = fails_after

    def __call__(self, rows):
        if self.fails_after is not None and len(paid(self.name)) >= self.fails_after:
            self.fails_after = None
            raise ConnectionError
        PAID.update((self.name, int(row)) for row in rows)
        return self.scores[np.asarray(rows)]


@pytest.fixture(autouse=True)
def _no_calls_yet():
    PAID.clear()


def paid(name):
    """Return the rows sent to a model, with any repeats."""
    return sorted(row for model, row in PAID.elements() if model == name)


def model(name, scores, **options):
    return FunctionClassifier(Counting(name, scores, **options), classes=CLASSES)


def router(cls=LTTCalibrator, risk=None, later=None, **settings):
    rule = Cascade(later or [model("large", LARGE)])
    settings = {"random_state": 0} | settings
    return cls(model("small", SMALL), risk or Agreement(0.95), rule=rule, **settings)


def agrees(threshold, rows=ROWS):
    return (CONFIDENCE[rows] < threshold) | MATCHED[rows]


def test_two_models_match_the_binomial_test_by_hand():
    fitted = router().fit(ROWS[:500])
    results = fitted.results_
    errors = np.array([np.sum(~agrees(t, ROWS[:500])) for t in results["param_threshold"]])
    np.testing.assert_allclose(results["agreement_estimate"], 1 - errors / 500)
    np.testing.assert_array_equal(results["certified"], binom.cdf(errors, 500, 0.05) <= 0.1)
    assert (
        fitted.best_lambda_["threshold"] == results["param_threshold"][results["certified"]].min()
    )
    assert paid("large") == paid("small") == list(range(500))


def test_three_models_are_not_taken_to_be_monotone():
    grid = {"threshold_0": [0.6, 0.9, 2], "threshold_1": [0.5, 0.9]}
    later = [model("middle", MIDDLE), model("large", LARGE)]
    fitted = router(later=later, lambda_grid=grid).fit(ROWS)
    assert fitted.constraints_[0].structure is None
    columns = (fitted.results_[name] for name in ("param_threshold_0", "param_threshold_1"))
    for k, (first, second) in enumerate(zip(*columns, strict=True)):
        answers = np.where(MIDDLE.max(axis=1) >= second, MIDDLE.argmax(axis=1), CODES)
        answers = np.where(first <= CONFIDENCE, SMALL.argmax(axis=1), answers)
        assert fitted.results_["agreement_estimate"][k] == pytest.approx(np.mean(answers == CODES))


@pytest.mark.parametrize("start", range(0, 3000, 300))
def test_99_percent_is_certified_on_300_rows(start):
    assert router(risk=Agreement(0.99)).fit(ROWS[start : start + 300]).certified_


@pytest.mark.parametrize(
    ("risk", "metadata", "settings"),
    [
        (Agreement(0.95), {}, {}),
        (Agreement(0.95), {}, {"delta": None}),
        (Agreement(0.95), {"groups": ROWS // 4}, {}),
        (Agreement(0.95), {"sample_weight": 1 + ROWS % 2}, {"max_sample_weight": 2}),
        (Agreement(0.95, weight="amount", max_weight=3), {"amount": ROWS % 4}, {}),
        (PerGroup(Agreement(0.95), by="region"), {"region": ROWS % 2}, {}),
        (PerGroup(Agreement(0.95), by="region", separate=True), {"region": ROWS % 2}, {}),
    ],
)
def test_a_cascade_and_free_text_keep_the_same_rows(risk, metadata, settings):
    cascade = router(risk=risk, **settings).fit(ROWS, **metadata)
    assert paid("large") == ROWS.tolist()
    text = calibrate(CONFIDENCE, MATCHED, risk, metadata, **settings)
    segments = {"region": ROWS % 2} if "region" in metadata else {}
    kept = text.select(CONFIDENCE, **segments)
    assert cascade.certified_ and 0.5 < kept.mean() < 1
    assert np.mean(~kept | MATCHED) >= 0.95
    assert np.mean(kept == (cascade.stage(ROWS, **segments) == 0)) > 0.995


def test_best_gives_the_exact_bound_at_each_threshold():
    fitted = router(risk=Agreement("best"), lambda_grid=[0.7, 0.9]).fit(ROWS)
    n_agree = np.array([agrees(each).sum() for each in fitted.results_["param_threshold"]])
    expected = beta.ppf(0.1 / 2, n_agree, len(ROWS) - n_agree + 1)
    np.testing.assert_allclose(fitted.results_["agreement_bound"], expected, atol=1e-6)
    assert paid("large") == ROWS.tolist()
    fitted.choose({"threshold": 0.7})
    assert RiskMonitor(fitted).results["target"][0] == pytest.approx(expected.min(), abs=1e-6)


def test_labels_do_not_change_agreement():
    wrong = CLASSES[(CODES + (ROWS % 4 == 0)) % 3]
    assert_same_results(router().fit(ROWS), router().fit(ROWS, wrong))


def test_partial_fit_needs_no_labels_and_pays_once():
    growing = router().partial_fit(ROWS[:200]).partial_fit(ROWS[200:1001])
    assert paid("large") == list(range(1001))
    assert growing.certificate_.method["n_looks"] == 4
    assert np.mean(agrees(growing.best_lambda_["threshold"])) >= 0.95
    with pytest.raises(ValueError, match="first batch had no y"):
        growing.partial_fit(ROWS[2000:], CLASSES[CODES[2000:]])
    with pytest.raises(ValueError, match="earlier"):
        growing.partial_fit(ROWS[1:200])


@pytest.mark.parametrize("scope", ["future", "pool"])
@pytest.mark.parametrize("risk", [Agreement(0.95), Accuracy(0.9)])
def test_later_models_stay_within_the_budget(risk, scope):
    oracle = None if isinstance(risk, Agreement) else lambda rows: CLASSES[CODES[rows]]
    active = router(ActiveCalibrator, risk, budget=300, scope=scope).fit(ROWS, oracle)
    assert active.certified_ and active.n_labels_ <= 300
    assert active.labels_ == {row: CLASSES[CODES[row]] for row in active.labels_}
    assert paid("small") == ROWS.tolist()
    active.fit(ROWS, oracle).fit(ROWS.tolist(), oracle)
    assert paid("large") == sorted(active.labels_)


def test_a_budget_gives_the_result_of_a_fit_on_its_sample():
    active = router(ActiveCalibrator).fit(ROWS, oracle=pytest.fail)
    assert_same_results(active, router().fit(np.array(list(active.labels_))))


def test_the_sample_depends_on_the_pool_despite_a_fixed_seed():
    first, second = (router(ActiveCalibrator).fit(rows) for rows in (ROWS, ROWS[::-1]))
    assert first.labels_.keys() != second.labels_.keys()


@pytest.mark.filterwarnings("ignore::ltt_sklearn.exceptions.NotCertifiedWarning")
@pytest.mark.parametrize("risk", [Agreement(0.9), Accuracy(0.9)])
def test_a_failed_call_loses_no_paid_answer(risk):
    later = [model("middle", MIDDLE), model("large", LARGE, fails_after=100)]
    active = router(ActiveCalibrator, risk, later)
    with pytest.raises(ConnectionError):
        active.start(ROWS)
    assert (len(paid("middle")), len(paid("large"))) == (110, 100)
    with pytest.raises(ValueError, match="have not yet run"):
        active.ask()
    active = pickle.loads(pickle.dumps(active))
    active.fit(ROWS.tolist(), lambda rows: CLASSES[CODES[rows]])
    assert paid("middle") == paid("large") == sorted(active.labels_)
    assert active.n_labels_ == 300


@pytest.mark.filterwarnings("ignore::ltt_sklearn.exceptions.NotCertifiedWarning")
def test_a_skipped_label_does_not_touch_agreement():
    def oracle(rows):
        return [None if row % 10 == 0 else CLASSES[CODES[row]] for row in rows]

    risks = [Agreement(0.95), Accuracy(0.7)]
    active = router(ActiveCalibrator, risks, lambda_grid=[0.7]).fit(ROWS, oracle)
    expected = np.mean(agrees(0.7, list(active.labels_)))
    assert active.results_["agreement_estimate"][0] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("calibrator", "message"),
    [
        (router(risk=Agreement(95)), "between 0 and 1"),
        (router(risk=Accuracy(0.9)), "certify Agreement"),
        (router(risk=PerGroup(Agreement(), by="y")), "needs labels"),
        (router(ActiveCalibrator, Agreement(95)), "between 0 and 1"),
        (router(ActiveCalibrator, Agreement(0.99), budget=200), "budget"),
        (router(ActiveCalibrator, [Agreement(), Accuracy()]), "oracle must be a function"),
    ],
)
def test_mistakes_are_found_before_any_paid_call(calibrator, message):
    with pytest.raises((ValueError, TypeError), match=message):
        calibrator.fit(ROWS)
    assert not paid("large")


@pytest.mark.parametrize(
    ("estimator", "rule", "X", "y"),
    [
        (FunctionClassifier(classes=[0, 1]), None, CONFIDENCE, MATCHED),
        ("precomputed", None, np.column_stack([SMALL[:, 0], LARGE[:, 0]]), CODES == 0),
        ("precomputed", None, np.hstack([SMALL, LARGE]), None),
        ("precomputed", Threshold(), CONFIDENCE, np.where(MATCHED, "bee", "ant")),
        ("precomputed", ConfidenceAbstention(), CONFIDENCE, MATCHED),
    ],
)
def test_a_forgotten_cascade_is_not_read_as_free_text(estimator, rule, X, y):
    with pytest.raises(ValueError, match="needs a costly model to agree with"):
        LTTCalibrator(estimator, Agreement(), rule=rule).fit(X, y)


def test_free_text_that_always_matches_is_always_kept():
    gate = calibrate(CONFIDENCE - 2, np.ones(4000, int), Agreement(0.95))
    assert gate.select(CONFIDENCE - 2).all()


def test_the_monitor_runs_the_last_model_on_the_kept_rows_too():
    fitted = router().fit(ROWS[:1000])
    threshold, live = fitted.best_lambda_["threshold"], ROWS[1000:]
    PAID.clear()
    monitor = RiskMonitor(fitted).update(live)
    assert paid("large") == live.tolist()
    assert monitor.results["estimate"][0] == pytest.approx(np.mean(agrees(threshold, live)))
    assert not monitor.alarm
    assert RiskMonitor(fitted).update(live[~MATCHED[live]]).alarm
    with pytest.raises(ValueError, match="decisions do not show the last model"):
        monitor.update(None, decisions=fitted.predict(live))


def test_the_monitor_watches_free_text():
    gate = calibrate(CONFIDENCE[:1000], MATCHED[:1000], Agreement(0.95))
    kept = gate.select(CONFIDENCE[1000:])
    monitor = RiskMonitor(gate).update(None, MATCHED[1000:], decisions=kept)
    assert monitor.results["estimate"][0] == pytest.approx(np.mean(~kept | MATCHED[1000:]))


def test_the_json_decides_as_the_estimator_does():
    cascade = router(ActiveCalibrator).fit(ROWS)
    loaded = Certificate.from_json(cascade.certificate_.to_json())
    assert loaded.claims[0].statement == "agreement with the last model is at least 0.95"
    np.testing.assert_array_equal(loaded.predict([SMALL, LARGE]), cascade.predict(ROWS))
    estimate = RiskMonitor(loaded).update([SMALL, LARGE]).results["estimate"][0]
    assert estimate == pytest.approx(np.mean(agrees(loaded.setting["threshold"])))
    gate = calibrate(CONFIDENCE, MATCHED, Agreement(0.95))
    loaded = Certificate.from_json(gate.certificate_.to_json())
    np.testing.assert_array_equal(loaded.predict(CONFIDENCE), gate.select(CONFIDENCE))


def test_a_failed_cascade_does_not_call_its_last_model_safe():
    wrong = CLASSES[(CODES + (ROWS % 4 == 0)) % 3]
    with pytest.warns(NotCertifiedWarning, match="on the last model, with no guarantee"):
        fitted = router(risk=Accuracy(0.9)).fit(ROWS, wrong)
    assert "safest" not in fitted.summary()
