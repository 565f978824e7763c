"""Tuning, scoring and planning that keep the guarantee."""

from ltt_sklearn._saving import _publish
from ltt_sklearn.model_selection._cross_validate import RiskReport, cross_validate_risk
from ltt_sklearn.model_selection._race import Race
from ltt_sklearn.model_selection._sample_size import required_sample_size
from ltt_sklearn.model_selection._scorers import Scorer, make_scorers
from ltt_sklearn.model_selection._search import LTTCalibratorCV

__all__ = [
    "LTTCalibratorCV",
    "Race",
    "RiskReport",
    "Scorer",
    "cross_validate_risk",
    "make_scorers",
    "required_sample_size",
]

_publish(globals())
