"""Selection by conformal p-values: Benjamini-Hochberg in a batch, and the online baselines."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ltt_sklearn._certification._issuing import DataDigest
from ltt_sklearn._inputs._callers import find_callers
from ltt_sklearn._inputs._wrapper import forget_fit
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._containers import check_rows
from ltt_sklearn._utils._random import Seed
from ltt_sklearn._utils._validation import check_option, check_share, import_extra, warn_user
from ltt_sklearn.exceptions import SelectionStallWarning
from ltt_sklearn.selection._base import BaseSelector
from ltt_sklearn.selection._checks import check_quota
from ltt_sklearn.selection._scores import read_scores
from ltt_sklearn.selection._state import TIE
from ltt_sklearn.selection._summary import certificate_for_batch
from ltt_sklearn.selection._target import describe_sample, target_score


def conformal_p_values(null_scores: Array, scores: Array, draws: Array | float) -> Array:
    """Rank scores among the sorted null scores; ``draws`` in (0, 1] place each within its ties."""
    below = np.searchsorted(null_scores, scores, side="left")
    up_to = np.searchsorted(null_scores, scores, side="right")
    return (len(null_scores) - up_to + draws * (1 + up_to - below)) / (len(null_scores) + 1)


def benjamini_hochberg(p_values: Array, alpha: float) -> Array:
    """Select the k smallest of m p-values, for the largest k with a k-th at most α k / m."""
    ordered = np.sort(p_values)
    limits = alpha * (1 + TIE) * np.arange(1, len(ordered) + 1) / len(ordered)
    return p_values <= ordered[ordered <= limits].max(initial=0)


def start_test(method: str, alpha: float) -> Any:
    """Return a fresh online test, with the defaults of the R package onlineFDR."""
    if method == "sast":
        raise ValueError("SAST uses no p-values: it is IICOSSelector with similarity=None.")
    if check_option(method, "method", ("bh", "lond", "saffron", "addis")) == "bh":
        raise ValueError("method was set to 'bh' after fit. Call fit again.")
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
    """Select rows by conformal p-values: from a whole batch with "bh", or one by one.

    A row's p-value is the rank of its score among the calibration rows outside the target.

    "bh" is the Benjamini-Hochberg procedure on those p-values (Jin and Candès, 2023). Its false
    discovery rate is at most ``alpha`` in finite samples, for any model. That is an expectation
    over the calibration rows and the batch, and covers all of the picks together, not a part
    that you keep afterwards.

    LOND, SAFFRON and ADDIS are online tests, and the baselines for II-COS. No guarantee is
    claimed for them: the p-values share the calibration rows, and the proofs for SAFFRON and
    ADDIS assume independent ones. They need the ``baselines`` extra, and the last two take time
    in proportion to rows times selections.

    Parameters
    ----------
    estimator : estimator or "precomputed"
        A classifier, regressor or Pipeline; with "precomputed", X holds the scores, and a single
        column must rise towards the target, or be a prediction of a numeric label.
    method : {"bh", "lond", "saffron", "addis"}, default="bh"
        The test. The online ones have the defaults of the R package onlineFDR.
    alpha : float, default=0.1
        The target for the false discovery rate.
    target : label, list of labels or Interval, default=None
        What is wanted. None is ``classes_[1]`` of a binary classifier.
    n_select : int, default=None
        Stop after this many selections; None never stops. "bh" refuses it.
    randomize : bool, default=True
        Whether an online test breaks ties at random. Without it, tied scores give p-values far
        from uniform, and ADDIS can exceed ``alpha``. "bh" is never random.
    score_column : str or int, default=None
        With "precomputed", the name or position of the column of X that holds the score. The
        other columns may then hold anything. None reads all of X as scores.
    response_method : {"auto", "predict_proba", "decision_function", "predict"}, default="auto"
        The model's method that gives the scores; "auto" takes the first that it has.
    cv : "prefit", float or splitter, default="prefit"
        "prefit" never trains. A share, or a splitter with one split, trains a clone on one part
        of the rows and calibrates on the other.
    random_state : int, RandomState or None, default=None
        Seeds the split and the ties.

    Attributes
    ----------
    estimator_ : estimator
        The fitted model.
    classes_ : ndarray of shape (n_classes,)
        The labels, for a classifier.
    null_scores_ : ndarray of shape (n_null_rows,)
        The sorted scores of the calibration rows outside the target.
    certificate_ : Certificate
        With "bh" only: the promise and what it assumes, as plain data.

    See Also
    --------
    ltt_sklearn.IICOSSelector : For a stream, a quota, costs or diversity.
    ltt_sklearn.LTTCalibrator : One fixed threshold with a certified precision.

    Examples
    --------
    >>> import numpy as np
    >>> from ltt_sklearn.selection import ConformalSelector
    >>> y = np.arange(2000) % 2
    >>> scores = np.random.default_rng(0).normal(5 * y)
    >>> selector = ConformalSelector("precomputed", alpha=0.1).fit(scores, y)
    >>> selector.select([0.3, 6.0, 4.2])
    array([False,  True,  True])
    """

    _n_calibration: int | None = None  # Set by a fit with "bh".

    def __init__(
        self,
        estimator: Any,
        method: str = "bh",
        *,
        alpha: float = 0.1,
        target: Any = None,
        n_select: int | None = None,
        randomize: bool = True,
        score_column: str | int | None = None,
        response_method: str = "auto",
        cv: Any = "prefit",
        random_state: Any = None,
    ) -> None:
        self.estimator = estimator
        self.method = method
        self.alpha = alpha
        self.target = target
        self.n_select = n_select
        self.randomize = randomize
        self.score_column = score_column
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
            ``groups``, for the split made by ``cv``; "bh" refuses it.

        Returns
        -------
        self : object
            The fitted selector.
        """
        forget_fit(self)
        is_batch, alpha = self.method == "bh", check_share(self.alpha, "alpha")
        self._quota(is_batch)
        if not is_batch:
            start_test(self.method, alpha)
        callers = find_callers(self)
        if is_batch:
            callers.share_of(None, has_groups=False)
        promise = "method='bh'" if is_batch else None
        _, outputs, is_target, _, seed = self._fit_target(X, y, params, promise)
        if is_target.all() and not is_batch:
            raise ValueError("Conformal p-values need calibration rows outside the target: got 0.")
        self._seed, self._n_calibration = seed.value, len(outputs) if is_batch else None
        self.null_scores_ = np.sort(target_score(self._target, outputs, True)[~is_target])
        if is_batch:
            reader, notes = self._score_layout()
            notes.append(describe_sample(self._target, is_target))
            digest = DataDigest().update(outputs, is_target).hexdigest()
            self.certificate_ = certificate_for_batch(
                reader, alpha, len(outputs), notes, cautions=self._cautions, data_sha256=digest
            )
            method = {**self.certificate_.method, **callers.describe(), **seed.describe()}
            self.certificate_ = replace(self.certificate_, method=method)
            if alpha * (1 + TIE) * (len(outputs) + 1) < 1:
                warn_user(
                    f"Nothing can be selected: alpha={alpha:g} needs at least "
                    f"{math.ceil(1 / alpha - 1):,} calibration rows, and there are "
                    f"{len(outputs):,}. Label more rows.",
                    SelectionStallWarning,
                )
        return self

    def p_values(self, X: Any) -> Array:
        """Return each row's conformal p-value for the hypothesis that it is outside the target.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            A whole batch or stream. An online test breaks ties by the seed and the position.

        Returns
        -------
        p_values : ndarray of shape (n_rows,)
            In (0, 1]. With "bh", it is (1 + the calibration rows outside the target that score
            at least as high) / (1 + all calibration rows).
        """
        check_is_fitted(self)
        n_rows = check_rows(X)
        outputs = read_scores(self.estimator_, self._target, self._columns, X)
        scores = target_score(self._target, outputs, True)
        if self._n_calibration is not None:
            n_higher = len(self.null_scores_) - np.searchsorted(self.null_scores_, scores)
            return (1 + n_higher) / (1 + self._n_calibration)
        draws = 1 - Seed(self._seed).stream("ties").random(n_rows) if self.randomize else 1.0
        return conformal_p_values(self.null_scores_, scores, draws)

    def select(self, X: Any) -> Array:
        """Select from a whole batch with "bh"; otherwise run one fresh stream over the rows.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The batch, or the stream in order of arrival.

        Returns
        -------
        selected : ndarray of bool of shape (n_rows,)
            The decision on each row.
        """
        p_values, is_batch = self.p_values(X), self._n_calibration is not None
        n_select = self._quota(is_batch)
        if is_batch:
            return benjamini_hochberg(p_values, self.certificate_.claims[0].target)
        test = start_test(self.method, check_share(self.alpha, "alpha"))
        return run_test(test, p_values, n_select)

    def _quota(self, is_batch: bool) -> int | None:
        if is_batch and self.n_select is not None:
            raise ValueError(
                f"method='bh' cannot take n_select={self.n_select!r}: its guarantee covers all of "
                "its picks together, and a part of them can have a higher false discovery rate. "
                "Leave n_select=None, or use IICOSSelector.select_batch for a quota."
            )
        return check_quota(self.n_select)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = tags.classifier_tags = tags.regressor_tags = None  # No `predict`.
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "null_scores_")
