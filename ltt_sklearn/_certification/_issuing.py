"""From what a test found to the fields of a certificate."""

import hashlib
import platform
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy
import sklearn

from ltt_sklearn._certification._certificate._data import Claim
from ltt_sklearn._certification._certificate._json import plain
from ltt_sklearn._certification._certify import Tested
from ltt_sklearn._certification._diagnosis import describe_evidence, diagnose
from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._inputs._outputs import constant_columns, model_classes
from ltt_sklearn._inputs._reader import ModelReader
from ltt_sklearn._saving import Saved
from ltt_sklearn._utils import VERSION, Array
from ltt_sklearn._utils._validation import listed
from ltt_sklearn.p_values import PValue
from ltt_sklearn.procedures import PerRisk

ASSUMPTION = (
    "the calibration rows are independent, drawn like the future rows, and did not shape the "
    "model or these settings."
)


@dataclass(frozen=True, eq=False)
class Findings(Saved):
    """What testing a grid found, as plain data."""

    results: dict[str, Array]
    constraints: list[Constraint]
    best: int | None  # The chosen row of the results.
    guarantee: str
    method: dict[str, Any]
    diagnosis: list[str]


def report(tested: Tested, explain: Callable[[Tested], list[str]] | None = None) -> Findings:
    """Keep what users are told of a test; ``explain(tested)`` says why nothing passed."""
    problem = tested.problem
    method = describe_method(
        problem.tests, tested.procedure, len(problem.grid), problem.grid.origin
    )
    return Findings(
        tested.results(),
        problem.constraints,
        tested.best,
        "asymptotic" if any(test.asymptotic for test in problem.tests) else "finite-sample",
        {**method, "n_rows": problem.whole.n_rows, "n_tested": tested.verdict.n_rows},
        [] if tested.best is not None else (explain or diagnose)(tested),
    )


def describe_method(
    tests: list[PValue], procedure: Any, n_settings: int, origin: str
) -> dict[str, Any]:
    """Name the p-values, the procedure and the grid."""
    name = type(procedure).__name__
    if isinstance(procedure, PerRisk):
        name += (
            f"({', '.join(dict.fromkeys(type(part).__name__ for part in procedure.procedures))})"
        )
    p_values = list(dict.fromkeys(type(test).__name__ for test in tests))
    return {"p_values": p_values, "procedure": name, "n_settings": n_settings, "grid": origin}


def promise(
    guarantee: str, delta: float | None, constraints: list[Constraint], certified: bool
) -> str:
    """Write the sentence that opens a summary."""
    if not certified:
        wanted = listed([constraint.statement() for constraint in constraints], 3)
        level = "in expectation" if delta is None else f"at delta={delta:g}"
        that = f" that {wanted}" if wanted else ""
        return f"Nothing was certified {level}, so there is no guarantee{that}."
    if delta is None:
        return "Certified in expectation (finite-sample). On average over the calibration rows:"
    chance = f"{100 * (1 - delta):.10g}% over the calibration rows (delta={delta:g}):"
    if guarantee == "asymptotic":
        return f"Certified (asymptotic only). With probability approaching {chance}"
    return f"Certified (finite-sample). With probability at least {chance}"


def claim_at(constraint: Constraint, results: dict[str, Array], index: int | None) -> Claim:
    """State a constraint, with its evidence at a certified row of the results if there is one."""
    evidence: dict[str, Any] = {}
    if index is not None:
        estimate, count, p_value = (
            results[f"{constraint.name}_{key}"][index].item()
            for key in ("estimate", "count", "p_value")
        )
        evidence = {
            "certified": True,
            "estimate": plain(estimate),
            "count": int(count),
            "p_value": plain(p_value),
            "observed": describe_evidence(constraint, estimate, int(count)),
        }
        if f"{constraint.name}_pooled" in results:
            pooled = results[f"{constraint.name}_pooled"][index].item()
            evidence["pooled"] = plain(pooled)
    relation = "at least" if constraint.higher_is_better else "at most"
    words = constraint.name, constraint.statement(), constraint.metric, relation
    return Claim(*words, round(constraint.target, 15), constraint.group, **evidence)


def objective_at(
    method: Mapping[str, Any], results: dict[str, Array], index: int | None
) -> dict[str, Any]:
    """Return the method with the objective's value at a row, as people state it."""
    value = None if index is None else float(results["objective"][index])
    if value is not None and method["objective_is_cost"]:
        value = -value
    return {**method, "n_certified": int(results["certified"].sum()), "objective_value": value}


def describe_outputs(reader: ModelReader) -> dict[str, Any]:
    """Say which output, column and sign a rule compares, and in which labels it answers."""
    task, shape = reader.task, reader.shape
    has_columns = (
        bool(shape)
        if shape is not None
        else task.method == "predict_proba" or task.kind == "multiclass"
    )
    at_zero, at_one = task.score(np.array([0, 1])).tolist() if not has_columns else (0, 1)
    return {
        "task": task.kind,
        "response_method": task.method,
        "outputs_are_labels": task.method == "predict" and model_classes(reader.model) is not None,
        "n_columns": None if shape is None else (*shape, 1)[0],
        "column_names": reader.columns if task.method == "precomputed" else (),
        "constant_columns": constant_columns(reader.model),
        "score_column": task.positive if has_columns else None,
        "score_sign": at_one - at_zero,
        "score_offset": at_zero,
        "classes": task.classes,
        "label_dtype": str(task.classes.dtype),
    }


def versions() -> dict[str, str]:
    """Return the versions of the code that tests."""
    found = {"scikit-learn": sklearn, "numpy": np, "scipy": scipy}
    libraries = {name: module.__version__ for name, module in found.items()}
    return {"ltt_sklearn": VERSION, **libraries, "python": platform.python_version()}


class DataDigest:
    """The SHA-256 of outputs and encoded labels, however the rows are batched."""

    def __init__(self) -> None:
        self._parts = hashlib.sha256(), hashlib.sha256()

    def update(self, outputs: Array, truth: Array) -> "DataDigest":
        """Add the next rows."""
        for part, values in zip(self._parts, (outputs, truth), strict=True):
            part.update(np.ascontiguousarray(values, values.dtype.newbyteorder("<")).data)
        return self

    def hexdigest(self) -> str:
        """Return the digest of the rows so far."""
        return hashlib.sha256(b"".join(part.digest() for part in self._parts)).hexdigest()
