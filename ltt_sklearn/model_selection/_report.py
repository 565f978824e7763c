"""The result of repeated calibration and test splits."""

from dataclasses import dataclass

import numpy as np

from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._utils._saving import Saved
from ltt_sklearn._utils._typing import Array

_MOST_LISTED = 20
_FIGURES = {
    "objective": "Objective (its worst value where nothing is certified)",
    "n_selected": "Rows selected",
    "similarity": "Similarity",
    "stopping_time": "Stopping time",
}


@dataclass(frozen=True, eq=False, repr=False)
class RiskReport(Saved):
    """What :func:`cross_validate_risk` found. Print it for a summary.

    Attributes
    ----------
    results : dict of ndarray of shape (n_splits,)
        Ready for a DataFrame: ``certified``; ``missed``, whether the test rows reject a target
        that was promised; for each constraint ``<name>_estimate`` and ``<name>_count`` on the
        test rows (NaN and 0 where certification failed); and ``param_<name>``, the chosen λ, or
        ``param_<name>[<group>]`` if each group has its own. A calibrator adds ``objective``. A
        selector adds ``false_selection_proportion``, ``cost``, ``similarity``, ``stopping_time``
        and ``n_selected``.
    constraints : list of Constraint
        The targets: one for each risk, or each risk and group.
    delta : float or None
        The estimator's δ, or None if its promise is about the mean.
    promise_broken : bool
        Whether misses are more frequent than δ, by a binomial test at 5%. For a promise in
        expectation, whether the mean over the splits misses a target, by a t-test at 5%. For a
        selector with no δ, whether most splits miss. False does not prove validity.
    in_expectation : bool
        Whether the estimator is a calibrator with ``delta=None``.

    See Also
    --------
    cross_validate_risk : Makes the report.
    ltt_sklearn.plotting.RiskSpreadDisplay : Draws it.

    Examples
    --------
    >>> import numpy as np
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.model_selection import cross_validate_risk
    >>> from ltt_sklearn.risks import Recall
    >>> rng = np.random.default_rng(0)
    >>> scores = rng.beta(0.5, 0.5, 2000)
    >>> y = rng.random(2000) < scores
    >>> report = cross_validate_risk(LTTCalibrator("precomputed", Recall(0.9)), scores, y, cv=5)
    >>> report.results["certified"].tolist(), report.promise_broken
    ([True, True, True, True, True], False)
    """

    results: dict[str, Array]
    constraints: list[Constraint]
    delta: float | None
    promise_broken: bool
    in_expectation: bool = False

    @property
    def share_certified(self) -> float:
        """The share of splits with a certificate."""
        return float(self.results["certified"].mean())

    @property
    def share_missed(self) -> float:
        """The share of all splits whose test rows reject a promised target: compare it with δ."""
        return float(self.results["missed"].mean())

    def summary(self) -> str:
        """Give the held-out figures and the verdict.

        Returns
        -------
        summary : str
            Plain text, to print or to log.
        """
        n_splits = len(self.results["certified"])
        lines = [f"Certified in {self.results['certified'].sum():,} of {n_splits:,} splits."]
        if self.delta is None and not self.in_expectation:
            lines = [f"{n_splits:,} splits, with no certification (delta=None)."]
        for constraint in self.constraints[:_MOST_LISTED]:
            values = self.results[f"{constraint.name}_estimate"]
            lines.append(f"Target: {constraint.statement()}. Held out: {_spread(values)}.")
        if len(self.constraints) > _MOST_LISTED:
            lines.append(f"And {len(self.constraints) - _MOST_LISTED} more, listed in results.")
        for name, title in _FIGURES.items():
            if name in self.results and not np.isnan(self.results[name]).all():
                lines.append(f"{title}: {_spread(self.results[name])}.")
        lines.append(self._verdict())
        return "\n".join(lines)

    def _verdict(self) -> str:
        verdict = "looks BROKEN" if self.promise_broken else "is not contradicted"
        if self.in_expectation:
            return (
                "The promise is in expectation, so single splits may miss a target. Judged by the "
                f"mean over the splits, it {verdict}."
            )
        allowed = "the promise is about the mean" if self.delta is None else f"delta={self.delta:g}"
        return (
            f"A target was missed by more than the test rows' own noise in {self.share_missed:.1%} "
            f"of splits ({allowed}): the promise {verdict}."
        )

    def __repr__(self) -> str:
        return self.summary()


def _spread(values: Array) -> str:
    finite = values[np.isfinite(values)]
    if not len(finite):
        return "undefined in every split"
    low, high = np.quantile(finite, [0.05, 0.95])
    where = (
        f", over the {len(finite):,} splits where it is finite" if len(finite) < len(values) else ""
    )
    return f"mean {finite.mean():.4g}, 5% to 95% range {low:.4g} to {high:.4g}{where}"
