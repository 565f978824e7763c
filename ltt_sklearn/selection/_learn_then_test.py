"""Learn then Test for the settings of II-COS, when the selector has a ``delta``."""

import itertools
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import rel_entr
from sklearn.base import clone

from ltt_sklearn._certification._certify import Tested, certify
from ltt_sklearn._certification._defaults import choose_p_values
from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._core._grid import Grid, observed_axis, parse_grid
from ltt_sklearn._core._losses import Flips, SweptLosses, TableLosses
from ltt_sklearn._utils import Array, Setting
from ltt_sklearn._utils._random import Seed
from ltt_sklearn._utils._validation import check_plugin, check_size, declared
from ltt_sklearn.p_values import BestBet, PValue
from ltt_sklearn.procedures import FixedSequence, FWERProcedure, Problem
from ltt_sklearn.procedures._base import shuffled_rows
from ltt_sklearn.selection._rule import (
    NOMINAL_QUOTA,
    TIE,
    Arrivals,
    Rule,
    bounds_every_pair,
    gram,
    replay,
)

MAX_SETTINGS, MAX_PROBED_SETTINGS = 10_000, 500
_LEVELS = (0.25, 0.5, 0.75, 0.9, 1.0)  # Of the way from the lowest expected cost to α.
_CAPS = (0.05, 0.2, 0.5, 1.0)
_N_CAPS = 100
_PRIOR_ROWS = 50  # Labels correct a forecast by half once this many selections have one.


def rule_at(rule: Rule, setting: Setting) -> Rule:
    """Return the rule that a λ stands for; with no similarity, its caps and no running mean."""
    changed: Any = {**rule, **setting}
    return changed if rule["kernel"] is not None else changed | {"level": math.inf}


def sets_max_lfdr(lambda_grid: Any) -> bool:
    """Tell whether a user's grid holds values of ``max_lfdr``, as a plain list does."""
    if lambda_grid is None:
        return False
    names = _names_in(lambda_grid)
    return names is None or "max_lfdr" in names


def _names_in(lambda_grid: Any) -> set[str] | None:
    """Return the parameters that a user's grid names; None for a plain list of values."""
    blocks = [lambda_grid] if isinstance(lambda_grid, Mapping) else lambda_grid
    if isinstance(blocks, (list, tuple)) and all(isinstance(b, Mapping) for b in blocks):
        return set(itertools.chain(*blocks))
    return None


def _correction(found: list[tuple[float, int]]) -> float:
    """Pool rules' mean errors of cost by their labelled picks, and shrink the result to 0."""
    surprises, counts = np.transpose(sorted(found))  # Sorted, so that a grid's order plays no part.
    n_known = counts.mean()  # The rules pick many of the same rows.
    return float(np.average(surprises, weights=counts) * n_known / (n_known + _PRIOR_ROWS))


@dataclass(frozen=True)
class Outlook:
    """What the untested rows say about one setting. Waits are infinite if it would not finish."""

    risk: float  # On the p-values' scale.
    stopping_time: float
    wait: float  # Labelled rows that a probe reads.
    warm_up: float  # Further rows that it reads, which need no label.
    n_picks: int  # Distinct rows behind this forecast.
    is_extrapolated: bool = False  # The replays ended before the quota was full.

    def margin(self, n_probes: float) -> float:
        """Return the rows to allow for that many probes, as a multiple of the forecast."""
        return 1 + 2 * math.sqrt(2 / max(n_probes, 1) + 1 / max(self.n_picks, 1))


