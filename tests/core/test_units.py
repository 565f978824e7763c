"""Evidence by unit, against loops over the units."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from ltt_sklearn._core._grid import parse_grid
from ltt_sklearn._core._losses import Flips, SweptLosses, TableLosses
from ltt_sklearn._core._units import RowWeights, UnitLosses

ALPHA, N_UNITS = 0.3, 8
GRID = parse_grid([2, -np.inf, 0, 3, 1, np.inf], ["threshold"])


def random_rows(rng, n_rows, is_binary, is_swept):
    """Return rows with three states each, and tied or infinite cuts."""
    counted = rng.random((3, n_rows)) < 0.7
    values = rng.random((3, n_rows))
    values = (values < 0.4) & counted if is_binary else values * counted
    cuts = np.sort(rng.choice([-np.inf, 0, 1, 2, 2.5], (2, n_rows)), axis=0)[::-1]
    swept = SweptLosses(GRID, (Flips("threshold", cuts),), values, counted)
    columns = zip(*map(swept.column, range(len(GRID))), strict=True)
    return swept if is_swept else TableLosses(*map(np.column_stack, columns))


def unit_masses(rows, index, weights, members, cap):
    """Return the error mass and the counted mass of each unit that has a row that counts."""
    losses, counted = rows.column(index)
    masses = []
    for unit in members:
        if own := [i for i in unit if counted[i]]:
            errors = sum(weights.error[i] * losses[i] for i in own)
            correct = sum(weights.correct[i] * (1 - losses[i]) for i in own)
            masses.append(np.multiply([errors, errors + correct], min(cap / len(own), 1)))
    return np.reshape(masses, (-1, 2)).T


@settings(max_examples=30)
@given(st.integers(0, 10**6), st.booleans(), st.booleans(), st.sampled_from([None, 1, 3]))
def test_every_reading_equals_a_loop_over_the_units(seed, is_binary, is_swept, cap):
    rng = np.random.default_rng(seed)
    codes = rng.permutation(np.append(np.arange(N_UNITS), rng.integers(N_UNITS, size=20)))
    codes = np.arange(N_UNITS) if cap is None else codes
    rows = random_rows(rng, len(codes), is_binary, is_swept)
    error = rng.uniform(0.1, 2, len(codes))
    weights = RowWeights(error, error if seed % 2 else rng.uniform(0.1, 5, len(codes)), 2, 5)
    whole = UnitLosses(rows, weights, ALPHA, np.arange(N_UNITS), cap and codes, cap or 1)
    some, cap = np.flatnonzero(rng.random(N_UNITS) < rng.random()), cap or 1

    for found, units in [(whole, range(N_UNITS)), (whole.take(some), some)]:
        members, each = [np.flatnonzero(codes == unit) for unit in units], dict(found.each())
        for j in range(len(GRID)):
            errors, mass = unit_masses(rows, j, weights, members, cap)
            losses = ALPHA + (errors - ALPHA * mass) / (cap * 5)
            values, counted = found.column(j)
            assert ((losses >= 0) & (losses <= found.largest)).all()
            assert_array_equal([found.count[j], counted.sum()], len(losses))
            assert_allclose([each[j], values[counted]], [losses, losses], atol=1e-12)
            assert_allclose(
                [found.total()[j], found.total(2)[j], found.mass[j], found.mean()[j]],
                [
                    losses.sum(),
                    losses @ losses,
                    mass.sum() / (cap * 2),
                    errors.sum() / mass.sum() if len(mass) else np.nan,
                ],
                atol=1e-12,
            )


@given(st.integers(0, 10**6), st.booleans(), st.booleans(), st.booleans())
def test_each_yields_the_columns_wanted_and_no_others(seed, is_binary, is_swept, has_units):
    rng = np.random.default_rng(seed)
    found = random_rows(rng, 2 * N_UNITS, is_binary, is_swept)
    if has_units:
        units = np.arange(N_UNITS)
        found = UnitLosses(found, RowWeights(1.0, 1.0, 1, 1), ALPHA, units, np.tile(units, 2))
    wanted = np.flatnonzero(rng.random(len(GRID)) < rng.random())
    each = dict(found.each(wanted))
    assert sorted(each) == wanted.tolist()
    for j, losses in each.items():
        values, counted = found.column(j)
        assert_allclose(losses, values[counted], atol=1e-12)
