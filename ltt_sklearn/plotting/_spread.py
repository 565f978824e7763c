"""The spread of held-out risk over repeated splits."""

from typing import Any

import numpy as np

from ltt_sklearn._packaging import Versioned
from ltt_sklearn.model_selection import RiskReport, cross_validate_risk
from ltt_sklearn.plotting import _canvas
from ltt_sklearn.plotting._source import of_one_risk


class RiskSpreadDisplay(Versioned):
    """A histogram of the held-out risk over repeated splits, with the target.

    Splits that miss a target by more than their test rows' noise have their own colour: it is
    their share, not that of all splits past the line, that should be at most δ.

    Parameters
    ----------
    report : RiskReport
        From :func:`~ltt_sklearn.model_selection.cross_validate_risk`.
    risk : int or str, default=0
        The risk's position, or its name in the results. ``PerGroup`` shows each split's worst
        group, unless one is named.

    Attributes
    ----------
    ax_ : matplotlib Axes
        The axes.
    figure_ : matplotlib Figure
        The figure.
    values_ : ndarray of shape (n_splits,)
        What is drawn; NaN where a split has no certificate or no row that counts.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> import numpy as np
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.plotting import RiskSpreadDisplay
    >>> rng = np.random.default_rng(0)
    >>> scores = rng.beta(0.5, 0.5, 2000)
    >>> y = rng.random(2000) < scores
    >>> display = RiskSpreadDisplay.from_estimator(LTTCalibrator("precomputed"), scores, y, cv=20)
    >>> plt.close(display.figure_)
    """

    def __init__(self, report: RiskReport, *, risk: int | str = 0) -> None:
        self.report = report
        self.risk = risk

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, y: Any, *, risk: int | str = 0, ax: Any = None, **options: Any
    ) -> "RiskSpreadDisplay":
        """Calibrate and test on repeated splits, and draw the result.

        Parameters
        ----------
        estimator : LTTCalibrator, LTTCalibratorCV or IICOSSelector
            It is cloned, so it need not be fitted.
        X : array-like of shape (n_rows, ...)
            Whatever the model takes.
        y : array-like of shape (n_rows,) or (n_rows, n_labels)
            The truth.
        risk : int or str, default=0
            The risk's position, or its name in the results.
        ax : matplotlib Axes, default=None
            Where to draw; None makes a figure.
        **options : dict
            For :func:`~ltt_sklearn.model_selection.cross_validate_risk`.

        Returns
        -------
        display : RiskSpreadDisplay
            The drawn display.
        """
        _canvas.pyplot()  # Fail before the long work, if it is missing.
        return cls(cross_validate_risk(estimator, X, y, **options), risk=risk).plot(ax)

    def plot(self, ax: Any = None, *, bins: Any = 25) -> "RiskSpreadDisplay":
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw; None makes a figure.
        bins : int, str or array-like, default=25
            As in ``numpy.histogram``.

        Returns
        -------
        self : RiskSpreadDisplay
            This display.
        """
        report = self.report
        constraints = of_one_risk(report.constraints, self.risk)
        first = constraints[0]
        worst = np.fmin if first.higher_is_better else np.fmax
        self.values_ = worst.reduce([report.results[f"{c.name}_estimate"] for c in constraints])
        self.ax_ = ax = _canvas.axes_or_new(ax)
        self.figure_ = ax.figure

        is_known, missed = ~np.isnan(self.values_), report.results["missed"]
        edges = np.histogram_bin_edges(np.append(self.values_[is_known], first.target), bins)
        stacks = [self.values_[is_known & ~missed], self.values_[is_known & missed]]
        bars = ax.hist(stacks, edges, stacked=True, color=[_canvas.BLUE, _canvas.RED], ec="white")[
            2
        ]
        allowed = "" if report.delta is None else f" (δ = {report.delta:g})"
        entries = [
            (bars[0], "On target, or within the test rows' noise"),
            (bars[1], f"Clear miss: {report.share_missed:.1%} of splits{allowed}"),
            _canvas.draw_target(ax, first, vertical=True),
        ]
        subject = (
            first._subject() if len(constraints) == 1 else f"{first.metric} in the worst group"
        )
        ax.set(xlabel=_canvas.literal(f"Held-out {subject}"), ylabel="Splits")
        ax.yaxis.get_major_locator().set_params(integer=True)
        ax.set_ylim(0, max(ax.get_ylim()[1], 1))
        n_certified, n_splits = report.results["certified"].sum(), len(missed)
        prefix = "" if report.delta is None else f"Certified in {n_certified:,} of "
        ax.set_title(f"{prefix}{n_splits:,} splits")
        _canvas.legend_below(ax, entries)
        return self
