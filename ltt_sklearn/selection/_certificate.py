"""The certificate of a selector, and the diagnosis when nothing is certified."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ltt_sklearn._certification._certificate._data import Certificate, Claim
from ltt_sklearn._certification._diagnosis import FRESH_ROWS, evidence_at
from ltt_sklearn._certification._issuing import (
    Findings,
    claim_at,
    describe_outputs,
    objective_at,
    promise,
    versions,
)
from ltt_sklearn._certification._rows_needed import rows_needed
from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._core._grid import format_setting
from ltt_sklearn._inputs._reader import ModelReader
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._validation import round_up
from ltt_sklearn.risks import RiskFunction
from ltt_sklearn.selection._inputs import as_constraint, counts_false_picks
from ltt_sklearn.selection._learn_then_test import (
    UNLABELED_PLANNING_SHARE,
    UNTESTED_SHARE,
    Trial,
    rule_at,
)
from ltt_sklearn.selection._rule import NOMINAL_QUOTA, Rule, bounds_every_pair
from ltt_sklearn.selection._stream import why_replays_fail

_ASSUMES = (
    "the rows given to fit are independent, drawn like the stream, and did not shape the model or "
    "these settings."
)
_SCORE_TELLS_ALL = "the score tells all that the row does about its label"
_PLAIN = "II-COS, not certified. The control is asymptotic: as the calibration rows grow in number,"
_MAY_EXCEED = (
    "With these rows a mean may exceed its bound, the more so under a tight similarity bound. "
    "For a finite-sample guarantee, set delta, and fit on rows that you have not used to choose "
    "the model or these settings."
)
_OVER_STREAMS = (
    "The expectation is over streams: any one stream may exceed it. It covers all of the "
    "selections, and not a part of them that you choose afterwards."
)


def certificate_for_batch(
    reader: ModelReader, alpha: float, n_rows: int, notes: list[str], **fields: Any
) -> Certificate:
    """State the promise of Benjamini-Hochberg on conformal p-values."""
    statement = f"the expected false share of a batch's selections is at most {alpha:.6g}"
    metric = "false discovery rate"
    claim = Claim("false_discovery_rate", statement, metric, "at most", alpha, certified=True)
    scope = (
        "Any one batch may exceed it. It covers all of the selections from one batch, and not a "
        "part of them that you choose afterwards, nor several batches pooled."
    )
    return Certificate(
        **describe_outputs(reader),
        certified=True,
        guarantee="in expectation",
        delta=None,
        promise="Controlled in finite samples. On average over the calibration rows and the batch:",
        claims=(claim,),
        assumptions=(_ASSUMES.replace("the stream", "the batch's rows"),),
        notes=(scope, *notes),
        rule="Benjamini-Hochberg",
        setting={"alpha": alpha},
        decision="select the rows of a batch with the smallest conformal p-values",
        method={"n_rows": n_rows},
        versions=versions(),
        **fields,
    )


def draft_for_selector(
    reader: ModelReader,
    risk: RiskFunction,
    delta: float | None,
    findings: Findings | None,
    **fields: Any,
) -> Certificate:
    """Write what does not depend on the chosen λ; without ``delta`` there are no findings."""
    own: dict[str, Any] = {
        "certified": False,
        "guarantee": "asymptotic",
        "promise": _PLAIN,
        "assumptions": [_ASSUMES, f"{_SCORE_TELLS_ALL}."],
    }
    if findings is not None and delta is not None:
        is_certified = findings.best is not None
        failure = (
            f"Nothing was certified at delta={delta:g}, so nothing is selected. The aim was that "
            f"{_individual(risk)}."
        )
        objective = {"objective": "forecast stopping time", "objective_is_cost": True}
        own = {
            "certified": is_certified,
            "guarantee": findings.guarantee,
            "promise": promise(findings.guarantee, delta, [], True) if is_certified else failure,
            "assumptions": [_ASSUMES],
            "diagnosis": [] if is_certified else [*findings.diagnosis, FRESH_ROWS],
            "method": {**findings.method, **objective, "chosen_by": "objective"},
        }
    shared: dict[str, Any] = {
        "delta": delta,
        "claims": (),
        "rule": "II-COS",
        "versions": versions(),
    }
    return Certificate(**(describe_outputs(reader) | shared | own | fields))


def complete_for_selector(
    draft: Certificate,
    constraint: Constraint,
    risk: RiskFunction,
    rule: Rule,
    n_select: int | None,
    results: dict[str, Array],
    index: int | None,
    notes: list[str],
) -> Certificate:
    """Add the rule in use, its claim and what the claim leaves out."""
    claim, has_state = claim_at(constraint, results, index), rule["kernel"] is not None
    statement, limits = _individual(risk), []
    bound = f"{rule['max_similarity'] or 0:.4g}"
    similarity = (
        "the mean similarity between correct selections, as a ratio of expectations, is at most "
        f"{bound}"
    )
    plain = f"  - {similarity}"
    uncertified = f"Asymptotic only, if {_SCORE_TELLS_ALL}, and not certified: {similarity}."
    if bounds_every_pair(rule):
        plain = uncertified = f"Always: no two selections have a similarity above {bound}."
    if draft.delta is None:
        limits = [plain, _MAY_EXCEED] if has_state else [_MAY_EXCEED]
    elif index is not None and has_state:
        statement = f"at selection {n_select:,}, {statement}"
        limits = [
            _OVER_STREAMS,
            f"Not covered: a stream that ends before selection {n_select:,}.",
            uncertified,
        ]
    elif index is not None:
        when = "time or number" if constraint.alpha >= 0 else "number"
        statement, limits = f"at every fixed {when} of selections, {statement}", [_OVER_STREAMS]
    setting = {name: rule.get(name) for name in ("level", "max_lfdr", "max_cost", "max_similarity")}
    setting = {} if rule["max_lfdr"] < 0 else setting  # Nothing was certified.
    return replace(
        draft,
        claims=(replace(claim, statement=statement),),
        notes=(*limits, *notes),
        setting={name: value for name, value in setting.items() if value not in (None, math.inf)},
        decision=_decision(rule),
        method=objective_at(draft.method, results, index) if results else draft.method,
    )


def describe_forecast(
    stopping_time: float, n_select: int | None, is_extrapolated: bool
) -> list[str]:
    """Say how long a stream will take, if it is expected to finish."""
    if math.isinf(stopping_time):
        return []
    quota = n_select or NOMINAL_QUOTA
    text = f"Forecast: about {round_up(stopping_time):,} rows for {quota:,} selections"
    if n_select is None:
        text += "; the stream never stops"
    if is_extrapolated:
        text += ". It is extrapolated from trial runs that ended sooner, and the rule could stall"
    return [f"{text}."]


def _individual(risk: RiskFunction) -> str:
    is_rate = counts_false_picks(risk)
    subject = "false selection proportion" if is_rate else "mean cost of the selections"
    return f"the expected {subject} is at most {as_constraint(risk).alpha:.6g}"


def _decision(rule: Rule) -> str:
    if rule["max_lfdr"] < 0:
        return "select no row"
    text = "select each row with a local FDR up to max_lfdr"
    if "max_cost" in rule:
        text += " and an expected cost up to max_cost"
    if math.isfinite(rule["level"]):
        text += " that keeps the mean expected cost within level"
    return text if rule["kernel"] is None else f"{text}, and the similarity within max_similarity"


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
