"""A λ for each group: each group is calibrated alone, at a share of δ."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ltt_sklearn._calibration._choice import SeparateChoice
from ltt_sklearn._calibration._flow import Calibration, Scheme, calibrate
from ltt_sklearn._calibration._job import Job
from ltt_sklearn._calibration._on_average import calibrate_on_average
from ltt_sklearn._calibration._sample import Sample
from ltt_sklearn._calibration._sweeps import DecisionVariesError, sweeps
from ltt_sklearn._certification._certify import Tested
from ltt_sklearn._certification._issuing import Findings
from ltt_sklearn._core._grid import product_grid
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._validation import counted
from ltt_sklearn.risks._groups import risk_in_group, separate_grouping
from ltt_sklearn.rules._base import parameters_of

_MOST_EXPLAINED = 3


def scheme_for(job: Job, delta: float | None) -> Scheme:
    """Return the way to calibrate: with δ or in expectation, for all rows or group by group."""
    scheme: Scheme = calibrate_on_average if delta is None else calibrate
    return partial(calibrate_separately, scheme) if separate_grouping(job.risks) else scheme


def calibrate_separately(
    scheme: Scheme, sample: Sample, job: Job, delta: float | None
) -> Calibration:
    """Run the scheme in each group that is large enough, and put the results in one table."""
    grouping, groups = separate_grouping(job.risks), sample.groups[0]
    assert grouping is not None and groups is not None
    if grouping.by == "y":
        _check_classes_are_apart(sample, job)
        sample = replace(sample, sampling=sample.sampling.in_one_class())
    parts = dict(each_group(sample, job))
    tested = [label for label, part in parts.items() if len(part) >= (grouping.min_size or 1)]
    may_overlap = sample.sampling.design.is_grouped
    share = share_of_delta(delta, len(parts if may_overlap else tested), may_overlap)

    found: dict[Any, Calibration] = {}
    failed: list[Any] = []
    largest = max(parts, key=lambda label: len(parts[label]))
    for label in tested or [largest]:  # With none to test, one still shows the method.
        own = job_in_group(job, label)
        own = own if len(failed) < _MOST_EXPLAINED else replace(own, explain=_unexplained)
        found[label] = scheme(parts[label], own, share)
        failed += [label] if found[label].findings.best is None and tested else []

    leader, findings = found[largest], [found[label].findings for label in tested]
    results, starts = _one_table(leader.findings, findings, tested)
    chosen = {
        label: None if each.best is None else start + each.best
        for label, each, start in zip(tested, findings, starts, strict=False)
    }
    left_out = [label for label in groups.labels if label not in chosen]
    reasons = {label: " ".join(found[label].findings.diagnosis) for label in failed}
    choice = SeparateChoice({}, grouping, groups.title, {}, {}, left_out, reasons)
    constraints = [
        replace(constraint, group=groups.name(label), n_rows=len(parts[label].rows))
        for label, each in zip(tested, findings, strict=True)
        for constraint in each.constraints
    ]
    method = {
        **leader.findings.method,
        "p_values": sorted({name for each in findings for name in each.method["p_values"]}),
        "n_settings": len(results["certified"]),
        "n_rows": len(sample),
        "n_tested": min(sum(each.method["n_tested"] for each in findings), len(sample)),
        "delta_in_each_group": share,
    }
    diagnosis = [] if tested else [_none_is_large_enough(parts)]
    return replace(
        leader,
        findings=Findings(results, constraints, None, leader.findings.guarantee, method, diagnosis),
        notes={text: None for text, figures in leader.notes.items() if figures is None},
        separate=choice.at(results, chosen),
    )


def each_group(sample: Sample, job: Job) -> Iterator[tuple[Any, Sample]]:
    """Yield each group that has rows, as the sample that a fit on it alone would have."""
    groups = sample.groups[0]
    assert groups is not None
    for label, members in zip(groups.labels, groups.members(), strict=True):
        if len(members):
            yield label, sample.take(members, [None] * len(sample.groups), job.rule)


def job_in_group(job: Job, label: Any) -> Job:
    """Return the job of a fit on one group alone, at that group's targets."""
    return replace(job, risks=[risk_in_group(risk, label) for risk in job.risks])


def share_of_delta(delta: float | None, n_groups: int, may_overlap: bool) -> float | None:
    """Return each group's δ. The groups' tests are independent, unless a unit may span groups."""
    if delta is None or n_groups < 2:
        return delta
    return delta / n_groups if may_overlap else -math.expm1(math.log1p(-delta) / n_groups)


def _unexplained(tested: Tested) -> list[str]:
    return []


def _one_table(
    like: Findings, findings: list[Findings], labels: list[Any]
) -> tuple[dict[str, Array], list[int]]:
    """Return the groups' results one after another, and the row at which each begins."""
    sizes = [len(each.results["certified"]) for each in findings]
    table = {"group": np.fromiter(labels, object, len(labels)).repeat(sizes)}
    for name, column in like.results.items():
        table[name] = np.concatenate([column[:0], *(each.results[name] for each in findings)])
    return table, np.cumsum([0, *sizes]).tolist()


def _none_is_large_enough(parts: dict[Any, Sample]) -> str:
    largest = max(parts.values(), key=len)
    unit = "independent group" if largest.sampling.design.is_grouped else "row"
    return f"No group reaches min_size: the largest has {counted(len(largest), unit)}."


def _check_classes_are_apart(sample: Sample, job: Job) -> None:
    """Refuse a λ for each class unless a row's loss depends on its own class's λ alone."""
    refusal = (
        "With by='y' and separate=True, a new row's class is unknown, so each class's setting "
        "decides only whether that class joins the row's set. That needs a rule such as "
        "PredictionSet, and risks that read coverage alone, such as Coverage. Leave "
        "separate=False for one setting that holds in every class."
    )
    if job.kind != "set" or job.rule.tags.cuts is None:
        raise ValueError(refusal)
    grid = product_grid({name: np.zeros(1) for name in parameters_of(job.rule.rule) or ()})
    coverage_alone = next(sweeps(job.rule, sample.rows.load(), grid))
    try:
        for outcome in coverage_alone.states:
            for risk in job.risks:
                risk.where(outcome)
                risk.loss(outcome)
    except DecisionVariesError:
        raise ValueError(refusal) from None
