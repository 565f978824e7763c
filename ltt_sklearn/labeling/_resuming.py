"""Telling whether a call is about the work in hand: the same pool, under the same settings."""

from typing import Any

import numpy as np

from ltt_sklearn._model._outputs import is_precomputed, join_precomputed
from ltt_sklearn._model._reader import run_in_batches
from ltt_sklearn._utils._containers import as_array, count_rows
from ltt_sklearn._utils._parallel import Workers
from ltt_sklearn._utils._saving import Saved
from ltt_sklearn._utils._settings import changed_setting, digest, record_settings
from ltt_sklearn.labeling._work import Labelling, hash_pool
from ltt_sklearn.rules._bound import BoundRule


class StartingPoint(Saved):
    """The settings and the metadata that the work began with, and a digest of X."""

    def __init__(self, settings: dict[str, Any], X: Any, metadata: dict[str, Any]) -> None:
        self.settings = record_settings(settings)
        self.metadata = record_settings(_as_arrays(metadata))
        self.digest = None if is_precomputed(settings["estimator"]) else digest(X)

    def difference(
        self,
        settings: dict[str, Any],
        X: Any,
        metadata: dict[str, Any],
        work: Labelling,
        workers: Workers,
    ) -> str | None:
        """Say what has changed, if anything has."""
        if name := changed_setting(self.settings, settings):
            return f"{name} has changed"
        if work.rule is None:
            return "the release that saved it kept no record of the pool"
        model, task = work.reader.model, work.reader.task
        X = join_precomputed(model, X)
        if count_rows(X) != work.n_rows:
            return f"X has {count_rows(X):,} rows, and the pool had {work.n_rows:,}"
        if name := changed_setting(self.metadata, _as_arrays(metadata)):
            return f"{name} has changed"
        if self.digest is not None and self.digest == digest(X):
            return None
        # Equal rows can have different digests, as in another container, so compare the outputs.
        read_outputs = BoundRule(work.rule, task).tags.outputs
        outputs = run_in_batches(read_outputs, model, task.method, X, workers)
        if work.stage is None:
            is_same = hash_pool(outputs) == work.pool_hash
        else:
            scored = work.stage.pool.outputs
            is_same = outputs.shape == scored.shape and np.allclose(outputs, scored)
        return None if is_same else "X is not the pool that was scored, in the same order"

    def _from_format_2(self) -> None:
        # Sorted, a nested value such as risk__alpha overrides that of the risk, which may be newer.
        self.settings = record_settings(dict(sorted(self.settings.items())))
        self.metadata = {}


def _as_arrays(metadata: dict[str, Any]) -> dict[str, Any]:
    return {name: as_array(values) for name, values in metadata.items() if values is not None}
