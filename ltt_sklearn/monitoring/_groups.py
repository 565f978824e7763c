"""Live rows that come in groups: the order of the groups, and the check that they are new."""

from collections import deque
from typing import Any

import numpy as np

from ltt_sklearn._model._group_labels import show_group
from ltt_sklearn._utils._messages import listed
from ltt_sklearn._utils._saving import Saved
from ltt_sklearn._utils._typing import Array

REMEMBERED = 10_000


def reading_order(codes: Array, n_seen: int) -> tuple[Array, Array]:
    """Return each group's turn, and the number of rows seen once it is read.

    A group is read at the first row after which no group is left unfinished. Groups that share that
    row are shuffled: in the order of their first or last rows, the large ones would come together.
    """
    positions, last = np.arange(len(codes)), np.zeros(codes.max() + 1, np.int64)
    np.maximum.at(last, codes, positions)
    breaks = np.flatnonzero(np.maximum.accumulate(last[codes]) == positions)
    ends = breaks[np.searchsorted(breaks, last)]
    turns = np.empty_like(last)
    turns[np.lexsort((_scramble(last + n_seen), ends))] = np.arange(len(last))
    return turns, ends + n_seen + 1


def _scramble(numbers: Array) -> Array:
    """Hash integers as SplitMix64 does, so that a shuffle does not depend on the batches."""
    bits = (numbers.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return bits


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
                "counted twice raises false alarms. Hold a group's rows back until it is complete, "
                "and pass them in one update."
            )

    def add(self, labels: list[Any]) -> None:
        """Remember new groups, and forget the oldest."""
        self._queue.extend(labels[-REMEMBERED:])
        self._labels.update(labels[-REMEMBERED:])
        while len(self._queue) > REMEMBERED:
            self._labels.discard(self._queue.popleft())
