"""Applying a certificate to a model's outputs, through the same code as the estimator's predict.

Each model is replaced by a stand-in that returns the outputs given. ``certificate`` is typed Any,
because the Certificate class imports this module.
"""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from ltt_sklearn import rules
from ltt_sklearn._certificate._summary import failure_warning
from ltt_sklearn._core._outcome import KINDS, Decision
from ltt_sklearn._engine._predict import DeployedRule
from ltt_sklearn._inputs._functions import FunctionClassifier
from ltt_sklearn._inputs._lists import score_lists
from ltt_sklearn._inputs._outputs import Task, clean_outputs, join_labels, with_gaps
from ltt_sklearn._inputs._reader import Reader
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._containers import column_names, from_tensor
from ltt_sklearn._utils._parallel import Workers
from ltt_sklearn._utils._validation import declared, warn_user
from ltt_sklearn.exceptions import NotCertifiedWarning
from ltt_sklearn.risks import Coverage, PerGroup
from ltt_sklearn.rules._cascade import split_stages, without_gaps


def apply_certificate(certificate: Any, outputs: Any, segments: Any, kind: str | None) -> Array:
    """Return the predictions or, given their ``kind``, the sets or intervals."""
    if not certificate.runnable or certificate.rule not in rules.__all__:
        raise ValueError(
            f"This certificate cannot run the rule {certificate.rule}. It runs only a calibrator's "
            "built-in rules, with labels that JSON can hold. Use the fitted estimator, or apply "
            "the rule yourself with certificate.setting."
        )
    if (segments is None) != (certificate.group_by in (None, "y")):
        raise ValueError(
            "This certificate applies one rule to every row. Leave groups=None."
            if segments is not None
            else f"This certificate has a setting for each {certificate.group_by}. Pass each "
            "row's as groups=."
        )
    deployed, X = deploy(certificate, outputs, needs_spread=kind is not None)
    if kind not in (None, deployed.kind):
        raise ValueError(
            f"The rule {certificate.rule} does not give {KINDS[kind or '']}. Use predict."
        )
    inputs = deployed.reader.read(X, params={"segment": segments})
    result = deployed.read(inputs, Decision.shown if kind else Decision.prediction, Workers())
    if deployed.segment_by is None and not certificate.certified:
        warn_user(failure_warning(certificate), NotCertifiedWarning)
    if message := deployed.uncertified_segments(inputs):
        warn_user(message, NotCertifiedWarning)
    return result


def deploy(
    certificate: Any, outputs: Any, by: Any = "segment", needs_spread: bool = True
) -> tuple[DeployedRule, Any]:
    """Return the certificate's rule, and the outputs in the form that it takes as X.

    Without outputs, the rule serves only to read decisions that were made earlier. ``by`` names
    the metadata that will hold the rows' segments.
    """
    task = _task(certificate)
    rule = getattr(rules, certificate.rule)()
    model, shape = "precomputed", None
    if certificate.stages:
        rule.costs = [stage["cost"] for stage in certificate.stages]
    if outputs is None:
        pass
    elif task.kind == "regression":
        outputs = _regression_outputs(certificate, rule, outputs, needs_spread)
    elif task.method != "precomputed" and certificate.stages:
        outputs = _by_stage(outputs, len(certificate.stages))
        models = [_stand_in(each, task, outputs[k], k) for k, each in enumerate(certificate.stages)]
        model, rule.models = models[0], models[1:]
    else:
        if certificate.n_columns is not None:
            shape = (certificate.n_columns,) if certificate.n_columns > 1 else ()
        if task.method != "precomputed":
            if not task.has_lists:
                outputs = join_labels(from_tensor(outputs), certificate.constant_columns)
            model = _stand_in(vars(certificate), task, outputs)
    segment_by = None
    if certificate.group_by is not None:
        by = "y" if certificate.group_by == "y" else by
        segment_by = PerGroup(Coverage(), by, separate=True)  # Only `by` is read.
    settings = {g["group"]: dict(g["setting"]) for g in certificate.groups if g["certified"]}
    names = column_names(outputs) if certificate.column_names else []  # They have been checked.
    reader = Reader(model, task, names, [], shape)
    setting = dict(certificate.setting)
    return DeployedRule(reader, rule, declared(rule).kind, setting, segment_by, settings), outputs


