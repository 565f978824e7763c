"""Reading live rows: their decisions, order and periods, and the check that they are new."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import gammaln

from ltt_sklearn._core._outcome import Decision, Outcome, Rows, make_rows, read_decision
from ltt_sklearn._engine._predict import DeployedRule
from ltt_sklearn._inputs._labels import check_group_types, encode_groups, show_group
from ltt_sklearn._inputs._lists import as_table
from ltt_sklearn._inputs._outputs import Task
from ltt_sklearn._inputs._reader import Inputs
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._containers import as_array, missing
from ltt_sklearn._utils._resuming import hash_rows, scramble
from ltt_sklearn._utils._validation import listed, to_float64
from ltt_sklearn.risks._groups import Segments
from ltt_sklearn.rules._base import BoundRule

REMEMBERED = 10_000  # Groups, or periods.
_METHODS = {"set": "predict_set", "interval": "predict_interval"}

_HOW_TO_PASS = {
    "groups": (
        "Pass groups in the order in which they started, each with all its rows in one update. If "
        "one is unfinished, the groups that started after it must wait too. If groups come back, "
        "as customers do, make a new monitor and pass period=, such as the day, in every update."
    ),
    "period": "Pass each period once, with all its rows in one update, when its labels are in.",
}


def read_outcome(
    deployed: DeployedRule, inputs: Inputs, needs: tuple[str, ...], compares_models: bool
) -> tuple[Outcome, Rows, Decision]:
    """Set the decisions beside the truth, if there is any. Given decisions spare the model."""
    task, known = deployed.reader.task, {}
    decisions, answered = inputs.params.get("decisions"), inputs.params.get("answered")
    truth = None if inputs.y is None else task.encode(inputs.y)
    data = inputs.metadata(needs)
    if decisions is None:
        decision, outputs = deployed.decide(inputs, every_model=compares_models)
    elif task.has_lists:  # No rule for lists declines a row.
        decision, outputs = Decision("set", decisions), decisions
    elif compares_models and deployed.bound.tags.has_stages:
        raise ValueError(
            "decisions do not show the last model's answers, which Agreement needs. Pass X alone, "
            "and every model runs on those rows. If you have the last model's answers, pass them "
            "as y to a monitor with risk=Accuracy(...), at the same target."
        )
    else:
        decision = _read_decisions(decisions, answered, deployed.bound, deployed.kind)
        outputs = np.empty((inputs.n_rows, 0))
        if task.abstain_label is None and decision.kind in ("label", "value"):
            known["decision"] = task.decode(decision.values)  # Declined rows have an answer too.
    rows = make_rows(task, outputs, truth, data)
    return Outcome(rows, decision.kind, lambda: decision, **known), rows, decision


def hash_live_rows(rows: Rows, decision: Decision) -> Array:
    """Hash each row's outputs, or else its decision, with its label if it has one."""
    parts = [rows.outputs]
    if not rows.outputs.size:
        parts = [decision.values, decision.answered_mask()]
    if rows.is_labelled:
        parts.append(rows.truth)
    return hash_rows(*map(as_table, parts))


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
        values = to_float64(values, "decisions must be numbers, or the abstain_label")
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


def reading_order(codes: Array, labels: list[Any] | None, n_seen: int) -> tuple[Array, Array]:
    """Return each group's turn, and the number of rows seen once it is read.

    A group is read at the first row after which no group is left unfinished. Groups that share that
    row are shuffled: in the order of their first or last rows, the large ones would come together.
    """
    positions, last = np.arange(len(codes)), np.zeros(codes.max() + 1, np.int64)
    np.maximum.at(last, codes, positions)
    breaks = np.flatnonzero(np.maximum.accumulate(last[codes]) == positions)
    ends = breaks[np.searchsorted(breaks, last)]
    if labels is None:  # A monitor that was saved in format 2.
        keys = scramble(last + n_seen)
    else:
        keys = _shuffle_keys(labels, np.bincount(codes), ends)
    turns = np.empty_like(last)
    turns[np.lexsort((keys, ends))] = np.arange(len(last))
    return turns, ends + n_seen + 1


