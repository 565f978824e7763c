"""One stream, followed selection by selection."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ltt_sklearn.selection._conformal import ConformalSelector
from ltt_sklearn.selection._reader import read
from ltt_sklearn.selection._selector import IICOSSelector


def trace_stream(selector: Any, X: Any, y: Any, params: dict[str, Any]) -> dict[str, Any]:
    """Run one fresh stream over the rows, and return the arguments of ``StreamDisplay``."""
    if isinstance(selector, ConformalSelector):
        raise TypeError("StreamDisplay needs an IICOSSelector: ConformalSelector runs no stream.")
    if not isinstance(selector, IICOSSelector):
        raise TypeError("StreamDisplay needs an IICOSSelector. For this, use RiskCurveDisplay.")
    check_is_fitted(selector)
    rows = read(selector._reader, X, params).arrivals
    selected = selector.start_stream()._advance(rows)
    # The state changes only at a selection, so feeding those alone retraces it.
    stream, estimates = selector.start_stream(), []
    for row in np.flatnonzero(selected):
        stream._advance(rows[row : row + 1])
        estimates.append((stream.estimated_risk, stream.estimated_similarity))
    risk, similarity = np.reshape(estimates, (-1, 2)).T
    return {
        "selected": selected,
        "constraint": selector.constraints_[0],
        "estimated_risk": risk,
        "estimated_similarity": similarity,
        "max_similarity": selector.max_similarity_,
        "n_select": selector._n_select,
        "report": None if y is None else selector.evaluate(X, y, selected, **params),
    }
