"""The settings to test, their order and their numbers of probes. No tested row enters here."""

import itertools
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import rel_entr

from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._core._grid import Grid, observed_axis, parse_grid
from ltt_sklearn._utils import Array, Setting
from ltt_sklearn._utils._random import Seed
from ltt_sklearn._utils._validation import check_size
from ltt_sklearn.selection._replay import NOMINAL_QUOTA, replay
from ltt_sklearn.selection._state import Arrivals, Rule

MAX_SETTINGS, MAX_PROBED_SETTINGS = 10_000, 500
_LEVELS = (0.25, 0.5, 0.75, 0.9, 1.0)  # Of the way from the lowest expected cost to α.
_CAPS = (0.05, 0.2, 0.5, 1.0)
_N_CAPS = 100
_PRIOR_ROWS = 50  # Labels correct a forecast by half once this many selections have one.


def rule_at(rule: Rule, setting: Setting) -> Rule:
    """Return the rule that a λ stands for; with no similarity, its caps and no running mean."""
    changed: Any = {**rule, **setting}
    return changed if rule["kernel"] is not None else changed | {"level": math.inf}


def sets_max_lfdr(lambda_grid: Any) -> bool:
    """Tell whether a user's grid holds values of ``max_lfdr``, as a plain list does."""
    if lambda_grid is None:
        return False
    names = _names_in(lambda_grid)
    return names is None or "max_lfdr" in names


def _names_in(lambda_grid: Any) -> set[str] | None:
    """Return the parameters that a user's grid names; None for a plain list of values."""
    blocks = [lambda_grid] if isinstance(lambda_grid, Mapping) else lambda_grid
    if isinstance(blocks, (list, tuple)) and all(isinstance(b, Mapping) for b in blocks):
        return set(itertools.chain(*blocks))
    return None


def _correction(found: list[tuple[float, int]]) -> float:
    """Pool rules' mean errors of cost by their labelled picks, and shrink the result to 0."""
    surprises, counts = np.transpose(sorted(found))  # Sorted, so that a grid's order plays no part.
    n_known = counts.mean()  # The rules pick many of the same rows.
    return float(np.average(surprises, weights=counts) * n_known / (n_known + _PRIOR_ROWS))


@dataclass(frozen=True)
class Outlook:
    """What the untested rows say about one setting. Waits are infinite if it would not finish."""

    risk: float  # On the p-values' scale.
    stopping_time: float
    wait: float  # Labelled rows that a probe reads.
    warm_up: float  # Further rows that it reads, which need no label.
    n_picks: int  # Distinct rows behind this forecast.
    is_extrapolated: bool = False  # The replays ended before the quota was full.

    def margin(self, n_probes: float) -> float:
        """Return the rows to allow for that many probes, as a multiple of the forecast."""
        return 1 + 2 * math.sqrt(2 / max(n_probes, 1) + 1 / max(self.n_picks, 1))


