"""What a fitted search passes on to the calibrator that won."""

from collections.abc import Callable
from typing import Any, TypeVar

from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from ltt_sklearn._calibration._calibrator import LTTCalibrator
from ltt_sklearn._utils._typing import Array, Setting

_Self = TypeVar("_Self", bound="WinnerMixin")


def _calibrator_has(method: str) -> Callable[["WinnerMixin"], bool]:
    return lambda self: bool(getattr(getattr(self, "best_estimator_", self.calibrator), method))


class WinnerMixin:
    """Gives a search the methods and the fitted attributes of its ``best_estimator_``."""

    calibrator: LTTCalibrator
    best_estimator_: LTTCalibrator

    @property
    def _best(self) -> LTTCalibrator:
        check_is_fitted(self)
        return self.best_estimator_

    def predict(self, X: Any, **params: Any) -> Array:
        """Predict with the certified λ; see :meth:`ltt_sklearn.LTTCalibrator.predict`."""
        return self._best.predict(X, **params)

    @available_if(_calibrator_has("select"))
    def select(self, X: Any, **params: Any) -> Array:
        """Mark the rows predicted ``pos_label``; see :meth:`ltt_sklearn.LTTCalibrator.select`."""
        return self._best.select(X, **params)

    def answered(self, X: Any, **params: Any) -> Array:
        """Mark the rows not declined; see :meth:`ltt_sklearn.LTTCalibrator.answered`."""
        return self._best.answered(X, **params)

    @available_if(_calibrator_has("predict_set"))
    def predict_set(self, X: Any, **params: Any) -> Array:
        """Give each row its set; see :meth:`ltt_sklearn.LTTCalibrator.predict_set`."""
        return self._best.predict_set(X, **params)

    @available_if(_calibrator_has("predict_interval"))
    def predict_interval(self, X: Any, **params: Any) -> Array:
        """Give each row its interval; see :meth:`ltt_sklearn.LTTCalibrator.predict_interval`."""
        return self._best.predict_interval(X, **params)

    @available_if(_calibrator_has("stage"))
    def stage(self, X: Any, **params: Any) -> Array:
        """Say which model answers each row; see :meth:`ltt_sklearn.LTTCalibrator.stage`."""
        return self._best.stage(X, **params)

    @available_if(_calibrator_has("predict_proba"))
    def predict_proba(self, X: Any) -> Array:
        """Return the model's own probabilities, which carry no guarantee."""
        return self._best.predict_proba(X)

    @available_if(_calibrator_has("decision_function"))
    def decision_function(self, X: Any) -> Array:
        """Return the model's own scores, which carry no guarantee."""
        return self._best.decision_function(X)

    @property
    def certified_(self) -> bool:
        """Whether the winner was certified."""
        return self._best.certified_

    @property
    def best_lambda_(self) -> Setting | None:
        """The winner's chosen λ."""
        return self._best.best_lambda_

    @best_lambda_.setter
    def best_lambda_(self, setting: Setting) -> None:
        self.choose(setting)

    def choose(self: _Self, setting: Setting) -> _Self:
        """Deploy another certified λ; see :meth:`ltt_sklearn.LTTCalibrator.choose`."""
        self._best.choose(setting)
        return self

    def __getattr__(self, name: str) -> Any:
        is_fitted_attribute = name.endswith("_") and not name.startswith("_")
        if is_fitted_attribute and "best_estimator_" in vars(self):
            return getattr(self.best_estimator_, name)
        return self.__getattribute__(name)  # Raises the usual error.
