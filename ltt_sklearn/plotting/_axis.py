"""A parameter on an axis: where each λ stands, the range in view, and the scale."""

from typing import Any

import numpy as np
from scipy.special import expit, logit

from ltt_sklearn._utils import Array
from ltt_sklearn.plotting._canvas import literal

_MOST_COARSE = 25
_NEAR_EDGE = 0.04  # As a share of the axis.
_REACH = np.log(1e3)  # How far a log or logit axis goes past the λ of interest.
_SCALES: dict[str, tuple[Any, Any]] = {
    "linear": (np.asarray, np.asarray),
    "log": (np.log, np.exp),
    "logit": (logit, expit),
}


class ParameterAxis:
    """Finite numbers stand at their values. Anything else is spaced evenly and named.

    ``positions`` are the distinct places in order, and ``index`` points each λ at one of them.
    """

    def __init__(self, column: Array) -> None:
        column = np.asarray(column)
        self.ticks: list[str] | None = None
        if column.dtype.kind in "iuf":
            distinct, self.index = np.unique(column, return_inverse=True)
            if not np.isfinite(distinct).all():
                self.ticks = [f"{value:.4g}" for value in distinct]
        else:
            keys = [repr(value) for value in column]
            first = dict(zip(keys, column, strict=True))
            order = {key: position for position, key in enumerate(first)}
            self.index = np.array([order[key] for key in keys])
            self.ticks = [str(getattr(value, "__name__", value)) for value in first.values()]
        places = distinct if self.ticks is None else np.arange(len(self.ticks))
        self.positions = places.astype(np.float64)
        self.is_coarse = len(places) <= _MOST_COARSE
        self.scale = "linear"
        self.limits: tuple[float, float] | None = None

    def frame(self, table: Array, focus: int | None, lines: Array | None = None) -> None:
        """Choose the range and the scale.

        ``table`` has a row for each quantity and a column for each λ. The ends of a fine grid where
        none changes reach past every score, and are left out. ``focus`` is a λ to keep in clear
        view. On a grid of two parameters, ``lines`` is each λ's index on the other axis.
        """
        if self.ticks is not None or len(self.positions) < 3:
            return
        first, last = self._ends(table, lines)
        if focus is not None:
            first, last = min(first, self.index[focus]), max(last, self.index[focus])
        shown = self.positions[first : last + 1]
        if not self.is_coarse or len(shown) < len(self.positions):
            self.limits = _padded(shown[0], shown[-1], "linear")
        at = np.median(shown) if focus is None else self.positions[self.index[focus]]
        share = (at - shown[0]) / np.ptp(shown)
        if share < _NEAR_EDGE:
            self._spread_out(shown, at, "log")
        elif share > 1 - _NEAR_EDGE and shown[-1] > 1 - _NEAR_EDGE:
            self._spread_out(shown, at, "logit")

    def _ends(self, table: Array, lines: Array | None) -> tuple[int, int]:
        """Return the first and the last position worth showing."""
        x = self.positions
        # A small default grid ends in one value on each side, a whole range past the scores.
        if len(x) >= 10 and min(x[1] - x[0], x[-1] - x[-2]) > 0.9 * (x[-2] - x[1]):
            return 1, len(x) - 2
        if not self.is_coarse and len(moves := self._moves(table, lines)):
            return moves.min(), moves.max()
        return 0, len(x) - 1

    def _moves(self, table: Array, lines: Array | None) -> Array:
        """Return the positions on both sides of each step along this axis that changes a value."""
        lines = np.zeros_like(self.index) if lines is None else lines
        order = np.lexsort((self.index, lines))
        changes = np.zeros(len(order) - 1, bool)
        for row in table:
            values = row[order]
            changes |= ~np.isclose(values[1:], values[:-1], rtol=1e-10, atol=0, equal_nan=True)
        steps = np.flatnonzero(changes & (np.diff(lines[order]) == 0))
        return self.index[order[np.append(steps, steps + 1)]]

    def _spread_out(self, shown: Array, at: float, scale: str) -> None:
        """Take this scale if it can hold the values, and moves ``at`` away from the edge."""
        forward, inverse = _SCALES[scale]
        with np.errstate(divide="ignore", invalid="ignore"):
            places, centre = forward(shown), forward(at)
        fits = np.isfinite(places)
        # The two ends may be 0 and 1, or lie past every score.
        if not (fits[1:-1].all() and np.isfinite(centre)):
            return
        low, high = places[fits][[0, -1]]
        if not self.is_coarse:
            low = max(low, -abs(centre) - _REACH if scale == "logit" else centre - _REACH)
            high = min(high, centre + _REACH) if scale == "logit" else high
        # The chosen λ may be the first of a grid that is itself spaced by ratios.
        is_crowded = abs(np.median(shown) - at) < _NEAR_EDGE * np.ptp(shown)
        if low < high and (low < centre < high or is_crowded):
            self.scale, self.limits = scale, _padded(inverse(low), inverse(high), scale)

    def edges(self) -> Array:
        """Return the borders of the cells, halfway between neighbours as they are drawn."""
        centres = self.positions
        if len(centres) == 1:
            return centres[0] + np.array([-0.5, 0.5]) * (abs(centres[0]) or 1)
        if self.scale != "linear" and self.limits is not None:
            centres = centres.clip(*self.limits)
        forward, inverse = _SCALES[self.scale]
        places = forward(centres)
        middles = (places[1:] + places[:-1]) / 2
        return inverse(np.r_[2 * places[0] - middles[0], middles, 2 * places[-1] - middles[-1]])

    def describe(self, name: str, setting: int) -> str:
        """Give a λ's value, and mark it if rounded: the rounded value was not certified."""
        place = self.index[setting]
        if self.ticks is not None:
            return f"{name} = {self.ticks[place]}"
        value = self.positions[place]
        text = f"{1 - float(f'{1 - value:.4g}'):.15g}" if self.scale == "logit" else f"{value:.4g}"
        return f"{name} {'=' if float(text) == value else '≈'} {text}"

    def apply(self, ax: Any, which: str, name: str) -> None:
        """Set up the "x" or "y" axis, with at most about a dozen named positions."""
        axis = getattr(ax, f"{which}axis")
        if self.scale != "linear":
            getattr(ax, f"set_{which}scale")(self.scale, nonpositive="clip")
            name = f"{name} ({self.scale} scale)"
        if self.scale == "logit":  # Its labels are wide.
            axis.get_major_locator().set_params(nbins=6)
        if self.limits is not None:
            getattr(ax, f"set_{which}lim")(self.limits)
        axis.set_label_text(literal(name))
        if self.ticks is not None:
            step = -(-len(self.ticks) // 12)
            axis.set_ticks(self.positions[::step], [literal(tick) for tick in self.ticks[::step]])


def _padded(low: float, high: float, scale: str) -> tuple[float, float]:
    forward, inverse = _SCALES[scale]
    margin = 0.03 * (forward(high) - forward(low))
    return float(inverse(forward(low) - margin)), float(inverse(forward(high) + margin))
