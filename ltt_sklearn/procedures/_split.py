"""Procedures that learn a testing order on some rows and test it on the others."""

from abc import ABC, abstractmethod

import numpy as np

from ltt_sklearn._utils import Array
from ltt_sklearn._utils._validation import check_count, check_share
from ltt_sklearn.procedures._base import FWERProcedure, Problem, ProcedureTags, Verdict, verdict_on


class _LearnedSequence(FWERProcedure, ABC):
    train_size: float

    @abstractmethod
    def _sequence(self, problem: Problem, delta: float) -> Array:
        """Return distinct indices in the grid, in the order to test them."""

    def certify(self, problem: Problem, delta: float) -> Verdict:
        """Return the λ to certify; see :meth:`FWERProcedure.certify`."""
        first, second = problem.split(self.train_size)
        sequence = self._sequence(first, delta)
        table = second.p_value_table(delta)
        certified = np.zeros(table.shape[1], bool)
        certified[sequence] = np.logical_and.accumulate(table.max(axis=0)[sequence] <= delta)
        levels = np.zeros(table.shape[1])
        levels[sequence] = delta
        return verdict_on(second, table, certified, levels)

    def __ltt_tags__(self) -> ProcedureTags:
        return ProcedureTags(2000, learning_share=check_share(self.train_size, "train_size"))


class SplitFixedSequence(_LearnedSequence):
    """Fixed sequence testing in an order learned on a part of the rows.

    On the first part, for each β on a rising grid in [0, 1], it takes the λ whose p-values are
    all closest to β, and drops repeats. It tests that order on the second part. It splits the
    rows itself, with the estimator's seed, so none is used twice.

    Parameters
    ----------
    train_size : float, default=0.3
        The share of rows that learn the order, and are not tested.
    n_steps : int, default=100
        The number of values of β.

    See Also
    --------
    ParetoTesting : Also uses the objective to learn the order.
    FixedSequence : Tests all the rows, in an order known in advance.

    References
    ----------
    Angelopoulos, Bates, Candès, Jordan and Lei, *Learn then Test*, arXiv:2110.01052.

    Examples
    --------
    >>> import numpy as np
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.procedures import SplitFixedSequence
    >>> from ltt_sklearn.risks import Precision
    >>> rng = np.random.default_rng(0)
    >>> scores = rng.beta(0.5, 0.5, 2000)
    >>> y = rng.random(2000) < scores
    >>> flagger = LTTCalibrator("precomputed", Precision(0.8), procedure=SplitFixedSequence())
    >>> flagger.fit(scores, y).certified_
    True
    """

    def __init__(self, train_size: float = 0.3, n_steps: int = 100) -> None:
        self.train_size = train_size
        self.n_steps = n_steps

    def _sequence(self, problem: Problem, delta: float) -> Array:
        order = problem.safest_first()  # Ties must not depend on how the grid was written.
        logs = problem.log_p_value_table(delta)[:, order]
        lowest, highest = np.exp(logs.min(axis=0)), np.exp(logs.max(axis=0))
        picks = [logs.max(axis=0).argmin()]  # β = 0, in logs because the p-values may underflow.
        for beta in np.linspace(0, 1, check_count(self.n_steps, "n_steps"))[1:]:
            picks.append(np.maximum(highest - beta, beta - lowest).argmin())
        return order[list(dict.fromkeys(picks))]


class ParetoTesting(_LearnedSequence):
    """Fixed sequence testing along the trade-off between risk and usefulness.

    On the first part of the rows it keeps each λ that no other beats on both the objective and
    the risks, which it sums up by their largest p-value. It tests those on the second part,
    safest first. It splits the rows itself, with the estimator's seed, so none is used twice.

    Parameters
    ----------
    train_size : float, default=0.3
        The share of rows that learn the order, and are not tested.

    See Also
    --------
    SplitFixedSequence : Learns the order from the p-values alone.

    References
    ----------
    Laufer-Goldshtein, Fisch, Barzilay and Jaakkola, *Efficiently Controlling Multiple Risks with
    Pareto Testing*, ICLR 2023.

    Examples
    --------
    >>> import numpy as np
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.procedures import ParetoTesting
    >>> from ltt_sklearn.risks import Precision
    >>> rng = np.random.default_rng(0)
    >>> scores = rng.beta(0.5, 0.5, 2000)
    >>> y = rng.random(2000) < scores
    >>> flagger = LTTCalibrator("precomputed", Precision(0.8), procedure=ParetoTesting())
    >>> flagger.fit(scores, y).certified_
    True
    """

    def __init__(self, train_size: float = 0.3) -> None:
        self.train_size = train_size

    def _sequence(self, problem: Problem, delta: float) -> Array:
        order = problem.safest_first()  # Ties must not depend on how the grid was written.
        log_p_values = problem.log_p_value_table(delta).max(axis=0)[order]
        # Many p-values are 1 once the estimate misses the target; how far it misses orders those.
        pairs = zip(problem.summaries, problem.constraints, strict=True)
        excess = [np.where(s.count > 0, s.mean - c.unit_alpha, np.inf) for s, c in pairs]
        objective = np.nan_to_num(problem.objective[order], nan=-np.inf, neginf=-np.inf)
        ranking = np.lexsort((-objective, np.max(excess, axis=0)[order], log_p_values))
        best_so_far = np.maximum.accumulate(objective[ranking])
        return order[ranking[np.append(True, best_so_far[1:] > best_so_far[:-1])]]
