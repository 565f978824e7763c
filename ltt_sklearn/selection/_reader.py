"""From X to what the rule sees: one pass of the model, then local FDR, costs and features."""

from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np
from scipy import sparse

from ltt_sklearn._model import collect_metadata
from ltt_sklearn._outputs import model_outputs
from ltt_sklearn._typing import Array
from ltt_sklearn._validation import check_rows, column_names, take_rows
from ltt_sklearn.risks import RiskFunction
from ltt_sklearn.selection import _features
from ltt_sklearn.selection._costs import selection_costs
from ltt_sklearn.selection._lfdr import LocalFDR
from ltt_sklearn.selection._rule import Arrivals
from ltt_sklearn.selection._similarity import Similarity
from ltt_sklearn.selection._target import Target, target_score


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
    score_columns: list[Any]  # The header of precomputed scores.
    text_columns: list[Any]  # Of a pandas DataFrame; a lone row forgets their dtypes.


@dataclass(frozen=True)
class Batch:
    """Rows that have been read."""

    arrivals: Arrivals
    false_cost: Array
    true_cost: Array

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
        table=lfdr._checked(scores, is_target[own]),
        risk=risk,
        space=None,
        last_step=None,
        is_table=len(getattr(X, "shape", ())) == 2,
        score_columns=column_names(X) if target["method"] == "precomputed" else [],
        text_columns=[name for name, dtype in dtypes if dtype.kind == "O"],
    )
    if similarity is not None:
        seen, steps = X if rows is None else take_rows(X, rows), _features.split_pipeline(model)
        if similarity.features is None and steps is not None and not _features.is_numeric(seen):
            source, last_step = steps
            reader["last_step"] = last_step if _features.is_plain_pipeline(model) else None
        else:
            source = _features.fit_source(similarity.features, seen, is_target[own])
        raw = _features.apply_source(source, X)
        standardize = bool(similarity.standardize)
        reader["space"] = _features.fit_space(source, raw, own, standardize, steps is not None)
    return reader


def as_batch(reader: Reader, X: Any) -> Any:
    """Turn a lone row (a score, a vector or a DataFrame's row) into a batch of one."""
    if reader["target"]["method"] == "precomputed" and not reader["target"]["shape"]:
        return [X] if np.isscalar(X) else X
    if not reader["is_table"]:
        return [X] if isinstance(X, str) else X
    if sparse.issparse(X) or np.ndim(X) != 1 or not len(X):
        return X
    if not hasattr(X, "iloc"):
        return np.asarray(X)[None]
    gaps = X.index[X.isna()].intersection(reader["text_columns"])
    return X.to_frame().T.infer_objects().astype(dict.fromkeys(gaps, object))


def read_outputs(reader: Reader, X: Any) -> Array:
    """Run the model."""
    expected, given = reader["score_columns"], column_names(X)
    if len(expected) > 1 and given and given != expected:
        raise ValueError(f"The scores have columns {given}, but were calibrated as {expected}.")
    return model_outputs(reader["model"], reader["target"]["method"], X)


def local_fdr(reader: Reader, outputs: Array) -> Array:
    """Look up the local FDR of each row."""
    return np.interp(target_score(reader["target"], outputs, reader["monotone"]), *reader["table"])


def read(reader: Reader, X: Any, params: dict[str, Any], outputs: Array | None = None) -> Batch:
    """Read rows, with the metadata in ``params``; the model runs unless ``outputs`` are given."""
    risk, space, features = reader["risk"], reader["space"], None
    if unused := sorted(set(params) - set(risk._needs())):
        raise TypeError(f"Got {', '.join(unused)}, which is not a cost of {risk!r}.")
    n_rows = check_rows(X, **params)
    if outputs is None and reader["last_step"] is None:
        outputs = read_outputs(reader, X)
    raw = None if space is None else _features.apply_source(space["source"], X)
    if outputs is None:
        outputs = model_outputs(reader["last_step"], reader["target"]["method"], raw)
    if space is not None:
        features = _features.embed(space, raw, n_rows)
    costs = selection_costs(risk, collect_metadata(X, risk._needs(), params), n_rows)
    return Batch(Arrivals.build(local_fdr(reader, outputs), *costs, features), *costs)


def read_calibration(reader: Reader, X: Any, params: dict[str, Any], outputs: Array) -> Batch:
    """Read the calibration rows, refusing costs or features that depend on the batch."""
    batch, head = read(reader, X, params, outputs), slice(0, 5)
    some = {name: values[head] for name, values in params.items()}
    alone, among_all = read(reader, take_rows(X, head), some, outputs[head]), batch.arrivals[head]
    for name, pair in [
        ("costs", (alone.false_cost, batch.false_cost[head])),
        ("costs", (alone.true_cost, batch.true_cost[head])),
        ("similarity features", (alone.arrivals.features, among_all.features)),
    ]:
        if not np.allclose(*pair, rtol=1e-3, atol=1e-3 * np.abs(pair[1]).max(initial=0)):
            raise ValueError(
                f"A row's {name} changed with the other rows in its batch, or are random. They "
                "must depend on that row alone: fix any scale or quantile in advance."
            )
    return batch
