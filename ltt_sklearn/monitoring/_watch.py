"""All that is known about one target."""

from dataclasses import dataclass, field

from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._utils._saving import Saved
from ltt_sklearn._utils._typing import Array
from ltt_sklearn.monitoring._detector import Detector
from ltt_sklearn.monitoring._history import History


@dataclass(frozen=True, eq=False)
class Watch(Saved):
    """A target, with its test and its past."""

    constraint: Constraint
    detector: Detector
    history: History = field(default_factory=History)

    def after(self, rows: Array, errors: Array, counted: Array) -> "Watch":
        """Return the state after more units, each known at its row."""
        if not len(rows):
            return self
        detector, evidence = self.detector.after(
            errors / self.constraint.unit_alpha - counted, rows
        )
        return Watch(self.constraint, detector, self.history.after(rows, errors, counted, evidence))

    def estimate(self, row: int = 1) -> tuple[int, float]:
        """Return the metric from about this row on, and the row from which it is exact."""
        start, risk = self.history.risk_from(row)
        return start, float(self.constraint.to_metric(risk))
