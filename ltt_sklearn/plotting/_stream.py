"""A stream's constraints over time."""

from typing import Any

import numpy as np

from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._saving import Saved
from ltt_sklearn._utils import Array
from ltt_sklearn.model_selection._folds import unwrap
from ltt_sklearn.plotting import _canvas
from ltt_sklearn.selection import SelectionReport
from ltt_sklearn.selection._selectors import trace_stream


class StreamDisplay(Saved):
    """The running risk, similarity and number of selections as a stream's rows arrive.

    Build it with :meth:`from_estimator`. The rule holds its own estimates under the bounds. The
    realised values need labels, and are noisy: the control is of their expectation.

    Parameters
    ----------
    selected : ndarray of bool of shape (n_rows,)
        The decisions.
    constraint : Constraint
        The individual constraint.
    estimated_risk : ndarray of shape (n_selected,)
        The mean expected cost after each selection.
    estimated_similarity : ndarray of shape (n_selected,), default=None
        The expected mean similarity after each selection; the largest, under ``aggregate="max"``.
    max_similarity : float, default=None
        The bound on the similarity; None leaves out that panel.
    n_select : int, default=None
        The quota.
    report : SelectionReport, default=None
        The realised values.

    Attributes
    ----------
    axes_ : ndarray of matplotlib Axes
        The panels: the risk, the similarity if it is bounded, and the number selected.
    ax_ : matplotlib Axes
        The first of them.
    figure_ : matplotlib Figure
        The figure.

    See Also
    --------
    ltt_sklearn.IICOSSelector : The estimator whose stream this draws.
    RiskSpreadDisplay : The held-out risk over repeated splits.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> import numpy as np
    >>> from ltt_sklearn import IICOSSelector
    >>> from ltt_sklearn.plotting import StreamDisplay
    >>> rng = np.random.default_rng(0)
    >>> scores = rng.beta(0.3, 0.3, 3000)
    >>> y = rng.random(3000) < scores
    >>> selector = IICOSSelector("precomputed", n_select=100).fit(scores[:2000], y[:2000])
    >>> display = StreamDisplay.from_estimator(selector, scores[2000:], y[2000:])
    >>> plt.close(display.figure_)
    """

    def __init__(
        self,
        *,
        selected: Array,
        constraint: Constraint,
        estimated_risk: Array,
        estimated_similarity: Array | None = None,
        max_similarity: float | None = None,
        n_select: int | None = None,
        report: SelectionReport | None = None,
    ) -> None:
        self.selected = selected
        self.constraint = constraint
        self.estimated_risk = estimated_risk
        self.estimated_similarity = estimated_similarity
        self.max_similarity = max_similarity
        self.n_select = n_select
        self.report = report

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, y: Any = None, *, ax: Any = None, **params: Any
    ) -> "StreamDisplay":
        """Run one fresh stream over the rows, and draw it.

        Parameters
        ----------
        estimator : IICOSSelector
            A fitted selector, which does not change.
        X : array-like of shape (n_rows, ...)
            The stream.
        y : array-like of shape (n_rows,), default=None
            Its labels, for the realised values.
        ax : matplotlib Axes or sequence of them, default=None
            One for each panel, or one alone for the risk; None makes a figure.
        **params : array-like of shape (n_rows,)
            Costs that the risk names and that are not columns of X.

        Returns
        -------
        display : StreamDisplay
            The drawn display.
        """
        return cls(**trace_stream(*unwrap(estimator, X), y, params)).plot(ax)

    def plot(self, ax: Any = None) -> "StreamDisplay":
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib Axes or sequence of them, default=None
            One for each panel, or one alone for the risk; None makes a figure.

        Returns
        -------
        self : StreamDisplay
            This display.
        """
        panels = [self._draw_risk, self._draw_similarity, self._draw_count]
        if self.max_similarity is None:
            del panels[1]
        if ax is None:
            options = {"figsize": (7, 1 + 1.7 * len(panels)), "layout": "constrained"}
            ax = _canvas.pyplot().subplots(len(panels), sharex=True, **options)[1]
        self.axes_ = np.ravel(ax)
        if len(self.axes_) not in (1, len(panels)):
            raise ValueError(f"ax must be one Axes or {len(panels)}, got {len(self.axes_)}.")
        self.ax_, self.figure_ = self.axes_[0], self.axes_[0].figure
        rows = np.flatnonzero(self.selected)
        end = rows[-1] + 1 if len(rows) == self.n_select else len(self.selected)
        for axes, draw in zip(self.axes_, panels, strict=False):
            _canvas.legend_beside(axes, draw(axes, rows, end))
            axes.set_xlim(0, 1.02 * end)
        self.axes_[-1].set_xlabel("Rows seen")
        if not len(rows):
            self.ax_.set_title("Nothing was selected")
        return self

    def _draw_risk(self, ax: Any, rows: Array, end: int) -> list[tuple[Any, str]]:
        def metric(cost: Array) -> Array:
            return 1 - cost if self.constraint.higher_is_better else cost

        entries = [(_steps(ax, rows, metric(self.estimated_risk), end, _canvas.BLUE), "Estimated")]
        if self.report is not None:
            realised = metric(self.report.realized_cost[rows])
            entries.append((_steps(ax, rows, realised, end, _canvas.ORANGE), "Realised"))
        ax.set_ylabel(_canvas.literal(_canvas.sentence_case(self.constraint.metric)))
        return [*entries, _canvas.draw_target(ax, self.constraint)]

    def _draw_similarity(self, ax: Any, rows: Array, end: int) -> list[tuple[Any, str]]:
        entries = []
        if self.estimated_similarity is not None:
            line = _steps(ax, rows, self.estimated_similarity, end, _canvas.BLUE)
            entries.append((line, "Estimated"))
        if self.report is not None:
            line = _steps(ax, rows, self.report.similarity[rows], end, _canvas.ORANGE)
            entries.append((line, "Realised"))
        ax.set_ylabel("Similarity")
        bound = ax.axhline(self.max_similarity, color="black", ls="--", lw=1)
        return [*entries, (bound, f"Target: at most {self.max_similarity:.3g}")]

    def _draw_count(self, ax: Any, rows: Array, end: int) -> list[tuple[Any, str]]:
        line = _steps(ax, np.append(-1, rows), np.arange(len(rows) + 1), end, _canvas.GREY)
        entries = [(line, f"{len(rows):,} of {end:,} rows")]
        if self.n_select is not None:
            quota = ax.axhline(self.n_select, color="black", ls="--", lw=1)
            entries.append((quota, f"Quota: {self.n_select:,}"))
        ax.set_ylabel("Selected")
        return entries


def _steps(ax: Any, rows: Array, values: Array, end: int, colour: str) -> Any:
    """Draw a value that changes at each of these rows, and holds until the end."""
    seen = np.append(rows + 1, end) if len(rows) else rows
    return ax.step(seen, np.append(values, values[-1:]), where="post", color=colour)[0]
