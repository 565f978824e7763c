"""The search's constants, and the search against a random sample, on the tuning pools."""

import argparse
from itertools import product

import numpy as np
from labeling_pools import DELTA, chosen_rows, measure, random_rows, search_alone, tuning_pools

from ltt_sklearn.labeling._boundary import smallest_budget
from ltt_sklearn.labeling._search import Tuning

TARGETS, BUDGETS = (0.7, 0.8, 0.9, 0.95, 0.99), (100, 300, 1000)
CASES = [(t, b) for t, b in product(TARGETS, BUDGETS) if b >= smallest_budget(1 - t, DELTA)]
CHANGES = [
    {},
    {"start": 0.4, "start_power": 0},
    {"start": 0.9},
    {"step_size": 0.2},
    {"step_size": 0.5},
    {"deeper_below": 1.3},
    {"deeper_below": 3},
    {"first_size": 2.0},
    {"first_size": 2.5},
    {"planning_share": 0.1},
]


def powers(method, scope, draws, seed):
    """Return the power by pool, case and draw."""
    pools = tuning_pools().values()
    return np.array(
        [[measure(method, p, scope, *case, draws, seed)[0] for case in CASES] for p in pools]
    )


def constants(scope, draws):
    print("| Change | All | " + " | ".join(map(str, TARGETS)) + " |\n" + "|---" * 7 + "|")
    targets = np.array([target for target, _ in CASES])
    for change in CHANGES:
        power = powers(search_alone(scope, Tuning(**change)), scope, draws, seed=0)
        means = [power.mean(), *(power[:, targets == target].mean() for target in TARGETS)]
        print(f"| {change or 'None'} | " + " | ".join(f"{m:.3f}" for m in means) + " |", flush=True)


def against_random(scope, draws):
    # The seed differs from the one that the constants were chosen with.
    chosen, random = (powers(m, scope, draws, seed=1) for m in (chosen_rows(scope), random_rows))
    print("| Target | Budget | Chosen rows | Random rows |\n" + "|---" * 4 + "|")
    for at, (target, budget) in enumerate(CASES):
        print(f"| {target} | {budget} | {chosen[:, at].mean():.2f} | {random[:, at].mean():.2f} |")
    gain = (chosen - random).mean(axis=2)
    error = (chosen - random).std(axis=2, ddof=1) / np.sqrt(draws)
    print("\nSingle pools where chosen rows are behind by over two standard errors:")
    pools = list(tuning_pools().items())
    for pool, at in np.argwhere(gain < -2 * error):
        name = pools[pool][0]
        print(f"- {name}, {CASES[at]}: {gain[pool, at]:.3f} ± {error[pool, at]:.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["constants", "random"])
    parser.add_argument("--scope", choices=["future", "pool"], default="future")
    parser.add_argument("--draws", type=int, default=30)
    arguments = parser.parse_args()
    table = constants if arguments.table == "constants" else against_random
    table(arguments.scope, arguments.draws)
