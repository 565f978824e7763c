"""The labels of one pool so far, and the check that a later call is about the same pool."""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from ltt_sklearn._inputs._labels import check_label_columns
from ltt_sklearn._inputs._outputs import is_precomputed, join_precomputed, model_classes
from ltt_sklearn._inputs._reader import run_in_batches
from ltt_sklearn._saving import Saved
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._containers import as_array, count_rows, from_tensor
from ltt_sklearn._utils._parallel import Workers
from ltt_sklearn._utils._resuming import changed_setting, digest, hash_rows, record_settings
from ltt_sklearn._utils._validation import counted, is_built_in
from ltt_sklearn.labeling._chosen_rows import ChosenRows, ranking
from ltt_sklearn.labeling._pool import Labels, ScoredPool, Stage, Terms
from ltt_sklearn.labeling._random_rows import RandomRows, dry_run
from ltt_sklearn.labeling._search import prefers_random_rows
from ltt_sklearn.risks._constraints import runs_user_code
from ltt_sklearn.rules import DecisionRule
from ltt_sklearn.rules._base import BoundRule

_DRY_RUN_ROWS = 1000


def choose_stage(pool: ScoredPool, terms: Terms) -> Stage:
    """Return the search where its proof applies and it does better, and else a uniform sample."""
    scores = None if prefers_random_rows(len(pool), terms.budget, terms.scope) else ranking(pool)
    if scores is None:
        return RandomRows(pool, terms)
    if runs_user_code(pool.risks[0]) or not is_built_in(pool.rule):  # Spot-check what they declare.
        dry_run(pool, np.arange(0, len(pool), len(pool) // _DRY_RUN_ROWS + 1), terms.delta)
    return ChosenRows(pool, scores, terms)


def hash_pool(outputs: Array) -> str:
    """Return a hash of the pool's outputs, in their order."""
    return hashlib.sha256(hash_rows(outputs).astype("<u8").tobytes()).hexdigest()


class Labelling(Saved):
    """The labels of one pool. Once it is closed, it keeps them and lets go of the pool."""

    random_state: int | None = None  # The integer that repeats it. Format 2 kept none.

    def __init__(self, pool: ScoredPool, terms: Terms) -> None:
        self.reader, self.n_rows = pool.reader, len(pool)
        self.budget, self.delta, self.scope = terms.budget, terms.delta, terms.scope
        self.rule: DecisionRule | None = pool.rule
        self.pool_hash = hash_pool(pool.outputs)
        self.failed_fit: dict[str, Any] = {}  # The attributes that on_failure="raise" removes.
        self.labels: Labels = {}
        self.n_told = 0  # How many of them the stage has taken in.
        self.asked: set[int] = set()
        self.stage: Stage | None = choose_stage(pool, terms)

    def ask(self, n_rows: int) -> Array:
        """Return up to ``n_rows`` rows to label."""
        if self.stage is None:
            return np.empty(0, np.intp)
        rows = self.stage.ask(n_rows)
        self.asked.update(rows.tolist())
        return rows

    def tell(self, rows: Any, labels: Any) -> None:
        """Keep the labels of rows that were asked for, or raise an error and change nothing."""
        rows = self._check_rows(rows)
        labels = self._check_labels(labels, len(rows))
        if self.stage is not None:
            self.stage.check(rows, labels)
        self.labels.update(zip(rows.tolist(), labels, strict=True))
        self.catch_up()

    def catch_up(self) -> None:
        """Hand the stage the labels that it lacks, also after an interruption."""
        if self.stage is not None and self.n_told < len(self.labels):
            rows = [row for row in self.stage.pending.tolist() if row in self.labels]
            self.stage.tell(np.array(rows, np.intp), [self.labels[row] for row in rows])
            self.n_told = len(self.labels)

    def _from_format_2(self) -> None:
        self.rule, self.pool_hash, self.failed_fit = None, "", {}
        if self.stage is not None:
            self.rule, self.pool_hash = self.stage.pool.rule, hash_pool(self.stage.pool.outputs)

    def _check_rows(self, rows: Any) -> Array:
        rows = np.asarray(rows)
        if rows.ndim != 1 or (len(rows) and rows.dtype.kind not in "iu"):
            raise ValueError(
                f"rows must be integer positions in one dimension; got {rows.dtype} of shape "
                f"{rows.shape}. Pass the rows that ask returned."
            )
        seen = set()
        for row in rows.tolist():
            if row in self.labels or row in seen:
                raise ValueError(f"Row {row} already has a label. Give each row's label once.")
            if row not in self.asked:
                raise ValueError(
                    f"Row {row} was not asked for, and using its label would void the guarantee. "
                    "Pass the positions that ask returned, and not the index of a DataFrame."
                )
            seen.add(row)
        return rows.astype(np.intp)

    def _check_labels(self, given: Any, n_rows: int) -> list[Any]:
        """Return the labels as plain Python values, if each is None or one that the task knows."""
        check_label_columns(self.reader.label_columns, given)
        labels: Any
        if isinstance(given, list | tuple):
            labels = [np.asarray(from_tensor(each)).tolist() for each in given]
        else:
            labels = None if isinstance(given, Mapping) else as_array(from_tensor(given)).tolist()
        if not isinstance(labels, list) or len(labels) != n_rows:
            got = (
                counted(len(labels), "label") if isinstance(labels, list) else type(given).__name__
            )
            raise ValueError(
                f"Got {got} for {counted(n_rows, 'row')}. Give a list or an array with one label "
                "for each row, in the same order."
            )
        known = [label for label in labels if label is not None]
        if any(str(label != label) != "False" for label in known):
            raise ValueError(
                "A label is missing (NaN). Leave that row out to label it later, or pass None to "
                "skip it for good, which counts against the target."
            )
        try:
            if known:
                self.reader.truth(known)
        except ValueError as error:
            if (
                model_classes(self.reader.model) is not None
                or self.reader.task.kind == "regression"
            ):
                raise
            raise ValueError(
                f"{error} Other labels need classes=, numbers to predict a rule for regression, "
                "and several labels a row rule=LabelSet()."
            ) from None
        return labels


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
