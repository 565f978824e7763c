"""The certificate of a selector, and the diagnosis when nothing is certified."""

import math
from dataclasses import replace

from ltt_sklearn._certificate._build import (
    Provenance,
    describe_choice,
    describe_outputs,
    make_claim,
)
from ltt_sklearn._certificate._certificate import Certificate, Claim
from ltt_sklearn._certificate._wording import (
    FRESH_ROWS,
    word_batch_selection,
    word_stream_selection,
)
from ltt_sklearn._core._grid import format_setting
from ltt_sklearn._engine._result import Result
from ltt_sklearn._inputs._reader import Reader
from ltt_sklearn._utils._validation import round_up
from ltt_sklearn.risks import RiskFunction
from ltt_sklearn.selection._calibration import (
    CalibrationRun,
    rule_at,
)
from ltt_sklearn.selection._candidates import as_constraints, counts_false_picks
from ltt_sklearn.selection._rule import DEFAULT_N_SELECT, Candidates, Rule
from ltt_sklearn.selection._stream import LOOSEN_SIMILARITY

_SETTINGS = ("level", "other_levels", "max_lfdr", "max_cost", "max_similarity")


def certificate_for_batch(
    reader: Reader, alpha: float, n_rows: int, notes: list[str], provenance: Provenance
) -> Certificate:
    """State the promise of Benjamini-Hochberg on conformal p-values."""
    words = word_batch_selection(alpha)
    (statement,), metric = words.statements, "false discovery rate"
    return Certificate(
        certified=True,
        guarantee="in expectation",
        promise=words.promise,
        claims=(
            Claim("false_discovery_rate", statement, metric, "at most", alpha, certified=True),
        ),
        assumptions=tuple(words.assumptions),
        notes=(*words.notes, *notes),
        rule="Benjamini-Hochberg",
        setting={"alpha": alpha},
        decision="select the rows of a batch with the smallest conformal p-values",
        method={"n_rows": n_rows, **provenance.method},
        **describe_outputs(reader),
        **provenance.fields(),
    )


def certificate_for_stream(
    reader: Reader,
    risks: list[RiskFunction],
    rule: Rule,
    n_select: int | None,
    result: Result,
    provenance: Provenance,
    notes: list[str],
) -> Certificate:
    """State the rule in use, its claims, and what they leave out."""
    constraints = list(result.constraints) or as_constraints(risks)
    part, delta = result.chosen.get(None), provenance.delta
    pairs = zip(constraints, risks, strict=True)
    targets = [(constraint.alpha, counts_false_picks(risk)) for constraint, risk in pairs]
    words = word_stream_selection(result, delta, targets, rule, n_select)
    claims = [
        replace(make_claim(constraint, part), statement=text)
        for constraint, text in zip(constraints, words.statements, strict=True)
    ]
    method = {**result.method, **provenance.method}
    if delta is not None:
        method |= {"objective": "forecast stopping time", "objective_is_cost": True}
        method |= describe_choice(result, is_cost=True)
    has_failed = delta is not None and part is None
    names = () if rule["max_lfdr"] < 0 else _SETTINGS
    return Certificate(
        certified=part is not None,
        guarantee=result.guarantee,
        promise=words.promise,
        claims=tuple(claims),
        assumptions=tuple(words.assumptions),
        notes=(*words.notes, *notes),
        diagnosis=(*result.parts[0].diagnosis, FRESH_ROWS) if has_failed else (),
        rule="II-COS",
        setting={name: rule.get(name) for name in names if rule.get(name) not in (None, math.inf)},
        decision=_decision(rule),
        method=method,
        **describe_outputs(reader),
        **provenance.fields(),
    )


def describe_forecast(
    stopping_time: float, n_select: int | None, is_extrapolated: bool
) -> list[str]:
    """Say how long a stream will take, if it is expected to finish."""
    if math.isinf(stopping_time):
        return []
    quota = n_select or DEFAULT_N_SELECT
    text = f"Forecast: about {round_up(stopping_time):,} rows for {quota:,} selections"
    if n_select is None:
        text += "; the stream never stops"
    if is_extrapolated:
        text += ". It is extrapolated from simulations that ended sooner, and the rule could stall"
    return [f"{text}."]


def _decision(rule: Rule) -> str:
    if rule["max_lfdr"] < 0:
        return "select no row"
    text = "select each row with a local FDR up to max_lfdr"
    if "max_cost" in rule:
        text += " and an expected cost up to max_cost"
    if math.isfinite(rule["level"]):
        text += " that keeps the mean expected cost within level"
    if "other_levels" in rule:
        text += ", and that of each later risk within other_levels"
    return text if rule["kernel"] is None else f"{text}, and the similarity within max_similarity"


