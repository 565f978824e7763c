"""What a fitted calibrator has deployed, as data that its later changes do not reach."""

import copy
from dataclasses import dataclass
from typing import Any

from sklearn.utils.validation import check_is_fitted

from ltt_sklearn._calibration._deployed import BaseCalibrator
from ltt_sklearn._calibration._predictor import Predictor
from ltt_sklearn._calibration._sampling import Design
from ltt_sklearn._certification._certificate._data import Certificate
from ltt_sklearn._utils._saving import Saved
from ltt_sklearn.risks import RiskFunction


@dataclass(frozen=True, eq=False)
class Snapshot(Saved):
    """The rule in use, and what was certified of it."""

    predictor: Predictor
    kind: str  # Of decision.
    design: Design
    risks: list[RiskFunction]
    known_groups: list[list[Any] | None]  # For each risk.
    certificate: Certificate


def take_snapshot(calibrator: BaseCalibrator) -> Snapshot:
    """Copy a calibrator's state. The model is shared: a refit replaces it, and never changes it."""
    check_is_fitted(calibrator)
    return Snapshot(
        calibrator._predictor,
        calibrator._kind,
        calibrator._design,
        copy.deepcopy(calibrator.risks_),
        calibrator._known_groups,
        calibrator.certificate_,
    )
