"""Rows that are lists or masks: against brute force, against padding, and with other features."""

import pickle
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from scipy.stats import beta

from ltt_sklearn import Certificate, FunctionClassifier, LTTCalibrator
from ltt_sklearn.exceptions import NotCertifiedWarning
from ltt_sklearn.labeling import ActiveCalibrator
from ltt_sklearn.monitoring import RiskMonitor
from ltt_sklearn.risks import (
    Coverage,
    FalseDiscoveryRate,
    FalseNegativeRate,
    HitRate,
    NoFalseItems,
    PerGroup,
    Precision,
    Recall,
    make_risk,
)
from ltt_sklearn.rules import FunctionRule, LabelSet, TopK
from tests.validity.lists import PROBLEMS, WAYS, list_is_false
from tests.validity.simulation import allowance, share_of

pytestmark = pytest.mark.filterwarnings("ignore::ltt_sklearn.exceptions.NotCertifiedWarning")

# Each risk's metric on one row, from the labels of its kept items and its number of true items.
METRICS = {
    NoFalseItems: lambda kept, n_true: all(kept),
    HitRate: lambda kept, n_true: any(kept) if n_true else None,
    Recall: lambda kept, n_true: sum(kept) / n_true if n_true else None,
    FalseNegativeRate: lambda kept, n_true: 1 - sum(kept) / n_true if n_true else None,
    Precision: lambda kept, n_true: np.mean(kept) if kept else 1,
    FalseDiscoveryRate: lambda kept, n_true: 1 - np.mean(kept) if kept else 0,
    Coverage: lambda kept, n_true: sum(kept) == n_true,
}
PAIRS = [(NoFalseItems(0.8), LabelSet()), (HitRate(0.8), LabelSet()), (HitRate(0.8), TopK())]


def make_lists(n_rows, seed=0, longest=8, never=0.03):
    """Return lists with empty ones, ties and items at -inf among them."""
    rng = np.random.default_rng(seed)
    labels = [rng.random(size) < 0.4 for size in rng.integers(0, longest + 1, n_rows)]
    scores = [(2 * each + rng.normal(size=len(each))).round(1) for each in labels]
    return [np.where(rng.random(len(s)) < never, -np.inf, s) for s in scores], labels


def padded(rows, filler):
    table = np.full((len(rows), max(map(len, rows))), filler)
    for k, row in enumerate(rows):
        table[k, : len(row)] = row
    return table


def kept_by(scores, setting):
    proposed = [k for k, score in enumerate(scores) if score > -np.inf]
    if "k" in setting:
        return sorted(sorted(proposed, key=lambda k: -scores[k])[: setting["k"]])
    return [k for k in proposed if scores[k] >= setting["threshold"]]


def fit(X, y, risk, rule=None, params=None, **settings):
    calibrator = LTTCalibrator("precomputed", risk, rule=rule, random_state=0, **settings)
    return calibrator.fit(X, y, **params or {})


def column(fitted, suffix):
    return fitted.results_[f"{fitted.constraints_[0].name}_{suffix}"]


def assert_same_results(first, second):
    assert first.best_lambda_ == second.best_lambda_
    for name, values in first.results_.items():
        assert_allclose(values, second.results_[name], atol=1e-9, err_msg=name)


def assert_same_masks(first, second):
    for ours, theirs in zip(first, second, strict=True):
        assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("risk", METRICS)
@pytest.mark.parametrize("longest", [3, 12, 300])
@pytest.mark.parametrize("rule", [LabelSet(), TopK()])
def test_lists_agree_with_brute_force(risk, longest, rule, monkeypatch):
    monkeypatch.setattr("ltt_sklearn._inputs._lists._BLOCK", 3 * longest)
    X, y = make_lists(40, longest, longest, never=0.15)
    name = "k" if isinstance(rule, TopK) else "threshold"
    grid = [2, 0, 1, 5, 400] if name == "k" else [0.5, np.inf, 2.0, -np.inf, 1.0, -0.3]
    fitted = fit(X, y, risk(0.5), rule, lambda_grid=grid, objective="set_size")
    for index, value in enumerate(grid):
        kept = [t[kept_by(s, {name: value})].tolist() for s, t in zip(X, y, strict=True)]
        found = [METRICS[risk](own, t.sum()) for own, t in zip(kept, y, strict=True)]
        found = [each for each in found if each is not None]
        assert column(fitted, "count")[index] == len(found)
        assert column(fitted, "estimate")[index] == pytest.approx(np.mean(found))
        assert -fitted.results_["objective"][index] == pytest.approx(np.mean([*map(len, kept)]))


