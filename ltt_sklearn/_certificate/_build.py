"""Building a certificate from a Result."""

import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np
import scipy
import sklearn

from ltt_sklearn._certificate._certificate import Certificate, Claim, plain
from ltt_sklearn._certificate._wording import (
    word_assumptions,
    word_candidates,
    word_diagnosis,
    word_notes,
    word_promise,
    word_table_assumptions,
)
from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._core._design import Design
from ltt_sklearn._engine._objective import make_objective
from ltt_sklearn._engine._predict import DeployedRule
from ltt_sklearn._engine._result import Part, Result
from ltt_sklearn._inputs._functions import FunctionClassifier
from ltt_sklearn._inputs._labels import show_group
from ltt_sklearn._inputs._outputs import constant_columns, last_step, model_classes, resolve_method
from ltt_sklearn._inputs._reader import Reader
from ltt_sklearn._saving import PlainState
from ltt_sklearn._utils import VERSION
from ltt_sklearn._utils._validation import is_built_in
from ltt_sklearn.risks import PerGroup, RiskFunction
from ltt_sklearn.risks._constraints import notes_of, runs_user_code, ungrouped
from ltt_sklearn.risks._groups import is_by_class, segment_needs, segment_targets
from ltt_sklearn.rules import Cascade
from ltt_sklearn.rules._base import BoundRule
from ltt_sklearn.rules._cascade import later_models


def versions() -> dict[str, str]:
    """Return the versions of the code that tests."""
    found = {"scikit-learn": sklearn, "numpy": np, "scipy": scipy}
    libraries = {name: module.__version__ for name, module in found.items()}
    return {"ltt_sklearn": VERSION, **libraries, "python": platform.python_version()}


@dataclass(frozen=True, eq=False)
class Provenance(PlainState, saved_as="provenance"):
    """What a certificate says about a fit, beside its Result."""

    delta: float | None
    design: Design = field(default_factory=Design)
    method: Mapping[str, Any] = field(default_factory=dict)  # Adds to the result's.
    cautions: Sequence[str] = ()
    data_sha256: str | None = None
    versions: Mapping[str, str] = field(default_factory=versions)
    saved_summary: str | None = None  # Of an estimator that was saved in format 1.

    def fields(self) -> dict[str, Any]:
        """Return the fields that a certificate takes as they are."""
        names = ("delta", "cautions", "data_sha256", "versions", "saved_summary")
        return {name: getattr(self, name) for name in names}


def build_certificate(
    result: Result,
    deployed: DeployedRule,
    risks: list[RiskFunction],
    segments: list[list[Any] | None],
    provenance: Provenance,
) -> Certificate:
    """Return the certificate of a calibrator."""
    rule, reader = deployed.bound, deployed.reader
    task, design = reader.task, provenance.design
    objective = make_objective(result.objective, deployed.kind, task)
    method = {
        "objective": objective.name,
        "objective_is_cost": objective.is_cost,
        **result.method,
        **design.describe(task),
        **provenance.method,
    }
    described = next(iter(deployed.segment_settings.values()), deployed.setting)
    has_only = any(isinstance(risk, PerGroup) and risk.only is not None for risk in risks)
    declined = task.declined_label() if rule.tags.declines else None
    fields = {
        **describe_outputs(reader),
        **describe_function(reader.model, task.has_lists),
        **_describe_segments(result, deployed),
        **provenance.fields(),
    }
    return Certificate(
        certified=result.is_certified,
        guarantee=result.guarantee,
        promise=word_promise(result, provenance.delta, method),
        claims=make_claims(result),
        risks=tuple(_describe_risks(risks, segments)),
        assumptions=word_assumptions(result, design, method),
        notes=word_notes(result, rule, list(notes_of(risks, deployed.kind)), method, has_only),
        diagnosis=word_diagnosis(result, rule, bool(deployed.setting), method),
        rule=rule.name,
        runnable=_is_runnable(rule),
        setting=deployed.setting,
        comparison=rule.tags.comparison,
        decision=rule.tags.describe(task, described) if rule.tags.describe and described else None,
        stages=tuple(_describe_stages(rule, reader)),
        rule_reads=rule.tags.reads,
        pos_label=task.pos_label if task.kind == "binary" or rule.tags.kind != "set" else None,
        abstain_label="NaN" if isinstance(declined, float) and np.isnan(declined) else declined,
        method=method | describe_choice(result, method["objective_is_cost"]),
        **fields,
    )


def build_table_certificate(
    part: Part,
    names: list[Any],
    method: Mapping[str, Any],
    guarantee: str = "finite-sample",
    notes: tuple[str, ...] = (),
    **fields: Any,
) -> Certificate:
    """Return the certificate of a choice among named candidates, whose losses the user computed."""
    certified = [names[index] for index in np.flatnonzero(part.table["certified"])]
    chosen, setting = None, {}
    if part.chosen is not None:
        chosen = part
        setting = {"name": names[part.chosen]}
        notes = (word_candidates(certified, setting["name"], method), *notes)
    sizes = {"n_settings": len(names), "n_certified": len(certified), "grid": None}
    return Certificate(
        certified=chosen is not None,
        guarantee=guarantee,
        delta=part.delta,
        promise=word_promise(Result([part], guarantee, {}), part.delta, method),
        claims=tuple(make_claim(constraint, chosen) for constraint in part.constraints),
        assumptions=word_table_assumptions(part.constraints, "n_groups" in method),
        notes=notes,
        diagnosis=tuple(part.diagnosis),
        rule="Candidate",
        setting=setting,
        task="losses",
        response_method="precomputed",
        method={**method, **sizes, "certified_names": certified},
        **fields,
    )


