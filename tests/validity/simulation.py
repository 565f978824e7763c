"""Repeat a fit quietly, and judge the share of false certificates."""

import warnings
from contextlib import contextmanager

import numpy as np

from ltt_sklearn.exceptions import NotCertifiedWarning, SortedRowsWarning, WorseThanChanceWarning
from tests.validity.controls import no_diagnosis

DELTA = 0.1


@contextmanager
def quietly():
    """Hide the warnings that least favourable problems cause by design."""
    with warnings.catch_warnings(), no_diagnosis():
        for category in NotCertifiedWarning, SortedRowsWarning, WorseThanChanceWarning:
            warnings.simplefilter("ignore", category)
        yield


def share_of(is_false, runs, **options):
    with quietly():
        return np.mean([is_false(np.random.default_rng(run), **options) for run in range(runs)])


def allowance(runs):
    """Return δ plus three Monte Carlo standard errors."""
    return DELTA + 3 * np.sqrt(DELTA * (1 - DELTA) / runs)
