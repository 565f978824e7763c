"""Objectives: how useful a λ is, higher being better."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ltt_sklearn._core._outcome import KINDS, Outcome
from ltt_sklearn._model._task import Task
from ltt_sklearn._utils._declarations import declared
from ltt_sklearn._utils._typing import Array
from ltt_sklearn._utils._validation import check_option
from ltt_sklearn.risks import (
    Accuracy,
    NegativePredictiveValue,
    PerGroup,
    Precision,
    Recall,
    RiskFunction,
    Specificity,
)
from ltt_sklearn.risks._stating import checked_losses, column_prefixes, state_risk
from ltt_sklearn.risks._tags import Measure


class Objective(NamedTuple):
    """``offset + slope`` times the mean of a per-row measure, or else a ``metric`` of all rows."""

    setting: Any  # As a user would pass it.
    name: str
    worst: float
    measure: Measure | None = None
    is_size: bool = False
    slope: float = 1.0
    offset: float = 0.0
    metric: Callable[[Array, Array], float] | None = None

    @property
    def is_cost(self) -> bool:
        """Whether it is a negated figure, which people state as a positive one."""
        return self.slope < 0 and self.offset <= 0

    def from_mean(self, mean: Any) -> Any:
        """Return the objective, given the mean of the measure."""
        return self.offset + self.slope * mean

    def on(self, outcome: Outcome) -> float:
        """Return the objective of one outcome; NaN where it is undefined."""
        if self.measure is None:
            assert self.metric is not None
            return float(self.metric(outcome.y, outcome.decision))
        values, counted = self.measure(outcome)
        values = values if counted is None else values[counted]
        return float(self.from_mean(values.mean())) if len(values) else np.nan


def _read(name: str, among_answered: bool, outcome: Outcome) -> tuple[Array, Array | None]:
    return getattr(outcome, name), outcome.answered if among_answered else None


_RISKS = {
    "recall": Recall,
    "precision": Precision,
    "specificity": Specificity,
    "negative_predictive_value": NegativePredictiveValue,
    "accuracy": Accuracy,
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
}


def make_objective(setting: Any, kind: str, task: Task) -> Objective:
    """Read the ``objective`` setting: a name, a risk, or a metric of (y, decision)."""
    if isinstance(setting, str):
        check_option(setting, "objective", (*_RISKS, *_SHARES, *_COSTS))
        if setting in _RISKS:
            return make_objective(_RISKS[setting](), kind, task)._replace(setting=setting)
        attribute, kinds, name = {**_SHARES, **_COSTS}[setting]
        _check_kind(setting, kind, kinds)
        measure = partial(_read, attribute, setting in _COSTS)
        if setting in _SHARES:
            return Objective(setting, name, 0.0, measure)
        worst = -len(task.classes) if setting == "set_size" else -np.inf
        return Objective(setting, name, float(worst), measure, attribute == "size", slope=-1.0)
    if isinstance(setting, RiskFunction) and not isinstance(setting, PerGroup):
        _check_kind(column_prefixes([setting])[0], kind, tuple(declared(setting).kinds))
        constraint = state_risk(setting, kind, {})
        sign = 1.0 if constraint.higher_is_better else -1.0
        at_zero, at_one = (sign * constraint.to_metric(loss) for loss in (0.0, 1.0))
        return Objective(
            setting,
            constraint.metric,
            at_one if constraint.bounded else -np.inf,
            partial(checked_losses, setting, constraint),
            slope=at_one - at_zero,
            offset=at_zero,
        )
    if callable(setting) and not hasattr(setting, "get_metadata_routing"):  # As scorers have.
        return Objective(
            setting, getattr(setting, "__name__", "objective"), -np.inf, metric=setting
        )
    raise TypeError(
        "objective must be a name such as 'recall', a risk without groups, or a function of "
        f"(y, decision) that is higher when better, such as f1_score itself and not a scorer made "
        f"from it; got {setting!r}."
    )


def _check_kind(name: str, kind: str, kinds: tuple[str, ...]) -> None:
    if kind not in kinds:
        raise ValueError(
            f"The objective {name!r} is not defined for a rule that gives {KINDS[kind]}."
        )
