"""Save the current format's missing fixtures: python -m tests.save_fixtures

Run it with the oldest dependencies, since an older NumPy cannot read a newer one's pickles. It
never replaces a file. To add a case to a released format, run it with that release installed.
"""

import gzip
import hashlib
import json
import pickle
import warnings

import numpy as np

from ltt_sklearn._saving import FORMAT_VERSION
from ltt_sklearn.labeling import ActiveCalibrator
from ltt_sklearn.monitoring import RiskMonitor
from tests.helpers import ROOT
from tests.saved_cases import cases, draw_tables, split

SAVED = ROOT / "tests" / "data" / "saved"
DECISIONS = ("predict", "select", "answered", "predict_set", "predict_interval", "update")
SCORES = ("predict_proba", "decision_function", "score_samples", "p_values", "score", "evaluate")
LONGEST = 40  # A longer array or list is recorded as its hash.


def describe(value):
    """Turn a value into JSON data: an object gives its class, parameters and public attributes."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, dict):
        return {str(key): describe(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        items = [describe(each) for each in value]
        if len(items) <= LONGEST:
            return items
        return f"{len(items)} items, {hashlib.sha256(json.dumps(items).encode()).hexdigest()[:16]}"
    if hasattr(value, "__qualname__"):
        return value.__qualname__
    found, names = {"class": type(value).__name__}, [n for n in dir(value) if n[0] != "_"]
    if hasattr(value, "get_params"):
        found["params"] = describe(value.get_params(deep=False))
        names = [name for name in names if name.endswith("_")]
    members = {name: getattr(value, name) for name in names if hasattr(value, name)}
    return found | describe({name: each for name, each in members.items() if not callable(each)})


def use(saved, table):
    """Return what each method gives on the new rows, and the kinds of warning that it raises."""
    X, y, metadata = split(table)[1]
    if isinstance(saved, tuple):
        scorers, estimator = saved
        return {name: describe(scorer(estimator, X, y)) for name, scorer in scorers.items()}
    found = {}
    for name in filter(lambda name: hasattr(saved, name), DECISIONS + SCORES):
        if name == "select" and len(np.unique(y)) == 3 and saved.pos_label is None:
            continue  # Among three classes, select needs to be told which one.
        rows = (X, y) if name in ("score", "evaluate") or isinstance(saved, RiskMonitor) else (X,)
        takes_costs = name in ("select", "evaluate") and hasattr(saved, "start_stream")
        takes_costs |= name == "score" and "groups" in metadata
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            found[name] = describe(getattr(saved, name)(*rows, **(metadata if takes_costs else {})))
        found[f"{name} warns"] = sorted({each.category.__name__ for each in caught})
    return found


def carry_on(saved, table):
    """Give more labels to a calibrator that was saved while it was taking them."""
    (_, pool_labels, _), (X, y, _) = split(table)
    if isinstance(saved, ActiveCalibrator):
        while len(rows := saved.ask(10)):
            saved.tell(rows, pool_labels[rows])
    elif hasattr(saved, "partial_fit") and "look" in saved.results_:
        saved.partial_fit(X, y)


def observe(saved, table):
    """Return all that must stay the same after loading. A stream moves on by the new rows."""
    if table is not None:
        carry_on(saved, table)
    found = {"state": describe(saved)}
    if hasattr(saved, "summary"):
        found["summary"] = saved.summary()
    if table is not None:
        found["results"] = use(saved, table)
    if hasattr(saved, "update"):
        found["state after update"] = describe(saved)
    return found


def write_json(path, data):
    path.write_text(json.dumps(data, separators=(",", ":")) + "\n", "utf-8")


def read_json(path):
    return json.loads(path.read_text("utf-8"))


if __name__ == "__main__":
    folder = SAVED / f"format_{FORMAT_VERSION}"
    folder.mkdir(exist_ok=True)
    rows = folder / "tables.json"
    tables = draw_tables() | (read_json(rows) if rows.exists() else {})
    write_json(rows, tables)
    for name, data, saved, unfitted in cases(tables):
        path = folder / f"{name}.gz"
        if not path.exists():
            pickled = pickle.dumps({"saved": saved, "unfitted": unfitted}, protocol=3)
            path.write_bytes(gzip.compress(pickled, mtime=0))
            record = {"data": data, "observed": observe(saved, tables.get(data))}
            write_json(path.with_suffix(".json"), record)
