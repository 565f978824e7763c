"""Asking a cheap model first, and a costly one only where that is unsure."""

import numbers
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError

from ltt_sklearn._core._losses import lowest_finite
from ltt_sklearn._inputs._outputs import (
    COLUMNS_FOR_EACH,
    Task,
    is_precomputed,
    is_regression_model,
    last_step,
    model_classes,
    model_scores,
    resolve_method,
    sum_to_one,
    with_gaps,
)
from ltt_sklearn._utils import Array, Setting
from ltt_sklearn._utils._containers import as_array, column_names, count_rows, missing, take_rows
from ltt_sklearn.rules._base import DecisionRule, RuleTags

_MOST_MODELS = 4

_FEWEST_ROWS_TO_TELL = 20  # In fewer, a column of scores may hold whole numbers by chance.


class Cascade(DecisionRule):
    """Answer with the first model whose top score reaches its threshold, or else with the last.

    The calibrator's estimator is the first model. λ is ``threshold`` for two models, and
    ``threshold_0``, ``threshold_1``, ... for more. The default objective is the least mean cost,
    a row paying for every model that it reaches. If nothing is certified, the last model answers
    every row, though it need not meet the targets. With no labels, certify ``Agreement``.

    ``fit`` runs every model once on every calibration row; ``ActiveCalibrator`` runs the later
    ones only on the rows that it samples. Afterwards a model runs only on the rows that are passed
    to it, and the calibrator's ``stage`` says which model answers each row.

    With ``estimator="precomputed"``, X holds the models' outputs side by side: for each model a
    column for each class, or the probability of ``pos_label`` alone. After ``fit``, the outputs
    of a model that a row does not reach may be NaN.

    Parameters
    ----------
    models : list of fitted classifiers, default=None
        The one to three later models, in the order to ask them, fitted on rows other than the
        calibration rows. All have the same classes, in any order. The last may give labels alone.
        None is for precomputed outputs.
    costs : list of float, default=None
        The cost of running each model on one row, the first included, in any unit. None means 1
        for each, and two models if the outputs are precomputed.

    See Also
    --------
    ConfidenceAbstention : Declines the unsure rows instead.
    ltt_sklearn.FunctionClassifier : Makes a model from a function, such as an LLM call.

    Examples
    --------
    >>> import numpy as np
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.risks import Accuracy
    >>> from ltt_sklearn.rules import Cascade
    >>> rng = np.random.default_rng(0)
    >>> small = rng.beta(0.5, 0.5, 2000)
    >>> y = rng.random(2000) < small
    >>> large = np.where(y, 0.99, 0.01)
    >>> router = LTTCalibrator("precomputed", Accuracy(0.95), rule=Cascade(costs=[1, 20]))
    >>> router = router.fit(np.column_stack([small, large]), y)
    >>> router.stage([[0.99, np.nan], [0.6, np.nan]])
    array([0, 1])
    >>> router.predict([[0.99, np.nan], [0.6, 0.01]])
    array([ True, False])
    """

    def __init__(
        self, models: Sequence[Any] | None = None, *, costs: Sequence[float] | None = None
    ) -> None:
        self.models = models
        self.costs = costs

    def decide(self, outputs: Array, **thresholds: float) -> tuple[Array, None, Array]:
        """Return each row's top column, None as no row is declined, and the model that answers."""
        stage = np.full(len(outputs), outputs.shape[1] - 1)
        for k, name in reversed(list(enumerate(self._names))):
            stage[_is_sure(outputs[:, k], thresholds[name])] = k
        return outputs[np.arange(len(outputs)), stage].argmax(axis=1), None, stage

    def __ltt_tags__(self) -> RuleTags:
        return RuleTags(
            "label",
            # With more models, a row that one passes on may meet another that is sure and wrong.
            growth={"kept": {"threshold": -1}} if len(self._costs) == 2 else {},
            cuts=_confidences,
            ends=(dict.fromkeys(self._names, np.inf),),
            comparison=(
                "the first class with the top score, from the first model whose top score >= its "
                "threshold, else from the last model"
            ),
            describe=self._describe,
            tasks=("binary", "multiclass"),
            reads="class_scores",
            gives_positions=True,
            parameters=self._names,
            models=("models",),
            outputs=self._run_all,
            outputs_at=self._run,
            objective="cost",
            costs=self._costs,
            check=self._check_each_model,
        )

    @property
    def _costs(self) -> tuple[float, ...]:
        """The costs as given. Tags never raise an error, so ``fit`` checks them."""
        if self.costs is None or not np.iterable(self.costs) or not len(self.costs):
            return (1,) * max(len(later_models(self)) + 1, 2)
        return tuple(self.costs)

    @property
    def _names(self) -> list[str]:
        n_thresholds = len(self._costs) - 1
        return (
            [f"threshold_{k}" for k in range(n_thresholds)] if n_thresholds > 1 else ["threshold"]
        )

    def _describe(self, task: Task, setting: Setting) -> str:
        if all(value == np.inf for value in setting.values()):
            return "the last model answers every row"
        return (
            "answer with the first model whose top score is at least its threshold, else with the "
            f"last; the models cost {', '.join(f'{cost:g}' for cost in self._costs)} a row"
        )

    def _run_all(self, model: Any, method: str, X: Any) -> Array:
        self._check_settings(model, method)
        return self._run(dict.fromkeys(self._names, np.inf), model, method, X)

    def _run(self, setting: Setting, model: Any, method: str, X: Any, last: bool = True) -> Array:
        """Return the outputs side by side, with NaN for a model that a row does not reach."""
        n_stages, n_rows = len(self._costs), count_rows(X)
        given = split_stages(X, n_stages) if method == "precomputed" else None
        rows, outputs = np.arange(n_rows), np.empty((n_rows, n_stages, 0))
        for k in range(n_stages if last else n_stages - 1):
            if given is None:
                part = X if len(rows) == n_rows else take_rows(X, rows)
                scores = self._scores(k, model, method, part)
            else:
                scores = without_gaps(given[rows, k], k)
            if k == 0:
                outputs = np.full((n_rows, n_stages, scores.shape[1]), np.nan)
            outputs[rows, k] = _check_width(scores, k, outputs.shape[2])
            if k < n_stages - 1:
                rows = rows[~_is_sure(scores, setting[self._names[k]])]
            if not len(rows):
                break
        return outputs.reshape(n_rows, -1)

    def _run_first(self, model: Any, method: str, X: Any) -> Array:
        self._check_settings(model, method)
        scores = self._scores(0, model, method, X)
        gaps = np.full((len(scores), scores.shape[1] * len(later_models(self))), np.nan)
        return np.hstack([scores, gaps])

    def _scores(self, stage: int, first: Any, method: str, X: Any) -> Array:
        model = later_models(self)[stage - 1] if stage else first
        method = resolve_method(model, "auto") if stage else method
        try:
            outputs = model_scores(model, method, X)
        except NotFittedError as error:
            if not stage:
                raise
            raise NotFittedError(
                f"Model {stage} of the cascade, {type(model).__name__}, is not fitted, and cv "
                "never trains it. Fit it first, on rows other than those passed to this fit. "
                "GridSearchCV makes unfitted clones of rule__models: search over rule instead."
            ) from error
        if stage and model_classes(model) is not None and model_classes(first) is None:
            raise ValueError(
                f"The first model of the cascade, {type(first).__name__}, has no classes_ to match "
                f"those of model {stage}. Wrap it in FunctionClassifier(func, classes=...)."
            )
        return _in_class_order(outputs, method, model_classes(model), model_classes(first))

    def _check_settings(self, first: Any, method: str) -> None:
        models, costs = [first, *later_models(self)], self._costs
        are_given = [is_precomputed(model) for model in models]
        if not all(are_given) and (any(are_given) or len(models) == 1):
            raise ValueError(
                "A cascade needs either all its models, as in LTTCalibrator(small, "
                "rule=Cascade([large])), or all their outputs in X, as in "
                "LTTCalibrator('precomputed', rule=Cascade(costs=[1, 20]))."
            )
        n_models = len(models) if len(models) > 1 else len(costs)
        if not 2 <= n_models <= _MOST_MODELS:
            raise ValueError(
                f"A cascade has 2 to {_MOST_MODELS} models, the first included; got {n_models}."
            )
        are_numbers = all(isinstance(c, numbers.Real) and 0 <= float(c) < np.inf for c in costs)
        if self.costs is not None and not (are_numbers and np.shape(self.costs) == (n_models,)):
            raise ValueError(
                f"costs must list a finite number, 0 or more, for each of the {n_models} models, "
                f"the first included; got {self.costs!r}."
            )
        for k, model in enumerate(models):
            if is_regression_model(model):
                raise ValueError(
                    f"A cascade is made of classifiers, and model {k}, {type(model).__name__}, is "
                    "a regressor. Wrap its scores in FunctionClassifier(func, classes=...)."
                )
            used = resolve_method(model, "auto") if k else method
            if k < n_models - 1 and used == "predict" and model_classes(model) is not None:
                raise ValueError(
                    f"Model {k} of the cascade, {type(model).__name__}, gives labels alone, so no "
                    "threshold can tell where it is unsure. Use its probabilities or scores; only "
                    "the last model may do without."
                )

    def _check_each_model(self, task: Task, outputs: Array) -> None:
        tables = task.tables(outputs, len(self._costs))
        if tables.shape[2] != len(task.classes):
            raise ValueError(
                f"Each model of the cascade gives {tables.shape[2]} scores a row, but there are "
                f"{len(task.classes)} classes. Give each model one column for each."
            )


