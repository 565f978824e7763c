"""False certificates: the tables of docs/benchmarks/validity.md."""

from benchmarks.command import run
from benchmarks.validity import (
    certificates,
    groups_and_batches,
    in_expectation,
    labeling,
    lists,
    monitoring,
    repeated_splits,
    search,
)

PARTS = {
    "defaults": certificates.defaults,
    "samples": certificates.samples,
    "rules": certificates.rules,
    "groups_and_batches": groups_and_batches.main,
    "lists": lists.main,
    "in_expectation": in_expectation.main,
    "sorted_rows": certificates.sorted_rows,
    "search": search.main,
    "repeated_splits": repeated_splits.main,
    "labeling": labeling.main,
    "monitoring": monitoring.main,
}

if __name__ == "__main__":
    run(__doc__, PARTS)
