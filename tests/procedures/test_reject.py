"""Procedures on p-values alone, against reference cases and their definitions as graphs."""

import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import sparse

from ltt_sklearn.procedures import (
    Bonferroni,
    Fallback,
    FixedSequence,
    HammingGraph,
    Holm,
    SequentialGraphical,
)
from tests.helpers import reference_cases

LEVELS = st.sampled_from([0, 0.0007, 0.0031, 0.0113, 0.0217, 0.0431, 0.0713, 0.3, 1])
P_VALUES = arrays(float, st.integers(1, 9), elements=LEVELS)


def graph(weights, transitions, p):
    return SequentialGraphical(weights, transitions).reject(p, 0.1)


@pytest.mark.parametrize("case", reference_cases("graphical_testing.json"), ids=lambda c: c["id"])
def test_graphical_reference(case):
    procedure = SequentialGraphical(case["weights"], case["transitions"])
    assert np.flatnonzero(procedure.reject(case["p"], case["delta"])).tolist() == case["rejected"]
    for node, adjusted in enumerate(case["adjusted_p"]):  # The δ at which each node just passes.
        if 0 < adjusted < 0.99:
            assert procedure.reject(case["p"], adjusted * (1 + 1e-7))[node]
            assert not procedure.reject(case["p"], adjusted * (1 - 1e-7))[node]


@given(P_VALUES)
def test_simple_procedures_are_graphs(p):
    n = len(p)
    equal, chain = np.full(n, 1 / n), np.eye(n, k=1)
    complete = (1 - np.eye(n)) / max(n - 1, 1)
    assert np.array_equal(Bonferroni().reject(p, 0.1), graph(equal, np.zeros((n, n)), p))
    assert np.array_equal(Holm().reject(p, 0.1), graph(equal, complete, p))
    assert np.array_equal(FixedSequence().reject(p, 0.1), graph(np.eye(n)[0], chain, p))
    assert np.array_equal(Fallback().reject(p, 0.1), graph(equal, sparse.csr_matrix(chain), p))
    uneven = np.arange(n) % 2 / n + np.eye(n)[-1] / 2
    assert np.array_equal(Fallback(uneven).reject(p, 0.1), graph(uneven, chain, p))


@given(P_VALUES, st.data())
def test_many_starts_follow_algorithm_1(p, data):
    starts = data.draw(st.lists(st.integers(0, len(p) - 1), min_size=1, unique=True))
    expected = np.zeros(len(p), bool)
    for j in starts:
        while j < len(p) and p[j] <= 0.1 / len(starts):
            expected[j] = True
            j += 1
    assert np.array_equal(FixedSequence(starts=starts).reject(p, 0.1), expected)


def test_even_starts():
    p = np.array([1, 0, 1, 0.03, 0.03, 1, 0.04, 0, 0])
    assert np.flatnonzero(FixedSequence(3).reject(p, 0.1)).tolist() == [3, 4]
    assert FixedSequence(50).reject([0.05, 0.06], 0.1).tolist() == [True, False]


@given(arrays(float, array_shapes(max_dims=3, max_side=4), elements=LEVELS, fill=st.just(0.0031)))
def test_hamming_graph_equals_its_dense_graph(p):
    transitions = np.zeros((p.size, p.size))
    for node, cell in enumerate(np.ndindex(p.shape)):
        for axis, step in enumerate(np.eye(p.ndim, dtype=int)):
            if cell[axis] + 1 < p.shape[axis]:
                target = np.ravel_multi_index(cell + step, p.shape)
                transitions[node, target] = (cell[axis] + 1) / (sum(cell) + p.ndim)
    expected = graph(np.eye(p.size)[0], transitions, p.ravel())
    assert np.array_equal(HammingGraph().reject(p, 0.1).ravel(), expected)


def test_hamming_graph_takes_a_large_grid():
    start = time.process_time()
    assert HammingGraph().reject(np.zeros((100, 1000)), 0.1).all()
    assert time.process_time() - start < 5


def test_a_node_without_budget_is_never_certified():
    assert graph([1, 0], np.zeros((2, 2)), [1, 0]).tolist() == [False, False]
    assert Fallback([1, 0]).reject([1, 0], 0.1).tolist() == [False, False]


RING = np.roll(np.eye(12), 1, axis=1)


@pytest.mark.parametrize(
    "procedure",
    [
        Bonferroni(),
        Holm(),
        FixedSequence(),
        FixedSequence(4),
        Fallback(),
        HammingGraph(),
        SequentialGraphical(np.full(12, 1 / 12), RING),
    ],
    ids=lambda procedure: repr(procedure)[:25],
)
@pytest.mark.parametrize("n_false_nulls", [0, 5])
def test_error_rate_on_independent_exact_nulls(procedure, n_false_nulls):
    p = np.random.default_rng(0).random((1500, 3, 4))
    is_null = np.ones((3, 4), bool)
    is_null.flat[[0, 1, 4, 5, 8][:n_false_nulls]] = False
    p *= is_null
    shape = (3, 4) if isinstance(procedure, HammingGraph) else 12
    false = [procedure.reject(run.reshape(shape), 0.1).reshape(3, 4)[is_null].any() for run in p]
    assert np.mean(false) <= 0.1 + 3 * np.sqrt(0.09 / 1500)
    assert np.mean((p[:, is_null] <= 0.1).any(axis=1)) > 0.4


@pytest.mark.parametrize(
    ("procedure", "message"),
    [
        (FixedSequence(0), "n_starts"),
        (FixedSequence(starts=[2]), "indices"),
        (FixedSequence(starts=[-1]), "indices"),
        (FixedSequence(starts=[]), "indices"),
        (FixedSequence(2, [0]), "not both"),
        (Fallback([0.7, 0.7]), "shares of delta"),
        (Fallback([np.nan, 0.5]), "shares of delta"),
        (Fallback([1]), "each of the 2"),
        (SequentialGraphical([0.5, 0.5], [[0, 1.5], [0, 0]]), "at most 1"),
        (SequentialGraphical([0.5, 0.5], [[0.5, 0], [0, 0]]), "diagonal"),
        (SequentialGraphical([0.5, 0.5], [[0, np.nan], [0, 0]]), "negative"),
        (SequentialGraphical([0.5, 0.5], [[0]]), "shape"),
    ],
)
def test_bad_settings_are_refused(procedure, message):
    with pytest.raises(ValueError, match=message):
        procedure.reject([0.01, 0.01], 0.1)


def test_a_huge_dense_graph_is_refused():
    with pytest.raises(ValueError, match="limit is 5,000"):
        SequentialGraphical(np.zeros(10**5), sparse.eye(10**5)).reject(np.zeros(10**5), 0.1)
