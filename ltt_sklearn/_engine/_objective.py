"""Objectives: how useful a λ is, higher being better."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._core._design import Design
from ltt_sklearn._core._losses import Losses
from ltt_sklearn._core._outcome import KINDS, Outcome
from ltt_sklearn._inputs._outputs import Task
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._validation import check_option, declared
from ltt_sklearn.risks import (
    F1,
    Accuracy,
    NegativePredictiveValue,
    PerGroup,
    Precision,
    Recall,
    RiskFunction,
    RiskTags,
    Specificity,
)
from ltt_sklearn.risks._base import Measure
from ltt_sklearn.risks._constraints import checked_losses, column_prefixes, state_risk


class Objective(NamedTuple):
    """The mean of a per-row ``measure``, read as ``constraint`` says, or else a user's function."""

    setting: Any  # As a user would pass it.
    constraint: Constraint  # Its name and its scale. The target means nothing.
    worst: float
    is_cost: bool = False  # Then it is negated, though people state it as a positive figure.
    measure: Measure | None = None
    risk: RiskFunction | None = None
    is_size: bool = False

    @property
    def name(self) -> str:
        """What is measured, in words."""
        return self.constraint.metric

    def mean(
        self, losses: Losses, design: Design, kind: str, rows: Any, units: Any = None
    ) -> Array:
        """Return the objective at each λ, by the design's groups and weights, on some units."""
        tags = RiskTags() if self.risk is None else declared(self.risk)
        constraint = design.restate(self.constraint, tags, kind, rows.task)
        losses = design.make_unit_losses(losses, constraint, tags, kind, rows)
        metric = constraint.to_metric((losses if units is None else losses.take(units)).mean())
        return -metric if self.is_cost else metric

    def call(self, outcome: Outcome, weights: Array | None) -> float:
        """Return the value of an objective that is a user's function."""
        if weights is None:
            return float(self.setting(outcome.y, outcome.decision))
        try:
            inspect.signature(self.setting).bind(None, None, sample_weight=None)
        except TypeError:
            raise TypeError(
                f"With groups or weights, the objective {self.name} must take sample_weight, as "
                "scikit-learn's metrics do. Add that argument, or pass a name or a risk."
            ) from None
        return float(self.setting(outcome.y, outcome.decision, sample_weight=weights))


def _read(name: str, among_answered: bool, outcome: Outcome) -> tuple[Array, Array | None]:
    return getattr(outcome, name), outcome.answered if among_answered else None


_RISKS: dict[str, Callable[[], RiskFunction]] = {
    "recall": Recall,
    "precision": Precision,
    "specificity": Specificity,
    "negative_predictive_value": NegativePredictiveValue,
    "accuracy": Accuracy,
    "f1": F1,
}

# Name: the attribute of the outcome, the decisions that have it, and the words for it.
_SHARES = {
    "answered": ("answered", tuple(KINDS), "share of rows answered"),
    "selected": ("selected", ("label",), "share of rows selected"),
}

_COSTS = {
    "set_size": ("size", ("set",), "mean set size"),
    "width": ("size", ("interval",), "mean width"),
    "error": ("error", ("value",), "mean absolute error"),
    "cost": ("cost", tuple(KINDS), "mean cost"),
}


def make_objective(setting: Any, kind: str, task: Task) -> Objective:
    """Read the ``objective`` setting: a name, a risk, or a metric of (y, decision)."""
    if isinstance(setting, str):
        check_option(setting, "objective", (*_RISKS, *_SHARES, *_COSTS))
        if setting in _RISKS:
            return make_objective(_RISKS[setting](), kind, task)._replace(setting=setting)
        attribute, kinds, name = {**_SHARES, **_COSTS}[setting]
        _check_kind(setting, kind, kinds)
        is_cost = setting in _COSTS
        worst = -np.inf if is_cost else 0
        if setting == "set_size" and not task.has_lists:
            worst = -len(task.classes)
        among_answered = is_cost and setting != "cost"  # A declined row is paid for too.
        measure, is_size = partial(_read, attribute, among_answered), attribute == "size"
        return Objective(setting, _figure(name), float(worst), is_cost, measure, None, is_size)
    if isinstance(setting, RiskFunction) and not isinstance(setting, PerGroup):
        _check_kind(column_prefixes([setting])[0], kind, tuple(declared(setting).kinds))
        constraint = state_risk(setting, kind, {}, needs_target=False)
        is_cost = not constraint.higher_is_better
        worst = (
            constraint.to_metric(1.0) * (-1 if is_cost else 1) if constraint.bounded else -np.inf
        )
        measure = partial(checked_losses, setting, constraint)
        return Objective(setting, constraint, worst, is_cost, measure, setting)
    if callable(setting) and not hasattr(setting, "get_metadata_routing"):  # As scorers have.
        return Objective(setting, _figure(getattr(setting, "__name__", "objective")), -np.inf)
    raise TypeError(
        "objective must be a name such as 'recall', a risk without groups, or a function of "
        "(y, decision) that is higher when better, such as f1_score itself and not a scorer made "
        f"from it; got {setting!r}."
    )


def mean_of(name: str, measure: Measure) -> Objective:
    """Return a figure that is the mean of a per-row value."""
    return Objective(name, _figure(name), -np.inf, measure=measure)


def _figure(name: str) -> Constraint:
    return Constraint(name, 0.0, (-np.inf, np.inf), metric=name)


def _check_kind(name: str, kind: str, kinds: tuple[str, ...]) -> None:
    if kind not in kinds:
        raise ValueError(
            f"The objective {name!r} is not defined for a rule that gives {KINDS[kind]}."
        )
