"""How many calibration rows to collect."""

import math
import numbers
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import bdtr, ndtri

from ltt_sklearn._core._boundary import fewest_rows
from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._core._grid import probability_axis
from ltt_sklearn._core._losses import CountedLosses
from ltt_sklearn._core._outcome import KINDS
from ltt_sklearn._engine._defaults import (
    RESERVED_SHARE,
    Case,
    choose_p_values,
    choose_procedure,
    default_grid_size,
    default_rule,
)
from ltt_sklearn._engine._per_segment import share_of_delta
from ltt_sklearn._engine._support import check_fixed_targets
from ltt_sklearn._inputs._outputs import Task, classification_task
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._validation import (
    check_count,
    check_number,
    check_plugin,
    check_share,
    declared,
)
from ltt_sklearn.p_values import BestBet, Betting, HoeffdingBentkus, LossSummary, PValue
from ltt_sklearn.p_values._p_values import checked_p_values
from ltt_sklearn.procedures import FixedSequence, FWERProcedure, PerRisk, UniformBand
from ltt_sklearn.procedures._band import band_levels, is_monotone_in_two, level_at_any_pair
from ltt_sklearn.risks import PerGroup, RiskFunction
from ltt_sklearn.risks._constraints import as_risks, state_risks, ungrouped
from ltt_sklearn.risks._groups import separate_grouping
from ltt_sklearn.rules import DecisionRule

_ROWS_PER_CORRECT_ROW = 100  # A rare class is the band's harder case, though only slightly.
_LEARNED_ORDER = 0.2  # Of δ: an order learned on a few rows may begin at a poorer setting.
_BINARY = classification_task(np.arange(2), "predict_proba")
MAX_ROWS = 10**9

_STEPS = 128  # Counts tried at once in a search.


