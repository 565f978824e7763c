"""Learn then Test for the settings of II-COS, when the selector has a ``delta``.

The rows are split. One part plans the settings and their order, and the other tests them. With no
similarity, a setting is a threshold and each tested row is one observation. With one, decisions
depend on each other, so each observation is the last selection of its own *test stream*, which
the proof calls a probe.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import rel_entr

from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._core._grid import Grid, observed_axis, parse_grid
from ltt_sklearn._core._losses import Flips, SweptLosses, TableLosses
from ltt_sklearn._engine._calibrate import Tested, certify
from ltt_sklearn._utils import Array, Setting
from ltt_sklearn._utils._random import Seed
from ltt_sklearn._utils._validation import check_size, declared
from ltt_sklearn.p_values import PValue
from ltt_sklearn.procedures import FWERProcedure, Problem
from ltt_sklearn.procedures._base import shuffled_rows
from ltt_sklearn.selection._rule import (
    DEFAULT_N_SELECT,
    TOLERANCE,
    Candidates,
    Forecast,
    Rule,
    bounds_every_pair,
    simulate,
)
from ltt_sklearn.selection._similarity import kernel_matrix

MAX_SETTINGS = 10_000
MAX_SETTINGS_WITH_SIMILARITY = 500
# The shares of the labelled and of the unlabeled rows that are used to plan, and not to test.
UNTESTED_SHARE = 0.3
UNLABELED_PLANNING_SHARE = 0.1
# The default grid. Levels are shares of the way from the lowest expected cost to alpha.
_LEVELS = (0.25, 0.5, 0.75, 0.9)
_CAPS = (0.05, 0.2, 0.5, 1.0)
_N_THRESHOLDS = 100
_PRIOR_ROWS = 50  # Labels correct a forecast by half once this many selections have one.


def rule_at(rule: Rule, setting: Setting) -> Rule:
    """Return the rule at one setting of the grid. With no similarity it has no running mean."""
    changed: Any = {**rule, **setting}
    if rule["kernel"] is None:
        changed["level"] = math.inf
    return changed


def sets_max_lfdr(lambda_grid: Any) -> bool:
    """Return True if a user's grid holds values of ``max_lfdr``, as a plain list does."""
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


def _correction(errors: list[tuple[float, int]]) -> float:
    """Average the errors of some forecasts by their labelled picks, and shrink the result to 0."""
    means, counts = np.transpose(sorted(errors))  # Sorted, so that a grid's order plays no part.
    n_known = counts.mean()  # The rules pick many of the same rows.
    return float(np.average(means, weights=counts) * n_known / (n_known + _PRIOR_ROWS))


@dataclass(frozen=True)
class SettingForecast:
    """What the untested rows say about one setting. Waits are infinite if it would not finish."""

    risk: float  # On the p-values' scale.
    stopping_time: float
    wait: float  # Labelled rows that a test stream reads.
    warm_up: float  # Further rows that it reads, which need no label.
    n_picks: int  # Distinct rows behind this forecast.
    is_extrapolated: bool = False  # The simulated streams ended before n_select.


