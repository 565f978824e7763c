"""Calibrators that were saved in an earlier format."""

from typing import Any

from ltt_sklearn._calibration._choice import SharedChoice
from ltt_sklearn._calibration._sampling import Design
from ltt_sklearn._calibration._wording import draft_certificate
from ltt_sklearn._certification._certify import find_certified
from ltt_sklearn._certification._issuing import Findings, describe_method
from ltt_sklearn._certification._objective import make_objective
from ltt_sklearn._inputs._reader import ModelReader
from ltt_sklearn.rules._base import BoundRule


def from_format_1(calibrator: Any) -> None:
    """Give a fitted calibrator its reader, and a certificate with what it knew."""
    state = vars(calibrator)
    task, columns, results = state.pop("_task"), state.pop("_columns"), state["results_"]
    label_columns = columns if task.kind == "multilabel" else []
    reader = ModelReader(
        state["estimator_"], task, columns, label_columns, state.pop("_output_shape")
    )
    state.update(_reader=reader, _notes={}, _design=Design())
    del state["certified_"]
    tests = state["p_value_"] if isinstance(state["p_value_"], list) else [state["p_value_"]]
    size, origin = len(results["certified"]), state.pop("_grid_origin")
    findings = Findings(
        results,
        state["constraints_"],
        find_certified(results, state.pop("best_lambda_")),
        "asymptotic" if any(test.asymptotic for test in tests) else "finite-sample",
        describe_method(tests, state["procedure_"], size, origin),
        [],
    )
    known = {"delta": state.pop("_delta"), "saved_summary": state.pop("_summary"), "versions": {}}
    objective = make_objective(state["objective_"], state["_kind"], task)
    choice = SharedChoice(state.pop("_setting"), findings.best)
    draft = draft_certificate(
        findings, choice, reader, BoundRule(state["rule_"], task), objective, Design(), **known
    )
    calibrator._deploy(choice, draft)
