"""The mean cost of a selected row."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ltt_sklearn._core._outcome import Outcome
from ltt_sklearn._utils._typing import Array
from ltt_sklearn._utils._validation import as_floats, check_number
from ltt_sklearn.risks._base import RiskFunction, one_a_row
from ltt_sklearn.risks._tags import RiskStructure, RiskTags

Cost = float | str | Callable[[Any], Any]


class SelectionCost(RiskFunction):
    """The mean cost of the rows selected, where a false and a true pick cost differently.

    With the default costs this is :class:`FalseDiscoveryRate`.

    Parameters
    ----------
    alpha : float
        The target, in the units of the costs.
    false_cost : float, str or callable, default=1.0
        The cost of selecting a row outside the target (G0): a number, the name of a column of X
        or of an argument of ``fit``, or a function of X that gives one cost a row.
    true_cost : float, str or callable, default=0.0
        The cost of selecting a row inside the target (G1), in the same forms.
    max_loss : float, default=None
        The most that a row can cost; the least is then 0. A certificate needs it unless both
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
        alpha: float,
        false_cost: Cost = 1.0,
        true_cost: Cost = 0.0,
        max_loss: float | None = None,
    ) -> None:
        self.alpha = alpha
        self.false_cost = false_cost
        self.true_cost = true_cost
        self.max_loss = max_loss

    def __ltt_tags__(self) -> RiskTags:
        return RiskTags(RiskStructure("selected", -1, "nested", "flagged rows", "recall"))

    def _settings(self) -> dict[str, Cost]:
        return {"false_cost": self.false_cost, "true_cost": self.true_cost}

    @property
    def needs(self) -> tuple[str, ...]:
        """The per-row metadata that the costs read."""
        costs = self._settings().values()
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
        costs = sorted(check_number(cost, name) for name, cost in self._settings().items())
        if costs[1] > high:
            raise ValueError(f"A cost of {costs[1]:g} exceeds max_loss={high:g}.")
        return (costs[0], costs[1]) if self.binary else (min(costs[0], 0.0), max(costs[1], 0.0))

    def _costs(self, data: dict[str, Any], n_rows: int) -> tuple[Array, Array]:
        """Return G0 and G1 for each row, given the metadata that ``needs`` names."""
        columns = []
        for name, cost in self._settings().items():
            if callable(cost) or isinstance(cost, str):
                raw = cost(data["X"]) if callable(cost) else data[cost]
                columns.append(
                    one_a_row(self, as_floats(raw, f"The values of {name}"), n_rows, name)
                )
            else:
                columns.append(np.full(n_rows, check_number(cost, name)))
        return columns[0], columns[1]

    def loss(self, outcome: Outcome) -> Array:
        """Return what selecting each row would cost."""
        false_cost, true_cost = self._costs(outcome.data, len(outcome.positive))
        return np.where(outcome.positive, true_cost, false_cost)

    def where(self, outcome: Outcome) -> Array:
        """Return the selected rows."""
        return outcome.selected
