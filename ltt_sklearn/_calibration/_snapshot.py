"""What a fitted calibrator has deployed, as data that its later changes do not reach."""

import copy
from dataclasses import dataclass
from typing import Any

from sklearn.utils.validation import check_is_fitted

from ltt_sklearn._calibration._choice import Choice, SeparateChoice
from ltt_sklearn._calibration._deployed import BaseCalibrator
from ltt_sklearn._calibration._predictor import Predictor
from ltt_sklearn._calibration._sampling import Design
from ltt_sklearn._certification._certificate._data import Certificate
from ltt_sklearn._inputs._reader import ModelReader
from ltt_sklearn._saving import Saved
from ltt_sklearn.risks import RiskFunction
from ltt_sklearn.rules import DecisionRule


@dataclass(frozen=True, eq=False)
class Snapshot(Saved):
    """The rule in use, and what was certified of it."""

    reader: ModelReader
    rule: DecisionRule
    choice: Choice
    kind: str  # Of decision.
    design: Design
    risks: list[RiskFunction]
    known_groups: list[list[Any] | None]  # For each risk.
    certificate: Certificate

    @property
    def predictor(self) -> Predictor:
        """The model, the rule and its λ."""
        return Predictor(self.reader, self.rule, self.choice)

    @property
    def certified_groups(self) -> list[Any]:
        """The groups that have a certified λ of their own."""
        return list(self.choice.settings) if isinstance(self.choice, SeparateChoice) else []


def take_snapshot(calibrator: BaseCalibrator) -> Snapshot:
    """Copy a calibrator's state. The model is shared: a refit replaces it, and never changes it."""
    check_is_fitted(calibrator)
    predictor = calibrator._predictor
    return Snapshot(
        predictor.reader,
        predictor.rule,
        predictor.choice,
        calibrator._kind,
        calibrator._design,
        copy.deepcopy(calibrator.risks_),
        calibrator._known_groups,
        calibrator.certificate_,
    )
