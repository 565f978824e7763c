"""Advice to change a setting always comes with the need for fresh rows."""

import re

import numpy as np
import pytest

from ltt_sklearn import IICOSSelector
from ltt_sklearn.exceptions import NotCertifiedWarning, SelectionStallWarning

SCORES, Y = np.random.default_rng(0).integers(2, size=(2, 1000))


def test_a_stall_asks_for_fresh_rows_at_fit_and_in_the_stream():
    with pytest.warns(SelectionStallWarning, match="Raise .* fresh calibration rows"):
        selector = IICOSSelector("precomputed").fit(SCORES, Y)
    with pytest.warns(SelectionStallWarning, match="Raise .* fresh calibration rows"):
        selector.select(SCORES)


def test_a_failed_certificate_rules_out_adding_rows_and_another_seed():
    with pytest.warns(NotCertifiedWarning, match="needs fresh rows"):
        selector = IICOSSelector("precomputed", delta=0.1).fit(SCORES, Y)
    assert re.search("needs fresh rows.* seed, or with more rows", selector.summary())
