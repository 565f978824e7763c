"""Learn then Test on a table of losses."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ltt_sklearn._calibration._loss_table import read_objective, read_table
from ltt_sklearn._calibration._table_summary import summarize
from ltt_sklearn._certification._certify import certify
from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._core._grid import product_grid
from ltt_sklearn._core._losses import TableLosses
from ltt_sklearn._saving import Saved
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._random import make_seed
from ltt_sklearn._utils._validation import check_number, check_plugin, check_share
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
    names : list
        The names of the columns of the losses, or else their positions.
    certified_names : list
        The names of the certified λ. The guarantee covers them all, so any may be used.
    best : object
        The name of the certified λ with the highest ``objective`` or, if none was given, the
        lowest mean loss for the first risk. None if nothing is certified. In a result saved by
        release 0.1, it is the one with the smallest p-value.
    estimates : ndarray of shape (n_settings, n_risks) or None
        The mean losses on the tested rows. None in a result saved by release 0.1.

    See Also
    --------
    learn_then_test : Returns one.

    Examples
    --------
    >>> from ltt_sklearn import learn_then_test
    >>> losses = {"short": [0, 0, 0, 1] * 50, "long": [0] * 195 + [1] * 5}
    >>> result = learn_then_test(losses, alpha=0.1)
    >>> result.names, result.certified_names
    (['short', 'long'], ['long'])
    """

    p_values: Array
    certified: Array
    names: list[Any] = field(default_factory=list)
    best: Any = None
    estimates: Array | None = None
    _summary: str = field(default="", repr=False)

    @property
    def certified_names(self) -> list[Any]:
        """The names of the certified λ."""
        return [self.names[index] for index in np.flatnonzero(self.certified)]

    def summary(self) -> str:
        """Say what is guaranteed, for which settings and on what evidence, or that nothing is.

        Returns
        -------
        summary : str
            Plain text, to print or to log.
        """
        return self._summary or f"Certified settings: {self.certified_names}."

    def _from_format_1(self) -> None:
        passed = np.flatnonzero(self.certified)
        best = int(passed[self.p_values[passed].argmin()]) if len(passed) else None
        vars(self).update(names=list(range(len(self.certified))), best=best)