def _task(certificate: Any) -> Task:
    classes = np.array(certificate.classes, dtype=certificate.label_dtype)
    positive = None
    if certificate.pos_label is not None:
        positive = classes.tolist().index(np.array(certificate.pos_label, classes.dtype).item())
    abstain = np.nan if certificate.abstain_label == "NaN" else certificate.abstain_label
    method = "precomputed" if certificate.task == "regression" else certificate.response_method
    return Task(certificate.task, method, classes, positive, abstain)


def _regression_outputs(certificate: Any, rule: Any, raw: Any, needs_spread: bool) -> Array:
    is_pair = isinstance(raw, tuple) and len(raw) == 2 and all(getattr(a, "ndim", 0) for a in raw)
    outputs = clean_outputs(np.column_stack(raw) if is_pair else raw)
    tags = declared(rule)
    n_columns = 2 if tags.kind == "value" else certificate.n_columns
    if outputs.ndim == 2 and n_columns == 1:
        raise ValueError(f"The outputs have shape {outputs.shape}, and had one column at fit.")
    # An interval's centre needs no spread.
    is_centre = tags.kind == "interval" and tags.prediction is None and not needs_spread
    if outputs.ndim == 1 and n_columns == 2 and not is_centre:
        if tags.prediction is not None:
            tags.check(None, outputs)
        raise ValueError(
            f"The rule {certificate.rule} needs each row's prediction and its spread or "
            "uncertainty, and got one column. Pass both, as two columns or as the pair from "
            "predict(X, return_std=True)."
        )
    return outputs


def _by_stage(outputs: Any, n_stages: int) -> dict[int, Any]:
    """Return each model's outputs, from a list of them or from one table."""
    is_listed = isinstance(outputs, (list, tuple)) and len(outputs) == n_stages
    if is_listed and all(getattr(each, "shape", ()) for each in outputs):
        return dict(enumerate(outputs))
    return dict(enumerate(split_stages(outputs, n_stages).transpose(1, 0, 2)))


def _stand_in(model: Mapping[str, Any], task: Task, outputs: Any, stage: int | None = None) -> Any:
    """Return a model that reads its outputs from X, as the described ``model`` gave them."""
    func = (lambda X: X) if stage is None else (lambda X: without_gaps(X[stage], stage))
    classes: Any = model["classes"]
    if task.has_lists:
        classes = None
        outputs = score_lists(outputs).values[:, None]
    if classes is not None:
        classes = np.array(classes, task.classes.dtype)
    is_multilabel = task.kind == "multilabel"
    output = model.get("function_output")
    if output is None:
        methods = {model["response_method"]: func}
        return SimpleNamespace(classes_=None if is_multilabel else classes, **methods)
    if output == "logits" and _are_probabilities(outputs, is_multilabel):
        output = "probabilities"  # Those of predict_proba.
    return FunctionClassifier(func, classes=classes, output=output, multilabel=is_multilabel)


def _are_probabilities(outputs: Any, is_multilabel: bool) -> bool:
    """Tell a FunctionClassifier's probabilities from its logits."""
    values = with_gaps(getattr(outputs, "logits", outputs))
    values = values[~np.isnan(values.reshape(len(values), -1)).any(axis=1)]
    if values.ndim != 2 or not ((values >= 0) & (values <= 1)).all():
        return False
    if is_multilabel and values.size >= 30:
        raise ValueError(
            "This certificate applies a sigmoid to logits, and these outputs all lie in [0, 1]. "
            "Pass what the model's function returns, and not its predict_proba."
        )
    return not is_multilabel and np.allclose(values.sum(axis=1), 1, atol=1e-6)
