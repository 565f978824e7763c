"""Live rows that come in groups: the order of the groups, and the check that they are new."""

import hashlib
from collections import deque
from typing import Any

import numpy as np

from ltt_sklearn._model._group_labels import show_group
from ltt_sklearn._utils._messages import listed
from ltt_sklearn._utils._repeats import scramble
from ltt_sklearn._utils._saving import Saved
from ltt_sklearn._utils._typing import Array

REMEMBERED = 10_000


def reading_order(codes: Array, labels: list[Any] | None, n_seen: int) -> tuple[Array, Array]:
    """Return each group's turn, and the number of rows seen once it is read.

    A group is read at the first row after which no group is left unfinished. Groups that share that
    row are shuffled: in the order of their first or last rows, the large ones would come together.
    """
    positions, last = np.arange(len(codes)), np.zeros(codes.max() + 1, np.int64)
    np.maximum.at(last, codes, positions)
    breaks = np.flatnonzero(np.maximum.accumulate(last[codes]) == positions)
    ends = breaks[np.searchsorted(breaks, last)]
    if labels is None:  # A monitor that was saved in format 2.
        keys = scramble(last + n_seen)
    else:
        keys = _shuffle_keys(labels, np.bincount(codes), ends)
    turns = np.empty_like(last)
    turns[np.lexsort((keys, ends))] = np.arange(len(last))
    return turns, ends + n_seen + 1


def _shuffle_keys(labels: list[Any], sizes: Array, ends: Array) -> Array:
    """Hash each group's label, salted with the labels and sizes of the groups read with it.

    Without the salt, ids that count up would get the same shuffle in every stream.
    """
    digests = [hashlib.blake2b(str(label).encode(), digest_size=8).digest() for label in labels]
    hashes = np.frombuffer(b"".join(digests), "<u8")
    salts = np.zeros(ends.max() + 1, np.uint64)
    np.add.at(salts, ends, scramble(hashes + sizes.astype(np.uint64)))
    return scramble(hashes + salts[ends])


class RecentGroups(Saved):
    """The labels of the latest groups."""

    def __init__(self) -> None:
        self._queue: deque[Any] = deque()
        self._labels: set[Any] = set()

    def check_new(self, labels: list[Any]) -> None:
        """Refuse groups that came before."""
        if repeated := [show_group(label) for label in labels if label in self._labels]:
            raise ValueError(
                f"These groups were in an earlier update: {listed(repeated, 5)}. A group that is "
                "counted twice raises false alarms. Pass groups in the order in which they "
                "started, each with all its rows in one update. If one is unfinished, the groups "
                "that started after it must wait too."
            )

    def add(self, labels: list[Any]) -> None:
        """Remember new groups, and forget the oldest."""
        self._queue.extend(labels[-REMEMBERED:])
        self._labels.update(labels[-REMEMBERED:])
        while len(self._queue) > REMEMBERED:
            self._labels.discard(self._queue.popleft())
