"""A certificate's SQL decides as its estimator does, in SQLite and in DuckDB."""

import datetime
import sqlite3
import uuid
from contextlib import closing
from dataclasses import replace

import duckdb
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, RidgeClassifier

from ltt_sklearn import Certificate, FunctionClassifier, LTTCalibrator, risks, rules
from ltt_sklearn.exceptions import NotCertifiedError, NotCertifiedWarning

N = 3000
RNG = np.random.default_rng(0)
SCORES = RNG.beta(0.4, 0.4, N)
Y = (RNG.random(N) < SCORES).astype(int)
SIDE = RNG.integers(2, size=N)
X = np.log(SCORES / (1 - SCORES))[:, None]
PRECISION = risks.Precision(0.8)
BOTH = [PRECISION, risks.NegativePredictiveValue(0.8)]
BAND = {"rule": rules.AbstentionBand(), "lambda_grid": {"low": [0.1, 0.3], "high": [0.7, 0.9]}}
TYPES = {bool: "BOOLEAN", int: "BIGINT", float: "DOUBLE", datetime.date: "DATE", uuid.UUID: "UUID"}


@pytest.fixture(params=["sqlite3", "duckdb"])
def run(request):
    """Return a function that evaluates an expression on a table of the given columns."""
    module = sqlite3 if request.param == "sqlite3" else duckdb

    def evaluate(expression, columns, score_type="DOUBLE"):
        columns = {name: np.asarray(values).tolist() for name, values in columns.items()}
        types = [score_type, *(TYPES.get(type(v[0]), "TEXT") for v in list(columns.values())[1:])]
        names = ['"' + name.replace('"', '""') + '"' for name in columns]
        rows = list(zip(*columns.values(), strict=True))
        cells = [str(v) if type(v) in (datetime.date, uuid.UUID) else v for r in rows for v in r]
        marks = ", ".join([f"({', '.join('?' * len(names))})"] * len(rows))
        with closing(module.connect(":memory:")) as database:
            database.execute(f"CREATE TABLE t ({', '.join(map('{} {}'.format, names, types))})")
            database.execute(f"INSERT INTO t VALUES {marks}", cells)
            query = f"SELECT {expression} FROM t ORDER BY rowid"
            return [value for (value,) in database.execute(query).fetchall()]

    evaluate.module = module
    return evaluate


def sql(fitted, *args, **kwargs):
    return Certificate.from_json(fitted.certificate_.to_json()).to_sql(*args, **kwargs)


def around(thresholds):
    """Return each threshold, and the doubles next to it."""
    values = np.array(list(thresholds), float)
    return np.concatenate([values, np.nextafter(values, -np.inf), np.nextafter(values, np.inf)])


def flagger(risk=PRECISION, y=Y, metadata=None, **settings):
    unfitted = LTTCalibrator("precomputed", risk, random_state=0, **settings)
    return unfitted.fit(SCORES, y, **(metadata or {}))


def by_segment(risk=PRECISION, y=Y, **metadata):
    return flagger(risks.PerGroup(risk, by=list(metadata), separate=True), y, metadata)


@pytest.mark.parametrize("band", [False, True])
@pytest.mark.parametrize("pos_label", ["fraud", "ok"])
@pytest.mark.parametrize("kind", [LogisticRegression, RidgeClassifier])
def test_probabilities_and_margins_of_either_class(run, kind, pos_label, band):
    y = np.array(["ok", "fraud"])[Y]
    model = kind().fit(X[:500], y[:500])
    risk = [risks.Precision(0.9), risks.NegativePredictiveValue(0.9)] if band else PRECISION
    rule = rules.AbstentionBand() if band else rules.Threshold()
    fitted = LTTCalibrator(model, risk, rule=rule, pos_label=pos_label, random_state=0)
    fitted.fit(X[500:], y[500:])
    if kind is RidgeClassifier:
        outputs = model.decision_function(X[:300])
    else:
        outputs = model.predict_proba(X[:300])[:, list(model.classes_).index(pos_label)]
    expected = fitted.predict(X[:300]).tolist()
    assert len(set(expected)) == 2 + band
    assert run(sql(fitted, "s"), {"s": outputs}) == expected