@dataclass(frozen=True, eq=False)
class Planner:
    """Forecasts from the untested rows: the labelled ones first, and then any unlabeled."""

    rule: Rule  # The user's own settings.
    constraint: Constraint
    n_select: int | None
    rows: Arrivals
    realized_cost: Array
    n_labelled: int  # Rows kept for the test.
    n_unlabeled: int
    seed: Seed

    @property
    def has_state(self) -> bool:
        """Whether a decision depends on the earlier ones, so that testing takes probes."""
        return self.rule["kernel"] is not None

    def plan(self, lambda_grid: Any) -> tuple[Grid, list[Outlook], list[int]]:
        """Return the grid, its outlooks and the order to test it in."""
        grid = self._default_grid() if lambda_grid is None else self._user_grid(lambda_grid)
        outlooks = self._outlooks([rule_at(self.rule, grid[j]) for j in range(len(grid))])
        # The values break ties, so that the order in which the grid was written plays no part.
        ranked = sorted(
            range(len(grid)),
            key=lambda j: (
                -self.promise(outlooks[j]),
                outlooks[j].stopping_time,
                not outlooks[j].n_picks,
                sorted(grid[j].items()),
            ),
        )
        chain = ranked[:1]
        for j in ranked[1:]:
            if outlooks[j].stopping_time < outlooks[chain[-1]].stopping_time:
                chain.append(j)
        if lambda_grid is not None:
            return grid, outlooks, list(dict.fromkeys(chain + ranked))
        values = {name: column[chain] for name, column in grid.values.items()}
        kept = Grid(
            values, None if self.has_state else (len(chain),), np.arange(len(chain)), "reserved"
        )
        return kept, [outlooks[j] for j in chain], list(range(len(chain)))

    def n_probes(self, outlook: Outlook) -> float:
        """Return how many probes the tested rows will bear, before rounding down."""
        n_rows = self.n_labelled + self.n_unlabeled
        n = min(self.n_labelled / outlook.wait, n_rows / (outlook.wait + outlook.warm_up))
        if not self.has_state:
            return n
        # More probes than this would cost time and add little power.
        return min(n / outlook.margin(n), max(2000, 100 / self.constraint.unit_alpha))

    def promise(self, outlook: Outlook) -> float:
        """Return about minus the log of the p-value to expect; negative if the risk is too high."""
        risk, alpha = outlook.risk, self.constraint.unit_alpha
        if math.isinf(outlook.wait):
            return -math.inf
        if risk >= alpha:
            return alpha - risk
        if not self.constraint.bounded:
            return self.n_probes(outlook) * (alpha - risk) ** 2
        return self.n_probes(outlook) * (rel_entr(risk, alpha) + rel_entr(1 - risk, 1 - alpha))

    def _outlooks(self, rules: list[Rule]) -> list[Outlook]:
        """Forecast each rule by its expected costs, corrected by the labels of its picks.

        The local FDR sees the score alone, and a similarity bound favours unusual rows. Replays
        pick few labelled rows, so rules with one bound share a correction: with one each, the
        luckiest would be tested first.
        """
        outlooks, surprises = [], defaultdict(list)
        families = [rule["max_similarity"] if self.has_state else j for j, rule in enumerate(rules)]
        for rule, family in zip(rules, families, strict=True):
            outlook, picks = self._outlook(rule)
            outlooks.append(outlook)
            if len(known := picks[picks < len(self.realized_cost)]):
                surprise = np.mean(self.realized_cost[known] - self.rows.cost[known])
                surprises[family].append((surprise, int(np.count_nonzero(np.bincount(known)))))
        shifts = {family: _correction(found) for family, found in surprises.items()}
        risks = [each.risk + shifts.get(f, 0) for each, f in zip(outlooks, families, strict=True)]
        units = self.constraint.to_unit(np.clip(risks, *self.constraint.bounds)).tolist()
        return [replace(each, risk=risk) for each, risk in zip(outlooks, units, strict=True)]

    def _outlook(self, rule: Rule) -> tuple[Outlook, Array]:
        """Return an outlook whose risk is the mean expected cost, and the picks behind it."""
        quota = self.n_select or NOMINAL_QUOTA
        if self.has_state:
            forecast = replay(rule, self.rows, quota, self.seed)
            picks, time, warm_up = forecast.picks, forecast.stopping_time, forecast.warm_up
            is_short = forecast.is_extrapolated
        else:
            is_cheap = self.rows.cost <= rule.get("max_cost", math.inf)
            picks = np.flatnonzero(is_cheap & (self.rows.lfdr <= rule["max_lfdr"]))
            warm_up, is_short = 0.0, False
            time = quota * len(self.rows) / len(picks) if len(picks) else math.inf
        if not len(picks):
            return Outlook(math.nan, math.inf, math.inf, math.inf, 0), picks
        risk, n_picks = self.rows.cost[picks].mean(), np.count_nonzero(np.bincount(picks))
        return Outlook(float(risk), time, time / quota, warm_up, int(n_picks), is_short), picks

    def _default_grid(self) -> Grid:
        top, alpha = self.rule["max_lfdr"], self.rule["level"]
        costs = self.rows.cost[self.rows.lfdr <= top]
        if not self.has_state and not self.constraint.binary and len(costs):
            return parse_grid(observed_axis(costs, _N_CAPS, 1, halfway=True), ["max_cost"])
        if not self.has_state:
            caps = observed_axis(self.rows.lfdr, _N_CAPS, 1, halfway=True).clip(max=top)
            return parse_grid(np.union1d(caps, [top]), ["max_lfdr"])
        floor = min(self.rows.cost.min(), alpha)
        axes: dict[str, list[Any]] = {
            "level": [float(f"{floor + share * (alpha - floor):.3g}") for share in _LEVELS[:-1]],
            "max_lfdr": [min(cap, top) for cap in _CAPS],
            "max_similarity": [self.rule["max_similarity"]],
        }
        return parse_grid(axes | {"level": [*axes["level"], alpha]}, None)

    def _user_grid(self, lambda_grid: Any) -> Grid:
        allowed = ["level", "max_lfdr", "max_similarity"]
        allowed = allowed if self.has_state else ["max_lfdr", "max_cost"]
        names = _names_in(lambda_grid)
        if names and (unknown := sorted(names - set(allowed))):
            hint = (
                ""
                if self.has_state
                else " With no similarity, the rule is max_lfdr alone, or max_cost."
            )
            raise ValueError(f"lambda_grid may set {allowed}, got {unknown}.{hint}")
        unnamed = allowed if self.has_state else ["max_lfdr"]
        grid = parse_grid(lambda_grid, unnamed if names is None else None)
        if not self.has_state and len(grid.values) > 1:
            raise ValueError(
                "lambda_grid may set max_lfdr or max_cost, but not both. Give the selector itself "
                "one max_lfdr, and put max_cost in the grid."
            )
        limit = MAX_PROBED_SETTINGS if self.has_state else MAX_SETTINGS
        check_size(len(grid), limit, "points in a selector's lambda_grid", "Use a coarser grid.")
        own: dict[str, Any] = {**self.rule, "level": math.inf, "max_cost": math.inf}
        for name, values in grid.values.items():
            if values.dtype.kind not in "iuf":
                raise ValueError(f"The values of {name!r} in lambda_grid must be numbers.")
            if values.max() > own[name]:
                raise ValueError(
                    f"lambda_grid has {name}={values.max():g}, above the selector's own "
                    f"{own[name]:g}. The grid may only tighten max_lfdr and max_similarity."
                )
        return grid
