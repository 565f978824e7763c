"""From X and y to what the rule needs: target, scores, local FDR, costs and features."""

import numbers
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, TypedDict

import numpy as np
from scipy import sparse
from scipy.special import logsumexp
from sklearn.base import BaseEstimator
from sklearn.utils.multiclass import type_of_target

from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._core._outcome import Decision, Outcome, Rows
from ltt_sklearn._inputs._labels import (
    distinct_labels,
    encode_labels,
    infer_classes,
    order_by_class,
)
from ltt_sklearn._inputs._outputs import is_regression_model, model_classes, model_scores
from ltt_sklearn._inputs._reader import read_inputs
from ltt_sklearn._inputs._task import Task, classification_task
from ltt_sklearn._saving import Saved
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._containers import (
    as_array,
    check_columns,
    column_names,
    take_column,
    take_rows,
    unmask,
)
from ltt_sklearn._utils._validation import (
    as_floats,
    check_number,
    check_row_by_row,
    declared,
    is_built_in,
)
from ltt_sklearn.risks import RiskFunction
from ltt_sklearn.risks._base import needs_of
from ltt_sklearn.risks._constraints import as_risks, column_prefixes, state_risk
from ltt_sklearn.selection._lfdr import LocalFDR, interval_margin
from ltt_sklearn.selection._rule import Candidates
from ltt_sklearn.selection._similarity import (
    FeatureSpace,
    Similarity,
    apply_source,
    fit_features,
    transform_features,
)


class Interval(Saved, BaseEstimator):
    """The values of a numeric label that are wanted, both ends included.

    Parameters
    ----------
    low : float, default=None
        The least value wanted; None for no limit.
    high : float, default=None
        The greatest value wanted; None for no limit.

    See Also
    --------
    ltt_sklearn.IICOSSelector : Takes it as ``target``.
    ConformalSelector : Takes it as ``target``.

    Examples
    --------
    >>> from ltt_sklearn.selection import Interval
    >>> high_earners, mid_range = Interval(low=1000), Interval(low=400, high=600)
    """

    def __init__(self, low: float | None = None, high: float | None = None) -> None:
        self.low = low
        self.high = high

    def _ends(self) -> tuple[float, float]:
        low = -np.inf if self.low in (None, -np.inf) else check_number(self.low, "low")
        high = np.inf if self.high in (None, np.inf) else check_number(self.high, "high")
        if not low <= high or (np.isinf(low) and np.isinf(high)):
            raise ValueError(f"An Interval needs low, high or both, with low <= high; got {self}.")
        return low, high


class _OptionalColumn(TypedDict, total=False):
    column: str | int  # Of X, where precomputed scores have other columns beside them.


class Target(_OptionalColumn):
    """The target region and how to read the model's outputs, as plain data."""

    method: str
    shape: tuple[int, ...]  # Of one row's outputs.
    classes: Array | None  # None for a numeric label.
    wanted: list[int]  # Positions in `classes`.
    ends: tuple[float, float]


def _resolve_target(
    setting: Any, model: Any, method: str, outputs: Array, y: Any, columns: list[Any]
) -> Target:
    """Match the ``target`` setting to the model and the calibration labels."""
    if y.ndim != 1:
        raise ValueError(
            f"y must have one column, got shape {y.shape}. To select on several outputs, pass one "
            "score and one boolean label a row, with estimator='precomputed'."
        )
    classes = model_classes(model)
    if isinstance(setting, Interval):
        if classes is not None or outputs.ndim != 1:
            raise ValueError(
                "An Interval needs a regressor, or one precomputed score a row. For a classifier, "
                "target is a label or a list of labels. If X has features beside the score, name "
                "the score with score_column."
            )
        return Target(method=method, shape=(), classes=None, wanted=[], ends=setting._ends())
    labels = list(setting) if isinstance(setting, set) or np.ndim(setting) else [setting]
    if classes is None:
        is_numeric = y.dtype.kind == "f" and type_of_target(y) == "continuous"
        if is_regression_model(model) or is_numeric:
            raise ValueError(
                "For a numeric label, say which values are wanted: target=Interval(low=..., "
                "high=...), from ltt_sklearn.selection."
            )
        width = outputs.shape[1] if outputs.ndim > 1 else 2
        named = labels[0] if len(labels) == 1 else None
        classes = infer_classes(distinct_labels(y), outputs, width, columns, named)
    task = classification_task(classes, method)
    task.check_outputs(outputs)
    if setting is not None:
        wanted = _positions(labels, classes.tolist())
    elif task.positive is not None:
        wanted = [task.positive]
    else:
        raise ValueError(
            f"Name the labels to select with target, among {classes.tolist()[:20]}. Only binary "
            "classification is supported without it."
        )
    return Target(
        method=method, shape=outputs.shape[1:], classes=classes, wanted=wanted, ends=(0, 0)
    )


