"""A certificate in plain words."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ltt_sklearn._core._grid import format_setting
from ltt_sklearn._utils._validation import counted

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
    lines += _bullets(list(map(_claim, claims)), "claims")
    lines += [*certificate.diagnosis, *certificate.notes]
    lines += [f"{title}: {text}." for title, text in how_it_was_made(certificate).items()]
    if certificate.groups:
        settings = [f"{name}: {text}" for name, text in group_settings(certificate)]
        lines += ["Settings:", *_bullets(settings, "groups")]
    if claims:
        lines += [f"Assumes: {assumption}" for assumption in certificate.assumptions]
    return "\n".join(lines)


def _bullets(items: list[str], field: str) -> list[str]:
    more = f"and {len(items) - _MOST_LISTED:,} more, listed in certificate_.{field}"
    shown = items if len(items) <= _MOST_LISTED else [*items[:_MOST_LISTED], more]
    return [f"  - {item}" for item in shown]


def group_settings(certificate: "Certificate") -> list[tuple[str, str]]:
    """Return each group's name and its λ."""
    return [
        (
            each["name"],
            _group_setting(each),
        )
        for each in certificate.groups
    ]


def _group_setting(group: Mapping[str, Any]) -> str:
    if not group["setting"]:
        return "not certified, and no setting is safe"
    setting = format_setting(group["setting"], exact=True)
    return setting if group["certified"] else f"{setting} (the safest; not certified)"


def observed(claim: "Claim") -> str:
    """Return the evidence for a claim, with the pooled figure if it is about groups."""
    if claim.pooled is None:
        return claim.observed or ""
    return f"{claim.observed}; pooled over all rows with no cap, {claim.pooled:.4g}, not certified"


def promised_claims(certificate: "Certificate") -> list["Claim"]:
    """Return the claims that the promise is about."""
    is_untested = certificate.guarantee == "asymptotic" and certificate.delta is None
    return [claim for claim in certificate.claims if claim.certified or is_untested]


def how_it_was_made(certificate: "Certificate") -> dict[str, str]:
    """Return the rule, the positive class, the choice and the method, each under a title."""
    method, parts = certificate.method, {}
    rule = certificate.rule
    if certificate.groups:
        rule += ", with a setting for each group"
    elif certificate.setting:
        rule += f"({format_setting(certificate.setting, exact=True)})"
    title = (
        "Rule" if promised_claims(certificate) else "Predictions fall back on the safest setting"
    )
    if not (certificate.setting or certificate.decision or promised_claims(certificate)):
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
        parts["Chosen"] = f"for the {best} {method['objective']} in each group"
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
        level = "" if share is None else f" at delta={share:.3g} in each group"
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


def _claim(claim: "Claim") -> str:
    if claim.observed is None:
        return claim.statement
    p_value = "" if claim.p_value is None else f"; p = {claim.p_value:.2g}"
    return f"{claim.statement} (observed {observed(claim)}{p_value})"
