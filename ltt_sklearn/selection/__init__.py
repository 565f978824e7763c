"""Selection from a stream or a batch: constraints, local FDR estimates, streams and metrics."""

from ltt_sklearn._saving import _publish
from ltt_sklearn.selection._base import Interval
from ltt_sklearn.selection._conformal import ConformalSelector
from ltt_sklearn.selection._lfdr import KernelLFDR, LocalFDR, LogisticLFDR
from ltt_sklearn.selection._metrics import SelectionReport, evaluate_selection
from ltt_sklearn.selection._similarity import Similarity
from ltt_sklearn.selection._stream import SelectionStream

__all__ = [
    "ConformalSelector",
    "Interval",
    "KernelLFDR",
    "LocalFDR",
    "LogisticLFDR",
    "SelectionReport",
    "SelectionStream",
    "Similarity",
    "evaluate_selection",
]

_publish(globals())
