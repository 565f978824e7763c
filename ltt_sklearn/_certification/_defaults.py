"""What None means for the p-value and the procedure.

Nothing here sees a label or a score. The p-value and the procedure depend on the rule, the risks
and the sizes alone, which is what keeps the choice from spending any of δ.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from sklearn.base import clone

from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._utils._validation import declared
from ltt_sklearn.p_values import BestBet, Binomial, HoeffdingBentkus, PValue
from ltt_sklearn.p_values._base import check_p_value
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
from ltt_sklearn.procedures._base import check_procedure

_BETTING_GRID_SIZE = 200  # The most points in a default grid, if each is read row by row.
_BETTING_CELLS = 2 * 10**7  # Rows times grid points; betting takes about a second for that many.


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


def choose_procedure(given: Any, case: "Case") -> FWERProcedure:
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


def _per_risk(case: Case) -> PerRisk:
    return PerRisk(
        [UniformBand() if c.is_monotone_in_two() else default_procedure(c) for c in case.by_risk()]
    )


# The first line that applies gives the procedure. docs/benchmarks/power.md has the measurements.
_PROCEDURES: list[tuple[Callable[[Case], bool], Callable[[Case], FWERProcedure]]] = [
    # Recall, coverage, multilabel FDR: one walk at the full δ.
    (Case.one_safe_end, lambda case: FixedSequence(order="safest")),
    # A few settings cost less than a band, which each further risk or group must share.
    (lambda case: case.has_at_most(4 * min(len(case.constraints), 3)), lambda case: Holm()),
    # Precision, negative predictive value, accuracy among answered rows, ErrorAbove.
    (Case.suits_the_band, lambda case: UniformBand()),
    # The same, with groups or weights.
    (Case.suits_the_ladder, lambda case: Ladder()),
    # Precision with recall, and the like: a share of δ for each.
    (Case.each_has_a_proof, _per_risk),
    # Anything else: a small grid costs less than the rows set aside to learn an order.
    (lambda case: case.has_at_most(12), lambda case: Holm()),
    (lambda case: True, lambda case: ParetoTesting()),
]


def default_procedure(case: Case) -> FWERProcedure:
    """Return the strongest procedure that is valid in finite samples for the case."""
    return next(make(case) for applies, make in _PROCEDURES if applies(case))
