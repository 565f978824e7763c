"""The outputs of several classifiers, each as scores for the same classes."""

from typing import Any

import numpy as np

from ltt_sklearn._model._task import Task
from ltt_sklearn._model._tensors import from_tensor
from ltt_sklearn._utils._containers import as_array, column_names, missing
from ltt_sklearn._utils._typing import Array
from ltt_sklearn._utils._validation import as_floats


def class_scores(outputs: Array, method: str, own: Array | None, classes: Array | None) -> Array:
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


def with_gaps(raw: Any) -> Array:
    """Return scores as float64, with NaN for those that are missing."""
    array = as_array(from_tensor(raw))
    is_gap = missing(array)
    filled = as_floats(np.where(is_gap, 0, array), "The scores", lowest=True)
    return np.where(is_gap, np.nan, filled)


def split_stages(raw: Any, n_stages: int) -> Array:
    """Return precomputed outputs in the shape (n_rows, n_stages, n_columns); NaN may be in them."""
    scores = with_gaps(raw)
    is_stacked = scores.ndim == 3 and scores.shape[1] == n_stages
    if not is_stacked and (scores.ndim != 2 or not scores.size or scores.shape[1] % n_stages):
        raise ValueError(
            f"The scores have shape {scores.shape}, but a cascade of {n_stages} models needs as "
            "many columns for each model. Put them side by side: np.column_stack([small, large])."
        )
    scores = scores.reshape(len(scores), n_stages, -1)
    names, width = column_names(raw), scores.shape[2]
    for block in (names[start : start + width] for start in range(0, len(names), width)):
        if block != names[:width] and set(block) == set(names[:width]):
            raise ValueError(
                f"One model's columns are {block[:20]}, and the first model's are "
                f"{names[:width][:20]}. Put every model's classes in the same order."
            )
    return scores
