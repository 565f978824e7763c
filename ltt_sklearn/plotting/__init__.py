"""Displays in scikit-learn's style. Drawing needs matplotlib, from the ``plot`` extra."""

from ltt_sklearn._saving import _publish
from ltt_sklearn.plotting._curve import RiskCurveDisplay
from ltt_sklearn.plotting._model_selection import RaceDisplay, RiskSpreadDisplay
from ltt_sklearn.plotting._over_time import RiskMonitorDisplay, StreamDisplay
from ltt_sklearn.plotting._region import CertifiedRegionDisplay

__all__ = [
    "CertifiedRegionDisplay",
    "RaceDisplay",
    "RiskCurveDisplay",
    "RiskMonitorDisplay",
    "RiskSpreadDisplay",
    "StreamDisplay",
]

_publish(globals())
