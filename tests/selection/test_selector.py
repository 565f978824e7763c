import math

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.metrics.pairwise import laplacian_kernel, rbf_kernel
from sklearn.model_selection import GridSearchCV, KFold, cross_validate
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import parametrize_with_checks

from ltt_sklearn import IICOSSelector, iicos_select
from ltt_sklearn.risks import FalseDiscoveryRate, PerGroup, Precision, Recall, SelectionCost
from ltt_sklearn.selection import ConformalSelector, Interval, KernelLFDR, LogisticLFDR, Similarity
from tests.selection.helpers import (
    FirstColumn,
    TrustTheModel,
    blobs,
    by_the_paper,
    draw,
    standardized,
)

TRAIN, (X, Y), (NEW, NEW_Y) = blobs(300, seed=2), blobs(800), blobs(600, seed=1)
MODEL = LogisticRegression().fit(*TRAIN)


def make(model=MODEL, **options):
    return IICOSSelector(
        model, random_state=0, **{"similarity": Similarity(0.12), "n_select": 30, **options}
    )


def oracle(selector, rows, features, **options):
    lfdr, bound = 1 - selector.score_samples(rows), selector.max_similarity_
    options = {"alpha": 0.1, "n_select": 30, "max_lfdr": 0.5, **options}
    return iicos_select(lfdr, features, max_similarity=bound, **options)


EXPECTED = make().fit(X, Y).select(NEW)


@pytest.mark.filterwarnings("ignore::ltt_sklearn.exceptions.SelectionStallWarning")
@pytest.mark.filterwarnings("ignore::ltt_sklearn.exceptions.NotCertifiedWarning")
@pytest.mark.filterwarnings("ignore::ltt_sklearn.exceptions.SortedRowsWarning")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks(
    [
        IICOSSelector(LogisticRegression(), similarity=Similarity(0.5), cv=0.5),
        IICOSSelector(LogisticRegression(), delta=0.1, cv=0.5),
        IICOSSelector(LinearRegression(), target=Interval(low=0.5), cv=0.5),
        IICOSSelector(LogisticRegression(), cv=0.5),
        ConformalSelector(LinearRegression(), target=Interval(low=1.5), cv=0.5),
        ConformalSelector(LogisticRegression(), cv=0.5),
    ]
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(("target", "multi_class"), [(None, False), (1, True)])
def test_a_conformal_selector_has_the_labels_of_a_classifier_but_is_not_one(target, multi_class):
    tags = get_tags(ConformalSelector(MODEL, target=target))
    assert tags.estimator_type is None
    assert tags.classifier_tags.multi_class == multi_class
    assert not tags.classifier_tags.multi_label


@pytest.mark.parametrize(
    ("options", "cap"),
    [
        ({}, 0.5),
        ({"risk": Precision(0.8)}, 0.5),
        ({"risk": FalseDiscoveryRate(0.7)}, 0.7),
        ({"risk": SelectionCost(0.5, false_cost=2)}, 1),
        ({"max_lfdr": 1}, 1),
    ],
)
def test_by_default_a_false_share_picks_no_row_that_is_probably_false(options, cap):
    rows, y = draw(3000)
    selector = IICOSSelector(FirstColumn(), lfdr=TrustTheModel(), **options).fit(rows, y)
    assert cap - 0.05 < 1 - rows[selector.select(rows), 0].min() <= cap


def test_a_similarity_that_clearly_favours_false_rows_is_refused():
    rows, y = draw(6000)
    y[np.hypot(rows[:, 1], rows[:, 2]) > 2.5] = 0  # The score does not know this.
    selector = make(FirstColumn(), similarity=Similarity(fraction=0.3, features=[1, 2]))
    selector.set_params(risk=FalseDiscoveryRate(0.15), random_state=0)
    with pytest.raises(ValueError, match=r"clearly above 0\.15"):
        selector.fit(rows, y)
    with pytest.raises(NotFittedError):
        selector.select(rows)
    assert selector.fit(*draw(6000)).select(rows).sum() == 30


def test_it_is_the_oracle_rule_on_the_estimate_and_standardised_features():
    selector = make().fit(X, Y)
    assert EXPECTED.sum() == 30
    assert np.array_equal(EXPECTED, oracle(selector, NEW, standardized(NEW, X)))
    assert np.array_equal(selector.select(NEW), selector.select(NEW))
    assert np.array_equal(selector.predict(NEW), MODEL.predict(NEW))
    assert np.array_equal(make(risk=Precision(0.9)).fit(X, Y).select(NEW), EXPECTED)
    assert (selector.certified_, selector.best_lambda_, selector.results_) == (False, None, {})
    assert "asymptotic" in selector.summary()


@pytest.mark.parametrize("labels", [("ok", "fraud"), (1, 2), (-1, 1), (False, True), (5, 3)])
@pytest.mark.parametrize("kind", [LogisticRegression, RidgeClassifier])
def test_any_labels_give_the_decisions_of_zero_and_one(labels, kind):
    labels = np.array(labels)
    expected = make(kind().fit(*TRAIN)).fit(X, Y).select(NEW)
    selector = make(kind().fit(TRAIN[0], labels[TRAIN[1]]), target=labels[1].item())
    assert np.array_equal(selector.fit(X, pd.Categorical(labels[Y])).select(NEW), expected)
    assert set(selector.predict(NEW)) == set(labels)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.DataConversionWarning")
@pytest.mark.parametrize("form", [list, pd.Series, pl.Series, pd.DataFrame, lambda y: y[:, None]])
def test_any_container_of_labels(form):
    assert np.array_equal(make().fit(X, form(Y)).select(NEW), EXPECTED)


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.coo_array, np.ndarray.tolist])
def test_any_container_of_rows_in_any_order(form):
    order = np.argsort(Y)
    assert np.array_equal(make().fit(form(X[order]), Y[order]).select(form(NEW)), EXPECTED)


