"""A certificate is frozen plain data, with strict JSON, a safe page and a stable digest."""

import dataclasses
import hashlib
import json
import pickle
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from sklearn.naive_bayes import GaussianNB

from ltt_sklearn import Certificate, IICOSSelector, LTTCalibrator
from ltt_sklearn.risks import FalseDiscoveryRate, PerGroup, Precision, Recall
from ltt_sklearn.rules import FunctionRule, Threshold
from tests.helpers import binary_table, calibrate, calibrated_scores, label_scores

SCORES, Y = calibrated_scores()
CALLS = []


@pytest.fixture(scope="module")
def certificate():
    return calibrate(SCORES, Y, Precision(0.85)).certificate_


def above(scores, cut):
    CALLS.append(cut)
    return scores >= cut


def refuse(constant):
    raise AssertionError(f"{constant} is not JSON")


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_the_json_is_strict_with_an_infinite_threshold():
    failed = calibrate(SCORES[:20], Y[:20], Precision(0.99)).certificate_
    fields = json.loads(failed.to_json(), parse_constant=refuse)
    assert fields["setting"] == {"threshold": {"number": "inf"}}
    assert not fields["certified"] and fields["diagnosis"]
    assert "Not certified" in Page(failed.to_html()).text


def test_another_program_may_lay_the_json_out_again():
    fitted = calibrate(SCORES - 0.5, Y * 1.0, Precision(0.7), lambda_grid=[-0.0])
    text = fitted.certificate_.to_json()
    fields = json.loads(text, parse_float=lambda x: float(x) if float(x) % 1 else int(float(x)))
    assert Certificate.from_json(json.dumps(fields, sort_keys=True)) == fitted.certificate_
    assert Certificate.from_json(text.encode("utf-8-sig")) == fitted.certificate_
    assert Certificate.from_json("\ufeff" + text) == fitted.certificate_
    assert len({Certificate.from_json(json.dumps(fields)), fitted.certificate_}) == 1


def test_a_change_to_any_field_is_noticed(certificate):
    fields = json.loads(certificate.to_json())
    for name in fields:
        for edited in ({**fields, name: "x"}, {k: v for k, v in fields.items() if k != name}):
            with pytest.raises(ValueError, match=r"damaged or was edited|not a certificate"):
                Certificate.from_json(json.dumps(edited))
    fields["setting"]["threshold"] = np.nextafter(fields["setting"]["threshold"], 0)
    with pytest.raises(ValueError, match="edited"):
        Certificate.from_json(json.dumps(fields))


def test_a_rounded_label_is_noticed():
    text = calibrate(SCORES, Y + 2**60, Precision(0.8)).certificate_.to_json()
    with pytest.raises(ValueError, match="edited"):
        Certificate.from_json(text.replace(str(2**60 + 1), str(2**60)))


def test_truncated_newer_and_foreign_text(certificate, tmp_path):
    text = certificate.to_json()
    for broken in [text[:end] for end in range(0, len(text), 97)] + [b"\x80\x04", "file.json"]:
        with pytest.raises(ValueError, match="not valid JSON"):
            Certificate.from_json(broken)
    for foreign in ("[]", "null", "{}"):
        with pytest.raises(ValueError, match="not a certificate"):
            Certificate.from_json(foreign)
    with pytest.raises(ValueError, match=r"version 99.*Upgrade"):
        Certificate.from_json(json.dumps({**json.loads(text), "format_version": 99}))
    for other in (tmp_path, json.loads(text)):
        with pytest.raises(TypeError, match="text that to_json returned"):
            Certificate.from_json(other)


def test_it_is_frozen(certificate):
    for owner, name in [(certificate, "delta"), (certificate.claims[0], "target")]:
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(owner, name, 0.5)
    for part in (certificate.setting, certificate.method, certificate.method["p_values"]):
        with pytest.raises(TypeError):
            part[0] = 1
    assert hash(pickle.loads(pickle.dumps(certificate))) == hash(certificate)


def test_it_holds_no_model_and_no_rows():
    X, y = binary_table(5000)
    fitted = LTTCalibrator(GaussianNB().fit(X, y), Precision(0.9)).fit(X, y)
    saved = pickle.dumps(fitted.certificate_)
    assert len(saved) < 3000 and b"GaussianNB" not in saved and b"ndarray" not in saved


@pytest.mark.parametrize("target", [0.7, 0.999])
def test_labels_and_groups_stay_text_in_the_page(target):
    labels, groups = np.array(["<b>no", "<i>yes&amp;"]), np.array(["<u>north", "</table><s>"] * 500)
    risk = PerGroup(Recall(target), by="region")
    found = calibrate(SCORES, labels[Y], risk, {"region": groups}).certificate_
    for page in (Page(found.to_html()), Page(found._repr_html_())):
        assert not page.tags & {"i", "b", "u", "s", "script", "link"}
        assert all(text in page.text for text in [*labels, *groups[:2]])


@pytest.mark.parametrize(
    "rule", [FunctionRule(above), type("Threshold", (Threshold,), {"__module__": __name__})()]
)
def test_a_rule_of_the_user_is_named_and_never_run(rule):
    fitted = calibrate(SCORES, Y, Precision(0.8), rule=rule, lambda_grid=[0.7])
    CALLS.clear()
    found = Certificate.from_json(fitted.certificate_.to_json())
    assert found.certified and not found.runnable
    assert type(rule).__name__ in found.summary() and type(rule).__name__ in found.to_html()
    with pytest.raises(ValueError, match="Use the fitted estimator"):
        found.predict(SCORES)
    assert not CALLS


def test_the_digest_follows_the_data_and_not_their_container(certificate):
    def digest(X, y, **options):
        return calibrate(X, y, Precision(0.85), **options).certificate_.data_sha256

    parts = SCORES.astype("<f8").tobytes(), Y.astype("i1").tobytes()
    expected = hashlib.sha256(b"".join(hashlib.sha256(p).digest() for p in parts)).hexdigest()
    assert certificate.data_sha256 == expected
    assert digest(SCORES.tolist(), Y.tolist()) == expected
    assert digest(pd.Series(SCORES), pd.Series(Y, dtype="category")) == expected
    assert digest(SCORES[:, None], Y.astype(bool), batch_size=70) == expected
    assert digest(SCORES, np.r_[1 - Y[0], Y[1:]]) != expected
    assert digest(np.r_[SCORES[:-1], 0.5], Y) != expected


def test_the_digest_of_a_table_ignores_batches_and_memory_order():
    X, y = label_scores()
    versions = [(X, y, None), (X, y, 70), (np.asfortranarray(X), pd.DataFrame(y), 250)]
    found = [calibrate(X, y, Recall(0.8), batch_size=size) for X, y, size in versions]
    assert len({each.certificate_.data_sha256 for each in found}) == 1


@pytest.mark.parametrize("delta", [None, 0.1])
def test_the_certificate_of_a_selector(delta):
    selector = IICOSSelector("precomputed", FalseDiscoveryRate(0.2), delta=delta).fit(SCORES, Y)
    found = Certificate.from_json(selector.certificate_.to_json())
    assert found == selector.certificate_ and found.summary() == selector.summary()
    assert found.guarantee == ("asymptotic" if delta is None else "finite-sample")
    assert (found.certified, found.claims[0].target) == (delta is not None, 0.2)
    assert found.claims[0].statement in Page(found.to_html()).text
    with pytest.raises(ValueError, match="Use the fitted estimator"):
        found.predict(SCORES)
