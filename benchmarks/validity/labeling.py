"""ActiveCalibrator's false certificates on least favourable pools."""

from tests.validity.controls import whole_delta_at_each_label
from tests.validity.labeling import (
    HARD_POOLS,
    false_certificates,
    false_recall_certificates,
)


def main(runs=1000):
    print("| Pool | Scope | 1 at a time | 10 | 200 | 200, no correction |\n" + "|---" * 6 + "|")
    for name in HARD_POOLS:
        for scope in ("future", "pool"):
            problem = (name, scope, 0.1, 2000, 200)
            rates = [
                false_certificates(*problem, [batch], n)
                for batch, n in [(1, runs // 2), (10, runs), (200, runs)]
            ]
            with whole_delta_at_each_label():
                rates.append(false_certificates(*problem, [200], runs // 2))
            print(f"| {name} | {scope} | " + " | ".join(f"{r:.3f}" for r in rates) + " |")
    print("\n| Recall, scope | No skips | Half of the misses skipped |\n" + "|---" * 3 + "|")
    for scope in ("future", "pool"):
        rates = [false_recall_certificates(scope, skip_rate, runs) for skip_rate in (0, 0.5)]
        print(f"| {scope} | " + " | ".join(f"{r:.3f}" for r in rates) + " |")
