"""What a procedure is asked to decide."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ltt_sklearn._core._constraint import Constraint, common_direction
from ltt_sklearn._core._grid import Grid, ranks
from ltt_sklearn._core._losses import Losses
from ltt_sklearn._utils._random import Seed
from ltt_sklearn._utils._typing import Array
from ltt_sklearn._utils._validation import check_share
from ltt_sklearn.p_values import LossSummary, PValue
from ltt_sklearn.p_values._base import checked_p_values, log_p_values


def shuffled_rows(n_rows: int, seed: Seed) -> Array:
    """Return the seeded order whose head is the rows that are learned from and never tested."""
    return seed.stream("untested rows").permutation(n_rows)


@dataclass(frozen=True, eq=False)
class Problem:
    """The grid, the statements to certify at each λ, and the evidence.

    The estimators build these. Rows that shaped the grid are left out of everything below. With
    ``groups``, a "row" here is a whole group, so a split never divides one.

    Attributes
    ----------
    grid : Grid
        The settings λ.
    constraints : list of Constraint
        The targets and their declared structure: one for each risk, or each risk and group.
    tests : list of PValue
        The p-value for each constraint.

    See Also
    --------
    FWERProcedure : Receives one in ``certify``.

    Examples
    --------
    >>> import numpy as np
    >>> from ltt_sklearn.procedures import FWERProcedure
    >>> class BestGuess(FWERProcedure):
    ...     def certify(self, problem, delta):
    ...         first, second = problem.split(0.3)
    ...         guess = np.arange(len(problem.grid)) == first.p_values(delta).argmin()
    ...         return guess & (second.p_values(delta) <= delta)
    """

    grid: Grid
    constraints: list[Constraint]
    tests: list[PValue]
    _losses: list[Losses]  # One for each constraint, on all rows and on the p-values' scale.
    _objective: Callable[[Array | None], Array]  # Given the rows to use; None for all.
    _n_rows: int
    _seed: Seed = field(default_factory=Seed)
    _n_reserved: int = 0  # The head of the shuffled rows, which shaped the grid.
    _part: Array | None = None  # The rows of one side of a split.

    @cached_property
    def _rows(self) -> Array | None:
        if self._part is not None or not self._n_reserved:
            return self._part
        return np.sort(shuffled_rows(self._n_rows, self._seed)[self._n_reserved :])

    @property
    def n_rows(self) -> int:
        """The number of rows."""
        return self._n_rows if self._rows is None else len(self._rows)

    @property
    def whole(self) -> "Problem":
        """The problem on all the rows, those that shaped the grid too. Never test on it."""
        return (
            self
            if self._part is None and not self._n_reserved
            else replace(self, _n_reserved=0, _part=None)
        )

    @cached_property
    def summaries(self) -> list[LossSummary]:
        """For each constraint, the counts and losses at each λ."""
        rows = self._rows
        return [
            LossSummary(losses if rows is None else losses.take(rows), self._seed)
            for losses in self._losses
        ]

    @cached_property
    def objective(self) -> Array:
        """How useful each λ is on these rows, higher being better; NaN where undefined."""
        return self._objective(self._rows)

    def p_values(self, delta: float) -> Array:
        """Return one p-value for each λ: the largest over the constraints.

        Parameters
        ----------
        delta : float
            The error level, to which a p-value may tune itself.

        Returns
        -------
        p_values : ndarray of shape (n_settings,)
            For the null hypothesis that λ misses any of the targets.
        """
        return self.p_value_table(delta).max(axis=0)

    def p_value_table(self, delta: float) -> Array:
        """Return the p-value of each constraint at each λ.

        Parameters
        ----------
        delta : float
            The error level, to which a p-value may tune itself.

        Returns
        -------
        p_values : ndarray of shape (n_constraints, n_settings)
            1 where no row counts.
        """
        return np.array([checked_p_values(*each, delta) for each in self._evidence()])

    def log_p_value_table(self, delta: float) -> Array:
        """Return the logarithm of :meth:`p_value_table`, which keeps tiny p-values apart."""
        return np.array([log_p_values(*each, delta) for each in self._evidence()])

    def split(self, train_size: float) -> tuple["Problem", "Problem"]:
        """Split the rows at random, with the estimator's seed.

        Parameters
        ----------
        train_size : float
            The share of rows in the first part.

        Returns
        -------
        first, second : Problem
            Learn anything on the first, which also holds the rows that shaped the grid, and test
            on the second alone.
        """
        share = check_share(train_size, "train_size")
        if self._part is None:
            order = shuffled_rows(self._n_rows, self._seed)
            cut = max(round(share * len(order)), self._n_reserved)
        else:
            order = self._part[shuffled_rows(len(self._part), self._seed)]
            cut = round(share * len(order))
        return replace(self, _part=np.sort(order[:cut])), replace(self, _part=np.sort(order[cut:]))

    def _evidence(self) -> list[tuple[PValue, LossSummary, float]]:
        alphas = [constraint.unit_alpha for constraint in self.constraints]
        return list(zip(self.tests, self.summaries, alphas, strict=True))

    def only(self, keep: list[int]) -> "Problem":
        """Return the problem with only some of its constraints."""
        return replace(
            self,
            constraints=[self.constraints[k] for k in keep],
            tests=[self.tests[k] for k in keep],
            _losses=[self._losses[k] for k in keep],
        )

    def safest_first(self) -> Array:
        """Order the grid from the safe end, by the declared structure and no data.

        Where the constraints disagree the first one leads. Other parameters go in rising order.
        """
        safer = {**self.constraints[0].safer, **common_direction(self.constraints)}
        names = sorted(self.grid.values, key=lambda name: (name not in safer, name))
        keys = [-safer.get(name, -1) * ranks(self.grid.values[name]) for name in names]
        return np.lexsort(keys[::-1])
