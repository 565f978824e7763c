"""Risk against λ."""

from typing import Any

import numpy as np

from ltt_sklearn._certify import parameter_columns
from ltt_sklearn._constraint import Constraint
from ltt_sklearn._packaging import Versioned
from ltt_sklearn._typing import Array
from ltt_sklearn._validation import check_option
from ltt_sklearn.model_selection._held_out import constraints_of
from ltt_sklearn.plotting import _canvas
from ltt_sklearn.plotting._bounds import confidence_bound
from ltt_sklearn.plotting._source import objective_of, of_one_risk, tested_estimator

_MOST_NAMED = 10


class RiskCurveDisplay(Versioned):
    """A risk against λ, with its confidence bound, the target, the certified range and the choice.

    Build it with :meth:`from_estimator`. The certified range comes from the procedure, which pays
    for trying many λ, so a pointwise bound usually clears the target over a wider range.

    Parameters
    ----------
    values : ndarray of shape (n_settings,)
        The parameter at each λ.
    estimates : ndarray of shape (n_constraints, n_settings)
        The metric on the tested rows, for each group; NaN where no row counts.
    constraints : list of Constraint
        The risk, once for each group.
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

    Attributes
    ----------
    ax_ : matplotlib Axes
        The axes.
    figure_ : matplotlib Figure
        The figure.
    lines_ : list of matplotlib Line2D
        The estimate, for each group.
    objective_ax_ : matplotlib Axes or None
        The second axis.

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

    def __init__(
        self,
        *,
        values: Array,
        estimates: Array,
        constraints: list[Constraint],
        certified: Array,
        best_index: int | None = None,
        parameter: str = "λ",
        bounds: Array | None = None,
        bound_label: str = "",
        objective: Array | None = None,
        objective_name: str = "objective",
    ) -> None:
        self.values = values
        self.estimates = estimates
        self.constraints = constraints
        self.certified = certified
        self.best_index = best_index
        self.parameter = parameter
        self.bounds = bounds
        self.bound_label = bound_label
        self.objective = objective
        self.objective_name = objective_name

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        *,
        risk: int | str = 0,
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
        risk : int or str, default=0
            The risk's position, or its name in ``results_``. ``PerGroup`` gets a curve a group.
        bound : {"pointwise", "simultaneous"} or None, default="pointwise"
            The one-sided bound at confidence 1 - δ: at each λ taken alone or, by Bonferroni, at
            all the λ and groups drawn, which needs a grid that is not the observed scores.
        show_objective : bool, default=True
            Whether to draw the objective on a second axis.
        ax : matplotlib Axes, default=None
            Where to draw; None makes a figure.
        **line_options : dict
            For the line of the estimate, as in ``matplotlib.pyplot.plot``.

        Returns
        -------
        display : RiskCurveDisplay
            The drawn display.
        """
        fitted = tested_estimator(estimator)
        results, constraints = fitted.results_, of_one_risk(constraints_of(fitted), risk)
        columns = parameter_columns(results)
        varying = [name for name in columns if len(_canvas.lay_out(columns[name])[1]) > 1]
        if len(varying) > 1:
            raise ValueError(
                f"A curve needs one parameter, not {varying}: see CertifiedRegionDisplay."
            )
        parameter = (varying or list(columns))[0]
        bounds, label = None, ""
        if bound is not None:
            level = delta = getattr(fitted, "_delta", fitted.delta)
            if check_option(bound, "bound", ("pointwise", "simultaneous")) == "simultaneous":
                if getattr(fitted, "_grid_origin", None) == "observed":
                    raise ValueError(
                        "A simultaneous bound needs a grid that was fixed in advance, and this one "
                        "is the observed scores. Use bound='pointwise': the certified range is "
                        "simultaneous already."
                    )
                level = delta / (len(constraints) * len(results["certified"]))
            found = [confidence_bound(each, results, level) for each in constraints]
            bounds = np.array([values for values, _ in found])
            label = f"{100 * (1 - delta):.10g}% {bound} bound ({found[0][1]})"
        objective, objective_name = objective_of(fitted)
        display = cls(
            values=columns[parameter],
            estimates=np.array([results[f"{each.name}_estimate"] for each in constraints]),
            constraints=constraints,
            certified=results["certified"],
            best_index=_canvas.find_setting(results, fitted.best_lambda_),
            parameter=parameter,
            bounds=bounds,
            bound_label=label,
            objective=objective if show_objective else None,
            objective_name=objective_name,
        )
        return display.plot(ax, **line_options)

    def plot(self, ax: Any = None, **line_options: Any) -> "RiskCurveDisplay":
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw; None makes a figure.
        **line_options : dict
            For the line of the estimate, as in ``matplotlib.pyplot.plot``.

        Returns
        -------
        self : RiskCurveDisplay
            This display.
        """
        self.ax_ = ax = _canvas.axes_or_new(ax)
        self.figure_, self.objective_ax_ = ax.figure, None
        index, positions, ticks = _canvas.lay_out(np.asarray(self.values))
        x, order = positions[index], np.argsort(index)
        entries = self._draw_curves(x, order, line_options)
        entries.append(_canvas.draw_target(ax, self.constraints[0]))
        entries += self._draw_certified(x[order], np.asarray(self.certified)[order])
        if self.best_index is not None:
            at = x[self.best_index]
            shown = f"{at:.4g}" if ticks is None else ticks[index[self.best_index]]
            line = ax.axvline(at, color=_canvas.RED, lw=1.5)
            entries.append((line, f"Chosen: {self.parameter} = {shown}"))
        if self.objective is not None:
            self.objective_ax_ = ax.twinx()
            (line,) = self.objective_ax_.plot(
                x[order], self.objective[order], ":", color=_canvas.GREY, marker=_marker(x)
            )
            name = _canvas.sentence_case(self.objective_name)
            self.objective_ax_.set_ylabel(_canvas.literal(name), color=_canvas.GREY)
            entries.append((line, f"{name} (right axis)"))
        _canvas.name_axis(ax.xaxis, self.parameter, positions, ticks)
        ax.set_ylabel(_canvas.literal(_canvas.sentence_case(self.constraints[0].metric)))
        if not np.any(self.certified):
            ax.set_title("Nothing was certified")
        self._frame()
        if not _marker(x):
            self._trim(x, order)
        _canvas.legend_below(ax, entries)
        return self

    def _draw_curves(
        self, x: Array, order: Array, options: dict[str, Any]
    ) -> list[tuple[Any, str]]:
        self.lines_, entries, shade = [], [], None
        for k, constraint in enumerate(self.constraints):
            colour = _canvas.BLUE if len(self.constraints) == 1 else f"C{k % 10}"
            (line,) = self.ax_.plot(x[order], self.estimates[k, order], c=colour, marker=_marker(x))
            line.set(**options)
            self.lines_.append(line)
            if len(self.constraints) <= _MOST_NAMED:
                entries.append((line, constraint.group or "Estimate on the calibration rows"))
            if self.bounds is not None:
                span = x[order], self.estimates[k, order], self.bounds[k, order]
                draw = self.ax_.vlines if _marker(x) else self.ax_.fill_between
                shade = draw(*span, color=line.get_color(), alpha=0.25, lw=6 * bool(_marker(x)))
        return entries + [(shade, self.bound_label)] * (shade is not None)

    def _draw_certified(self, x: Array, certified: Array) -> list[tuple[Any, str]]:
        """Shade each run of certified λ; an edge keeps a run of one visible."""
        if not certified.any():
            return []
        changes = np.flatnonzero(np.diff(certified, prepend=False, append=False))
        runs = [(x[a], x[b - 1] - x[a]) for a, b in changes.reshape(-1, 2)]
        style = {"color": _canvas.GREEN, "alpha": 0.18, "lw": 8 if _marker(x) else 0.5, "zorder": 0}
        limits = self.ax_.get_ylim()
        shade = self.ax_.broken_barh(
            runs, (0, 1), transform=self.ax_.get_xaxis_transform(), **style
        )
        self.ax_.set_ylim(limits)
        return [(shade, "Certified")]

    def _frame(self) -> None:
        """Fit the estimates and the target: a bound from a handful of rows would flatten them."""
        shown = np.append(self.estimates[np.isfinite(self.estimates)], self.constraints[0].target)
        if self.bounds is not None and np.isfinite(self.bounds).any():
            finite = self.bounds[np.isfinite(self.bounds)]
            shown = np.append(shown, finite if _marker(self.values) else np.median(finite))
        margin = 0.06 * np.ptp(shown) or 0.05
        self.ax_.set_ylim(shown.min() - margin, shown.max() + margin)

    def _trim(self, x: Array, order: Array) -> None:
        """Leave out the ends of a fine grid that reach past every score, where nothing changes."""
        drawn = [self.estimates, self.bounds, self.objective, self.certified]
        table = np.nan_to_num(np.vstack([each for each in drawn if each is not None]), nan=-1e300)
        moves = np.flatnonzero(np.diff(table[:, order]).any(axis=0))
        if len(moves):
            kept = [order[moves[0]], order[moves[-1] + 1]]
            kept += [] if self.best_index is None else [self.best_index]
            margin = 0.04 * np.ptp(x[kept])
            self.ax_.set_xlim(x[kept].min() - margin, x[kept].max() + margin)


def _marker(x: Array) -> str:
    """Mark the points of a coarse grid, about which alone anything is claimed."""
    return "o" if len(x) <= 25 else ""
