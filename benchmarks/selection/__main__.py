"""Online and batch selection: the tables of docs/benchmarks/selection.md."""

from benchmarks.command import run
from benchmarks.selection import batch, certified, few_labels, paper, real_scores

PARTS = {
    "paper": paper.main,
    "few_labels": few_labels.main,
    "real_scores": real_scores.main,
    "batch": batch.bh,
    "feedback": batch.feedback,
    "certified_power": certified.power,
    "certified": certified.false_certificates,
}

if __name__ == "__main__":
    run(__doc__, PARTS)
