import copy
import pickle
import pickletools
import warnings
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

from ltt_sklearn import IICOSSelector
from ltt_sklearn.exceptions import SelectionStallWarning
from ltt_sklearn.risks import FalseDiscoveryRate, SelectionCost
from ltt_sklearn.selection import LogisticLFDR, Similarity
from tests.selection.helpers import FirstColumn, blobs, by_the_paper, gaussian, standardized

(X, Y), NEW = blobs(1500), blobs(500, seed=1)[0]
SELECTOR = IICOSSelector(FirstColumn(), similarity=Similarity(0.1), max_lfdr=0.8, n_select=25)
SELECTOR.fit(X, Y)


def state(stream):
    tally = copy.deepcopy(stream._tally)
    return {name: np.asarray(value).tolist() for name, value in tally.items()}


def test_the_stream_reports_what_the_paper_defines():
    stream, features = SELECTOR.start_stream(), standardized(NEW, X)
    selected, lfdr = stream.update(NEW), 1 - SELECTOR.score_samples(NEW)
    reasons = by_the_paper(lfdr, features, 0.1, 0.1, n_select=25, cap=0.8)
    rows, counts = np.flatnonzero(reasons == "selected"), Counter(reasons)
    assert np.array_equal(np.flatnonzero(selected), rows)
    assert np.array_equal(stream.selected_indices, rows)
    assert stream.n_rejected == {key: counts[key] for key in ("max_lfdr", "risk", "similarity")}
    assert min(stream.n_rejected.values()) > 0
    assert (stream.done, stream.n_selected, stream.n_seen) == (True, 25, rows[-1] + 1)
    pairs = [(i, j) for i in rows for j in rows if i < j]
    weights = [(1 - lfdr[i]) * (1 - lfdr[j]) for i, j in pairs]
    alike = np.average([gaussian(features[i], features[j]) for i, j in pairs], weights=weights)
    assert stream.estimated_similarity == pytest.approx(alike)
    assert stream.estimated_risk == pytest.approx(lfdr[rows].mean())
    assert not stream.update(NEW).any()
    assert "n_selected=25" in repr(stream)


@settings(max_examples=20)
@given(st.lists(st.integers(0, 200), max_size=8) | st.just(range(200)))
def test_batches_and_pickles_change_no_bit(cuts):
    whole, stream, masks = SELECTOR.start_stream(), SELECTOR.start_stream(), []
    for batch in np.split(NEW, sorted(cuts)):
        masks.append(stream.update(batch))
        stream = pickle.loads(pickle.dumps(stream))
    assert np.array_equal(np.concatenate(masks), whole.update(NEW))
    assert state(stream) == state(whole)


def test_a_lone_row_in_any_form():
    frame, new = (pd.DataFrame(rows, columns=list("abc")) for rows in (X, NEW[:30]))
    named = IICOSSelector(LogisticRegression(), cv=0.5).fit(frame, Y)
    plain = IICOSSelector(LogisticRegression(), cv=0.5).fit(X, Y)
    scores = IICOSSelector("precomputed").fit(X.sum(axis=1), Y)
    for selector, whole, rows in [
        (named, new, [new.iloc[[i]] for i in range(30)]),
        (named, new, [new.iloc[i] for i in range(30)]),
        (plain, NEW[:30], NEW[:30]),
        (plain, NEW[:30], NEW[:30].tolist()),
        (scores, NEW[:30].sum(axis=1), NEW[:30].sum(axis=1)),
    ]:
        stream = selector.start_stream()
        mask = np.concatenate([stream.update(row) for row in rows])
        assert mask.any()
        assert np.array_equal(mask, selector.select(whole))


@pytest.mark.parametrize(("column", "message"), [(0, "scores are NaN"), (2, "similarity are NaN")])
def test_a_bad_batch_leaves_the_stream_as_it_was(column, message):
    stream, bad = SELECTOR.start_stream(), NEW[40:].copy()
    stream.update(NEW[:40])
    before, bad[-1, column] = state(stream), np.nan
    with pytest.raises(ValueError, match=f"{message} .* in 1 of 460"):
        stream.update(bad)
    with pytest.raises(ValueError, match="3 columns"):
        stream.update(NEW[:, :2])
    assert state(stream) == before
    assert np.array_equal(stream.update(NEW[40:]), SELECTOR.select(NEW)[40:])


