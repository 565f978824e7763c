"""Decision rules: how a model's outputs and a setting λ become a decision."""

from ltt_sklearn._inputs._outputs import Task
from ltt_sklearn._saving import _publish
from ltt_sklearn.rules._base import DecisionRule, FunctionRule, RuleTags
from ltt_sklearn.rules._cascade import Cascade
from ltt_sklearn.rules._classification import (
    AbstentionBand,
    ConfidenceAbstention,
    LabelSet,
    PredictionSet,
    Threshold,
    TopK,
)
from ltt_sklearn.rules._regression import (
    PredictionInterval,
    QuantileInterval,
    UncertaintyAbstention,
)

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
    "TopK",
    "UncertaintyAbstention",
]

_publish(globals())