@dataclass(frozen=True, eq=False)
class Planner:
    """Forecasts from the untested rows: the labelled ones first, and then any unlabeled."""

    rule: Rule  # The user's own settings.
    constraint: Constraint
    n_select: int | None
    rows: Arrivals
    realized_cost: Array
    n_labelled: int  # Rows kept for the test.
    n_unlabeled: int
    seed: Seed

    @property
    def has_state(self) -> bool:
        """Whether a decision depends on the earlier ones, so that testing takes probes."""
        return self.rule["kernel"] is not None

    def plan(self, lambda_grid: Any) -> tuple[Grid, list[Outlook], list[int]]:
        """Return the grid, its outlooks and the order to test it in."""
        grid = self._default_grid() if lambda_grid is None else self._user_grid(lambda_grid)
        outlooks = self._outlooks([rule_at(self.rule, grid[j]) for j in range(len(grid))])
        # The values break ties, so that the order in which the grid was written plays no part.
        ranked = sorted(
            range(len(grid)),
            key=lambda j: (
                -self.promise(outlooks[j]),
                outlooks[j].stopping_time,
                not outlooks[j].n_picks,
                sorted(grid[j].items()),
            ),
        )
        chain = ranked[:1]
        for j in ranked[1:]:
            if outlooks[j].stopping_time < outlooks[chain[-1]].stopping_time:
                chain.append(j)
        if lambda_grid is not None:
            return grid, outlooks, list(dict.fromkeys(chain + ranked))
        values = {name: column[chain] for name, column in grid.values.items()}
        kept = Grid(
            values, None if self.has_state else (len(chain),), np.arange(len(chain)), "reserved"
        )
        return kept, [outlooks[j] for j in chain], list(range(len(chain)))

    def n_probes(self, outlook: Outlook) -> float:
        """Return how many probes the tested rows will bear, before rounding down."""
        n_rows = self.n_labelled + self.n_unlabeled
        n = min(self.n_labelled / outlook.wait, n_rows / (outlook.wait + outlook.warm_up))
        if not self.has_state:
            return n
        # More probes than this would cost time and add little power.
        return min(n / outlook.margin(n), max(2000, 100 / self.constraint.unit_alpha))

    def promise(self, outlook: Outlook) -> float:
        """Return about minus the log of the p-value to expect; negative if the risk is too high."""
        risk, alpha = outlook.risk, self.constraint.unit_alpha
        if math.isinf(outlook.wait):
            return -math.inf
        if risk >= alpha:
            return alpha - risk
        if not self.constraint.bounded:
            return self.n_probes(outlook) * (alpha - risk) ** 2
        return self.n_probes(outlook) * (rel_entr(risk, alpha) + rel_entr(1 - risk, 1 - alpha))

    def _outlooks(self, rules: list[Rule]) -> list[Outlook]:
        """Forecast each rule by its expected costs, corrected by the labels of its picks.

        The local FDR sees the score alone, and a similarity bound favours unusual rows. Replays
        pick few labelled rows, so rules with one bound share a correction: with one each, the
        luckiest would be tested first.
        """
        outlooks, surprises = [], defaultdict(list)
        families = [rule["max_similarity"] if self.has_state else j for j, rule in enumerate(rules)]
        for rule, family in zip(rules, families, strict=True):
            outlook, picks = self._outlook(rule)
            outlooks.append(outlook)
            if len(known := picks[picks < len(self.realized_cost)]):
                surprise = np.mean(self.realized_cost[known] - self.rows.cost[known])
                surprises[family].append((surprise, int(np.count_nonzero(np.bincount(known)))))
        shifts = {family: _correction(found) for family, found in surprises.items()}
        risks = [each.risk + shifts.get(f, 0) for each, f in zip(outlooks, families, strict=True)]
        units = self.constraint.to_unit(np.clip(risks, *self.constraint.bounds)).tolist()
        return [replace(each, risk=risk) for each, risk in zip(outlooks, units, strict=True)]

    def _outlook(self, rule: Rule) -> tuple[Outlook, Array]:
        """Return an outlook whose risk is the mean expected cost, and the picks behind it."""
        quota = self.n_select or NOMINAL_QUOTA
        if self.has_state:
            forecast = replay(rule, self.rows, quota, self.seed)
            picks, time, warm_up = forecast.picks, forecast.stopping_time, forecast.warm_up
            is_short = forecast.is_extrapolated
        else:
            is_cheap = self.rows.cost <= rule.get("max_cost", math.inf)
            picks = np.flatnonzero(is_cheap & (self.rows.lfdr <= rule["max_lfdr"]))
            warm_up, is_short = 0.0, False
            time = quota * len(self.rows) / len(picks) if len(picks) else math.inf
        if not len(picks):
            return Outlook(math.nan, math.inf, math.inf, math.inf, 0), picks
        risk, n_picks = self.rows.cost[picks].mean(), np.count_nonzero(np.bincount(picks))
        return Outlook(float(risk), time, time / quota, warm_up, int(n_picks), is_short), picks

    def _default_grid(self) -> Grid:
        top, alpha = self.rule["max_lfdr"], self.rule["level"]
        costs = self.rows.cost[self.rows.lfdr <= top]
        if not self.has_state and not self.constraint.binary and len(costs):
            return parse_grid(observed_axis(costs, _N_CAPS, 1, halfway=True), ["max_cost"])
        if not self.has_state:
            caps = observed_axis(self.rows.lfdr, _N_CAPS, 1, halfway=True).clip(max=top)
            return parse_grid(np.union1d(caps, [top]), ["max_lfdr"])
        floor = min(self.rows.cost.min(), alpha)
        axes: dict[str, list[Any]] = {
            "level": [float(f"{floor + share * (alpha - floor):.3g}") for share in _LEVELS[:-1]],
            "max_lfdr": [min(cap, top) for cap in _CAPS],
            "max_similarity": [self.rule["max_similarity"]],
        }
        return parse_grid(axes | {"level": [*axes["level"], alpha]}, None)

    def _user_grid(self, lambda_grid: Any) -> Grid:
        allowed = ["level", "max_lfdr", "max_similarity"]
        allowed = allowed if self.has_state else ["max_lfdr", "max_cost"]
        names = _names_in(lambda_grid)
        if names and (unknown := sorted(names - set(allowed))):
            hint = (
                ""
                if self.has_state
                else " With no similarity, the rule is max_lfdr alone, or max_cost."
            )
            raise ValueError(f"lambda_grid may set {allowed}, got {unknown}.{hint}")
        unnamed = allowed if self.has_state else ["max_lfdr"]
        grid = parse_grid(lambda_grid, unnamed if names is None else None)
        if not self.has_state and len(grid.values) > 1:
            raise ValueError(
                "lambda_grid may set max_lfdr or max_cost, but not both. Give the selector itself "
                "one max_lfdr, and put max_cost in the grid."
            )
        limit = MAX_PROBED_SETTINGS if self.has_state else MAX_SETTINGS
        check_size(len(grid), limit, "points in a selector's lambda_grid", "Use a coarser grid.")
        own: dict[str, Any] = {**self.rule, "level": math.inf, "max_cost": math.inf}
        for name, values in grid.values.items():
            if values.dtype.kind not in "iuf":
                raise ValueError(f"The values of {name!r} in lambda_grid must be numbers.")
            if values.max() > own[name]:
                raise ValueError(
                    f"lambda_grid has {name}={values.max():g}, above the selector's own "
                    f"{own[name]:g}. The grid may only tighten max_lfdr and max_similarity."
                )
        return grid


