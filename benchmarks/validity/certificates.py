"""The share of false certificates on least favourable problems, and with no correction."""

from tests.validity import seeds
from tests.validity.problems import PROBLEMS
from tests.validity.rules import hard_problems
from tests.validity.samples import SAMPLES
from tests.validity.simulation import allowance

HEADER = "| Problem | Runs | False certificates | Control |\n|---|---|---|---|"


def report(name, runs, share, control):
    """Print a row, and return whether its share is within δ."""
    print(f"| {name} | {runs:,} | {share:.3f} | {control:.2f} |", flush=True)
    return share <= allowance(runs)


def table(problems, runs):
    print(HEADER)
    is_valid = []
    for name, problem in problems.items():
        own = runs if problem.cheap else max(runs // 5, 1)
        control = problem.false_share(max(own // 10, 1), naive=True)
        is_valid.append(report(name, own, problem.false_share(own), control))
    return all(is_valid)


def defaults(runs=10_000):
    return table(PROBLEMS, runs)


def samples(runs=200):
    return table(SAMPLES, runs)


def rules(runs=600):
    print(HEADER)
    is_valid = []
    for name, (problem, control) in hard_problems().items():
        own = max(runs // 3, 1) if name.endswith(("groups", "weights")) else runs
        share = problem.false_share(own)
        is_valid.append(report(name, own, share, control.false_share(max(runs // 10, 1))))
    return all(is_valid)


def sorted_rows(runs=1000):
    print("| Problem | Sizes | False certificates | At the worst size |\n|---|---|---|---|")
    is_valid = []
    for name, problem in seeds.PROBLEMS.items():
        mean, runs_at_one = problem.mean_share(runs), max(runs // 20, 10)
        worst = max(problem.worst_shares(5, runs_at_one))
        print(f"| {name} | {len(problem.sizes)} | {mean:.3f} | {worst:.2f} |", flush=True)
        most_at_one = max(seeds.MOST_AT_ONE_SIZE, allowance(runs_at_one))
        is_valid.append(mean <= allowance(runs) and worst <= most_at_one)
    return all(is_valid)
