"""Labelling a uniform sample of the pool, for any risk."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np

from ltt_sklearn._core._boundary import fewest_rows
from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._core._outcome import Decision, Outcome, Rows
from ltt_sklearn._engine._calibrate import calibrate
from ltt_sklearn._engine._result import Result
from ltt_sklearn._engine._sample import FitConfig, Sample
from ltt_sklearn._inputs._outputs import Task
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._containers import take_rows
from ltt_sklearn._utils._parallel import Workers
from ltt_sklearn._utils._validation import declared, is_built_in
from ltt_sklearn.labeling._pool import LabelingConfig, Labels, Sampler, ScoredPool
from ltt_sklearn.labeling._search import check_budget
from ltt_sklearn.risks import Agreement, PerGroup, RiskFunction, RiskStructure, RiskTags
from ltt_sklearn.risks._constraints import checked_losses, column_prefixes, state_risk, ungrouped

_DRAWS_FOR_EACH_ROW = 10  # If the budget covers the pool, further draws cost no label.


def dry_run(pool: ScoredPool, positions: Array, delta: float) -> list[Constraint]:
    """Calibrate on placeholders, so that a faulty setting is found before anything is paid for."""
    rows = pool.rows(positions, [])
    rows = replace(rows, outputs=np.where(np.isnan(rows.outputs), 0, rows.outputs))
    sample = pool.sample(rows, 0)
    config = replace(pool.config(Workers()), explains_failure=False)
    return calibrate(sample, config, delta).constraints


class RandomRows(Sampler, saved_as="random_rows"):
    """Draws the whole sample at the start, and calibrates once every row has its label."""

    rows_chosen = "at random"

    def __init__(self, pool: ScoredPool, terms: LabelingConfig) -> None:
        self.pool, self.delta, self.scope = pool, terms.delta, terms.scope
        rng = np.random.default_rng(terms.seed)
        if terms.scope == "pool":  # Only draws with replacement are independent.
            size = terms.budget if terms.budget < len(pool) else _DRAWS_FOR_EACH_ROW * len(pool)
            self.draws = rng.integers(len(pool), size=size)
        else:
            self.draws = rng.choice(len(pool), min(terms.budget, len(pool)), replace=False)
        self.seed = int(rng.integers(2**63))
        self.unlabelled = np.array(list(dict.fromkeys(self.draws.tolist())), np.intp)
        self.n_pending = 0

        needed = max(_fewest(each, self.delta) for each in dry_run(pool, self.draws, self.delta))
        if len(self.draws) < needed:
            check_budget(terms.budget, needed, self.delta)
            raise ValueError(
                f"The pool has {len(pool)} rows, and the target takes at least {needed}, even if "
                "no label shows an error. Use a larger pool, or choose a looser target."
            )

    @property
    def pending(self) -> Array:
        return self.unlabelled[: self.n_pending]

    @property
    def planned(self) -> Array:
        return self.unlabelled

    @property
    def finished(self) -> bool:
        return not len(self.unlabelled)

    def ask(self, n_rows: int) -> Array:
        rows = self.unlabelled[:n_rows].copy()
        self.n_pending = max(self.n_pending, len(rows))
        return rows

    def check(self, rows: Array, labels: list[Any]) -> None:
        if any(label is None for label in labels):
            check_skippable(self.pool.risks)

    def tell(self, rows: Array, labels: list[Any]) -> None:
        remaining = self.unlabelled[~np.isin(self.unlabelled, rows)]
        self.unlabelled, self.n_pending = remaining, self.n_pending - len(rows)

    def conclude(self, labels: Labels, config: FitConfig) -> tuple[Sample, Result]:
        drawn = [labels[row] for row in self.draws.tolist()]
        sample = self.pool.sample(self.pool.rows(self.draws, drawn), self.seed)
        skipped = np.array([label is None for label in drawn])
        tested = with_worst_labels(sample, config, skipped) if skipped.any() else (sample, config)
        return sample, calibrate(*tested, self.delta)


def _fewest(constraint: Constraint, delta: float) -> int:
    """Return a number of rows below which a constraint cannot pass."""
    rows = fewest_rows(constraint.unit_alpha, delta)
    return rows // 2 if constraint.by_unit else rows  # In F-beta, a row can weigh two errors.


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


def with_worst_labels(
    sample: Sample, config: FitConfig, skipped: Array
) -> tuple[Sample, FitConfig]:
    """Return the sample and the settings under which a skipped row counts against each risk."""
    rows, risks = sample.rows.load(), []
    for risk in config.risks:
        if type(ungrouped(risk)) is Agreement and config.rule.tags.has_stages:  # It reads no label.
            risks.append(risk)
            continue
        worst = WorstLabel(ungrouped(risk), rows.task, config.kind, is_built_in(config.rule.rule))
        if isinstance(risk, PerGroup):
            risk = copy.copy(risk)
            risk.risk = worst
        risks.append(risk if isinstance(risk, PerGroup) else worst)
    rows = replace(rows, data={**rows.data, _SKIPPED: skipped, _OUTPUTS: rows.outputs})
    return replace(sample, rows=rows), replace(config, risks=risks)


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
        skipped = np.flatnonzero(outcome.data[_SKIPPED])
        task, structure = self.task, self._shape.structure
        # The spot check of a user's rule wants a monotone risk to count the same rows at each λ.
        may_try = self.rule_is_built_in or structure != "monotone"
        if not (may_try and task.kind != "multilabel" and 0 < len(task.classes) <= _MOST_CLASSES):
            in_part = structure == "nested" and self._shape.part != "included"
            counts = getattr(outcome, self._shape.part) if in_part else np.ones(len(outcome), bool)
            return np.ones(len(skipped)), counts[skipped]

        n_classes = len(task.classes)
        repeated = np.repeat(skipped, n_classes)
        data = take_rows(outcome.data, repeated)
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