@dataclass(frozen=True, eq=False)
class Planner:
    """Forecasts from the untested rows: the labelled ones first, and then any unlabeled."""

    rule: Rule  # The user's own settings.
    constraint: Constraint
    n_select: int | None
    rows: Candidates
    realized_cost: Array
    n_labelled: int  # Rows kept for the test.
    n_unlabeled: int
    seed: Seed

    @property
    def has_similarity(self) -> bool:
        """Whether a decision depends on earlier ones, so that testing needs whole streams."""
        return self.rule["kernel"] is not None

    def plan(self, lambda_grid: Any) -> tuple[Grid, list[SettingForecast], list[int]]:
        """Return the grid, its forecasts and the order to test it in."""
        grid = self._default_grid() if lambda_grid is None else self._user_grid(lambda_grid)
        forecasts = self._forecast_all([rule_at(self.rule, grid[j]) for j in range(len(grid))])
        # The values break ties, so that the order in which the grid was written plays no part.
        ranked = sorted(
            range(len(grid)),
            key=lambda j: (
                -self.expected_evidence(forecasts[j]),
                forecasts[j].stopping_time,
                not forecasts[j].n_picks,
                sorted(grid[j].items()),
            ),
        )
        chain = ranked[:1]
        for j in ranked[1:]:
            if forecasts[j].stopping_time < forecasts[chain[-1]].stopping_time:
                chain.append(j)
        if lambda_grid is not None:
            return grid, forecasts, list(dict.fromkeys(chain + ranked))
        values = {name: column[chain] for name, column in grid.values.items()}
        shape = None if self.has_similarity else (len(chain),)
        kept = Grid(values, shape, np.arange(len(chain)), "reserved")
        return kept, [forecasts[j] for j in chain], list(range(len(chain)))

    def n_observations(self, forecast: SettingForecast) -> float:
        """Return how many selections, or test streams, the tested rows are expected to give."""
        n_rows = self.n_labelled + self.n_unlabeled
        n = min(self.n_labelled / forecast.wait, n_rows / (forecast.wait + forecast.warm_up))
        if not self.has_similarity:
            return n
        # Leave two standard errors to spare, so that few streams run out of rows.
        margin = 1 + 2 * math.sqrt(2 / max(n, 1) + 1 / max(forecast.n_picks, 1))
        # More streams than this would cost time and add little power.
        return min(n / margin, max(2000, 100 / self.constraint.unit_alpha))

    def expected_evidence(self, forecast: SettingForecast) -> float:
        """Return about minus the log of the p-value to expect; negative if the risk is too high."""
        risk = forecast.risk
        alpha = self.constraint.unit_alpha
        if math.isinf(forecast.wait):
            return -math.inf
        if risk >= alpha:
            return alpha - risk
        n = self.n_observations(forecast)
        if not self.constraint.bounded:
            return n * (alpha - risk) ** 2
        return n * (rel_entr(risk, alpha) + rel_entr(1 - risk, 1 - alpha))

    def _forecast_all(self, rules: list[Rule]) -> list[SettingForecast]:
        """Forecast each rule by its expected costs, corrected by the labels of its picks.

        The local FDR sees the score alone, and a similarity bound favours unusual rows.
        Simulations pick few labelled rows, so rules with the same bound share a correction: with
        one each, the luckiest would be tested first.
        """
        forecasts = []
        errors = defaultdict(list)
        for j, rule in enumerate(rules):
            family = rule["max_similarity"] if self.has_similarity else j
            forecast, picks = self._forecast(rule)
            forecasts.append((forecast, family))
            if len(known := picks[picks < len(self.realized_cost)]):
                error = np.mean(self.realized_cost[known] - self.rows.cost[known])
                errors[family].append((error, int(np.count_nonzero(np.bincount(known)))))
        shifts = {family: _correction(found) for family, found in errors.items()}
        risks = [forecast.risk + shifts.get(family, 0) for forecast, family in forecasts]
        units = self.constraint.to_unit(np.clip(risks, *self.constraint.bounds)).tolist()
        return [replace(each, risk=risk) for (each, _), risk in zip(forecasts, units, strict=True)]

    def _forecast(self, rule: Rule) -> tuple[SettingForecast, Array]:
        """Return a forecast whose risk is the mean expected cost, and the picks behind it."""
        n_select = self.n_select or DEFAULT_N_SELECT
        if self.has_similarity:
            run = simulate(rule, self.rows, n_select, self.seed)
        else:
            is_cheap = self.rows.cost <= rule.get("max_cost", math.inf)
            picks = np.flatnonzero(is_cheap & (self.rows.lfdr <= rule["max_lfdr"]))
            run = Forecast(n_select * len(self.rows) / max(len(picks), 1), 0.0, False, picks)
        if not len(run.picks):
            return SettingForecast(math.nan, math.inf, math.inf, math.inf, 0), run.picks
        return SettingForecast(
            risk=float(self.rows.cost[run.picks].mean()),
            stopping_time=run.stopping_time,
            wait=run.stopping_time / n_select,
            warm_up=run.warm_up,
            n_picks=int(np.count_nonzero(np.bincount(run.picks))),
            is_extrapolated=run.is_extrapolated,
        ), run.picks

    def _default_grid(self) -> Grid:
        max_lfdr = self.rule["max_lfdr"]
        if self.has_similarity:
            alpha = self.rule["level"]
            lowest = min(self.rows.cost.min(), alpha)
            levels = [float(f"{lowest + share * (alpha - lowest):.3g}") for share in _LEVELS]
            axes = {
                "level": [*levels, alpha],
                "max_lfdr": [min(cap, max_lfdr) for cap in _CAPS],
                "max_similarity": [self.rule["max_similarity"]],
            }
            return parse_grid(axes, None)
        costs = self.rows.cost[self.rows.lfdr <= max_lfdr]
        if not self.constraint.binary and len(costs):
            return parse_grid(observed_axis(costs, _N_THRESHOLDS, 1, halfway=True), ["max_cost"])
        caps = observed_axis(self.rows.lfdr, _N_THRESHOLDS, 1, halfway=True).clip(max=max_lfdr)
        return parse_grid(np.union1d(caps, [max_lfdr]), ["max_lfdr"])

    def _user_grid(self, lambda_grid: Any) -> Grid:
        if self.has_similarity:
            allowed = unnamed = ["level", "max_lfdr", "max_similarity"]
            limit = MAX_SETTINGS_WITH_SIMILARITY
        else:
            allowed = ["max_lfdr", "max_cost"]
            unnamed = ["max_lfdr"]
            limit = MAX_SETTINGS
        names = _names_in(lambda_grid)
        if names and (unknown := sorted(names - set(allowed))):
            case = "With a similarity," if self.has_similarity else "With no similarity,"
            raise ValueError(f"{case} lambda_grid may set only {allowed}; got {unknown}.")
        grid = parse_grid(lambda_grid, unnamed if names is None else None)
        if not self.has_similarity and len(grid.values) > 1:
            raise ValueError(
                "lambda_grid may set max_lfdr or max_cost, but not both. Give the selector itself "
                "one max_lfdr, and put max_cost in the grid."
            )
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


