"""How often RiskMonitor ever alarms on streams whose risk is exactly at its target."""

import numpy as np

from tests.validity.monitoring import alarm_rate, cases


def main(runs=500):
    print("| Stream | Streams | Alarms |\n|---|---|---|")
    for name, case in cases().items():
        own = 4 * runs if name == "precision 0.9" else runs
        if "control" in name:
            own = max(runs // 10, 1)
        rate = alarm_rate(case, own, 50_000)
        error = np.sqrt(rate * (1 - rate) / own)
        print(f"| {name} | {own:,} | {rate:.3f} ± {error:.3f} |", flush=True)
