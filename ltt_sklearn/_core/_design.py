"""How the rows were drawn, and how that turns their losses into independent evidence."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._core._losses import Losses
from ltt_sklearn._core._units import RowWeights, UnitLosses
from ltt_sklearn._inputs._callers import HOW_TO_PASS_METADATA
from ltt_sklearn._inputs._labels import check_group_types, encode_groups, show_group, unique_codes
from ltt_sklearn._inputs._outputs import Task
from ltt_sklearn._saving import PlainState
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._containers import as_array, join_rows, missing
from ltt_sklearn._utils._validation import (
    as_floats,
    check_count,
    check_number,
    check_row_by_row,
    listed,
    warn_user,
)

WEIGHT_NAMES = ("sample_weight", "group_weight")


@dataclass(frozen=True, eq=False)
class Design(PlainState, saved_as="design"):
    """The groups, weights and class rates of a sample. The defaults describe plain rows.

    A unit is what was drawn independently: a group, or else a row.
    """

    cap: int = 1  # max_rows_per_group.
    max_sample_weight: float | None = None
    class_rates: tuple[float, ...] | None = None  # In the order of the classes.
    is_grouped: bool = False
    weight_names: tuple[str, ...] = ()  # The arguments that max_sample_weight bounds.
    ignores_groups: bool = False  # In work saved with PerGroup(by="groups"), they are segments.
    # Set by `read`, for particular rows.
    n_units: int = 0
    codes: Array | None = None  # Each row's group.
    labels: Sequence[Any] = ()  # Each group's label.
    weights: Array | None = None

    def read(self, n_rows: int, params: Mapping[str, Any]) -> "Design":
        """Return this design with the ``groups`` and the weights of some rows, if they have any."""
        design = replace(self.without_rows(), n_units=n_rows)
        if self.has_groups(params):
            codes, labels = encode_groups(params["groups"], "groups")
            design = replace(design, n_units=len(labels), codes=codes, labels=labels)
        factors = {n: _read_weights(params[n], n, n_rows) for n in WEIGHT_NAMES if n in params}
        if "group_weight" in factors:
            _check_one_weight_a_group(factors["group_weight"], design.codes)
        if not factors:
            return design
        weights = np.prod(list(factors.values()), axis=0)
        most = self.max_sample_weight
        if most is None:  # Only a score, which promises nothing, has none.
            most = max(weights.max(), 1e-300)
        if weights.max() > most * (1 + 1e-6):
            raise ValueError(
                f"{' times '.join(factors)} reaches {weights.max():g}, above max_sample_weight="
                f"{most:g}. Set that to the largest weight that your sampling could give any row. "
                "Do not cap the weights: that would bias the estimate."
            )
        return replace(design, max_sample_weight=most, weights=weights.clip(max=most))

    def has_groups(self, params: Mapping[str, Any]) -> bool:
        """Tell whether some rows' metadata say which of them were drawn together."""
        return "groups" in params and not self.ignores_groups

    def without_rows(self) -> "Design":
        """Return the settings alone."""
        return replace(self, n_units=0, codes=None, labels=(), weights=None)

    def warn_if_weights_are_chances(self) -> None:
        """Warn of weights that never exceed 1, under a bound that says that they could."""
        if self.weights is None or (self.max_sample_weight or 0) <= 1:
            return
        if self.weights.min() < self.weights.max() <= 1:
            warn_user(
                "No weight is above 1, though max_sample_weight is. A weight is 1 over the chance "
                "of being sampled. Passing the chance itself voids the guarantee.",
                UserWarning,
            )

    def in_one_class(self) -> "Design":
        """Drop the class rates: within one class, every row was kept with the same chance."""
        return replace(self, class_rates=None)

    def in_class(self, index: int) -> "Design":
        """Return the design of one class's rows. Its rate weighs nothing, but thins the groups."""
        rates = self.class_rates
        if rates is None or rates[index] == 1 or not self.is_grouped:
            return self.in_one_class()
        return replace(self, class_rates=(rates[index],) * len(rates))

    @property
    def are_rows_sampled(self) -> bool:
        """Whether single rows were sampled, as opposed to whole groups or nothing."""
        return bool(self.class_rates) or "sample_weight" in self.weight_names

    def samples_inside_groups(self, tags: Any, kind: str, task: Task) -> bool:
        """Tell whether a group may have lost rows that would count towards a risk."""
        if self.codes is None or not self.are_rows_sampled:
            return False
        if "sample_weight" in self.weight_names:
            return True
        can_count = ~np.isnan(self._class_weights(tags, kind, task)).all(axis=0)
        return bool((np.array(self.class_rates)[can_count] < 1).any())

    def rows_of(self, units: Array) -> Array:
        """Return the rows of some units."""
        if self.codes is None:
            return units
        return np.flatnonzero(np.isin(self.codes, units, kind="table"))

    def take(self, rows: Array) -> "Design":
        """Select rows by position."""
        weights = None if self.weights is None else self.weights[rows]
        if self.codes is None:
            return replace(self, n_units=len(rows), weights=weights)
        kept, codes = unique_codes(self.codes[rows])
        labels = [self.labels[code] for code in kept.tolist()]
        return replace(self, n_units=len(kept), codes=codes, labels=labels, weights=weights)

    def reorder(self, places: Array) -> tuple["Design", Array]:
        """Move each unit to its place. Return the design, and the rows in their new order."""
        if self.codes is None:
            rows = np.argsort(places)
            return self.take(rows), rows
        labels = [self.labels[code] for code in np.argsort(places).tolist()]
        rows = np.argsort(places[self.codes], kind="stable")
        return replace(self, codes=places[self.codes], labels=labels).take(rows), rows

    def concat(self, other: "Design") -> "Design":
        """Return the design of these rows followed by the other's, which must be new units."""
        for name, mine, theirs in (
            ("groups", self.codes, other.codes),
            ("sample_weight or group_weight", self.weights, other.weights),
        ):
            if (mine is None) != (theirs is None):
                raise ValueError(
                    f"The first batch had {'no ' if mine is None else ''}{name}, unlike this one. "
                    "Pass the same arguments with every batch."
                )
        check_group_types(self.labels, other.labels, "groups")
        if shared := set(self.labels).intersection(other.labels):
            raise ValueError(
                f"The groups {listed(sorted(map(show_group, shared)), 5)} were in an earlier batch "
                "too. Pass all the rows of a group in one batch."
            )
        joined = replace(self, n_units=self.n_units + other.n_units)
        if other.codes is not None:
            codes = join_rows(self.codes, other.codes + self.n_units)
            joined = replace(joined, codes=codes, labels=[*self.labels, *other.labels])
        if other.weights is not None:
            joined = replace(joined, weights=join_rows(self.weights, other.weights))
        return joined

    def restate(self, constraint: Constraint, tags: Any, kind: str, task: Task) -> Constraint:
        """Return a constraint as it is tested: as it is, at a shifted level, or unit by unit.

        The way depends on the settings alone, and never on the weights or groups that were seen.
        """
        is_plain = self.codes is None and self.weights is None and tags.weight is None
        if is_plain and self.class_rates is None and len(set(tags.outcome_weights)) == 1:
            return constraint
        error, correct = map(_distinct, self._class_weights(tags, kind, task))
        if is_plain and len(error) == len(correct) == 1 and (constraint.binary or error == correct):
            return replace(constraint, error_weight=float(error[0] / correct[0]))
        return self.by_unit(constraint)

    def by_unit(self, constraint: Constraint) -> Constraint:
        """Return a constraint as it is tested on groups, or else on weighted rows."""
        source = f"{constraint.source} with {'weights' if self.codes is None else 'groups'}"
        constraint = replace(constraint, binary=False, by_unit=True, source=source)
        return constraint if self.codes is None else self.about_groups(constraint)

    def about_groups(self, constraint: Constraint) -> Constraint:
        """Return a constraint as a statement about the average group."""
        noun = f"groups with {constraint.noun}".removesuffix(" with rows")
        return replace(constraint, noun=noun, max_rows_per_group=self.cap)

    def make_unit_losses(
        self, losses: Losses, constraint: Constraint, tags: Any, kind: str, rows: Any
    ) -> Losses:
        """Return the losses of the units, given those of the rows and a restated constraint."""
        if not constraint.by_unit:
            return losses
        weights = self._row_weights(constraint, tags, kind, rows, cap_amounts=True)
        return self.with_weights(losses, constraint, weights)

    def with_weights(self, losses: Losses, constraint: Constraint, weights: RowWeights) -> Losses:
        """Return one independent loss for each unit, given what each row weighs."""
        cap = 1 if self.codes is None else self.cap
        ids, alpha = np.arange(self.n_units), constraint.unit_alpha
        return UnitLosses(losses, weights, alpha, ids, self.codes, cap, constraint.bounded)

    def make_pooled_losses(
        self, losses: Losses, constraint: Constraint, tags: Any, kind: str, rows: Any
    ) -> UnitLosses:
        """Return the weighted losses with every row counted in full, whatever its group."""
        weights = self._row_weights(constraint, tags, kind, rows, cap_amounts=False)
        return UnitLosses(losses, weights, 0.0, np.arange(len(rows)))

    def metric_weights(self, truth: Array) -> Array | None:
        """Return the ``sample_weight`` for a metric function; None if all rows are alike."""
        factors = [] if self.weights is None else [self.weights]
        if self.class_rates is not None:
            factors.append(1 / np.array(self.class_rates)[truth])
        if self.codes is not None and not self.are_rows_sampled:
            factors.append(np.minimum(self.cap / np.bincount(self.codes), 1)[self.codes])
        return np.prod(factors, axis=0) if factors else None

    def describe(self, task: Task) -> dict[str, Any]:
        """Return the settings that are in use, for a certificate's ``method``."""
        rates = zip(task.classes.tolist(), self.class_rates or (), strict=False)
        settings = {
            "max_rows_per_group": self.cap if self.is_grouped else None,
            "max_sample_weight": self.max_sample_weight,
            "sampling_rate": [[label, rate] for label, rate in rates if rate < 1] or None,
        }
        return {name: value for name, value in settings.items() if value is not None}

    def _class_weights(self, tags: Any, kind: str, task: Task) -> Array:
        """Return each class's weight as an error and as a correct row; NaN if it cannot be one."""
        if task.kind not in ("binary", "multiclass"):
            return np.ones((2, 1))
        shape = tags.kinds[kind]
        is_positive = np.arange(len(task.classes)) == task.positive
        own = np.reshape(tags.outcome_weights, (2, 2))
        weights = np.where(is_positive, own[:, :1], own[:, 1:]) / np.array(self.class_rates or 1.0)
        for row, side in zip(weights, (shape.errors_in, shape.correct_in), strict=True):
            if side is not None:
                task.require_positive("The risk or objective")
                row[is_positive != (side == "positive")] = np.nan
        return weights

    def _row_weights(
        self, constraint: Constraint, tags: Any, kind: str, rows: Any, cap_amounts: bool
    ) -> RowWeights:
        by_class = self._class_weights(tags, kind, rows.task)
        factor, most = 1.0, 1.0
        if self.weights is not None:
            factor, most = self.weights, self.max_sample_weight  # type: ignore[assignment]
        if tags.weight is not None:
            never_counts: Any = np.isnan(by_class).all(axis=0)
            ignored = never_counts[rows.truth] if never_counts.any() else False
            amounts = _read_amounts(tags, rows, ignored, constraint.source)
            factor = factor * (amounts.clip(max=tags.max_weight) if cap_amounts else amounts)
            most *= tags.max_weight

        def of_rows(table: Array) -> Any:
            distinct = _distinct(table)
            return factor * (
                distinct[0] if len(distinct) == 1 else np.nan_to_num(table)[rows.truth]
            )

        as_error = of_rows(by_class[0])
        is_same = np.array_equal(by_class[0], by_class[1], equal_nan=True)
        as_correct = as_error if is_same else of_rows(by_class[1])
        return RowWeights(
            as_error, as_correct, most * np.nanmax(by_class[0]), most * np.nanmax(by_class)
        )


