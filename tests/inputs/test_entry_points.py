"""Every entry point reads each container alike, and refuses each bad input alike."""

import enum
import itertools
import threading
from collections.abc import Iterator

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils.fixes import parse_version

from ltt_sklearn import FunctionClassifier, IICOSSelector, LTTCalibrator, learn_then_test
from ltt_sklearn.labeling import ActiveCalibrator
from ltt_sklearn.model_selection import LTTCalibratorCV, cross_validate_risk, make_scorers
from ltt_sklearn.monitoring import RiskMonitor
from ltt_sklearn.risks import Coverage, PerGroup, Precision, Recall, SelectionRate
from ltt_sklearn.selection import ConformalSelector
from tests.helpers import assert_same_results, binary_table, calibrated_scores, class_scores

SCORES, Y = calibrated_scores(600)
TABLE, LABELS = np.column_stack([1 - SCORES, SCORES]), np.array(["no", "yes"])[Y]
SHUFFLED = np.random.default_rng(0).permutation(600)


def calibrator(risk=None, **settings):
    return LTTCalibrator("precomputed", risk or Recall(0.7), random_state=0, **settings)


def active():
    return ActiveCalibrator("precomputed", Precision(0.7), classes=["no", "yes"], random_state=0)


def tell(X, y):
    """The labels come in their container, and a Series keeps its own index and order."""
    work = ActiveCalibrator("precomputed", Recall(0.7), budget=600, classes=["no", "yes"])
    rows = np.sort(work.set_params(random_state=0).start(X).ask(600))
    return work.tell(rows, y).best_lambda_


def selector(X, y):
    """It selects from the same container, whose columns are in the order that it was fitted on."""
    X, again = itertools.tee(X) if isinstance(X, Iterator) else (X, X)
    return IICOSSelector("precomputed").fit(X, y).select(again)


FITTED = calibrator().fit(TABLE, LABELS)
SELECTOR = IICOSSelector("precomputed", random_state=0).fit(TABLE, LABELS)
CONFORMAL = ConformalSelector("precomputed").fit(TABLE, LABELS)
WITH_LABELS = {
    "fit": lambda X, y: calibrator().fit(X, y).best_lambda_,
    "partial_fit": lambda X, y: calibrator().partial_fit(X, y).best_lambda_,
    "later batch": lambda X, y: (
        calibrator().partial_fit(TABLE[:90] ** 1.1, LABELS[:90]).partial_fit(X, y).best_lambda_
    ),
    "score": FITTED.score,
    "scorer": lambda X, y: make_scorers(FITTED)["recall"](FITTED, X, y),
    "tell": tell,
    "monitor": lambda X, y: RiskMonitor(FITTED).update(X, y).results["evidence"],
    "selector": selector,
    "evaluate": lambda X, y: SELECTOR.evaluate(X, y).false_selection_proportion,
    "conformal": lambda X, y: ConformalSelector("precomputed").fit(X, y).null_scores_,
    "search": lambda X, y: (
        LTTCalibratorCV(calibrator(), {"verbose": [0]}, cv=2, random_state=0).fit(X, y).best_lambda_
    ),
    "splits": lambda X, y: cross_validate_risk(calibrator(), X, y, cv=2, random_state=0).results[
        "recall_estimate"
    ],
}
WITHOUT_LABELS = {
    "predict": lambda X, y: FITTED.predict(X),
    "pool": lambda X, y: active().start(X).ask(),
    "certificate": lambda X, y: FITTED.certificate_.predict(X),
    "select": lambda X, y: SELECTOR.select(X),
    "stream": lambda X, y: SELECTOR.start_stream().update(X),
    "score_samples": lambda X, y: SELECTOR.score_samples(X),
    "p_values": lambda X, y: CONFORMAL.p_values(X),
}
ENTRIES = WITH_LABELS | WITHOUT_LABELS


class Answer(str, enum.Enum):
    NO = "no"
    YES = "yes"


def columns(**names):
    return {name: TABLE[:, k] for name, k in names.items()}


