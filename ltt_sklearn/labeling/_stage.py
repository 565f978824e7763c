"""What every way of choosing rows offers."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from ltt_sklearn._calibration._flow import Calibration
from ltt_sklearn._calibration._job import Job
from ltt_sklearn._calibration._sample import Sample
from ltt_sklearn._utils._saving import Saved
from ltt_sklearn._utils._typing import Array, Setting
from ltt_sklearn.labeling._pool import ScoredPool

Labels = dict[int, Any]  # By position in the pool; None for a skipped row.


class Terms(NamedTuple):
    """The checked settings that a stage is built from."""

    budget: int
    delta: float
    scope: str
    seed: int


class Conclusion(NamedTuple):
    """What a stage found, and the parts of the certificate that depend on how it chose rows."""

    sample: Sample
    found: Calibration
    how: str  # How the rows were chosen, in words.
    assumptions: list[str]
    method: dict[str, Any]  # Replaces entries of the certificate's.


class Stage(Saved, ABC):
    """A way to choose rows, and to certify from their labels. It is given checked input only."""

    pool: ScoredPool

    @property
    @abstractmethod
    def pending(self) -> Array:
        """The rows that were asked for and have no label yet."""

    @property
    @abstractmethod
    def finished(self) -> bool:
        """Whether it needs no more labels."""

    @property
    def certified_so_far(self) -> Setting | None:
        """The most useful λ that has passed, if it tests as the labels come."""
        return None

    @abstractmethod
    def ask(self, n_rows: int) -> Array:
        """Return up to ``n_rows`` rows to label, the pending ones first."""

    @abstractmethod
    def check(self, rows: Array, labels: list[Any]) -> None:
        """Raise an error if it cannot use these labels."""

    @abstractmethod
    def tell(self, rows: Array, labels: list[Any]) -> None:
        """Take the labels of some pending rows."""

    @abstractmethod
    def conclude(self, labels: Labels, job: Job) -> Conclusion:
        """Return what all the labels certify."""
