"""What the displays share: panels, legends, colours and the axis of a parameter."""

from types import ModuleType
from typing import Any

import numpy as np
from scipy.special import expit, logit

from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._validation import import_extra

Entry = tuple[Any, str]  # An artist and its label in the legend.

# From the Okabe-Ito palette, which stays distinct with colour blindness.
BLUE, GREEN, ORANGE, RED, GREY = "#0072B2", "#009E73", "#E69F00", "#D55E00", "#666666"
DASHED = {"color": "black", "ls": "--", "lw": 1}  # The style of a target or a limit.

_MAX_COARSE_SIZE = 25  # A grid with more values is drawn as a continuous line.
_NEAR_EDGE = 0.04  # As a share of the axis.
_LOG_RANGE = np.log(1e3)  # How far a log or logit axis extends past the λ of interest.
_SCALES: dict[str, tuple[Any, Any]] = {
    "linear": (np.asarray, np.asarray),
    "log": (np.log, np.exp),
    "logit": (logit, expit),
}


class PanelsMixin:
    """Gives a display its ``axes_``, ``ax_`` and ``figure_``."""

    def _set_axes(self, ax: Any, heights: list[float], width: float = 7, **options: Any) -> None:
        """Get an Axes for each height: the user's, parts of the user's one, or a new figure's."""
        if ax is None:
            figure = pyplot().figure(figsize=(width, sum(heights)), layout="constrained")
            ax = figure.subplots(len(heights), height_ratios=heights, **options)
        axes = np.ravel(ax)
        if len(axes) not in (1, len(heights)):
            raise ValueError(f"ax must be one Axes or {len(heights)}, got {len(axes)}.")
        self.axes_ = axes if len(axes) == len(heights) else _split_axes(axes[0], heights)
        self.ax_ = self.axes_[0]
        self.figure_ = self.ax_.figure


class ParameterAxis:
    """A parameter on an axis: where each λ is drawn, the range in view, and the scale.

    Finite numbers are drawn at their values. Anything else is spaced evenly, with tick labels.
    ``positions`` are the sorted distinct coordinates, ``index`` maps each λ to one of them, and
    ``coordinates`` is ``positions[index]``. ``order`` sorts the λ from left to right, and ``x`` is
    their coordinates in that order.
    """

    def __init__(self, column: Array) -> None:
        column = np.asarray(column)
        self.ticks: list[str] | None = None
        if column.dtype.kind in "iuf":
            distinct, self.index = np.unique(column, return_inverse=True)
            if not np.isfinite(distinct).all():
                self.ticks = [f"{value:.4g}" for value in distinct]
        else:
            by_repr = {repr(value): value for value in column}
            order = {key: position for position, key in enumerate(by_repr)}
            self.index = np.array([order[repr(value)] for value in column])
            self.ticks = [str(getattr(value, "__name__", value)) for value in by_repr.values()]
        positions = distinct if self.ticks is None else np.arange(len(self.ticks))
        self.positions = positions.astype(np.float64)
        self.coordinates = self.positions[self.index]
        self.order = np.argsort(self.index)
        self.x = self.coordinates[self.order]
        self.is_coarse = len(positions) <= _MAX_COARSE_SIZE
        self.marker = "o" if self.is_coarse else ""  # Only the points of a grid are tested.
        self.scale = "linear"
        self.limits: tuple[float, float] | None = None

    def choose_view(self, table: Array, focus: int | None, other: Array | None = None) -> None:
        """Choose the limits and the scale.

        ``table`` has shape (n_quantities, n_settings). The ends of a fine grid where no quantity
        changes are left out. ``focus`` is the index of a λ to keep away from the edges. On a grid
        of two parameters, ``other`` is each λ's index on the other axis.
        """
        if self.ticks is not None or len(self.positions) < 3:
            return
        needed = self._needed_positions(table, other)
        if focus is not None:
            needed = np.append(needed, self.index[focus])
        shown = self.positions[needed.min() : needed.max() + 1]
        if not self.is_coarse or len(shown) < len(self.positions):
            self.limits = _padded(shown[0], shown[-1], "linear")
        at = np.median(shown) if focus is None else self.coordinates[focus]
        share = (at - shown[0]) / np.ptp(shown)
        if share < _NEAR_EDGE:
            self._try_scale(shown, at, "log")
        elif share > 1 - _NEAR_EDGE and shown[-1] > 1 - _NEAR_EDGE:
            self._try_scale(shown, at, "logit")

    def _needed_positions(self, table: Array, other: Array | None) -> Array:
        """Return indices of the positions that must be in view."""
        x = self.positions
        # A small default grid ends in one value on each side, a whole range past the scores.
        if len(x) >= 10 and min(x[1] - x[0], x[-1] - x[-2]) > 0.9 * (x[-2] - x[1]):
            return np.arange(1, len(x) - 1)
        if other is None:
            other = np.zeros_like(self.index)
        order = np.lexsort((self.index, other))
        changes = np.zeros(len(order) - 1, bool)
        for row in table:  # Row by row, because there may be thousands of segments.
            values = row[order]
            changes |= ~np.isclose(values[1:], values[:-1], rtol=1e-10, atol=0, equal_nan=True)
        steps = np.flatnonzero(changes & (np.diff(other[order]) == 0))
        if self.is_coarse or not len(steps):
            return self.index
        return self.index[order[np.append(steps, steps + 1)]]

    def _try_scale(self, shown: Array, at: float, scale: str) -> None:
        """Use this scale if it can hold the values, and moves ``at`` away from the edge."""
        forward, inverse = _SCALES[scale]
        with np.errstate(divide="ignore", invalid="ignore"):
            scaled = forward(shown)
            centre = forward(at)
        fits = np.isfinite(scaled)
        # The two ends may be 0 and 1, or lie past every score.
        if not (fits[1:-1].all() and np.isfinite(centre)):
            return
        low, high = scaled[fits][[0, -1]]
        if not self.is_coarse and scale == "log":
            low = max(low, centre - _LOG_RANGE)
        elif not self.is_coarse:
            low, high = max(low, -abs(centre) - _LOG_RANGE), min(high, centre + _LOG_RANGE)
        # The chosen λ may be the first of a grid that is itself spaced by ratios.
        is_crowded = abs(np.median(shown) - at) < _NEAR_EDGE * np.ptp(shown)
        if low < high and (low < centre < high or is_crowded):
            self.scale = scale
            self.limits = _padded(inverse(low), inverse(high), scale)

    def edges(self) -> Array:
        """Return the borders of the cells, halfway between neighbours as they are drawn."""
        centres = self.positions
        if len(centres) == 1:
            return centres[0] + np.array([-0.5, 0.5]) * (abs(centres[0]) or 1)
        if self.scale != "linear" and self.limits is not None:
            centres = centres.clip(*self.limits)
        forward, inverse = _SCALES[self.scale]
        padded = np.pad(forward(centres), 1, mode="reflect", reflect_type="odd")
        return inverse((padded[1:] + padded[:-1]) / 2)

    def describe(self, name: str, index: int) -> str:
        """Format a λ's value, with ≈ if it is rounded: the rounded value was not certified."""
        if self.ticks is not None:
            return f"{name} = {self.ticks[self.index[index]]}"
        value = self.coordinates[index]
        text = f"{1 - float(f'{1 - value:.4g}'):.15g}" if self.scale == "logit" else f"{value:.4g}"
        return f"{name} {'=' if float(text) == value else '≈'} {text}"

    def apply(self, ax: Any, which: str, name: str) -> None:
        """Set up the "x" or "y" axis, with at most about a dozen tick labels."""
        axis = getattr(ax, f"{which}axis")
        if self.scale != "linear":
            getattr(ax, f"set_{which}scale")(self.scale, nonpositive="clip")
            name = f"{name} ({self.scale} scale)"
        if self.scale == "logit":  # Its labels are wide.
            axis.get_major_locator().set_params(nbins=6)
        if self.limits is not None:
            getattr(ax, f"set_{which}lim")(self.limits)
        axis.set_label_text(escape(name))
        if self.ticks is not None:
            step = -(-len(self.ticks) // 12)
            axis.set_ticks(self.positions[::step], [escape(tick) for tick in self.ticks[::step]])


def pyplot() -> ModuleType:
    """Import matplotlib, which is needed only for drawing."""
    return import_extra("matplotlib.pyplot", "plot")


def add_legend(ax: Any, entries: list[Entry], below: bool = False, gap: float = 0) -> None:
    """Put a legend below the axes, or ``gap`` inches to their right, where it hides no data."""
    shift = pyplot().matplotlib.transforms.ScaledTranslation
    if below:
        place = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "ncols": 2}
    else:
        place = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
    offset = shift(gap, -0.5 if below else 0, ax.figure.dpi_scale_trans)
    style = {"fontsize": "small", "frameon": False, "bbox_transform": ax.transAxes + offset}
    # The labels are set afterwards, because matplotlib hides those that begin with an underscore.
    legend = ax.legend([artist for artist, _ in entries], ["-"] * len(entries), **place, **style)
    for text, (_, label) in zip(legend.get_texts(), entries, strict=True):
        text.set_text(escape(label))


