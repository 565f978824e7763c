"""Procedures that treat all λ alike."""

import numpy as np
from numpy.typing import ArrayLike

from ltt_sklearn._utils._typing import Array
from ltt_sklearn.procedures._base import FWERProcedure, ProcedureTags, as_p_values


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
