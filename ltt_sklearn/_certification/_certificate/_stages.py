"""A cascade's models as plain data, and reading their outputs from that."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ltt_sklearn._inputs._outputs import (
    class_scores,
    clean_outputs,
    join_precomputed,
    model_classes,
    resolve_method,
    split_stages,
    with_gaps,
)
from ltt_sklearn._inputs._reader import ModelReader
from ltt_sklearn._inputs._task import Task
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._containers import as_array, check_rows, from_tensor, missing
from ltt_sklearn.rules._base import BoundRule
from ltt_sklearn.rules._cascade import Cascade, later_models


def describe_stages(rule: BoundRule, reader: ModelReader) -> list[dict[str, Any]]:
    """Return each model's cost and, for the built-in cascade, how its outputs are read."""
    stages: list[dict[str, Any]] = [{"cost": float(cost)} for cost in rule.tags.costs]
    if isinstance(rule.rule, Cascade):
        models = [reader.model, *later_models(rule.rule)]
        for k, stage in enumerate(stages):
            model = models[k] if k < len(models) else "precomputed"
            stage["response_method"] = resolve_method(model, "auto") if k else reader.task.method
            stage["classes"] = model_classes(model)
    return stages


def stage_outputs(stages: Sequence[Mapping[str, Any]], raw: Any, task: Task) -> Array:
    """Return the models' outputs side by side, from a list of them or from one table."""
    is_listed = isinstance(raw, (list, tuple)) and all(getattr(each, "shape", ()) for each in raw)
    if task.method == "precomputed":
        scores = split_stages(join_precomputed("precomputed", raw), len(stages))
    else:
        if not (is_listed and len(raw) == len(stages)):
            raw = split_stages(raw, len(stages)).transpose(1, 0, 2)
        tables = [_table(stage, each, task) for stage, each in zip(stages, raw, strict=True)]
        check_rows(tables[0], **{f"model {k}": table for k, table in enumerate(tables)})
        scores = np.stack(tables, axis=1)
    return scores.reshape(len(scores), -1)


def _table(stage: Mapping[str, Any], raw: Any, task: Task) -> Array:
    outputs, method = as_array(from_tensor(raw)), stage["response_method"]
    outputs = outputs[:, 0] if outputs.shape[1:] == (1,) else outputs
    own = None if stage["classes"] is None else np.array(stage["classes"], task.classes.dtype)
    if method == "predict" and own is not None and outputs.ndim == 1:
        is_given, labels = ~missing(outputs), outputs
        outputs = np.full((len(labels), len(own)), np.nan)
        if is_given.any():
            outputs[is_given] = clean_outputs(labels[is_given], own)
    return class_scores(with_gaps(outputs), method, own, task.classes)


def check_reached(outputs: Array, stage: Array, n_stages: int) -> None:
    """Refuse a gap in the outputs of a model that a row reaches."""
    is_gap = np.isnan(outputs.reshape(len(outputs), n_stages, -1)).any(axis=2)
    if n_rows := np.count_nonzero((is_gap & (np.arange(n_stages) <= stage[:, None])).any(axis=1)):
        raise ValueError(
            f"In {n_rows} of {len(outputs)} rows, the outputs of a model that the row reaches are "
            "NaN. Only those of a model that a row does not reach may be."
        )
