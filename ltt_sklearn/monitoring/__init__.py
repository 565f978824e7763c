"""Watching a calibrator's targets after deployment."""

from ltt_sklearn._saving import _publish
from ltt_sklearn.monitoring._monitor import RiskMonitor

__all__ = ["RiskMonitor"]

_publish(globals())
