"""Rules that give each row a set of labels."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ltt_sklearn._core._grid import Grid
from ltt_sklearn._core._losses import Flips
from ltt_sklearn._core._outcome import Decision, Outcome, Rows
from ltt_sklearn._model._task import Task
from ltt_sklearn._utils._typing import Array, Setting
from ltt_sklearn.rules._base import DecisionRule, Design, Sweep, everywhere, threshold_extremes

_WIDE = 256  # With more labels than this and than grid points, states follow the grid.


class _ScoresAbove(DecisionRule):
    _design: Design | None = Design(
        "set", {"included": {"threshold": -1}}, threshold_extremes(np.inf)
    )

    def decide(self, outputs: Array, threshold: float) -> Array:
        """Return the mask of each row's set; see :meth:`DecisionRule.decide`."""
        return outputs >= threshold

    def _view(self, task: Task, outputs: Array) -> Array:
        return task._table(outputs)

    def _describe(self, task: Task, setting: Setting) -> str:
        return "keep each label whose score is at least the threshold"

    def _cuts(self, rows: Rows) -> Array:
        """Return the true labels' scores, and the others' in as great a number if they matter."""
        scores = super()._cuts(rows)
        true_scores = scores[_truth_mask(rows)]
        if rows.truth.ndim == 1:
            return true_scores
        ordered = np.sort(scores, axis=None)
        spaced = np.linspace(0, len(ordered) - 1, max(len(true_scores), 100)).astype(np.intp)
        return np.concatenate([true_scores, ordered[spaced]])

    def _sweep(self, rows: Rows, grid: Grid) -> Sweep:
        """Add a row's labels one at a time, or a grid step at a time if that is fewer states."""
        scores, truth = self._view(rows.task, rows.outputs), _truth_mask(rows)
        n_rows, n_labels = scores.shape
        if n_labels > max(len(grid), _WIDE):
            points = np.sort(grid.values["threshold"].astype(np.float64))[::-1]
            cuts = np.repeat(points[:, None], n_rows, axis=1)
            sizes = np.transpose([_at_least(row, points) for row in scores])
            hits = np.transpose(
                [_at_least(s[t], points) for s, t in zip(scores, truth, strict=True)]
            )
        else:
            order = np.argsort(-scores, axis=1)
            cuts = np.take_along_axis(scores, order, axis=1).T.copy()
            sizes = np.broadcast_to(np.arange(1, n_labels + 1)[:, None], cuts.shape)
            hits = np.take_along_axis(truth, order, axis=1).T.cumsum(axis=0, dtype=np.int32)
        return Sweep(_states(rows, scores, truth, cuts, sizes, hits), (Flips("threshold", cuts),))


def _truth_mask(rows: Rows) -> Array:
    if rows.truth.ndim == 2:
        return rows.truth
    return rows.truth[:, None] == np.arange(len(rows.task.classes))


def _at_least(scores: Array, points: Array) -> Array:
    return len(scores) - np.searchsorted(np.sort(scores), points)


def _states(
    rows: Rows, scores: Array, truth: Array, cuts: Array, sizes: Array, hits: Array
) -> Iterator[Outcome]:
    """Yield the empty set and then each step.

    Among tied scores, ``sizes`` counts one label at a time while the mask takes them together.
    No threshold stops between them, so the two agree wherever a row can be.
    """

    def sets_from(cut: Array) -> Decision:
        return Decision("set", scores >= cut[:, None])

    state = partial(Outcome, rows, "set", answered=everywhere(rows, True), n_true=truth.sum(axis=1))
    nothing = np.zeros(len(rows), int)
    yield state(partial(sets_from, np.full(len(rows), np.inf)), size=nothing, hits=nothing)
    for cut, size, hit in zip(cuts, sizes, hits, strict=True):
        yield state(partial(sets_from, cut), size=size, hits=hit)


class LabelSet(_ScoresAbove):
    """Predict each label of a multilabel row whose score is at least ``threshold``.

    A segmentation mask is a row with one label for each pixel.
    """

    _tasks = ("multilabel",)


class PredictionSet(_ScoresAbove):
    """Give each row the set of classes whose score is at least ``threshold``; it may be empty."""

    _tasks = ("binary", "multiclass")
