"""The base of all p-values, and what they are computed from."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._core._losses import Losses
from ltt_sklearn._utils._declarations import drop_stale_declarations
from ltt_sklearn._utils._random import Seed
from ltt_sklearn._utils._typing import Array
from ltt_sklearn._utils._validation import check_size

MAX_CELLS = 10**11  # Rows times settings, for work done λ by λ.


class LossSummary:
    """One risk's losses at every λ, over the rows that count there.

    The estimators build these. A bounded loss is rescaled to [0, 1], and so is its α.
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
        fix = "This p-value reads every row at every λ: use a coarser grid, or HoeffdingBentkus."
        check_size(n_rows * len(self.count), MAX_CELLS, "rows times grid points", fix)
        return self._seed.stream("row order").permutation(n_rows)

    def losses(self, index: int) -> Array:
        """Return the losses of the rows that count at one λ, in a seeded random order.

        Parameters
        ----------
        index : int
            The position of λ in the grid.

        Returns
        -------
        losses : ndarray of shape (count[index],)
            Shuffled, so that rows sorted by label do no harm.
        """
        values, counted = self._losses.column(index)
        order = self._order if counted.all() else self._order.compress(counted.take(self._order))
        return values.take(order).astype(np.float64, copy=False)


class PValue(BaseEstimator, ABC):
    """Base class of p-values for the null hypothesis "the mean loss exceeds α".

    A subclass writes ``compute``. Where no row counts, its result is replaced by 1.

    Attributes
    ----------
    requires_binary : bool, default=False
        Whether it serves only losses that are 0 or 1 by definition.
    requires_bounds : bool, default=True
        Whether it serves only bounded losses.
    asymptotic : bool, default=False
        Whether it is valid only as the number of rows grows. The summary then says so.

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
    # Depends on the count and total alone, grows with the total, and is never below the binomial
    # tail on 0/1 losses. The proofs for grids of observed scores need all three.
    _dominates_binomial = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        drop_stale_declarations(cls, PValue, ("compute",), ("_dominates_binomial", "_log"))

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

    def _checked(self, summary: LossSummary, alpha: float, delta: float) -> Array:
        with np.errstate(divide="ignore", invalid="ignore"):  # Where no row counts.
            p_values = np.asarray(self.compute(summary, alpha, delta), dtype=np.float64)
        if p_values.shape != summary.count.shape or not (p_values >= 0)[summary.count > 0].all():
            raise ValueError(
                f"{self!r} must return {len(summary.count)} p-values, none negative or NaN."
            )
        return np.where(summary.count > 0, np.minimum(p_values, 1), 1.0)

    def _log(self, summary: LossSummary, alpha: float, delta: float) -> Array:
        """Return log p-values, for ordering; subclasses keep them apart past underflow."""
        with np.errstate(divide="ignore"):
            return np.log(self._checked(summary, alpha, delta))

    def _check_serves(self, constraint: Constraint) -> None:
        risk = constraint.source
        if self.requires_binary and not constraint.binary:
            raise ValueError(
                f"{self!r} needs a loss that is 0 or 1 by definition, and that of {risk} is not. "
                "Use Betting() or HoeffdingBentkus(), or declare binary=True if it is."
            )
        if self.requires_bounds and not constraint.bounded:
            raise ValueError(
                f"A finite-sample guarantee with {self!r} needs a bounded loss, and that of "
                f"{risk} has no bound. Give it max_loss or finite bounds, chosen without "
                "looking at these rows, or pass p_value=CentralLimit() for an asymptotic guarantee."
            )
