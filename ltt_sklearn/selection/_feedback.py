"""Labels of earlier picks: which streams may take them, and how they are read."""

from typing import Any

import numpy as np

from ltt_sklearn._inputs._labels import as_target
from ltt_sklearn._utils._containers import as_array
from ltt_sklearn._utils._validation import check_number
from ltt_sklearn.risks import RiskFunction
from ltt_sklearn.selection._costs import counts_false_picks
from ltt_sklearn.selection._state import Rule, Tally, excess_of
from ltt_sklearn.selection._target import Target, in_target


def with_feedback(rule: Rule, max_excess: Any, risk: RiskFunction, has_delta: bool) -> Rule:
    """Return the rule with a limit on the excess in place of its running mean."""
    if has_delta:
        raise ValueError(
            "max_excess cannot be used with delta: the certificate is for the rule without "
            "feedback. Leave max_excess out, or fit with delta=None."
        )
    if not counts_false_picks(risk):
        raise ValueError(
            f"max_excess counts false picks, so it cannot bound the cost in {risk!r}. Use "
            "FalseDiscoveryRate or Precision as the risk, or leave max_excess out."
        )
    rule = rule.copy()
    rule["max_excess"] = check_number(max_excess, "max_excess", 0)
    return rule


def read_feedback(
    target: Target, tally: Tally, pending: dict[int, float], indices: Any, y: Any
) -> dict[int, bool]:
    """Return whether each of these picks is false, if all of them still lack a label."""
    rows, y = np.atleast_1d(as_array(indices)), y if np.ndim(y) else [y]
    if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "iu"):
        raise ValueError(
            f"indices must be integers from selected_indices, got {rows.dtype} values of shape "
            f"{rows.shape}."
        )
    if len(rows) != len(y):
        raise ValueError(f"Got {len(rows)} indices and {len(y)} labels. Give one label for each.")
    if not len(rows):
        return {}
    values, counts = np.unique(rows, return_counts=True)
    unexpected = [index for index in values.tolist() if index not in pending]
    if unexpected and (unpicked := sorted(set(unexpected) - set(tally["indices"]))):
        raise ValueError(
            f"The rows {unpicked[:10]} were not selected. Give labels only for selected_indices, "
            "which count from the start of the stream."
        )
    if repeated := unexpected + values[counts > 1].tolist():
        raise ValueError(
            f"The rows {repeated[:10]} are labelled twice. Give each label once; pending_indices "
            "lists those still missing."
        )
    return dict(zip(rows.tolist(), (~in_target(target, as_target(y))).tolist(), strict=True))


def describe_feedback(rule: Rule, tally: Tally, n_pending: int) -> str:
    """State the bound on false picks, and how near the stream is to stopping."""
    alpha, limit = rule["level"], rule["max_excess"]
    return (
        f"Labels outstanding: {n_pending:,}. False picks (expected, where the label is unknown): "
        f"{tally['cost']:.1f}, an excess of {excess_of(rule, tally):.1f} over alpha={alpha:g}. "
        f"The stream picks nothing while the excess is above {limit:g}.\n"
        f"Always, for any model and any stream: R picks hold at most {alpha:g} R + {limit + 1:g} "
        "false ones, plus one for each earlier pick whose label was unknown at the last pick.\n"
        f"This replaces the selector's promise on the mean: the false share can be above {alpha:g} "
        "on average, most of all in a short stream."
    )