def make_design(estimator: Any, params: Mapping[str, Any], has_amounts: bool) -> Design:
    """Check the estimator's settings against the groups and weights given to fit.

    The class rates are in the user's order, until :func:`match_rates` knows the classes.
    """
    rates = _given_rates(estimator.sampling_rate)
    most = estimator.max_sample_weight
    names = tuple(name for name in WEIGHT_NAMES if name in params)
    if most is None and names:
        raise ValueError(
            f"{names[0]} needs max_sample_weight: the largest weight that your sampling could "
            "give any row, which is 1 over the smallest chance of being sampled. The largest "
            "weight in these rows is not such a bound."
        )
    if most is not None:
        if not names:
            raise ValueError(
                f"max_sample_weight={most!r} is set, but fit got no weights. Pass "
                f"fit(X, y, sample_weight=...). {HOW_TO_PASS_METADATA}"
            )
        most = check_number(most, "max_sample_weight", 0)
    cap = estimator.max_rows_per_group
    if cap is None and "groups" in params:
        _check_default_cap(bool(rates) or "sample_weight" in params, has_amounts)
    cap = 1 if cap is None else check_count(cap, "max_rows_per_group")
    if cap > 1 and "groups" not in params:
        raise ValueError(
            f"max_rows_per_group={cap} is set, but fit got no groups. Pass "
            f"fit(X, y, groups=...). {HOW_TO_PASS_METADATA}"
        )
    return Design(cap, most, rates, "groups" in params, names)


