"""Displays in scikit-learn's style. Drawing needs matplotlib, from the ``plot`` extra."""

from ltt_sklearn.plotting._curve import RiskCurveDisplay
from ltt_sklearn.plotting._monitor import RiskMonitorDisplay
from ltt_sklearn.plotting._region import CertifiedRegionDisplay
from ltt_sklearn.plotting._spread import RiskSpreadDisplay
from ltt_sklearn.plotting._stream import StreamDisplay

__all__ = [
    "CertifiedRegionDisplay",
    "RiskCurveDisplay",
    "RiskMonitorDisplay",
    "RiskSpreadDisplay",
    "StreamDisplay",
]
