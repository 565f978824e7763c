"""A running selection."""

import copy
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ltt_sklearn._saving import Saved
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._containers import count_rows
from ltt_sklearn._utils._validation import counted, warn_user
from ltt_sklearn.exceptions import NotCertifiedWarning, SelectionStallWarning
from ltt_sklearn.selection._checks import check_not_sorted
from ltt_sklearn.selection._feedback import describe_feedback, read_feedback
from ltt_sklearn.selection._reader import Reader, as_batch, read
from ltt_sklearn.selection._rule import advance
from ltt_sklearn.selection._state import Arrivals, Rule, new_tally
from ltt_sklearn.selection._target import target_score
from ltt_sklearn.selection._wording import stall_in_stream

# A stall is a wait of this many rows, and this many times the usual wait.
_PATIENCE_IN_ROWS, _PATIENCE_IN_WAITS = 500, 50


class SelectionStream(Saved):
    """One run of online selection, from :meth:`ltt_sklearn.IICOSSelector.start_stream`.

    It decides each row as it arrives, for good. The decisions do not depend on how rows are
    batched. It can be copied, or pickled and resumed, does not change when its selector is
    refitted, and keeps nothing about a row that it turns down. It is not safe to share between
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
        reader: Reader,
        rule: Rule,
        n_select: int | None,
        wait: float,
        refusal: str | None,
        needs_natural_order: bool,
    ) -> None:
        self._reader = reader
        self._rule = rule
        self._n_select = n_select
        self._wait = wait if math.isfinite(wait) else 0.0  # Forecast, in rows a selection.
        self._refusal = refusal
        self._needs_natural_order = needs_natural_order
        self._tally = new_tally()
        self._pending: dict[int, float] = {}  # With feedback, the local FDR of unlabelled picks.

    def _from_format_1(self) -> None:
        self._pending = {}

    def _from_format_2(self) -> None:
        self._needs_natural_order = False

    def update(self, X: Any, **params: Any) -> Array:
        """Decide the next rows, in order. After an error the stream is as it was.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features) or (n_features,)
            A batch or a single row, in the form given to ``fit``.
        **params : dict of array-like of shape (n_rows,)
            Costs that the risk names and that are not columns of X.

        Returns
        -------
        selected : ndarray of bool of shape (n_rows,)
            The decisions; all False once the stream is ``done``.
        """
        X = as_batch(self._reader, X)
        params = {name: np.atleast_1d(values) for name, values in params.items()}
        return self._decide(X, params) if count_rows(X) else np.zeros(0, bool)

    def observe(self, indices: ArrayLike, y: Any) -> "SelectionStream":
        """Take in the labels of earlier picks. After an error the stream is as it was.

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
        labels = read_feedback(self._reader["target"], self._tally, self._pending, indices, y)
        for index, is_false in labels.items():
            self._tally["cost"] += is_false - self._pending.pop(index)
        return self

    def summary(self) -> str:
        """Say how far the stream has come and, with feedback, what it promises.

        Returns
        -------
        summary : str
            Plain text, to print or to log.
        """
        state = f"Selected {self.n_selected:,} of {counted(self.n_seen, 'row')}."
        if "max_excess" not in self._rule:
            return f"{state} The selector's summary() says what is promised."
        return f"{state} {describe_feedback(self._rule, self._tally, len(self._pending))}"

    def _decide(self, X: Any, params: dict[str, Any]) -> Array:
        batch = read(self._reader, X, params)
        if self._needs_natural_order:
            check_not_sorted(target_score(self._reader["target"], batch.outputs, monotone=False))
        return self._advance(batch.arrivals)

    def _advance(self, rows: Arrivals) -> Array:
        if self._refusal is not None:
            warn_user(self._refusal, NotCertifiedWarning)
        was_stalled, count, before = self.stalled, self.n_selected, self._tally.copy()
        before["n_rejected"] = self.n_rejected
        chosen = advance(self._rule, self._tally, rows, self._n_select)
        if self.stalled and (chosen or not was_stalled):
            message = stall_in_stream(self._tally, self._idle, self._rule)
            try:
                warn_user(message, SelectionStallWarning)
            except BaseException:  # A filter made it an error, so the caller gets no decisions.
                del before["indices"][count:]
                self._tally = before
                raise
        if "max_excess" in self._rule:
            self._pending.update({before["n_seen"] + i: rows.lfdr.item(i) for i in chosen})
        selected = np.zeros(len(rows), bool)
        selected[chosen] = True
        return selected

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
        """The rows turned down, by the first check failed: max_lfdr, risk, then similarity."""
        return dict(self._tally["n_rejected"])

    @property
    def estimated_risk(self) -> float:
        """The mean cost of the selections, by default the false share; 0 before the first.

        It is the expected cost, except for the picks whose labels were observed.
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
        usual = max(self._wait, (self.n_seen - self._idle) / max(self.n_selected, 1))
        patience = max(_PATIENCE_IN_ROWS, _PATIENCE_IN_WAITS * usual)
        return self._refusal is None and self._idle > patience

    @property
    def _idle(self) -> int:
        indices = self._tally["indices"]
        return self.n_seen - (indices[-1] + 1 if indices else 0)

    def __copy__(self) -> "SelectionStream":
        """Return a stream that goes on from here by itself, sharing only the fitted model."""
        twin = object.__new__(type(self))
        vars(twin).update(
            vars(self), _tally=copy.deepcopy(self._tally), _pending=dict(self._pending)
        )
        return twin

    def __repr__(self) -> str:
        return (
            f"SelectionStream(n_seen={self.n_seen}, n_selected={self.n_selected}, "
            f"estimated_risk={self.estimated_risk:.4g}, "
            f"estimated_similarity={self.estimated_similarity:.4g}, "
            f"n_rejected={self.n_rejected}, done={self.done})"
        )
