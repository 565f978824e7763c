"""From rows to the candidates that the rule sees: their local FDR, costs and features."""

from dataclasses import dataclass, replace
from typing import Any, TypedDict

import numpy as np
from scipy import sparse

from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._core._outcome import Decision, Outcome, Rows
from ltt_sklearn._inputs._outputs import (
    classification_task,
)
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._containers import (
    as_array,
    as_rows,
    column_names,
    take_rows,
)
from ltt_sklearn._utils._validation import (
    check_row_by_row,
    declared,
    is_built_in,
)
from ltt_sklearn.risks import RiskFunction
from ltt_sklearn.risks._base import needs_of
from ltt_sklearn.risks._constraints import as_risks, column_prefixes, state_risk
from ltt_sklearn.selection._base import (
    Target,
    finite_scores,
    make_reader,
    read_scores,
    target_score,
)
from ltt_sklearn.selection._rule import Candidates
from ltt_sklearn.selection._similarity import (
    FeatureSpace,
    apply_source,
    transform_features,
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


def local_fdr(inputs: FittedInputs, outputs: Array) -> Array:
    """Look up the local FDR of each row."""
    return np.interp(target_score(inputs["target"], outputs, inputs["monotone"]), *inputs["table"])


def read_batch(
    inputs: FittedInputs, X: Any, params: dict[str, Any], outputs: Array | None = None
) -> Batch:
    """Read rows and their metadata. Only ``fit`` passes ``outputs``, which it already has."""
    X = as_rows(X)
    batch = _read(inputs, X, params, outputs)
    if outputs is not None:
        _check_row_by_row(inputs, X, params, batch, n_tries=5)
    elif len(batch.candidates) > 1 and _calls_a_function(inputs):
        # The calibration rows may not have shown that a user's function reads its whole batch.
        _check_row_by_row(inputs, X, params, batch, n_tries=2)
    return batch


def _calls_a_function(inputs: FittedInputs) -> bool:
    source = inputs["space"] and inputs["space"]["source"]
    return callable(source) or "X" in needs_of(*as_risks(inputs["risk"]))


def _read(inputs: FittedInputs, X: Any, params: dict[str, Any], outputs: Array | None) -> Batch:
    risk = inputs["risk"]
    risks = as_risks(risk)
    needs = needs_of(*risks)
    if unused := sorted(set(params) - set(needs)):
        raise TypeError(f"Got unexpected metadata: {', '.join(unused)}. It is no cost of {risk!r}.")
    reader = make_reader(inputs["model"], inputs["target"], inputs["score_columns"])
    given = reader.read(X, None, params)
    X, n_rows = given.X, given.n_rows
    if outputs is None and inputs["last_step"] is None:
        outputs = read_scores(reader, inputs["target"], X)
    raw = features = None
    if (space := inputs["space"]) is not None:
        raw = apply_source(space["source"], X)
        features = transform_features(space, raw, n_rows)
    if outputs is None:
        outputs = finite_scores(inputs["last_step"], inputs["target"]["method"], raw)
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
