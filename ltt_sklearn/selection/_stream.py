"""A running selection, with optional feedback from labels."""

import copy
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaln

from ltt_sklearn._inputs._labels import as_target
from ltt_sklearn._saving import Saved
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._containers import as_array, count_rows
from ltt_sklearn._utils._validation import check_number, counted, warn_user
from ltt_sklearn.exceptions import NotCertifiedWarning, SelectionStallWarning
from ltt_sklearn.risks import RiskFunction
from ltt_sklearn.selection._inputs import (
    Reader,
    Target,
    as_batch,
    counts_false_picks,
    in_target,
    read,
    target_score,
)
from ltt_sklearn.selection._rule import Arrivals, Rule, Tally, advance, excess_of, new_tally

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


def with_feedback(rule: Rule, max_excess: Any, risk: RiskFunction, has_delta: bool) -> Rule:
    """Return the rule with a limit on the excess in place of its running mean."""
    if has_delta:
        raise ValueError(
            "max_excess cannot be used with delta: the certificate is for the rule without "
            "feedback. Leave max_excess out, or fit with delta=None."
        )
    if not counts_false_picks(risk):
        raise ValueError(
            f"max_excess counts false picks, so it cannot bound the cost in {risk!r}. Use "
            "FalseDiscoveryRate or Precision as the risk, or leave max_excess out."
        )
    rule = rule.copy()
    rule["max_excess"] = check_number(max_excess, "max_excess", 0)
    return rule


def read_feedback(
    target: Target, tally: Tally, pending: dict[int, float], indices: Any, y: Any
) -> dict[int, bool]:
    """Return whether each of these picks is false, if all of them still lack a label."""
    rows, y = np.atleast_1d(as_array(indices)), y if np.ndim(y) else [y]
    if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "iu"):
        raise ValueError(
            f"indices must be integers from selected_indices, got {rows.dtype} values of shape "
            f"{rows.shape}."
        )
    if len(rows) != len(y):
        raise ValueError(f"Got {len(rows)} indices and {len(y)} labels. Give one label for each.")
    if not len(rows):
        return {}
    values, counts = np.unique(rows, return_counts=True)
    unexpected = [index for index in values.tolist() if index not in pending]
    if unexpected and (unpicked := sorted(set(unexpected) - set(tally["indices"]))):
        raise ValueError(
            f"The rows {unpicked[:10]} were not selected. Give labels only for selected_indices, "
            "which count from the start of the stream."
        )
    if repeated := unexpected + values[counts > 1].tolist():
        raise ValueError(
            f"The rows {repeated[:10]} are labelled twice. Give each label once; pending_indices "
            "lists those still missing."
        )
    return dict(zip(rows.tolist(), (~in_target(target, as_target(y))).tolist(), strict=True))


def describe_feedback(rule: Rule, tally: Tally, n_pending: int) -> str:
    """State the bound on false picks, and how near the stream is to stopping."""
    alpha, limit = rule["level"], rule["max_excess"]
    return (
        f"Labels outstanding: {n_pending:,}. False picks (expected, where the label is unknown): "
        f"{tally['cost']:.1f}, an excess of {excess_of(rule, tally):.1f} over alpha={alpha:g}. "
        f"The stream picks nothing while the excess is above {limit:g}.\n"
        f"Always, for any model and any stream: R picks hold at most {alpha:g} R + {limit + 1:g} "
        "false ones, plus one for each earlier pick whose label was unknown at the last pick.\n"
        f"This replaces the selector's promise on the mean: the false share can be above {alpha:g} "
        "on average, most of all in a short stream."
    )


_ORDERS_BEYOND_CHANCE = 1e9  # Rows with this many distinct orders are not sorted by luck.


def check_not_sorted(scores: Array) -> None:
    """Refuse rows that are sorted by score, unless ties or chance could explain their order."""
    steps = np.diff(scores)
    if (steps > 0).any() and (steps < 0).any():
        return
    ties = np.unique(scores, return_counts=True)[1]
    log_orders = gammaln(len(scores) + 1) - gammaln(ties + 1).sum()
    if log_orders > np.log(_ORDERS_BEYOND_CHANCE):
        raise ValueError(
            f"These {len(scores):,} rows are sorted by score. Under an n_select or a similarity, "
            "the certificate covers only rows in their natural order. Pass them in the order in "
            "which they arrived, or shuffle them."
        )


_LOOSEN = (
    "Raise at_most or fraction in Similarity, or give it features that vary more: a few distinct "
    "values can stop the rule for good."
)
_IMPROVE = "label more rows, or improve the model."
_REFIT = (
    "After a change, fit on fresh calibration rows: no guarantee covers a model or settings that "
    "were tuned on the rows given to fit."
)


def why_no_forecast(rule: Rule, rows: Arrivals, is_started: bool) -> str:
    """Say why an uncertified selector has no forecast, and how to fit it again."""
    return f"{why_replays_fail(rule, rows, is_started)} {_REFIT}"


def why_replays_fail(rule: Rule, rows: Arrivals, is_started: bool) -> str:
    """Say why replays of ``rows`` never start or never finish, and which setting to change."""
    if is_started:
        return (
            "In trial streams of calibration rows the rule stalls: soon no row keeps the "
            f"similarity within {rule['max_similarity']:.3g}. {_LOOSEN}"
        )
    is_cheap = rows.cost <= rule["level"]
    if is_cheap.any():
        return (
            f"The rule cannot start: the lowest local FDR is {rows.lfdr[is_cheap].min():.3g}, "
            f"above max_lfdr={rule['max_lfdr']:g}. Raise max_lfdr, {_IMPROVE}"
        )
    return (
        "The rule cannot start: the lowest expected cost of a row (by default, its local FDR) is "
        f"{rows.cost.min():.3g}, above {rule['level']:.3g}. Raise the risk's alpha, {_IMPROVE}"
    )


def stall_in_stream(tally: Tally, n_idle: int, rule: Rule) -> str:
    """Say why a stream is selecting nothing, and which setting to change."""
    count, rejected = len(tally["indices"]), tally["n_rejected"]
    if count:
        state = f"has stalled after {count:,} selections: none in the last {n_idle:,} rows"
    else:
        state = f"has not started: no selection in {n_idle:,} rows"
    if "max_excess" in rule and excess_of(rule, tally) > rule["max_excess"] / 2:
        fix = (
            f"It has {excess_of(rule, tally):.1f} false picks more than alpha allows, and stops at "
            f"max_excess={rule['max_excess']:g}. Pass any outstanding labels to observe, or "
            "improve the model."
        )
    elif rejected["similarity"] > count:
        fix = _LOOSEN
    else:
        # Raising a cap of one half would only let in rows that are probably false.
        is_cap_tight = rule["max_lfdr"] < 0.5 and not rejected["risk"]
        setting = f"max_lfdr ({rule['max_lfdr']:g})" if is_cap_tight else "the risk's alpha"
        fix = f"Raise {setting}, or check that these rows are like the calibration rows."
        if rejected["similarity"]:
            fix += f" {_LOOSEN}"
    return f"The stream {state}. Rows turned down, by reason: {rejected}. {fix} {_REFIT}"
