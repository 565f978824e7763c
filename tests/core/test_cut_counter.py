"""Counts and sums over cuts, against comparing every cut with every point."""

from unittest.mock import patch

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from ltt_sklearn._core import _losses
from ltt_sklearn._core._losses import CutCounter, count_at_least, edges_reached

RNGS = st.integers(0, 10**6).map(np.random.default_rng)
AWKWARD = [-np.inf, -1e300, -1.0, -1e-300, -0.0, 0.0, 5e-324, 0.5, 1.0, 1e300, np.inf]


def numbers(rng, shape):
    """Draw numbers that tie, differ in their last bit, or lie outside float32's range."""
    pool = np.append(AWKWARD, rng.normal(size=20) * 10.0 ** rng.integers(-3, 3))
    return rng.choice([*pool, *np.nextafter(pool, np.inf), *np.nextafter(pool, -np.inf)], shape)


@settings(max_examples=30)
@given(RNGS, st.sampled_from([1, 9, 255, 256]), st.sampled_from(["f8", "f4", "f2", "i8"]))
def test_edges_reached_counts_the_edges_at_or_below_each_cut(rng, n_edges, dtype):
    edges = np.sort(numbers(rng, n_edges))
    with np.errstate(all="ignore"):
        cuts = (rng.integers(-3, 3, 9000) if dtype == "i8" else numbers(rng, 9000)).astype(dtype)
    for some in (cuts, cuts[:50]):  # With the table, and without.
        assert_array_equal(edges_reached(edges, some), (some[:, None] >= edges).sum(axis=1))


@given(RNGS, st.integers(0, 200), st.integers(1, 3), st.booleans())
def test_a_counter_equals_comparing_every_cut_with_every_point(rng, n_rows, n_steps, is_sorted):
    cuts, points = numbers(rng, (n_steps, n_rows)), numbers(rng, 4)
    reaches, counter = cuts[..., None] >= points, CutCounter(cuts, points)
    if is_sorted:
        counter.use_sorted(np.sort(cuts, axis=None))
    with patch.object(_losses, "_BLOCK", 8):
        assert_array_equal(count_at_least(cuts.T, points), reaches.sum(axis=(0, 1)))
        for share in (0, 0.2, 0.2, 0.8, 1):
            chosen = rng.random(cuts.shape) < share
            for mask in (chosen, ~chosen, chosen):
                assert_array_equal(counter.count(mask), reaches[mask].sum(axis=0))
    weights = rng.normal(size=cuts.shape)
    assert_allclose(counter.sum(weights)[0], np.tensordot(weights, reaches), atol=1e-12)
