"""The base of all procedures, and the problem that they are given."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from ltt_sklearn._core._constraint import Constraint, common_direction
from ltt_sklearn._core._grid import Grid, ranks
from ltt_sklearn._core._losses import Losses
from ltt_sklearn._saving import Saved
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._random import Seed
from ltt_sklearn._utils._validation import PluginTags, check_plugin, check_share, declared
from ltt_sklearn.p_values import LossSummary, PValue
from ltt_sklearn.p_values._p_values import checked_p_values, log_p_values


@dataclass(frozen=True, eq=False)
class Problem:
    """The grid, the statements to certify at each λ, and the evidence.

    The estimators build these. Rows used to build the grid are left out of everything below.
    With ``groups``, a "row" here is a whole group, so a split never divides one.

    Attributes
    ----------
    grid : Grid
        The settings λ.
    constraints : list of Constraint
        The targets and their declared structure: one for each risk, or each risk and segment.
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
    _n_reserved: int = 0  # The first of the shuffled rows, which were used to build the grid.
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
        """The problem on all the rows, including those used to build the grid. Never test on it."""
        if self._part is None and not self._n_reserved:
            return self
        return replace(self, _n_reserved=0, _part=None)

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
            Learn anything on the first, which also holds the rows used to build the grid, and
            test on the second alone.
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

    def rows_over_cap(self) -> Array:
        """Return, by constraint and λ, the most sampled rows in a group above the cap, or 0."""
        found = np.zeros((len(self.constraints), len(self.grid)), int)
        for row, constraint, losses in zip(found, self.constraints, self._losses, strict=True):
            if constraint.sampled_in_groups:
                row += losses.most_rows * (losses.most_rows > constraint.max_rows_per_group)
        return found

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


@dataclass(frozen=True, eq=False)
class Verdict:
    """The result of a procedure. ``np.asarray(verdict)`` is the mask.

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


def _never(constraints: list[Constraint], tests: list[PValue]) -> bool:
    """Allow no observed grid: the default of ``ProcedureTags.observed_grid``."""
    return False


@dataclass(frozen=True)
class ProcedureTags(PluginTags):
    """What a procedure declares, from its ``__ltt_tags__`` method.

    A subclass that overrides ``reject`` or ``certify`` loses ``observed_grid``, ``shares_delta``
    and ``levels``. The first two are yours to prove: no check can confirm them.

    Parameters
    ----------
    grid_size : int, default=100
        The number of points in a default grid.
    learning_share : float, default=0
        The share of rows in the first part of its ``problem.split``, which may build the grid.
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
            Maximum probability of a false certificate.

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
            Maximum probability of a false certificate.

        Returns
        -------
        certified : Verdict or ndarray of bool of shape (n_settings,)
            A plain mask is enough.
        """
        tags = declared(self)
        order = tags.order(problem) if tags.order else np.arange(len(problem.grid))
        levels = np.empty(len(order))
        levels[order] = tags.levels(len(order), delta) if tags.levels else np.nan
        largest_level = float(levels.max(initial=0, where=levels > 0))  # P-values may tune to it.
        table = problem.p_value_table(largest_level or delta)
        mask = self.reject(table.max(axis=0)[order], delta)
        certified = np.empty(len(order), bool)
        certified[order] = verdict_on(problem, table, mask, np.nan).certified
        return verdict_on(problem, table, certified, levels)

    def __ltt_tags__(self) -> ProcedureTags:
        """Declare the procedure's properties; by default, nothing."""
        return ProcedureTags()


def check_procedure(
    procedure: Any, constraints: list[Constraint], tests: list[PValue]
) -> FWERProcedure:
    """Check that the procedure supports these constraints and p-values, and return it."""
    if (check := declared(check_plugin(procedure, "procedure", FWERProcedure)).check) is not None:
        check(constraints, tests)
    return procedure


def run_procedure(procedure: FWERProcedure, problem: Problem, delta: float) -> Verdict:
    """Check that the procedure may test this grid, call ``certify`` and return a ``Verdict``."""
    tags = declared(check_procedure(procedure, problem.constraints, problem.tests))
    is_observed = problem.grid.origin == "observed"
    if is_observed and not tags.observed_grid(problem.constraints, problem.tests):
        raise ValueError(f"{procedure!r} has no proof for a grid made from the tested scores.")
    if not tags.shares_delta:
        # The proof conditions on the segments found, and can do so for one grouping at a time.
        delta /= len({constraint.grouping for constraint in problem.constraints})
    result = procedure.certify(problem, delta)
    if isinstance(result, Verdict):
        return result
    return verdict_on(problem, problem.p_value_table(delta), result, np.nan)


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
    """Check that the p-values and ``delta`` are in range, and return the p-values as an array."""
    check_share(delta, "delta")
    array = np.asarray(p_values, dtype=np.float64)
    if not array.size or not ((array >= 0) & (array <= 1)).all():
        raise ValueError("p_values must be a non-empty array of numbers in [0, 1], with no NaN.")
    return array


def shuffled_rows(n_rows: int, seed: Seed) -> Array:
    """Return the seeded order of the rows. The first ones are learned from, not tested."""
    return seed.stream("untested rows").permutation(n_rows)
