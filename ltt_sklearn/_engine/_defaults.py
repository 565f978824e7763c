"""What None means for the risk, the rule, the objective, the p-value, the procedure and the grid.

The p-value and the procedure depend on the rule, the risks and the sizes alone, and never on a
label or a score. That is what keeps the choice from spending any of δ.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from ltt_sklearn._core._boundary import fewest_rows
from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._core._grid import (
    Grid,
    any_scale_axis,
    integer_axis,
    observed_axis,
    parse_grid,
    probability_axis,
    product_grid,
    reserved_axis,
)
from ltt_sklearn._engine._sample import Sample
from ltt_sklearn._engine._sweep import grid_scores
from ltt_sklearn._inputs._outputs import Task, are_probabilities
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._parallel import BATCH_CELLS
from ltt_sklearn._utils._random import evenly_spaced
from ltt_sklearn._utils._validation import declared
from ltt_sklearn.p_values import BestBet, Binomial, HoeffdingBentkus, PValue
from ltt_sklearn.p_values._p_values import check_p_value
from ltt_sklearn.procedures import (
    FixedSequence,
    FWERProcedure,
    Holm,
    Ladder,
    ParetoTesting,
    PerRisk,
    UniformBand,
)
from ltt_sklearn.procedures._band import is_monotone_in_two
from ltt_sklearn.procedures._base import check_procedure, shuffled_rows
from ltt_sklearn.risks import (
    Accuracy,
    Coverage,
    FalseDiscoveryRate,
    Precision,
    RiskFunction,
    RiskStructure,
)
from ltt_sklearn.risks._base import is_open
from ltt_sklearn.risks._constraints import ungrouped
from ltt_sklearn.rules import (
    AbstentionBand,
    ConfidenceAbstention,
    DecisionRule,
    LabelSet,
    PredictionInterval,
    PredictionSet,
    Threshold,
    UncertaintyAbstention,
)
from ltt_sklearn.rules._base import BoundRule, parameters_of

_BETTING_GRID_SIZE = 200  # The most points in a default grid, if each is read row by row.

_BETTING_CELLS = 2 * 10**7  # Rows times grid points; betting takes about a second for that many.
_OBSERVED_SCORES = {1: 2000, 2: 200}  # On each axis, by the number of parameters.
RESERVED_SHARE = 0.1
_MOST_RESERVED = 500
_FEWEST_MASKS, _ENOUGH_SCORES = 8, 2**18
_LARGEST_COUNT = 10**4  # In a grid of integers that no rows may place.


def default_risk(task: Task) -> RiskFunction:
    """Return the usual guarantee for the task."""
    if task.kind == "regression":
        return Coverage(0.9)
    if task.kind == "multilabel":
        return FalseDiscoveryRate(0.1)
    return Accuracy(0.9) if task.positive is None else Precision(0.9)


def default_rule(task: Task, risks: list[RiskFunction]) -> DecisionRule:
    """Return the one rule that the task and the risks call for."""
    if task.kind == "multilabel":
        return LabelSet()
    point, wide = ("value", "interval") if task.kind == "regression" else ("label", "set")
    served = [declared(risk).kinds for risk in risks]
    if any(point not in kinds and wide in kinds for kinds in served):
        return PredictionInterval() if task.kind == "regression" else PredictionSet()
    shapes = [kinds[point] for kinds in served if point in kinds]
    parts = {shape.part for shape in shapes}
    if task.kind == "regression":
        if "answered" in parts:
            return UncertaintyAbstention()
    elif task.kind == "binary" and any(s.part == "answered" and s.safer > 0 for s in shapes):
        return AbstentionBand() if parts & {"selected", "rejected"} else ConfidenceAbstention()
    elif task.kind == "multiclass" and "answered" in parts:
        return ConfidenceAbstention()
    elif task.positive is not None or parts != {None}:
        return Threshold()
    other = ", or pos_label for one class against the rest" if task.kind == "multiclass" else ""
    raise ValueError(
        f"No rule follows from {risks} on a {task.kind} task. Pass one from ltt_sklearn.rules"
        f"{other}."
    )


def default_objectives(risks: list[RiskFunction], rule: BoundRule, kind: str) -> tuple[Any, ...]:
    """Return the objective's name, or several if the one that opposes the risk is to be found."""
    if opened := [ungrouped(risk) for risk in risks if is_open(risk, all)]:
        return (opened[0],)
    if rule.tags.objective is not None:
        return (rule.tags.objective,)
    shapes = [declared(risk).kinds.get(kind, RiskStructure()) for risk in risks]
    about_answers = any(shape.part == "answered" for shape in shapes)
    if kind in ("label", "value") and (rule.tags.declines if rule.tags.kind else about_answers):
        if all(shape.part == "answered" and shape.safer > 0 for shape in shapes):
            return ("accuracy" if kind == "label" else "error",)  # Only abstention is limited.
        return ("answered",)
    for risk, shape in zip(risks, shapes, strict=True):
        if shape.objective is not None:
            return (ungrouped(risk) if shape.objective == "risk" else shape.objective,)
    if kind == "label" and rule.task.positive is not None:
        return ("recall", "specificity", "answered")
    return {"set": ("set_size", "recall"), "interval": ("width",)}.get(kind, ("answered",))


