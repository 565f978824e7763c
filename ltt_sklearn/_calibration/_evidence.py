"""How the rows' losses become evidence: as they are, at a shifted level, or unit by unit."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ltt_sklearn._calibration._sampling import Design, Sampling, read_weights
from ltt_sklearn._certification._objective import Objective
from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._core._losses import GroupLosses, Losses
from ltt_sklearn._core._outcome import Rows
from ltt_sklearn._core._units import RowWeights, UnitLosses
from ltt_sklearn._inputs._task import Task
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._validation import check_number, declared
from ltt_sklearn.risks import RiskTags
from ltt_sklearn.risks._groups import Groups, in_groups


@dataclass(frozen=True, eq=False)
class Evidence:
    """A constraint as it is tested, and the weights of its rows if it is tested by unit."""

    constraint: Constraint
    sampling: Sampling
    weights: RowWeights | None
    uncapped: RowWeights | None = None  # With the amounts as given.

    def of(self, losses: Losses) -> Losses:
        """Return the losses of the independent units, given those of the rows."""
        if self.weights is None:
            return losses
        codes, cap = self.sampling.codes, self.sampling.design.cap
        ids, alpha = np.arange(self.sampling.n_units), self.constraint.unit_alpha
        cap = 1 if codes is None else cap
        return UnitLosses(losses, self.weights, alpha, ids, codes, cap, self.constraint.bounded)

    def in_groups(self, losses: Losses, groups: Groups | None) -> list[Losses]:
        """Return the same for each of a ``PerGroup``'s groups."""
        whole = self.of(losses)
        if groups is None:
            return [whole]
        if isinstance(whole, UnitLosses):
            pairs = zip(groups.members(), in_groups(self.constraint, groups), strict=True)
            return [replace(whole.of_rows(rows), alpha=own.unit_alpha) for rows, own in pairs]
        return [GroupLosses(losses, members) for members in groups.members()]

    def pooled(self, losses: Losses, groups: Groups | None) -> list[Array]:
        """Return the metric at each λ with every row counted in full, in each segment."""
        assert self.uncapped is not None and self.sampling.codes is not None
        rows = UnitLosses(losses, self.uncapped, 0.0, np.arange(len(self.sampling.codes)))
        parts = [rows] if groups is None else map(rows.of_rows, groups.members())
        return [self.constraint.to_metric(part.mean()) for part in parts]


def weigh(
    constraint: Constraint, tags: RiskTags, kind: str, sampling: Sampling, rows: Any
) -> Evidence:
    """Work out how a risk with these tags is tested on the ``rows``.

    The way depends on the settings alone, and never on the weights or the groups that were seen.
    """
    design, task = sampling.design, rows.task
    by_class = _class_weights(tags, kind, design, task)
    error, correct = (np.unique(each[~np.isnan(each)]) for each in by_class)
    by_row, most = (
        sampling.weights,
        1.0 if sampling.weights is None else design.max_sample_weight or 1.0,
    )
    uncapped = by_row
    if tags.weight is not None:
        amounts, cap = _amounts(tags, rows, constraint)
        sampled = 1.0 if by_row is None else by_row
        uncapped, by_row, most = sampled * amounts, sampled * amounts.clip(max=cap), most * cap
    is_even = len(error) == len(correct) == 1
    if (
        is_even
        and by_row is None
        and sampling.codes is None
        and (constraint.binary or error == correct)
    ):
        return Evidence(
            replace(constraint, error_weight=float(error[0] / correct[0])), sampling, None
        )

    def of_rows(table: Array, distinct: Array, factor: Array | None) -> Any:
        own = distinct[0] if len(distinct) == 1 else np.nan_to_num(table)[rows.truth]
        return own if factor is None else own * factor

    def row_weights(factor: Array | None) -> RowWeights:
        as_error = of_rows(by_class[0], error, factor)
        is_same = np.array_equal(by_class[0], by_class[1], equal_nan=True)
        as_correct = as_error if is_same else of_rows(by_class[1], correct, factor)
        most_counted = most * max(error[-1], correct[-1])
        return RowWeights(as_error, as_correct, most * error[-1], most_counted)

    is_grouped = sampling.codes is not None
    changes: dict[str, Any] = {
        "binary": False,
        "by_unit": True,
        "max_rows_per_group": design.cap if is_grouped else None,
        "noun": f"groups with {constraint.noun}".removesuffix(" with rows")
        if is_grouped
        else constraint.noun,
        "source": f"{constraint.source} with {'groups' if is_grouped else 'weights'}",
    }
    return Evidence(
        replace(constraint, **changes), sampling, row_weights(by_row), row_weights(uncapped)
    )


def _class_weights(tags: RiskTags, kind: str, design: Design, task: Task) -> Array:
    """Return each class's weight as an error and as a correct row; NaN where it cannot be one."""
    if task.kind not in ("binary", "multiclass"):
        return np.ones((2, 1))
    shape, is_positive = tags.kinds[kind], np.arange(len(task.classes)) == task.positive
    own = np.reshape(tags.outcome_weights, (2, 2))
    weights = np.where(is_positive, own[:, :1], own[:, 1:]) / np.array(design.class_rates or 1.0)
    for row, side in zip(weights, (shape.errors_in, shape.correct_in), strict=True):
        if side is not None:
            task.require_positive("The risk or objective")
            row[is_positive != (side == "positive")] = np.nan
    return weights


def _amounts(tags: RiskTags, rows: Any, constraint: Constraint) -> tuple[Array, float]:
    if tags.max_weight is None:
        raise ValueError(
            f"The weight of {constraint.source} needs max_weight, the cap on one row's worth. "
            "Choose it without looking at these rows; a lower cap needs fewer rows."
        )
    cap, weight = check_number(tags.max_weight, "max_weight", 0), tags.weight
    name = weight if isinstance(weight, str) else "weight"
    if name == "sample_weight":
        raise ValueError(
            "A risk's weight cannot be 'sample_weight', which is 1 over the chance that a row was "
            "sampled. For that, remove weight= and set the calibrator's max_sample_weight. For "
            "what a row is worth, use another name, such as weight='amount'."
        )

    def amounts(data: dict[str, Any], n_rows: int) -> Array:
        return read_weights(weight(data["X"]) if callable(weight) else data[name], name, n_rows)

    found = amounts(rows.data, len(rows))
    for half in np.array_split(np.argsort(found), 2) if callable(weight) and len(rows) > 1 else ():
        if not np.allclose(amounts(rows.take(half).data, len(half)), found[half]):
            raise ValueError(
                "A row's weight changed with the other rows, or is random. It must depend on that "
                "row alone: fix any scale or rank in advance."
            )
    return found, cap


def weigh_objective(objective: Objective, kind: str, sampling: Sampling, rows: Any) -> Evidence:
    """Work out how an objective's rows count: by the same groups and weights as the risks'."""
    tags = declared(objective.risk) if objective.risk is not None else RiskTags()
    return weigh(objective.constraint, tags, kind, sampling, rows)


def metric_weights(sampling: Sampling, rows: Rows) -> Array | None:
    """Return the ``sample_weight`` for an objective that is a function; None if all are alike."""
    design, factors = sampling.design, [sampling.weights]
    if design.class_rates is not None:
        factors.append(1 / np.array(design.class_rates)[rows.truth])
    if sampling.codes is not None:
        factors.append(np.minimum(design.cap / np.bincount(sampling.codes), 1)[sampling.codes])
    given = [factor for factor in factors if factor is not None]
    return np.prod(given, axis=0) if given else None
