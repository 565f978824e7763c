"""The few states that each row passes through as λ moves, and where it flips between them."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from ltt_sklearn._core._grid import Grid
from ltt_sklearn._core._losses import (
    Flips,
    Losses,
    SetSizes,
    StagedLosses,
    SweptLosses,
    Widths,
    count_at_least,
    lowest_finite,
)
from ltt_sklearn._core._outcome import Decision, Outcome, Rows
from ltt_sklearn._utils import Array
from ltt_sklearn.rules._base import BoundRule, parameters_of

_WIDE = 256  # With more labels than this and than grid points, states follow the grid.


class Sweep(NamedTuple):
    """Each row's states, and its flips. If ``sizes`` is given, the states tell coverage alone."""

    states: Iterable[Outcome]
    flips: tuple[Flips, ...]
    sizes: Losses | None = None
    form: type[SweptLosses] = SweptLosses  # How the flips that a row has taken give its state.


class DecisionVariesError(Exception):
    """A loss read the decision itself, in a state that tells coverage alone."""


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
        true, ordered = cuts[rows.truth], np.sort(cuts, axis=None)
        spaced = np.linspace(0, len(ordered) - 1, max(len(true), 100)).astype(np.intp)
        cuts = np.concatenate([true, ordered[spaced]])
    elif rule.tags.kind == "interval":
        cuts = np.append(cuts, 0.0)
    elif cuts.ndim == 1:
        cuts = rows.sorted_cuts[rule] = np.sort(cuts)
    return [_finite(each) for each in np.atleast_2d(cuts.T)]


def _finite(cuts: Array) -> Array:
    is_finite = np.isfinite(cuts)
    if is_finite.all():
        return cuts
    return cuts[is_finite] if is_finite.any() else np.zeros(1)


def _answers(rule: BoundRule, rows: Rows, grid: Grid, cuts: Array) -> Sweep:
    """Move the parameters one after another from one end of their range to the other."""
    names, sign = parameters_of(rule.rule) or [], rule.tags.sign
    settings = (
        {name: -sign * np.inf if k < n_moved else sign * np.inf for k, name in enumerate(names)}
        for n_moved in range(len(names) + 1)
    )
    states = (rows.outcome(rule.decide(rows.outputs, setting)) for setting in settings)
    cuts = _signed(rule, cuts)[None]
    flips = tuple(Flips(name, cuts, sign) for name in names)
    if (ordered := rows.sorted_cuts.pop(rule, None)) is not None:
        for flip in flips:
            flip.counter(grid).use_sorted(_signed(rule, ordered[::sign]))
    return Sweep(states, flips)


def _stages(rule: BoundRule, rows: Rows, cuts: Array) -> Sweep:
    """Let each model in turn answer every row."""
    names, sign = parameters_of(rule.rule) or [], rule.tags.sign
    settings = (
        {name: -sign * np.inf if k == stage else sign * np.inf for k, name in enumerate(names)}
        for stage in range(len(names) + 1)
    )
    states = (rows.outcome(rule.decide(rows.outputs, setting)) for setting in settings)
    columns = zip(names, _signed(rule, cuts).T.copy(), strict=True)
    flips = tuple(Flips(name, column[None], sign) for name, column in columns)
    return Sweep(states, flips, form=StagedLosses)


def _signed(rule: BoundRule, values: Array) -> Array:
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
    if scores.shape[1] > max(len(grid), _WIDE):
        points = np.sort(lowest_finite(_signed(rule, values)))[::-1]
        cuts = np.repeat(points[:, None], len(rows), axis=1)
        sizes = np.transpose([count_at_least(row, points) for row in scores])
        hits = np.transpose(
            [count_at_least(s[t], points) for s, t in zip(scores, truth, strict=True)]
        )
    else:
        starts = np.arange(0, scores.size, scores.shape[1])
        order = np.add(np.argsort(-scores, axis=1).T, starts, order="C")  # In the flat array.
        cuts = scores.take(order)
        sizes = np.broadcast_to(np.arange(1, len(cuts) + 1)[:, None], cuts.shape)
        hits = truth.take(order).cumsum(axis=0, dtype=np.int32)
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
