"""One statement to certify: a risk, on all rows or in one group, with its declared structure."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ltt_sklearn._saving import Saved
from ltt_sklearn._utils._validation import counted


@dataclass(frozen=True)
class Constraint(Saved):
    """One statement to certify: the mean of a loss, over the rows that count, is at most α.

    Attributes
    ----------
    name : str
        The prefix of its columns in ``results_``.
    alpha : float
        The target, in the units of the loss.
    bounds : tuple of float
        The range of the loss.
    binary : bool
        Whether the loss takes only its two bounds, by definition.
    structure : {"monotone", "nested", "trend"} or None
        "monotone": the same rows count at each λ, and no row's loss grows towards the safe end.
        "nested": a row's loss does not depend on λ, and the rows that count shrink towards the
        safe end. "trend": only the safe end is known.
    safer : dict
        For each parameter that the risk depends on, +1 if larger is safer and -1 if smaller is.
    risk_index : int
        The position of its risk in the user's list.
    metric : str
        What is measured, in words.
    noun : str
        The rows that count, in words.
    higher_is_better : bool
        Whether the user states it as 1 minus the loss, as for precision.
    group : str or None
        The group that it is about, in words.
    source : str
        The risk and the rule that it comes from, for error messages.
    error_weight : float
        What an error weighs beside a correct row, for a 0/1 loss. It is tested unweighted, at the
        level that corresponds to α.
    by_unit : bool
        Whether it is tested on one loss for each group or weighted row.
    n_rows : int or None
        The size of its group.
    grouping : int or None
        Numbers the ways in which rows are put in groups that were found in the sample; None for
        all rows, or for the model's classes.
    max_rows_per_group : int or None
        If the rows come in ``groups``, the most rows that one of those counts for.
    sampled_in_groups : bool
        Whether the rows that count were sampled inside their groups. A λ at which a group has more
        than ``max_rows_per_group`` of them is then never certified.
    is_open : bool
        Whether its target is ``"best"``. Then ``alpha`` is the bound at the chosen λ, or NaN.

    See Also
    --------
    Problem : Holds one for each risk, or each risk and group.

    Examples
    --------
    >>> from ltt_sklearn.procedures import Constraint
    >>> Constraint("recall", 0.1, metric="recall", higher_is_better=True).statement()
    'recall is at least 0.9'
    """

    name: str
    alpha: float
    bounds: tuple[float, float] = (0.0, 1.0)
    binary: bool = False
    structure: str | None = None
    safer: dict[str, int] = field(default_factory=dict)
    risk_index: int = 0
    metric: str = "risk"
    noun: str = "rows"
    higher_is_better: bool = False
    group: str | None = None
    source: str = "a table of losses"
    error_weight: float = 1.0
    by_unit: bool = False
    n_rows: int | None = None
    grouping: int | None = None
    max_rows_per_group: int | None = None
    sampled_in_groups: bool = False
    is_open: bool = False

    @property
    def bounded(self) -> bool:
        """Whether the loss has a finite range."""
        return all(map(math.isfinite, self.bounds))

    @property
    def target(self) -> float:
        """The target as the user stated it."""
        return 1 - self.alpha if self.higher_is_better else self.alpha

    @property
    def unit_alpha(self) -> float:
        """The target on the scale that p-values see."""
        return _reweigh(self.to_unit(self.alpha), 1 / self.error_weight)

    def to_unit(self, loss: Any) -> Any:
        """Map a bounded loss onto [0, 1]; an unbounded one stays as it is."""
        low, high = self.bounds
        return (loss - low) / (high - low) if self.bounded else loss

    def to_metric(self, unit_loss: Any) -> Any:
        """Map a loss on the p-values' scale to the metric that the user named."""
        low, high = self.bounds
        unit_loss = _reweigh(unit_loss, self.error_weight)
        loss = low + unit_loss * (high - low) if self.bounded else unit_loss
        return 1 - loss if self.higher_is_better else loss

    def from_metric(self, metric: Any) -> Any:
        """Undo :meth:`to_metric`."""
        loss = self.to_unit(1 - metric if self.higher_is_better else metric)
        return _reweigh(loss, 1 / self.error_weight)

    def with_target(self, target: float) -> "Constraint":
        """Return the constraint with another target, in the units of the metric."""
        return replace(self, alpha=round(1 - target, 15) if self.higher_is_better else target)

    def subject(self) -> str:
        """Name the metric, and any group."""
        return self.metric if self.group is None else f"{self.metric} in {self.group}"

    def statement(self) -> str:
        """Say what is claimed."""
        relation = "at least" if self.higher_is_better else "at most"
        claim = f"{self.subject()} is {relation} {self.target:.6g}"
        if np.isnan(self.alpha):
            side = "a lower" if self.higher_is_better else "an upper"
            claim = f"{self.subject()} has {side} bound"
        if self.max_rows_per_group is None:
            return claim
        if self.sampled_in_groups:
            rows = counted(self.max_rows_per_group, "sampled row")
            return f"{claim} with each group counted for at most {rows}"
        if self.max_rows_per_group == 1:
            return f"{claim} in the average group"
        return f"{claim} in the average group, weighted by its rows up to {self.max_rows_per_group}"

    def evidence(self, estimate: float, count: int) -> str:
        """Give the estimate and the counts behind the statement at one λ."""
        if not count:
            return f"no {self.noun}"
        if self.binary and self.bounds == (0, 1) and self.error_weight == 1:
            return f"{round(estimate * count):,} of {count:,} {self.noun}, or {100 * estimate:.4g}%"
        return f"{estimate:.4g} on {count:,} {self.noun}"


def _reweigh(share: Any, weight: float) -> Any:
    """Return the share of errors once each weighs ``weight`` times a correct row."""
    return share if weight == 1 else weight * share / (weight * share + 1 - share)


def common_direction(constraints: list[Constraint]) -> dict[str, int]:
    """Return the safer direction of each parameter on which all who depend on it agree."""
    votes: dict[str, set[int]] = {}
    for constraint in constraints:
        for name, sign in constraint.safer.items():
            votes.setdefault(name, set()).add(sign)
    return {name: signs.pop() for name, signs in votes.items() if len(signs) == 1}
