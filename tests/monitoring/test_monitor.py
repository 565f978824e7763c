"""RiskMonitor as users call it."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, fbeta_score, precision_score, recall_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ltt_sklearn import IICOSSelector, LTTCalibrator
from ltt_sklearn.exceptions import NotCertifiedWarning
from ltt_sklearn.labeling import ActiveCalibrator
from ltt_sklearn.model_selection import LTTCalibratorCV
from ltt_sklearn.monitoring import RiskMonitor
from ltt_sklearn.monitoring._live_rows import REMEMBERED
from ltt_sklearn.monitoring._monitor import target_states
from ltt_sklearn.risks import (
    F1,
    AbstentionRate,
    Accuracy,
    Coverage,
    ErrorAbove,
    FBeta,
    MeanAbsoluteError,
    MisclassificationCost,
    PerGroup,
    Precision,
    Recall,
    SelectionRate,
    make_risk,
)
from ltt_sklearn.rules import Cascade, ConfidenceAbstention
from tests.helpers import (
    binary_table,
    calibrate,
    calibrated_scores,
    class_scores,
    label_scores,
    noisy_predictions,
)

SCORES, Y = calibrated_scores(3000)
REGION = np.array(["north", "south", "west"])[np.arange(3000) % 3]
FLAGGER = calibrate(SCORES, Y, Precision(0.9))


def drifting(n_rows, change, seed=1):
    scores, y = calibrated_scores(n_rows, seed)
    is_lost = np.random.default_rng(seed + 1).random(n_rows) < 0.25
    return scores, y * ~(is_lost & (np.arange(n_rows) >= change))


def assert_same(first, second):
    np.testing.assert_equal(first.results, second.results)
    assert first.summary() == second.summary()
    for one, other in zip(target_states(first), target_states(second), strict=True):
        np.testing.assert_array_equal(one.history.points, other.history.points)


def test_the_alarm_names_the_target_and_the_start_and_stays_on():
    monitor = RiskMonitor(FLAGGER, risk=[Recall(0.3), Precision(0.9)])
    assert (monitor.alarm, monitor.alarm_at, monitor.alarm_on) == (False, None, None)
    assert "no flagged rows yet" in monitor.summary()
    at = monitor.update(*drifting(6000, 4000)).alarm_at
    assert 4000 < at < 4600 and abs(monitor.change_at - 4000) < 150
    monitor.update(*calibrated_scores(20_000, 5))
    assert (monitor.alarm_at, monitor.alarm_on, monitor.n_seen) == (at, "precision", 26_000)
    assert monitor.summary().startswith(f'ALARM at row {at:,} (26,000 rows seen).\n  - "precision')
    table = pd.DataFrame(monitor.results)
    assert table["alarm"].tolist() == [False, True] and set(table["alarm_level"]) == {40}


def test_row_by_row_batched_and_pickled_runs_are_equal_to_the_bit():
    scores, y = drifting(700, 500)
    scores, risks = np.maximum(scores, np.arange(700) >= 500), Accuracy(0.7)
    whole, single = (RiskMonitor(FLAGGER, risk=risks) for _ in range(2))
    assert whole.update(scores, y).alarm
    for row in range(700):
        single = pickle.loads(pickle.dumps(single)) if row == 350 else single
        single.update(scores[row : row + 1], y[row : row + 1])
    assert_same(whole, single)
    for n_rows, expected in ((whole.alarm_at - 1, False), (whole.alarm_at, True)):
        assert (
            RiskMonitor(FLAGGER, risk=risks).update(scores[:n_rows], y[:n_rows]).alarm == expected
        )


def test_batches_do_not_matter_with_groups_weights_and_regions():
    rng, n_rows = np.random.default_rng(0), 42_000
    risk = PerGroup(Precision(0.85, weight="amount", max_weight=2), by="region")
    fitted = {"region": REGION, "amount": np.ones(3000), "groups": np.arange(3000)}
    flagger = calibrate(SCORES, Y, risk, fitted, max_rows_per_group=2)
    scores, y = drifting(n_rows, 30_000)
    groups = np.arange(n_rows) // 6 * 2 + rng.integers(2, size=n_rows)  # Pairs are interleaved.
    data = {"groups": groups, "region": rng.choice(REGION, n_rows), "amount": rng.random(n_rows)}
    data["group_weight"] = 1 + groups % 2 / 3
    whole, parts = (RiskMonitor(flagger, max_sample_weight=1.5) for _ in range(2))
    assert whole.update(scores, y, **data).alarm_at > 30_000
    for rows in np.split(np.arange(n_rows), np.sort(rng.integers(7000, size=12)) * 6):
        parts.update(scores[rows], y[rows], **{name: each[rows] for name, each in data.items()})
    assert_same(whole, parts)


@pytest.mark.parametrize("is_grouped", [False, True])
def test_memory_is_bounded(is_grouped):
    def groups(start, n_rows):
        return {"groups": np.arange(start, start + n_rows)} if is_grouped else {}

    monitor, sizes = RiskMonitor(calibrate(SCORES, Y, Precision(0.9), groups(0, 3000))), []
    for n_rows in (2**14, 2**17 - 2**14):
        ones = np.ones(n_rows, int)
        monitor.update(None, ones, decisions=ones, **groups(10**6 + monitor.n_seen, n_rows))
        sizes.append(len(pickle.dumps(monitor)))
    assert sizes[1] < sizes[0] + 100


def test_estimates_are_the_metrics_and_the_sampling_rate_plays_no_part():
    flagger = calibrate(SCORES, Y, Precision(0.8), sampling_rate={0: 0.3})
    scores, y = calibrated_scores(4000, 1)
    made, amount = flagger.predict(scores), np.random.default_rng(0).uniform(0, 9, 4000)
    risks = [Precision(0.8), F1(0.5), FBeta(0.5, 2), Recall(0.5, weight="amount", max_weight=5)]
    risks.append(MisclassificationCost(2, 3, 7))
    monitor = RiskMonitor(flagger, risk=risks).update(scores, y, amount=amount)
    expected = [precision_score(y, made), f1_score(y, made), fbeta_score(y, made, beta=2)]
    expected.append(recall_score(y, made, sample_weight=amount.clip(max=5)))
    expected.append(np.mean(3 * (made > y) + 7 * (made < y)))
    np.testing.assert_allclose(monitor.results["estimate"], expected)
    plain = RiskMonitor(FLAGGER, risk=risks).update(None, y, decisions=made, amount=amount)
    np.testing.assert_equal(monitor.results, plain.results)


@pytest.mark.parametrize("beta", [1, 2])
def test_f_scores_alarm_on_the_right_side_of_their_target(beta):
    scores, y = calibrated_scores(20_000, 1)
    true = fbeta_score(y, FLAGGER.predict(scores), beta=beta)
    risks = [FBeta(true - 0.02, beta), FBeta(true + 0.04, beta)]
    alarms = RiskMonitor(FLAGGER, risk=risks).update(scores, y).results["alarm"]
    assert alarms.tolist() == [False, True]


def test_a_group_is_named_and_unknown_groups_are_counted():
    flagger = calibrate(SCORES, Y, PerGroup(Precision(0.85), by="region"), {"region": REGION})
    scores, y = calibrated_scores(3000, 1)
    y = np.where((REGION == "west") & (np.arange(3000) % 2 == 0), 0, y)
    monitor = RiskMonitor(flagger).update(scores, y, region=REGION)
    monitor.update(scores[:7], y[:7], region=["east"] * 7)
    assert monitor.alarm_on == "precision[west]"
    assert monitor.results["alarm_level"] == pytest.approx(60)
    assert "Not watched: 7 rows" in monitor.summary()
    with pytest.raises(ValueError, match="no segments by 'shop'"):
        RiskMonitor(flagger, risk=PerGroup(Recall(0.5), by="shop"))


def is_wrong(y, decision):
    return y != decision


WORDS = np.array(["fraud", "ok"])
DECISIONS = {
    "words": ((SCORES, WORDS[1 - Y]), Precision(0.9), {"pos_label": "fraud"}),
    "False is positive": ((SCORES, Y == 0), Precision(0.9), {"pos_label": False}),
    "declined": ((SCORES, Y), [Accuracy(0.9), AbstentionRate(0.6)], {}),
    "declined words": ((SCORES, WORDS[Y]), Accuracy(0.9), {"rule": ConfidenceAbstention()}),
    "declined as NaN": (class_scores(), Accuracy(0.9), {"abstain_label": np.nan}),
    "sets": (class_scores(), PerGroup(Coverage(0.8), by="y"), {}),
    "multilabel": (label_scores(), Recall(0.8), {}),
    "intervals": (noisy_predictions(), Coverage(0.9), {}),
    "values": (noisy_predictions(), ErrorAbove(0.5, 0.2), {}),
    "marked values": (noisy_predictions(), ErrorAbove(0.5, 0.2), {"abstain_label": -999}),
    "values and words": (noisy_predictions(), ErrorAbove(0.5, 0.2), {"abstain_label": "ask"}),
}


@pytest.mark.parametrize("name", DECISIONS)
@pytest.mark.parametrize("container", [pd.DataFrame, np.ndarray.tolist])
def test_decisions_give_what_x_gives(name, container):
    (X, y), risk, settings = DECISIONS[name]
    calibrator = calibrate(X, y, risk, **settings)
    method = {"sets": "predict_set", "intervals": "predict_interval"}.get(name, "predict")
    made = container(getattr(calibrator, method)(X))
    expected = RiskMonitor(calibrator).update(X, y)
    assert expected.results["count"].all()
    assert_same(RiskMonitor(calibrator).update(None, y, decisions=made), expected)


def test_hidden_abstentions_need_the_mask():
    calibrator = calibrate(
        SCORES, Y, Accuracy(0.9), rule=ConfidenceAbstention(), abstain_label=None
    )
    risks, made = [Accuracy(0.9), make_risk(is_wrong, 0.3)], calibrator.predict(SCORES)
    monitor = RiskMonitor(calibrator, risk=risks)
    with pytest.raises(ValueError, match="Pass answered="):
        monitor.update(None, Y, decisions=made)
    monitor.update(None, Y, decisions=made, answered=calibrator.answered(SCORES))
    assert_same(monitor, RiskMonitor(calibrator, risk=risks).update(SCORES, Y))


def test_some_risks_need_no_labels():
    risk = SelectionRate(0.45, weight=lambda X: 1 + X, max_weight=2)
    assert not RiskMonitor(FLAGGER, risk=SelectionRate(0.45)).update(SCORES).alarm
    assert RiskMonitor(FLAGGER, risk=risk).update(SCORES**0.3).alarm
    made = FLAGGER.select(SCORES**0.3)
    assert RiskMonitor(FLAGGER, risk=SelectionRate(0.45)).update(None, decisions=made).alarm


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        ({"X": SCORES}, "Precision.* needs labels"),
        ({"X": None, "y": Y}, "both None"),
        ({"X": SCORES, "y": Y[1:]}, "Inconsistent"),
        ({"X": SCORES, "y": Y + 1}, "does not know"),
        ({"X": SCORES * np.nan, "y": Y}, "NaN"),
        ({"X": None, "y": Y, "decisions": SCORES}, "what predict returned"),
        ({"X": None, "y": Y, "decisions": Y - 1}, "never declines"),
        ({"X": None, "y": Y, "decisions": np.c_[Y, Y]}, "has shape"),
        ({"X": SCORES, "y": Y, "answered": Y}, "without decisions"),
        ({"X": SCORES, "y": Y, "groups": Y}, "fitted without them"),
        ({"X": SCORES, "y": Y, "sample_weight": Y}, "max_sample_weight"),
        ({"X": SCORES, "y": Y, "decision": Y}, "no risk reads"),
    ],
)
def test_a_bad_batch_changes_nothing(batch, message):
    monitor = RiskMonitor(FLAGGER, risk=[SelectionRate(0.9), Precision(0.9)]).update(SCORES, Y)
    before = pickle.dumps(monitor)
    with pytest.raises((ValueError, TypeError), match=message):
        monitor.update(**batch)
    assert pickle.dumps(monitor.update([], [])) == before


def test_groups_are_due_and_must_be_new():
    monitor = RiskMonitor(calibrate(SCORES, Y, Precision(0.9), {"groups": np.arange(3000) // 2}))
    with pytest.raises(ValueError, match="fitted with groups"):
        monitor.update(SCORES, Y)
    monitor.update([1, 1, 1], [1, 0, 1], groups=["a", "a", "b"])
    assert monitor.results["estimate"] == pytest.approx(0.75)
    with pytest.raises(ValueError, match="earlier update: 'b'"):
        monitor.update([1, 1], [1, 1], groups=["c", "b"])
    monitor.update([1], [1], groups=["c"])
    ones = np.ones(REMEMBERED, int)
    monitor.update(ones, ones, groups=np.arange(REMEMBERED).astype(str))
    assert monitor.update([1], [1], groups=["c"]).n_seen == REMEMBERED + 5


def test_weights_are_for_live_rows_and_in_every_update_or_none():
    weights = 1.0 + Y
    flagger = calibrate(SCORES, Y, Precision(0.9), {"sample_weight": weights}, max_sample_weight=2)
    made = flagger.predict(SCORES)
    plain = RiskMonitor(flagger).update(SCORES, Y)
    weighted = RiskMonitor(flagger).update(SCORES, Y, sample_weight=weights)
    for monitor, given in ((plain, None), (weighted, weights)):
        expected = precision_score(Y, made, sample_weight=given)
        assert monitor.results["estimate"] == pytest.approx(expected)
        with pytest.raises(ValueError, match="every update"):
            monitor.update(SCORES, Y, sample_weight=weights if given is None else None)
    with pytest.raises(ValueError, match="above max_sample_weight"):
        weighted.update(SCORES, Y, sample_weight=2 * weights)


def test_a_later_choice_or_refit_does_not_reach_it():
    X, y = binary_table()
    calibrator = LTTCalibrator(LogisticRegression(), Precision(0.85), cv=0.5)
    pipeline = make_pipeline(StandardScaler(), LTTCalibratorCV(calibrator, {"estimator__C": [1]}))
    pipeline.fit(X, y)
    monitor, made = RiskMonitor(pipeline), pipeline.predict(X)
    expected = RiskMonitor(pipeline).update(None, y, decisions=made)
    inner = pipeline[-1].best_estimator_
    inner.choose(max(inner.certified_lambdas_, key=lambda each: each["threshold"]))
    inner.fit(-X, y)
    pipeline.fit(5 * X + 3, y)
    assert_same(monitor.update(X, y), expected)


def test_the_summary_speaks_of_drift_only_under_a_certificate():
    live = drifting(3000, 0)
    assert "probably drifted" in RiskMonitor(FLAGGER).update(*live).summary()
    uncertified = calibrate(SCORES[:10], Y[:10], Precision(0.99))
    for monitor in (RiskMonitor(uncertified), RiskMonitor(FLAGGER, risk=Precision(0.95))):
        summary = monitor.update(*live).summary()
        assert "without any drift" in summary and "probably drifted" not in summary


def test_what_cannot_be_watched_is_refused():
    with pytest.raises(NotFittedError):
        RiskMonitor(LTTCalibrator("precomputed"))
    for other in (LogisticRegression(), IICOSSelector("precomputed")):
        with pytest.raises(TypeError, match="fitted calibrator"):
            RiskMonitor(other)
    with pytest.raises(ValueError, match="false_alarm must lie"):
        RiskMonitor(FLAGGER, false_alarm=5)
    with pytest.raises(ValueError, match="unbounded"):
        RiskMonitor(
            calibrate(*noisy_predictions(), ErrorAbove(0.5, 0.2)), risk=MeanAbsoluteError(1)
        )


def test_separate_groups_are_watched_at_their_own_targets_if_certified():
    region = np.where(np.arange(3000) < 20, "tiny", REGION)
    risk = PerGroup(Precision(0.9), "region", separate=True, min_size=50, targets={"north": 0.7})
    flagger = calibrate(SCORES, np.where(region == "west", 0, Y), risk, {"region": region})
    assert flagger.certified_groups_ == ["north", "south"]
    monitor = pickle.loads(pickle.dumps(RiskMonitor(flagger)))
    scores, y = calibrated_scores(3000, 1)
    results = monitor.update(scores, y, region=region).results
    assert results["target"].tolist() == [0.7, 0.9] and set(results["alarm_level"]) == {40}
    assert results["estimate"][0] < 0.8 and not monitor.alarm
    assert "certificate: region 'tiny'; region 'west'." in monitor.summary()
    with pytest.warns(NotCertifiedWarning):
        made = flagger.predict(scores, region=region)
    assert_same(monitor, RiskMonitor(flagger).update(None, y, decisions=made, region=region))
    assert monitor.update(*drifting(3000, 0, 3), region=region).results["alarm"].all()
    assert "probably drifted" in monitor.summary()
    overall = RiskMonitor(flagger, risk=SelectionRate(0.9)).update(scores, region=region)
    assert overall.results["estimate"] == pytest.approx(made.mean())


def test_crossed_groups_classes_and_groups_named_by_their_targets():
    data = {"region": REGION, "is_new": np.arange(3000) % 2}
    crossed = PerGroup(Recall(0.8), ["region", "is_new"], separate=True)
    flagger = calibrate(SCORES, Y, crossed, data)
    monitor = RiskMonitor(flagger).update(SCORES, Y, **data)
    by_class = calibrate(*class_scores(), PerGroup(Coverage(0.8), "y", separate=True))
    for calibrator, watched in (
        (flagger, monitor),
        (by_class, RiskMonitor(by_class).update(*class_scores())),
    ):
        claims = calibrator.certificate_.claims
        assert all(claim.statement in watched.summary() for claim in claims)
        assert watched.results["estimate"] == pytest.approx([claim.estimate for claim in claims])
        assert "does not cover" not in watched.summary()
    named = PerGroup(SelectionRate(0.5), "region", targets={"north": 0.2, "south": 0.5})
    early = RiskMonitor(FLAGGER, risk=named).update(SCORES, region=REGION)
    assert early.results["alarm"].tolist() == [True, False]


def test_without_delta_an_alarm_need_not_mean_drift():
    monitor = RiskMonitor(calibrate(SCORES, Y, Recall(0.9), delta=None)).update(SCORES**3, Y)
    assert monitor.alarm and "need not mean drift" in monitor.summary()
    assert "probably drifted" not in monitor.summary()


def test_an_active_calibrator_and_a_cascade_are_watched():
    active = ActiveCalibrator("precomputed", Precision(0.8), budget=300, random_state=0)
    monitor = RiskMonitor(active.fit(SCORES, Y.__getitem__)).update(*drifting(3000, 0))
    assert monitor.alarm and "probably drifted" in monitor.summary()
    active = clone(active).set_params(scope="pool").fit(SCORES, Y.__getitem__)
    assert "pool's own rows" in RiskMonitor(active).summary()
    X, y = binary_table()
    small, large = (LogisticRegression().fit(each[:500], y[:500]) for each in (X * [1, 0, 0], X))
    rule, live = Cascade([large], costs=[1, 9]), (X[500:], y[500:])
    cascade = calibrate(*live, Accuracy(0.8), estimator=small, rule=rule)
    expected = RiskMonitor(cascade).update(None, live[1], decisions=cascade.predict(live[0]))
    assert_same(RiskMonitor(cascade).update(*live), expected)
