"""Random streams by name, from a seed that changes with the sample."""

import hashlib
import numbers
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from ltt_sklearn._utils import Array
from ltt_sklearn._utils._validation import warn_user
from ltt_sklearn.exceptions import SortedRowsWarning

_MAX_INT = 2**31 - 1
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
    "fits": False,
}


@dataclass
class Seed:
    """The source of every random choice in one fit."""

    digest: int = 0  # Of the sample, or else the whole value.
    random_state: int | None = None  # The integer that repeats the fit.
    should_warn: bool = False  # True if the seed is fixed, y is sorted, and we have not warned yet.
    is_fixed: bool = False
    reads_scores: bool = True  # False for work that began in format 2.
    adds_draw: bool = False  # Whether the value also holds the first draw from `random_state`.
    used: set[str] = field(default_factory=set)  # Shared with the seeds that are made from it.

    @cached_property
    def value(self) -> int:
        """The number that seeds the streams. Most fits never need it, and the draw is slow."""
        return self.digest ^ (_first_draw(self.random_state) if self.adds_draw else 0)

    def stream(self, name: str) -> np.random.Generator:
        """Return a fresh generator; one name always gives the same numbers."""
        self.used.add(name)
        if self.should_warn and _STREAMS[name]:
            self.should_warn = False
            warn_user(
                "The rows are sorted by class and random_state is fixed, so the shuffle is much "
                "the same for every sample, and a false certificate can be likelier than delta. "
                "Leave random_state=None.",
                SortedRowsWarning,
            )
        return np.random.default_rng([self.value, list(_STREAMS).index(name)])

    def for_labels(self, y: Any) -> "Seed":
        """Return the seed that the same ``random_state`` gives to a sample with these labels.

        A constant seed is one fixed permutation, which on sorted rows puts the same ranks in each
        part of every sample.
        """
        digest = 0 if y is None else label_digest(y)
        should_warn = y is not None and self.is_fixed and _is_sorted_by_class(y)
        return replace(self, digest=digest, adds_draw=True, should_warn=should_warn)

    def with_scores(self, scores: Array) -> "Seed":
        """Mix in a few scores, rounded so that a model's last digits seldom matter."""
        if not self.reads_scores:
            return self
        with np.errstate(over="ignore", under="ignore"):
            rounded = scores.astype(np.float32).astype("<f2") + np.float16(0)  # -0 becomes 0.
        digest = int.from_bytes(hashlib.sha256(rounded.data).digest()[:8], "little") >> 1
        should_warn = self.should_warn and 2 * len(np.unique(rounded)) < len(rounded)
        return replace(self, digest=self.digest ^ digest, should_warn=should_warn)

    def describe(self) -> dict[str, Any]:
        """Return the entry for a certificate's ``method``, if anything was random."""
        return {"random_state": self.random_state} if self.used else {}

    def integer(self, name: str) -> int:
        """Return a ``random_state`` for one of scikit-learn's splitters."""
        return int(self.stream(name).integers(_MAX_INT))


def draw_integer(random_state: Any) -> int:
    """Return an integer ``random_state`` as it is, and draw one from any other."""
    if isinstance(random_state, numbers.Integral):
        return int(random_state)
    return _first_draw(random_state)


def _first_draw(random_state: Any) -> int:
    return int(check_random_state(random_state).randint(_MAX_INT))


def make_seed(random_state: Any, y: Any) -> Seed:
    """Return the seed of a fit on these labels."""
    if not 0 <= (integer := draw_integer(random_state)) < 2**32:
        raise ValueError(f"random_state must be from 0 to 2**32 - 1, got {integer}.")
    return Seed(0, integer, is_fixed=random_state is not None).for_labels(y)


def evenly_spaced(n_rows: int) -> Array:
    """Return the rows whose scores go into a seed."""
    return np.linspace(0, n_rows - 1, min(n_rows, 32)).astype(np.intp)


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
    """Tell whether each of one or a few labels fills one stretch of the rows."""
    if y.ndim > 1:
        return False
    changes = y[1:] != y[:-1]
    n_runs = np.count_nonzero(changes) + 1
    if n_runs > min(len(y) // 5, 1000):
        return False
    return len({*y[:1].tolist(), *y[1:][changes].tolist()}) == n_runs
