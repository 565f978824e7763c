"""Why a selector was not certified: labelled rows, unlabeled rows or the model, and how much."""

import math
from dataclasses import replace

import numpy as np

from ltt_sklearn._certification._diagnosis import evidence_at
from ltt_sklearn._certification._rows_needed import rows_needed
from ltt_sklearn._core._grid import format_setting
from ltt_sklearn._utils._validation import round_up
from ltt_sklearn.selection._certified._candidates import rule_at
from ltt_sklearn.selection._certified._trial import UNLABELED_PLANNING_SHARE, UNTESTED_SHARE, Trial
from ltt_sklearn.selection._wording import why_replays_fail

_PRIOR_ROWS = 30  # The weight of the forecast beside the tested rows.
_POWER = 0.9  # Of the test alone; planning on other rows costs some of it.


def explain(trial: Trial) -> list[str]:
    """Return sentences on the closest setting and on what fell short."""
    tested, planner = trial.tested, trial.planner
    problem, verdict, constraint = tested.problem, tested.verdict, planner.constraint
    order, p_values = problem.safest_first(), verdict.p_values[0]
    if math.isinf(trial.outlooks[order[0]].wait):
        return _never_finishes(trial)
    summary, j = verdict.summaries[0], int(order[p_values[order].argmin()])
    if p_values[j] <= tested.delta / len(order):
        return [
            _closest(trial, j),
            f"That is strong evidence, but {type(tested.procedure).__name__} did not reach "
            "it. On fresh rows, use Holm(), which needs no order, or a larger sample with "
            "procedure=None, which forecasts the order from untested rows.",
        ]
    forecasts = _PRIOR_ROWS * np.array([outlook.risk for outlook in trial.outlooks])
    n_finished, totals = summary.count - trial.n_unfinished, summary.total - trial.n_unfinished
    means = (totals + forecasts) / (n_finished + _PRIOR_ROWS)
    # The setting that more rows would carry soonest need not have the smallest p-value today.
    j = int(max(order, key=lambda j: planner.promise(replace(trial.outlooks[j], risk=means[j]))))
    closest, mean = _closest(trial, j), float(means[j])
    level = verdict.levels[0, j] if verdict.levels[0, j] > 0 else tested.delta / len(order)
    needed = rows_needed(
        problem.tests[0],
        constraint.unit_alpha,
        mean,
        lambda n_rows: float(level),
        power=_POWER,
        variance=_variance(trial, j, mean),
        delta=tested.delta,
    )
    estimate = f"its {constraint.metric} there is about {constraint.to_metric(mean):.3g}"
    if needed is None:
        return [closest, *_model_short(trial, j, mean, estimate)]
    return [closest, f"{_rows_short(trial, j, needed)} That assumes that {estimate}."]


def _never_finishes(trial: Trial) -> list[str]:
    planner, grid = trial.planner, trial.tested.problem.grid
    loosest = {name: values.max() for name, values in grid.values.items()}
    own = rule_at(planner.rule, loosest) if grid.origin == "user" else planner.rule
    is_started = any(outlook.n_picks for outlook in trial.outlooks)
    n_wanted = round(np.sum(1 - planner.rows.lfdr[: len(planner.realized_cost)]))
    cause = "The model"
    if is_started:
        cause = "The similarity bound"
    elif n_wanted < _PRIOR_ROWS:
        cause = "The model, or the number of labelled rows,"
    lines = [
        f"{cause} falls short on the {len(planner.rows):,} untested rows.",
        why_replays_fail(own, planner.rows, is_started),
    ]
    if n_wanted < _PRIOR_ROWS:
        lines.append(
            f"Labelled rows may be the cause: the untested ones have about {n_wanted} in the "
            f"target, and it takes {_PRIOR_ROWS} or more to estimate the local FDR."
        )
    return lines


def _model_short(trial: Trial, j: int, mean: float, estimate: str) -> list[str]:
    planner, constraint = trial.planner, trial.planner.constraint
    count = trial.tested.verdict.summaries[0].count[j] - trial.n_unfinished[j] + _PRIOR_ROWS
    variance = _variance(trial, j, mean)
    noise = math.sqrt((mean * (1 - mean) if variance is None else variance) / count)
    outlook = (
        "more rows are unlikely to help"
        if mean - noise > constraint.unit_alpha
        else "it would take many more labelled rows to tell whether it can be met"
    )
    bounds = "the target or the Similarity" if planner.has_state else "the target"
    lines = [
        f"The model falls short: {estimate}, against a target of {constraint.target:g}, so "
        f"{outlook}. Improve the model, or loosen {bounds}."
    ]
    grid = trial.tested.problem.grid
    if not (planner.has_state or constraint.binary or "max_cost" in grid.values):
        lines.append(
            "The costs may be the cause instead: a grid of max_lfdr alone does not prefer cheap "
            "rows. Fit on fresh rows with lambda_grid=None."
        )
    return lines


def _closest(trial: Trial, j: int) -> str:
    tested, n_unfinished = trial.tested, trial.n_unfinished[j]
    text = (
        f"The closest setting was {format_setting(tested.problem.grid[j])}: it had "
        f"{evidence_at(tested, 0, j)}, so p = {tested.verdict.p_values[0, j]:.2g}."
    )
    if n_unfinished:
        text += f" {n_unfinished:,} test streams ran out of rows and count as the worst."
    return text


def _variance(trial: Trial, j: int, mean: float) -> float | None:
    constraint, summary = trial.planner.constraint, trial.tested.verdict.summaries[0]
    if constraint.binary:
        return None
    is_unknown = constraint.bounded and summary.count[j] < _PRIOR_ROWS
    return mean * (1 - mean) if is_unknown else float(summary.variance[j])


def _rows_short(trial: Trial, j: int, needed: int) -> str:
    outlook, has_state = trial.outlooks[j], trial.planner.has_state
    n_finished = trial.tested.verdict.summaries[0].count[j] - trial.n_unfinished[j]
    needed = max(needed, math.ceil(1.25 * n_finished))  # As many as before did not do.
    allowed = needed * outlook.margin(needed) * 1.1
    labelled = round_up(allowed * outlook.wait / (1 - UNTESTED_SHARE))
    unlabeled = round_up(allowed * outlook.warm_up / (1 - UNLABELED_PLANNING_SHARE))
    lacks_unlabeled = unlabeled > trial.n_unlabeled
    lines = []
    if labelled > trial.n_labelled or not lacks_unlabeled:
        labelled = max(labelled, round_up(1.25 * trial.n_labelled))
        lines.append(
            f"Labelled rows fall short: about {labelled:,} are needed, all of them fresh, and "
            f"there are {trial.n_labelled:,}."
        )
    if lacks_unlabeled:
        lines.append(
            f"Unlabeled rows fall short: about {unlabeled:,} are needed as X_unlabeled, and there "
            f"are {trial.n_unlabeled:,}; a smaller n_select takes fewer."
        )
    what = "test selections" if has_state else "selections"
    return f"{' '.join(lines)} It takes about {round_up(needed):,} {what}."
