"""Procedures that divide δ: among the settings (Bonferroni, Holm, graphs), or among the risks."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from ltt_sklearn._core._constraint import Constraint, common_direction
from ltt_sklearn._core._grid import ranks
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._validation import check_plugin, check_size, declared
from ltt_sklearn.p_values import PValue
from ltt_sklearn.procedures._base import (
    FWERProcedure,
    Problem,
    ProcedureTags,
    Verdict,
    as_p_values,
    check_procedure,
    run_procedure,
    verdict_on,
)

MAX_GRAPH_NODES = 5_000
_ROUNDING = 1e-9


class Bonferroni(FWERProcedure):
    """Certify each λ whose p-value is at most δ over the number of grid points.

    See Also
    --------
    Holm : Certifies at least as much, with the same guarantee.

    Examples
    --------
    >>> from ltt_sklearn.procedures import Bonferroni
    >>> Bonferroni().reject([0.01, 0.04, 0.5], delta=0.1)
    array([ True, False, False])
    """

    def reject(self, p_values: ArrayLike, delta: float) -> Array:
        """Return the λ to certify; see :meth:`FWERProcedure.reject`."""
        p = as_p_values(p_values, delta)
        return p <= delta / p.size

    def __ltt_tags__(self) -> ProcedureTags:
        return ProcedureTags(levels=lambda n_settings, delta: delta / n_settings)


class Holm(FWERProcedure):
    """Bonferroni that shares δ among the λ not yet certified, and so never certifies less.

    See Also
    --------
    Bonferroni : The simpler procedure that it improves.
    FixedSequence : Stronger when the order of the settings is known.

    References
    ----------
    Holm, *A simple sequentially rejective multiple test procedure*, Scandinavian Journal of
    Statistics, 1979.

    Examples
    --------
    >>> from ltt_sklearn.procedures import Holm
    >>> Holm().reject([0.01, 0.04, 0.5], delta=0.1)
    array([ True,  True, False])
    """

    def reject(self, p_values: ArrayLike, delta: float) -> Array:
        """Return the λ to certify; see :meth:`FWERProcedure.reject`."""
        p = as_p_values(p_values, delta)
        ordered = np.sort(p, axis=None)
        failed = ordered > delta / np.arange(p.size, 0, -1)
        return p < (ordered[failed.argmax()] if failed.any() else np.inf)

    def __ltt_tags__(self) -> ProcedureTags:
        return ProcedureTags(levels=lambda n_settings, delta: delta / n_settings)


class SequentialGraphical(FWERProcedure):
    """Sequential graphical testing on any graph (Algorithm 2 of Learn then Test).

    Each λ starts with a share of δ and is certified when its p-value is within its budget, which
    then flows along its edges. A λ with no budget is never certified. The graph is held as a
    dense matrix, for at most 5,000 nodes.

    Parameters
    ----------
    weights : array-like of shape (n_settings,)
        Each λ's share of δ, in the order of the grid, summing to at most 1.
    transitions : array-like or sparse matrix of shape (n_settings, n_settings)
        Entry (i, j) is the share of i's budget that j receives. The diagonal is 0, and each row
        sums to at most 1.

    See Also
    --------
    HammingGraph : A ready-made graph for a product grid.
    Fallback : The graph that is one chain.

    References
    ----------
    Bretz, Maurer, Brannath and Posch, *A graphical approach to sequentially rejective multiple test
    procedures*, Statistics in Medicine, 2009.

    Examples
    --------
    >>> from ltt_sklearn.procedures import SequentialGraphical
    >>> SequentialGraphical([0.5, 0.5], [[0, 1], [1, 0]]).reject([0.09, 0.04], delta=0.1)
    array([ True,  True])
    """

    def __init__(self, weights: ArrayLike, transitions: ArrayLike) -> None:
        self.weights = weights
        self.transitions = transitions

    def reject(self, p_values: ArrayLike, delta: float) -> Array:
        """Return the λ to certify; see :meth:`FWERProcedure.reject`."""
        p = as_p_values(p_values, delta)
        check_size(len(p), MAX_GRAPH_NODES, "nodes", "Use Fallback or HammingGraph on large grids.")
        weights = check_weights(self.weights, len(p))
        graph = self._graph(len(p))
        certified = np.zeros(len(p), bool)
        while (ready := (weights > 0) & (p <= delta * weights)).any():
            node = ready.argmax()
            certified[node] = True
            out, into = graph[node].copy(), graph[:, node].copy()
            weights += weights[node] * out
            weights[node] = graph[node] = graph[:, node] = 0
            senders = np.flatnonzero(into)
            rows = graph[senders] + np.outer(into[senders], out)
            rows[np.arange(len(senders)), senders] = 0
            # A sender in a closed two-cycle with the node has 0 / 0, and nowhere left to send.
            # Dividing by at least the row's sum keeps rounding from creating budget near there.
            scale = np.maximum(1 - into[senders] * out[senders], rows.sum(axis=1))
            graph[senders] = rows / np.where(scale > 0, scale, 1)[:, None]
        return certified

    def _graph(self, n_settings: int) -> Array:
        if np.shape(self.transitions) != (n_settings, n_settings):
            raise ValueError(
                f"transitions must have shape ({n_settings}, {n_settings}), got "
                f"{np.shape(self.transitions)}."
            )
        graph = sparse.coo_array(self.transitions, dtype=np.float64).toarray()
        if not (graph >= 0).all() or graph.diagonal().any() or graph.sum(1).max() > 1 + _ROUNDING:
            raise ValueError(
                "transitions must have no negative entry, a zero diagonal, and rows that sum to "
                "at most 1."
            )
        return graph

    def __ltt_tags__(self) -> ProcedureTags:
        return ProcedureTags(levels=lambda size, delta: delta * check_weights(self.weights, size))


class HammingGraph(FWERProcedure):
    """Graphical testing that spreads over a product grid from its safest corner.

    All of δ starts at the corner (1, 1). A certified node (i, j) sends the share i / (i + j) of
    its budget to (i + 1, j) and the rest to (i, j + 1), and likewise in more dimensions. Each
    parameter runs from its safe end if the risks declare one and agree, and otherwise in the
    order of your ``lambda_grid``. It takes one pass, and no matrix.

    See Also
    --------
    SequentialGraphical : The same test on a graph of your own.

    References
    ----------
    Angelopoulos, Bates, Candès, Jordan and Lei, *Learn then Test*, arXiv:2110.01052.

    Examples
    --------
    >>> from ltt_sklearn.procedures import HammingGraph
    >>> HammingGraph().reject([[0.1, 0.05], [0.06, 0.01]], delta=0.1)
    array([[ True,  True],
           [False,  True]])
    """

    def __ltt_tags__(self) -> ProcedureTags:
        return ProcedureTags(grid_size=400)

    def reject(self, p_values: ArrayLike, delta: float) -> Array:
        """Return the λ to certify, given p-values in the grid's shape with the safest first."""
        p = as_p_values(p_values, delta)
        certified = np.zeros(p.size, bool)
        cells = np.array([0])
        budgets = np.array([float(delta)])
        strides = np.cumprod((*p.shape[1:], 1)[::-1])[::-1, None]
        while len(cells):  # One anti-diagonal at a time, holding only the nodes with a budget.
            passed = (budgets > 0) & (p.take(cells) <= budgets)
            cells, budgets = cells[passed], budgets[passed]
            certified[cells] = True
            position = np.array(np.unravel_index(cells, p.shape)) + 1
            inside = position < np.array(p.shape)[:, None]
            shares = budgets * position / position.sum(axis=0)
            cells, receiver = np.unique((cells + strides)[inside], return_inverse=True)
            budgets = np.bincount(receiver, shares[inside])
        return certified.reshape(p.shape)

    def certify(self, problem: Problem, delta: float) -> Verdict:
        """Return the λ to certify; see :meth:`FWERProcedure.certify`."""
        grid = problem.grid
        if grid.shape is None:
            raise ValueError("HammingGraph needs a lambda_grid that is one dict of lists.")
        safer = common_direction(problem.constraints)
        indices = np.unravel_index(grid.cells, grid.shape)
        position = [
            ranks(-safer[name] * grid.values[name]) if name in safer else ranks(given)
            for name, given in zip(grid.values, indices, strict=True)
        ]
        table = problem.p_value_table(delta)
        p = np.ones([axis.max() + 1 for axis in position])
        p[tuple(position)] = table.max(axis=0)
        levels = np.where(np.sum(position, axis=0) == 0, delta, 0.0)
        return verdict_on(problem, table, self.reject(p, delta)[tuple(position)], levels)


