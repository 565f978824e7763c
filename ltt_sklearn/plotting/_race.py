"""The candidates of a race: their costs, failure rates and evaluations."""

from typing import Any

import numpy as np

from ltt_sklearn._saving import Saved
from ltt_sklearn._utils import Array
from ltt_sklearn.model_selection import Race
from ltt_sklearn.plotting import _canvas
from ltt_sklearn.plotting._canvas import Entry, PanelsMixin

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
