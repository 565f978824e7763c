"""The II-COS decision rule: its state, the rule for one stream, and forecasts by simulation."""

import math
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from ltt_sklearn._inputs._reader import read_inputs
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._random import Seed
from ltt_sklearn._utils._validation import (
    as_floats,
    check_count,
    check_number,
    check_share,
    check_up_to_one,
)
from ltt_sklearn.selection._similarity import Kernel, approximate_rbf, kernel_matrix, rbf

TOLERANCE = 1e-12  # A running mean that equals its bound must pass, however its sum was rounded.
DEFAULT_N_SELECT = 100  # The number of selections to forecast for, when n_select is None.


class _OptionalSettings(TypedDict, total=False):
    aggregate: str  # "max" bounds the similarity of every pair, in place of the mean.
    max_cost: float  # Bound on each row's expected cost.
    max_excess: float  # With feedback, a limit on the excess of false picks replaces the mean.
    other_levels: list[float]  # As `level`, for each risk after the first.


class Rule(_OptionalSettings):
    """The settings of the rule, as plain data."""

    level: float  # Bound on the running mean of the expected cost; infinite turns it off.
    max_lfdr: float
    max_similarity: float | None
    kernel: Kernel | None


class _OptionalState(TypedDict, total=False):
    other_costs: list[float]  # As `cost`, for each risk after the first.


class StreamState(_OptionalState):
    """The state of one stream, as plain data. Rejected rows are only counted."""

    n_seen: int
    n_rejected: dict[str, int]
    indices: list[int]
    cost: float  # The paper's V. With feedback, a known label replaces the row's expected cost.
    weight: float  # The sum of 1 - local FDR over the selections.
    pair_similarity: float  # The paper's TS; with aggregate="max", the largest similarity.
    pair_weight: float  # The paper's NS; with aggregate="max", 1 once there is a pair.
    features: Array  # Of each selection; kept only under a similarity constraint.
    weights: Array


@dataclass(frozen=True)
class Candidates:
    """What the rule needs to know about some rows. It holds no labels."""

    lfdr: Array
    cost: Array  # The expected cost of selecting each row.
    features: Array  # Has no columns if there is no similarity constraint.
    other_costs: Array  # As `cost`, with a column for each risk after the first.

    @classmethod
    def build(
        cls, lfdr: Array, false_cost: Any, true_cost: Any, features: Array | None
    ) -> "Candidates":
        """Compute the expected costs from the costs of a false and of a correct selection.

        With several risks, those have shape (n_risks, n_rows).
        """
        if features is None:
            features = np.empty((len(lfdr), 0))
        costs = np.atleast_2d(lfdr * false_cost + (1 - lfdr) * true_cost)
        return cls(lfdr, costs[0], features, costs[1:].T)

    def __len__(self) -> int:
        return len(self.lfdr)

    def __getitem__(self, index: slice | Array) -> "Candidates":
        if isinstance(index, slice):
            features, others = self.features[index], self.other_costs[index]
        else:  # On a matrix, `take` is several times faster than indexing.
            features, others = self.features.take(index, 0), self.other_costs.take(index, 0)
        return Candidates(self.lfdr[index], self.cost[index], features, others)

    def __add__(self, other: "Candidates") -> "Candidates":
        return Candidates(
            np.concatenate([self.lfdr, other.lfdr]),
            np.concatenate([self.cost, other.cost]),
            np.concatenate([self.features, other.features]),
            np.concatenate([self.other_costs, other.other_costs]),
        )


def new_state() -> StreamState:
    """Return the state of a stream that has seen no rows."""
    return StreamState(
        n_seen=0,
        n_rejected={"max_lfdr": 0, "risk": 0, "similarity": 0},
        indices=[],
        cost=0.0,
        weight=0.0,
        pair_similarity=0.0,
        pair_weight=0.0,
        features=np.empty((0, 0)),
        weights=np.empty(0),
    )


def bounds_every_pair(rule: Rule) -> bool:
    """Return True if ``max_similarity`` bounds the largest similarity, and not the mean."""
    return rule.get("aggregate") == "max"


_FIRST_BLOCK_SIZE = 256
_MAX_BLOCK_SIZE = 8192
_FEEDBACK_CAP = 3  # With feedback, no pick has a local FDR above this many times alpha.


