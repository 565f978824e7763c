"""Data as users hold it: the same result as clean arrays, or an error that names the cause."""

import time

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

from ltt_sklearn import IICOSSelector, LTTCalibrator
from ltt_sklearn.procedures import Bonferroni, Holm, ParetoTesting, SplitFixedSequence
from ltt_sklearn.risks import (
    Accuracy,
    Coverage,
    FalseDiscoveryRate,
    FalseNegativeRate,
    Precision,
    Recall,
    make_risk,
)
from tests.helpers import (
    assert_same_results,
    binary_table,
    calibrate,
    calibrated_scores,
    class_scores,
    label_scores,
)

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.DataConversionWarning")

X, Y = binary_table()
SCORES, LABELS = calibrated_scores()


@pytest.mark.parametrize("model", [LogisticRegression, RidgeClassifier])
@pytest.mark.parametrize(
    "names", [("ok", "fraud"), ("a", "b"), (1, 2), (-1, 1), (1, 0), (False, True), (0.0, 1.0)]
)
def test_any_labels_give_the_same_decisions(model, names):
    plain = LTTCalibrator(model().fit(X[:500], Y[:500]), Precision(0.9)).fit(X[500:], Y[500:])
    y = np.array(names)[Y]
    named = LTTCalibrator(model().fit(X[:500], y[:500]), Precision(0.9), pos_label=names[1])
    predicted = named.fit(X[500:], y[500:]).predict(X)
    assert predicted.dtype == y.dtype
    assert np.array_equal(predicted, np.array(names)[plain.predict(X)])
    assert f"Positive class: {names[1]!r}" in named.summary()


WORDS = np.array(["ok", "spam"])[LABELS]


@pytest.mark.parametrize(
    "y",
    [
        LABELS[:, None],
        LABELS.tolist(),
        LABELS.astype(np.uint8),
        LABELS.astype(object),
        sparse.csr_matrix(LABELS[:, None]),
        pd.DataFrame({"y": LABELS}),
        pd.Series(LABELS, index=np.arange(1000)[::-1]),
        pd.Series(LABELS, dtype="Int64"),
        pd.Series(LABELS == 1, dtype="boolean"),
        pd.Series(WORDS, dtype="string"),
        pd.Series(pd.Categorical(WORDS, categories=["spam", "unused", "ok"])),
        WORDS.tolist(),
        pl.Series(LABELS),
        pl.Series(WORDS, dtype=pl.Categorical),
        pl.DataFrame({"y": WORDS}),
    ],
    ids=lambda y: type(y).__name__,
)
def test_any_container_of_labels(y):
    assert_same_results(calibrate(SCORES, y, Precision()), calibrate(SCORES, LABELS, Precision()))


@pytest.mark.parametrize(
    "scores",
    [
        SCORES[:, None],
        SCORES.tolist(),
        np.column_stack([1 - SCORES, SCORES]),
        pd.Series(SCORES, dtype="Float64"),
        pd.DataFrame({"spam": SCORES, "ok": 1 - SCORES}),
        pl.DataFrame({"score": SCORES}),
    ],
    ids=lambda scores: type(scores).__name__,
)
def test_any_container_of_scores(scores):
    fitted = calibrate(scores, WORDS, Precision(), pos_label="spam")
    assert_same_results(fitted, calibrate(SCORES, LABELS, Precision()))
    assert fitted.select(scores).sum() == np.sum(fitted.best_lambda_["threshold"] <= SCORES)