def _positions(labels: list[Any], known: list[Any]) -> list[int]:
    if unknown := [label for label in labels if label not in known]:
        raise ValueError(f"target holds {unknown[:5]}, not among the classes {known[:20]}.")
    wanted = sorted({known.index(label) for label in labels})
    if not 0 < len(wanted) < len(known):
        raise ValueError(f"target must hold some of the classes {known[:20]}, but not all.")
    return wanted


def target_task(target: Target) -> Task:
    """Return the task, with the first label wanted as the positive one."""
    if target["classes"] is None:
        return Task("regression", target["method"], np.empty(0))
    classes = target["classes"]
    return classification_task(classes, target["method"], classes[target["wanted"][0]])


def in_target(target: Target, y: Array) -> Array:
    """Return whether each label is in the target."""
    if y.ndim != 1:
        raise ValueError(f"y must have one column, got shape {y.shape}.")
    if target["classes"] is not None:
        return np.isin(encode_labels(y, target["classes"]), target["wanted"])
    values = as_floats(y, "y")
    low, high = target["ends"]
    if y.dtype == np.float32:  # So that a float32 0.7 is inside Interval(low=0.7).
        low, high = float(np.float32(low)), float(np.float32(high))
    return (low <= values) & (values <= high)


def target_score(target: Target, outputs: Array, monotone: bool) -> Array:
    """Return one score for each row. If ``monotone``, it rises towards the target."""
    if outputs.shape[1:] != target["shape"]:
        raise ValueError(
            f"The scores have shape {outputs.shape}, but at calibration they had shape "
            f"{('n_rows', *target['shape'])}. A single row keeps its first dimension: X[i:i + 1]."
        )
    wanted = target["wanted"]
    if target["classes"] is None:
        return interval_margin(outputs, target["ends"]) if monotone else outputs
    if outputs.ndim == 1:
        return target_task(target).score(outputs)
    if target["method"] == "decision_function":  # Margins do not add up as probabilities do.
        return outputs[:, wanted].max(axis=1) - np.delete(outputs, wanted, axis=1).max(axis=1)
    return outputs[:, wanted].sum(axis=1)


def describe_sample(target: Target, is_target: Array) -> str:
    """Say which labels are wanted, and how many calibration rows have them."""
    low, high = target["ends"]
    if target["classes"] is not None:
        text = "y is " + " or ".join(map(repr, target["classes"][target["wanted"]].tolist()))
    elif np.isinf(high):
        text = f"y >= {low:g}"
    elif np.isinf(low):
        text = f"y <= {high:g}"
    else:
        text = f"{low:g} <= y <= {high:g}"
    return f"Target: {text}, in {is_target.sum():,} of {len(is_target):,} calibration rows."


_NAME_THE_SCORE = (
    "If X has other columns beside the score, say which is the score with score_column=, by name "
    "or position."
)
_MIN_ROWS_FOR_RANGE_CHECK = 30  # In fewer rows, a column of margins may lie in [0, 1] by chance.