def later_models(cascade: Cascade) -> list[Any]:
    """Return the models after the first; one may be given without a list."""
    if cascade.models is None:
        return []
    return list(cascade.models) if isinstance(cascade.models, (list, tuple)) else [cascade.models]


def check_one_last_model(rule: Any, param_grids: list[Any]) -> None:
    """Refuse searches that could replace the model that ``Agreement`` is measured against."""
    cascades = [rule]
    for grid in param_grids:
        for block in [grid] if isinstance(grid, Mapping) else grid:
            for name, values in block.items():
                if name.endswith("rule__models"):
                    cascades += map(Cascade, values)
                elif name.endswith("rule"):
                    cascades += values
    lasts = [m for each in cascades if isinstance(each, Cascade) for m in later_models(each)[-1:]]
    sources = [getattr(model, "func", model) for model, _ in map(last_step, lasts)]
    if any(source != sources[0] for source in sources):
        raise ValueError(
            "Agreement is with a cascade's last model, so every candidate must end in the same "
            "object. Otherwise the search would pick the model that is easiest to agree with."
        )


def first_model_only(rule: DecisionRule | None) -> Callable[[Any, str, Any], Array] | None:
    """Return a cascade's ``outputs`` with NaN for its later models; None for any other rule."""
    if type(rule) is Cascade and later_models(rule):
        return rule._run_first
    return None