@pytest.mark.parametrize("risk", METRICS)
@pytest.mark.parametrize("rule", [LabelSet(), TopK()])
@pytest.mark.parametrize("grouped", [False, True])
def test_lists_give_the_result_of_padded_rows(risk, rule, grouped):
    pd = pytest.importorskip("pandas")
    X, y = make_lists(300)
    target = risk(0.3 if risk in (FalseDiscoveryRate, FalseNegativeRate) else 0.7)
    params = {"groups": np.arange(300) // 2} if grouped else {}
    table = fit(pd.DataFrame(padded(X, -np.inf)), padded(y, False), target, rule, params)
    assert len(table.classes_) == 8
    assert_same_results(fit(X, y, target, rule, params), table)


@pytest.mark.parametrize(("risk", "rule"), PAIRS)
def test_estimator_json_and_pickle_keep_the_same_items(risk, rule):
    fitted = fit(*make_lists(300), risk, rule)
    assert fitted.certified_
    new = make_lists(50, seed=1, longest=20)[0]
    expected = [np.isin(range(len(s)), kept_by(s, fitted.best_lambda_)) for s in new]
    certificate = Certificate.from_json(fitted.certificate_.to_json())
    for predictor in (fitted, certificate, pickle.loads(pickle.dumps(fitted))):
        assert_same_masks(predictor.predict(new), expected)
        assert_same_masks(predictor.predict_set(new), expected)
    assert_same_masks(fitted.set_params(batch_size=7).predict(new), expected)


@pytest.mark.parametrize("library", ["builtins", "pandas", "polars", "pyarrow"])
@pytest.mark.parametrize("as_frame", [False, True])
def test_list_columns(library, as_frame):
    module = pytest.importorskip(library)
    names = {"builtins": ("tuple", None), "pyarrow": ("array", "table")}
    make = getattr(module, names.get(library, ("Series", "DataFrame"))[as_frame] or "list")

    def convert(rows):
        rows = [row.tolist() for row in rows]
        return make({"items": rows} if as_frame and library != "builtins" else rows)

    X, y = make_lists(200)
    fitted, expected = fit(convert(X), convert(y), NoFalseItems(0.8)), fit(X, y, NoFalseItems(0.8))
    assert_same_results(fitted, expected)
    assert_same_masks(fitted.set_params(batch_size=64).predict(convert(X)), expected.predict(X))


@pytest.mark.parametrize("batch_size", [None, 16])
def test_masks_of_any_shape_from_a_function(batch_size):
    rng = np.random.default_rng(0)
    y = [rng.random(shape) < 0.3 for shape in rng.integers(15, 25, (80, 2))]
    logits = [4 * mask - 2 + rng.normal(size=mask.shape) for mask in y]
    logits[0][0, 0] = -np.inf
    sizes = []

    def network(ids):
        sizes.append(len(ids))
        return [logits[k] for k in ids]

    model = FunctionClassifier(network, output="logits", multilabel=True)
    grid = np.linspace(0, 1, 30)
    fitted = LTTCalibrator(model, Recall(0.8), lambda_grid=grid, batch_size=batch_size)
    fitted.fit(np.arange(80), y)
    assert max(sizes) == (batch_size or 80)
    scores = [np.where(each > -np.inf, expit(each), each) for each in logits]
    assert_same_results(fitted, fit(scores, y, Recall(0.8), lambda_grid=grid))
    expected = [each >= fitted.best_lambda_["threshold"] for each in scores]
    assert_same_masks(fitted.predict(np.arange(80)), expected)
    certificate = Certificate.from_json(fitted.certificate_.to_json())
    assert_same_masks(certificate.predict(logits), expected)


def test_one_array_of_masks_gives_one_array_back():
    rng = np.random.default_rng(0)
    y = rng.random((60, 5, 6)) < 0.3
    X = (3 * y + rng.normal(size=y.shape)).astype(np.float32)
    fitted = fit(X, y, Recall(0.8))
    assert_array_equal(fitted.predict(X), fitted.best_lambda_["threshold"] <= X, strict=True)
    assert_same_results(fitted, fit(X.reshape(60, -1), y.reshape(60, -1), Recall(0.8)))


def test_lists_of_one_length_at_fit_may_differ_later():
    fitted = fit([[0.9, 0.8, 0.1]] * 50, [[0, 1, 0]] * 50, HitRate(0.9), TopK())
    assert fitted.best_lambda_ == {"k": 2}
    assert type(fitted.best_lambda_["k"]) is int
    masks = fitted.predict([[1.0], [], [0.5, 0.5, 0.5, 0.7], [-np.inf, 0.0]])
    assert [mask.tolist() for mask in masks] == [[1], [], [1, 0, 0, 1], [0, 1]]


def test_lists_of_one_item_each_are_still_lists():
    fitted = fit([[0.2], [0.9]] * 25, [[0], [1]] * 25, NoFalseItems(0.9))
    assert [mask.tolist() for mask in fitted.predict([[0.9, 0.1], []])] == [[1, 0], []]


@pytest.mark.parametrize(("risk", "rule"), PAIRS)
def test_the_best_target_is_the_exact_bound(risk, rule):
    X, y = make_lists(300)
    one = fit(X, y, type(risk)("best"), rule, lambda_grid=[2])
    count = column(one, "count")[0]
    n_good = round(count * column(one, "estimate")[0])
    expected = beta.ppf(0.1, n_good, count - n_good + 1)
    assert one.certificate_.claims[0].target == pytest.approx(expected, abs=1e-5)
    both = fit(X, y, [NoFalseItems("best"), HitRate("best")], rule)
    assert both.certified_
    assert (column(both, "bound") <= column(both, "estimate")).all()
    assert all(type(k) is int for k in both.best_lambda_.values()) == isinstance(rule, TopK)


def test_top_k_of_classes():
    rng = np.random.default_rng(0)
    X = rng.dirichlet(np.full(6, 0.3), 500)
    y = np.array([rng.choice(6, p=row) for row in X])
    fitted = fit(X, y, HitRate(0.9), TopK())
    ranks = (X[np.arange(500), y, None] <= X).sum(axis=1)
    expected = [np.mean(ranks <= k) for k in fitted.results_["param_k"]]
    assert_allclose(column(fitted, "estimate"), expected)
    assert (fitted.predict_set(X).sum(axis=1) == fitted.best_lambda_["k"]).all()


@pytest.mark.parametrize("settings", [{}, {"batch_size": 10}])
def test_errors_name_the_row(settings):
    X, y = make_lists(40, longest=900)
    with pytest.raises(ValueError, match=f"In row 33, there are 2 scores and {len(y[33])} labels"):
        fit([*X[:33], [0.1, 0.2], *X[34:]], y, NoFalseItems(), **settings)
    with pytest.raises(ValueError, match="row 33 is None"):
        fit(X, [*y[:33], None, *y[34:]], NoFalseItems(), **settings)
    with pytest.raises(ValueError, match="row 33 has 2"):
        fit(X, [*y[:33], [0, 2], *y[34:]], NoFalseItems(), **settings)
    with pytest.raises(ValueError, match=r"NaN or infinite \(inf\) in row 33"):
        fit([*X[:33], X[33] * np.nan, *X[34:]], y, NoFalseItems(), **settings)


def test_transposed_masks_and_rules_for_tables_are_refused():
    with pytest.raises(ValueError, match="In row 0, there are 2 x 3 scores and 3 x 2 labels"):
        fit(np.zeros((9, 2, 3)), np.ones((9, 3, 2)), Recall())
    rule = FunctionRule(lambda scores, cut: scores >= cut)
    with pytest.raises(ValueError, match="Use LabelSet or TopK"):
        fit(*make_lists(20), Recall(), rule, lambda_grid=[0.5])


@pytest.mark.parametrize("settings", [{}, {"batch_size": 10}])
def test_a_loss_of_your_own_gets_each_row_as_an_array(settings):
    def keeps_a_false_item(y, decision):
        return [(kept & ~true).any() for true, kept in zip(y, decision, strict=True)]

    X, y = make_lists(40, longest=900)
    own = make_risk(keeps_a_false_item, 0.2, binary=True)
    ours, theirs = (
        fit(X, y, risk, lambda_grid=[2, 3, 4], **settings) for risk in (own, NoFalseItems(0.8))
    )
    assert_allclose(column(ours, "estimate"), 1 - column(theirs, "estimate"))


def test_in_expectation_takes_items_at_minus_infinity_only_if_the_safest_setting_is_safe():
    X, y = make_lists(99)
    fitted = fit(X, y, NoFalseItems(0.9), delta=None)
    n_unclean = sum((m & ~t).any() for m, t in zip(fitted.predict(X), y, strict=True))
    assert 6 <= n_unclean <= 9  # At most 0.1 * 100 - 1, less the ties.
    for risk in (Recall(0.8), HitRate(0.8)):
        with pytest.raises(ValueError, match="delta=None cannot take a score of -inf"):
            fit(X, y, risk, delta=None)
    X, y = make_lists(300, never=0)
    first = np.sort([(s > s[t].max()).sum() + 1 for s, t in zip(X, y, strict=True) if t.any()])
    expected = first[int(np.ceil(0.95 * (len(first) + 1))) - 1]
    fitted = fit(X, y, HitRate(0.95), TopK(), delta=None)
    assert fitted.best_lambda_ == {"k": expected}
    assert type(fitted.best_lambda_["k"]) is type(fitted.certificate_.setting["k"]) is int
    for k in (np.int64(expected), float(expected)):
        assert type(fitted.choose({"k": k}).best_lambda_["k"]) is int
    assert fitted.choose({"k": np.inf}).predict(X)[0].all()


@pytest.mark.parametrize(("risk", "rule"), PAIRS)
@pytest.mark.parametrize("separate", [False, True])
def test_segments(risk, rule, separate):
    X, y = make_lists(600)
    params = {"topic": np.arange(600) % 2}
    fitted = fit(X, y, PerGroup(risk, "topic", separate=separate), rule, params)
    assert fitted.certified_
    masks = fitted.predict(X, **params)
    for claim, start in zip(fitted.certificate_.claims, (0, 1), strict=True):
        pairs = zip(masks[start::2], y[start::2], strict=True)
        found = [METRICS[type(risk)](t[mask].tolist(), t.sum()) for mask, t in pairs]
        assert claim.estimate == pytest.approx(np.mean([f for f in found if f is not None]))
    certificate = Certificate.from_json(fitted.certificate_.to_json())
    assert_same_masks(certificate.predict(X, groups=params["topic"] if separate else None), masks)


@pytest.mark.parametrize(("risk", "rule"), PAIRS)
def test_partial_fit(risk, rule):
    X, y = make_lists(450)
    fitted = LTTCalibrator("precomputed", risk, rule=rule, lambda_grid=[1, 2, 3])
    fitted.partial_fit(X[:200], y[:200]).partial_fit(X[200:201], y[200:201])
    fitted = pickle.loads(pickle.dumps(fitted)).partial_fit(X[201:], y[201:])
    at_once = fit(X, y, risk, rule, lambda_grid=[1, 2, 3])
    assert fitted.certified_
    is_last = fitted.results_["look"] == 2
    assert_allclose(column(fitted, "estimate")[is_last], column(at_once, "estimate"))
    with pytest.raises(ValueError, match="repeats rows"):
        fitted.partial_fit(X[:200], y[:200])


@pytest.mark.parametrize(("risk", "rule"), PAIRS)
@pytest.mark.parametrize("logged", [False, True])
@pytest.mark.parametrize("from_json", [False, True])
def test_monitor(risk, rule, logged, from_json):
    fitted = fit(*make_lists(400), risk, rule)
    certificate = Certificate.from_json(fitted.certificate_.to_json())
    monitor = RiskMonitor(certificate if from_json else fitted)

    def update(X, y):
        return monitor.update(X, y, decisions=fitted.predict(X) if logged else None)

    assert not update(*make_lists(400, seed=1)).alarm
    X, y = make_lists(400, seed=2)
    assert update(X, [~each for each in y]).alarm


def test_the_active_calibrator_refuses_lists():
    X, y = make_lists(200)
    active = ActiveCalibrator("precomputed", NoFalseItems(0.8), budget=100, rule=LabelSet())
    with pytest.raises(ValueError, match="need an LTTCalibrator"):
        active.fit(X, oracle=lambda rows: [y[row] for row in rows])


def test_a_failed_fit_keeps_nothing():
    with pytest.warns(NotCertifiedWarning):
        masks = fit(*make_lists(5), NoFalseItems(0.99)).predict([[9.0, 1.0], []])
    assert [mask.tolist() for mask in masks] == [[False, False], []]


def make_masks(n_rows, side, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.random((n_rows, side, side)) < 0.2
    return (3 * y + rng.normal(size=y.shape)).astype(np.float32), y


def peak_memory(function, *arguments):
    tracemalloc.start()
    try:
        function(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("risk", [Recall(0.8), FalseDiscoveryRate(0.2), NoFalseItems(0.3)])
@pytest.mark.parametrize("is_flat", [False, True])
def test_partial_fit_on_merged_masks_gives_the_result_of_whole_ones(risk, is_flat):
    X, y = make_masks(90, 20)
    if is_flat:
        X, y = X.reshape(90, -1), y.reshape(90, -1)
    grid = [-np.inf, *X[0].ravel()[:20].tolist(), 4.0, np.inf]
    merged, whole = (
        LTTCalibrator("precomputed", risk, lambda_grid=grid, batch_size=size, random_state=0)
        for size in (7, None)
    )
    for each in (merged, whole):
        for rows in (slice(40), slice(40, 60), slice(60, 90)):
            each.partial_fit(X[rows], y[rows], groups=np.arange(90)[rows])
    assert merged.certified_
    assert_same_results(merged, whole)
    assert_array_equal(merged.predict(X), whole.predict(X), strict=True)
    assert len(pickle.dumps(merged)) < len(pickle.dumps(whole)) / 2


@pytest.mark.parametrize(("risk", "n_tested"), [(Recall(0.8), 120), (Precision(0.8), 108)])
def test_partial_fit_keeps_little_of_each_mask(risk, n_tested):
    X, y = make_masks(120, 128)
    fitted = LTTCalibrator("precomputed", risk, batch_size=4).partial_fit(X[:80], y[:80])
    fitted = pickle.loads(pickle.dumps(fitted))
    assert peak_memory(fitted.partial_fit, X[80:], y[80:]) < X.nbytes / 2
    assert len(pickle.dumps(fitted)) < X.nbytes / 5
    assert fitted.certified_
    # Precision is not monotone, so the 8 rows that placed the grid are never tested.
    assert fitted.certificate_.method["n_tested"] == n_tested
    with pytest.raises(ValueError, match="repeats rows"):
        fitted.partial_fit(X[:80], y[:80])


def test_fit_holds_a_few_masks_at_a_time():
    X, y = make_masks(400, 128)
    fitted = LTTCalibrator("precomputed", Recall(0.8), batch_size=4)
    assert peak_memory(fitted.fit, X, y) < X.nbytes / 2


def test_memory_follows_the_number_of_items():
    rng = np.random.default_rng(0)
    ends = np.append(10**5, rng.integers(0, 200, 20_000)).cumsum()
    labels = rng.random(ends[-1]) < 0.1
    scores = 3 * labels + rng.normal(size=len(labels))
    X, y = np.split(scores, ends[:-1]), np.split(labels, ends[:-1])
    assert peak_memory(fit, X, y, NoFalseItems(0.9)) < 3 * scores.nbytes


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("problem", PROBLEMS)
def test_least_favourable_problems(problem, way):
    assert share_of(list_is_false, 80, problem=problem, way=way) <= allowance(80)


@pytest.mark.slow
@pytest.mark.parametrize("problem", PROBLEMS)
def test_the_problems_are_hard_enough_to_break_a_choice_without_a_test(problem):
    assert share_of(list_is_false, 100, problem=problem, way="no test") > allowance(100)


@pytest.mark.parametrize(
    ("risk", "rule"), [(NoFalseItems(0.9), None), (HitRate(0.9), None), (Recall(0.9), TopK())]
)
def test_a_row_for_each_item_is_refused_where_rows_must_be_lists(risk, rule):
    scores = np.random.default_rng(0).random(500)
    calibrator = LTTCalibrator("precomputed", risk, rule=rule)
    grades, groups = np.digitize(scores, [0.3, 0.6]), {"groups": np.arange(500) // 5}
    for X, y, params in [
        (scores, scores > 0.3, {}),
        (np.c_[1 - scores, scores], scores > 0.3, {}),
        (scores[:, None].tolist(), scores > 0.3, groups),
        (np.eye(3)[grades], grades, groups),
    ]:
        with pytest.raises(ValueError, match="each of these rows is one item"):
            calibrator.fit(X, y, **params)


@pytest.mark.parametrize("risk", [HitRate(0.9), Coverage(0.9)])
def test_two_candidates_for_each_query_may_be_ranked(risk):
    y = np.arange(500) % 2
    scores = np.random.default_rng(0).normal(size=(500, 2)) + 3 * np.eye(2)[y]
    assert fit(scores, y, risk, TopK()).best_lambda_ == {"k": 1}


def test_sets_of_ids_as_labels_name_the_fix():
    with pytest.raises(ValueError, match="0 or 1 for each of its scores"):
        fit([[0.9, 0.1], [0.2, 0.8, 0.3]] * 50, [{0}, {1, 2}] * 50, HitRate(0.9), None)


def test_separate_segments_say_how_many_rows_keep_something():
    X, y = make_lists(1500)
    segment = np.arange(1500) % 3
    risk = PerGroup(NoFalseItems(0.8), by="segment", separate=True)
    fitted = LTTCalibrator("precomputed", risk, random_state=0).fit(X, y, segment=segment)
    keeps = np.array([mask.any() for mask in fitted.predict(X, segment=segment)])
    shares = np.array([keeps[segment == k].mean() for k in range(3)])
    for k in (shares.argmin(), shares.argmax()):
        note = f"In segment {k}: An empty set has no false label; {shares[k]:.1%} of the sets"
        assert note in fitted.summary()


def overconfident_masks():
    rng = np.random.default_rng(0)
    masks = rng.random((300, 16, 16)) < 0.05
    return np.where(masks, rng.normal(2, 8, masks.shape), rng.normal(-20, 3, masks.shape)), masks


def test_probabilities_that_pile_up_at_zero_get_thresholds_among_them():
    logits, masks = overconfident_masks()
    network = FunctionClassifier(
        lambda X: SimpleNamespace(logits=X), multilabel=True, output="logits"
    )
    fitted = LTTCalibrator(network, FalseNegativeRate(0.05)).fit(logits, masks)
    assert fitted.certified_ and fitted.predict(logits).mean() < 0.06


def test_a_function_that_returns_nothing_is_named():
    network = FunctionClassifier(lambda X: None, multilabel=True)
    with pytest.raises(TypeError, match="func's outputs must hold a list or an array"):
        LTTCalibrator(network, FalseNegativeRate(0.05)).fit(*overconfident_masks())
