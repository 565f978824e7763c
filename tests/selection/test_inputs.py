"""Scores beside features, embeddings, and what the selectors refuse."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist, pdist
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupShuffleSplit

from ltt_sklearn import IICOSSelector
from ltt_sklearn.risks import Precision
from ltt_sklearn.selection import ConformalSelector, Similarity
from tests.selection.helpers import FirstColumn, draw

(X, Y), NEW = draw(400), draw(200, seed=1)[0]
BH = partial(ConformalSelector, method="bh")


def frame(rows):
    return pd.DataFrame(rows[:, [1, 0, 2]], columns=["a", "score", "b"])


@pytest.mark.parametrize(
    ("hold", "column"),
    [
        (frame, "score"),
        (frame, 1),
        (lambda rows: rows[:, ::-1], -1),
        (lambda rows: {name: values.to_numpy() for name, values in frame(rows).items()}, "score"),
    ],
)
def test_a_named_score_column_gives_what_a_model_would(hold, column):
    options = {"n_select": 20, "similarity": Similarity(0.1, features=[1, 2])}
    expected = IICOSSelector(FirstColumn(), **options).fit(X, Y).select(NEW)
    options |= {"similarity": Similarity(0.1), "score_column": column}
    selector = IICOSSelector("precomputed", **options).fit(hold(X), Y)
    assert expected.sum() == 20
    assert np.array_equal(selector.select(hold(NEW)), expected)
    batch = BH("precomputed", score_column=column).fit(hold(X), Y).select(hold(NEW))
    assert np.array_equal(batch, BH(FirstColumn()).fit(X, Y).select(NEW))


def test_a_lone_row_with_text_beside_its_score():
    table = frame(X).assign(town=np.where(X[:, 1] > 0, "bath", "york"))
    selector = IICOSSelector("precomputed", similarity=Similarity(0.3), score_column="score")
    stream = selector.fit(table, Y).start_stream()
    decisions = np.concatenate([stream.update(table.iloc[i]) for i in range(15)])
    assert decisions.any()
    assert np.array_equal(decisions, selector.select(table[:15]))


@pytest.mark.parametrize("make", [IICOSSelector, BH])
@pytest.mark.parametrize("table", [X, X[:, :2], frame(X)])
def test_a_feature_is_never_taken_for_the_score(make, table):
    with pytest.raises(ValueError, match="score_column="):
        make("precomputed").fit(table, Y)


@pytest.mark.parametrize(
    ("model", "column", "message"),
    [
        (FirstColumn(), 0, "is for estimator='precomputed'"),
        ("precomputed", "risk", "no column 'risk'"),
        ("precomputed", 7, "no column at score_column=7"),
        ("precomputed", [0], "one column's name or position"),
    ],
)
def test_a_bad_score_column(model, column, message):
    with pytest.raises((ValueError, TypeError), match=message):
        IICOSSelector(model, score_column=column).fit(frame(X), Y)


def test_embeddings_get_the_median_scale():
    table = np.column_stack([X[:200, 0], np.random.default_rng(0).normal(size=(200, 384))])
    selector = IICOSSelector("precomputed", similarity=Similarity(0.5), score_column=0, n_select=9)
    report = selector.fit(table, Y[:200]).evaluate(table[:2], [1, 1], [True, True])
    squares = pdist(table[:, 1:] / table[:, 1:].std(axis=0), "sqeuclidean")
    assert report.similarity[-1] == pytest.approx(np.exp(-squares[0] / np.median(squares)))
    with pytest.warns(UserWarning, match="cannot tell the rows apart.*gamma='median'"):
        assert (
            "cannot tell" in selector.set_params(similarity__gamma=1).fit(table, Y[:200]).summary()
        )
    with pytest.warns(UserWarning, match="cannot tell the rows apart"):
        selector.set_params(similarity__gamma=1e-9, similarity__at_most=1).fit(table, Y[:200])
    selector.set_params(similarity__gamma="median", similarity__standardize=False)
    report = selector.fit(table, Y[:200]).evaluate(table[:2], [1, 1], [True, True])
    squares = pdist(table[:, 1:], "sqeuclidean")
    assert report.similarity[-1] == pytest.approx(np.exp(-squares[0] / np.median(squares)))


@pytest.mark.parametrize(
    "kernel",
    [
        lambda a, b: np.exp(-cdist(a, b) / np.median(cdist(a, b))),
        lambda a, b: 1 - cdist(a, b) / cdist(a, b).max(),
        lambda a, b: np.exp(-cdist(a / a.std(axis=0), b / b.std(axis=0))),
    ],
)
def test_a_kernel_that_reads_the_whole_batch_is_refused(kernel):
    with pytest.raises(ValueError, match="those two rows alone"):
        IICOSSelector(FirstColumn(), similarity=Similarity(0.5, kernel=kernel)).fit(X, Y)


@pytest.mark.parametrize("make", [IICOSSelector, ConformalSelector, BH])
def test_weights_and_minus_infinity_are_refused(make):
    with pytest.raises(ValueError, match="needs unweighted calibration rows"):
        make(FirstColumn()).fit(X, Y, sample_weight=np.ones(len(Y)))
    scores = np.where(X[:, 1] > 2, -np.inf, X[:, 0])
    with pytest.raises(ValueError, match="needs finite scores"):
        make("precomputed").fit(scores, Y)
    with pytest.raises(ValueError, match="needs finite scores"):
        make("precomputed").fit(X[:, 0], Y).select(scores)


def test_a_weighted_risk_is_refused():
    risk = Precision(0.8, weight="amount", max_weight=5)
    with pytest.raises(ValueError, match="does not support a risk's weight"):
        IICOSSelector(FirstColumn(), risk).fit(X, Y, amount=np.ones(len(Y)))


@pytest.mark.parametrize("cv", ["prefit", GroupShuffleSplit(1, random_state=0)])
@pytest.mark.parametrize("make", [partial(IICOSSelector, delta=0.1), BH])
def test_groups_are_refused_under_a_finite_sample_promise(make, cv):
    with pytest.raises(ValueError, match="needs independent rows"):
        make(LogisticRegression().fit(X, Y), cv=cv).fit(X, Y, groups=np.arange(len(Y)) // 4)