@pytest.mark.parametrize(
    "threshold",
    [0.0, 0.1, -1 / 3, 1e22, 5e-324, *10 ** np.random.default_rng(0).uniform(-307, -285, 8)],
)
def test_the_threshold_is_exact(run, threshold):
    certificate = replace(flagger().certificate_, setting={"threshold": threshold})
    assert run(certificate.to_sql("s"), {"s": around([threshold])}) == [1, 0, 1]


def test_a_column_of_float32_is_compared_as_float64(run):
    certificate = replace(flagger().certificate_, setting={"threshold": 0.7})
    scores = np.float32([0.7, 0.71])  # The first is just below 0.7.
    assert run(certificate.to_sql("s"), {"s": scores}, "FLOAT") == [0, 1]


@pytest.mark.parametrize(
    ("low", "high"), [(0.3, 0.7), (-np.inf, np.inf), (np.inf, np.inf), (-np.inf, -np.inf)]
)
def test_the_ends_of_a_band(run, low, high):
    certificate = replace(flagger(BOTH, **BAND).certificate_, setting={"low": low, "high": high})
    scores = [*around([0.3, 0.7]), -np.inf, -1e308, 1e308]
    assert run(certificate.to_sql("s"), {"s": scores}) == certificate.predict(scores).tolist()


@pytest.mark.parametrize(
    ("classes", "abstain_label", "expected"),
    [
        ([False, True], -1, [0, -1, 1]),
        ([0, 1], 0.5, [0, 0.5, 1]),
        ([0, 1], np.nan, [0, None, 1]),
        ([0, 1], "review", ["0", "review", "1"]),
        (["a", "b"], -1, ["a", "-1", "b"]),
        ([2**60, 2**60 + 1], "auto", [2**60, -1, 2**60 + 1]),
    ],
)
def test_labels_have_one_type(run, classes, abstain_label, expected):
    fitted = flagger(BOTH, np.array(classes)[Y], abstain_label=abstain_label, **BAND)
    assert run(sql(fitted, "s"), {"s": [0.01, 0.5, 0.99]}) == expected


@pytest.mark.parametrize("sign", [1, -1])
def test_a_score_that_predict_refuses_gives_null(run, sign):
    certificate = replace(flagger().certificate_, score_sign=sign)
    scores = [None, np.nan, np.inf, sign * np.inf, sign * 0.99]
    assert run(certificate.to_sql("s"), {"s": scores}) == [None, None, None, None, 1]


@pytest.mark.parametrize(
    "labels",
    [
        ["north", "south"],
        [False, True],
        [0.1, 0.2],
        [2**53, 2**53 + 1],
        [datetime.date(2026, 1, 1), datetime.date(2026, 1, 2)],
        [uuid.UUID(int=1), uuid.UUID(int=2)],
    ],
    ids=lambda labels: type(labels[0]).__name__,
)
@pytest.mark.parametrize("crossed", [False, True])
def test_segments(run, labels, crossed):
    metadata = {"a": np.array(labels)[SIDE]}
    if crossed:
        metadata["b"] = np.arange(N) % 2
    fitted = by_segment(**metadata)
    thresholds = {each["setting"]["threshold"] for each in fitted.certificate_.groups}
    assert len(thresholds) > 1
    scores = np.repeat(around(thresholds), 20)
    new = {name: values[: len(scores)] for name, values in metadata.items()}
    found = run(sql(fitted, "s", groups=list(new)), {"s": scores, **new})
    assert found == fitted.predict(scores, **new).tolist()


