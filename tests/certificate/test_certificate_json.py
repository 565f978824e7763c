"""A certificate's JSON survives other readers, and carries the user's metadata."""

import datetime
import json
import pickle
import shutil
import subprocess
import uuid
from dataclasses import replace
from decimal import Decimal
from html import escape

import numpy as np
import pandas as pd
import pytest

from ltt_sklearn import Certificate, LTTCalibrator, risks
from tests.helpers import calibrated_scores, label_scores

SCORES, Y = calibrated_scores(3000)
SIDE = np.arange(3000) % 2
SEGMENTS = {
    "9007199254740993": [2**53 + 1, 2**53 + 2],
    "-9007199254740993": [-(2**53) - 1, 7],
    "00000000-0000-0000-0000-000000000001": [uuid.UUID(int=1), uuid.UUID(int=2)],
    "1.50": [Decimal("1.50"), Decimal("2.50")],
    "(0, 10]": [pd.Interval(0, 10), pd.Interval(10, 20)],
    1.2345678901234567e19: [1.2345678901234567e19, 1e300],
}


def through_doubles(text):
    return json.dumps(json.loads(text, parse_int=lambda digits: int(float(digits))))


def through_javascript(text):
    if not shutil.which("node"):
        pytest.skip("Node.js is not installed.")
    code = "console.log(JSON.stringify(JSON.parse(require('fs').readFileSync(0, 'utf8'))))"
    return subprocess.check_output(["node", "-e", code], input=text.encode())


def by_segment(segment, y=Y):
    risk = risks.PerGroup(risks.Precision(0.8), by="segment", separate=True)
    return LTTCalibrator("precomputed", risk, random_state=0).fit(SCORES, y, segment=segment)


@pytest.mark.parametrize("rewrite", [through_doubles, through_javascript])
@pytest.mark.parametrize("written", SEGMENTS)
def test_it_survives_a_reader_of_doubles(written, rewrite):
    segment = np.array(SEGMENTS[written])[SIDE]
    fitted = by_segment(segment, Y.astype(np.int64) + 2**60)
    certificate = fitted.certificate_.with_metadata(run=2**64 + 1, name=str(2**64 + 1))
    text = certificate.to_json()
    assert json.loads(text)["groups"][0]["group"] == written
    loaded = Certificate.from_json(rewrite(text))
    assert loaded == certificate
    expected = fitted.predict(SCORES, segment=segment)
    assert loaded.predict(SCORES, groups=segment).tolist() == expected.tolist()


def test_segments_that_an_earlier_release_wrote_as_their_repr_still_match():
    labels = [uuid.UUID(int=1), uuid.UUID(int=2)]
    segment = np.array(labels)[SIDE]
    fitted = by_segment(segment)
    pairs = zip(fitted.certificate_.groups, labels, strict=True)
    old = replace(fitted.certificate_, groups=[{**g, "group": repr(label)} for g, label in pairs])
    assert (old.predict(SCORES, groups=segment) == fitted.predict(SCORES, segment=segment)).all()
    with pytest.raises(ValueError, match="an earlier release wrote its segments"):
        old.to_sql("score", groups="segment")


@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame])
def test_the_pixels_of_a_mask_are_not_listed(container):
    scores, y = label_scores(100, n_labels=4096)
    fitted = LTTCalibrator("precomputed", risks.Recall(0.5), lambda_grid=[0.1, 0.3])
    certificate = fitted.fit(container(scores), y).certificate_
    assert len(certificate.to_json()) < 5000 and len(certificate.to_html()) < 5000
    loaded = Certificate.from_json(through_doubles(certificate.to_json()))
    assert loaded == certificate
    assert (loaded.predict(container(scores)) == fitted.predict(container(scores))).all()


def test_metadata_is_added_to_a_copy():
    original = by_segment(SIDE).certificate_
    first = original.with_metadata(model="v6", day=datetime.date(2026, 11, 30))
    second = first.with_metadata(model="v7", self=np.int64(3))
    assert original.metadata == {} and first.metadata["model"] == "v6"
    assert second.metadata == {"model": "v7", "day": "2026-11-30", "self": 3}
    assert replace(second, metadata={}) == original
    assert Certificate.from_json(second.to_json()) == pickle.loads(pickle.dumps(second)) == second
    with pytest.raises(ValueError, match="edited"):
        Certificate.from_json(second.to_json().replace('"v7"', '"v8"'))


def test_metadata_stays_text_in_the_html():
    key, value = "<b>model</b>", "</td><script>alert('v7')</script> & more"
    certificate = by_segment(SIDE).certificate_.with_metadata(**{key: value})
    for page in (certificate.to_html(), certificate._repr_html_()):
        assert f"<td>{escape(key)}</td><td>{escape(value)}</td>" in page
        assert "<script" not in page
