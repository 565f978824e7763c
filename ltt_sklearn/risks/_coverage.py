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
    """

    def __ltt_tags__(self) -> RiskTags:
        return RiskTags(
            set=RiskStructure("included", 1, "monotone", objective="set_size"),
            interval=RiskStructure("included", 1, "monotone", objective="width"),
            higher_is_better=True,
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
    """

    def __ltt_tags__(self) -> RiskTags:
        shape = RiskStructure("answered", 1, "monotone")
        return RiskTags(shape, shape, shape, shape)

    def loss(self, outcome: Outcome) -> Array:
        """Return whether each row is declined."""
        return ~outcome.answered
