"""Rules for regressors."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError

from ltt_sklearn._inputs._outputs import Task, model_outputs, outputs_with_std
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._validation import check_option
from ltt_sklearn.rules._base import DecisionRule, RuleTags, threshold_ends

_SEVERAL_OUTPUTS = (
    "The model gives two or more outputs per row, such as two quantiles or two targets, and this "
    "rule needs one prediction. For two quantiles, pass rule=QuantileInterval(). Calibrate one "
    "target at a time. If the outputs are a prediction and its spread, pass them as X with "
    "estimator='precomputed'."
)


class UncertaintyAbstention(DecisionRule):
    """Give the prediction where its uncertainty is at most ``threshold``, and decline elsewhere.

    Parameters
    ----------
    uncertainty : fitted model or "return_std", default=None
        A second model whose ``predict`` is larger where errors are, fitted on rows other than
        the calibration rows. None means ``predict(X, return_std=True)``, or the second column of
        precomputed outputs.

    See Also
    --------
    PredictionInterval : Gives every row an interval instead.
    ltt_sklearn.risks.ErrorAbove : The share of large errors among the rows answered.

    Examples
    --------
    >>> import numpy as np
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.risks import ErrorAbove
    >>> from ltt_sklearn.rules import UncertaintyAbstention
    >>> rng = np.random.default_rng(0)
    >>> predictions = rng.normal(size=2000)
    >>> uncertainty = rng.random(2000)
    >>> y = predictions + uncertainty * rng.normal(size=2000)
    >>> gate = LTTCalibrator("precomputed", ErrorAbove(0.5, 0.1), rule=UncertaintyAbstention())
    >>> gate = gate.fit(np.column_stack([predictions, uncertainty]), y)
    >>> gate.predict([[3.0, 0.1], [3.0, 0.9]]).tolist()
    [3.0, nan]
    """

    def __init__(self, uncertainty: Any = None) -> None:
        self.uncertainty = uncertainty

    def decide(self, outputs: Array, threshold: float) -> tuple[Array, Array]:
        """Return the predictions and the rows answered; see :meth:`DecisionRule.decide`."""
        return outputs[:, 0], outputs[:, 1] <= threshold

    def __ltt_tags__(self) -> RuleTags:
        return RuleTags(
            "value",
            {"answered": {"threshold": 1}},
            lambda outputs, y: outputs[:, 1],
            sign=-1,
            ends=threshold_ends(-np.inf),
            declines=True,
            comparison="the prediction if uncertainty <= threshold, else decline",
            describe=lambda task, setting: (
                "answer where the uncertainty is at most the threshold, else decline"
            ),
            tasks=("regression",),
            reads="outputs",
            models=("uncertainty",),
            outputs=partial(_with_second_column, self, "uncertainty"),
        )


class PredictionInterval(DecisionRule):
    """Give the interval prediction ± ``radius``, or ± ``radius`` times each row's spread.

    Parameters
    ----------
    spread : fitted model or "return_std", default=None
        A second model that predicts the size of the error, fitted on rows other than the
        calibration rows, or ``predict(X, return_std=True)``. None means a constant width, or the
        second column of precomputed outputs if there is one. A negative spread is read as 0.

    See Also
    --------
    QuantileInterval : An interval from a low and a high quantile.
    UncertaintyAbstention : Declines the unsure rows instead.
    ltt_sklearn.risks.Coverage : How often the interval holds the truth.

    Examples
    --------
    >>> import numpy as np
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.risks import Coverage
    >>> from ltt_sklearn.rules import PredictionInterval
    >>> rng = np.random.default_rng(0)
    >>> predictions = rng.normal(size=2000)
    >>> y = predictions + rng.normal(size=2000)
    >>> ranges = LTTCalibrator("precomputed", Coverage(0.9), rule=PredictionInterval())
    >>> ranges.fit(predictions, y).predict_interval([10.0]).round(1).tolist()
    [[8.3, 11.7]]
    """

    def __init__(self, spread: Any = None) -> None:
        self.spread = spread

    def decide(self, outputs: Array, radius: Any) -> Array:
        """Return each row's lower and upper bound; see :meth:`DecisionRule.decide`."""
        centre, spread = _centre_and_spread(outputs)
        half_width = radius * np.where(np.isinf(radius), 1.0, spread)
        return np.column_stack([centre - half_width, centre + half_width])

    def __ltt_tags__(self) -> RuleTags:
        scaled = partial(_with_second_column, self, "spread")
        return RuleTags(
            "interval",
            {"included": {"radius": 1}},
            _covering_radius,
            sign=-1,
            ends=({"radius": np.inf}, {"radius": 0.0}),
            allows=lambda radius: radius >= 0,
            comparison="prediction ± radius * max(spread, 0), where spread is 1 if there is none",
            describe=lambda task, setting: (
                "the prediction ± the radius (times the spread, if there is one)"
            ),
            tasks=("regression",),
            reads="outputs",
            models=("spread",),
            outputs=model_outputs if self.spread is None else scaled,
            check=_check_one_output if self.spread is None else None,
        )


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
        low, high = _sorted_quantiles(outputs)
        middle = _midpoint(outputs)
        return np.c_[np.minimum(low - margin, middle), np.maximum(high + margin, middle)]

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


