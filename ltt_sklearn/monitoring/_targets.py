"""The targets that are watched, and each one's evidence in a batch of live rows."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ltt_sklearn._calibrator._base import Deployment
from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._core._design import Design
from ltt_sklearn._core._outcome import Decision, Outcome, Rows
from ltt_sklearn._core._units import UnitLosses
from ltt_sklearn._engine._sweep import Quantity, one_column
from ltt_sklearn._inputs._labels import check_group_types
from ltt_sklearn._saving import PlainState
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._validation import check_number, declared
from ltt_sklearn.risks import PerGroup, RiskFunction
from ltt_sklearn.risks._constraints import checked_losses, is_about_agreement, state_risks
from ltt_sklearn.risks._groups import (
    Segments,
    check_targets,
    find_segments,
    in_segments,
    is_by_class,
    named_segments,
    risk_in_segment,
    segment_targets,
    segment_title,
)

_RUN_BY_CHANCE = 1e-9


class Masses(NamedTuple):
    """The units that count towards one target, with N / D_max and D / D_max for each."""

    units: Array
    errors: Array
    counted: Array


@dataclass(frozen=True, eq=False)
class WatchedRisk(PlainState, saved_as="watched_risk"):
    """A risk, with a target for each of its segments. Without any, the only key is None."""

    risk: RiskFunction
    stated: Constraint
    targets: dict[Any, Constraint]

    def measure(
        self, outcome: Outcome, rows: Rows, design: Design
    ) -> Iterator[tuple[Any, int, Masses]]:
        """Yield each segment among the rows, with its number of rows and its evidence."""
        loss, counts = Quantity(partial(checked_losses, self.risk, self.stated)).evaluate(outcome)
        tags, kind = declared(self.risk), outcome.kind
        tested = design.restate(self.stated, tags, kind, rows.task)
        units = design.make_unit_losses(one_column(loss, counts), tested, tags, kind, rows)
        for label, members in self._members(rows):
            size = len(rows if members is None else members)
            if isinstance(units, UnitLosses):
                yield label, size, _of_units(units if members is None else units.of_rows(members))
                continue
            kept = np.flatnonzero(counts) if members is None else members[counts[members]]
            # A 0/1 loss with one weight for every error and one for the rest, as F1 has.
            weight = tested.error_weight
            errors = loss[kept] * min(weight, 1.0)
            counted = (
                np.broadcast_to(1.0, len(kept))
                if weight == 1
                else errors + ~loss[kept] / max(weight, 1.0)
            )
            yield label, size, Masses(kept, errors, counted)

    def _members(self, rows: Rows) -> list[tuple[Any, Array | None]]:
        segments = find_segments(self.risk, rows)
        if segments is None:
            return [(None, None)]
        check_group_types(self.targets, segments.labels, "The segment")
        return list(zip(segments.labels, segments.members(), strict=True))


@dataclass(frozen=True, eq=False)
class RowFilter(PlainState, saved_as="row_filter"):
    """Notices when the updates hold only flagged rows, positive rows, or rows that were passed on.

    Such rows say nothing about a risk that counts the others too.
    """

    kept: str  # "flagged", "positive" or "passed-on".
    n_kept: int = 0
    n_others: int = 0
    n_in_run: int = 0  # The rows of the latest updates that had no others.
    risks: tuple[int, ...] = ()  # The positions of the risks that would count the others.

    def after(self, risks: list[WatchedRisk], rows: Rows, decision: Decision) -> "RowFilter":
        """Return the state after more rows."""
        is_kept, counting = self._read(risks, rows, decision)
        n_kept = int(is_kept.sum())
        state = replace(self, n_kept=self.n_kept + n_kept)
        if n_kept < len(rows):
            return replace(state, n_others=self.n_others + len(rows) - n_kept, n_in_run=0)
        found = tuple(sorted({*counting, *self.risks}))
        return replace(state, n_in_run=self.n_in_run + n_kept, risks=found)

    def hides(self, index: int, has_alarm: bool) -> bool:
        """Tell whether the risk at this position cannot be watched on the rows passed."""
        if index not in self.risks:
            return False
        if not self.n_others:
            return True
        # The filter began later. An alarm stands, since a rule may drift into flagging every row.
        share = (self.n_kept - self.n_in_run + 1) / (
            self.n_kept - self.n_in_run + self.n_others + 2
        )
        return not has_alarm and share**self.n_in_run < _RUN_BY_CHANCE

    def _read(
        self, risks: list[WatchedRisk], rows: Rows, decision: Decision
    ) -> tuple[Array, Iterable[int]]:
        """Mark this filter's rows, and list the risks that would count the other rows."""
        outcome, positive = rows.outcome(decision), rows.task.positive
        if self.kept == "passed-on":  # Those rows always agree.
            found = [k for k, each in enumerate(risks) if is_about_agreement(each.risk)]
            return ~outcome.kept if found else np.zeros(0, bool), found
        if decision.kind != "label" or positive is None or not rows.is_labelled:
            return np.zeros(0, bool), ()
        negatives = np.full(len(rows), (positive + 1) % len(rows.task.classes))
        if self.kept == "flagged":
            is_kept, others = outcome.selected, rows.outcome(replace(decision, values=negatives))
        else:
            is_kept, others = outcome.positive, replace(rows, truth=negatives).outcome(decision)
        return is_kept, (k for k, each in enumerate(risks) if self._counts(each.risk, others))

    def _counts(self, risk: RiskFunction, others: Outcome) -> bool:
        if self.kept == "positive" and is_by_class(risk):  # Each class has its own target.
            return False
        counted = risk.where(others)
        return counted is None or bool(np.any(counted))


