"""The sentences of every guarantee: what is promised, what is assumed, and what is left out."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ltt_sklearn._core._constraint import Constraint, common_direction
from ltt_sklearn._core._design import Design
from ltt_sklearn._core._grid import format_setting
from ltt_sklearn._engine._result import Result
from ltt_sklearn._inputs._labels import show_group
from ltt_sklearn._utils._validation import counted, listed
from ltt_sklearn.rules._base import BoundRule

FRESH_ROWS = (
    "Any retry needs fresh rows. Using these rows again voids the guarantee, whether with another "
    "model, target, setting or seed, or with more rows added to them."
)
_KEEP_THE_SETTINGS = (
    "Adding rows with partial_fit keeps the guarantee. Another model, target or setting needs a "
    "new calibrator and fresh rows."
)

_TRY_DECLINING = (
    "This rule answers every row. One that declines the unsure rows may meet the target: "
    "rule=ConfidenceAbstention() or rule=AbstentionBand()."
)

TRY_BEST = (
    'To learn what can be promised, give the next sample a target of "best" in place of a number.'
)
_BOUNDS = (
    'Where the target was "best", the figure promised is a confidence bound, and the one observed '
    "is only an estimate. The bounds at all the settings in results_ hold at once."
)
_ANSWERS_ALL = (
    "With abstain_label=None, predict answers every row, and the guarantee covers only those that "
    "answered(X) marks."
)
_ON_AVERAGE = (
    "The promise is about the average over calibration samples. The setting from this one sample "
    "may miss the target, and often does by a little."
)
_STOPPED_EARLY = (
    "Each threshold's test stopped as soon as it passed, so the observed figure is probably too "
    "good. The guarantee allows for that."
)
_ALL_SEGMENTS_SEEN = (
    "each group lies within one segment, or else every calibration sample would test the same "
    "segments."
)
# For each scope of an ActiveCalibrator: the rows that the claims are about, and what is random.
_SCOPES = {
    "future": ("future rows", "the pool and the choice of rows to label"),
    "pool": ("the pool's own rows, and no others", "the choice of rows to label"),
}
_MOST_NAMED = 10


def promise(
    guarantee: str, delta: float | None, about: str = "", chance: str = "the calibration rows"
) -> str:
    """Write the sentence that opens the summary of a success."""
    if delta is None:
        return f"Certified{about} in expectation (finite-sample). On average over {chance}:"
    level = f"{100 * (1 - delta):.10g}% over {chance} (delta={delta:g}):"
    if guarantee == "asymptotic":
        return f"Certified (asymptotic only){about}. With probability approaching {level}"
    return f"Certified (finite-sample){about}. With probability at least {level}"


def no_promise(delta: float | None, constraints: list[Constraint]) -> str:
    """Write the sentence that opens the summary of a failure."""
    wanted = listed([constraint.statement() for constraint in constraints], 3)
    level = "in expectation" if delta is None else f"at delta={delta:g}"
    that = f" that {wanted}" if wanted else ""
    return f"Nothing was certified {level}, so there is no guarantee{that}."


def word_promise(result: Result, delta: float | None, method: Mapping[str, Any]) -> str:
    """Say what is promised, and about which rows or segments."""
    about, chance = "", "the calibration rows"
    if "scope" in method:
        rows, chance = _SCOPES[method["scope"]]
        about = f"{rows} (scope={method['scope']!r})"
    if not result.chosen:
        failure = no_promise(delta, result.constraints)
        return f"{failure} The claim was about {about}." if about else failure
    if not result.is_certified:
        about = f"{len(result.chosen):,} of {counted(len(result.latest), 'segment')}"
    return promise(result.guarantee, delta, about and f" for {about}", chance)


def independence(rows: str, like: str, is_sampled: bool = False) -> str:
    """Write the assumption behind every guarantee."""
    exception = " except as stated below" if is_sampled else ""
    return (
        f"the {rows} are independent, drawn like the {like}{exception}, and did not shape the "
        "model or these settings."
    )


def word_assumptions(result: Result, design: Design, method: Mapping[str, Any]) -> tuple[str, ...]:
    """Say what a calibrator's guarantee rests on."""
    is_sampled = bool(design.class_rates or design.max_sample_weight)
    if method.get("scope") == "pool":
        found = ["the model and these settings were fixed before the rows to label were chosen."]
    elif "scope" in method:
        found = [independence("pool's rows", "future rows")]
    elif design.is_grouped:
        found = [independence("groups", "future groups", is_sampled)]
    else:
        found = [independence("calibration rows", "future rows", is_sampled)]
    for label, rate in method.get("sampling_rate", ()):
        found.append(f"each row of class {label!r} was kept independently, with chance {rate:g}.")
    if design.max_sample_weight:
        found.append(
            f"{' times '.join(design.weight_names)} is in proportion to 1 over the chance of being "
            f"sampled, and no row could weigh more than {design.max_sample_weight:g}."
        )
    if design.is_grouped:
        if any(constraint.sampled_in_groups for constraint in result.constraints):
            found.append(
                "for the claim to hold over all rows pooled, no group could have more than "
                f"{counted(design.cap, 'sampled row')} among those that count."
            )
        if result.is_separate or any(each.grouping is not None for each in result.constraints):
            found.append(_ALL_SEGMENTS_SEEN)
    if result.guarantee == "in expectation":
        found.append("the rule's safest setting meets the target on every possible row.")
    if method.get("n_skipped") and method["rows_chosen"] != "by score":
        found.append("whether a row was skipped depends on that row alone.")
    return tuple(found)


