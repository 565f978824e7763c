"""The oracle II-COS rule, on arrays."""

import numpy as np
from numpy.typing import ArrayLike

from ltt_sklearn._utils import Array
from ltt_sklearn._utils._containers import check_rows
from ltt_sklearn._utils._validation import check_number, check_share
from ltt_sklearn.selection._checks import as_column, as_features, check_quota, check_up_to_one
from ltt_sklearn.selection._kernels import rbf
from ltt_sklearn.selection._rule import advance
from ltt_sklearn.selection._state import Arrivals, Rule, new_tally


def iicos_select(
    lfdr: ArrayLike,
    features: ArrayLike | None = None,
    *,
    alpha: float,
    max_similarity: float | None = None,
    gamma: float = 1.0,
    false_cost: ArrayLike = 1.0,
    true_cost: ArrayLike = 0.0,
    n_select: int | None = None,
    max_lfdr: float = 1.0,
) -> Array:
    """Select rows in order by the oracle II-COS rule, given their local false discovery rates.

    A row is selected if, with it, the mean expected cost of the selections is at most ``alpha``
    and their expected pairwise similarity is at most ``max_similarity``. If ``lfdr`` is the true
    chance of being outside the target given the row, both constraints hold at every time.

    Parameters
    ----------
    lfdr : array-like of shape (n_rows,)
        The chance that each row is outside the target, in order of arrival.
    features : array-like of shape (n_rows, n_features), default=None
        What the similarity is measured on, used as given. Read only with ``max_similarity``.
    alpha : float
        The bound on the mean cost; with the default costs, on the false selection rate.
    max_similarity : float, default=None
        The bound K on the mean of ``exp(-gamma * squared distance)`` over pairs of correct
        selections. None gives the individual constraint alone, which is SAST.
    gamma : float, default=1.0
        The scale of the kernel.
    false_cost : float or array-like of shape (n_rows,), default=1.0
        The cost G0 of selecting a row outside the target.
    true_cost : float or array-like of shape (n_rows,), default=0.0
        The cost G1 of selecting a row inside it.
    n_select : int, default=None
        Stop after this many selections; None never stops.
    max_lfdr : float, default=1.0
        Never select a row whose local FDR is above this.

    Returns
    -------
    selected : ndarray of bool of shape (n_rows,)
        The decision on each row.

    See Also
    --------
    IICOSSelector : Estimates the local FDRs from a model, and runs this rule.
    ltt_sklearn.selection.evaluate_selection : Measures the result.

    Examples
    --------
    >>> from ltt_sklearn import iicos_select
    >>> iicos_select([0.3, 0.0, 0.15, 0.2, 0.05], alpha=0.1)
    array([False,  True,  True, False,  True])
    >>> iicos_select([0, 0, 0], [[0.0], [0.1], [3.0]], alpha=0.1, max_similarity=0.2)
    array([ True, False,  True])
    """
    lfdr = as_column(lfdr, "lfdr")
    n_rows = check_rows(lfdr)
    if n_bad := np.count_nonzero((lfdr < 0) | (lfdr > 1)):
        raise ValueError(f"lfdr holds probabilities, but is outside [0, 1] in {n_bad} rows.")
    false_cost = as_column(false_cost, "false_cost", n_rows)
    true_cost = as_column(true_cost, "true_cost", n_rows)
    is_rate = (false_cost == 1).all() and not true_cost.any()
    rule = Rule(
        level=check_share(alpha, "alpha") if is_rate else check_number(alpha, "alpha"),
        max_lfdr=check_up_to_one(max_lfdr, "max_lfdr"),
        max_similarity=None,
        kernel=rbf(check_number(gamma, "gamma", 0)),
    )
    matrix = None
    if max_similarity is not None:
        if features is None:
            raise ValueError("max_similarity needs features to measure the similarity on.")
        rule["max_similarity"] = check_number(max_similarity, "max_similarity", 0)
        matrix = as_features(features, n_rows)
    rows = Arrivals.build(lfdr, false_cost, true_cost, matrix)
    selected = np.zeros(n_rows, bool)
    selected[advance(rule, new_tally(), rows, check_quota(n_select))] = True
    return selected
