"""Learn then Test: one calibration, from a sample to its Result.

The other ways to calibrate are in the files beside this one. Each has the signature of
``calibrate``, or wraps a function that does.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._core._design import Design, check_group_size
from ltt_sklearn._core._grid import Grid
from ltt_sklearn._core._losses import Losses
from ltt_sklearn._engine._defaults import Case, choose_p_values, choose_procedure, default_grid
from ltt_sklearn._engine._diagnosis import diagnose
from ltt_sklearn._engine._objective import Objective, mean_of
from ltt_sklearn._engine._result import Part, Result, Table
from ltt_sklearn._engine._sample import FitConfig, Sample
from ltt_sklearn._engine._sweep import Quantity, join_batches, measure, outcome_at, spot_check
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._validation import check_size, declared, is_built_in
from ltt_sklearn.p_values import LossSummary, PValue
from ltt_sklearn.p_values._p_values import check_p_value
from ltt_sklearn.procedures import FWERProcedure, PerRisk, Problem, Verdict
from ltt_sklearn.procedures._base import run_procedure
from ltt_sklearn.risks import RiskFunction
from ltt_sklearn.risks._constraints import checked_losses, notes_of, runs_user_code
from ltt_sklearn.risks._groups import in_segments, is_by_class, split_by_segment

MAX_RESULT_CELLS = 10**8
Scheme = Callable[[Sample, FitConfig, Any], Result]


def calibrate(sample: Sample, config: FitConfig, delta: float) -> Result:
    """Test each λ on the sample, and choose among those certified."""
    by_risk, p_values, case, procedure = choose_method(sample, config)
    grid, n_reserved = config.grid, 0
    if grid is None:
        grid, n_reserved = default_grid(config.rule, sample, case, procedure, delta)
    measured = Measured(sample, config, grid, by_risk)
    problem = measured.problem(p_values, _n_reserved=n_reserved)
    tested = certify(problem, procedure, delta)
    diagnosis = []
    if tested.best is None and config.explains_failure:
        diagnosis = diagnose(problem, procedure, tested.verdict, delta, config.may_choose_rows)
    part = measured.part(tested.table(), delta, tested.best, diagnosis)
    method = tested.method() | sample.describe()
    return Result([part], tested.guarantee, method, measured.objective.setting, p_values, procedure)


def choose_method(
    sample: Sample, config: FitConfig
) -> tuple[list[Constraint], list[PValue], Case, FWERProcedure]:
    """Return each risk's constraint and p-value, and the case with its procedure."""
    by_risk = restate_risks(sample, config)
    constraints = _in_all_segments(by_risk, sample)
    n_settings = None if config.grid is None else len(config.grid)
    p_values = choose_p_values(config.p_value, by_risk, len(sample), n_settings)
    case = Case(constraints, [p_values[each.risk_index] for each in constraints], n_settings)
    return by_risk, p_values, case, choose_procedure(config.procedure, case)


def restate_risks(sample: Sample, config: FitConfig) -> list[Constraint]:
    """Return each risk's constraint as the sample's design has it tested."""
    found = []
    for risk, stated in zip(config.risks, config.stated, strict=True):
        about = declared(risk), config.kind, config.rule.task
        constraint = _design_for(risk, sample).restate(stated, *about)
        if sample.design.samples_inside_groups(*about):
            constraint = replace(constraint, sampled_in_groups=True)
        found.append(constraint)
    return found


def _design_for(risk: RiskFunction, sample: Sample) -> Design:
    return sample.design.in_one_class() if is_by_class(risk) else sample.design


def _in_all_segments(by_risk: list[Constraint], sample: Sample) -> list[Constraint]:
    return [each for own in map(in_segments, by_risk, sample.segments) for each in own]


