"""Rows of a uniform sample that could not be labelled take their worst label."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np

from ltt_sklearn._calibration._job import Job
from ltt_sklearn._calibration._sample import Sample
from ltt_sklearn._core._outcome import Decision, Outcome, Rows
from ltt_sklearn._model._task import Task
from ltt_sklearn._utils._containers import take_rows
from ltt_sklearn._utils._declarations import declared, is_built_in
from ltt_sklearn._utils._typing import Array
from ltt_sklearn.risks import PerGroup, RiskFunction, RiskStructure, RiskTags
from ltt_sklearn.risks._stating import checked_losses, column_prefixes, state_risk, ungrouped

_SKIPPED, _OUTPUTS = "<skipped>", "<outputs>"  # Keys of the rows' metadata.
_MOST_CLASSES = 100


def check_skippable(risks: list[RiskFunction]) -> None:
    """Refuse to skip a row whose weight or group would then be unknown."""
    if any(np.ptp(_outcome_weights(risk), axis=1).any() for risk in risks):
        raise ValueError(
            "With a risk whose errors weigh differently by class, such as FBeta, a row cannot be "
            "skipped, because its label decides its weight. Give every row a label."
        )
    if any(isinstance(risk, PerGroup) and risk.by == "y" for risk in risks):
        raise ValueError(
            "With PerGroup(by='y') a row cannot be skipped, because its label decides its group. "
            "Give every row a label."
        )


def _outcome_weights(risk: RiskFunction) -> Array:
    """Return the weights of errors and of correct rows, by class, leaving no impossible entry."""
    tags = declared(risk)
    weights, shape = np.reshape(tags.outcome_weights, (2, 2)), tags.label or RiskStructure()
    for pair, side in zip(weights, (shape.errors_in, shape.correct_in), strict=True):
        if side is not None:
            pair[:] = pair[int(side == "negative")]
    return weights


def with_worst_labels(sample: Sample, job: Job, skipped: Array) -> tuple[Sample, Job]:
    """Return the sample and the job, changed so that each skipped row counts against each risk."""
    rows, risks = sample.rows.load(), []
    for risk in job.risks:
        worst = WorstLabel(ungrouped(risk), rows.task, job.kind, is_built_in(job.rule.rule))
        if isinstance(risk, PerGroup):
            risk = copy.copy(risk)
            risk.risk = worst
        risks.append(risk if isinstance(risk, PerGroup) else worst)
    rows = replace(rows, data={**rows.data, _SKIPPED: skipped, _OUTPUTS: rows.outputs})
    return replace(sample, rows=rows), replace(job, risks=risks)


class WorstLabel(RiskFunction):
    """A risk under which a skipped row has, at each λ, the label that is worst for the target.

    Where the labels are too many to try, the row has the highest loss. The declared structure is
    kept, so that the choice of the tests does not depend on whether any row was skipped.
    """

    def __init__(self, risk: RiskFunction, task: Task, kind: str, rule_is_built_in: bool) -> None:
        self.risk, self.task, self.kind, self.rule_is_built_in = risk, task, kind, rule_is_built_in
        self.alpha, self.bounds, self.binary = risk.alpha, risk.bounds, risk.binary
        self._constraint, self._shape = state_risk(risk, kind, {}), declared(risk).kinds[kind]

    def __ltt_tags__(self) -> RiskTags:
        # A placeholder label says nothing about the class of an error.
        changes: dict[str, Any] = {
            self.kind: replace(self._shape, errors_in=None, correct_in=None),
            "name": column_prefixes([self.risk])[0],
            "outcome_weights": tuple(_outcome_weights(self.risk).ravel()),
        }
        return replace(declared(self.risk), **changes)

    def loss(self, outcome: Outcome) -> Array:
        """Return the risk's loss, and the worst one for a skipped row."""
        skipped, (low, high) = outcome.data[_SKIPPED], self._constraint.bounds
        loss = np.array(self.risk.loss(outcome), float)
        if skipped.any():
            loss[skipped] = np.interp(self._worst(outcome)[0], (0, 1), (low, high))
        return loss

    def where(self, outcome: Outcome) -> Array:
        """Return the rows that count, a skipped row doing so if that is worse."""
        skipped, counts = outcome.data[_SKIPPED], self._counts(outcome)
        if skipped.any():
            counts[skipped] = self._worst(outcome)[1]
        return counts

    def _counts(self, outcome: Outcome) -> Array:
        counts = self.risk.where(outcome)
        return np.ones(len(outcome), bool) if counts is None else np.array(counts, bool)

    def _worst(self, outcome: Outcome) -> tuple[Array, Array]:
        """Return each skipped row's loss, scaled to [0, 1], and whether it counts."""
        skipped, task, structure = (
            np.flatnonzero(outcome.data[_SKIPPED]),
            self.task,
            self._shape.structure,
        )
        # The spot check of a user's rule wants a monotone risk to count the same rows at each λ.
        may_try = self.rule_is_built_in or structure != "monotone"
        if not (may_try and task.kind != "multilabel" and 0 < len(task.classes) <= _MOST_CLASSES):
            in_part = structure == "nested" and self._shape.part != "included"
            counts = getattr(outcome, self._shape.part) if in_part else np.ones(len(outcome), bool)
            return np.ones(len(skipped)), counts[skipped]

        n_classes = len(task.classes)
        repeated = np.repeat(skipped, n_classes)
        data = {name: take_rows(values, repeated) for name, values in outcome.data.items()}
        truth = np.tile(np.arange(n_classes), len(skipped))
        tried = Rows(task, data[_OUTPUTS], truth, data).outcome(self._decision(outcome, repeated))
        loss, counts = checked_losses(self.risk, self._constraint, tried)
        counts = np.ones(len(loss), bool) if counts is None else counts
        # A row pulls the risk above its target by its loss minus the target, if it counts.
        harm = np.where(counts, loss - self._constraint.unit_alpha, 0).reshape(-1, n_classes)
        worst = harm.argmax(axis=1) + n_classes * np.arange(len(skipped))
        return np.where(counts, loss, 0)[worst], counts[worst]

    def _decision(self, outcome: Outcome, rows: Array) -> Decision:
        shown, answered = outcome.decision[rows], outcome.answered[rows]
        if self.kind == "set":
            return Decision("set", shown, answered)
        codes = np.zeros(len(rows), np.intp)
        if answered.any():
            codes[answered] = self.task.encode(shown[answered])
        return Decision("label", codes, answered)
