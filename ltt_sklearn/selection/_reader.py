"""From X to what the rule sees: one pass of the model, then local FDR, costs and features."""

from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np
from scipy import sparse

from ltt_sklearn._inputs._wrapper import collect_metadata
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._containers import (
    as_array,
    check_columns,
    check_rows,
    column_names,
    take_rows,
    unmask,
)
from ltt_sklearn.risks import RiskFunction
from ltt_sklearn.risks._base import needs_of
from ltt_sklearn.selection import _features
from ltt_sklearn.selection._costs import selection_costs
from ltt_sklearn.selection._lfdr import LocalFDR
from ltt_sklearn.selection._scores import finite_scores, read_scores
from ltt_sklearn.selection._similarity import Similarity
from ltt_sklearn.selection._state import Arrivals
from ltt_sklearn.selection._target import Target, target_score

# How many rows are read again alone, for each of position, costs and features.
_TRIES_AT_FIT, _TRIES_IN_A_STREAM = 5, 2
# The relative change that rounding may explain; features may come from a half-precision network.
_ROUNDING = {"costs": 1e-4, "similarity features": 1e-3}


class Reader(TypedDict):
    """All that calibration learned about single rows, as plain data beside the user's objects."""

    model: Any
    target: Target
    monotone: bool
    table: tuple[Array, Array]
    risk: RiskFunction
    space: _features.Space | None
    # The model's last step, where the space's source is the rest of it: one pass serves both.
    last_step: Any
    is_table: bool  # Whether X had two dimensions.
    score_columns: list[Any]  # The columns of X, if it had names.
    text_columns: list[Any]  # Of a pandas DataFrame; a lone row forgets their dtypes.


@dataclass(frozen=True)
class Batch:
    """Rows that have been read."""

    arrivals: Arrivals
    false_cost: Array
    true_cost: Array
    outputs: Array

    def realized_cost(self, is_target: Array) -> Array:
        """Return what selecting each row really costs."""
        return np.where(is_target, self.true_cost, self.false_cost)


def fit_reader(
    model: Any,
    target: Target,
    risk: RiskFunction,
    lfdr: LocalFDR,
    similarity: Similarity | None,
    X: Any,
    outputs: Array,
    is_target: Array,
    rows: Array | None,
) -> Reader:
    """Learn the local FDR and the feature space from ``rows`` alone; None means all."""
    own: Any = slice(None) if rows is None else rows
    scores = target_score(target, outputs[own], lfdr.monotone)
    dtypes = X.dtypes.items() if hasattr(X, "iloc") and X.ndim == 2 else ()
    reader = Reader(
        model=model,
        target=target,
        monotone=lfdr.monotone,
        table=lfdr._fit_table(scores, is_target[own], target),
        risk=risk,
        space=None,
        last_step=None,
        is_table=len(getattr(X, "shape", ())) == 2,
        score_columns=column_names(X),
        text_columns=[name for name, dtype in dtypes if dtype.kind == "O"],
    )
    if similarity is not None:
        seen, steps = X if rows is None else take_rows(X, rows), _features.split_pipeline(model)
        if similarity.features is None and steps is not None and not _features.is_numeric(seen):
            source, last_step = steps
            reader["last_step"] = last_step if _features.is_plain_pipeline(model) else None
        elif similarity.features is None and (column := target.get("column")) is not None:
            source = _features.other_columns(X, column)
        else:
            source = _features.fit_source(similarity.features, seen, is_target[own])
        raw = _features.apply_source(source, X)
        standardize = bool(similarity.standardize)
        reader["space"] = _features.fit_space(source, raw, own, standardize, steps is not None)
    return reader


def as_batch(reader: Reader, X: Any) -> Any:
    """Turn a lone row (a score, a vector or a DataFrame's row) into a batch of one."""
    target = reader["target"]
    if target["method"] == "precomputed" and not target["shape"] and "column" not in target:
        return [X] if np.isscalar(X) else X
    if not reader["is_table"] and "column" not in target:
        return [X] if isinstance(X, str) else X
    if sparse.issparse(X) or column_names(X) or np.ndim(X) != 1 or not len(X):
        return X
    if not hasattr(X, "iloc"):
        return as_array(X)[None]
    gaps = X.index[X.isna()].intersection(reader["text_columns"])
    return X.to_frame().T.infer_objects().astype(dict.fromkeys(gaps, object))


def read_outputs(reader: Reader, X: Any) -> Array:
    """Run the model."""
    return read_scores(reader["model"], reader["target"], reader["score_columns"], X)


