"""Choosing which rows to label."""

from ltt_sklearn._saving import _publish
from ltt_sklearn.labeling._active import ActiveCalibrator

__all__ = ["ActiveCalibrator"]

_publish(globals())
