"""Forecasts of a stream, from running the rule over shuffled rows."""

import math
from dataclasses import dataclass

import numpy as np

from ltt_sklearn._utils._random import Seed
from ltt_sklearn._utils._typing import Array
from ltt_sklearn.selection._rule import advance
from ltt_sklearn.selection._state import Arrivals, Rule, new_tally

NOMINAL_QUOTA = 100  # What a forecast is for when the stream never stops.
_MOST_SELECTIONS, _MOST_ROWS = 1000, 500_000  # In one replay; the rest is extrapolated.
_SELECTIONS_IN_ALL, _FEWEST_REPLAYS, _MOST_REPLAYS = 800, 3, 40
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
    n_replays = min(max(_SELECTIONS_IN_ALL // goal, _FEWEST_REPLAYS), _MOST_REPLAYS)
    times, picks, n_read, n_stalled = [], [], [], 0
    for _ in range(n_replays):
        order = rng.choice(len(rows), min(len(rows), _MOST_ROWS), replace=False)
        tally, half = new_tally(), len(order) // 2
        advance(rule, tally, rows[order[:half]], goal)
        count, refused = len(tally["indices"]), tally["n_rejected"]["similarity"]
        if count < goal and not advance(rule, tally, rows[order[half:]], goal):
            n_stalled += tally["n_rejected"]["similarity"] - refused >= _REFUSALS_IN_A_STALL
        times.append(np.array(tally["indices"], dtype=np.intp) + 1)
        picks.append(order[tally["indices"]])
        n_read.append(tally["n_seen"])
    chosen, runs = np.concatenate(picks), list(zip(times, n_read, strict=True))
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
