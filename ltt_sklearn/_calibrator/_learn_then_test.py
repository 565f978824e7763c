"""Learn then Test on a table of losses."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ltt_sklearn._certificate._build import build_table_certificate, versions
from ltt_sklearn._certificate._certificate import Certificate
from ltt_sklearn._certificate._wording import FRESH_ROWS
from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._core._design import Design
from ltt_sklearn._core._grid import product_grid
from ltt_sklearn._core._losses import Losses, TableLosses
from ltt_sklearn._core._units import RowWeights
from ltt_sklearn._engine._calibrate import certify
from ltt_sklearn._engine._defaults import choose_p_values
from ltt_sklearn._engine._diagnosis import diagnose
from ltt_sklearn._engine._result import Part
from ltt_sklearn._engine._support import NEEDS_A_NUMBER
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
from ltt_sklearn._utils._validation import (
    bullets,
    check_count,
    check_number,
    check_plugin,
    check_share,
    counted,
    to_float64,
)
from ltt_sklearn.p_values import PValue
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
    certificate : Certificate or None
        What is guaranteed, or why nothing is. None in a result saved before release 0.3.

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
    certificate: Certificate | None = field(default=None, repr=False)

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
    losses: Any,
    *,
    alpha: Any,
    delta: float = 0.1,
    bounds: Any = (0, 1),
    p_value: PValue | None = None,
    procedure: FWERProcedure | None = None,
    mask: Any = None,
    groups: ArrayLike | None = None,
    max_rows_per_group: int = 1,
    objective: Any = None,
    random_state: Any = None,
) -> LTTResult:
    """Certify the settings λ whose mean loss is at most α, from a table of losses.

    With probability at least 1 - ``delta`` every certified λ meets every target, if the rows are
    independent, are drawn like the future rows, and did not shape the settings or their order.

    Fix the number of rows in advance. Adding rows until a setting passes voids the guarantee, and
    so does ending a column early with ``mask``. To stop early, use
    :class:`~ltt_sklearn.model_selection.Race`.

    Parameters
    ----------
    losses : array-like of shape (n_rows, n_settings) or (n_rows, n_settings, n_risks), or dict
        Each row's loss at each λ, in the order to test them. A DataFrame or a dict names the
        settings by its columns. For several risks, pass a dict that names a table for each.
    alpha : float, dict or array-like of shape (n_risks,)
        Maximum mean loss of each risk, in the loss's own units.
    delta : float, default=0.1
        Maximum probability of a false certificate.
    bounds : array-like of shape (2,) or (n_risks, 2), or dict, default=(0, 1)
        The least and the most that a loss can be on any row, future ones included. Do not take
        them from the table. A loss outside them is an error. A risk that a dict omits has (0, 1).
    p_value : PValue, default=None
        None means ``Binomial`` for booleans or integers in (0, 1) without ``groups``, and otherwise
        ``BestBet`` or, past 20 million ungrouped losses a risk, ``HoeffdingBentkus``. Passing
        ``Binomial`` declares that each loss can only be one of its two bounds.
    procedure : FWERProcedure, default=None
        None means ``Holm``.
    mask : array-like of bool or dict, default=None
        The entries that count, for conditional risks: the shape of ``losses``, or its first one
        or two dimensions. The others may hold anything. A dict may give named risks their own.
        Whether an entry counts must depend on its own row alone.
    groups : array-like of shape (n_rows,), default=None
        Each row's group, such as its conversation or its customer. Then only the groups need to be
        independent, and the claims are about the average group.
    max_rows_per_group : int, default=1
        A group weighs as much as its rows that count, up to this many.
    objective : array-like of shape (n_settings,) or dict, default=None
        How useful each λ is, higher being better, known without these rows. A dict or a Series
        goes by name. It picks ``best``, and ``ParetoTesting`` reads it; by default that takes the
        later λ for the more useful.
    random_state : int, RandomState or None, default=None
        Seeds the procedures that split the rows, and the p-values that shuffle them.

    Returns
    -------
    result : LTTResult
        The certified settings, the best of them, and a certificate.

    See Also
    --------
    LTTCalibrator : Works out the losses from a model, a rule and a risk.
    ltt_sklearn.model_selection.Race : Needs far fewer evaluations than a full table.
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
    _check_indexes(losses=losses, mask=mask, groups=groups)
    if is_dict(alpha) and set(alpha) == set(column_names(losses)) and not _target_names(losses):
        losses = {name: as_array(losses[name])[:, None] for name in alpha}  # One setting.
    targets = _target_names(losses)
    table, names, is_whole = _read_table(losses, "losses")
    if table.ndim not in (2, 3) or not table.size:
        raise ValueError(
            "losses must be a non-empty table of rows by settings (by risks), got shape "
            f"{table.shape}."
        )
    is_counted = _read_mask(mask, table.shape, names, targets)
    table = np.atleast_3d(table)
    n_rows, n_settings, n_risks = table.shape
    limits = _read_bounds(_by_target(bounds, "bounds", targets, default=(0, 1)), n_risks)
    constraints = _constraints(_by_target(alpha, "alpha", targets), limits, targets)
    table = _rescaled(table, is_counted, limits)
    useful = np.arange(float(n_settings))
    if objective is not None:
        useful = _read_objective(objective, names, n_settings)
    names = names or list(range(n_settings))
    procedure = check_plugin(Holm() if procedure is None else procedure, "procedure", FWERProcedure)
    delta = check_share(delta, "delta")

    by_row = [TableLosses(table[:, :, k], is_counted[:, :, k]) for k in range(n_risks)]
    evidence: list[Losses] = list(by_row)
    n_units = n_rows
    sizes = {"n_rows": n_rows}
    if groups is not None:
        check_rows(losses=table, groups=groups)
        cap = check_count(max_rows_per_group, "max_rows_per_group")
        design = Design(cap).read(n_rows, {"groups": groups})
        n_units = design.n_units
        sizes |= {"n_groups": n_units, "max_rows_per_group": cap}
        constraints = list(map(design.by_unit, constraints))
        equal = RowWeights(1.0, 1.0, 1.0, 1.0)
        evidence = [
            design.with_weights(*pair, equal) for pair in zip(by_row, constraints, strict=True)
        ]
    elif max_rows_per_group != 1:
        raise ValueError(f"max_rows_per_group={max_rows_per_group!r} needs groups. Pass groups=.")
    else:
        # Floats that happen to be at the bounds here may lie between them on future rows.
        is_declared = getattr(p_value, "requires_binary", False)
        for k, constraint in enumerate(constraints):
            has_two_values = is_declared or (is_whole[k] and constraint.bounds == (0, 1))
            if has_two_values and np.isin(table[:, :, k], (0, 1)).all():
                constraints[k] = replace(constraint, binary=True)

    seed = make_seed(random_state, table.mean(axis=(1, 2)))
    tests = choose_p_values(p_value, constraints, n_rows, n_settings)
    grid = product_grid({"index": np.arange(n_settings)})
    problem = Problem(grid, constraints, tests, evidence, lambda rows: useful, n_units, seed)
    tested = certify(problem, procedure, delta)

    results = tested.table()
    if groups is not None:
        for constraint, rows in zip(constraints, by_row, strict=True):
            results[f"{constraint.name}_pooled"] = constraint.to_metric(rows.mean())
    certified = results["certified"]
    estimates = np.column_stack([results[f"{each.name}_estimate"] for each in constraints])
    method = tested.method() | sizes | seed.describe()
    method |= {"objective": "objective", "objective_is_cost": False}
    best = tested.best
    diagnosis = []
    if best is None:
        diagnosis = diagnose(problem, procedure, tested.verdict, delta, False, names)
        diagnosis.append(FRESH_ROWS)
    elif objective is None:
        best = int(np.where(certified, estimates[:, 0], np.inf).argmin())
        method |= {"objective": "mean loss", "objective_is_cost": True}
    part = Part(results, constraints, delta, best, diagnosis=diagnosis)
    certificate = build_table_certificate(
        part, names, method, tested.guarantee, versions=versions()
    )
    return LTTResult(
        results["p_value"],
        certified,
        names,
        None if best is None else names[best],
        estimates,
        "\n".join([certificate.summary(), *_list_settings(part, names)]),
        certificate,
    )


