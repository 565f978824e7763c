"""Labelled rows with their metadata, cut into folds, and fits that keep quiet."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from ltt_sklearn._model._group_labels import encode_groups
from ltt_sklearn._model._wrapper import read_rows, requested
from ltt_sklearn._utils._containers import column_names, count_rows, is_dict, take_rows
from ltt_sklearn._utils._saving import Saved
from ltt_sklearn._utils._typing import Array
from ltt_sklearn.exceptions import (
    NotCertifiedWarning,
    SelectionStallWarning,
    SortedRowsWarning,
    WorseThanChanceWarning,
)

_OF_TRIALS = (NotCertifiedWarning, SelectionStallWarning, SortedRowsWarning, WorseThanChanceWarning)


@dataclass(frozen=True, eq=False)
class Table:
    """X, y and per-row metadata, which are sliced together whether routing is on or off."""

    X: Any
    y: Any
    params: dict[str, Any]
    groups: Any

    def __len__(self) -> int:
        return count_rows(self.y)

    def take(self, rows: Array) -> "Table":
        """Select rows by position."""
        return Table(
            take_rows(self.X, rows),
            take_rows(self.y, rows),
            {name: take_rows(values, rows) for name, values in self.params.items()},
            None if self.groups is None else take_rows(self.groups, rows),
        )

    def split(self, cv: Any) -> list[tuple[Array, Array]]:
        """Return a splitter's splits."""
        codes = None if self.groups is None else encode_groups(self.groups, "groups")[0]
        X = np.arange(len(self)) if is_dict(self.X) else self.X
        return list(cv.split(X, self.y, codes))

    def fit_params(self, estimator: Any) -> dict[str, Any]:
        """Return the metadata for ``fit``, with ``groups`` if this estimator reads them."""
        is_ours = isinstance(estimator, Saved)
        takes_groups = (
            self.groups is not None and is_ours and "groups" in requested(estimator, "fit")
        )
        return {**self.params, "groups": self.groups} if takes_groups else self.params

    def score_params(self, needs: Iterable[str]) -> dict[str, Any]:
        """Return the metadata named in ``needs``, without the prefix of a Pipeline's step."""
        given = {name.rpartition("__")[2]: values for name, values in self.params.items()}
        given.update(self.params, groups=self.groups)
        return {name: given[name] for name in needs if given.get(name) is not None}


def read_table(model: Any, X: Any, y: Any, params: dict[str, Any]) -> Table:
    """Check that all have as many rows; ``model`` tells whether X holds scores."""
    params = {name: values for name, values in params.items() if values is not None}
    X, target = read_rows(model, X, y, params)
    y = y if target.ndim == 2 and column_names(y) else target  # A frame keeps its names.
    groups = params.pop("groups", None)
    return Table(X, y, params, groups)


@contextmanager
def quiet() -> Iterator[None]:
    """Silence the warnings of trial fits, whose failures are results.

    Enter it in each task, for workers in other processes, and around all of them as well: threads
    share the filters, and would otherwise restore each other's.
    """
    with warnings.catch_warnings():
        for category in _OF_TRIALS:
            warnings.simplefilter("ignore", category)
        yield