def test_coin_flips_in_a_column_never_certify():
    coin = np.random.default_rng(1).integers(2, size=(1000, 1))
    assert not calibrate(SCORES, coin, Accuracy(0.99)).certified_


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("settings", [{}, {"batch_size": 400}, {"cv": 0.6}])
def test_a_pipeline_gets_its_frame_untouched(frame, settings):
    data = frame(
        {"x": np.where(X[:, 1] > 2.5, np.nan, X[:, 0]), "town": np.where(X[:, 2] > 0.6, "N", "S")}
    )
    if frame is pd.DataFrame:
        data.index = np.random.default_rng(0).permutation(len(Y))
    steps = make_column_transformer((SimpleImputer(), ["x"]), (OneHotEncoder(), ["town"]))
    model = make_pipeline(steps, LogisticRegression()).fit(data, Y)
    fitted = LTTCalibrator(model, Precision(0.8), **settings).fit(
        data, pd.Series(Y, getattr(data, "index", None))
    )
    scores = fitted.estimator_.predict_proba(data)[:, 1]
    assert np.array_equal(fitted.select(data), scores >= fitted.best_lambda_["threshold"])
    assert fitted.feature_names_in_.tolist() == ["x", "town"]


@pytest.mark.parametrize("container", [sparse.csr_matrix, sparse.coo_matrix, sparse.csc_array])
def test_sparse_features(container):
    model = LogisticRegression().fit(X, Y)
    fitted = LTTCalibrator(model, Precision(), batch_size=700).fit(container(X), Y)
    assert fitted.best_lambda_ == pytest.approx(LTTCalibrator(model).fit(X, Y).best_lambda_)


def test_classes_absent_or_unknown():
    scores, y = class_scores()
    model = LogisticRegression().fit(scores, np.array(list("abcd"))[y])
    kept = y != 2
    fitted = LTTCalibrator(model, Coverage()).fit(scores[kept], np.array(list("abcd"))[y[kept]])
    assert fitted.predict_set(scores).shape == (1000, 4)
    assert calibrate(scores[kept], y[kept], Coverage()).classes_.tolist() == [0, 1, 2, 3]
    with pytest.raises(ValueError, match=r"does not know: \['zebra'\]"):
        fitted.fit(scores[:2], ["a", "zebra"])
    with pytest.raises(ValueError, match="cannot be matched"):
        calibrate(scores[kept], np.array(list("abcd"))[y[kept]], Coverage())


def spoil(values, filler):
    spoiled = np.array(values, dtype=object if filler is None else float)
    spoiled[[3, 5, 8]] = filler
    return spoiled


@pytest.mark.parametrize(
    ("scores", "y", "message"),
    [
        (spoil(SCORES, np.nan), LABELS, "NaN or infinite.* 3 of 1000"),
        (spoil(SCORES, np.inf), LABELS, "NaN or infinite.* 3 of 1000"),
        (spoil(SCORES, None), LABELS, "NaN or infinite.* 3 of 1000"),
        (SCORES, spoil(LABELS, np.nan), "missing.* 3 of 1000"),
        (SCORES, spoil(WORDS, None), "missing.* 3 of 1000"),
        (SCORES, pd.Series(spoil(WORDS, None), dtype="string"), "missing.* 3 of 1000"),
        (SCORES, pl.Series(spoil(LABELS, None).tolist()), "missing.* 3 of 1000"),
        (SCORES[:2], ["ok", np.nan], "missing.* 1 of 2"),
        (SCORES[:2], ["ok", 1], "mixes strings and numbers"),
        (SCORES[:-1], LABELS, "999 rows, and y has 1000"),
        (SCORES[:0], LABELS[:0], "0 rows"),
        (SCORES, SCORES, "continuous"),
        (WORDS, LABELS, "must be numbers"),
        (SCORES, np.zeros((1000, 2, 2)), "a list or an array for each row"),
        (np.zeros((1000, 3)), np.full((1000, 3), 2), "0 and 1, but 3000"),
        (np.zeros((1000, 3)), np.zeros((1000, 4)), "needs 4 columns"),
    ],
)
def test_bad_rows_are_named_and_counted(scores, y, message):
    with pytest.raises(ValueError, match=message):
        calibrate(scores, y, Precision())