def required_sample_size(
    risk: RiskFunction | Sequence[RiskFunction],
    *,
    delta: float = 0.1,
    expected: Any = None,
    power: float = 0.8,
    procedure: FWERProcedure | None = None,
    p_value: PValue | None = None,
    rule: DecisionRule | None = None,
    n_settings: int | None = None,
    n_groups: int | None = None,
    share: float = 0.1,
    std: Any = None,
) -> Any:
    """Return how many rows that count it takes to certify a setting with a given true value.

    The rows that count are the flagged rows for precision, the positive rows for recall, the
    answered rows for accuracy, and so on. Divide by their share of all rows for the size of the
    calibration set. For a 0/1 loss the figure is exact for that one setting, and others add to
    the chance; for other losses, and for procedures that learn their order, it is approximate.

    Parameters
    ----------
    risk : RiskFunction or list of RiskFunction
        What to guarantee.
    delta : float, default=0.1
        Maximum probability of a false certificate.
    expected : float or list of float, default=None
        The true value of each metric at the setting that you hope for, such as 0.95 for
        ``Precision(0.9)``. None means no loss at all, which gives the minimum number of rows.
    power : float, default=0.8
        The probability of a certificate to plan for.
    procedure : FWERProcedure, default=None
        None means the one that the calibrator would use. A procedure that walks along the grid
        is taken to start at the setting, so ``FixedSequence()`` is one test at the full δ. One
        that does not state its levels is planned for as Bonferroni.
    p_value : PValue, default=None
        A built-in p-value, or one that is asymptotic or declares ``on_counts``. None means the one
        that the calibrator would use.
    rule : DecisionRule, default=None
        None means the one that the calibrator would use on a binary classifier, or on a regressor
        for risks on errors. Pass ``ConfidenceAbstention()`` for accuracy among answered rows, and
        ``LabelSet()`` for a multilabel model.
    n_settings : int, default=None
        The number of points in your ``lambda_grid``. None means the default grid, and allows for
        the rows that it may set aside.
    n_groups : int, default=None
        The number of segments, which ``PerGroup`` needs. The result is for each segment, at the
        inner risk's own target.
    share : float, default=0.1
        For ``UniformBand`` alone, which is stricter with small selections: the share of all
        correct rows that the setting takes. For precision this is its recall. The default is
        cautious; a larger share needs somewhat fewer rows.
    std : float or list of float, default=None
        The standard deviation of a row's loss, if it is not 0 or 1. None means the largest that
        its bounds allow.

    Returns
    -------
    n_rows : int or list of int
        The rows that count; for a list of risks, one number for each, which together give
        ``power``.

    See Also
    --------
    cross_validate_risk : How often the rows that you have are enough.

    Examples
    --------
    >>> from ltt_sklearn.model_selection import required_sample_size
    >>> from ltt_sklearn.procedures import FixedSequence
    >>> from ltt_sklearn.risks import Precision, Recall
    >>> required_sample_size(Precision(0.9), procedure=FixedSequence())
    22
    >>> required_sample_size(Recall(0.9), expected=0.95)
    152
    """
    risks = as_risks(risk)
    check_fixed_targets("required_sample_size", risks)
    delta = check_share(delta, "delta")
    power = check_share(power, "power")
    share = 1.0 if share == 1 else check_share(share, "share")
    n_settings = None if n_settings is None else check_count(n_settings, "n_settings")
    rule, kind = _rule_and_kind(risks, rule)
    if separate_grouping(risks):  # Each segment is calibrated alone, and all must pass.
        n_fits = _count_segments(risks[0], n_groups)
        risks = list(map(ungrouped, risks))
        delta = share_of_delta(delta, n_fits, False) or delta
        power **= 1 / n_fits
    task = _BINARY if "multilabel" not in declared(rule).tasks else None
    overall = state_risks(risks, kind, declared(rule).growth, type(rule).__name__, task)
    overall = list(map(_unweighted, overall, risks))
    constraints = [
        constraint
        for constraint, each in zip(overall, risks, strict=True)
        for _ in range(_count_segments(each, n_groups))
    ]
    tests = [_plannable_p_value(p_value, constraint, n_settings) for constraint in constraints]
    case = Case(constraints, tests, n_settings)
    procedure = choose_procedure(procedure, case)
    is_one_test = isinstance(procedure, FixedSequence)
    reserved_share = 0.0  # Of the rows, to build the default grid.
    if n_settings is None:
        if not (is_one_test or declared(procedure).observed_grid(constraints, tests)):
            reserved_share = RESERVED_SHARE
        n_settings = len(probability_axis(default_grid_size(procedure, tests)))

    parts = [(procedure, case)] * len(risks)
    if isinstance(procedure, PerRisk):
        parts = list(zip(procedure.procedures, case.by_risk(), strict=True))
        delta /= len(risks)
    values = zip(_per_risk(expected, risks, "expected"), _per_risk(std, risks, "std"), strict=True)
    sizes = []
    for constraint, (part, within), (value, spread) in zip(overall, parts, values, strict=True):
        if not constraint.bounded and (value is None or spread is None):
            raise ValueError("A loss with no bound needs expected and std.")
        mean = _unit_mean(constraint, value)
        level = _level_function(
            part, len(within.constraints), constraint, mean, delta, n_settings, share
        )
        needed = rows_needed(
            tests[constraints.index(constraint)],
            constraint.unit_alpha,
            mean,
            level,
            power=1 - (1 - power) / len(constraints),
            variance=_unit_variance(constraint, mean, spread),
            delta=delta,
        )
        if needed is None:
            raise ValueError(
                f"No sample of up to {MAX_ROWS:,} rows would certify that "
                f"{constraint.statement()}: expected is too near the target, or the p-value is "
                "asymptotic and the losses do not vary."
            )
        untested_share = declared(part).learning_share or reserved_share
        sizes.append(math.ceil(needed / (1 - untested_share)))
    return sizes if isinstance(risk, (list, tuple)) else sizes[0]


def _rule_and_kind(risks: list[RiskFunction], rule: Any) -> tuple[DecisionRule, str]:
    """Return the rule, and the kind of decision that it gives."""
    served = [kind for kind in KINDS if all(kind in declared(risk).kinds for risk in risks)]
    if not served:
        raise ValueError(f"No one rule gives the decisions that all of {risks} are about.")
    if rule is None:
        task = _BINARY
        if not {"label", "set"} & set(served):
            task = Task("regression", "predict", np.empty(0))
        rule = default_rule(task, risks)
    return rule, declared(check_plugin(rule, "rule", DecisionRule)).kind or served[0]


def _unweighted(constraint: Constraint, risk: RiskFunction) -> Constraint:
    """Return the constraint as it is tested, if that is on unweighted rows."""
    tags = declared(risk)
    on_positive, on_negative, correct, _ = tags.outcome_weights
    if tags.weight is not None or on_positive != on_negative:
        raise ValueError(
            f"There is no forecast for {risk!r}, whose rows have different weights. Simulate it "
            "with cross_validate_risk, on rows that you will not calibrate on."
        )
    return replace(constraint, error_weight=on_positive / correct)


