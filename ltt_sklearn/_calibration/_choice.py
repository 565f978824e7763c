"""The λ that a calibrator deploys: one for all rows, or one for each group."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ltt_sklearn._certification._certificate._running import check_fallback
from ltt_sklearn._certification._certify import (
    certified_lambdas,
    find_certified,
    parameter_columns,
)
from ltt_sklearn._core._grid import setting_at
from ltt_sklearn._core._outcome import Decision
from ltt_sklearn._saving import Saved
from ltt_sklearn._utils import Array, Setting
from ltt_sklearn._utils._containers import take_rows
from ltt_sklearn.exceptions import NotCertifiedError
from ltt_sklearn.risks import PerGroup
from ltt_sklearn.risks._groups import groups_among
from ltt_sklearn.rules._base import BoundRule, Parts, decide_by_class, decide_by_group, in_parts

Results = dict[str, Array]
Run = Callable[[Any, Setting], Array]  # Gives the outputs that a λ needs on some rows of X.


@dataclass(frozen=True, eq=False)
class SharedChoice(Saved):
    """One λ for all rows."""

    setting: Setting  # The chosen one or else the fallback, which may be empty.
    row: int | None = None  # Its row in the results.

    @property
    def best(self) -> Setting:
        """The λ as ``best_lambda_`` gives it."""
        return dict(self.setting)

    def at(self, results: Results, row: int | None) -> "SharedChoice":
        """Return the choice of a row of the results; None changes nothing."""
        if row is None:
            return self
        return SharedChoice(setting_at(parameter_columns(results), row), row)

    def options(self, results: Results) -> list[Setting]:
        """Return all that :meth:`find` accepts."""
        return certified_lambdas(results)

    def find(self, results: Results, setting: Any) -> "SharedChoice | None":
        """Return the choice of this λ, if it is certified."""
        row = find_certified(results, setting)
        return None if row is None else self.at(results, row)

    def evidence_rows(self, n_constraints: int) -> list[int | None]:
        """Return the row of the results that certifies each constraint."""
        return [self.row] * n_constraints

    def decide(
        self, rule: BoundRule, run: Run, X: Any, data: dict[str, Any]
    ) -> tuple[Decision, Array]:
        """Return the decisions, and the outputs behind them."""
        if not self.setting:
            raise NotCertifiedError(
                f"Nothing was certified, and no setting of {rule.name} is safe for every target, "
                "so there is nothing to predict with. summary() says why nothing passed."
            )
        outputs = run(X, self.setting)
        return rule.decide(outputs, self.setting), outputs


@dataclass(frozen=True, eq=False)
class SeparateChoice(Saved):
    """A λ for each group. The results have a ``group`` column."""

    setting: Setting  # The fallback, for each group without a certified λ. It may be empty.
    grouping: PerGroup
    title: str
    rows: dict[Any, int | None]  # For each group that was tested, its row in the results.
    settings: dict[Any, Setting]  # For each group that passed.
    left_out: list[Any]  # The groups under min_size, and the classes with no rows.
    reasons: dict[Any, str]  # Why a group failed; empty for all but the first few.

    @property
    def best(self) -> dict[Any, Setting | None]:
        """Each tested group's λ, or None if it has none."""
        return {g: dict(self.settings[g]) if g in self.settings else None for g in self.rows}

    def at(self, results: Results, rows: Mapping[Any, int | None]) -> "SeparateChoice":
        """Return the choice of these rows of the results; the other groups keep theirs."""
        rows, columns = {**self.rows, **rows}, parameter_columns(results)
        settings = {g: setting_at(columns, row) for g, row in rows.items() if row is not None}
        return replace(self, rows=rows, settings=settings)

    def options(self, results: Results) -> list[Setting]:
        """Return each group with each λ that is certified for it."""
        groups = results["group"][results["certified"]]
        return [{g: each} for g, each in zip(groups, certified_lambdas(results), strict=True)]

    def find(self, results: Results, settings: Any) -> "SeparateChoice | None":
        """Return the choice of a λ for some of the groups, if each is certified for its group."""
        if not isinstance(settings, Mapping) or not settings.keys() <= self.rows.keys():
            return None
        found, members = {}, certified_rows_by_group(results)
        for group, setting in settings.items():
            if setting is None and group not in self.settings:
                continue  # As in best_lambda_.
            rows = members.get(group, np.empty(0, int))
            row = find_certified({name: each[rows] for name, each in results.items()}, setting)
            if row is None:
                return None
            found[group] = int(rows[row])
        return self.at(results, found) if found else None

    def evidence_rows(self, n_constraints: int) -> list[int | None]:
        """Return the row of the results that certifies each constraint, group after group."""
        n_risks = n_constraints // max(len(self.rows), 1)
        return [row for row in self.rows.values() for _ in range(n_risks)]

    def decide(
        self, rule: BoundRule, run: Run, X: Any, data: dict[str, Any]
    ) -> tuple[Decision, Array]:
        """Return the decisions, and the outputs behind them."""
        if self.grouping.by == "y":
            outputs, classes = run(X, self.setting), rule.task.classes.tolist()
            check_fallback(self.setting, set(classes).difference(self.settings))
            settings = [self.settings.get(label, self.setting) for label in classes]
            return decide_by_class(rule, outputs, settings), outputs
        groups = groups_among(self.grouping, data)
        check_fallback(self.setting, set(groups.labels).difference(self.settings))
        settings = [self.settings.get(label, self.setting) for label in groups.labels]
        parts: Parts = list(zip(groups.members(), settings, strict=True))
        if rule.tags.outputs_at is None:
            outputs = run(X, self.setting)
        else:
            outputs = in_parts(parts, partial(_run_on, run, X))
        return decide_by_group(rule, outputs, parts), outputs


Choice = SharedChoice | SeparateChoice


def certified_rows_by_group(results: Results) -> dict[Any, Array]:
    """Return the certified rows of the results, for each group that has any."""
    found: dict[Any, list[int]] = {}
    rows = np.flatnonzero(results["certified"])
    for group, row in zip(results["group"][rows].tolist(), rows.tolist(), strict=True):
        found.setdefault(group, []).append(row)
    return {group: np.array(own) for group, own in found.items()}


def _run_on(run: Run, X: Any, rows: Array, setting: Setting) -> Array:
    return run(take_rows(X, rows), setting)
