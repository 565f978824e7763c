"""The certificate in plain words."""

from ltt_sklearn._certification._certify import Certificate
from ltt_sklearn._certification._diagnosis import (
    FRESH_ROWS,
    describe_evidence,
    diagnose,
    format_setting,
)
from ltt_sklearn._certification._objective import Objective
from ltt_sklearn._core._constraint import Constraint, common_direction
from ltt_sklearn._model._task import Task
from ltt_sklearn._utils._typing import Setting
from ltt_sklearn.rules import DecisionRule

_MOST_LISTED = 20
_TRY_DECLINING = (
    "This rule answers every row. One that declines the unsure rows may meet the target: "
    "rule=ConfidenceAbstention() or rule=AbstentionBand()."
)
_ANSWERS_ALL = (
    "With abstain_label=None, predict answers every row, and the guarantee covers only those that "
    "answered(X) marks."
)
_GRID_ORIGINS = {
    "user": "from your grid",
    "fixed": "from a fixed grid",
    "reserved": "made from rows that were not tested",
    "observed": "at the observed scores",
}


def summarize(
    certificate: Certificate,
    task: Task,
    rule: DecisionRule,
    setting: Setting,
    objective: Objective,
    remarks: list[str],
) -> str:
    """Return what is guaranteed and on what evidence, or why nothing is."""
    problem, best = certificate.problem, certificate.best
    action = rule._describe(task, setting) if rule._design is not None else None
    rule_text = f"{type(rule).__name__}({format_setting(setting, exact=True)})"
    rule_text += f": {action}" * bool(action)
    positive = []
    if task.positive is not None and (rule._design is None or rule._design.kind == "label"):
        positive = [f"Positive class: {task.classes.tolist()[task.positive]!r}."]
    if best is None:
        wanted = "; ".join(constraint._statement() for constraint in problem.constraints[:3])
        lines = [
            f"Nothing was certified at delta={certificate.delta:g}, so there is no guarantee "
            f"that {wanted}{' and so on' * (len(problem.constraints) > 3)}.",
            *diagnose(certificate),
            *[_TRY_DECLINING] * _may_gain_by_declining(rule, problem.constraints),
            FRESH_ROWS,
            f"Predictions fall back on the setting that is safest for the first risk, {rule_text}.",
            *positive,
            _method(certificate),
        ]
    else:
        value = certificate.objective[best]
        may_decline = rule._design is None or rule._design.declines
        is_cost = objective.is_cost
        lines = [
            *_guarantee(certificate, best),
            *remarks,
            f"Rule: {rule_text}.",
            *[_ANSWERS_ALL] * (may_decline and task.abstain_label is None),
            *positive,
            f"Chosen for the {'lowest' if is_cost else 'highest'} {objective.name} "
            f"({-value if is_cost else value:.4g} on the calibration rows) among "
            f"{_settings(certificate.verdict.certified.sum())} certified.",
            _method(certificate),
            "Assumes: the calibration rows are independent, drawn like the future rows, and did "
            "not shape the model or these settings.",
        ]
    return "\n".join(lines)


def _may_gain_by_declining(rule: DecisionRule, constraints: list[Constraint]) -> bool:
    """Tell whether a rule that labels every row has no setting that is safe for all the risks."""
    return (
        rule._design is not None
        and rule._design.kind == "label"
        and not rule._design.declines
        and not common_direction(constraints)
        and all(constraint.structure != "monotone" for constraint in constraints)
    )


def _settings(count: int) -> str:
    return f"{count:,} setting{'s' * int(count != 1)}"


def _guarantee(certificate: Certificate, best: int) -> list[str]:
    constraints = certificate.problem.constraints
    confidence = f"{100 * (1 - certificate.delta):.10g}%"
    if any(test.asymptotic for test in certificate.problem.tests):
        promise = f"Certified (asymptotic only). With probability approaching {confidence}"
    else:
        promise = f"Certified (finite-sample). With probability at least {confidence}"
    lines = [f"{promise} over the calibration rows (delta={certificate.delta:g}):"]
    for k, constraint in enumerate(constraints[:_MOST_LISTED]):
        lines.append(
            f"  - {constraint._statement()} (observed {describe_evidence(certificate, k, best)}; "
            f"p = {certificate.verdict.p_values[k, best]:.2g})"
        )
    if len(constraints) > _MOST_LISTED:
        lines.append(f"  - and {len(constraints) - _MOST_LISTED} more, listed in results_")
    if any(constraint.group is not None for constraint in constraints):
        lines.append("A group that the calibration rows do not include is not covered.")
    return lines


def _method(certificate: Certificate) -> str:
    problem = certificate.problem
    tests = " and ".join(dict.fromkeys(type(test).__name__ for test in problem.tests))
    parts = getattr(certificate.procedure, "procedures", ())
    inner = f"({', '.join(type(part).__name__ for part in parts)})" if parts else ""
    tested, given = certificate.verdict.n_rows, problem._n_rows
    return (
        f"Method: {tests} p-values and {type(certificate.procedure).__name__}{inner}, on "
        f"{f'{tested:,} of ' * (tested < given)}{given:,} calibration rows and "
        f"{_settings(len(problem.grid))} {_GRID_ORIGINS[problem.grid.origin]}."
    )