def as_table(rows, library):
    town = np.where(rows[:, 2] > 1, "york", "bath")
    columns = {"a": rows[:, 0], "b": np.where(rows[:, 1] < -1, np.nan, rows[:, 1]), "town": town}
    if library is pl:
        return pl.DataFrame(columns)
    return pd.DataFrame(columns, index=np.random.default_rng(0).permutation(len(rows)))


@pytest.mark.parametrize("library", [pd, pl])
def test_text_columns_and_gaps_need_no_set_up(library):
    train, rows, new = (as_table(each, library) for each in (TRAIN[0], X, NEW))
    encoder = make_column_transformer((OneHotEncoder(), ["town"]), (SimpleImputer(), ["a", "b"]))
    model = make_pipeline(encoder, LogisticRegression()).fit(train, TRAIN[1])
    features = standardized(encoder.transform(new), encoder.transform(rows))
    for wrapped in (model, FrozenEstimator(model)):
        selector = make(wrapped, similarity=Similarity(fraction=0.7)).fit(rows, Y)
        assert np.array_equal(selector.select(new), oracle(selector, new, features))
    selector.set_params(similarity__features=["a", "town"]).fit(rows, Y)
    expected, stream = oracle(selector, new, features[:, :3]), selector.start_stream()
    assert np.array_equal(selector.select(new), expected)
    assert expected[:15].any()
    assert [stream.update(new[i : i + 1])[0] for i in range(15)] == expected[:15].tolist()


def test_a_model_that_takes_categories_and_gaps_itself():
    rows, new = (as_table(each, pd).astype({"town": "category"}) for each in (X, NEW))
    model = HistGradientBoostingClassifier(max_iter=15, categorical_features="from_dtype")
    selector = make(model, similarity=Similarity(fraction=0.8), cv=0.5).fit(rows, Y)
    assert selector.evaluate(new, NEW_Y).similarity[-1] < 1.2 * selector.max_similarity_


@pytest.mark.parametrize(
    ("features", "extract"),
    [
        ([0, 2], lambda rows: rows[:, [0, 2]]),
        (slice(1, None), lambda rows: rows[:, 1:]),
        ([True, False, True], lambda rows: rows[:, [0, 2]]),
        (np.tanh, np.tanh),
        (PCA(2), PCA(2).fit(X).transform),
    ],
)
def test_features_and_a_fraction_of_the_positives_similarity(features, extract):
    selector = make(similarity=Similarity(fraction=0.7, features=features, gamma=0.5)).fit(X, Y)
    own = rbf_kernel(standardized(extract(X), extract(X))[Y == 1], gamma=0.5)
    assert selector.max_similarity_ == pytest.approx(0.7 * own[np.triu_indices(len(own), 1)].mean())
    new = standardized(extract(NEW), extract(X))
    assert np.array_equal(selector.select(NEW), oracle(selector, NEW, new, gamma=0.5))
    assert not hasattr(features, "components_")


