"""Targets of "best": a confidence bound at each λ of a small grid, all of which hold at once.

docs/proofs/bounds.md has the argument. The grid reads the reserved rows alone, so how it is placed
affects the strength of the bounds and never their validity.
"""

import itertools
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import betaincinv, ndtri

from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._core._design import describe_large_group
from ltt_sklearn._core._grid import Grid, observed_axis, product_grid
from ltt_sklearn._engine._calibrate import (
    Measured,
    calibrate,
    certify,
    describe_method,
    guarantee_of,
    highest,
    make_table,
    restate_risks,
)
from ltt_sklearn._engine._defaults import (
    RESERVED_SHARE,
    Case,
    allowed_settings,
    choose_p_values,
    choose_procedure,
    for_float32,
)
from ltt_sklearn._engine._diagnosis import diagnose
from ltt_sklearn._engine._result import Result
from ltt_sklearn._engine._sample import FitConfig, Sample, make_sample
from ltt_sklearn._engine._sweep import grid_scores
from ltt_sklearn._inputs._outputs import are_probabilities
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._parallel import BATCH_CELLS
from ltt_sklearn._utils._validation import declared, is_built_in, listed
from ltt_sklearn.p_values import BestBet, Binomial, CentralLimit, LossSummary, PValue
from ltt_sklearn.p_values._p_values import best_bet_bounds, checked_p_values
from ltt_sklearn.procedures import Problem
from ltt_sklearn.rules._base import parameters_of

_DIGITS = 6  # Significant ones, as in a claim's statement.
_TOLERANCE = 1e-8
_MOST_RESERVED = 20_000
_N_CANDIDATES = 400  # The settings that are tried on the reserved rows.
# With several parameters all may be kept, and a fine grid gains more than its share of δ costs.
# Only the bounds on 0/1 losses are quick enough for this many.
_N_BINARY_CANDIDATES_IN_SEVERAL = 2500
_GROWTH = 1.2  # Of the counted rows, or the errors, from one setting to the next.
_FEWEST_POINTS, _MOST_POINTS = 15, 35
# These were tuned for power. The last two are in standard errors on the reserved rows.
_N_NEAR, _N_FAR = 14, 4
_WIDTH, _CLEAR_MISS = 1.0, 3.0


def calibrate_with_bounds(sample: Sample, config: FitConfig, delta: float) -> Result:
    """Bound each open risk at every λ, and test any fixed targets, at a share of δ each."""
    n_open = sum(each.is_open for each in config.stated)
    if not n_open:  # In a segment that has its own, fixed target.
        return calibrate(sample, config, delta)
    by_risk = restate_risks(sample, config)
    has_fixed = n_open < len(by_risk)
    if config.procedure is not None and not has_fixed:
        raise ValueError('A procedure tests fixed targets, and all are "best". Leave it None.')
    share = delta / (n_open + has_fixed)
    n_settings = _MOST_POINTS if config.grid is None else len(config.grid)
    p_values = choose_p_values(config.p_value, by_risk, len(sample), n_settings)
    for test, constraint in zip(p_values, by_risk, strict=True):
        _check_gives_bounds(test, constraint)
    grid, tested_units = config.grid, None
    if grid is None:
        is_reserved = _reserve(sample)
        grid = _default_grid(sample, np.flatnonzero(is_reserved), config, by_risk, share)
        tested_units = np.flatnonzero(~is_reserved)

    measured = Measured(sample, config, grid, by_risk)
    problem = measured.problem(p_values, _part=tested_units)
    opened = problem.only([k for k, each in enumerate(problem.constraints) if each.is_open])
    bounds = _all_bounds(opened, share)
    no_p_values = np.full(bounds.shape, np.nan)
    found = list(zip(opened.constraints, opened.summaries, no_p_values, strict=True))

    allowed = np.ones(len(grid), bool)
    procedure, name, diagnosis = None, "Bonferroni bounds", []
    if has_fixed:
        fixed, procedure = _fixed_targets(problem, config, n_settings)
        tested = certify(fixed, procedure, share)
        verdict = tested.verdict
        allowed = verdict.certified
        found += zip(fixed.constraints, verdict.summaries, verdict.p_values, strict=True)
        name = f"{tested.method()['procedure']} with {name}"
        if tested.best is None and config.explains_failure:
            diagnosis = diagnose(fixed, procedure, verdict, share, may_choose_rows=False)
    certified = allowed & ~np.isnan(bounds).any(axis=0)
    if not (certified.any() or diagnosis):
        diagnosis = [_explain_no_bounds(opened, bounds, allowed)]

    method = describe_method(name, problem.tests, grid, opened.n_rows) | sample.describe()
    if config.has_own_objective:
        objective = measured.usefulness(None)
    else:
        first = opened.constraints[0]
        own = bounds[[each.risk_index == first.risk_index for each in opened.constraints]]
        objective = (own if first.higher_is_better else -own).min(axis=0)
        method |= {"objective": f"{first.metric} bound", "objective_is_bound": True}
    table = make_table(grid, certified, objective, found)
    table |= {f"{c.name}_bound": each for c, each in zip(opened.constraints, bounds, strict=True)}
    best = None
    if certified.any():
        tied = highest(objective, certified)
        for constraint, each in zip(opened.constraints, bounds, strict=True):
            tied = highest(each if constraint.higher_is_better else -each, tied)
        order = problem.safest_first()
        best = int(order[tied[order].argmax()])
    part = measured.part(table, delta, best, diagnosis)
    setting = config.objectives[0].setting
    return Result([part], guarantee_of(p_values), method, setting, p_values, procedure)