_CELLS_IN_A_CALL = 4000  # This much arithmetic takes about as long as one more call of a kernel.


class Streams:
    """Streams under a similarity, advanced together. Rows go by their positions in ``rows``."""

    def __init__(self, rule: Rule, rows: Arrivals, n_streams: int, n_select: int) -> None:
        kernel, bound = rule["kernel"], rule["max_similarity"]
        if kernel is None or bound is None or "max_excess" in rule:
            raise NotImplementedError("Only rules with a similarity and no feedback are probed.")
        self.rule, self.rows, self.kernel, self.is_max = rule, rows, kernel, bounds_every_pair(rule)
        self.bound = bound if self.is_max else bound + TIE * abs(bound)
        self.count = np.zeros(n_streams, np.intp)
        self.chosen = np.zeros((n_streams, n_select), np.intp)
        self.weights = np.zeros((n_streams, n_select))
        self.cost, self.weight, self.similarity, self.pair_weight = np.zeros((4, n_streams))

    def select_one(self, active: Array, dealt: Array, limit: Array) -> Array:
        """Let each active stream read its row of ``dealt``; return how many entries it read.

        It stops at its first selection, or at its ``limit``. ``active`` is in rising order.
        """
        level = self.rule["level"]
        total = level * (self.count[active] + 1)
        allowance = np.maximum(level, total + TIE * np.abs(total) - self.cost[active])
        allowance = allowance.clip(max=self.rule.get("max_cost", math.inf))
        hand, place = np.nonzero(
            (self.rows.lfdr[dealt] <= self.rule["max_lfdr"])
            & (self.rows.cost[dealt] <= allowance[:, None])
            & (np.arange(dealt.shape[1]) < limit[:, None])
        )
        stream, row = active[hand], dealt[hand, place]
        weight, pulls = 1 - self.rows.lfdr[row], self._pulls(stream, row)
        similarity = self.similarity[stream] + weight * pulls
        pair_weight = self.pair_weight[stream] + weight * self.weight[stream]
        if self.is_max:
            passed = np.flatnonzero((pulls <= self.bound) | (self.count[stream] == 0))
        else:
            passed = np.flatnonzero(similarity <= self.bound * pair_weight)
        first = passed[np.diff(hand[passed], prepend=-1) > 0]
        stream, row, weight = stream[first], row[first], weight[first]
        self.chosen[stream, self.count[stream]] = row
        self.weights[stream, self.count[stream]] = weight
        self.similarity[stream], self.pair_weight[stream] = similarity[first], pair_weight[first]
        self.cost[stream] += self.rows.cost[row]
        self.weight[stream] += weight
        self.count[stream] += 1
        n_read = limit.copy()
        n_read[hand[first]] = place[first] + 1
        return n_read

    def _pulls(self, stream: Array, row: Array) -> Array:
        """Return each row's weighted similarity to its stream's selections, or the largest."""
        features, pulls = self.rows.features, np.zeros(len(row))
        streams, starts, sizes = np.unique(stream, return_index=True, return_counts=True)
        depth = self.count[streams].max(initial=0)
        is_small = len(row) * depth * features.shape[1] <= _CELLS_IN_A_CALL * len(streams)
        # The bound on every pair has no slack for rounding, so it takes a live stream's arithmetic.
        if self.kernel["metric"] == "rbf" and is_small and not self.is_max:
            chosen, squares = self.chosen[streams, :depth], np.zeros((len(row), depth))
            for column in features.T:
                gaps = np.repeat(column[chosen], sizes, axis=0)
                gaps -= column[row, None]
                squares += np.square(gaps, out=gaps)
            squares *= -self.kernel["params"]["gamma"]
            return np.einsum("ij,ij->i", np.exp(squares, out=squares), self.weights[stream, :depth])
        for each, start, end in zip(streams, starts, starts + sizes, strict=True):
            if count := self.count[each]:
                held = features.take(self.chosen[each, :count], axis=0)
                values = gram(self.kernel, features.take(row[start:end], axis=0), held)
                weights = self.weights[each, :count]
                pulls[start:end] = values.max(axis=1) if self.is_max else values @ weights
        return pulls


