"""Decision rules: how a model's outputs and a setting λ become a decision."""

from ltt_sklearn._model._task import Task
from ltt_sklearn.rules._base import DecisionRule
from ltt_sklearn.rules._cascade import Cascade
from ltt_sklearn.rules._function import FunctionRule
from ltt_sklearn.rules._labels import AbstentionBand, ConfidenceAbstention, Threshold
from ltt_sklearn.rules._quantiles import QuantileInterval
from ltt_sklearn.rules._regression import PredictionInterval, UncertaintyAbstention
from ltt_sklearn.rules._sets import LabelSet, PredictionSet
from ltt_sklearn.rules._tags import RuleTags

__all__ = [
    "AbstentionBand",
    "Cascade",
    "ConfidenceAbstention",
    "DecisionRule",
    "FunctionRule",
    "LabelSet",
    "PredictionInterval",
    "PredictionSet",
    "QuantileInterval",
    "RuleTags",
    "Task",
    "Threshold",
    "UncertaintyAbstention",
]
