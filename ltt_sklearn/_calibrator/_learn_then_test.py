"""Learn then Test on a table of losses."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ltt_sklearn._certificate._wording import FRESH_ROWS, no_promise, promise
from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._core._grid import product_grid
from ltt_sklearn._core._losses import TableLosses
from ltt_sklearn._engine._calibrate import Tested, certify
from ltt_sklearn._saving import Saved
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._containers import (
    as_array,
    check_index,
    check_rows,
    column_names,
    from_tensor,
    is_dict,
    missing,
)
from ltt_sklearn._utils._random import make_seed
from ltt_sklearn._utils._validation import check_number, check_plugin, check_share, counted
from ltt_sklearn.p_values import HoeffdingBentkus, PValue
from ltt_sklearn.procedures import FWERProcedure, Holm, Problem

_MOST_LISTED = 20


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
        Maximum mean loss of each risk, in the loss's own units.
    delta : float, default=0.1
        Maximum probability of a false certificate.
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
    table, is_counted, names = _read_table(losses, mask)
    n_rows, n_settings, n_risks = table.shape
    test = check_plugin(HoeffdingBentkus() if p_value is None else p_value, "p_value", PValue)
    procedure = check_plugin(Holm() if procedure is None else procedure, "procedure", FWERProcedure)
    limits = _read_bounds(bounds, n_risks)
    table = _rescaled(table, is_counted, limits)
    binary = test.requires_binary and bool(np.isin(table, (0, 1)).all())
    useful = np.arange(float(n_settings))
    if objective is not None:
        useful = _read_objective(objective, names, n_settings)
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
    results = tested.table()
    estimates = np.column_stack([results[f"risk_{k}_estimate"] for k in range(n_risks)])
    if best is not None and objective is None:
        best = int(np.where(verdict.certified, estimates[:, 0], np.inf).argmin())
    reason = "lowest mean loss" if objective is None else "highest objective"
    return LTTResult(
        verdict.p_values.max(axis=0),
        verdict.certified,
        names,
        None if best is None else names[best],
        estimates,
        _summarize(tested, names, estimates, best, reason),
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


def _read_table(losses: Any, mask: Any) -> tuple[Array, Array, list[Any]]:
    """Return the losses and the entries that count, in three dimensions, and any names."""
    table, names = _numbers_and_names(losses, "losses")
    if table.ndim not in (2, 3) or not table.size:
        raise ValueError(
            "losses must be a non-empty table of rows by settings (by risks), got shape "
            f"{table.shape}."
        )
    frames = [*_frames(losses, "losses").items(), *_frames(mask, "mask").items()]
    if frames and len({len(frame) for _, frame in frames}) == 1:
        check_rows(**dict(frames))
    counted, own = (np.ones(len(table)), []) if mask is None else _numbers_and_names(mask, "mask")
    if counted.shape != table.shape[: max(counted.ndim, 1)] or not np.isin(counted, (0, 1)).all():
        raise ValueError(
            f"mask must be boolean, with the shape of losses {table.shape} or its first "
            f"dimensions; got shape {counted.shape}."
        )
    if own != names and set(own) == set(names):
        counted = counted[:, [own.index(name) for name in names]]
    table = np.atleast_3d(table)
    counted = counted.astype(bool).reshape(counted.shape + (1,) * (3 - counted.ndim))
    return table, np.broadcast_to(counted, table.shape), names


def _read_objective(objective: Any, names: list[Any], n_settings: int) -> Array:
    """Return one number for each setting; a dict, or a Series that has the names, goes by name."""
    keys = list(objective.keys()) if hasattr(objective, "keys") else []
    by_name = names or list(range(n_settings))
    if hasattr(objective, "iloc") and not set(by_name) - set(range(n_settings)):
        check_index(objective.index, by_name, "objective", "the columns of losses")
    if is_dict(objective) or (names and keys and keys != list(range(len(keys)))):
        if lacking := [name for name in by_name if name not in keys]:
            raise ValueError(f"objective has no value for {lacking[:10]}. Give one to each column.")
        objective = objective if keys == by_name else [objective[name] for name in by_name]
    values = np.asarray(list(objective.values()) if is_dict(objective) else from_tensor(objective))
    if values.shape != (n_settings,):
        raise ValueError(f"objective must have one value for each of the {n_settings} settings.")
    return values.astype(np.float64)


def _frames(table: Any, what: str) -> dict[str, Any]:
    """Return the pandas objects in a table, whose indexes must agree."""
    members = dict(table) if is_dict(table) else {}
    if isinstance(table, (list, tuple)):
        members = dict(enumerate(table))
    named = {f"{what}[{key!r}]": each for key, each in members.items()} | {what: table}
    return {name: each for name, each in named.items() if hasattr(each, "iloc")}


def _numbers_and_names(table: Any, what: str) -> tuple[Array, list[Any]]:
    is_listed = isinstance(table, (list, tuple)) and table and hasattr(table[0], "columns")
    if is_listed:  # A frame for each risk.
        parts, names = zip(*(_numbers_and_names(each, what) for each in table), strict=True)
        if any(own != names[0] for own in names) or len({part.shape for part in parts}) > 1:
            raise ValueError(f"The frames in {what} must have the same rows and the same columns.")
        return np.stack(parts, axis=-1), names[0]
    array = as_array(table)
    if array.dtype.kind == "O":
        array = np.where(missing(array), np.nan, array)
    try:
        return array.astype(np.float64, copy=False), column_names(table)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{what} must hold numbers alone ({error}). Drop any column of text or identifiers."
        ) from error


def _summarize(
    tested: Tested, names: list[Any], estimates: Array, best: int | None, reason: str
) -> str:
    """Return the promise, the ``best`` setting with the ``reason``, and each one's evidence."""
    problem, verdict = tested.problem, tested.verdict
    if best is None:
        lines = [no_promise(tested.delta, problem.constraints)]
    else:
        lines = [promise(tested.guarantee, tested.delta)]
        lines += [f"  - at every certified setting, {c.statement()}" for c in problem.constraints]
        lines.append(f"Best: {names[best]!r}, with the {reason} among the certified settings.")
    lines.append(f"Certified {verdict.certified.sum():,} of {counted(len(names), 'setting')}:")
    p_values = verdict.p_values.max(axis=0)
    order = np.lexsort((estimates[:, 0], p_values, ~verdict.certified))
    for index in order[:_MOST_LISTED]:
        observed = ", ".join(
            f"{mean:.4g} on {counted(int(each.count[index]), 'row')}"
            for mean, each in zip(estimates[index], verdict.summaries, strict=True)
        )
        status = "certified" if verdict.certified[index] else "not certified"
        lines.append(
            f"  - {names[index]!r}: {status} (observed {observed}; p = {p_values[index]:.2g})"
        )
    if len(order) > _MOST_LISTED:
        lines.append(f"  - and {len(order) - _MOST_LISTED:,} more")
    method = tested.method()
    lines.append(f"Method: {method['p_values'][0]} p-values and {method['procedure']}.")
    assumption = (
        "Assumes: the rows are independent, drawn like the future rows, and did not shape the "
        "settings; and no future loss lies outside the bounds."
    )
    return "\n".join([*lines, FRESH_ROWS if best is None else assumption])
