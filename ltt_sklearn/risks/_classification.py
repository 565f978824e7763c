"""Risks on predicted labels and on sets of labels."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from ltt_sklearn._core._outcome import KINDS, Outcome
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._validation import as_floats, check_number
from ltt_sklearn.risks._base import (
    AtLeast,
    AtMost,
    Rate,
    RiskFunction,
    RiskStructure,
    RiskTags,
    Target,
    Weight,
    check_1d,
)

Cost = float | str | Callable[[Any], Any]
_AMONG_SELECTED = RiskStructure("selected", -1, "nested", "flagged rows", "recall")
_FALSE_FLAGS = replace(_AMONG_SELECTED, errors_in="negative", correct_in="positive")
_FALSE_LABELS = RiskStructure("included", -1, "trend", "rows", "recall", fractional=True)
_MISSED_LABELS = RiskStructure(
    "included", 1, "monotone", "rows with a true label", "set_size", fractional="multilabel"
)
_EMPTY_SETS = "An empty set has no false label; {:.1%} of the sets are not empty."


class _FalseDiscoveries(Rate):
    def __ltt_tags__(self) -> RiskTags:
        return self._tags(_FALSE_FLAGS, _FALSE_LABELS, notes={"set": (_EMPTY_SETS, _non_empty)})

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
    at_least : float or "best", default=0.9
        The target, strictly between 0 and 1.
    weight : str or callable, default=None
        The weight of each row, such as an amount of money: the name of a column of X or of an
        argument of ``fit``, or a function of X. The rate is then a share of the total weight.
    max_weight : float, default=None
        The cap on one row's weight, required with ``weight``. Choose it without looking at the
        calibration rows. The guarantee is about the capped weights.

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
    at_least : float or "best", default=0.9
        The target, strictly between 0 and 1.
    weight : str or callable, default=None
        The weight of each row, such as an amount of money: the name of a column of X or of an
        argument of ``fit``, or a function of X. The rate is then a share of the total weight.
    max_weight : float, default=None
        The cap on one row's weight, required with ``weight``. Choose it without looking at the
        calibration rows. The guarantee is about the capped weights.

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
    at_least : float or "best", default=0.9
        The target, strictly between 0 and 1.
    weight : str or callable, default=None
        The weight of each row, such as an amount of money: the name of a column of X or of an
        argument of ``fit``, or a function of X. The rate is then a share of the total weight.
    max_weight : float, default=None
        The cap on one row's weight, required with ``weight``. Choose it without looking at the
        calibration rows. The guarantee is about the capped weights.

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
    at_least : float or "best", default=0.9
        The target, strictly between 0 and 1.
    weight : str or callable, default=None
        The weight of each row, such as an amount of money: the name of a column of X or of an
        argument of ``fit``, or a function of X. The rate is then a share of the total weight.
    max_weight : float, default=None
        The cap on one row's weight, required with ``weight``. Choose it without looking at the
        calibration rows. The guarantee is about the capped weights.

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
        structure = RiskStructure("rejected", -1, "nested", "cleared rows", "specificity")
        return self._tags(replace(structure, errors_in="positive", correct_in="negative"))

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
    at_least : float or "best", default=0.9
        The target, strictly between 0 and 1.
    weight : str or callable, default=None
        The weight of each row, such as an amount of money: the name of a column of X or of an
        argument of ``fit``, or a function of X. The rate is then a share of the total weight.
    max_weight : float, default=None
        The cap on one row's weight, required with ``weight``. Choose it without looking at the
        calibration rows. The guarantee is about the capped weights.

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
        return self._tags(RiskStructure("answered", -1, "nested", "answered rows", "recall"))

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


class FBeta(AtLeast):
    """The F-beta score of ``pos_label``, which weighs recall ``beta`` times as much as precision.

    It is (1 + β²) TP / ((1 + β²) TP + β² FN + FP), over all future rows. A declined row that has
    ``pos_label`` is a false negative.

    Parameters
    ----------
    at_least : float or "best", default=0.9
        The target, strictly between 0 and 1.
    beta : float, default=1.0
        The weight of recall.
    weight : str or callable, default=None
        The weight of each row, as in :class:`Recall`.
    max_weight : float, default=None
        The cap on one row's weight, required with ``weight``.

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
        at_least: Target = 0.9,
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
        return self._tags(
            RiskStructure(noun="positive or flagged rows", objective="risk", correct_in="positive"),
            name="f1" if isinstance(self, F1) else "f_beta",
            metric=f"F{beta:g}",
            outcome_weights=(beta**2, 1.0, 1 + beta**2, 1.0),
        )


