"""What no proof covers when the rows to label are chosen here."""

from typing import Any

from ltt_sklearn._utils._declarations import declared
from ltt_sklearn.risks import RiskFunction
from ltt_sklearn.risks._groups import separate_grouping


def refuse_unproved(risks: list[RiskFunction], delta: Any, params: set[str]) -> None:
    """Refuse these settings, or these arguments of ``fit``, with the reason."""
    if delta is None:
        raise ValueError(
            "ActiveCalibrator does not support delta=None: control in expectation is not proved "
            "for the rows that it chooses. Pass a delta such as 0.1."
        )
    if "groups" in params:
        raise ValueError(
            "ActiveCalibrator does not support groups. A claim about future rows needs independent "
            "ones, so keep one random row of each group in the pool. With scope='pool', which "
            "needs no independence, leave groups out."
        )
    if params & {"sample_weight", "group_weight"} or any(
        declared(risk).weight is not None for risk in risks
    ):
        raise ValueError(
            "ActiveCalibrator does not support sample_weight or a risk's weight: its tests count "
            "every row alike. Label a random sample, and use LTTCalibrator."
        )
    if separate_grouping(risks) is not None:
        raise ValueError(
            "ActiveCalibrator does not support PerGroup(separate=True): sharing one budget among "
            "the groups' own thresholds is not proved. Run one ActiveCalibrator on each group's "
            "rows, each with a share of delta."
        )
