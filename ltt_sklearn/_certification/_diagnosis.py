"""Why nothing was certified, and what would help."""

import math

import numpy as np

from ltt_sklearn._certification._certify import Tested
from ltt_sklearn._certification._rows_needed import fewest_rows, rows_needed
from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._core._grid import format_setting
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._validation import counted, listed, round_up
from ltt_sklearn.procedures._sequence import sequence_starts

_POWER = 0.8
_MOST_LISTED = 10
FRESH_ROWS = (
    "Any retry needs fresh rows. Using these rows again voids the guarantee, whether with another "
    "model, target, setting or seed, or with more rows added to them."
)


def describe_evidence(constraint: Constraint, estimate: float, count: int) -> str:
    """Give the estimate and the counts behind one constraint at one λ."""
    if not count:
        return f"no {constraint.noun}"
    if constraint.binary and constraint.bounds == (0, 1) and constraint.error_weight == 1:
        return (
            f"{round(estimate * count):,} of {count:,} {constraint.noun}, or {100 * estimate:.4g}%"
        )
    return f"{estimate:.4g} on {count:,} {constraint.noun}"


def evidence_at(tested: Tested, k: int, index: int) -> str:
    """Describe constraint k at one λ of a test."""
    count = int(tested.verdict.summaries[k].count[index])
    return describe_evidence(tested.problem.constraints[k], tested.estimates(k)[index], count)


def diagnose(tested: Tested, may_choose_rows: bool = True) -> list[str]:
    """Return sentences on the closest λ, the constraint that binds there, and the remedy."""
    evidence = _Evidence(tested)
    index = evidence.closest(np.arange(len(tested.problem.grid)))
    lines = [f"The closest setting was {evidence.describe(index)}"]
    if small := evidence.small_groups():
        return small + lines + ([evidence.remedy(index)] if evidence.is_promising(index) else [])
    name = type(tested.procedure).__name__
    starts = sequence_starts(tested.procedure, tested.problem)
    if starts is not None and index not in starts and evidence.is_promising(index):
        start = evidence.closest(starts)
        lines.append(f"{name} never reached it, having stopped at {evidence.describe(start)}")
        lines.append(
            "Leave procedure=None, or start the sequence at a setting that is safe and counts "
            "many rows."
        )
        if evidence.is_promising(start):
            lines.append(f"For that start: {evidence.remedy(start)}")
    elif (tested.verdict.p_values[:, index] <= evidence.bonferroni).all():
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

    def __init__(self, tested: Tested) -> None:
        self.tested, self.problem = tested, tested.problem
        self.verdict, self.constraints = tested.verdict, tested.problem.constraints
        self.counts = np.array([summary.count for summary in self.verdict.summaries])
        self.means = np.array([summary.mean for summary in self.verdict.summaries])
        self.alphas = np.array([constraint.unit_alpha for constraint in self.constraints])
        self.delta, self.bonferroni = tested.delta, tested.delta / len(self.problem.grid)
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
        # nothing. A group with no rows anywhere must not hide which λ is best for the others.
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
        return bool(
            len(self.constraints) == len(self.problem.grid.values) == 1
            and constraint.structure == "nested"
            and constraint.binary
            and constraint.error_weight == 1
            and constraint.group is None
            and 2 * count < self.verdict.n_rows
            and (self.is_promising(index) or count < self.fewest(0, self.delta))
        )

    def describe(self, index: int) -> str:
        """Name a λ, what binds there, the p-value that it had and the one that it needed."""
        k = self.binding(index)[0]
        level = self.verdict.levels[k, index]
        needed = f"needed {level:.2g} or less"
        if not level > 0:  # The procedure names no level, or starts this λ with none of δ.
            needed = f"would have needed {self.bonferroni:.2g} or less under Bonferroni"
        return (
            f"{format_setting(self.problem.grid[index])}. The hardest target there is "
            f"'{self.constraints[k].statement()}': it had "
            f"{evidence_at(self.tested, k, index)}, so "
            f"p = {self.verdict.p_values[k, index]:.2g}, and it {needed}."
        )

    def remedy(self, index: int) -> str:
        """Say whether more rows would help at one λ, and how many."""
        binding = self.binding(index)
        k = binding[0]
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
            return self._more_rows(binding[:3], index)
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

    def _more_rows(self, binding: Array, index: int) -> str:
        factors = [self._factor(k, index, self._planned_mean(k, index)) for k in binding]
        k, factor = binding[np.argmax(factors)], max(factors)
        constraint, count = self.constraints[k], self.counts[k, index]
        if self.problem.tests[k].asymptotic and not self.verdict.summaries[k].variance[index]:
            return "An asymptotic test cannot pass on losses that never vary. Leave p_value=None."
        if np.isinf(factor):
            return (
                "The estimate is so near the target that no practical number of rows would pass. "
                "Improve the model, or choose a looser target."
            )
        mean, is_shown = self._planned_mean(k, index), self.verdict.p_values[k, index] <= self.delta
        is_lucky = mean > self.means[k, index]
        sentences = [
            f"More rows {'may' if is_lucky and not is_shown else 'would'} help: if the true value "
            f"is {constraint.to_metric(mean):.4g}, then about {round_up(factor * count):,} "
            f"{constraint.noun} (about {round_up(factor * self.problem.whole.n_rows):,} "
            f"calibration rows) would pass at least {_POWER:.0%} of the time. Nearer the target it "
            "takes more."
        ]
        if is_lucky:
            sentences.append(
                f"The estimate is the best of {len(self.problem.grid):,} settings on these rows, "
                "so it is probably too good, and the forecast allows for that."
            )
        if not is_shown:
            sentences.append("These rows do not yet show that the target can be met.")
        return " ".join(sentences)

    def _planned_mean(self, k: int, index: int) -> float:
        """Return the mean loss to plan for.

        The closest of many settings owes something to luck, so its estimate moves half a standard
        error towards the target, and at most a third of the way. A safe end takes no luck.
        """
        mean, alpha = float(self.means[k, index]), self.alphas[k]
        constraint = self.constraints[k]
        if len(self.problem.grid) == 1 or constraint.structure == "monotone":
            return mean
        summary = self.verdict.summaries[k]
        variance = alpha * (1 - alpha) if constraint.binary else summary.variance[index]
        return mean + min(math.sqrt(variance / self.counts[k, index]) / 2, (alpha - mean) / 3)

    def _factor(self, k: int, index: int, mean: float) -> float:
        """Return how many times the rows constraint k needs at one λ, given its true mean loss."""
        constraint, count = self.constraints[k], int(self.counts[k, index])
        level = float(self.levels[k, index])
        if (self.shortfall[:, index] <= 1).all():  # It would have passed, but was not reached.
            level = min(level, self.bonferroni)
        is_band = self.verdict.is_band and constraint.structure == "nested"

        def level_at(n_counted: int) -> float:
            # A band's level sinks about like this. Working it out can take longer than a fit.
            return level * (max(min(count / n_counted, 1) ** 0.5, 0.1) if is_band else 1)

        needed = rows_needed(
            self.problem.tests[k],
            self.alphas[k],
            mean,
            level_at,
            power=1 - (1 - _POWER) / min(len(self.constraints), 4),
            variance=None if constraint.binary else self.verdict.summaries[k].variance[index],
            delta=self.delta,
        )
        return np.inf if needed is None else max(needed, count + 1) / count

    def small_groups(self) -> list[str]:
        """Name the groups that could not be certified even without a single error."""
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
            "Check their spelling, or draw a larger sample.",
        ]