def _check_default_cap(are_rows_sampled: bool, has_amounts: bool) -> None:
    """Refuse to count each group once where that would give a misleading claim."""
    if are_rows_sampled:
        raise ValueError(
            "With groups and sampled rows (sample_weight or sampling_rate), set "
            "max_rows_per_group to the most rows that could count in one group, such as its "
            "flagged rows for precision. If whole groups were sampled, pass their weights as "
            "group_weight instead."
        )
    if has_amounts:
        raise ValueError(
            "With groups and a risk that has a weight, set max_rows_per_group. A group with more "
            "rows is scaled down to that many, so for a claim about the total amount, choose the "
            "most rows that any group could have."
        )


def _given_rates(setting: Any) -> tuple[float, ...] | None:
    if setting is None:
        return None
    if not isinstance(setting, Mapping):
        raise TypeError(
            "sampling_rate must be a dict with the share of each class that was kept, such as "
            f"{{'ok': 0.1}}; got {setting!r}."
        )
    for label, rate in setting.items():
        if not 0 < check_number(rate, f"sampling_rate[{label!r}]") <= 1:
            raise ValueError(
                f"sampling_rate[{label!r}] is the share of those rows that was kept, above 0 and "
                f"at most 1; got {rate:g}. If one in ten was kept, write 0.1."
            )
    return tuple(rate for rate in setting.values() if rate < 1) or None


