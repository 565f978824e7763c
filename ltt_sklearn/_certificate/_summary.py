"""Laying a certificate out: as a summary, as a warning and as a page of HTML.

``certificate`` and ``claim`` are typed Any, because the Certificate class imports this module.
"""

from collections.abc import Iterable, Mapping
from html import escape
from typing import Any

from ltt_sklearn._certificate._wording import TRY_BEST, name_rule
from ltt_sklearn._core._grid import format_setting
from ltt_sklearn._utils._validation import bullets, counted

_NONE_IS_SAFE = "not certified, and no setting is safe"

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


def failure_warning(certificate: Any) -> str:
    """Say in a few lines that nothing, or not every segment, was certified."""
    first = certificate.promise
    if any(claim.certified for claim in certificate.claims):
        first = f"{first.partition('. ')[0]}."
    causes = [text for text in certificate.diagnosis[:-1] if text != TRY_BEST]
    lines = [first, *(text for text in causes[:3] if len(text) < 400)]
    title, rule = next(iter(_how_it_was_made(certificate).items()))
    if title != "Rule":
        lines.append(f"{title}: {rule}.")
    retry = "Any retry needs fresh rows"
    if "n_looks" in certificate.method:
        retry = "Adding rows with partial_fit keeps the guarantee"
    offer = f"{TRY_BEST} " if TRY_BEST in certificate.diagnosis else ""
    return "\n".join([*lines, f"{offer}{retry}. summary() has the details."])


def render_text(certificate: Any) -> str:
    """Return what is guaranteed and on what evidence, or why nothing is."""
    claims = _promised_claims(certificate)
    lines = [*certificate.cautions, certificate.promise]
    lines += bullets(map(_claim, claims), len(claims), "certificate_.claims")
    lines += [*certificate.diagnosis, *certificate.notes]
    lines += [f"{title}: {text}." for title, text in _how_it_was_made(certificate).items()]
    if certificate.groups:
        settings = [f"{name}: {text}" for name, text in _segment_settings(certificate)]
        lines += ["Settings:", *bullets(settings, len(settings), "certificate_.groups")]
    if claims:
        lines += [f"Assumes: {assumption}" for assumption in certificate.assumptions]
    return "\n".join(lines)


def _segment_settings(certificate: Any) -> list[tuple[str, str]]:
    """Return each segment's name and its λ."""
    found = []
    for each in certificate.groups:
        text = format_setting(each["setting"], exact=True)
        if not each["certified"]:
            text = f"{text} (the safest; not certified)" if text else _NONE_IS_SAFE
        found.append((each["name"], text))
    return found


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
    method, parts = certificate.method, _rule_in_use(certificate)
    if certificate.pos_label is not None and certificate.rule != "PredictionSet":
        parts["Positive class"] = repr(certificate.pos_label)
    if choice := _choice(certificate):
        parts["Chosen"] = choice
    if "procedure" in method:
        parts["Method"] = _method(method)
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


def _rule_in_use(certificate: Any) -> dict[str, str]:
    if certificate.task == "losses":  # It has no rule to run, and its notes name the choice.
        return {}
    rule = name_rule(certificate)
    text = f"{rule}: {certificate.decision}" if certificate.decision else rule
    if _promised_claims(certificate):
        return {"Rule": text}
    if not (certificate.setting or certificate.decision):
        return {"No fallback": f"no setting of {rule} is safe, so predict raises an error"}
    fallback = "the last model, with no guarantee" if certificate.stages else "the safest setting"
    return {f"Predictions fall back on {fallback}": text}


def _choice(certificate: Any) -> str | None:
    method = certificate.method
    among = f"among {counted(method.get('n_certified', 0), 'certified setting')}"
    extreme = "lowest" if method.get("objective_is_cost") else "highest"
    best = f"{'best' if method.get('objective_is_bound') else extreme} {method.get('objective')}"
    if method.get("chosen_by") == "user":
        return f"by you, {among}"
    if method.get("chosen_by") == "loosest":
        return "the loosest setting that passes"
    if certificate.groups and method["n_certified"]:
        return f"for the {best} in each segment"
    if method.get("objective_is_bound") and method["n_certified"]:
        return f"for the {best}, {among}"
    if method.get("objective_value") is not None:
        return f"for the {best} ({method['objective_value']:.4g} on the calibration rows), {among}"
    return None


def _method(method: Mapping[str, Any]) -> str:
    rows = f"{method['n_rows']:,} calibration rows" if "n_rows" in method else ""
    if "n_groups" in method:
        rows = f"{method['n_tested']:,} of {method['n_groups']:,} groups ({rows})"
    elif rows and method["n_tested"] < method["n_rows"]:
        rows = f"{method['n_tested']:,} of {rows}"
    tests = f"{' and '.join(method['p_values'])} p-values and " if method["p_values"] else ""
    share = method.get("delta_in_each_group")
    level = "" if share is None else f" at delta={share:.3g} in each segment"
    grid = f"{counted(method['n_settings'], 'setting')} {_GRIDS.get(method['grid'], '')}".strip()
    return f"{tests}{method['procedure']}{level}, on {rows and rows + ' and '}{grid}"


def _looks(method: Mapping[str, Any]) -> str:
    unit = "group" if "n_groups" in method else "row"
    missing = method["next_look"] - method["n_received"]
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
    evidence = []
    for claim in claims:
        verdict = "yes" if claim.certified else "no"
        p_value = "" if claim.p_value is None else f"{claim.p_value:.2g}"
        evidence.append((claim.statement, verdict, _observed(claim), p_value))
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