class Case(NamedTuple):
    """All that the choice of a procedure may depend on."""

    constraints: list[Constraint]
    tests: list[PValue]
    n_settings: int | None  # None if the grid is ours to make.

    def has_at_most(self, n_settings: int) -> bool:
        """Tell whether the user's grid is that small."""
        return self.n_settings is not None and self.n_settings <= n_settings

    def one_safe_end(self) -> bool:
        """Tell whether all risks fall towards the same end of one parameter, on the same rows."""
        safer = self.constraints[0].safer
        return len(safer) == 1 and all(
            each.safer == safer and each.structure in ("monotone", "trend")
            for each in self.constraints
        )

    def suits_the_band(self) -> bool:
        """Tell whether the band's proof covers every risk, and at most two must share δ."""
        return (
            len(self.constraints) <= 2
            and all(each.binary and each.structure == "nested" for each in self.constraints)
            and all(declared(test).on_counts for test in self.tests)
        )

    def is_monotone_in_two(self) -> bool:
        """Tell whether the band covers every risk as one that is monotone in two parameters."""
        return all(map(is_monotone_in_two, self.constraints)) and all(
            declared(test).on_counts for test in self.tests
        )

    def suits_the_ladder(self) -> bool:
        """Tell whether groups or weights keep at most two precision-like risks from the band."""
        safer = self.constraints[0].safer
        return len(self.constraints) <= 2 and all(
            each.by_unit and each.bounded and each.structure == "nested" and each.safer == safer
            for each in self.constraints
        )

    def by_risk(self) -> list["Case"]:
        """Return one case for each risk, with its groups."""
        cases: dict[int, Case] = {}
        for constraint, test in zip(self.constraints, self.tests, strict=True):
            case = cases.setdefault(constraint.risk_index, self._replace(constraints=[], tests=[]))
            case.constraints.append(constraint)
            case.tests.append(test)
        return list(cases.values())

    def each_has_a_proof(self) -> bool:
        """Tell whether there are several risks, each fit for a procedure of its own."""
        cases = self.by_risk()
        # The band is weak in two parameters, and pays only by sparing other risks a split.
        others = [c for c in cases if not c.is_monotone_in_two()]
        has_proof = [c.one_safe_end() or c.suits_the_band() or c.suits_the_ladder() for c in others]
        return len(cases) > 1 and any(has_proof) and all(has_proof)


def choose_p_values(
    given: Any, risks: list[Constraint], n_rows: int, n_settings: int | None
) -> list[PValue]:
    """Return a copy of the user's p-value for each risk, or the default."""
    given = given if isinstance(given, (list, tuple)) else [given] * len(risks)
    if len(given) != len(risks):
        raise ValueError(f"p_value must be one PValue, or a list of {len(risks)}.")
    return [
        check_p_value(default_p_value(risk, n_rows, n_settings), risk)
        if test is None
        else clone(check_p_value(test, risk))
        for test, risk in zip(given, risks, strict=True)
    ]


def choose_procedure(given: Any, case: Case) -> FWERProcedure:
    """Return a copy of the user's procedure, or the default."""
    if given is None:
        return default_procedure(case)
    return clone(check_procedure(given, case.constraints, case.tests))


def default_p_value(constraint: Constraint, n_rows: int, n_settings: int | None) -> PValue:
    """Return the exact test for a 0/1 loss, and the best bet for others while it stays quick."""
    if constraint.binary:
        return Binomial()
    is_quick = n_rows * (n_settings or _BETTING_GRID_SIZE) <= _BETTING_CELLS
    return BestBet() if is_quick or constraint.by_unit else HoeffdingBentkus()