_CELLS_PER_CALL = 4000  # This much arithmetic takes about as long as one more call of a kernel.


class ParallelStreams:
    """The rule of ``advance`` under a similarity, vectorised over many new streams.

    Rows are referred to by their positions in ``rows``.
    """

    def __init__(self, rule: Rule, rows: Candidates, n_streams: int, n_select: int) -> None:
        if rule["kernel"] is None or rule["max_similarity"] is None or "max_excess" in rule:
            raise NotImplementedError("Test streams need a rule with a similarity and no feedback.")
        self.rule = rule
        self.rows = rows
        self.kernel = rule["kernel"]
        self.is_max = bounds_every_pair(rule)
        self.bound = rule["max_similarity"]
        if not self.is_max:
            self.bound += TOLERANCE * abs(self.bound)
        self.count = np.zeros(n_streams, np.intp)
        self.chosen = np.zeros((n_streams, n_select), np.intp)
        self.weights = np.zeros((n_streams, n_select))
        self.cost, self.weight, self.similarity, self.pair_weight = np.zeros((4, n_streams))

    def select_one(self, active: Array, offered: Array, limit: Array) -> Array:
        """Let each active stream read its row of ``offered``; return how many entries it read.

        It stops at its first selection, or at its ``limit``. ``active`` is in rising order.
        """
        level = self.rule["level"]
        total = level * (self.count[active] + 1)
        allowance = np.maximum(level, total + TOLERANCE * np.abs(total) - self.cost[active])
        allowance = allowance.clip(max=self.rule.get("max_cost", math.inf))
        line, place = np.nonzero(
            (self.rows.lfdr[offered] <= self.rule["max_lfdr"])
            & (self.rows.cost[offered] <= allowance[:, None])
            & (np.arange(offered.shape[1]) < limit[:, None])
        )
        stream = active[line]
        row = offered[line, place]
        weight = 1 - self.rows.lfdr[row]
        closeness = self._closeness(stream, row)
        similarity = self.similarity[stream] + weight * closeness
        pair_weight = self.pair_weight[stream] + weight * self.weight[stream]
        if self.is_max:
            passed = np.flatnonzero((closeness <= self.bound) | (self.count[stream] == 0))
        else:
            passed = np.flatnonzero(similarity <= self.bound * pair_weight)
        first = passed[np.diff(line[passed], prepend=-1) > 0]
        stream, row, weight = stream[first], row[first], weight[first]
        self.chosen[stream, self.count[stream]] = row
        self.weights[stream, self.count[stream]] = weight
        self.similarity[stream] = similarity[first]
        self.pair_weight[stream] = pair_weight[first]
        self.cost[stream] += self.rows.cost[row]
        self.weight[stream] += weight
        self.count[stream] += 1
        n_read = limit.copy()
        n_read[line[first]] = place[first] + 1
        return n_read

    def _closeness(self, stream: Array, row: Array) -> Array:
        """Return each row's weighted similarity to its stream's selections, or the largest."""
        features = self.rows.features
        streams, starts, sizes = np.unique(stream, return_index=True, return_counts=True)
        depth = self.count[streams].max(initial=0)
        is_small = len(row) * depth * features.shape[1] <= _CELLS_PER_CALL * len(streams)
        # The bound on every pair has no slack for rounding, so it takes a live stream's arithmetic.
        if self.kernel["metric"] == "rbf" and is_small and not self.is_max:
            chosen = self.chosen[streams, :depth]
            squares = np.zeros((len(row), depth))
            for column in features.T:
                gaps = np.repeat(column[chosen], sizes, axis=0)
                gaps -= column[row, None]
                squares += np.square(gaps, out=gaps)
            squares *= -self.kernel["params"]["gamma"]
            return np.einsum("ij,ij->i", np.exp(squares, out=squares), self.weights[stream, :depth])
        closeness = np.zeros(len(row))
        for each, start, end in zip(streams, starts, starts + sizes, strict=True):
            if count := self.count[each]:
                held = features.take(self.chosen[each, :count], axis=0)
                values = kernel_matrix(self.kernel, features.take(row[start:end], axis=0), held)
                weights = self.weights[each, :count]
                closeness[start:end] = values.max(axis=1) if self.is_max else values @ weights
        return closeness


