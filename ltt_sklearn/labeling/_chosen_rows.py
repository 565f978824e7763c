"""Labelling chosen rows: the search, for one 0/1 risk among nested selections."""

from typing import Any

import numpy as np

from ltt_sklearn._core._boundary import fewest_rows
from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._core._grid import format_setting
from ltt_sklearn._core._outcome import Outcome, Rows
from ltt_sklearn._engine._defaults import for_float32
from ltt_sklearn._engine._result import Part, Result
from ltt_sklearn._engine._sample import FitConfig, Sample
from ltt_sklearn._inputs._outputs import placeholder_truth
from ltt_sklearn._utils import Array, Setting
from ltt_sklearn._utils._validation import counted, declared
from ltt_sklearn.labeling._pool import LabelingConfig, Labels, Sampler, ScoredPool
from ltt_sklearn.labeling._search import UNKNOWN, Cut, ThresholdSearch
from ltt_sklearn.risks import PerGroup, RiskTags
from ltt_sklearn.risks._constraints import checked_losses, runs_user_code
from ltt_sklearn.rules._base import BoundRule, parameters_of

# For each part of a decision: the objective that grows with it, and the words for its size.
_PARTS = {
    "selected": ("recall", "share of rows selected"),
    "rejected": ("specificity", "share of rows given another label"),
    "answered": ("answered", "share of rows answered"),
}


def ranking(pool: ScoredPool) -> Array | None:
    """Return scores whose top rows are the rows that count, if the search's proof applies."""
    risk, constraint, rule = pool.risks[0], pool.constraints()[0], pool.bound
    shape = declared(risk).kinds[pool.kind]
    if not (
        len(pool.risks) == 1
        and constraint.binary
        and constraint.structure == "nested"
        and shape.safer < 0
        and shape.part in _PARTS
        and not isinstance(risk, PerGroup)
        and declared(risk).outcome_weights == RiskTags().outcome_weights
        and pool.grid is None
        and pool.kind in ("label", "value")
        and parameters_of(pool.rule) == list(constraint.safer)
    ):
        return None
    (sign,) = constraint.safer.values()
    rows = Rows(pool.task, pool.outputs, placeholder_truth(pool.task, pool.outputs), pool.data)
    loosest = _at_loosest(rule, constraint, rows)
    in_part, counts = getattr(loosest, shape.part), risk.where(loosest)
    cuts = rule.cuts(rows.outputs, rows.truth)
    if cuts.ndim != 1 or counts is None or not np.array_equal(in_part, counts):
        return None  # A risk of the user's that counts only some rows of its part.
    return np.where(in_part, sign * cuts, -np.inf)


def _at_loosest(rule: BoundRule, constraint: Constraint, rows: Rows) -> Outcome:
    """Apply the setting at which the most rows count."""
    loosest = {name: -sign * np.inf for name, sign in constraint.safer.items()}
    return rows.outcome(rule.decide(rows.outputs, loosest))


