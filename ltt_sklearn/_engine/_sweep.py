"""From a model's outputs to the losses at every λ.

A rule gives the few states that each row passes through as λ moves, and where it flips between
them. One sweep then sums the losses. What cannot be swept is evaluated λ by λ. Users' rules and
risks are spot-checked, for the faults under which no test is right.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._core._grid import Grid
from ltt_sklearn._core._losses import (
    Flips,
    Losses,
    SetSizes,
    StagedLosses,
    SweptLosses,
    TableLosses,
    Widths,
    count_at_least,
    lowest_finite,
)
from ltt_sklearn._core._outcome import KINDS, Decision, DecisionVariesError, Outcome, Rows
from ltt_sklearn._engine._list_sweep import ListLosses, ListStates
from ltt_sklearn._inputs._lists import Lists, as_table
from ltt_sklearn._utils import Array, Setting
from ltt_sklearn._utils._parallel import Workers
from ltt_sklearn._utils._validation import check_row_by_row, check_size, is_built_in
from ltt_sklearn.p_values._p_values import MAX_CELLS
from ltt_sklearn.risks import RiskStructure
from ltt_sklearn.risks._base import Measure
from ltt_sklearn.rules._base import BoundRule, parameters_of

_WIDE = 256  # With more labels than this and than grid points, states follow the grid.
_FOLLOW_THE_CUTS = (
    " A decision must also follow the rule's declared cuts. For a ratio such as precision, mark "
    "the rows that count with `where`."
)
_N_SETTINGS = 9  # In a spot check.
_MOST_ROWS = 5000


class Quantity(NamedTuple):
    """A per-row value to average at each λ: a risk's loss, an objective or a note."""

    measure: Measure
    is_size: bool = False  # The size of each set or interval, which has a quicker way.

    def evaluate(self, outcome: Outcome) -> tuple[Array, Array]:
        """Return each row's value, 0 where the row does not count, and the rows that count."""
        values, counted = self.measure(outcome)
        values = values if values.dtype == bool else values.astype(np.float64, copy=False)
        if counted is None or counted.all():
            return values, np.ones(len(values), bool)
        return (values & counted if values.dtype == bool else np.where(counted, values, 0)), counted


class Sweep(NamedTuple):
    """Each row's states, and its flips. If ``sizes`` is given, the states tell coverage alone."""

    states: Iterable[Outcome]
    flips: tuple[Flips, ...]
    sizes: Losses | None = None
    form: type[SweptLosses] = SweptLosses  # How the flips that a row has taken give its state.


def measure(
    rule: BoundRule, kind: str, rows: Rows, grid: Grid, quantities: list[Quantity], workers: Workers
) -> list[Losses]:
    """Return the values of each quantity over the grid."""
    found: dict[int, Losses] = {}
    if isinstance(rows.outputs, Lists):
        found = _swept_lists(rule, rows, grid, dict(enumerate(quantities)))
    quickest_first = sweeps(rule, rows, grid)
    while rule.tags.cuts and len(found) < len(quantities) and (sweep := next(quickest_first, None)):
        found |= _swept(sweep, grid, {k: q for k, q in enumerate(quantities) if k not in found})
    if left := [k for k in range(len(quantities)) if k not in found]:
        fix = "This rule or loss is evaluated λ by λ: use a coarser grid, or fewer rows."
        check_size(len(rows) * len(grid), MAX_CELLS, "rows times grid points", fix)
        sheet = _Sheet(rule, kind, rows, grid, [quantities[k] for k in left], workers)
        found |= {k: OpaqueLosses(sheet, place) for place, k in enumerate(left)}
    return [found[k] for k in range(len(quantities))]


def _swept(sweep: Sweep, grid: Grid, quantities: dict[int, Quantity]) -> dict[int, Losses]:
    """Return the losses of those quantities that the sweep's states settle."""
    found = {k: sweep.sizes for k, each in quantities.items() if each.is_size and sweep.sizes}
    states = _in_states(sweep.states, {k: q for k, q in quantities.items() if k not in found})
    for k in list(states):
        values, counted = (np.array(each) for each in zip(*states.pop(k), strict=True))
        found[k] = sweep.form(grid, sweep.flips, values, counted)
    return found