def advance(rule: Rule, state: StreamState, rows: Candidates, n_select: int | None) -> list[int]:
    """Decide rows in order until the stream holds ``n_select``; return the positions selected.

    Each decision depends on the last, so the cost check is one comparison of Python floats a
    row. The kernel, which is nearly all of the work, is evaluated for many rows at once.

    ``state`` is updated at the end. Its ``indices`` are extended in place, and all other entries
    are replaced, so that a shallow copy and the old length are enough to undo the call.
    """
    count = len(state["indices"])
    total_cost = state["cost"]
    allowance = _cost_allowance(rule, total_cost, count)
    levels = rule.get("other_levels", [])
    totals = state.get("other_costs", [0.0] * len(levels))
    pairs = None
    if rule["kernel"] is not None and rule["max_similarity"] is not None:
        pairs = _Pairs(rule["kernel"], rule["max_similarity"], bounds_every_pair(rule), state)

    chosen = []
    n_read = n_eligible = n_too_similar = 0
    block_size = _FIRST_BLOCK_SIZE
    while n_read < len(rows) and count != n_select:
        block = rows[n_read : n_read + block_size]
        positions = np.flatnonzero(block.lfdr <= rule["max_lfdr"])
        eligible = block if len(positions) == len(block) else block[positions]
        if pairs is not None:
            pairs.start_block(eligible)
        for i, cost in enumerate(eligible.cost.data):
            if cost > allowance:
                continue
            if levels:
                costs = eligible.other_costs[i].tolist()
                limits = zip(costs, levels, totals, strict=True)
                if any(
                    each > _mean_allowance(level, total, count) for each, level, total in limits
                ):
                    continue
            if pairs is not None and not pairs.try_add(i, allowance):
                n_too_similar += 1
                continue
            chosen.append(n_read + positions.item(i))
            count += 1
            total_cost += cost
            if levels:
                totals = [total + each for total, each in zip(totals, costs, strict=True)]
            allowance = _cost_allowance(rule, total_cost, count)
            if count == n_select:  # The rest of the block stays unread.
                block = block[: positions.item(i) + 1]
                positions = positions[: i + 1]
                break
        n_read += len(block)
        n_eligible += len(positions)
        block_size = min(2 * block_size, _MAX_BLOCK_SIZE)

    rejected = state["n_rejected"].copy()
    rejected["max_lfdr"] += n_read - n_eligible
    rejected["risk"] += n_eligible - n_too_similar - len(chosen)
    rejected["similarity"] += n_too_similar
    state["n_rejected"] = rejected
    state["indices"].extend([state["n_seen"] + position for position in chosen])
    state["n_seen"] += n_read
    state["cost"] = total_cost
    if levels:
        state["other_costs"] = totals
    if pairs is not None and chosen:
        pairs.save(state)
    return chosen


def _cost_allowance(rule: Rule, total_cost: float, count: int) -> float:
    """Return the largest expected cost that the next selection may have."""
    level = rule["level"]
    if "max_excess" in rule:
        excess = max(total_cost - level * count, 0)
        return min(rule["max_lfdr"], _FEEDBACK_CAP * level) * (1 - excess / rule["max_excess"])
    allowance = _mean_allowance(level, total_cost, count)
    return min(allowance, rule["max_cost"]) if "max_cost" in rule else allowance


def _mean_allowance(level: float, total_cost: float, count: int) -> float:
    """Return the largest cost of one more selection that keeps their mean within ``level``."""
    budget = level * (count + 1)
    return max(level, budget + TOLERANCE * abs(budget) - total_cost)


_LOOK_AHEAD_ROWS = 64
_RBF_LOOK_AHEAD_ROWS = 256
_MAX_MISSES = 8  # Rejections that the look-ahead may fail to foresee, before it is recomputed.


