"""Certified II-COS: the selector's own settings, put to Learn then Test."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from ltt_sklearn._certification._certify import Tested, certify
from ltt_sklearn._certification._defaults import choose_p_values
from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._core._grid import Grid
from ltt_sklearn._core._losses import Flips, SweptLosses, TableLosses
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._random import Seed
from ltt_sklearn._utils._validation import check_plugin, declared
from ltt_sklearn.p_values import BestBet, PValue
from ltt_sklearn.procedures import FixedSequence, FWERProcedure
from ltt_sklearn.procedures._base import shuffled_rows
from ltt_sklearn.selection._certified._candidates import Outlook, Planner, rule_at
from ltt_sklearn.selection._certified._probes import (
    OUT_OF_ROWS,
    PlannedProblem,
    ProbeProblem,
    run_probes,
)
from ltt_sklearn.selection._certified._streams import Streams
from ltt_sklearn.selection._state import Arrivals, Rule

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
