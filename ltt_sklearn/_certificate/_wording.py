"""All the wording of a guarantee: the sentences of a certificate, its summary and its page.

``certificate`` and ``claim`` are typed Any, because the Certificate class imports this module.
"""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

from ltt_sklearn._core._constraint import Constraint, common_direction
from ltt_sklearn._core._design import Design
from ltt_sklearn._core._grid import format_setting
from ltt_sklearn._engine._result import Part, Result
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

_TRY_BEST = (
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
_MOST_LISTED = 20

_GRIDS = {
    "user": "from your grid",
    "fixed": "from a fixed grid",
    "reserved": "made from rows that were not tested",
    "observed": "at the observed scores",
}
_STYLE = """
.ltt{font:15px/1.5 system-ui,sans-serif;max-width:56em;margin:1em auto;padding:0 1em}
.ltt h1{font-size:1.4em;padding:.3em .6em;border-left:6px solid #D55E00}
.ltt h1.yes{border-color:#009E73}.ltt h2{font-size:1.1em;margin:1.2em 0 .3em}
.ltt table{border-collapse:collapse;width:100%}
.ltt td,.ltt th{text-align:left;vertical-align:top;padding:.25em .6em;border-top:1px solid #8884}
.ltt td:first-child{width:30%}.ltt td:nth-child(2):last-child{overflow-wrap:anywhere}
.ltt th,.ltt td:nth-child(4){white-space:nowrap}
"""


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
        if not result.is_separate:
            notes += _describe_part(result.chosen[None], risk_notes, "n_groups" in method)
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
        lines.append(_TRY_BEST)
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


def _describe_part(part: Part, risk_notes: list[str], is_grouped: bool) -> list[str]:
    pairs = zip(risk_notes, part.figures, strict=False)
    notes = [sentence.format(figures[part.chosen]) for sentence, figures in pairs]
    if part.look is not None:
        unit = "group" if is_grouped else "row"
        notes.append(f"This evidence is from the look at the first {part.n_units:,} {unit}s.")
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


def failure_warning(certificate: Any) -> str:
    """Say in a few lines that nothing, or not every segment, was certified."""
    first = certificate.promise
    if any(claim.certified for claim in certificate.claims):
        first = f"{first.partition('. ')[0]}."
    causes = [text for text in certificate.diagnosis[:-1] if text != _TRY_BEST]
    lines = [first, *(text for text in causes[:3] if len(text) < 400)]
    title, rule = next(iter(_how_it_was_made(certificate).items()))
    if title != "Rule":
        lines.append(f"{title}: {rule}.")
    retry = "Any retry needs fresh rows"
    if "n_looks" in certificate.method:
        retry = "Adding rows with partial_fit keeps the guarantee"
    offer = f"{_TRY_BEST} " if _TRY_BEST in certificate.diagnosis else ""
    return "\n".join([*lines, f"{offer}{retry}. summary() has the details."])


def render_text(certificate: Any) -> str:
    """Return what is guaranteed and on what evidence, or why nothing is."""
    claims = _promised_claims(certificate)
    lines = [*certificate.cautions, certificate.promise]
    lines += _bullets(list(map(_claim, claims)), "claims")
    lines += [*certificate.diagnosis, *certificate.notes]
    lines += [f"{title}: {text}." for title, text in _how_it_was_made(certificate).items()]
    if certificate.groups:
        settings = [f"{name}: {text}" for name, text in _segment_settings(certificate)]
        lines += ["Settings:", *_bullets(settings, "groups")]
    if claims:
        lines += [f"Assumes: {assumption}" for assumption in certificate.assumptions]
    return "\n".join(lines)


def _bullets(items: list[str], field: str) -> list[str]:
    more = f"and {len(items) - _MOST_LISTED:,} more, listed in certificate_.{field}"
    shown = items if len(items) <= _MOST_LISTED else [*items[:_MOST_LISTED], more]
    return [f"  - {item}" for item in shown]


def _segment_settings(certificate: Any) -> list[tuple[str, str]]:
    """Return each segment's name and its λ."""
    return [
        (
            each["name"],
            _segment_setting(each),
        )
        for each in certificate.groups
    ]


def _segment_setting(group: Mapping[str, Any]) -> str:
    if not group["setting"]:
        return "not certified, and no setting is safe"
    setting = format_setting(group["setting"], exact=True)
    return setting if group["certified"] else f"{setting} (the safest; not certified)"


def _observed(claim: Any) -> str:
    """Return the evidence for a claim, with the pooled figure if it is about groups."""
    if claim.pooled is None:
        return claim.observed or ""
    return f"{claim.observed}; pooled over all rows with no cap, {claim.pooled:.4g}, not certified"


def _promised_claims(certificate: Any) -> list[Any]:
    """Return the claims that the promise is about."""
    is_untested = certificate.guarantee == "asymptotic" and certificate.delta is None
    return [claim for claim in certificate.claims if claim.certified or is_untested]


def _how_it_was_made(certificate: Any) -> dict[str, str]:
    """Return the rule, the positive class, the choice and the method, each under a title."""
    method, parts = certificate.method, {}
    rule = certificate.rule
    if certificate.groups:
        rule += ", with a setting for each segment"
    elif certificate.setting:
        rule += f"({format_setting(certificate.setting, exact=True)})"
    title = "Predictions fall back on the safest setting"
    if _promised_claims(certificate):
        title = "Rule"
    elif certificate.stages:
        title = "Predictions fall back on the last model, with no guarantee"
    if certificate.task == "losses":
        pass  # It has no rule to run, and its notes name the choice.
    elif not (certificate.setting or certificate.decision or _promised_claims(certificate)):
        parts["No fallback"] = f"no setting of {rule} is safe, so predict raises an error"
    else:
        parts[title] = f"{rule}: {certificate.decision}" if certificate.decision else rule
    if certificate.pos_label is not None and certificate.rule != "PredictionSet":
        parts["Positive class"] = repr(certificate.pos_label)
    among = f"among {counted(method.get('n_certified', 0), 'certified setting')}"
    if method.get("chosen_by") == "user":
        parts["Chosen"] = f"by you, {among}"
    elif method.get("chosen_by") == "loosest":
        parts["Chosen"] = "the loosest setting that passes"
    elif certificate.groups and method["n_certified"]:
        best = "lowest" if method["objective_is_cost"] else "highest"
        parts["Chosen"] = f"for the {best} {method['objective']} in each segment"
    elif method.get("objective_is_bound") and method["n_certified"]:
        parts["Chosen"] = f"for the best {method['objective']}, {among}"
    elif method.get("objective_value") is not None:
        parts["Chosen"] = (
            f"for the {'lowest' if method['objective_is_cost'] else 'highest'} "
            f"{method['objective']} ({method['objective_value']:.4g} on the calibration rows), "
            f"{among}"
        )
    if "procedure" in method:
        rows = ""
        if "n_rows" in method:
            part = f"{method['n_tested']:,} of " if method["n_tested"] < method["n_rows"] else ""
            rows = f"{part}{method['n_rows']:,} calibration rows and "
        if "n_groups" in method:
            rows = (
                f"{method['n_tested']:,} of {method['n_groups']:,} groups ({method['n_rows']:,} "
                "calibration rows) and "
            )
        tests = f"{' and '.join(method['p_values'])} p-values and " if method["p_values"] else ""
        share = method.get("delta_in_each_group")
        level = "" if share is None else f" at delta={share:.3g} in each segment"
        parts["Method"] = (
            f"{tests}{method['procedure']}{level}, on {rows}"
            f"{counted(method['n_settings'], 'setting')} {_GRIDS.get(method['grid'], '')}"
        ).strip()
    if "n_candidates" in method:
        parts["Search"] = f"delta was shared among {method['n_candidates']:,} candidates"
    if "unfrozen_steps" in method:
        parts["Pipeline"] = (
            f"{', '.join(method['unfrozen_steps'])} learned from the calibration rows, and is "
            "taken not to have read their labels"
        )
    if "next_look" in method:
        parts["Batches"] = _looks(method)
    return parts


def _looks(method: Mapping[str, Any]) -> str:
    unit, missing = (
        "group" if "n_groups" in method else "row",
        method["next_look"] - method["n_received"],
    )
    return (
        f"partial_fit has made {counted(method['n_looks'], 'look')}. The next comes at "
        f"{counted(method['next_look'], unit)}, which takes {missing:,} more"
    )


def _claim(claim: Any) -> str:
    if claim.observed is None:
        return claim.statement
    p_value = "" if claim.p_value is None else f"; p = {claim.p_value:.2g}"
    return f"{claim.statement} (observed {_observed(claim)}{p_value})"


def render_html(certificate: Any, whole_page: bool = True) -> str:
    """Return a page, or the part of it that a notebook shows."""
    c, claims = certificate, certificate.claims
    title = "Certified" if c.certified else "Not certified"
    if not c.certified and any(claim.certified for claim in claims):
        title = "Certified in some segments only"
    evidence = [
        (
            claim.statement,
            "yes" if claim.certified else "no",
            _observed(claim),
            "" if claim.p_value is None else f"{claim.p_value:.2g}",
        )
        for claim in claims
    ]
    port = {
        "Model output": c.response_method,
        "Score": _score(c),
        "Decision": c.comparison,
        "Classes": _classes(c),
        "Declined rows get": None if c.abstain_label is None else repr(c.abstain_label),
    }
    origin = {**c.versions, "SHA-256 of the outputs and labels": c.data_sha256}
    body = "".join(
        [
            f'<h1 class="{"yes" if c.certified else "no"}">{title}</h1>',
            _table(c.metadata.items()),
            _section("Check the inputs", _list(c.cautions)),
            _tag("p", c.promise),
            _table(evidence, ("Claim", "Certified", "Observed", "p-value")),
            _section("Why not, and what would help", _list(c.diagnosis)),
            _section("Assumptions", _list(text[:1].upper() + text[1:] for text in c.assumptions)),
            _section("Notes", _list(c.notes)),
            _section("Rule and method", _table(_how_it_was_made(c).items())),
            _section("Setting in each segment", _table(_segment_settings(c))),
            _section("To apply the rule", _table((k, v) for k, v in port.items() if v)),
            _section("Origin", _table((k, v) for k, v in origin.items() if v)),
            _section("Summary as saved", _list((c.saved_summary or "").splitlines())),
        ]
    )
    part = f'<style>{_STYLE}</style><div class="ltt">{body}</div>'
    if not whole_page:
        return part
    head = f'<meta charset="utf-8"><title>{title}</title>'
    return f'<!DOCTYPE html>\n<html lang="en"><head>{head}</head><body>{part}</body></html>\n'


def _classes(c: Any) -> str:
    if c.task == "multilabel":
        return f"{counted(len(c.classes), 'label')}, one for each column"
    return ", ".join(map(repr, c.classes))


def _score(c: Any) -> str | None:
    """Say how the rule gets its score from the model's outputs."""
    if c.outputs_are_labels:
        return "1 for the class that the model predicts, and 0 for the others"
    output = f"the {c.transform} of the function's logits" if c.transform else "the output"
    if c.rule_reads == "class_scores" and c.n_columns != 1:
        return f"one for each class, in {output}"
    if c.pos_label is None:
        return None
    if c.score_column is not None:
        return f"column {c.score_column} of {output}, counting from 0"
    if c.score_sign < 0:
        return "1 minus the output" if c.score_offset else "minus the output"
    return "the output itself"


def _tag(name: str, text: Any) -> str:
    return f"<{name}>{escape(str(text))}</{name}>"


def _section(title: str, content: str) -> str:
    return _tag("h2", title) + content if content else ""


def _list(items: Iterable[str]) -> str:
    content = "".join(_tag("li", item) for item in items)
    return f"<ul>{content}</ul>" if content else ""


def _table(rows: Iterable[Iterable[Any]], header: tuple[str, ...] = ()) -> str:
    content = "".join(f"<tr>{''.join(_tag('td', cell) for cell in row)}</tr>" for row in rows)
    titles = "".join(_tag("th", title) for title in header)
    head = f"<tr>{titles}</tr>" if titles else ""
    return f"<table>{head}{content}</table>" if content else ""
