"""Rules that give each row a set of labels."""

import numpy as np

from ltt_sklearn._utils._typing import Array
from ltt_sklearn.rules._base import DecisionRule, scores_as_cuts, threshold_ends
from ltt_sklearn.rules._tags import RuleTags


class _ScoresAbove(DecisionRule):
    _tasks: tuple[str, ...]

    def decide(self, outputs: Array, threshold: float) -> Array:
        """Return the mask of each row's set; see :meth:`DecisionRule.decide`."""
        return outputs >= threshold

    def __ltt_tags__(self) -> RuleTags:
        return RuleTags(
            "set",
            {"included": {"threshold": -1}},
            scores_as_cuts,
            ends=threshold_ends(np.inf),
            comparison="each class whose score >= threshold",
            describe=lambda task, setting: "keep each label whose score is at least the threshold",
            tasks=self._tasks,
            reads="class_scores",
        )


class LabelSet(_ScoresAbove):
    """Predict each label of a multilabel row whose score is at least ``threshold``.

    A segmentation mask is a row with one label for each pixel.
    """

    _tasks = ("multilabel",)


class PredictionSet(_ScoresAbove):
    """Give each row the set of classes whose score is at least ``threshold``; it may be empty."""

    _tasks = ("binary", "multiclass")
