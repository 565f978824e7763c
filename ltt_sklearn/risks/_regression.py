"""Risks on numeric predictions, among the rows answered."""

import numpy as np

from ltt_sklearn._core._outcome import Outcome
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._validation import check_number
from ltt_sklearn.risks._base import Rate, RiskFunction, RiskStructure, RiskTags, Target, Weight

_AMONG_ANSWERED = RiskStructure("answered", -1, "nested", "answered rows")
_CAPPED = "The guarantee is about the capped error; {:.1%} of answered rows were capped."


class ErrorAbove(Rate):
    """Of the rows answered, the share whose absolute error exceeds a tolerance.

    The loss is 0 or 1, so the test is exact however large the errors are.

    Parameters
    ----------
    tolerance : float
        The largest acceptable absolute error, in the units of y.
    alpha : float or "best", default=0.1
        The target, strictly between 0 and 1.
    weight : str or callable, default=None
        The weight of each row, such as an amount of money: the name of a column of X or of an
        argument of ``fit``, or a function of X. The rate is then a share of the total weight.
    max_weight : float, default=None
        The cap on one row's weight, required with ``weight``. Choose it without looking at the
        calibration rows. The guarantee is about the capped weights.

    See Also
    --------
    MeanAbsoluteError : A bound on the mean error.

    Examples
    --------
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.risks import ErrorAbove
    >>> risk = ErrorAbove(tolerance=5, alpha=0.1)
    >>> calibrator = LTTCalibrator("precomputed", risk)
    """

    def __init__(
        self,
        tolerance: float,
        alpha: Target = 0.1,
        *,
        weight: Weight = None,
        max_weight: float | None = None,
    ) -> None:
        self.tolerance = tolerance
        self.alpha = alpha
        self.weight = weight
        self.max_weight = max_weight

    def loss(self, outcome: Outcome) -> Array:
        """Return whether each row's error exceeds the tolerance."""
        return outcome.error > self._tolerance()

    def where(self, outcome: Outcome) -> Array:
        """Return the answered rows."""
        return outcome.answered

    def _tolerance(self) -> float:
        return 0.0 if self.tolerance == 0 else check_number(self.tolerance, "tolerance", 0)

    def __ltt_tags__(self) -> RiskTags:
        metric = f"share of errors above {self._tolerance():g}"
        return self._tags(value=_AMONG_ANSWERED, metric=metric)


class _MeanError(RiskFunction):
    _power: int

    def __init__(self, alpha: Target, max_loss: float | None = None) -> None:
        self.alpha = alpha
        self.max_loss = max_loss

    @property
    def bounds(self) -> tuple[float, float]:
        """The range of the loss."""
        return 0.0, np.inf if self.max_loss is None else check_number(self.max_loss, "max_loss", 0)

    def loss(self, outcome: Outcome) -> Array:
        """Return each row's error, capped at ``max_loss``."""
        return np.minimum(outcome.error**self._power, self.bounds[1])

    def where(self, outcome: Outcome) -> Array:
        """Return the answered rows."""
        return outcome.answered

    def _capped(self, outcome: Outcome) -> tuple[Array, Array]:
        return outcome.error**self._power > self.bounds[1], outcome.answered

    def __ltt_tags__(self) -> RiskTags:
        if self.max_loss is None:
            return RiskTags(value=_AMONG_ANSWERED)
        metric = "mean absolute error" if self._power == 1 else "mean squared error"
        return RiskTags(
            value=_AMONG_ANSWERED,
            metric=f"{metric} (each row's capped at {self.bounds[1]:g})",
            notes={"value": (_CAPPED, self._capped)},
        )


class MeanAbsoluteError(_MeanError):
    """The mean absolute error among the rows answered, with each error capped at ``max_loss``.

    Parameters
    ----------
    alpha : float or "best"
        The target, in the units of y.
    max_loss : float, default=None
        The cap, chosen before seeing the calibration rows. A finite-sample guarantee needs one,
        and is then about the capped error. Without it only ``CentralLimit`` can test it.

    See Also
    --------
    ErrorAbove : Exact however large the errors are.
    MeanSquaredError : The same for squared errors.

    Examples
    --------
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.risks import MeanAbsoluteError
    >>> risk = MeanAbsoluteError(alpha=2, max_loss=10)
    >>> calibrator = LTTCalibrator("precomputed", risk)
    """

    _power = 1


class MeanSquaredError(_MeanError):
    """The mean squared error among the rows answered, with each error capped at ``max_loss``.

    Parameters
    ----------
    alpha : float or "best"
        The target, in squared units of y.
    max_loss : float, default=None
        The cap on a row's squared error, chosen before seeing the calibration rows. A
        finite-sample guarantee needs one, and is then about the capped error. Without it only
        ``CentralLimit`` can test it.

    See Also
    --------
    MeanAbsoluteError : The same for absolute errors.

    Examples
    --------
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.risks import MeanSquaredError
    >>> risk = MeanSquaredError(alpha=4, max_loss=100)
    >>> calibrator = LTTCalibrator("precomputed", risk)
    """

    _power = 2