def default_grid_size(procedure: FWERProcedure, tests: list[PValue]) -> int:
    """Return the points in a default grid: fewer if a p-value may read each row by row."""
    on_counts = all(declared(test).on_counts for test in tests)
    size = declared(procedure).grid_size
    return size if on_counts else min(size, _BETTING_GRID_SIZE)


def _per_risk(case: Case) -> PerRisk:
    return PerRisk(
        [UniformBand() if c.is_monotone_in_two() else default_procedure(c) for c in case.by_risk()]
    )


def _ladder_or_holm(case: Case) -> FWERProcedure:
    """Ladder spends most of δ on a few rows, where an asymptotic p-value is least accurate."""
    return Holm() if any(test.asymptotic for test in case.tests) else Ladder()


# The first line that applies gives the procedure. docs/benchmarks/power.md has the measurements.
_PROCEDURES: list[tuple[Callable[[Case], bool], Callable[[Case], FWERProcedure]]] = [
    # Recall, coverage, multilabel FDR: one walk at the full δ.
    (Case.one_safe_end, lambda case: FixedSequence(order="safest")),
    # A few settings cost less than a band, which each further risk or group must share.
    (lambda case: case.has_at_most(4 * min(len(case.constraints), 3)), lambda case: Holm()),
    # Precision, negative predictive value, accuracy among answered rows, ErrorAbove.
    (Case.suits_the_band, lambda case: UniformBand()),
    # The same, with groups or weights.
    (Case.suits_the_ladder, _ladder_or_holm),
    # Precision with recall, and the like: a share of δ for each.
    (Case.each_has_a_proof, _per_risk),
    # Anything else: a small grid costs less than the rows set aside to learn an order.
    (lambda case: case.has_at_most(12), lambda case: Holm()),
    (lambda case: True, lambda case: ParetoTesting()),
]


def default_procedure(case: Case) -> FWERProcedure:
    """Return the strongest procedure that is valid in finite samples for the case."""
    return next(make(case) for applies, make in _PROCEDURES if applies(case))


def user_grid(lambda_grid: Any, rule: DecisionRule) -> Grid | None:
    """Return the user's grid, without the settings that the rule excludes."""
    tags, name = declared(rule), type(rule).__name__
    if lambda_grid is None:
        if tags.cuts is None:
            raise ValueError(f"{name} has no default grid: pass lambda_grid.")
        return None
    grid = parse_grid(lambda_grid, parameters_of(rule))
    if (tags.cuts or tags.growth) and any(v.dtype.kind not in "iuf" for v in grid.values.values()):
        raise ValueError(f"The lambda_grid of {name} must hold numbers.")
    return allowed_settings(grid, rule)


def default_grid(
    rule: BoundRule, sample: Sample, case: Case, procedure: FWERProcedure, delta: float
) -> tuple[Grid, int]:
    """Return the finest grid that the proof allows, and the number of untested rows behind it."""
    names = parameters_of(rule.rule) or []
    size = default_grid_size(procedure, case.tests)
    if len(names) > 1:
        size = math.floor((2 * size) ** (1 / len(names)))
    origin, n_seen = _grid_origin(rule, sample, case, procedure, delta)
    safer = case.constraints[0].safer
    sign = rule.tags.sign
    if n_seen:
        head = np.sort(shuffled_rows(len(sample), sample.seed)[:n_seen])
        scores = grid_scores(rule, sample.rows_of(head))
        found = [reserved_axis(each, size, -sign) for each in scores]
    elif origin == "observed":
        if all(declared(test).on_counts for test in case.tests):
            size = _OBSERVED_SCORES.get(len(names), size)
        halfway = sign in safer.values()  # If passing fewer rows is safer, more is useful.
        scores = grid_scores(rule, sample.rows.load())
        found = [observed_axis(each, size, -sign, halfway) for each in scores]
    else:
        scores = grid_scores(rule, sample.rows.take(slice(20)).load())
        found = [probability_axis(size) if origin == "probabilities" else any_scale_axis(size)]
        origin = "fixed"
    if rule.tags.is_integer:
        found = [integer_axis(_LARGEST_COUNT if origin == "fixed" else scores[0].max(), size)]
    if rule.tags.has_stages:  # A model may have to pass on every row, its surest too.
        found = [_one_step_further(axis, sign) for axis in found]
    found = [np.unique(for_float32(axis, rule, scores[0])) for axis in found]
    axes = {
        name: axis[::-1] if safer.get(name, 0) > 0 else axis
        for name, axis in zip(names, itertools.cycle(found), strict=False)
    }
    grid = allowed_settings(product_grid(axes, origin), rule.rule)
    return grid, n_seen if origin == "reserved" else 0