def _target_names(losses: Any) -> list[str]:
    """Return the keys of a dict of tables. A dict of columns is one table, and names no target."""
    if not (is_dict(losses) and losses):
        return []
    first = next(iter(losses.values()))
    if not (column_names(first) or as_array(first).ndim > 1):
        return []
    if not all(isinstance(name, str) for name in losses):
        raise TypeError(f"The targets' names in losses must be strings, got {list(losses)}.")
    return list(losses)


def _by_target(given: Any, what: str, targets: list[str], default: Any = None) -> Any:
    """Return the values of a dict or a Series in the order of the targets."""
    if not (is_dict(given) or (targets and hasattr(given, "iloc"))):
        return given
    keys = list(given.keys())
    if set(keys) - set(targets) or (default is None and set(targets) - set(keys)):
        raise ValueError(
            f"{what} names the targets {keys}, and losses names {targets or 'none'}. Pass losses "
            "as a dict with a table for each target, under the same names."
        )
    return [given.get(name, default) for name in targets]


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


def _constraints(alpha: Any, limits: Array, targets: list[str]) -> list[Constraint]:
    n_risks = len(limits)
    if np.shape(alpha) not in ((), (n_risks,)):
        raise ValueError(f"alpha must be one number, or one for each of the {n_risks} risks.")
    if "best" in np.ravel(alpha).tolist():
        raise ValueError(f"learn_then_test {NEEDS_A_NUMBER}")
    constraints = []
    for k, given in enumerate(np.broadcast_to(alpha, n_risks)):
        low, high = limits[k].tolist()
        name = f"risk_{k}"
        metric = f"the mean loss of risk {k}" if n_risks > 1 else "the mean loss"
        if targets:
            name = targets[k]
            metric = f"the mean loss for {name!r}"
        target = check_number(given, "alpha", low, high)
        constraints.append(Constraint(name, target, (low, high), risk_index=k, metric=metric))
    return constraints


