"""Risks on predicted labels and on sets of labels."""

import numpy as np

from ltt_sklearn._core._outcome import Outcome
from ltt_sklearn._utils._typing import Array
from ltt_sklearn.risks._base import AtLeast, AtMost, Rate
from ltt_sklearn.risks._tags import RiskStructure, RiskTags

_MISSED_LABELS = RiskStructure(
    "included", 1, "monotone", "rows with a true label", "set_size", "multilabel"
)
_EMPTY_SETS = "An empty set has no false label; {:.1%} of the sets are not empty."


def _in_class(side: str, part: str, safer: int) -> RiskStructure:
    """Describe a rate among the rows of one true class."""
    objective = "precision" if side == "positive" else "recall"
    return RiskStructure(part, safer, "monotone", f"{side} rows", objective, False, side, side)


def _among(part: str, noun: str, objective: str, errors_in: str, correct_in: str) -> RiskStructure:
    """Describe a rate among the rows given one answer."""
    return RiskStructure(part, -1, "nested", noun, objective, False, errors_in, correct_in)


def _missed_share(outcome: Outcome) -> Array:
    return (outcome.n_true - outcome.hits) / np.maximum(outcome.n_true, 1)


def _non_empty(outcome: Outcome) -> tuple[Array, None]:
    return outcome.size > 0, None


class _FalseDiscoveries(Rate):
    def __ltt_tags__(self) -> RiskTags:
        return self._tags(
            label=_among("selected", "flagged rows", "recall", "negative", "positive"),
            set=RiskStructure("included", -1, "trend", "rows", "recall", fractional=True),
            notes={"set": (_EMPTY_SETS, _non_empty)},
        )

    def loss(self, outcome: Outcome) -> Array:
        """Return whether each row is negative, or the share of each set that is false."""
        if outcome.kind == "set":
            return (outcome.size - outcome.hits) / np.maximum(outcome.size, 1)
        return ~outcome.positive

    def where(self, outcome: Outcome) -> Array:
        """Return the selected rows, or the rows given a set."""
        return outcome.answered if outcome.kind == "set" else outcome.selected


class Precision(AtLeast, _FalseDiscoveries):
    """Of the rows predicted ``pos_label``, the share that have it.

    On sets of labels it is 1 minus :class:`FalseDiscoveryRate`.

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
    FalseDiscoveryRate : The same, as an upper bound on the false share.
    Recall : The usual objective beside it.

    Examples
    --------
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.risks import Precision
    >>> risk = Precision(at_least=0.9)
    >>> calibrator = LTTCalibrator("precomputed", risk)
    """


class FalseDiscoveryRate(AtMost, _FalseDiscoveries):
    """Of the rows predicted ``pos_label``, the share that do not have it.

    On sets of labels it is the mean over rows of the share of the set that is false; an empty
    set costs 0. In online selection it is the false selection rate.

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
    Precision : The same, as a lower bound on the true share.

    Examples
    --------
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.risks import FalseDiscoveryRate
    >>> risk = FalseDiscoveryRate(alpha=0.05)
    >>> calibrator = LTTCalibrator("precomputed", risk)
    """


class Recall(AtLeast):
    """Of the rows that have ``pos_label``, the share predicted so; a declined row is a miss.

    On sets of labels it is the mean share of a row's true labels that are in its set, over the
    rows that have a true label.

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
    FalseNegativeRate : Does not count a declined row as a miss.
    Precision : The usual objective beside it.

    Examples
    --------
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.risks import Recall
    >>> risk = Recall(at_least=0.8, weight="amount", max_weight=500)
    >>> calibrator = LTTCalibrator("precomputed", risk)
    """

    def __ltt_tags__(self) -> RiskTags:
        return self._tags(_in_class("positive", "selected", 1), _MISSED_LABELS)

    def loss(self, outcome: Outcome) -> Array:
        """Return whether each row is not selected, or the share of its labels missed."""
        return _missed_share(outcome) if outcome.kind == "set" else ~outcome.selected

    def where(self, outcome: Outcome) -> Array:
        """Return the positive rows, or the rows that have a true label."""
        return outcome.n_true > 0 if outcome.kind == "set" else outcome.positive


