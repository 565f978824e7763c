"""Displays for ``model_selection``: the risk over repeated splits, and the candidates of a race."""

from typing import Any

import numpy as np

from ltt_sklearn._saving import Saved
from ltt_sklearn._utils import Array
from ltt_sklearn.model_selection import Race, RiskReport, cross_validate_risk
from ltt_sklearn.plotting import _canvas
from ltt_sklearn.plotting._canvas import Entry, PanelsMixin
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
        y: Any = None,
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
        y : array-like of shape (n_rows,) or (n_rows, n_labels), default=None
            The true labels or values, if a risk reads them.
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


_MAX_NAMED = 8  # With more candidates, only the legend names the best.
_STYLES = {
    "certified": {"color": _canvas.GREEN, "marker": "o"},
    "unlikely to pass": {"color": _canvas.RED, "marker": "x"},
    "unfinished": {"color": _canvas.BLUE, "marker": "^"},
    "not cheaper": {"color": _canvas.GREY, "marker": "s", "mfc": "none"},
}


class RaceDisplay(PanelsMixin, Saved):
    """Each candidate's failure rates and evaluations against its cost, and which ones passed.

    A rate from a few evaluations is noisy, and a candidate that was never evaluated has none.

    Parameters
    ----------
    race : Race
        A race that has begun.

    Attributes
    ----------
    axes_ : ndarray of matplotlib Axes
        A panel for each target, and then one for the evaluations.
    ax_ : matplotlib Axes
        The first of them.
    figure_ : matplotlib Figure
        The figure.

    See Also
    --------
    ltt_sklearn.model_selection.Race : Its ``results_`` hold the figures that this draws.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> from ltt_sklearn.model_selection import Race
    >>> from ltt_sklearn.plotting import RaceDisplay
    >>> race = Race({"small": 1, "large": 30}, {"wrong": 0.1})
    >>> race = race.fit(500, lambda name, rows: {"wrong": [name == "small"] * len(rows)})
    >>> display = RaceDisplay.from_estimator(race)
    >>> plt.close(display.figure_)
    """

    def __init__(self, race: Race) -> None:
        self.race = race

    @classmethod
    def from_estimator(cls, race: Race, *, ax: Any = None) -> "RaceDisplay":
        """Draw a race.

        Parameters
        ----------
        race : Race
            A race that has begun.
        ax : matplotlib Axes or sequence of them, default=None
            One for each panel, or one whose space they share; None makes a figure.

        Returns
        -------
        display : RaceDisplay
            The drawn display.
        """
        return cls(race).plot(ax)

    def plot(self, ax: Any = None) -> "RaceDisplay":
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib Axes or sequence of them, default=None
            One for each panel, or one whose space they share; None makes a figure.

        Returns
        -------
        self : RaceDisplay
            This display.
        """
        if not isinstance(self.race, Race):
            raise TypeError(f"RaceDisplay draws a Race, got a {type(self.race).__name__}.")
        results = self.race.results_
        claims = self.race.certificate_.claims
        self._set_axes(ax, [2.2] * (len(claims) + 1), sharex=True)
        for panel, claim in zip(self.axes_, claims, strict=False):
            line = panel.axhline(claim.target, **_canvas.DASHED)
            self._draw(panel, results, results[f"{claim.name}_estimate"])
            panel.set_ylabel(_canvas.escape(f"Failure rate: {claim.name}"))

        last = self.axes_[-1]
        entries = self._draw(last, results, results["n_evaluations"])
        last.set(xlabel="Cost", ylabel="Evaluations")
        last.yaxis.get_major_locator().set_params(integer=True)
        if len(results["name"]) <= _MAX_NAMED:
            style = {"textcoords": "offset points", "ha": "center", "fontsize": "small"}
            points = zip(results["cost"], results["n_evaluations"], strict=True)
            for name, point in zip(results["name"], points, strict=True):
                last.annotate(_canvas.escape(name), point, (0, 9), **style)
        _canvas.add_legend(last, [*entries, (line, "Target")], below=True)
        self.ax_.set_title(
            f"Certified {results['certified'].sum():,} of {len(results['name']):,}, "
            f"with {self.race.n_evaluations_:,} evaluations"
        )
        return self

    def _draw(self, ax: Any, results: dict[str, Array], values: Array) -> list[Entry]:
        """Draw one value for each candidate against its cost, and return the legend's entries."""
        costs = results["cost"]
        entries = []
        for status, style in _STYLES.items():
            if (shown := results["status"] == status).any():
                (points,) = ax.plot(costs[shown], values[shown], ls="", **style)
                entries.append((points, _canvas.sentence_case(status)))
        if self.race.certified_:
            best = results["name"].tolist().index(self.race.best_)
            (ring,) = ax.plot(costs[best], values[best], "o", ms=13, mfc="none", color="black")
            entries.append((ring, f"Best: {self.race.best_}"))
        if costs.max() > 10 * costs.min() > 0:
            ax.set_xscale("log")
            ax.xaxis.set_major_formatter("{x:g}")
            if costs.max() < 300 * costs.min():
                ax.xaxis.get_major_locator().set_params(subs=(1, 2, 5))
        ax.margins(x=0.1)
        top = max(ax.get_ylim()[1], np.nan_to_num(values).max())
        ax.set_ylim(-0.07 * top, 1.15 * top)
        return entries
