"""Statistical guarantees for any fitted model."""

from ltt_sklearn._calibration._calibrator import LTTCalibrator
from ltt_sklearn._calibration._learn_then_test import LTTResult, learn_then_test
from ltt_sklearn._utils._packaging import publish as _publish
from ltt_sklearn.selection._oracle import iicos_select
from ltt_sklearn.selection._selector import IICOSSelector

__version__ = "0.1.0"

__all__ = ["IICOSSelector", "LTTCalibrator", "LTTResult", "iicos_select", "learn_then_test"]
_publish(__name__)
