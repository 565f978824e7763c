"""The certification core: from a problem to the certified set, the choice and the results."""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ltt_sklearn._core._grid import setting_at
from ltt_sklearn._utils import Array, Setting
from ltt_sklearn._utils._validation import check_size
from ltt_sklearn.p_values._base import check_p_value
from ltt_sklearn.procedures import FWERProcedure, Problem, Verdict
from ltt_sklearn.procedures._base import run_procedure

MAX_RESULT_CELLS = 10**8


@dataclass(frozen=True, eq=False)
class Tested:
    """The outcome of testing a problem. It lives during ``fit``; estimators keep plain data."""

    problem: Problem
    procedure: FWERProcedure
    delta: float
    verdict: Verdict
    objective: Array
    best: int | None

    def estimates(self, k: int) -> Array:
        """Return constraint k's metric on the tested rows, at each λ; NaN where none counts."""
        return self.problem.constraints[k].to_metric(self.verdict.summaries[k].estimate)

    def results(self) -> dict[str, Array]:
        """Return the table behind ``results_``."""
        table = {f"param_{name}": values for name, values in self.problem.grid.values.items()}
        table["p_value"] = self.verdict.p_values.max(axis=0)
        table["certified"] = self.verdict.certified
        table["objective"] = self.objective
        for k, constraint in enumerate(self.problem.constraints):
            table[f"{constraint.name}_estimate"] = self.estimates(k)
            table[f"{constraint.name}_count"] = self.verdict.summaries[k].count
            table[f"{constraint.name}_p_value"] = self.verdict.p_values[k]
        return table


def certify(problem: Problem, procedure: FWERProcedure, delta: float) -> Tested:
    """Test every λ, and choose the most useful of those certified.

    Ties go to the smaller p-value and then to the safer λ, whatever the order of the grid. The
    choice may use all rows, because the guarantee covers every certified λ at once.
    """
    size = len(problem.constraints) * len(problem.grid)
    check_size(size, MAX_RESULT_CELLS, "risks and groups times grid points", "Use fewer.")
    for constraint, test in zip(problem.constraints, problem.tests, strict=True):
        check_p_value(test, constraint)
    verdict = run_procedure(procedure, problem, delta)
    objective = problem.whole.objective
    best = None
    if verdict.certified.any():
        tied = verdict.certified
        for key in (np.where(np.isnan(objective), -np.inf, objective), -verdict.p_values.max(0)):
            top = key[tied].max()
            # Sums over the same rows can differ in their last digits.
            tied = tied & (key >= top - (1e-12 * abs(top) if np.isfinite(top) else 0))
        order = problem.safest_first() if tied.sum() > 1 else np.flatnonzero(tied)
        best = int(order[tied[order].argmax()])
    return Tested(problem, procedure, delta, verdict, objective, best)


def parameter_columns(results: dict[str, Array]) -> dict[str, Array]:
    """Return the values of each parameter in a ``results_`` table."""
    return {key[6:]: values for key, values in results.items() if key.startswith("param_")}


def certified_lambdas(results: dict[str, Array]) -> list[Setting]:
    """Return the certified λ of a ``results_`` table."""
    columns = parameter_columns(results)
    return [setting_at(columns, index) for index in np.flatnonzero(results["certified"]).tolist()]


def find_certified(results: dict[str, Array], setting: Any) -> int | None:
    """Return the last row of a ``results_`` table that certifies this λ, if there is one."""
    columns = parameter_columns(results)
    if not columns or not isinstance(setting, Mapping) or set(setting) != set(columns):
        return None
    rows = np.flatnonzero(results["certified"])
    for name, column in columns.items():
        if column.dtype.kind == "O" or not isinstance(setting[name], (numbers.Real, str)):
            rows = rows[[repr(value) == repr(setting[name]) for value in column[rows]]]
        else:
            rows = rows[[value == setting[name] for value in column[rows].tolist()]]
    return int(rows[-1]) if len(rows) else None