@pytest.mark.filterwarnings("ignore:The kernel cannot tell")
def test_a_kernel_that_fails_in_mid_batch_leaves_the_stream_as_it_was():
    def kernel(a, b):
        return np.where(a[:, 2:] > 100, np.nan, np.zeros((len(a), len(b))))

    selector = IICOSSelector(FirstColumn(), similarity=Similarity(0.1, kernel=kernel)).fit(X, Y)
    stream = selector.start_stream()
    stream.update(NEW[:40])
    before = state(stream)
    with pytest.raises(ValueError, match="kernel gave"):
        stream.update(np.vstack([NEW, [4, 0, 1e6]]))
    assert state(stream) == before


def test_a_stall_warning_raised_as_an_error_leaves_the_stream_as_it_was():
    stream, batch = SELECTOR.start_stream(), np.vstack([NEW[20:40], np.full((5000, 3), -3.0)])
    stream.update(NEW[:20])
    before = state(stream)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises(SelectionStallWarning):
            stream.update(batch)
    assert state(stream) == before
    with pytest.warns(SelectionStallWarning):
        selected = stream.update(batch)
    assert selected.any()
    assert np.array_equal(selected[:20], SELECTOR.select(NEW)[20:40])


def test_a_copy_goes_on_by_itself():
    stream = SELECTOR.start_stream()
    stream.update(NEW[:40])
    twin, before = copy.copy(stream), state(stream)
    selected = twin.update(NEW[40:])
    assert state(stream) == before != state(twin)
    assert np.array_equal(stream.update(NEW[40:]), selected)
    assert state(stream) == state(twin)


def test_memory_does_not_grow_with_the_rows_seen():
    stream = SELECTOR.start_stream()
    stream.update(NEW[:40])
    size = len(pickle.dumps(stream))
    with pytest.warns(SelectionStallWarning):
        stream.update(np.full((100_000, 3), -3.0))
    assert len(pickle.dumps(stream)) < size + 20


@pytest.mark.parametrize("options", [{}, {"delta": 0.1}, {"lfdr": LogisticLFDR()}])
def test_pickles_hold_public_names_and_no_fitted_scikit_learn_object(options):
    similarity = None if "delta" in options else Similarity(fraction=1)
    selector = IICOSSelector("precomputed", similarity=similarity, **options).fit(X.sum(axis=1), Y)
    stream = selector.start_stream()
    stream.update(NEW.sum(axis=1))
    saved = pickle.dumps((selector, stream), protocol=3)
    modules = {arg.split()[0] for op, arg, _ in pickletools.genops(saved) if op.name == "GLOBAL"}
    ours = {name for name in modules if not name.startswith("numpy")}
    assert all(name.startswith("ltt_sklearn") and "._" not in name for name in ours), ours


@pytest.mark.filterwarnings("ignore::ltt_sklearn.exceptions.WorseThanChanceWarning")
def test_a_stream_outlives_a_refit_of_its_selector():
    selector = IICOSSelector(FirstColumn(), FalseDiscoveryRate(0.1)).fit(X, Y)
    stream, expected = selector.start_stream(), selector.select(NEW)
    selector.set_params(risk__alpha=0.4).fit(X, 1 - Y)
    assert np.array_equal(stream.update(NEW), expected)


def test_costs_may_come_beside_each_row():
    selector = IICOSSelector(FirstColumn(), SelectionCost(0.3, false_cost="fee"))
    stream, fee = selector.fit(X, Y, fee=np.abs(X[:, 1])).start_stream(), np.abs(NEW[:50, 1])
    mask = np.concatenate([stream.update(row, fee=each) for row, each in zip(NEW, fee)])  # noqa: B905
    assert np.array_equal(mask, selector.select(NEW[:50], fee=fee))
    with pytest.raises(ValueError, match="needs 'fee'"):
        stream.update(NEW)
    with pytest.raises(TypeError, match="fees"):
        stream.update(NEW[:50], fees=fee)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "alpha"),
        ({"risk": FalseDiscoveryRate(0.9), "max_lfdr": 0.1}, "max_lfdr"),
        ({"risk": FalseDiscoveryRate(0.9), "similarity": Similarity(0.01)}, "Similarity"),
    ],
)
def test_a_rule_that_cannot_go_on_warns_once_and_names_the_setting(options, cause):
    rng = np.random.default_rng(0)
    scores, y = rng.integers(3, size=2000), rng.integers(2, size=2000)
    with pytest.warns(SelectionStallWarning, match=cause):
        selector = IICOSSelector("precomputed", n_select=50, **options).fit(scores, y)
    assert selector.expected_stopping_time_ == np.inf
    assert cause in selector.summary()
    stream = selector.start_stream()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for batch in np.split(scores, 20):
            stream.update(batch)
    assert stream.stalled
    assert [cause in str(each.message) for each in caught] == [True]
    assert caught[0].filename == __file__
