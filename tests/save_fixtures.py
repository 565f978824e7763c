"""Save the fixtures of a new format version: python -m tests.save_fixtures

Run it with the oldest dependencies, since an older NumPy cannot read a newer one's pickles.
"""

import json
import pickle

import numpy as np

from ltt_sklearn import IICOSSelector, LTTCalibrator
from ltt_sklearn._packaging import FORMAT_VERSION
from ltt_sklearn.model_selection import LTTCalibratorCV
from ltt_sklearn.procedures import Holm
from ltt_sklearn.risks import Coverage, FalseNegativeRate, PerGroup, Precision, Recall
from ltt_sklearn.rules import AbstentionBand
from ltt_sklearn.selection import Similarity
from tests.helpers import ROOT, calibrated_scores, class_scores, label_scores, noisy_predictions

SAVED = ROOT / "tests" / "data" / "saved"


def cases():
    """Yield a name, a fitted object, the method to call and the rows to call it on."""
    scores, y = calibrated_scores(300)
    labels, new = np.array(["ok", "fraud"])[y], calibrated_scores(60, seed=1)[0]
    risks, grid = [Precision(0.8), Recall(0.5)], {"low": [0.1, 0.3], "high": [0.5, 0.7]}
    flagger = LTTCalibrator(
        "precomputed", risks, rule=AbstentionBand(), lambda_grid=grid, pos_label="fraud"
    )
    yield "calibrator", flagger.fit(scores, labels), "predict", new
    plain = LTTCalibrator("precomputed", Precision(0.75), lambda_grid=[0.5, 0.7])
    search = LTTCalibratorCV(plain, {"procedure": [None, Holm()]}, cv=2)
    yield "search", search.fit(scores, y), "select", new
    for name, draw, risk, method in [
        ("sets", class_scores, PerGroup(Coverage(0.7), by="y"), "predict_set"),
        ("multilabel", label_scores, FalseNegativeRate(0.3), "predict"),
        ("intervals", noisy_predictions, Coverage(0.8), "predict_interval"),
    ]:
        yield name, LTTCalibrator("precomputed", risk).fit(*draw(100)), method, draw(10, seed=1)[0]

    table, classes = class_scores(600, n_classes=3)
    new = class_scores(120, n_classes=3, seed=1)[0]
    diverse = IICOSSelector("precomputed", target=[0, 1], similarity=Similarity(fraction=0.9))
    yield "selector", diverse.fit(table, classes), "select", new
    stream = diverse.start_stream()
    stream.update(new[:60])
    yield "stream", stream, "update", new[60:]
    certified = IICOSSelector("precomputed", target=[0, 1], delta=0.1)
    yield "certified_selector", certified.fit(table, classes), "select", new


if __name__ == "__main__":
    folder = SAVED / f"format_{FORMAT_VERSION}"
    folder.mkdir(parents=True)  # Refuses to replace a format that is already saved.
    for name, fitted, method, rows in cases():
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(fitted, protocol=3))
        result = getattr(fitted, method)(rows).tolist()
        record = {"method": method, "rows": rows.tolist(), "result": result}
        record["text"] = fitted.summary() if hasattr(fitted, "summary") else repr(fitted)
        (folder / f"{name}.json").write_text(json.dumps(record) + "\n")