CONTAINERS = {
    "lists": lambda: (TABLE.tolist(), LABELS.tolist()),
    "generators": lambda: (iter(TABLE.tolist()), iter(LABELS.tolist())),
    "masked": lambda: (np.ma.array(TABLE), np.ma.array(LABELS)),
    "enums": lambda: (TABLE, list(map(Answer, LABELS))),
    "pandas": lambda: (pd.DataFrame(TABLE, SHUFFLED), pd.Series(LABELS, SHUFFLED, "category")),
    "other index": lambda: (pd.DataFrame(TABLE, SHUFFLED + 1000), pd.Series(LABELS)),
    "named columns": lambda: (pd.DataFrame(columns(yes=1, no=0)), LABELS),
    "prefixed columns": lambda: (pd.DataFrame(columns(proba_yes=1, proba_no=0)), LABELS),
    "polars": lambda: (pl.DataFrame(TABLE), pl.Series(LABELS)),
    "list column": lambda: (pl.Series(TABLE.tolist()), LABELS),
    "arrow": lambda: (pa.table(columns(no=0, yes=1)), pa.array(LABELS).dictionary_encode()),
    "dict": lambda: (columns(no=0, yes=1), LABELS),
}


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("entry", ENTRIES)
def test_every_container_gives_the_result_of_arrays(entry, container):
    np.testing.assert_equal(ENTRIES[entry](*CONTAINERS[container]()), ENTRIES[entry](TABLE, LABELS))


def with_one(values, value):
    changed = np.array(values, object)
    changed[5] = value
    return changed.tolist()


def parquet_nulls(values):
    return pa.chunked_array([pa.array(with_one(values, None)).dictionary_encode()])


BAD_ROWS = {
    "NaN": (np.array(with_one(TABLE, np.nan)), "NaN"),
    "masked": (np.ma.masked_greater(TABLE, 0.99), "NaN"),
    "ragged": ([*TABLE[:-1].tolist(), [0.5]], r"row 0 has 2, and row \d+ has 1"),
    "unequal columns": ({"no": SCORES, "yes": SCORES[1:]}, "different lengths"),
}
BAD_LABELS = {
    "too few": (LABELS[1:], "600 rows"),
    "NaN": (pd.Series(with_one(LABELS, np.nan)), "missing"),
    "polars null": (pl.Series(with_one(LABELS, None)), "missing"),
    "parquet null": (parquet_nulls(LABELS), "missing"),
    "shuffled index": (pd.Series(LABELS).iloc[SHUFFLED], r"index.*\.loc.*to_numpy"),
}


@pytest.mark.parametrize("fault", BAD_ROWS)
@pytest.mark.parametrize("entry", ENTRIES)
def test_bad_rows_get_the_same_error(entry, fault):
    X, message = BAD_ROWS[fault]
    with pytest.raises(ValueError, match=message):
        ENTRIES[entry](X, LABELS)


@pytest.mark.parametrize("fault", BAD_LABELS)
@pytest.mark.parametrize("entry", WITH_LABELS)
def test_bad_labels_get_the_same_error(entry, fault):
    y, message = BAD_LABELS[fault]
    with pytest.raises(ValueError, match=message):
        ENTRIES[entry](pd.DataFrame(TABLE), y)


@pytest.mark.parametrize("name", ["groups", "sample_weight", "amount"])
def test_metadata_with_a_shuffled_index_is_refused(name):
    params = {"groups": np.arange(600), "sample_weight": np.ones(600), "amount": np.ones(600)}
    params[name] = pd.Series(params[name], SHUFFLED)
    risk = Recall(0.7, weight="amount", max_weight=1)
    with pytest.raises(ValueError, match=f"index of {name}"):
        calibrator(risk, max_sample_weight=1, max_rows_per_group=1).fit(
            SCORES, pd.Series(Y), **params
        )


def test_a_mask_or_an_objective_with_a_shuffled_index_is_refused():
    losses = pd.DataFrame(TABLE > 0.99)
    with pytest.raises(ValueError, match="index of mask"):
        learn_then_test(losses, alpha=0.5, mask=pd.Series(Y == 1, SHUFFLED))
    with pytest.raises(ValueError, match="index of objective"):
        learn_then_test(losses.to_numpy(), alpha=0.5, objective=pd.Series([1, 2], [1, 0]))


@pytest.mark.parametrize("index", [np.arange(600), SHUFFLED + 1000])
def test_an_oracle_that_sorts_its_answer_is_refused(index):
    X, y = pd.Series(SCORES, index), pd.Series(LABELS, index)
    with pytest.raises(ValueError, match="index of the labels"):
        active().fit(X, lambda rows: y.iloc[rows].sort_index())
    assert active().fit(X, lambda rows: y.iloc[rows]).certified_


