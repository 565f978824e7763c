"""Setting up the testing problem: constraints, p-values, procedure, grid and objective."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from sklearn.base import clone

from ltt_sklearn._calibration._measure import Quantity, measure, outcome_at
from ltt_sklearn._calibration._sample import PendingRows
from ltt_sklearn._certification import _defaults
from ltt_sklearn._certification._objective import Objective, make_objective
from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._core._grid import (
    Grid,
    observed_axis,
    parse_grid,
    probability_axis,
    product_grid,
    reserved_axis,
)
from ltt_sklearn._core._losses import GroupLosses, Losses, SweptLosses
from ltt_sklearn._core._outcome import KINDS, Rows
from ltt_sklearn._model._group_labels import show_group
from ltt_sklearn._model._task import are_probabilities
from ltt_sklearn._utils._parallel import BATCH_CELLS, Workers
from ltt_sklearn._utils._random import Seed
from ltt_sklearn._utils._typing import Array, Setting
from ltt_sklearn._utils._validation import check_plugin
from ltt_sklearn.p_values import PValue
from ltt_sklearn.procedures import FWERProcedure, Problem
from ltt_sklearn.procedures._problem import shuffled_rows
from ltt_sklearn.risks import PerGroup, RiskFunction
from ltt_sklearn.rules import DecisionRule

_OBSERVED_SCORES = {1: 2000, 2: 200}  # On each axis, by the number of parameters.
RESERVED_SHARE, _MOST_RESERVED = 0.1, 500


def user_grid(lambda_grid: Any, rule: DecisionRule) -> Grid | None:
    """Return the user's grid, without the settings that the rule excludes."""
    if lambda_grid is None:
        if rule._design is None:
            raise ValueError(f"{type(rule).__name__} has no default grid: pass lambda_grid.")
        return None
    grid = parse_grid(lambda_grid, rule._parameters())
    if rule._design is not None and any(v.dtype.kind not in "iuf" for v in grid.values.values()):
        raise ValueError(f"The lambda_grid of {type(rule).__name__} must hold numbers.")
    return _allowed(grid, rule)


def _allowed(grid: Grid, rule: DecisionRule) -> Grid:
    allowed = rule._allows(grid.values) if rule._design is not None else None
    if allowed is not None and not allowed.any():
        raise ValueError(f"No point of lambda_grid is a setting that {type(rule).__name__} allows.")
    return grid if allowed is None else grid._keep(allowed)


def state_constraints(risks: list[RiskFunction], rule: DecisionRule, kind: str) -> list[Constraint]:
    """Return one constraint for each risk, before any groups, each under its own name."""
    growth = {} if rule._design is None else rule._design.growth
    constraints, seen = [], Counter[str]()
    for index, risk in enumerate(risks):
        source = f"{getattr(risk, 'risk', risk).__class__.__name__} under {type(rule).__name__}"
        if kind not in risk._profiles:
            served = " or ".join(KINDS[each] for each in risk._profiles)
            raise ValueError(f"{source} is undefined: the risk needs {served}, not {KINDS[kind]}.")
        constraint = risk._constraint(kind, growth)
        seen[constraint.name] += 1
        name = constraint.name + f"_{seen[constraint.name]}" * (seen[constraint.name] > 1)
        grouping = None
        if isinstance(risk, PerGroup) and not risk._by_class:
            grouping = [getattr(each, "by", None) for each in risks].index(risk.by)
        constraints.append(
            replace(constraint, name=name, risk_index=index, source=source, grouping=grouping)
        )
    return constraints


def in_groups(
    constraint: Constraint, groups: tuple[Array, list[Any], str] | None
) -> list[Constraint]:
    """Return the constraint once for each group."""
    if groups is None:
        return [constraint]
    _, labels, title = groups
    return [
        replace(
            constraint, name=f"{constraint.name}[{label}]", group=f"{title} {show_group(label)}"
        )
        for label in labels
    ]