def _swept_lists(
    rule: BoundRule, rows: Rows, grid: Grid, quantities: dict[int, Quantity]
) -> dict[int, Losses]:
    """Return the losses of those quantities that the counts of a list's items settle."""
    (values,) = grid.values.values()
    points, position = np.unique(lowest_finite(_signed(rule, values)), return_inverse=True)
    scores = _signed(rule, rule.cuts(rows.outputs, rows.truth))
    parts: dict[int, list[ListLosses]] = {k: [] for k in quantities}
    for block in scores.blocks():
        states = ListStates(rows.take(block), scores[block], points)
        found = _in_states([states], {k: quantities[k] for k in parts})
        parts = {k: [*parts[k], states.losses(*found[k][0], len(points) - position)] for k in found}
    return {k: ListLosses.join(parts.pop(k)) for k in list(parts)}


def _in_states(
    outcomes: Iterable[Outcome], quantities: dict[int, Quantity]
) -> dict[int, list[tuple[Array, Array]]]:
    """Evaluate each quantity in each state, and leave out those that a state does not settle."""
    states: dict[int, list[tuple[Array, Array]]] = {k: [] for k in quantities}
    for outcome in outcomes:
        for k in list(states):
            try:
                states[k].append(quantities[k].evaluate(outcome))
            except DecisionVariesError:
                del states[k]
    return states


def join_batches(parts: Sequence[Any]) -> Losses:
    """Return the swept losses of the rows of several batches."""
    if isinstance(parts[0], ListLosses):
        return ListLosses.join(parts)
    flips = tuple(
        Flips(flip.parameter, np.hstack([part.flips[k].cuts for part in parts]), flip.sign)
        for k, flip in enumerate(parts[0].flips)
    )
    values, counted = np.hstack([p.values for p in parts]), np.hstack([p.counted for p in parts])
    return SweptLosses(parts[0].grid, flips, values, counted)


def outcome_at(rule: BoundRule, kind: str, rows: Rows, setting: Setting) -> Outcome:
    """Apply the rule at one λ."""
    decision = rule.decide(rows.outputs, setting)
    if decision.kind != kind:
        raise ValueError(
            f"The rule returned {KINDS[decision.kind]} at {setting}, but {KINDS[kind]} before."
        )
    return rows.outcome(decision)


def sweeps(rule: BoundRule, rows: Rows, grid: Grid) -> Iterator[Sweep]:
    """Yield the ways to sweep these rows, the quickest first."""
    if rule.tags.kind == "interval":
        yield _intervals(rule, rows, grid)
    elif rule.tags.kind == "set":
        if rows.truth.ndim == 1:
            yield _true_class(rule, rows, grid)
        yield _sets(rule, rows, grid)
    elif (cuts := rule.cuts(rows.outputs, rows.truth)).ndim == 1:
        yield _answers(rule, rows, grid, cuts)
    elif rule.tags.has_stages:
        yield _stages(rule, rows, cuts)


def grid_scores(rule: BoundRule, rows: Rows) -> list[Array]:
    """Return the finite values at which these rows' losses can change.

    That is one array for all the parameters, or one for each.
    """
    cuts = rule.cuts(rows.outputs, rows.truth)
    if rule.tags.kind == "set" and rows.truth.ndim == 1:
        cuts = cuts[np.arange(len(rows)), rows.truth]
    elif rule.tags.kind == "set":  # The true labels' scores, and as many of the others.
        true = cuts.ravel()[rows.truth.ravel()]
        true, ordered = true[np.isfinite(true)], np.sort(_finite(cuts.ravel()))
        spaced = np.linspace(0, len(ordered) - 1, max(len(true), 100)).astype(np.intp)
        cuts = np.concatenate([true, ordered[spaced]])
    elif rule.tags.kind == "interval":
        cuts = np.append(cuts, 0.0)
    elif cuts.ndim == 1:
        cuts = rows.sorted_cuts[rule] = np.sort(cuts)
    return [_finite(each) for each in np.atleast_2d(cuts.T)]


def _finite(cuts: Array) -> Array:
    is_finite = np.isfinite(cuts)
    if is_finite.all() and len(cuts):
        return cuts
    return cuts[is_finite] if is_finite.any() else np.zeros(1)


