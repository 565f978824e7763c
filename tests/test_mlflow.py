"""The MLflow recipe runs against a local folder. It needs the extra "mlflow"."""

import importlib.util
import os
import subprocess
import sys

import pytest

from tests.helpers import ROOT
from tests.programs import code_of

READ_BACK = """
from ltt_sklearn import Certificate

assert flagger.certified_
run_id = mlflow.last_active_run().info.run_id
stored = Certificate.from_json(mlflow.artifacts.load_text(f"runs:/{run_id}/certificate.json"))
loaded = mlflow.sklearn.load_model(stored.metadata["model"])
assert stored == certificate == loaded.certificate_.with_metadata(**stored.metadata)
assert (stored.predict(model.predict_proba(X)) == loaded.predict(X)).all()
assert logged.model_uri in mlflow.artifacts.load_text(f"runs:/{run_id}/certificate.html")
"""


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("mlflow"), reason="MLflow is not installed.")
def test_the_recipe(tmp_path):
    """It has a process of its own, since MLflow reads its settings once and keeps global state."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith("MLFLOW_")}
    environment |= {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "DO_NOT_TRACK": "true",
        "MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path / 'mlflow.db'}",
        "PYTHONPATH": str(ROOT),
    }
    program = code_of(ROOT / "docs/recipes/mlflow.md") + READ_BACK
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=environment, check=True)
    assert list(tmp_path.rglob("model.skops"))
