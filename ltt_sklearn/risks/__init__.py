"""Risks: what to guarantee, each with its own target."""

from ltt_sklearn._core._outcome import Outcome
from ltt_sklearn.risks._base import RiskFunction
from ltt_sklearn.risks._classification import (
    Accuracy,
    FalseDiscoveryRate,
    FalseNegativeRate,
    FalsePositiveRate,
    NegativePredictiveValue,
    Precision,
    Recall,
    SelectionRate,
    Specificity,
)
from ltt_sklearn.risks._confusion import F1, FBeta, MisclassificationCost
from ltt_sklearn.risks._cost import SelectionCost
from ltt_sklearn.risks._coverage import AbstentionRate, Coverage
from ltt_sklearn.risks._custom import FunctionRisk, make_risk
from ltt_sklearn.risks._groups import PerGroup
from ltt_sklearn.risks._regression import ErrorAbove, MeanAbsoluteError, MeanSquaredError
from ltt_sklearn.risks._tags import RiskStructure, RiskTags

__all__ = [
    "F1",
    "AbstentionRate",
    "Accuracy",
    "Coverage",
    "ErrorAbove",
    "FBeta",
    "FalseDiscoveryRate",
    "FalseNegativeRate",
    "FalsePositiveRate",
    "FunctionRisk",
    "MeanAbsoluteError",
    "MeanSquaredError",
    "MisclassificationCost",
    "NegativePredictiveValue",
    "Outcome",
    "PerGroup",
    "Precision",
    "Recall",
    "RiskFunction",
    "RiskStructure",
    "RiskTags",
    "SelectionCost",
    "SelectionRate",
    "Specificity",
    "make_risk",
]