def draw_targets(ax: Any, constraints: list[Constraint], vertical: bool = False) -> list[Entry]:
    """Draw a line at each distinct target of one risk's constraints."""
    draw = ax.axvline if vertical else ax.axhline
    relation = "at least" if constraints[0].higher_is_better else "at most"
    title = "Promised" if constraints[0].is_open else "Target"
    targets = dict.fromkeys(each.target for each in constraints if not np.isnan(each.target))
    return [(draw(target, **DASHED), f"{title}: {relation} {target:.6g}") for target in targets]


def axis_label(text: str) -> str:
    """Capitalise and escape a label or a title."""
    return escape(sentence_case(text))


def escape(text: Any) -> str:
    """Keep matplotlib from reading a pair of dollar signs as mathematics."""
    return str(text).replace("$", r"\$")


def sentence_case(text: str) -> str:
    """Capitalise the first letter, and leave the others as they are."""
    return text[:1].upper() + text[1:]


def _split_axes(ax: Any, heights: list[float]) -> Any:
    """Shrink an Axes to the top panel of its space, and add the others below it."""
    earlier = getattr(ax, "_ltt_panels", ())
    if len(earlier) == len(heights) and all(each in ax.figure.axes for each in earlier):
        return earlier  # A second display is drawn over the first.
    space = ax.get_subplotspec()
    if space is None:
        left, bottom, right, top = ax.get_position().extents
        space = ax.figure.add_gridspec(left=left, bottom=bottom, right=right, top=top)[0]
    first, *others = space.subgridspec(len(heights), 1, height_ratios=heights)
    ax.set_subplotspec(first)
    ax._ltt_panels = np.array([ax, *(ax.figure.add_subplot(part) for part in others)])
    return ax._ltt_panels


def _padded(low: float, high: float, scale: str) -> tuple[float, float]:
    forward, inverse = _SCALES[scale]
    margin = 0.03 * (forward(high) - forward(low))
    return float(inverse(forward(low) - margin)), float(inverse(forward(high) + margin))