def _shuffle_keys(labels: list[Any], sizes: Array, ends: Array) -> Array:
    """Hash each group's label, salted with the labels and sizes of the groups read with it.

    Without the salt, ids that count up would get the same shuffle in every stream.
    """
    digests = [hashlib.blake2b(str(label).encode(), digest_size=8).digest() for label in labels]
    hashes = np.frombuffer(b"".join(digests), "<u8")
    salts = np.zeros(ends.max() + 1, np.uint64)
    np.add.at(salts, ends, scramble(hashes + sizes.astype(np.uint64)))
    return scramble(hashes + salts[ends])


def remember_labels(recent: dict[Any, None], labels: list[Any], name: str) -> dict[Any, None]:
    """Return the latest labels of "groups" or "period", in order. Refuse those that came before."""
    check_group_types(recent, labels, name)
    if repeated := [show_group(label) for label in labels if label in recent]:
        unit = name.removesuffix("s")
        raise ValueError(
            f"These {unit}s were in an earlier update: {listed(repeated, 5)}. A {unit} that is "
            f"counted twice raises false alarms. {_HOW_TO_PASS[name]}"
        )
    return dict.fromkeys([*recent, *labels][-REMEMBERED:])


def split_periods(period: Array) -> dict[Any, Array]:
    """Return each period's rows: in the order given, or by label if the periods are interleaved."""
    codes, labels = encode_groups(period, "period")
    members = Segments(codes, labels, "period").members()
    periods = list(zip(labels, members, strict=True))
    if np.count_nonzero(np.diff(codes)) < len(labels):
        periods.sort(key=lambda each: each[1][0])
    return dict(periods)


_LOG_LEVEL = np.log(1e-9)

_FEWEST_SORTED = 13  # Fewer rows are sorted by chance more often than that.


def shuffle_keys_if_sorted(rows: Rows, decision: Decision, codes: Array | None) -> Array | None:
    """Return a pseudo-random key for each unit of a sorted batch, and None for any other batch."""
    units: Array | slice = slice(None)
    if codes is not None:
        units = np.unique(codes, return_index=True)[1]  # Each group's first row stands for it.
    columns = _columns(rows, decision) if len(rows) >= _FEWEST_SORTED else ()
    if not any(_is_sorted(column[units]) for column in columns):
        return None
    hashes = hash_live_rows(rows, decision)[units]
    positions = np.arange(len(hashes), dtype=np.uint64)
    return scramble(positions + scramble(hashes + positions).sum())


def _columns(rows: Rows, decision: Decision) -> Iterator[Array]:
    """Yield what a table of live rows might have been sorted by."""
    if rows.task.has_lists:
        yield from as_table(rows.outputs).T
        yield rows.truth.sum(axis=1)
        return
    if rows.is_labelled and rows.truth.ndim == 1:
        yield rows.truth
    if decision.values.ndim == 1:
        yield decision.values
    if decision.answered is not None:
        yield decision.answered
    if rows.outputs.ndim == 1:
        yield rows.outputs
    elif rows.outputs.ndim == 2 and rows.outputs.size:
        yield rows.outputs[:, -1]
        yield rows.outputs.max(axis=1)


def _is_sorted(values: Array) -> bool:
    """Tell whether the values rise, fall or fill one stretch each, beyond what chance explains."""
    starts = np.flatnonzero(np.append(True, values[1:] != values[:-1]))
    heads = values[starts]
    rises = heads[1:] > heads[:-1]
    if rises.all() or not rises.any():
        log_orders = np.log(2)
    elif 2 * len(heads) <= len(values) and len(np.unique(heads)) == len(heads):
        log_orders = gammaln(len(heads) + 1)
    else:
        return False
    sizes = np.diff(starts, append=len(values))
    return bool(log_orders + gammaln(sizes + 1).sum() - gammaln(len(values) + 1) < _LOG_LEVEL)