def _states_at_ends(rule: BoundRule, rows: Rows, is_moved: Callable) -> Iterator[Outcome]:
    """Yield each state, in which parameter k is at its far end if ``is_moved(k, state)``."""
    names, end = parameters_of(rule.rule) or [], rule.tags.sign * np.inf
    for state in range(len(names) + 1):
        setting = {name: -end if is_moved(k, state) else end for k, name in enumerate(names)}
        yield rows.outcome(rule.decide(rows.outputs, setting))


def _answers(rule: BoundRule, rows: Rows, grid: Grid, cuts: Array) -> Sweep:
    """Move the parameters one after another from one end of their range to the other."""
    cuts, sign = _signed(rule, cuts)[None], rule.tags.sign
    flips = tuple(Flips(name, cuts, sign) for name in parameters_of(rule.rule) or [])
    if (ordered := rows.sorted_cuts.pop(rule, None)) is not None:
        for flip in flips:
            flip.counter(grid).use_sorted(_signed(rule, ordered[::sign]))
    return Sweep(_states_at_ends(rule, rows, lambda k, n_moved: k < n_moved), flips)


def _stages(rule: BoundRule, rows: Rows, cuts: Array) -> Sweep:
    """Let each model in turn answer every row."""
    columns = zip(parameters_of(rule.rule) or [], _signed(rule, cuts).T.copy(), strict=True)
    flips = tuple(Flips(name, column[None], rule.tags.sign) for name, column in columns)
    return Sweep(_states_at_ends(rule, rows, lambda k, stage: k == stage), flips, form=StagedLosses)


def _signed(rule: BoundRule, values: Any) -> Any:
    return values if rule.tags.sign > 0 else -values.astype(np.float64)


def _coverage_states(rows: Rows, kind: str, reachable: Array) -> Iterator[Outcome]:
    def varies() -> Decision:
        raise DecisionVariesError

    every = np.ones(len(rows), bool)
    for covered in (~every, reachable):
        counts = {"hits": covered.astype(int), "n_true": every.astype(int)} if kind == "set" else {}
        yield Outcome(rows, kind, varies, covered=covered, answered=every, **counts)


def _intervals(rule: BoundRule, rows: Rows, grid: Grid) -> Sweep:
    ((name, values),), sign = grid.values.items(), rule.tags.sign
    points = np.append(np.unique(-sign * values.astype(np.float64)), np.inf)  # Narrowest first.

    def bounds(at: Array | float) -> Array:
        return np.asarray(rule.rule.decide(rule.view(rows.outputs), **{name: -sign * at}))

    def covers(index: Array) -> Array:
        return rows.outcome(Decision("interval", bounds(points[index]))).covered

    # Settle each row's first covering λ by the very bounds that users will get.
    last = len(points) - 1
    first = np.searchsorted(points, -sign * rule.cuts(rows.outputs, rows.truth)).clip(max=last)
    while (early := ~covers(first) & (first < last)).any():
        first += early
    while (late := (first > 0) & covers(first - 1)).any():
        first -= late
    at_zero, at_one = (np.diff(bounds(at))[:, 0] for at in (0.0, 1.0))
    widths = Widths(at_zero, at_one - at_zero, -sign * values)
    states = _coverage_states(rows, "interval", np.ones(len(rows), bool))
    return Sweep(states, (Flips(name, lowest_finite(-points[first])[None], sign),), widths)


def _true_class(rule: BoundRule, rows: Rows, grid: Grid) -> Sweep:
    ((name, values),) = grid.values.items()
    cuts = _signed(rule, rule.cuts(rows.outputs, rows.truth))
    true = cuts[np.arange(len(rows)), rows.truth]
    states = _coverage_states(rows, "set", true > -np.inf)
    sizes = SetSizes(cuts, lowest_finite(_signed(rule, values)))
    return Sweep(states, (Flips(name, true[None], rule.tags.sign),), sizes)