def word_table_assumptions(constraints: list[Constraint], is_grouped: bool) -> tuple[str, ...]:
    """Say what a guarantee rests on, if the user computed the losses."""
    unit = "groups" if is_grouped else "rows"
    found = [independence(unit, f"future {unit}")]
    if not all(constraint.binary for constraint in constraints):
        found.append("no future loss lies outside the bounds.")
    return tuple(found)


def word_candidates(certified: list[Any], best: Any, method: Mapping[str, Any]) -> str:
    """Name the certified candidates, and the reason for the choice among them."""
    extreme = "lowest" if method["objective_is_cost"] else "highest"
    return (
        f"Best: {best!r}, with the {extreme} {method['objective']} among those certified. The "
        f"guarantee covers each of these: {listed(list(map(repr, certified)), _MOST_NAMED)}."
    )


def word_notes(
    result: Result,
    rule: BoundRule,
    risk_notes: list[str],
    method: Mapping[str, Any],
    has_only: bool,
) -> tuple[str, ...]:
    """Say what else a reader should know. ``risk_notes`` each have a slot for a figure."""
    notes = []
    if result.chosen:
        if "scope" in method:
            notes.append(_describe_labels(method))
        if method.get("rows_chosen") == "by score":
            notes.append(_STOPPED_EARLY)
        if result.guarantee == "in expectation":
            notes.append(_ON_AVERAGE)
        if any(constraint.is_open for constraint in result.constraints):
            notes.append(_BOUNDS)
        notes += _fill_notes(result, risk_notes)
        if (part := result.chosen.get(None)) and not result.is_separate and part.look is not None:
            unit = "group" if "n_groups" in method else "row"
            notes.append(f"This evidence is from the look at the first {part.n_units:,} {unit}s.")
        if has_only:
            notes.append("Only the segments that the claims name are covered.")
        elif any(constraint.group is not None for constraint in result.constraints):
            notes.append("A segment that the calibration rows do not include is not covered.")
        if rule.may_decline and rule.task.abstain_label is None:
            notes.append(_ANSWERS_ALL)
    if result.untested_segments:
        names = _name_segments(result, result.untested_segments)
        notes.append(f"Too small to test, and not covered: {names}.")
    return tuple(notes)


def word_diagnosis(
    result: Result, rule: BoundRule, has_fallback: bool, method: Mapping[str, Any]
) -> tuple[str, ...]:
    """Say why nothing passed, or not every segment, and what would help."""
    if result.is_certified:
        return ()
    lines = [_describe_labels(method)] if "scope" in method else []
    chosen = result.chosen
    failed = [part for part in result.latest if part.segment not in chosen]
    if result.is_separate and failed:
        fallback = "left to the last model" if rule.tags.has_stages else "given the safest setting"
        fate = f", and {fallback}" if has_fallback else ""
        lines.append(f"Not certified{fate}: {_name_segments(result, [p.segment for p in failed])}.")
        for part in (part for part in failed if part.diagnosis):
            lines.append(f"In {_name_segments(result, [part.segment])}: {' '.join(part.diagnosis)}")
    else:
        lines += result.parts[0].diagnosis
    if _may_gain_by_declining(rule, result.constraints):
        lines.append(_TRY_DECLINING)
    is_one_fit = result.guarantee != "in expectation" and not {"scope", "n_looks"} & set(method)
    if is_one_fit and not all(constraint.is_open for constraint in result.constraints):
        lines.append(TRY_BEST)
    return (*lines, _KEEP_THE_SETTINGS if "n_looks" in method else FRESH_ROWS)


