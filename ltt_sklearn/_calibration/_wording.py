"""The certificate of a calibrator."""

from dataclasses import replace
from typing import Any

import numpy as np

from ltt_sklearn._calibration._sampling import Design, assumptions, describe_design
from ltt_sklearn._certification._certificate._data import Certificate
from ltt_sklearn._certification._certificate._running import is_runnable
from ltt_sklearn._certification._diagnosis import FRESH_ROWS
from ltt_sklearn._certification._issuing import (
    Findings,
    claim_at,
    describe_outputs,
    objective_at,
    promise,
    versions,
)
from ltt_sklearn._certification._objective import Objective
from ltt_sklearn._core._constraint import Constraint, common_direction
from ltt_sklearn._model._reader import ModelReader
from ltt_sklearn._utils._typing import Array, Setting
from ltt_sklearn.rules._bound import BoundRule

_TRY_DECLINING = (
    "This rule answers every row. One that declines the unsure rows may meet the target: "
    "rule=ConfidenceAbstention() or rule=AbstentionBand()."
)
_ANSWERS_ALL = (
    "With abstain_label=None, predict answers every row, and the guarantee covers only those that "
    "answered(X) marks."
)
_ALL_GROUPS_SEEN = (
    "each of the independent groups lies within one group of PerGroup, or else the calibration "
    "rows are sure to include every group of PerGroup."
)
_UNSEEN_GROUPS = "A group that the calibration rows do not include is not covered."


def draft_certificate(
    findings: Findings,
    reader: ModelReader,
    rule: BoundRule,
    objective: Objective,
    design: Design,
    **fields: Any,
) -> Certificate:
    """Write what does not depend on the chosen λ; ``fields`` add to it, or replace parts."""
    task, constraints, is_certified = reader.task, findings.constraints, findings.best is not None
    diagnosis = findings.diagnosis
    if diagnosis:
        advice = [_TRY_DECLINING] if _may_gain_by_declining(rule, constraints) else []
        diagnosis = [*diagnosis, *advice, FRESH_ROWS]
    spans = design.is_grouped and any(each.grouping is not None for each in constraints)
    declined = task.declined_label() if rule.tags.declines else None
    own: dict[str, Any] = {
        "certified": is_certified,
        "guarantee": findings.guarantee,
        "promise": promise(findings.guarantee, fields["delta"], constraints, is_certified),
        "claims": (),
        "assumptions": assumptions(design, task) + ([_ALL_GROUPS_SEEN] if spans else []),
        "diagnosis": diagnosis,
        "rule": rule.name,
        "runnable": is_runnable(rule),
        "comparison": rule.tags.comparison,
        "pos_label": task.pos_label if task.kind == "binary" or rule.tags.kind != "set" else None,
        "abstain_label": "NaN" if isinstance(declined, float) and np.isnan(declined) else declined,
        "method": {
            **findings.method,
            **describe_design(design, task),
            "objective": objective.name,
            "objective_is_cost": objective.is_cost,
            "chosen_by": "objective",
        },
        "versions": versions(),
    }
    return Certificate(**(describe_outputs(reader) | own | fields))


def complete_certificate(
    draft: Certificate,
    rule: BoundRule,
    setting: Setting,
    constraints: list[Constraint],
    results: dict[str, Array],
    notes: dict[str, Array | None],
    index: int | None,
) -> Certificate:
    """Add the λ in use, and the evidence in its row of the results if it is certified."""
    remarks = []
    if index is not None:
        remarks = [text if at is None else text.format(at[index]) for text, at in notes.items()]
        if any(constraint.group is not None for constraint in constraints):
            remarks.append(_UNSEEN_GROUPS)
        if rule.may_decline and rule.task.abstain_label is None:
            remarks.append(_ANSWERS_ALL)
    return replace(
        draft,
        claims=tuple(claim_at(constraint, results, index) for constraint in constraints),
        notes=tuple(remarks),
        setting=setting,
        decision=rule.tags.describe(rule.task, setting) if rule.tags.describe else None,
        method=objective_at(draft.method, results, index),
    )


def _may_gain_by_declining(rule: BoundRule, constraints: list[Constraint]) -> bool:
    """Tell whether a rule that labels every row has no setting that is safe for all the risks."""
    return (
        rule.tags.kind == "label"
        and not rule.tags.declines
        and not common_direction(constraints)
        and all(constraint.structure != "monotone" for constraint in constraints)
    )
