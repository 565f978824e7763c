"""A chain of tests with a few starts, placed where enough rows are expected."""

import numpy as np

from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._utils._validation import check_share
from ltt_sklearn.p_values import PValue
from ltt_sklearn.procedures._base import FWERProcedure, ProcedureTags, Verdict, verdict_on
from ltt_sklearn.procedures._problem import Problem
from ltt_sklearn.procedures._sequence import Fallback

_MARGIN = 1.5  # Times the mass with which a selection that has no error passes.
_HOPELESS = 2  # Standard errors above the target, on the untested part.


class Ladder(FWERProcedure):
    """Walk from the strictest setting to the loosest, with shares of δ where the selection doubles.

    It serves precision-like risks where ``UniformBand`` cannot, and is their default with groups or
    weights. A part of the rows shows how many rows each λ selects, and is not tested. The first
    share goes to the λ that selects just enough rows to pass, and the others to those that select
    2, 4, 8... times as many, unless that part shows that they clearly miss the target. A certified
    λ passes its budget to the next, as in :class:`Fallback`.

    Parameters
    ----------
    train_size : float, default=0.1
        The share of rows, or of groups, that places the starts and any default grid.

    See Also
    --------
    UniformBand : Stronger, for unweighted independent rows.
    Fallback : The same walk, with shares of your own.

    Examples
    --------
    >>> import numpy as np
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.risks import Precision
    >>> rng = np.random.default_rng(0)
    >>> scores, customer = rng.beta(0.3, 0.3, 3000), rng.integers(1000, size=3000)
    >>> flagger = LTTCalibrator("precomputed", Precision(0.9))
    >>> flagger.fit(scores, rng.random(3000) < scores, groups=customer).procedure_
    Ladder()
    """

    def __init__(self, train_size: float = 0.1) -> None:
        self.train_size = train_size

    def __ltt_tags__(self) -> ProcedureTags:
        share = check_share(self.train_size, "train_size")
        return ProcedureTags(200, learning_share=share, check=_check_serves)

    def certify(self, problem: Problem, delta: float) -> Verdict:
        """Return the λ to certify; see :meth:`FWERProcedure.certify`."""
        first, second = problem.split(self.train_size)
        order, growth = problem.safest_first(), second.n_rows / max(first.n_rows, 1)
        progress, is_hopeless = [], np.zeros(len(order), bool)
        for constraint, summary in zip(problem.constraints, first.summaries, strict=True):
            mass, alpha = np.maximum.accumulate(summary.mass[order]) * growth, constraint.unit_alpha
            enough = min(_MARGIN * np.log(1 / delta) * (1 - alpha) / alpha, mass[-1] / 4)
            progress.append(mass / enough if enough > 0 else np.ones(len(mass)))
            excess = summary.total - alpha * summary.count
            is_hopeless |= (excess > _HOPELESS * np.sqrt(summary.count * alpha * (1 - alpha)))[
                order
            ]
        doublings = np.floor(np.log2(np.min(progress, axis=0).clip(0.5)))
        starts = np.diff(doublings, prepend=-1) > 0
        is_hopeless[starts.argmax()] = False
        starts &= ~is_hopeless
        table, weights = second.p_value_table(delta / starts.sum()), starts / starts.sum()
        certified, levels = np.empty(len(order), bool), np.empty(len(order))
        certified[order] = Fallback(weights).reject(table.max(axis=0)[order], delta)
        levels[order] = np.where(doublings >= 0, delta / starts.sum(), 0)
        return verdict_on(second, table, certified, levels)


def _check_serves(constraints: list[Constraint], tests: list[PValue]) -> None:
    for constraint in constraints:
        if not constraint.bounded or not constraint.safer:
            raise ValueError(
                f"Ladder needs a bounded risk with a known safe end, and {constraint.source} is "
                "not one. Leave procedure=None."
            )