def test_bad_scores_at_predict():
    fitted = calibrate(SCORES, LABELS, Precision())
    with pytest.raises(ValueError, match=r"NaN or infinite.* 3 of 1000"):
        fitted.predict(spoil(SCORES, np.nan))
    with pytest.raises(ValueError, match="1 or 2 columns"):
        fitted.predict(np.zeros((5, 3)))
    frame = pd.DataFrame({"ok": 1 - SCORES, "spam": SCORES})
    with pytest.raises(ValueError, match="columns that it had at fit"):
        calibrate(frame, WORDS, Precision()).predict(frame[["spam", "ok"]])


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_fit_and_predict_compare_alike(dtype):
    scores = np.repeat([0.2, 0.7, 1.00001], 100).astype(dtype)
    fitted = calibrate(scores, np.repeat([0, 1, 1], 100), Precision(), lambda_grid=[0.7])
    assert fitted.select(scores).sum() == fitted.results_["precision_count"][0]


@pytest.mark.parametrize("risk", [Precision(0.85), Recall(0.85)], ids=repr)
def test_row_order_and_scale_do_not_matter(risk):
    order = np.argsort(LABELS)
    fitted = calibrate(SCORES[order] * 1e6 - 7e5, LABELS[order], risk)
    assert np.array_equal(
        fitted.select(SCORES * 1e6 - 7e5), calibrate(SCORES, LABELS, risk).select(SCORES)
    )


@pytest.mark.parametrize("procedure", [Holm(), None], ids=repr)
def test_grids_from_reserved_rows_suit_any_scale(procedure):
    risk = make_risk(np.not_equal, 0.3)
    fitted = calibrate(SCORES + 1000, LABELS, risk, procedure=procedure)
    assert 1000 < fitted.best_lambda_["threshold"] < 1001


def test_a_threshold_that_selects_nothing_leaves_the_others_alone():
    wide, narrow = (
        calibrate(SCORES, LABELS, Precision(), lambda_grid=grid).results_
        for grid in ([2, 0.9], [0.9])
    )
    assert wide["p_value"].tolist() == [1, *narrow["p_value"]]
    assert wide["certified"].tolist() == [False, True]


@pytest.mark.parametrize("risk", [Precision(0.75), Recall(0.7)], ids=repr)
@pytest.mark.parametrize("scores", [SCORES, np.where(SCORES > 0.5, 0.9, 0.1)], ids=["many", "two"])
@pytest.mark.parametrize(
    "procedure", [None, Holm(), Bonferroni(), ParetoTesting(), SplitFixedSequence()], ids=repr
)
def test_the_way_a_grid_is_written_does_not_matter(risk, scores, procedure):
    grid = np.linspace(0, 1, 21)
    forms = [
        grid,
        grid[::-1],
        np.random.default_rng(0).permutation(np.tile(grid, 2)).tolist(),
        {"threshold": pd.Series(grid)},
        [{"threshold": grid[8:]}, {"threshold": grid[:12]}],
    ]
    found = [calibrate(scores, LABELS, risk, lambda_grid=f, procedure=procedure) for f in forms]
    assert all(each.certified_ for each in found)
    assert len({str(each.best_lambda_) for each in found}) == 1
    assert {len(each.results_["p_value"]) for each in found} == {21}


def test_known_small_cases():
    five = calibrate(np.ones(5), np.ones(5, int), Precision(0.9), lambda_grid=[0.5])
    assert not five.certified_
    assert five.results_["p_value"] == pytest.approx([0.9**5])
    assert "22" in five.summary()
    assert calibrate(np.ones(22), np.ones(22, int), Precision(0.9), lambda_grid=[0.5]).certified_
    eighteen = calibrate(np.ones(18), np.arange(18) > 0, Precision(0.8), lambda_grid=[0.5])
    assert eighteen.results_["p_value"] == pytest.approx([0.0991], abs=5e-5)
    assert eighteen.certified_


def test_a_looser_target_selects_more_and_the_choice_is_the_best():
    counts = []
    for alpha in (0.1, 0.4):
        fitted = calibrate(SCORES, LABELS, FalseDiscoveryRate(alpha))
        found = [LABELS[each["threshold"] <= SCORES].sum() for each in fitted.certified_lambdas_]
        assert LABELS[fitted.select(SCORES)].sum() == max(found)
        counts.append(fitted.select(SCORES).sum())
    assert counts[0] < counts[1]


