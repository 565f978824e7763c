"""Scorers for ``GridSearchCV`` and ``cross_validate``."""

from typing import Any

import numpy as np
from sklearn.utils.metadata_routing import MetadataRequest
from sklearn.utils.validation import check_is_fitted

from ltt_sklearn._calibrator._base import figures, held_out
from ltt_sklearn._saving import Saved
from ltt_sklearn.model_selection._folds import quiet, unwrap
from ltt_sklearn.risks import RiskFunction


class Scorer(Saved):
    """One held-out figure, higher being better. :func:`make_scorers` builds these.

    Call it as ``scorer(estimator, X, y, **metadata)``. It requests its metadata by itself.

    See Also
    --------
    make_scorers : Builds the scorers of an estimator.

    Examples
    --------
    >>> import numpy as np
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.model_selection import make_scorers
    >>> from ltt_sklearn.risks import Recall
    >>> rng = np.random.default_rng(0)
    >>> scores = rng.beta(0.5, 0.5, 2000)
    >>> y = rng.random(2000) < scores
    >>> flagger = LTTCalibrator("precomputed", Recall(0.9)).fit(scores[:1000], y[:1000])
    >>> scorer = make_scorers(flagger)["recall"]
    >>> round(scorer(flagger, scores[1000:], y[1000:]), 1)
    0.9
    """

    def __init__(
        self, figure: str, risk: RiskFunction | None = None, needs: tuple[str, ...] = ()
    ) -> None:
        self._figure = figure
        self._risk = risk
        self._needs = tuple(name for name in needs if name != "X")

    def __call__(self, estimator: Any, X: Any, y: Any = None, **params: Any) -> float:
        """Score a fitted estimator.

        Parameters
        ----------
        estimator : LTTCalibrator or IICOSSelector
            Or a search or Pipeline that ends in one.
        X : array-like of shape (n_rows, ...)
            Held-out rows; a selector reads them as one stream, in order.
        y : array-like of shape (n_rows,) or (n_rows, n_labels), default=None
            The truth. Leave it out if the figure does not read it.
        **params : array-like of shape (n_rows,)
            The per-row metadata that the risk needs and, for a calibrator, ``groups`` and
            ``sample_weight``.

        Returns
        -------
        score : float
            NaN where it is undefined.
        """
        estimator, X = unwrap(estimator, X)
        check_is_fitted(estimator)
        if self._figure == "certified":
            return float(estimator.certified_)
        if self._figure == "objective":
            return estimator.score(X, y, **params)
        risk = (self._risk or estimator.risks_[0]) if self._figure == "risk" else None
        with quiet():
            found = held_out(estimator, X, y, params, risk)
        if risk is None:
            value = found.figures[self._figure]
            return value if self._figure == "n_selected" else -value
        if not found.observed:
            return np.nan
        worst = max(
            found.observed, key=lambda each: np.nan_to_num(each.losses.mean()[0], nan=-np.inf)
        )
        if not worst.constraint.higher_is_better:
            return -worst.estimate
        return worst.estimate - 1 if self._risk is None else worst.estimate

    def get_metadata_routing(self) -> MetadataRequest:
        """Request what the figure reads.

        Returns
        -------
        routing : MetadataRequest
            The metadata that this scorer consumes.
        """
        routing = MetadataRequest(owner=type(self).__name__)
        for name in self._needs:
            routing.score.add_request(param=name, alias=True)
        return routing

    def _accept_sample_weight(self) -> bool:
        return "sample_weight" in self._needs  # GridSearchCV asks, when routing is off.

    def __repr__(self) -> str:
        return f"Scorer({self._figure if self._risk is None else self._risk!r})"


def make_scorers(estimator: Any) -> dict[str, Scorer]:
    """Return scorers for an estimator, to pass whole or one by one as ``scoring``.

    As in scikit-learn, higher is better, and a figure that is better when low is negated and has
    the prefix ``neg_``. Scores describe; they certify nothing.

    Parameters
    ----------
    estimator : LTTCalibrator or IICOSSelector
        Fitted or not, or a search or Pipeline that ends in one.

    Returns
    -------
    scorers : dict of Scorer
        For a calibrator: ``"certified"`` (1 or 0), ``"objective"`` (its ``score``), and each risk,
        such as ``"precision"`` or ``"neg_false_discovery_rate"``; with ``risk=None``,
        ``"neg_risk"``. A risk is NaN where no row counts, and for ``PerGroup`` is the worst
        segment's.

        For a selector: ``"neg_false_selection_proportion"``, ``"n_selected"``, and where they
        apply ``"neg_cost"``, ``"neg_similarity"``, ``"neg_stopping_time"`` (NaN if the rows run
        out first) and ``"certified"``.

    See Also
    --------
    Scorer : One of the scorers.
    LTTCalibratorCV : A search that keeps the guarantee.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.model_selection import cross_validate
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.model_selection import make_scorers
    >>> from ltt_sklearn.risks import Precision
    >>> rng = np.random.default_rng(0)
    >>> scores = rng.beta(0.5, 0.5, 3000)
    >>> y = rng.random(3000) < scores
    >>> calibrator = LTTCalibrator("precomputed", Precision(0.8))
    >>> scorers = make_scorers(calibrator)
    >>> list(scorers)
    ['precision', 'objective', 'certified']
    >>> cross_validate(calibrator, scores, y, cv=3, scoring=scorers)["test_certified"]
    array([1., 1., 1.])
    """
    return {name: Scorer(*figure) for name, figure in figures(unwrap(estimator)[0]).items()}
