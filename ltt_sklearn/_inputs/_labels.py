"""Users' class labels and group labels: cleaning, encoding, and matching them to columns."""

import datetime
import itertools
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy import sparse

from ltt_sklearn._inputs._lists import label_lists
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._containers import (
    UnequalRowsError,
    as_array,
    column_names,
    missing,
    with_nan,
)

NO_LABELS = "Calibration requires y to be passed, but the target y is None."


def as_target(y: Any) -> Any:
    """Return ``y`` as a 1-D array, a 2-D array or CSR matrix with several columns, or Lists."""
    if y is None:
        raise ValueError(NO_LABELS)
    if sparse.issparse(y):
        if y.ndim == 2 and y.shape[1] > 1:
            return y.tocsr()
        y = y.toarray()
    try:
        array = as_array(y)
    except UnequalRowsError:
        return label_lists(y)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if not array.ndim:
        raise ValueError(f"y must hold one entry for each row, got {y!r}.")
    types = set(map(type, array.flat)) if array.dtype == object else set()
    if types & {set, frozenset, dict}:
        raise ValueError(
            "y holds sets or dicts. Give each row a 0 or 1 for each of its scores, as in "
            "[item in relevant for item in items], or use MultiLabelBinarizer."
        )
    if array.ndim > 2 or array.shape[1:] == (0,) or types & {list, np.ndarray}:
        return label_lists(array)
    return check_labels(array, "y") if array.ndim == 1 else with_nan(array)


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
        return _find_in_header(header, seen)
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


def _find_in_header(header: list[Any], seen: Array) -> Array | None:
    """Match names such as "proba_cat" to the labels, if each holds a label of its own."""
    positions = []
    for name in header:
        text = str(name).casefold()
        if seen.dtype.kind in "biuf":
            numbers = [float(each) for each in re.findall(r"-?\d+", text)[-1:]]
            found = [k for k, label in enumerate(seen) if label in numbers]
        else:
            found = [k for k, label in enumerate(seen) if str(label).casefold() in text]
        positions.append(max(found, key=lambda k: len(str(seen[k])), default=-1))
    return seen[positions] if sorted(positions) == list(range(len(seen))) else None


def order_by_class(values: Array, header: list[Any], classes: Array) -> Array:
    """Put columns that are named after the classes in the classes' order."""
    # A frame's default names, 0 to K - 1, are positions and not labels.
    if len(header) != len(classes) or header == list(range(len(header))):
        return values
    if all(str(name) == f"column_{k}" for k, name in enumerate(header)):  # Those of polars.
        return values
    named = _match_header(header, classes)
    if named is None:
        return values
    return values[:, [named.tolist().index(label) for label in classes.tolist()]]


def _spelling(name: Any, is_number: bool) -> Any:
    """Return one form for the ways in which a CSV file or a frame may spell a label."""
    text = str(name)
    try:
        return float(_BOOLEANS.get(text.strip().casefold(), text)) if is_number else text
    except ValueError:
        return text


def encode_groups(values: Any, name: str) -> tuple[Array, list[Any]]:
    """Return each row's group as a position among the sorted groups, and those groups.

    Tuples, and the rows of a table with several columns, name crossed groups.
    """
    array = _as_group_array(values, name)
    if array.dtype.kind != "O":
        _check_known(missing(array), name)
        distinct, codes = unique_codes(array)
        return codes, _plain(distinct)
    position: dict[Any, int] = {}
    codes = np.array([position.setdefault(label, len(position)) for label in array.tolist()])
    labels = list(position)
    _check_known(np.array([_has_gap(label) for label in labels])[codes], name)
    try:
        order = sorted(range(len(labels)), key=labels.__getitem__)
    except TypeError:
        kinds = sorted({type(label).__name__ for label in labels})
        raise ValueError(
            f"{name} mixes types, such as strings and numbers ({', '.join(kinds)}). Convert all "
            "the groups to one type."
        ) from None
    return np.argsort(order)[codes], [plain_label(labels[index]) for index in order]


def distinct_groups(values: Any, name: str) -> set[Any]:
    """Return the groups as ``encode_groups`` names them, missing ones included."""
    array = _as_group_array(values, name)
    if array.dtype.kind == "O":
        return {plain_label(label) for label in set(array.tolist())}
    return set(_plain(np.unique(array)))


def check_group_types(known: Iterable[Any], given: Iterable[Any], name: str) -> None:
    """Refuse groups that were numbers before and are text now, or the reverse."""
    for old, new in itertools.islice(zip(known, given, strict=False), 1):
        if _is_text(old) != _is_text(new) and not _has_gap(new):
            raise ValueError(
                f"{name} holds values such as {new!r}, and held values such as {old!r} before. "
                "Numbers never match text: convert them to the same type."
            )


def _is_text(label: Any) -> Any:
    return tuple(map(_is_text, label)) if isinstance(label, tuple) else isinstance(label, str)


def show_group(label: Any) -> str:
    """Write a group's label for people to read."""
    return str(label) if isinstance(label, datetime.date) else repr(label)


def _as_group_array(values: Any, name: str) -> Array:
    array = as_array(values)
    if array.ndim not in (1, 2):
        raise ValueError(f"{name} must give one group a row, got shape {array.shape}.")
    if array.ndim == 1 or array.shape[1] == 1:
        return array.reshape(len(array))
    return np.fromiter(zip(*map(_plain, array.T), strict=True), object, len(array))


def unique_codes(array: Array) -> tuple[Array, Array]:
    """Do what ``np.unique`` does with ``return_inverse``, without a sort for dense integers."""
    if (
        array.dtype.kind != "i"
        or not len(array)
        or int(array.max()) - int(array.min()) > 4 * len(array)
    ):
        return np.unique(array, return_inverse=True)
    offsets = array.astype(np.intp) - array.min()
    is_present = np.bincount(offsets) > 0
    return np.flatnonzero(is_present) + array.min(), (np.cumsum(is_present) - 1)[offsets]


def _has_gap(label: Any) -> bool:
    parts = label if isinstance(label, tuple) else (label,)
    return bool(missing(np.fromiter(parts, object, len(parts))).any())


def _check_known(is_missing: Array, name: str) -> None:
    if is_missing.any():
        raise ValueError(
            f"{name} is missing (NaN or None) in {is_missing.sum()} of {len(is_missing)} rows. "
            "Give every row its group."
        )


def _plain(array: Array) -> list[Any]:
    if array.dtype.kind not in "Mm":
        return array.tolist()
    return [plain_label(each) for each in array.astype(f"{array.dtype.kind}8[us]").tolist()]


def plain_label(label: Any) -> Any:
    if isinstance(label, tuple):
        return tuple(map(plain_label, label))
    if isinstance(label, np.generic):
        return _plain(np.array([label]))[0]
    if isinstance(label, str):
        return str.__str__(label)  # The value of an Enum member.
    if isinstance(label, datetime.datetime) and getattr(label, "nanosecond", None) == 0:
        label = label.to_pydatetime()  # type: ignore[attr-defined]  # From a pandas Timestamp.
    is_naive = isinstance(label, datetime.datetime) and label == label and label.tzinfo is None
    return label.date() if is_naive and label.time() == datetime.time() else label