class _Pairs:
    """The similarity constraint of a running stream: on the mean of the pairs, or on every pair.

    A row's *closeness* is its largest similarity to a selection if ``is_max``, and otherwise the
    sum of its similarities, weighted by 1 - local FDR. Lower bounds on it are computed ahead for
    the next rows within the cost allowance, and serve only to reject clear failures. Any other
    row is decided from its own exact closeness, so the state does not depend on the batching.
    """

    def __init__(self, kernel: Kernel, bound: float, is_max: bool, state: StreamState) -> None:
        self.kernel = kernel
        self.is_rbf = kernel["metric"] == "rbf"
        self.is_max = is_max
        self.bound = bound if is_max else bound + TOLERANCE * abs(bound)
        self.similarity = state["pair_similarity"]
        self.pair_weight = state["pair_weight"]
        self.weight = state["weight"]
        self.features = state["features"]
        self.weights = state["weights"]
        self.count = len(self.weights)

    def save(self, state: StreamState) -> None:
        """Write the selections and their totals into ``state``."""
        state["pair_similarity"] = self.similarity
        state["pair_weight"] = self.pair_weight
        state["weight"] = self.weight
        state["features"] = self.features[: self.count].copy()
        state["weights"] = self.weights[: self.count].copy()

    def start_block(self, rows: Candidates) -> None:
        """Set the rows that ``try_add`` refers to."""
        self.rows = rows
        self.lower_bounds = np.full(len(rows), -math.inf)
        # Memory views give Python floats, which are faster one at a time.
        self.lower_bound_at = self.lower_bounds.data
        self.weight_at = (1 - rows.lfdr).data
        self.ahead = np.zeros(0, np.intp)
        self.last_ahead = -1
        self.n_misses = 0

    def try_add(self, i: int, allowance: float) -> bool:
        """Add row ``i`` of the block to the selections, if the constraint allows it."""
        if i > self.last_ahead and self.count:
            self._look_ahead(i, allowance)
        weight = self.weight_at[i]
        if self._exceeds_bound(weight, self.lower_bound_at[i]):
            return False
        row = self.rows.features[i : i + 1]
        if self.count:
            values = kernel_matrix(self.kernel, row, self.features[: self.count])
            closeness = self._closeness(values).item()
            if self._exceeds_bound(weight, closeness):
                self.n_misses += 1
                if self.n_misses == _MAX_MISSES:
                    self.last_ahead = i
                return False
            if self.is_max:
                self.similarity = max(self.similarity, closeness) if self.pair_weight else closeness
                self.pair_weight = 1.0
            else:
                self.similarity += weight * closeness
                self.pair_weight += weight * self.weight
        self._append(row, weight)
        return True

    def _closeness(self, values: Array) -> Array:
        if self.is_max:
            return values.max(axis=1)
        return values @ self.weights[: self.count].astype(values.dtype, copy=False)

    def _exceeds_bound(self, weight: float, closeness: float) -> bool:
        if self.is_max:
            return closeness > self.bound
        limit = self.bound * (self.pair_weight + weight * self.weight)
        return self.similarity + weight * closeness > limit

    def _look_ahead(self, i: int, allowance: float) -> None:
        self.lower_bounds[self.ahead] = -math.inf
        size = _RBF_LOOK_AHEAD_ROWS if self.is_rbf else _LOOK_AHEAD_ROWS
        self.ahead = i + np.flatnonzero(self.rows.cost[i:] <= allowance)[:size]
        self.last_ahead = self.ahead.item(-1)
        self.n_misses = 0
        if len(self.ahead) > 1:
            compute = approximate_rbf if self.is_rbf else kernel_matrix
            values = compute(
                self.kernel, self.rows.features[self.ahead], self.features[: self.count]
            )
            # An overflow leaves a bound of NaN, which rejects no row. On AVX-512, OpenBLAS also
            # flags some float32 products of finite numbers as invalid, though they are right.
            with np.errstate(invalid="ignore"):
                self.lower_bounds[self.ahead] = _round_down(self._closeness(values).astype(float))

    def _append(self, row: Array, weight: float) -> None:
        if self.count == len(self.weights):  # Always so at first: the state's arrays stay intact.
            spare = max(self.count, _LOOK_AHEAD_ROWS)
            selected = self.features.reshape(self.count, row.shape[1])
            self.features = np.concatenate([selected, np.empty((spare, row.shape[1]))])
            self.weights = np.concatenate([self.weights, np.empty(spare)])
        self.features[self.count] = row
        self.weights[self.count] = weight
        self.count += 1
        self.weight += weight
        if not self.is_rbf and not self.is_max and len(self.ahead) > 1:
            # This kernel may be negative, and the new selection then lowers the sums.
            values = kernel_matrix(self.kernel, row, self.rows.features[self.ahead])[0]
            self.lower_bounds[self.ahead] += _round_down(weight * values)


def _round_down(values: Array) -> Array:
    """Subtract the largest error of the look-ahead: float32 rounding, and underflow."""
    return values - 2e-5 * np.abs(values) - 1e-30


