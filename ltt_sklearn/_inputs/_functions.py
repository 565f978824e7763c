"""Plain functions as models."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from ltt_sklearn._inputs._labels import check_labels, encode_labels, order_by_class
from ltt_sklearn._inputs._lists import Lists, for_user, score_lists
from ltt_sklearn._inputs._outputs import are_probabilities
from ltt_sklearn._saving import Saved
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._containers import as_array, column_names, count_rows
from ltt_sklearn._utils._validation import as_floats, check_finite, check_option

_Self = TypeVar("_Self", bound="_FunctionModel")
_OUTPUTS = ("probabilities", "logits", "scores", "labels")


class _FunctionModel(Saved, BaseEstimator):
    """A model that is always fitted, and is shared wherever another would be copied."""

    func: Callable[[Any], Any] | None

    def fit(self: _Self, X: Any = None, y: Any = None) -> _Self:
        """Do nothing: there is nothing to train, and no need to call this."""
        return self

    def set_params(self: _Self, **params: Any) -> _Self:
        """Refuse any change, which would reach every calibrator that holds this model."""
        if params:
            raise ValueError(
                f"A {type(self).__name__} is shared with the calibrators that use it, so "
                f"{', '.join(params)} cannot be changed. Make a new one."
            )
        return self

    def _call(self, X: Any) -> Any:
        if self.func is not None and not callable(self.func):
            raise TypeError(
                f"func must be a function of a batch of rows or None, got {self.func!r}."
            )
        return X if self.func is None else self.func(X)

    def _item_scores(self, X: Any) -> Lists:
        return score_lists(self._call(X), "func's outputs")

    def _check_rows(self, outputs: Array, X: Any) -> Array:
        if len(outputs) != count_rows(X):
            raise ValueError(
                f"func gave outputs of shape {outputs.shape} for {count_rows(X)} rows. It is "
                "called with a batch of rows, and must return one entry for each."
            )
        return outputs[:, 0] if outputs.shape[1:] == (1,) else outputs

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_clone__(self: _Self) -> _Self:
        return self

    def __deepcopy__(self: _Self, memo: Any) -> _Self:
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.string = tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags


class FunctionClassifier(ClassifierMixin, _FunctionModel):
    """A classifier made from any function of a batch of rows, such as a network or an LLM call.

    It needs no ``fit`` and is never copied. The guarantee is about the function as it was at
    calibration: do not retrain it, or change its prompt or version, afterwards. A row's output
    must not depend on the other rows of its batch, so put a network in evaluation mode.

    Parameters
    ----------
    func : callable, default=None
        ``func(X)`` gets the rows as you passed them, a list of texts for example. It returns an
        array, a list, a DataFrame or a torch tensor with one entry a row. None reads X itself as
        the outputs.
    classes : array-like of shape (n_classes,), default=None
        The labels, in the order of the output columns. With two classes, a single column is about
        the second, which is also the default ``pos_label``. A DataFrame whose columns are the
        labels may have them in any order. With ``multilabel``, None means that ``func`` gives
        each row a list or a mask of scores, of any size.
    output : {"probabilities", "logits", "scores", "labels"}, default="probabilities"
        What ``func`` returns. Logits, log-probabilities included, go through a softmax, or a
        sigmoid if there is one column. Scores are compared as they are. Labels carry no
        confidence, and suit the last model of a cascade.
    multilabel : bool, default=False
        Whether a row may have several true labels. Each logit then gets its own sigmoid.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels.

    See Also
    --------
    FunctionRegressor : The same for numbers.
    LTTCalibrator : Its ``batch_size`` limits the rows in one call of the function.

    Examples
    --------
    >>> from ltt_sklearn import FunctionClassifier
    >>> def shouting(texts):
    ...     return [text.count("!") - 1.5 for text in texts]
    >>> model = FunctionClassifier(shouting, classes=["ham", "spam"], output="logits")
    >>> model.predict(["Lunch?", "Win now!!!"]).tolist()
    ['ham', 'spam']
    >>> model.predict_proba(["Win now!!!"]).round(2)
    array([[0.18, 0.82]])
    """

    def __init__(
        self,
        func: Callable[[Any], Any] | None = None,
        *,
        classes: ArrayLike | None = None,
        output: str = "probabilities",
        multilabel: bool = False,
    ) -> None:
        self.func = func
        self.classes = classes
        self.output = output
        self.multilabel = multilabel

    @property
    def classes_(self) -> Array:
        """The labels, in the order of the columns."""
        if self._gives_lists:
            raise AttributeError("Rows that are lists or masks have no classes_.")
        classes = as_array(self.classes)
        if classes.ndim != 1 or not 2 <= len(set(classes.tolist())) == len(classes):
            raise ValueError(
                f"classes must list two or more distinct labels, got {self.classes!r}."
            )
        return check_labels(classes, "classes")

    @property
    def _gives_lists(self) -> bool:
        return self.multilabel and self.classes is None

    @available_if(lambda self: self.output not in ("scores", "labels"))
    def predict_proba(self, X: Any) -> Array:
        """Return each class's probability.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...)
            Whatever ``func`` takes.

        Returns
        -------
        probabilities : ndarray of shape (n_rows, n_classes)
            Columns follow ``classes_``.
        """
        if self._gives_lists:
            return for_user(self._item_scores(X))
        values = self._numbers(X)
        if self.output == "logits" and (values.ndim == 1 or self.multilabel):
            values = expit(values)
        elif self.output == "logits":
            check_finite(values.max(axis=1), "The top logits")
            values = softmax(values, axis=1)
        else:
            _check_probabilities(values)
        return np.column_stack([1 - values, values]) if values.ndim == 1 else values

    @available_if(lambda self: self.output == "scores")
    def decision_function(self, X: Any) -> Array:
        """Return the scores as ``func`` gives them.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...)
            Whatever ``func`` takes.

        Returns
        -------
        scores : ndarray of shape (n_rows,) or (n_rows, n_classes)
            A single column is about ``classes_[1]``, which ``predict`` gives above 0.
        """
        return for_user(self._item_scores(X)) if self._gives_lists else self._numbers(X)

    def predict(self, X: Any) -> Array:
        """Return each row's top class.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...)
            Whatever ``func`` takes.

        Returns
        -------
        y : ndarray of shape (n_rows,) or (n_rows, n_classes)
            Labels from ``classes_``; with ``multilabel``, a matrix of 0 and 1.
        """
        if self.output == "labels":
            return self._labels(X)
        is_score = self.output == "scores"
        if self._gives_lists:
            return for_user(self._item_scores(X) > (0 if is_score else 0.5))
        values = self.decision_function(X) if is_score else self.predict_proba(X)
        if self.multilabel:
            return (values > (0 if is_score else 0.5)).astype(np.int64)
        return self.classes_[
            (values > 0).astype(int) if values.ndim == 1 else values.argmax(axis=1)
        ]

    def _call(self, X: Any) -> Any:
        raw = super()._call(X)
        if self.output == "logits" and not hasattr(raw, "columns"):
            return getattr(raw, "logits", raw)  # What a transformers model returns.
        return raw

    def _item_scores(self, X: Any) -> Lists:
        check_option(self.output, "output", _OUTPUTS)
        scores = super()._item_scores(X)
        values, is_proposed = scores.values, scores.values > -np.inf
        if self.output == "logits":
            return replace(scores, values=np.where(is_proposed, expit(values), values))
        if self.output != "scores":
            _check_probabilities(values[is_proposed])
        return scores

    def _labels(self, X: Any) -> Array:
        name, classes = "func's output", self.classes_
        labels = self._check_rows(np.atleast_1d(as_array(self._call(X))), X)
        if labels.ndim > 1 or self.multilabel:
            raise ValueError(
                f'output="labels" is for one label a row, and {name} has shape {labels.shape}. '
                'Pass a multilabel matrix of 0 and 1 as output="probabilities".'
            )
        return classes[encode_labels(check_labels(labels, name), classes, name)]

    def _numbers(self, X: Any) -> Array:
        check_option(self.output, "output", _OUTPUTS)
        classes, raw = self.classes_.tolist(), self._call(X)
        what = f"With output={self.output!r}, func's outputs"
        values = self._check_rows(as_floats(raw, what, lowest=True), X)
        is_single = values.ndim == 1 and len(classes) == 2 and not self.multilabel
        if not is_single and values.shape[1:] != (len(classes),):
            raise ValueError(
                f"func's outputs have shape {values.shape}, but there are {len(classes)} classes, "
                f"{classes[:20]}. Return one column for each."
            )
        return order_by_class(values, column_names(raw), self.classes_)


def _check_probabilities(values: Array) -> None:
    if not are_probabilities(values):
        raise ValueError(
            f"The outputs are not probabilities: they run from {values.min():.3g} to "
            f'{values.max():.3g}. Pass output="logits" for logits or log-probabilities, or '
            'output="scores" for any other score.'
        )


class FunctionRegressor(RegressorMixin, _FunctionModel):
    """A regressor made from any function of a batch of rows.

    It needs no ``fit`` and is never copied. The guarantee is about the function as it was at
    calibration: do not retrain or change it afterwards. A row's output must not depend on the
    other rows of its batch, so put a network in evaluation mode.

    Parameters
    ----------
    func : callable, default=None
        ``func(X)`` gets the rows as you passed them. It returns an array, a list, a DataFrame or
        a torch tensor, with one number a row, or a low and a high quantile. None reads X itself
        as the outputs.

    See Also
    --------
    FunctionClassifier : The same for classes.
    ltt_sklearn.rules.QuantileInterval : The rule for two quantiles.

    Examples
    --------
    >>> from ltt_sklearn import FunctionRegressor
    >>> seconds = FunctionRegressor(lambda texts: [0.5 * len(text.split()) for text in texts])
    >>> seconds.predict(["two words", "and three more"])
    array([1. , 1.5])
    """

    def __init__(self, func: Callable[[Any], Any] | None = None) -> None:
        self.func = func

    def predict(self, X: Any) -> Array:
        """Return what ``func`` gives, as float64.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...)
            Whatever ``func`` takes.

        Returns
        -------
        y : ndarray of shape (n_rows,) or (n_rows, n_outputs)
            The predictions.
        """
        return self._check_rows(as_floats(self._call(X), "func's outputs"), X)
