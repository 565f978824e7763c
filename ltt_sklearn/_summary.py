"""The certificate in plain words."""

from ltt_sklearn._certify import Certificate
from ltt_sklearn._diagnosis import describe_evidence, diagnose, format_setting
from ltt_sklearn._objective import Objective
from ltt_sklearn._task import Task
from ltt_sklearn._typing import Setting
from ltt_sklearn.rules import DecisionRule

_MOST_LISTED = 20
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
    rule_text = f"{type(rule).__name__}({format_setting(setting)})" + f": {action}" * bool(action)
    positive = []
    if task.positive is not None and (rule._design is None or rule._design.kind == "label"):
        positive = [f"Positive class: {task.classes.tolist()[task.positive]!r}."]
    if best is None:
        wanted = "; ".join(constraint._statement() for constraint in problem.constraints[:3])
        lines = [
            f"Nothing was certified at delta={certificate.delta:g}, so there is no guarantee "
            f"that {wanted}{' and so on' * (len(problem.constraints) > 3)}.",
            *diagnose(certificate),
            f"Predictions fall back on the setting that is safest for the first risk, {rule_text}.",
            *positive,
            _method(certificate),
        ]
    else:
        value = certificate.objective[best]
        is_cost = objective.slope < 0 and objective.offset <= 0
        lines = [
            *_guarantee(certificate, best),
            *remarks,
            f"Rule: {rule_text}.",
            *positive,
            f"Chosen for the {'lowest' if is_cost else 'highest'} {objective.name} "
            f"({-value if is_cost else value:.4g} on the calibration rows) among "
            f"{_settings(certificate.verdict.certified.sum())} certified.",
            _method(certificate),
            "Assumes: the calibration rows are independent, drawn like the future rows, and did "
            "not shape the model or these settings.",
        ]
    return "\n".join(lines)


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
