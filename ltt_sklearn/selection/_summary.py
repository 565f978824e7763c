"""What a selector controls, in plain words."""

import math

from ltt_sklearn._certification._diagnosis import describe_evidence, format_setting
from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn.selection._certified._shortfall import explain
from ltt_sklearn.selection._certified._trial import Trial
from ltt_sklearn.selection._replay import NOMINAL_QUOTA, Forecast
from ltt_sklearn.selection._rule import Rule

_ASSUMES = (
    "Assumes: the rows given to fit are independent, drawn like the stream, and did not shape the "
    "model or these settings."
)
_SCORE_TELLS_ALL = "the score tells all that the row does about its label"


def _individual(constraint: Constraint) -> str:
    is_rate = constraint.name in ("false_discovery_rate", "precision")
    subject = "false selection proportion" if is_rate else "mean cost of the selections"
    return f"the expected {subject} is at most {constraint.alpha:.6g}"


def _interactive(rule: Rule) -> str:
    return (
        "the mean similarity between correct selections, as a ratio of expectations, is at most "
        f"{rule['max_similarity']:.4g}"
    )


def _forecast(stopping_time: float, n_select: int | None) -> str:
    quota = n_select or NOMINAL_QUOTA
    text = f"Forecast: about {round(stopping_time):,} rows for {quota:,} selections"
    return f"{text}; the stream never stops" if n_select is None else text


def summarize_plain(
    constraint: Constraint,
    rule: Rule,
    n_select: int | None,
    forecast: Forecast,
    problem: str | None,
    basis: str,
) -> str:
    """Describe the paper's procedure; ``problem`` says why there is no forecast, if so."""
    lines = [
        "II-COS, not certified. The control is asymptotic: as the calibration rows grow in number,",
        f"  - {_individual(constraint)}",
        *([f"  - {_interactive(rule)}"] if rule["kernel"] else []),
        "With these rows it may be exceeded, the more so under a tight similarity bound. For a "
        "finite-sample guarantee, set delta, and fit on rows that you have not used to choose "
        "the model or these settings.",
        basis,
    ]
    if rule["max_lfdr"] < 1:
        lines.append(f"No row with a local FDR above {rule['max_lfdr']:g} is selected.")
    if problem is None:
        how = ", from replaying the calibration rows"
        if forecast.is_extrapolated:
            how += " and extrapolating"
        problem = f"{_forecast(forecast.stopping_time, n_select)}{how}."
    return "\n".join([*lines, problem, _ASSUMES, f"Also assumes: {_SCORE_TELLS_ALL}."])


def summarize_trial(trial: Trial, basis: str) -> str:
    """Describe the certificate, or why there is none."""
    certificate, planner = trial.certificate, trial.planner
    problem, best, delta = certificate.problem, certificate.best, certificate.delta
    (test,), n_select = problem.tests, planner.n_select
    n_tested = planner.n_labelled if planner.has_state else certificate.verdict.n_rows
    settings = "setting" if len(problem.grid) == 1 else "settings"
    unlabeled = f" and {planner.n_unlabeled:,} unlabeled rows" if planner.has_state else ""
    method = (
        f"Method: {type(test).__name__} p-values and {type(certificate.procedure).__name__} over "
        f"{len(problem.grid):,} {settings}, tested on "
        f"{n_tested:,} of {trial.n_labelled:,} labelled rows{unlabeled}."
    )
    if best is None:
        lines = [
            f"Nothing was certified at delta={delta:g}, so nothing is selected. The aim was that "
            f"{_individual(planner.constraint)}.",
            *explain(trial),
            "Any retry needs fresh rows. Using these labelled rows again voids the guarantee, "
            "whether with another model, setting or seed, or with more rows added to them.",
        ]
        return "\n".join([*lines, basis, method])
    rule, time = planner.rule_at(problem.grid[best]), trial.outlooks[best].stopping_time
    kind = "asymptotic only" if test.asymptotic else "finite-sample"
    chance = f"{'approaching' if test.asymptotic else 'at least'} {100 * (1 - delta):.10g}%"
    when = "at every fixed number of selections"
    if planner.has_state:
        when = f"at selection {n_select:,}"
    elif planner.constraint.alpha >= 0:
        when = "at every fixed time or number of selections"
    lines = [
        f"Certified ({kind}). With probability {chance} over the rows given to fit "
        f"(delta={delta:g}), whatever the model:",
        f"  - {when}, {_individual(planner.constraint)} (observed {planner.constraint.metric}: "
        f"{describe_evidence(certificate, 0, best)}; "
        f"p = {certificate.verdict.p_values[0, best]:.2g})",
        "The expectation is over streams: any one stream may exceed it. It covers all of the "
        "selections, and not a part of them that you choose afterwards.",
    ]
    setting = {"max_lfdr": rule["max_lfdr"]}
    if planner.has_state:
        setting = {"level": rule["level"], **setting, "max_similarity": rule["max_similarity"] or 0}
        lines += [
            f"Not covered: a stream that ends before selection {n_select:,}.",
            f"Asymptotic only, if {_SCORE_TELLS_ALL}, and not certified: {_interactive(rule)}.",
        ]
    rule_text = "II-COS with" if planner.has_state else "every row with a local FDR up to"
    lines.append(
        f"Rule: {rule_text} {format_setting(setting, exact=True)}, the quickest of "
        f"{certificate.verdict.certified.sum():,} certified."
    )
    if math.isfinite(time):
        caveat = ", extrapolated from replays that ended sooner; the rule could stall before then"
        how = caveat if trial.outlooks[best].is_extrapolated else ""
        lines.append(f"{_forecast(time, n_select)}{how}.")
    return "\n".join([*lines, basis, method, _ASSUMES])
