"""A risk that must hold in every segment."""

import copy
import numbers
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._core._losses import GroupLosses, Losses
from ltt_sklearn._core._outcome import MissingLabelsError, Outcome
from ltt_sklearn._core._units import UnitLosses
from ltt_sklearn._inputs._labels import (
    NO_LABELS,
    check_group_types,
    distinct_groups,
    encode_groups,
    plain_label,
    show_group,
)
from ltt_sklearn._inputs._reader import SAMPLING_NAMES, Inputs
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._containers import column_names, take_column, take_rows
from ltt_sklearn._utils._validation import (
    check_count,
    check_plugin,
    check_row_by_row,
    check_size,
    declared,
)
from ltt_sklearn.risks._base import RiskFunction, RiskTags, Target, is_best, needs_of

MAX_SEGMENTS, _MOST_KEYS = 5_000, 5
By = str | int | Callable[[Any], Any]


class PerGroup(RiskFunction):
    """A risk that must meet its target in every segment at once.

    The guarantee covers the segments seen in calibration or, by class, every class of the model.

    Parameters
    ----------
    risk : RiskFunction
        The risk, with its target.
    by : str, int, callable or list of those
        What makes the segments: the name of a column of X or of a keyword argument of ``fit``, the
        position of a column, a function of X that gives each row's segment, or ``"y"`` for the
        true class. A list gives a segment for each combination.
    separate : bool, default=False
        Whether each segment gets its own λ. Every risk must then be separate by the same ``by``,
        and metadata that names the segments must be passed to ``predict`` too. A segment that
        fails, or that calibration never saw, gets the fallback; the others stay certified.
    min_size : int, default=None
        With ``separate``, segments with fewer rows are not tested, and take no share of δ. With
        ``groups`` at ``fit`` it counts those, and δ is shared among the small segments too. None
        tests them all.
    targets : dict, default=None
        With ``separate``, the segments whose target differs: ``{"north": 0.9}`` replaces the risk's
        ``at_least`` or ``alpha`` there.
    only : list, default=None
        The segments to cover, named before seeing the rows. The others are not covered, and take
        no share of δ. If a named one has no rows, nothing is certified; with ``separate`` that is
        an error.

    See Also
    --------
    ltt_sklearn.LTTCalibrator : Lists the segments that passed in ``certified_groups_``.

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
        targets: dict[Any, Target] | None = None,
        only: Sequence[Any] | None = None,
    ) -> None:
        self.risk = risk
        self.by = by
        self.separate = separate
        self.min_size = min_size
        self.targets = targets
        self.only = only

    @property
    def _inner(self) -> RiskFunction:
        if isinstance(self.risk, PerGroup):
            raise ValueError("PerGroup cannot hold another PerGroup. Pass a list as `by`.")
        return check_plugin(self.risk, "The risk of PerGroup", RiskFunction)

    @property
    def _by_class(self) -> bool:
        return isinstance(self.by, str) and self.by == "y"

    @property
    def alpha(self) -> Target:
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
        return (*needs_of(self._inner), *segment_needs(self))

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
                "of those, or 'y'. For an array of segments, use by='segment' and "
                "fit(X, y, segment=array)."
            )
        if "y" in keys and not self._by_class:
            raise ValueError("PerGroup's by cannot have 'y' in a list. Use by='y' alone.")
        return keys

    def _check_row_by_row(self, data: dict[str, Any], codes: Array, labels: list[Any]) -> None:
        """Refuse a function that looks across rows: given one segment's rows, it finds others."""
        for code in {codes.min(), codes.max()}:
            rows = np.flatnonzero(codes == code)
            found = distinct_groups(self._labels(take_rows(data, rows)), "The segment")
            check_row_by_row("segment", [(np.array(found == {labels[code]}), np.ones(1))])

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
    for codes, labels in (encode_groups(column, "The segment") for column in columns):
        cells.append(np.fromiter(labels, object, len(labels))[codes].tolist())
    return np.fromiter(zip(*cells, strict=True), object, len(cells[0]))


