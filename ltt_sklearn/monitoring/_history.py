"""A record of one target's past that never outgrows a fixed size."""

from dataclasses import dataclass, field

import numpy as np

from ltt_sklearn._utils._saving import Saved
from ltt_sklearn._utils._typing import Array

MOST_POINTS = 512


@dataclass(frozen=True, eq=False)
class History(Saved):
    """Totals at evenly spaced counts of units. When they are too many, every other one goes.

    A point holds the units counted, the rows seen, the error mass, the counted mass and the
    evidence.
    """

    points: Array = field(default_factory=lambda: np.array([[0.0, 0, 0, 0, 1]]))
    latest: Array = field(default_factory=lambda: np.array([0.0, 0, 0, 0, 1]))

    @property
    def count(self) -> int:
        """The number of units counted."""
        return int(self.latest[0])

    def after(self, rows: Array, errors: Array, counted: Array, evidence: Array) -> "History":
        """Return the record after one or more further units."""
        count = self.count + len(rows)
        step = _spacing(count)
        kept = np.append(np.arange(-(self.count + 1) % step, len(rows), step), len(rows) - 1)
        totals = [
            np.cumsum(np.append(total, masses))[kept + 1]  # In order, however they were batched.
            for total, masses in zip(self.latest[2:4], (errors, counted), strict=True)
        ]
        new = np.column_stack([self.count + kept + 1, rows[kept], *totals, evidence[kept]])
        old = self.points[:: step // _spacing(self.count)]
        return History(np.concatenate([old, new[:-1]]), new[-1].copy())

    def running(self, window: int) -> tuple[Array, Array, Array, int]:
        """Return each point's row, running risk and evidence, and the window that was used."""
        is_kept = self.points[-1, 0] == self.count
        points = self.points if is_kept else np.vstack([self.points, self.latest])
        step = _spacing(self.count)
        lag = max(-(-window // step), 1)
        errors, counted = (points[lag:] - points[:-lag]).T[2:4]
        risk = np.full(len(points), np.nan)
        np.divide(errors, counted, out=risk[lag:], where=counted > 0)
        return points[:, 1], risk, points[:, 4], lag * step

    def risk_from(self, row: int) -> tuple[int, float]:
        """Return the nearest row up to this one from which the risk is known, and that risk."""
        point = self.points[np.searchsorted(self.points[:, 1], row) - 1]
        errors, counted = (self.latest - point)[2:4]
        return int(point[1]) + 1, float(errors / counted) if counted > 0 else np.nan


def _spacing(count: int) -> int:
    return 1 << (max(count - 1, 0) // MOST_POINTS).bit_length()