def _of_units(units: UnitLosses) -> Masses:
    """Read the two masses from a unit's loss, α + (N - αD) / D_max, at α = 0 and α = 1."""
    errors, counts = replace(units, alpha=0.0).column(0)
    at_one = replace(units, alpha=1.0, is_bounded=False).column(0)[0]
    return Masses(units.ids[counts], errors[counts], (errors + (1 - at_one))[counts])


def watched_risks(deployment: Deployment, risks: list[RiskFunction]) -> list[WatchedRisk]:
    """State the targets, as the user gave them: how calibration rows were sampled plays no part."""
    found = []
    stated = state_risks(risks, deployment.rule.kind, {}, deployment.certificate.rule)
    for risk, constraint in zip(risks, stated, strict=True):
        if not constraint.bounded:
            raise ValueError(
                f"{risk!r} has an unbounded loss, so no limit on false alarms would hold. Pass "
                "risk= with a bounded one: set max_loss or bounds, or use ErrorAbove."
            )
        if deployment.design.is_grouped:
            constraint = deployment.design.about_groups(constraint)
        groups = _known_segments(deployment, risk)
        labels = [None] if groups is None else groups.labels
        targets = dict(zip(labels, in_segments(constraint, groups), strict=True))
        targets = {label: _with_bound(each, risk, deployment) for label, each in targets.items()}
        for target in (each for each in targets.values() if not np.isnan(each.alpha)):
            check_number(target.alpha, f"alpha of {target.name}", *target.bounds)
        found.append(WatchedRisk(risk, constraint, targets))
    return found


def _with_bound(target: Constraint, risk: RiskFunction, deployment: Deployment) -> Constraint:
    """Give an open target the bound that was certified, if there is one."""
    is_own = any(risk is each for each in deployment.risks)  # Its `by` may have been renamed.
    for claim in deployment.certificate.claims if target.is_open else ():
        is_same = (is_own and claim.name == target.name) or _identity(claim) == _identity(target)
        if is_same and claim.certified and claim.target is not None:
            return target.with_target(claim.target)
    return target


def _identity(statement: Any) -> tuple[str, str, str]:
    """Return a claim's or a constraint's risk, metric and segment."""
    segment = str(statement.group).replace("'", "")  # A saved date has gained quotes.
    return statement.name.partition("[")[0], statement.metric, segment


def _known_segments(deployment: Deployment, risk: RiskFunction) -> Segments | None:
    if not isinstance(risk, PerGroup):
        return None
    task = deployment.rule.reader.task
    if is_by_class(risk):
        groups = find_segments(risk, Rows(task, task.classes, np.arange(len(task.classes))))
    else:
        known = [
            labels
            for other, labels in zip(deployment.risks, deployment.known_segments, strict=True)
            if isinstance(other, PerGroup) and other.by == risk.by and other.only is None
        ]
        if risk.only is not None:
            known = [named_segments(risk)]
        if not (labels := known[0] if known else list(segment_targets(risk))):
            raise ValueError(
                f"The calibrator has no segments by {risk.by!r}, and false_alarm is shared among "
                "segments that are known in advance. Name them all, as in PerGroup(..., "
                "targets={'north': 0.9, 'south': 0.9})."
            )
        alphas = [risk_in_segment(risk, label).alpha for label in labels]
        groups = Segments(np.empty(0, int), labels, segment_title(risk), alphas)
    check_targets(risk, groups)
    return groups
