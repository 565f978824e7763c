"""Applying the chosen λ to new rows, for the estimators, the certificate and the monitor."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from ltt_sklearn._core._losses import lowest_finite
from ltt_sklearn._core._outcome import Decision, Outcome, Rows, make_rows
from ltt_sklearn._engine._result import Result
from ltt_sklearn._engine._sample import FitConfig, Sample
from ltt_sklearn._engine._sweep import outcome_at
from ltt_sklearn._inputs._labels import check_group_types
from ltt_sklearn._inputs._lists import for_user
from ltt_sklearn._inputs._outputs import Task, model_classes
from ltt_sklearn._inputs._reader import Inputs, Reader
from ltt_sklearn._saving import PlainState
from ltt_sklearn._utils import Array, Setting
from ltt_sklearn._utils._containers import as_array, take_rows
from ltt_sklearn._utils._parallel import BATCH_CELLS, Workers
from ltt_sklearn.exceptions import NotCertifiedError
from ltt_sklearn.risks import PerGroup
from ltt_sklearn.risks._base import needs_of
from ltt_sklearn.risks._constraints import checked_losses, ungrouped
from ltt_sklearn.risks._groups import is_by_class, segment_needs, segments_among, segments_present
from ltt_sklearn.rules import DecisionRule
from ltt_sklearn.rules._base import BoundRule

_N_PROBED_ROWS = 256
Reading = Callable[[Decision, Task, Array], Array]


@dataclass(frozen=True, eq=False)
class DeployedRule(PlainState, saved_as="deployed_rule"):
    """A model, a rule and its λ: one for all rows, or one for each segment."""

    reader: Reader
    rule: DecisionRule
    kind: str  # Of decision.
    setting: Setting  # The chosen λ, or else the fallback. It is empty if there is neither.
    segment_by: PerGroup | None = None
    segment_settings: dict[Any, Setting] = field(default_factory=dict)  # The certified ones.

    @property
    def bound(self) -> BoundRule:
        """The rule, applied to the task."""
        return BoundRule(self.rule, self.reader.task)

    def at(self, result: Result) -> "DeployedRule":
        """Return the rule at the result's choice. Rows without one keep the present setting."""
        settings = {segment: part.setting for segment, part in result.chosen.items()}
        if result.is_separate:
            return replace(self, segment_settings=settings)
        return replace(self, setting=settings.get(None, self.setting))

    def read(self, inputs: Inputs, reading: Reading, workers: Workers) -> Array:
        """Return one reading of the decisions, holding the outputs of one batch at a time."""
        task = self.reader.task
        is_table = task.kind == "multilabel" and task.method == "precomputed"
        is_table = is_table and not task.has_lists
        most_rows = BATCH_CELLS // len(task.classes) + 1 if is_table else None
        batches = workers.batches(inputs.n_rows, most_rows)
        if len(batches) < 2:
            return for_user(self._read_batch(inputs, reading))
        parts = ((inputs.take(batch), reading) for batch in batches)
        found = workers.map(self._read_batch, parts, len(batches), "predicting")
        return for_user(np.concatenate(found))

    def outcome(
        self, inputs: Inputs, needs: Iterable[str], every_model: bool = False
    ) -> tuple[Outcome, Rows]:
        """Set the decisions beside the truth, which is checked before the model is run."""
        task = self.reader.task
        truth = None if inputs.y is None else task.encode(inputs.y)
        data = inputs.metadata(needs)
        decision, outputs = self.decide(inputs, every_model)
        rows = make_rows(task, outputs, truth, data)
        return rows.outcome(decision), rows

    def decide(
        self, inputs: Inputs, every_model: bool = False, **options: Any
    ) -> tuple[Decision, Array]:
        """Return the decisions, and the outputs behind them; ``options`` go to ``outputs_at``."""
        rule = self.bound

        def outputs_at(X: Any, setting: Setting) -> Array:
            at = None if every_model else rule.tags.outputs_at
            run = rule.tags.outputs if at is None else partial(at, setting, **options)
            return self.reader.outputs(X, run, rule.takes_extra_columns)

        if self.segment_by is None:
            if not self.setting:
                raise NotCertifiedError(
                    f"Nothing was certified, and no setting of {rule.name} is safe for every "
                    "target, so there is nothing to predict with. summary() says why."
                )
            outputs = outputs_at(inputs.X, self.setting)
            return rule.decide(outputs, self.setting), outputs
        if is_by_class(self.segment_by):
            settings = self._settings_of(rule.task.classes.tolist())
            outputs = outputs_at(inputs.X, self.setting)
            return _decide_by_class(rule, outputs, settings), outputs
        segments = segments_among(self.segment_by, inputs.metadata(segment_needs(self.segment_by)))
        members, settings = segments.members(), self._settings_of(segments.labels)
        if rule.tags.outputs_at is None:
            outputs = outputs_at(inputs.X, self.setting)
        else:
            parts = (take_rows(inputs.X, rows) for rows in members)
            outputs = _in_order(members, list(map(outputs_at, parts, settings)))
        return _decide_by_segment(rule, outputs, members, settings), outputs

    def uncertified_segments(self, inputs: Inputs) -> str | None:
        """Name the segments among these rows that get the fallback, if there are any."""
        if self.segment_by is None:
            return None
        present = segments_present(self.segment_by, inputs) or self.reader.task.classes.tolist()
        if not (labels := set(present).difference(self.segment_settings)):
            return None
        fallback = (
            "go to the last model" if self.bound.tags.has_stages else "get the safest setting"
        )
        return (
            f"The segments {sorted(labels, key=str)[:10]} are not certified: they failed, or had "
            f"too few calibration rows or none. They {fallback}, with no guarantee."
        )

    def _settings_of(self, labels: list[Any]) -> list[Setting]:
        check_group_types(self.segment_settings, labels, "The segment")
        uncertified = [label for label in labels if label not in self.segment_settings]
        if uncertified and not self.setting:
            raise NotCertifiedError(
                f"The segments {uncertified[:10]} are not certified, and no setting is safe for "
                "every target. Pass only the rows of certified segments."
            )
        return [self.segment_settings.get(label, self.setting) for label in labels]

    def _has_own_labels(self) -> bool:
        """Tell whether ``predict`` is the model's own, which need not give its top class."""
        model = self.reader.model
        is_classifier = hasattr(model, "predict") and model_classes(model) is not None
        return is_classifier and not self.bound.may_decline

    def _read_batch(self, inputs: Inputs, reading: Reading) -> Array:
        model, task = self.reader.model, self.reader.task
        is_beside_a_set = reading is Decision.prediction and self.kind == "set"
        if is_beside_a_set and task.kind != "multilabel" and self._has_own_labels():
            return task.decode(task.encode(as_array(model.predict(inputs.X)).ravel()))
        # `stage` never reads the last model's answers.
        options: dict[str, Any] = {"last": False} if reading is stages else {}
        decision, outputs = self.decide(inputs, **options)
        return reading(decision, task, outputs)