def make_claims(result: Result) -> tuple[Claim, ...]:
    """State each constraint, with its evidence at the chosen λ if there is one."""
    chosen = result.chosen
    return tuple(
        make_claim(constraint, chosen.get(part.segment))
        for part in result.latest
        for constraint in part.promised()
    )


def make_claim(constraint: Constraint, part: Part | None = None) -> Claim:
    """State a constraint, with its evidence at the chosen row of a part."""
    claim = Claim(
        constraint.name,
        constraint.statement(),
        constraint.metric,
        "at least" if constraint.higher_is_better else "at most",
        plain(round(constraint.target, 15)),
        constraint.group,
    )
    if part is None:
        return claim
    found = {
        key: part.table[f"{constraint.name}_{key}"][part.chosen].item()
        for key in ("estimate", "count", "p_value", "pooled")
        if f"{constraint.name}_{key}" in part.table
    }
    observed = constraint.evidence(found["estimate"], found["count"])
    return replace(claim, certified=True, observed=observed, **plain(found))


def describe_choice(result: Result, is_cost: bool) -> dict[str, Any]:
    """Return the number of certified λ, and the objective at a shared one, as people state it."""
    part = None if result.is_separate else result.chosen.get(None)
    value = None
    if part is not None:
        value = float(part.table["objective"][part.chosen]) * (-1 if is_cost else 1)
    n_certified = sum(int(each.table["certified"].sum()) for each in result.parts)
    return {"n_certified": n_certified, "objective_value": value}


def describe_outputs(reader: Reader) -> dict[str, Any]:
    """Say which output, column and sign a rule compares, and in which labels it answers."""
    task, shape = reader.task, reader.shape
    has_columns = (
        bool(shape)
        if shape is not None
        else task.method == "predict_proba" or task.kind == "multiclass"
    )
    at_zero, at_one = task.score(np.array([0, 1])).tolist() if not has_columns else (0, 1)
    return {
        "task": task.kind,
        "response_method": task.method,
        "outputs_are_labels": task.method == "predict" and model_classes(reader.model) is not None,
        "n_columns": None if shape is None else (*shape, 1)[0],
        "column_names": reader.columns if task.method == "precomputed" else (),
        "constant_columns": constant_columns(reader.model),
        "score_column": task.positive if has_columns else None,
        "score_sign": at_one - at_zero,
        "score_offset": at_zero,
        "classes": task.classes,
        "label_dtype": str(task.classes.dtype),
    }


def describe_function(model: Any, has_lists: bool = False) -> dict[str, Any]:
    """Say what the function of a ``FunctionClassifier`` returns, and what makes scores of that."""
    model = last_step(model)[0]
    if not isinstance(model, FunctionClassifier):
        return {"function_output": None, "transform": None}
    transform = "sigmoid" if model.multilabel or has_lists else "softmax"
    return {
        "function_output": model.output,
        "transform": transform if model.output == "logits" else None,
    }


def _describe_risks(
    risks: list[RiskFunction], segments: list[list[Any] | None]
) -> list[dict[str, Any]]:
    """Return what a monitor needs to make the risks again; nothing if one runs a user's code."""
    if any(map(runs_user_code, risks)):
        return []
    found = []
    unnamed: list[Any] = []  # Segments that come from X, which a certificate does not get.
    for risk, labels in zip(risks, segments, strict=True):
        inner = ungrouped(risk)
        entry = {"name": type(inner).__name__, "params": inner.get_params(deep=False)}
        if isinstance(risk, PerGroup):
            by = risk.by
            if "X" in segment_needs(risk):
                unnamed.append(by)
                by = f"group_{unnamed.index(by) + 1}".removesuffix("_1")
            entry |= {"by": by, "segments": labels, "targets": list(segment_targets(risk).items())}
            if risk.only is not None:
                entry["only"] = labels
        found.append(entry)
    return found


def _describe_segments(result: Result, deployed: DeployedRule) -> dict[str, Any]:
    if deployed.segment_by is None:
        return {}
    labels = [*(part.segment for part in result.latest), *result.untested_segments]
    groups = [
        {
            "group": label,
            "name": f"{result.segment_title} {show_group(label)}",
            "certified": label in deployed.segment_settings,
            "setting": deployed.segment_settings.get(label, deployed.setting),
        }
        for label in labels
    ]
    group_by = "y" if is_by_class(deployed.segment_by) else result.segment_title
    return {"group_by": group_by, "groups": groups}


def _describe_stages(rule: BoundRule, reader: Reader) -> list[dict[str, Any]]:
    """Return each model's cost and, for the built-in cascade, how its outputs are read."""
    stages: list[dict[str, Any]] = [{"cost": float(cost)} for cost in rule.tags.costs]
    if isinstance(rule.rule, Cascade):
        models = [reader.model, *later_models(rule.rule)]
        for k, stage in enumerate(stages):
            model = models[k] if k < len(models) else "precomputed"
            stage["response_method"] = resolve_method(model, "auto") if k else reader.task.method
            stage["classes"] = model_classes(model)
            stage.update(describe_function(model))
    return stages


def _is_runnable(rule: BoundRule) -> bool:
    """Tell whether a certificate's plain data are enough to apply the rule."""
    labels = rule.task.classes
    are_plain = labels.dtype.kind in "biufUM" or all(isinstance(each, str) for each in labels)
    if rule.tags.declines:
        declined = rule.task.declined_label()
        # The text "NaN" stands for the number, so it cannot also stand for itself.
        is_text = isinstance(declined, str) and declined != "NaN"
        are_plain &= declined is None or is_text or isinstance(declined, (Real, np.bool_))
    return is_built_in(rule.rule) and rule.tags.kind is not None and are_plain
