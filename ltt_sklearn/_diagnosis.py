"""Why nothing was certified, and what would help."""

import math

import numpy as np

from ltt_sklearn._certify import Certificate
from ltt_sklearn._planning import rows_needed
from ltt_sklearn._typing import Setting

_POWER = 0.8
_FRESH_ROWS = (
    "Any retry with another target or other settings needs fresh rows: trying until one passes "
    "on the same rows voids the guarantee."
)


def format_setting(setting: Setting) -> str:
    """Write a λ for people to read."""
    return ", ".join(
        f"{name}={value:.6g}" if isinstance(value, float) else f"{name}={value!r}"
        for name, value in setting.items()
    )


def describe_evidence(certificate: Certificate, k: int, index: int) -> str:
    """Give the estimate and the counts behind one constraint at one λ."""
    constraint, summary = certificate.problem.constraints[k], certificate.verdict.summaries[k]
    count = int(summary.count[index])
    if not count:
        return f"no {constraint.noun}"
    text = f"{certificate.estimates(k)[index]:.4g} on {count:,} {constraint.noun}"
    if constraint.binary and constraint.bounds == (0, 1):
        errors = round(summary.total[index])
        text += f", {count - errors if constraint.higher_is_better else errors:,} of {count:,}"
    return text


def diagnose(certificate: Certificate) -> list[str]:
    """Return sentences on the closest λ, the constraint that binds there, and the remedy."""
    problem, verdict = certificate.problem, certificate.verdict
    is_known = ~np.isnan(verdict.levels)
    levels = np.where(is_known, verdict.levels, certificate.delta / len(problem.grid))
    index, k = _closest(certificate, levels)
    constraint = problem.constraints[k]
    p_value, level = verdict.p_values[k, index], levels[k, index]
    needed = f"needed {level:.2g} or less" if level > 0 else "was given none of delta"
    if not is_known[k, index]:
        needed = f"would have {needed} under Bonferroni"
    lines = [
        f"The closest setting was {format_setting(problem.grid[index])}. What binds there is "
        f"'{constraint._statement()}': it had {describe_evidence(certificate, k, index)}, so "
        f"p = {p_value:.2g}, and it {needed}."
    ]
    if p_value <= max(level, certificate.delta / len(problem.grid)):
        lines.append(
            f"That is strong evidence, but {type(certificate.procedure).__name__} stopped before "
            "it reached this setting. Leave procedure=None, or put settings that are safe and "
            "count many rows first."
        )
    else:
        lines.append(_remedy(certificate, k, index, level))
    return [*lines, *_small_groups(certificate, levels), _FRESH_ROWS]


def _fewest_rows(certificate: Certificate, k: int, level: float) -> int:
    """Return about how many rows constraint k needs at the least, with no loss at all."""
    constraint = certificate.problem.constraints[k]
    if not (constraint.bounded and 0 < level < 1):
        return 2
    return math.ceil(math.log(level) / math.log1p(-constraint.unit_alpha))


def _closest(certificate: Certificate, levels: np.ndarray) -> tuple[int, int]:
    """Return the λ that came nearest to passing, and the constraint that binds there."""
    verdict, constraints = certificate.verdict, certificate.problem.constraints
    counts = np.array([summary.count for summary in verdict.summaries])
    means = np.array([summary.mean for summary in verdict.summaries])
    alphas = np.array([[constraint.unit_alpha] for constraint in constraints])
    # A handful of rows at the strictest thresholds meets any target by luck, and shows nothing.
    floors = [
        [min(_fewest_rows(certificate, k, certificate.delta), 0.05 * counts[k].max())]
        for k in range(len(constraints))
    ]
    # A group with no rows anywhere must not hide which λ is best for the others.
    is_thin = (counts < floors) | ((counts == 0) & (counts.max(axis=1, keepdims=True) > 0))
    excess = np.where(counts > 0, np.maximum(means - alphas, 0) / np.abs(alphas).clip(1e-12), 0)
    unfunded = certificate.delta / counts.shape[1]
    shortfall = verdict.p_values / np.where(levels > 0, levels, unfunded)
    order = certificate.problem._safest_first()
    keys = [shortfall.max(axis=0), excess.max(axis=0), is_thin.any(axis=0)]
    index = int(order[np.lexsort([key[order] for key in keys])[0]])
    return index, int(np.lexsort([shortfall[:, index], excess[:, index]])[-1])


def _remedy(certificate: Certificate, k: int, index: int, level: float) -> str:
    problem, verdict = certificate.problem, certificate.verdict
    constraint, summary = problem.constraints[k], verdict.summaries[k]
    count, mean = int(summary.count[index]), float(summary.mean[index])
    if not count:
        return (
            f"There are no {constraint.noun} to test: at least "
            f"{_fewest_rows(certificate, k, level or certificate.delta):,} are needed, or a grid "
            "with settings at which rows count."
        )

    def level_at(n_counted: int) -> float:
        forecast = verdict._level(k, index, n_counted / count)
        return forecast if forecast > 0 else certificate.delta / len(problem.grid)

    variance = None if constraint.binary else float(summary.variance[index])
    test = problem.tests[k]
    needed = rows_needed(
        test, constraint.unit_alpha, mean, level_at, power=_POWER, variance=variance
    )
    if needed is None:
        targets = "all the targets at once" if len(problem.constraints) > 1 else "the target"
        return (
            f"The model falls short: no setting that counts a fair number of rows meets {targets} "
            "even on these rows, so more of them are unlikely to help. Improve the model, or "
            "choose a looser target."
        )
    needed = max(needed, count + 1)
    return (
        f"More rows would help. If the true value is {certificate.estimates(k)[index]:.4g}, then "
        f"{needed:,} {constraint.noun} (about {math.ceil(problem._n_rows * needed / count):,} "
        f"calibration rows) would pass at least {_POWER:.0%} of the time; if it is nearer the "
        "target, it takes more."
    )


def _small_groups(certificate: Certificate, levels: np.ndarray) -> list[str]:
    """Name the groups that could not be certified even without a single error."""
    small = []
    for k, constraint in enumerate(certificate.problem.constraints):
        most = int(certificate.verdict.summaries[k].count.max())
        fewest = _fewest_rows(certificate, k, levels[k].max() or certificate.delta)
        if constraint.group is not None and most < fewest:
            small.append(f"{constraint.group} has {most} {constraint.noun} and needs {fewest}")
    more = f"; and {len(small) - 10} more" if len(small) > 10 else ""
    return [f"Too small to certify even with no error: {'; '.join(small[:10])}{more}."] * bool(
        small
    )