def _grid_origin(
    rule: BoundRule, sample: Sample, case: Case, procedure: FWERProcedure, delta: float
) -> tuple[str, int]:
    """Return where the grid may come from and, if that is a part of the rows, their number."""
    tags = declared(procedure)
    may_observe = tags.observed_grid(case.constraints, case.tests)
    # Multilabel scores may be seen only batch by batch, once the grid is known.
    if may_observe and rule.task.kind != "multilabel":
        return "observed", 0
    if not tags.learning_share:
        if _suits_fixed_probabilities(rule, sample, may_observe):
            return "probabilities", 0
        if not (may_observe or _can_spare_rows(sample, case, delta)):
            return "any scale", 0
    share = 1 if may_observe else RESERVED_SHARE
    wanted = round(tags.learning_share * len(sample)) or min(share * len(sample), _MOST_RESERVED)
    if rule.task.has_lists:  # A few large masks hold enough scores, and more would take memory.
        wanted = min(wanted, max(_FEWEST_MASKS, _ENOUGH_SCORES // sample.rows.width))
    n_seen = max(int(min(wanted, BATCH_CELLS // sample.rows.width)), 1)
    return "observed" if may_observe else "reserved", n_seen


def for_float32(thresholds: Array, rule: BoundRule, scores: Array) -> Array:
    """Move thresholds so that they decide alike in float32 and float64, if the scores are float32.

    No float32 score lies between a threshold and its new value, so no decision changes. Nor does
    one change when a count is rounded to an integer.
    """
    if rule.tags.is_integer:
        return (rule.tags.sign * np.ceil(rule.tags.sign * thresholds)).clip(0).astype(np.int64)
    some = scores[evenly_spaced(len(scores))]
    with np.errstate(over="ignore", under="ignore"):
        is_float32 = (some == some.astype(np.float32)).all() and (some != some.astype("f2")).any()
        if not is_float32 or rule.tags.kind == "interval":
            return thresholds
        signed = rule.tags.sign * thresholds
        rounded = signed.astype(np.float32)
        above = np.nextafter(rounded, np.float32(np.inf))
    return rule.tags.sign * np.where(rounded < signed, above, signed)


def _can_spare_rows(sample: Sample, case: Case, delta: float) -> bool:
    """Tell whether there are twice the fewest rows with which any test could pass."""
    alphas = [each.unit_alpha for each in case.constraints if each.bounded]
    return not alphas or len(sample) >= 2 * fewest_rows(min(alphas), delta)


def _one_step_further(axis: Array, sign: int) -> Array:
    """Add a value past the axis's last cut. It is finite, so that plots keep their scale."""
    end = (sign * axis).max()
    return np.unique(np.append(axis, sign * (end + 1e-3 * (1 + abs(end)))))


def _suits_fixed_probabilities(rule: BoundRule, sample: Sample, may_observe: bool) -> bool:
    """Look at the model's scale: some ``predict_proba`` give log-probabilities or percentages.

    Where any grid is valid, also look for probabilities nearer 0 or 1 than the fixed grid goes.
    """
    if rule.task.method != "predict_proba":
        return False
    scores = np.concatenate(grid_scores(rule, sample.rows.take(slice(20)).load()))
    margins = np.minimum(scores, 1 - scores)
    is_extreme = may_observe and np.mean((margins > 0) & (margins < 1e-4)) > 0.25
    return are_probabilities(scores) and not is_extreme


def allowed_settings(grid: Grid, rule: DecisionRule) -> Grid:
    """Return the grid without the settings that the rule excludes."""
    allows = declared(rule).allows
    if allows is None:
        return grid
    if not (allowed := allows(**grid.values)).any():
        raise ValueError(f"No point of lambda_grid is a setting that {type(rule).__name__} allows.")
    return grid.take(allowed)
