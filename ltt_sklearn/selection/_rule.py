"""The II-COS decision rule: its state, the rule for one stream, and simulated streams."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import pairwise_kernels

from ltt_sklearn._inputs._labels import as_target
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._containers import check_rows
from ltt_sklearn._utils._random import Seed
from ltt_sklearn._utils._validation import as_floats, check_count, check_number, check_share

_CELLS_AT_ONCE = 2**21


class Kernel(TypedDict):
    """A kernel as plain data, so that it can be saved."""

    metric: str | Callable[..., Any]
    params: dict[str, Any]
    on_matrices: bool  # A function of two matrices, as for SVC, and not of two rows.


def rbf(gamma: float) -> Kernel:
    """Describe ``exp(-gamma * squared distance)``."""
    return Kernel(metric="rbf", params={"gamma": gamma}, on_matrices=False)


def gram(kernel: Kernel, a: Array, b: Array) -> Array:
    """Return g between each row of ``a`` and each of ``b``."""
    metric, params = kernel["metric"], kernel["params"]
    if metric == "rbf":
        # scikit-learn's input checks would cost ten times the arithmetic, at every selection.
        values = cdist(a, b, "sqeuclidean")
        values *= -params["gamma"]
        return np.exp(values, out=values)
    if callable(metric) and kernel["on_matrices"]:
        values = np.asarray(metric(a, b, **params), dtype=float)
    else:
        values = pairwise_kernels(a, b, metric=metric, filter_params=True, **params)
    if not np.isfinite(values).all():
        raise ValueError(
            f"The kernel gave {np.sum(~np.isfinite(values))} NaN or infinite similarities. "
            "It must be finite for every pair of rows."
        )
    return values


def rough_rbf(gamma: float, a: Array, b: Array) -> Array:
    """Return the rbf kernel in float32, several times faster, and too low except for rounding.

    The exponent is one matrix product. Its error is in proportion to the squared lengths of the
    rows, so those are overstated by more than that. An overflow gives 0, infinity or NaN.
    """
    n_columns, centre = a.shape[1], b[0]
    scale = -gamma * (1 + (n_columns + 8) * 2.0**-22)
    left = np.ones((len(a), n_columns + 2), np.float32)
    right = np.ones((n_columns + 2, len(b)), np.float32)
    a, b = a - centre, b - centre
    with np.errstate(all="ignore"):
        left[:, :-2], left[:, -2] = a * (2 * gamma) ** 0.5, scale * np.einsum("ij,ij->i", a, a)
        right[:-2], right[-1] = b.T * (2 * gamma) ** 0.5, scale * np.einsum("ij,ij->i", b, b)
        values = left @ right
        return np.exp(values, out=values)


def with_earlier_rows(kernel: Kernel, features: Array, largest: bool = False) -> Array:
    """Return each row's total similarity to the rows before it, or its ``largest``."""
    step, parts = max(1, _CELLS_AT_ONCE // max(1, len(features))), [np.zeros(0)]
    for start in range(0, len(features), step):
        block = gram(kernel, features[start : start + step], features[: start + step])
        earlier = np.tri(len(block), block.shape[1], k=start - 1, dtype=bool)
        if largest:
            parts.append(block.max(axis=1, where=earlier, initial=-np.inf))
        else:
            parts.append(np.where(earlier, block, 0).sum(axis=1))
    return np.concatenate(parts)


TIE = 1e-12  # A running mean that equals its bound must pass, however its sum was rounded.


class _Options(TypedDict, total=False):
    aggregate: str  # "max" bounds the similarity of every pair, in place of the mean.
    max_cost: float  # Bound on each row's expected cost.
    max_excess: float  # Feedback: a limit on the excess of false picks replaces the running mean.


class Rule(_Options):
    """The settings of the rule, as plain data."""

    level: float  # Bound on the running mean of the expected cost; infinite turns it off.
    max_lfdr: float
    max_similarity: float | None
    kernel: Kernel | None


class Tally(TypedDict):
    """All that the rule remembers, as plain data. Only the two counters see unselected rows."""

    n_seen: int
    n_rejected: dict[str, int]
    indices: list[int]
    cost: float  # The paper's V. With feedback, a known label replaces the row's expected cost.
    weight: float  # The sum of 1 - L over the selections.
    pair_similarity: float  # TS; with aggregate="max", the largest similarity.
    pair_weight: float  # NS; with aggregate="max", 1 once there is a pair.
    features: Array  # Of each selection; kept only under a similarity constraint.
    weights: Array


@dataclass(frozen=True)
class Arrivals:
    """Rows as the rule sees them. Labels are no part of it."""

    lfdr: Array
    cost: Array  # Expected: L * G0 + (1 - L) * G1.
    features: Array  # With no columns where there is no similarity constraint.

    @classmethod
    def build(
        cls, lfdr: Array, false_cost: Any, true_cost: Any, features: Array | None
    ) -> "Arrivals":
        """Combine local FDRs with the costs G0 and G1."""
        cost = lfdr * false_cost + (1 - lfdr) * true_cost
        return cls(lfdr, cost, np.empty((len(lfdr), 0)) if features is None else features)

    def __len__(self) -> int:
        return len(self.lfdr)

    def __getitem__(self, index: slice | Array) -> "Arrivals":
        """Return rows by a slice or by positions; ``take`` is several times faster than [ ]."""
        features = (
            self.features[index] if isinstance(index, slice) else self.features.take(index, 0)
        )
        return Arrivals(self.lfdr[index], self.cost[index], features)

    def __add__(self, other: "Arrivals") -> "Arrivals":
        return Arrivals(
            np.concatenate([self.lfdr, other.lfdr]),
            np.concatenate([self.cost, other.cost]),
            np.concatenate([self.features, other.features]),
        )


def new_tally() -> Tally:
    """Return the state of a stream that has seen nothing."""
    return Tally(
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
    """Tell whether K bounds the largest similarity, and not the mean."""
    return rule.get("aggregate") == "max"


def excess_of(rule: Rule, tally: Tally) -> float:
    """Return the total cost of the selections, less what the level allows for that many."""
    return tally["cost"] - rule["level"] * len(tally["indices"])


# A similarity from the look-ahead may be too high by this share, and by this much in underflow.
_LOOK_AHEAD_ERROR, _UNDERFLOW = 2e-5, 1e-30
_LOOK_AHEAD, _RBF_LOOK_AHEAD = 64, 256  # In rows.
_MOST_MISSES = 8  # Failures that the look-ahead let through, before it is made again.


class Pairs(ABC):
    """The selections so far, and whether another row may join them.

    A row's *pull* is what its similarities to the selections come to. Lower bounds on it, the
    *floors*, are computed ahead for the next rows within the cost allowance, and serve only to
    turn down clear failures. Any other row is decided from its own one-row pull, so batching
    changes no bit of the state.
    """

    def __init__(self, kernel: Kernel, bound: float, tally: Tally) -> None:
        self.kernel, self.bound, self.is_rbf = kernel, bound, kernel["metric"] == "rbf"
        self.similarity, self.pair_weight = tally["pair_similarity"], tally["pair_weight"]
        self.features, self.weights = tally["features"], tally["weights"]
        self.count, self.weight = len(self.weights), tally["weight"]

    @abstractmethod
    def _pull(self, values: Array) -> Array:
        """Return each row's pull, from its similarity to each selection."""

    @abstractmethod
    def _fails(self, weight: float, pull: float) -> bool:
        """Tell whether a row would break the bound; it then would at any higher pull."""

    @abstractmethod
    def _record(self, weight: float, pull: float) -> None:
        """Add a row's pairs to the totals."""

    def open(self, rows: Arrivals) -> None:
        """Start on a block."""
        self.rows, self.row_weights = rows, (1 - rows.lfdr).data
        self.floors = np.full(len(rows), -math.inf)
        self.floor_at = self.floors.data  # It gives Python floats, which are quicker.
        self.ahead, self.last_ahead, self.n_misses = np.zeros(0, np.intp), -1, 0

    def admit(self, i: int, allowance: float) -> bool:
        """Add row ``i`` of the block to the selections if the constraint allows it."""
        if i > self.last_ahead and self.count:
            self._look_ahead(i, allowance)
        weight = self.row_weights[i]
        if self._fails(weight, self.floor_at[i]):
            return False
        row = self.rows.features[i : i + 1]
        if self.count:
            pull = self._pull(gram(self.kernel, row, self.features[: self.count])).item()
            if self._fails(weight, pull):
                self.n_misses += 1
                if self.n_misses == _MOST_MISSES:
                    self.last_ahead = i
                return False
            self._record(weight, pull)
        self._append(row, weight)
        return True

    def commit(self, tally: Tally) -> None:
        """Write the outcome into the tally."""
        tally["pair_similarity"], tally["pair_weight"] = self.similarity, self.pair_weight
        tally["weight"] = self.weight
        tally["features"] = self.features[: self.count].copy()
        tally["weights"] = self.weights[: self.count].copy()

    def _look_ahead(self, i: int, allowance: float) -> None:
        self.floors[self.ahead] = -math.inf
        size = _RBF_LOOK_AHEAD if self.is_rbf else _LOOK_AHEAD
        rows = i + np.flatnonzero(self.rows.cost[i:] <= allowance)[:size]
        self.ahead, self.last_ahead, self.n_misses = rows, rows.item(-1), 0
        if len(rows) > 1:
            features, held = self.rows.features[rows], self.features[: self.count]
            if self.is_rbf:
                values = rough_rbf(self.kernel["params"]["gamma"], features, held)
            else:
                values = gram(self.kernel, features, held)
            # An overflow leaves a floor of NaN, which turns no row down. On AVX-512, OpenBLAS also
            # flags some float32 products of finite numbers as invalid, though they are right.
            with np.errstate(invalid="ignore"):
                self.floors[rows] = _lowered(self._pull(values).astype(np.float64))

    def _append(self, row: Array, weight: float) -> None:
        if self.count == len(self.weights):  # Always so at first: the tally's arrays stay intact.
            spare = max(self.count, _LOOK_AHEAD)
            held = self.features.reshape(self.count, row.shape[1])
            self.features = np.concatenate([held, np.empty((spare, row.shape[1]))])
            self.weights = np.concatenate([self.weights, np.empty(spare)])
        self.features[self.count], self.weights[self.count] = row, weight
        self.count += 1
        self.weight += weight


class MeanOfPairs(Pairs):
    """The paper's constraint, TS <= K * NS. A pull is a sum, weighted by 1 - L."""

    def __init__(self, kernel: Kernel, bound: float, tally: Tally) -> None:
        super().__init__(kernel, bound + TIE * abs(bound), tally)

    def _pull(self, values: Array) -> Array:
        return values @ self.weights[: self.count].astype(values.dtype, copy=False)

    def _fails(self, weight: float, pull: float) -> bool:
        room = self.bound * (self.pair_weight + weight * self.weight)
        return self.similarity + weight * pull > room

    def _record(self, weight: float, pull: float) -> None:
        self.similarity += weight * pull
        self.pair_weight += weight * self.weight

    def _append(self, row: Array, weight: float) -> None:
        super()._append(row, weight)
        if not self.is_rbf and len(self.ahead) > 1:  # A negative similarity lowers the floors.
            values = gram(self.kernel, row, self.rows.features[self.ahead])[0]
            self.floors[self.ahead] += _lowered(weight * values)


class EveryPair(Pairs):
    """No two selections are more alike than K. A pull is a maximum."""

    def _pull(self, values: Array) -> Array:
        return values.max(axis=1)

    def _fails(self, weight: float, pull: float) -> bool:
        return pull > self.bound

    def _record(self, weight: float, pull: float) -> None:
        self.similarity = max(self.similarity, pull) if self.pair_weight else pull
        self.pair_weight = 1.0


def _lowered(values: Array) -> Array:
    return values - _LOOK_AHEAD_ERROR * np.abs(values) - _UNDERFLOW


_FIRST_BLOCK, _LARGEST_BLOCK = 256, 8192
_FEEDBACK_CAP = 3  # With feedback, no pick has a local FDR above this many times α.


def advance(rule: Rule, tally: Tally, rows: Arrivals, n_select: int | None) -> list[int]:
    """Decide rows in order until the stream holds ``n_select``; return the positions chosen.

    The tally changes only once every decision is made, so an error leaves it as it was.
    Rows after the last selection wanted are not read.
    """
    run = _Run(rule, tally, n_select)
    size = _FIRST_BLOCK
    while run.n_read < len(rows) and run.count < run.quota:
        run.read(rows[run.n_read : run.n_read + size])
        size = min(2 * size, _LARGEST_BLOCK)
    run.commit(tally)
    return run.chosen


class _Run:
    """The work on one batch, apart from the tally until ``commit``."""

    def __init__(self, rule: Rule, tally: Tally, n_select: int | None) -> None:
        self.level, self.max_lfdr = rule["level"], rule["max_lfdr"]
        self.max_cost, self.max_excess = rule.get("max_cost", math.inf), rule.get("max_excess")
        self.quota = math.inf if n_select is None else n_select
        self.count, self.cost = len(tally["indices"]), tally["cost"]
        self.chosen: list[int] = []
        self.n_read = self.n_under_cap = self.n_similar = 0
        kernel, bound = rule["kernel"], rule["max_similarity"]
        self.pairs: Pairs | None = None
        if kernel is not None and bound is not None:
            kind = EveryPair if bounds_every_pair(rule) else MeanOfPairs
            self.pairs = kind(kernel, bound, tally)

    def allowance(self) -> float:
        """Return the largest expected cost that the next selection may have."""
        if self.max_excess is not None:
            excess = max(self.cost - self.level * self.count, 0)
            return min(self.max_lfdr, _FEEDBACK_CAP * self.level) * (1 - excess / self.max_excess)
        bound = self.level * (self.count + 1)
        return min(max(self.level, bound + TIE * abs(bound) - self.cost), self.max_cost)

    def read(self, block: Arrivals) -> None:
        """Decide one block.

        Each decision depends on the last, so the cost check is one comparison of Python floats
        a row. The kernel, which is nearly all of the work, is evaluated for many rows at once.
        """
        positions = np.flatnonzero(block.lfdr <= self.max_lfdr)
        rows = block if len(positions) == len(block) else block[positions]
        pairs, allowance = self.pairs, self.allowance()
        n_read, n_under_cap = len(block), len(rows)
        if pairs is not None:
            pairs.open(rows)
        for i, cost in enumerate(rows.cost.data):
            if cost > allowance:
                continue
            if pairs is not None and not pairs.admit(i, allowance):
                self.n_similar += 1
                continue
            self.chosen.append(self.n_read + positions.item(i))
            self.count += 1
            self.cost += cost
            allowance = self.allowance()
            if self.count == self.quota:
                n_read, n_under_cap = positions.item(i) + 1, i + 1
                break
        self.n_read += n_read
        self.n_under_cap += n_under_cap

    def commit(self, tally: Tally) -> None:
        """Write the outcome into the tally."""
        tally["indices"].extend([tally["n_seen"] + position for position in self.chosen])
        tally["n_seen"] += self.n_read
        tally["cost"] = self.cost
        rejected = tally["n_rejected"]
        rejected["max_lfdr"] += self.n_read - self.n_under_cap
        rejected["risk"] += self.n_under_cap - self.n_similar - len(self.chosen)
        rejected["similarity"] += self.n_similar
        if self.pairs is not None and self.chosen:
            self.pairs.commit(tally)


NOMINAL_QUOTA = 100  # What a forecast is for when the stream never stops.
_MOST_SELECTIONS, _MOST_ROWS = 1000, 500_000  # In one replay; the rest is extrapolated.
_SELECTIONS_IN_ALL, _FEWEST_REPLAYS, _MOST_REPLAYS = 800, 3, 40
_ROWS_IN_ALL = 50_000  # A slow rule gets fewer replays.
_FIRST_ROWS = 4096
_REFUSALS_IN_A_STALL = 20


@dataclass(frozen=True)
class Forecast:
    """What the replays found. The lengths are infinite if the rule never starts, or stalls."""

    stopping_time: float
    warm_up: float  # The mean number of rows before the k-th selection is sought, over k.
    is_extrapolated: bool
    picks: Array  # The rows selected, over all replays.


def replay(rule: Rule, rows: Arrivals, n_select: int | None, seed: Seed) -> Forecast:
    """Run fresh streams over the shuffled rows; one seed gives every rule the same shuffles.

    No row comes twice in a replay, since it would be perfectly similar to itself. Where the rows
    run out first, the pace over their second half is taken to continue.
    """
    quota = n_select or NOMINAL_QUOTA
    goal, rng = min(quota, _MOST_SELECTIONS), seed.stream("replays")
    n_wanted = min(max(_SELECTIONS_IN_ALL // goal, _FEWEST_REPLAYS), _MOST_REPLAYS)
    times, picks, n_stalled = [], [], 0
    n_read: list[int] = []
    for entropy in rng.integers(2**63, size=n_wanted):
        if len(n_read) >= _FEWEST_REPLAYS and sum(n_read) >= _ROWS_IN_ALL:
            break
        tally, order, is_stalled = _replay_once(rule, rows, goal, np.random.default_rng(entropy))
        n_stalled += is_stalled
        times.append(np.array(tally["indices"], dtype=np.intp) + 1)
        picks.append(order[tally["indices"]])
        n_read.append(tally["n_seen"])
    chosen, runs = np.concatenate(picks), list(zip(times, n_read, strict=True))
    n_replays = len(runs)
    if not len(chosen) or 2 * n_stalled > n_replays:
        return Forecast(math.inf, math.inf, True, chosen)
    n_late = sum(np.count_nonzero(2 * each > n) for each, n in runs)
    wait = sum(n_read) / (2 * n_late or len(chosen))
    ends, totals = [], []
    for each, n in runs:
        n_left = quota - len(each)
        ends.append(n + n_left * wait)
        totals.append(each.sum() + n_left * (n + wait * (n_left + 1) / 2) - ends[-1])
    is_short = len(chosen) < quota * n_replays
    return Forecast(float(np.mean(ends)), float(np.mean(totals)) / quota, is_short, chosen)


def _replay_once(
    rule: Rule, rows: Arrivals, goal: int, rng: np.random.Generator
) -> tuple[Tally, Array, bool]:
    """Return one stream's final state, the order of its rows, and whether it stalled."""
    size, tally = min(len(rows), _MOST_ROWS), new_tally()
    # Most replays end early, so the other rows are shuffled only if these do not suffice.
    head = rng.choice(len(rows), min(size // 2, _FIRST_ROWS), replace=False)
    advance(rule, tally, rows[head], goal)
    if len(tally["indices"]) == goal:
        return tally, head, False
    others = np.delete(np.arange(len(rows)), head)
    order = np.concatenate([head, rng.choice(others, size - len(head), replace=False)])
    advance(rule, tally, rows[order[len(head) : size // 2]], goal)
    refused = tally["n_rejected"]["similarity"]
    if len(tally["indices"]) == goal or advance(rule, tally, rows[order[size // 2 :]], goal):
        return tally, order, False
    return tally, order, tally["n_rejected"]["similarity"] - refused >= _REFUSALS_IN_A_STALL


def check_quota(n_select: Any) -> int | None:
    """Return ``n_select``, where None means that the stream never stops."""
    return None if n_select is None else check_count(n_select, "n_select")


def check_up_to_one(value: Any, name: str) -> float:
    """Return ``value`` as a float in (0, 1]."""
    return 1.0 if check_number(value, name) == 1 else check_share(value, f"{name}, unless it is 1,")


def as_column(values: Any, name: str, n_rows: int | None = None) -> Array:
    """Return one finite number a row; given ``n_rows``, a single number serves for all."""
    if n_rows is not None and np.ndim(values) == 0:
        return np.full(n_rows, check_number(values, name))
    column = as_floats(values, f"The values of {name}")
    if column.shape[1:] not in ((), (1,)) or n_rows not in (None, len(column)):
        rows = "row" if n_rows is None else f"of {n_rows} rows"
        raise ValueError(f"{name} must hold one number for each {rows}, got shape {column.shape}.")
    return column.ravel()


def as_mask(values: Any, name: str, hint: str) -> Array:
    """Return one boolean a row, from booleans or from 0 and 1."""
    array = as_target(values)
    if array.ndim != 1 or array.dtype.kind not in "biuf" or not np.isin(array, (0, 1)).all():
        raise ValueError(f"{name} must hold one boolean for each row, {hint}.")
    return array.astype(bool)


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
    n_rows = check_rows(lfdr)
    if n_bad := np.count_nonzero((lfdr < 0) | (lfdr > 1)):
        raise ValueError(f"lfdr holds probabilities, but is outside [0, 1] in {n_bad} rows.")
    false_cost = as_column(false_cost, "false_cost", n_rows)
    true_cost = as_column(true_cost, "true_cost", n_rows)
    is_rate = (false_cost == 1).all() and not true_cost.any()
    rule = Rule(
        level=check_share(alpha, "alpha") if is_rate else check_number(alpha, "alpha"),
        max_lfdr=check_up_to_one(max_lfdr, "max_lfdr"),
        max_similarity=None,
        kernel=rbf(check_number(gamma, "gamma", 0)),
    )
    matrix = None
    if max_similarity is not None:
        if features is None:
            raise ValueError("max_similarity needs features to measure the similarity on.")
        rule["max_similarity"] = check_number(max_similarity, "max_similarity", 0)
        matrix = as_features(features, n_rows)
    rows = Arrivals.build(lfdr, false_cost, true_cost, matrix)
    selected = np.zeros(n_rows, bool)
    selected[advance(rule, new_tally(), rows, check_quota(n_select))] = True
    return selected