GAVE_UP = -1
OUT_OF_ROWS = -2
_MAX_ROWS_PER_ROUND = 200_000
_FIRST_WAVE = 0.8  # The share of the test streams that finish before the others start.


def run_test_streams(
    streams: ParallelStreams, places: Array, n_labelled: int, wait: float, patience: int
) -> Array:
    """Return the labelled row that each stream selects last, or ``GAVE_UP`` or ``OUT_OF_ROWS``.

    A stream with place k runs to k - 1 selections on unlabeled rows (on labelled ones when those
    are used up), and then to the k-th on labelled rows. The labelled rows come first in
    ``streams.rows``. No row is read twice, and no stream reads more than ``patience`` rows.
    ``wait``, the expected rows per selection, only sets the size of the rounds.
    """
    labelled, unlabeled = np.split(np.arange(len(streams.rows)), [n_labelled])
    left = np.full(len(places), patience)
    is_early = np.arange(len(places)) < _FIRST_WAVE * len(places)
    # In one wave, a slight lack of rows would leave every test stream half done.
    for goals in (places * is_early, places * ~is_early):
        unlabeled = _run_to_goals(streams, goals - 1, unlabeled, left, wait)
        labelled = _run_to_goals(streams, goals - 1, labelled, left, wait)
        labelled = _run_to_goals(
            streams, goals * (streams.count == goals - 1), labelled, left, wait
        )
    picks = streams.chosen[np.arange(len(places)), places - 1]
    return np.where(streams.count == places, picks, np.where(left > 0, OUT_OF_ROWS, GAVE_UP))


def _run_to_goals(
    streams: ParallelStreams, goals: Array, queue: Array, left: Array, wait: float
) -> Array:
    """Run the streams to their goals, while the rows in ``queue`` last; return those unread.

    In a round, each stream gets a few rows and reads them up to its first selection. The rest
    have decided nothing, and go back to the head of the queue. ``left`` counts down the rows that
    each stream may still read.
    """
    n_streams = np.count_nonzero(streams.count < goals)
    while len(active := np.flatnonzero((streams.count < goals) & (left > 0))[: len(queue)]):
        wanted = wait * max(1, n_streams / (8 * len(active)))  # The last streams are slow ones.
        size = max(int(min(wanted, min(len(queue), _MAX_ROWS_PER_ROUND) / len(active))), 1)
        offered = queue[: size * len(active)].reshape(-1, size)
        n_read = streams.select_one(active, offered, np.minimum(left[active], size))
        left[active] -= n_read
        unread = offered[np.arange(size) >= n_read[:, None]]
        queue = queue[n_read.sum() :]
        queue[: len(unread)] = unread
    return queue


@dataclass(frozen=True, eq=False)
class PlannedProblem(Problem):
    """A problem whose "safest first" order was forecast from rows that are not tested."""

    _sequence: tuple[int, ...] = ()

    def safest_first(self) -> Array:
        return np.array(self._sequence, dtype=np.intp)


@dataclass(frozen=True, eq=False)
class StreamProblem(PlannedProblem):
    """A problem whose rows are test streams."""

    def split(self, train_size: float) -> tuple[Problem, Problem]:
        """Refuse: the two sides would not be independent."""
        raise ValueError(
            "With a Similarity, IICOSSelector cannot use a procedure that splits the rows, such "
            "as SplitFixedSequence or ParetoTesting, because the test streams of different "
            "settings share rows. Leave procedure=None, or use Holm()."
        )


_PATIENCE = 10  # A test stream gives up after this many times its forecast length.


@dataclass(frozen=True, eq=False)
class CalibrationRun:
    """The result of the test, and the plan behind it. It is not kept after ``fit``."""

    tested: Tested
    planner: Planner
    forecasts: list[SettingForecast]
    n_unfinished: Array  # For each λ, the test streams that were given the worst loss.


