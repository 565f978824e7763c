"""What users saved with any release opens whole, and makes the same decisions."""

import json
import pickle
import pickletools

import numpy as np
import pytest
from sklearn.base import clone

from ltt_sklearn import _packaging
from tests.save_fixtures import SAVED, cases

FILES = sorted(SAVED.glob("*/*.pickle"))
each_file = pytest.mark.parametrize("path", FILES, ids=lambda p: f"{p.parent.name}-{p.stem}")


@each_file
def test_it_opens_and_decides_as_it_did(path):
    fitted = pickle.loads(path.read_bytes())
    record = json.loads(path.with_suffix(".json").read_text())
    result = getattr(fitted, record["method"])(np.array(record["rows"]))
    assert result.tolist() == record["result"]
    assert len(np.unique(result)) > 1
    if path.stem == "stream":
        assert repr(fitted) == record["text"]
    else:
        assert fitted.summary() == record["text"]
        assert repr(clone(fitted)) == repr(fitted)


def test_the_state_of_a_new_fit_is_that_of_the_current_format():
    """A failure here calls for a new FORMAT_VERSION, with a migration and new fixtures."""
    for name, fitted, *_ in cases():
        path = SAVED / f"format_{_packaging.FORMAT_VERSION}" / f"{name}.pickle"
        assert vars(pickle.loads(path.read_bytes())).keys() == vars(fitted).keys()


def test_a_new_pickle_holds_only_public_names_and_arrays():
    saved = pickle.dumps([fitted for _, fitted, *_ in cases()], protocol=3)
    found = {arg for op, arg, _ in pickletools.genops(saved) if op.name == "GLOBAL"}
    assert "ltt_sklearn LTTCalibrator" in found
    ours = {name.split()[0] for name in found if not name.startswith(("numpy", "builtins"))}
    assert all(name.startswith("ltt_sklearn") and "._" not in name for name in ours), ours


@each_file
def test_an_older_release_refuses_it(path, monkeypatch):
    monkeypatch.setattr(_packaging, "FORMAT_VERSION", 0)
    with pytest.raises(ValueError, match="Upgrade ltt_sklearn"):
        pickle.loads(path.read_bytes())
