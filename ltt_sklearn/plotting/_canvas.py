"""What the displays share: axes, colours, and users' text kept as text."""

from types import ModuleType
from typing import Any

import numpy as np

from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._utils._validation import import_extra

# From the Okabe-Ito palette, which stays distinct with colour blindness.
BLUE, GREEN, ORANGE, RED, GREY = "#0072B2", "#009E73", "#E69F00", "#D55E00", "#666666"


def pyplot() -> ModuleType:
    """Import matplotlib, only now that something is drawn."""
    return import_extra("matplotlib.pyplot", "plot")


def axes_or_new(ax: Any) -> Any:
    """Return the user's axes, or those of a new figure."""
    return pyplot().subplots(figsize=(7, 4.5), layout="constrained")[1] if ax is None else ax


def panels(ax: Any, heights: list[float], width: float = 7) -> Any:
    """Return an Axes for each height: the user's, parts of the user's one, or a new figure's."""
    n_panels = len(heights)
    if ax is None:
        options = {"figsize": (width, sum(heights)), "layout": "constrained"}
        return np.ravel(pyplot().subplots(n_panels, height_ratios=heights, **options)[1])
    axes = np.ravel(ax)
    if len(axes) == n_panels:
        return axes
    if len(axes) != 1:
        raise ValueError(f"ax must be one Axes, or one a risk ({n_panels}); got {len(axes)}.")
    return _divide(axes[0], heights)


def _divide(ax: Any, heights: list[float]) -> Any:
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


def literal(text: Any) -> str:
    """Keep matplotlib from reading a pair of dollar signs as mathematics."""
    return str(text).replace("$", r"\$")


def add_legend(ax: Any, entries: list[tuple[Any, str]], **options: Any) -> Any:
    """Label each artist, also where the label begins with the underscore that would hide it."""
    options = {"fontsize": "small", **options}
    legend = ax.legend([artist for artist, _ in entries], ["-"] * len(entries), **options)
    for text, (_, label) in zip(legend.get_texts(), entries, strict=True):
        text.set_text(literal(label))
    return legend


def legend_below(ax: Any, entries: list[tuple[Any, str]], ncols: int = 2) -> Any:
    """Put the legend under the axes, where it hides no data."""
    shift = import_extra("matplotlib.transforms", "plot").ScaledTranslation
    below = ax.transAxes + shift(0, -0.5, ax.figure.dpi_scale_trans)
    place = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "bbox_transform": below}
    return add_legend(ax, entries, ncols=ncols, frameon=False, **place)


def legend_beside(ax: Any, entries: list[tuple[Any, str]], gap: float = 0) -> Any:
    """Put the legend ``gap`` inches to the right of the axes."""
    shift = import_extra("matplotlib.transforms", "plot").ScaledTranslation
    beside = ax.transAxes + shift(gap, 0, ax.figure.dpi_scale_trans)
    place = {"loc": "upper left", "bbox_to_anchor": (1, 1), "bbox_transform": beside}
    return add_legend(ax, entries, frameon=False, **place)


def draw_target(ax: Any, constraint: Constraint, vertical: bool = False) -> tuple[Any, str]:
    """Draw a constraint's target, and return its entry for the legend."""
    line = (ax.axvline if vertical else ax.axhline)(constraint.target, color="black", ls="--", lw=1)
    relation = "at least" if constraint.higher_is_better else "at most"
    return line, f"Target: {relation} {constraint.target:.6g}"


def sentence_case(text: str) -> str:
    """Capitalise the first letter alone."""
    return text[:1].upper() + text[1:]
