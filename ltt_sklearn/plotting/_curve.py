"""Each risk against λ, with its confidence bound."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtri

from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._core._losses import CountedLosses
from ltt_sklearn._engine._bounds import upper_bounds
from ltt_sklearn._saving import Saved
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._validation import check_option
from ltt_sklearn.p_values import Binomial, HoeffdingBentkus, LossSummary
from ltt_sklearn.plotting import _canvas
from ltt_sklearn.plotting._canvas import Entry, PanelsMixin, ParameterAxis
from ltt_sklearn.plotting._source import (
    MAX_SEGMENTS,
    N_WEAKEST,
    GridResults,
    indices_by_risk,
    read_results,
)

_MAX_CURVES_ABOVE_LEGEND = 4  # With more, the legend goes beside the axes.


@dataclass(kw_only=True, eq=False, repr=False)
class RiskCurveDisplay(PanelsMixin, Saved):
    """Each risk against λ, with its confidence bound and target, what is certified and the choice.

    Build it with :meth:`from_estimator`. The certified range comes from the procedure, which pays
    for trying many λ, so a pointwise bound usually clears the target over a wider range. Only
    the certified λ carry the guarantee. A risk that is tested by group or by weighted row gets
    no bound, because a bound from its count alone would be too narrow. A risk whose target is
    ``"best"`` always shows the bounds that are promised, which hold at all λ at once.

    Parameters
    ----------
    values : ndarray of shape (n_settings,)
        The parameter at each λ.
    estimates : ndarray of shape (n_constraints, n_settings)
        The metric on the tested rows, for each segment; NaN where no row counts.
    constraints : list of Constraint
        The risks, once for each segment.
    certified : ndarray of bool of shape (n_settings,)
        The λ that are certified.
    best_index : int, default=None
        The chosen λ.
    parameter : str, default="λ"
        The name of the parameter.
    bounds : ndarray of shape (n_constraints, n_settings), default=None
        The confidence bound, on the side of the estimate that matters.
    bound_label : str, default=""
        What kind of bound that is.
    objective : ndarray of shape (n_settings,), default=None
        The objective, to draw on a second axis.
    objective_name : str, default="objective"
        Its name.
    named : list of int, default=None
        The indices of the constraints that get a curve; the others show as a range. None takes
        them all, but for a risk with over 20 segments only the five with the worst estimates.
    chosen : list of int or None, default=None
        If each segment has its own λ, that of each constraint, or None where it has none.

    Attributes
    ----------
    axes_ : ndarray of matplotlib Axes
        A panel for each risk.
    ax_ : matplotlib Axes
        The first of them.
    figure_ : matplotlib Figure
        The figure.
    lines_ : list of matplotlib Line2D
        The estimate, for each risk and named segment.
    objective_ax_ : matplotlib Axes or None
        The second axis.

    See Also
    --------
    CertifiedRegionDisplay : The certified settings of two parameters.
    RiskSpreadDisplay : The held-out risk over repeated splits.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> import numpy as np
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.plotting import RiskCurveDisplay
    >>> rng = np.random.default_rng(0)
    >>> scores = rng.beta(0.5, 0.5, 2000)
    >>> flagger = LTTCalibrator("precomputed").fit(scores, rng.random(2000) < scores)
    >>> display = RiskCurveDisplay.from_estimator(flagger)
    >>> plt.close(display.figure_)
    """

    values: Array
    estimates: Array
    constraints: list[Constraint]
    certified: Array
    best_index: int | None = None
    parameter: str = "λ"
    bounds: Array | None = None
    bound_label: str = ""
    objective: Array | None = None
    objective_name: str = "objective"
    named: list[int] | None = None
    chosen: list[int | None] | None = None

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        *,
        risk: int | str | None = None,
        group: Any = None,
        bound: str | None = "pointwise",
        show_objective: bool = True,
        ax: Any = None,
        **line_options: Any,
    ) -> "RiskCurveDisplay":
        """Draw what a fitted estimator saw on its calibration rows.

        Parameters
        ----------
        estimator : LTTCalibrator, LTTCalibratorCV or IICOSSelector
            Fitted, on a grid in which one parameter varies.
        risk : int or str, default=None
            One risk's index, or its name in ``results_``; None draws a panel for each risk.
            ``PerGroup`` gets a curve for each segment. Of over 20 segments, the five with the
            largest p-values at the chosen λ get one, and all show as a range.
        group : object, default=None
            With ``PerGroup(separate=True)``, one segment to draw in full. None draws a curve and a
            dot at the chosen λ for each segment or, of over 20, for the five weakest.
        bound : {"pointwise", "simultaneous"} or None, default="pointwise"
            The one-sided bound at confidence 1 - δ: at each λ taken alone or, by Bonferroni, at
            all the λ and segments of the risks drawn, which needs a grid that is not the
            observed scores. With ``delta=None`` there is no bound.
        show_objective : bool, default=True
            Whether to draw the objective on a second axis.
        ax : matplotlib Axes or sequence of them, default=None
            One for each risk, or one whose space they share; None makes a figure.
        **line_options : dict
            For the line of the estimate, as in ``matplotlib.pyplot.plot``.

        Returns
        -------
        display : RiskCurveDisplay
            The drawn display.
        """
        results = read_results(estimator, group)
        columns = results.parameters
        kept = [k for indices in indices_by_risk(results.constraints, risk) for k in indices]
        constraints = [results.constraints[k] for k in kept]
        varying = [name for name in columns if ParameterAxis(columns[name]).index.any()]
        if len(varying) > 1:
            raise ValueError(
                f"A curve needs one parameter, not {varying}: see CertifiedRegionDisplay."
            )
        parameter = (varying or list(columns))[0]
        has_objective = not (results.chosen or results.objective_is_bound)
        display = cls(
            values=columns[parameter],
            estimates=results.estimates[kept],
            constraints=constraints,
            certified=results.certified,
            best_index=results.best_index,
            parameter=parameter,
            objective=results.objective if show_objective and has_objective else None,
            objective_name=results.objective_name,
            chosen=results.chosen and [results.chosen[k] for k in kept],
        )
        if results.delta is not None:  # Otherwise there are no p-values and no confidence level.
            named = _constraints_to_name(constraints, results.p_values[kept, results.closest_index])
            display.named = named
            if bound is not None:
                display.bounds, display.bound_label = _bounds(results, kept, named, bound)
        return display.plot(ax, **line_options)

    def plot(self, ax: Any = None, **line_options: Any) -> "RiskCurveDisplay":
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib Axes or sequence of them, default=None
            One for each risk, or one whose space they share; None makes a figure.
        **line_options : dict
            For the line of the estimate, as in ``matplotlib.pyplot.plot``.

        Returns
        -------
        self : RiskCurveDisplay
            This display.
        """
        shortfall = self._shortfall()
        choices = [k for k in self.chosen or [self.best_index] if k is not None]
        # With no choice, focus on where the worst estimate is nearest to its target.
        focus = choices[0] if choices else int(np.abs(shortfall.max(axis=0)).argmin())
        objective = [] if self.objective is None else [self.objective]
        axis = ParameterAxis(self.values)
        axis.choose_view(np.vstack([self.estimates, *objective]), focus)
        named = self.named or _constraints_to_name(self.constraints, shortfall[:, focus])
        risks = indices_by_risk(self.constraints)
        curves = [[k for k in named if k in indices] for indices in map(set, risks)]

        below = len(risks) == 1 and len(named) <= _MAX_CURVES_ABOVE_LEGEND and not self.chosen
        min_height = 4.5 if len(risks) == 1 else 2.6
        heights = [max(min_height, 1.7 + 0.2 * len(each)) for each in curves]
        self._set_axes(ax, heights, width=7 if below else 10)
        self.lines_: list[Any] = []
        self.objective_ax_ = None
        for axes, indices, drawn in zip(self.axes_, risks, curves, strict=True):
            entries = self._draw_estimates(axes, axis, drawn, line_options)
            if len(drawn) < len(indices):
                entries.append(self._draw_range(axes, axis, indices, len(drawn)))
            if self.bounds is not None:
                lines = self.lines_[-len(drawn) :]
                if np.isfinite(self.bounds[drawn]).any():
                    entries.append(self._draw_bounds(axes, axis, self.bounds, drawn, lines))
            entries += _canvas.draw_targets(axes, [self.constraints[k] for k in indices])
            self._set_vertical_axis(axes, indices, axis.is_coarse)
            if self.chosen is None and np.any(self.certified):
                entries.append(self._draw_certified(axes, axis))
            if self.best_index is not None:
                line = axes.axvline(axis.coordinates[self.best_index], color=_canvas.RED, lw=1.5)
                entries.append((line, f"Chosen: {axis.describe(self.parameter, self.best_index)}"))
            if self.objective is not None and axes is self.ax_:
                entries.append(self._draw_objective(axis, self.objective))
            axis.apply(axes, "x", self.parameter)
            _canvas.add_legend(axes, entries, below, gap=0.7 if objective and not below else 0)
        if not np.any(self.certified):
            self.ax_.set_title("Nothing was certified")
        return self

    def _shortfall(self) -> Array:
        """Return how far each estimate is on the wrong side of its target; inf with no rows."""
        signs = np.array([[-1 if each.higher_is_better else 1] for each in self.constraints])
        targets = np.array([[each.target] for each in self.constraints])
        shortfall = np.nan_to_num(signs * (self.estimates - targets))  # An open target may be NaN.
        return np.where(np.isnan(self.estimates), np.inf, shortfall)

    def _points(self, axis: ParameterAxis, k: int) -> Array:
        """Return the indices of the λ on constraint k's curve, from left to right."""
        if self.chosen is None:
            return axis.order
        return axis.order[~np.isnan(self.estimates[k, axis.order])]  # The segment's own grid.

    def _draw_estimates(
        self, ax: Any, axis: ParameterAxis, drawn: list[int], options: dict[str, Any]
    ) -> list[Entry]:
        """Draw a line for each constraint, with a dot at its own λ if it has one."""
        entries = []
        for position, k in enumerate(drawn):
            points = self._points(axis, k)
            (line,) = ax.plot(
                axis.coordinates[points], self.estimates[k, points], marker=axis.marker
            )
            line.set_color(_canvas.BLUE if len(drawn) == 1 else f"C{position % 10}")
            line.set_linestyle("-" if position < 10 else "-.")  # There are ten colours.
            line.set(**options)
            label = self.constraints[k].group or "Estimate on the calibration rows"
            if self.chosen is not None and (best := self.chosen[k]) is not None:
                label += f": {axis.describe(self.parameter, best)}"
                style = {"color": line.get_color(), "ms": 9, "mec": "black", "zorder": 3}
                ax.plot(axis.coordinates[best], self.estimates[k, best], "o", **style)
            elif self.chosen is not None:
                label += ": not certified"
            self.lines_.append(line)
            entries.append((line, label))
        return entries

    def _draw_range(self, ax: Any, axis: ParameterAxis, indices: list[int], n_drawn: int) -> Entry:
        """Shade from the lowest to the highest estimate of the segments."""
        estimates = self.estimates[indices][:, axis.order]
        low, high = np.fmin.reduce(estimates), np.fmax.reduce(estimates)
        shade = ax.fill_between(axis.x, low, high, color=_canvas.GREY, alpha=0.15, lw=0)
        return shade, f"All {len(indices):,} segments (the {n_drawn} weakest are named)"

    def _draw_bounds(
        self, ax: Any, axis: ParameterAxis, bounds: Array, drawn: list[int], lines: list[Any]
    ) -> Entry:
        """Shade from each line to its bound."""
        draw = ax.vlines if axis.is_coarse else ax.fill_between
        style = {"alpha": 0.25 if len(lines) <= 3 else 0.1, "lw": 6 if axis.is_coarse else 0}
        shades = [
            draw(
                *line.get_data(), bounds[k, self._points(axis, k)], color=line.get_color(), **style
            )
            for k, line in zip(drawn, lines, strict=True)
        ]
        if not self.constraints[drawn[0]].is_open:
            return shades[0], self.bound_label
        for k, line in zip(drawn, lines, strict=True):
            points = self._points(axis, k)
            (edge,) = ax.plot(axis.coordinates[points], bounds[k, points], "_", ms=9, mew=2)
            edge.set_color(line.get_color())
        return edge, "Promised bound (all hold at once)"

    def _set_vertical_axis(self, ax: Any, indices: list[int], is_coarse: bool) -> None:
        """Label the vertical axis, and fit it to the estimates, the targets and the bounds."""
        ax.set_ylabel(_canvas.axis_label(self.constraints[indices[0]].metric))
        shown = np.append(self.estimates[indices], [self.constraints[k].target for k in indices])
        if self.bounds is not None and np.isfinite(self.bounds[indices]).any():
            finite = self.bounds[indices][np.isfinite(self.bounds[indices])]
            # A bound from a handful of rows, at the end of a fine grid, would flatten the rest.
            shown = np.append(shown, finite if is_coarse else np.median(finite))
        shown = shown[np.isfinite(shown)]
        if not len(shown):  # An open target, at settings where no row counts.
            return
        margin = 0.06 * np.ptp(shown) or 0.05
        ax.set_ylim(shown.min() - margin, shown.max() + margin)

    def _draw_certified(self, ax: Any, axis: ParameterAxis) -> Entry:
        """Shade each certified λ of a coarse grid, or each run of them on a fine one."""
        certified = np.asarray(self.certified)[axis.order]
        if axis.is_coarse:
            runs = [(x, 0) for x in axis.x[certified]]
        else:
            changes = np.flatnonzero(np.diff(certified, prepend=False, append=False))
            runs = [(axis.x[a], axis.x[b - 1] - axis.x[a]) for a, b in changes.reshape(-1, 2)]
        edge = 8 if axis.is_coarse else 0.5  # It keeps a run of one λ visible.
        style = {"color": _canvas.GREEN, "alpha": 0.18, "lw": edge, "zorder": 0}
        shade = ax.broken_barh(runs, (0, 1), transform=ax.get_xaxis_transform(), **style)
        return shade, "Certified"

    def _draw_objective(self, axis: ParameterAxis, values: Array) -> Entry:
        self.objective_ax_ = ax = self.ax_.twinx()
        (line,) = ax.plot(axis.x, values[axis.order], ":", color=_canvas.GREY, marker=axis.marker)
        ax.set_ylabel(_canvas.axis_label(self.objective_name), color=_canvas.GREY)
        return line, f"{_canvas.sentence_case(self.objective_name)} (right axis)"


