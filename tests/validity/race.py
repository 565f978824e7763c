"""Simulated candidates with known failure rates, for a Race and for Holm on the whole table."""

import numpy as np

from ltt_sklearn import learn_then_test
from ltt_sklearn.model_selection import Race
from tests.validity.simulation import quietly

ALPHA, DELTA, N_ROWS = 0.1, 0.1, 1000
COSTS = np.geomspace(1, 30, 30)


def one_safe(rng, others):
    return np.where(np.arange(30) == rng.integers(30), 0.05, others)


RATES = {
    "Risk falls with cost": lambda rng: np.geomspace(0.3, 0.03, 30) * rng.lognormal(0, 0.2, 30),
    "Risk unrelated to cost": lambda rng: rng.uniform(0.04, 0.25, 30),
    "One safe candidate": lambda rng: one_safe(rng, 0.15),
    "29 decoys at 0.1001": lambda rng: np.append(np.full(29, 0.1001), 0.05),
}


def reader(tables):
    """Return an ``evaluate`` that looks up each target's table of rows by candidates."""
    return lambda name, positions: {key: table[positions, name] for key, table in tables.items()}


def compare(draw_rates, runs):
    """Return each run's power, evaluations and falseness, for the race and then for Holm.

    Power is the cost of the cheapest safe candidate over that of the chosen one, if it is safe.
    """
    found = np.zeros((2, 3, runs))
    for run in range(runs):
        rng = np.random.default_rng(run)
        rates = draw_rates(rng)
        is_safe = rates <= ALPHA
        table = rng.random((N_ROWS, len(COSTS))) < rates
        race = Race(dict(enumerate(COSTS)), {"wrong": ALPHA}, delta=DELTA, random_state=run)
        with quietly():
            race.fit(N_ROWS, reader({"wrong": table}))
        holm = learn_then_test(table, alpha=ALPHA, delta=DELTA, objective=-COSTS)
        outcomes = [
            (race.best_, race.n_evaluations_, race.results_["certified"]),
            (holm.best, table.size, holm.certified),
        ]
        for k, (best, n_evaluations, certified) in enumerate(outcomes):
            power = 0 if best is None or not is_safe[best] else COSTS[is_safe][0] / COSTS[best]
            found[k, :, run] = power, n_evaluations, (certified & ~is_safe).any()
    return found


def false_share(runs, n_candidates, n_rows, budget_step=None):
    """Return how often anything is certified, if each candidate misses one target by a hair.

    With ``budget_step``, the budget is raised by that much until something passes.
    """
    targets = {"wrong": 0.1, "slow": 0.2}
    misses = np.arange(n_candidates) % 2
    n_false = 0
    for run in range(runs):
        rng = np.random.default_rng(run)
        tables = {
            name: rng.random((n_rows, n_candidates)) < (alpha + 1e-4) * (misses == k)
            for k, (name, alpha) in enumerate(targets.items())
        }
        costs = dict(enumerate(range(1, n_candidates + 1)))
        race = Race(costs, targets, delta=DELTA, budget=budget_step, random_state=run)
        with quietly():
            while not race.fit(n_rows, reader(tables)).certified_:
                if race.n_evaluations_ != race.budget:
                    break
                race.budget += budget_step
        n_false += race.certified_
    return n_false / runs