def _count_segments(risk: RiskFunction, n_groups: int | None) -> int:
    if not isinstance(risk, PerGroup):
        return 1
    if n_groups is None:
        raise ValueError("PerGroup needs n_groups, the number of segments that must all pass.")
    return check_count(n_groups, "n_groups")


def _plannable_p_value(given: Any, constraint: Constraint, n_settings: int | None) -> PValue:
    (test,) = choose_p_values(given, [constraint], 1, n_settings)
    if not (declared(test).on_counts or test.asymptotic or type(test) in (BestBet, Betting)):
        raise ValueError(
            f"The power of {test!r} is not known. Plan with a built-in p-value, or simulate it "
            "with cross_validate_risk."
        )
    return test


def _per_risk(value: Any, risks: list[RiskFunction], name: str) -> list[Any]:
    if value is None or (np.ndim(value) == 0 and len(risks) == 1):
        return [value] * len(risks)
    if np.shape(value) != (len(risks),):
        raise ValueError(f"{name} must have one value for each of the {len(risks)} risks.")
    return list(value)


def _unit_mean(constraint: Constraint, expected: Any) -> float:
    """Return the mean loss that ``expected`` stands for, on the p-values' scale."""
    if expected is None:
        return 0.0
    value = check_number(expected, "expected")
    loss = round(1 - value, 15) if constraint.higher_is_better else value
    if not constraint.bounds[0] <= loss <= constraint.bounds[1]:
        raise ValueError(
            f"expected is the true {constraint.metric}, which lies in [{constraint.bounds[0]:g}, "
            f"{constraint.bounds[1]:g}]; got {value:g}."
        )
    if loss >= constraint.alpha:
        raise ValueError(
            f"No number of rows can certify that {constraint.statement()} if it is really "
            f"{value:g}. expected must be strictly better than the target."
        )
    return round(float(constraint.from_metric(value)), 15)


def _unit_variance(constraint: Constraint, mean: float, std: Any) -> float | None:
    if constraint.binary:
        return None
    if std is None:
        return mean * (1 - mean)
    spread = 0.0 if isinstance(std, numbers.Real) and std == 0 else check_number(std, "std", 0)
    low, high = constraint.bounds if constraint.bounded else (0.0, 1.0)
    return (spread / (high - low)) ** 2


def _level_function(
    procedure: FWERProcedure,
    n_constraints: int,
    constraint: Constraint,
    mean: float,
    delta: float,
    n_settings: int,
    share: float,
) -> Callable[[int], float]:
    """Return a function from the number of rows that count to the level of their test."""
    alpha = constraint.unit_alpha

    def in_band(n_counted: int) -> float:
        correct = max(round(n_counted * (1 - mean)), 1)
        n_correct = round(correct / share)
        n_rows = _ROWS_PER_CORRECT_ROW * n_correct
        return band_levels(np.array([correct]), n_correct, n_rows, alpha, delta / n_constraints)[0]

    def at_any_pair(n_counted: int) -> float:
        own = delta / n_constraints
        enough = fewest_rows(alpha / 2, own * alpha / 3)  # With fewer, the level may be 0.
        return level_at_any_pair(max(n_counted, enough), alpha, own)

    if isinstance(procedure, UniformBand):
        return at_any_pair if is_monotone_in_two(constraint) else in_band
    tags = declared(procedure)
    level = delta / n_settings  # As Bonferroni, unless the procedure declares more.
    if tags.learning_share:
        level = _LEARNED_ORDER * delta
    elif tags.levels is not None:
        levels = np.atleast_1d(tags.levels(n_settings, delta))
        level = min(levels[levels > 0], default=level)
    return lambda n_counted: float(level)


def rows_needed(
    test: PValue,
    alpha: float,
    mean: float,
    level: Callable[[int], float],
    *,
    power: float = 0.8,
    variance: float | None = None,
    delta: float = 0.1,
) -> int | None:
    """Return how many counted rows pass the test with probability ``power``; None if too many.

    ``alpha``, the true ``mean`` loss and its ``variance`` are on the p-values' scale, ``level``
    gives the test's level at a number of rows, and ``delta`` is the most that it can be.
    With no variance the loss is 0 or 1 and, for the built-in tests on counts, the answer is exact;
    otherwise it is a normal approximation. A user's finite-sample test is taken to be as strong
    as Hoeffding-Bentkus.
    """
    if not mean < alpha:
        return None
    spread = mean * (1 - mean) if variance is None else variance
    passes: Callable[[float, Array], Array]
    if test.asymptotic:
        passes = partial(_normal_passes, alpha - mean, spread, power)
    elif isinstance(test, (BestBet, Betting)):
        passes = partial(_betting_passes, alpha, mean, spread, power, isinstance(test, BestBet))
    else:
        known = test if declared(test).on_counts else HoeffdingBentkus()
        passes = partial(_total_passes, known, alpha, mean, variance, power)
    # The level may depend on the rows, though only slowly. No test passes on fewer than these.
    n_rows = fewest_rows(min(alpha, 0.999), delta) if alpha > 0 else 2
    at, needed = level(n_rows), None
    for _ in range(6):
        needed = _first_lasting(partial(passes, at)) if at > 0 else None
        if needed is None or needed <= n_rows:
            break
        n_rows = math.ceil(1.1 * needed)  # A little beyond, so that this settles in a few rounds.
        if (lower := level(n_rows)) >= at:
            break
        at = lower
    return needed