def fit_scores(
    model: Any, method: str, setting: Any, column: Any, X: Any, y: Array, reads_columns: bool
) -> tuple[Target, Array]:
    """Return the target region with the layout of the scores, and the calibration outputs."""
    if column is not None:
        column = _check_column(column, method)
        outputs = _outputs(model, method, column, X)
        target = _resolve_target(setting, model, method, outputs, y, [])
        target["column"] = column
        return target, outputs
    header = column_names(X) if method == "precomputed" else []
    is_table = method == "precomputed" and max([len(header), *getattr(X, "shape", ())[1:]]) > 1
    try:
        outputs = _outputs(model, method, None, X)
        target = _resolve_target(setting, model, method, outputs, y, header)
    except ValueError as error:
        if not is_table:
            raise
        raise ValueError(f"{error} {_NAME_THE_SCORE}") from error
    if method == "precomputed" and outputs.ndim == 2:
        _check_class_scores(outputs, distinct_labels(y).tolist(), header, reads_columns)
    return target, outputs


def read_scores(model: Any, target: Target, columns: list[Any], X: Any) -> Array:
    """Return the outputs for new rows, given the ``columns`` that X had at ``fit``."""
    X = read_inputs(model, X).X
    check_columns(columns, X)
    column = target.get("column")
    if isinstance(column, int) and columns and column_names(X) not in ([], columns):
        raise ValueError(
            f"score_column={column} is a position, so X must have the columns that it had at "
            f"fit, {columns[:20]}; got {column_names(X)[:20]}."
        )
    outputs = _outputs(model, target["method"], column, X)
    if target["method"] != "precomputed" or columns or column is not None or outputs.ndim == 1:
        return outputs
    return order_by_class(outputs, column_names(X), target_task(target).classes)


def _finite_scores(model: Any, method: str, X: Any) -> Array:
    """Run the model. Unlike a threshold, a selector gives -inf no meaning."""
    outputs = model_scores(model, method, X)
    if outputs.min(initial=0) == -np.inf:
        raise ValueError(
            f"The scores hold -inf in {np.count_nonzero(outputs == -np.inf):,} places, and a "
            "selector needs finite scores: it can pick a row with any score, however low. If "
            "those rows must never be picked, leave them out both at fit and when selecting. "
            "If the scores are logarithms, pass the probabilities."
        )
    return outputs


def _outputs(model: Any, method: str, column: str | int | None, X: Any) -> Array:
    if column is not None:
        try:
            X = take_column(unmask(X), column)
        except IndexError as error:
            raise ValueError(
                f"X has no column at score_column={column}. Pass a table with the score and the "
                "other columns."
            ) from error
    return _finite_scores(model, method, X)


def _check_column(column: Any, method: str) -> str | int:
    if method != "precomputed":
        raise ValueError(
            f"score_column={column!r} is for estimator='precomputed'. A model makes its own "
            "scores: leave score_column out."
        )
    if isinstance(column, bool) or not isinstance(column, (str, numbers.Integral)):
        raise TypeError(f"score_column must be one column's name or position, got {column!r}.")
    return column if isinstance(column, str) else int(column)


def _check_class_scores(
    outputs: Array, labels: list[Any], header: list[Any], reads_columns: bool
) -> None:
    """Refuse a table that may be a score beside features, and not one score for each class."""
    width = outputs.shape[1]
    in_unit = ((outputs >= -0.001) & (outputs <= 1.001)).all(axis=0)
    has_names = header != list(range(width)) and set(map(str, labels)) <= set(map(str, header))
    if has_names or (in_unit.all() and np.allclose(outputs.sum(axis=1), 1, atol=0.02)):
        return
    if np.allclose(logsumexp(outputs, axis=1), 0, atol=0.02):
        return
    is_too_wide = len(labels) <= 2 < width or 2 * len(labels) < width
    is_mixed = in_unit.any() and not in_unit.all() and len(outputs) >= _MIN_ROWS_FOR_RANGE_CHECK
    if reads_columns or is_too_wide or is_mixed:
        raise ValueError(
            f"X has {width} columns that are not the probabilities of {width} classes, so a "
            f"feature could be taken for the score. {_NAME_THE_SCORE} If each column scores one "
            "class, pass a DataFrame whose column names are the labels."
        )