def _describe_labels(method: Mapping[str, Any]) -> str:
    how = f"chosen {method['rows_chosen']}"
    if method["rows_chosen"] != "by score":
        how = "drawn at random"
        if method["scope"] == "pool":
            how = f"from {method['n_rows']:,} random draws with replacement"
    text = (
        f"It used {counted(method['n_labels'], 'label')} on a pool of {method['n_pool']:,} rows, "
        f"{how}. The budget was {method['budget']:,}."
    )
    if method["n_skipped"]:
        text += f" The worst label was assumed for {counted(method['n_skipped'], 'skipped row')}."
    return text


def _fill_notes(result: Result, sentences: list[str]) -> list[str]:
    """Put the figures into the risks' notes. Of several segments, give the two extremes."""
    notes = []
    for k, sentence in enumerate(sentences):
        parts = [part for part in result.chosen.values() if k < len(part.figures)]
        parts.sort(key=lambda part: part.figures[k][part.chosen])
        for part in dict.fromkeys(parts[:1] + parts[-1:]):
            where = f"In {_name_segments(result, [part.segment])}: " if result.is_separate else ""
            notes.append(where + sentence.format(part.figures[k][part.chosen]))
        if len(parts) > 2:
            notes.append("The other segments lie between those two.")
    return notes


def _name_segments(result: Result, labels: Sequence[Any]) -> str:
    return f"{result.segment_title} {listed(list(map(show_group, labels)), _MOST_NAMED)}"


def _may_gain_by_declining(rule: BoundRule, constraints: list[Constraint]) -> bool:
    """Tell whether a rule that labels every row has no setting that is safe for all the risks."""
    return (
        bool(constraints)
        and rule.tags.kind == "label"
        and not (rule.tags.declines or rule.tags.has_stages)
        and not common_direction(constraints)
        and all(constraint.structure != "monotone" for constraint in constraints)
    )


def name_rule(certificate: Any) -> str:
    """Name a certificate's rule, with its λ."""
    if certificate.groups:
        return f"{certificate.rule}, with a setting for each segment"
    setting = format_setting(certificate.setting, exact=True)
    return f"{certificate.rule}({setting})" if setting else certificate.rule


# Selectors.

_SCORE_TELLS_ALL = "the score tells all that the row does about its label"
_ASYMPTOTIC = (
    "II-COS, not certified. The control is asymptotic: as the calibration rows grow in number,"
)
_MAY_EXCEED = (
    "With these rows a mean may exceed its bound, the more so under a tight similarity bound. "
    "For a finite-sample guarantee, {}, and fit on rows that you have not used to choose "
    "the model or these settings."
)
_OVER_STREAMS = (
    "The expectation is over streams: any one stream may exceed it. It covers all of the "
    "selections, and not a part of them that you choose afterwards."
)


class SelectorWording(NamedTuple):
    """The sentences of a selector's certificate."""

    promise: str
    statements: list[str]  # One for each risk.
    assumptions: list[str]
    notes: list[str]


def word_batch_selection(alpha: float) -> SelectorWording:
    """State the promise of Benjamini-Hochberg on conformal p-values."""
    scope = (
        "Any one batch may exceed it. It covers all of the selections from one batch, and not a "
        "part of them that you choose afterwards, nor several batches pooled."
    )
    return SelectorWording(
        "Controlled in finite samples. On average over the calibration rows and the batch:",
        [f"the expected false share of a batch's selections is at most {alpha:.6g}"],
        [independence("rows given to fit", "batch's rows")],
        [scope],
    )


