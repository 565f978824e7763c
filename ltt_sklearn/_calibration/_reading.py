"""From the user's model, X and y to labelled rows: the task, the rule and the model's one pass."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ltt_sklearn._calibration._job import default_risk, default_rule
from ltt_sklearn._calibration._sample import PendingRows
from ltt_sklearn._core._grid import Grid
from ltt_sklearn._core._outcome import Rows
from ltt_sklearn._inputs._labels import distinct_labels, infer_classes
from ltt_sklearn._inputs._outputs import is_regression_model, model_classes, model_scores
from ltt_sklearn._inputs._reader import run_in_batches
from ltt_sklearn._inputs._task import Task, classification_task
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._containers import column_names
from ltt_sklearn._utils._parallel import BATCH_CELLS, Workers
from ltt_sklearn._utils._validation import declared
from ltt_sklearn.risks import RiskFunction
from ltt_sklearn.rules import DecisionRule, RuleTags, UncertaintyAbstention
from ltt_sklearn.rules._base import BoundRule


@dataclass(frozen=True, eq=False)
class Request:
    """The settings that decide how rows are read. None stands for a default."""

    model: Any
    method: str
    risks: list[RiskFunction] | None
    rule: DecisionRule | None
    grid: Grid | None
    pos_label: Any
    abstain_label: Any
    workers: Workers
    classes: Array | None = None  # All the labels, where y may lack some.


def read_rows_for(
    request: Request, X: Any, y: Any, data: dict[str, Any]
) -> tuple[Rows | PendingRows, list[RiskFunction], BoundRule]:
    """Run the model once; return the rows, with the risks and the rule that apply to them."""
    model, method, workers = request.model, request.method, request.workers
    outputs = None
    if y.ndim == 2:
        task = _plain_task(request, "multilabel", np.arange(y.shape[1]))
    elif _says_regression(request):
        task = _plain_task(request, "regression", np.empty(0))
    else:
        run = declared(request.rule).outputs if request.rule else model_scores
        outputs = run_in_batches(run, model, method, X, workers)
        task = _task_from_outputs(request, X, y, outputs)
    risks = request.risks or [default_risk(task)]
    rule = BoundRule(request.rule or default_rule(task, risks), task)
    if task.kind == "multilabel" and rule.tags.cuts and rule.tags.outputs is model_scores:
        is_large = method == "precomputed" and math.prod(y.shape) > BATCH_CELLS
        if is_large or workers.batch_size is not None:
            return PendingRows(task, model, X, y, data), risks, rule
    if outputs is None or (request.rule is None and isinstance(rule.rule, UncertaintyAbstention)):
        outputs = run_in_batches(rule.tags.outputs, model, method, X, workers)
    task.check_outputs(outputs, rule.takes_extra_columns)
    if rule.tags.check is not None:
        rule.tags.check(task, outputs)
    return Rows(task, outputs, task.encode(y), data), risks, rule


def _plain_task(request: Request, kind: str, classes: Array) -> Task:
    if request.pos_label is not None:
        raise ValueError(f"pos_label has no meaning in a {kind} task; leave it None.")
    return Task(kind, request.method, classes, None, request.abstain_label)


def _risks_serve(request: Request, *kinds: str) -> bool:
    return all(set(kinds) & set(declared(risk).kinds) for risk in request.risks or [])


def _says_regression(request: Request) -> bool:
    """Tell whether the model, the risks or the rule settle that y is a number to predict."""
    tasks = (declared(request.rule) if request.rule else RuleTags()).tasks
    if model_classes(request.model) is not None or "regression" not in tasks:
        return False
    return (
        tasks == ("regression",)
        or not _risks_serve(request, "label", "set")
        or (is_regression_model(request.model) and _risks_serve(request, "value", "interval"))
    )


def _task_from_outputs(request: Request, X: Any, y: Array, outputs: Array) -> Task:
    classes, pos_label = model_classes(request.model), request.pos_label
    if classes is None:
        tags = declared(request.rule) if request.rule else RuleTags()
        if tags.has_stages:  # The first model's columns stand for all.
            first = outputs[:, : outputs.shape[1] // len(tags.costs)]
            outputs = first[:, 0] if first.shape[1] == 1 else first
        width = 2 if outputs.ndim == 1 else outputs.shape[1]
        seen = distinct_labels(y if request.classes is None else request.classes)
        is_opaque = request.rule is not None and tags.kind is None and not tags.has_stages
        is_continuous = y.dtype.kind == "f" and bool((seen % 1).any())
        is_count = y.dtype.kind in "iuf" and width == 2 < len(seen) and not is_opaque
        if (is_continuous or is_count) and _risks_serve(request, "value", "interval"):
            return _plain_task(request, "regression", np.empty(0))
        if is_continuous:
            raise ValueError(
                f"Unknown label type: y is continuous, and {request.risks} is about classes. On "
                "a regressor use Coverage, ErrorAbove, MeanAbsoluteError or MeanSquaredError."
            )
        if is_opaque and width != len(seen):
            width = _classes_of_rule(request, outputs, len(seen))
        header = column_names(X) if request.method == "precomputed" else []
        header = header[: len(header) // (len(tags.costs) or 1)]
        is_one = pos_label is None and seen.tolist() == [1] and _counts_positives(request)
        classes = infer_classes(seen, outputs, width, header, 1 if is_one else pos_label)
    return classification_task(classes, request.method, pos_label, request.abstain_label)


def _counts_positives(request: Request) -> bool:
    """Tell whether the risks count positive rows alone, so that a lone class must be that one."""
    shapes = [declared(risk).kinds.get("label") for risk in request.risks or []]
    return bool(shapes) and all(s and s.errors_in == s.correct_in == "positive" for s in shapes)


def _classes_of_rule(request: Request, outputs: Array, n_seen: int) -> int:
    """Count the classes where the columns are the rule's business and need not match them."""
    assert request.rule is not None and request.grid is not None
    result = request.rule.decide(outputs.copy(), **request.grid[0])
    shape = np.shape(result[0] if isinstance(result, tuple) else result)
    return shape[1] if len(shape) == 2 else max(n_seen, 2)