def laplace(a, b):
    return np.exp(-np.abs(a - b).sum() / 3)


@pytest.mark.parametrize(
    ("kernel", "g", "bound"),
    [
        ("laplacian", laplace, 0.3),
        (laplacian_kernel, laplace, 0.3),
        (laplace, laplace, 0.3),
        ("linear", np.dot, 6),
        (np.dot, np.dot, 6),
    ],
)
def test_other_kernels(kernel, g, bound):
    similarity = Similarity(bound, kernel=kernel, gamma=None, standardize=False)
    selector = make(similarity=similarity, n_select=8).fit(X[:150], Y[:150])
    reasons = by_the_paper(1 - selector.score_samples(NEW), NEW, 0.1, bound, n_select=8, g=g)
    assert "similarity" in reasons
    assert np.array_equal(selector.select(NEW), reasons == "selected")


def test_costs_as_columns_or_functions():
    rows, new = (pd.DataFrame(np.abs(each), columns=["a", "fee", "c"]) for each in (X, NEW))
    risk = SelectionCost(0.6, false_cost="fee", true_cost=lambda table: 0.1 * table["c"])
    selector = make(FirstColumn(), risk=risk, similarity=None).fit(rows, Y)
    g0, g1 = new["fee"], 0.1 * new["c"]
    expected = oracle(selector, new, None, alpha=0.6, false_cost=g0, true_cost=g1, max_lfdr=1)
    report = selector.evaluate(new, NEW_Y)
    assert np.array_equal(report.selected, expected)
    assert report.realized_cost[-1] == pytest.approx(np.where(NEW_Y, g1, g0)[expected].mean())
    with pytest.raises(ValueError, match="never clipped"):
        selector.set_params(risk__max_loss=1).fit(rows, Y)


@pytest.mark.parametrize("lfdr", [KernelLFDR(), LogisticLFDR()])
@pytest.mark.parametrize("ends", [(1, None), (None, -1), (-1, 1)])
def test_regression_targets(ends, lfdr):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(16_000, 2))
    y = rows.sum(axis=1) + 0.4 * rng.normal(size=16_000)
    selector = IICOSSelector(LinearRegression(), target=Interval(*ends), lfdr=lfdr, cv=0.8)
    report = selector.fit(rows[:8000], y[:8000]).evaluate(rows[8000:], y[8000:])
    chosen = y[8000:][report.selected]
    assert len(chosen) > 1000
    assert report.false_selection_proportion[-1] == np.mean(chosen != chosen.clip(*ends))
    assert 0.07 < report.false_selection_proportion[-1] < 0.12


@pytest.mark.parametrize("method", ["predict_proba", "decision_function"])
def test_several_labels_as_the_target_and_one_absent_from_calibration(method):
    rng = np.random.default_rng(0)
    codes = rng.integers(4, size=6000)
    rows, y = rng.normal(3 * np.eye(4)[codes]), np.array(list("abcd"))[codes]
    model, kept = LogisticRegression().fit(rows[:500], y[:500]), y[500:] != "d"
    rows, y = rows[500:][kept], y[500:][kept]
    selector = IICOSSelector(model, target=["c", "a"], max_lfdr=1, response_method=method)
    chosen = y[2000:][selector.fit(rows[:2000], y[:2000]).select(rows[2000:])]
    assert 0.07 < np.mean(chosen == "b") < 0.12
    assert min(np.mean(chosen == "a"), np.mean(chosen == "c")) > 0.4
    with pytest.raises(ValueError, match="Name the labels"):
        IICOSSelector(model).fit(rows, y)


def test_precomputed_scores_in_one_column_or_two():
    expected = make(similarity=None).fit(X, Y).select(NEW)
    for shape in (
        lambda p: p,
        lambda p: (1.00001 * p[:, 1]).astype(np.float32),
        lambda p: pd.DataFrame(p, columns=["no", "yes"]),
    ):
        scores, new = shape(MODEL.predict_proba(X)), shape(MODEL.predict_proba(NEW))
        selector = make("precomputed", similarity=None).fit(scores, np.array(["no", "yes"])[Y])
        assert np.array_equal(selector.select(new), expected)
        assert np.mean((selector.predict(new) == "yes") == NEW_Y) > 0.85
    with pytest.raises(ValueError, match="columns that it had at fit"):
        selector.select(new[["yes", "no"]])
    with pytest.raises(ValueError, match="at calibration they had shape"):
        selector.select(new["yes"])