GAVE_UP, OUT_OF_ROWS = -1, -2
_MOST_DEALT = 200_000  # Rows in one round, over all streams.
_FIRST_WAVE = 0.8  # The share of the probes that finish before the others start.


def run_probes(
    streams: Streams, places: Array, n_labelled: int, wait: float, patience: int
) -> Array:
    """Return the labelled row that each probe selects, or ``GAVE_UP`` or ``OUT_OF_ROWS``.

    A probe at place k runs a fresh stream to k - 1 selections on unlabeled rows (on labelled
    ones when those are spent), and then to the k-th on labelled rows. The labelled rows come
    first in ``streams.rows``. No row is read twice, and no probe reads more than ``patience``
    rows. ``wait``, the forecast of the rows for a selection, only sets the pace.
    """
    labelled, unlabeled = np.split(np.arange(len(streams.rows)), [n_labelled])
    left, is_early = (
        np.full(len(places), patience),
        np.arange(len(places)) < _FIRST_WAVE * len(places),
    )
    # In one wave, a slight lack of rows would leave every probe half done.
    for goals in (places * is_early, places * ~is_early):
        unlabeled = _deal(streams, goals - 1, unlabeled, left, wait)
        labelled = _deal(streams, goals - 1, labelled, left, wait)
        labelled = _deal(streams, goals * (streams.count == goals - 1), labelled, left, wait)
    picks = streams.chosen[np.arange(len(places)), places - 1]
    return np.where(streams.count == places, picks, np.where(left > 0, OUT_OF_ROWS, GAVE_UP))