@pytest.mark.parametrize(
    ("risk", "fallback"),
    [(risks.Recall(0.8), 1), (risks.FalsePositiveRate(0.2), 0), (risks.Accuracy(0.7), None)],
)
def test_a_segment_that_is_not_certified_gets_the_fallback_or_null(run, risk, fallback):
    region = np.where(np.arange(N) < 4, "tiny", "large")
    with pytest.warns(NotCertifiedWarning):
        grouped = risks.PerGroup(risk, by="region", separate=True)
        fitted = flagger(grouped, metadata={"region": region}, rule=rules.Threshold())
    with pytest.warns(NotCertifiedWarning, match="'tiny'"):
        expression = sql(fitted, "s", groups="region")
    table = {"s": [0.999, 0.5, 0.5, 0.5], "region": ["large", "tiny", "new", None]}
    assert run(expression, table) == [1, fallback, fallback, None]


def test_quotes_and_sql_stay_text(run):
    classes = np.array(["it's ok\\", "x'; DROP TABLE t; --"])
    region = np.array(["' OR 1=1 --", 'Côte d\'Or "?" %s\n/*'])[SIDE]
    fitted = by_segment(y=classes[Y], region=region)
    table = {'s" FROM t; --': SCORES[:100], 'it\'s "select"': region[:100]}
    expected = fitted.predict(SCORES[:100], region=region[:100]).tolist()
    assert run(sql(fitted, *table), table) == expected


@pytest.mark.parametrize("names", [("scroe", "region"), ("score", "regoin")])
def test_a_misspelt_column_decides_nothing(run, names):
    """SQLite reads an unknown name in double quotes as text."""
    expression, table = sql(by_segment(region=SIDE), *names), {"score": [0.9], "region": [1]}
    try:
        assert run(expression, table) == [None]
    except run.module.Error as error:
        assert "scroe" in str(error) or "regoin" in str(error)


def test_other_certificates_are_refused_with_the_reason():
    three = np.column_stack([1 - SCORES, SCORES, np.zeros(N)])
    logits = FunctionClassifier(np.ravel, classes=[0, 1], output="logits")
    labels = FunctionClassifier(lambda X: X[:, 0] > 0, classes=[False, True], output="labels")
    for fitted, reason in [
        (flagger(risks.Coverage(0.9)), "its rule is PredictionSet"),
        (flagger(BOTH, abstain_label=None, **BAND), "Set an abstain_label"),
        (LTTCalibrator("precomputed", PRECISION, pos_label=1).fit(three, Y), "best other class"),
        (LTTCalibrator(logits, PRECISION).fit(X, Y), "softmax of the logits"),
        (LTTCalibrator(labels, risks.Precision(0.7)).fit(X, Y == 1), "labels and no score"),
        (flagger(y=np.array(["a\0b", "c"])[Y], pos_label="c"), "NUL character"),
    ]:
        with pytest.raises(ValueError, match=reason):
            sql(fitted, "s")
    with pytest.warns(NotCertifiedWarning):
        failed = flagger(risks.Precision(0.99999))
    with pytest.raises(NotCertifiedError, match="Nothing was certified"):
        sql(failed, "s")


def test_the_arguments_must_match_the_segments():
    with pytest.raises(ValueError, match="Leave groups=None"):
        sql(flagger(), "s", groups="region")
    with pytest.raises(ValueError, match="Pass its column's name"):
        sql(by_segment(region=SIDE), "s")
    with pytest.raises(ValueError, match=r"each a and b\. Pass a list of 2"):
        sql(by_segment(a=SIDE, b=np.arange(N) % 2), "s", groups="a")
    with pytest.raises(TypeError, match="names of columns"):
        sql(by_segment(region=SIDE), "s", groups=pd.Series(SIDE))


def test_dates_match_a_table_that_pandas_wrote():
    table = pd.DataFrame({"score": SCORES, "month": pd.to_datetime(["2026-01", "2026-02"])[SIDE]})
    risk = risks.PerGroup(PRECISION, by="month", separate=True)
    fitted = LTTCalibrator("precomputed", risk).fit(SCORES, Y, month=table["month"])
    with closing(sqlite3.connect(":memory:")) as database:
        table.to_sql("t", database)
        query = f"SELECT {fitted.certificate_.to_sql('score', groups='month')} FROM t"
        flags = [flag for (flag,) in database.execute(query)]
    assert any(flags) and flags == fitted.predict(SCORES, month=table["month"]).tolist()
