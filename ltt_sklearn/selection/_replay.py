"""Forecasts of a stream, from running the rule over shuffled rows."""

import math
from dataclasses import dataclass

import numpy as np

from ltt_sklearn._utils import Array
from ltt_sklearn._utils._random import Seed
from ltt_sklearn.selection._rule import advance
from ltt_sklearn.selection._state import Arrivals, Rule, Tally, new_tally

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
