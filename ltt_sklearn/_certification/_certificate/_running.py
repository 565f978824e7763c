"""Applying a certificate's built-in rule to a model's outputs."""

from collections.abc import Callable, Collection
from numbers import Real
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from ltt_sklearn import rules
from ltt_sklearn._certification._certificate._json import plain
from ltt_sklearn._certification._certificate._stages import check_reached, stage_outputs
from ltt_sklearn._core._outcome import KINDS, Decision
from ltt_sklearn._inputs._labels import encode_groups
from ltt_sklearn._inputs._outputs import clean_outputs
from ltt_sklearn._inputs._task import Task
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._containers import check_columns, check_rows, column_names
from ltt_sklearn._utils._validation import is_built_in, warn_user
from ltt_sklearn.exceptions import NotCertifiedError, NotCertifiedWarning
from ltt_sklearn.risks._groups import Groups
from ltt_sklearn.rules._base import BoundRule, decide_by_class, decide_by_group

if TYPE_CHECKING:
    from ltt_sklearn._certification._certificate._data import Certificate


def is_runnable(rule: BoundRule) -> bool:
    """Tell whether a certificate's plain data are enough to apply the rule."""
    labels = rule.task.classes
    are_plain = labels.dtype.kind in "biufUM" or all(isinstance(each, str) for each in labels)
    if rule.tags.declines:
        declined = rule.task.declined_label()
        # The text "NaN" stands for the number, so it cannot also stand for itself.
        is_text = isinstance(declined, str) and declined != "NaN"
        are_plain &= declined is None or is_text or isinstance(declined, (Real, np.bool_))
    return is_built_in(rule.rule) and rule.tags.kind is not None and are_plain


def apply_certificate(
    certificate: "Certificate",
    raw: Any,
    groups: Any,
    reading: Callable[[Decision, Task, Array], Array],
    kind: str | None,
) -> Array:
    """Return one reading of the decisions, which must be of the ``kind`` if one is given."""
    c = certificate
    if not c.runnable or c.rule not in rules.__all__:
        raise ValueError(
            f"This certificate cannot run the rule {c.rule}. It runs only a calibrator's built-in "
            "rules, with labels that JSON can hold. Use the fitted estimator, or apply the rule "
            "yourself with certificate.setting."
        )
    task = _task(c)
    arguments = {"costs": [stage["cost"] for stage in c.stages]} if c.stages else {}
    rule = BoundRule(getattr(rules, c.rule)(**arguments), task)
    if kind not in (None, rule.tags.kind):
        raise ValueError(f"The rule {c.rule} does not give {KINDS[kind or '']}. Use predict.")
    outputs = _outputs(c, raw, task)
    # An interval's centre needs no spread.
    is_centre = rule.tags.kind == "interval" and kind is None and outputs.ndim == 1
    width = None if is_centre else 2 if rule.tags.kind == "value" else c.n_columns
    if rule.tags.prediction is not None and rule.tags.check is not None:
        rule.tags.check(task, outputs)  # It makes its prediction from all its columns.
    if c.task == "regression" and width == 2 and outputs.ndim == 1:
        raise ValueError(
            f"The rule {c.rule} needs each row's prediction and its spread or uncertainty, and got "
            "one column. Pass both, as two columns or as the pair from predict(X, return_std=True)."
        )
    shape = None if width is None else (width,) if width > 1 else ()
    task.check_outputs(outputs, rule.takes_extra_columns, shape)
    if (groups is None) != (c.group_by in (None, "y")):
        raise ValueError(
            f"This certificate has a setting for each {c.group_by}. Pass each row's as groups=."
            if groups is None
            else "This certificate applies one rule to every row. Leave groups=None."
        )
    if c.group_by is not None:
        decision = _decide_by_group(c, rule, outputs, groups)
    else:
        if not c.setting:
            raise NotCertifiedError(c.summary())
        if not c.certified:
            warn_user(c.summary(), NotCertifiedWarning)
        decision = rule.decide(outputs, dict(c.setting))
    if decision.stage is not None:
        check_reached(outputs, decision.stage, len(c.stages))
    return reading(decision, task, outputs)


def uncertified_groups(labels: Collection[Any]) -> str | None:
    """Warn of rows in groups that have no certified λ of their own."""
    if not labels:
        return None
    return (
        f"The groups {sorted(labels, key=str)[:10]} are not certified: they failed, or had too few "
        "calibration rows or none. Their rows get the safest setting, with no guarantee."
    )


def check_fallback(fallback: Any, uncertified: Collection[Any]) -> None:
    """Refuse to predict for groups that have neither a certified λ nor a safe one."""
    if uncertified and not fallback:
        raise NotCertifiedError(
            f"The groups {sorted(uncertified, key=str)[:10]} are not certified, and no setting is "
            "safe for every target. Pass only the rows of certified groups."
        )


def _decide_by_group(c: "Certificate", rule: BoundRule, outputs: Array, groups: Any) -> Decision:
    known = {each["group"]: dict(each["setting"]) for each in c.groups if each["certified"]}
    found = Groups(np.empty(0), list(c.classes), "")
    if groups is not None:
        check_rows(outputs, groups=groups)
        found = Groups(*encode_groups(groups, "groups"), "")
    labels = plain(found.labels)
    uncertified = [label for label in labels if label not in known]
    check_fallback(c.setting, uncertified)
    if gap := uncertified_groups(uncertified):
        warn_user(gap, NotCertifiedWarning)
    settings = [known.get(label, dict(c.setting)) for label in labels]
    if groups is None:
        return decide_by_class(rule, outputs, settings)
    return decide_by_group(rule, outputs, list(zip(found.members(), settings, strict=True)))


def _task(c: "Certificate") -> Task:
    classes = np.array(c.classes, dtype=c.label_dtype)
    positive = None
    if c.pos_label is not None:
        positive = classes.tolist().index(np.array(c.pos_label, c.label_dtype).item())
    abstain = np.nan if c.abstain_label == "NaN" else c.abstain_label
    return Task(c.task, c.response_method, classes, positive, abstain)


def _outputs(c: "Certificate", raw: Any, task: Task) -> Array:
    if names := column_names(raw):  # Dates and the like are compared as the text that was kept.
        check_columns(list(c.column_names), SimpleNamespace(columns=list(plain(names))))
    if c.stages:
        return stage_outputs(c.stages, raw, task)
    is_pair = isinstance(raw, tuple) and len(raw) == 2 and all(map(_is_vector, raw))
    if c.task == "regression" and is_pair:
        raw = np.column_stack(raw)
    return clean_outputs(raw, task.classes if c.outputs_are_labels else None, c.constant_columns)


def _is_vector(value: Any) -> bool:
    """Tell an array of one output from a row that is written as a tuple or a list."""
    return len(getattr(value, "shape", ())) == 1
