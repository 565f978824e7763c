"""Conformal risk control: the loosest λ whose risk meets the target in expectation."""

from dataclasses import replace

import numpy as np

from ltt_sklearn._calibration._flow import Calibration, calibrate
from ltt_sklearn._calibration._job import Job
from ltt_sklearn._calibration._measure import outcome_at
from ltt_sklearn._calibration._sample import Sample
from ltt_sklearn._calibration._sweeps import grid_scores
from ltt_sklearn._certification._certify import Tested
from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._core._grid import Grid, product_grid
from ltt_sklearn._core._outcome import Rows
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._parallel import BATCH_CELLS
from ltt_sklearn._utils._validation import declared
from ltt_sklearn.p_values import HoeffdingBentkus, LossSummary
from ltt_sklearn.procedures import FWERProcedure, Problem, ProcedureTags, Verdict
from ltt_sklearn.procedures._base import verdict_on
from ltt_sklearn.risks._constraints import checked_losses
from ltt_sklearn.rules._base import parameters_of

_POINTS_A_PASS, _ROUNDING = 300, 1e-9
_USE_DELTA = "Set delta, such as 0.1, for a guarantee that holds with high probability."
ON_AVERAGE = (
    "The promise is about the average over calibration samples. The setting from this one sample "
    "may miss the target, and often does by a little."
)


class _ConformalRiskControl(FWERProcedure):
    """Passes each λ that would meet every target even with one more row of the largest loss."""

    def __ltt_tags__(self) -> ProcedureTags:
        return ProcedureTags(observed_grid=lambda *case: True)

    def certify(self, problem: Problem, delta: float) -> Verdict:
        safest, passes = int(problem.safest_first()[0]), []
        for constraint, summary in zip(problem.constraints, problem.summaries, strict=True):
            _check_safe_end(constraint, *summary.per_row(safest))
            passes.append(_excess(constraint, summary) <= _ROUNDING)
        return verdict_on(problem, np.ones(np.shape(passes)), np.all(passes, axis=0), np.nan)