def learn_then_test(
    losses: ArrayLike,
    *,
    alpha: ArrayLike,
    delta: float = 0.1,
    bounds: ArrayLike = (0, 1),
    p_value: PValue | None = None,
    procedure: FWERProcedure | None = None,
    mask: ArrayLike | None = None,
    objective: Any = None,
    random_state: Any = None,
) -> LTTResult:
    """Certify the settings λ whose mean loss is at most α, from a table of losses.

    With probability at least 1 - ``delta`` every certified λ meets every target, if the rows are
    independent, are drawn like the future rows, and did not shape the settings or their order.

    Parameters
    ----------
    losses : array-like of shape (n_rows, n_settings) or (n_rows, n_settings, n_risks)
        Each row's loss at each λ, in the order to test them. A DataFrame or a dict names the
        settings by its columns. For several risks, pass a list with a DataFrame for each.
    alpha : float or array-like of shape (n_risks,)
        The most that each risk's mean loss may be, in the loss's own units.
    delta : float, default=0.1
        The most that the chance of a false certificate may be.
    bounds : array-like of shape (2,) or (n_risks, 2), default=(0, 1)
        The least and the most that a loss can be on any row, future ones included. Do not take
        them from the table. A loss outside them is an error.
    p_value : PValue, default=None
        None means ``HoeffdingBentkus``. Passing ``Binomial`` declares that each loss can only be
        one of its two bounds.
    procedure : FWERProcedure, default=None
        None means ``Holm``.
    mask : array-like of bool, default=None
        The entries that count, for conditional risks: the shape of ``losses``, or its first one
        or two dimensions. The others may hold anything.
    objective : array-like of shape (n_settings,) or dict, default=None
        How useful each λ is, higher being better, known without these rows. A dict or a Series
        goes by name. It picks ``best``, and ``ParetoTesting`` reads it; by default that takes the
        later λ for the more useful.
    random_state : int, RandomState or None, default=None
        Seeds the procedures that split the rows, and the p-values that shuffle them.

    Returns
    -------
    result : LTTResult
        The certified settings, the best of them, and a summary.

    See Also
    --------
    LTTCalibrator : Works out the losses from a model, a rule and a risk.
    LTTResult : What this returns.

    Examples
    --------
    >>> import numpy as np
    >>> from ltt_sklearn import learn_then_test
    >>> losses = np.random.default_rng(0).random((500, 3)) < [0.02, 0.05, 0.2]
    >>> learn_then_test(losses, alpha=0.1).certified
    array([ True,  True, False])
    >>> mistakes = {"terse": [0, 1, 3, 2] * 100, "step by step": [0, 1, 0, 1] * 100}
    >>> learn_then_test(mistakes, alpha=1, bounds=(0, 4)).best
    'step by step'
    """
    table, is_counted, names = read_table(losses, mask)
    n_rows, n_settings, n_risks = table.shape
    test = check_plugin(HoeffdingBentkus() if p_value is None else p_value, "p_value", PValue)
    procedure = check_plugin(Holm() if procedure is None else procedure, "procedure", FWERProcedure)
    limits = _read_bounds(bounds, n_risks)
    table = _rescaled(table, is_counted, limits)
    binary = test.requires_binary and bool(np.isin(table, (0, 1)).all())
    useful = np.arange(float(n_settings))
    if objective is not None:
        useful = read_objective(objective, names, n_settings)
    problem = Problem(
        product_grid({"index": np.arange(n_settings)}),
        _constraints(alpha, limits, binary),
        [test] * n_risks,
        [TableLosses(table[:, :, k], is_counted[:, :, k]) for k in range(n_risks)],
        lambda rows: useful,
        n_rows,
        make_seed(random_state, table.mean(axis=(1, 2))),
    )
    tested = certify(problem, procedure, check_share(delta, "delta"))

    verdict, best, names = tested.verdict, tested.best, names or list(range(n_settings))
    estimates = np.column_stack([tested.estimates(k) for k in range(n_risks)])
    if best is not None and objective is None:
        best = int(np.where(verdict.certified, estimates[:, 0], np.inf).argmin())
    reason = "lowest mean loss" if objective is None else "highest objective"
    return LTTResult(
        verdict.p_values.max(axis=0),
        verdict.certified,
        names,
        None if best is None else names[best],
        estimates,
        summarize(tested, names, estimates, best, reason),
    )


def _read_bounds(bounds: Any, n_risks: int) -> Array:
    limits = np.asarray(bounds, dtype=np.float64)
    is_shaped = limits.shape in ((2,), (n_risks, 2))
    if not (is_shaped and np.isfinite(limits).all() and (np.diff(limits) > 0).all()):
        raise ValueError(
            "bounds must be a finite (low, high) with low < high, or one such pair for each of the "
            f"{n_risks} risks; got {bounds!r}."
        )
    return np.broadcast_to(limits, (n_risks, 2))


def _rescaled(table: Array, is_counted: Array, limits: Array) -> Array:
    """Return the losses in [0, 1], and 0 for the entries that do not count."""
    low, high = limits.T
    table = np.where(is_counted, table, low)
    n_bad = np.count_nonzero(~((table >= low) & (table <= high)), axis=(0, 1))
    if n_bad.any():
        k = n_bad.argmax()
        raise ValueError(
            f"losses must lie in [{low[k]:g}, {high[k]:g}], but {n_bad[k]} are outside it or NaN. "
            "They are never clipped: pass bounds=(low, high) that hold for every possible row, "
            "not just these, and give a missing loss the highest value."
        )
    return (table - low) / (high - low)


def _constraints(alpha: Any, limits: Array, binary: bool) -> list[Constraint]:
    n_risks = len(limits)
    if np.shape(alpha) not in ((), (n_risks,)):
        raise ValueError(f"alpha must be one number, or one for each of the {n_risks} risks.")
    pairs = zip(np.broadcast_to(alpha, n_risks), limits.tolist(), strict=True)
    return [
        Constraint(
            f"risk_{k}",
            check_number(target, "alpha", low, high),
            (low, high),
            binary,
            risk_index=k,
            metric=f"the mean loss of risk {k}" if n_risks > 1 else "the mean loss",
        )
        for k, (target, (low, high)) in enumerate(pairs)
    ]
