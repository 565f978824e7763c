"""A certificate as one page for a reviewer. Every value is escaped as it enters a tag."""

from collections.abc import Iterable
from html import escape
from typing import TYPE_CHECKING, Any

from ltt_sklearn._certification._certificate._text import group_settings, how_it_was_made, observed

if TYPE_CHECKING:
    from ltt_sklearn._certification._certificate._data import Certificate

_STYLE = """
.ltt{font:15px/1.5 system-ui,sans-serif;max-width:56em;margin:1em auto;padding:0 1em}
.ltt h1{font-size:1.4em;padding:.3em .6em;border-left:6px solid #D55E00}
.ltt h1.yes{border-color:#009E73}.ltt h2{font-size:1.1em;margin:1.2em 0 .3em}
.ltt table{border-collapse:collapse;width:100%}
.ltt td,.ltt th{text-align:left;vertical-align:top;padding:.25em .6em;border-top:1px solid #8884}
.ltt td:first-child{width:30%}.ltt td:nth-child(2):last-child{overflow-wrap:anywhere}
.ltt th,.ltt td:nth-child(4){white-space:nowrap}
"""


def render_html(certificate: "Certificate", whole_page: bool = True) -> str:
    """Return a page, or the part of it that a notebook shows."""
    c, claims = certificate, certificate.claims
    title = "Certified" if c.certified else "Not certified"
    if not c.certified and any(claim.certified for claim in claims):
        title = "Certified in some groups only"
    evidence = [
        (
            claim.statement,
            "yes" if claim.certified else "no",
            observed(claim),
            "" if claim.p_value is None else f"{claim.p_value:.2g}",
        )
        for claim in claims
    ]
    port = {
        "Model output": c.response_method,
        "Score": _score(c),
        "Decision": c.comparison,
        "Classes": ", ".join(map(repr, c.classes)),
        "Declined rows get": None if c.abstain_label is None else repr(c.abstain_label),
    }
    origin = {**c.versions, "SHA-256 of the outputs and labels": c.data_sha256}
    body = "".join(
        [
            f'<h1 class="{"yes" if c.certified else "no"}">{title}</h1>',
            _section("Check the inputs", _list(c.cautions)),
            _tag("p", c.promise),
            _table(evidence, ("Claim", "Certified", "Observed", "p-value")),
            _section("Why not, and what would help", _list(c.diagnosis)),
            _section("Assumptions", _list(text[:1].upper() + text[1:] for text in c.assumptions)),
            _section("Notes", _list(c.notes)),
            _section("Rule and method", _table(how_it_was_made(c).items())),
            _section("Setting in each group", _table(group_settings(c))),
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


def _score(c: "Certificate") -> str | None:
    if c.outputs_are_labels:
        return "1 for the class that the model predicts, and 0 for the others"
    if c.pos_label is None:
        return None
    if c.score_column is not None:
        return f"column {c.score_column} of the output, counting from 0"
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
