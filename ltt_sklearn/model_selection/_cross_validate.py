"""Calibrating and testing over repeated splits, and the report on them."""

import numbers
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import binom, t
from sklearn.base import clone
from sklearn.model_selection import GroupShuffleSplit, ShuffleSplit, check_cv

from ltt_sklearn._calibrator._base import BaseCalibrator, Observed, held_out, result_of
from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._engine._result import Result
from ltt_sklearn._engine._support import check_fixed_targets
from ltt_sklearn._engine._sweep import one_column
from ltt_sklearn._inputs._wrapper import requested
from ltt_sklearn._saving import Saved
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._parallel import Workers
from ltt_sklearn._utils._validation import check_count, check_share
from ltt_sklearn.model_selection._folds import Table, quiet, read_table, unwrap
from ltt_sklearn.p_values import BestBet, Binomial, CentralLimit, LossSummary, PValue
from ltt_sklearn.p_values._p_values import checked_p_values

_MOST_LISTED = 20
_FIGURES = {
    "objective": "Objective (its worst value where nothing is certified)",
    "n_selected": "Rows selected",
    "similarity": "Similarity",
    "stopping_time": "Stopping time",
}


@dataclass(frozen=True, eq=False, repr=False)
class RiskReport(Saved):
    """What :func:`cross_validate_risk` found. Print it for a summary.

    Attributes
    ----------
    results : dict of ndarray of shape (n_splits,)
        Ready for a DataFrame: ``certified``; ``missed``, whether the test rows reject a target
        that was promised; for each constraint ``<name>_estimate`` and ``<name>_count`` on the
        test rows (NaN and 0 where certification failed); and ``param_<name>``, the chosen λ, or
        ``param_<name>[<segment>]`` if each segment has its own. A calibrator adds ``objective``. A
        selector adds ``false_selection_proportion``, ``cost``, ``similarity``, ``stopping_time``
        and ``n_selected``.
    constraints : list of Constraint
        The targets: one for each risk, or each risk and segment.
    delta : float or None
        The estimator's δ, or None if its promise is about the mean.
    promise_broken : bool
        Whether misses are more frequent than δ, by a binomial test at 5%. For a promise in
        expectation, whether the mean over the splits misses a target, by a t-test at 5%. For a
        selector with no δ, whether most splits miss. False does not prove validity.
    in_expectation : bool
        Whether the estimator is a calibrator with ``delta=None``.

    See Also
    --------
    cross_validate_risk : Makes the report.
    ltt_sklearn.plotting.RiskSpreadDisplay : Draws it.

    Examples
    --------
    >>> import numpy as np
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.model_selection import cross_validate_risk
    >>> from ltt_sklearn.risks import Recall
    >>> rng = np.random.default_rng(0)
    >>> scores = rng.beta(0.5, 0.5, 2000)
    >>> y = rng.random(2000) < scores
    >>> report = cross_validate_risk(LTTCalibrator("precomputed", Recall(0.9)), scores, y, cv=5)
    >>> report.results["certified"].tolist(), report.promise_broken
    ([True, True, True, True, True], False)
    """

    results: dict[str, Array]
    constraints: list[Constraint]
    delta: float | None
    promise_broken: bool
    in_expectation: bool = False

    @property
    def share_certified(self) -> float:
        """The share of splits with a certificate."""
        return float(self.results["certified"].mean())

    @property
    def share_missed(self) -> float:
        """The share of all splits whose test rows reject a promised target: compare it with δ."""
        return float(self.results["missed"].mean())

    def summary(self) -> str:
        """Give the held-out figures and the verdict.

        Returns
        -------
        summary : str
            Plain text, to print or to log.
        """
        n_splits = len(self.results["certified"])
        lines = [f"Certified in {self.results['certified'].sum():,} of {n_splits:,} splits."]
        if self.delta is None and not self.in_expectation:
            lines = [f"{n_splits:,} splits, with no certification (delta=None)."]
        for constraint in self.constraints[:_MOST_LISTED]:
            values = self.results[f"{constraint.name}_estimate"]
            lines.append(f"Target: {constraint.statement()}. Held out: {_spread(values)}.")
        if len(self.constraints) > _MOST_LISTED:
            lines.append(f"And {len(self.constraints) - _MOST_LISTED} more, listed in results.")
        for name, title in _FIGURES.items():
            if name in self.results and not np.isnan(self.results[name]).all():
                lines.append(f"{title}: {_spread(self.results[name])}.")
        lines.append(self._verdict())
        return "\n".join(lines)

    def _verdict(self) -> str:
        verdict = "looks BROKEN" if self.promise_broken else "is not contradicted"
        if self.in_expectation:
            return (
                "The promise is in expectation, so single splits may miss a target. Judged by the "
                f"mean over the splits, it {verdict}."
            )
        allowed = "the promise is about the mean" if self.delta is None else f"delta={self.delta:g}"
        return (
            f"A target was missed by more than the test rows' own noise in {self.share_missed:.1%} "
            f"of splits ({allowed}): the promise {verdict}."
        )

    def __repr__(self) -> str:
        return self.summary()


