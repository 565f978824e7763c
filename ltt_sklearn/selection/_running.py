"""What a fitted II-COS selector does with new rows."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from ltt_sklearn._certification._estimator import Certifier, Figure, HeldOut, Observed, one_column
from ltt_sklearn._inputs._labels import as_target
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._containers import as_array, check_columns, check_rows, unmask
from ltt_sklearn.risks import RiskFunction, SelectionCost
from ltt_sklearn.selection._base import BaseSelector
from ltt_sklearn.selection._feedback import with_feedback
from ltt_sklearn.selection._metrics import SelectionReport, build_report, final_figures
from ltt_sklearn.selection._reader import Reader, local_fdr, read, read_outputs
from ltt_sklearn.selection._replay import NOMINAL_QUOTA
from ltt_sklearn.selection._rule import advance
from ltt_sklearn.selection._similarity import Similarity
from ltt_sklearn.selection._state import Rule, bounds_every_pair, new_tally
from ltt_sklearn.selection._stream import SelectionStream
from ltt_sklearn.selection._target import in_target, target_score


class RunningSelector(BaseSelector, Certifier):
    """The methods of ``IICOSSelector`` that only read what ``fit`` learned."""

    risk: RiskFunction | None
    similarity: Similarity | None
    n_select: int | None
    delta: float | None
    risk_: RiskFunction
    expected_stopping_time_: float
    _reader: Reader
    _rule: Rule
    _n_select: int | None

    def start_stream(self, *, max_excess: float | None = None) -> SelectionStream:
        """Start a stream, to be fed one row or one batch at a time.

        Parameters
        ----------
        max_excess : float, default=None
            Turns on feedback through :meth:`~ltt_sklearn.selection.SelectionStream.observe`.
            If each label is known before the next pick, R picks then hold at most
            ``alpha * R + max_excess + 1`` false ones, for any model and any stream. Each label
            still unknown at the last pick adds at most one. This replaces the promise on the mean
            false share, which a short stream can then miss. It is refused with ``delta`` and
            with ``SelectionCost``.

        Returns
        -------
        stream : SelectionStream
            A fresh stream with its own state.
        """
        check_is_fitted(self)
        rule = self._rule
        if max_excess is not None:
            rule = with_feedback(rule, max_excess, self.risk_, bool(self.results_))
        wait = self.expected_stopping_time_ / (self._n_select or NOMINAL_QUOTA)
        has_failed = bool(self.results_) and not self.certified_
        refusal = self.summary() if has_failed else None
        needs_order = self.certified_ and self._order_matters()
        return SelectionStream(self._reader, rule, self._n_select, wait, refusal, needs_order)

    def _order_matters(self) -> bool:
        """Tell whether a certified rule's picks depend on the order of the rows."""
        return self._rule["kernel"] is not None or self._n_select is not None

    def select(self, X: Any, **params: Any) -> Array:
        """Run one fresh stream over the rows, in order. The selector does not change.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...)
            The stream.
        **params : array-like of shape (n_rows,)
            Costs that the risk names and that are not columns of X.

        Returns
        -------
        selected : ndarray of bool of shape (n_rows,)
            The decision on each row. There are fewer than ``n_select`` if the rows run out.
        """
        return self.start_stream()._decide(X, params)

    def select_batch(self, X: Any, **params: Any) -> Array:
        """Select from a whole pool, by running the rule from the lowest local FDR up.

        The order of the rows matters only among equal scores. Both constraints hold as in a
        stream, and the control is as asymptotic. With ``delta`` it is refused under a
        ``similarity`` or an ``n_select``, because the certificate is for rows in their natural
        order; otherwise it equals ``select``.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...)
            The pool.
        **params : array-like of shape (n_rows,)
            Costs that the risk names and that are not columns of X.

        Returns
        -------
        selected : ndarray of bool of shape (n_rows,)
            The decision on each row. There are fewer than ``n_select`` if no more rows fit.
        """
        check_is_fitted(self)
        if self.results_:
            if self._order_matters():
                raise ValueError(
                    "select_batch is refused with delta under a similarity or an n_select: the "
                    "certificate covers rows in their natural order, and sorting changes which "
                    "are picked. Use select, or ConformalSelector with method='bh' for a "
                    "finite-sample guarantee on a batch."
                )
            return self.select(X, **params)
        batch = read(self._reader, X, params)
        scores = target_score(self._target, batch.outputs, True)
        order = np.lexsort([-scores, batch.arrivals.lfdr])  # The local FDR has flat stretches.
        chosen = advance(self._rule, new_tally(), batch.arrivals[order], self._n_select)
        selected = np.zeros(len(order), bool)
        selected[order[chosen]] = True
        return selected

    def evaluate(
        self, X: Any, y: Any, selected: ArrayLike | None = None, **params: Any
    ) -> SelectionReport:
        """Measure a labelled stream over time, by this selector's target, costs and similarity.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...)
            The stream.
        y : array-like of shape (n_rows,)
            Its labels, which play no part in selecting.
        selected : array-like of bool of shape (n_rows,), default=None
            The decisions to measure, such as a baseline's. None is ``select(X)``.
        **params : array-like of shape (n_rows,)
            Costs that the risk names and that are not columns of X.

        Returns
        -------
        report : SelectionReport
            The false selection proportion, cost and similarity after each row, and the
            stopping time.
        """
        stream, labels = self.start_stream(), as_target(y)
        check_rows(X, y=labels)
        is_target, batch = in_target(self._target, labels), read(self._reader, X, params)
        return build_report(
            is_target,
            stream._advance(batch.arrivals) if selected is None else selected,
            batch.realized_cost(is_target),
            self._rule["kernel"],
            batch.arrivals.features,
            self._n_select,
            bounds_every_pair(self._rule),
        )

    def score_samples(self, X: Any) -> Array:
        """Return 1 - local FDR, row by row. It carries no selection guarantee.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...)
            Whatever the model takes.

        Returns
        -------
        chance : ndarray of shape (n_rows,)
            The estimated chance that each row is in the target.
        """
        check_is_fitted(self)
        return 1 - local_fdr(self._reader, read_outputs(self._reader, X))

    def predict(self, X: Any) -> Array:
        """Return the model's own prediction, row by row. It carries no selection guarantee.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...)
            Whatever the model takes.

        Returns
        -------
        y : ndarray of shape (n_rows,)
            In your own labels. Where there are only scores, it is the class with the highest,
            or of two classes the likelier by the local FDR.
        """
        check_is_fitted(self)
        classes = self._target["classes"]
        if hasattr(self.estimator_, "classes_") and hasattr(self.estimator_, "predict"):
            check_columns(self._columns, X)
            return as_array(self.estimator_.predict(unmask(X))).ravel()
        outputs = read_outputs(self._reader, X)
        lfdr = local_fdr(self._reader, outputs)
        if classes is None or len(classes) > 2:
            return outputs if classes is None else classes[outputs.argmax(axis=1)]
        (wanted,) = self._target["wanted"]
        return classes[np.where(lfdr < 0.5, wanted, 1 - wanted)]

    def _held_out(
        self, X: Any, y: Any, params: dict[str, Any], risk: RiskFunction | None
    ) -> HeldOut:
        found, (constraint,) = self.evaluate(X, y, **params), self.constraints_
        totals = (found.realized_cost * found.n_selected)[found.selected]
        values = constraint.to_unit(np.diff(totals, prepend=0))
        if constraint.bounded:  # Differences of running means carry rounding.
            values = values.round() if constraint.binary else values.clip(0, 1)
        # A certificate under a similarity is about the last selection of a full quota.
        is_short = self.certified_ and self._rule["kernel"] is not None and not found.stopping_time
        return HeldOut(
            [Observed(constraint, one_column(values))], final_figures(found), not is_short
        )

    def _figures(self) -> dict[str, Figure]:
        applies = {
            "false_selection_proportion": True,
            "cost": isinstance(self.risk, SelectionCost),
            "similarity": self.similarity is not None,
            "stopping_time": self.n_select is not None,
        }
        found = {
            f"neg_{name}": Figure(name, needs=self._needs()) for name in applies if applies[name]
        }
        found["n_selected"] = Figure("n_selected", needs=self._needs())
        return found if self.delta is None else {**found, "certified": Figure("certified")}
