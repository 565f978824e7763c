"""Intervals from a low and a high quantile."""

from typing import Any

import numpy as np

from ltt_sklearn._model._outputs import model_outputs
from ltt_sklearn._utils._typing import Array
from ltt_sklearn.rules._base import DecisionRule
from ltt_sklearn.rules._tags import RuleTags


class QuantileInterval(DecisionRule):
    """Give the interval from a low to a high quantile, with both ends moved out by ``margin``.

    The calibrator's estimator is a model whose ``predict`` gives the two quantiles, or a pair of
    models ``(low, high)``, or ``"precomputed"`` with two columns in X. The quantiles need not be
    accurate. Where they cross, they are swapped. A negative margin narrows the interval, at most
    to its midpoint. The calibrator's ``predict`` gives that midpoint.

    See Also
    --------
    PredictionInterval : An interval around one prediction.
    ltt_sklearn.risks.Coverage : How often the interval holds the truth.

    References
    ----------
    Romano, Patterson and Candès, *Conformalized Quantile Regression*, NeurIPS 2019.

    Examples
    --------
    >>> import numpy as np
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.risks import Coverage
    >>> from ltt_sklearn.rules import QuantileInterval
    >>> rng = np.random.default_rng(0)
    >>> noise = rng.uniform(0.5, 2, 2000)
    >>> y = noise * rng.normal(size=2000)
    >>> ranges = LTTCalibrator("precomputed", Coverage(0.9), rule=QuantileInterval())
    >>> ranges = ranges.fit(np.column_stack([-noise, noise]), y)
    >>> ranges.predict_interval([[-0.5, 0.5], [-2, 2]]).round(1).tolist()
    [[-1.3, 1.3], [-2.8, 2.8]]
    """

    def decide(self, outputs: Array, margin: Any) -> Array:
        """Return each row's lower and upper bound; see :meth:`DecisionRule.decide`."""
        (low, high), middle = _ends(outputs), _midpoint(outputs)
        return np.column_stack(
            [np.minimum(low - margin, middle), np.maximum(high + margin, middle)]
        )

    def __ltt_tags__(self) -> RuleTags:
        return RuleTags(
            "interval",
            {"included": {"margin": 1}},
            _covering_margin,
            sign=-1,
            ends=({"margin": np.inf}, {"margin": -np.inf}),
            comparison=(
                "[min(low - margin, middle), max(high + margin, middle)], where low and high are "
                "the smaller and the larger output, and middle = low / 2 + high / 2"
            ),
            describe=lambda task, setting: (
                "from the low quantile minus the margin to the high quantile plus the margin"
            ),
            tasks=("regression",),
            outputs=model_outputs,
            check=lambda task, outputs: _check_two_columns(outputs),
            prediction=_midpoint,
        )


def _check_two_columns(outputs: Array) -> None:
    if outputs.shape[1:] != (2,):
        raise ValueError(
            f"QuantileInterval needs a low and a high quantile for each row, and the outputs have "
            f"shape {outputs.shape}. Pass a model that predicts the two, or a pair of models "
            "(low, high). For one prediction a row, use PredictionInterval."
        )


def _ends(outputs: Array) -> tuple[Array, Array]:
    _check_two_columns(outputs)
    return np.minimum(*outputs.T), np.maximum(*outputs.T)


def _midpoint(outputs: Array) -> Array:
    return outputs[:, 0] / 2 + outputs[:, 1] / 2


def _covering_margin(outputs: Array, y: Array) -> Array:
    low, high = _ends(outputs)
    return np.where(y == _midpoint(outputs), -np.inf, np.maximum(low - y, y - high))