def test_parquet_nulls_are_no_group():
    with pytest.raises(ValueError, match="groups is missing"):
        calibrator().fit(SCORES, Y, groups=parquet_nulls(np.arange(600).astype(str)))


@pytest.mark.parametrize(
    "form",
    [pd.DataFrame, pl.DataFrame, pa.table, dict, lambda d: list(zip(*d.values(), strict=True))],
)
def test_large_ids_beside_another_dtype_stay_whole(form):
    groups = form({"id": (2**62 + np.arange(600)).tolist(), "share": [0.5] * 600})
    assert calibrator().fit(SCORES, Y, groups=groups).certificate_.method["n_groups"] == 600


def test_enum_segments_stay_whole():
    segments = [Answer.NO, Answer.YES] * 300
    fitted = calibrator(PerGroup(Recall(0.7), "kind", separate=True)).fit(SCORES, Y, kind=segments)
    assert fitted.certified_groups_ == ["no", "yes"]
    expected = fitted.predict(SCORES, kind=segments)
    np.testing.assert_array_equal(fitted.certificate_.predict(SCORES, segments), expected)


@pytest.mark.parametrize("separate", [False, True])
def test_a_segment_that_was_a_number_cannot_be_text(separate):
    region = np.arange(600) % 2
    fitted = calibrator(PerGroup(Recall(0.7), "region", separate=separate))
    fitted.fit(SCORES, Y, region=region)
    with pytest.raises(ValueError, match="Numbers never match text"):
        fitted.predict(SCORES, region=region.astype(str))
    with pytest.raises(ValueError, match="Numbers never match text"):
        RiskMonitor(fitted).update(SCORES, Y, region=region.astype(str))


def test_a_group_that_was_a_number_cannot_be_text():
    groups = np.arange(600)
    fitted = calibrator().partial_fit(SCORES, Y, groups=groups)
    monitor = RiskMonitor(fitted).update(SCORES, Y, groups=groups)
    for add in (fitted.partial_fit, monitor.update):
        with pytest.raises(ValueError, match="Numbers never match text"):
            add(SCORES, Y, groups=groups.astype(str))


@pytest.mark.parametrize("header", [["1", "0"], ["proba_1", "proba_0"], [1, 0]])
def test_a_function_s_columns_are_matched_to_its_classes(header):
    model = FunctionClassifier(lambda X: pd.DataFrame(X[:, ::-1], columns=header), classes=[0, 1])
    np.testing.assert_array_equal(model.predict_proba(TABLE), TABLE)


def test_prefixed_columns_of_many_classes_are_matched():
    scores, y = class_scores(n_classes=3)
    names = np.array(["cat", "ant", "bee"])
    named = pd.DataFrame(scores, columns=[f"proba_{name}" for name in names])
    assert_same_results(
        calibrator(Coverage()).fit(named, names[y]), calibrator(Coverage()).fit(scores, y)
    )


@pytest.mark.parametrize("settings", [{}, {"delta": None, "risk": Recall(0.7)}, {"active": True}])
@pytest.mark.parametrize("seed", range(4))
def test_a_threshold_for_float32_scores_decides_alike_in_both_widths(settings, seed):
    rng = np.random.default_rng(seed)
    steps = rng.integers(8, size=3000)
    scores = (1 - steps * 2.0**-24).astype(np.float32)
    y = (rng.random(3000) < 1 - steps / 14).astype(int)
    if "active" in settings:
        fitted = ActiveCalibrator("precomputed", Precision(0.8), random_state=0)
        fitted.fit(scores, lambda rows: y[rows])
    else:
        fitted = LTTCalibrator("precomputed", **{"risk": Precision(0.8), **settings}).fit(scores, y)
    threshold = fitted.best_lambda_["threshold"]
    np.testing.assert_array_equal(scores >= np.float32(threshold), fitted.select(scores))


def test_a_frozen_model_in_a_param_grid_is_refused():
    X, y = binary_table()
    frozen = FrozenEstimator(LogisticRegression().fit(X, y))
    search = GridSearchCV(Pipeline([("model", LogisticRegression())]), {"model": [frozen]})
    with pytest.raises(ValueError, match="frozen"):
        LTTCalibrator(search, cv=0.3).fit(X, y)