def word_stream_selection(
    result: Result,
    delta: float | None,
    targets: list[tuple[float, bool]],
    rule: Mapping[str, Any],
    n_select: int | None,
) -> SelectorWording:
    """State the promise of II-COS, given each risk's α and whether it counts false picks."""
    subjects = "mean cost of the selections", "false selection proportion"
    claims = [f"the expected {subjects[is_rate]} is at most {a:.6g}" for a, is_rate in targets]
    assumed = independence("rows given to fit", "stream")
    similarity = [] if rule["kernel"] is None else [_word_similarity(rule, delta)]
    if delta is None:
        assumptions = [assumed, f"{_SCORE_TELLS_ALL}."]
        caveat = _MAY_EXCEED.format("set delta" if len(targets) == 1 else "use LTTCalibrator")
        return SelectorWording(_ASYMPTOTIC, claims, assumptions, [*similarity, caveat])
    if not result.chosen:
        failure = f"Nothing was certified at delta={delta:g}, so nothing is selected."
        return SelectorWording(f"{failure} The aim was that {claims[0]}.", claims, [assumed], [])
    when = f"every fixed {'time or number' if targets[0][0] >= 0 else 'number'} of selections"
    notes = [_OVER_STREAMS]
    if similarity:
        when = f"selection {n_select:,}"
        notes += [f"Not covered: a stream that ends before {when}.", *similarity]
    opening = promise(result.guarantee, delta)
    return SelectorWording(opening, [f"at {when}, {claims[0]}"], [assumed], notes)


def _word_similarity(rule: Mapping[str, Any], delta: float | None) -> str:
    bound = f"{rule['max_similarity']:.4g}"
    if rule.get("aggregate") == "max":
        return f"Always: no two selections have a similarity above {bound}."
    claim = (
        "the mean similarity between correct selections, as a ratio of expectations, is at most "
        f"{bound}"
    )
    if delta is None:
        return f"  - {claim}"
    return f"Asymptotic only, if {_SCORE_TELLS_ALL}, and not certified: {claim}."


def word_feedback_promise(alpha: float, max_excess: float) -> str:
    """State what holds in a stream that learns from the labels of its picks."""
    return (
        f"Always, for any model and any stream: R picks hold at most {alpha:g} R + "
        f"{max_excess + 1:g} false ones, plus one for each earlier pick whose label was unknown at "
        "the last pick.\nThis replaces the selector's promise on the mean: the false share can "
        f"be above {alpha:g} on average, most of all in a short stream."
    )


# Monitors.


def word_alarm(certificate: Any, is_certified: bool, has_alarm: bool) -> list[str]:
    """Say what a monitor's alarm, or the lack of one, tells about the certificate."""
    lines = []
    if certificate.method.get("scope") == "pool":
        lines.append(
            "The certificate is about the pool's own rows, so a target may have been missed on "
            "live rows from the start, without any drift."
        )
    elif not is_certified:
        lines.append(
            "The certificate does not cover every watched target, so a target may have been "
            "missed from the start, without any drift."
        )
    elif certificate.guarantee == "in expectation":
        lines.append(
            "With delta=None the targets hold on average over calibrations. This one may have "
            "missed a target from the start, so an alarm need not mean drift."
        )
    elif has_alarm:
        lines.append(
            "The live rows have probably drifted from the calibration rows. Do not rely on the "
            "certificate for them."
        )
    if has_alarm:
        return [*lines, "Calibrate again on rows from after the alarm, and start a new monitor."]
    return [*lines, "No alarm is not a certificate: a small or recent miss may not show yet."]


def word_monitor_promise(false_alarm: float, is_grouped: bool, has_periods: bool) -> list[str]:
    """State a monitor's promise, with what it rests on."""
    unit = "group" if is_grouped else "row"
    limit = f"the chance of ever alarming is at most {false_alarm:g}."
    on_labels = "on their labels (except through sample_weight)."
    if has_periods:
        return [
            f"While every period's true risk is within its target, {limit}",
            f"Assumes: given the earlier periods, a period's {unit}s are independent, and which "
            f"are labelled does not depend {on_labels}",
            "This watches the visits in each period, and the certificate is about the average new "
            f"{unit}. If those that the rule gets wrong come back more often, it can alarm with no "
            "drift.",
        ]
    whole = " Each group is labelled whole, or not at all." if is_grouped else ""
    return [
        f"While every target holds, {limit}",
        f"Assumes: each {unit} comes once, {unit}s are independent, and neither their order nor "
        f"which are labelled depends {on_labels}{whole}",
    ]
