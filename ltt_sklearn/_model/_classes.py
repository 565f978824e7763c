"""Finding the classes behind scores that come with no ``classes_``."""

from typing import Any

import numpy as np

from ltt_sklearn._utils._typing import Array

_BOOLEANS = {"false": 0.0, "true": 1.0}


def infer_classes(
    seen: Array, outputs: Array, width: int, header: list[Any], pos_label: Any = None
) -> Array:
    """Return the ``width`` classes, in the order of the columns.

    They are the labels in the ``header``, else the sorted labels ``seen``, else 0 to K - 1.
    """
    header = header[:width]
    if len(header) == width and header != list(range(width)):
        named = _match_header(header, seen)
        if named is not None:
            return named
    if len(seen) == width:
        return seen
    labels = seen.tolist()
    if len(seen) < width:
        if width == 2 and pos_label is not None and pos_label not in labels:
            return np.unique([*labels, pos_label])
        if not _may_start_at_one(seen, outputs, width, pos_label):
            for usual in (np.arange(width), np.array([-1, 1])):
                if len(usual) == width and set(labels) <= set(usual.tolist()):
                    return usual.astype(seen.dtype)
    raise ValueError(
        f"The scores are for {width} classes, but y has {len(seen)} distinct labels "
        f"({labels[:10]}), so columns cannot be matched to labels. Name all the classes: pass a "
        "DataFrame whose column names are the labels or, with one column, name the class that it "
        "scores (pos_label, or a selector's target)."
    )


def _may_start_at_one(seen: Array, outputs: Array, width: int, pos_label: Any) -> bool:
    """Tell whether the labels could be 1 to K as well as 0 to K - 1."""
    if width > 2:
        return 0 not in seen.tolist()
    if seen.dtype == bool or seen.tolist() != [1] or (pos_label == 1 and outputs.ndim == 1):
        return False
    # Every label is 1. Only probabilities that side with the later class show that 1 is that one.
    scores = outputs if outputs.ndim == 1 else outputs[:, 1]
    return not (scores.min() >= 0 and scores.max() <= 1 and np.mean(scores > 0.5) >= 0.75)


def _match_header(header: list[Any], seen: Array) -> Array | None:
    """Return the label that each column is named after, or None if no name is a label."""
    labels, is_number = seen.tolist(), seen.dtype.kind in "biuf"
    spelled = {_spelling(label, is_number): label for label in labels}
    keys = [_spelling(name, is_number) for name in header]
    found = [
        name if name in labels else spelled.get(key, key if is_number else name)
        for name, key in zip(header, keys, strict=True)
    ]
    loosely = {str(label).strip().casefold() for label in labels}
    if not any(str(label).strip().casefold() in loosely or label in labels for label in found):
        return None
    lacking = [label for label in labels if label not in found]
    is_odd = [
        label not in labels and (bool(lacking) or (is_number and not isinstance(label, float)))
        for label in found
    ]
    odd = [name for name, flag in zip(header, is_odd, strict=True) if flag]
    if odd or lacking or len(set(found)) < len(found):
        raise ValueError(
            f"Some score columns are named after labels, but {(odd or header)[:10]} cannot be "
            f"matched to the labels of y, {labels[:20]}. Give each class one column, named after "
            "it, and drop any other column."
        )
    return np.array(found, dtype=seen.dtype if is_number else object)


def _spelling(name: Any, is_number: bool) -> Any:
    """Return one form for the ways in which a CSV file or a frame may spell a label."""
    text = str(name)
    try:
        return float(_BOOLEANS.get(text.strip().casefold(), text)) if is_number else text
    except ValueError:
        return text
