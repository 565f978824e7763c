"""The base of all risks."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from ltt_sklearn._core._outcome import Outcome
from ltt_sklearn._utils._containers import missing
from ltt_sklearn._utils._declarations import declared
from ltt_sklearn._utils._saving import Saved
from ltt_sklearn._utils._typing import Array
from ltt_sklearn._utils._validation import check_share
from ltt_sklearn.risks._tags import RiskTags, Weight


class RiskFunction(Saved, BaseEstimator, ABC):
    """Base class of risks: the mean of a per-row loss, over the rows that count.

    A subclass stores its target as ``alpha`` and writes ``loss``; for a conditional risk it also
    writes ``where``. A row's loss must depend on that row alone. Its ``__ltt_tags__`` method may
    return :class:`RiskTags`, which allow the stronger procedures.

    Attributes
    ----------
    alpha : float
        The most that the risk may be.
    bounds : tuple of float, default=(0, 1)
        The range of the loss. A loss outside it is an error.
    binary : bool, default=False
        Whether the loss takes only its two bounds, by definition. It allows the exact binomial
        test.
    needs : tuple of str, default=()
        The per-row metadata to put in ``outcome.data``: keyword arguments of ``fit``, columns of
        X, or ``"X"`` itself.

    See Also
    --------
    make_risk : A risk from a plain function.
    RiskTags : What a risk may declare.

    Examples
    --------
    >>> from ltt_sklearn.risks import RiskFunction
    >>> class MissedAmount(RiskFunction):
    ...     bounds, needs = (0, 500), ("amount",)
    ...     def __init__(self, alpha):
    ...         self.alpha = alpha
    ...     def loss(self, outcome):
    ...         return outcome.data["amount"] * (outcome.positive & ~outcome.selected)
    """

    alpha: Any
    bounds: Any = (0.0, 1.0)
    binary: Any = False
    needs: Any = ()

    @abstractmethod
    def loss(self, outcome: Outcome) -> Array:
        """Return the loss of each row.

        Parameters
        ----------
        outcome : Outcome
            The decisions, beside the truth.

        Returns
        -------
        loss : ndarray of shape (n_rows,)
            Within ``bounds`` on every row that counts.
        """

    def where(self, outcome: Outcome) -> Array | None:
        """Return the rows that count.

        Parameters
        ----------
        outcome : Outcome
            The decisions, beside the truth.

        Returns
        -------
        counted : ndarray of bool of shape (n_rows,), or None
            None means every row.
        """
        return None

    def __ltt_tags__(self) -> RiskTags:
        """Declare the risk's structure; by default, nothing."""
        return RiskTags()


def needs_of(*risks: Any) -> tuple[str, ...]:
    """Return the names of the metadata that these risks read; anything else reads none."""
    names: list[str] = []
    for risk in risks:
        if isinstance(risk, RiskFunction):
            names += [risk.needs] if isinstance(risk.needs, str) else risk.needs
            names += names_read_by(declared(risk).weight)
    return tuple(dict.fromkeys(names))


def names_read_by(weight: Weight) -> list[str]:
    """Return the metadata behind a risk's ``weight``."""
    if not (weight is None or isinstance(weight, str) or callable(weight)):
        raise TypeError(
            "weight must be the name of a column of X or of an argument of fit, or a function of "
            "X. For an array, use weight='amount' and fit(X, y, amount=array)."
        )
    return [] if weight is None else [weight if isinstance(weight, str) else "X"]


def one_a_row(risk: RiskFunction, values: Any, n_rows: int, method: str) -> Array:
    """Return what one of a risk's functions gave, if that is one value a row."""
    array = np.asarray(values)
    if array.shape != (n_rows,):
        raise ValueError(
            f"{method} of {risk!r} must return one value for each of {n_rows} rows, got "
            f"shape {array.shape}."
        )
    return np.where(missing(array), np.nan, array) if array.dtype.kind == "O" else array


class _DefaultTarget(float):
    """A default that prints unlike its value: scikit-learn hides a parameter that prints alike."""

    def __repr__(self) -> str:
        return f"{self:.2f}"


TENTH, NINE_TENTHS = _DefaultTarget(0.1), _DefaultTarget(0.9)


def shown(target: float) -> float:
    """Return a target as given, and a default one as a plain float."""
    return float(target) if isinstance(target, _DefaultTarget) else target


class Rate(RiskFunction):
    """A 0/1 risk, whose rows may be weighted by what they are worth."""

    binary = True
    weight: Weight = None
    max_weight: float | None = None

    def _tags(self, *shapes: Any, **others: Any) -> RiskTags:
        tags = RiskTags(*shapes, **others)
        is_lower_bound = isinstance(self, AtLeast)
        return replace(
            tags, higher_is_better=is_lower_bound, weight=self.weight, max_weight=self.max_weight
        )


class AtMost(Rate):
    """A rate with an upper target."""

    def __init__(
        self, alpha: float = TENTH, *, weight: Weight = None, max_weight: float | None = None
    ) -> None:
        self.alpha = shown(alpha)
        self.weight = weight
        self.max_weight = max_weight


class AtLeast(Rate):
    """A rate stated as a lower target on 1 minus the risk."""

    def __init__(
        self,
        at_least: float = NINE_TENTHS,
        *,
        weight: Weight = None,
        max_weight: float | None = None,
    ) -> None:
        self.at_least = shown(at_least)
        self.weight = weight
        self.max_weight = max_weight

    @property
    def alpha(self) -> float:
        """The most that the risk may be: 1 - ``at_least``."""
        # Rounding makes 1 - 0.9 the same 0.1 that a user would type.
        return round(1 - check_share(self.at_least, f"at_least of {type(self).__name__}"), 15)
