"""A certificate in plain words."""

from typing import TYPE_CHECKING

from ltt_sklearn._core._grid import format_setting
from ltt_sklearn._utils._messages import counted

if TYPE_CHECKING:
    from ltt_sklearn._certification._certificate._data import Certificate, Claim

_MOST_LISTED = 20
_GRIDS = {
    "user": "from your grid",
    "fixed": "from a fixed grid",
    "reserved": "made from rows that were not tested",
    "observed": "at the observed scores",
}


def render_text(certificate: "Certificate") -> str:
    """Return what is guaranteed and on what evidence, or why nothing is."""
    claims = promised_claims(certificate)
    lines = [*certificate.cautions, certificate.promise]
    lines += [f"  - {_claim(claim)}" for claim in claims[:_MOST_LISTED]]
    if len(claims) > _MOST_LISTED:
        lines.append(f"  - and {len(claims) - _MOST_LISTED:,} more, listed in certificate_.claims")
    lines += [*certificate.diagnosis, *certificate.notes]
    lines += [f"{title}: {text}." for title, text in how_it_was_made(certificate).items()]
    if claims:
        lines += [f"Assumes: {assumption}" for assumption in certificate.assumptions]
    return "\n".join(lines)


def promised_claims(certificate: "Certificate") -> list["Claim"]:
    """Return the claims that the promise is about."""
    is_untested = certificate.guarantee == "asymptotic" and certificate.delta is None
    return [claim for claim in certificate.claims if claim.certified or is_untested]


def how_it_was_made(certificate: "Certificate") -> dict[str, str]:
    """Return the rule, the positive class, the choice and the method, each under a title."""
    method, parts = certificate.method, {}
    rule = certificate.rule
    if certificate.setting:
        rule += f"({format_setting(certificate.setting, exact=True)})"
    title = (
        "Rule" if promised_claims(certificate) else "Predictions fall back on the safest setting"
    )
    parts[title] = f"{rule}: {certificate.decision}" if certificate.decision else rule
    if certificate.pos_label is not None and certificate.rule != "PredictionSet":
        parts["Positive class"] = repr(certificate.pos_label)
    among = f"among {counted(method.get('n_certified', 0), 'certified setting')}"
    if method.get("chosen_by") == "user":
        parts["Chosen"] = f"by you, {among}"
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
        parts["Method"] = (
            f"{' and '.join(method['p_values'])} p-values and {method['procedure']}, on {rows}"
            f"{counted(method['n_settings'], 'setting')} {_GRIDS.get(method['grid'], '')}"
        ).strip()
    return parts


def _claim(claim: "Claim") -> str:
    if claim.observed is None:
        return claim.statement
    p_value = "" if claim.p_value is None else f"; p = {claim.p_value:.2g}"
    return f"{claim.statement} (observed {claim.observed}{p_value})"
