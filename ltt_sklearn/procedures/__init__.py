"""Procedures that test many λ while keeping the chance of any false certificate at most δ."""

from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._core._grid import Grid
from ltt_sklearn._saving import _publish
from ltt_sklearn.procedures._band import UniformBand
from ltt_sklearn.procedures._base import FWERProcedure, Problem, ProcedureTags, Verdict
from ltt_sklearn.procedures._graphs import (
    Bonferroni,
    HammingGraph,
    Holm,
    PerRisk,
    SequentialGraphical,
)
from ltt_sklearn.procedures._sequence import (
    Fallback,
    FixedSequence,
    Ladder,
    ParetoTesting,
    SplitFixedSequence,
)

__all__ = [
    "Bonferroni",
    "Constraint",
    "FWERProcedure",
    "Fallback",
    "FixedSequence",
    "Grid",
    "HammingGraph",
    "Holm",
    "Ladder",
    "ParetoTesting",
    "PerRisk",
    "Problem",
    "ProcedureTags",
    "SequentialGraphical",
    "SplitFixedSequence",
    "UniformBand",
    "Verdict",
]

_publish(globals())
