import os

import numpy as np
import pytest
from hypothesis import settings

os.environ["MPLBACKEND"] = "Agg"
os.environ.setdefault("OMP_NUM_THREADS", "1")  # Parallel workers would compete for the cores.

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture
def seed_ignores_labels(monkeypatch):
    """Keep the same splits and shuffles when a test changes the labels."""
    monkeypatch.setattr("ltt_sklearn._utils._random.label_digest", lambda y: 0)
    monkeypatch.setattr("ltt_sklearn._utils._random.Seed.with_scores", lambda self, scores: self)


@pytest.fixture(autouse=True)
def seed_numpy():
    """Make every fit with random_state=None repeatable."""
    np.random.seed(0)  # noqa: NPY002
