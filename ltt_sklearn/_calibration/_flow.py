"""One calibration, from labelled rows to the chosen λ. ``calibrate`` reads top to bottom."""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ltt_sklearn._calibration._choice import SeparateChoice
from ltt_sklearn._calibration._evidence import Evidence, weigh
from ltt_sklearn._calibration._grids import default_grid
from ltt_sklearn._calibration._job import Job
from ltt_sklearn._calibration._measure import Quantity, join_batches, measure
from ltt_sklearn._calibration._sample import Sample
from ltt_sklearn._calibration._sampling import Sampling
from ltt_sklearn._calibration._spot_checks import spot_check
from ltt_sklearn._calibration._usefulness import Usefulness
from ltt_sklearn._certification._certify import certify
from ltt_sklearn._certification._defaults import Case, choose_p_values, choose_procedure
from ltt_sklearn._certification._issuing import Findings, report
from ltt_sklearn._certification._objective import make_objective
from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._core._grid import Grid
from ltt_sklearn._core._losses import Losses
from ltt_sklearn._saving import Saved
from ltt_sklearn._utils import Array, Setting
from ltt_sklearn._utils._validation import declared, is_built_in
from ltt_sklearn.procedures import FWERProcedure, Problem
from ltt_sklearn.risks import RiskFunction, RiskTags
from ltt_sklearn.risks._constraints import checked_losses, runs_user_code
from ltt_sklearn.risks._groups import in_groups, is_by_class


@dataclass(frozen=True, eq=False)
class Calibration(Saved):
    """What one calibration found, and the tools that it used."""

    findings: Findings
    fallback: Setting | None  # The λ for uncertified rows, if the scheme settles it.
    notes: dict[str, Array | None]  # Sentences for the summary, each with its figure at each λ.
    p_values: list[Any]  # One for each risk; None, like the procedure, without δ.
    procedure: FWERProcedure | None
    objective: Any  # In the form that a user would pass.
    separate: SeparateChoice | None = None  # If each group has its own λ.


Scheme = Callable[[Sample, Job, Any], Calibration]  # Like `calibrate`.


def calibrate(sample: Sample, job: Job, delta: float) -> Calibration:
    """Test each λ on the sample, and choose among those certified."""
    stated = job.stated()
    evidence = [
        weigh(each, declared(risk), job.kind, _sampling_for(risk, sample), sample.rows)
        for risk, each in zip(job.risks, stated, strict=True)
    ]
    risks = [each.constraint for each in evidence]
    constraints = _flatten(map(in_groups, risks, sample.groups))
    n_settings = None if job.grid is None else len(job.grid)
    p_values = choose_p_values(job.p_value, risks, len(sample), n_settings)
    case = Case(constraints, [p_values[each.risk_index] for each in constraints], n_settings)
    procedure = choose_procedure(job.procedure, case)
    grid, n_reserved = (
        (job.grid, 0) if job.grid else default_grid(job.rule, sample, case, procedure, delta)
    )

    losses, measured, notes = _measure(sample, job, stated, grid)
    usefulness = Usefulness(sample, job, grid, evidence[0].of(losses[0]), measured)
    problem = Problem(
        grid,
        constraints,
        case.tests,
        _flatten(map(Evidence.in_groups, evidence, losses, sample.groups)),
        usefulness.on,
        len(sample),
        sample.seed,
        n_reserved,
    )
    tested = certify(problem, procedure, delta)

    findings = report(tested, job.explain)
    if sample.sampling.codes is not None:
        pooled = _flatten(map(Evidence.pooled, evidence, losses, sample.groups))
        for constraint, values in zip(constraints, pooled, strict=True):
            findings.results[f"{constraint.name}_pooled"] = values
    return Calibration(
        findings,
        None,
        notes,
        p_values,
        procedure,
        usefulness.objective.setting,
    )


def usefulness_at(sample: Sample, job: Job, grid: Grid, objective: Any) -> Array:
    """Return an objective's value at each λ, with no test."""
    job = replace(job, objectives=[make_objective(objective, job.kind, job.rule.task)])
    stated = job.stated()
    losses, measured, _ = _measure(sample, job, stated, grid)
    return Usefulness(sample, job, grid, losses[0], measured).on(None)


def _sampling_for(risk: RiskFunction, sample: Sample) -> Sampling:
    has_rates = sample.sampling.design.class_rates is not None
    return sample.sampling.in_one_class() if has_rates and is_by_class(risk) else sample.sampling


def _flatten(lists: Iterable[list[Any]]) -> list[Any]:
    return list(itertools.chain.from_iterable(lists))


def _measure(
    sample: Sample, job: Job, risks: list[Constraint], grid: Grid
) -> tuple[list[Losses], list[Losses], dict[str, Array | None]]:
    """Return the losses of the risks, and of the candidate objectives, and the summary's notes."""
    stated = list(zip(job.risks, risks, strict=True))
    notes = dict(n[job.kind] for risk in job.risks if job.kind in (n := declared(risk).notes))
    quantities = [
        *(Quantity(partial(checked_losses, *pair)) for pair in stated),
        *(Quantity(each.measure, each.is_size) for each in job.objectives if each.measure),
        *map(Quantity, notes.values()),
    ]
    batches = []
    for rows in sample.batches(job.workers):
        batches.append(found := measure(job.rule, job.kind, rows, grid, quantities, job.workers))
        for k, (risk, constraint) in enumerate(stated):
            if runs_user_code(risk) or not (is_built_in(job.rule.rule) and job.rule.tags.kind):
                shape = declared(risk).kinds[job.kind]
                spot_check(job.rule, rows, grid, quantities[k], found[k], constraint, shape)
    if len(batches) > 1:
        found = [join_batches(each) for each in zip(*batches, strict=True)]
    end = len(found) - len(notes)
    shares = [
        weigh(Constraint("", 0.0), RiskTags(), job.kind, sample.sampling, sample.rows)
        .of(each)
        .mean()
        for each in found[end:]
    ]
    return found[: len(risks)], found[len(risks) : end], dict(zip(notes, shares, strict=True))