@pytest.mark.parametrize("n_rows", [3000, 300])
def test_the_forecast_is_near_the_true_stopping_time(n_rows):
    selector, ratios = make(similarity=Similarity(0.1), n_select=100), []
    for seed in range(10, 22):
        time = selector.fit(*blobs(n_rows, seed)).evaluate(*blobs(3000, seed + 50)).stopping_time
        ratios.append(selector.expected_stopping_time_ / time)
    assert np.median(ratios) == pytest.approx(1, abs=0.2)
    assert ("extrapolated" in selector.summary()) == (n_rows == 300)
    assert (
        f"{10 * math.ceil(selector.expected_stopping_time_ / 10):,} rows for 100"
        in selector.summary()
    )


def test_the_model_is_copied_never_trained_and_run_once():
    class Counting(FirstColumn):
        n_rows = 0

        def predict_proba(self, X):
            Counting.n_rows += len(X)
            return X.sum(axis=1)

    make(Counting(), similarity=None, delta=0.1).fit(X, Y).evaluate(NEW, NEW_Y)
    assert Counting.n_rows == len(X) + len(NEW)
    model = clone(MODEL).fit(*TRAIN)
    selector = make(model).fit(X, Y)
    model.fit(X, 1 - Y)
    assert np.array_equal(selector.select(NEW), EXPECTED)


def test_it_ends_a_pipeline():
    scaler = StandardScaler().fit(TRAIN[0])
    model = LogisticRegression().fit(scaler.transform(TRAIN[0]), TRAIN[1])
    pipeline = make_pipeline(FrozenEstimator(scaler), make(model)).fit(X, Y)
    inside = make(make_pipeline(scaler, model)).fit(X, Y)
    assert np.array_equal(pipeline[-1].select(pipeline[:-1].transform(NEW)), inside.select(NEW))


