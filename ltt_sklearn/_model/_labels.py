"""Users' labels: cleaning, encoding as class indices, and the label for a declined row."""

from typing import Any

import numpy as np
from scipy import sparse

from ltt_sklearn._model._tensors import from_tensor
from ltt_sklearn._utils._containers import as_array, column_names, missing
from ltt_sklearn._utils._typing import Array


def as_target(y: Any) -> Any:
    """Return ``y`` as a 1-D array, or as a 2-D array or CSR matrix with several columns."""
    if y is None:
        raise ValueError("Calibration requires y to be passed, but the target y is None.")
    if sparse.issparse(y):
        if y.ndim == 2 and y.shape[1] > 1:
            return y.tocsr()
        y = y.toarray()
    array = as_array(from_tensor(y))
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim not in (1, 2):
        raise ValueError(
            f"y must have one or two dimensions, got shape {array.shape}. Flatten each mask to "
            "a row, in the scores too: y.reshape(len(y), -1)."
        )
    if array.ndim == 2 and array.dtype.kind == "O":
        return np.where(missing(array), np.nan, array)
    return check_labels(array, "y") if array.ndim == 1 else array


def check_label_columns(expected: list[Any], y: Any) -> None:
    """Refuse a multilabel y that has the expected columns in another order."""
    names, given = [str(name) for name in expected], [str(name) for name in column_names(y)]
    if names != given and set(names) == set(given):
        raise ValueError(
            "The scores and y have the same columns in different orders, and columns are matched "
            f"by position. Order the columns of y as {expected[:20]}."
        )


def check_labels(labels: Array, name: str) -> Array:
    """Refuse missing labels, and give numbers held as objects their own dtype."""
    if labels.dtype.kind in "biuU":
        return labels
    if labels.dtype.kind == "c":
        raise ValueError(f"Complex data not supported in {name}.")
    is_float = labels.dtype.kind == "f"
    distinct = labels if is_float else np.array(list(set(labels.tolist())), dtype=object)
    if missing(distinct).any() or (is_float and np.isinf(labels).any()):
        n_bad = np.count_nonzero(~np.isfinite(labels) if is_float else missing(labels))
        raise ValueError(
            f"{name} is missing (NaN or None) or infinite in {n_bad} of {len(labels)} rows. "
            "Label those rows. Dropping them is safe only if the gaps have nothing to do with the "
            "rows or their labels."
        )
    if labels.dtype.kind != "O":
        return labels
    is_text = [isinstance(label, str) for label in distinct]
    if any(is_text) and not all(is_text):
        raise ValueError(f"{name} mixes strings and numbers. Convert it to one of the two.")
    return labels if any(is_text) else np.array(labels.tolist())


def distinct_labels(labels: Array) -> Array:
    """Return the sorted distinct labels, without sorting the rows where that can be avoided."""
    if labels.dtype.kind in "biu":
        low, high = labels.min(), labels.max()
        if int(high) - int(low) <= 1:
            return np.unique([low, high])
    if labels.dtype.kind == "O":
        return np.array(sorted(set(labels.tolist())), dtype=object)
    return np.unique(labels)


def encode_labels(labels: Array, classes: Array, name: str = "y") -> Array:
    """Return the position of each label in ``classes``."""
    seen = distinct_labels(labels)
    position = {label: index for index, label in enumerate(classes.tolist())}
    unknown = [label for label in seen.tolist() if label not in position]
    if unknown:
        raise ValueError(
            f"{name} holds labels that the model does not know: {unknown[:5]}"
            f"{' and more' if len(unknown) > 5 else ''}. Its classes are {classes.tolist()[:20]}."
        )
    codes: Array = np.array(
        [position[label] for label in seen.tolist()], dtype=code_dtype(len(classes))
    )
    if len(seen) <= 2:
        return codes[0] + (codes[-1] - codes[0]) * (labels == seen[-1])
    return codes[np.searchsorted(seen, labels)]


def code_dtype(n_classes: int) -> type:
    """Return a compact signed dtype for class indices."""
    return np.int8 if n_classes < 128 else np.int32


def as_indicator(y: Any, name: str = "y") -> Array:
    """Return a multilabel target as a dense boolean matrix."""
    array = as_array(y)
    if array.dtype == bool:
        return array
    ones = array == 1
    n_bad = array.size - np.count_nonzero(ones) - np.count_nonzero(array == 0)
    if n_bad:
        raise ValueError(
            f"A {name} with several columns must be a multilabel matrix of 0 and 1, but {n_bad} "
            "entries are something else (or NaN). For several targets, calibrate one at a time."
        )
    return ones


def resolve_abstain_label(setting: Any, classes: Array) -> Any:
    """Return the label that stands for "declined" beside ``classes``."""
    known = classes.tolist()
    label = setting
    if isinstance(setting, str) and setting == "auto":
        if isinstance(known[0], str):
            label = "abstain"
        elif isinstance(known[0], (int, float)) and not isinstance(known[0], bool):
            label = -1
        else:
            raise ValueError(
                f"abstain_label='auto' is not defined for the labels {known}. Pass a label of "
                "your own, such as abstain_label=-1."
            )
    if not missing(np.array([label], object)).all() and label in known:
        raise ValueError(
            f"The abstain_label {label!r} is also one of the classes {known}. Pass another "
            "abstain_label."
        )
    return label


def fill_declined(answers: Array, answered: Array, label: Any) -> Array:
    """Put ``label`` on the declined rows, in a dtype wide enough for it and for the answers."""
    filler = np.asarray(label)
    kinds = {answers.dtype.kind, filler.dtype.kind}
    dtype: Any = object
    if kinds <= set("biu"):
        dtype = np.int64
    elif kinds <= set("biuf") or kinds == {"U"}:
        dtype = np.promote_types(answers.dtype, filler.dtype)
    filled = answers.astype(dtype)
    filled[~answered] = label
    return filled
