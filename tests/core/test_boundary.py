from fractions import Fraction
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom, hypergeom

from ltt_sklearn._core._boundary import Boundary, fewest_rows


def error_chance(alpha, population, n_read, n_errors):
    """The null's chance that the next row is an error."""
    if population is None:
        return np.full(np.shape(n_errors), alpha)
    total = int(Fraction(f"{alpha:.9f}") * population) + 1
    return np.clip((total - n_errors) / (population - n_read), 0, 1)


def most_errors(test):
    """The most errors that pass at each row."""
    return np.searchsorted(test.steps()[0], np.arange(1, test.horizon + 1), side="right") - 1


@given(
    alpha=st.sampled_from([0.05, 1 - 0.9, 0.25, 1 - 0.7, 0.5, 0.8]),
    delta=st.sampled_from([0.013, 0.11, 0.37, 0.83]),
    horizon=st.integers(1, 10),
    extra=st.none() | st.integers(0, 20),
)
def test_boundary_is_the_largest_affordable_over_all_sequences(alpha, delta, horizon, extra):
    test = Boundary(alpha, delta, horizon, None if extra is None else horizon + extra)
    sequences = np.array(list(product([0, 1], repeat=horizon)))
    so_far = sequences.cumsum(axis=1)
    chance = error_chance(alpha, test.population, np.arange(horizon), so_far - sequences)
    weights = np.where(sequences, chance, 1 - chance).prod(axis=1)
    passed = np.zeros(len(sequences), dtype=bool)
    for row, most in enumerate(most_errors(test)):
        allowed = delta * ((row + 1) / horizon) ** 0.7
        passed |= so_far[:, row] <= most
        assert weights[passed].sum() <= allowed + 1e-12
        assert weights[passed | (so_far[:, row] <= most + 1)].sum() > allowed

    crossings = [test.crossing(each) for each in sequences]
    assert [each is not None for each in crossings] == passed.tolist()
    p_values = np.array([each.p_value if each else 1 for each in crossings])
    for level in np.unique(p_values):
        assert weights[p_values <= level].sum() == pytest.approx(level)


@pytest.mark.parametrize("population", [None, 3000, 10**6])
@pytest.mark.parametrize(("alpha", "delta"), [(0.01, 0.1), (0.3, 1e-6)])
def test_long_boundary_spends_what_a_row_by_row_recursion_finds(alpha, delta, population):
    test = Boundary(alpha, delta, 3000, population)
    counts = np.arange(int(alpha * 3000) + 2)
    alive, spent = (counts == 0).astype(float), 0
    for row, most in enumerate(most_errors(test)):
        moved = alive * error_chance(alpha, population, row, counts)
        alive -= moved
        alive[1:] += moved[:-1]
        spent += alive[: most + 1].sum()
        alive[: most + 1] = 0
    assert 0.8 * delta < spent <= delta
    assert test.steps()[1][-1] == pytest.approx(spent, rel=1e-6)


def test_late_crossing_is_found():
    test = Boundary(0.3, 0.1, 1000)
    errors = np.arange(1000) < 200
    assert test.crossing(errors).n_rows == test.steps()[0][200]


@pytest.mark.parametrize(("alpha", "size", "allowed"), [(1 - 0.9, 10, 1), (1 - 0.7, 50, 15)])
def test_reading_a_whole_set_decides_exactly(alpha, size, allowed):
    test = Boundary(alpha, 0.1, size, size)
    assert test.crossing(np.arange(size) < allowed)
    assert not test.crossing(np.arange(size) < allowed + 1)


@pytest.mark.parametrize("population", [None, 1, 10, 137, 10**5])
@pytest.mark.parametrize(("alpha", "delta"), [(0.1, 0.1), (0.01, 0.05), (0.3, 0.2), (0.5, 0.125)])
def test_smallest_budget(alpha, delta, population):
    budget = fewest_rows(alpha, delta, population)
    rows = np.array([budget - 1, budget])
    if population is None:
        chances = binom.pmf(0, rows, alpha)
    else:
        chances = hypergeom.pmf(0, population, int(alpha * population) + 1, rows)
    assert chances[0] > delta >= chances[1] - 1e-12
    assert Boundary(alpha, delta, budget, population).crossing(np.zeros(budget))
    assert not Boundary(alpha, delta, budget - 1, population).crossing(np.zeros(budget - 1))