def run_later_model(cascade: Any, stage: int, first: Any, method: str, X: Any, width: int) -> Array:
    """Return one later model's class scores, which must have the first model's ``width``."""
    return _check_width(cascade._scores(stage, first, method, X), stage, width)


def _check_width(scores: Array, stage: int, width: int) -> Array:
    if scores.shape[1:] != (width,):
        raise ValueError(
            f"Model {stage} of the cascade scores {scores.shape[1]} classes, and the first "
            f"scores {width}. Give all the same classes."
        )
    return scores


def _is_sure(scores: Array, threshold: float) -> Array:
    top = scores.max(axis=1)
    # One column is a probability, and stands for two.
    return (np.maximum(top, 1 - top) if scores.shape[1] == 1 else top) >= lowest_finite(threshold)


def _confidences(tables: Array, y: Array) -> Array:
    tops = tables[:, :-1].max(axis=2)
    return tops[:, 0] if tops.shape[1] == 1 else tops


def check_stored_outputs(outputs: Array, n_models: int) -> None:
    """Check the layout of a cascade's columns, where no labels can show the number of classes."""
    if _is_split_wrongly(outputs, n_models):
        raise ValueError(
            f"X's {outputs.shape[1]} columns do not look like equal blocks from {n_models} models, "
            f"one model after another. {COLUMNS_FOR_EACH}"
        )


