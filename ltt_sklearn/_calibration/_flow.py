"""One calibration, from labelled rows to the chosen λ. ``calibrate`` reads top to bottom."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ltt_sklearn._calibration._grids import default_grid
from ltt_sklearn._calibration._job import Job
from ltt_sklearn._calibration._measure import Quantity, join_batches, measure, outcome_at
from ltt_sklearn._calibration._sample import Sample
from ltt_sklearn._calibration._spot_checks import spot_check
from ltt_sklearn._certification._certify import certify
from ltt_sklearn._certification._defaults import Case, choose_p_values, choose_procedure
from ltt_sklearn._certification._issuing import Findings, report
from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._core._grid import Grid
from ltt_sklearn._core._losses import Losses, SweptLosses
from ltt_sklearn._utils._declarations import declared, is_built_in
from ltt_sklearn._utils._typing import Array, Setting
from ltt_sklearn.p_values import PValue
from ltt_sklearn.procedures import FWERProcedure, Problem
from ltt_sklearn.risks._groups import by_group, in_groups
from ltt_sklearn.risks._stating import checked_losses, runs_user_code, state_risks
from ltt_sklearn.rules._bound import BoundRule


@dataclass(frozen=True, eq=False)
class Calibration:
    """What one calibration found, and the tools that it used."""

    findings: Findings
    fallback: Setting  # The safest λ for the first risk.
    notes: dict[str, Array]  # Sentences for the summary, each with its figure at each λ.
    p_values: list[PValue]  # One for each risk.
    procedure: FWERProcedure
    objective: Any  # In the form that a user would pass.


def calibrate(sample: Sample, job: Job, delta: float) -> Calibration:
    """Test each λ on the sample, and choose among those certified."""
    risks = state_risks(job.risks, job.kind, job.rule.tags.growth, job.rule.name)
    constraints = [
        each
        for risk, groups in zip(risks, sample.groups, strict=True)
        for each in in_groups(risk, groups)
    ]
    n_settings = None if job.grid is None else len(job.grid)
    p_values = choose_p_values(job.p_value, risks, len(sample), n_settings)
    case = Case(constraints, [p_values[each.risk_index] for each in constraints], n_settings)
    procedure = choose_procedure(job.procedure, case)
    grid, n_reserved = (
        (job.grid, 0) if job.grid else default_grid(job.rule, sample, case, procedure)
    )

    losses, objectives, notes = _measure(sample, job, risks, grid)
    chosen, usefulness = _objective_on(sample, job, grid, losses[0], objectives, None)
    problem = Problem(
        grid,
        constraints,
        case.tests,
        [each for pair in zip(losses, sample.groups, strict=True) for each in by_group(*pair)],
        lambda rows: (
            usefulness
            if rows is None
            else _objective_on(sample, job, grid, losses[0], objectives, rows)[1]
        ),
        len(sample),
        sample.seed,
        n_reserved,
    )
    tested = certify(problem, procedure, delta)

    return Calibration(
        report(tested),
        _safest_setting(job.rule, grid, risks[0], losses[0]),
        {sentence: each.mean() for sentence, each in notes.items()},
        p_values,
        procedure,
        job.objectives[chosen].setting,
    )


def _measure(
    sample: Sample, job: Job, risks: list[Constraint], grid: Grid
) -> tuple[list[Losses], list[Losses], dict[str, Losses]]:
    """Return the losses of the risks, of the candidate objectives and of the summary's notes."""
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
    return found[: len(risks)], found[len(risks) : end], dict(zip(notes, found[end:], strict=True))


def _objective_on(
    sample: Sample, job: Job, grid: Grid, risk: Losses, measured: list[Losses], rows: Array | None
) -> tuple[int, Array]:
    """Return which candidate is the objective, and its values, from these rows alone."""
    if not measured:
        part = (sample.rows if rows is None else sample.rows.take(rows)).load()
        outcomes = (outcome_at(job.rule, job.kind, part, setting) for setting in grid)
        return 0, np.array([job.objectives[0].on(outcome) for outcome in outcomes])

    def mean(losses: Losses) -> Array:
        return (losses if rows is None else losses.take(rows)).mean()

    values = [o.from_mean(mean(m)) for o, m in zip(job.objectives, measured, strict=True)]
    if len(values) == 1:
        return 0, values[0]
    # The useful one is that whose best value costs the most risk.
    cost, filled = np.nan_to_num(mean(risk)), np.nan_to_num(values, nan=-np.inf)
    chosen = int(np.argmax([cost[each == each.max()].min() for each in filled]))
    return chosen, values[chosen]


def _safest_setting(rule: BoundRule, grid: Grid, risk: Constraint, losses: Losses) -> Setting:
    for setting in rule.tags.ends:
        if risk.safer and all(setting[name] == sign * np.inf for name, sign in risk.safer.items()):
            return dict(setting)
    if rule.tags.ends and isinstance(losses, SweptLosses):
        sums = [[each.sum() for each in losses.at(setting)] for setting in rule.tags.ends]
        return dict(rule.tags.ends[np.argmin([total / (count or 1) for total, count in sums])])
    return grid[int(np.lexsort((losses.count, np.nan_to_num(losses.mean())))[0])]
