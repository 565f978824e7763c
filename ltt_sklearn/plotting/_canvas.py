"""What the displays share: axes, colours, and users' text kept as text."""

from types import ModuleType
from typing import Any

import numpy as np

from ltt_sklearn._certify import parameter_columns
from ltt_sklearn._constraint import Constraint
from ltt_sklearn._packaging import import_extra
from ltt_sklearn._typing import Array

# From the Okabe-Ito palette, which stays distinct with colour blindness.
BLUE, GREEN, ORANGE, RED, GREY = "#0072B2", "#009E73", "#E69F00", "#D55E00", "#666666"


def pyplot() -> ModuleType:
    """Import matplotlib, only now that something is drawn."""
    return import_extra("matplotlib.pyplot", "plot")


def axes_or_new(ax: Any) -> Any:
    """Return the user's axes, or those of a new figure."""
    return pyplot().subplots(figsize=(7, 4.5), layout="constrained")[1] if ax is None else ax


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


def draw_target(ax: Any, constraint: Constraint, vertical: bool = False) -> tuple[Any, str]:
    """Draw a constraint's target, and return its entry for the legend."""
    line = (ax.axvline if vertical else ax.axhline)(constraint.target, color="black", ls="--", lw=1)
    relation = "at least" if constraint.higher_is_better else "at most"
    return line, f"Target: {relation} {constraint.target:.6g}"


def sentence_case(text: str) -> str:
    """Capitalise the first letter alone."""
    return text[:1].upper() + text[1:]


def lay_out(column: Array) -> tuple[Array, Array, list[str] | None]:
    """Place a parameter on an axis: each λ's index into the positions, those, and any tick labels.

    Finite numbers stand at their values. Anything else is spaced evenly and named.
    """
    if column.dtype.kind in "iuf":
        distinct, index = np.unique(column, return_inverse=True)
        if np.isfinite(distinct).all():
            return index, distinct.astype(np.float64), None
        names = [f"{value:.4g}" for value in distinct]
    else:
        keys = [repr(value) for value in column]
        first = dict(zip(keys, column, strict=True))
        order = {key: position for position, key in enumerate(first)}
        index = np.array([order[key] for key in keys])
        names = [str(getattr(value, "__name__", value)) for value in first.values()]
    return index, np.arange(len(names), dtype=np.float64), names


def name_axis(axis: Any, name: str, positions: Array, ticks: list[str] | None) -> None:
    """Label an axis, and at most about a dozen of its named positions."""
    axis.set_label_text(literal(name))
    if ticks is not None:
        step = -(-len(ticks) // 12)
        axis.set_ticks(positions[::step], [literal(tick) for tick in ticks[::step]])


def find_setting(results: dict[str, Array], setting: dict[str, Any] | None) -> int | None:
    """Return the row of ``results_`` that holds a certified λ."""
    if setting is None:
        return None
    rows = np.flatnonzero(results["certified"])
    for name, column in parameter_columns(results).items():
        if column.dtype.kind == "O":
            rows = rows[[repr(value) == repr(setting[name]) for value in column[rows]]]
        else:
            rows = rows[column[rows] == setting[name]]
    return int(rows[0])
