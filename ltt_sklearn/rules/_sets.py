"""Rules that give each row a set of labels."""

import numpy as np

from ltt_sklearn._core._losses import lowest_finite
from ltt_sklearn._utils._typing import Array
from ltt_sklearn.rules._base import DecisionRule, scores_as_cuts, threshold_ends
from ltt_sklearn.rules._tags import RuleTags


class _ScoresAbove(DecisionRule):
    _tasks: tuple[str, ...]

    def decide(self, outputs: Array, threshold: float) -> Array:
        """Return the mask of each row's set; see :meth:`DecisionRule.decide`."""
        return outputs >= lowest_finite(threshold)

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

    See Also
    --------
    PredictionSet : The same for rows that have one true class.
    ltt_sklearn.risks.Recall : The share of a row's true labels that are found.

    Examples
    --------
    >>> import numpy as np
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.risks import Recall
    >>> from ltt_sklearn.rules import LabelSet
    >>> rng = np.random.default_rng(0)
    >>> scores = rng.beta(0.5, 0.5, (500, 3))
    >>> y = rng.random((500, 3)) < scores
    >>> tagger = LTTCalibrator("precomputed", Recall(0.8), rule=LabelSet()).fit(scores, y)
    >>> tagger.predict([[0.95, 0.02, 0.9]])
    array([[1, 0, 1]])
    """

    _tasks = ("multilabel",)


class PredictionSet(_ScoresAbove):
    """Give each row the set of classes whose score is at least ``threshold``; it may be empty.

    See Also
    --------
    LabelSet : The same for rows that have several true labels.
    ltt_sklearn.risks.Coverage : How often the set holds the true class.

    Examples
    --------
    >>> import numpy as np
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.risks import Coverage
    >>> from ltt_sklearn.rules import PredictionSet
    >>> rng = np.random.default_rng(0)
    >>> scores = rng.dirichlet([0.2, 0.2, 0.2], 2000)
    >>> y = [rng.choice(["cat", "dog", "fox"], p=row) for row in scores]
    >>> sets = LTTCalibrator("precomputed", Coverage(0.9), rule=PredictionSet()).fit(scores, y)
    >>> sets.predict_set([[0.98, 0.01, 0.01], [0.5, 0.49, 0.01]]).tolist()
    [[True, False, False], [True, True, False]]
    """

    _tasks = ("binary", "multiclass")