def local_fdr(reader: Reader, outputs: Array) -> Array:
    """Look up the local FDR of each row."""
    return np.interp(target_score(reader["target"], outputs, reader["monotone"]), *reader["table"])


def read(reader: Reader, X: Any, params: dict[str, Any]) -> Batch:
    """Read new rows, with the metadata in ``params``."""
    batch, space = _read(reader, X, params, None), reader["space"]
    # The calibration rows may not have shown that a user's function reads its whole batch.
    has_function = "X" in needs_of(reader["risk"]) or (space and callable(space["source"]))
    if has_function and len(batch.arrivals) > 1:
        _check_row_by_row(reader, X, params, batch, _TRIES_IN_A_STREAM)
    return batch


def read_calibration(reader: Reader, X: Any, params: dict[str, Any], outputs: Array) -> Batch:
    """Read the calibration rows, whose ``outputs`` are known."""
    batch = _read(reader, X, params, outputs)
    _check_row_by_row(reader, X, params, batch, _TRIES_AT_FIT)
    return batch


def _read(reader: Reader, X: Any, params: dict[str, Any], outputs: Array | None) -> Batch:
    risk, space, features = reader["risk"], reader["space"], None
    if unused := sorted(set(params) - set(needs_of(risk))):
        raise TypeError(f"Got {', '.join(unused)}, which is not a cost of {risk!r}.")
    X, n_rows = unmask(X), check_rows(X, **params)
    check_columns(reader["score_columns"], X)
    if outputs is None and reader["last_step"] is None:
        outputs = read_outputs(reader, X)
    raw = None if space is None else _features.apply_source(space["source"], X)
    if outputs is None:
        outputs = finite_scores(reader["last_step"], reader["target"]["method"], raw)
    if space is not None:
        features = _features.embed(space, raw, n_rows)
    costs = selection_costs(risk, collect_metadata(X, needs_of(risk), params), n_rows)
    return Batch(Arrivals.build(local_fdr(reader, outputs), *costs, features), *costs, outputs)


def _check_row_by_row(
    reader: Reader, X: Any, params: dict[str, Any], batch: Batch, n_tries: int
) -> None:
    """Refuse costs or features that differ when a row is read alone, as a stream may read it."""
    among_all = _row_values(batch)
    rows = _varied_rows(among_all, n_tries)
    fix = "They must depend on that row alone: fix any scale, rank or quantile in advance."
    try:
        alone = [_row_values(_read_alone(reader, X, params, row)) for row in rows]
    except Exception as error:
        raise ValueError(
            "The costs or similarity features can be computed for a batch, but not for one of "
            f"its rows ({error}). {fix}"
        ) from error
    for name, values in among_all.items():
        own = np.concatenate([each[name][:1] for each in alone])
        slack = _ROUNDING[name]
        if not np.allclose(own, values[rows], slack, slack * np.abs(values).max(initial=0)):
            raise ValueError(
                f"A row's {name} changed with the other rows in its batch, or are random. {fix}"
            )


def _row_values(batch: Batch) -> dict[str, Array]:
    costs = np.column_stack([batch.false_cost, batch.true_cost])
    return {"costs": costs, "similarity features": batch.arrivals.features}


def _varied_rows(tables: dict[str, Array], n_tries: int) -> list[int]:
    """Spread rows over the batch and over each table's distinct values, whatever order or ties."""
    choices = [np.arange(len(tables["costs"]))]
    for table in tables.values():
        mix = table @ np.sqrt(np.arange(2, table.shape[1] + 2))  # Unequal rows rarely tie in it.
        choices.append(np.unique(mix, return_index=True)[1])
    picks = [rows[np.linspace(0, len(rows) - 1, n_tries).astype(int)] for rows in choices]
    return np.unique(picks).tolist()


def _read_alone(reader: Reader, X: Any, params: dict[str, Any], row: int) -> Batch:
    """Read the costs and features of one row, without running the model."""

    def read_copies(count: int) -> Batch:
        rows = np.full(count, row)
        some = {name: np.asarray(each)[rows] for name, each in params.items() if each is not None}
        with np.errstate(all="ignore"):
            outputs = np.zeros((count, *reader["target"]["shape"]))
            return _read(reader, take_rows(X, rows), some, outputs)

    try:
        return read_copies(1)
    except (ValueError, TypeError, IndexError):  # A function that squeezes its result needs two.
        return read_copies(2)
