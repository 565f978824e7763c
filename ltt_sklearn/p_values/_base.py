"""The base of all p-values, and what they are computed from."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.stats import binom
from sklearn.base import BaseEstimator

from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._core._losses import Losses
from ltt_sklearn._saving import Saved
from ltt_sklearn._utils import Array, Setting
from ltt_sklearn._utils._random import Seed
from ltt_sklearn._utils._validation import (
    PluginTags,
    check_plugin,
    check_size,
    declared,
    is_built_in,
)

MAX_CELLS = 10**11  # Rows times settings, for work done λ by λ.


class LossSummary:
    """One risk's losses at every λ, over the rows that count there.

    The estimators build these. A bounded loss is rescaled to [0, 1], and so is its α. The losses
    are always independent: with groups or weights, a "row" here is one group or weighted row, whose
    loss has a mean of at most α exactly when the risk meets its target.

    See Also
    --------
    PValue : Receives one in ``compute``.

    Examples
    --------
    >>> import numpy as np
    >>> from ltt_sklearn.p_values import PValue
    >>> class Markov(PValue):
    ...     def compute(self, summary, alpha, delta):
    ...         return (1 - alpha) / (1 - summary.mean)
    """

    def __init__(self, losses: Losses, seed: Seed | None = None) -> None:
        self._losses = losses
        self._seed = seed or Seed()

    @property
    def count(self) -> Array:
        """The number of rows that count, of shape (n_settings,)."""
        return self._losses.count

    @cached_property
    def total(self) -> Array:
        """The sum of their losses, of shape (n_settings,)."""
        return self._losses.total()

    @property
    def mean(self) -> Array:
        """Their mean loss, of shape (n_settings,); 0 where no row counts."""
        return self.total / np.maximum(self.count, 1)

    @property
    def estimate(self) -> Array:
        """The estimate of the risk, by its groups and weights; NaN where no row counts."""
        return self._losses.mean()

    @property
    def largest(self) -> float:
        """The maximum of a bounded loss: 1, or less where errors weigh less."""
        return self._losses.largest

    @property
    def mass(self) -> Array:
        """The weight of the rows that count, in units of the maximum weight of one error."""
        return self._losses.mass

    def each(self, wanted: Array | None = None) -> Iterator[tuple[int, Array]]:
        """Yield each λ's index in the grid, with the losses of the rows that count there.

        This is quicker than :meth:`losses`, but neither the λ nor the rows are in a random order.

        Parameters
        ----------
        wanted : ndarray of bool of shape (n_settings,), default=None
            The λ to yield. None means all.
        """
        self._check_size(int(self.count.max()))
        return self._losses.each(None if wanted is None else np.flatnonzero(wanted))

    def _check_size(self, n_rows: int) -> None:
        fix = "This p-value reads every row at every λ: use a coarser grid."
        check_size(n_rows * len(self.count), MAX_CELLS, "rows times grid points", fix)

    @cached_property
    def variance(self) -> Array:
        """The sample variance of their losses, of shape (n_settings,); 0 with fewer than two."""
        squares = self._losses.total(power=2)
        spread = squares - self.total * self.mean
        is_rounding = spread <= 8 * np.finfo(float).eps * self.count * squares
        return np.where(is_rounding | (self.count < 2), 0, spread / np.maximum(self.count - 1, 1))

    @cached_property
    def _order(self) -> Array:
        n_rows = len(self._losses.column(0)[0])
        self._check_size(n_rows)
        return self._seed.stream("row order").permutation(n_rows)

    def per_row(self, at: int | Setting) -> tuple[Array, Array]:
        """Return every row's loss at one λ, in the order given, and whether the row counts.

        Parameters
        ----------
        at : int or dict
            The index of λ in the grid or, under a rule that declares its cuts, any λ.

        Returns
        -------
        losses, counted : ndarray of shape (n_rows,)
            The loss is 0 where the row does not count.
        """
        return self._losses.at(at) if isinstance(at, dict) else self._losses.column(at)

    def losses(self, index: int) -> Array:
        """Return the losses of the rows that count at one λ, in a seeded random order.

        Parameters
        ----------
        index : int
            The index of λ in the grid.

        Returns
        -------
        losses : ndarray of shape (count[index],)
            Shuffled, so that rows sorted by label do no harm.
        """
        values, counted = self._losses.column(index)
        order = self._order if counted.all() else self._order.compress(counted.take(self._order))
        return values.take(order).astype(np.float64, copy=False)


@dataclass(frozen=True)
class PValueTags(PluginTags):
    """What a p-value declares, from its ``__ltt_tags__`` method.

    A subclass that overrides ``compute`` loses these, and ``fit`` spot-checks yours.

    Parameters
    ----------
    on_counts : bool, default=False
        Whether it reads the count and the total alone, grows with the total, and is never below
        the binomial tail on 0/1 losses. ``UniformBand`` needs that.
    log_compute : callable, default=None
        Gives the logarithm of ``compute``, so that p-values that underflow can still be ordered.
    monotone : bool, default=False
        Whether it never falls when a row's loss grows, which ``on_counts`` implies. A monotone risk
        then needs no rows set aside for its grid.

    See Also
    --------
    PValue : The base class that returns these.

    Examples
    --------
    >>> import numpy as np
    >>> from ltt_sklearn.p_values import PValue, PValueTags
    >>> class Hoeffding(PValue):
    ...     def compute(self, summary, alpha, delta):
    ...         return np.exp(-2 * summary.count * np.maximum(alpha - summary.mean, 0) ** 2)
    ...     def __ltt_tags__(self):
    ...         return PValueTags(on_counts=True)
    """

    on_counts: bool = False
    log_compute: Callable[[LossSummary, float, float], Array] | None = None
    monotone: bool = False

    _claims_are_about = ("compute",)

    def _without_claims(self) -> "PValueTags":
        return PValueTags()


class PValue(Saved, BaseEstimator, ABC):
    """Base class of p-values for the null hypothesis "the mean loss exceeds α".

    A subclass writes ``compute``. Where no row counts, its result is replaced by 1.

    Attributes
    ----------
    requires_binary : bool, default=False
        Whether it supports only losses that are 0 or 1 by definition.
    requires_bounds : bool, default=True
        Whether it supports only bounded losses.
    asymptotic : bool, default=False
        Whether it is valid only as the number of rows grows. The summary then says so.

    See Also
    --------
    PValueTags : What a p-value may declare.
    LossSummary : What it is computed from.

    Examples
    --------
    >>> import numpy as np
    >>> from ltt_sklearn.p_values import PValue
    >>> class Hoeffding(PValue):
    ...     def compute(self, summary, alpha, delta):
    ...         gap = np.maximum(alpha - summary.mean, 0)
    ...         return np.exp(-2 * summary.count * gap**2)
    """

    requires_binary = False
    requires_bounds = True
    asymptotic = False

    @abstractmethod
    def compute(self, summary: LossSummary, alpha: float, delta: float) -> Array:
        """Return a p-value for each λ.

        Parameters
        ----------
        summary : LossSummary
            The losses.
        alpha : float
            The target, on the same scale as the losses.
        delta : float
            The error level. A p-value may tune itself to it, but must be valid at every level.

        Returns
        -------
        p_values : ndarray of shape (n_settings,)
            Values above 1 are read as 1.
        """

    def __ltt_tags__(self) -> PValueTags:
        """Declare the p-value's properties; by default, nothing."""
        return PValueTags()


