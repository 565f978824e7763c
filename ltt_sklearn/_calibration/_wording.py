"""The certificate of a calibrator."""

from dataclasses import replace
from typing import Any

import numpy as np

from ltt_sklearn._calibration._choice import Choice, SeparateChoice, SharedChoice
from ltt_sklearn._calibration._sampling import Design, assumptions, describe_design
from ltt_sklearn._certification._certificate._data import Certificate
from ltt_sklearn._certification._certificate._running import is_runnable
from ltt_sklearn._certification._certificate._stages import describe_stages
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
from ltt_sklearn._inputs._labels import show_group
from ltt_sklearn._inputs._reader import ModelReader
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._validation import counted, listed
from ltt_sklearn.rules._base import BoundRule

_TRY_DECLINING = (
    "This rule answers every row. One that declines the unsure rows may meet the target: "
    "rule=ConfidenceAbstention() or rule=AbstentionBand()."
)
_ANSWERS_ALL = (
    "With abstain_label=None, predict answers every row, and the guarantee covers only those that "
    "answered(X) marks."
)
_ALL_GROUPS_SEEN = (
    "each of the independent groups lies within one group of PerGroup, or else every calibration "
    "sample would test the same groups of PerGroup."
)
_SAFE_END = "the rule's safest setting meets the target on every possible row."
_MOST_LISTED = 10
_UNSEEN_GROUPS = "A group that the calibration rows do not include is not covered."


def draft_certificate(
    findings: Findings,
    choice: Choice,
    reader: ModelReader,
    rule: BoundRule,
    objective: Objective,
    design: Design,
    retry: str = FRESH_ROWS,
    **fields: Any,
) -> Certificate:
    """Write what does not depend on the chosen λ; ``fields`` add to it, or replace parts."""
    task, constraints = reader.task, findings.constraints
    passed = [row is not None for row in choice.evidence_rows(len(constraints))]
    diagnosis = findings.diagnosis + _failed_groups(choice)
    if diagnosis:
        advice = [_TRY_DECLINING] if _may_gain_by_declining(rule, constraints) else []
        diagnosis = [*diagnosis, *advice, retry]
    has_groups = isinstance(choice, SeparateChoice) or any(
        c.grouping is not None for c in constraints
    )
    promised = promise(findings.guarantee, fields["delta"], constraints, any(passed))
    if isinstance(choice, SeparateChoice) and not all(passed):
        some = f"Certified for {len(choice.settings):,} of {counted(len(choice.rows), 'group')}"
        promised = promised.replace("Certified", some, 1)
    declined = task.declined_label() if rule.tags.declines else None
    own: dict[str, Any] = {
        "certified": any(passed) and all(passed),
        "guarantee": findings.guarantee,
        "promise": promised,
        "claims": (),
        "assumptions": [
            *assumptions(design, task),
            *([_ALL_GROUPS_SEEN] if has_groups and design.is_grouped else []),
            *([_SAFE_END] if fields["delta"] is None else []),
        ],
        "diagnosis": diagnosis,
        "rule": rule.name,
        "runnable": is_runnable(rule),
        "comparison": rule.tags.comparison,
        "stages": describe_stages(rule, reader),
        "pos_label": task.pos_label if task.kind == "binary" or rule.tags.kind != "set" else None,
        "abstain_label": "NaN" if isinstance(declined, float) and np.isnan(declined) else declined,
        "method": {
            "chosen_by": "objective",
            **findings.method,
            **describe_design(design, task),
            "objective": objective.name,
            "objective_is_cost": objective.is_cost,
        },
        "versions": versions(),
    }
    return Certificate(**(describe_outputs(reader) | own | fields))


def complete_certificate(
    draft: Certificate,
    rule: BoundRule,
    choice: Choice,
    constraints: list[Constraint],
    results: dict[str, Array],
    notes: dict[str, Array | None],
) -> Certificate:
    """Add the λ in use, and the evidence in its row of the results if it is certified."""
    rows, remarks = choice.evidence_rows(len(constraints)), []
    row = choice.row if isinstance(choice, SharedChoice) else None
    if any(each is not None for each in rows):
        remarks = [text if at is None else text.format(at[row]) for text, at in notes.items()]
        if any(constraint.group is not None for constraint in constraints):
            remarks.append(_UNSEEN_GROUPS)
        if rule.may_decline and rule.task.abstain_label is None:
            remarks.append(_ANSWERS_ALL)
    described, groups = choice.setting, {}
    if isinstance(choice, SeparateChoice):
        described, groups = next(iter(choice.settings.values()), described), _groups(choice)
        if choice.left_out:
            remarks.append(
                f"Too small to test, and not covered: {_names(choice, choice.left_out)}."
            )
    return replace(
        draft,
        claims=tuple(map(claim_at, constraints, [results] * len(rows), rows)),
        notes=tuple(remarks),
        setting=choice.setting,
        decision=rule.tags.describe(rule.task, described)
        if rule.tags.describe and described
        else None,
        method=objective_at(draft.method, results, row),
        **groups,
    )


def _groups(choice: SeparateChoice) -> dict[str, Any]:
    groups = [
        {
            "group": label,
            "name": f"{choice.title} {show_group(label)}",
            "certified": label in choice.settings,
            "setting": choice.settings.get(label, choice.setting),
        }
        for label in [*choice.rows, *choice.left_out]
    ]
    return {"group_by": "y" if choice.grouping.by == "y" else choice.title, "groups": groups}


def _failed_groups(choice: Choice) -> list[str]:
    if isinstance(choice, SharedChoice):
        return []
    if not (failed := [label for label in choice.rows if label not in choice.settings]):
        return []
    why = [f"In {_names(choice, [g])}: {choice.reasons[g]}" for g in failed if choice.reasons[g]]
    fate = ", and given the safest setting" if choice.setting else ""
    return [f"Not certified{fate}: {_names(choice, failed)}.", *why]


def _names(choice: SeparateChoice, labels: list[Any]) -> str:
    return f"{choice.title} {listed(list(map(show_group, labels)), _MOST_LISTED)}"


def _may_gain_by_declining(rule: BoundRule, constraints: list[Constraint]) -> bool:
    """Tell whether a rule that labels every row has no setting that is safe for all the risks."""
    return (
        bool(constraints)
        and rule.tags.kind == "label"
        and not rule.tags.declines
        and not common_direction(constraints)
        and all(constraint.structure != "monotone" for constraint in constraints)
    )
