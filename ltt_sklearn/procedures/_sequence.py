"""Procedures that test the settings in order: a given one, or one learned on some of the rows."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._validation import check_count, check_option, check_share, declared
from ltt_sklearn.p_values import PValue
from ltt_sklearn.procedures._base import (
    FWERProcedure,
    Problem,
    ProcedureTags,
    Verdict,
    as_p_values,
    verdict_on,
)
from ltt_sklearn.procedures._graphs import check_weights

# Ladder's first start selects this multiple of the fewest rows that can pass with no error.
_MARGIN = 1.5
# Ladder skips a start that is this many standard errors above the target on the untested rows.
_MAX_STANDARD_ERRORS = 2


class FixedSequence(FWERProcedure):
    """Walk along the grid and certify each λ until one fails (Algorithm 1 of Learn then Test).

    A single walk tests at the full δ, so nothing is stronger when the risk grows along the way.
    With several starts each walk gets an equal share of δ.

    Parameters
    ----------
    n_starts : int, default=1
        The number of evenly spaced starts, the first at the beginning of the sequence.
    starts : sequence of int, default=None
        The indices of the starts in the sequence, instead of ``n_starts``.
    order : {"grid", "safest"}, default="grid"
        Walk in the order of your ``lambda_grid``, or from the risk's safe end. A default grid is
        always walked from the safe end.

    See Also
    --------
    Fallback : Goes on after a failure.
    SplitFixedSequence : Learns the order from a part of the rows.

    References
    ----------
    Angelopoulos, Bates, Candès, Jordan and Lei, *Learn then Test*, arXiv:2110.01052.

    Examples
    --------
    >>> from ltt_sklearn.procedures import FixedSequence
    >>> FixedSequence().reject([0.01, 0.09, 0.5, 0.01], delta=0.1)
    array([ True,  True, False, False])
    """

    def __init__(
        self, n_starts: int = 1, starts: Sequence[int] | None = None, *, order: str = "grid"
    ) -> None:
        self.n_starts = n_starts
        self.starts = starts
        self.order = order

    def reject(self, p_values: ArrayLike, delta: float) -> Array:
        """Return the λ to certify; see :meth:`FWERProcedure.reject`."""
        p = as_p_values(p_values, delta)
        starts = self._starts(len(p))
        positions = np.arange(len(p))
        last_start = np.full(len(p), -1)
        last_start[starts] = starts
        last_failure = np.where(p > delta / len(starts), positions, -1)
        return np.maximum.accumulate(last_start) > np.maximum.accumulate(last_failure)

    def __ltt_tags__(self) -> ProcedureTags:
        return ProcedureTags(
            200, observed_grid=self._allows_observed_grid, order=self._order, levels=self._levels
        )

    def _starts(self, n_settings: int) -> Array:
        if self.starts is None:
            n_starts = min(check_count(self.n_starts, "n_starts"), n_settings)
            return np.arange(n_starts) * n_settings // n_starts
        if self.n_starts != 1:
            raise ValueError("FixedSequence takes n_starts or starts, not both.")
        starts = np.unique(self.starts)
        if starts.dtype.kind not in "iu" or starts[0] < 0 or starts[-1] >= n_settings:
            raise ValueError(
                f"starts must be indices in the grid, from 0 to {n_settings - 1}; got "
                f"{self.starts!r}."
            )
        return starts

    def _order(self, problem: Problem) -> Array:
        check_option(self.order, "order", ("grid", "safest"))
        if self.order == "grid" and problem.grid.origin == "user":
            return np.arange(len(problem.grid))
        return problem.safest_first()

    def _levels(self, n_settings: int, delta: float) -> Array:
        starts = self._starts(n_settings)
        return np.where(np.arange(n_settings) >= starts[0], delta / len(starts), 0.0)

    def _allows_observed_grid(self, constraints: list[Constraint], tests: list[PValue]) -> bool:
        safer = constraints[0].safer
        return (
            self.n_starts == 1
            and self.starts is None
            and len(safer) == 1
            and all(c.structure == "monotone" and c.safer == safer for c in constraints)
            and all(tags.on_counts or tags.monotone for tags in map(declared, tests))
        )


class Fallback(FWERProcedure):
    """Walk along the grid with a budget on each λ; a certified λ passes its budget to the next.

    Unlike a fixed sequence, the walk goes on after a failure. It follows the order of your
    ``lambda_grid``, or a default grid from the first risk's safe end.

    Parameters
    ----------
    weights : array-like of shape (n_settings,), default=None
        Each λ's share of δ, summing to at most 1. By default the shares are equal.

    See Also
    --------
    FixedSequence : Stops at the first failure.
    SequentialGraphical : Passes budgets along any graph.

    References
    ----------
    Wiens, *A fixed sequence Bonferroni procedure for testing multiple endpoints*, Pharmaceutical
    Statistics, 2003.

    Examples
    --------
    >>> from ltt_sklearn.procedures import Fallback
    >>> Fallback().reject([0.5, 0.02, 0.04, 0.07], delta=0.1)
    array([False,  True,  True,  True])
    """

    def __init__(self, weights: ArrayLike | None = None) -> None:
        self.weights = weights

    def reject(self, p_values: ArrayLike, delta: float) -> Array:
        """Return the λ to certify; see :meth:`FWERProcedure.reject`."""
        p = as_p_values(p_values, delta)
        certified = []
        budget = 0.0
        for p_value, own in zip(p.tolist(), self._levels(len(p), delta).tolist(), strict=True):
            budget += own
            certified.append(budget > 0 and p_value <= budget)
            budget *= certified[-1]
        return np.array(certified)

    def _levels(self, n_settings: int, delta: float) -> Array:
        if self.weights is None:
            return np.full(n_settings, delta / n_settings)
        return delta * check_weights(self.weights, n_settings)

    def __ltt_tags__(self) -> ProcedureTags:
        return ProcedureTags(levels=self._levels)


class Ladder(FWERProcedure):
    """Walk from the strictest setting to the loosest, with shares of δ where the selection doubles.

    It tests precision-like risks where ``UniformBand`` cannot, and is their default with groups or
    weights. A part of the rows shows how many rows each λ selects, and is not tested. The first
    share goes to the λ that selects just enough rows to pass, and the others to those that select
    2, 4, 8... times as many, unless that part shows that they clearly miss the target. A certified
    λ passes its budget to the next, as in :class:`Fallback`.

    Parameters
    ----------
    train_size : float, default=0.1
        The share of rows, or of groups, that places the starts and any default grid.

    See Also
    --------
    UniformBand : Stronger, for unweighted independent rows.
    Fallback : The same walk, with shares of your own.

    Examples
    --------
    >>> import numpy as np
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.risks import Precision
    >>> rng = np.random.default_rng(0)
    >>> scores, customer = rng.beta(0.3, 0.3, 3000), rng.integers(1000, size=3000)
    >>> flagger = LTTCalibrator("precomputed", Precision(0.9))
    >>> flagger.fit(scores, rng.random(3000) < scores, groups=customer).procedure_
    Ladder()
    """

    def __init__(self, train_size: float = 0.1) -> None:
        self.train_size = train_size

    def __ltt_tags__(self) -> ProcedureTags:
        share = check_share(self.train_size, "train_size")
        return ProcedureTags(200, learning_share=share, check=_check_ladder_supports)

    def certify(self, problem: Problem, delta: float) -> Verdict:
        """Return the λ to certify; see :meth:`FWERProcedure.certify`."""
        first, second = problem.split(self.train_size)
        order = problem.safest_first()
        size_ratio = second.n_rows / max(first.n_rows, 1)
        progress = []  # The size of each selection, as a multiple of the first start's.
        clearly_misses = np.zeros(len(order), bool)
        for test, summary, alpha in first._evidence():
            # The bounds on a unit's weight, which scale the mass, cost an asymptotic test nothing.
            mass = summary.count if test.asymptotic else summary.mass
            mass = np.maximum.accumulate(mass[order]) * size_ratio
            enough = min(_MARGIN * np.log(1 / delta) * (1 - alpha) / alpha, mass[-1] / 4)
            progress.append(mass / enough if enough > 0 else np.ones(len(mass)))
            excess = summary.total - alpha * summary.count
            standard_error = np.sqrt(summary.count * alpha * (1 - alpha))
            clearly_misses |= (excess > _MAX_STANDARD_ERRORS * standard_error)[order]
        doublings = np.floor(np.log2(np.min(progress, axis=0).clip(0.5)))
        starts = np.diff(doublings, prepend=-1) > 0
        clearly_misses[starts.argmax()] = False  # The first start is always kept.
        starts &= ~clearly_misses
        table = second.p_value_table(delta / starts.sum())
        certified = Fallback(starts / starts.sum()).reject(table.max(axis=0)[order], delta)
        levels = np.where(doublings >= 0, delta / starts.sum(), 0)
        to_grid_order = np.argsort(order)
        return verdict_on(second, table, certified[to_grid_order], levels[to_grid_order])


def sequence_starts(procedure: FWERProcedure, problem: Problem) -> Array | None:
    """Return where a fixed sequence begins: it certifies nothing unless one of those passes."""
    if type(procedure) is not FixedSequence:
        return None
    return procedure._order(problem)[procedure._starts(len(problem.grid))]


def _check_ladder_supports(constraints: list[Constraint], tests: list[PValue]) -> None:
    for constraint in constraints:
        if not constraint.bounded or not constraint.safer:
            raise ValueError(
                f"Ladder needs a bounded risk with a known safe end, and {constraint.source} is "
                "not one. Leave procedure=None."
            )


class _LearnedSequence(FWERProcedure, ABC):
    train_size: float

    @abstractmethod
    def _sequence(self, problem: Problem, delta: float) -> Array:
        """Return distinct indices in the grid, in the order to test them."""

    def certify(self, problem: Problem, delta: float) -> Verdict:
        """Return the λ to certify; see :meth:`FWERProcedure.certify`."""
        first, second = problem.split(self.train_size)
        sequence = self._sequence(first, delta)
        table = second.p_value_table(delta)
        certified = np.zeros(table.shape[1], bool)
        certified[sequence] = np.logical_and.accumulate(table.max(axis=0)[sequence] <= delta)
        levels = np.zeros(table.shape[1])
        levels[sequence] = delta
        return verdict_on(second, table, certified, levels)

    def __ltt_tags__(self) -> ProcedureTags:
        return ProcedureTags(2000, learning_share=check_share(self.train_size, "train_size"))


class SplitFixedSequence(_LearnedSequence):
    """Fixed sequence testing in an order learned on a part of the rows.

    On the first part, for each β on a rising grid in [0, 1], it takes the λ whose p-values are
    all closest to β, and drops repeats. It tests that order on the second part. It splits the
    rows itself, with the estimator's seed, so none is used twice.

    Parameters
    ----------
    train_size : float, default=0.3
        The share of rows that learn the order, and are not tested.
    n_steps : int, default=100
        The number of values of β.

    See Also
    --------
    ParetoTesting : Also uses the objective to learn the order.
    FixedSequence : Tests all the rows, in an order known in advance.

    References
    ----------
    Angelopoulos, Bates, Candès, Jordan and Lei, *Learn then Test*, arXiv:2110.01052.

    Examples
    --------
    >>> import numpy as np
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.procedures import SplitFixedSequence
    >>> from ltt_sklearn.risks import Precision
    >>> rng = np.random.default_rng(0)
    >>> scores = rng.beta(0.5, 0.5, 2000)
    >>> y = rng.random(2000) < scores
    >>> flagger = LTTCalibrator("precomputed", Precision(0.8), procedure=SplitFixedSequence())
    >>> flagger.fit(scores, y).certified_
    True
    """

    def __init__(self, train_size: float = 0.3, n_steps: int = 100) -> None:
        self.train_size = train_size
        self.n_steps = n_steps

    def _sequence(self, problem: Problem, delta: float) -> Array:
        order = problem.safest_first()  # Ties must not depend on how the grid was written.
        logs = problem.log_p_value_table(delta)[:, order]
        lowest, highest = np.exp(logs.min(axis=0)), np.exp(logs.max(axis=0))
        picks = [logs.max(axis=0).argmin()]  # β = 0, in logs because the p-values may underflow.
        for beta in np.linspace(0, 1, check_count(self.n_steps, "n_steps"))[1:]:
            picks.append(np.maximum(highest - beta, beta - lowest).argmin())
        return order[list(dict.fromkeys(picks))]


class ParetoTesting(_LearnedSequence):
    """Fixed sequence testing along the trade-off between risk and usefulness.

    On the first part of the rows it keeps each λ that no other beats on both the objective and
    the risks, which it sums up by their largest p-value. It tests those on the second part,
    safest first. It splits the rows itself, with the estimator's seed, so none is used twice.

    Parameters
    ----------
    train_size : float, default=0.3
        The share of rows that learn the order, and are not tested.

    See Also
    --------
    SplitFixedSequence : Learns the order from the p-values alone.

    References
    ----------
    Laufer-Goldshtein, Fisch, Barzilay and Jaakkola, *Efficiently Controlling Multiple Risks with
    Pareto Testing*, ICLR 2023.

    Examples
    --------
    >>> import numpy as np
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.procedures import ParetoTesting
    >>> from ltt_sklearn.risks import Precision
    >>> rng = np.random.default_rng(0)
    >>> scores = rng.beta(0.5, 0.5, 2000)
    >>> y = rng.random(2000) < scores
    >>> flagger = LTTCalibrator("precomputed", Precision(0.8), procedure=ParetoTesting())
    >>> flagger.fit(scores, y).certified_
    True
    """

    def __init__(self, train_size: float = 0.3) -> None:
        self.train_size = train_size

    def _sequence(self, problem: Problem, delta: float) -> Array:
        order = problem.safest_first()  # Ties must not depend on how the grid was written.
        log_p_values = problem.log_p_value_table(delta).max(axis=0)[order]
        # Many p-values are 1 once the estimate misses the target; how far it misses orders those.
        pairs = zip(problem.summaries, problem.constraints, strict=True)
        excess = [np.where(s.count > 0, s.mean - c.unit_alpha, np.inf) for s, c in pairs]
        objective = np.nan_to_num(problem.objective[order], nan=-np.inf, neginf=-np.inf)
        ranking = np.lexsort((-objective, np.max(excess, axis=0)[order], log_p_values))
        best_so_far = np.maximum.accumulate(objective[ranking])
        return order[ranking[np.append(True, best_so_far[1:] > best_so_far[:-1])]]
