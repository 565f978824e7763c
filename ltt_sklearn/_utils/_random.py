"""Random streams by name, from a seed that changes with the sample."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from ltt_sklearn._utils._messages import warn_user
from ltt_sklearn._utils._typing import Array
from ltt_sklearn.exceptions import SortedRowsWarning

# Saved objects depend on a stream's position: add new ones at the end. True marks the streams
# that a guarantee relies on.
_STREAMS = {
    "untested rows": True,
    "row order": True,
    "similarity sample": False,
    "replays": False,
    "ties": False,
    "unlabeled rows": False,
    "probes": True,
    "training rows": True,
    "folds": False,
    "batch order": True,
}


@dataclass
class Seed:
    """The source of every random choice in one fit."""

    value: int = 0
    on_sorted_rows: bool = False  # It is fixed, the rows are sorted by class, and none was told.

    def stream(self, name: str) -> np.random.Generator:
        """Return a fresh generator; one name always gives the same numbers."""
        if self.on_sorted_rows and _STREAMS[name]:
            self.on_sorted_rows = False
            warn_user(
                "The rows are sorted by class and random_state is fixed, so the shuffle is much "
                "the same for every sample, and a false certificate can be likelier than delta. "
                "Shuffle the rows before fit, with no fixed seed, or pass random_state=None.",
                SortedRowsWarning,
            )
        return np.random.default_rng([self.value, list(_STREAMS).index(name)])

    def integer(self, name: str) -> int:
        """Return a ``random_state`` for one of scikit-learn's splitters."""
        return int(self.stream(name).integers(2**31 - 1))


def make_seed(random_state: Any, y: Any) -> Seed:
    """Mix ``random_state`` with the labels.

    A constant seed is one fixed permutation, which on sorted rows puts the same ranks in each part
    of every sample.
    """
    drawn = int(check_random_state(random_state).randint(2**31 - 1))
    return Seed(drawn ^ label_digest(y), random_state is not None and _is_sorted_by_class(y))


def label_digest(y: Any) -> int:
    """Return 63 bits that are the same for every container, dtype and spelling of the labels."""
    if y.ndim > 1:
        totals = [np.asarray((y == 1).sum(axis=axis)).ravel() for axis in (0, 1)]
        content = np.concatenate(totals).astype("<i8")
    else:
        content = _encoded(y)
    digest = hashlib.sha256(content.data)
    digest.update(str(y.shape).encode())
    return int.from_bytes(digest.digest()[:8], "little") >> 1


def _encoded(y: Array) -> Array:
    """Code the classes in order of appearance; a numeric target keeps its values."""
    is_first = y == y[0]
    if (is_first | (y == y[is_first.argmin()])).all():
        return np.packbits(is_first)
    if y.dtype.kind == "O":
        codes: dict[Any, int] = {}
        return np.array([codes.setdefault(label, len(codes)) for label in y.tolist()], "<i8")
    if y.dtype.kind != "f" or not (y % 1).any():
        _, first, inverse = np.unique(y, return_index=True, return_inverse=True)
        if y.dtype.kind not in "iuf" or 2 * len(first) <= len(y):
            return first.argsort().argsort()[inverse].astype("<i8")
    return y.clip(-3e38, 3e38).astype("<f4")


def _is_sorted_by_class(y: Any) -> bool:
    """Tell whether each of a few labels fills one stretch of the rows."""
    if y.ndim > 1:
        return False
    changes = y[1:] != y[:-1]
    n_runs = np.count_nonzero(changes) + 1
    if not 1 < n_runs <= min(len(y) // 5, 1000):
        return False
    return len({*y[:1].tolist(), *y[1:][changes].tolist()}) == n_runs
