"""The asymptotic p-value."""

import numpy as np
from scipy.special import log_ndtr

from ltt_sklearn._utils._typing import Array
from ltt_sklearn.p_values._base import LossSummary, PValue, PValueTags


class CentralLimit(PValue):
    """The normal approximation Φ(√n (mean - α) / sd). It is **asymptotic**, and never a default.

    It is the only built-in p-value for unbounded losses. With few rows, a small α or a skewed
    loss it can certify falsely far more often than δ. Where the losses do not vary, it is 1.

    See Also
    --------
    BestBet : Valid in finite samples, if the loss has a bound.

    References
    ----------
    Angelopoulos, Bates, Candès, Jordan and Lei, *Learn then Test*, arXiv:2110.01052.

    Examples
    --------
    >>> import numpy as np
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.p_values import CentralLimit
    >>> from ltt_sklearn.risks import MeanAbsoluteError
    >>> rng = np.random.default_rng(0)
    >>> predictions = rng.normal(size=2000)
    >>> spread = rng.random(2000)
    >>> y = predictions + spread * rng.normal(size=2000)
    >>> risk = MeanAbsoluteError(0.3)
    >>> gate = LTTCalibrator("precomputed", risk, p_value=CentralLimit())
    >>> gate = gate.fit(np.column_stack([predictions, spread]), y)
    >>> gate.certified_, gate.certificate_.guarantee
    (True, 'asymptotic')
    """

    requires_bounds = False
    asymptotic = True

    def compute(self, summary: LossSummary, alpha: float, delta: float) -> Array:
        """Return a p-value for each λ; see :meth:`PValue.compute`."""
        return np.exp(self._log(summary, alpha, delta))

    def __ltt_tags__(self) -> PValueTags:
        return PValueTags(log_compute=self._log)

    def _log(self, summary: LossSummary, alpha: float, delta: float) -> Array:
        varies = summary.variance > 0
        precision = summary.count / np.where(varies, summary.variance, 1)
        return np.where(varies, log_ndtr((summary.mean - alpha) * np.sqrt(precision)), 0.0)