class F1(FBeta):
    """The F1 score of ``pos_label``: 2 TP / (2 TP + FN + FP), over all future rows.

    Parameters
    ----------
    at_least : float or "best", default=0.9
        The target, strictly between 0 and 1.
    weight : str or callable, default=None
        The weight of each row, as in :class:`Recall`.
    max_weight : float, default=None
        The cap on one row's weight, required with ``weight``.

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
        at_least: Target = 0.9,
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
    alpha : float or "best", default=None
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
        self, alpha: Target | None = None, false_positive: float = 1.0, false_negative: float = 1.0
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


class SelectionCost(RiskFunction):
    """The mean cost of the rows selected, where a false and a true selection cost differently.

    With the default costs this is :class:`FalseDiscoveryRate`.

    Parameters
    ----------
    alpha : float or "best"
        The target, in the units of the costs.
    false_cost : float, str or callable, default=1.0
        The cost of selecting a row outside the target (G0): a number, the name of a column of X
        or of an argument of ``fit``, or a function of X that gives one cost per row.
    true_cost : float, str or callable, default=0.0
        The cost of selecting a row inside the target (G1), in the same forms.
    max_loss : float, default=None
        The maximum cost of a row; the minimum is then 0. A certificate needs it unless both
        costs are numbers. A cost outside that range is an error.

    See Also
    --------
    MisclassificationCost : The mean cost over all rows.
    ltt_sklearn.IICOSSelector : Bounds it in a stream.

    Examples
    --------
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.risks import SelectionCost
    >>> risk = SelectionCost(2, false_cost="price", max_loss=50)
    >>> calibrator = LTTCalibrator("precomputed", risk)
    """

    def __init__(
        self,
        alpha: Target,
        false_cost: Cost = 1.0,
        true_cost: Cost = 0.0,
        max_loss: float | None = None,
    ) -> None:
        self.alpha = alpha
        self.false_cost = false_cost
        self.true_cost = true_cost
        self.max_loss = max_loss

    def __ltt_tags__(self) -> RiskTags:
        return RiskTags(_AMONG_SELECTED)

    @property
    def _costs(self) -> dict[str, Cost]:
        return {"false_cost": self.false_cost, "true_cost": self.true_cost}

    @property
    def needs(self) -> tuple[str, ...]:
        """The per-row metadata that the costs read."""
        costs = self._costs.values()
        return tuple("X" if callable(c) else c for c in costs if callable(c) or isinstance(c, str))

    @property
    def binary(self) -> bool:
        """Whether the loss takes just two values, which holds when both costs are numbers."""
        return not self.needs and self.false_cost != self.true_cost

    @property
    def bounds(self) -> tuple[float, float]:
        """The range of the loss."""
        high = np.inf if self.max_loss is None else check_number(self.max_loss, "max_loss", 0)
        if self.needs:
            return (-np.inf if self.max_loss is None else 0.0), high
        costs = sorted(check_number(cost, name) for name, cost in self._costs.items())
        if costs[1] > high:
            raise ValueError(f"A cost of {costs[1]:g} exceeds max_loss={high:g}.")
        if self.binary:
            return costs[0], costs[1]
        return min(costs[0], 0.0), max(costs[1], 0.0)

    def _cost_per_row(self, name: str, outcome: Outcome) -> Array | float:
        cost = getattr(self, name)
        if not (callable(cost) or isinstance(cost, str)):
            return check_number(cost, name)
        values = cost(outcome.data["X"]) if callable(cost) else outcome.data[cost]
        values = as_floats(values, f"The values of {name}")
        return check_1d(self, values, len(outcome.positive), name)

    def loss(self, outcome: Outcome) -> Array:
        """Return what selecting each row would cost."""
        false_cost = self._cost_per_row("false_cost", outcome)
        true_cost = self._cost_per_row("true_cost", outcome)
        return np.where(outcome.positive, true_cost, false_cost)

    def where(self, outcome: Outcome) -> Array:
        """Return the selected rows."""
        return outcome.selected


class Coverage(AtLeast):
    """Of the rows answered, the share whose set or interval holds the truth.

    A multilabel row is covered when its set holds all of its true labels.

    Parameters
    ----------
    at_least : float or "best", default=0.9
        The target, strictly between 0 and 1.
    weight : str or callable, default=None
        The weight of each row, such as an amount of money: the name of a column of X or of an
        argument of ``fit``, or a function of X. The rate is then a share of the total weight.
    max_weight : float, default=None
        The cap on one row's weight, required with ``weight``. Choose it without looking at the
        calibration rows. The guarantee is about the capped weights.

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


class NoFalseItems(AtLeast):
    """The share of rows that keep no false item, such as answers left with no false claim.

    A row that keeps nothing has no false item.

    Parameters
    ----------
    at_least : float or "best", default=0.9
        The target, strictly between 0 and 1.
    weight : str or callable, default=None
        The weight of each row, such as an amount of money: the name of a column of X or of an
        argument of ``fit``, or a function of X. The rate is then a share of the total weight.
    max_weight : float, default=None
        The cap on one row's weight, required with ``weight``. Choose it without looking at the
        calibration rows. The guarantee is about the capped weights.

    See Also
    --------
    FalseDiscoveryRate : The mean share of a row's kept items that are false.

    Examples
    --------
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.risks import NoFalseItems
    >>> scores, is_true = [[0.9, 0.2], [0.8], []] * 20, [[1, 0], [1], []] * 20
    >>> claims = LTTCalibrator("precomputed", NoFalseItems(0.9)).fit(scores, is_true)
    >>> claims.predict([[0.95, 0.1, 0.85]])
    [array([ True, False,  True])]
    """

    def __ltt_tags__(self) -> RiskTags:
        return self._tags(
            set=RiskStructure("included", -1, "monotone", objective="recall"),
            metric="share of rows with no false item",
            notes={"set": (_EMPTY_SETS, _non_empty)},
        )

    def loss(self, outcome: Outcome) -> Array:
        """Return whether each row keeps a false item."""
        return outcome.size > outcome.hits