def split_rows(n_rows: int, seed: Seed) -> tuple[Array, Array]:
    """Return the rows to plan on and the rows to test, both shuffled."""
    order = shuffled_rows(n_rows, seed)
    cut = math.ceil(UNTESTED_SHARE * n_rows)
    return order[:cut], order[cut:]


def calibrate_rule(
    rule: Rule,
    constraint: Constraint,
    n_select: int | None,
    labelled: Candidates,
    realized_cost: Array,
    unlabeled: Candidates,
    *,
    lambda_grid: Any,
    test: PValue,
    procedure: FWERProcedure,
    delta: float,
    seed: Seed,
) -> CalibrationRun:
    """Plan on some labelled and unlabeled rows, and test on the others.

    The local FDR and the features must have been fitted on the first part of ``split_rows`` alone.
    """
    _check_disjoint(labelled.lfdr, unlabeled.lfdr)
    first, second = split_rows(len(labelled), seed)
    order = seed.stream("unlabeled rows").permutation(len(unlabeled))
    cut = len(order) if rule["kernel"] is None else int(UNLABELED_PLANNING_SHARE * len(order))
    pool = labelled[first] + unlabeled[order[:cut]]
    spare = unlabeled[order[cut:]]
    planner = Planner(
        rule, constraint, n_select, pool, realized_cost[first], len(second), len(spare), seed
    )
    grid, forecasts, sequence = planner.plan(lambda_grid)
    objective = -np.array([forecast.stopping_time for forecast in forecasts])
    if constraint.binary:
        loss = realized_cost == constraint.bounds[1]
    else:
        loss = constraint.to_unit(realized_cost)
    shared: dict[str, Any] = {
        "grid": grid,
        "tests": [test],
        "_objective": lambda rows: objective,
        "_seed": seed,
        "_sequence": tuple(sequence),
    }
    problem: PlannedProblem
    if planner.has_similarity:
        rows = labelled[second] + spare
        table, n_unfinished = _stream_losses(planner, grid, forecasts, rows, loss[second], test)
        # Different settings select different rows, so no proof about nesting applies.
        per_stream = replace(
            constraint,
            structure=None,
            safer=dict.fromkeys(grid.values, -1),
            noun="test selections",
            source=f"{constraint.source} under a Similarity",
        )
        problem = StreamProblem(
            constraints=[per_stream], _losses=[table], _n_rows=len(table.values), **shared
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
    return CalibrationRun(certify(problem, procedure, delta), planner, forecasts, n_unfinished)


def _stream_losses(
    planner: Planner,
    grid: Grid,
    forecasts: list[SettingForecast],
    rows: Candidates,
    loss: Array,
    test: PValue,
) -> tuple[TableLosses, Array]:
    """Return each test stream's loss at each λ, and the number that did not finish.

    ``rows`` are the tested ones, starting with those that have a ``loss``.
    """
    if planner.n_select is None or not planner.constraint.bounded:
        raise ValueError(
            "A certificate under a Similarity is about the n_select-th selection, and needs "
            "bounded costs. Give n_select, and max_loss if the costs vary."
        )
    counts = np.array([int(planner.n_observations(forecast)) for forecast in forecasts])
    rng = planner.seed.stream("probes")
    places = rng.integers(1, planner.n_select, max(counts.max(), 1), endpoint=True)
    values = np.ones((len(places), len(grid)))
    n_unfinished = np.zeros(len(grid), np.intp)
    # Which streams run out of rows depends on the others. Giving those alone the worst loss is
    # valid only if a higher loss can never lower the p-value.
    is_monotone = declared(test).on_counts or declared(test).monotone
    for j in np.flatnonzero(counts).tolist():
        count = counts[j]
        streams = ParallelStreams(rule_at(planner.rule, grid[j]), rows, count, planner.n_select)
        patience = math.ceil(_PATIENCE * forecasts[j].stopping_time)
        picks = run_test_streams(streams, places[:count], len(loss), forecasts[j].wait, patience)
        if OUT_OF_ROWS in picks and not is_monotone:
            picks[:] = OUT_OF_ROWS
        finished = np.flatnonzero(picks >= 0)
        values[finished, j] = loss[picks[finished]]
        n_unfinished[j] = count - len(finished)
    return TableLosses(values, np.arange(len(places))[:, None] < counts), n_unfinished


def _check_disjoint(labelled: Array, unlabeled: Array) -> None:
    """Refuse unlabeled rows that hold the labelled ones in order; single repeats may be chance."""
    if np.count_nonzero(np.diff(labelled)) >= 64 and labelled.tobytes() in unlabeled.tobytes():
        raise ValueError(
            "X_unlabeled includes the calibration rows, and a row that is used twice voids the "
            "certificate. Leave them out of it."
        )
