"""Statistical guarantees for any fitted model."""

from ltt_sklearn._calibrator import LTTCalibrator
from ltt_sklearn._learn_then_test import LTTResult, learn_then_test
from ltt_sklearn._packaging import publish as _publish
from ltt_sklearn._selector import IICOSSelector
from ltt_sklearn.selection._oracle import iicos_select

__version__ = "0.1.0"

__all__ = ["IICOSSelector", "LTTCalibrator", "LTTResult", "iicos_select", "learn_then_test"]
_publish(__name__)
