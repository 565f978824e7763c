"""The paper's baselines: online multiple testing on conformal p-values."""

from typing import Any

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ltt_sklearn._model._outputs import model_outputs
from ltt_sklearn._model._wrapper import forget_fit
from ltt_sklearn._utils._containers import check_columns, check_rows
from ltt_sklearn._utils._packaging import import_extra
from ltt_sklearn._utils._random import Seed
from ltt_sklearn._utils._typing import Array
from ltt_sklearn._utils._validation import check_option, check_share
from ltt_sklearn.selection._base import BaseSelector
from ltt_sklearn.selection._checks import check_quota
from ltt_sklearn.selection._target import target_score


def conformal_p_values(null_scores: Array, scores: Array, draws: Array | float) -> Array:
    """Rank scores among the sorted null scores; ``draws`` in (0, 1] place each within its ties."""
    below = np.searchsorted(null_scores, scores, side="left")
    up_to = np.searchsorted(null_scores, scores, side="right")
    return (len(null_scores) - up_to + draws * (1 + up_to - below)) / (len(null_scores) + 1)


def start_test(method: str, alpha: float) -> Any:
    """Return a fresh online test, with the defaults of the R package onlineFDR."""
    if method == "sast":
        raise ValueError("SAST uses no p-values: it is IICOSSelector with similarity=None.")
    check_option(method, "method", ("lond", "saffron", "addis"))
    tests = import_extra("online_fdr.p_values", "baselines")
    if method == "lond":
        return tests.Lond(alpha)
    if method == "saffron":
        return tests.Saffron(alpha, wealth=alpha / 2, lambda_=0.5)
    return tests.Addis(alpha, wealth=alpha / 2, lambda_=0.25, tau=0.5)


def run_test(test: Any, p_values: Array, n_select: int | None) -> Array:
    """Feed p-values to an online test until it has rejected ``n_select``."""
    selected, count = np.zeros(len(p_values), bool), 0
    for t, p_value in enumerate(p_values.tolist()):
        if test.test_one(p_value):
            selected[t], count = True, count + 1
            if count == n_select:
                break
    return selected


class ConformalSelector(BaseSelector):
    """Select rows by LOND, SAFFRON or ADDIS on conformal p-values: the baselines for II-COS.

    A row's p-value is the rank of its score among the calibration rows outside the target. Each
    is valid, but they share the calibration rows, and the proofs for SAFFRON and ADDIS assume
    independent p-values: no guarantee is claimed. There is no constraint on similarity. It needs
    the ``baselines`` extra, and SAFFRON and ADDIS take time in proportion to rows times
    selections.

    Parameters
    ----------
    estimator : estimator or "precomputed"
        A classifier, regressor or Pipeline; with "precomputed", X holds the scores, and a single
        column must rise towards the target, or be a prediction of a numeric label.
    method : {"lond", "saffron", "addis"}, default="saffron"
        The online test, with the defaults of the R package onlineFDR.
    alpha : float, default=0.1
        The false discovery rate that it aims at.
    target : label, list of labels or Interval, default=None
        What is wanted. None is ``classes_[1]`` of a binary classifier.
    n_select : int, default=None
        Stop after this many selections; None never stops.
    randomize : bool, default=True
        Whether to break ties at random. Without it, tied scores give p-values far from uniform,
        and ADDIS can exceed ``alpha``.
    response_method : {"auto", "predict_proba", "decision_function", "predict"}, default="auto"
        The model's method that gives the scores; "auto" takes the first that it has.
    cv : "prefit", float or splitter, default="prefit"
        "prefit" never trains. A share, or a splitter with one split, trains a clone on one part
        of the rows and calibrates on the other.
    random_state : int, RandomState or None, default=0
        Seeds the split and the ties.

    Attributes
    ----------
    estimator_ : estimator
        The fitted model.
    classes_ : ndarray of shape (n_classes,)
        The labels, for a classifier.
    null_scores_ : ndarray of shape (n_null_rows,)
        The sorted scores of the calibration rows outside the target.

    Examples
    --------
    >>> import numpy as np
    >>> from ltt_sklearn.selection import ConformalSelector
    >>> y = np.arange(2000) % 2
    >>> scores = np.random.default_rng(0).normal(5 * y)
    >>> ConformalSelector("precomputed", method="lond").fit(scores, y).select([0.3, 6.0])
    array([False,  True])
    """

    def __init__(
        self,
        estimator: Any,
        method: str = "saffron",
        *,
        alpha: float = 0.1,
        target: Any = None,
        n_select: int | None = None,
        randomize: bool = True,
        response_method: str = "auto",
        cv: Any = "prefit",
        random_state: Any = 0,
    ) -> None:
        self.estimator = estimator
        self.method = method
        self.alpha = alpha
        self.target = target
        self.n_select = n_select
        self.randomize = randomize
        self.response_method = response_method
        self.cv = cv
        self.random_state = random_state

    def fit(self, X: Any, y: Any, **params: Any) -> "ConformalSelector":
        """Record the scores of the calibration rows outside the target.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            Rows that the model was not trained on.
        y : array-like of shape (n_rows,)
            Their labels.
        **params : dict
            ``groups``, for the split made by ``cv``.

        Returns
        -------
        self : object
            The fitted selector.
        """
        forget_fit(self)
        self._start_test()
        check_quota(self.n_select)
        _, outputs, is_target, _, seed = self._fit_target(X, y, params)
        if is_target.all():
            raise ValueError("Conformal p-values need calibration rows outside the target: got 0.")
        self._seed = seed.value
        self.null_scores_ = np.sort(target_score(self._target, outputs, True)[~is_target])
        return self

    def p_values(self, X: Any) -> Array:
        """Return each row's conformal p-value for the hypothesis that it is outside the target.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            A whole stream. Ties are broken by the seed and the row's position.

        Returns
        -------
        p_values : ndarray of shape (n_rows,)
            In (0, 1].
        """
        check_is_fitted(self)
        n_rows = check_rows(X)
        check_columns(self._columns, X)
        outputs = model_outputs(self.estimator_, self._target["method"], X)
        draws = 1 - Seed(self._seed).stream("ties").random(n_rows) if self.randomize else 1.0
        scores = target_score(self._target, outputs, True)
        return conformal_p_values(self.null_scores_, scores, draws)

    def select(self, X: Any) -> Array:
        """Run one fresh stream over the rows, in order.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The stream.

        Returns
        -------
        selected : ndarray of bool of shape (n_rows,)
            The decision on each row.
        """
        return run_test(self._start_test(), self.p_values(X), check_quota(self.n_select))

    def _start_test(self) -> Any:
        return start_test(self.method, check_share(self.alpha, "alpha"))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = tags.classifier_tags = tags.regressor_tags = None  # No `predict`.
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "null_scores_")
