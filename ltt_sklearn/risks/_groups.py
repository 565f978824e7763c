"""A risk that must hold in every group."""

import numbers
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._core._outcome import Outcome
from ltt_sklearn._model._group_labels import distinct_groups, encode_groups, show_group
from ltt_sklearn._model._task import Task
from ltt_sklearn._utils._containers import column_names, take_column, take_rows
from ltt_sklearn._utils._declarations import declared
from ltt_sklearn._utils._typing import Array
from ltt_sklearn._utils._validation import check_plugin, check_size
from ltt_sklearn.risks._base import RiskFunction, needs_of
from ltt_sklearn.risks._tags import RiskTags

MAX_GROUPS = 5_000


class PerGroup(RiskFunction):
    """A risk that must meet its target in every group at once, with one λ for all.

    The guarantee covers the groups seen in calibration or, by class, every class of the model.

    Parameters
    ----------
    risk : RiskFunction
        The risk, with its target.
    by : str, int or callable
        What makes the groups: the name of a column of X or of a keyword argument of ``fit``, the
        position of a column, a function of X that gives each row's group, or ``"y"`` for the
        true class.

    Examples
    --------
    >>> from ltt_sklearn.risks import Coverage, PerGroup, Recall
    >>> in_each_region = PerGroup(Recall(at_least=0.8), by="region")
    >>> in_each_class = PerGroup(Coverage(at_least=0.9), by="y")
    """

    def __init__(self, risk: RiskFunction, by: str | int | Callable[[Any], Any]) -> None:
        self.risk = risk
        self.by = by

    @property
    def _inner(self) -> RiskFunction:
        if isinstance(self.risk, PerGroup):
            raise ValueError("PerGroup cannot hold another PerGroup. Combine the two in `by`.")
        return check_plugin(self.risk, "The risk of PerGroup", RiskFunction)

    @property
    def _by_class(self) -> bool:
        return isinstance(self.by, str) and self.by == "y"

    @property
    def alpha(self) -> float:
        """The target of the inner risk."""
        return self._inner.alpha

    @property
    def bounds(self) -> tuple[float, float]:
        """The range of the inner risk's loss."""
        return self._inner.bounds

    @property
    def binary(self) -> bool:
        """Whether the inner risk's loss is binary."""
        return self._inner.binary

    @property
    def needs(self) -> tuple[str, ...]:
        """The per-row metadata that the inner risk and the grouping read."""
        if self._by_class:
            return needs_of(self._inner)
        return (*needs_of(self._inner), self.by if isinstance(self.by, str) else "X")

    def __ltt_tags__(self) -> RiskTags:
        return declared(self._inner)

    def loss(self, outcome: Outcome) -> Array:
        """Return the inner risk's loss."""
        return self._inner.loss(outcome)

    def where(self, outcome: Outcome) -> Array | None:
        """Return the rows that count for the inner risk."""
        return self._inner.where(outcome)

    def _check_row_by_row(self, X: Any, codes: Array, groups: list[Any]) -> None:
        """Refuse a function that looks across rows: given one group's rows, it finds others."""
        for code in {codes.min(), codes.max()}:
            part = take_rows(X, np.flatnonzero(codes == code))
            if distinct_groups(self._labels({"X": part}), "The group") != {groups[code]}:
                raise ValueError(
                    "A row's group changed with the other rows, or is random. PerGroup's by must "
                    "depend on that row alone: fix any quantile or rank in advance."
                )

    def _labels(self, data: dict[str, Any]) -> Array:
        if isinstance(self.by, str):
            labels = data[self.by]
        elif isinstance(self.by, numbers.Integral):
            labels = take_column(data["X"], int(self.by))
        elif callable(self.by):
            labels = self.by(data["X"])
        else:
            raise TypeError(
                "PerGroup's by must be a name, a column position, a function of X or 'y'. For an "
                "array of groups, use by='group' and fit(X, y, group=array)."
            )
        return labels


class Groups(NamedTuple):
    """Each row's group as a position among ``labels``, and what the groups are called."""

    codes: Array
    labels: list[Any]
    title: str

    def members(self) -> list[Array]:
        """Return the positions of each group's rows."""
        order = np.argsort(self.codes.astype(np.min_scalar_type(len(self.labels))), kind="stable")
        return np.split(order, np.bincount(self.codes, minlength=len(self.labels)).cumsum()[:-1])


def find_groups(risk: RiskFunction, task: Task, y: Any, data: dict[str, Any]) -> Groups | None:
    """Return the risk's groups among some labelled rows, if it has any."""
    if not isinstance(risk, PerGroup):
        return None
    if risk._by_class:
        if task.kind not in ("binary", "multiclass"):
            raise ValueError(f"PerGroup(by='y') needs one class a row, not {task.kind}.")
        return Groups(task.encode(y), task.classes.tolist(), "class")
    codes, labels = encode_groups(risk._labels(data), "The group")
    if len(codes) != y.shape[0]:
        raise ValueError(f"PerGroup's by must give one group a row, got {len(codes)} groups.")
    check_size(len(labels), MAX_GROUPS, "groups", "Group by something coarser.")
    if callable(risk.by):
        risk._check_row_by_row(data["X"], codes, labels)
    return Groups(codes, labels, risk.by if isinstance(risk.by, str) else "group")


def groups_in(risk: RiskFunction, X: Any) -> set[Any]:
    """Return the risk's groups among new rows, as far as X alone tells them."""
    if not isinstance(risk, PerGroup) or risk._by_class:
        return set()
    if not isinstance(risk.by, str):
        return distinct_groups(risk._labels({"X": X}), "The group")
    return (
        distinct_groups(take_column(X, risk.by), "The group")
        if risk.by in column_names(X)
        else set()
    )


def grouping_of(risk: RiskFunction, risks: list[RiskFunction], kind: str) -> int | None:
    """Return the position of the first risk with the same groups, if the sample decides them."""
    if not isinstance(risk, PerGroup):
        return None
    if not risk._by_class:
        return [getattr(each, "by", None) for each in risks].index(risk.by)
    if (shape := declared(risk).kinds[kind]).errors_in or shape.correct_in:
        raise ValueError(
            f"PerGroup({risk.risk!r}, by='y') can never be certified: in one of the classes no "
            "row counts, or every row that counts is an error. Use the risk alone, or "
            "PerGroup(Accuracy(...), by='y') or PerGroup(Coverage(...), by='y')."
        )
    return None


def in_groups(constraint: Constraint, groups: Groups | None) -> list[Constraint]:
    """Return the constraint once for each group."""
    if groups is None:
        return [constraint]
    sizes = np.bincount(groups.codes, minlength=len(groups.labels)).tolist()
    return [
        replace(
            constraint,
            name=f"{constraint.name}[{label}]",
            group=f"{groups.title} {show_group(label)}",
            n_rows=size,
        )
        for label, size in zip(groups.labels, sizes, strict=True)
    ]
