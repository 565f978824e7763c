"""The targets that are watched, and each one's evidence in a batch of live rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ltt_sklearn._calibration._evidence import weigh
from ltt_sklearn._calibration._measure import Quantity
from ltt_sklearn._calibration._sampling import Sampling
from ltt_sklearn._calibration._snapshot import Snapshot
from ltt_sklearn._certification._estimator import one_column
from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._core._outcome import Outcome, Rows
from ltt_sklearn._core._units import UnitLosses
from ltt_sklearn._saving import Saved
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._validation import check_number, declared
from ltt_sklearn.risks import PerGroup, RiskFunction
from ltt_sklearn.risks._constraints import checked_losses, state_risks
from ltt_sklearn.risks._groups import Groups, check_targets, find_groups, in_groups, risk_in_group


class Masses(NamedTuple):
    """The units that count towards one target, with N / D_max and D / D_max for each."""

    units: Array
    errors: Array
    counted: Array


@dataclass(frozen=True, eq=False)
class WatchedRisk(Saved):
    """A risk, with a target for each of its groups. Without groups the only key is None."""

    risk: RiskFunction
    stated: Constraint
    targets: dict[Any, Constraint]

    def measure(
        self, outcome: Outcome, rows: Rows, sampling: Sampling
    ) -> Iterator[tuple[Any, int, Masses]]:
        """Yield each group among the rows, with its number of rows and its evidence."""
        loss, counts = Quantity(partial(checked_losses, self.risk, self.stated)).evaluate(outcome)
        evidence = weigh(self.stated, declared(self.risk), outcome.kind, sampling, rows)
        units = evidence.of(one_column(loss, counts))
        for label, members in self._members(rows):
            size = len(rows if members is None else members)
            if isinstance(units, UnitLosses):
                yield label, size, _of_units(units if members is None else units.of_rows(members))
                continue
            kept = np.flatnonzero(counts) if members is None else members[counts[members]]
            # A 0/1 loss with one weight for every error and one for the rest, as F1 has.
            weight = evidence.constraint.error_weight
            errors = loss[kept] * min(weight, 1.0)
            counted = (
                np.broadcast_to(1.0, len(kept))
                if weight == 1
                else errors + ~loss[kept] / max(weight, 1.0)
            )
            yield label, size, Masses(kept, errors, counted)

    def _members(self, rows: Rows) -> list[tuple[Any, Array | None]]:
        if not isinstance(self.risk, PerGroup):
            return [(None, None)]
        y = rows.task.decode(rows.truth) if _is_by_class(self.risk) else rows.outputs
        groups = find_groups(self.risk, rows.task, y, rows.data)
        assert groups is not None
        return list(zip(groups.labels, groups.members(), strict=True))


def _of_units(units: UnitLosses) -> Masses:
    """Read the two masses from a unit's loss, α + (N - αD) / D_max, at α = 0 and α = 1."""
    errors, counts = replace(units, alpha=0.0).column(0)
    at_one = replace(units, alpha=1.0, is_bounded=False).column(0)[0]
    return Masses(units.ids[counts], errors[counts], (errors + (1 - at_one))[counts])


def _is_by_class(risk: PerGroup) -> bool:
    return isinstance(risk.by, str) and risk.by == "y"


def watched_risks(snapshot: Snapshot, risks: list[RiskFunction]) -> list[WatchedRisk]:
    """State the targets, as the user gave them: how calibration rows were sampled plays no part."""
    found = []
    stated = state_risks(risks, snapshot.kind, {}, snapshot.certificate.rule)
    for risk, constraint in zip(risks, stated, strict=True):
        if not constraint.bounded:
            raise ValueError(
                f"{risk!r} has an unbounded loss, so no limit on false alarms would hold. Pass "
                "risk= with a bounded one: set max_loss or bounds, or use ErrorAbove."
            )
        if snapshot.design.is_grouped:
            noun = f"groups with {constraint.noun}".removesuffix(" with rows")
            constraint = replace(constraint, noun=noun, max_rows_per_group=snapshot.design.cap)
        groups = _known_groups(snapshot, risk)
        labels = [None] if groups is None else groups.labels
        targets = dict(zip(labels, in_groups(constraint, groups), strict=True))
        for target in targets.values():
            check_number(target.alpha, f"alpha of {target.name}", *target.bounds)
        found.append(WatchedRisk(risk, constraint, targets))
    return found


def _known_groups(snapshot: Snapshot, risk: RiskFunction) -> Groups | None:
    if not isinstance(risk, PerGroup):
        return None
    task = snapshot.reader.task
    if _is_by_class(risk):
        groups = find_groups(risk, task, task.classes, {})
    else:
        known = [
            labels
            for other, labels in zip(snapshot.risks, snapshot.known_groups, strict=True)
            if isinstance(other, PerGroup) and other.by == risk.by
        ]
        if not (labels := known[0] if known else list(risk.targets or ())):
            raise ValueError(
                f"The calibrator has no groups by {risk.by!r}, and false_alarm is shared among "
                "groups that are known in advance. Name them all, as in PerGroup(..., "
                "targets={'north': 0.9, 'south': 0.9})."
            )
        keys = risk.by if isinstance(risk.by, (list, tuple)) else [risk.by]
        title = " and ".join(key if isinstance(key, str) else "group" for key in keys)
        alphas = [risk_in_group(risk, label).alpha for label in labels]
        groups = Groups(np.empty(0, int), labels, title, alphas)
    check_targets(risk, groups)
    return groups
