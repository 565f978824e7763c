"""Grids of λ: the user's, fixed ones, and ones made from scores."""

import math
from collections.abc import Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import expit

from ltt_sklearn._saving import Saved
from ltt_sklearn._utils import Array, Setting
from ltt_sklearn._utils._validation import check_size

MAX_GRID_SIZE = 10**7
_FLOAT32_MARGIN = 1e-5  # Well above the relative noise of float32.
_FLOAT64_MARGIN = 1e-14


@dataclass(frozen=True, eq=False)
class Grid(Saved):
    """The settings λ to test, in order.

    Attributes
    ----------
    values : dict of ndarray of shape (n_settings,)
        For each parameter, its value at each λ.
    shape : tuple of int or None
        The number of values of each parameter, if the grid is one product of them.
    cells : ndarray of shape (n_settings,)
        The flat index of each λ in that product; settings that the rule excludes leave gaps.
    origin : {"user", "fixed", "reserved", "observed"}
        Where the values come from: the user, a constant, rows that are not tested, or the scores
        of the tested rows. Only a procedure with a proof for it may test an observed grid.

    See Also
    --------
    Problem : Holds the grid that a procedure tests.

    Examples
    --------
    >>> import numpy as np
    >>> from ltt_sklearn.procedures import Grid
    >>> grid = Grid({"threshold": np.array([0.5, 0.7, 0.9])}, shape=(3,), cells=np.arange(3))
    >>> len(grid), grid[1]
    (3, {'threshold': 0.7})
    """

    values: dict[str, Array]
    shape: tuple[int, ...] | None
    cells: Array
    origin: str = "user"

    def __len__(self) -> int:
        return len(self.cells)

    def __getitem__(self, index: int) -> Setting:
        return setting_at(self.values, index)

    def __iter__(self) -> Iterator[Setting]:
        return (self[index] for index in range(len(self)))

    def take(self, index: Array) -> "Grid":
        """Return some of the settings, by their indices or a mask."""
        values = {name: column[index] for name, column in self.values.items()}
        return replace(self, values=values, cells=self.cells[index])


def setting_at(columns: Mapping[str, Array], index: int) -> Setting:
    """Return one λ as plain Python values."""
    return {name: column.item(index) for name, column in columns.items()}


def product_grid(axes: Mapping[str, Array], origin: str = "user") -> Grid:
    """Return every combination of the axes, the last one changing fastest."""
    shape = tuple(len(axis) for axis in axes.values())
    cells = np.arange(math.prod(shape))
    positions = np.unravel_index(cells, shape)
    values = {name: axes[name][at] for name, at in zip(axes, positions, strict=True)}
    return Grid(values, shape, cells, origin)


def parse_grid(lambda_grid: Any, parameters: Sequence[str] | None) -> Grid:
    """Read a GridSearchCV-style grid, keeping its order and dropping repeats.

    ``parameters`` are the names that each λ must have; None accepts any.
    """
    blocks = _as_blocks(lambda_grid, parameters)
    names = list(blocks[0])
    expected = names if parameters is None else list(parameters)
    for block in blocks:
        if set(block) != set(expected) or not block:
            raise ValueError(f"lambda_grid must set the parameters {expected}, got {list(block)}.")
        for name, values in block.items():
            if isinstance(values, str) or not isinstance(values, Sized) or not len(values):
                raise ValueError(f"lambda_grid[{name!r}] must be a non-empty list, got {values!r}.")
    size = sum(math.prod(len(values) for values in block.values()) for block in blocks)
    check_size(size, MAX_GRID_SIZE, "points in lambda_grid", "Use a coarser grid.")
    grids = [product_grid({name: _axis(block[name], name) for name in names}) for block in blocks]
    if len(grids) == 1:
        return grids[0]
    values = {name: _concatenate([grid.values[name] for grid in grids]) for name in names}
    _, first = np.unique([ranks(column) for column in values.values()], axis=1, return_index=True)
    keep = np.sort(first)
    return Grid({name: column[keep] for name, column in values.items()}, None, np.arange(len(keep)))


def ranks(column: Array) -> Array:
    """Return the rank of each value among the distinct ones; objects go by their ``repr``."""
    keys = [repr(value) for value in column] if column.dtype.kind == "O" else column
    return np.unique(keys, return_inverse=True)[1]