def _sets(rule: BoundRule, rows: Rows, grid: Grid) -> Sweep:
    """Add a row's labels one at a time, or a grid step at a time if that is fewer states."""
    ((name, values),) = grid.values.items()
    scores, truth = _signed(rule, rule.cuts(rows.outputs, rows.truth)), rows.truth
    if truth.ndim == 1:
        truth = truth[:, None] == np.arange(scores.shape[1])
    points = np.sort(lowest_finite(_signed(rule, values)))[::-1]
    if isinstance(scores, Lists):  # For a loss that reads the items themselves.
        cuts = np.repeat(points[:, None], len(rows), axis=1)
        masks = (scores >= point for point in [np.inf, *points])
        outcomes = (rows.outcome(Decision("set", mask)) for mask in masks)
        return Sweep(outcomes, (Flips(name, cuts, rule.tags.sign),))
    if scores.shape[1] > max(len(grid), _WIDE):
        cuts = np.repeat(points[:, None], len(rows), axis=1)
        sizes = np.transpose([count_at_least(row, points) for row in scores])
        true = (row[is_true] for row, is_true in zip(scores, truth, strict=True))
        hits: Iterable[Array] = np.transpose([count_at_least(row, points) for row in true])
    else:
        starts = np.arange(0, scores.size, scores.shape[1])
        order = np.add(np.argsort(-scores, axis=1).T, starts, order="C")  # In the flat array.
        cuts = scores.take(order)
        sizes = np.broadcast_to(np.arange(1, len(cuts) + 1)[:, None], cuts.shape)
        hits = accumulate(truth.take(order).astype(np.int32))  # Faster than cumsum down rows.
    states = _set_states(rows, scores, truth.sum(axis=1), zip(cuts, sizes, hits, strict=True))
    return Sweep(states, (Flips(name, cuts, rule.tags.sign),))


def _set_states(
    rows: Rows, scores: Array, n_true: Array, steps: Iterable[tuple[Array, Array, Array]]
) -> Iterator[Outcome]:
    """Yield the empty set and then each step.

    Among tied scores, the sizes count one label at a time while the mask takes them together.
    No threshold stops between them, so the two agree wherever a row can be.
    """

    def sets_from(cut: Array) -> Decision:
        return Decision("set", scores >= lowest_finite(cut)[:, None])

    state = partial(Outcome, rows, "set", answered=np.ones(len(rows), bool), n_true=n_true)
    nothing = np.zeros(len(rows), int)
    yield state(partial(sets_from, np.full(len(rows), np.inf)), size=nothing, hits=nothing)
    for cut, size, hit in steps:
        yield state(partial(sets_from, cut), size=size, hits=hit)


def _sums(
    rule: BoundRule, kind: str, rows: Rows, grid: Grid, quantities: Sequence[Quantity]
) -> Array:
    """Return the count, sum and sum of squares, in shape (n_settings, n_quantities, 3)."""
    sums = np.zeros((len(grid), len(quantities), 3))
    for index in range(len(grid) if len(rows) else 0):
        outcome = outcome_at(rule, kind, rows, grid[index])
        for k, quantity in enumerate(quantities):
            values, counted = quantity.evaluate(outcome)
            sums[index, k] = np.count_nonzero(counted), values.sum(), (values * values).sum()
    return sums


@dataclass(frozen=True, eq=False)
class _Sheet:
    """The quantities that are evaluated λ by λ, sharing each call of the rule."""

    rule: BoundRule
    kind: str
    rows: Rows
    grid: Grid
    quantities: Sequence[Quantity]
    workers: Workers
    _last_part: list[tuple[Array, "_Sheet"]] = field(default_factory=list)

    @cached_property
    def sums(self) -> Array:
        chunks = self.workers.chunks(len(self.grid))
        grids = (self.grid.take(np.arange(chunk.start, chunk.stop)) for chunk in chunks)
        arguments = ((self.rule, self.kind, self.rows, grid, self.quantities) for grid in grids)
        title = f"evaluating {len(self.grid):,} settings"
        return np.concatenate(self.workers.map(_sums, arguments, len(chunks), title))

    def take(self, rows: Array) -> "_Sheet":
        if not self._last_part or self._last_part[0][0] is not rows:
            part = self.rows.take(rows)
            sheet = _Sheet(self.rule, self.kind, part, self.grid, self.quantities, self.workers)
            self._last_part[:] = [(rows, sheet)]
        return self._last_part[0][1]


