import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from ltt_sklearn.exceptions import NotCertifiedWarning
from ltt_sklearn.procedures import Holm
from ltt_sklearn.risks import Coverage, PerGroup, Precision, Recall, SelectionCost, make_risk
from tests.helpers import binary_table, calibrate, calibrated_scores, class_scores, label_scores

SCORES, LABELS = calibrated_scores()
X, Y = binary_table()
FRAME = pd.DataFrame({"x": X[:, 0], "town": np.where(X[:, 1] > 0, "N", "S"), "fee": X[:, 2] % 1})
MODEL = make_pipeline(make_column_transformer(("passthrough", ["x"])), LogisticRegression())
MODEL.fit(FRAME, Y)


def test_a_loss_sees_the_users_own_labels():
    risk = make_risk(
        lambda y, decision: y == "ok",
        0.1,
        binary=True,
        where=lambda y, decision: decision == "fraud",
    )
    words, options = np.array(["ok", "fraud"])[LABELS], {"pos_label": "fraud", "procedure": Holm()}
    own, built_in = (calibrate(SCORES, words, each, **options) for each in (risk, Precision(0.9)))
    assert own.certified_
    assert own.best_lambda_ == built_in.best_lambda_
    assert np.array_equal(own.results_["p_value"], built_in.results_["p_value"][::-1])


def test_metadata_may_be_a_column_an_argument_or_read_from_x():
    def p_values(risk, **metadata):
        return calibrate(FRAME, Y, risk, metadata, estimator=MODEL).results_["p_value"]

    expected = p_values(SelectionCost(0.1, "fee", max_loss=1))
    assert expected.min() < 0.01
    assert np.array_equal(p_values(SelectionCost(0.1, lambda X: X["fee"], max_loss=1)), expected)
    assert np.array_equal(p_values(SelectionCost(0.1, "due", max_loss=1), due=FRAME.fee), expected)
    own = make_risk(lambda y, d, X: X["fee"] * (1 - y), 0.1, where=lambda y, d, X: d, needs="X")
    assert np.array_equal(np.sort(p_values(own)), np.sort(expected))


@pytest.mark.parametrize(
    ("risk", "message"),
    [
        (
            make_risk(lambda y, d: 2.0 * (y != d), 0.1),
            r"within its bounds \[0, 1\].* never clipped",
        ),
        (make_risk(lambda y, d: y - d, 0.1), "such as -1"),
        (make_risk(lambda y, d: np.where(d, np.nan, 0), 0.1), "such as nan"),
        (make_risk(lambda y, d: 0.5 * d, 0.1, binary=True), "0 or 1"),
        (make_risk(lambda y, d: np.mean(y != d), 0.1), "one value for each"),
        (make_risk(lambda y, d: (y < d) * d.mean(), 0.1), "that row alone"),
        (make_risk(np.not_equal, 0.1, where=lambda y, d: ~d), "boolean mask"),
        (make_risk(np.not_equal, 0.1, bounds=(1, 0)), "low < high"),
        (make_risk(np.not_equal, 3), "between 0 and 1"),
        (make_risk(np.not_equal, 0.1, needs=["amount"]), "amount=..."),
        (SelectionCost(0.1, lambda X: X), "max_loss"),
        (SelectionCost(0.1, lambda X: 3 * X, max_loss=1), "never clipped"),
        (SelectionCost(0.1, 3, max_loss=1), "exceeds max_loss"),
        (PerGroup(Recall(), by=LABELS), r"fit\(X, y, segment=array\)"),
        (PerGroup(Recall(), by=lambda X: X[:5]), "one segment a row"),
        (PerGroup(Recall(), by=lambda X: np.where(X > 0.5, None, "a")), "missing"),
        (PerGroup(PerGroup(Recall(), "y"), "y"), "another PerGroup"),
        (PerGroup("recall", "y"), "RiskFunction"),
    ],
)
def test_bad_risks_are_refused(risk, message):
    with pytest.raises((ValueError, TypeError), match=message):
        calibrate(SCORES, LABELS, risk)


def test_make_risk_needs_a_function():
    with pytest.raises(TypeError, match="functions"):
        make_risk("roc_auc", 0.1)


@pytest.mark.parametrize("by", ["town", 1, lambda X: X[["town"]]])
def test_the_binding_group_sets_the_threshold(by):
    fitted = calibrate(
        FRAME, Y, PerGroup(Recall(0.8), by), estimator=MODEL, objective="specificity"
    )
    alone = [
        calibrate(FRAME[rows], Y[rows], Recall(0.8), estimator=MODEL).certified_lambdas_[-1][
            "threshold"
        ]
        for rows in (FRAME.town == "N", FRAME.town == "S")
    ]
    assert fitted.best_lambda_["threshold"] == min(alone)
    assert "'S' is at least 0.8" in fitted.summary()
    with pytest.warns(NotCertifiedWarning, match=r"\['W'\] were not among"):
        fitted.predict(FRAME.assign(town="W"))


def test_groups_from_a_sparse_column():
    data = sparse.csr_matrix(np.column_stack([X[:, 0], X[:, 1] > 0]))
    fitted = calibrate(data, Y, PerGroup(Recall(), 1), estimator=LogisticRegression().fit(data, Y))
    assert fitted.results_["recall[1.0]_count"][0] == Y[X[:, 1] > 0].sum()


def test_a_group_too_small_is_named():
    group = np.where(np.arange(1000) < 12, "Andorra", "Spain")
    fitted = calibrate(SCORES, LABELS, PerGroup(Recall(0.9), "country"), {"country": group})
    assert not fitted.certified_
    assert "Too small" in fitted.summary()
    assert "'Andorra' has" in fitted.summary()


def test_a_class_with_no_rows_cannot_be_certified():
    scores, y = class_scores()
    fitted = calibrate(scores[y != 2], y[y != 2], PerGroup(Coverage(), "y"))
    assert not fitted.certified_
    assert "class 2 has 0" in fitted.summary()
    with pytest.raises(ValueError, match="one class a row"):
        calibrate(*label_scores(), PerGroup(Recall(), "y"))


def test_too_many_groups_are_refused():
    with pytest.raises(ValueError, match="limit is 5,000"):
        calibrate(*calibrated_scores(6000), PerGroup(Recall(), lambda X: X))
