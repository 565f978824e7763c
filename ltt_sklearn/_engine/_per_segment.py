"""PerGroup(separate=True): each segment is calibrated alone, at a share of δ."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ltt_sklearn._core._grid import product_grid
from ltt_sklearn._core._outcome import DecisionVariesError
from ltt_sklearn._engine._calibrate import Scheme
from ltt_sklearn._engine._result import Part, Result
from ltt_sklearn._engine._sample import FitConfig, Sample, seed_for
from ltt_sklearn._engine._sweep import sweeps
from ltt_sklearn._utils._validation import counted
from ltt_sklearn.risks._groups import is_by_class, risk_in_segment, separate_grouping
from ltt_sklearn.rules._base import parameters_of

_MOST_EXPLAINED = 3


def calibrate_per_segment(
    scheme: Scheme, sample: Sample, config: FitConfig, delta: float | None
) -> Result:
    """Run the scheme in each segment that is large enough."""
    grouping, segments = separate_grouping(config.risks), sample.segments[0]
    assert grouping is not None and segments is not None
    if is_by_class(grouping):
        _check_classes_are_apart(sample, config)
    samples = dict(each_segment(sample, config))
    tested = [label for label, own in samples.items() if len(own) >= (grouping.min_size or 1)]
    may_overlap = sample.design.is_grouped
    share = share_of_delta(delta, len(samples if may_overlap else tested), may_overlap)

    results: dict[Any, Result] = {}
    n_failed = 0
    largest = max(samples, key=lambda label: len(samples[label]))
    for label in tested or [largest]:  # With none to test, one still gives the table's columns.
        own = config_in_segment(config, label)
        own = replace(own, explains_failure=n_failed < _MOST_EXPLAINED)
        results[label] = scheme(samples[label], own, share)
        n_failed += not results[label].is_certified

    methods = [results[label].method for label in tested]
    procedures = dict.fromkeys(each.method["procedure"] for each in results.values())
    method = {
        **results[largest].method,
        **sample.describe(),
        "p_values": sorted({name for each in methods for name in each["p_values"]}),
        "procedure": " or ".join(procedures),
        "n_settings": sum(each["n_settings"] for each in methods),
        "n_tested": min(sum(each["n_tested"] for each in methods), len(sample)),
        "delta_in_each_group": share,
    }
    if len({"objective_is_bound" in each for each in methods}) > 1:  # Some targets are "best".
        method |= {"objective": f"bound or {config.objectives[0].name}", "objective_is_bound": True}
    first = results[largest]
    parts = [results[label].parts[0] for label in tested] or [_nothing_tested(first, sample)]
    tools = first.objective, first.p_values, first.procedure, first.fallback
    untested = [label for label in segments.labels if not tested or label not in results]
    return Result(parts, first.guarantee, method, *tools, segments.title, untested)


def each_segment(sample: Sample, config: FitConfig) -> Iterator[tuple[Any, Sample]]:
    """Yield each segment that has rows, as the sample that a fit on it alone would have."""
    segments = sample.segments[0]
    assert segments is not None
    for label, members in zip(segments.labels, segments.members(), strict=True):
        if not len(members):
            continue
        rows, design = sample.rows.take(members), sample.design.take(members)
        if is_by_class(config.risks[0]):
            design = design.in_class(rows.load().truth[0])
        seed, name = seed_for(sample.seed, rows, config.rule), segments.name(label)
        yield (
            label,
            Sample(rows, [None] * len(config.risks), design, seed, sample.look, label, name),
        )


def config_in_segment(config: FitConfig, label: Any) -> FitConfig:
    """Return the settings of a fit on one segment alone, at that segment's targets."""
    return replace(config, risks=[risk_in_segment(risk, label) for risk in config.risks])


def share_of_delta(delta: float | None, n_segments: int, may_overlap: bool) -> float | None:
    """Return each segment's δ. Their tests are independent, unless a group may span segments."""
    if delta is None or n_segments < 2:
        return delta
    return delta / n_segments if may_overlap else -math.expm1(math.log1p(-delta) / n_segments)


def _nothing_tested(largest: Result, sample: Sample) -> Part:
    (part,) = largest.parts
    size = counted(part.n_units, "independent group" if sample.design.is_grouped else "row")
    table = {name: column[:0] for name, column in part.table.items()}
    reason = f"No segment reaches min_size: the largest has {size}."
    return Part(table, [], None, None, diagnosis=[reason], look=sample.look)


def _check_classes_are_apart(sample: Sample, config: FitConfig) -> None:
    """Refuse a λ for each class unless a row's loss depends on its own class's λ alone."""
    refusal = (
        "With by='y' and separate=True, a new row's class is unknown, so each class's setting "
        "decides only whether that class joins the row's set. That needs a rule such as "
        "PredictionSet, and risks that read coverage alone, such as Coverage. Leave "
        "separate=False for one setting that holds in every class."
    )
    if config.kind != "set" or config.rule.tags.cuts is None:
        raise ValueError(refusal)
    grid = product_grid({name: np.zeros(1) for name in parameters_of(config.rule.rule) or ()})
    coverage_alone = next(sweeps(config.rule, sample.rows.load(), grid))
    try:
        for outcome in coverage_alone.states:
            for risk in config.risks:
                risk.where(outcome)
                risk.loss(outcome)
    except DecisionVariesError:
        raise ValueError(refusal) from None
