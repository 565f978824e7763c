"""A monitor's state in plain words."""

import numpy as np

from ltt_sklearn._certification._certificate._data import Certificate
from ltt_sklearn._core._grid import format_setting
from ltt_sklearn._utils._messages import counted, listed
from ltt_sklearn.monitoring._watch import Watch

_MOST_LISTED = 20


def report(watches: list[Watch], n_seen: int) -> list[str]:
    """Return the verdict, and a line for each target, with the earliest alarms first."""
    ranked = sorted(
        watches, key=lambda each: (each.detector.alarm_at or np.inf, -each.detector.evidence)
    )
    first, seen = ranked[0].detector.alarm_at, counted(n_seen, "row")
    lines = [
        f"No alarm after {seen}." if first is None else f"ALARM at row {first:,} ({seen} seen)."
    ]
    lines += [f"  - {_line(each)}" for each in ranked[:_MOST_LISTED]]
    if len(ranked) > _MOST_LISTED:
        lines.append(f"  - and {len(ranked) - _MOST_LISTED:,} more, listed in results")
    return lines


def _line(watch: Watch) -> str:
    constraint, detector = watch.constraint, watch.detector
    target = f'"{constraint.statement()}"'
    if detector.change_at is not None:
        start, estimate = watch.estimate(detector.change_at)
        return (
            f"{target}: alarm at row {detector.alarm_at:,}, for a miss that began near row "
            f"{detector.change_at:,} (observed {estimate:.3g} from row {start:,} on)"
        )
    if not watch.history.count:
        return f"{target}: no {constraint.noun} yet"
    return (
        f"{target}: no alarm (observed {watch.estimate()[1]:.3g} on {watch.history.count:,} "
        f"{constraint.noun}; evidence {detector.evidence:.2g} of the {detector.alarm_level:,.4g} "
        "needed)"
    )


def meaning(certificate: Certificate, is_certified: bool, has_alarm: bool) -> list[str]:
    """Say what an alarm, or the lack of one, tells about the certificate."""
    if certificate.method.get("scope") == "pool":
        lines = [
            "The certificate is about the pool's own rows, so a target may have been missed on "
            "live rows from the start, without any drift."
        ]
    elif not is_certified:
        lines = [
            "The certificate does not cover every watched target, so a target may have been "
            "missed from the start, without any drift."
        ]
    elif certificate.guarantee == "in expectation":
        lines = [
            "With delta=None the targets hold on average over calibrations. This one may have "
            "missed a target from the start, so an alarm need not mean drift."
        ]
    elif has_alarm:
        lines = [
            "The live rows have probably drifted from the calibration rows. Do not rely on the "
            "certificate for them."
        ]
    else:
        lines = []
    if has_alarm:
        return [
            *lines,
            "Calibrate again on rows from after the alarm, and start a new monitor.",
        ]
    return [*lines, "No alarm is not a certificate: a small or recent miss may not show yet."]


def terms(certificate: Certificate, false_alarm: float, is_grouped: bool) -> list[str]:
    """Name the rule that is watched, and state the promise with what it rests on."""
    rule = certificate.rule
    if certificate.groups:
        rule += " with a setting for each group"
    elif certificate.setting:
        rule += f"({format_setting(certificate.setting, exact=True)})"
    unit = "group" if is_grouped else "row"
    return [
        f"Rule: {rule}, as deployed when this monitor was made.",
        f"While every target holds, the chance of ever alarming is at most {false_alarm:g}.",
        f"Assumes: each {unit} comes once, {unit}s are independent, and neither their order nor "
        "which are labelled depends on their labels (except through sample_weight)."
        + " Each group is labelled whole, or not at all."
        * is_grouped,
    ]


def left_out(names: list[str], n_unknown: int) -> list[str]:
    """Name what is not watched."""
    lines = [f"Not watched, for lack of a certificate: {listed(names, 10)}."] if names else []
    if n_unknown:
        lines.append(
            f"Not watched: {counted(n_unknown, 'row')} in groups that were not known in advance."
        )
    return lines