def _with_second_column(rule: DecisionRule, name: str, model: Any, method: str, X: Any) -> Array:
    """Return two columns: the predictions, and the values from the rule's argument ``name``."""
    source = getattr(rule, name)
    if method == "precomputed":
        outputs = model_outputs(model, method, X)
        if outputs.shape[1:] != (2,) or source is not None:
            raise ValueError(
                f"With precomputed outputs, leave {name}=None and give X two columns: the "
                f"prediction and its {name}."
            )
        return outputs
    if source is not None and not isinstance(source, str):
        first = model_outputs(model, method, X)
        try:
            return _check_one_prediction(
                np.column_stack([first, model_outputs(source, "predict", X)])
            )
        except NotFittedError as error:
            raise NotFittedError(
                f"The {name} model, {type(source).__name__}, is not fitted, and cv never "
                "trains it. Fit it first, on rows other than those passed to this fit."
            ) from error
    check_option(source or "return_std", name, ("return_std",))
    try:
        return _check_one_prediction(outputs_with_std(model, X))
    except (TypeError, NotFittedError) as error:
        if model_outputs(model, method, X).ndim > 1:  # An unfitted model raises its error here.
            raise ValueError(_SEVERAL_OUTPUTS) from error
        rule_name = type(rule).__name__
        raise ValueError(
            f"{rule_name} needs each row's {name}, and {type(model).__name__} has no "
            "predict(X, return_std=True). Fit a second model on absolute errors, on rows other "
            f"than these, and pass rule={rule_name}({name}=that_model)."
        ) from error


def _check_one_prediction(outputs: Array) -> Array:
    if outputs.shape[1] != 2:
        raise ValueError(_SEVERAL_OUTPUTS)
    return outputs


def _check_one_output(task: Task, outputs: Array) -> None:
    if task.method != "precomputed" and outputs.ndim > 1:
        raise ValueError(_SEVERAL_OUTPUTS)


def _centre_and_spread(outputs: Array) -> tuple[Array, Array]:
    if outputs.ndim == 1:
        return outputs, np.ones(len(outputs))
    return outputs[:, 0], np.maximum(outputs[:, 1], 0)


def _covering_radius(outputs: Array, y: Array) -> Array:
    centre, spread = _centre_and_spread(outputs)
    error = np.abs(y - centre)
    return np.divide(error, spread, out=np.where(error > 0, np.inf, 0.0), where=spread > 0)


def _check_two_columns(outputs: Array) -> None:
    if outputs.shape[1:] != (2,):
        raise ValueError(
            "QuantileInterval needs a low and a high quantile for each row, and the outputs have "
            f"shape {outputs.shape}. Pass a model that predicts the two, or a pair of models "
            "(low, high). For one prediction per row, use PredictionInterval."
        )


def _sorted_quantiles(outputs: Array) -> tuple[Array, Array]:
    _check_two_columns(outputs)
    return np.minimum(*outputs.T), np.maximum(*outputs.T)


def _midpoint(outputs: Array) -> Array:
    return outputs[:, 0] / 2 + outputs[:, 1] / 2


def _covering_margin(outputs: Array, y: Array) -> Array:
    low, high = _sorted_quantiles(outputs)
    return np.where(y == _midpoint(outputs), -np.inf, np.maximum(low - y, y - high))
