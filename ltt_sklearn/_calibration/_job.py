"""What a calibrator was asked to do, with the defaults that follow from the task."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ltt_sklearn._calibration._grids import user_grid
from ltt_sklearn._certification._certify import Tested
from ltt_sklearn._certification._objective import Objective, make_objective
from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._core._grid import Grid
from ltt_sklearn._inputs._task import Task
from ltt_sklearn._utils._parallel import Workers
from ltt_sklearn._utils._validation import declared
from ltt_sklearn.risks import (
    Accuracy,
    Coverage,
    FalseDiscoveryRate,
    Precision,
    RiskFunction,
    RiskStructure,
)
from ltt_sklearn.risks._constraints import state_risks, ungrouped
from ltt_sklearn.rules import (
    AbstentionBand,
    ConfidenceAbstention,
    DecisionRule,
    LabelSet,
    PredictionInterval,
    PredictionSet,
    Threshold,
    UncertaintyAbstention,
)
from ltt_sklearn.rules._base import BoundRule


@dataclass(frozen=True, eq=False)
class Job:
    """The settings of a fit. None stands for a default that depends on the sample's size."""

    risks: list[RiskFunction]
    rule: BoundRule
    kind: str  # Of decision.
    objectives: list[Objective]  # Several, if the one that opposes the risk is still to be found.
    grid: Grid | None
    p_value: Any
    procedure: Any
    workers: Workers
    has_own_objective: bool = False
    explain: Callable[[Tested], list[str]] | None = None  # Why nothing passed; None diagnoses.

    def stated(self) -> list[Constraint]:
        """Return one constraint for each risk, before any groups or weights."""
        rule = self.rule
        return state_risks(self.risks, self.kind, rule.tags.growth, rule.name, rule.task)


def make_job(
    settings: Mapping[str, Any],
    risks: list[RiskFunction],
    rule: BoundRule,
    rows: Any,
    workers: Workers,
) -> Job:
    """Work out what to test, from the calibrator's settings."""
    grid, objective = user_grid(settings["lambda_grid"], rule.rule), settings["objective"]
    kind = rule.tags.kind or rule.decide(rows.load().outputs, (grid or [{}])[0]).kind
    if rule.tags.declines:
        rule.task.declined_label()  # Fail now, and not in production, if there is none.
    # Name a risk that the rule cannot serve, before its objective is found not to fit.
    state_risks(risks, kind, rule.tags.growth, rule.name)
    names = default_objectives(risks, rule, kind) if objective is None else [objective]
    objectives = [make_objective(name, kind, rule.task) for name in names]
    method = settings["p_value"], settings["procedure"]
    return Job(risks, rule, kind, objectives, grid, *method, workers, objective is not None)


def default_risk(task: Task) -> RiskFunction:
    """Return the usual guarantee for the task."""
    if task.kind == "regression":
        return Coverage(0.9)
    if task.kind == "multilabel":
        return FalseDiscoveryRate(0.1)
    return Accuracy(0.9) if task.positive is None else Precision(0.9)


def default_rule(task: Task, risks: list[RiskFunction]) -> DecisionRule:
    """Return the one rule that the task and the risks call for."""
    if task.kind == "multilabel":
        return LabelSet()
    point, wide = ("value", "interval") if task.kind == "regression" else ("label", "set")
    served = [declared(risk).kinds for risk in risks]
    if any(point not in kinds and wide in kinds for kinds in served):
        return PredictionInterval() if task.kind == "regression" else PredictionSet()
    shapes = [kinds[point] for kinds in served if point in kinds]
    parts = {shape.part for shape in shapes}
    if task.kind == "regression":
        if "answered" in parts:
            return UncertaintyAbstention()
    elif task.kind == "binary" and any(s.part == "answered" and s.safer > 0 for s in shapes):
        return AbstentionBand() if parts & {"selected", "rejected"} else ConfidenceAbstention()
    elif task.kind == "multiclass" and "answered" in parts:
        return ConfidenceAbstention()
    elif task.positive is not None or parts != {None}:
        return Threshold()
    other = ", or pos_label for one class against the rest" if task.kind == "multiclass" else ""
    raise ValueError(
        f"No rule follows from {risks} on a {task.kind} task. Pass one from ltt_sklearn.rules"
        f"{other}."
    )


def default_objectives(risks: list[RiskFunction], rule: BoundRule, kind: str) -> tuple[Any, ...]:
    """Return the objective's name, or several if the one that opposes the risk is to be found."""
    if rule.tags.objective is not None:
        return (rule.tags.objective,)
    shapes = [declared(risk).kinds.get(kind, RiskStructure()) for risk in risks]
    about_answers = any(shape.part == "answered" for shape in shapes)
    if kind in ("label", "value") and (rule.tags.declines if rule.tags.kind else about_answers):
        if all(shape.part == "answered" and shape.safer > 0 for shape in shapes):
            return ("accuracy" if kind == "label" else "error",)  # Only abstention is limited.
        return ("answered",)
    for risk, shape in zip(risks, shapes, strict=True):
        if shape.objective is not None:
            return (ungrouped(risk) if shape.objective == "risk" else shape.objective,)
    if kind == "label" and rule.task.positive is not None:
        return ("recall", "specificity", "answered")
    return {"set": ("set_size", "recall"), "interval": ("width",)}.get(kind, ("answered",))
