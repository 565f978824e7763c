"""Which features each estimator accepts. The errors and the manual's table both come from here."""

from collections.abc import Mapping
from typing import Any

from ltt_sklearn._core._design import WEIGHT_NAMES
from ltt_sklearn._utils._validation import declared
from ltt_sklearn.risks import PerGroup
from ltt_sklearn.risks._base import is_open
from ltt_sklearn.risks._constraints import as_risks
from ltt_sklearn.risks._groups import separate_grouping

FEATURES = {
    "groups": "`groups`",
    "weights": "`sample_weight`, `group_weight`",
    "amounts": "A risk's `weight`",
    "segments": "`PerGroup`",
    "separate": "`PerGroup(separate=True)`",
    "expectation": "`delta=None`",
    "no labels": "No `y`",
    "best": 'A target of `"best"`',
}
_COUNTS_ROWS_ALIKE = (
    "does not support sample_weight or a risk's weight: its tests count every row alike. Label a "
    "random sample, and use LTTCalibrator."
)
_NEEDS_LABELS = "requires y to be passed, but the target y is None."
NEEDS_A_NUMBER = (
    'does not support a target of "best". State a number, or get the bound from LTTCalibrator.fit '
    "with a delta."
)
_IN_A_SELECTOR = {
    "best": NEEDS_A_NUMBER,
    "weights": (
        "does not support sample_weight or group_weight: it needs unweighted calibration rows, "
        "drawn like the rows to select from. Calibrate on a plain random sample, or use "
        "LTTCalibrator, which takes weights."
    ),
    "amounts": (
        "does not support a risk's weight: each pick counts once. Use SelectionCost for costs that "
        "vary by row, or LTTCalibrator."
    ),
    "segments": "does not support PerGroup. Fit one selector for each segment.",
    "separate": "does not support PerGroup. Fit one selector for each segment.",
    "no labels": _NEEDS_LABELS,
}
_IN_A_FINITE_SAMPLE_SELECTOR = _IN_A_SELECTOR | {
    "groups": (
        "does not support groups: its guarantee needs independent rows, and rows of one group are "
        "not. Keep one random row of each group, both here and when selecting, or use "
        "LTTCalibrator, which takes groups."
    ),
}
# For each estimator, the features that it refuses, and why. It accepts all the others.
REFUSED: dict[str, dict[str, str]] = {
    "LTTCalibrator": {},
    "partial_fit": {
        "best": NEEDS_A_NUMBER,
        "expectation": (
            "needs delta: stopping when you like would void a promise in expectation. Set delta, "
            "such as 0.1, or use fit on a sample of a fixed size."
        ),
    },
    "ActiveCalibrator": {
        "best": NEEDS_A_NUMBER,
        "expectation": (
            "does not support delta=None: control in expectation is not proved for the rows that "
            "it chooses. Pass a delta such as 0.1."
        ),
        "groups": (
            "does not support groups. A claim about future rows needs independent ones, so keep "
            "one random row of each group in the pool. With scope='pool', which needs no "
            "independence, leave groups out."
        ),
        "weights": _COUNTS_ROWS_ALIKE,
        "amounts": _COUNTS_ROWS_ALIKE,
        "separate": (
            "does not support PerGroup(separate=True): sharing one budget among the segments' own "
            "thresholds is not proved. Run one ActiveCalibrator on each segment's rows, each with "
            "a share of delta."
        ),
    },
    "IICOSSelector": _IN_A_SELECTOR,
    "IICOSSelector with delta": _IN_A_FINITE_SAMPLE_SELECTOR,
    "ConformalSelector with method='bh'": _IN_A_FINITE_SAMPLE_SELECTOR,
    "ConformalSelector": _IN_A_SELECTOR,
}


def check_fixed_targets(name: str, risks: Any) -> None:
    """Refuse a target of "best" where the target must be known in advance."""
    if risks is not None and any(map(is_open, as_risks(risks))):
        raise ValueError(f"{name} {NEEDS_A_NUMBER}")


def check_supported(name: str, estimator: Any, y: Any, params: Mapping[str, Any]) -> None:
    """Refuse a feature of the estimator's settings or arguments that ``name`` does not accept."""
    given = {key for key, values in params.items() if values is not None}
    risks = [] if getattr(estimator, "risk", None) is None else as_risks(estimator.risk)
    segmented = [risk for risk in risks if isinstance(risk, PerGroup)]
    is_used = {
        "groups": "groups" in given,
        "weights": not given.isdisjoint(WEIGHT_NAMES),
        "amounts": any(declared(risk).weight is not None for risk in risks),
        "segments": bool(segmented),
        "separate": separate_grouping(risks) is not None,
        "expectation": getattr(estimator, "delta", None) is None,
        "no labels": y is None,
        "best": any(map(is_open, risks)),
    }
    for feature, reason in REFUSED[name].items():
        if is_used[feature]:
            raise ValueError(f"{name} {reason}")