def _constraints_to_name(constraints: list[Constraint], weakness: Array) -> list[int]:
    """Return the constraints that get a curve: all a risk's segments or, of many, the weakest."""
    named = []
    for indices in indices_by_risk(constraints):
        if len(indices) > MAX_SEGMENTS:
            indices = [
                indices[k] for k in np.argsort(-weakness[indices], kind="stable")[:N_WEAKEST]
            ]
        named += indices
    return named


def _bounds(
    results: GridResults, kept: list[int], named: list[int], kind: str
) -> tuple[Array | None, str]:
    """Return a row of bounds for each kept constraint, NaN unless it is named, and their label."""
    assert results.delta is not None
    bounds = np.full((len(kept), len(results.certified)), np.nan)
    level = results.delta
    if check_option(kind, "bound", ("pointwise", "simultaneous")) == "simultaneous":
        if results.grid_is_observed:
            raise ValueError(
                "A simultaneous bound needs a grid that was fixed in advance, and this one is the "
                "observed scores. Draw bound='pointwise', and take λ only from the certified "
                "range, which holds for all its λ at once."
            )
        level /= bounds.size  # Every segment counts, since the data picked those that are named.
    methods = {}
    for k in named:
        if results.constraints[kept[k]].is_open:
            bounds[k] = results.bounds[kept[k]]
        # With groups or weights, a bound from the count alone would be too narrow.
        elif not results.constraints[kept[k]].by_unit:
            bounds[k], methods[k] = _confidence_bound(results, kept[k], level)
    if not methods:
        return (bounds if np.isfinite(bounds).any() else None), ""
    names = " or ".join(dict.fromkeys(methods.values()))
    return bounds, f"{100 * (1 - results.delta):.10g}% {kind} bound ({names})"


def _confidence_bound(results: GridResults, k: int, level: float) -> tuple[Array, str]:
    """Return the bound on the unsafe side of constraint k's metric, and the name of its method."""
    constraint = results.constraints[k]
    count = results.counts[k]
    mean = constraint.from_metric(results.estimates[k])
    if not constraint.bounded:
        # The results hold no variance, but the normal test's p-value gives the standard error.
        z = ndtri(results.p_values[k])
        is_known = np.isfinite(z) & (np.abs(z) > 1e-6)
        error = np.abs(mean - constraint.alpha) / np.where(is_known, np.abs(z), np.nan)
        return constraint.to_metric(mean - ndtri(level) * error), "asymptotic"
    total = np.nan_to_num(mean) * count
    test = Binomial() if constraint.binary else HoeffdingBentkus()
    upper = upper_bounds(test, LossSummary(CountedLosses(count, total)), level)
    method = "Clopper-Pearson" if constraint.binary else "Hoeffding-Bentkus"
    return np.where(count > 0, constraint.to_metric(upper), np.nan), method