_IN_OR_OUT = classification_task(np.array([False, True]), "precomputed")


def check_risks(setting: Any) -> list[RiskFunction]:
    """Return the risks, if each is a mean over the selected rows of a cost fixed by each row."""
    risks = as_risks(setting)
    for risk in risks:
        shape = declared(risk).label
        if shape is None or (shape.part, shape.structure) != ("selected", "nested"):
            raise ValueError(
                f"Each risk of IICOSSelector is one mean cost of the rows that it selects, and "
                f"{risk!r} is not that. Use FalseDiscoveryRate(alpha), Precision(at_least) or "
                "SelectionCost(alpha, false_cost=..., true_cost=...)."
            )
    return risks


def counts_false_picks(risk: RiskFunction) -> bool:
    """Return True if the risk declares a cost of 1 outside the target, and of 0 inside it."""
    shape = declared(risk).label
    sides = shape and (shape.errors_in, shape.correct_in)
    return sides == ("negative", "positive") and risk.binary and tuple(risk.bounds) == (0, 1)


def as_constraints(risks: list[RiskFunction]) -> list[Constraint]:
    """State each risk for a selection that grows with ``max_lfdr``."""
    growth = {"selected": {"max_lfdr": 1}}
    return [
        replace(state_risk(risk, "label", growth), name=name, risk_index=index)
        for index, (risk, name) in enumerate(zip(risks, column_prefixes(risks), strict=True))
    ]


def _selection_costs(risk: RiskFunction, data: dict[str, Any], n_rows: int) -> tuple[Array, Array]:
    """Return the cost of selecting each row if it is outside the target, and if it is inside."""
    everything = Decision("label", np.ones(n_rows, np.int8))
    low, high = risk.bounds
    costs = []
    for truth in (np.zeros(n_rows, np.int8), everything.values):
        rows = Rows(_IN_OR_OUT, truth, truth, data)
        outcome = rows.outcome(everything)
        cost = np.asarray(risk.loss(outcome), dtype=np.float64)
        if not is_built_in(risk):
            _check_nested(risk, outcome, rows, cost)
            _check_sides(risk, "positive" if truth.any() else "negative", cost)
        if n_bad := np.count_nonzero((cost < low) | (cost > high)):
            raise ValueError(
                f"The costs of {risk!r} are outside their bounds [{low:g}, {high:g}] in {n_bad} "
                "rows. Costs are never clipped: give a max_loss that holds for every possible "
                "row, or cap them yourself."
            )
        costs.append(cost)
    return costs[0], costs[1]


def _check_nested(risk: RiskFunction, selected: Outcome, rows: Rows, cost: Array) -> None:
    """Refuse a user's risk that does not count the selected rows, and those alone."""
    counted_if_rejected = risk.where(rows.outcome(Decision("label", np.zeros(len(rows), np.int8))))
    skips_rejected = counted_if_rejected is not None and not np.any(counted_if_rejected)
    if cost.shape != (len(rows),) or not skips_rejected or not np.all(risk.where(selected)):
        raise ValueError(
            f"{risk!r} is declared 'nested' in the selected rows, but does not give one cost for "
            "each selected row and for no other. Correct its loss, its where or its __ltt_tags__."
        )


def _check_sides(risk: RiskFunction, side: str, cost: Array) -> None:
    """Refuse a user's risk whose costs on one side of the target contradict its declaration."""
    shape = declared(risk).kinds["label"]
    low, high = risk.bounds
    for stated, occurs in [(shape.errors_in, cost > low), (shape.correct_in, cost < high)]:
        if stated not in (None, side) and occurs.any():
            raise ValueError(
                f"{risk!r} declares errors_in={shape.errors_in!r} and correct_in="
                f"{shape.correct_in!r}, which its loss on {side} rows contradicts. Correct or "
                "remove the declaration in __ltt_tags__."
            )


# The relative change that rounding may explain; features may come from a half-precision network.
_ROUNDING = {"costs": 1e-4, "similarity features": 1e-3}


