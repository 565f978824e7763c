"""The grid that a calibrator tests: the user's, or the finest default that its proof allows."""

import itertools
import math
from typing import Any

import numpy as np

from ltt_sklearn._calibration._sample import Sample
from ltt_sklearn._calibration._sweeps import grid_scores
from ltt_sklearn._certification._defaults import Case, default_grid_size
from ltt_sklearn._certification._rows_needed import fewest_rows
from ltt_sklearn._core._grid import (
    Grid,
    any_scale_axis,
    observed_axis,
    parse_grid,
    probability_axis,
    product_grid,
    reserved_axis,
)
from ltt_sklearn._inputs._task import are_probabilities
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._parallel import BATCH_CELLS
from ltt_sklearn._utils._validation import declared
from ltt_sklearn.procedures import FWERProcedure
from ltt_sklearn.procedures._base import shuffled_rows
from ltt_sklearn.rules import DecisionRule
from ltt_sklearn.rules._base import BoundRule, parameters_of

_OBSERVED_SCORES = {1: 2000, 2: 200}  # On each axis, by the number of parameters.
RESERVED_SHARE, _MOST_RESERVED = 0.1, 500


def user_grid(lambda_grid: Any, rule: DecisionRule) -> Grid | None:
    """Return the user's grid, without the settings that the rule excludes."""
    tags, name = declared(rule), type(rule).__name__
    if lambda_grid is None:
        if tags.cuts is None:
            raise ValueError(f"{name} has no default grid: pass lambda_grid.")
        return None
    grid = parse_grid(lambda_grid, parameters_of(rule))
    if (tags.cuts or tags.growth) and any(v.dtype.kind not in "iuf" for v in grid.values.values()):
        raise ValueError(f"The lambda_grid of {name} must hold numbers.")
    return _allowed(grid, rule)


def default_grid(
    rule: BoundRule, sample: Sample, case: Case, procedure: FWERProcedure, delta: float
) -> tuple[Grid, int]:
    """Return the grid, and the number of rows that shaped it and so are never tested."""
    tags, task, sign = declared(procedure), rule.task, rule.tags.sign
    names, safer = parameters_of(rule.rule) or [], case.constraints[0].safer
    size = default_grid_size(procedure, case.tests)
    size = size if len(names) == 1 else math.floor((2 * size) ** (1 / len(names)))
    may_observe, n_reserved = tags.observed_grid(case.constraints, case.tests), 0
    # Multilabel scores may be seen only batch by batch, once the grid is known.
    if may_observe and task.kind != "multilabel":
        halfway = sign in safer.values()  # If passing fewer rows is safer, more is useful.
        if all(declared(test).on_counts for test in case.tests):
            size = _OBSERVED_SCORES.get(len(names), size)
        scores = grid_scores(rule, sample.rows.load())
        origin, found = "observed", [observed_axis(each, size, -sign, halfway) for each in scores]
    elif not tags.learning_share and _cuts_are_probabilities(rule, sample):
        origin, found = "fixed", [probability_axis(size)]
    elif not (tags.learning_share or may_observe or _can_spare_rows(sample, case, delta)):
        origin, found = "fixed", [any_scale_axis(size)]
    else:
        wanted = round(tags.learning_share * len(sample))
        share = 1 if may_observe else RESERVED_SHARE
        wanted = wanted or min(share * len(sample), _MOST_RESERVED)
        n_seen = max(int(min(wanted, BATCH_CELLS // max(len(task.classes), 1))), 1)
        head = np.sort(shuffled_rows(len(sample), sample.seed)[:n_seen])
        found = [reserved_axis(s, size, -sign) for s in grid_scores(rule, sample.rows_of(head))]
        origin, n_reserved = ("observed", 0) if may_observe else ("reserved", n_seen)
    if rule.tags.has_stages:  # A model may have to pass on every row, its surest too.
        found = [_one_step_further(axis, sign) for axis in found]
    axes = {
        name: axis[::-1] if safer.get(name, 0) > 0 else axis
        for name, axis in zip(names, itertools.cycle(found), strict=False)
    }
    return _allowed(product_grid(axes, origin), rule.rule), n_reserved


def _can_spare_rows(sample: Sample, case: Case, delta: float) -> bool:
    """Tell whether there are twice the fewest rows with which any test could pass."""
    alphas = [each.unit_alpha for each in case.constraints if each.bounded]
    return not alphas or len(sample) >= 2 * fewest_rows(min(alphas), delta)


def _one_step_further(axis: Array, sign: int) -> Array:
    """Add a value past the axis's last cut. It is finite, so that plots keep their scale."""
    end = (sign * axis).max()
    return np.unique(np.append(axis, sign * (end + 1e-3 * (1 + abs(end)))))


def _cuts_are_probabilities(rule: BoundRule, sample: Sample) -> bool:
    """Look at the model's scale: some ``predict_proba`` give log-probabilities or percentages."""
    if rule.task.method != "predict_proba":
        return False
    return all(map(are_probabilities, grid_scores(rule, sample.rows.take(slice(20)).load())))


def _allowed(grid: Grid, rule: DecisionRule) -> Grid:
    allows = declared(rule).allows
    if allows is None:
        return grid
    if not (allowed := allows(**grid.values)).any():
        raise ValueError(f"No point of lambda_grid is a setting that {type(rule).__name__} allows.")
    return grid.take(allowed)
