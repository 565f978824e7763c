"""Agreement with a costly model, which needs no labels."""

from ltt_sklearn._core._outcome import Outcome
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._validation import declared
from ltt_sklearn.risks._base import AtLeast, RiskFunction, RiskStructure, RiskTags

_KEPT = (
    "A cheaper answer is kept on {:.1%} of the calibration rows. Agreement is over all rows, and "
    "does not say that the last model's answers are right."
)


class Agreement(AtLeast):
    """The share of all rows on which the deployed answer equals the last model's.

    Under :class:`~ltt_sklearn.rules.Cascade` it reads no labels: call ``fit(X)``. For free text,
    X is the confidence in the cheap answer, and y is True where that matched the costly answer.
    ``select`` then marks the rows that keep the cheap answer; send the others to the costly model.

    Parameters
    ----------
    at_least : float or "best", default=0.9
        The target, strictly between 0 and 1.
    weight : str or callable, default=None
        The weight of each row, as in :class:`Recall`.
    max_weight : float, default=None
        The cap on one row's weight, required with ``weight``.

    See Also
    --------
    Accuracy : Compares the answers with true labels.
    ltt_sklearn.labeling.ActiveCalibrator : Limits the calls of the costly model to a budget.

    Examples
    --------
    >>> import numpy as np
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.risks import Agreement
    >>> rng = np.random.default_rng(0)
    >>> confidence = rng.random(1000)
    >>> matched = rng.random(1000) < confidence
    >>> router = LTTCalibrator("precomputed", Agreement(0.95)).fit(confidence, matched)
    >>> router.select([0.3, 0.9])
    array([False,  True])
    """

    def __ltt_tags__(self) -> RiskTags:
        return self._tags(
            RiskStructure("kept", -1, "monotone", "rows", "selected"),
            metric="agreement with the last model",
            notes={"label": (_KEPT, _kept)},
        )

    def loss(self, outcome: Outcome) -> Array:
        """Return whether each row keeps a cheaper answer that differs from the last model's."""
        return ~outcome.agrees


def _kept(outcome: Outcome) -> tuple[Array, None]:
    return outcome.kept, None


def is_about_agreement(risk: object) -> bool:
    """Tell whether a risk compares with the last model, which must then run on every row."""
    shape = declared(risk).label if isinstance(risk, RiskFunction) else None
    return shape is not None and shape.part == "kept"