def _spread(values: Array) -> str:
    finite = values[np.isfinite(values)]
    if not len(finite):
        return "undefined in every split"
    low, high = np.quantile(finite, [0.05, 0.95])
    where = (
        f", over the {len(finite):,} splits where it is finite" if len(finite) < len(values) else ""
    )
    return f"mean {finite.mean():.4g}, 5% to 95% range {low:.4g} to {high:.4g}{where}"


_DOUBT = 0.05  # The level of the verdict, and of each split's test where there is no δ.


class _Split(NamedTuple):
    """What one split found: a row of the results, and the constraints behind its columns."""

    row: dict[str, Any]
    constraints: list[Constraint]
    excess: dict[str, float]  # By how much each constraint's mean loss is over its target.


def cross_validate_risk(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    cv: Any = 100,
    test_size: float = 0.5,
    groups: Any = None,
    params: dict[str, Any] | None = None,
    n_jobs: int | None = None,
    random_state: Any = None,
    verbose: int = 0,
) -> RiskReport:
    """Calibrate and test on repeated splits, for the held-out risk, usefulness and share certified.

    Test rows are a sample too, so a valid calibrator's held-out estimate is past its target in
    more than δ of the splits. A split counts as a miss only if its test rows reject the target in
    a one-sided test at level δ. A promise in expectation is judged by the mean over the splits.
    The splits share rows, so this is a check and no guarantee; and it cannot see a prefit model
    that was trained on these rows.

    Parameters
    ----------
    estimator : LTTCalibrator or IICOSSelector
        Or a search or Pipeline that ends in one. It is cloned, and a prefit model is never
        trained. A selector reads the test rows as one stream.
    X : array-like of shape (n_rows, ...)
        Whatever the model takes.
    y : array-like of shape (n_rows,) or (n_rows, n_labels), default=None
        The truth. Leave it out if no risk reads it.
    cv : int, splitter or iterable of splits, default=100
        The number of random splits, or your own.
    test_size : float, default=0.5
        The share of rows that each random split tests on.
    groups : array-like of shape (n_rows,), default=None
        The independent units. Each stays on one side of each split, and a calibrator is fitted and
        measured with them.
    params : dict, default=None
        ``sample_weight`` and the per-row metadata that the risks need, sliced with the rows whether
        metadata routing is on or off.
        A selector's ``X_unlabeled`` is passed whole.
    n_jobs : int, default=None
        The number of joblib jobs. It changes no result.
    random_state : int, RandomState or None, default=None
        Seeds the splits, and each fit of an estimator that has no seed of its own.
    verbose : int, default=0
        If positive, show progress on standard error.

    Returns
    -------
    report : RiskReport
        One row of results for each split, and the verdict.

    See Also
    --------
    RiskReport : What it returns.
    ltt_sklearn.plotting.RiskSpreadDisplay : Draws the report.

    Examples
    --------
    >>> import numpy as np
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.model_selection import cross_validate_risk
    >>> from ltt_sklearn.risks import Recall
    >>> rng = np.random.default_rng(0)
    >>> scores = rng.random(2000)
    >>> y = rng.random(2000) < scores
    >>> report = cross_validate_risk(LTTCalibrator("precomputed", Recall(0.9)), scores, y, cv=20)
    >>> report.share_certified, report.promise_broken
    (1.0, False)
    """
    inner, _ = unwrap(estimator)
    check_fixed_targets("cross_validate_risk", getattr(inner, "risk", None))
    params = {**(params or {})}
    if groups is not None:
        params["groups"] = groups
    table = read_table(inner, X, y, params)
    seed = table.seed(random_state)
    if isinstance(cv, numbers.Real):
        splitter = ShuffleSplit if table.groups is None else GroupShuffleSplit
        size = check_share(test_size, "test_size")
        cv = splitter(check_count(cv, "cv"), test_size=size, random_state=seed.integer("folds"))
        # Grouped splits keep the rows' order, and a stream must not arrive sorted.
        rng = np.random.default_rng(cv.random_state)
        splits = [(train, rng.permutation(test)) for train, test in table.split(cv)]
    else:
        splits = table.split(check_cv(cv))
    if not splits:
        raise ValueError("cv gave no splits.")

    delta = None if inner.delta is None else check_share(inner.delta, "delta")
    states = seed.stream("fits").integers(2**31 - 1, size=len(splits)).tolist()
    arguments = (
        (estimator, table, *split, delta or _DOUBT, state)
        for split, state in zip(splits, states, strict=True)
    )
    with quiet():
        workers = Workers(None, n_jobs, verbose)
        found = workers.map(_run_split, arguments, len(splits), "calibration and test splits")

    constraints = list({c.name: c for split in found for c in split.constraints}.values())
    names = dict.fromkeys(name for split in found for name in split.row)
    results = {name: _column([split.row.get(name) for split in found], name) for name in names}
    on_average = delta is None and isinstance(inner, BaseCalibrator)
    if on_average and len(found) > 1:
        level = _DOUBT / max(len(constraints), 1)
        is_broken = any(_p_of_a_high_mean(found, each) <= level for each in constraints)
    elif delta is None:  # One split, or a selector's promise, which is only asymptotic.
        is_broken = results["missed"].mean() > 0.5
    else:
        is_broken = binom.sf(results["missed"].sum() - 1, len(found), delta) <= _DOUBT
    return RiskReport(results, constraints, delta, bool(is_broken), on_average)


