"""Risks: what to guarantee, each with its own target."""

from ltt_sklearn._core._outcome import Outcome
from ltt_sklearn._saving import _publish
from ltt_sklearn.risks._base import FunctionRisk, RiskFunction, RiskStructure, RiskTags, make_risk
from ltt_sklearn.risks._classification import (
    F1,
    AbstentionRate,
    Accuracy,
    Agreement,
    Coverage,
    FalseDiscoveryRate,
    FalseNegativeRate,
    FalsePositiveRate,
    FBeta,
    HitRate,
    MisclassificationCost,
    NegativePredictiveValue,
    NoFalseItems,
    Precision,
    Recall,
    SelectionCost,
    SelectionRate,
    Specificity,
)
from ltt_sklearn.risks._groups import PerGroup
from ltt_sklearn.risks._regression import ErrorAbove, MeanAbsoluteError, MeanSquaredError

__all__ = [
    "F1",
    "AbstentionRate",
    "Accuracy",
    "Agreement",
    "Coverage",
    "ErrorAbove",
    "FBeta",
    "FalseDiscoveryRate",
    "FalseNegativeRate",
    "FalsePositiveRate",
    "FunctionRisk",
    "HitRate",
    "MeanAbsoluteError",
    "MeanSquaredError",
    "MisclassificationCost",
    "NegativePredictiveValue",
    "NoFalseItems",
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

_publish(globals())
