"""Labels of earlier picks, fed back into a stream."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ltt_sklearn import IICOSSelector
from ltt_sklearn.exceptions import SelectionStallWarning
from ltt_sklearn.risks import FalseDiscoveryRate, SelectionCost
from ltt_sklearn.selection import Interval
from tests.selection.helpers import TrustTheModel, draw

X, Y = draw(400)
SCORES, NAMES = X[:, 0], np.where(Y, "hire", "pass")
SELECTOR = IICOSSelector("precomputed", lfdr=TrustTheModel()).fit(SCORES, Y)


@settings(max_examples=30)
@given(
    seed=st.integers(0, 10**6),
    limit=st.floats(0.1, 6),
    greed=st.sampled_from([0.2, 0.6, 1]),
    promptness=st.sampled_from([0, 0.3, 1, 1]),
    doubt=st.sampled_from([0, 0.05, 0.5]),
)
def test_false_picks_are_bounded_whatever_the_labels(seed, limit, greed, promptness, doubt):
    """The model is sure and wrong, and labels come late, out of order or never."""
    rng, stream, labels = np.random.default_rng(seed), SELECTOR.start_stream(max_excess=limit), {}
    for t in range(60):
        n_unknown = len(stream.pending_indices)
        if stream.update(1 - doubt * rng.random())[0]:
            labels[t] = int(rng.random() >= greed)
            assert list(labels.values()).count(0) <= 0.1 * len(labels) + limit + 1 + n_unknown
        known = [i for i in rng.permutation(stream.pending_indices) if rng.random() < promptness]
        stream.observe(known, [labels[i] for i in known])


def test_the_rule_equals_its_definition():
    stream, false, count = SELECTOR.start_stream(max_excess=3), 0, 0
    for t, (score, label) in enumerate(zip(SCORES, Y * (X[:, 1] < 1.3), strict=True)):
        is_due = 1 - score <= 0.3 * min(1, 1 - (false - 0.1 * count) / 3)
        assert stream.update(score)[0] == is_due
        if is_due:
            stream.observe(t, label)
            false, count = false + 1 - label, count + 1
    assert count > 20
    assert stream.estimated_risk == pytest.approx(false / count)
    assert "at most 0.1 R + 4 false" in stream.summary()


def test_a_stream_stopped_by_labels_says_why():
    stream = SELECTOR.start_stream(max_excess=2)
    stream.update(np.ones(5))
    stream.observe(range(5), np.zeros(5))
    with pytest.warns(SelectionStallWarning, match="4.5 false picks more"):
        assert not stream.update(np.ones(1000)).any()


@pytest.mark.parametrize(
    ("indices", "labels", "message"),
    [
        ([2, 1], ["pass", "pass"], r"\[1\] were not selected"),
        ([2, 0], ["pass", "pass"], r"\[0\] are labelled twice"),
        ([2, 2], ["pass", "pass"], r"\[2\] are labelled twice"),
        ([2, 3], ["pass"], "one label for each"),
        ([2, 3], ["pass", "maybe"], "maybe"),
        ([2, 3], ["pass", None], "missing"),
        ([True, False], ["pass", "pass"], "must be integers"),
    ],
)
def test_a_bad_label_changes_nothing(indices, labels, message):
    selector = IICOSSelector("precomputed", target="hire", lfdr=TrustTheModel()).fit(SCORES, NAMES)
    stream = selector.start_stream(max_excess=5)
    stream.update([1, 0, 1, 1])
    before = pickle.dumps(stream.observe(0, "hire"))
    with pytest.raises(ValueError, match=message):
        stream.observe(indices, labels)
    assert pickle.dumps(stream) == before


def test_labels_reach_a_copy_or_a_resumed_stream_alone():
    selector = IICOSSelector("precomputed", target=Interval(low=0.5)).fit(SCORES, SCORES)
    stream = selector.start_stream(max_excess=5)
    stream.update([0.9, 0.95, 0.99])
    for twin in (copy.copy(stream), pickle.loads(pickle.dumps(stream))):
        labels = pd.Series([0.2, 0.8], index=[2, 0])
        assert twin.observe(labels.index, labels).pending_indices.tolist() == [1]
        assert twin.estimated_risk == pytest.approx(1 / 3, abs=0.01)
    assert stream.pending_indices.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("options", "limit", "message"),
    [
        ({"risk": FalseDiscoveryRate(0.3), "delta": 0.1}, 5, "cannot be used with delta"),
        ({"risk": SelectionCost(0.3, 2)}, 5, "counts false picks"),
        ({}, 0, "max_excess"),
        ({}, np.inf, "max_excess"),
        ({}, None, "started without max_excess"),
    ],
)
def test_what_feedback_does_not_cover_is_refused(options, limit, message):
    selector = IICOSSelector("precomputed", **options).fit(SCORES, Y)
    with pytest.raises(ValueError, match=message):
        selector.start_stream(max_excess=limit).observe([], [])


def test_flags_are_refused_as_the_labels_of_an_interval():
    rng = np.random.default_rng(0)
    predicted = rng.normal(50, 20, 2000)
    days = predicted + rng.normal(0, 5, 2000)
    selector = IICOSSelector("precomputed", target=Interval(high=30))
    for flags in (days <= 30, (days <= 30).astype(int)):
        with pytest.raises(ValueError, match="cannot tell apart"):
            selector.fit(predicted, flags)
    stream = selector.fit(predicted, days).start_stream(max_excess=5)
    picks = np.flatnonzero(stream.update(predicted))
    with pytest.raises(ValueError, match="cannot tell apart"):
        stream.observe(picks, days[picks] <= 30)
    stream.observe(picks, picks % 2)  # Counts may all be 0 or 1.
    assert stream.estimated_risk == pytest.approx(0)