@dataclass(frozen=True, eq=False)
class OpaqueLosses(Losses):
    """Losses that are computed λ by λ, keeping only their sums."""

    sheet: _Sheet
    index: int

    @cached_property
    def count(self) -> Array:
        return self.sheet.sums[:, self.index, 0].astype(np.int64)

    @property
    def n_settings(self) -> int:
        return len(self.sheet.grid)

    def total(self, power: int = 1) -> Array:
        return self.sheet.sums[:, self.index, power]

    def column(self, index: int) -> tuple[Array, Array]:
        sheet = self.sheet
        if not len(sheet.rows):
            return np.zeros(0), np.zeros(0, bool)
        outcome = outcome_at(sheet.rule, sheet.kind, sheet.rows, sheet.grid[index])
        return sheet.quantities[self.index].evaluate(outcome)

    def take(self, rows: Array) -> "OpaqueLosses":
        return OpaqueLosses(self.sheet.take(rows), self.index)


def spot_check(
    rule: BoundRule,
    rows: Rows,
    grid: Grid,
    quantity: Quantity,
    losses: Losses,
    constraint: Constraint,
    shape: RiskStructure,
) -> None:
    """Compute some losses again, one λ and a part of the rows at a time, and compare.

    The rows with the lowest outputs, and the others, are each unlike the whole, so a rule or loss
    that looks across rows gives itself away on them.
    """
    order = np.argsort(as_table(rows.outputs).reshape(len(rows), -1)[:, 0])
    indices = np.array([len(grid) // 2])
    is_users_rule = not is_built_in(rule.rule)
    if constraint.structure or shape.errors_in or (rule.tags.cuts and is_users_rule):
        indices = np.unique(np.linspace(0, len(grid) - 1, _N_SETTINGS).round().astype(int))
    settings, among_all = [grid[j] for j in indices], [losses.column(j) for j in indices]
    if is_users_rule and isinstance(losses, SweptLosses) and rule.tags.kind != "interval":
        cut = rule.cuts(rows.outputs, rows.truth)[order[0]].max()  # A tie shows a wrong sign.
        settings.append(dict.fromkeys(grid.values, cut))
        among_all.append(losses.at(settings[-1]))
    for half in np.array_split(order, min(len(order), 2)):
        some = half[:: len(half) // _MOST_ROWS + 1]
        part, found = rows.take(some), []
        for setting, expected in zip(settings, among_all, strict=True):
            outcome = part.outcome(rule.decide(part.outputs, setting))
            found.append(alone := quantity.evaluate(outcome))
            pairs = ((a, b[some]) for a, b in zip(alone, expected, strict=True))
            check_row_by_row("decision or loss", pairs, hint=_FOLLOW_THE_CUTS)
        values, counted = np.array(found[: len(indices)], dtype=np.float64).swapaxes(0, 1)
        _check_structure(constraint, grid.take(indices), values, counted)
        _check_classes(constraint, shape, part, values, counted)


def _check_structure(constraint: Constraint, grid: Grid, values: Array, counted: Array) -> None:
    """Refuse a declared structure that does not hold between two settings, one the safer."""
    if constraint.structure not in ("monotone", "nested"):
        return
    safety = np.array([sign * grid.values[name] for name, sign in constraint.safer.items()]).T
    for safe, loose in np.argwhere((safety[:, None] >= safety).all(axis=2)):
        counts, counts_loosely = counted[safe] > 0, counted[loose] > 0
        if constraint.structure == "monotone":
            holds = (counts == counts_loosely) & (values[safe] <= values[loose] + 1e-9)
        else:
            holds = ~counts | (counts_loosely & np.isclose(values[safe], values[loose]))
        if not holds.all():
            raise ValueError(
                f"{constraint.source} is declared {constraint.structure!r}, but is not between "
                f"{grid[safe]} and {grid[loose]}. Correct or remove the declaration in "
                "__ltt_tags__: a wrong one would void the guarantee."
            )


def _check_classes(
    constraint: Constraint, shape: RiskStructure, rows: Rows, values: Array, counted: Array
) -> None:
    for side, marked in [(shape.errors_in, values > 0), (shape.correct_in, counted > values)]:
        if side and (marked & ((rows.truth == rows.task.positive) != (side == "positive"))).any():
            raise ValueError(
                f"{constraint.source} declares errors_in={shape.errors_in!r} and correct_in="
                f"{shape.correct_in!r}, but counts rows of another class so. Correct or remove "
                "the declaration in __ltt_tags__: a wrong one would void the guarantee."
            )


def one_column(values: Array, counted: Array | None = None) -> Losses:
    """Return the losses at a single λ."""
    counted = np.ones(len(values), bool) if counted is None else counted
    return TableLosses(values[:, None], counted[:, None])
