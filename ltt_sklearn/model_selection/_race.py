"""The cheapest certified candidate, from few evaluations. docs/proofs/race.md has the proof."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import ndtr
from sklearn.base import BaseEstimator

from ltt_sklearn._certificate._build import build_table_certificate, versions
from ltt_sklearn._certificate._certificate import Certificate
from ltt_sklearn._certificate._wording import FRESH_ROWS
from ltt_sklearn._core._boundary import Boundary, fewest_rows
from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._engine._result import Part, Table
from ltt_sklearn._saving import PlainState, Saved
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._containers import as_array, column_names, missing
from ltt_sklearn._utils._random import make_seed
from ltt_sklearn._utils._validation import (
    check_count,
    check_fitted,
    check_number,
    check_share,
    check_size,
    counted,
    warn_user,
)
from ltt_sklearn.exceptions import NotCertifiedWarning

_SPENDING_POWER = 2  # Most of delta is kept for the last rows, where close calls are decided.
_GIVE_UP_BELOW = 0.02
_MIN_BATCH = 10
_MAX_ROWS = 100_000  # The time to compute a boundary is quadratic in the rows.

_NOTHING_NEW = (
    "fit resumed this race and evaluated nothing, so the certificate is still about the earlier "
    "rows and candidates. If either has changed, fit sklearn.base.clone(race), on fresh rows."
)
# What RaceState.records holds for each candidate and target. A p-value is 1 until it passes.
_N_EVALUATED, _N_FAILURES, _P_VALUE, _PRIORITY = range(4)


class Race(Saved, BaseEstimator):
    """Find the cheapest prompt, model or configuration that meets its targets, in few evaluations.

    The race asks for a few rows of one candidate at a time. It stops evaluating a candidate that
    has passed, is unlikely to pass, or costs no less than one that has passed.

    With probability at least 1 - ``delta`` every certified candidate meets every target, if the
    rows are independent, are drawn like the future rows, and did not shape the candidates. That
    holds whenever you stop, and however often you raise the budget.

    Parameters
    ----------
    costs : dict or Series
        Each candidate's name, and what it costs to use, in any unit.
    targets : dict or Series
        Each target's name, and its maximum failure rate. A limit on a quantile is such a rate: for
        a p95 latency within 2 s, let ``latency > 2`` be the failure, with a rate of 0.05.
    delta : float, default=0.1
        Maximum probability of a false certificate.
    budget : int, default=None
        Maximum number of evaluations, over all calls of ``fit``. An evaluation is one candidate on
        one row. None means no limit.
    random_state : int, RandomState or None, default=None
        Seeds the order of the rows. Leave it None if they are sorted. Ignored when resuming.
    verbose : int, default=0
        If positive, print the evaluations used and the best candidate after each batch.

    Attributes
    ----------
    best_ : object
        The name of the cheapest certified candidate, or None.
    certified_ : bool
        Whether any candidate is certified.
    n_evaluations_ : int
        The number of evaluations used.
    results_ : dict of ndarray
        One row for each candidate: ``name``, ``cost``, ``n_evaluations``, ``certified``,
        ``status``, and each target's ``<target>_estimate``, ``<target>_count`` and
        ``<target>_p_value``. The status is "certified", "unlikely to pass", "not cheaper" or
        "unfinished". A p-value is 1 until its target passes.
    certificate_ : Certificate
        What is guaranteed, or why nothing is.

    See Also
    --------
    ltt_sklearn.learn_then_test : For a full table of losses, graded losses, or rows in groups.
    ltt_sklearn.plotting.RaceDisplay : Draws the costs, failure rates and evaluations.

    Examples
    --------
    >>> import numpy as np
    >>> from ltt_sklearn.model_selection import Race
    >>> difficulty = np.random.default_rng(0).random(1000)
    >>> skill = {"small": 0.7, "medium": 0.97, "large": 0.99}
    >>> def evaluate(name, positions):
    ...     return {"wrong": difficulty[positions] > skill[name]}
    >>> race = Race({"small": 1, "medium": 5, "large": 30}, {"wrong": 0.1}, random_state=0)
    >>> race.fit(1000, evaluate).best_
    'medium'
    >>> race.n_evaluations_ < 500
    True
    """

    def __init__(
        self,
        costs: Mapping[Any, float],
        targets: Mapping[str, float],
        *,
        delta: float = 0.1,
        budget: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.costs = costs
        self.targets = targets
        self.delta = delta
        self.budget = budget
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, n_rows: int, evaluate: Callable[[Any, Array], Any]) -> "Race":
        """Run the race, or resume it after an error, an interrupt or a rise in ``budget``.

        A second call continues on the same rows, also after pickling, and repeats no evaluation
        that was recorded. For other rows, start from ``sklearn.base.clone(race)``.

        Parameters
        ----------
        n_rows : int
            The number of rows available, at most 100,000.
        evaluate : callable
            ``evaluate(name, positions)`` runs one candidate on the rows at these positions. It
            returns a dict or a DataFrame with, for each target, one value a row: True for a
            failure. Never skip a row: give True for a call that failed for good. If it raises,
            nothing is recorded, and the next ``fit`` asks for those rows again.

        Returns
        -------
        self : Race
            The race.
        """
        if not callable(evaluate):
            raise TypeError(
                "evaluate must be a function of a candidate's name and row positions, got a "
                f"{type(evaluate).__name__}. For a table of losses, use learn_then_test."
            )
        budget = np.inf if self.budget is None else check_count(self.budget, "budget")
        state = self._state = self._start_or_resume(check_count(n_rows, "n_rows"))
        tests = state.make_tests()
        n_before = state.n_evaluations
        while state.n_evaluations < budget and (gains := state.gains()).any():
            index = int(gains.argmax())
            name = state.names[index]
            rows = state.next_rows(index, budget)
            # Ask in sorted order and read in random order. The order in which the answers come,
            # such as the quickest first, then cannot bias the test.
            positions, ranks = np.unique(rows, return_inverse=True)
            failures = _read_answer(evaluate(name, positions), name, state.targets, len(rows))
            state.record(index, failures[:, ranks], tests)
            if self.verbose:
                print(f"[Race] {state.n_evaluations:,} evaluations; best so far: {self.best_!r}")
        lines = [_NOTHING_NEW] if state.n_evaluations == n_before else []
        if not self.certified_:
            certificate = self.certificate_
            lines += [certificate.promise, *certificate.diagnosis]
        if lines:
            warn_user("\n".join(lines), UserWarning if self.certified_ else NotCertifiedWarning)
        return self

    def summary(self) -> str:
        """Say what is guaranteed, for which candidate and on what evidence, or why nothing is.

        Returns
        -------
        summary : str
            Plain text, to print or to log.
        """
        return self.certificate_.summary()

    @property
    def best_(self) -> Any:
        """The name of the cheapest certified candidate, or None."""
        state = self._fitted_state()
        return None if state.best is None else state.names[state.best]

    @property
    def certified_(self) -> bool:
        """Whether any candidate is certified."""
        return self._fitted_state().best is not None

    @property
    def n_evaluations_(self) -> int:
        """The number of evaluations used."""
        return self._fitted_state().n_evaluations

    @property
    def results_(self) -> Table:
        """One row for each candidate."""
        return self._fitted_state().table()

    @property
    def certificate_(self) -> Certificate:
        """What is guaranteed, or why nothing is."""
        return _build_certificate(self._fitted_state())

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_state")

    def _fitted_state(self) -> "RaceState":
        check_fitted(self)
        return self._state

    def _start_or_resume(self, n_rows: int) -> "RaceState":
        costs = _read_numbers(self.costs, "costs", check_number)
        if min(costs.values()) < 0:
            raise ValueError(f"costs must be 0 or more, got {min(costs.values()):g}.")
        targets = _read_numbers(self.targets, "targets", check_share)
        if not all(isinstance(name, str) for name in targets):
            raise TypeError(f"The names in targets must be strings, got {list(targets)}.")
        delta = check_share(self.delta, "delta")

        state: RaceState | None = getattr(self, "_state", None)
        if state is not None:
            changed = state.changed_setting(costs, targets, delta, n_rows)
            if changed is None:
                # The costs steer only the schedule, so they may be corrected.
                state.costs = np.array([costs[name] for name in state.names])
                return state
            if state.n_evaluations:
                raise ValueError(
                    f"This race began with {changed}, and changing that would void the guarantee. "
                    "Restore it to resume, or run sklearn.base.clone(race) on fresh rows."
                )

        check_size(n_rows, _MAX_ROWS, "rows for a race", "Use a random sample of them.")
        strictest = min(targets, key=targets.__getitem__)
        fewest = fewest_rows(targets[strictest], delta / len(costs))
        if n_rows < fewest:
            raise ValueError(
                f"n_rows={n_rows} is too few for any certificate. Even with no failure, the target "
                f"{strictest!r} takes {fewest:,} rows with {counted(len(costs), 'candidate')} at "
                f"delta={delta:g}. Get more rows, or use fewer candidates or a looser target."
            )
        seed = make_seed(self.random_state, None)
        order = seed.stream("row order").permutation(n_rows)
        records = np.zeros((len(costs), 4, len(targets)))
        records[:, _P_VALUE] = 1
        prices = np.array(list(costs.values()))
        state = RaceState(list(costs), prices, targets, delta, order, seed.random_state, records)
        records[:, _PRIORITY] = _priority(records[0], state.make_tests())
        return state


class SequentialTest:
    """The exact test of one target, which may pass at any row."""

    def __init__(self, alpha: float, delta: float, n_rows: int) -> None:
        self.alpha = alpha
        self.n_rows = n_rows
        rows, self.spent = Boundary(alpha, delta, n_rows, spending_power=_SPENDING_POWER).steps()
        # For 0 to n_rows rows, the most failures that pass; -1 if none do.
        self.allowed = np.searchsorted(rows, np.arange(n_rows + 1), side="right") - 1

    def p_value(self, n_evaluated: int, n_failures: int, failures: Array) -> float:
        """Return the p-value where a new batch first passes, or 1."""
        allowed = self.allowed[n_evaluated + 1 : n_evaluated + 1 + len(failures)]
        passing = allowed[n_failures + failures.cumsum() <= allowed]
        return float(self.spent[passing[0]]) if len(passing) else 1.0

    def outlook(self, n_evaluated: int, n_failures: int) -> tuple[float, float]:
        """Estimate the probability of passing later, and the most of it for each further row."""
        remaining = self.n_rows - n_evaluated
        ahead = remaining >> np.arange(remaining.bit_length())
        room = self.allowed[n_evaluated + ahead] - n_failures
        ahead = ahead[room >= 0]
        room = room[room >= 0]
        # A normal approximation on the arcsine scale, with a weak prior at alpha.
        weight = n_evaluated + 0.5 / self.alpha
        expected = np.arcsin(np.sqrt((n_failures + 0.5) / weight))
        limit = np.arcsin(np.sqrt(np.minimum((room + 0.5) / ahead, 1)))
        chance = ndtr(2 * (limit - expected) / np.sqrt(1 / weight + 1 / ahead))
        return chance.max(initial=0), (chance / ahead).max(initial=0)


@dataclass(eq=False)
class RaceState(PlainState, saved_as="race"):
    """A race's settings, and all that it has learned."""

    names: list[Any]
    costs: Array
    targets: dict[str, float]
    delta: float
    order: Array  # Every candidate reads the rows in this order.
    random_state: int | None
    records: Array  # Of shape (n_candidates, 4, n_targets).
    versions: dict[str, str] = field(default_factory=versions)

    @property
    def n_evaluations(self) -> int:
        """The number of evaluations used."""
        return int(self.records[:, _N_EVALUATED, 0].sum())

    @property
    def certified(self) -> Array:
        """Marks the candidates that have passed every target."""
        return self.records[:, _P_VALUE].max(axis=1) < 1

    @property
    def best(self) -> int | None:
        """The position of the cheapest certified candidate."""
        passed = np.flatnonzero(self.certified)
        return int(passed[self.costs[passed].argmin()]) if len(passed) else None

    def changed_setting(
        self, costs: dict[Any, float], targets: dict[str, float], delta: float, n_rows: int
    ) -> str | None:
        """Describe the first setting of this race that differs from those given, if any."""
        is_changed = {
            "other candidates in costs": set(costs) != set(self.names),
            f"targets={self.targets}": targets != self.targets,
            f"delta={self.delta}": delta != self.delta,
            f"n_rows={len(self.order)}": n_rows != len(self.order),
        }
        return next(filter(is_changed.__getitem__, is_changed), None)

    def make_tests(self) -> list[SequentialTest]:
        """Return each target's test. Only the candidates share delta: each must pass them all."""
        level = self.delta / len(self.names)
        return [SequentialTest(alpha, level, len(self.order)) for alpha in self.targets.values()]

    def gains(self) -> Array:
        """Return the saving expected from one more evaluation of each candidate."""
        best = self.best
        to_beat = (2 * self.costs.max() or 1) if best is None else self.costs[best]
        return self.records[:, _PRIORITY, 0] * np.maximum(to_beat - self.costs, 0)

    def next_rows(self, index: int, budget: float) -> Array:
        """Return the next batch of a candidate."""
        start = int(self.records[index, _N_EVALUATED, 0])
        size = min(max(_MIN_BATCH, start // 10), budget - self.n_evaluations)
        return self.order[start : start + int(size)]

    def record(self, index: int, failures: Array, tests: list[SequentialTest]) -> None:
        """Add a candidate's failures, of shape (n_targets, batch_size)."""
        record = self.records[index].copy()
        for k in np.flatnonzero(record[_P_VALUE] == 1):
            record[_P_VALUE, k] = tests[k].p_value(*_counts(record, k), failures[k])
        record[_N_EVALUATED] += failures.shape[1]
        record[_N_FAILURES] += failures.sum(axis=1)
        record[_PRIORITY] = _priority(record, tests)
        self.records[index] = record  # One assignment, so that an interrupt cannot split it.

    def table(self) -> Table:
        """Return the table behind ``results_``."""
        counts = self.records[:, _N_EVALUATED, 0].astype(np.int64)
        statuses = {
            "certified": self.certified,
            "unlikely to pass": self.records[:, _PRIORITY, 0] == 0,
            "not cheaper": self.gains() == 0,
        }
        table = {
            "name": np.fromiter(self.names, object),
            "cost": self.costs.copy(),
            "n_evaluations": counts,
            "certified": self.certified,
            "status": np.select(list(statuses.values()), list(statuses), "unfinished"),
        }
        for k, target in enumerate(self.targets):
            n_failures = self.records[:, _N_FAILURES, k]
            table[f"{target}_estimate"] = n_failures / np.where(counts, counts, np.nan)
            table[f"{target}_count"] = counts.copy()
            table[f"{target}_p_value"] = self.records[:, _P_VALUE, k].copy()
        return table


def _counts(record: Array, k: Any) -> tuple[int, int]:
    return int(record[_N_EVALUATED, k]), int(record[_N_FAILURES, k])


def _priority(record: Array, tests: list[SequentialTest]) -> float:
    """Return a candidate's probability of passing for each further row, or 0 to stop it."""
    joint_chance = 1.0
    priorities = []
    for k in np.flatnonzero(record[_P_VALUE] == 1):
        chance, priority = tests[k].outlook(*_counts(record, k))
        priorities.append(priority)
        # Without a failure the prior alone speaks, and five such targets would stop any candidate.
        if record[_N_FAILURES, k]:
            joint_chance *= chance
    return min(priorities, default=0) if joint_chance >= _GIVE_UP_BELOW else 0


def _read_numbers(given: Any, what: str, check: Callable[[Any, str], float]) -> dict[Any, float]:
    if not hasattr(given, "items") or not len(given):
        raise TypeError(f"{what} must be a non-empty dict from names to numbers, got {given!r}.")
    numbers = {name: check(value, f"{what}[{name!r}]") for name, value in given.items()}
    if len(numbers) < len(given) or None in numbers:
        raise ValueError(f"The names in {what} must all differ, and none may be None.")
    return numbers


def _read_answer(answer: Any, name: Any, targets: Mapping[str, float], n_rows: int) -> Array:
    """Return the failures, of shape (n_targets, n_rows)."""
    retry = "Nothing was recorded. Fix evaluate, and call fit again to resume."
    found = column_names(answer)
    failures = np.empty((len(targets), n_rows), bool)
    for k, target in enumerate(targets):
        if target not in found:
            raise ValueError(
                f"evaluate must return a dict with the keys {list(targets)}. For {name!r}, it "
                f"returned a {type(answer).__name__} without {target!r}. {retry}"
            )
        values = as_array(answer[target])
        if values.shape != (n_rows,):
            raise ValueError(
                f"evaluate must return one value for each of the {n_rows} positions. For {name!r}, "
                f"{target!r} has shape {values.shape}. Never skip a row: give True for a call that "
                f"failed. {retry}"
            )
        is_valid = ~missing(values)
        is_valid[is_valid] = [value in (0, 1) for value in values[is_valid].tolist()]
        if not is_valid.all():
            raise ValueError(
                f"evaluate must return True for a failure and False for a pass. For {name!r}, "
                f"{target!r} holds {values[~is_valid].tolist()[0]!r}. Compare a measurement with "
                f"its limit, as in latency > 2, and give True for a call that failed. {retry}"
            )
        failures[k] = values
    return failures


def _build_certificate(state: RaceState) -> Certificate:
    constraints = [
        Constraint(name, alpha, binary=True, metric=f"the failure rate for {name!r}")
        for name, alpha in state.targets.items()
    ]
    table = state.table()
    n_rows = len(state.order)
    n_unfinished = int(np.count_nonzero(table["status"] == "unfinished"))
    notes = [f"The race used {state.n_evaluations:,} of {n_rows * len(state.names):,} evaluations."]
    resume = (
        f"It stopped with {counted(n_unfinished, 'candidate')} unfinished. Raise any budget and "
        "call fit again: the race resumes, and keeps its guarantee."
    )
    diagnosis = []
    if state.best is None:
        diagnosis = [resume] if n_unfinished else _diagnose(table, constraints, n_rows)
    else:
        notes.append(
            "Each test stopped as soon as it passed, so the observed figures are probably too "
            "good. The guarantee allows for that."
        )
        if n_unfinished:
            notes.append(resume)
    method = {
        "p_values": ["exact sequential"],
        "procedure": "Bonferroni",
        "n_rows": n_rows,
        "n_tested": int(table["n_evaluations"].max()),
        "n_evaluations": state.n_evaluations,
        "objective": "cost",
        "objective_is_cost": True,
        "random_state": state.random_state,
    }
    part = Part(table, constraints, state.delta, state.best, diagnosis=diagnosis)
    return build_table_certificate(
        part, state.names, method, notes=tuple(notes), versions=state.versions
    )


def _diagnose(table: Table, constraints: list[Constraint], n_rows: int) -> list[str]:
    """Say why a race that ran to its end certified nothing."""
    estimates = np.array([table[f"{each.name}_estimate"] for each in constraints])
    is_open = np.array([table[f"{each.name}_p_value"] == 1 for each in constraints])
    ratios = is_open * estimates / [[each.alpha] for each in constraints]
    index = int(ratios.max(axis=0).argmin())
    k = int(ratios[:, index].argmax())
    observed = constraints[k].evidence(estimates[k, index], int(table["n_evaluations"][index]))
    remedy = "Every candidate missed a target on its rows. Improve them, or choose a looser target."
    if estimates[k, index] > 0.5:
        remedy += " Check that evaluate returns True for a failure, and not for a pass."
    if ratios[k, index] < 1:
        remedy = (
            f"That meets the target, but {n_rows:,} rows are unlikely to prove it. A race with "
            "more rows or fewer candidates may."
        )
    closest = (
        f"The closest candidate was {table['name'][index]!r}. Its hardest target is "
        f"'{constraints[k].statement()}': it had {observed}."
    )
    return [closest, remedy, FRESH_ROWS]