def _fixed_targets(problem: Problem, config: FitConfig, n_settings: int) -> tuple[Problem, Any]:
    """Return the problem of the fixed targets alone, and its procedure."""
    fixed = problem.only([k for k, each in enumerate(problem.constraints) if not each.is_open])
    risks = sorted({each.risk_index for each in fixed.constraints})
    constraints = [replace(c, risk_index=risks.index(c.risk_index)) for c in fixed.constraints]
    fixed = replace(fixed, constraints=constraints)
    procedure = choose_procedure(config.procedure, Case(constraints, fixed.tests, n_settings))
    if config.grid is None and declared(procedure).observed_grid(constraints, fixed.tests):
        # Its proof covers every λ at once, so it may test the reserved rows too.
        fixed = replace(fixed.whole, grid=replace(fixed.grid, origin="observed"))
    return fixed, procedure


def _explain_no_bounds(problem: Problem, bounds: Array, allowed: Array) -> str:
    """Say why some bound is missing at each λ that the fixed targets allow."""
    constraints, over_cap = problem.constraints, problem.rows_over_cap().max(axis=0)[allowed]
    if over_cap.any():
        cap = constraints[0].max_rows_per_group or 1
        return describe_large_group(over_cap[over_cap > 0].min(), cap)
    n_missing = np.isnan(bounds[:, allowed]).sum(axis=1)
    worst = [c for c, n in zip(constraints, n_missing, strict=True) if n == n_missing.max()]
    if any(test.asymptotic for test in problem.tests):
        return "An asymptotic bound needs losses that vary. Use more rows, or leave p_value=None."
    where = "of the grid" if allowed.all() else "that meets the fixed targets"
    return (
        f"At no setting {where} does every bound have rows that count. There are no "
        f"{worst[0].noun} for {listed([each.subject() for each in worst], 10)}. It takes more "
        "rows, or a grid with settings at which rows count."
    )


def _check_gives_bounds(test: PValue, constraint: Constraint) -> None:
    """Refuse a p-value that is not known to fall as the target loosens."""
    if not constraint.is_open or type(test) is BestBet:
        return
    has_formula = declared(test).on_counts or isinstance(test, CentralLimit)
    if constraint.by_unit or not (is_built_in(test) and has_formula):
        raise ValueError(
            f'A target of "best" needs a p-value that falls as the target loosens, and {test!r} '
            f"is not known to for {constraint.source}. Leave p_value=None."
        )


def _all_bounds(problem: Problem, share: float) -> Array:
    """Return each constraint's bound at each λ, as the metric; NaN where there is none."""
    n_segments = np.bincount([each.risk_index for each in problem.constraints])
    found = []
    over_cap = problem.rows_over_cap()
    for k, constraint in enumerate(problem.constraints):
        summary = problem.summaries[k]
        level = share / (n_segments[constraint.risk_index] * len(problem.grid))
        metric = constraint.to_metric(upper_bounds(problem.tests[k], summary, level))
        rounded = _round_down(metric) if constraint.higher_is_better else -_round_down(-metric)
        has_bound = (summary.count > 0) & (over_cap[k] == 0)
        found.append(np.where(has_bound, rounded + 0.0, np.nan))
    return np.array(found)


def upper_bounds(test: PValue, summary: LossSummary, level: float) -> Array:
    """Return the smallest α, on the p-values' scale, at which each λ passes at this level."""
    count = summary.count
    if isinstance(test, BestBet):
        return best_bet_bounds(summary, level)
    if isinstance(test, Binomial):
        errors = np.rint(summary.total)
        upper = betaincinv(errors + 1, np.maximum(count - errors, 1), 1 - level)
        return np.where(errors < count, upper, 1.0)
    if isinstance(test, CentralLimit):  # It never passes on losses that do not vary.
        variance = np.where(summary.variance > 0, summary.variance, np.nan)
        return summary.mean - ndtri(level) * np.sqrt(variance / np.maximum(count, 1))
    low, high = summary.mean, np.ones(len(count))
    while (high - low).max() > _TOLERANCE:
        middle: Any = (low + high) / 2  # One target for each λ, which the formula broadcasts.
        passes = checked_p_values(test, summary, middle, level) <= level
        low, high = np.where(passes, low, middle), np.where(passes, middle, high)
    return high


def _round_down(values: Array) -> Array:
    sizes = np.abs(np.nan_to_num(values))
    scale = 10.0 ** (_DIGITS - np.ceil(np.log10(np.where(sizes > 0, sizes, 1))))
    return np.floor(values * scale) / scale


