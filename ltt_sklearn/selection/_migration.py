"""Selectors that were saved before there were certificates."""

import re
from typing import TYPE_CHECKING

from ltt_sklearn._certification._certify import find_certified
from ltt_sklearn._certification._issuing import Findings, describe_method
from ltt_sklearn.selection._inputs import as_constraint

if TYPE_CHECKING:
    from ltt_sklearn.selection._selectors import IICOSSelector


def add_certificate(selector: "IICOSSelector") -> None:
    """Give a selector of format 1, if it is fitted, a certificate with what it knew."""
    state = selector.__dict__
    if state.pop("certified_", None) is None:
        return
    del state["certified_lambdas_"]
    selector.constraints_, results, findings = (
        [as_constraint(selector.risk_)],
        selector.results_,
        None,
    )
    best, selector._basis = find_certified(results, state.pop("best_lambda_")), []
    if results:
        size, test = len(results["certified"]), selector.p_value_
        method = describe_method(
            [test], selector.procedure_, size, "user" if selector.lambda_grid else "reserved"
        )
        guarantee = "asymptotic" if test.asymptotic else "finite-sample"
        findings = Findings(results, selector.constraints_, best, guarantee, method, [])
        selector._is_extrapolated = [False] * size
    summary = state.pop("_summary")
    # The summary holds the delta of the fit, which set_params cannot have changed.
    stated = re.search(r"delta=([0-9.e-]*[0-9])", summary)
    delta = float(stated[1]) if results and stated else None
    selector._deploy(best, selector._draft(delta, findings, saved_summary=summary, versions={}))
