"""An interrupted call, or an empty batch, leaves a stream exactly as it was."""

import copy
import itertools
import pickle
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from ltt_sklearn import IICOSSelector
from ltt_sklearn.selection import Similarity
from tests.selection.helpers import FirstColumn, TrustTheModel, draw

X, Y = draw(400)


def snapshot(stream):
    state = {name: np.asarray(value).tolist() for name, value in stream._tally.items()}
    return state, list(stream._pending.items())


def interrupt_at(line, function, *args):
    """Call a function, with Ctrl-C at the given line that it runs in the selection package."""
    counter = itertools.count()

    def trace(frame, event, _):
        if not frame.f_globals.get("__name__", "").startswith("ltt_sklearn.selection"):
            return None
        if event == "line" and next(counter) == line:
            raise KeyboardInterrupt
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        function(*args)
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(previous)
    return False


@pytest.mark.parametrize("similarity", [None, Similarity(0.5)])
@pytest.mark.parametrize(
    ("method", "max_excess"), [("update", None), ("update", 5), ("observe", 5)]
)
def test_an_interrupt_at_any_line_changes_nothing(method, max_excess, similarity):
    selector = IICOSSelector(FirstColumn(), similarity=similarity, lfdr=TrustTheModel())
    stream = selector.set_params(random_state=0).fit(X, Y).start_stream(max_excess=max_excess)
    stream.update(X[:20])
    args = [X[20:30]] if method == "update" else [stream.selected_indices[[2, 0]], [0, 1]]
    before = snapshot(stream)
    expected = copy.copy(stream)
    getattr(expected, method)(*args)
    assert expected.estimated_risk != stream.estimated_risk

    line = 0
    while interrupt_at(line, getattr(stream, method), *args):
        assert snapshot(stream) == before, line
        line += 1
    assert line > 20
    assert snapshot(stream) == snapshot(expected)


@pytest.mark.parametrize(
    "empty",
    [
        [],
        X[:0],
        pd.DataFrame(X[:0]),
        pd.DataFrame(),
        pl.DataFrame(X[:0]),
        sparse.csr_array(X[:0]),
    ],
)
def test_an_empty_batch_changes_nothing(empty):
    model = LogisticRegression().fit(X, Y)
    selector = IICOSSelector(model, similarity=Similarity(0.5), n_select=50, random_state=0)
    summary = selector.fit(X, Y).summary()
    assert selector.fit(X, Y, X_unlabeled=empty).summary() == summary

    stream = selector.start_stream(max_excess=5)
    assert stream.update(X[:30]).any()
    before = pickle.dumps(stream)
    selected = stream.update(empty)
    stream.observe([], [])
    assert (selected.shape, selected.dtype) == ((0,), bool)
    assert pickle.dumps(stream) == before
