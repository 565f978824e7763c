"""Selection by conformal p-values: Benjamini-Hochberg, and the online LOND, SAFFRON and ADDIS.

The online tests have the defaults of the R package onlineFDR.
"""

import math
from collections.abc import Iterator
from itertools import islice
from typing import Any, cast

import numpy as np
from scipy.fft import irfft, rfft
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ltt_sklearn._engine._support import check_supported
from ltt_sklearn._inputs._callers import find_callers
from ltt_sklearn._inputs._wrapper import forget_fit
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._containers import as_rows, count_rows
from ltt_sklearn._utils._random import Seed
from ltt_sklearn._utils._validation import check_option, check_share, warn_user
from ltt_sklearn.exceptions import SelectionStallWarning
from ltt_sklearn.selection._base import BaseSelector, describe_sample, target_score
from ltt_sklearn.selection._certificate import certificate_for_batch
from ltt_sklearn.selection._rule import TOLERANCE, check_n_select

# The papers' λ and τ: a p-value above the first and at most the second spends wealth.
_SPENDING_RANGE = {"saffron": (0.5, 1.0), "addis": (0.25, 0.5)}
_BLOCK = 512  # A power of two.


class ConformalSelector(BaseSelector):
    """Select rows by conformal p-values: from a whole batch with "bh", or one by one.

    A row's p-value is the rank of its score among the calibration rows outside the target.

    "bh" is the Benjamini-Hochberg procedure on those p-values (Jin and Candès, 2023). Its false
    discovery rate is at most ``alpha`` in finite samples, for any model. That is an expectation
    over the calibration rows and the batch, and covers all of the picks together, not a part
    that you keep afterwards.

    LOND, SAFFRON and ADDIS are online tests, and the baselines for II-COS. No guarantee is
    claimed for them: the p-values share the calibration rows, and the proofs for SAFFRON and
    ADDIS assume independent ones.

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
        With "bh" only: the guarantee and what it assumes, as plain data.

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
        is_batch = self.method == "bh"
        alpha = check_share(self.alpha, "alpha")
        self._check_n_select(is_batch)
        callers = find_callers(self)
        if is_batch:
            callers.share_of(None, has_groups=False)
        else:
            _check_online_method(self.method)
        check_supported("ConformalSelector" + " with method='bh'" * is_batch, self, y, params)
        _, outputs, is_target, _, seed = self._fit_target(X, y, params)
        if is_target.all() and not is_batch:
            raise ValueError("Conformal p-values need calibration rows outside the target: got 0.")
        self._seed = seed.value
        self._n_calibration = len(outputs) if is_batch else None
        self.null_scores_ = np.sort(target_score(self._target, outputs, True)[~is_target])
        if is_batch:
            reader, notes = self._score_layout()
            notes.append(describe_sample(self._target, is_target))
            provenance = self._make_provenance(None, callers, seed, outputs, is_target)
            self.certificate_ = certificate_for_batch(
                reader, alpha, len(outputs), notes, provenance
            )
            if alpha * (1 + TOLERANCE) * (len(outputs) + 1) < 1:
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
        X = as_rows(X)
        if not count_rows(X):
            return np.zeros(0)
        outputs = self._outputs(X)
        n_rows = len(outputs)
        scores = target_score(self._target, outputs, True)
        n_null = len(self.null_scores_)
        n_at_least = n_null - np.searchsorted(self.null_scores_, scores, side="left")
        if self._n_calibration is not None:
            return (1 + n_at_least) / (1 + self._n_calibration)
        n_above = n_null - np.searchsorted(self.null_scores_, scores, side="right")
        # A draw in (0, 1] places each row among its ties.
        draws = 1 - Seed(self._seed).stream("ties").random(n_rows) if self.randomize else 1.0
        return (n_above + draws * (1 + n_at_least - n_above)) / (1 + n_null)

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
        p_values = self.p_values(X)
        is_batch = self._n_calibration is not None
        n_select = self._check_n_select(is_batch)
        if is_batch:
            return benjamini_hochberg(p_values, cast(float, self.certificate_.claims[0].target))
        method = _check_online_method(self.method)
        return reject_online(p_values, method, check_share(self.alpha, "alpha"), n_select)

    def _check_n_select(self, is_batch: bool) -> int | None:
        if is_batch and self.n_select is not None:
            raise ValueError(
                f"method='bh' cannot take n_select={self.n_select!r}: its guarantee covers all of "
                "its picks together, and a part of them can have a higher false discovery rate. "
                "Leave n_select=None, or use IICOSSelector.select_batch for a quota."
            )
        return check_n_select(self.n_select)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        # It has no `predict`. The classifier tags stay, since they say which labels it takes.
        tags.estimator_type = None
        tags.regressor_tags = None
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "null_scores_")


def benjamini_hochberg(p_values: Array, alpha: float) -> Array:
    """Select the k smallest of m p-values, for the largest k with a k-th at most α k / m."""
    ordered = np.sort(p_values)
    limits = alpha * (1 + TOLERANCE) * np.arange(1, len(ordered) + 1) / len(ordered)
    return p_values <= ordered[ordered <= limits].max(initial=0)


def _check_online_method(method: str) -> str:
    if method == "sast":
        raise ValueError("SAST uses no p-values: it is IICOSSelector with similarity=None.")
    if check_option(method, "method", ("bh", "lond", "saffron", "addis")) == "bh":
        raise ValueError("method was set to 'bh' after fit. Call fit again.")
    return method


def reject_online(p_values: Array, method: str, alpha: float, n_select: int | None) -> Array:
    """Test the p-values in order, until ``n_select`` have been rejected."""
    if method == "lond":
        rejections = _lond(p_values, alpha)
    else:
        rejections = _addis(p_values, alpha, *_SPENDING_RANGE[method])
    selected = np.zeros(len(p_values), bool)
    selected[list(islice(rejections, n_select))] = True
    return selected


def _lond(p_values: Array, alpha: float) -> Iterator[int]:
    times = np.arange(1, len(p_values) + 1)
    shares = 0.07720838 * np.log(times.clip(2)) / (times * np.exp(np.sqrt(np.log(times))))
    count = 0
    for t, (p_value, level) in enumerate(zip(p_values.tolist(), alpha * shares, strict=True)):
        if p_value <= level * (count + 1):
            count += 1
            yield t


def _addis(p_values: Array, alpha: float, low: float, high: float) -> Iterator[int]:
    """Yield the positions that ADDIS rejects. With ``high=1`` it is SAFFRON.

    A step is a p-value that spends wealth. Each rejection earns wealth, which is shared over the
    later steps, so the levels are a convolution. A rejection updates its own block of steps at
    once. Later steps are updated in ranges that double, for a total time of order n log² n.
    """
    n_steps = 2 * len(p_values) + _BLOCK
    shares = (high - low) * 0.4374901658 / np.arange(1, n_steps + 1) ** 1.6
    earned = np.zeros(n_steps)
    levels = np.zeros(n_steps)
    reward = earned[0] = alpha / 2  # The first rejection earns the rest of alpha.
    levels[:_BLOCK] = reward * shares[:_BLOCK]
    step = 0
    for t, p_value in enumerate(p_values.tolist()):
        if p_value <= low and p_value <= levels[step]:
            n_left = _BLOCK - step % _BLOCK
            levels[step : step + n_left] += reward * shares[:n_left]
            earned[step] += reward
            reward = alpha
            yield t
        elif low < p_value <= high:
            step += 1
            if step % _BLOCK == 0:
                size = step & -step  # The largest power of two that divides it.
                spectrum = rfft(earned[step - size : step], 2 * size) * rfft(shares[: 2 * size])
                levels[step : step + size] += irfft(spectrum)[size:]