class Measured:
    """The losses of the risks, the objective and the risks' notes, at each λ of a grid."""

    def __init__(
        self, sample: Sample, config: FitConfig, grid: Grid, by_risk: list[Constraint]
    ) -> None:
        self.sample = sample
        self.config = config
        self.grid = grid
        self.by_risk = by_risk
        self.constraints = _in_all_segments(by_risk, sample)
        notes = [mean_of(*note) for note in notes_of(config.risks, config.kind).items()]
        found = self._measure([each for each in config.objectives + notes if each.measure])
        first_note = len(found) - len(notes)
        self._row_losses = found[: len(by_risk)]
        self._objective_values = found[len(by_risk) : first_note]  # Empty for a function.
        self.figures = list(map(self._mean, notes, found[first_note:]))

    @cached_property
    def evidence(self) -> list[Losses]:
        """The losses of the independent units, for each constraint."""
        evidence = self._by_segment(self._unit_losses)
        for constraint, losses in zip(self.constraints, evidence, strict=True):
            if constraint.sampled_in_groups and constraint.structure == "monotone":
                # The same rows count at every λ, so a large group would rule out all of them.
                check_group_size(losses.most_rows.max(), self.sample.design.cap)
        return evidence

    @property
    def objective(self) -> Objective:
        """The candidate that is the objective."""
        return self.config.objectives[self._overall[0]]

    def usefulness(self, units: Array | None) -> Array:
        """Return the objective at each λ from these units alone; None means all."""
        return (self._overall if units is None else self._choose_objective(units))[1]

    def problem(self, p_values: list[PValue], **untested: Any) -> Problem:
        """Return the problem for a procedure, given each risk's p-value and any untested rows."""
        tests = [p_values[each.risk_index] for each in self.constraints]
        evidence = self.evidence, self.usefulness, len(self.sample), self.sample.seed
        return Problem(self.grid, self.constraints, tests, *evidence, **untested)

    def part(self, table: Table, delta: Any, chosen: int | None, diagnosis: list[str]) -> Part:
        """Return this sample's part of a Result. With groups, its table has the pooled metrics."""
        sample, constraints = self.sample, self.constraints
        if sample.design.is_grouped:
            pooled = self._by_segment(self._for_each_risk(Design.make_pooled_losses))
            for constraint, losses in zip(constraints, pooled, strict=True):
                table[f"{constraint.name}_pooled"] = constraint.to_metric(losses.mean())
        if name := sample.segment_name:
            constraints = [replace(c, group=name, n_rows=len(sample.rows)) for c in constraints]
        about = len(sample), diagnosis, self.figures, sample.segment, sample.look
        return Part(table, constraints, delta, chosen, *about)

    def _measure(self, figures: list[Any]) -> list[Losses]:
        """Return the rows' losses under each risk, and then their values of each figure."""
        config, grid, rule = self.config, self.grid, self.config.rule
        stated = list(zip(config.risks, config.stated, strict=True))
        quantities = [Quantity(partial(checked_losses, *pair)) for pair in stated]
        quantities += [Quantity(each.measure, each.is_size) for each in figures]
        is_trusted_rule = is_built_in(rule.rule) and rule.tags.kind
        batches = []
        for rows in self.sample.batches(config.workers):
            found = measure(rule, config.kind, rows, grid, quantities, config.workers)
            batches.append(found)
            for k, (risk, constraint) in enumerate(stated):
                if runs_user_code(risk) or not is_trusted_rule:
                    shape = declared(risk).kinds[config.kind]
                    spot_check(rule, rows, grid, quantities[k], found[k], constraint, shape)
        if len(batches) == 1:
            return batches[0]
        return [join_batches(each) for each in zip(*batches, strict=True)]

    @cached_property
    def _unit_losses(self) -> list[Losses]:
        return self._for_each_risk(Design.make_unit_losses)

    def _for_each_risk(self, make: Callable[..., Losses]) -> list[Losses]:
        sample, kind = self.sample, self.config.kind
        each = zip(self.config.risks, self._row_losses, self.by_risk, strict=True)
        return [
            make(_design_for(risk, sample), losses, constraint, declared(risk), kind, sample.rows)
            for risk, losses, constraint in each
        ]

    def _by_segment(self, by_risk: list[Losses]) -> list[Losses]:
        each = map(split_by_segment, by_risk, self.by_risk, self.sample.segments)
        return [losses for own in each for losses in own]

    def _mean(self, figure: Objective, values: Losses, units: Array | None = None) -> Array:
        return figure.mean(values, self.sample.design, self.config.kind, self.sample.rows, units)

    @cached_property
    def _overall(self) -> tuple[int, Array]:
        return self._choose_objective(None)

    def _choose_objective(self, units: Array | None) -> tuple[int, Array]:
        if not self._objective_values:
            return 0, self._call_objective(units)
        pairs = zip(self.config.objectives, self._objective_values, strict=True)
        values = [self._mean(objective, each, units) for objective, each in pairs]
        if len(values) == 1:
            return 0, values[0]
        # The useful one is that whose best value costs the most risk.
        risk = self._unit_losses[0]
        cost = np.nan_to_num((risk if units is None else risk.take(units)).mean())
        filled = np.nan_to_num(values, nan=-np.inf)
        chosen = int(np.argmax([cost[each == each.max()].min() for each in filled]))
        return chosen, values[chosen]

    def _call_objective(self, units: Array | None) -> Array:
        config, rows, design = self.config, self.sample.rows.load(), self.sample.design
        if units is not None:
            positions = design.rows_of(units)
            rows = rows.take(positions)
            design = design.take(positions)
        weights = design.metric_weights(rows.truth)
        outcomes = (outcome_at(config.rule, config.kind, rows, setting) for setting in self.grid)
        return np.array([config.objectives[0].call(outcome, weights) for outcome in outcomes])


