"""P-values for the null hypothesis that a risk exceeds its target."""

from ltt_sklearn._saving import _publish
from ltt_sklearn.p_values._p_values import (
    BestBet,
    Betting,
    Binomial,
    CentralLimit,
    HoeffdingBentkus,
    LossSummary,
    PValue,
    PValueTags,
)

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
