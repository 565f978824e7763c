"""Displays of rows as they arrive: a monitor's alarms and a selector's stream."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._saving import Saved
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._validation import check_count, listed
from ltt_sklearn.model_selection._folds import unwrap
from ltt_sklearn.monitoring import RiskMonitor
from ltt_sklearn.monitoring._monitor import target_states
from ltt_sklearn.plotting import _canvas
from ltt_sklearn.plotting._canvas import Entry, PanelsMixin
from ltt_sklearn.selection import SelectionReport
from ltt_sklearn.selection._iicos import trace_stream


@dataclass(kw_only=True, eq=False, repr=False)
class RiskMonitorDisplay(PanelsMixin, Saved):
    """One target's running risk on the live rows, above the evidence that it is missed.

    Build it with :meth:`from_monitor`. The running risk is noisy, and may cross the target by
    chance; only the evidence decides the alarm.

    Parameters
    ----------
    constraint : Constraint
        The target.
    rows : ndarray of shape (n_points,)
        The number of rows seen at each point.
    estimate : ndarray of shape (n_points,)
        The metric over the latest ``window`` rows that count; NaN until there are as many.
    evidence : ndarray of shape (n_points,)
        The evidence; NaN after the alarm.
    window : int
        The number of counted rows, or groups, behind each estimate.
    alarm_level : float
        The evidence that raises the alarm.
    alarm_at : int, default=None
        The number of rows seen at the alarm.
    change_at : int, default=None
        The estimated start of the miss.
    is_watched : bool, default=True
        Whether the rows given to the monitor can show a miss of this target.

    Attributes
    ----------
    axes_ : ndarray of matplotlib Axes
        The panels of the risk and of the evidence.
    ax_ : matplotlib Axes
        The first of them.
    figure_ : matplotlib Figure
        The figure.

    See Also
    --------
    ltt_sklearn.monitoring.RiskMonitor : The monitor that this draws.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> import numpy as np
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.monitoring import RiskMonitor
    >>> from ltt_sklearn.plotting import RiskMonitorDisplay
    >>> rng = np.random.default_rng(0)
    >>> scores = rng.beta(0.5, 0.5, 6000)
    >>> y = rng.random(6000) < scores
    >>> flagger = LTTCalibrator("precomputed").fit(scores[:2000], y[:2000])
    >>> monitor = RiskMonitor(flagger).update(scores[2000:], y[2000:])
    >>> display = RiskMonitorDisplay.from_monitor(monitor)
    >>> plt.close(display.figure_)
    """

    constraint: Constraint
    rows: Array
    estimate: Array
    evidence: Array
    window: int
    alarm_level: float
    alarm_at: int | None = None
    change_at: int | None = None
    is_watched: bool = True

    @classmethod
    def from_monitor(
        cls,
        monitor: RiskMonitor,
        *,
        name: str | None = None,
        window: int | None = None,
        ax: Any = None,
    ) -> "RiskMonitorDisplay":
        """Draw what a monitor has seen, from the 500 or so points that it keeps for a target.

        Parameters
        ----------
        monitor : RiskMonitor
            The monitor, which does not change.
        name : str, default=None
            One of ``monitor.results["name"]``. None takes the target with the first alarm, or
            else the one with the most evidence.
        window : int, default=None
            The number of counted rows, or groups, in the running risk. It is rounded up to the
            spacing of the points. None takes a tenth of them.
        ax : matplotlib Axes or two of them, default=None
            One is divided in two; None makes a figure.

        Returns
        -------
        display : RiskMonitorDisplay
            The drawn display.
        """
        if not isinstance(monitor, RiskMonitor):
            raise TypeError(f"monitor must be a RiskMonitor, got {type(monitor).__name__}.")
        states = {each.constraint.name: each for each in target_states(monitor)}
        is_watched = dict(zip(states, monitor.results["watched"].tolist(), strict=True))
        if name is None:
            strongest = max(states, key=lambda n: (is_watched[n], states[n].detector.evidence))
            name = monitor.alarm_on or strongest
        if name not in states:
            raise ValueError(f"name must be one of: {listed([*states], 20)}; got {name!r}.")
        state = states[name]
        window = state.history.count // 10 if window is None else check_count(window, "window")
        rows, risk, evidence, window = state.history.running(window)
        return cls(
            constraint=state.constraint,
            rows=rows,
            estimate=state.constraint.to_metric(risk),
            evidence=evidence,
            window=window,
            alarm_level=state.detector.alarm_level,
            alarm_at=state.detector.alarm_at,
            change_at=state.detector.change_at,
            is_watched=is_watched[name],
        ).plot(ax)

    def plot(self, ax: Any = None) -> "RiskMonitorDisplay":
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib Axes or two of them, default=None
            One is divided in two; None makes a figure.

        Returns
        -------
        self : RiskMonitorDisplay
            This display.
        """
        self._set_axes(ax, [2.6, 2], width=8)
        top, bottom = self.axes_
        (line,) = top.plot(self.rows, self.estimate, color=_canvas.BLUE)
        above = [(line, f"Latest {self.window:,} {self.constraint.noun}")]
        above += _canvas.draw_targets(top, [self.constraint])
        top.set_ylabel(_canvas.axis_label(self.constraint.metric))
        status = "no alarm" if self.is_watched else "not watched"
        if self.alarm_at is not None:
            status = f"alarm at row {self.alarm_at:,}"
        top.set_title(_canvas.axis_label(f"{self.constraint.subject()}: {status}"))

        is_known = ~np.isnan(self.evidence)
        rows, evidence = self.rows[is_known], self.evidence[is_known]
        if self.alarm_at is not None and rows[-1] < self.alarm_at:
            rows, evidence = np.append(rows, self.alarm_at), np.append(evidence, self.alarm_level)
        (line,) = bottom.semilogy(rows, evidence, color=_canvas.BLUE)
        level = bottom.axhline(self.alarm_level, **_canvas.DASHED)
        below = [(line, "Evidence of a miss"), (level, f"Alarm level: {self.alarm_level:.4g}")]
        bottom.set(xlabel="Rows seen", ylabel="Evidence")

        for axes in self.axes_:
            axes.set_xlim(0, 1.02 * max(self.rows[-1], 1))
        for row, colour, style, label in (
            (self.change_at, _canvas.GREY, ":", "Estimated start"),
            (self.alarm_at, _canvas.RED, "-", "Alarm"),
        ):
            if row is not None:
                marks = [axes.axvline(row, color=colour, ls=style, lw=1.2) for axes in self.axes_]
                above.append((marks[0], f"{label}: row {row:,}"))
        _canvas.add_legend(top, above)
        _canvas.add_legend(bottom, below)
        return self


