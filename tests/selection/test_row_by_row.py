"""Costs and features that read their whole batch, and text features with many values."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import rankdata
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

from ltt_sklearn import IICOSSelector
from ltt_sklearn.risks import SelectionCost
from ltt_sklearn.selection import Similarity
from tests.selection.helpers import FirstColumn, blobs

X, Y = blobs(400)
SIZES = np.random.default_rng(0).uniform(1, 2, 400)
COLUMNS = {
    "random": SIZES,
    "rising": np.sort(SIZES),
    "falling": np.sort(SIZES)[::-1],
    "first rows tie at the top": np.sort(SIZES.round())[::-1],
    "nearly all tie": np.select([np.arange(400) == 7, np.arange(400) == 13], [1.0, 1.5], 2.0),
}
READERS = {
    "rank": lambda v: rankdata(v, "max") / len(v),
    "mean": lambda v: np.full(len(v), v.mean() / 2),
    "max": lambda v: v / v.max(),
    "range": lambda v: (v - v.min()) / np.ptp(v),
}


def selector(use, function, **options):
    def of_rows(rows):
        return function(rows[:, 1])

    if use == "cost":
        return IICOSSelector(FirstColumn(), SelectionCost(0.1, of_rows, max_loss=1), **options)
    features = of_rows if use == "feature" else FunctionTransformer(of_rows)
    return IICOSSelector(FirstColumn(), similarity=Similarity(0.9, features=features), **options)


@pytest.mark.parametrize("options", [{}, {"delta": 0.1, "n_select": 5}], ids=["plain", "certified"])
@pytest.mark.parametrize("use", ["cost", "feature", "transformer"])
@pytest.mark.parametrize("column", COLUMNS)
def test_fit_refuses_a_function_of_the_batch(column, use, options):
    for function in READERS.values():
        with pytest.raises(ValueError, match="that row alone"):
            selector(use, function, **options).fit(np.c_[X[:, 0], COLUMNS[column]], Y)


@pytest.mark.parametrize("use", ["cost", "feature"])
@pytest.mark.filterwarnings("ignore:The kernel cannot tell")
def test_new_rows_are_checked_where_the_calibration_rows_could_not_tell(use):
    tied, new = np.c_[X[:, 0], np.ones(400)], np.c_[X[:, 0], SIZES]
    fitted = selector(use, READERS["max"])
    if use == "feature":
        fitted.set_params(similarity__at_most=1)
    stream = fitted.fit(tied, Y).start_stream()
    for call in (
        fitted.select,
        stream.update,
        lambda rows: fitted.evaluate(rows, Y),
        lambda rows: fitted.fit(tied, Y, X_unlabeled=rows),
    ):
        with pytest.raises(ValueError, match="that row alone"):
            call(new)
    assert stream.n_seen == 0


@pytest.mark.parametrize("use", ["cost", "feature"])
def test_a_function_of_the_row_is_accepted_even_if_it_squeezes(use):
    rows = np.c_[X[:, 0], SIZES]
    squeezing, plain = selector(use, lambda v: np.squeeze(v / 2)), selector(use, lambda v: v / 2)
    expected = plain.fit(rows, Y).select(rows)
    assert expected.any()
    assert np.array_equal(squeezing.fit(rows, Y).select(rows), expected)


class ScoreColumn:
    def predict_proba(self, X):
        return X["score"].to_numpy()


def shops(n_rows, n_shops):
    rows, y = blobs(n_rows)
    names = [f"shop {i % n_shops}" for i in range(n_rows)]
    return pd.DataFrame({"score": rows[:, 0], "shop": names}), y


@pytest.mark.parametrize("delta", [None, 0.1])
@pytest.mark.parametrize(
    ("features", "subject"),
    [(["shop"], "Text column 'shop'"), (OneHotEncoder(handle_unknown="ignore"), "sparse")],
)
def test_a_text_feature_with_thousands_of_values_is_refused(features, subject, delta):
    similarity = Similarity(fraction=0.5, features=features)
    with pytest.raises(ValueError, match=f"{subject} .* leave out identifiers"):
        IICOSSelector(ScoreColumn(), similarity=similarity, delta=delta).fit(*shops(10_000, 9500))


def test_text_is_encoded_as_by_one_hot_encoder():
    (frame, y), new = shops(400, 12), shops(200, 30)[0]  # With values that fit never saw.
    encoder = OneHotEncoder(handle_unknown="ignore").fit(frame[["shop"]])
    ours, theirs = (
        IICOSSelector(ScoreColumn(), similarity=Similarity(0.5, features=features))
        .fit(frame, y)
        .evaluate(new, y[:200], y[:200] == 1)
        .similarity[-1]
        for features in (["shop"], lambda rows: encoder.transform(rows[["shop"]]))
    )
    assert 0 < ours == pytest.approx(theirs)
