"""The share of false certificates on least favourable problems, and with no correction."""

import argparse
import re
import sys

from joblib import Parallel, delayed

from tests.validity.problems import PROBLEMS
from tests.validity.samples import SAMPLES
from tests.validity.simulation import allowance

EVERY = PROBLEMS | SAMPLES


def row(name, runs):
    problem = EVERY[name]
    runs = runs if problem.cheap else runs // 5
    return name, runs, problem.false_share(runs), problem.false_share(runs // 10, naive=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--only", help="'samples', or a regular expression for the names")
    arguments = parser.parse_args()
    names = [name for name in EVERY if re.search(arguments.only or "", name)]
    names = list(SAMPLES) if arguments.only == "samples" else names
    print("| Problem | Runs | False certificates | Uncorrected |\n|---|---|---|---|")
    parallel, too_many = Parallel(arguments.jobs, return_as="generator"), []
    for name, runs, ours, naive in parallel(delayed(row)(n, arguments.runs) for n in names):
        print(f"| {name} | {runs:,} | {ours:.3f} | {naive:.2f} |", flush=True)
        too_many += [name] * int(ours > allowance(runs))
    sys.exit(f"Above δ beyond Monte Carlo error: {too_many}" if too_many else 0)
