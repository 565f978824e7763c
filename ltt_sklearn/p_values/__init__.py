"""P-values for the null hypothesis that a risk exceeds its target."""

from ltt_sklearn.p_values._base import LossSummary, PValue, PValueTags
from ltt_sklearn.p_values._best_bet import BestBet
from ltt_sklearn.p_values._betting import Betting
from ltt_sklearn.p_values._binomial import Binomial, HoeffdingBentkus
from ltt_sklearn.p_values._central_limit import CentralLimit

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
