"""Time and memory: the tables of docs/benchmarks/speed.md."""

from benchmarks.command import run
from benchmarks.speed import calibration, features, selection

PARTS = {
    "calibration": calibration.main,
    "samples": features.samples,
    "many_segments": features.many_segments,
    "lists": features.lists,
    "labeling": features.labeling,
    "monitoring": features.monitoring,
    "selection": selection.main,
}

if __name__ == "__main__":
    run(__doc__, PARTS)