def checked_p_values(test: PValue, summary: LossSummary, alpha: float, delta: float) -> Array:
    """Return the test's p-values, at most 1, and 1 where no row counts."""
    with np.errstate(divide="ignore", invalid="ignore"):  # Where no row counts.
        p_values = np.asarray(test.compute(summary, alpha, delta), dtype=np.float64)
    if p_values.shape != summary.count.shape or not (p_values >= 0)[summary.count > 0].all():
        raise ValueError(
            f"{test!r} must return {len(summary.count)} p-values, none negative or NaN."
        )
    p_values = np.where(summary.count > 0, np.minimum(p_values, 1), 1.0)
    if not is_built_in(test) and declared(test).on_counts:
        exact = binom.cdf(np.floor(summary.total), summary.count, alpha)
        if (p_values < exact * (1 - 1e-9)).any():
            raise ValueError(
                f"{test!r} declares on_counts=True, but falls below the binomial tail. Correct or "
                "remove the declaration in __ltt_tags__: a wrong one would void the guarantee."
            )
    return p_values


def log_p_values(test: PValue, summary: LossSummary, alpha: float, delta: float) -> Array:
    """Return log p-values, for ordering."""
    if (log_compute := declared(test).log_compute) is not None:
        return log_compute(summary, alpha, delta)
    with np.errstate(divide="ignore"):
        return np.log(checked_p_values(test, summary, alpha, delta))


def check_p_value(test: Any, constraint: Constraint) -> PValue:
    """Check that ``test`` is a p-value that supports the constraint's loss, and return it."""
    check_plugin(test, "p_value", PValue)
    if test.requires_binary and constraint.by_unit:
        raise ValueError(
            f"{test!r} counts independent rows of equal weight, so it cannot test "
            f"{constraint.source}. Leave p_value=None."
        )
    if test.requires_binary and not constraint.binary:
        raise ValueError(
            f"{test!r} needs a loss that is 0 or 1 by definition, and that of {constraint.source} "
            "is not. Leave p_value=None, or declare binary=True if it is."
        )
    if test.requires_bounds and not constraint.bounded:
        raise ValueError(
            f"A finite-sample guarantee with {test!r} needs a bounded loss, and that of "
            f"{constraint.source} has no bound. Give it max_loss or finite bounds, chosen without "
            "looking at these rows, or pass p_value=CentralLimit() for an asymptotic guarantee."
        )
    return test
