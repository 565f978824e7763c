"""What the selectors share: a wrapped model and a target region."""

from typing import Any

from sklearn.utils import Tags

from ltt_sklearn._model._chance import warn_if_worse_than_chance
from ltt_sklearn._model._outputs import model_outputs, resolve_method
from ltt_sklearn._model._wrapper import ModelWrapper
from ltt_sklearn._utils._containers import column_names
from ltt_sklearn._utils._random import Seed
from ltt_sklearn._utils._typing import Array
from ltt_sklearn.selection._target import in_target, resolve_target, target_task


class BaseSelector(ModelWrapper):
    """Base of the estimators that select rows whose label is in ``target``."""

    target: Any
    response_method: str

    def _fit_target(
        self, X: Any, y: Any, params: dict[str, Any]
    ) -> tuple[Any, Array, Array, dict[str, Any], Seed]:
        """Return the calibration rows, their outputs, which are wanted, metadata and seed."""
        X, y, data, seed = self._fit_model(X, y, params)
        method = resolve_method(self.estimator_, self.response_method)
        outputs = model_outputs(self.estimator_, method, X)
        header = column_names(X) if method == "precomputed" else []
        self._target = resolve_target(self.target, self.estimator_, method, outputs, y, header)
        self._columns, self._cautions = column_names(X), []
        if self._target["classes"] is not None:
            self.classes_, task = self._target["classes"], target_task(self._target)
            self._cautions = warn_if_worse_than_chance(task, outputs, task.encode(y))
        return X, outputs, in_target(self._target, y), data, seed

    def _migrate(self, version: int) -> None:
        if "_target" in vars(self):
            self._columns = vars(self).get("_reader", {}).get("score_columns", [])
            self._cautions = []

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if tags.classifier_tags is not None:
            tags.classifier_tags.multi_label = False
            tags.classifier_tags.multi_class &= self.target is not None
        if tags.regressor_tags is not None:
            tags.regressor_tags.poor_score = True  # There is no `score`: R² is beside the point.
        return tags
