"""Estimators, streams and monitors survive skops, with only public types to trust."""

import importlib
import pickle
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import skops.io

from ltt_sklearn import LTTCalibrator, risks
from ltt_sklearn.monitoring import RiskMonitor
from tests.helpers import calibrated_scores
from tests.save_fixtures import observe
from tests.saved_cases import cases, draw_tables

TIMES = pd.to_datetime(["2026-01-01 03:00", "2026-01-02 03:00"])
SEGMENTS = {
    "booleans": [False, True],
    "large integers": [2**53, 2**53 + 1],
    "floats": [0.5, 1.0],
    "UUIDs": [uuid.UUID(int=1), uuid.UUID(int=2)],
}
OBJECTS = {
    "decimals": [Decimal("1.5"), Decimal("2.5")],
    "intervals": [pd.Interval(0, 1), pd.Interval(1, 2)],
    "dates": TIMES.normalize(),
    "times with a zone": TIMES.tz_localize("UTC"),
}
if not skops.__version__.startswith("0.11."):  # That release cannot save these types at all.
    SEGMENTS |= OBJECTS


def through_skops(saved):
    data = skops.io.dumps(saved)
    types = skops.io.get_untrusted_types(data=data)
    for name in types:
        module, _, member = name.rpartition(".")
        if name.startswith("ltt_sklearn"):
            assert "._" not in name
            assert member in importlib.import_module(module).__all__
    return skops.io.loads(data, trusted=types)


def test_every_saved_object_behaves_as_it_did():
    tables = draw_tables()
    for name, data, saved, _ in list(cases(tables)):
        if name == "exceptions":
            continue
        loaded, twin = through_skops(saved), pickle.loads(pickle.dumps(saved))
        table = tables.get(data)
        assert repr(observe(loaded, table)) == repr(observe(twin, table)), name


@pytest.mark.parametrize(
    ("kind", "by"), [("booleans", ["a"]), *((kind, ["a", "b"]) for kind in SEGMENTS)], ids=str
)
def test_segments_keep_their_own_settings(kind, by):
    scores, y = calibrated_scores(800)
    position = np.arange(800)
    columns = {"a": pd.Series(SEGMENTS[kind]).take(position % 2).array, "b": position % 4 < 2}
    old, new = ({key: columns[key][rows] for key in by} for rows in np.split(position, 2))
    risk = risks.PerGroup(risks.Recall(0.6), by=by, separate=True)
    fitted = LTTCalibrator("precomputed", risk, lambda_grid=np.linspace(0, 1, 21), random_state=0)
    fitted.partial_fit(scores[:400], y[:400], **old)
    assert len({each["setting"]["threshold"] for each in fitted.certificate_.groups}) > 1

    loaded = through_skops(fitted)
    assert loaded.certificate_ == fitted.certificate_
    assert (loaded.predict(scores[400:], **new) == fitted.predict(scores[400:], **new)).all()

    monitor = RiskMonitor(fitted)
    monitors = [through_skops(monitor), monitor]
    for each in monitors:
        each.update(scores[400:], y[400:], **new)
    assert monitors[0].summary() == monitors[1].summary()

    for each in (loaded, fitted):
        each.partial_fit(scores[400:], y[400:], **new)
    assert loaded.certificate_ == fitted.certificate_
