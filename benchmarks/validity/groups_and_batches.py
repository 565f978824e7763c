"""False certificates with a threshold for each group, and with labels in batches."""

from tests.validity.groups_and_batches import (
    SEPARATE,
    batches_are_false,
    one_large_batch_is_false,
    separate_is_false,
)
from tests.validity.simulation import share_of


def main(runs=400):
    print(f"False certificates in {runs} runs: corrected, and not")
    for problem in SEPARATE:
        shares = [share_of(separate_is_false, runs, problem=problem, corrected=c) for c in (1, 0)]
        print(f"  separate, {problem}:", *shares)
    for problem in "rows", "groups", "weights":
        ways = ("partial_fit", "refit")[: 2 if problem == "rows" else 1]
        shares = [share_of(batches_are_false, runs // 2, problem=problem, way=way) for way in ways]
        print(f"  batches ({runs // 2} runs), {problem}:", *shares)
    print(
        "  one large batch:",
        *(share_of(one_large_batch_is_false, runs, shuffled=s) for s in (1, 0)),
    )