def _first_lasting(passes: Callable[[Array], Array]) -> int | None:
    """Return the count after the last that fails: a discrete test's power is a sawtooth."""
    counts = 2 ** np.arange(MAX_ROWS.bit_length() + 1)
    failures = np.flatnonzero(~passes(counts))
    if not len(failures):
        return 1
    if failures[-1] == len(counts) - 1:
        return None
    low = int(counts[failures[-1]])
    high = 4 * low
    # A failure may hide between the counts tried, so look well past the last one found.
    for n_steps, reach in ((_STEPS, 32), (4 * _STEPS, 0)):
        counts = np.unique(np.linspace(low, high, n_steps).round().astype(np.int64))
        last = min(np.flatnonzero(~passes(counts))[-1], len(counts) - 2)
        low = int(counts[last])
        high = low + max(
            min(reach * int(counts[1] - counts[0]), 4 * _STEPS - 1), (high - low) // 64
        )
    return int(counts[last + 1])


def _total_passes(
    test: PValue,
    alpha: float,
    mean: float,
    variance: float | None,
    power: float,
    level: float,
    counts: Array,
) -> Array:
    """Put the ``power`` quantile of the total loss to a test that reads totals alone."""
    if variance is None:
        totals = _binomial_quantile(power, counts, mean)
    else:
        totals = np.clip(counts * mean + ndtri(power) * np.sqrt(counts * variance), 0, counts)
    return checked_p_values(test, LossSummary(CountedLosses(counts, totals)), alpha, level) <= level


def _binomial_quantile(power: float, counts: Array, rate: float) -> Array:
    """Correct a skewed normal quantile, which is many times quicker than ``binom.ppf``."""
    z = ndtri(power)
    guess = counts * rate + z * np.sqrt(counts * rate * (1 - rate))
    errors = np.clip(np.floor(guess + (z * z - 1) * (1 - 2 * rate) / 6), 0, counts)
    exact = np.flatnonzero(guess < 1e4)  # Further out, one error more or less is nothing.
    errors[exact] = np.maximum(errors[exact] - 1, 0) * (rate > 0)
    while len(exact := exact[bdtr(errors[exact], counts[exact], rate) < power]):
        errors[exact] += 1
    return errors


def _normal_passes(gap: float, variance: float, power: float, level: float, counts: Array) -> Array:
    margin = (ndtri(power) - ndtri(level)) * math.sqrt(variance)
    return (gap * np.sqrt(counts) >= margin) & (counts > 1) & (variance > 0)


def _betting_passes(
    alpha: float,
    mean: float,
    variance: float,
    power: float,
    is_best_bet: bool,
    level: float,
    counts: Array,
) -> Array:
    """Follow the expected bets, on the losses with this mean and variance that hurt them most.

    Those take two values, one of them 1. The final wealth is never above the peak that is tested.
    """
    variance = min(variance, mean * (1 - mean))
    small = mean - variance / (1 - mean)
    chance = (mean - small) / (1 - small)
    if is_best_bet:  # Short of ruin.
        bets = np.full((1, 1), min((alpha - mean) / (alpha - small), 1 - 1e-12) / (1 - alpha))
    else:
        seen = (np.arange(32)[:, None] + 0.5) / 32 * counts
        estimate = (0.25 + seen * variance) / (seen + 1)
        bets = np.minimum(1, np.sqrt(2 * math.log(1 / level) / counts / estimate))
    win, loss = np.log1p(bets * (alpha - small)), np.log1p(bets * (alpha - 1))
    growth = counts * (win + chance * (loss - win)).mean(axis=0)
    noise = np.sqrt(counts * chance * (1 - chance) * ((win - loss) ** 2).mean(axis=0))
    return growth - ndtri(power) * noise >= math.log(1 / level)