class Segments(NamedTuple):
    """Each row's segment as a position among ``labels``, and what the segments are called.

    A row that is in none of them has the position after the last.
    """

    codes: Array
    labels: list[Any]
    title: str
    alphas: list[Any] | None = None  # Each group's target, if they differ.

    def name(self, label: Any) -> str:
        """Name one segment in words."""
        return f"{self.title} {show_group(label)}"

    def members(self) -> list[Array]:
        """Return the positions of each group's rows."""
        order = np.argsort(self.codes.astype(np.min_scalar_type(len(self.labels))), kind="stable")
        return np.split(order, self.sizes().cumsum())[:-1]

    def sizes(self) -> Array:
        """Return the number of rows in each segment."""
        return np.bincount(self.codes, minlength=len(self.labels))[: len(self.labels)]


def segment_needs(risk: PerGroup) -> tuple[str, ...]:
    """Return the metadata that tell a row's segment; none for the true class."""
    names = [key if isinstance(key, str) else "X" for key in risk._keys]
    return () if risk._by_class else tuple(dict.fromkeys(names))


def is_by_class(risk: RiskFunction) -> bool:
    """Tell whether a risk is tested in each true class."""
    return isinstance(risk, PerGroup) and risk._by_class


def segments_among(risk: PerGroup, data: dict[str, Any]) -> Segments:
    """Return the segments that X and the metadata name."""
    return Segments(*encode_groups(risk._labels(data), "The segment"), segment_title(risk))


def segment_title(risk: PerGroup) -> str:
    """Return what the segments are called, such as "region"."""
    return " and ".join(key if isinstance(key, str) else "group" for key in risk._keys)


def check_by(risk: RiskFunction) -> None:
    """Refuse segments that are named like the arguments that describe the sample."""
    for name in segment_needs(risk) if isinstance(risk, PerGroup) else ():
        if name in SAMPLING_NAMES:
            raise ValueError(
                f"PerGroup(by={name!r}) needs another name, because {name} says how the rows were "
                "sampled. Use by='segment' and fit(X, y, segment=...)."
            )


def find_segments(risk: RiskFunction, rows: Any) -> Segments | None:
    """Return the risk's segments among some labelled rows, if it has any."""
    if not isinstance(risk, PerGroup):
        return None
    if risk._by_class:
        if rows.task.kind not in ("binary", "multiclass"):
            raise ValueError(f"PerGroup(by='y') needs one class a row, not {rows.task.kind}.")
        if not rows.is_labelled:
            raise MissingLabelsError(f"{NO_LABELS} PerGroup(by='y') needs labels.")
        groups = Segments(rows.truth, rows.task.classes.tolist(), "class")
    else:
        groups = segments_among(risk, rows.data)
    if len(groups.codes) != len(rows):
        raise ValueError(f"PerGroup's by must give one segment a row, got {len(groups.codes)}.")
    if any(map(callable, risk._keys)):
        risk._check_row_by_row(rows.data, groups.codes, groups.labels)
    if risk.only is not None:
        groups = _keep_only(groups, named_segments(risk))
    check_size(len(groups.labels), MAX_SEGMENTS, "segments", "Use fewer, larger segments.")
    alphas = (
        [risk_in_segment(risk, label).alpha for label in groups.labels] if risk.targets else None
    )
    return groups._replace(alphas=alphas)


def named_segments(risk: PerGroup) -> list[Any]:
    """Return ``only`` as a checked list."""
    only: Any = risk.only
    if isinstance(only, (str, bytes)) or not isinstance(only, Collection) or not len(only):
        raise TypeError(f"PerGroup's only must be a non-empty list of segments, got {only!r}.")
    return encode_groups(np.fromiter(only, object, len(only)), "PerGroup's only")[1]


def _keep_only(segments: Segments, labels: list[Any]) -> Segments:
    check_group_types(labels, segments.labels, "The segment")
    position = {label: k for k, label in enumerate(labels)}
    codes = np.array([position.get(label, len(labels)) for label in segments.labels], np.intp)
    return segments._replace(codes=codes[segments.codes], labels=labels)


def segments_present(risk: RiskFunction, inputs: Inputs) -> set[Any]:
    """Return the risk's segments among new rows, as far as X and the metadata given tell them."""
    if not isinstance(risk, PerGroup) or not (needs := segment_needs(risk)):
        return set()
    if not set(needs) <= {"X", *inputs.params, *column_names(inputs.X)}:
        return set()
    return distinct_groups(risk._labels(inputs.metadata(needs)), "The segment")