class FalseNegativeRate(AtMost):
    """Of the rows that have ``pos_label``, the share given another label.

    A declined row is not a false negative; where none is declined, this is 1 minus
    :class:`Recall`, on sets of labels too.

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
    Recall : Counts a declined row as a miss.

    Examples
    --------
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.risks import FalseNegativeRate
    >>> risk = FalseNegativeRate(alpha=0.05)
    >>> calibrator = LTTCalibrator("precomputed", risk)
    """

    def __ltt_tags__(self) -> RiskTags:
        return self._tags(_in_class("positive", "rejected", -1), _MISSED_LABELS)

    def loss(self, outcome: Outcome) -> Array:
        """Return whether each row is rejected, or the share of its labels left out."""
        if outcome.kind == "set":
            return _missed_share(outcome) * outcome.answered
        return outcome.rejected

    def where(self, outcome: Outcome) -> Array:
        """Return the positive rows, or the rows that have a true label."""
        return outcome.n_true > 0 if outcome.kind == "set" else outcome.positive


class Specificity(AtLeast):
    """Of the rows without ``pos_label``, the share given another label; declining is a miss.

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
    FalsePositiveRate : Does not count a declined row as an error.

    Examples
    --------
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.risks import Specificity
    >>> risk = Specificity(at_least=0.99)
    >>> calibrator = LTTCalibrator("precomputed", risk)
    """

    def __ltt_tags__(self) -> RiskTags:
        return self._tags(_in_class("negative", "rejected", 1))

    def loss(self, outcome: Outcome) -> Array:
        """Return whether each row is not rejected."""
        return ~outcome.rejected

    def where(self, outcome: Outcome) -> Array:
        """Return the negative rows."""
        return ~outcome.positive


class FalsePositiveRate(AtMost):
    """Of the rows without ``pos_label``, the share predicted ``pos_label``.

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
    Specificity : Counts a declined row as an error.

    Examples
    --------
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.risks import FalsePositiveRate
    >>> risk = FalsePositiveRate(alpha=0.01)
    >>> calibrator = LTTCalibrator("precomputed", risk)
    """

    def __ltt_tags__(self) -> RiskTags:
        return self._tags(_in_class("negative", "selected", -1))

    def loss(self, outcome: Outcome) -> Array:
        """Return whether each row is selected."""
        return outcome.selected

    def where(self, outcome: Outcome) -> Array:
        """Return the negative rows."""
        return ~outcome.positive


class NegativePredictiveValue(AtLeast):
    """Of the rows given a label other than ``pos_label``, the share that do not have it.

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
    Precision : The same for the rows given ``pos_label``.

    Examples
    --------
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.risks import NegativePredictiveValue
    >>> risk = NegativePredictiveValue(at_least=0.99)
    >>> calibrator = LTTCalibrator("precomputed", risk)
    """

    def __ltt_tags__(self) -> RiskTags:
        return self._tags(
            _among("rejected", "cleared rows", "specificity", "positive", "negative"),
        )

    def loss(self, outcome: Outcome) -> Array:
        """Return whether each row is positive."""
        return outcome.positive

    def where(self, outcome: Outcome) -> Array:
        """Return the rejected rows."""
        return outcome.rejected


class Accuracy(AtLeast):
    """Of the rows answered, the share given their true label.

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
    ltt_sklearn.rules.ConfidenceAbstention : Declines the unsure rows to meet it.

    Examples
    --------
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.risks import Accuracy
    >>> risk = Accuracy(at_least=0.95)
    >>> calibrator = LTTCalibrator("precomputed", risk)
    """

    def __ltt_tags__(self) -> RiskTags:
        return self._tags(
            RiskStructure("answered", -1, "nested", "answered rows", "recall"),
        )

    def loss(self, outcome: Outcome) -> Array:
        """Return whether each row is not given its true label."""
        return ~outcome.correct

    def where(self, outcome: Outcome) -> Array:
        """Return the answered rows."""
        return outcome.answered


class SelectionRate(AtMost):
    """The share of all rows predicted ``pos_label``: a budget for alerts or reviews.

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
    AbstentionRate : A budget for declined rows.

    Examples
    --------
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.risks import SelectionRate
    >>> risk = SelectionRate(alpha=0.02)
    >>> calibrator = LTTCalibrator("precomputed", risk)
    """

    def __ltt_tags__(self) -> RiskTags:
        return self._tags(RiskStructure("selected", -1, "monotone", "rows", "recall"))

    def loss(self, outcome: Outcome) -> Array:
        """Return whether each row is selected."""
        return outcome.selected
