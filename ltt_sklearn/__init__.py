"""Statistical guarantees for any fitted model."""

from ltt_sklearn._calibrator._calibrator import LTTCalibrator
from ltt_sklearn._calibrator._learn_then_test import LTTResult, learn_then_test
from ltt_sklearn._certificate._certificate import Certificate, Claim
from ltt_sklearn._inputs._functions import FunctionClassifier, FunctionRegressor
from ltt_sklearn._saving import _load_saved, _publish  # noqa: F401  Pickles name the first.
from ltt_sklearn._utils import VERSION as __version__  # noqa: F401
from ltt_sklearn.selection._iicos import IICOSSelector
from ltt_sklearn.selection._rule import iicos_select

__all__ = [
    "Certificate",
    "Claim",
    "FunctionClassifier",
    "FunctionRegressor",
    "IICOSSelector",
    "LTTCalibrator",
    "LTTResult",
    "iicos_select",
    "learn_then_test",
]

_publish(globals())
