"""The labels of one pool so far, and the check that a later call is about the same pool."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ltt_sklearn._inputs._labels import as_target, check_label_columns
from ltt_sklearn._inputs._outputs import is_precomputed, model_classes
from ltt_sklearn._inputs._reader import Inputs, run_in_batches
from ltt_sklearn._saving import PlainState
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._containers import (
    as_array,
    check_index,
    check_rows,
    from_tensor,
    with_nan,
)
from ltt_sklearn._utils._parallel import Workers
from ltt_sklearn._utils._resuming import (
    changed_setting,
    digest,
    hash_pool,
    record_settings,
)
from ltt_sklearn._utils._validation import counted, declared, is_built_in
from ltt_sklearn.labeling._chosen_rows import ChosenRows, ranking
from ltt_sklearn.labeling._pool import LabelingConfig, Labels, Sampler, ScoredPool, needs_labels
from ltt_sklearn.labeling._random_rows import RandomRows, dry_run
from ltt_sklearn.labeling._search import prefers_random_rows
from ltt_sklearn.risks._constraints import runs_user_code
from ltt_sklearn.rules import DecisionRule
from ltt_sklearn.rules._cascade import first_model_only

_DRY_RUN_ROWS = 1000


def choose_sampler(pool: ScoredPool, terms: LabelingConfig) -> Sampler:
    """Return the search where its proof applies and it does better, and else a uniform sample."""
    scores = None if prefers_random_rows(len(pool), terms.budget, terms.scope) else ranking(pool)
    if scores is None:
        return RandomRows(pool, terms)
    if runs_user_code(pool.risks[0]) or not is_built_in(pool.rule):  # Spot-check what they declare.
        dry_run(pool, np.arange(0, len(pool), len(pool) // _DRY_RUN_ROWS + 1), terms.delta)
    return ChosenRows(pool, scores, terms)


class LabelingState(PlainState, saved_as="labeling_state"):
    """The labels of one pool. Once it is closed, it keeps them and lets go of the pool."""

    has_first_model_only = False  # In `pool_hash`. Format 2 ran a whole cascade on the pool.

    def __init__(
        self, pool: ScoredPool, terms: LabelingConfig, settings: dict[str, Any], inputs: Inputs
    ) -> None:
        self.reader = pool.reader
        self.n_rows = len(pool)
        self.budget = terms.budget
        self.delta = terms.delta
        self.scope = terms.scope
        self.random_state = terms.random_state
        self.labels: Labels = {}
        self.n_told = 0  # How many of them the sampler has taken in.
        self.asked: set[int] = set()
        self.failed_fit: dict[str, Any] = {}  # The attributes that on_failure="raise" removes.
        self.sampler: Sampler | None = choose_sampler(pool, terms)
        # What the work began with.
        self.rule: DecisionRule | None = pool.rule
        self.pool_hash = hash_pool(pool.outputs)
        self.has_first_model_only = first_model_only(pool.rule) is not None
        self.settings = record_settings(settings)
        self.metadata = record_settings(inputs.params)
        self.digest = None if is_precomputed(pool.reader.model) else digest(inputs.X)

    def ask(self, n_rows: int) -> Array:
        """Return up to ``n_rows`` rows to label."""
        if self.sampler is None:
            return np.empty(0, np.intp)
        if self.sampler.pool.has_gaps(self.sampler.planned):
            raise ValueError(
                "The cascade's later models have not yet run on all the sampled rows. Call "
                "start(X) or fit again with the same pool: the calls made so far are kept."
            )
        rows = self.sampler.ask(n_rows)
        self.asked.update(rows.tolist())
        return rows

    def run_later_models(self, X: Any, n_rows: int) -> None:
        """Run a cascade on the sampled rows, in batches. Its answers may serve as the labels."""
        if self.sampler is None or not self.sampler.pool.bound.tags.has_stages:
            return
        self.catch_up()
        pool, planned = self.sampler.pool, self.sampler.planned
        for start in range(0, len(planned), n_rows):
            rows = planned[start : start + n_rows]
            if pool.has_gaps(rows):
                pool.fill_gaps(X, rows)
            if not needs_labels(pool.risks, pool.rule):
                self.asked.update(self.sampler.ask(len(rows)).tolist())
                self.tell(rows, pool.last_labels(rows))

    def tell(self, rows: Any, labels: Any) -> None:
        """Keep the labels of rows that were asked for, or raise an error and change nothing."""
        given, rows = rows, self._check_rows(rows)
        self._check_order(rows, given, labels)
        labels = self._check_labels(labels, len(rows))
        if self.sampler is not None:
            self.sampler.check(rows, labels)
        self.labels.update(zip(rows.tolist(), labels, strict=True))
        self.catch_up()

    def catch_up(self) -> None:
        """Hand the sampler the labels that it lacks, also after an interruption."""
        if self.sampler is not None and self.n_told < len(self.labels):
            rows = [row for row in self.sampler.pending.tolist() if row in self.labels]
            self.sampler.tell(np.array(rows, np.intp), [self.labels[row] for row in rows])
            self.n_told = len(self.labels)

    def difference(self, settings: dict[str, Any], inputs: Inputs, workers: Workers) -> str | None:
        """Say how a later call differs from the one that began the work, if it does."""
        if name := changed_setting(self.settings, settings):
            return f"{name} has changed"
        if self.rule is None:
            return "the release that saved it kept no record of the pool"
        if inputs.n_rows != self.n_rows:
            return f"X has {inputs.n_rows:,} rows, and the pool had {self.n_rows:,}"
        if name := changed_setting(self.metadata, inputs.params):
            return f"{name} has changed"
        if self.digest is not None and self.digest == digest(inputs.X):
            return None
        # Equal rows can have different digests, as in another container, so compare the outputs.
        model, task = self.reader.model, self.reader.task
        run = first_model_only(self.rule) if self.has_first_model_only else None
        run = run or declared(self.rule).outputs
        outputs = run_in_batches(run, model, task.method, inputs.X, workers)
        if self.sampler is None:
            is_same = hash_pool(outputs) == self.pool_hash
        else:
            scored = self.sampler.pool.outputs
            is_same = outputs.shape == scored.shape and bool(
                (np.isclose(outputs, scored) | np.isnan(outputs)).all()
            )
        return None if is_same else "X is not the pool that was scored, in the same order"

    def describe(self) -> dict[str, Any]:
        """Return the entries for a certificate's ``method``."""
        assert self.sampler is not None
        return {
            "scope": self.scope,
            "random_state": self.random_state,
            "budget": self.budget,
            "rows_chosen": self.sampler.rows_chosen,
            "n_pool": self.n_rows,
            "n_labels": len(self.labels),
            "n_skipped": sum(label is None for label in self.labels.values()),
        }

    def _check_order(self, positions: Array, rows: Any, labels: Any) -> None:
        """Refuse a Series whose index shows that its labels are for these rows in another order."""
        if not hasattr(labels, "iloc") or len(labels) != len(positions):
            return
        check_rows(rows=rows, labels=labels)
        index = None if self.sampler is None else self.sampler.pool.index
        names = positions if index is None else index[positions]
        if not np.array_equal(labels.index, names):
            check_index(labels.index, names, "the labels", "the rows asked for")
            check_index(labels.index, positions, "the labels", "the rows asked for")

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
        labels: Any = None
        if isinstance(given, list | tuple | Iterator):
            labels = [as_array([from_tensor(each)]).tolist()[0] for each in given]
        elif not isinstance(given, Mapping):
            array = as_array(given)
            if not isinstance(given, np.ndarray):
                array = with_nan(array)  # A table's blank is no skip.
            labels = array.tolist()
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
                "A label is missing (NaN or null). Leave that row out to label it later, or pass "
                "None in a list to skip it for good, which counts against the target."
            )
        try:
            if known:
                self.reader.task.encode(as_target(known))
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
