"""The base of all procedures, and what they return."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._utils._declarations import PluginTags, declared
from ltt_sklearn._utils._saving import Saved
from ltt_sklearn._utils._typing import Array
from ltt_sklearn._utils._validation import check_plugin, check_share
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
    is_band : bool
        Whether the levels of nested constraints fall as rows are added, as in ``UniformBand``.

    See Also
    --------
    FWERProcedure : Its ``certify`` returns a verdict, or a plain mask.

    Examples
    --------
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.procedures import Holm
    >>> from ltt_sklearn.risks import Recall
    >>> class PrintingHolm(Holm):
    ...     def certify(self, problem, delta):
    ...         verdict = super().certify(problem, delta)
    ...         print(verdict.certified, verdict.n_rows)
    ...         return verdict
    >>> options = {"lambda_grid": [0.5, 0.9], "procedure": PrintingHolm()}
    >>> flagger = LTTCalibrator("precomputed", Recall(0.9), **options)
    >>> flagger = flagger.fit([0.1, 0.8] * 50, [0, 1] * 50)
    [ True False] 100
    """

    certified: Array
    p_values: Array
    levels: Array
    summaries: list[LossSummary]
    n_rows: int
    is_band: bool = False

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


def as_p_values(p_values: ArrayLike, delta: float) -> Array:
    """Return the p-values as an array, if they and ``delta`` are in range."""
    check_share(delta, "delta")
    array = np.asarray(p_values, dtype=np.float64)
    if not array.size or not ((array >= 0) & (array <= 1)).all():
        raise ValueError("p_values must be a non-empty array of numbers in [0, 1], with no NaN.")
    return array


def _never(constraints: list[Constraint], tests: list[PValue]) -> bool:
    return False


@dataclass(frozen=True)
class ProcedureTags(PluginTags):
    """What a procedure declares, from its ``__ltt_tags__`` method.

    A subclass that overrides ``reject`` or ``certify`` loses ``observed_grid``, ``shares_delta``
    and ``levels``. The first two are yours to prove: no check can confirm them.

    Parameters
    ----------
    grid_size : int, default=100
        The number of points that it can afford in a default grid.
    learning_share : float, default=0
        The share of rows in the first part of its ``problem.split``, which may shape the grid.
    observed_grid : callable, default=never
        ``observed_grid(constraints, tests)`` tells whether its proof covers a grid made from the
        tested rows' own scores.
    shares_delta : bool, default=False
        Whether it gives each risk its own share of δ.
    check : callable, default=None
        ``check(constraints, tests)`` raises an error on what its proof does not cover.
    order : callable, default=None
        ``order(problem)`` gives the order in which ``reject`` sees the grid.
    levels : callable, default=None
        ``levels(n_settings, delta)`` gives the level of each λ before any budget is passed on.
        P-values tune themselves to the largest, and forecasts of the rows needed read it.

    See Also
    --------
    FWERProcedure : The base class that returns these.

    Examples
    --------
    >>> import numpy as np
    >>> from ltt_sklearn.procedures import FWERProcedure, Problem, ProcedureTags
    >>> class SafestFirst(FWERProcedure):
    ...     def reject(self, p_values, delta):
    ...         return np.logical_and.accumulate(p_values <= delta)
    ...     def __ltt_tags__(self):
    ...         return ProcedureTags(grid_size=200, order=Problem.safest_first)
    """

    grid_size: int = 100
    learning_share: float = 0.0
    observed_grid: Callable[[list[Constraint], list[PValue]], bool] = _never
    shares_delta: bool = False
    check: Callable[[list[Constraint], list[PValue]], None] | None = None
    order: Callable[[Problem], Array] | None = None
    levels: Callable[[int, float], ArrayLike] | None = None

    _claims_are_about = ("reject", "certify")

    def _without_claims(self) -> "ProcedureTags":
        return replace(self, observed_grid=_never, shares_delta=False, levels=None)


class FWERProcedure(Saved, BaseEstimator):
    """Base class of procedures that control the family-wise error rate.

    With probability at least 1 - δ, no λ that misses a target may be certified. A procedure that
    needs only p-values writes ``reject``; one that needs more of the problem writes ``certify``.

    See Also
    --------
    ProcedureTags : What a procedure may declare.
    Problem : What ``certify`` is given.

    Examples
    --------
    >>> import numpy as np
    >>> from ltt_sklearn.procedures import FWERProcedure
    >>> class HalvingBudget(FWERProcedure):
    ...     def reject(self, p_values, delta):
    ...         return p_values <= delta / 2.0 ** np.arange(1, len(p_values) + 1)
    """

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
        tags = declared(self)
        order = tags.order(problem) if tags.order else np.arange(len(problem.grid))
        certified, levels = np.empty(len(order), bool), np.empty(len(order))
        levels[order] = tags.levels(len(order), delta) if tags.levels else np.nan
        to_reach = levels[levels > 0]  # A p-value may tune itself to it.
        table = problem.p_value_table(float(to_reach.max()) if len(to_reach) else delta)
        mask = self.reject(table.max(axis=0)[order], delta)
        certified[order] = verdict_on(problem, table, mask, np.nan).certified
        return verdict_on(problem, table, certified, levels)

    def __ltt_tags__(self) -> ProcedureTags:
        """Declare the procedure's properties; by default, nothing."""
        return ProcedureTags()


def check_procedure(
    procedure: Any, constraints: list[Constraint], tests: list[PValue]
) -> FWERProcedure:
    """Return the ``procedure`` setting, if it is a procedure whose proof covers these."""
    if (check := declared(check_plugin(procedure, "procedure", FWERProcedure)).check) is not None:
        check(constraints, tests)
    return procedure


def run_procedure(procedure: FWERProcedure, problem: Problem, delta: float) -> Verdict:
    """Call ``certify``, on a grid that it may test, and complete a plain mask."""
    tags = declared(check_procedure(procedure, problem.constraints, problem.tests))
    is_observed = problem.grid.origin == "observed"
    if is_observed and not tags.observed_grid(problem.constraints, problem.tests):
        raise ValueError(f"{procedure!r} has no proof for a grid made from the tested scores.")
    if not tags.shares_delta:
        # The proof conditions on the groups found, and can do so for one grouping at a time.
        delta /= len({constraint.grouping for constraint in problem.constraints})
    result = procedure.certify(problem, delta)
    if isinstance(result, Verdict):
        return result
    return verdict_on(problem, problem.p_value_table(delta), result, np.nan)
