"""A share of δ, and a procedure, for each risk."""

from collections.abc import Sequence

import numpy as np

from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._utils._validation import check_plugin
from ltt_sklearn.p_values import PValue
from ltt_sklearn.procedures._base import FWERProcedure, Verdict
from ltt_sklearn.procedures._problem import Problem


class PerRisk(FWERProcedure):
    """Test each risk under its own procedure at an equal share of δ; certify what all certify.

    Parameters
    ----------
    procedures : sequence of FWERProcedure
        One for each risk, in the order of the risks.

    Examples
    --------
    >>> from ltt_sklearn.procedures import FixedSequence, PerRisk, UniformBand
    >>> for_precision_and_recall = PerRisk([UniformBand(), FixedSequence(order="safest")])
    """

    _shares_delta = True

    def __init__(self, procedures: Sequence[FWERProcedure]) -> None:
        self.procedures = procedures

    @property
    def _grid_size(self) -> int:  # type: ignore[override]
        return min(procedure._grid_size for procedure in self.procedures)

    def _parts(self, constraints: list[Constraint]) -> list[tuple[FWERProcedure, list[int]]]:
        n_risks = constraints[-1].risk_index + 1
        if len(self.procedures) != n_risks:
            raise ValueError(
                f"PerRisk needs one procedure for each of the {n_risks} risks, got "
                f"{len(self.procedures)}."
            )
        return [
            (
                check_plugin(procedure, "Each procedure of PerRisk", FWERProcedure),
                [k for k, constraint in enumerate(constraints) if constraint.risk_index == index],
            )
            for index, procedure in enumerate(self.procedures)
        ]

    def certify(self, problem: Problem, delta: float) -> Verdict:
        """Return the λ to certify; see :meth:`FWERProcedure.certify`."""
        parts = self._parts(problem.constraints)
        verdicts = [each._verdict(problem._only(keep), delta / len(parts)) for each, keep in parts]
        return Verdict(
            np.all([verdict.certified for verdict in verdicts], axis=0),
            np.concatenate([verdict.p_values for verdict in verdicts]),
            np.concatenate([verdict.levels for verdict in verdicts]),
            [summary for verdict in verdicts for summary in verdict.summaries],
            min(verdict.n_rows for verdict in verdicts),
            any(verdict._has_band for verdict in verdicts),
        )

    def _check_serves(self, constraints: list[Constraint], tests: list[PValue]) -> None:
        for procedure, keep in self._parts(constraints):
            procedure._check_serves([constraints[k] for k in keep], [tests[k] for k in keep])

    def _allows_observed_grid(self, constraints: list[Constraint], tests: list[PValue]) -> bool:
        return all(
            procedure._allows_observed_grid(
                [constraints[k] for k in keep], [tests[k] for k in keep]
            )
            for procedure, keep in self._parts(constraints)
        )