def _deal(streams: Streams, goals: Array, queue: Array, left: Array, wait: float) -> Array:
    """Run the streams to their goals, while the rows in ``queue`` last; return those unread.

    In a round, each stream gets a few rows and reads them up to its first selection. The rest
    have decided nothing, and go back to the head of the queue. ``left`` counts down the rows that
    each stream may still read.
    """
    n_streams = np.count_nonzero(streams.count < goals)
    while len(active := np.flatnonzero((streams.count < goals) & (left > 0))[: len(queue)]):
        wanted = wait * max(1, n_streams / (8 * len(active)))  # The last streams are slow ones.
        size = max(int(min(wanted, min(len(queue), _MOST_DEALT) / len(active))), 1)
        dealt = queue[: size * len(active)].reshape(-1, size)
        n_read = streams.select_one(active, dealt, np.minimum(left[active], size))
        left[active] -= n_read
        unread, queue = dealt[np.arange(size) >= n_read[:, None]], queue[n_read.sum() :]
        queue[: len(unread)] = unread
    return queue


@dataclass(frozen=True, eq=False)
class PlannedProblem(Problem):
    """A problem whose "safest first" order was forecast from rows that are not tested."""

    _sequence: tuple[int, ...] = ()

    def safest_first(self) -> Array:
        return np.array(self._sequence, dtype=np.intp)


@dataclass(frozen=True, eq=False)
class ProbeProblem(PlannedProblem):
    """A problem whose rows are probes."""

    def split(self, train_size: float) -> tuple[Problem, Problem]:
        """Refuse: the two sides would not be independent."""
        raise ValueError(
            "With a Similarity, IICOSSelector cannot use a procedure that splits the rows, such "
            "as SplitFixedSequence or ParetoTesting, because probes at different settings share "
            "rows. Leave procedure=None, which learns an order on untested rows, or use Holm()."
        )


UNTESTED_SHARE, UNLABELED_PLANNING_SHARE = 0.3, 0.1
_PATIENCE = 10  # A probe gives up after this many forecast stream lengths, and spares the rest.


@dataclass(frozen=True, eq=False)
class Trial:
    """A test, and what the summary says about it. It lives during ``fit``."""

    tested: Tested
    planner: Planner
    outlooks: list[Outlook]
    n_unfinished: Array  # For each λ, the probes that were given the worst loss.
    n_labelled: int
    n_unlabeled: int


def split_rows(n_rows: int, seed: Seed) -> tuple[Array, Array]:
    """Return part 1, which shapes everything, and part 2, which is tested; both shuffled."""
    order, cut = shuffled_rows(n_rows, seed), math.ceil(UNTESTED_SHARE * n_rows)
    return order[:cut], order[cut:]


def choose_tools(
    p_value: Any, procedure: Any, constraint: Constraint, n_rows: int
) -> tuple[PValue, FWERProcedure]:
    """Return the user's p-value and procedure, or the defaults."""
    (test,) = choose_p_values(p_value, [constraint], n_rows, None)
    procedure = FixedSequence(order="safest") if procedure is None else procedure
    return test, clone(check_plugin(procedure, "procedure", FWERProcedure))