def explain(run: CalibrationRun) -> list[str]:
    """Say why nothing was certified: the closest setting, and what stopped it."""
    tested = run.tested
    order = tested.problem.safest_first()
    if math.isinf(run.forecasts[order[0]].wait):
        rule = run.planner.rule
        grid = tested.problem.grid
        if grid.origin == "user":
            rule = rule_at(rule, {name: values.max() for name, values in grid.values.items()})
        has_started = any(forecast.n_picks for forecast in run.forecasts)
        return [
            explain_stall(rule, run.planner.rows, has_started),
            f"The local FDR was estimated on {len(run.planner.realized_cost):,} labelled rows.",
        ]
    p_values = tested.verdict.p_values[0]
    counts = tested.verdict.summaries[0].count
    j = int(min(order, key=lambda j: (p_values[j], counts[j] == 0)))
    constraint = tested.problem.constraints[0]
    estimate = constraint.to_metric(tested.verdict.summaries[0].estimate[j])
    closest = (
        f"The closest setting was {format_setting(tested.problem.grid[j])}: it had "
        f"{constraint.evidence(estimate, int(counts[j]))}, so p = {p_values[j]:.3g}."
    )
    if run.n_unfinished[j]:
        closest += f" {run.n_unfinished[j]:,} test streams did not finish, and count as the worst."
    return [closest, _cause(run, j)]


def _cause(run: CalibrationRun, j: int) -> str:
    """Say whether the procedure, the model or the number of rows stopped setting ``j``."""
    tested = run.tested
    planner = run.planner
    if tested.verdict.p_values[0, j] <= tested.delta / len(run.forecasts):
        return (
            f"That is strong evidence, but {type(tested.procedure).__name__} did not reach it. "
            "Use Holm(), which needs no order, or more rows with procedure=None."
        )
    summary = tested.verdict.summaries[0]
    n_finished = summary.count[j] - run.n_unfinished[j]
    total_loss = summary.total[j] - run.n_unfinished[j]
    if n_finished and total_loss >= planner.constraint.unit_alpha * n_finished:
        text = "The model falls short of the target on these rows. Improve it, or loosen the target"
        if planner.has_similarity:
            return f"{text} or the Similarity."
        if not planner.constraint.binary and "max_cost" not in tested.problem.grid.values:
            return f"{text}. Or use lambda_grid=None: max_lfdr alone does not prefer cheap rows."
        return f"{text}."
    fix = "Label more rows, or improve the model."
    forecast = run.forecasts[j]
    if planner.n_unlabeled * forecast.wait < planner.n_labelled * forecast.warm_up:
        fix = "Unlabeled rows are the limit: pass more as X_unlabeled, or lower n_select."
    return (
        f"There are too few {tested.problem.constraints[0].noun} to certify it. {fix} "
        "ltt_sklearn.model_selection.required_sample_size says how many selections a test needs."
    )


def explain_stall(rule: Rule, rows: Candidates, has_started: bool) -> str:
    """Say why simulated streams never start or never finish, and which setting to change."""
    if has_started:
        return (
            "In simulated streams of calibration rows the rule stalls: soon no row keeps the "
            f"similarity within {rule['max_similarity']:.3g}. {LOOSEN_SIMILARITY}"
        )
    is_cheap = rows.cost <= rule["level"]
    if "other_levels" in rule:
        is_cheap &= (rows.other_costs <= rule["other_levels"]).all(axis=1)
        if not is_cheap.any():
            lowest = ", ".join(f"{each.min():.3g}" for each in (rows.cost, *rows.other_costs.T))
            return (
                "The rule cannot start: no row's expected costs are within every risk's alpha. "
                f"The lowest of each are {lowest}. Raise an alpha, label more rows, or improve "
                "the model."
            )
    if is_cheap.any():
        cause = (
            f"local FDR is {rows.lfdr[is_cheap].min():.3g}, above max_lfdr={rule['max_lfdr']:g}. "
            "Raise max_lfdr"
        )
    else:
        cause = (
            f"expected cost of a row (by default, its local FDR) is {rows.cost.min():.3g}, above "
            f"{rule['level']:.3g}. Raise the risk's alpha"
        )
    return f"The rule cannot start: the lowest {cause}, label more rows, or improve the model."
