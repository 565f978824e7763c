"""From X to a model's outputs, for both selectors, at ``fit`` and afterwards."""

import numbers
from typing import Any

import numpy as np
from scipy.special import logsumexp

from ltt_sklearn._inputs._labels import distinct_labels
from ltt_sklearn._inputs._outputs import model_scores
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._containers import check_columns, column_names, take_column, unmask
from ltt_sklearn.selection._target import Target, resolve_target

_NAME_THE_SCORE = (
    "If X has other columns beside the score, say which is the score with score_column=, by name "
    "or position."
)
_ROWS_TO_JUDGE = 30  # In fewer rows, a column of margins may lie in [0, 1] by chance.


def fit_scores(
    model: Any, method: str, setting: Any, column: Any, X: Any, y: Array, reads_columns: bool
) -> tuple[Target, Array]:
    """Return the target region with the layout of the scores, and the calibration outputs."""
    if column is not None:
        column = _check_column(column, method)
        outputs = _outputs(model, method, column, X)
        target = resolve_target(setting, model, method, outputs, y, [])
        target["column"] = column
        return target, outputs
    header = column_names(X) if method == "precomputed" else []
    is_table = method == "precomputed" and max([len(header), *getattr(X, "shape", ())[1:]]) > 1
    try:
        outputs = _outputs(model, method, None, X)
        target = resolve_target(setting, model, method, outputs, y, header)
    except ValueError as error:
        if not is_table:
            raise
        raise ValueError(f"{error} {_NAME_THE_SCORE}") from error
    if method == "precomputed" and outputs.ndim == 2:
        _check_class_scores(outputs, distinct_labels(y).tolist(), header, reads_columns)
    return target, outputs


def read_scores(model: Any, target: Target, columns: list[Any], X: Any) -> Array:
    """Return the outputs for new rows, given the ``columns`` that X had at ``fit``."""
    check_columns(columns, X)
    column = target.get("column")
    if isinstance(column, int) and columns and column_names(X) not in ([], columns):
        raise ValueError(
            f"score_column={column} is a position, so X must have the columns that it had at "
            f"fit, {columns[:20]}; got {column_names(X)[:20]}."
        )
    return _outputs(model, target["method"], column, X)


def finite_scores(model: Any, method: str, X: Any) -> Array:
    """Run the model. Unlike a threshold, a selector gives -inf no meaning."""
    outputs = model_scores(model, method, X)
    if outputs.min(initial=0) == -np.inf:
        raise ValueError(
            f"The scores hold -inf in {np.count_nonzero(outputs == -np.inf):,} places, and a "
            "selector needs finite scores: it can pick a row with any score, however low. If "
            "those rows must never be picked, leave them out both at fit and when selecting. "
            "If the scores are logarithms, pass the probabilities."
        )
    return outputs


def _outputs(model: Any, method: str, column: str | int | None, X: Any) -> Array:
    if column is not None:
        try:
            X = take_column(unmask(X), column)
        except IndexError as error:
            raise ValueError(
                f"X has no column at score_column={column}. Pass a table with the score and the "
                "other columns."
            ) from error
    return finite_scores(model, method, X)


def _check_column(column: Any, method: str) -> str | int:
    if method != "precomputed":
        raise ValueError(
            f"score_column={column!r} is for estimator='precomputed'. A model makes its own "
            "scores: leave score_column out."
        )
    if isinstance(column, bool) or not isinstance(column, (str, numbers.Integral)):
        raise TypeError(f"score_column must be one column's name or position, got {column!r}.")
    return column if isinstance(column, str) else int(column)


def _check_class_scores(
    outputs: Array, labels: list[Any], header: list[Any], reads_columns: bool
) -> None:
    """Refuse a table that may be a score beside features, and not one score for each class."""
    width, in_unit = outputs.shape[1], ((outputs >= -0.001) & (outputs <= 1.001)).all(axis=0)
    has_names = header != list(range(width)) and set(map(str, labels)) <= set(map(str, header))
    if has_names or (in_unit.all() and np.allclose(outputs.sum(axis=1), 1, atol=0.02)):
        return
    if np.allclose(logsumexp(outputs, axis=1), 0, atol=0.02):
        return
    is_too_wide = len(labels) <= 2 < width or 2 * len(labels) < width
    is_mixed = in_unit.any() and not in_unit.all() and len(outputs) >= _ROWS_TO_JUDGE
    if reads_columns or is_too_wide or is_mixed:
        raise ValueError(
            f"X has {width} columns that are not the probabilities of {width} classes, so a "
            f"feature could be taken for the score. {_NAME_THE_SCORE} If each column scores one "
            "class, pass a DataFrame whose column names are the labels."
        )