@dataclass(frozen=True, eq=False)
class Plan:
    """Everything that one ``fit`` tests, worked out in the order that each part needs."""

    rows: Rows | PendingRows
    groups: list[tuple[Array, list[Any], str] | None]  # For each risk.
    risks: list[RiskFunction]
    rule: DecisionRule
    given_grid: Grid | None
    given_p_value: Any
    given_procedure: Any
    given_objective: Any
    seed: Seed
    workers: Workers

    @cached_property
    def kind(self) -> str:
        """What the rule returns."""
        if self.rule._design is not None:
            return self.rule._design.kind
        rows = self.rows.load()
        return self.rule._decision(rows.task, rows.outputs, self.grid[0]).kind

    @cached_property
    def _overall(self) -> list[Constraint]:
        return state_constraints(self.risks, self.rule, self.kind)

    @cached_property
    def constraints(self) -> list[Constraint]:
        """One for each risk and group."""
        pairs = zip(self._overall, self.groups, strict=True)
        return [each for pair in pairs for each in in_groups(*pair)]

    @property
    def _n_given(self) -> int | None:
        return None if self.given_grid is None else len(self.given_grid)

    @cached_property
    def p_values(self) -> list[PValue]:
        """The p-value of each risk."""
        given = self.given_p_value
        if not isinstance(given, (list, tuple)):
            given = [given] * len(self.risks)
        if len(given) != len(self.risks):
            raise ValueError(f"p_value must be one PValue, or a list of {len(self.risks)}.")
        tests = []
        for test, constraint in zip(given, self._overall, strict=True):
            if test is None:
                test = _defaults.default_p_value(constraint, len(self.rows), self._n_given)
            check_plugin(test, "p_value", PValue)._check_serves(constraint)
            tests.append(clone(test))
        return tests

    @cached_property
    def _tests(self) -> list[PValue]:
        return [self.p_values[constraint.risk_index] for constraint in self.constraints]

    @cached_property
    def procedure(self) -> FWERProcedure:
        """The procedure."""
        if self.given_procedure is not None:
            procedure = clone(check_plugin(self.given_procedure, "procedure", FWERProcedure))
            procedure._check_serves(self.constraints, self._tests)
            return procedure
        case = _defaults.Case(self.constraints, self._tests, self._n_given)
        return _defaults.default_procedure(case)

    @cached_property
    def _grid_origin(self) -> str:
        if self.given_grid is not None:
            return "user"
        # Multilabel scores may be seen only batch by batch, once the grid is known.
        in_memory = self.rows.task.kind != "multilabel"
        if in_memory and self.procedure._allows_observed_grid(self.constraints, self._tests):
            return "observed"
        if self.procedure._learning_share() or not self.rule._on_probability_scale(self.rows.task):
            return "reserved"
        # Some models' predict_proba gives log-probabilities or percentages.
        return (
            "fixed" if are_probabilities(self.rows.take(slice(20)).load().outputs) else "reserved"
        )

    @cached_property
    def _n_reserved(self) -> int:
        """The number of rows that shape the grid, and so are never tested."""
        if self._grid_origin != "reserved":
            return 0
        n_rows = len(self.rows)
        share = self.procedure._learning_share()
        wanted = round(share * n_rows) if share else min(RESERVED_SHARE * n_rows, _MOST_RESERVED)
        return max(int(min(wanted, BATCH_CELLS // max(len(self.rows.task.classes), 1))), 1)

    @cached_property
    def grid(self) -> Grid:
        """The user's grid, or the finest default that the procedure may test."""
        if self.given_grid is not None:
            return self.given_grid
        names, origin = self.rule._parameters() or [], self._grid_origin
        safer = self.constraints[0].safer
        size = _defaults.default_grid_size(self.procedure, self._tests)
        size = size if len(names) == 1 else math.isqrt(2 * size)
        sign = self.rule._design.sign if self.rule._design else 1
        if origin == "observed":
            scores = self.rule._cuts(self.rows.load())
            halfway = sign in safer.values()  # If passing fewer rows is safer, more is useful.
            axis = observed_axis(scores, _OBSERVED_SCORES[len(names)], -sign, halfway)
        elif origin == "fixed":
            axis = probability_axis(size)
        else:
            head = np.sort(shuffled_rows(len(self.rows), self.seed)[: self._n_reserved])
            axis = reserved_axis(self.rule._cuts(self.rows.take(head).load()), size, -sign)
        axes = {name: axis[::-1] if safer.get(name, 0) > 0 else axis for name in names}
        return _allowed(product_grid(axes, origin), self.rule)

    @cached_property
    def _objective_settings(self) -> tuple[Any, ...]:
        if self.given_objective is not None:
            return (self.given_objective,)
        return _defaults.default_objectives(self.rows.task, self.risks, self.rule, self.kind)

    @cached_property
    def _objectives(self) -> list[Objective]:
        return [make_objective(s, self.kind, self.rows.task) for s in self._objective_settings]

    @cached_property
    def _measured(self) -> tuple[list[Losses], list[Losses], dict[str, Losses]]:
        """The losses of the risks, of the candidate objectives and of the summary's remarks."""
        risks = [
            Quantity(
                partial(risk._unit_losses, constraint),
                risk._profiles[self.kind].part,
                "X" in risk._needs(),
            )
            for risk, constraint in zip(self.risks, self._overall, strict=True)
        ]
        objectives = [Quantity(o.measure, o.part) for o in self._objectives if o.measure]
        remarks = {k: v for risk in self.risks for k, v in risk._remarks(self.kind).items()}
        quantities = [*risks, *objectives, *(Quantity(m, "remark") for m in remarks.values())]
        found = measure(self.rule, self.kind, self.rows, self.grid, quantities, self.workers)
        first, second = len(risks), len(risks) + len(objectives)
        return found[:first], found[first:second], dict(zip(remarks, found[second:], strict=True))

    def _objective_on(self, rows: Array | None) -> tuple[int, Array]:
        """Return which candidate is the objective, and its values, from these rows alone."""
        if self._objectives[0].measure is None:
            part = (self.rows if rows is None else self.rows.take(rows)).load()
            outcomes = (outcome_at(self.rule, self.kind, part, s) for s in self.grid)
            return 0, np.array([self._objectives[0].on(outcome) for outcome in outcomes])

        def mean(losses: Losses) -> Array:
            return (losses if rows is None else losses.take(rows)).mean()

        risks, measured, _ = self._measured
        values = [o.from_mean(mean(m)) for o, m in zip(self._objectives, measured, strict=True)]
        if len(values) == 1:
            return 0, values[0]
        # The useful one is that whose best value costs the most risk.
        risk = np.nan_to_num(mean(risks[0]))
        filled = [np.nan_to_num(each, nan=-np.inf) for each in values]
        chosen = int(np.argmax([risk[each == each.max()].min() for each in filled]))
        return chosen, values[chosen]

    @cached_property
    def _objective_overall(self) -> tuple[int, Array]:
        return self._objective_on(None)

    def _objective_values(self, rows: Array | None) -> Array:
        return (self._objective_overall if rows is None else self._objective_on(rows))[1]

    @property
    def objective_setting(self) -> Any:
        """The objective, in the form that a user would pass."""
        return self._objective_settings[self._objective_overall[0]]

    def problem(self) -> Problem:
        """Measure the losses, and return the problem for the procedure."""
        losses: list[Losses] = []
        for overall, groups in zip(self._measured[0], self.groups, strict=True):
            if groups is None:
                losses.append(overall)
            else:
                losses += [GroupLosses(overall, groups[0], g) for g in range(len(groups[1]))]
        return Problem(
            self.grid,
            self.constraints,
            self._tests,
            losses,
            self._objective_values,
            len(self.rows),
            self.seed,
            self._n_reserved,
        )

    def remarks(self, index: int) -> list[str]:
        """Return what the risks have to add about one λ."""
        return [text.format(losses.mean()[index]) for text, losses in self._measured[2].items()]

    def safest_setting(self) -> Setting:
        """Return the λ that is safest for the first risk, to fall back on."""
        safer, losses = self.constraints[0].safer, self._measured[0][0]
        extremes = () if self.rule._design is None else self.rule._design.extremes
        for setting in extremes:
            if safer and all(setting[name] == sign * np.inf for name, sign in safer.items()):
                return dict(setting)
        if isinstance(losses, SweptLosses):
            return dict(min(extremes, key=lambda setting: _mean_or_zero(*losses.at(setting))))
        return self.grid[int(np.lexsort((losses.count, np.nan_to_num(losses.mean())))[0])]


def _mean_or_zero(values: Array, counted: Array) -> float:
    return values.sum() / max(counted.sum(), 1)