def _run_split(
    estimator: Any, table: Table, train: Array, test: Array, level: float, random_state: int
) -> _Split:
    model, seen, unseen = clone(estimator), table.take(train), table.take(test)
    unwrap(model)[0].set_params(on_failure="warn")
    unseeded = [
        name
        for name, value in model.get_params().items()
        if name.rpartition("__")[2] == "random_state" and value is None
    ]
    model.set_params(**dict.fromkeys(unseeded, random_state))
    with quiet():
        model.fit(seen.X, seen.y, **seen.fit_params(model))
        fitted, X = unwrap(model, unseen.X)
        observed, figures, is_covered = held_out(
            fitted, X, unseen.y, unseen.score_params(requested(fitted, "fit"))
        )

    measured = {(c.risk_index, c.group): losses for c, losses in observed}
    nothing, is_about_the_mean = one_column(np.empty(0)), fitted.certificate_.delta is None
    targets, promised = [], []
    result = result_of(fitted)
    for constraint, is_certified in _claims(result, fitted.constraints_):
        is_promised = is_certified or is_about_the_mean  # The mean includes the safest λ.
        losses = measured.get((constraint.risk_index, constraint.group)) if is_promised else None
        targets.append(Observed(constraint, nothing if losses is None else losses))
        promised += targets[-1:] if is_promised else []

    row: dict[str, Any] = {"certified": fitted.certified_}
    row["missed"] = is_covered and any(
        _p_of_a_miss(each) <= level / len(promised) for each in promised
    )
    excess = {}
    for each in targets:
        name, count = each.constraint.name, int(each.losses.count[0])
        row[f"{name}_estimate"], row[f"{name}_count"] = each.estimate, count
        if count:
            excess[name] = each.losses.total()[0] / count - each.constraint.unit_alpha
    row |= figures
    for segment, part in result.chosen.items():
        suffix = f"[{segment}]" if result.is_separate else ""
        row |= {f"param_{name}{suffix}": value for name, value in part.setting.items()}
    return _Split(row, [each.constraint for each in targets], excess)


def _claims(result: Result, constraints: list[Constraint]) -> list[tuple[Constraint, bool]]:
    """Return each constraint under a name of its own, and whether it is certified."""
    if not result.is_separate:
        return [(each, result.is_certified) for each in constraints]
    return [
        (replace(each, name=f"{each.name}[{part.segment}]"), part.chosen is not None)
        for part in result.latest
        for each in part.constraints
    ]


def _p_of_a_high_mean(splits: list[_Split], constraint: Constraint) -> float:
    """Test that the mean meets the target. Given the rows, random splits are independent."""
    excess = np.array([s.excess[constraint.name] for s in splits if constraint.name in s.excess])
    if len(excess) < 2:
        return 1.0
    error = max(excess.std(ddof=1) / np.sqrt(len(excess)), 1e-12)
    return float(t.sf(excess.mean() / error, len(excess) - 1))


def _p_of_a_miss(observed: Observed) -> float:
    """Test the null hypothesis that the target is met, by turning the loss upside down."""
    constraint, values = observed.constraint, next(observed.losses.each())[1]
    if not len(values):
        return 1.0
    test: PValue = BestBet() if constraint.bounded else CentralLimit()
    test = Binomial() if constraint.binary else test
    flipped = LossSummary(one_column(1 - values))
    return float(checked_p_values(test, flipped, 1 - constraint.unit_alpha, _DOUBT)[0])


def _column(values: list[Any], name: str) -> Array:
    """Join one figure of each split; a split that lacks it has NaN, or a count of 0."""
    filled = [(0 if name.endswith("_count") else np.nan) if v is None else v for v in values]
    if all(isinstance(value, numbers.Real) for value in filled):
        return np.array(filled)
    return np.fromiter(values, dtype=object, count=len(values))
