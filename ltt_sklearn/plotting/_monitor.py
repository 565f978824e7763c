"""A monitor's running risk and evidence over time."""

from typing import Any

import numpy as np

from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._saving import Saved
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._validation import check_count, listed
from ltt_sklearn.monitoring import RiskMonitor
from ltt_sklearn.monitoring._monitor import watches_of
from ltt_sklearn.plotting import _canvas


class RiskMonitorDisplay(Saved):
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

    def __init__(
        self,
        *,
        constraint: Constraint,
        rows: Array,
        estimate: Array,
        evidence: Array,
        window: int,
        alarm_level: float,
        alarm_at: int | None = None,
        change_at: int | None = None,
    ) -> None:
        self.constraint = constraint
        self.rows = rows
        self.estimate = estimate
        self.evidence = evidence
        self.window = window
        self.alarm_level = alarm_level
        self.alarm_at = alarm_at
        self.change_at = change_at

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
        watches = {each.constraint.name: each for each in watches_of(monitor)}
        if name is None:
            name = monitor.alarm_on or max(watches, key=lambda n: watches[n].detector.evidence)
        if name not in watches:
            raise ValueError(
                f"name={name!r} is not watched. Pass one of: {listed([*watches], 20)}."
            )
        watch = watches[name]
        history, detector = watch.history, watch.detector
        window = history.count // 10 if window is None else check_count(window, "window")
        rows, risk, evidence, window = history.running(window)
        return cls(
            constraint=watch.constraint,
            rows=rows,
            estimate=watch.constraint.to_metric(risk),
            evidence=evidence,
            window=window,
            alarm_level=detector.alarm_level,
            alarm_at=detector.alarm_at,
            change_at=detector.change_at,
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
        if ax is not None and np.size(ax) > 2:
            raise ValueError(f"ax must be one Axes or two, got {np.size(ax)}.")
        self.axes_ = top, bottom = _canvas.panels(ax, [2.6, 2], width=8)
        self.ax_, self.figure_ = top, top.figure
        line = top.plot(self.rows, self.estimate, color=_canvas.BLUE)[0]
        above = [
            (line, f"Latest {self.window:,} {self.constraint.noun}"),
            _canvas.draw_target(top, self.constraint),
        ]
        top.set_ylabel(_canvas.literal(_canvas.sentence_case(self.constraint.metric)))
        verdict = "no alarm" if self.alarm_at is None else f"alarm at row {self.alarm_at:,}"
        top.set_title(
            _canvas.literal(f"{_canvas.sentence_case(self.constraint.subject())}: {verdict}")
        )

        is_known = ~np.isnan(self.evidence)
        rows, evidence = self.rows[is_known], self.evidence[is_known]
        if self.alarm_at is not None and rows[-1] < self.alarm_at:
            rows, evidence = np.append(rows, self.alarm_at), np.append(evidence, self.alarm_level)
        line = bottom.semilogy(rows, evidence, color=_canvas.BLUE)[0]
        level = bottom.axhline(self.alarm_level, color="black", ls="--", lw=1)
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
        _canvas.legend_beside(top, above)
        _canvas.legend_beside(bottom, below)
        return self
