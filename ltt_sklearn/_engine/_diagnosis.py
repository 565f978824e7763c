"""Why nothing was certified: the closest setting, and the cause."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ltt_sklearn._core._boundary import fewest_rows
from ltt_sklearn._core._design import describe_large_group
from ltt_sklearn._core._grid import format_setting
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._validation import counted, listed
from ltt_sklearn.procedures import FWERProcedure, Problem, Verdict
from ltt_sklearn.procedures._sequence import sequence_starts

_MOST_LISTED = 10


def diagnose(
    problem: Problem,
    procedure: FWERProcedure,
    verdict: Verdict,
    delta: float,
    may_choose_rows: bool = True,
    names: Sequence[Any] = (),
) -> list[str]:
    """Return sentences on the closest λ, the constraint that binds there, and the remedy."""
    evidence = _Evidence(problem, verdict, delta, names)
    index = evidence.closest(np.arange(len(problem.grid)))
    lines = [f"The closest setting was {evidence.describe(index)}"]
    if small := evidence.small_segments():
        return small + lines + ([evidence.remedy(index)] if evidence.is_promising(index) else [])
    if (n_rows := problem.rows_over_cap()[:, index].max()) and evidence.is_promising(index):
        cap = problem.constraints[0].max_rows_per_group or 1
        return [*lines, describe_large_group(n_rows, cap)]
    if reason := evidence.large_bounds():
        return [reason, *lines]
    name = type(procedure).__name__
    starts = sequence_starts(procedure, problem)
    if starts is not None and index not in starts and evidence.is_promising(index):
        start = evidence.closest(starts)
        lines.append(f"{name} never reached it, having stopped at {evidence.describe(start)}")
        lines.append(
            "Leave procedure=None, or start the sequence at a setting that is safe and counts "
            "many rows."
        )
        if evidence.is_promising(start):
            lines.append(f"For that start: {evidence.remedy(start)}")
    elif (verdict.p_values[:, index] <= evidence.bonferroni).all():
        lines.append(
            f"That would have passed under Bonferroni, but {name} never reached it, or gave it "
            "too little of delta. Use another procedure, such as Holm(), or more rows."
        )
    else:
        lines.append(evidence.remedy(index))
        if may_choose_rows and evidence.lacks_selected_rows(index):
            lines.append(
                f"Only the {evidence.constraints[0].noun} count, so most of these labels were not "
                "evidence. ltt_sklearn.labeling.ActiveCalibrator chooses which rows to label, and "
                "usually needs far fewer. Give it a new pool, whose labels nobody has looked at."
            )
    return lines


class _Evidence:
    """The counts, mean losses and levels of a failed test, by constraint and λ."""

    def __init__(
        self, problem: Problem, verdict: Verdict, delta: float, names: Sequence[Any] = ()
    ) -> None:
        self.names = names  # Of the λ, if they have any.
        self.problem = problem
        self.verdict = verdict
        self.delta = delta
        self.constraints = problem.constraints
        self.bonferroni = delta / len(problem.grid)
        self.counts = np.array([summary.count for summary in self.verdict.summaries])
        self.means = np.array([summary.mean for summary in self.verdict.summaries])
        self.alphas = np.array([constraint.unit_alpha for constraint in self.constraints])
        # Where the procedure names no level, Bonferroni's stands in.
        self.levels = np.where(self.verdict.levels > 0, self.verdict.levels, self.bonferroni)
        self.shortfall = self.verdict.p_values / self.levels
        excess = np.maximum(self.means - self.alphas[:, None], 0) * (self.counts > 0)
        self.excess = excess / np.abs(self.alphas[:, None]).clip(1e-12)

    def fewest(self, k: int, level: float) -> int:
        """Return how many rows constraint k needs at the least, with no loss at all."""
        return fewest_rows(self.alphas[k], level) if self.constraints[k].bounded else 2

    def closest(self, among: Array) -> int:
        """Return the λ that came nearest to passing."""
        most = self.counts.max(axis=1)
        # A handful of rows at the strictest thresholds meets any target by luck, and shows
        # nothing. A segment with no rows anywhere must not hide which λ is best for the others.
        fewest = [self.fewest(k, self.delta) for k in range(len(most))]
        is_thin = self.counts < np.minimum(fewest, 0.05 * most)[:, None]
        present = most > 0 if most.any() else slice(None)
        for key in (is_thin, self.excess, self.shortfall):
            worst = key[present][:, among].max(axis=0)
            among = among[worst == worst.min()]
        if len(among) > 1:
            order = self.problem.safest_first()
            among = order[np.isin(order, among)]
        return int(among[0])

    def binding(self, index: int) -> Array:
        """Return the constraints from the furthest from passing at one λ to the nearest."""
        return np.lexsort([-self.shortfall[:, index], -self.excess[:, index]])

    def is_promising(self, index: int) -> bool:
        """Tell whether the estimates meet every target at one λ."""
        return bool(((self.means[:, index] < self.alphas) & (self.counts[:, index] > 0)).all())

    def lacks_selected_rows(self, index: int) -> bool:
        """Tell whether one precision-like risk failed because few of the rows count."""
        constraint, count = self.constraints[0], self.counts[0, index]
        may_be_luck = count < self.fewest(0, self.delta) and self.excess[0, index] < 2
        return bool(
            len(self.constraints) == len(self.problem.grid.values) == 1
            and constraint.structure == "nested"
            and constraint.binary
            and constraint.error_weight == 1
            and constraint.group is None
            and 2 * count < self.verdict.n_rows
            and (self.is_promising(index) or may_be_luck)
        )

    def describe(self, index: int) -> str:
        """Name a λ, what binds there, the p-value that it had and the one that it needed."""
        k = self.binding(index)[0]
        constraint, summary = self.constraints[k], self.verdict.summaries[k]
        estimate = constraint.to_metric(summary.estimate[index])
        p_value, level = distinguish(self.verdict.p_values[k, index], self.levels[k, index])
        needed = f"needed {level} or less"
        if not self.verdict.levels[k, index] > 0:  # The procedure names no level for it.
            needed = f"would have needed {level} or less under Bonferroni"
        name = repr(self.names[index]) if self.names else format_setting(self.problem.grid[index])
        return (
            f"{name}. The hardest target there is "
            f"'{constraint.statement()}': it had "
            f"{constraint.evidence(estimate, int(summary.count[index]))}, so "
            f"p = {p_value}, and it {needed}."
        )

    def remedy(self, index: int) -> str:
        """Say whether more rows may help at one λ."""
        k = self.binding(index)[0]
        constraint, count = self.constraints[k], self.counts[k, index]
        fewest = self.fewest(k, self.levels[k].max())
        if not count:
            return (
                f"There are no {constraint.noun} to test: it takes at least {fewest:,}, so more "
                "rows, or a grid with settings at which rows count."
            )
        if self.is_promising(index) and constraint.by_unit:
            return (
                "The estimate meets the target, with too little evidence. With groups or weights "
                "it takes more independent groups or rows, in proportion to the bounds "
                "(max_rows_per_group, max_sample_weight, max_weight)."
            )
        if self.is_promising(index):
            return self._too_little_evidence(k, index)
        if self.counts[k].max() < fewest and self.excess[k, index] < 2:
            return (
                f"There are too few rows to tell whether the model falls short: even with no "
                f"error it takes {fewest:,} {constraint.noun}."
            )
        targets = "all the targets at once" if len(self.constraints) > 1 else "the target"
        return (
            f"The model falls short: no setting that counts a fair number of rows meets {targets} "
            "even on these rows, so a larger sample is unlikely to help. Improve the model, or "
            "choose a looser target."
        )

    def _too_little_evidence(self, k: int, index: int) -> str:
        constraint, summary = self.constraints[k], self.verdict.summaries[k]
        if self.problem.tests[k].asymptotic and not summary.variance[index]:
            return "An asymptotic test cannot pass on losses that never vary. Leave p_value=None."
        estimate = constraint.to_metric(summary.estimate[index])
        fewest = self.fewest(k, self.levels[k].max())
        at_least = ""
        if self.counts[k, index] < fewest:
            at_least = f"Even with no error it takes {fewest:,} {constraint.noun}. "
        plan = "risk, expected=..."
        if self.names:  # A table of losses has no risk, and its procedure pays for each column.
            plan = f"SelectionRate({constraint.unit_alpha:g}), expected=..., procedure=Holm()"
            plan += f", n_settings={len(self.names)}"
        return (
            "The estimate meets the target, with too little evidence, so more rows may help. "
            f"{at_least}"
            f"required_sample_size({plan}) says how many {constraint.noun} it takes; "
            f"expect a true value nearer the target than the {estimate:.4g} seen here."
        )

    def large_bounds(self) -> str | None:
        """Say so if the bounds on a unit's weight would fail these rows even without an error."""
        for k, constraint in enumerate(self.constraints):
            summary, alpha = self.verdict.summaries[k], self.alphas[k]
            if not constraint.by_unit or self.problem.tests[k].asymptotic:
                continue
            mass, count = summary.mass, summary.count
            if constraint.structure == "nested":  # Without its errors, fewer rows would count.
                correct = 1 - np.nan_to_num(summary.estimate)
                mass, count = mass * correct, count * correct
            # No bet gains more than α / (1 - α) in log wealth for each unit of mass.
            needed = math.log(1 / self.delta) * (1 - alpha) / alpha
            if 0 < mass.max() < needed < count.max():
                return (
                    "The bounds (max_rows_per_group, max_sample_weight, max_weight, sampling_rate) "
                    f"leave no model a chance: even with no error, '{constraint.statement()}' "
                    f"takes at least {needed / mass.max():.3g} times this sample. "
                    "max_rows_per_group need only cover the rows that count, such as a group's "
                    "flagged rows for precision. Set each bound from how the rows were sampled."
                )
        return None

    def small_segments(self) -> list[str]:
        """Name the segments that could not be certified even without a single error."""
        small = []
        for k, constraint in enumerate(self.constraints):
            errors = np.nan_to_num(self.verdict.summaries[k].estimate)
            usable = round((self.counts[k] * (1 - errors)).max())
            fewest = self.fewest(k, self.levels[k].max())
            if constraint.group is not None and constraint.bounded and usable < fewest:
                small.append(
                    f"{constraint.group} has {counted(constraint.n_rows or 0, 'row')}, and needs "
                    f"{fewest:,} {constraint.noun} with no error where it has at most {usable:,}"
                )
        if not small:
            return []
        return [
            f"Too small to certify: {listed(small, _MOST_LISTED)}.",
            "Check their spelling, or draw a larger sample. If a segment will never have such "
            "rows, name the other segments in PerGroup's only.",
        ]


def distinguish(first: float, second: float) -> tuple[str, str]:
    """Write two numbers with two digits, or as many more as show that they differ."""
    digits = next((n for n in range(2, 17) if f"{first:.{n}g}" != f"{second:.{n}g}"), 2)
    return f"{first:.{digits}g}", f"{second:.{digits}g}"
