"""Appending rows to a container of any kind."""

import sys
from typing import Any

import numpy as np
from scipy import sparse

from ltt_sklearn._utils._containers import is_dict


def join_rows(first: Any, second: Any) -> Any:
    """Return the rows of both, in the first one's kind of container."""
    if sparse.issparse(first):
        return sparse.vstack([first, second], format="csr")
    if is_dict(first):
        return {key: join_rows(values, second[key]) for key, values in first.items()}
    if isinstance(first, (list, tuple)):
        return [*first, *second]
    library = type(first).__module__.partition(".")[0]
    if library in ("pandas", "polars"):
        return sys.modules[library].concat([first, type(first)(second)])
    if library == "pyarrow":
        return sys.modules[library].concat_tables([first, second])
    arrays = np.asarray(first), np.asarray(second)
    kinds = {array.dtype.kind for array in arrays}
    # NumPy would turn 1 into "1" beside text.
    return np.concatenate(arrays, dtype=None if len(kinds) == 1 or kinds <= set("biuf") else object)