@dataclass(frozen=True, eq=False)
class Tested:
    """A problem with its procedure's verdict, and the most useful of the certified λ."""

    problem: Problem
    procedure: FWERProcedure
    delta: float
    verdict: Verdict
    objective: Array
    best: int | None

    @property
    def guarantee(self) -> str:
        """The kind of promise."""
        return guarantee_of(self.problem.tests)

    def table(self) -> Table:
        """Return the table behind ``results_``."""
        verdict = self.verdict
        evidence = zip(self.problem.constraints, verdict.summaries, verdict.p_values, strict=True)
        return make_table(self.problem.grid, verdict.certified, self.objective, list(evidence))

    def method(self) -> dict[str, Any]:
        """Name the p-values, the procedure and the grid, for a certificate's ``method``."""
        name = type(self.procedure).__name__
        if isinstance(self.procedure, PerRisk):
            name += f"({', '.join(_class_names(self.procedure.procedures))})"
        method = describe_method(name, self.problem.tests, self.problem.grid, self.verdict.n_rows)
        return method | {"n_rows": self.problem.whole.n_rows}


def certify(problem: Problem, procedure: FWERProcedure, delta: float) -> Tested:
    """Run the procedure, and choose the most useful λ of those certified.

    The choice may use all rows, because the guarantee covers every certified λ at once.
    """
    size = len(problem.constraints) * len(problem.grid)
    check_size(size, MAX_RESULT_CELLS, "risks and segments times grid points", "Use fewer.")
    for constraint, test in zip(problem.constraints, problem.tests, strict=True):
        check_p_value(test, constraint)
    objective = problem.whole.objective  # First, so that a split can reuse its sweep's bins.
    verdict = run_procedure(procedure, problem, delta)
    verdict = replace(verdict, certified=verdict.certified & ~problem.rows_over_cap().any(axis=0))
    best = None
    if verdict.certified.any():
        # Ties go to the smaller p-value and then to the safer λ, whatever the order of the grid.
        tied = highest(-verdict.p_values.max(axis=0), highest(objective, verdict.certified))
        order = problem.safest_first() if tied.sum() > 1 else np.flatnonzero(tied)
        best = int(order[tied[order].argmax()])
    return Tested(problem, procedure, delta, verdict, objective, best)


def highest(values: Array, among: Array) -> Array:
    """Mark the highest of some values. Sums over the same rows can differ in their last digits."""
    values = np.where(np.isnan(values), -np.inf, values)
    top = values[among].max()
    return among & (values >= top - (1e-12 * abs(top) if np.isfinite(top) else 0))


def make_table(
    grid: Grid,
    certified: Array,
    objective: Array,
    evidence: list[tuple[Constraint, LossSummary, Array]],
) -> Table:
    """Return the table of a grid, given each constraint with its losses and p-values."""
    table = {f"param_{name}": values for name, values in grid.values.items()}
    table["p_value"] = np.fmax.reduce([p_values for _, _, p_values in evidence])
    table["certified"] = certified
    table["objective"] = objective
    for constraint, summary, p_values in evidence:
        table[f"{constraint.name}_estimate"] = constraint.to_metric(summary.estimate)
        table[f"{constraint.name}_count"] = summary.count
        table[f"{constraint.name}_p_value"] = p_values
    return table


def guarantee_of(tests: list[PValue]) -> str:
    """Return the kind of promise that these p-values give."""
    return "asymptotic" if any(test.asymptotic for test in tests) else "finite-sample"


def describe_method(name: str, tests: list[PValue], grid: Grid, n_tested: int) -> dict[str, Any]:
    """Return the entries of a certificate's ``method`` that every way of calibrating has."""
    return {
        "p_values": _class_names(tests),
        "procedure": name,
        "n_settings": len(grid),
        "grid": grid.origin,
        "n_tested": n_tested,
        "chosen_by": "objective",
    }


def _class_names(plugins: Iterable[Any]) -> list[str]:
    return list(dict.fromkeys(type(each).__name__ for each in plugins))
