"""A Race beside Holm on the whole table: power, evaluations, false certificates and time."""

import time

import numpy as np

from ltt_sklearn.model_selection import Race
from tests.validity.race import DELTA, RATES, compare, false_share, reader


def time_for_each_call():
    """Return the number of calls and the seconds for each, for 1,000 candidates on 10,000 rows."""
    rng = np.random.default_rng(0)
    table = rng.random((10_000, 1000), np.float32) < rng.uniform(0.04, 0.25, 1000)
    look_up = reader({"wrong": table})
    calls = []

    def evaluate(name, positions):
        calls.append(name)
        return look_up(name, positions)

    race = Race(dict(enumerate(np.geomspace(1, 30, 1000))), {"wrong": 0.1}, random_state=0)
    start = time.process_time()
    race.fit(10_000, evaluate)
    return len(calls), (time.process_time() - start) / len(calls)


def main(runs=300):
    print("| Candidates | Race | Holm | Race's evaluations | False, Race | False, Holm |")
    print("|---|---|---|---|---|---|")
    false_shares = []
    for name, draw_rates in RATES.items():
        race, holm = compare(draw_rates, runs).mean(axis=2)
        false_shares.append(race[2])
        print(
            f"| {name} | {race[0]:.3f} | {holm[0]:.3f} | {race[1]:,.0f} | {race[2]:.3f} | "
            f"{holm[2]:.3f} |",
            flush=True,
        )
    for step in None, 100:
        false_shares.append(false_share(3 * runs, 6, 300, step))
        print(f"\nAll miss by a hair, budget step {step}: false in {false_shares[-1]:.3f}")
    n_calls, seconds = time_for_each_call()
    print(f"\n1,000 candidates, 10,000 rows: {n_calls:,} calls, {1000 * seconds:.2f} ms each")
    return bool(max(false_shares) <= DELTA + 3 * np.sqrt(DELTA * (1 - DELTA) / runs))
