"""A share of δ, and a procedure, for each risk."""

from collections.abc import Sequence

import numpy as np

from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._utils._validation import check_plugin, declared
from ltt_sklearn.p_values import PValue
from ltt_sklearn.procedures._base import (
    FWERProcedure,
    Problem,
    ProcedureTags,
    Verdict,
    check_procedure,
    run_procedure,
)


class PerRisk(FWERProcedure):
    """Test each risk under its own procedure at an equal share of δ; certify what all certify.

    Parameters
    ----------
    procedures : sequence of FWERProcedure
        One for each risk, in the order of the risks.

    See Also
    --------
    FixedSequence : Suits a risk such as recall.
    UniformBand : Suits a risk such as precision.

    Examples
    --------
    >>> from ltt_sklearn.procedures import FixedSequence, PerRisk, UniformBand
    >>> for_precision_and_recall = PerRisk([UniformBand(), FixedSequence(order="safest")])
    """

    def __init__(self, procedures: Sequence[FWERProcedure]) -> None:
        self.procedures = procedures

    def __ltt_tags__(self) -> ProcedureTags:
        for procedure in self.procedures:
            check_plugin(procedure, "Each procedure of PerRisk", FWERProcedure)
        return ProcedureTags(
            min((declared(part).grid_size for part in self.procedures), default=1),
            observed_grid=self._allows_observed_grid,
            shares_delta=True,
            check=self._check_supports,
        )

    def _parts(self, constraints: list[Constraint]) -> list[tuple[FWERProcedure, list[int]]]:
        """Pair each procedure with the indices of its risk's constraints."""
        n_risks = constraints[-1].risk_index + 1
        if len(self.procedures) != n_risks:
            raise ValueError(
                f"PerRisk needs one procedure for each of the {n_risks} risks, got "
                f"{len(self.procedures)}."
            )
        risk_indices = np.array([constraint.risk_index for constraint in constraints])
        members = [np.flatnonzero(risk_indices == k).tolist() for k in range(n_risks)]
        return list(zip(self.procedures, members, strict=True))

    def certify(self, problem: Problem, delta: float) -> Verdict:
        """Return the λ to certify; see :meth:`FWERProcedure.certify`."""
        parts = self._parts(problem.constraints)
        verdicts = [
            run_procedure(each, problem.only(keep), delta / len(parts)) for each, keep in parts
        ]
        return Verdict(
            np.all([verdict.certified for verdict in verdicts], axis=0),
            np.concatenate([verdict.p_values for verdict in verdicts]),
            np.concatenate([verdict.levels for verdict in verdicts]),
            [summary for verdict in verdicts for summary in verdict.summaries],
            min(verdict.n_rows for verdict in verdicts),
            any(verdict.is_band for verdict in verdicts),
        )

    def _check_supports(self, constraints: list[Constraint], tests: list[PValue]) -> None:
        for procedure, keep in self._parts(constraints):
            check_procedure(procedure, [constraints[k] for k in keep], [tests[k] for k in keep])

    def _allows_observed_grid(self, constraints: list[Constraint], tests: list[PValue]) -> bool:
        return all(
            declared(procedure).observed_grid(
                [constraints[k] for k in keep], [tests[k] for k in keep]
            )
            for procedure, keep in self._parts(constraints)
        )
