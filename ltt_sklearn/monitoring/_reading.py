"""Live rows as an outcome: from X or from the decisions made at the time, with or without y."""

from dataclasses import replace
from typing import Any

import numpy as np

from ltt_sklearn._calibration._snapshot import Snapshot
from ltt_sklearn._core._outcome import Decision, Outcome, Rows, read_decision
from ltt_sklearn._model._task import Task
from ltt_sklearn._model._wrapper import collect_metadata
from ltt_sklearn._utils._containers import as_array, count_rows, missing, take_rows
from ltt_sklearn._utils._repeats import hash_rows
from ltt_sklearn._utils._typing import Array
from ltt_sklearn.rules._bound import BoundRule

_METHODS = {"set": "predict_set", "interval": "predict_interval"}


class LabelsNeeded(Exception):
    """A risk read the truth of rows that came without it."""


class UnlabelledRows(Rows):
    """Rows that serve any risk which never reads the truth."""

    def __init__(self, task: Task, outputs: Array, data: dict[str, Any]) -> None:
        vars(self).update(task=task, outputs=outputs, data=data)

    @property
    def truth(self) -> Array:  # type: ignore[override]
        raise LabelsNeeded

    def take(self, rows: Array | slice) -> Rows:
        data = {name: take_rows(values, rows) for name, values in self.data.items()}
        return UnlabelledRows(self.task, self.outputs[rows], data)


def count_given(**given: Any) -> int:
    """Return the number of rows, if all that was given has as many."""
    counts = {name: count_rows(each, name) for name, each in given.items() if each is not None}
    if len(set(counts.values())) > 1:
        raise ValueError(f"Inconsistent numbers of rows: {counts}. Their lengths must match.")
    return max(counts.values())


def read_outcome(
    snapshot: Snapshot,
    X: Any,
    y: Any,
    decisions: Any,
    answered: Any,
    needs: tuple[str, ...],
    params: dict[str, Any],
) -> tuple[Outcome, Rows, Decision]:
    """Set the decisions beside the truth, if there is any. Given decisions spare the model."""
    predictor, known = snapshot.predictor, {}
    task = predictor.reader.task
    if X is None and "X" in needs:
        raise ValueError("A risk reads X, and X is None. Pass X beside the decisions.")
    data = collect_metadata(X, needs, params)
    if decisions is None:
        decision, outputs = predictor.decide(X, params)
    else:
        rule = BoundRule(predictor.rule, task)
        decision = _read_decisions(as_array(decisions), answered, rule, snapshot.kind)
        outputs = np.empty((len(decision.values), 0))
        if task.abstain_label is None and decision.kind in ("label", "value"):
            known["decision"] = task.decode(decision.values)  # Declined rows have an answer too.
    rows = (
        UnlabelledRows(task, outputs, data)
        if y is None
        else Rows(task, outputs, predictor.reader.truth(y), data)
    )
    return Outcome(rows, decision.kind, lambda: decision, **known), rows, decision


def hash_live_rows(rows: Rows, decision: Decision) -> Array:
    """Hash each row's outputs, or else its decision, with its label if it has one."""
    parts = [rows.outputs]
    if not rows.outputs.size:
        parts = [decision.values, decision.answered_mask()]
    if not isinstance(rows, UnlabelledRows):
        parts.append(rows.truth)
    return hash_rows(*parts)


def _read_decisions(values: Array, answered: Any, rule: BoundRule, kind: str) -> Decision:
    """Undo ``Decision.shown``."""
    task = rule.task
    is_table, method = kind in _METHODS, _METHODS.get(kind, "predict")
    if not is_table and values.shape[1:] == (1,):
        values = values[:, 0]
    shape = (2,) if kind == "interval" else task.classes.shape if is_table else ()
    if values.shape[1:] != shape:
        raise ValueError(
            f"decisions has shape {values.shape}, and {method} gives {(len(values), *shape)} for "
            f"these rows. Pass what {method} returned."
        )
    if task.kind == "regression":
        decision = _read_numbers(values, rule)
    elif kind == "set":
        decision = _read_sets(values, rule)
    else:
        decision = _read_labels(values, rule)

    shown = decision.answered_mask()
    if not rule.may_decline and not shown.all():
        raise ValueError(
            f"decisions is missing or declined in {np.sum(~shown):,} rows, and {rule.name} never "
            f"declines. Pass what {method} returned for every row."
        )
    if answered is not None:
        mask = as_array(answered)
        if mask.shape != shown.shape or not np.isin(mask, (0, 1)).all():
            raise ValueError("answered must be True or False for each row, as answered(X) gave.")
        return replace(decision, answered=shown & mask.astype(bool))
    is_unclear = task.abstain_label is None and kind != "interval"
    if kind == "set":
        is_unclear = bool((shown & ~decision.values.any(axis=1)).any()) or (
            is_unclear and task.kind == "multilabel"
        )
    if is_unclear and rule.may_decline:
        raise ValueError(
            f"These decisions do not show which rows {rule.name} declined. Pass answered=, with "
            "what answered(X) returned at the time."
        )
    return decision


def _read_numbers(values: Array, rule: BoundRule) -> Decision:
    task = rule.task
    if values.dtype.kind in "US":  # As when a column with an abstain_label was read from text.
        values = values.astype(object)
    if values.ndim == 1 and rule.may_decline and task.abstain_label is not None:
        values = np.where(_is_marked(values, task), np.nan, values)
    if values.dtype.kind == "O":
        try:
            values = np.where(missing(values), np.nan, values).astype(np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(f"decisions must be numbers, or the abstain_label: {error}") from error
    return read_decision(values, task, values)


def _read_sets(values: Array, rule: BoundRule) -> Decision:
    task, answered = rule.task, None
    if task.kind == "multilabel" and task.abstain_label is not None and values.dtype != bool:
        answered = np.asarray(~_is_marked(values, task).all(axis=1))  # As predict marks them.
        values = np.where(answered[:, None], values, 0)
    return read_decision((values, answered), task, values)


def _read_labels(values: Array, rule: BoundRule) -> Decision:
    task = rule.task
    if values.dtype == bool:
        is_label = all(isinstance(label, bool) for label in task.classes.tolist())
        hides_declined = rule.tags.declines and task.abstain_label is not None
        if hides_declined or not (is_label or task.kind == "binary"):
            raise ValueError(
                "decisions holds only True and False, which cannot show this rule's other "
                "answers. Pass what predict returned, and not select."
            )
        if is_label:  # A mask would mean pos_label, which may be False.
            values = values.astype(np.int8)
    try:
        return read_decision(values, task, values)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"decisions must hold what predict returned: the classes {task.classes.tolist()[:20]}, "
            f"or the abstain_label. It starts with {values[:5].tolist()}."
        ) from error


def _is_marked(values: Array, task: Task) -> Array:
    is_marked = missing(values)
    if values.dtype.kind == "O" or not isinstance(task.declined_label(), str):
        is_marked[~is_marked] = values[~is_marked] == task.declined_label()
    return is_marked
