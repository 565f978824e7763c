"""The base of all risks."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._core._outcome import KINDS, Outcome
from ltt_sklearn._model._task import Task
from ltt_sklearn._utils._containers import missing
from ltt_sklearn._utils._declarations import drop_stale_declarations
from ltt_sklearn._utils._typing import Array
from ltt_sklearn._utils._validation import check_number, check_plugin, check_share

# Each row's value, and the mask of the rows that count (None for all).
Measure = Callable[[Outcome], tuple[Array, Array | None]]


class Profile(NamedTuple):
    """What a built-in risk declares about itself, for one kind of decision.

    The risk responds to the ``part`` of the outcome that it names ("selected", "rejected",
    "answered" or "included"), and is safer as that part grows (``safer=1``) or shrinks (-1).
    ``structure`` is as in ``Constraint``. Proofs rest on these declarations.
    """

    part: str | None = None
    safer: int = 0
    structure: str | None = None
    noun: str = "rows"
    objective: str | None = None
    fractional: bool = False
    follows_label: bool = False  # Whether the true class settles if a row counts, or if it errs.


class RiskFunction(BaseEstimator, ABC):
    """Base class of risks: the mean of a per-row loss, over the rows that count.

    A subclass stores its target as ``alpha`` and writes ``loss``; for a conditional risk it also
    writes ``where``. A row's loss must depend on that row alone.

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
    _profiles: Any = dict.fromkeys(KINDS, Profile())

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        drop_stale_declarations(cls, RiskFunction, ("loss", "where"), ("_profiles",))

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

    @property
    def _name(self) -> str:
        """The prefix of this risk's columns in ``results_``."""
        return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", type(self).__name__).lower().strip("_")

    def _metric(self) -> str:
        return self._name.replace("_", " ")

    def _needs(self) -> tuple[str, ...]:
        return (self.needs,) if isinstance(self.needs, str) else tuple(self.needs)

    def _target(self) -> float:
        """Return the checked α, in the units of the loss."""
        return check_number(self.alpha, f"alpha of {type(self).__name__}", *self._bounds())

    def _bounds(self) -> tuple[float, float]:
        if np.shape(self.bounds) != (2,) or not self.bounds[0] < self.bounds[1]:
            raise ValueError(f"bounds must be (low, high) with low < high, got {self.bounds!r}.")
        return float(self.bounds[0]), float(self.bounds[1])

    def _constraint(self, kind: str, growth: dict[str, dict[str, int]]) -> Constraint:
        """State this risk for a rule that returns ``kind`` and whose parts grow as given."""
        profile = self._profiles[kind]
        safer = {name: sign * profile.safer for name, sign in growth.get(profile.part, {}).items()}
        structure = profile.structure if safer else None
        if structure == "nested" and len(safer) > 1:
            structure = None
        return Constraint(
            name=self._name,
            alpha=self._target(),
            bounds=self._bounds(),
            binary=bool(self.binary) and not profile.fractional,
            structure=structure,
            safer=safer,
            metric=self._metric(),
            noun=profile.noun,
            higher_is_better=isinstance(self, AtLeast),
            source=type(self).__name__,
        )

    def _groups(
        self, task: Task, y: Any, data: dict[str, Any]
    ) -> tuple[Array, list[Any], str] | None:
        """Return each row's group, the groups and their common name, if there are any."""
        return None

    def _groups_in(self, X: Any) -> set[Any] | None:
        """Return the groups of new rows, if there are groups and X alone tells them."""
        return None

    def _remarks(self, kind: str) -> dict[str, Measure]:
        """Return shares for the summary to report, each under a sentence with a slot for it."""
        return {}

    def _unit_losses(self, constraint: Constraint, outcome: Outcome) -> tuple[Array, Array | None]:
        """Return the checked losses, as booleans if binary and in [0, 1] if bounded."""
        n_rows = len(outcome._rows)
        counted = self.where(outcome)
        if counted is not None:
            counted = self._per_row(counted, n_rows, "where")
            if counted.dtype != bool and not np.isin(counted, (0, 1)).all():
                raise ValueError(f"where of {self!r} must return a boolean mask.")
            counted = counted.astype(bool, copy=False)
        loss = self._per_row(self.loss(outcome), n_rows, "loss")
        if loss.dtype == bool and constraint.bounds == (0, 1):
            return loss, counted
        loss = loss.astype(np.float64, copy=False)
        low, high = constraint.bounds
        if (low, high) == (0, 1) and not constraint.binary and 0 <= loss.min() <= loss.max() <= 1:
            return loss, counted
        if constraint.binary:
            valid, allowed = (loss == low) | (loss == high), f"{low:g} or {high:g} (binary=True)"
        else:
            valid = (low <= loss) & (loss <= high) & np.isfinite(loss)
            allowed = f"finite and within its bounds [{low:g}, {high:g}]"
        if counted is not None:
            valid |= ~counted
        if not valid.all():
            raise ValueError(
                f"The loss of {self!r} must be {allowed}, but is not in {np.sum(~valid)} rows, "
                f"such as {loss[~valid][0]:g}. Losses are never clipped: give bounds that hold "
                "for every possible row, not just these, or cap the loss yourself."
            )
        return (loss == high if constraint.binary else constraint._to_unit(loss)), counted

    def _per_row(self, values: Any, n_rows: int, method: str) -> Array:
        array = np.asarray(values)
        if array.shape != (n_rows,):
            raise ValueError(
                f"{method} of {self!r} must return one value for each of {n_rows} rows, got "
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


class AtMost(RiskFunction):
    """A 0/1 risk with an upper target."""

    binary = True

    def __init__(self, alpha: float = TENTH) -> None:
        self.alpha = shown(alpha)


class AtLeast(RiskFunction):
    """A 0/1 risk stated as a lower target on 1 minus the risk."""

    binary = True

    def __init__(self, at_least: float = NINE_TENTHS) -> None:
        self.at_least = shown(at_least)

    @property
    def alpha(self) -> float:
        """The most that the risk may be: 1 - ``at_least``."""
        # Rounding makes 1 - 0.9 the same 0.1 that a user would type.
        return round(1 - check_share(self.at_least, f"at_least of {type(self).__name__}"), 15)


def as_risks(risk: Any) -> list[RiskFunction]:
    """Return the ``risk`` setting as a checked list."""
    risks = list(risk) if isinstance(risk, (list, tuple)) else [risk]
    if not risks:
        raise ValueError("risk is an empty list; pass at least one RiskFunction.")
    hint = (
        "A risk is the mean of a bounded per-row loss: use a built-in one, such as "
        "Precision(0.9), or wrap your loss with make_risk(loss, alpha)."
    )
    return [check_plugin(each, "risk", RiskFunction, hint) for each in risks]
