"""Rules that give each row a label or a set of labels, or decline it."""

import numpy as np

from ltt_sklearn._core._losses import lowest_finite
from ltt_sklearn._inputs._lists import ranks_in_rows
from ltt_sklearn._inputs._outputs import Task
from ltt_sklearn._utils import Array, Setting
from ltt_sklearn.rules._base import DecisionRule, RuleTags, scores_as_cuts, threshold_ends

_ONE_LABEL = ("binary", "multiclass")


class Threshold(DecisionRule):
    """Predict ``pos_label`` where its score is at least ``threshold``.

    Other rows get the other class or, with several, the best of the others. A score of -inf is
    never selected, not even by a threshold of -inf.

    See Also
    --------
    AbstentionBand : Also declines the rows in the middle.
    ltt_sklearn.risks.Precision : A risk that uses this rule by default.

    Examples
    --------
    >>> import numpy as np
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.risks import Precision
    >>> from ltt_sklearn.rules import Threshold
    >>> rng = np.random.default_rng(0)
    >>> scores = rng.beta(0.5, 0.5, 2000)
    >>> y = rng.random(2000) < scores
    >>> flagger = LTTCalibrator("precomputed", Precision(0.9), rule=Threshold()).fit(scores, y)
    >>> flagger.predict([0.2, 0.99])
    array([False,  True])
    """

    def decide(self, outputs: Array, threshold: float) -> Array:
        """Return the mask of the rows selected; see :meth:`DecisionRule.decide`."""
        return outputs >= lowest_finite(threshold)

    def __ltt_tags__(self) -> RuleTags:
        return RuleTags(
            "label",
            {
                "selected": {"threshold": -1},
                "rejected": {"threshold": 1},
                "kept": {"threshold": -1},
            },
            scores_as_cuts,
            ends=threshold_ends(np.inf),
            comparison="pos_label if score >= threshold, else the best other class",
            describe=_describe_threshold,
            tasks=_ONE_LABEL,
            reads="score",
            parameters=["threshold"],
        )


class AbstentionBand(DecisionRule):
    """Predict ``pos_label`` from ``high`` up and the other class below ``low``; decline between.

    Grid points with ``low`` above ``high`` are left out.

    See Also
    --------
    Threshold : Answers every row.
    ConfidenceAbstention : Declines with one threshold, for any number of classes.

    Examples
    --------
    >>> import numpy as np
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.risks import NegativePredictiveValue, Precision
    >>> from ltt_sklearn.rules import AbstentionBand
    >>> rng = np.random.default_rng(0)
    >>> scores = rng.beta(0.5, 0.5, 2000)
    >>> y = rng.random(2000) < scores
    >>> risks = [Precision(0.9), NegativePredictiveValue(0.9)]
    >>> triage = LTTCalibrator("precomputed", risks, rule=AbstentionBand())
    >>> triage.fit(scores, np.where(y, "yes", "no")).predict([0.01, 0.5, 0.99]).tolist()
    ['no', 'abstain', 'yes']
    """

    def decide(self, outputs: Array, low: float, high: float) -> tuple[Array, Array]:
        """Return the rows selected and the rows answered; see :meth:`DecisionRule.decide`."""
        selected = outputs >= lowest_finite(high)
        return selected, selected | (outputs < lowest_finite(low))

    def __ltt_tags__(self) -> RuleTags:
        return RuleTags(
            "label",
            {"selected": {"high": -1}, "rejected": {"low": 1}, "answered": {"low": 1, "high": -1}},
            scores_as_cuts,
            ends=(
                {"low": -np.inf, "high": np.inf},
                {"low": np.inf, "high": np.inf},
                {"low": -np.inf, "high": -np.inf},
            ),
            allows=lambda low, high: low <= high,
            declines=True,
            comparison="pos_label if score >= high, the best other if score < low, else decline",
            describe=lambda task, setting: (
                f"predict {task.pos_label!r} where its score is at least high, another label "
                "below low, and decline between"
            ),
            tasks=_ONE_LABEL,
            reads="score",
        )


class ConfidenceAbstention(DecisionRule):
    """Predict the top class where its score is at least ``threshold``, and decline elsewhere.

    See Also
    --------
    PredictionSet : Gives an unsure row several classes instead.
    ltt_sklearn.risks.Accuracy : The accuracy among the rows answered.

    Examples
    --------
    >>> import numpy as np
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.risks import Accuracy
    >>> from ltt_sklearn.rules import ConfidenceAbstention
    >>> rng = np.random.default_rng(0)
    >>> scores = rng.dirichlet([0.2, 0.2, 0.2], 2000)
    >>> y = [rng.choice(["cat", "dog", "fox"], p=row) for row in scores]
    >>> gate = LTTCalibrator("precomputed", Accuracy(0.9), rule=ConfidenceAbstention())
    >>> gate.fit(scores, y).predict([[0.98, 0.01, 0.01], [0.4, 0.3, 0.3]]).tolist()
    ['cat', 'abstain']
    """

    def decide(self, outputs: Array, threshold: float) -> tuple[Array, Array]:
        """Return each row's top column and the rows answered."""
        return outputs.argmax(axis=1), outputs.max(axis=1) >= lowest_finite(threshold)

    def __ltt_tags__(self) -> RuleTags:
        return RuleTags(
            "label",
            {part: {"threshold": -1} for part in ("selected", "rejected", "answered")},
            lambda scores, y: scores.max(axis=1),
            ends=threshold_ends(np.inf),
            declines=True,
            comparison="the first class with the top score if top score >= threshold, else decline",
            describe=lambda task, setting: (
                "answer where the top score is at least the threshold, else decline"
            ),
            tasks=_ONE_LABEL,
            reads="class_scores",
            gives_positions=True,
        )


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

    A row may also be a list of any length, or a mask of any shape.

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

    _tasks = _ONE_LABEL


class TopK(DecisionRule):
    """Keep the ``k`` items, labels or classes of each row that have the highest scores.

    Ties go to the earlier position. An item with a score of -inf is never kept.

    See Also
    --------
    LabelSet : Keeps the items above one threshold, however many they are.
    ltt_sklearn.risks.HitRate : How often a true item is among those kept.

    Examples
    --------
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.risks import HitRate
    >>> from ltt_sklearn.rules import TopK
    >>> scores = [[0.9, 0.5, 0.1], [0.8, 0.7]] * 50
    >>> relevant = [[1, 0, 0], [0, 1]] * 50
    >>> LTTCalibrator("precomputed", HitRate(0.9), rule=TopK()).fit(scores, relevant).best_lambda_
    {'k': 2}
    """

    def decide(self, outputs: Array, k: int) -> Array:
        """Return the mask of each row's set; see :meth:`DecisionRule.decide`."""
        return ranks_in_rows(outputs) <= -lowest_finite(-float(k))

    def __ltt_tags__(self) -> RuleTags:
        return RuleTags(
            "set",
            {"included": {"k": 1}},
            lambda scores, y: ranks_in_rows(scores),
            sign=-1,
            ends=({"k": 0}, {"k": np.inf}),
            comparison="the k highest scores above -inf, the earlier position first among ties",
            describe=lambda task, setting: "keep the k items of each row with the highest scores",
            tasks=(*_ONE_LABEL, "multilabel"),
            reads="class_scores",
            is_integer=True,
        )


def _describe_threshold(task: Task, setting: Setting) -> str:
    if np.isinf(threshold := setting["threshold"]):
        return f"predict {task.pos_label!r} for {'no' if threshold > 0 else 'every'} row"
    return f"predict {task.pos_label!r} where its score is at least the threshold"
