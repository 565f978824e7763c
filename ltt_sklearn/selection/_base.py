"""What the selectors share: a wrapped model and a target region."""

from typing import Any

from sklearn.utils import Tags

from ltt_sklearn._inputs._outputs import model_classes, resolve_method
from ltt_sklearn._inputs._reader import ModelReader, check_direction, warn_if_worse_than_chance
from ltt_sklearn._inputs._task import seed_scores
from ltt_sklearn._inputs._wrapper import ModelWrapper
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._containers import column_names
from ltt_sklearn._utils._random import Seed
from ltt_sklearn.selection._scores import fit_scores
from ltt_sklearn.selection._target import in_target, target_task


class BaseSelector(ModelWrapper):
    """Base of the estimators that select rows whose label is in ``target``."""

    target: Any
    score_column: str | int | None
    response_method: str

    def _fit_target(
        self,
        X: Any,
        y: Any,
        params: dict[str, Any],
        promise: str | None,
        reads_columns: bool = False,
    ) -> tuple[Any, Array, Array, dict[str, Any], Seed]:
        """Return the calibration rows, their outputs, which are wanted, metadata and seed.

        ``promise`` names the setting that makes a finite-sample one. ``reads_columns`` says
        whether costs or a similarity read X too.
        """
        self._refuse_weights_and_groups(params, promise)
        X, y, data, seed = self._fit_model(X, y, params)
        method = resolve_method(self.estimator_, self.response_method)
        self._target, outputs = fit_scores(
            self.estimator_, method, self.target, self.score_column, X, y, reads_columns
        )
        self._columns, self._cautions = column_names(X), []
        if self._target["classes"] is not None:
            self.classes_, task = self._target["classes"], target_task(self._target)
            truth = task.encode(y)
            if self.target is None and model_classes(self.estimator_) is None:
                check_direction(task, outputs, truth, "target")
            self._cautions = warn_if_worse_than_chance(task, outputs, truth)
        seed = seed.with_scores(seed_scores(target_task(self._target), outputs))
        return X, outputs, in_target(self._target, y), data, seed

    def _refuse_weights_and_groups(self, params: dict[str, Any], promise: str | None) -> None:
        given = {name for name in params if params[name] is not None}
        if given & {"sample_weight", "group_weight"}:
            raise ValueError(
                f"sample_weight is not supported, nor is group_weight: {type(self).__name__} "
                "needs unweighted calibration rows, drawn like the rows to select from. Calibrate "
                "on a plain random sample, or use LTTCalibrator, which takes weights."
            )
        if "groups" in given and promise is not None:
            raise ValueError(
                f"groups is not supported with {promise}: its guarantee needs independent rows, "
                "and rows of one group are not. Keep one random row of each group, both here "
                "and when selecting, or use LTTCalibrator, which takes groups."
            )
        if "groups" in given and self._is_prefit:
            raise TypeError(
                "In a selector, groups only guides the split made by cv, and cv='prefit' makes "
                "none. Leave it out, or use LTTCalibrator, which takes groups."
            )

    def _score_layout(self) -> tuple[ModelReader, list[str]]:
        """Return what a certificate says about the scores, and the notes that go with it."""
        column, task = self._target.get("column"), target_task(self._target)
        names = self._columns if column is None else []
        reader = ModelReader(self.estimator_, task, names, [], self._target["shape"])
        return reader, [] if column is None else [f"The score is column {column!r} of X."]

    def _from_format_1(self) -> None:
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
