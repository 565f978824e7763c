"""What None means, for every setting of the calibrator.

Nothing here sees a label or a score. The p-value and the procedure depend on the rule, the risks
and the sizes alone, which is what keeps the choice from spending any of δ.
"""

from collections.abc import Callable
from typing import NamedTuple

from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._model._task import Task
from ltt_sklearn.p_values import Betting, Binomial, HoeffdingBentkus, PValue
from ltt_sklearn.procedures import (
    FixedSequence,
    FWERProcedure,
    Holm,
    ParetoTesting,
    PerRisk,
    UniformBand,
)
from ltt_sklearn.risks import Accuracy, Coverage, FalseDiscoveryRate, Precision, RiskFunction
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

_BETTING_GRID_SIZE = 200  # The most points in a default grid, if each is read row by row.
_BETTING_CELLS = 2 * 10**7  # Rows times grid points; betting takes about a second for that many.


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
    if any(point not in risk._profiles and wide in risk._profiles for risk in risks):
        return PredictionInterval() if task.kind == "regression" else PredictionSet()
    profiles = [risk._profiles[point] for risk in risks if point in risk._profiles]
    parts = {profile.part for profile in profiles}
    if task.kind == "regression":
        if "answered" in parts:
            return UncertaintyAbstention()
    elif task.kind == "binary" and any(p.part == "answered" and p.safer > 0 for p in profiles):
        return AbstentionBand() if parts & {"selected", "rejected"} else ConfidenceAbstention()
    elif task.kind == "multiclass" and "answered" in parts:
        return ConfidenceAbstention()
    elif task.positive is not None or parts != {None}:
        return Threshold()
    raise ValueError(
        f"No rule follows from {risks} on a {task.kind} task. Pass one from ltt_sklearn.rules"
        f"{', or pos_label for one class against the rest' * (task.kind == 'multiclass')}."
    )


def default_objectives(
    task: Task, risks: list[RiskFunction], rule: DecisionRule, kind: str
) -> tuple[str, ...]:
    """Return the objective's name, or several if the one that opposes the risk is to be found."""
    profiles = [risk._profiles[kind] for risk in risks]
    about_answers = [profile for profile in profiles if profile.part == "answered"]
    declines = bool(about_answers) if rule._design is None else rule._design.declines
    if kind in ("label", "value") and declines:
        if all(profile.part == "answered" and profile.safer > 0 for profile in profiles):
            return ("accuracy" if kind == "label" else "error",)  # Only abstention is limited.
        return ("answered",)
    for profile in profiles:
        if profile.objective is not None:
            return (profile.objective,)
    if kind == "label" and task.positive is not None:
        return ("recall", "specificity", "answered")
    return {"set": ("set_size", "recall"), "interval": ("width",)}.get(kind, ("answered",))


def default_p_value(constraint: Constraint, n_rows: int, n_settings: int | None) -> PValue:
    """Return the exact test for a 0/1 loss, and betting for others while it stays quick."""
    if constraint.binary:
        return Binomial()
    is_quick = n_rows * (n_settings or _BETTING_GRID_SIZE) <= _BETTING_CELLS
    return Betting() if is_quick else HoeffdingBentkus()


def default_grid_size(procedure: FWERProcedure, tests: list[PValue]) -> int:
    """Return the points in a default grid: fewer if a p-value may read each row by row."""
    on_counts = all(test._dominates_binomial for test in tests)
    return procedure._grid_size if on_counts else min(procedure._grid_size, _BETTING_GRID_SIZE)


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
            and all(test._dominates_binomial for test in self.tests)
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
        """Tell whether there are several risks, each fit for a fixed sequence or the band."""
        cases = self.by_risk()
        return len(cases) > 1 and all(c.one_safe_end() or c.suits_the_band() for c in cases)


# The first line that applies gives the procedure. docs/benchmarks.md has the measurements.
_PROCEDURES: list[tuple[Callable[[Case], bool], Callable[[Case], FWERProcedure]]] = [
    # Recall, coverage, multilabel FDR: one walk at the full δ.
    (Case.one_safe_end, lambda case: FixedSequence(order="safest")),
    # A few settings cost less than a band, which each further risk or group must share.
    (lambda case: case.has_at_most(4 * min(len(case.constraints), 3)), lambda case: Holm()),
    # Precision, negative predictive value, accuracy among answered rows, ErrorAbove.
    (Case.suits_the_band, lambda case: UniformBand()),
    # Precision with recall, and the like: a share of δ for each.
    (Case.each_has_a_proof, lambda case: PerRisk([default_procedure(c) for c in case.by_risk()])),
    # Anything else: a small grid costs less than the rows set aside to learn an order.
    (lambda case: case.has_at_most(12), lambda case: Holm()),
    (lambda case: True, lambda case: ParetoTesting()),
]


def default_procedure(case: Case) -> FWERProcedure:
    """Return the strongest procedure that is valid in finite samples for the case."""
    return next(make(case) for applies, make in _PROCEDURES if applies(case))