def _read_table(table: Any, what: str) -> tuple[Array, list[Any], list[bool]]:
    """Return the numbers, any names of the columns, and which risks have a whole-number type."""
    parts = None
    if _target_names(table):
        parts = list(table.values())
    elif isinstance(table, (list, tuple)) and table and hasattr(table[0], "columns"):
        parts = list(table)
    if parts is not None:
        arrays, names, are_whole = zip(*(_read_table(each, what) for each in parts), strict=True)
        if any(own != names[0] for own in names) or len({each.shape for each in arrays}) > 1:
            raise ValueError(f"The tables in {what} must have the same rows and the same columns.")
        return np.stack(arrays, axis=-1), names[0], list(map(all, are_whole))
    array = as_array(table)
    is_whole = array.dtype.kind in "biu"
    if array.dtype.kind == "O":
        is_whole = all(isinstance(value, (bool, np.bool_)) for value in array[~missing(array)])
    fix = "Drop any column of text or identifiers."
    array = to_float64(array, f"{what} must hold numbers alone", fix)
    return array, column_names(table), [is_whole] * np.atleast_3d(array).shape[2]


def _read_mask(mask: Any, shape: tuple[int, ...], names: list[Any], targets: list[str]) -> Array:
    """Return the entries that count, in three dimensions."""
    if is_dict(mask) and (_target_names(mask) or set(mask) & (set(targets) - set(names))):
        masks = _by_target(mask, "mask", targets, default=np.ones(shape[0]))
        return np.concatenate([_read_mask(each, shape[:2], names, []) for each in masks], axis=2)
    values, own, _ = _read_table(np.ones(shape[0]) if mask is None else mask, "mask")
    if values.shape != shape[: max(values.ndim, 1)] or not np.isin(values, (0, 1)).all():
        raise ValueError(
            f"mask must be boolean, with the shape of losses {shape} or its first dimensions; got "
            f"shape {values.shape}."
        )
    if own != names and set(own) == set(names):
        positions = {name: position for position, name in enumerate(own)}
        values = values[:, [positions[name] for name in names]]
    elif moved := _moved_names(own, names):
        raise ValueError(
            f"mask has the columns {moved[:10]} in other places than losses, and the other names "
            "differ. Give it the same columns as losses."
        )
    is_counted = values.astype(bool).reshape(values.shape + (1,) * (3 - values.ndim))
    return np.broadcast_to(is_counted, (*shape, 1)[:3])