class FittedInputs(TypedDict):
    """What ``fit`` learned about reading rows, as plain data beside the user's own objects."""

    model: Any
    target: Target
    monotone: bool
    table: tuple[Array, Array]
    risk: RiskFunction | list[RiskFunction]
    space: FeatureSpace | None
    # The model's last step, where the space's source is the rest of it: one pass serves both.
    last_step: Any
    is_table: bool  # Whether X had two dimensions.
    score_columns: list[Any]  # The columns of X, if it had names.
    text_columns: list[Any]  # Of a pandas DataFrame; a single row forgets their dtypes.


@dataclass(frozen=True)
class Batch:
    """The model's outputs on some rows, their costs, and the rule's view of them."""

    candidates: Candidates
    false_cost: Array  # Of shape (n_risks, n_rows).
    true_cost: Array
    outputs: Array

    def realized_cost(self, is_target: Array) -> Array:
        """Return what selecting each row really costs, by each risk."""
        return np.where(is_target, self.true_cost, self.false_cost)


def fit_inputs(
    model: Any,
    target: Target,
    risk: RiskFunction | list[RiskFunction],
    lfdr: LocalFDR,
    similarity: Similarity | None,
    X: Any,
    outputs: Array,
    is_target: Array,
    rows: Array | slice,
) -> FittedInputs:
    """Learn the local FDR and the feature space from ``rows`` alone."""
    scores = target_score(target, outputs[rows], lfdr.monotone)
    ends = target["ends"] if target["classes"] is None else None
    table = lfdr._fit_table(scores, is_target[rows], ends)
    space = last_step = None
    if similarity is not None:
        space, last_step = fit_features(similarity, model, target.get("column"), X, is_target, rows)
    dtypes = X.dtypes.items() if hasattr(X, "iloc") and X.ndim == 2 else ()
    return FittedInputs(
        model=model,
        target=target,
        monotone=lfdr.monotone,
        table=table,
        risk=risk,
        space=space,
        last_step=last_step,
        is_table=len(getattr(X, "shape", ())) == 2,
        score_columns=column_names(X),
        text_columns=[name for name, dtype in dtypes if dtype.kind == "O"],
    )


def as_batch(inputs: FittedInputs, X: Any) -> Any:
    """Turn a single row (a score, a vector or a DataFrame's row) into a batch of one."""
    target = inputs["target"]
    if target["method"] == "precomputed" and not target["shape"] and "column" not in target:
        return [X] if np.isscalar(X) else X
    if not inputs["is_table"] and "column" not in target:
        return [X] if isinstance(X, str) else X
    if sparse.issparse(X) or column_names(X) or not hasattr(X, "__len__") or not len(X):
        return X
    if getattr(X, "ndim", 1) != 1 or as_array(X).ndim != 1:
        return X
    if not hasattr(X, "iloc"):
        return as_array(X)[None]
    gaps = X.index[X.isna()].intersection(inputs["text_columns"])
    return X.to_frame().T.infer_objects().astype(dict.fromkeys(gaps, object))


def as_rows(X: Any) -> Any:
    """Return a generator's rows as a list, so that they can be counted and then read."""
    return list(X) if isinstance(X, Iterator) else X


def read_outputs(inputs: FittedInputs, X: Any) -> Array:
    """Run the model."""
    return read_scores(inputs["model"], inputs["target"], inputs["score_columns"], X)


def local_fdr(inputs: FittedInputs, outputs: Array) -> Array:
    """Look up the local FDR of each row."""
    return np.interp(target_score(inputs["target"], outputs, inputs["monotone"]), *inputs["table"])


def read_batch(
    inputs: FittedInputs, X: Any, params: dict[str, Any], outputs: Array | None = None
) -> Batch:
    """Read rows and their metadata. Only ``fit`` passes ``outputs``, which it already has."""
    X = as_rows(X)
    batch = _read(inputs, X, params, outputs)
    space = inputs["space"]
    has_function = "X" in needs_of(*as_risks(inputs["risk"])) or (
        space and callable(space["source"])
    )
    if outputs is not None:
        _check_row_by_row(inputs, X, params, batch, n_tries=5)
    elif has_function and len(batch.candidates) > 1:
        # The calibration rows may not have shown that a user's function reads its whole batch.
        _check_row_by_row(inputs, X, params, batch, n_tries=2)
    return batch


