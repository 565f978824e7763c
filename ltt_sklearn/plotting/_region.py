"""The certified region of a grid of two parameters."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ltt_sklearn._core._grid import format_setting, setting_at
from ltt_sklearn._saving import Saved
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._validation import check_size
from ltt_sklearn.plotting import _canvas
from ltt_sklearn.plotting._canvas import ParameterAxis
from ltt_sklearn.plotting._source import read_results

_MAX_CELLS = 10**7
_NOT_CERTIFIED = "#DDDDDD"


@dataclass(kw_only=True, eq=False, repr=False)
class CertifiedRegionDisplay(Saved):
    """The certified λ of a grid of two parameters, coloured by the objective, and the choice.

    Build it with :meth:`from_estimator`. Grey cells were not certified, and blank ones are not on
    the grid.

    Parameters
    ----------
    x, y : ndarray of shape (n_settings,)
        The two parameters at each λ.
    certified : ndarray of bool of shape (n_settings,)
        The λ that are certified.
    objective : ndarray of shape (n_settings,)
        What colours them.
    best_index : int, default=None
        The chosen λ.
    names : tuple of str, default=("x", "y")
        The names of the two parameters.
    objective_name : str, default="objective"
        The name of the objective.
    fixed : dict, default=None
        The values at which any further parameters are held.
    estimates : ndarray of shape (n_constraints, n_settings), default=None
        The metrics. The axes leave out the ends of a fine grid where neither they nor the
        objective change.

    Attributes
    ----------
    ax_ : matplotlib Axes
        The axes.
    figure_ : matplotlib Figure
        The figure.
    mesh_ : matplotlib QuadMesh
        The certified cells.

    See Also
    --------
    RiskCurveDisplay : The risks along one parameter.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> import numpy as np
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.plotting import CertifiedRegionDisplay
    >>> from ltt_sklearn.risks import NegativePredictiveValue, Precision
    >>> from ltt_sklearn.rules import AbstentionBand
    >>> rng = np.random.default_rng(0)
    >>> scores = rng.beta(0.5, 0.5, 2000)
    >>> y = (rng.random(2000) < scores).astype(int)
    >>> risks = [Precision(0.9), NegativePredictiveValue(0.9)]
    >>> triage = LTTCalibrator("precomputed", risks, rule=AbstentionBand()).fit(scores, y)
    >>> display = CertifiedRegionDisplay.from_estimator(triage)
    >>> plt.close(display.figure_)
    """

    x: Array
    y: Array
    certified: Array
    objective: Array
    best_index: int | None = None
    names: tuple[str, str] = ("x", "y")
    objective_name: str = "objective"
    fixed: dict[str, Any] | None = None
    estimates: Array | None = None

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        *,
        x: str | None = None,
        y: str | None = None,
        group: Any = None,
        ax: Any = None,
        **mesh_options: Any,
    ) -> "CertifiedRegionDisplay":
        """Draw what a fitted estimator certified.

        Parameters
        ----------
        estimator : LTTCalibrator, LTTCalibratorCV or IICOSSelector
            Fitted, on a grid of two or more parameters. Further ones are held at the chosen λ or,
            with none, at the λ with the smallest p-value.
        x, y : str, default=None
            The parameters on the axes; by default the first two that vary.
        group : object, default=None
            The segment to draw, which ``PerGroup(separate=True)`` needs.
        ax : matplotlib Axes, default=None
            Where to draw; None makes a figure.
        **mesh_options : dict
            For the certified cells, as in ``matplotlib.pyplot.pcolormesh``.

        Returns
        -------
        display : CertifiedRegionDisplay
            The drawn display.
        """
        results = read_results(estimator, group)
        if results.chosen is not None:
            raise ValueError("Each segment has its own region. Name one, as in group='north'.")
        columns = results.parameters
        if len(columns) < 2:
            raise ValueError("A region needs two parameters. For one, use RiskCurveDisplay.")
        if {x, y} - {None, *columns} or (x is not None and x == y):
            raise ValueError(f"x and y must be two of {list(columns)}; got {x!r} and {y!r}.")
        codes = {name: ParameterAxis(column).index for name, column in columns.items()}
        others = sorted((n for n in columns if n not in (x, y)), key=lambda n: not codes[n].any())
        names = (x or others.pop(0), y or others.pop(0))
        closest = results.closest_index
        rows = np.ones(len(results.certified), bool)
        for name in others:
            rows &= codes[name] == codes[name][closest]
        display = cls(
            x=columns[names[0]][rows],
            y=columns[names[1]][rows],
            certified=results.certified[rows],
            objective=results.objective[rows],
            best_index=None if results.best_index is None else int(rows[:closest].sum()),
            names=names,
            objective_name=results.objective_name,
            fixed=setting_at({name: columns[name] for name in others}, closest),
            estimates=results.estimates[:, rows],
        )
        return display.plot(ax, **mesh_options)

    def plot(self, ax: Any = None, **mesh_options: Any) -> "CertifiedRegionDisplay":
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw; None makes a figure.
        **mesh_options : dict
            For the certified cells, as in ``matplotlib.pyplot.pcolormesh``.

        Returns
        -------
        self : CertifiedRegionDisplay
            This display.
        """
        x, y = ParameterAxis(self.x), ParameterAxis(self.y)
        shape = len(y.positions), len(x.positions)
        check_size(shape[0] * shape[1], _MAX_CELLS, "cells to draw", "Plot results_ as a scatter.")
        certified = np.asarray(self.certified)
        values = np.vstack(
            [certified if self.estimates is None else self.estimates, self.objective]
        )
        x.choose_view(values, self.best_index, other=y.index)
        y.choose_view(values, self.best_index, other=x.index)
        plt = _canvas.pyplot()
        if ax is None:
            _, ax = plt.subplots(figsize=(7, 4.5), layout="constrained")
        self.ax_ = ax
        self.figure_ = ax.figure

        def draw_cells(values: Array, shown: Array, **options: Any) -> Any:
            table = np.ma.masked_all(shape)
            table[y.index[shown], x.index[shown]] = values[shown]
            options.setdefault("rasterized", True)  # A vector file would hold each cell.
            return ax.pcolormesh(x.edges(), y.edges(), table, **options)

        grey = plt.matplotlib.colors.ListedColormap([_NOT_CERTIFIED])
        draw_cells(np.zeros(len(certified)), ~certified, cmap=grey)
        # A certified λ whose objective is undefined is still certified.
        finite = self.objective[certified & np.isfinite(self.objective)]
        colours = np.nan_to_num(self.objective, nan=finite.min() if len(finite) else 0.0)
        self.mesh_ = draw_cells(colours, certified, **mesh_options)
        entries = [(plt.Rectangle((0, 0), 1, 1, color=_NOT_CERTIFIED), "Not certified")]
        if certified.any():
            label = _canvas.axis_label(f"{self.objective_name}, where certified")
            ticks = finite[:1] if len(np.unique(finite)) == 1 else None  # One value, one tick.
            self.figure_.colorbar(self.mesh_, ax=ax, label=label, ticks=ticks)
        if (best := self.best_index) is not None:
            style = {"ms": 15, "color": _canvas.RED, "mec": "white", "clip_on": False}
            (star,) = ax.plot(x.coordinates[best], y.coordinates[best], "*", **style)
            chosen = x.describe(self.names[0], best), y.describe(self.names[1], best)
            entries.append((star, f"Chosen: {', '.join(chosen)}"))
        x.apply(ax, "x", self.names[0])
        y.apply(ax, "y", self.names[1])
        title = "Certified settings" if certified.any() else "Nothing was certified"
        if self.fixed:
            title += f" at {format_setting(self.fixed, exact=True)}"
        ax.set_title(_canvas.escape(title))
        _canvas.add_legend(ax, entries, below=True)
        return self