def calibrate_on_average(sample: Sample, job: Job, delta: float | None = None) -> Calibration:
    """Find the loosest λ that passes. A default grid is refined until no score lies next to it."""
    risks = job.stated()
    name, safer = _one_safe_direction(job, risks)
    safest = _safest_value(job, name, safer)
    is_table = job.rule.task.kind == "multilabel"
    rows = sample.rows.take(slice(BATCH_CELLS // len(job.rule.task.classes) if is_table else None))
    _check_any_row_is_safe(job, risks, rows.load(), {name: safest})

    # The procedure reads neither δ nor the p-values.
    job = replace(job, procedure=_ConformalRiskControl(), p_value=HoeffdingBentkus())
    job = replace(job, explain=_too_few_rows)
    if job.grid is not None:
        values = job.grid.values[name]
        values = values if safest in values else np.append(values, safest)
        found = calibrate(sample, replace(job, grid=product_grid({name: values})), 0.5)
    else:
        untried, tried = _candidates(job, rows.load(), name, safer), np.array([safest])
        while True:
            step = len(untried) // _POINTS_A_PASS + 1
            tried = safer * np.unique(safer * np.append(tried, untried[::step]))[::-1]
            grid: Grid = product_grid({name: tried}, "observed")
            found = calibrate(sample, replace(job, grid=grid), 0.5)
            untried = _between(untried, tried, found.findings.results["certified"], safer)
            if not len(untried):
                break
    return _without_p_values(found, job, name, safer, safest)


def _without_p_values(
    found: Calibration, job: Job, name: str, safer: int, safest: float
) -> Calibration:
    findings, results = found.findings, dict(found.findings.results)
    for column in ["p_value", *(f"{each.name}_p_value" for each in findings.constraints)]:
        results[column] = np.full(len(results[column]), np.nan)
    best, method = findings.best, {"p_values": [], "procedure": "conformal risk control"}
    if best is not None and not job.has_own_objective:
        passed = np.flatnonzero(results["certified"])
        best = int(passed[np.argmin(safer * results[f"param_{name}"][passed])])
        method["chosen_by"] = "loosest"
    changes = {"results": results, "best": best, "method": findings.method | method}
    return replace(
        found,
        findings=replace(findings, guarantee="in expectation", **changes),  # type: ignore[arg-type]
        fallback={name: safest},
        notes={ON_AVERAGE: None, **found.notes},
        p_values=[None],
        procedure=None,
    )


def _excess(constraint: Constraint, summary: LossSummary) -> Array:
    """Return by how much the losses, with one more of the largest size, exceed the target."""
    alpha = constraint.unit_alpha
    return summary.total + summary.largest - alpha * (summary.count + 1)


def _one_safe_direction(job: Job, risks: list[Constraint]) -> tuple[str, int]:
    """Return the rule's parameter and its safer direction, if the theorem covers the job."""
    if job.p_value is not None or job.procedure is not None:
        raise ValueError("delta=None uses no p-value and no procedure. Leave both None.")
    for risk, constraint in zip(job.risks, risks, strict=True):
        if constraint.structure != "monotone" or len(set(declared(risk).outcome_weights)) > 1:
            raise ValueError(
                "delta=None needs a monotone risk, such as Recall or Coverage: the same rows "
                "count at every setting, and no row's loss rises as the setting gets safer. "
                f"{constraint.source} is not one. {_USE_DELTA}"
            )
        if not constraint.bounded:
            raise ValueError(
                f"delta=None needs a bounded loss, and that of {constraint.source} has no bound. "
                "Give it finite bounds, chosen without looking at these rows."
            )
        if constraint.safer != risks[0].safer:
            raise ValueError(
                f"delta=None needs one setting that is safest for all the risks, and "
                f"{risks[0].source} and {constraint.source} have different ones. {_USE_DELTA}"
            )
    if len(job.grid.values if job.grid else parameters_of(job.rule.rule) or ()) != 1:
        raise ValueError(
            f"delta=None needs a rule with one parameter, unlike {job.rule.name}. {_USE_DELTA}"
        )
    return next(iter(risks[0].safer.items()))


def _safest_value(job: Job, name: str, safer: int) -> float:
    values = [end[name] for end in job.rule.tags.ends]
    if not values and job.rule.tags.cuts:
        return safer * np.inf
    values += job.grid.values[name].tolist() if job.grid else []
    return max(values, key=lambda value: safer * value)


def _check_any_row_is_safe(
    job: Job, risks: list[Constraint], rows: Rows, safest: dict[str, float]
) -> None:
    """Try the safest λ with other labels too, since these rows may lack the ones that it misses."""
    if np.isneginf(rows.outputs).any():
        raise ValueError(
            "delta=None cannot take a score of -inf: no setting ever selects such a row, and the "
            f"safest setting must meet the target on any row. {_USE_DELTA}"
        )
    if rows.task.kind in ("binary", "multiclass"):
        others = replace(rows, truth=(rows.truth.astype(np.intp) + 1) % len(rows.task.classes))
        outcome = outcome_at(job.rule, job.kind, others, safest)
        for risk, constraint in zip(job.risks, risks, strict=True):
            _check_safe_end(constraint, *checked_losses(risk, constraint, outcome))


def _check_safe_end(constraint: Constraint, losses: Array, counted: Array | None) -> None:
    is_over = losses > constraint.unit_alpha + _ROUNDING
    if (is_over if counted is None else is_over & counted).any():
        raise ValueError(
            "delta=None needs the rule's safest setting to meet the target on every possible row, "
            f"and for {constraint.source} it does not. {_USE_DELTA}"
        )


def _candidates(job: Job, rows: Rows, name: str, safer: int) -> Array:
    """Return, for each score, the loosest λ that has that score on its safe side.

    The λ is moved a little further where the score itself is not on the safe side, and where rows
    tie, since a model's last digits can differ from batch to batch.
    """
    tags = job.rule.tags
    cuts, counts = np.unique(safer * grid_scores(job.rule, rows)[0], return_counts=True)
    cuts = cuts.astype(np.float64)
    room = np.append(np.diff(cuts), np.abs(cuts[-1]) + 1) / 2
    share = np.where(counts > 1, 1e-5, 0 if safer != tags.sign else _ROUNDING)
    moved = cuts + np.minimum(room, share * (np.abs(cuts) + room))
    if tags.kind == "interval":  # Its bounds are rounded, and may just miss the truth.
        moved = np.unique(np.append(moved, cuts + _ROUNDING * np.abs(cuts)))
    values = safer * moved
    return values[tags.allows(**{name: values})] if tags.allows else values


def _between(candidates: Array, tried: Array, passed: Array, safer: int) -> Array:
    """Return the candidates that are looser than all that passed and safer than all that failed."""
    if not passed.any():
        return candidates[:0]
    safety = safer * candidates
    loosest, failed = (safer * tried[passed]).min(), (safer * tried[~passed]).max(initial=-np.inf)
    return candidates[(failed < safety) & (safety < loosest)]


def _too_few_rows(tested: Tested) -> list[str]:
    problem, safest = tested.problem, int(tested.problem.safest_first()[0])
    pairs = list(zip(problem.constraints, problem.summaries, strict=True))
    constraint, summary = max(pairs, key=lambda pair: _excess(*pair)[safest])
    fewest = int(np.ceil(summary.largest / constraint.unit_alpha - 1 - _ROUNDING))
    noun = f"{constraint.noun} of the largest weight" if constraint.by_unit else constraint.noun
    return [
        f"There are too few rows for '{constraint.statement()}': even the safest setting takes at "
        f"least {fewest:,} {noun}, and there are {summary.count[safest]:,}."
    ]
