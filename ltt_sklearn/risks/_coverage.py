"""Risks that apply to classifiers and regressors alike."""

from ltt_sklearn._core._outcome import Outcome
from ltt_sklearn._utils._typing import Array
from ltt_sklearn.risks._base import AtLeast, AtMost
from ltt_sklearn.risks._tags import RiskStructure, RiskTags


class Coverage(AtLeast):
    """Of the rows answered, the share whose set or interval holds the truth.

    A multilabel row is covered when its set holds all of its true labels.

    Parameters
    ----------
    at_least : float, default=0.9
        The target, strictly between 0 and 1.
    weight : str or callable, default=None
        What each row is worth, such as an amount of money: the name of a column of X or of an
        argument of ``fit``, or a function of X. The rate is then a share of the total worth.
    max_weight : float, default=None
        The cap on one row's worth, which ``weight`` needs. Choose it without looking at the
        calibration rows. The guarantee is about the capped amounts.

    See Also
    --------
    ltt_sklearn.rules.PredictionSet : Its rule for classifiers.
    ltt_sklearn.rules.PredictionInterval : Its rule for regressors.

    Examples
    --------
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.risks import Coverage
    >>> risk = Coverage(at_least=0.9)
    >>> calibrator = LTTCalibrator("precomputed", risk)
    """

    def __ltt_tags__(self) -> RiskTags:
        return self._tags(
            set=RiskStructure("included", 1, "monotone", objective="set_size"),
            interval=RiskStructure("included", 1, "monotone", objective="width"),
        )

    def loss(self, outcome: Outcome) -> Array:
        """Return whether each row is not covered."""
        return ~outcome.covered

    def where(self, outcome: Outcome) -> Array:
        """Return the answered rows."""
        return outcome.answered


class AbstentionRate(AtMost):
    """The share of all rows that the rule declines.

    Parameters
    ----------
    alpha : float, default=0.1
        The target, strictly between 0 and 1.
    weight : str or callable, default=None
        What each row is worth, such as an amount of money: the name of a column of X or of an
        argument of ``fit``, or a function of X. The rate is then a share of the total worth.
    max_weight : float, default=None
        The cap on one row's worth, which ``weight`` needs. Choose it without looking at the
        calibration rows. The guarantee is about the capped amounts.

    See Also
    --------
    Accuracy : The usual target beside it.

    Examples
    --------
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.risks import AbstentionRate
    >>> risk = AbstentionRate(alpha=0.2)
    >>> calibrator = LTTCalibrator("precomputed", risk)
    """

    def __ltt_tags__(self) -> RiskTags:
        shape = RiskStructure("answered", 1, "monotone")
        return self._tags(shape, shape, shape, shape)

    def loss(self, outcome: Outcome) -> Array:
        """Return whether each row is declined."""
        return ~outcome.answered