def _is_split_wrongly(outputs: Array, n_models: int) -> bool:
    """Find probabilities that span several models' columns, or a column of labels among scores."""
    some, width = outputs[:: len(outputs) // 1000 + 1], outputs.shape[1] // n_models
    blocks = [block for block in np.hsplit(some, n_models) if not sum_to_one(block)]
    if width == 1 or len(some) < _FEWEST_ROWS_TO_TELL or not blocks:
        return False
    ends = [end for end in range(2, outputs.shape[1]) if end % width]
    totals = np.c_[some.cumsum(axis=1)[:, np.array(ends, int) - 1], some[:, ::n_models].sum(axis=1)]
    if not sum_to_one(some[:, :width]) and np.isclose(totals, 1, atol=0.011).all(axis=0).any():
        return True
    for block in blocks:
        is_whole = (block == np.round(block)).all(axis=0)
        has_labels = (is_whole & (block != block[0]).any(axis=0)).any() and not is_whole.all()
        is_one_hot = np.count_nonzero(block, axis=1).max() == 1
        if has_labels and not (is_one_hot or sum_to_one(block / 100)):
            return True
    return False


def without_gaps(outputs: Any, stage: int) -> Any:
    """Return one model's outputs on the rows that reach it, if none is missing."""
    is_gap = missing(as_array(outputs)).reshape(count_rows(outputs), -1).any(axis=1)
    if is_gap.any():
        raise ValueError(
            f"The outputs of model {stage} of the cascade are NaN in {is_gap.sum()} of the "
            f"{is_gap.size} rows that reach it. fit needs every model's outputs on every row. To "
            "measure Agreement, run every model on a random sample of all rows. Otherwise, only "
            "the outputs of a model that a row does not reach may be NaN."
        )
    return outputs


def _in_class_order(outputs: Array, method: str, own: Array | None, classes: Array | None) -> Array:
    """Return a column for each of ``classes``, from a model whose classes are ``own``."""
    if outputs.ndim == 1:
        outputs = Task("binary", method, np.arange(2), 1).table(outputs)
    if own is None or classes is None:
        return outputs
    labels, wanted = own.tolist(), classes.tolist()
    if set(labels) != set(wanted) or outputs.shape[1:] != own.shape:
        raise ValueError(
            f"The first model of the cascade has the classes {wanted[:20]}, and one has "
            f"{labels[:20]} and outputs of shape {outputs.shape}. Give all the same labels, and "
            "one column for each."
        )
    return outputs[:, [labels.index(label) for label in wanted]]


def split_stages(raw: Any, n_stages: int) -> Array:
    """Return precomputed outputs in the shape (n_rows, n_stages, n_columns); NaN may be in them."""
    scores = with_gaps(raw)
    is_stacked = scores.ndim == 3 and scores.shape[1] == n_stages
    if not is_stacked and (scores.ndim != 2 or not scores.size or scores.shape[1] % n_stages):
        raise ValueError(
            f"The scores have shape {scores.shape}, but a cascade of {n_stages} models needs as "
            "many columns for each model. Put them side by side: np.column_stack([small, large])."
            f" {COLUMNS_FOR_EACH}"
        )
    scores = scores.reshape(len(scores), n_stages, -1)
    if len(names := list(map(str, column_names(raw)))) > n_stages and _are_mixed(names, n_stages):
        raise ValueError(
            f"The columns are {names[:20]}. Put each model's columns together, and its classes in "
            "the same order."
        )
    return scores


def _are_mixed(names: list[str], n_models: int) -> bool:
    """Tell whether the names show the models' classes in different orders, or interleaved."""
    width = len(names) // n_models
    first, *others = (_class_names(names[k * width : (k + 1) * width]) for k in range(n_models))
    if all(each == first for each in others):
        return False
    if any(each != first and set(each) == set(first) for each in others):
        return True
    return width != n_models and _class_names(names[::n_models]) == _class_names(names[1::n_models])


def _class_names(names: list[str]) -> list[tuple[str, ...]]:
    """Return each name's words, without the prefix and the suffix that all the names share."""
    words = [re.findall(r"[^\W\d_]+|\d+", name) for name in names]
    for end in (0, -1):
        while all(words) and len({each[end] for each in words}) == 1:
            for each in words:
                del each[end]
    return list(map(tuple, words))
