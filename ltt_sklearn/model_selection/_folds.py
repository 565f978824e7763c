"""Labelled rows with their metadata, cut into folds, and fits that keep quiet."""

import hashlib
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline

from ltt_sklearn._calibrator._base import Certifier
from ltt_sklearn._inputs._labels import as_target, encode_groups
from ltt_sklearn._inputs._reader import read_inputs
from ltt_sklearn._inputs._wrapper import is_per_row, requested
from ltt_sklearn._saving import Saved
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._containers import (
    UnequalRowsError,
    as_array,
    as_rows,
    column_names,
    count_rows,
    is_dict,
    take_rows,
)
from ltt_sklearn._utils._random import Seed, evenly_spaced, make_seed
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
    whole: dict[str, Any]  # Arguments that are not about these rows, such as an eval_set.

    def __len__(self) -> int:
        return count_rows(self.X if self.y is None else self.y)

    def seed(self, random_state: Any) -> Seed:
        """Return the seed of the splits. It changes with the sample, whose rows may be sorted."""
        if self.y is not None:
            return make_seed(random_state, as_target(self.y))
        rows = take_rows(self.X, evenly_spaced(len(self)))
        with suppress(UnequalRowsError):
            rows = as_array(rows).tolist()  # The same in every container.
        digest = hashlib.sha256(str(rows).encode(errors="replace")).hexdigest()
        return replace(make_seed(random_state, None), digest=int(digest[:15], 16))

    def take(self, rows: Array) -> "Table":
        """Select rows by position."""
        per_row = self.X, self.y, self.params, self.groups
        X, y, params, groups = (take_rows(each, rows) for each in per_row)
        return Table(X, y, params, groups, self.whole)

    def split(self, cv: Any) -> list[tuple[Array, Array]]:
        """Return a splitter's splits."""
        codes = None if self.groups is None else encode_groups(self.groups, "groups")[0]
        X = np.arange(len(self)) if is_dict(self.X) else self.X
        return list(cv.split(X, self.y, codes))

    def fit_params(self, estimator: Any) -> dict[str, Any]:
        """Return the metadata for ``fit``, with ``groups`` if this estimator reads them."""
        name = None if self.groups is None else _groups_argument(estimator)
        return self.params | self.whole | ({name: self.groups} if name else {})

    def score_params(self, needs: Iterable[str]) -> dict[str, Any]:
        """Return the metadata named in ``needs``, without the prefix of a Pipeline's step."""
        given = {
            name.rpartition("__")[2]: values
            for name, values in self.params.items()
            if "estimator__" not in name
        }
        given.update(self.params, groups=self.groups)
        return {name: given[name] for name in needs if given.get(name) is not None}


def _groups_argument(estimator: Any) -> str | None:
    """Return the name under which ``fit`` hands groups to the estimator that certifies."""
    if "groups" not in requested(unwrap(estimator)[0], "fit"):
        return None
    if isinstance(estimator, Saved) or get_config()["enable_metadata_routing"]:
        return "groups"
    if isinstance(estimator, Pipeline):
        return f"{estimator.steps[-1][0]}__{_groups_argument(estimator[-1])}"
    raise ValueError(
        f"{type(estimator).__name__} would keep the groups from the calibrator inside it. Use "
        "LTTCalibratorCV, or sklearn.set_config(enable_metadata_routing=True)."
    )


def read_table(certifier: Any, X: Any, y: Any, params: dict[str, Any]) -> Table:
    """Check that X, y and the per-row arguments for this estimator have as many rows."""
    params = {name: values for name, values in params.items() if values is not None}
    X, y = as_rows(X), as_rows(y)
    own, n_rows = requested(certifier, "fit"), count_rows(X if y is None else y)
    whole = {
        name: params.pop(name)
        for name, value in list(params.items())
        if name.endswith("X_unlabeled") or not (name in own or is_per_row(value, n_rows))
    }
    inputs = read_inputs(certifier.estimator, X, y, params)
    X, target, params = inputs.X, inputs.y, inputs.params
    y = y if column_names(y) and target.ndim == 2 else target  # A frame keeps its names.
    groups = params.pop("groups", None)
    return Table(X, y, params, groups, whole)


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


def find_inner(estimator: Any, is_fitted: bool) -> tuple[Any, list[Pipeline]]:
    """Return the estimator inside searches and Pipelines, and the steps that X passes before it."""
    inner, steps = estimator, []
    while isinstance(inner, BaseEstimator) and not isinstance(inner, Certifier):
        if isinstance(inner, Pipeline):
            steps += [inner[:-1]] if len(inner) > 1 else []
            inner = inner[-1]
        elif not (hasattr(inner, "calibrator") or hasattr(inner, "refit")):
            break
        elif hasattr(inner, "best_estimator_"):
            inner = inner.best_estimator_
        elif is_fitted:
            raise NotFittedError(f"This {type(inner).__name__} has not fitted a best_estimator_.")
        else:
            inner = inner.calibrator if hasattr(inner, "calibrator") else inner.estimator
    return inner, steps


def unwrap(estimator: Any, X: Any = None, is_fitted: bool = False) -> tuple[Any, Any]:
    """Return the calibrator or selector inside searches and Pipelines, and X as it arrives."""
    inner, steps = find_inner(estimator, is_fitted or X is not None)
    if not isinstance(inner, Certifier):
        raise TypeError(
            "estimator must be an LTTCalibrator or an IICOSSelector, or a search or Pipeline "
            f"that ends in one; got {type(inner).__name__}."
        )
    for step in () if X is None else steps:
        X = step.transform(X)
    return inner, X
