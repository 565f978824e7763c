"""Rules for regressors."""

import copy
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError

from ltt_sklearn._core._grid import Grid
from ltt_sklearn._core._losses import Flips
from ltt_sklearn._core._outcome import Decision, Outcome, Rows
from ltt_sklearn._model._outputs import model_outputs, outputs_with_std, private_copy
from ltt_sklearn._model._task import Task
from ltt_sklearn._utils._typing import Array, Setting
from ltt_sklearn._utils._validation import check_option
from ltt_sklearn.rules._base import DecisionRule, Design, Sweep, everywhere, threshold_extremes

_SEVERAL_OUTPUTS = (
    "The model gives two or more outputs a row, such as two quantiles or two targets, and this "
    "rule needs one prediction. Calibrate one target at a time. If the outputs are a prediction "
    "and its spread, pass them as X with estimator='precomputed'."
)


def _one_each(outputs: Array) -> Array:
    if outputs.shape[1] != 2:
        raise ValueError(_SEVERAL_OUTPUTS)
    return outputs


class _WithSecondModel(DecisionRule):
    """A rule whose one parameter may hold a fitted model, which cloning must not reset."""

    _tasks = ("regression",)
    _source_name: str

    def __sklearn_clone__(self) -> "_WithSecondModel":
        return copy.copy(self)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Get the parameters; those of the fitted model are not among them."""
        return super().get_params(deep=False)

    def set_params(self, **params: Any) -> "_WithSecondModel":
        """Set the parameters; those of the fitted model are refused."""
        if any(name.startswith(f"{self._source_name}__") for name in params):
            raise ValueError(f"The {self._source_name} model is already fitted, and never edited.")
        return super().set_params(**params)

    def _fitted_copy(self) -> "_WithSecondModel":
        twin = copy.copy(self)
        setattr(twin, self._source_name, private_copy(getattr(self, self._source_name)))
        return twin

    def _on_probability_scale(self, task: Task) -> bool:
        return False

    def _with_second_column(self, source: Any, model: Any, method: str, X: Any) -> Array:
        name = self._source_name
        if method == "precomputed":
            outputs = model_outputs(model, method, X)
            if outputs.shape[1:] != (2,) or getattr(self, name) is not None:
                raise ValueError(
                    f"With precomputed outputs, leave {name}=None and give X two columns: the "
                    f"prediction and its {name}."
                )
            return outputs
        if not isinstance(source, str):
            first = model_outputs(model, method, X)
            try:
                return _one_each(np.column_stack([first, model_outputs(source, "predict", X)]))
            except NotFittedError as error:
                raise NotFittedError(
                    f"The {name} model, {type(source).__name__}, is not fitted, and cv never "
                    "trains it. Fit it first, on rows other than those passed to this fit."
                ) from error
        check_option(source, name, ("return_std",))
        try:
            return _one_each(outputs_with_std(model, X))
        except NotFittedError:
            return model_outputs(model, method, X)  # Raises the error that names cv.
        except TypeError as error:
            if model_outputs(model, method, X).ndim > 1:
                raise ValueError(_SEVERAL_OUTPUTS) from error
            raise ValueError(
                f"{type(self).__name__} needs each row's {name}, and {type(model).__name__} has "
                "no predict(X, return_std=True). Fit a second model on absolute errors, on rows "
                f"other than these, and pass rule={type(self).__name__}({name}=that_model)."
            ) from error


class UncertaintyAbstention(_WithSecondModel):
    """Give the prediction where its uncertainty is at most ``threshold``, and decline elsewhere.

    Parameters
    ----------
    uncertainty : fitted model or "return_std", default=None
        A second model whose ``predict`` is larger where errors are, fitted on rows other than
        the calibration rows. None means ``predict(X, return_std=True)``, or the second column of
        precomputed outputs.
    """

    _source_name = "uncertainty"
    _design = Design(
        "value", {"answered": {"threshold": 1}}, threshold_extremes(-np.inf), declines=True, sign=-1
    )

    def __init__(self, uncertainty: Any = None) -> None:
        self.uncertainty = uncertainty

    def decide(self, outputs: Array, threshold: float) -> tuple[Array, Array]:
        """Return the predictions and the rows answered; see :meth:`DecisionRule.decide`."""
        return outputs[:, 0], outputs[:, 1] <= threshold

    def _outputs(self, model: Any, method: str, X: Any) -> Array:
        source = "return_std" if self.uncertainty is None else self.uncertainty
        return self._with_second_column(source, model, method, X)

    def _cuts(self, rows: Rows) -> Array:
        return rows.outputs[:, 1]

    def _sweep(self, rows: Rows, grid: Grid) -> Sweep:
        values = rows.outputs[:, 0]
        states = (
            rows.outcome(Decision("value", values, everywhere(rows, f))) for f in (False, True)
        )
        return Sweep(states, (Flips("threshold", -self._cuts(rows)[None], -1),))

    def _describe(self, task: Task, setting: Setting) -> str:
        return "answer where the uncertainty is at most the threshold, else decline"


class PredictionInterval(_WithSecondModel):
    """Give the interval prediction ± ``radius``, or ± ``radius`` times each row's spread.

    Parameters
    ----------
    spread : fitted model or "return_std", default=None
        A second model that predicts the size of the error, fitted on rows other than the
        calibration rows, or ``predict(X, return_std=True)``. None means a constant width, or the
        second column of precomputed outputs if there is one. A negative spread is read as 0.
    """

    _source_name = "spread"
    _design = Design(
        "interval", {"included": {"radius": 1}}, ({"radius": np.inf}, {"radius": 0.0}), sign=-1
    )

    def __init__(self, spread: Any = None) -> None:
        self.spread = spread

    def decide(self, outputs: Array, radius: Any) -> Array:
        """Return each row's lower and upper bound; see :meth:`DecisionRule.decide`."""
        centre, spread = _centre_and_spread(outputs)
        reach = radius * np.where(np.isinf(radius), 1.0, spread)
        return np.column_stack([centre - reach, centre + reach])

    def _outputs(self, model: Any, method: str, X: Any) -> Array:
        if self.spread is None:
            return model_outputs(model, method, X)
        return self._with_second_column(self.spread, model, method, X)

    def _check_outputs(self, task: Task, outputs: Array) -> None:
        if self.spread is None and task.method != "precomputed" and outputs.ndim > 1:
            raise ValueError(_SEVERAL_OUTPUTS)

    def _allows(self, values: dict[str, Array]) -> Array:
        return values["radius"] >= 0

    def _ratios(self, rows: Rows) -> Array:
        centre, spread = _centre_and_spread(rows.outputs)
        error = np.abs(rows.truth - centre)
        return np.divide(error, spread, out=np.where(error > 0, np.inf, 0.0), where=spread > 0)

    def _cuts(self, rows: Rows) -> Array:
        ratios = self._ratios(rows)
        return np.append(ratios[np.isfinite(ratios)], 0.0)

    def _sweep(self, rows: Rows, grid: Grid) -> Sweep:
        radii = np.append(np.unique(grid.values["radius"]), np.inf)

        def covers(index: Array) -> Array:
            bounds = self.decide(rows.outputs, radii[index])
            return rows.outcome(Decision("interval", bounds)).covered

        # Settle each row's first covering radius by the very bounds that users will get.
        first = np.searchsorted(radii, self._ratios(rows))
        while (early := ~covers(first)).any():
            first += early
        while (late := (first > 0) & covers(first - 1)).any():
            first -= late
        answered = everywhere(rows, True)
        states = (
            Outcome(rows, "interval", _varies, covered=everywhere(rows, flag), answered=answered)
            for flag in (False, True)
        )
        flips = (Flips("radius", -radii[first][None], -1),)
        return Sweep(states, flips, unit_size=2 * _centre_and_spread(rows.outputs)[1])

    def _describe(self, task: Task, setting: Setting) -> str:
        return "the prediction ± the radius (times the spread, if there is one)"


def _centre_and_spread(outputs: Array) -> tuple[Array, Array]:
    if outputs.ndim == 1:
        return outputs, np.ones(len(outputs))
    return outputs[:, 0], np.maximum(outputs[:, 1], 0)


def _varies() -> Decision:
    raise NotImplementedError("An interval's bounds vary within a state of the sweep.")
