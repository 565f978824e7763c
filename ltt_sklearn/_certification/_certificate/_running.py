"""Applying a certificate's built-in rule to a model's outputs."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ltt_sklearn import rules
from ltt_sklearn._core._outcome import KINDS, Decision
from ltt_sklearn._model._outputs import clean_outputs
from ltt_sklearn._model._task import Task
from ltt_sklearn._utils._containers import check_columns
from ltt_sklearn._utils._declarations import is_built_in
from ltt_sklearn._utils._messages import warn_user
from ltt_sklearn._utils._typing import Array
from ltt_sklearn.exceptions import NotCertifiedWarning
from ltt_sklearn.rules._bound import BoundRule

if TYPE_CHECKING:
    from ltt_sklearn._certification._certificate._data import Certificate


def is_runnable(rule: BoundRule) -> bool:
    """Tell whether a certificate's plain data are enough to apply the rule."""
    labels = rule.task.classes
    are_plain = labels.dtype.kind in "biufUM" or all(isinstance(each, str) for each in labels)
    return is_built_in(rule.rule) and rule.tags.kind is not None and are_plain


def apply_certificate(
    certificate: "Certificate",
    raw: Any,
    reading: Callable[[Decision, Task, Array], Array],
    kind: str | None,
) -> Array:
    """Return one reading of the decisions, which must be of the ``kind`` if one is given."""
    c = certificate
    if not c.runnable or c.rule not in rules.__all__:
        raise ValueError(
            f"The certificate names the rule {c.rule}, and holds no code to run it. Use the fitted "
            "estimator, or apply your own rule with certificate.setting."
        )
    classes = np.array(c.classes, dtype=c.label_dtype)
    positive = None if c.pos_label is None else c.classes.index(c.pos_label)
    abstain = (
        float("nan") if c.task == "regression" and c.abstain_label == "NaN" else c.abstain_label
    )
    task = Task(c.task, c.response_method, classes, positive, abstain)
    rule = BoundRule(getattr(rules, c.rule)(), task)
    if kind not in (None, rule.tags.kind):
        raise ValueError(f"The rule {c.rule} does not give {KINDS[kind or '']}. Use predict.")
    check_columns(list(c.column_names), raw)
    if c.task == "regression" and isinstance(raw, tuple) and np.ndim(raw) == 2:
        raw = np.column_stack(raw)
    outputs = clean_outputs(raw, classes if c.outputs_are_labels else None, c.constant_columns)
    is_centre = rule.tags.kind == "interval" and kind is None and outputs.ndim == 1
    if c.n_columns is not None and not is_centre:
        task.check_outputs(
            outputs, rule.takes_extra_columns, (c.n_columns,) if c.n_columns > 1 else ()
        )
    if not c.certified:
        warn_user(c.summary(), NotCertifiedWarning)
    return reading(
        rule.decide(task.check_outputs(outputs, rule.takes_extra_columns), dict(c.setting)),
        task,
        outputs,
    )