def selected_rows(decision: Decision, task: Task, outputs: Array) -> Array:
    """Read the rows given ``pos_label``."""
    return (decision.values == task.require_positive("select")) & decision.answered_mask()


def answered_rows(decision: Decision, task: Task, outputs: Array) -> Array:
    """Read the rows not declined."""
    return decision.answered_mask()


def stages(decision: Decision, task: Task, outputs: Array) -> Array:
    """Read which model answers each row."""
    assert decision.stage is not None
    return decision.stage


def _decide_by_segment(
    rule: BoundRule, outputs: Array, members: list[Array], settings: list[Setting]
) -> Decision:
    found = [rule.decide(outputs[rows], s) for rows, s in zip(members, settings, strict=True)]
    joined = {
        name: _in_order(members, [getattr(each, name) for each in found])
        for name in ("values", "stage", "cost", "kept", "last", "point")
        if getattr(found[0], name) is not None
    }
    if any(each.answered is not None for each in found):
        joined["answered"] = _in_order(members, [each.answered_mask() for each in found])
    return Decision(found[0].kind, **joined)


def _decide_by_class(rule: BoundRule, outputs: Array, settings: list[Setting]) -> Decision:
    """Return sets that hold each class wherever that class's own λ would include it."""
    values = np.array([next(iter(each.values())) for each in settings])
    cuts = rule.cuts(outputs, np.zeros(len(outputs), int))  # The cuts of a set never read y.
    return Decision("set", rule.tags.sign * cuts >= lowest_finite(rule.tags.sign * values))


def _in_order(members: list[Array], values: list[Array]) -> Array:
    order = np.concatenate(members)
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    return np.concatenate(values)[places]


def safe_setting(sample: Sample, config: FitConfig) -> Setting:
    """Return the first end of the rule that meets every target on any row; empty if none does.

    A cascade gets its last model, which need not meet them.
    """
    ends = config.rule.tags.ends
    if ends and config.rule.tags.has_stages:  # The last model answers, as it would with no cascade.
        return dict(ends[0])
    rows = _some_rows(sample)
    if rows.task.has_lists and not rows.outputs.size:  # Any setting is safe on empty lists.
        return {}
    for setting in ends:
        if all(_is_safe(config, each, setting) for each in (rows, rows.with_other_labels())):
            return dict(setting)
    return {}


def _some_rows(sample: Sample) -> Rows:
    """Return evenly spaced rows, and some of those that no threshold selects."""
    n_probed = min(_N_PROBED_ROWS, BATCH_CELLS // sample.rows.width + 1)
    positions = np.arange(0, len(sample.rows), len(sample.rows) // n_probed + 1)
    if isinstance(sample.rows, Rows) and sample.rows.outputs.ndim == 1:
        positions = np.append(positions, sample.rows.outputs.argmin())
    return sample.rows.take(positions).load()


def _is_safe(config: FitConfig, rows: Rows, setting: Setting) -> bool:
    outcome = outcome_at(config.rule, config.kind, rows, setting)
    for risk, constraint in zip(config.risks, config.stated, strict=True):
        try:
            losses, counted = checked_losses(risk, constraint, outcome)
        except ValueError:  # The loss leaves its bounds there.
            return False
        # Other rows may have other metadata, and other segments other targets or bounds.
        varies = needs_of(ungrouped(risk)) or getattr(risk, "targets", None) or constraint.is_open
        is_over = losses > (0 if varies else constraint.unit_alpha)
        if (is_over if counted is None else is_over & counted).any():
            return False
    return True
