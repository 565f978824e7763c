"""Risk against λ."""

from typing import Any

import numpy as np

from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._saving import Saved
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._validation import check_option
from ltt_sklearn.plotting import _canvas
from ltt_sklearn.plotting._axis import ParameterAxis
from ltt_sklearn.plotting._bounds import confidence_bound
from ltt_sklearn.plotting._curve_panel import CurvePanel
from ltt_sklearn.plotting._risks import by_risk, groups_to_draw, groups_to_name
from ltt_sklearn.plotting._source import ConstraintResults, GridResults, join_groups, read_tested

_MOST_CURVES_ABOVE_LEGEND = 4


class RiskCurveDisplay(Saved):
    """Each risk against λ, with its confidence bound and target, what is certified and the choice.

    Build it with :meth:`from_estimator`. The certified range comes from the procedure, which pays
    for trying many λ, so a pointwise bound usually clears the target over a wider range. Only
    the certified λ carry the guarantee. A risk that is tested by group or by weighted row gets
    no bound, because a bound from its count alone would be too narrow.

    Parameters
    ----------
    values : ndarray of shape (n_settings,)
        The parameter at each λ.
    estimates : ndarray of shape (n_constraints, n_settings)
        The metric on the tested rows, for each group; NaN where no row counts.
    constraints : list of Constraint
        The risks, once for each group.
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
        The positions of the constraints that get a curve; the others show as a range. None takes
        them all, but for a risk with over 20 groups only the five with the worst estimates.
    chosen : list of int or None, default=None
        If each group has its own λ, that of each constraint, or None where it has none.

    Attributes
    ----------
    axes_ : ndarray of matplotlib Axes
        A panel for each risk.
    ax_ : matplotlib Axes
        The first of them.
    figure_ : matplotlib Figure
        The figure.
    lines_ : list of matplotlib Line2D
        The estimate, for each risk and named group.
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

    named: list[int] | None = None  # For displays that were saved without these.
    chosen: list[int | None] | None = None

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
        named: list[int] | None = None,
        chosen: list[int | None] | None = None,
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
        self.named = named
        self.chosen = chosen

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
            One risk's position, or its name in ``results_``; None draws a panel for each risk.
            ``PerGroup`` gets a curve a group. Of over 20 groups, the five with the largest
            p-values at the chosen λ get one, and all show as a range.
        group : object, default=None
            With ``PerGroup(separate=True)``, one group to draw in full. None draws a curve and a
            dot at the chosen λ for each group or, of over 20, for the five weakest.
        bound : {"pointwise", "simultaneous"} or None, default="pointwise"
            The one-sided bound at confidence 1 - δ: at each λ taken alone or, by Bonferroni, at
            all the λ and groups of the risks drawn, which needs a grid that is not the observed
            scores. With ``delta=None`` there is no bound.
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
        groups = groups_to_draw(read_tested(estimator, group))
        tested, chosen = join_groups(groups) if len(groups) > 1 else (groups[0], None)
        columns = tested.parameters
        wanted = by_risk([each.constraint for each in tested.evidence], risk)
        kept = [k for rows in wanted for k in rows]
        evidence = [tested.evidence[k] for k in kept]
        constraints = [each.constraint for each in evidence]
        varying = [name for name in columns if ParameterAxis(columns[name]).index.any()]
        if len(varying) > 1:
            raise ValueError(
                f"A curve needs one parameter, not {varying}: see CertifiedRegionDisplay."
            )
        parameter = (varying or list(columns))[0]
        p_values = np.array([each.p_value[tested.closest_index] for each in evidence])
        named = groups_to_name(constraints, p_values)
        bounds, label = _bounds(tested, evidence, named, bound)
        display = cls(
            values=columns[parameter],
            estimates=np.array([each.estimate for each in evidence]),
            constraints=constraints,
            certified=tested.certified,
            best_index=tested.best_index,
            parameter=parameter,
            bounds=bounds,
            bound_label=label,
            objective=tested.objective if show_objective and not chosen else None,
            objective_name=tested.objective_name,
            named=None if tested.delta is None else named,  # It has no p-values to rank by.
            chosen=chosen and [chosen[k] for k in kept],
        )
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
        axis, shortfall = ParameterAxis(self.values), self._shortfall()
        choices = [k for k in self.chosen or [self.best_index] if k is not None]
        focus = choices[0] if choices else None
        if focus is None:  # Where the worst estimate is nearest to its target.
            focus = int(np.abs(shortfall.max(axis=0)).argmin())
        objective = [] if self.objective is None else [self.objective]
        axis.frame(np.vstack([self.estimates, *objective]), focus)
        named = self.named or groups_to_name(self.constraints, shortfall[:, focus])
        risks = by_risk(self.constraints)
        curves = [[k for k in named if k in rows] for rows in map(set, risks)]

        is_beside = len(risks) > 1 or len(named) > _MOST_CURVES_ABOVE_LEGEND or bool(self.chosen)
        least = 4.5 if len(risks) == 1 else 2.6
        heights = [max(least, 1.7 + 0.2 * len(each)) for each in curves]
        self.axes_ = _canvas.panels(ax, heights, width=10 if is_beside else 7)
        self.ax_, self.figure_ = self.axes_[0], self.axes_[0].figure
        self.lines_: list[Any] = []
        self.objective_ax_ = None
        for axes, rows, drawn in zip(self.axes_, risks, curves, strict=True):
            panel = CurvePanel(axes, axis, has_own_grids=self.chosen is not None)
            self._draw_risk(panel, rows, drawn, line_options)
            if self.chosen is None:
                panel.draw_certified(self.certified)
            if (best := self.best_index) is not None:
                at = axis.positions[axis.index[best]]
                panel.draw_choice(at, axis.describe(self.parameter, best))
            if self.objective is not None and axes is self.ax_:
                self.objective_ax_ = panel.draw_objective(self.objective, self.objective_name)
            axis.apply(axes, "x", self.parameter)
            if is_beside:
                _canvas.legend_beside(axes, panel.entries, gap=0 if self.objective is None else 0.7)
            else:
                _canvas.legend_below(axes, panel.entries)
        if not np.any(self.certified):
            self.ax_.set_title("Nothing was certified")
        return self

    def _shortfall(self) -> Array:
        """Return how far each estimate is on the wrong side of its target; inf with no rows."""
        signs = np.array([[-1 if each.higher_is_better else 1] for each in self.constraints])
        targets = np.array([[each.target] for each in self.constraints])
        return np.where(np.isnan(self.estimates), np.inf, signs * (self.estimates - targets))

    def _draw_risk(
        self, panel: CurvePanel, rows: list[int], named: list[int], options: dict[str, Any]
    ) -> None:
        constraints = [self.constraints[k] for k in named]
        labels = [each.group or "Estimate on the calibration rows" for each in constraints]
        if self.chosen is not None:
            choices = [self.chosen[k] for k in named]
            labels = [self._with_choice(panel, *pair) for pair in zip(labels, choices, strict=True)]
        lines = panel.draw_estimates(labels, self.estimates[named], options)
        self.lines_ += lines
        if self.chosen is not None:
            panel.draw_dots(lines, self.estimates[named], choices)
        if len(named) < len(rows):
            panel.draw_range(self.estimates[rows], len(named))
        bounds = np.empty(0) if self.bounds is None else self.bounds[named]
        if len(bounds):
            panel.draw_bounds(lines, self.estimates[named], bounds, self.bound_label)
        panel.draw_targets([self.constraints[k] for k in rows], self.estimates[rows], bounds)

    def _with_choice(self, panel: CurvePanel, label: str, choice: int | None) -> str:
        if choice is None:
            return f"{label}: not certified"
        return f"{label}: {panel.axis.describe(self.parameter, choice)}"


def _bounds(
    tested: GridResults, evidence: list[ConstraintResults], named: list[int], kind: str | None
) -> tuple[Array | None, str]:
    """Return the bounds of the named constraints, NaN for the others, and the legend's label."""
    if kind is None or tested.delta is None:
        return None, ""
    bounds, level = np.full((len(evidence), len(tested.certified)), np.nan), tested.delta
    if check_option(kind, "bound", ("pointwise", "simultaneous")) == "simultaneous":
        if tested.grid_is_observed:
            raise ValueError(
                "A simultaneous bound needs a grid that was fixed in advance, and this one is the "
                "observed scores. Draw bound='pointwise', and take λ only from the certified "
                "range, which holds for all its λ at once."
            )
        level /= bounds.size  # Every group counts, since the data picked those that are named.
    methods = []
    for k in named:
        bounds[k], method = confidence_bound(evidence[k], level)
        methods.append(method)
    confidence = f"{100 * (1 - tested.delta):.10g}%"
    known = " or ".join(dict.fromkeys(filter(None, methods)))
    return (bounds, f"{confidence} {kind} bound ({known})") if known else (None, "")