def test_searches_slice_costs_by_fold_and_pass_unlabeled_rows_whole():
    def n_selected(selector, X, y):
        return selector.select(X, fee=np.ones(len(X))).sum()

    selector = IICOSSelector(MODEL, SelectionCost(0.1, false_cost="fee"), random_state=0)
    search = GridSearchCV(selector, {"risk__alpha": [0.05, 0.3]}, scoring=n_selected, cv=2)
    with sklearn.config_context(enable_metadata_routing=True):
        assert search.fit(X, Y, fee=np.ones(len(Y))).best_params_ == {"risk__alpha": 0.3}
        params = {"X_unlabeled": NEW}
        scoring = lambda selector, X, y: selector.expected_stopping_time_  # noqa: E731
        found = cross_validate(make(), X, Y, scoring=scoring, params=params, cv=KFold(2))
    with_them, without = (
        [
            make().fit(X[train], Y[train], unlabeled).expected_stopping_time_
            for train, _ in KFold(2).split(X)
        ]
        for unlabeled in (NEW, None)
    )
    assert found["test_score"].tolist() == with_them != without


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": LogisticRegression()}, "cv="),
        ({"model": LinearRegression().fit(X, Y)}, "target=Interval"),
        ({"model": LinearRegression().fit(X, Y), "target": Interval(2, 1)}, "low <= high"),
        ({"target": Interval(low=1)}, "needs a regressor"),
        ({"target": "yes"}, "'yes'"),
        ({"target": [0, 1]}, "not all"),
        ({"risk": "roc_auc"}, "RiskFunction"),
        ({"risk": Recall(0.9)}, "Use FalseDiscoveryRate"),
        ({"risk": [Precision(0.9), Precision(0.8)], "delta": 0.1}, "certifies one risk"),
        ({"risk": PerGroup(Precision(0.9), by="town")}, "does not support PerGroup"),
        ({"risk": FalseDiscoveryRate(10)}, "write 0.1"),
        ({"risk": FalseDiscoveryRate(np.nan)}, "alpha"),
        ({"similarity": 0.1}, "Similarity"),
        ({"similarity": Similarity()}, "exactly one"),
        ({"similarity": Similarity(0.1, fraction=0.5)}, "exactly one"),
        ({"similarity": Similarity(fraction=60)}, "write 0.6"),
        ({"similarity": Similarity(0.1, kernel="gauss")}, "kernel must be one of"),
        ({"similarity": Similarity(0.1, kernel="chi2")}, "standardize=False"),
        ({"similarity": Similarity(0.1, features=["age"])}, "columns features="),
        ({"similarity": Similarity(0.1, features=X)}, "not the data itself"),
        ({"similarity": Similarity(fraction=0.5, gamma=1e12)}, "smaller gamma"),
        ({"n_select": 2.5}, "n_select"),
        ({"max_lfdr": 0}, "max_lfdr"),
        ({"lfdr": "kernel"}, "KernelLFDR"),
        ({"delta": 1}, "delta"),
        ({"lambda_grid": [0.1]}, "Set delta"),
        ({"on_failure": "ignore"}, "on_failure"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make(**options).fit(X, Y)


@pytest.mark.parametrize(
    ("rows", "y", "params", "message"),
    [
        (X, np.where(Y, 7, 0), {}, r"does not know: \[7\]"),
        (X, np.append(np.nan, Y[1:]), {}, "in 1 of 800"),
        (X, Y[1:], {}, "799"),
        (X[:0], Y[:0], {}, "0 rows"),
        (X, np.column_stack([Y, Y]), {}, "one column"),
        (X, Y, {"sample_weight": Y}, "does not support sample_weight"),
        (X, Y, {"X_unlabeled": X[:, :2]}, "In X_unlabeled"),
    ],
)
def test_bad_data_is_named_and_leaves_no_stale_fit(rows, y, params, message):
    selector = make().fit(X, Y)
    with pytest.raises(ValueError, match=message):
        selector.fit(rows, y, **params)
    with pytest.raises(NotFittedError):
        selector.select(NEW)


def test_features_too_wide_to_hold_are_refused():
    similarity = Similarity(0.1, features=lambda rows: sparse.csr_matrix((len(rows), 10**8)))
    with pytest.raises(ValueError, match="the limit is"):
        make(similarity=similarity).fit(X, Y)


@pytest.mark.parametrize("library", [pd, pl])
def test_reordered_or_missing_columns_are_refused(library):
    rows, new = (
        library.DataFrame(dict(zip("abc", each.T * [[1], [10], [100]], strict=True)))
        for each in (X, NEW)
    )
    by_name = make_column_transformer((StandardScaler(), ["a", "b"]))
    selector = make(make_pipeline(by_name, LogisticRegression()), cv=0.5).fit(rows, Y)
    assert selector.select(new).any()
    with pytest.raises(ValueError, match="in the same order"):
        selector.select(new[["c", "a", "b"]])
    with pytest.raises(ValueError, match=r"needs the columns \['c'\]"):
        selector.select(new[["a", "b"]])


def text_pipeline(kind):
    encoder = make_column_transformer((OneHotEncoder(), ["town"]), (SimpleImputer(), ["a", "b"]))
    return kind([("encode", encoder), ("classify", LogisticRegression())])


def test_a_stream_scores_rows_as_fit_did_when_a_pipeline_changes_its_outputs():
    class Corrected(Pipeline):
        def predict_proba(self, X):
            return super().predict_proba(X) ** 4

    train, rows, new = (as_table(each, pd) for each in (TRAIN[0], X, NEW))
    model = text_pipeline(Corrected).fit(train, TRAIN[1])
    selector = make(model, similarity=Similarity(1), n_select=None).fit(rows, Y)
    assert np.array_equal(selector.select(new), oracle(selector, new, NEW, n_select=None))


def test_a_lone_row_with_a_gap_in_a_text_column():
    rows, new = (as_table(each, pd) for each in (X, NEW[:20]))
    for table in (rows, new):
        table.loc[table.index[::3], "town"] = np.nan
    selector = make(text_pipeline(Pipeline), cv=0.5).fit(rows, Y)
    stream, expected = selector.start_stream(), selector.select(new)
    assert expected.any()
    assert [stream.update(new.iloc[i])[0] for i in range(20)] == expected.tolist()


@pytest.mark.parametrize(
    "options",
    [
        {"similarity": Similarity(0.1, features=lambda rows: rows / np.abs(rows).max(axis=0))},
        {"risk": SelectionCost(0.1, lambda rows: rows[:, 0] / rows[:, 0].max())},
    ],
)
def test_features_or_costs_that_depend_on_the_batch_are_refused(options):
    with pytest.raises(ValueError, match="that row alone"):
        make(**options).fit(X, Y)