def probability_axis(size: int) -> Array:
    """Return about ``size`` thresholds for probabilities, denser near 0 and 1."""
    even = np.linspace(0, 1, size // 2 + 1)
    return np.unique(np.concatenate([even, expit(np.linspace(-9, 9, size // 2))]).round(6))


def any_scale_axis(size: int) -> Array:
    """Return about ``size`` thresholds: half for probabilities, and half out to about ±10,000."""
    wide = np.sinh(np.linspace(-10, 10, size // 2)).round(3)
    return np.union1d(probability_axis(size // 2), wide)


def integer_axis(highest: float, size: int) -> Array:
    """Return at most ``size`` integers from 0 to ``highest``: all the small ones, then fewer."""
    small = np.arange(min(highest, size // 2))
    return np.union1d(small, np.geomspace(1, max(highest, 1), size // 2).round())


def observed_axis(scores: Array, size: int, lean: int, halfway: bool = False) -> Array:
    """Return thresholds just past at most ``size`` of the scores, denser at both ends by rank.

    Each moves down (``lean=-1``) or up (+1) from its score: slightly, or ``halfway`` to the next.
    A model's last digits can differ from batch to batch, and must not flip a block of ties.
    """
    ordered = scores if (scores[1:] >= scores[:-1]).all() else np.sort(scores)
    is_new = ordered[1:] != ordered[:-1]
    if np.count_nonzero(is_new) < size:
        axis = np.append(ordered[0], ordered[1:][is_new])
    else:
        max_logit = np.log(2 * len(ordered))
        ends = expit(np.linspace(-max_logit, max_logit, size // 2))
        shares = np.append(np.linspace(0, 1, size // 2), ends)
        axis = np.unique(ordered[np.rint(shares * (len(ordered) - 1)).astype(np.intp)])
    beside = np.searchsorted(ordered, axis, "right") if lean > 0 else ordered.searchsorted(axis) - 1
    half_gap = np.abs(ordered.take(beside, mode="clip") / 2 - axis / 2)
    margin = _FLOAT32_MARGIN * np.abs(axis) + _FLOAT32_MARGIN * half_gap
    step = np.where(half_gap > 0, half_gap if halfway else np.minimum(half_gap, margin), margin)
    moved = axis + lean * np.maximum(step, _FLOAT64_MARGIN * np.abs(axis))
    short = moved.clip(-1e9, 1e9).round(6)  # Easier to read, and used where it is close enough.
    return np.unique(np.where(np.abs(short - moved) < step / 2, short, moved))


def reserved_axis(scores: Array, size: int, lean: int) -> Array:
    """Return about ``size`` thresholds from a small sample, between and past its scores."""
    seen = observed_axis(scores, 2000, lean)
    low, high = seen[0], seen[-1]
    margin = (high - low) * np.geomspace(1, 0.01, size // 20)
    n_by_rank = 3 * size // 5
    by_rank = np.quantile(seen, np.linspace(0, 1, n_by_rank))
    even = np.linspace(low, high, n_by_rank // 2)
    return np.unique(np.concatenate([low - margin, by_rank, even, high + margin]))


def format_setting(setting: Mapping[str, Any], exact: bool = False) -> str:
    """Format a λ. Use ``exact`` if it may be copied, because a rounded λ is not certified."""
    return ", ".join(
        f"{name}={value:.6g}" if isinstance(value, float) and not exact else f"{name}={value!r}"
        for name, value in setting.items()
    )


def _as_blocks(lambda_grid: Any, parameters: Sequence[str] | None) -> list[Mapping[str, Any]]:
    if isinstance(lambda_grid, Mapping):
        return [lambda_grid]
    if isinstance(lambda_grid, str) or not isinstance(lambda_grid, Sized) or not len(lambda_grid):
        raise ValueError(
            "lambda_grid must be a dict of lists, a list of such dicts, or a non-empty list of "
            f"values; got {lambda_grid!r}."
        )
    if isinstance(lambda_grid, (list, tuple)) and all(isinstance(b, Mapping) for b in lambda_grid):
        return list(lambda_grid)
    if parameters is None or len(parameters) != 1:
        raise ValueError(
            "A plain list as lambda_grid needs a rule with exactly one parameter. Pass a dict "
            f"with a list for each of {list(parameters or ['its parameters'])}."
        )
    return [{parameters[0]: lambda_grid}]


def _axis(values: Any, name: str) -> Array:
    """Return the distinct values of one parameter, in the order given."""
    if isinstance(values, (list, tuple)) and not all(
        isinstance(value, (int, float, np.number, np.bool_)) for value in values
    ):
        axis = np.fromiter(values, dtype=object, count=len(values))
    else:
        axis = np.asarray(values)
    if axis.ndim != 1:
        raise ValueError(f"The values of {name!r} in lambda_grid must be 1-D, got {axis.shape}.")
    if axis.dtype.kind == "f":
        axis = axis.astype(np.float64)
        if np.isnan(axis).any():
            raise ValueError(f"The values of {name!r} in lambda_grid include NaN.")
    keys = ranks(axis) if axis.dtype.kind == "O" else axis
    return axis[np.sort(np.unique(keys, return_index=True)[1])]


def _concatenate(columns: list[Array]) -> Array:
    numeric = all(column.dtype.kind in "biuf" for column in columns)
    return np.concatenate(columns, dtype=None if numeric else object)