def separate_grouping(risks: list[RiskFunction]) -> PerGroup | None:
    """Return the first risk if each segment is to have its own λ, once the risks agree on that."""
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
        risk.separate and _segmentation(risk) == _segmentation(first) for risk in grouped
    ):
        raise ValueError(
            "When one risk has separate=True, each segment is calibrated alone. Wrap every risk in "
            "PerGroup with separate=True, the same by, the same only and the same min_size."
        )
    return first


def _segmentation(risk: PerGroup) -> tuple[Any, ...]:
    return risk._keys, risk.min_size, None if risk.only is None else set(named_segments(risk))


def segment_targets(risk: RiskFunction) -> dict[Any, Any]:
    """Return a ``PerGroup``'s targets, with their keys written as the segments are."""
    targets = risk.targets if isinstance(risk, PerGroup) else None
    if not isinstance(targets, Mapping | None):
        raise TypeError(f"targets must be a dict from segments to targets, got {targets!r}.")
    return {plain_label(label): target for label, target in (targets or {}).items()}


def risk_in_segment(risk: RiskFunction, label: Any) -> RiskFunction:
    """Return the risk inside a ``PerGroup``, with one segment's target."""
    assert isinstance(risk, PerGroup)
    targets = segment_targets(risk)
    if label not in targets:
        return risk._inner
    name = "at_least" if "at_least" in risk._inner.get_params(deep=False) else "alpha"
    return copy.copy(risk._inner).set_params(**{name: targets[label]})


def check_targets(risk: RiskFunction, groups: Segments | None) -> None:
    """Refuse a target for a segment that is not there, which is likely to be misspelt."""
    if groups and (unknown := [g for g in segment_targets(risk) if g not in groups.labels]):
        raise ValueError(
            f"targets names {unknown[:5]}, and the segments are {groups.labels[:20]}. "
            "Correct or remove those entries."
        )


def check_named_segments(risk: RiskFunction, groups: Segments | None) -> None:
    """Refuse to give its own λ to a segment that ``only`` names, and that has no rows."""
    if not (groups and isinstance(risk, PerGroup) and risk.separate and risk.only is not None):
        return
    if not groups.sizes().all():
        absent = [groups.labels[k] for k in np.flatnonzero(groups.sizes() == 0)]
        raise ValueError(
            f"only names {absent[:5]}, which have no rows. Check their spelling, or draw a larger "
            "sample."
        )


def grouping_of(risk: RiskFunction, risks: list[RiskFunction], kind: str) -> int | None:
    """Return the position of the first risk with the same segments, if the sample decides them."""
    if not isinstance(risk, PerGroup):
        return None
    if not risk._by_class:
        found = [each.by if isinstance(each, PerGroup) else None for each in risks]
        return found.index(risk.by) if risk.only is None else None
    if (shape := declared(risk).kinds[kind]).errors_in or shape.correct_in:
        raise ValueError(
            f"PerGroup({risk.risk!r}, by='y') can never be certified: in one of the classes no "
            "row counts, or every row that counts is an error. Use the risk alone, or "
            "PerGroup(Accuracy(...), by='y') or PerGroup(Coverage(...), by='y')."
        )
    return None


def in_segments(constraint: Constraint, groups: Segments | None) -> list[Constraint]:
    """Return the constraint once for each segment."""
    if groups is None:
        return [constraint]
    sizes = groups.sizes().tolist()
    alphas = groups.alphas or [constraint.alpha] * len(sizes)
    return [
        replace(
            constraint,
            name=f"{constraint.name}[{label}]",
            group=groups.name(label),
            alpha=np.nan if is_best(alpha) else alpha,
            is_open=is_best(alpha) if groups.alphas else constraint.is_open,
            n_rows=size,
        )
        for label, size, alpha in zip(groups.labels, sizes, alphas, strict=True)
    ]


def split_by_segment(
    losses: Losses, constraint: Constraint, segments: Segments | None
) -> list[Losses]:
    """Return the evidence for each segment's constraint."""
    if segments is None:
        return [losses]
    if not isinstance(losses, UnitLosses):
        return [GroupLosses(losses, members) for members in segments.members()]
    pairs = zip(segments.members(), in_segments(constraint, segments), strict=True)
    return [replace(losses.of_rows(rows), alpha=own.unit_alpha) for rows, own in pairs]
