"""Training a model on one part of the rows, to calibrate it on the other."""

import numbers
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GroupShuffleSplit, ShuffleSplit
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from ltt_sklearn._model._group_labels import encode_groups
from ltt_sklearn._model._outputs import METHODS, is_precomputed, model_tags
from ltt_sklearn._utils._containers import count_rows, take_rows
from ltt_sklearn._utils._random import Seed
from ltt_sklearn._utils._typing import Array
from ltt_sklearn._utils._validation import check_share


def split_once(cv: Any, X: Any, y: Any, groups: Any, seed: Seed) -> tuple[Array, Array]:
    """Return the rows to learn on and the disjoint rows to hold out.

    A float is the share held out. It is never stratified: held-out rows must be independent.
    """
    rows = np.arange(count_rows(X))
    codes = None if groups is None else encode_groups(groups, "groups")[0]
    splits = []
    if isinstance(cv, numbers.Real) and not isinstance(cv, numbers.Integral):
        splitter = ShuffleSplit if groups is None else GroupShuffleSplit
        share, state = check_share(cv, "cv"), seed.integer("training rows")
        splits = list(splitter(1, test_size=share, random_state=state).split(rows, None, codes))
    elif hasattr(cv, "split") and not isinstance(cv, str):
        splits = list(cv.split(X, y) if groups is None else cv.split(X, y, groups))
    elif isinstance(cv, (list, tuple)):
        splits = list(cv)
    if len(splits) != 1:
        raise ValueError(
            "cv must be 'prefit', the share of rows to calibrate on (such as 0.3), or a splitter "
            f"that makes exactly one split, because a certificate is for one model; got {cv!r}."
        )
    train, held_out = (rows[part] for part in splits[0])
    if np.isin(held_out, train).any() or len(np.unique(held_out)) < len(held_out):
        raise ValueError("cv must hold out each row at most once, and none that it trains on.")
    if codes is not None and np.isin(codes[held_out], codes[train]).any():
        raise ValueError(
            "The split puts rows of one group on both sides, so the held-out groups are not new. "
            "Pass a share, such as 0.3, or a splitter that keeps groups whole."
        )
    return train, held_out


def untrained_copy(model: Any) -> Any:
    """Return a clone, if training it on some rows leaves the others unseen."""
    if is_precomputed(model):
        raise ValueError("Precomputed scores leave nothing to train: use cv='prefit'.")
    twin, tags = clone(model), model_tags(model)
    for part in _predictors(twin):
        if _stays_fitted(part):
            raise ValueError(
                f"cv asks to train the model, but its {type(part).__name__} is frozen: cloning "
                "leaves it fitted, perhaps on these very rows. Pass an unfrozen model, or use "
                "cv='prefit' with rows that the model has never seen."
            )
    if tags is not None and tags.input_tags.pairwise:
        raise ValueError(
            "cv cannot split a precomputed kernel or distance matrix, whose columns are rows too. "
            "Train the model yourself, and use cv='prefit' with the kernel between other rows and "
            "its training rows."
        )
    return twin


def train(model: Any, X: Any, y: Any, rows: Array, params: dict[str, Any]) -> Any:
    """Fit the model on some of the rows; of ``params``, those with one entry a row follow them."""
    own = {k: take_rows(v, rows) if is_per_row(v, y.shape[0]) else v for k, v in params.items()}
    model.fit(take_rows(X, rows), y[rows].toarray() if sparse.issparse(y) else y[rows], **own)
    return model


def is_per_row(value: Any, n_rows: int) -> bool:
    """Tell whether an argument of a model's ``fit`` has one entry for each row."""
    if isinstance(value, (list, tuple)):
        return len(value) == n_rows
    return tuple(getattr(value, "shape", ()))[:1] == (n_rows,)


def _predictors(value: Any) -> Iterator[Any]:
    """Yield a model and the models inside it; of a Pipeline, the last step alone predicts."""
    if isinstance(value, Pipeline):
        yield from _predictors(value[-1])
    elif isinstance(value, (list, tuple)):
        for each in value:
            yield from _predictors(each)
    elif hasattr(value, "get_params") and not isinstance(value, type):
        if any(hasattr(value, method) for method in METHODS):
            yield value
        yield from _predictors(list(value.get_params(deep=False).values()))


def _stays_fitted(model: Any) -> bool:
    usual = BaseEstimator.__sklearn_clone__
    if getattr(type(model), "__sklearn_clone__", usual) is usual:
        return False
    try:
        check_is_fitted(model)
    except NotFittedError:
        return False
    return True
