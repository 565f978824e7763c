"""Telling whether a call continues the work in hand: the same pool, under the same settings."""

import pickle
from typing import Any

import joblib
import numpy as np

from ltt_sklearn._model._outputs import is_precomputed, join_precomputed
from ltt_sklearn._model._reader import run_in_batches
from ltt_sklearn._utils._containers import count_rows
from ltt_sklearn._utils._parallel import Workers
from ltt_sklearn._utils._saving import Saved
from ltt_sklearn.labeling._pool import ScoredPool

_FREE_TO_CHANGE = ("ask_size", "on_failure", "batch_size", "n_jobs", "verbose")


class StartingPoint(Saved):
    """The settings that the work began with, and a digest of X."""

    def __init__(self, settings: dict[str, Any], X: Any) -> None:
        self.settings = settings
        self.digest = None if is_precomputed(settings["estimator"]) else _digest(X)

    def difference(
        self, settings: dict[str, Any], X: Any, pool: ScoredPool, workers: Workers
    ) -> str | None:
        """Say what has changed, if anything has."""
        for name, value in settings.items():
            if name not in _FREE_TO_CHANGE and not _is_same(value, self.settings.get(name)):
                return f"{name} has changed"
        model = pool.reader.model
        if count_rows(X := join_precomputed(model, X)) != len(pool):
            return f"X has {count_rows(X):,} rows, and the pool had {len(pool):,}"
        if self.digest is not None and self.digest == _digest(X):
            return None
        # Equal rows can have different digests, as in another container, so compare the outputs.
        outputs = run_in_batches(pool.bound.tags.outputs, model, pool.task.method, X, workers)
        if outputs.shape == pool.outputs.shape and np.allclose(outputs, pool.outputs):
            return None
        return "X is not the pool that was scored, in the same order"


def _digest(X: Any) -> str | None:
    try:
        return joblib.hash(X)
    except (pickle.PicklingError, TypeError, AttributeError):
        return None


def _is_same(new: Any, old: Any) -> bool:
    """Compare two settings. Saving makes a copy of a number or an array for each reference."""
    if new is old or not all(np.isscalar(x) or isinstance(x, np.ndarray) for x in (new, old)):
        return new is old
    return np.array_equal(new, old, equal_nan=isinstance(new, float) and isinstance(old, float))