@pytest.mark.parametrize(
    ("risk", "settings", "message"),
    [
        (Precision(90), {}, "at_least.*write 0.9"),
        (Precision(np.nan), {}, "at_least"),
        (Precision("0.9"), {}, "target must be a number"),
        (FalseDiscoveryRate(0), {}, "alpha"),
        (Precision(), {"delta": 1}, "delta"),
        (Precision(), {"delta": np.nan}, "delta"),
        (Precision(), {"pos_label": 7}, "pos_label=7"),
        (Precision(), {"on_failure": "ignore"}, "on_failure"),
        (Precision(), {"procedure": "holm"}, "FWERProcedure"),
        (Precision(), {"p_value": "binomial"}, "PValue"),
        (Precision(), {"rule": np.greater}, "FunctionRule"),
        (Precision(), {"objective": "f2"}, "objective"),
        (Precision(), {"objective": "width"}, "not defined"),
        (Precision(), {"cv": 0.5}, "nothing to train"),
        (Precision(), {"batch_size": 0}, "batch_size"),
        (Precision(), {"lambda_grid": []}, "non-empty"),
        (Precision(), {"lambda_grid": 0.5}, "list of values"),
        (Precision(), {"lambda_grid": [0.5, np.nan]}, "NaN"),
        (Precision(), {"lambda_grid": ["high"]}, "numbers"),
        (Precision(), {"lambda_grid": {"cutoff": [0.5]}}, "threshold"),
        (Precision(), {"lambda_grid": {"threshold": 0.5}}, "non-empty list"),
        (Precision, {}, "instance"),
        ([], {}, "empty"),
        ("roc_auc", {}, "make_risk"),
        (np.not_equal, {}, "make_risk"),
    ],
)
def test_bad_settings_are_named(risk, settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        calibrate(SCORES, LABELS, risk, **settings)


def test_a_float32_target_means_its_digits():
    narrow = calibrate(SCORES, LABELS, Precision(np.float32(0.9)), delta=np.float32(0.1))
    assert_same_results(narrow, calibrate(SCORES, LABELS, Precision(0.9)))


@pytest.mark.parametrize(
    "model", [LogisticRegression(), make_pipeline(SimpleImputer(), RidgeClassifier())]
)
def test_an_unfitted_model_is_never_trained_by_surprise(model):
    with pytest.raises(NotFittedError, match="cv="):
        LTTCalibrator(model, Precision()).fit(X, Y)


def test_a_split_never_tests_on_training_rows():
    noise = np.random.default_rng(1).integers(2, size=len(X))
    assert not calibrate(
        X, noise, Precision(0.7), estimator=KNeighborsClassifier(1), cv=0.5
    ).certified_


def test_one_pass_and_no_fit():
    calls = []

    class Counting(LogisticRegression):
        def fit(self, X, y):
            calls.append("fit")
            return super().fit(X, y)

        def predict_proba(self, X):
            calls.append(len(X))
            return super().predict_proba(X)

    model = Counting().fit(X, Y)
    calls.clear()
    LTTCalibrator(model, [Precision(0.8), Recall(0.5)], lambda_grid=np.linspace(0, 1, 400)).fit(
        X, Y
    )
    assert calls == [len(X)]


def test_unbounded_weights_and_stray_metadata_are_refused():
    with pytest.raises(ValueError, match="needs max_sample_weight"):
        calibrate(SCORES, LABELS, Precision(), {"sample_weight": np.ones(1000)})
    with pytest.raises(TypeError, match="unexpected metadata: region"):
        calibrate(SCORES, LABELS, Precision(), {"region": LABELS})


@pytest.mark.parametrize(
    "container", [pd.DataFrame, pl.DataFrame, sparse.csr_matrix, sparse.coo_array, list]
)
@pytest.mark.parametrize("risk", [FalseDiscoveryRate(0.2), FalseNegativeRate(0.2)], ids=repr)
def test_multilabel_containers_and_rows_with_no_label(container, risk):
    scores, y = label_scores()
    assert not y.any(axis=1).all()
    fitted = calibrate(scores, container(y), risk, batch_size=250)
    assert fitted.certified_
    assert_same_results(fitted, calibrate(scores, y, risk))


def test_a_list_of_arrays_with_constant_labels():
    scores, y = label_scores()
    y[:, 0], y[:, 1] = 0, 1
    model = MultiOutputClassifier(DecisionTreeClassifier(max_depth=3)).fit(scores, y)
    sets = LTTCalibrator(model, FalseDiscoveryRate(0.2)).fit(scores, y).predict_set(scores)
    assert not sets[:, 0].any()
    assert sets[:, 1].all()
    listed = model.predict_proba(scores)[2:]
    assert calibrate(listed, y[:, 2:], FalseDiscoveryRate(0.3)).predict(listed).shape == (600, 4)


@pytest.mark.parametrize("grid", [range(10**12), np.broadcast_to(0.5, 10**12)])
def test_a_huge_grid_is_refused_at_once(grid):
    start = time.process_time()
    with pytest.raises(ValueError, match="limit is 10,000,000"):
        calibrate(SCORES, LABELS, Precision(), lambda_grid=grid)
    assert time.process_time() - start < 1


@pytest.mark.parametrize("noise", [1e-15, 2e-7])
@pytest.mark.parametrize("risk", [Recall(0.6), Recall(0.95), Precision(0.6)])
def test_last_digits_that_differ_in_serving_flip_no_block_of_ties(risk, noise):
    rng = np.random.default_rng(0)
    scores = rng.choice([0.3, 0.5, 0.9], 2000)
    fitted = calibrate(scores, rng.random(2000) < scores, risk)
    assert fitted.certified_
    for factor in (1 - noise, 1 + noise):
        assert np.array_equal(fitted.select(scores * factor), fitted.select(scores))


def test_labels_that_may_start_at_one_are_not_guessed():
    scores, y = class_scores()
    scores, y = scores[y < 3], y[y < 3]
    with pytest.raises(ValueError, match="column names are the labels"):
        calibrate(scores, y + 1, Coverage())
    named = calibrate(pd.DataFrame(scores, columns=[1, 2, 3, 4]), y + 1, Coverage())
    assert_same_results(named, calibrate(scores, y, Coverage()))


@pytest.mark.parametrize("names", [[0, 1], ["no", "yes"]])
def test_the_order_of_named_columns_does_not_change_the_positive_class(names):
    scores, y = calibrated_scores()
    table, labels = pd.DataFrame({names[1]: scores, names[0]: 1 - scores}), np.array(names)[y]
    assert_same_results(calibrate(table, labels, Precision()), calibrate(scores, y, Precision()))
    selector = IICOSSelector("precomputed")
    expected = selector.fit(scores, y).select(scores)
    assert np.array_equal(selector.fit(table, labels).select(table), expected)


def test_label_columns_in_another_order_are_refused():
    scores, y = (pd.DataFrame(each, columns=list("abcdef")) for each in label_scores())
    assert calibrate(scores, y, FalseNegativeRate()).certified_
    with pytest.raises(ValueError, match="different orders"):
        calibrate(scores, y.iloc[:, ::-1], FalseNegativeRate())


def test_sparse_labels_in_a_split_or_in_one_dimension():
    X, y = label_scores()
    settings = {"estimator": MultiOutputClassifier(LogisticRegression()), "cv": 0.5}
    fits = [calibrate(X, form(y), Recall(), **settings) for form in (np.array, sparse.csr_array)]
    assert_same_results(*fits)
    column = sparse.coo_array(y[:, 0])  # One row of a matrix, before scipy 1.13.
    column = column if column.ndim == 1 else column.T
    assert_same_results(*(calibrate(X[:, 0], each, Recall()) for each in (y[:, 0], column)))


def test_no_rows_at_predict():
    scores, y = calibrated_scores()
    with pytest.raises(ValueError, match="0 rows"):
        calibrate(scores, y, Recall()).predict(scores[:0])