class HitRate(AtLeast):
    """Of the rows that have a true item, the share that keep at least one.

    A true item that was never proposed must be in its row, with a score of -inf. Otherwise a row
    in which every true item was missed does not count.

    Parameters
    ----------
    at_least : float or "best", default=0.9
        The target, strictly between 0 and 1.
    weight : str or callable, default=None
        The weight of each row, such as an amount of money: the name of a column of X or of an
        argument of ``fit``, or a function of X. The rate is then a share of the total weight.
    max_weight : float, default=None
        The cap on one row's weight, required with ``weight``. Choose it without looking at the
        calibration rows. The guarantee is about the capped weights.

    See Also
    --------
    ltt_sklearn.rules.TopK : Keeps a fixed number of items.
    Recall : The mean share of a row's true items that are kept.

    Examples
    --------
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.risks import HitRate
    >>> from ltt_sklearn.rules import TopK
    >>> retriever = LTTCalibrator("precomputed", HitRate(at_least=0.95), rule=TopK())
    """

    def __ltt_tags__(self) -> RiskTags:
        noun = "rows with a true item"
        return self._tags(set=RiskStructure("included", 1, "monotone", noun, "set_size"))

    def loss(self, outcome: Outcome) -> Array:
        """Return whether each row keeps no true item."""
        return outcome.hits == 0

    def where(self, outcome: Outcome) -> Array:
        """Return the rows that have a true item."""
        return outcome.n_true > 0


class AbstentionRate(AtMost):
    """The share of all rows that the rule declines.

    Parameters
    ----------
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
    Accuracy : The usual target beside it.

    Examples
    --------
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.risks import AbstentionRate
    >>> risk = AbstentionRate(alpha=0.2)
    >>> calibrator = LTTCalibrator("precomputed", risk)
    """

    def __ltt_tags__(self) -> RiskTags:
        return self._tags(**dict.fromkeys(KINDS, RiskStructure("answered", 1, "monotone")))

    def loss(self, outcome: Outcome) -> Array:
        """Return whether each row is declined."""
        return ~outcome.answered


@cache
def _in_class(side: str, part: str, safer: int) -> RiskStructure:
    """Return the structure of a rate among the rows of one true class, such as recall."""
    objective = "precision" if side == "positive" else "recall"
    noun = f"{side} rows"
    return RiskStructure(part, safer, "monotone", noun, objective, errors_in=side, correct_in=side)


def _missed_share(outcome: Outcome) -> Array:
    return (outcome.n_true - outcome.hits) / np.maximum(outcome.n_true, 1)


def _non_empty(outcome: Outcome) -> tuple[Array, None]:
    return outcome.size > 0, None


_KEPT = (
    "A cheaper answer is kept on {:.1%} of the calibration rows. Agreement is over all rows, and "
    "does not say that the last model's answers are right."
)


class Agreement(AtLeast):
    """The share of all rows on which the deployed answer equals the last model's.

    Under :class:`~ltt_sklearn.rules.Cascade` it reads no labels: call ``fit(X)``. For free text,
    X is the confidence in the cheap answer, and y is True where that matched the costly answer.
    ``select`` then marks the rows that keep the cheap answer; send the others to the costly model.

    Parameters
    ----------
    at_least : float or "best", default=0.9
        The target, strictly between 0 and 1.
    weight : str or callable, default=None
        The weight of each row, as in :class:`Recall`.
    max_weight : float, default=None
        The cap on one row's weight, required with ``weight``.

    See Also
    --------
    Accuracy : Compares the answers with true labels.
    ltt_sklearn.labeling.ActiveCalibrator : Limits the calls of the costly model to a budget.

    Examples
    --------
    >>> import numpy as np
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.risks import Agreement
    >>> rng = np.random.default_rng(0)
    >>> confidence = rng.random(1000)
    >>> matched = rng.random(1000) < confidence
    >>> router = LTTCalibrator("precomputed", Agreement(0.95)).fit(confidence, matched)
    >>> router.select([0.3, 0.9])
    array([False,  True])
    """

    def __ltt_tags__(self) -> RiskTags:
        return self._tags(
            RiskStructure("kept", -1, "monotone", "rows", "selected"),
            metric="agreement with the last model",
            notes={"label": (_KEPT, _kept)},
        )

    def loss(self, outcome: Outcome) -> Array:
        """Return whether each row keeps a cheaper answer that differs from the last model's."""
        return ~outcome.agrees


def _kept(outcome: Outcome) -> tuple[Array, None]:
    return outcome.kept, None
