"""A risk that must hold in every group."""

import copy
import numbers
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._core._outcome import Outcome
from ltt_sklearn._inputs._labels import distinct_groups, encode_groups, show_group
from ltt_sklearn._inputs._task import Task
from ltt_sklearn._inputs._wrapper import SAMPLING_NAMES, collect_metadata
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._containers import column_names, take_column, take_rows
from ltt_sklearn._utils._validation import check_count, check_plugin, check_size, declared
from ltt_sklearn.risks._base import RiskFunction, RiskTags, needs_of

MAX_GROUPS, _MOST_KEYS = 5_000, 5
By = str | int | Callable[[Any], Any]


class PerGroup(RiskFunction):
    """A risk that must meet its target in every group at once.

    The guarantee covers the groups seen in calibration or, by class, every class of the model.

    Parameters
    ----------
    risk : RiskFunction
        The risk, with its target.
    by : str, int, callable or list of those
        What makes the groups: the name of a column of X or of a keyword argument of ``fit``, the
        position of a column, a function of X that gives each row's group, or ``"y"`` for the
        true class. A list gives a group for each combination.
    separate : bool, default=False
        Whether each group gets its own λ. Every risk must then be separate by the same ``by``,
        and metadata that names the groups must be passed to ``predict`` too. A group that fails,
        or that calibration never saw, gets the fallback; the others stay certified.
    min_size : int, default=None
        With ``separate``, groups with fewer rows are not tested, and take no share of δ. With
        ``groups`` at ``fit`` it counts those, and δ is shared among the small groups too. None
        tests them all.
    targets : dict, default=None
        With ``separate``, the groups whose target differs: ``{"north": 0.9}`` replaces the risk's
        ``at_least`` or ``alpha`` there.

    See Also
    --------
    ltt_sklearn.LTTCalibrator : Lists the groups that passed in ``certified_groups_``.

    Examples
    --------
    >>> from ltt_sklearn.risks import Coverage, PerGroup, Recall
    >>> one_threshold = PerGroup(Recall(at_least=0.8), by="region")
    >>> one_for_each_region = PerGroup(Recall(at_least=0.8), by="region", separate=True)
    >>> one_for_each_class = PerGroup(Coverage(at_least=0.9), by="y", separate=True)
    """

    def __init__(
        self,
        risk: RiskFunction,
        by: By | list[By],
        *,
        separate: bool = False,
        min_size: int | None = None,
        targets: dict[Any, float] | None = None,
    ) -> None:
        self.risk = risk
        self.by = by
        self.separate = separate
        self.min_size = min_size
        self.targets = targets

    @property
    def _inner(self) -> RiskFunction:
        if isinstance(self.risk, PerGroup):
            raise ValueError("PerGroup cannot hold another PerGroup. Pass a list as `by`.")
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
        return (*needs_of(self._inner), *grouping_needs(self))

    def __ltt_tags__(self) -> RiskTags:
        return declared(self._inner)

    def loss(self, outcome: Outcome) -> Array:
        """Return the inner risk's loss."""
        return self._inner.loss(outcome)

    def where(self, outcome: Outcome) -> Array | None:
        """Return the rows that count for the inner risk."""
        return self._inner.where(outcome)

    @property
    def _keys(self) -> list[By]:
        keys = list(self.by) if isinstance(self.by, (list, tuple)) else [self.by]
        is_key = [isinstance(key, (str, numbers.Integral)) or callable(key) for key in keys]
        if not 0 < len(keys) <= _MOST_KEYS or not all(is_key) or len(set(keys)) < len(keys):
            raise TypeError(
                "PerGroup's by must be a name, a column position, a function of X, a short list "
                "of those, or 'y'. For an array of groups, use by='group' and "
                "fit(X, y, group=array)."
            )
        if "y" in keys and not self._by_class:
            raise ValueError("PerGroup's by cannot have 'y' in a list. Use by='y' alone.")
        return keys

    def _check_row_by_row(self, data: dict[str, Any], codes: Array, groups: list[Any]) -> None:
        """Refuse a function that looks across rows: given one group's rows, it finds others."""
        for code in {codes.min(), codes.max()}:
            part = take_rows(
                {name: data[name] for name in self.needs}, np.flatnonzero(codes == code)
            )
            if distinct_groups(self._labels(part), "The group") != {groups[code]}:
                raise ValueError(
                    "A row's group changed with the other rows, or is random. PerGroup's by must "
                    "depend on that row alone: fix any quantile or rank in advance."
                )

    def _labels(self, data: dict[str, Any]) -> Array:
        columns = [_column(key, data) for key in self._keys]
        return columns[0] if len(columns) == 1 else _crossed(columns)


def _column(key: By, data: dict[str, Any]) -> Array:
    if isinstance(key, str):
        return data[key]
    return key(data["X"]) if callable(key) else take_column(data["X"], int(key))


def _crossed(columns: list[Array]) -> Array:
    """Return a tuple for each row."""
    cells = []
    for codes, labels in (encode_groups(column, "The group") for column in columns):
        cells.append(np.fromiter(labels, object, len(labels))[codes].tolist())
    return np.fromiter(zip(*cells, strict=True), object, len(cells[0]))


