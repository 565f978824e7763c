"""What to tell the user when the rule does not select."""

from ltt_sklearn.selection._state import Arrivals, Rule, Tally, excess_of

_LOOSEN = (
    "Raise at_most or fraction in Similarity, or give it features that vary more: a few distinct "
    "values can stop the rule for good."
)
_IMPROVE = "label more rows, or improve the model."
_REFIT = (
    "After a change, fit on fresh calibration rows: no guarantee covers a model or settings that "
    "were tuned on the rows given to fit."
)


def why_no_forecast(rule: Rule, rows: Arrivals, is_started: bool) -> str:
    """Say why an uncertified selector has no forecast, and how to fit it again."""
    return f"{why_replays_fail(rule, rows, is_started)} {_REFIT}"


def why_replays_fail(rule: Rule, rows: Arrivals, is_started: bool) -> str:
    """Say why replays of ``rows`` never start or never finish, and which setting to change."""
    if is_started:
        return (
            "In trial streams of calibration rows the rule stalls: soon no row keeps the "
            f"similarity within {rule['max_similarity']:.3g}. {_LOOSEN}"
        )
    is_cheap = rows.cost <= rule["level"]
    if is_cheap.any():
        return (
            f"The rule cannot start: the lowest local FDR is {rows.lfdr[is_cheap].min():.3g}, "
            f"above max_lfdr={rule['max_lfdr']:g}. Raise max_lfdr, {_IMPROVE}"
        )
    return (
        "The rule cannot start: the lowest expected cost of a row (by default, its local FDR) is "
        f"{rows.cost.min():.3g}, above {rule['level']:.3g}. Raise the risk's alpha, {_IMPROVE}"
    )


def stall_in_stream(tally: Tally, n_idle: int, rule: Rule) -> str:
    """Say why a stream is selecting nothing, and which setting to change."""
    count, rejected = len(tally["indices"]), tally["n_rejected"]
    if count:
        state = f"has stalled after {count:,} selections: none in the last {n_idle:,} rows"
    else:
        state = f"has not started: no selection in {n_idle:,} rows"
    if "max_excess" in rule and excess_of(rule, tally) > rule["max_excess"] / 2:
        fix = (
            f"It has {excess_of(rule, tally):.1f} false picks more than alpha allows, and stops at "
            f"max_excess={rule['max_excess']:g}. Pass any outstanding labels to observe, or "
            "improve the model."
        )
    elif rejected["similarity"] > count:
        fix = _LOOSEN
    else:
        # Raising a cap of one half would only let in rows that are probably false.
        is_cap_tight = rule["max_lfdr"] < 0.5 and not rejected["risk"]
        setting = f"max_lfdr ({rule['max_lfdr']:g})" if is_cap_tight else "the risk's alpha"
        fix = f"Raise {setting}, or check that these rows are like the calibration rows."
        if rejected["similarity"]:
            fix += f" {_LOOSEN}"
    return f"The stream {state}. Rows turned down, by reason: {rejected}. {fix} {_REFIT}"
