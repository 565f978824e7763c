"""The spread of held-out risk over repeated splits."""

from typing import Any

import numpy as np

from ltt_sklearn._saving import Saved
from ltt_sklearn._utils import Array
from ltt_sklearn.model_selection import RiskReport, cross_validate_risk
from ltt_sklearn.plotting import _canvas
from ltt_sklearn.plotting._canvas import PanelsMixin
from ltt_sklearn.plotting._source import indices_by_risk


class RiskSpreadDisplay(PanelsMixin, Saved):
    """A histogram of each held-out risk over repeated splits, with its target.

    Splits that miss a target by more than their test rows' noise have their own colour: it is
    their share, not that of all splits past the line, that should be at most δ.

    Parameters
    ----------
    report : RiskReport
        From :func:`~ltt_sklearn.model_selection.cross_validate_risk`.
    risk : int or str, default=None
        One risk's index, or its name in the results; None draws a panel for each risk.
        ``PerGroup`` shows each split's worst segment, unless one is named.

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
            The true labels or values.
        risk : int or str, default=None
            One risk's index, or its name in the results; None draws a panel for each risk.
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
        risks = indices_by_risk(report.constraints, self.risk)
        self._set_axes(ax, [4.5] if len(risks) == 1 else [3.0] * len(risks))
        drawn = [self._draw(*panel, bins) for panel in zip(self.axes_, risks, strict=True)]
        self.values_ = drawn[0]
        title = f"{len(report.results['missed']):,} splits"
        if report.delta is not None or report.in_expectation:
            title = f"Certified in {report.results['certified'].sum():,} of {title}"
        self.ax_.set_title(title)
        return self

    def _draw(self, ax: Any, indices: list[int], bins: Any) -> Array:
        """Draw one risk's histogram, and return its values."""
        report = self.report
        constraints = [report.constraints[k] for k in indices]
        first = constraints[0]
        worst = np.fmin if first.higher_is_better else np.fmax
        values = worst.reduce([report.results[f"{c.name}_estimate"] for c in constraints])
        is_known = ~np.isnan(values)
        missed = report.results["missed"]
        targets = np.unique([each.target for each in constraints])
        edges = np.histogram_bin_edges(np.append(values[is_known], targets), bins)
        stacks = [values[is_known & ~missed], values[is_known & missed]]
        _, _, bars = ax.hist(
            stacks, edges, stacked=True, color=[_canvas.BLUE, _canvas.RED], ec="white"
        )
        allowed = "" if report.delta is None else f" (δ = {report.delta:g})"
        miss = "Clear miss" if len(report.constraints) == 1 else "Clear miss of any target"
        entries = [
            (bars[0], "On target, or within the test rows' noise"),
            (bars[1], f"{miss}: {report.share_missed:.1%} of splits{allowed}"),
            *_canvas.draw_targets(ax, constraints, vertical=True),
        ]
        if report.in_expectation and len(constraints) == 1 and is_known.any():
            mean = values[is_known].mean()
            line = ax.axvline(mean, color=_canvas.GREEN, lw=2)
            entries.append((line, f"Mean: {mean:.4g} (the guarantee is in expectation)"))
        subject = (
            first.subject() if len(constraints) == 1 else f"{first.metric} in the worst segment"
        )
        ax.set(xlabel=_canvas.escape(f"Held-out {subject}"), ylabel="Splits")
        ax.yaxis.get_major_locator().set_params(integer=True)
        ax.set_ylim(0, max(ax.get_ylim()[1], 1))
        _canvas.add_legend(ax, entries, below=True)
        return values