# Limits on one simulated stream. What lies beyond them is extrapolated.
_MAX_SELECTIONS = 1000
_MAX_ROWS = 500_000
# The streams of one forecast make about this many selections, or read about this many rows.
_TOTAL_SELECTIONS = 800
_TOTAL_ROWS = 50_000
_MIN_STREAMS = 3
_MAX_STREAMS = 40
_FIRST_SHUFFLE_ROWS = 4096
_MIN_REJECTIONS_IN_STALL = 20


@dataclass(frozen=True)
class Forecast:
    """The result of simulated streams. Lengths are infinite if the rule never starts, or stalls."""

    stopping_time: float
    warm_up: float  # The mean number of rows before the k-th selection is sought, over k.
    is_extrapolated: bool
    picks: Array  # The rows selected, over all streams.


def simulate(rule: Rule, rows: Candidates, n_select: int | None, seed: Seed) -> Forecast:
    """Run new streams over the shuffled rows; one seed gives every rule the same shuffles.

    No row comes twice in a stream, since it would be perfectly similar to itself. Where the rows
    run out first, the rate of selection over their second half is extrapolated.
    """
    n_select = n_select or DEFAULT_N_SELECT
    goal = min(n_select, _MAX_SELECTIONS)
    n_streams = min(max(_TOTAL_SELECTIONS // goal, _MIN_STREAMS), _MAX_STREAMS)
    runs: list[tuple[Array, int]] = []  # The times of a stream's selections, and its length.
    picks = []
    n_stalled = n_read = 0
    for entropy in seed.stream("replays").integers(2**63, size=n_streams):
        if len(runs) >= _MIN_STREAMS and n_read >= _TOTAL_ROWS:
            break
        state, order, is_stalled = _simulate_one(rule, rows, goal, np.random.default_rng(entropy))
        runs.append((np.array(state["indices"], dtype=np.intp) + 1, state["n_seen"]))
        picks.append(order[state["indices"]])
        n_stalled += is_stalled
        n_read += state["n_seen"]
    chosen = np.concatenate(picks)
    if not len(chosen) or 2 * n_stalled > len(runs):
        return Forecast(math.inf, math.inf, True, chosen)

    n_late = sum(np.count_nonzero(2 * times > length) for times, length in runs)
    wait = n_read / (2 * n_late or len(chosen))
    ends = []
    warm_ups = []
    for times, length in runs:
        n_left = n_select - len(times)
        ends.append(length + n_left * wait)
        warm_ups.append(times.sum() + n_left * (length + wait * (n_left + 1) / 2) - ends[-1])
    is_short = len(chosen) < n_select * len(runs)
    return Forecast(float(np.mean(ends)), float(np.mean(warm_ups)) / n_select, is_short, chosen)


def _simulate_one(
    rule: Rule, rows: Candidates, goal: int, rng: np.random.Generator
) -> tuple[StreamState, Array, bool]:
    """Return one stream's final state, the order of its rows, and whether it stalled."""
    size = min(len(rows), _MAX_ROWS)
    state = new_state()
    # Most streams end early, so the other rows are shuffled only if these do not suffice.
    head = rng.choice(len(rows), min(size // 2, _FIRST_SHUFFLE_ROWS), replace=False)
    advance(rule, state, rows[head], goal)
    if len(state["indices"]) == goal:
        return state, head, False
    others = np.delete(np.arange(len(rows)), head)
    order = np.concatenate([head, rng.choice(others, size - len(head), replace=False)])
    advance(rule, state, rows[order[len(head) : size // 2]], goal)
    n_before = state["n_rejected"]["similarity"]
    if len(state["indices"]) == goal or advance(rule, state, rows[order[size // 2 :]], goal):
        return state, order, False
    return state, order, state["n_rejected"]["similarity"] - n_before >= _MIN_REJECTIONS_IN_STALL


def check_n_select(n_select: Any) -> int | None:
    """Return ``n_select``, where None means that the stream never stops."""
    return None if n_select is None else check_count(n_select, "n_select")


def as_column(values: Any, name: str, n_rows: int | None = None) -> Array:
    """Return one finite number for each row. Given ``n_rows``, a scalar is broadcast."""
    if n_rows is not None and np.ndim(values) == 0:
        return np.full(n_rows, check_number(values, name))
    column = as_floats(values, f"The values of {name}")
    if column.shape[1:] not in ((), (1,)) or n_rows not in (None, len(column)):
        rows = "row" if n_rows is None else f"of {n_rows} rows"
        raise ValueError(f"{name} must hold one number for each {rows}, got shape {column.shape}.")
    return column.ravel()


def as_features(features: Any, n_rows: int) -> Array:
    """Return a finite matrix with ``n_rows`` rows."""
    matrix = as_floats(features, "The features")
    if matrix.ndim > 2 or len(matrix) != n_rows:
        raise ValueError(f"features must have shape ({n_rows}, n_features), got {matrix.shape}.")
    return matrix if matrix.ndim == 2 else matrix[:, None]


def iicos_select(
    lfdr: ArrayLike,
    features: ArrayLike | None = None,
    *,
    alpha: float,
    max_similarity: float | None = None,
    gamma: float = 1.0,
    false_cost: ArrayLike = 1.0,
    true_cost: ArrayLike = 0.0,
    n_select: int | None = None,
    max_lfdr: float = 1.0,
) -> Array:
    """Select rows in order by the oracle II-COS rule, given their local false discovery rates.

    A row is selected if, with it, the mean expected cost of the selections is at most ``alpha``
    and their expected pairwise similarity is at most ``max_similarity``. If ``lfdr`` is the true
    chance of being outside the target given the row, both constraints hold at every time.

    Parameters
    ----------
    lfdr : array-like of shape (n_rows,)
        The chance that each row is outside the target, in order of arrival.
    features : array-like of shape (n_rows, n_features), default=None
        What the similarity is measured on, used as given. Read only with ``max_similarity``.
    alpha : float
        The bound on the mean cost; with the default costs, on the false selection rate.
    max_similarity : float, default=None
        The bound K on the mean of ``exp(-gamma * squared distance)`` over pairs of correct
        selections. None gives the individual constraint alone, which is SAST.
    gamma : float, default=1.0
        The scale of the kernel.
    false_cost : float or array-like of shape (n_rows,), default=1.0
        The cost G0 of selecting a row outside the target.
    true_cost : float or array-like of shape (n_rows,), default=0.0
        The cost G1 of selecting a row inside it.
    n_select : int, default=None
        Stop after this many selections; None never stops.
    max_lfdr : float, default=1.0
        Never select a row whose local FDR is above this.

    Returns
    -------
    selected : ndarray of bool of shape (n_rows,)
        The decision on each row.

    See Also
    --------
    IICOSSelector : Estimates the local FDRs from a model, and runs this rule.
    ltt_sklearn.selection.evaluate_selection : Measures the result.

    Examples
    --------
    >>> from ltt_sklearn import iicos_select
    >>> iicos_select([0.3, 0.0, 0.15, 0.2, 0.05], alpha=0.1)
    array([False,  True,  True, False,  True])
    >>> iicos_select([0, 0, 0], [[0.0], [0.1], [3.0]], alpha=0.1, max_similarity=0.2)
    array([ True, False,  True])
    """
    lfdr = as_column(lfdr, "lfdr")
    n_rows = read_inputs(None, lfdr).n_rows
    if n_bad := np.count_nonzero((lfdr < 0) | (lfdr > 1)):
        raise ValueError(f"lfdr holds probabilities, but is outside [0, 1] in {n_bad} rows.")
    false_cost = as_column(false_cost, "false_cost", n_rows)
    true_cost = as_column(true_cost, "true_cost", n_rows)
    is_rate = (false_cost == 1).all() and not true_cost.any()
    level = check_share(alpha, "alpha") if is_rate else check_number(alpha, "alpha")
    max_lfdr = check_up_to_one(max_lfdr, "max_lfdr")
    kernel = rbf(check_number(gamma, "gamma", 0))
    matrix = None
    if max_similarity is not None:
        if features is None:
            raise ValueError("max_similarity needs features to measure the similarity on.")
        max_similarity = check_number(max_similarity, "max_similarity", 0)
        matrix = as_features(features, n_rows)
    rule = Rule(level=level, max_lfdr=max_lfdr, max_similarity=max_similarity, kernel=kernel)
    rows = Candidates.build(lfdr, false_cost, true_cost, matrix)
    selected = np.zeros(n_rows, bool)
    selected[advance(rule, new_state(), rows, check_n_select(n_select))] = True
    return selected
