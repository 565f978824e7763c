"""A running selection, with optional feedback from labels."""

import copy
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaln

from ltt_sklearn._certificate._wording import word_feedback_promise
from ltt_sklearn._inputs._labels import as_target
from ltt_sklearn._saving import Saved
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._containers import as_array, as_rows, check_rows, count_rows
from ltt_sklearn._utils._validation import counted, warn_user
from ltt_sklearn.exceptions import NotCertifiedWarning, SelectionStallWarning
from ltt_sklearn.selection._base import in_target, target_score
from ltt_sklearn.selection._candidates import FittedInputs, as_batch, read_batch
from ltt_sklearn.selection._rule import Candidates, Rule, advance, new_state

# A stream has stalled if it selects nothing in this many rows, and in this many usual waits.
_STALL_ROWS = 500
_STALL_WAITS = 50
_MAX_ORDERS_BY_CHANCE = 1e9  # Rows with more possible orders than this are not sorted by chance.

LOOSEN_SIMILARITY = "Raise at_most or fraction in Similarity, or give it features that vary more."
REFIT = "After any change, fit on fresh calibration rows: reusing the old ones voids the guarantee."


class SelectionStream(Saved):
    """One run of online selection, from :meth:`ltt_sklearn.IICOSSelector.start_stream`.

    It decides each row as it arrives, for good. The decisions do not depend on how rows are
    batched. It can be copied, or pickled and resumed, does not change when its selector is
    refitted, and keeps nothing about a row that it rejects. It is not safe to share between
    threads.

    Started with ``max_excess``, it also learns from the labels of its picks: see :meth:`observe`.

    See Also
    --------
    ltt_sklearn.IICOSSelector.start_stream : Starts one.
    ltt_sklearn.IICOSSelector.select_batch : For a whole pool that is at hand.

    Examples
    --------
    >>> import numpy as np
    >>> from ltt_sklearn import IICOSSelector
    >>> rng = np.random.default_rng(0)
    >>> scores = rng.beta(0.3, 0.3, 2000)
    >>> selector = IICOSSelector("precomputed", n_select=2).fit(scores, rng.random(2000) < scores)
    >>> stream = selector.start_stream()
    >>> stream.update([0.2, 0.99])
    array([False,  True])
    >>> stream.update([0.98, 0.97])
    array([ True, False])
    >>> stream.done, stream.n_seen, stream.selected_indices
    (True, 3, array([1, 2]))
    """

    def __init__(
        self,
        inputs: FittedInputs,
        rule: Rule,
        n_select: int | None,
        wait: float,
        refusal: str | None,
        needs_natural_order: bool,
    ) -> None:
        self._reader = inputs
        self._rule = rule
        self._n_select = n_select
        self._wait = wait if math.isfinite(wait) else 0.0  # Expected rows per selection.
        self._refusal = refusal  # The warning to give if nothing was certified.
        self._needs_natural_order = needs_natural_order
        self._tally = new_state()
        self._pending: dict[int, float] = {}  # With feedback, the local FDR of unlabelled picks.

    def update(self, X: Any, **params: Any) -> Array:
        """Decide the next rows, in order. An error or an interrupt leaves the stream unchanged.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features) or (n_features,)
            A batch, which may be empty, or a single row, in the form given to ``fit``.
        **params : dict of array-like of shape (n_rows,)
            Costs that the risk names and that are not columns of X.

        Returns
        -------
        selected : ndarray of bool of shape (n_rows,)
            The decisions; all False once the stream is ``done``.
        """
        X = as_batch(self._reader, as_rows(X))
        params = {name: values if np.ndim(values) else [values] for name, values in params.items()}
        before = self._tally.copy()
        n_before = self.n_selected
        try:
            return self._decide(X, params)
        except BaseException:  # The caller gets no decisions, so none may be kept.
            for index in before["indices"][n_before:]:
                self._pending.pop(index, None)
            del before["indices"][n_before:]
            self._tally = before
            raise

    def observe(self, indices: ArrayLike, y: Any) -> "SelectionStream":
        """Record the labels of picks. An error or an interrupt leaves the stream unchanged.

        Labels may come late, out of order or never. More false picks than ``alpha`` allows make
        the stream stricter, and ``max_excess`` more stop it. It needs a stream that was started
        with ``max_excess``.

        Parameters
        ----------
        indices : int or array-like of int of shape (n_labels,)
            Among ``selected_indices``, and each at most once in the life of the stream.
        y : label or array-like of shape (n_labels,)
            Their labels, in the form given to ``fit``.

        Returns
        -------
        self : SelectionStream
            This stream.
        """
        if "max_excess" not in self._rule:
            raise ValueError(
                "This stream was started without max_excess, so labels cannot steer it. Use "
                "start_stream(max_excess=10)."
            )
        is_false = self._read_labels(indices, y)
        cost_before = self._tally["cost"]
        expected = {index: self._pending[index] for index in is_false}
        try:
            for index, realized in is_false.items():
                self._tally["cost"] += realized - self._pending.pop(index)
            return self
        except BaseException:
            self._tally["cost"] = cost_before
            self._pending = dict(sorted((self._pending | expected).items()))
            raise

    def summary(self) -> str:
        """Describe the stream's progress and, with feedback, its guarantee.

        Returns
        -------
        summary : str
            Plain text, to print or to log.
        """
        progress = f"Selected {self.n_selected:,} of {counted(self.n_seen, 'row')}."
        if "max_excess" not in self._rule:
            return f"{progress} The selector's summary() says what is promised."
        alpha = self._rule["level"]
        limit = self._rule["max_excess"]
        return (
            f"{progress} Labels outstanding: {len(self._pending):,}. False picks (expected, where "
            f"the label is unknown): {self._tally['cost']:.1f}, an excess of {self._excess:.1f} "
            f"over alpha={alpha:g}. The stream picks nothing while the excess is above {limit:g}.\n"
            f"{word_feedback_promise(alpha, limit)}"
        )

    def _decide(self, X: Any, params: dict[str, Any]) -> Array:
        if not count_rows(X):
            return np.zeros(0, bool)
        batch = read_batch(self._reader, X, params)
        if self._needs_natural_order:
            _check_not_sorted(target_score(self._reader["target"], batch.outputs, monotone=False))
        return self._advance(batch.candidates)

    def _advance(self, rows: Candidates) -> Array:
        if self._refusal is not None:
            warn_user(self._refusal, NotCertifiedWarning)
        was_stalled = self.stalled
        offset = self.n_seen
        chosen = advance(self._rule, self._tally, rows, self._n_select)
        if "max_excess" in self._rule:
            self._pending.update({offset + i: rows.lfdr.item(i) for i in chosen})
        if self.stalled and (chosen or not was_stalled):
            warn_user(self._stall_message(), SelectionStallWarning)
        selected = np.zeros(len(rows), bool)
        selected[chosen] = True
        return selected

    def _read_labels(self, indices: Any, y: Any) -> dict[int, bool]:
        """Return whether each of these picks is false. Each must be waiting for its label."""
        rows = np.atleast_1d(as_array(indices))
        y = y if np.ndim(y) else [y]
        if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "iu"):
            raise ValueError(
                f"indices must be integers from selected_indices, got {rows.dtype} values of shape "
                f"{rows.shape}."
            )
        if len(rows) != len(y):
            raise ValueError(
                f"Got {len(rows)} indices and {len(y)} labels. Give one label for each."
            )
        if not len(rows):
            return {}
        check_rows(indices=indices if np.ndim(indices) else rows, y=y)
        values, counts = np.unique(rows, return_counts=True)
        unexpected = [index for index in values.tolist() if index not in self._pending]
        if unexpected and (unpicked := sorted(set(unexpected) - set(self._tally["indices"]))):
            raise ValueError(
                f"The rows {unpicked[:10]} were not selected. Give labels only for "
                "selected_indices, which count from the start of the stream."
            )
        if repeated := unexpected + values[counts > 1].tolist():
            raise ValueError(
                f"The rows {repeated[:10]} are labelled twice. Give each label once; "
                "pending_indices lists those still missing."
            )
        is_false = ~in_target(self._reader["target"], as_target(y))
        return dict(zip(rows.tolist(), is_false.tolist(), strict=True))

    def _stall_message(self) -> str:
        """Say why the stream is selecting nothing, and which setting to change."""
        rule = self._rule
        rejected = self.n_rejected
        status = f"has stalled after {self.n_selected:,} selections"
        if not self.n_selected:
            status = "has not started"
        if "max_excess" in rule and self._excess > rule["max_excess"] / 2:
            fix = (
                f"It has {self._excess:.1f} false picks more than alpha allows, and stops at "
                f"max_excess={rule['max_excess']:g}. Pass any outstanding labels to observe, or "
                "improve the model."
            )
        elif rejected["similarity"] > self.n_selected:
            fix = LOOSEN_SIMILARITY
        else:
            # Raising a cap of one half would only let in rows that are probably false.
            is_cap_tight = rule["max_lfdr"] < 0.5 and not rejected["risk"]
            setting = f"max_lfdr ({rule['max_lfdr']:g})" if is_cap_tight else "the risk's alpha"
            fix = f"Raise {setting}, or check that these rows are like the calibration rows."
            if rejected["similarity"]:
                fix += f" {LOOSEN_SIMILARITY}"
        return f"The stream {status}: no selection in {self._n_idle:,} rows. {fix} {REFIT}"

    @property
    def n_seen(self) -> int:
        """The number of rows decided; once the stream is ``done``, its stopping time."""
        return self._tally["n_seen"]

    @property
    def n_selected(self) -> int:
        """The number of rows selected."""
        return len(self._tally["indices"])

    @property
    def selected_indices(self) -> Array:
        """The position of each selection in the whole stream, from 0."""
        return np.array(self._tally["indices"], dtype=np.int64)

    @property
    def pending_indices(self) -> Array:
        """With feedback, the ``selected_indices`` whose labels :meth:`observe` has not had."""
        return np.array(list(self._pending), dtype=np.int64)

    @property
    def n_rejected(self) -> dict[str, int]:
        """The rows rejected, by the first check failed: max_lfdr, risk, then similarity."""
        return dict(self._tally["n_rejected"])

    @property
    def estimated_risk(self) -> float:
        """The mean cost of the selections, by default the false share; 0 before the first.

        It is the expected cost, except for the picks whose labels were observed. With a list
        of risks, it is that of the first.
        """
        return self._tally["cost"] / max(self.n_selected, 1)

    @property
    def estimated_similarity(self) -> float:
        """The expected mean similarity of correct selections; NaN with no pair or no constraint.

        Under ``aggregate="max"``, it is the largest similarity between any two selections.
        """
        weight = self._tally["pair_weight"]
        return self._tally["pair_similarity"] / weight if weight else math.nan

    @property
    def done(self) -> bool:
        """Whether ``n_select`` rows have been selected."""
        return self.n_selected == self._n_select

    @property
    def stalled(self) -> bool:
        """Whether the last selection was over 500 rows, and over 50 usual waits, ago."""
        usual = max(self._wait, (self.n_seen - self._n_idle) / max(self.n_selected, 1))
        patience = max(_STALL_ROWS, _STALL_WAITS * usual)
        return self._refusal is None and self._n_idle > patience

    @property
    def _n_idle(self) -> int:
        """The number of rows since the last selection."""
        indices = self._tally["indices"]
        return self.n_seen - (indices[-1] + 1 if indices else 0)

    @property
    def _excess(self) -> float:
        """The total cost of the selections, less what alpha allows for that many."""
        return self._tally["cost"] - self._rule["level"] * self.n_selected

    def __copy__(self) -> "SelectionStream":
        """Return a stream that continues from here independently, sharing only the fitted model."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        twin._tally = copy.deepcopy(self._tally)
        twin._pending = dict(self._pending)
        return twin

    def __repr__(self) -> str:
        return (
            f"SelectionStream(n_seen={self.n_seen}, n_selected={self.n_selected}, "
            f"estimated_risk={self.estimated_risk:.4g}, "
            f"estimated_similarity={self.estimated_similarity:.4g}, "
            f"n_rejected={self.n_rejected}, done={self.done})"
        )


def _check_not_sorted(scores: Array) -> None:
    """Refuse rows that are sorted by score, unless ties or chance could explain their order."""
    steps = np.diff(scores)
    if (steps > 0).any() and (steps < 0).any():
        return
    ties = np.unique(scores, return_counts=True)[1]
    log_orders = gammaln(len(scores) + 1) - gammaln(ties + 1).sum()
    if log_orders > np.log(_MAX_ORDERS_BY_CHANCE):
        raise ValueError(
            f"These {len(scores):,} rows are sorted by score. Under an n_select or a similarity, "
            "the certificate covers only rows in their natural order. Pass them in the order in "
            "which they arrived, or shuffle them."
        )