def _read(inputs: FittedInputs, X: Any, params: dict[str, Any], outputs: Array | None) -> Batch:
    risk = inputs["risk"]
    risks = as_risks(risk)
    needs = needs_of(*risks)
    if unused := sorted(set(params) - set(needs)):
        raise TypeError(f"Got unexpected metadata: {', '.join(unused)}. It is no cost of {risk!r}.")
    given = read_inputs(inputs["model"], X, None, params)
    X, n_rows = given.X, given.n_rows
    check_columns(inputs["score_columns"], X)
    if outputs is None and inputs["last_step"] is None:
        outputs = read_outputs(inputs, X)
    raw = features = None
    if (space := inputs["space"]) is not None:
        raw = apply_source(space["source"], X)
        features = transform_features(space, raw, n_rows)
    if outputs is None:
        outputs = _finite_scores(inputs["last_step"], inputs["target"]["method"], raw)
    data = given.metadata(needs)
    false_cost, true_cost = np.stack([_selection_costs(each, data, n_rows) for each in risks], 1)
    candidates = Candidates.build(local_fdr(inputs, outputs), false_cost, true_cost, features)
    return Batch(candidates, false_cost, true_cost, outputs)


def _check_row_by_row(
    inputs: FittedInputs, X: Any, params: dict[str, Any], batch: Batch, n_tries: int
) -> None:
    """Refuse costs or features that differ when a row is read alone, as a stream may read it."""
    in_batch = _row_values(batch)
    rows = _varied_rows(in_batch, n_tries)
    fix = "They must depend on that row alone: fix any scale, rank or quantile in advance."
    try:
        alone = [_row_values(_read_alone(inputs, X, params, row)) for row in rows]
    except Exception as error:
        raise ValueError(
            "The costs or similarity features can be computed for a batch, but not for one of "
            f"its rows ({error}). {fix}"
        ) from error
    for name, values in in_batch.items():
        single = np.concatenate([each[name][:1] for each in alone])
        if name == "costs":  # Each risk has its own units.
            units = np.tile(np.abs([batch.false_cost, batch.true_cost]).max(axis=(0, 2)), 2)
            units[units == 0] = 1
            single, values = single / units, values / units
        scale = np.abs(values).max(initial=0)  # Rounding is relative to the largest value.
        check_row_by_row(name, [(single + scale, values[rows] + scale)], _ROUNDING[name])


def _row_values(batch: Batch) -> dict[str, Array]:
    costs = np.column_stack([*batch.false_cost, *batch.true_cost])
    return {"costs": costs, "similarity features": batch.candidates.features}


def _varied_rows(tables: dict[str, Array], n_tries: int) -> list[int]:
    """Return rows that are spread over the batch, and over the distinct values of each table."""
    choices = [np.arange(len(tables["costs"]))]
    for table in tables.values():
        mix = table @ np.sqrt(np.arange(2, table.shape[1] + 2))  # Unequal rows rarely tie in it.
        choices.append(np.unique(mix, return_index=True)[1])
    picks = [rows[np.linspace(0, len(rows) - 1, n_tries).astype(int)] for rows in choices]
    return np.unique(picks).tolist()


def _read_alone(inputs: FittedInputs, X: Any, params: dict[str, Any], row: int) -> Batch:
    """Read the costs and features of one row, without running the model."""

    def read_copies(count: int) -> Batch:
        rows = np.full(count, row)
        some = {name: np.asarray(each)[rows] for name, each in params.items() if each is not None}
        with np.errstate(all="ignore"):
            outputs = np.zeros((count, *inputs["target"]["shape"]))
            return _read(inputs, take_rows(X, rows), some, outputs)

    try:
        return read_copies(1)
    except (ValueError, TypeError, IndexError):  # A function that squeezes its result needs two.
        return read_copies(2)
