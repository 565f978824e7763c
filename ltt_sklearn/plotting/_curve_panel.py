"""One risk's panel of a RiskCurveDisplay: its curves, bounds and target, and what is certified."""

from typing import Any

import numpy as np

from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._utils import Array
from ltt_sklearn.plotting import _canvas
from ltt_sklearn.plotting._axis import ParameterAxis


class CurvePanel:
    """Draw on one Axes, from arrays in the grid's order, and collect the legend's entries."""

    def __init__(self, ax: Any, axis: ParameterAxis, has_own_grids: bool = False) -> None:
        self.ax, self.axis, self.is_coarse = ax, axis, axis.is_coarse
        self.has_own_grids = has_own_grids  # A group's estimate is then NaN at the others' λ.
        self.order = np.argsort(axis.index)
        self.x = axis.positions[axis.index][self.order]
        # Only the points of a grid are tested, so those of a coarse one are marked.
        self.marker = "o" if axis.is_coarse else ""
        self.entries: list[tuple[Any, str]] = []

    def _points(self, estimate: Array) -> tuple[Array, Array]:
        """Return the places of a curve's points from left to right, and the λ of each."""
        is_own = ~np.isnan(estimate[self.order]) if self.has_own_grids else slice(None)
        return self.x[is_own], self.order[is_own]

    def draw_estimates(
        self, labels: list[str], estimates: Array, options: dict[str, Any]
    ) -> list[Any]:
        """Draw a named line for each group; past ten, the colours come again with dashes."""
        lines = []
        for k, (label, values) in enumerate(zip(labels, estimates, strict=True)):
            colour = _canvas.BLUE if len(labels) == 1 else f"C{k % 10}"
            style = {"color": colour, "ls": "-" if k < 10 else "-.", "marker": self.marker}
            x, rows = self._points(values)
            (line,) = self.ax.plot(x, values[rows], **style)
            line.set(**options)
            lines.append(line)
            self.entries.append((line, label))
        return lines

    def draw_dots(self, lines: list[Any], estimates: Array, choices: list[int | None]) -> None:
        """Mark each group's own λ on its line."""
        for line, values, k in zip(lines, estimates, choices, strict=True):
            if k is not None:
                at, style = self.axis.positions[self.axis.index[k]], {"ms": 9, "mec": "black"}
                self.ax.plot(at, values[k], "o", color=line.get_color(), zorder=3, **style)

    def draw_bounds(self, lines: list[Any], estimates: Array, bounds: Array, label: str) -> None:
        """Shade from each line to its bound."""
        draw, width = (self.ax.vlines, 6) if self.is_coarse else (self.ax.fill_between, 0)
        style = {"alpha": 0.25 if len(lines) <= 3 else 0.1, "lw": width}
        shades = [
            draw(x, values[rows], bound[rows], color=line.get_color(), **style)
            for line, values, bound in zip(lines, estimates, bounds, strict=True)
            for x, rows in [self._points(values)]
        ]
        self.entries.append((shades[0], label))

    def draw_range(self, estimates: Array, n_named: int) -> None:
        """Shade from the lowest to the highest estimate of the groups."""
        low, high = np.fmin.reduce(estimates)[self.order], np.fmax.reduce(estimates)[self.order]
        shade = self.ax.fill_between(self.x, low, high, color=_canvas.GREY, alpha=0.15, lw=0)
        label = f"All {len(estimates):,} groups (the {n_named} weakest are named)"
        self.entries.append((shade, label))

    def draw_targets(self, constraints: list[Constraint], estimates: Array, bounds: Array) -> None:
        """Draw each distinct target, and fit the vertical axis to them and the estimates."""
        targets = {each.target: each for each in constraints}
        self.entries += [_canvas.draw_target(self.ax, each) for each in targets.values()]
        self.ax.set_ylabel(_canvas.literal(_canvas.sentence_case(constraints[0].metric)))
        shown = np.append(estimates[np.isfinite(estimates)], list(targets))
        if len(finite := bounds[np.isfinite(bounds)]):
            # A bound from a handful of rows, at the end of a fine grid, would flatten the rest.
            shown = np.append(shown, finite if self.is_coarse else np.median(finite))
        margin = 0.06 * np.ptp(shown) or 0.05
        self.ax.set_ylim(shown.min() - margin, shown.max() + margin)

    def draw_certified(self, certified: Array) -> None:
        """Shade each certified λ of a coarse grid, or each run of them on a fine one."""
        certified, x = np.asarray(certified)[self.order], self.x
        if not certified.any():
            return
        if self.is_coarse:
            runs = [(at, 0) for at in x[certified]]
        else:
            changes = np.flatnonzero(np.diff(certified, prepend=False, append=False))
            runs = [(x[a], x[b - 1] - x[a]) for a, b in changes.reshape(-1, 2)]
        edge = 8 if self.is_coarse else 0.5  # It keeps a run of one visible.
        style = {"color": _canvas.GREEN, "alpha": 0.18, "lw": edge, "zorder": 0}
        shade = self.ax.broken_barh(runs, (0, 1), transform=self.ax.get_xaxis_transform(), **style)
        self.entries.append((shade, "Certified"))

    def draw_choice(self, at: float, label: str) -> None:
        """Mark the chosen λ."""
        self.entries.append((self.ax.axvline(at, color=_canvas.RED, lw=1.5), f"Chosen: {label}"))

    def draw_objective(self, values: Array, name: str) -> Any:
        """Draw the objective on a second axis, and return that."""
        twin, name = self.ax.twinx(), _canvas.sentence_case(name)
        (line,) = twin.plot(self.x, values[self.order], ":", color=_canvas.GREY, marker=self.marker)
        twin.set_ylabel(_canvas.literal(name), color=_canvas.GREY)
        self.entries.append((line, f"{name} (right axis)"))
        return twin