def test_an_empty_batch_changes_nothing():
    fitted = calibrator().partial_fit([], []).partial_fit(SCORES, Y)
    before = fitted.certificate_
    assert fitted.partial_fit(SCORES[:0], Y[:0]).certificate_ == before
    assert RiskMonitor(fitted).update([], []).n_seen == 0
    assert active().start(SCORES).tell([], []).n_labels_ == 0


def test_record_batches_with_segments_by_a_function():
    model = FunctionClassifier(lambda X: np.asarray(X["score"]), classes=[0, 1])
    risk = PerGroup(Recall(0.6), by=lambda X: np.asarray(X["region"]))
    table = pa.table({"score": SCORES, "region": np.arange(600) % 2})
    fitted = LTTCalibrator(model, risk)
    for batch, y in zip(table.to_batches(300), np.split(Y, 2), strict=True):
        fitted.partial_fit(batch, y)
    assert fitted.certified_ and fitted.certificate_.method["n_received"] == 600


def test_an_amount_may_be_missing_on_rows_that_never_count():
    risk = Recall(0.6, weight="amount", max_weight=2)
    fits = [calibrator(risk).fit(SCORES, Y, amount=np.where(Y, 1 + SCORES, a)) for a in (np.nan, 1)]
    assert_same_results(*fits)


def test_a_selection_rate_needs_no_labels():
    fitted = calibrator(SelectionRate(0.2)).fit(SCORES)
    labelled = calibrator(SelectionRate(0.2), objective="selected").fit(SCORES, Y)
    assert_same_results(fitted, labelled)
    assert fitted.score(SCORES) == fitted.select(SCORES).mean()
    for risk in (Precision(), Coverage(), PerGroup(SelectionRate(), "y")):
        with pytest.raises(ValueError, match="requires y"):
            calibrator(risk).fit(SCORES)


@pytest.mark.parametrize("entry", ["fit", "partial_fit", "score", "monitor", "selector"])
def test_a_misspelt_label_is_found_before_the_model_is_called(entry):
    calls = []
    model = FunctionClassifier(lambda X: calls.append(len(X)) or X, classes=["no", "yes"])
    fitted = LTTCalibrator(model, Recall(0.7)).partial_fit(SCORES, LABELS)
    call = getattr(fitted, entry, None) or RiskMonitor(fitted).update
    with pytest.raises(ValueError, match="yse"):
        (IICOSSelector(model).fit if entry == "selector" else call)(SCORES, with_one(LABELS, "yse"))
    assert calls == [600]


def test_two_threads_lose_no_row_of_a_monitor():
    monitor = RiskMonitor(calibrator().fit(SCORES, Y))

    def feed(first):
        for seed in range(first, 120, 2):
            monitor.update(*calibrated_scores(500, seed))

    threads = [threading.Thread(target=feed, args=(first,)) for first in (0, 1)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    n_positive = sum(calibrated_scores(500, seed)[1].sum() for seed in range(120))
    assert (monitor.n_seen, monitor.results["count"][0]) == (60_000, n_positive)


def test_predict_beside_sets_is_the_model_s_own():
    X, y = binary_table()
    model = FixedThresholdClassifier(LogisticRegression(), threshold=0.9).fit(X, y)
    np.testing.assert_array_equal(
        LTTCalibrator(model, Coverage()).fit(X, y).predict(X), model.predict(X)
    )


@pytest.mark.skipif(
    parse_version(sklearn.__version__) < parse_version("1.7"), reason="No scorer gets them."
)
def test_a_search_without_routing_scores_by_the_weights():
    weights, split = 1 + 2 * (SCORES < 0.5), [(np.arange(300), np.arange(300, 600))]
    inner = calibrator(Recall(0.6), max_sample_weight=3)
    search = GridSearchCV(inner, {"verbose": [0]}, cv=split).fit(SCORES, Y, sample_weight=weights)
    inner.fit(SCORES[:300], Y[:300], sample_weight=weights[:300])
    assert search.best_score_ == inner.score(SCORES[300:], Y[300:], sample_weight=weights[300:])
    assert search.best_score_ != inner.score(SCORES[300:], Y[300:])


def test_any_metadata_can_be_routed_to_score_under_an_alias():
    with sklearn.config_context(enable_metadata_routing=True):
        routing = calibrator().set_score_request(groups="customer").get_metadata_routing()
    assert routing.consumes("score", ["customer"]) == {"customer"}