def match_rates(design: Design, setting: Any, task: Task) -> Design:
    """Return the design with the ``sampling_rate`` of each of the task's classes."""
    if setting is None:
        return design
    if task.kind not in ("binary", "multiclass"):
        raise ValueError(
            f"sampling_rate needs one class a row, and this task is {task.kind}. Pass "
            "sample_weight, with max_sample_weight."
        )
    known = task.classes.tolist()
    if unknown := [label for label in setting if label not in known]:
        raise ValueError(
            f"sampling_rate names {unknown[:5]}, and the classes are {known[:20]}. Use the "
            "labels of y as its keys."
        )
    rates = tuple(float(setting.get(label, 1)) for label in known)
    return replace(design, class_rates=rates if min(rates) < 1 else None)


def _read_weights(values: Any, name: str, n_rows: int) -> Array:
    """Return one finite weight a row, none negative."""
    weights = as_floats(values, f"The values of {name}")
    if weights.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(
            f"{name} must hold one number for each of {n_rows} rows, got {weights.shape}."
        )
    if n_bad := np.count_nonzero(weights < 0):
        raise ValueError(
            f"{name} is negative in {n_bad} rows. Give every row a weight of 0 or more."
        )
    return weights.ravel()


def _check_one_weight_a_group(weights: Array, codes: Array | None) -> None:
    if codes is None:
        raise ValueError("group_weight needs groups. For sampled rows, use sample_weight.")
    one_of_each = np.empty(codes.max() + 1)
    one_of_each[codes] = weights
    if not np.allclose(weights, one_of_each[codes], rtol=1e-9, atol=0):
        raise ValueError(
            "group_weight is 1 over the chance that a whole group was sampled, so it must be the "
            "same on every row of a group. For sampled rows, use sample_weight."
        )


def check_group_size(n_rows: int, cap: int) -> None:
    """Refuse to scale down a group whose rows were themselves sampled: that would be biased."""
    if n_rows > cap:
        raise ValueError(describe_large_group(n_rows, cap))


def describe_large_group(n_rows: int, cap: int) -> str:
    """Say that a group of sampled rows exceeds the cap, and what to do."""
    return (
        f"A group has {n_rows:,} rows that count, above max_rows_per_group={cap}. Where rows were "
        "sampled, a group cannot be scaled down. Set max_rows_per_group to the most rows that "
        "could count in any group, which may be more than you see here. If whole groups were "
        "sampled, pass their weights as group_weight instead."
    )


def _read_amounts(tags: Any, rows: Any, ignored: Any, source: str) -> Array:
    """Return what each row is worth. It may be missing in the ``ignored`` rows."""
    if tags.max_weight is None:
        raise ValueError(
            f"The weight of {source} needs max_weight, the cap on one row's worth. Choose it "
            "without looking at these rows; a lower cap needs fewer rows."
        )
    check_number(tags.max_weight, "max_weight", 0)
    weight = tags.weight
    if weight in WEIGHT_NAMES:
        raise ValueError(
            f"A risk's weight cannot be {weight!r}, which is 1 over the chance of being sampled. "
            "For that, remove weight= and set the calibrator's max_sample_weight. For what a row "
            "is worth, use another name, such as weight='amount'."
        )

    def amounts(part: Any, is_ignored: Any) -> Array:
        values = as_array(weight(part.data["X"])) if callable(weight) else part.data[weight]
        if values.size == len(part):
            values = np.where(is_ignored & missing(values.ravel()), 0, values.ravel())
        return _read_weights(values, "weight" if callable(weight) else weight, len(part))

    found = amounts(rows, ignored)
    if callable(weight) and len(rows) > 1:
        halves = np.array_split(np.argsort(found), 2)
        check_row_by_row("weight", ((amounts(rows.take(h), True), found[h]) for h in halves), 1e-5)
    return found


def _distinct(weights: Array) -> list[np.float64]:
    return sorted(set(weights[~np.isnan(weights)]))