class ChosenRows(Sampler, saved_as="chosen_rows"):
    """Asks for the rows that the next thresholds need, and tests as the labels come."""

    rows_chosen = "by score"

    def __init__(self, pool: ScoredPool, scores: Array, terms: LabelingConfig) -> None:
        self.pool, self.constraint = pool, pool.constraints()[0]
        # Whether a row whose score equals λ is outside the part, as for the rows not selected.
        self.is_strict = pool.bound.tags.sign not in self.constraint.safer.values()
        self.search = ThresholdSearch(
            scores,
            alpha=self.constraint.unit_alpha,
            delta=terms.delta,
            budget=terms.budget,
            scope=terms.scope,
            rng=np.random.default_rng(terms.seed),
        )

    @property
    def pending(self) -> Array:
        return self.search.pending

    @property
    def finished(self) -> bool:
        return self.search.finished

    @property
    def certified_so_far(self) -> Setting | None:
        return None if self.search.threshold is None else self._setting(self.search.threshold)

    def ask(self, n_rows: int) -> Array:
        return self.search.ask(n_rows)

    def check(self, rows: Array, labels: list[Any]) -> None:
        if runs_user_code(self.pool.risks[0]):
            self._errors(rows, labels)

    def tell(self, rows: Array, labels: list[Any]) -> None:
        self.search.tell(rows, self._errors(rows, labels))

    def _errors(self, rows: Array, labels: list[Any]) -> Array:
        is_error = np.array([label is None for label in labels], bool)
        if not is_error.all():
            # In a nested risk, a row's loss is the same at every λ at which it counts.
            outcome = _at_loosest(self.pool.bound, self.constraint, self.pool.rows(rows, labels))
            loss, counts = checked_losses(self.pool.risks[0], self.constraint, outcome)
            is_error |= loss if counts is None else loss | ~counts
        return is_error

    def conclude(self, labels: Labels, config: FitConfig) -> tuple[Sample, Result]:
        known = sorted(row for row, label in labels.items() if label is not None)
        rows = self.pool.rows(np.array(known, np.intp), [labels[row] for row in known])
        cuts, is_pool = self.search.cuts(), self.search.scope == "pool"
        n_passed = sum(cut.passed for cut in cuts)
        chosen, diagnosis = (n_passed - 1, []) if n_passed else (None, self._diagnose(cuts))
        table = self._results(cuts)
        part = Part(table, [self.constraint], self.search.delta, chosen, len(rows), diagnosis)
        objective, size = _PARTS[declared(config.risks[0]).kinds[config.kind].part]
        if len(config.objectives) == 1:
            objective = config.objectives[0].setting
        method = {
            "p_values": [f"Sequential {'hypergeometric' if is_pool else 'binomial'}"],
            "procedure": "a search from the strictest threshold",
            "n_settings": len(cuts),
            "grid": "observed" if is_pool else "reserved",
            "chosen_by": "objective",
            # Labels outside the selection are unknown, so the objective cannot be estimated.
            "objective": size,
            "objective_is_cost": False,
        }
        result = Result([part], "finite-sample", method, objective, fallback=self._setting(np.inf))
        return self.pool.sample(rows, 0), result

    def _setting(self, cut: float) -> Setting:
        """Return the λ at which the rows that count are those that score at least ``cut``."""
        ((name, sign),) = self.constraint.safer.items()
        if self.is_strict and np.isfinite(cut):
            cut = np.nextafter(cut, -np.inf)
        moved = for_float32(np.array([sign * cut]), self.pool.bound, self.search.scores)
        return {name: float(moved[0])}

    def _results(self, cuts: list[Cut]) -> dict[str, Array]:
        (parameter,), name = self.constraint.safer, self.constraint.name
        table = np.array(cuts, float).reshape(-1, 6)
        thresholds, passed, n_selected, n_read, n_errors, p_values = table.T
        errors = np.where(n_read > 0, n_errors / np.maximum(n_read, 1), np.nan)
        return {
            f"param_{parameter}": np.array([self._setting(t)[parameter] for t in thresholds]),
            "p_value": p_values,
            "certified": passed > 0,
            "objective": n_selected / max(self.search.n_test_rows, 1),
            f"{name}_estimate": self.constraint.to_metric(errors),
            f"{name}_count": n_read.astype(np.int64),
            f"{name}_p_value": p_values,
        }

    def _diagnose(self, cuts: list[Cut]) -> list[str]:
        noun, errors, alpha = self.constraint.noun, self.search.errors, self.search.alpha
        if not cuts:
            return [f"The pool has too few {noun} to test. Use a larger pool."]
        first = cuts[0]
        had = f"had {counted(first.n_errors, 'error')} in {first.n_read:,} labelled {noun}"
        if not first.n_read:
            had = f"has only {first.n_selected:,} {noun} to test"
        remedy = "A larger budget or a larger pool may help."
        if first.n_selected < fewest_rows(alpha, self.search.delta):
            remedy = f"The pool has too few {noun}. Use a larger pool."
        top = errors[(self.search.scores >= first.threshold) & (errors != UNKNOWN)]
        if top.sum() > alpha * len(top):
            remedy = "The model probably falls short. Improve it, or choose a looser target."
        setting = format_setting(self._setting(first.threshold))
        return [f"The first setting tested, {setting}, did not pass: it {had}.", remedy]
