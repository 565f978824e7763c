"""Risks that weigh false positives against false negatives."""

import numpy as np

from ltt_sklearn._core._outcome import Outcome
from ltt_sklearn._utils._typing import Array
from ltt_sklearn._utils._validation import check_number
from ltt_sklearn.risks._base import NINE_TENTHS, AtLeast, RiskFunction
from ltt_sklearn.risks._tags import RiskStructure, RiskTags, Weight


class FBeta(AtLeast):
    """The F-beta score of ``pos_label``, which weighs recall ``beta`` times as much as precision.

    It is (1 + β²) TP / ((1 + β²) TP + β² FN + FP), over all future rows. A declined row that has
    ``pos_label`` is a false negative.

    Parameters
    ----------
    at_least : float, default=0.9
        The target, strictly between 0 and 1.
    beta : float, default=1.0
        The weight of recall.
    weight : str or callable, default=None
        What each row is worth, as in :class:`Recall`.
    max_weight : float, default=None
        The cap on that worth, which ``weight`` needs.

    See Also
    --------
    F1 : The same with ``beta=1``, which has an exact test.

    Examples
    --------
    >>> from ltt_sklearn.risks import FBeta
    >>> mostly_recall = FBeta(at_least=0.8, beta=2)
    """

    def __init__(
        self,
        at_least: float = NINE_TENTHS,
        beta: float = 1.0,
        *,
        weight: Weight = None,
        max_weight: float | None = None,
    ) -> None:
        super().__init__(at_least, weight=weight, max_weight=max_weight)
        self.beta = beta

    def loss(self, outcome: Outcome) -> Array:
        """Return whether each row is a false positive or a false negative."""
        return outcome.positive != outcome.selected

    def where(self, outcome: Outcome) -> Array:
        """Return all rows but the true negatives."""
        return outcome.positive | outcome.selected

    def __ltt_tags__(self) -> RiskTags:
        beta = check_number(self.beta, "beta", 0)
        shape = RiskStructure(
            noun="positive or flagged rows", objective="risk", correct_in="positive"
        )
        return self._tags(
            shape,
            name="f1" if isinstance(self, F1) else "f_beta",
            metric=f"F{beta:g}",
            outcome_weights=(beta**2, 1.0, 1 + beta**2, 1.0),
        )


class F1(FBeta):
    """The F1 score of ``pos_label``: 2 TP / (2 TP + FN + FP), over all future rows.

    Parameters
    ----------
    at_least : float, default=0.9
        The target, strictly between 0 and 1.
    weight : str or callable, default=None
        What each row is worth, as in :class:`Recall`.
    max_weight : float, default=None
        The cap on that worth, which ``weight`` needs.

    See Also
    --------
    FBeta : Any other balance of precision and recall.

    Examples
    --------
    >>> import numpy as np
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.risks import F1
    >>> rng = np.random.default_rng(0)
    >>> scores = rng.beta(0.3, 0.3, 2000)
    >>> LTTCalibrator("precomputed", F1(0.8)).fit(scores, rng.random(2000) < scores).certified_
    True
    """

    beta = 1.0

    def __init__(
        self,
        at_least: float = NINE_TENTHS,
        *,
        weight: Weight = None,
        max_weight: float | None = None,
    ) -> None:
        AtLeast.__init__(self, at_least, weight=weight, max_weight=max_weight)


class MisclassificationCost(RiskFunction):
    """The mean cost of a row, where a false positive and a false negative cost differently.

    A correct row and a declined row cost nothing. It may also be the ``objective``.

    Parameters
    ----------
    alpha : float, default=None
        The target, in the units of the costs. An objective needs none.
    false_positive : float, default=1.0
        The cost of giving ``pos_label`` to a row that does not have it.
    false_negative : float, default=1.0
        The cost of giving another label to a row that has it.

    See Also
    --------
    SelectionCost : The mean cost among the selected rows alone.
    make_risk : Costs that vary by row.

    Examples
    --------
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.risks import MisclassificationCost, Recall
    >>> cost = MisclassificationCost(false_positive=1, false_negative=20)
    >>> cheapest = LTTCalibrator("precomputed", Recall(0.8), objective=cost)
    """

    def __init__(
        self, alpha: float | None = None, false_positive: float = 1.0, false_negative: float = 1.0
    ) -> None:
        self.alpha = alpha
        self.false_positive = false_positive
        self.false_negative = false_negative

    @property
    def _costs(self) -> list[float]:
        costs = {"false_positive": self.false_positive, "false_negative": self.false_negative}
        if all(cost == 0 for cost in costs.values()):
            raise ValueError("false_positive and false_negative are both 0. Give one a cost.")
        return [0.0 if cost == 0 else check_number(cost, name, 0) for name, cost in costs.items()]

    @property
    def bounds(self) -> tuple[float, float]:
        """The range of the loss."""
        return 0.0, max(self._costs)

    @property
    def binary(self) -> bool:
        """Whether the loss takes just two values."""
        return min(self._costs) in self.bounds

    def loss(self, outcome: Outcome) -> Array:
        """Return what each row's decision costs."""
        false_positive, false_negative = self._costs
        return np.where(
            outcome.positive, false_negative * outcome.rejected, false_positive * outcome.selected
        )

    def __ltt_tags__(self) -> RiskTags:
        return RiskTags(RiskStructure(objective="risk"))