def _reserve(sample: Sample) -> Array:
    """Mark the units that make the grid, and give no evidence for the bounds."""
    most = min(_MOST_RESERVED, BATCH_CELLS // sample.rows.width)
    size = max(int(min(RESERVED_SHARE * len(sample), most)), 1)
    is_reserved = np.zeros(len(sample), bool)
    is_reserved[sample.seed.stream("untested rows").choice(len(sample), size, replace=False)] = True
    return is_reserved


def _default_grid(
    sample: Sample, units: Array, config: FitConfig, by_risk: list[Constraint], share: float
) -> Grid:
    """Return a small grid, made from these units alone."""
    rule, names = config.rule, parameters_of(config.rule.rule) or []
    rows = sample.design.rows_of(units)
    seen = sample.rows.take(rows).load()
    reserved = make_sample(seen, config.risks, sample.design.take(rows), sample.seed)

    scores = grid_scores(rule, seen)
    is_fine = len(names) > 1 and all(each.binary for each in by_risk)
    size = int((_N_BINARY_CANDIDATES_IN_SEVERAL if is_fine else _N_CANDIDATES) ** (1 / len(names)))
    axes = [for_float32(_candidates(each, size, config), rule, each) for each in scores]
    named = dict(zip(names, map(np.unique, itertools.cycle(axes)), strict=False))
    grid = allowed_settings(product_grid(named, "reserved"), rule.rule)
    measured = Measured(reserved, config, grid, by_risk)
    slack = _slack(measured)
    may_pass = slack >= min(-_CLEAR_MISS, slack.max())
    if len(names) > 1 or len(grid) < 2:
        return grid.take(may_pass)

    axis = grid.values[names[0]]
    steps = _steps(measured)
    far = steps * (may_pass[1:] | may_pass[:-1])
    n_far = int(np.clip(far.sum() / np.log(_GROWTH), _FEWEST_POINTS, _MOST_POINTS))
    places = []
    if not all(each.is_open for each in by_risk):
        # The best bound lies where the fixed targets only just pass.
        margin = -ndtri(share) * np.sqrt(len(units) / len(sample))
        nearness = 1 / (1 + ((slack - margin) / _WIDTH) ** 2)  # Long tails, for an unlucky draw.
        places.append(_spread(far * (nearness[1:] + nearness[:-1]), _N_NEAR + 2)[1:-1])
        is_one_question = sum(each.is_open for each in by_risk) == 1
        n_far = _N_FAR if is_one_question else min(n_far, _MOST_POINTS - _N_NEAR)
    chosen = np.concatenate([*places, _spread(far, n_far)])
    if 2 * len(np.unique(scores[0])) < len(scores[0]):  # No new row will fall between the ties.
        chosen = np.rint(chosen)
    points = for_float32(np.interp(chosen, np.arange(len(axis)), axis), rule, scores[0])
    return product_grid({names[0]: np.unique(points)}, "reserved")


def _candidates(scores: Array, size: int, config: FitConfig) -> Array:
    """Return thresholds at the scores, and one well past them at each end."""
    axis = observed_axis(scores, size, -config.rule.tags.sign)
    reach = np.ptp(axis) or 1.0
    ends = np.array([axis[0] - reach, axis[-1] + reach])
    if config.kind != "interval" and not config.rule.tags.has_stages and are_probabilities(scores):
        ends = np.array([0.0, 1.0])
    return np.union1d(axis, ends)


def _slack(measured: Measured) -> Array:
    """Return by how many standard errors each λ meets the hardest fixed target; inf with none."""
    slack = np.full(len(measured.grid), np.inf)
    for constraint, losses in zip(measured.constraints, measured.evidence, strict=True):
        if constraint.is_open:
            continue
        summary, alpha = LossSummary(losses), constraint.unit_alpha
        variance: Any = alpha * (1 - alpha) if constraint.bounded else _TOLERANCE
        if not constraint.binary:
            variance = summary.variance + variance / np.maximum(summary.count, 1)
        slack = np.minimum(slack, (alpha - summary.mean) * np.sqrt(summary.count / variance))
    return slack


def _steps(measured: Measured) -> Array:
    """Return the log growth of the open risks' counted rows or errors from each λ to the next."""
    steps = np.full(len(measured.grid) - 1, 1 / len(measured.grid))
    for constraint, losses in zip(measured.constraints, measured.evidence, strict=True):
        if constraint.is_open:
            sizes = [losses.count]
            if constraint.structure != "nested":
                sizes.append(np.abs(np.nan_to_num(losses.mean())) * losses.count)
            steps = np.maximum(steps, np.abs(np.diff(np.log1p(sizes))).max(axis=0))
    return steps


def _spread(steps: Array, n_points: int) -> Array:
    """Return fractional positions among the candidates, with equal sums of the steps between."""
    first, last = np.flatnonzero(steps)[[0, -1]]
    travelled = np.append(0, steps[first : last + 1].cumsum())
    marks = np.linspace(0, travelled[-1], n_points)
    return np.interp(marks, travelled, np.arange(first, last + 2))