def check_weights(weights: ArrayLike, n_settings: int) -> Array:
    """Check that there is one share of δ per grid point, with a sum of at most 1."""
    array = np.array(weights, dtype=np.float64)
    if array.shape != (n_settings,):
        raise ValueError(
            f"weights must have one entry for each of the {n_settings} distinct grid points, got "
            f"shape {array.shape}."
        )
    if not (array >= 0).all() or not 0 < array.sum() <= 1 + _ROUNDING:
        raise ValueError(
            "weights are shares of delta: none negative, and their sum in (0, 1]; got a sum of "
            f"{array.sum():g}."
        )
    return array


class PerRisk(FWERProcedure):
    """Test each risk under its own procedure at an equal share of δ; certify what all certify.

    Parameters
    ----------
    procedures : sequence of FWERProcedure
        One for each risk, in the order of the risks.

    See Also
    --------
    FixedSequence : Suits a risk such as recall.
    UniformBand : Suits a risk such as precision.

    Examples
    --------
    >>> from ltt_sklearn.procedures import FixedSequence, PerRisk, UniformBand
    >>> for_precision_and_recall = PerRisk([UniformBand(), FixedSequence(order="safest")])
    """

    def __init__(self, procedures: Sequence[FWERProcedure]) -> None:
        self.procedures = procedures

    def __ltt_tags__(self) -> ProcedureTags:
        for procedure in self.procedures:
            check_plugin(procedure, "Each procedure of PerRisk", FWERProcedure)
        return ProcedureTags(
            min((declared(part).grid_size for part in self.procedures), default=1),
            observed_grid=self._allows_observed_grid,
            shares_delta=True,
            check=self._check_supports,
        )

    def _parts(self, constraints: list[Constraint]) -> list[tuple[FWERProcedure, list[int]]]:
        """Pair each procedure with the indices of its risk's constraints."""
        n_risks = constraints[-1].risk_index + 1
        if len(self.procedures) != n_risks:
            raise ValueError(
                f"PerRisk needs one procedure for each of the {n_risks} risks, got "
                f"{len(self.procedures)}."
            )
        risk_indices = np.array([constraint.risk_index for constraint in constraints])
        members = [np.flatnonzero(risk_indices == k).tolist() for k in range(n_risks)]
        return list(zip(self.procedures, members, strict=True))

    def certify(self, problem: Problem, delta: float) -> Verdict:
        """Return the λ to certify; see :meth:`FWERProcedure.certify`."""
        parts = self._parts(problem.constraints)
        verdicts = [
            run_procedure(each, problem.only(keep), delta / len(parts)) for each, keep in parts
        ]
        return Verdict(
            np.all([verdict.certified for verdict in verdicts], axis=0),
            np.concatenate([verdict.p_values for verdict in verdicts]),
            np.concatenate([verdict.levels for verdict in verdicts]),
            [summary for verdict in verdicts for summary in verdict.summaries],
            min(verdict.n_rows for verdict in verdicts),
            any(verdict.is_band for verdict in verdicts),
        )

    def _check_supports(self, constraints: list[Constraint], tests: list[PValue]) -> None:
        for procedure, keep in self._parts(constraints):
            check_procedure(procedure, [constraints[k] for k in keep], [tests[k] for k in keep])

    def _allows_observed_grid(self, constraints: list[Constraint], tests: list[PValue]) -> bool:
        return all(
            declared(procedure).observed_grid(
                [constraints[k] for k in keep], [tests[k] for k in keep]
            )
            for procedure, keep in self._parts(constraints)
        )
