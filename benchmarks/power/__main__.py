"""How useful the certified rules are: the tables of docs/benchmarks/power.md."""

from benchmarks.command import run
from benchmarks.power import (
    batches,
    bounds,
    easy_target,
    labeling,
    monitoring,
    other_defaults,
    planning,
    precision,
    race,
    real_scores,
    rules,
    samples,
)

PARTS = {
    "precision": precision.main,
    "other_defaults": other_defaults.main,
    "easy_target": easy_target.main,
    "bounds": bounds.main,
    "real_scores": real_scores.main,
    "groups": samples.with_groups,
    "single_rows": samples.with_mostly_single_rows,
    "amounts": samples.with_amounts,
    "sampling_rate": samples.with_sampling_rate,
    "batches": batches.main,
    "cascades": rules.cost,
    "intervals": rules.width,
    "labeling": labeling.main,
    "race": race.main,
    "planning": planning.main,
    "monitoring": monitoring.main,
}

if __name__ == "__main__":
    run(__doc__, PARTS)