def _moved_names(own: list[Any], names: list[Any]) -> list[Any]:
    """Return the names that both lists have, at different positions."""
    positions = {name: position for position, name in enumerate(names)}
    if own == names:  # They may repeat.
        return []
    return [name for at, name in enumerate(own) if positions.get(name, at) != at]


def _read_objective(objective: Any, names: list[Any], n_settings: int) -> Array:
    """Return one number for each setting; a dict, or a Series that has the names, goes by name."""
    by_name = names or list(range(n_settings))
    is_keyed = is_dict(objective)
    if hasattr(objective, "iloc"):
        keys = objective.index.tolist()
        if set(by_name) <= set(range(n_settings)):
            check_index(objective.index, by_name, "objective", "the columns of losses")
        is_keyed = bool(names) and keys not in (names, list(range(len(keys))))
        if is_keyed and not objective.index.is_unique:
            raise ValueError("The index of objective repeats a name. Give each column one value.")
    if is_keyed:
        values_by_name = dict(objective.items())
        if lacking := [name for name in by_name if name not in values_by_name]:
            raise ValueError(f"objective has no value for {lacking[:10]}. Give one to each column.")
        objective = [values_by_name[name] for name in by_name]
    values = np.asarray(from_tensor(objective))
    if values.shape != (n_settings,):
        raise ValueError(f"objective must have one value for each of the {n_settings} settings.")
    return values.astype(np.float64)


def _check_indexes(**tables: Any) -> None:
    """Refuse pandas objects whose rows are in different orders."""
    frames = {}
    for what, table in tables.items():
        frames.update(_frames(table, what))
    if len({len(frame) for frame in frames.values()}) == 1:
        first, *others = frames.items()
        # Equal indexes need no second look, and a dict of columns may hold thousands.
        differing = {name: each for name, each in others if not each.index.equals(first[1].index)}
        check_rows(**dict([first]), **differing)


def _frames(table: Any, what: str) -> dict[str, Any]:
    """Return the pandas objects in a table, by their names for a message."""
    if hasattr(table, "iloc"):
        return {what: table}
    frames = {}
    if is_dict(table):
        for key, member in table.items():
            frames.update(_frames(member, f"{what}[{key!r}]"))
    elif isinstance(table, (list, tuple)):
        frames = {f"{what}[{k}]": each for k, each in enumerate(table) if hasattr(each, "iloc")}
    return frames


def _list_settings(part: Part, names: list[Any]) -> list[str]:
    """Return the evidence for each setting, the certified ones first."""
    table = part.table
    certified = table["certified"]

    def describe(index: int) -> str:
        observed = ", ".join(
            f"{table[f'{each.name}_estimate'][index]:.4g} on "
            f"{counted(int(table[f'{each.name}_count'][index]), each.noun.removesuffix('s'))}"
            for each in part.constraints
        )
        status = "certified" if certified[index] else "not certified"
        p_value = table["p_value"][index]
        return f"{names[index]!r}: {status} (observed {observed}; p = {p_value:.2g})"

    first_estimates = table[f"{part.constraints[0].name}_estimate"]
    order = np.lexsort((first_estimates, table["p_value"], ~certified))
    title = f"Certified {certified.sum():,} of {counted(len(names), 'setting')}:"
    return [title, *bullets(map(describe, order), len(order))]
