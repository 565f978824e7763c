"""P-values for the null hypothesis that a risk exceeds its target."""

from ltt_sklearn._saving import _publish
from ltt_sklearn.p_values._base import LossSummary, PValue, PValueTags
from ltt_sklearn.p_values._betting import BestBet, Betting
from ltt_sklearn.p_values._closed_form import Binomial, CentralLimit, HoeffdingBentkus

__all__ = [
    "BestBet",
    "Betting",
    "Binomial",
    "CentralLimit",
    "HoeffdingBentkus",
    "LossSummary",
    "PValue",
    "PValueTags",
]

_publish(globals())
