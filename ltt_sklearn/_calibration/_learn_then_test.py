"""Learn then Test on a table of losses."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ltt_sklearn._certification._certify import certify
from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._core._grid import product_grid
from ltt_sklearn._core._losses import TableLosses
from ltt_sklearn._utils._containers import as_array
from ltt_sklearn._utils._random import make_seed
from ltt_sklearn._utils._saving import Saved
from ltt_sklearn._utils._typing import Array
from ltt_sklearn._utils._validation import check_plugin, check_share
from ltt_sklearn.p_values import HoeffdingBentkus, PValue
from ltt_sklearn.procedures import FWERProcedure, Holm, Problem


@dataclass(frozen=True, eq=False)
class LTTResult(Saved):
    """What :func:`learn_then_test` found.

    Attributes
    ----------
    p_values : ndarray of shape (n_settings,)
        For each λ, the largest p-value over the risks.
    certified : ndarray of bool of shape (n_settings,)
        The λ that are certified.
    """

    p_values: Array
    certified: Array


def learn_then_test(
    losses: ArrayLike,
    *,
    alpha: ArrayLike,
    delta: float = 0.1,
    p_value: PValue | None = None,
    procedure: FWERProcedure | None = None,
    mask: ArrayLike | None = None,
    objective: ArrayLike | None = None,
    random_state: Any = 0,
) -> LTTResult:
    """Certify the settings λ whose mean loss is at most α, from a table of losses.

    With probability at least 1 - ``delta`` every certified λ meets every target, if the rows are
    independent, are drawn like the future rows, and did not shape the settings or their order.

    Parameters
    ----------
    losses : array-like of shape (n_rows, n_settings) or (n_rows, n_settings, n_risks)
        Each row's loss in [0, 1] at each λ, in the order to test them.
    alpha : float or array-like of shape (n_risks,)
        The target of each risk.
    delta : float, default=0.1
        The most that the chance of a false certificate may be.
    p_value : PValue, default=None
        None means ``HoeffdingBentkus``. Passing ``Binomial`` declares that the losses can only
        be 0 or 1.
    procedure : FWERProcedure, default=None
        None means ``Holm``.
    mask : array-like of bool, default=None
        The entries that count, for conditional risks: the shape of ``losses``, or its first one
        or two dimensions. The others may hold anything.
    objective : array-like of shape (n_settings,), default=None
        How useful each λ is, known without these rows; ``ParetoTesting`` reads it. By default
        the later λ are the more useful.
    random_state : int, RandomState or None, default=0
        Seeds the procedures that split the rows, and the p-values that shuffle them.

    Returns
    -------
    result : LTTResult
        With ``p_values`` and ``certified``.

    Examples
    --------
    >>> import numpy as np
    >>> from ltt_sklearn import learn_then_test
    >>> losses = np.random.default_rng(0).random((500, 3)) < [0.02, 0.05, 0.2]
    >>> learn_then_test(losses, alpha=0.1).certified
    array([ True,  True, False])
    """
    table, counted = _read_table(losses, mask)
    n_rows, n_settings, n_risks = table.shape
    if np.shape(alpha) not in ((), (n_risks,)):
        raise ValueError(f"alpha must be one number, or one for each of the {n_risks} risks.")
    useful = np.arange(n_settings) if objective is None else np.asarray(objective)
    if useful.shape != (n_settings,):
        raise ValueError(f"objective must have one value for each of the {n_settings} settings.")
    test = check_plugin(HoeffdingBentkus() if p_value is None else p_value, "p_value", PValue)
    procedure = check_plugin(Holm() if procedure is None else procedure, "procedure", FWERProcedure)
    binary = test.requires_binary and bool(np.isin(table, (0, 1)).all())
    problem = Problem(
        product_grid({"index": np.arange(n_settings)}),
        [
            Constraint(f"risk_{k}", check_share(target, "alpha"), binary=binary, risk_index=k)
            for k, target in enumerate(np.broadcast_to(alpha, n_risks))
        ],
        [test] * n_risks,
        [TableLosses(table[:, :, k], counted[:, :, k]) for k in range(n_risks)],
        lambda rows: useful.astype(np.float64),
        n_rows,
        make_seed(random_state, table.mean(axis=(1, 2))),
    )
    verdict = certify(problem, procedure, check_share(delta, "delta")).verdict
    return LTTResult(verdict.p_values.max(axis=0), verdict.certified)


def _read_table(losses: ArrayLike, mask: ArrayLike | None) -> tuple[Array, Array]:
    """Return the losses and the entries that count, both with three dimensions."""
    table = as_array(losses).astype(np.float64, copy=False)
    if table.ndim not in (2, 3) or not table.size:
        raise ValueError(
            "losses must be a non-empty table of rows by settings (by risks), got shape "
            f"{table.shape}."
        )
    counted = np.ones(len(table), bool) if mask is None else np.asarray(mask)
    if counted.shape != table.shape[: max(counted.ndim, 1)] or not np.isin(counted, (0, 1)).all():
        raise ValueError(
            f"mask must be boolean, with the shape of losses {table.shape} or its first "
            f"dimensions; got dtype {counted.dtype} and shape {counted.shape}."
        )
    table = np.atleast_3d(table)
    counted = counted.astype(bool).reshape(counted.shape + (1,) * (3 - counted.ndim))
    counted = np.broadcast_to(counted, table.shape)
    table = np.where(counted, table, 0.0)
    n_bad = np.count_nonzero(~((table >= 0) & (table <= 1)))
    if n_bad:
        raise ValueError(
            f"losses must lie in [0, 1], but {n_bad} are outside it or NaN. Rescale them and "
            "alpha by the loss's true bounds; they are never clipped."
        )
    return table, counted