def run_trial(
    rule: Rule,
    constraint: Constraint,
    n_select: int | None,
    labelled: Arrivals,
    realized_cost: Array,
    unlabeled: Arrivals,
    *,
    lambda_grid: Any,
    test: PValue,
    procedure: FWERProcedure,
    delta: float,
    seed: Seed,
) -> Trial:
    """Plan on part 1 and some unlabeled rows, and test on the others.

    ``labelled`` must have been read with what part 1 of ``split_rows`` alone taught.
    """
    _check_disjoint(labelled.lfdr, unlabeled.lfdr)
    first, second = split_rows(len(labelled), seed)
    order = seed.stream("unlabeled rows").permutation(len(unlabeled))
    cut = len(order) if rule["kernel"] is None else int(UNLABELED_PLANNING_SHARE * len(order))
    pool, spare = labelled[first] + unlabeled[order[:cut]], unlabeled[order[cut:]]
    planner = Planner(
        rule, constraint, n_select, pool, realized_cost[first], len(second), len(spare), seed
    )
    grid, outlooks, sequence = planner.plan(lambda_grid)
    objective = -np.array([outlook.stopping_time for outlook in outlooks])
    loss = constraint.to_unit(realized_cost)
    loss = realized_cost == constraint.bounds[1] if constraint.binary else loss
    shared: dict[str, Any] = {
        "grid": grid,
        "tests": [test],
        "_objective": lambda rows: objective,
        "_seed": seed,
        "_sequence": tuple(sequence),
    }
    problem: PlannedProblem
    if planner.has_state:
        rows = labelled[second] + spare
        table, n_unfinished = _probe(planner, grid, outlooks, rows, loss[second], test)
        # Probes at different settings are different rows, so no proof about nesting applies.
        probed = replace(
            constraint,
            structure=None,
            safer=dict.fromkeys(grid.values, -1),
            noun="test selections",
            source=f"{constraint.source} under a Similarity",
        )
        problem = ProbeProblem(
            constraints=[probed], _losses=[table], _n_rows=len(table.values), **shared
        )
    else:
        (cap,) = grid.values
        costs = np.where(labelled.lfdr <= rule["max_lfdr"], labelled.cost, np.inf)
        flips = (Flips(cap, -(costs if cap == "max_cost" else labelled.lfdr)[None], -1),)
        counted = np.repeat([[False], [True]], len(loss), axis=1)
        problem = PlannedProblem(
            constraints=[replace(constraint, safer={cap: -1}, noun="selected rows")],
            _losses=[SweptLosses(grid, flips, np.stack([np.zeros_like(loss), loss]), counted)],
            _n_rows=len(loss),
            _n_reserved=len(first),
            **shared,
        )
        n_unfinished = np.zeros(len(grid), np.intp)
    return Trial(
        certify(problem, procedure, delta),
        planner,
        outlooks,
        n_unfinished,
        len(labelled),
        len(unlabeled),
    )


def _probe(
    planner: Planner,
    grid: Grid,
    outlooks: list[Outlook],
    rows: Arrivals,
    loss: Array,
    test: PValue,
) -> tuple[TableLosses, Array]:
    """Return each probe's loss at each λ, and the number that did not finish.

    ``rows`` are the tested ones, starting with those that have a ``loss``.
    """
    if planner.n_select is None or not planner.constraint.bounded:
        raise ValueError(
            "A certificate under a Similarity is about the n_select-th selection, and counts an "
            "unfinished probe as the worst cost. Give n_select, and max_loss if the costs vary."
        )
    counts = np.array([int(planner.n_probes(outlook)) for outlook in outlooks])
    rng = planner.seed.stream("probes")
    places = rng.integers(1, planner.n_select, max(counts.max(), 1), endpoint=True)
    values, n_unfinished = np.ones((len(places), len(grid))), np.zeros(len(grid), np.intp)
    for j in np.flatnonzero(counts).tolist():
        count, outlook = counts[j], outlooks[j]
        streams = Streams(rule_at(planner.rule, grid[j]), rows, count, planner.n_select)
        patience = math.ceil(_PATIENCE * outlook.stopping_time)
        picks = run_probes(streams, places[:count], len(loss), outlook.wait, patience)
        if OUT_OF_ROWS in picks and not _rises_with_each_loss(test):
            picks[:] = OUT_OF_ROWS  # Which probes went short depends on the others.
        finished = np.flatnonzero(picks >= 0)
        values[finished, j], n_unfinished[j] = loss[picks[finished]], count - len(finished)
    return TableLosses(values, np.arange(len(places))[:, None] < counts), n_unfinished


def _rises_with_each_loss(test: PValue) -> bool:
    return declared(test).on_counts or type(test) is BestBet


def _check_disjoint(labelled: Array, unlabeled: Array) -> None:
    """Refuse unlabeled rows that hold the labelled ones in order; single repeats may be chance."""
    if np.count_nonzero(np.diff(labelled)) >= 64 and labelled.tobytes() in unlabeled.tobytes():
        raise ValueError(
            "X_unlabeled includes the calibration rows, and a row that is used twice voids the "
            "certificate. Leave them out of it."
        )