@dataclass(kw_only=True, eq=False, repr=False)
class StreamDisplay(PanelsMixin, Saved):
    """The running risk, similarity and number of selections as a stream's rows arrive.

    Build it with :meth:`from_estimator`. The rule holds its own estimates under the bounds. The
    realised values need labels, and are noisy: the control is of their expectation.

    Parameters
    ----------
    selected : ndarray of bool of shape (n_rows,)
        The decisions.
    constraint : Constraint
        The individual constraint.
    estimated_risk : ndarray of shape (n_selected,)
        The mean expected cost after each selection.
    estimated_similarity : ndarray of shape (n_selected,), default=None
        The expected mean similarity after each selection; the largest, under ``aggregate="max"``.
    max_similarity : float, default=None
        The bound on the similarity; None leaves out that panel.
    n_select : int, default=None
        The quota.
    report : SelectionReport, default=None
        The realised values.

    Attributes
    ----------
    axes_ : ndarray of matplotlib Axes
        The panels: the risk, the similarity if it is bounded, and the number selected.
    ax_ : matplotlib Axes
        The first of them.
    figure_ : matplotlib Figure
        The figure.

    See Also
    --------
    ltt_sklearn.IICOSSelector : The estimator whose stream this draws.
    RiskSpreadDisplay : The held-out risk over repeated splits.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> import numpy as np
    >>> from ltt_sklearn import IICOSSelector
    >>> from ltt_sklearn.plotting import StreamDisplay
    >>> rng = np.random.default_rng(0)
    >>> scores = rng.beta(0.3, 0.3, 3000)
    >>> y = rng.random(3000) < scores
    >>> selector = IICOSSelector("precomputed", n_select=100).fit(scores[:2000], y[:2000])
    >>> display = StreamDisplay.from_estimator(selector, scores[2000:], y[2000:])
    >>> plt.close(display.figure_)
    """

    selected: Array
    constraint: Constraint
    estimated_risk: Array
    estimated_similarity: Array | None = None
    max_similarity: float | None = None
    n_select: int | None = None
    report: SelectionReport | None = None

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, y: Any = None, *, ax: Any = None, **params: Any
    ) -> "StreamDisplay":
        """Run one fresh stream over the rows, and draw it.

        Parameters
        ----------
        estimator : IICOSSelector
            A fitted selector, which does not change.
        X : array-like of shape (n_rows, ...)
            The stream.
        y : array-like of shape (n_rows,), default=None
            Its labels, for the realised values.
        ax : matplotlib Axes or sequence of them, default=None
            One for each panel, or one alone for the risk; None makes a figure.
        **params : array-like of shape (n_rows,)
            Costs that the risk names and that are not columns of X.

        Returns
        -------
        display : StreamDisplay
            The drawn display.
        """
        return cls(**trace_stream(*unwrap(estimator, X), y, params)).plot(ax)

    def plot(self, ax: Any = None) -> "StreamDisplay":
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib Axes or sequence of them, default=None
            One for each panel, or one alone for the risk; None makes a figure.

        Returns
        -------
        self : StreamDisplay
            This display.
        """
        panels = [self._draw_risk, self._draw_similarity, self._draw_count]
        if self.max_similarity is None:
            del panels[1]
        if ax is not None and np.size(ax) == 1:
            del panels[1:]
        self._set_axes(ax, [1.7 + 1 / len(panels)] * len(panels), sharex=True)
        rows = np.flatnonzero(self.selected)
        end = rows[-1] + 1 if len(rows) == self.n_select else len(self.selected)
        for axes, draw in zip(self.axes_, panels, strict=True):
            _canvas.add_legend(axes, draw(axes, rows, end))
            axes.set_xlim(0, 1.02 * end)
        self.axes_[-1].set_xlabel("Rows seen")
        if not len(rows):
            self.ax_.set_title("Nothing was selected")
        return self

    def _draw_risk(self, ax: Any, rows: Array, end: int) -> list[Entry]:
        def metric(cost: Array) -> Array:
            return 1 - cost if self.constraint.higher_is_better else cost

        line = _draw_steps(ax, rows, metric(self.estimated_risk), end, _canvas.BLUE)
        entries = [(line, "Estimated")]
        if self.report is not None:
            realised = metric(self.report.realized_cost[rows])
            entries.append((_draw_steps(ax, rows, realised, end, _canvas.ORANGE), "Realised"))
        ax.set_ylabel(_canvas.axis_label(self.constraint.metric))
        return entries + _canvas.draw_targets(ax, [self.constraint])

    def _draw_similarity(self, ax: Any, rows: Array, end: int) -> list[Entry]:
        entries = []
        if self.estimated_similarity is not None:
            line = _draw_steps(ax, rows, self.estimated_similarity, end, _canvas.BLUE)
            entries.append((line, "Estimated"))
        if self.report is not None:
            line = _draw_steps(ax, rows, self.report.similarity[rows], end, _canvas.ORANGE)
            entries.append((line, "Realised"))
        ax.set_ylabel("Similarity")
        bound = ax.axhline(self.max_similarity, **_canvas.DASHED)
        return [*entries, (bound, f"Target: at most {self.max_similarity:.3g}")]

    def _draw_count(self, ax: Any, rows: Array, end: int) -> list[Entry]:
        line = _draw_steps(ax, np.append(-1, rows), np.arange(len(rows) + 1), end, _canvas.GREY)
        entries = [(line, f"{len(rows):,} of {end:,} rows")]
        if self.n_select is not None:
            quota = ax.axhline(self.n_select, **_canvas.DASHED)
            entries.append((quota, f"Quota: {self.n_select:,}"))
        ax.set_ylabel("Selected")
        return entries


def _draw_steps(ax: Any, rows: Array, values: Array, end: int, colour: str) -> Any:
    """Draw a value that changes at each of these rows, and holds until the end."""
    seen = np.append(rows + 1, end) if len(rows) else rows
    return ax.step(seen, np.append(values, values[-1:]), where="post", color=colour)[0]
