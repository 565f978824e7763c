"""The base of all procedures, and what they return."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._utils._declarations import drop_stale_declarations
from ltt_sklearn._utils._typing import Array
from ltt_sklearn._utils._validation import check_share
from ltt_sklearn.p_values import LossSummary, PValue
from ltt_sklearn.procedures._problem import Problem


@dataclass(frozen=True, eq=False)
class Verdict:
    """What a built-in procedure found. ``np.asarray(verdict)`` is the mask.

    Attributes
    ----------
    certified : ndarray of bool of shape (n_settings,)
        The λ that are certified.
    p_values : ndarray of shape (n_constraints, n_settings)
        The p-values that were tested.
    levels : ndarray of shape (n_constraints, n_settings)
        The level at which each is tested before any budget is passed on: 0 for a λ that is never
        tested, NaN if the procedure does not say.
    summaries : list of LossSummary
        For each constraint, the losses that were tested.
    n_rows : int
        The number of rows that were tested.
    """

    certified: Array
    p_values: Array
    levels: Array
    summaries: list[LossSummary]
    n_rows: int
    _has_band: bool = False  # Then the levels of nested constraints sink as rows are added.

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.array(self.certified, dtype=dtype)


def verdict_on(problem: Problem, table: Array, certified: Any, levels: ArrayLike) -> Verdict:
    """Return a verdict in which each constraint is tested on the rows of ``problem``."""
    mask = np.asarray(certified)
    if mask.dtype != bool or mask.shape != (len(problem.grid),):
        raise ValueError(
            f"A procedure must return a boolean mask with one entry for each of the "
            f"{len(problem.grid)} grid points, got dtype {mask.dtype} and shape {mask.shape}."
        )
    levels = np.broadcast_to(levels, table.shape)
    return Verdict(mask, table, levels, problem.summaries, problem.n_rows)


def check_p_values(p_values: ArrayLike, delta: float) -> Array:
    """Return the p-values as an array, if they and ``delta`` are in range."""
    check_share(delta, "delta")
    array = np.asarray(p_values, dtype=np.float64)
    if not array.size or not ((array >= 0) & (array <= 1)).all():
        raise ValueError("p_values must be a non-empty array of numbers in [0, 1], with no NaN.")
    return array


class FWERProcedure(BaseEstimator):
    """Base class of procedures that control the family-wise error rate.

    With probability at least 1 - δ, no λ that misses a target may be certified. A procedure that
    needs only p-values writes ``reject``; one that needs more of the problem writes ``certify``.

    Examples
    --------
    >>> import numpy as np
    >>> from ltt_sklearn.procedures import FWERProcedure
    >>> class HalvingBudget(FWERProcedure):
    ...     def reject(self, p_values, delta):
    ...         return p_values <= delta / 2.0 ** np.arange(1, len(p_values) + 1)
    """

    _grid_size = 100  # Points in a default grid, since each costs some of δ.
    _shares_delta = False  # Whether it gives each risk its own share of δ.

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        drop_stale_declarations(
            cls,
            FWERProcedure,
            ("reject", "certify"),
            ("_allows_observed_grid", "_levels", "_shares_delta"),
        )

    def reject(self, p_values: ArrayLike, delta: float) -> Array:
        """Return the λ to certify, from their p-values alone.

        Parameters
        ----------
        p_values : array-like of shape (n_settings,)
            One for each λ, in the order of the grid. They may depend on each other in any way.
        delta : float
            The most that the chance of any false certificate may be.

        Returns
        -------
        certified : ndarray of bool of shape (n_settings,)
            The λ whose null hypothesis is rejected.
        """
        raise NotImplementedError(
            f"{type(self).__name__} does not work on p-values alone. Pass it as the procedure of "
            "LTTCalibrator or learn_then_test; in your own subclass, write reject or certify."
        )

    def certify(self, problem: Problem, delta: float) -> Verdict | Array:
        """Return the λ to certify. This is what the estimators call.

        Parameters
        ----------
        problem : Problem
            The grid, the targets and the evidence.
        delta : float
            The most that the chance of any false certificate may be.

        Returns
        -------
        certified : Verdict or ndarray of bool of shape (n_settings,)
            A plain mask is enough.
        """
        table = problem.p_value_table(delta)
        order = self._order(problem)
        certified, levels = np.empty(len(order), bool), np.empty(len(order))
        mask = self.reject(table.max(axis=0)[order], delta)
        certified[order] = verdict_on(problem, table, mask, np.nan).certified
        levels[order] = self._levels(len(order), delta)
        return verdict_on(problem, table, certified, levels)

    def _verdict(self, problem: Problem, delta: float) -> Verdict:
        """Call ``certify``, on a grid that it may test, and complete a plain mask."""
        self._check_serves(problem.constraints, problem.tests)
        if problem.grid.origin == "observed" and not self._allows_observed_grid(
            problem.constraints, problem.tests
        ):
            raise ValueError(f"{self!r} has no proof for a grid made from the tested scores.")
        if not self._shares_delta:
            # The proof conditions on the groups found, and can do so for one grouping at a time.
            delta /= len({constraint.grouping for constraint in problem.constraints})
        result = self.certify(problem, delta)
        if isinstance(result, Verdict):
            return result
        return verdict_on(problem, problem.p_value_table(delta), result, np.nan)

    def _order(self, problem: Problem) -> Array:
        """Return the order in which ``reject`` sees the grid."""
        return np.arange(len(problem.grid))

    def _levels(self, n_settings: int, delta: float) -> ArrayLike:
        """Return the level of each λ before any budget is passed on."""
        return np.nan

    def _check_serves(self, constraints: list[Constraint], tests: list[PValue]) -> None:
        """Refuse risks and p-values that this procedure's proof does not cover."""

    def _allows_observed_grid(self, constraints: list[Constraint], tests: list[PValue]) -> bool:
        """Tell whether a proof covers a grid made from the tested rows' own scores."""
        return False

    def _learning_share(self) -> float:
        """Return the share of rows that it sets aside anyway, and which may shape the grid."""
        return 0.0
