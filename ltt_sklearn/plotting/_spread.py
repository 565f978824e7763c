"""The spread of held-out risk over repeated splits."""

from typing import Any

import numpy as np

from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._saving import Saved
from ltt_sklearn._utils import Array
from ltt_sklearn.model_selection import RiskReport, cross_validate_risk
from ltt_sklearn.plotting import _canvas
from ltt_sklearn.plotting._risks import by_risk


class RiskSpreadDisplay(Saved):
    """A histogram of each held-out risk over repeated splits, with its target.

    Splits that miss a target by more than their test rows' noise have their own colour: it is
    their share, not that of all splits past the line, that should be at most δ.

    Parameters
    ----------
    report : RiskReport
        From :func:`~ltt_sklearn.model_selection.cross_validate_risk`.
    risk : int or str, default=None
        One risk's position, or its name in the results; None draws a panel for each risk.
        ``PerGroup`` shows each split's worst group, unless one is named.

    Attributes
    ----------
    axes_ : ndarray of matplotlib Axes
        A panel for each risk.
    ax_ : matplotlib Axes
        The first of them.
    figure_ : matplotlib Figure
        The figure.
    values_ : ndarray of shape (n_splits,)
        What the first panel draws; NaN where a split has no certificate or no row that counts.

    See Also
    --------
    ltt_sklearn.model_selection.cross_validate_risk : Computes the figures that this draws.
    RiskCurveDisplay : The risks of one fit along its parameter.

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

    def __init__(self, report: RiskReport, *, risk: int | str | None = None) -> None:
        self.report = report
        self.risk = risk

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: Any,
        *,
        risk: int | str | None = None,
        ax: Any = None,
        **options: Any,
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
        risk : int or str, default=None
            One risk's position, or its name in the results; None draws a panel for each risk.
        ax : matplotlib Axes or sequence of them, default=None
            One for each risk, or one whose space they share; None makes a figure.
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
        ax : matplotlib Axes or sequence of them, default=None
            One for each risk, or one whose space they share; None makes a figure.
        bins : int, str or array-like, default=25
            As in ``numpy.histogram``.

        Returns
        -------
        self : RiskSpreadDisplay
            This display.
        """
        report = self.report
        risks = [
            [report.constraints[k] for k in rows] for rows in by_risk(report.constraints, self.risk)
        ]
        self.axes_ = _canvas.panels(ax, [4.5] if len(risks) == 1 else [3.0] * len(risks))
        self.ax_, self.figure_ = self.axes_[0], self.axes_[0].figure
        drawn = [self._draw(*panel, bins) for panel in zip(self.axes_, risks, strict=True)]
        self.values_ = drawn[0]
        n_certified, n_splits = report.results["certified"].sum(), len(report.results["missed"])
        certifies = report.delta is not None or report.in_expectation
        prefix = f"Certified in {n_certified:,} of " if certifies else ""
        self.ax_.set_title(f"{prefix}{n_splits:,} splits")
        return self

    def _draw(self, ax: Any, constraints: list[Constraint], bins: Any) -> Array:
        """Draw one risk's histogram, and return its values."""
        report, first = self.report, constraints[0]
        targets = {each.target: each for each in constraints}
        worst = np.fmin if first.higher_is_better else np.fmax
        values = worst.reduce([report.results[f"{c.name}_estimate"] for c in constraints])
        is_known, missed = ~np.isnan(values), report.results["missed"]
        edges = np.histogram_bin_edges(np.append(values[is_known], list(targets)), bins)
        stacks = [values[is_known & ~missed], values[is_known & missed]]
        colours = [_canvas.BLUE, _canvas.RED]
        _, _, bars = ax.hist(stacks, edges, stacked=True, color=colours, ec="white")
        allowed = "" if report.delta is None else f" (δ = {report.delta:g})"
        miss = "Clear miss" if len(report.constraints) == 1 else "Clear miss of any target"
        entries = [
            (bars[0], "On target, or within the test rows' noise"),
            (bars[1], f"{miss}: {report.share_missed:.1%} of splits{allowed}"),
            *(_canvas.draw_target(ax, each, vertical=True) for each in targets.values()),
        ]
        if report.in_expectation and len(constraints) == 1 and is_known.any():
            mean = values[is_known].mean()
            line = ax.axvline(mean, color=_canvas.GREEN, lw=2)
            entries.append((line, f"Mean: {mean:.4g} (the promise is in expectation)"))
        subject = first.subject() if len(constraints) == 1 else f"{first.metric} in the worst group"
        ax.set(xlabel=_canvas.literal(f"Held-out {subject}"), ylabel="Splits")
        ax.yaxis.get_major_locator().set_params(integer=True)
        ax.set_ylim(0, max(ax.get_ylim()[1], 1))
        _canvas.legend_below(ax, entries)
        return values