class Groups(NamedTuple):
    """Each row's group as a position among ``labels``, and what the groups are called."""

    codes: Array
    labels: list[Any]
    title: str
    alphas: list[float] | None = None  # Each group's target, if they differ.

    def name(self, label: Any) -> str:
        """Name one group in words."""
        return f"{self.title} {show_group(label)}"

    def members(self) -> list[Array]:
        """Return the positions of each group's rows."""
        order = np.argsort(self.codes.astype(np.min_scalar_type(len(self.labels))), kind="stable")
        return np.split(order, np.bincount(self.codes, minlength=len(self.labels)).cumsum()[:-1])


def grouping_needs(risk: PerGroup) -> tuple[str, ...]:
    """Return the metadata that tell a row's group; none for the true class."""
    names = [key if isinstance(key, str) else "X" for key in risk._keys]
    return () if risk._by_class else tuple(dict.fromkeys(names))


def is_by_class(risk: RiskFunction) -> bool:
    """Tell whether a risk is tested in each true class."""
    return isinstance(risk, PerGroup) and risk._by_class


def groups_among(risk: PerGroup, data: dict[str, Any]) -> Groups:
    """Return the groups that X and the metadata name."""
    title = " and ".join(key if isinstance(key, str) else "group" for key in risk._keys)
    return Groups(*encode_groups(risk._labels(data), "The group"), title)


def check_by(risk: RiskFunction) -> None:
    """Refuse segments that are named like the arguments that describe the sample."""
    for name in grouping_needs(risk) if isinstance(risk, PerGroup) else ():
        if name in SAMPLING_NAMES:
            raise ValueError(
                f"PerGroup(by={name!r}) needs another name, because {name} says how the rows were "
                "sampled. Use by='segment' and fit(X, y, segment=...)."
            )


def find_groups(risk: RiskFunction, task: Task, y: Any, data: dict[str, Any]) -> Groups | None:
    """Return the risk's groups among some labelled rows, if it has any."""
    if not isinstance(risk, PerGroup):
        return None
    if risk._by_class:
        if task.kind not in ("binary", "multiclass"):
            raise ValueError(f"PerGroup(by='y') needs one class a row, not {task.kind}.")
        groups = Groups(task.encode(y), task.classes.tolist(), "class")
    else:
        groups = groups_among(risk, data)
    if len(groups.codes) != y.shape[0]:
        raise ValueError(
            f"PerGroup's by must give one group a row, got {len(groups.codes)} groups."
        )
    check_size(len(groups.labels), MAX_GROUPS, "groups", "Group by something coarser.")
    if any(map(callable, risk._keys)):
        risk._check_row_by_row(data, groups.codes, groups.labels)
    alphas = [risk_in_group(risk, label).alpha for label in groups.labels] if risk.targets else None
    return groups._replace(alphas=alphas)


def groups_in(risk: RiskFunction, X: Any, params: dict[str, Any]) -> set[Any]:
    """Return the risk's groups among new rows, as far as X and the metadata given tell them."""
    if not isinstance(risk, PerGroup) or not (needs := grouping_needs(risk)):
        return set()
    if not set(needs) <= {"X", *params, *column_names(X)}:
        return set()
    return distinct_groups(risk._labels(collect_metadata(X, needs, params)), "The group")


def separate_grouping(risks: list[RiskFunction]) -> PerGroup | None:
    """Return the first risk if each group is to have its own λ, once the risks agree on that."""
    grouped = [risk for risk in risks if isinstance(risk, PerGroup)]
    for risk in grouped:
        if not risk.separate and (risk.min_size is not None or risk.targets is not None):
            raise ValueError("PerGroup's min_size and targets need separate=True.")
        if risk.min_size is not None:
            check_count(risk.min_size, "min_size")
    if not any(risk.separate for risk in grouped):
        return None
    first = grouped[0]
    if len(grouped) < len(risks) or not all(
        risk.separate and risk._keys == first._keys and risk.min_size == first.min_size
        for risk in grouped
    ):
        raise ValueError(
            "When one risk has separate=True, each group is calibrated alone. Wrap every risk in "
            "PerGroup with separate=True, the same by and the same min_size."
        )
    return first


def risk_in_group(risk: RiskFunction, label: Any) -> RiskFunction:
    """Return the risk inside a ``PerGroup``, with one group's target."""
    assert isinstance(risk, PerGroup)
    if not isinstance(risk.targets, Mapping | None):
        raise TypeError(f"targets must be a dict from groups to targets, got {risk.targets!r}.")
    if label not in (risk.targets or {}):
        return risk._inner
    name = "at_least" if "at_least" in risk._inner.get_params(deep=False) else "alpha"
    return copy.copy(risk._inner).set_params(**{name: (risk.targets or {})[label]})


def check_targets(risk: RiskFunction, groups: Groups | None) -> None:
    """Refuse a target for a group that is not there, which is likely to be misspelt."""
    if groups and (
        unknown := [g for g in getattr(risk, "targets", None) or () if g not in groups.labels]
    ):
        raise ValueError(
            f"targets names {unknown[:5]}, and the groups in these rows are {groups.labels[:20]}. "
            "Correct or remove those entries."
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
    alphas = groups.alphas or [constraint.alpha] * len(sizes)
    return [
        replace(
            constraint,
            name=f"{constraint.name}[{label}]",
            group=groups.name(label),
            alpha=alpha,
            n_rows=size,
        )
        for label, size, alpha in zip(groups.labels, sizes, alphas, strict=True)
    ]
