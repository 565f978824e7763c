"""How a selection fared, once the labels are known."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ltt_sklearn._inputs._labels import as_target
from ltt_sklearn._saving import Saved
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._validation import check_number, check_size
from ltt_sklearn.selection._rule import as_column, as_features, check_n_select
from ltt_sklearn.selection._similarity import Kernel, rbf, similarity_to_earlier_rows

MAX_COMPARED_SELECTIONS = 200_000  # Every pair of them is compared.


@dataclass(frozen=True, eq=False)
class SelectionReport(Saved):
    """A labelled stream over time. Entry t of each array covers rows 0 to t, so -1 is the end.

    :func:`evaluate_selection` and :meth:`ltt_sklearn.IICOSSelector.evaluate` build these.

    Attributes
    ----------
    selected : ndarray of bool of shape (n_rows,)
        The decisions.
    n_selected : ndarray of shape (n_rows,)
        The number of selections so far.
    false_selection_proportion : ndarray of shape (n_rows,)
        The share of them outside the target; 0 before the first.
    realized_cost : ndarray of shape (n_rows,)
        Their mean cost; 0 before the first.
    similarity : ndarray of shape (n_rows,)
        The mean similarity between pairs of correct selections; NaN until there is a pair, and
        throughout where there are no features to measure it on. Under ``aggregate="max"``, it is
        the largest similarity between any two selections.
    stopping_time : int or None
        The number of rows read by the ``n_select``-th selection; None if that never came.

    See Also
    --------
    evaluate_selection : Builds one from arrays.
    ltt_sklearn.plotting.StreamDisplay : Draws a stream over time.

    Examples
    --------
    >>> from ltt_sklearn.selection import evaluate_selection
    >>> report = evaluate_selection([1, 0, 1], [True, True, False])
    >>> report.n_selected, float(report.false_selection_proportion[-1])
    (array([1, 2, 2]), 0.5)
    """

    selected: Array
    n_selected: Array
    false_selection_proportion: Array
    realized_cost: Array
    similarity: Array
    stopping_time: int | None


def evaluate_selection(
    is_target: ArrayLike,
    selected: ArrayLike,
    features: ArrayLike | None = None,
    *,
    gamma: float = 1.0,
    false_cost: ArrayLike = 1.0,
    true_cost: ArrayLike = 0.0,
    n_select: int | None = None,
) -> SelectionReport:
    """Measure any selection over time, from arrays.

    Parameters
    ----------
    is_target : array-like of bool of shape (n_rows,)
        Whether each row is in the target, in order of arrival.
    selected : array-like of bool of shape (n_rows,)
        The decisions.
    features : array-like of shape (n_rows, n_features), default=None
        What the similarity is measured on, used as given.
    gamma : float, default=1.0
        The similarity is ``exp(-gamma * squared distance)``.
    false_cost : float or array-like of shape (n_rows,), default=1.0
        The cost of selecting a row outside the target.
    true_cost : float or array-like of shape (n_rows,), default=0.0
        The cost of selecting a row inside it.
    n_select : int, default=None
        The number of selections that defines the stopping time.

    Returns
    -------
    report : SelectionReport
        The metrics after each row.

    See Also
    --------
    SelectionReport : What it returns.
    ltt_sklearn.IICOSSelector.evaluate : The same, by a selector's own target and features.

    Examples
    --------
    >>> from ltt_sklearn.selection import evaluate_selection
    >>> report = evaluate_selection([1, 0, 0, 1], [True, False, True, False], n_select=2)
    >>> report.false_selection_proportion, report.stopping_time
    (array([0. , 0. , 0.5, 0.5]), 3)
    """
    is_target = _as_mask(is_target, "is_target", "such as y == 'hired'")
    n_rows = len(is_target)
    true_cost = as_column(true_cost, "true_cost", n_rows)
    false_cost = as_column(false_cost, "false_cost", n_rows)
    cost = np.where(is_target, true_cost, false_cost)
    kernel = None
    matrix = np.empty((n_rows, 0))
    if features is not None:
        kernel = rbf(check_number(gamma, "gamma", 0))
        matrix = as_features(features, n_rows)
    return build_report(is_target, selected, cost, kernel, matrix, check_n_select(n_select))


def build_report(
    is_target: Array,
    selected: ArrayLike,
    cost: Array,
    kernel: Kernel | None,
    features: Array,
    n_select: int | None,
    largest: bool = False,
) -> SelectionReport:
    """Measure a selection, given each row's realised cost."""
    mask = _as_mask(selected, "selected", "as select returns")
    if len(mask) != len(is_target):
        raise ValueError(f"selected has {len(mask)} rows, and the labels have {len(is_target)}.")
    count = np.cumsum(mask)
    similarity = np.full(len(mask), np.nan)
    if kernel is not None:
        compared = mask if largest else mask & is_target
        n = np.cumsum(compared)
        fix = "Evaluate a shorter stream."
        check_size(int(compared.sum()), MAX_COMPARED_SELECTIONS, "selections to compare", fix)
        values = similarity_to_earlier_rows(kernel, features[compared], largest)
        if largest:
            similarity[n > 1] = np.maximum.accumulate(values)[n[n > 1] - 1]
        else:
            np.divide(np.append(0, np.cumsum(values))[n], n * (n - 1) / 2, similarity, where=n > 1)
    is_full = n_select is not None and n_select <= mask.sum()
    return SelectionReport(
        selected=mask,
        n_selected=count,
        false_selection_proportion=np.cumsum(mask & ~is_target) / np.maximum(count, 1),
        realized_cost=np.cumsum(np.where(mask, cost, 0)) / np.maximum(count, 1),
        similarity=similarity,
        stopping_time=int(np.argmax(count == n_select)) + 1 if is_full else None,
    )


def _as_mask(values: Any, name: str, hint: str) -> Array:
    """Return one boolean for each row, from booleans or from 0 and 1."""
    array = as_target(values)
    if array.ndim != 1 or array.dtype.kind not in "biuf" or not np.isin(array, (0, 1)).all():
        raise ValueError(f"{name} must hold one boolean for each row, {hint}.")
    return array.astype(bool)
