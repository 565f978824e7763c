"""The sequential test of one target, as proved in docs/proofs/monitor.md.

Each bet ν has a wealth R ← (R + u(t - 1) - u(t)) (1 + ν z), where z ≥ -1 is a unit's excess loss.
Within a block of units that is a cumulative product and a cumulative sum. Blocks start at fixed
counts, and an unfinished one is computed again from its start, so the rounding does not depend on
how the units were batched.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._saving import PlainState
from ltt_sklearn._utils import Array

BLOCK = 512  # No factor is below 1/2, so a block's product cannot underflow.
_CHUNK = 32 * BLOCK
_HORIZON = 1000
_HORIZON_IN_PERIODS = 30
_MAX_LOG_GROWTH = 600.0  # Far past any alarm level, and still finite.


def bets_for(alpha: float) -> Array:
    """Return 1/2, 1/4, ... down to 1/64, or to α / 4: a rare loss needs smaller bets."""
    return np.ldexp(0.5, -np.arange(max(6, math.ceil(math.log2(4 / alpha)))))


@dataclass(frozen=True, eq=False)
class Detector(PlainState, saved_as="detector"):
    """The evidence against one target. It stops at its alarm."""

    bets: Array
    alarm_level: float
    # By bet, at the start of the block: the wealth, its largest part, and the row that staked it.
    wealth: Array
    largest: Array
    largest_row: Array
    n_before: int = 0  # Units before the block, or else periods.
    # The units of the unfinished block.
    excess: Array = field(default_factory=lambda: np.empty(0))
    rows: Array = field(default_factory=lambda: np.empty(0, np.int64))
    evidence: float = 1.0
    alarm_at: int | None = None
    change_at: int | None = None

    @classmethod
    def start(cls, alpha: float, false_alarm: float) -> "Detector":
        """Return one that has seen nothing."""
        bets = bets_for(alpha)
        zeros = np.zeros(len(bets))
        return cls(bets, 1 / false_alarm, zeros, zeros, zeros.astype(np.int64))

    def after(self, excess: Array, rows: Array) -> tuple["Detector", Array]:
        """Return the state after more units, and the evidence at each; NaN past the alarm."""
        state, evidence = self, np.full(len(excess), np.nan)
        for start in range(0, len(excess), _CHUNK):
            if state.alarm_at is not None:
                break
            part = slice(start, start + _CHUNK)
            with np.errstate(over="ignore", invalid="ignore"):  # Only past the alarm.
                state, found = state._after_chunk(excess[part], rows[part])
            evidence[start : start + len(found)] = found
        return state, evidence

    def after_period(self, excess: Array, first_row: int, last_row: int) -> "Detector":
        """Return the state after one period, whose units make one step together."""
        if self.alarm_at is not None:
            return self
        unstaked = 1 / np.sqrt(1 + (self.n_before + np.arange(2)) / _HORIZON_IN_PERIODS)
        stake = unstaked[0] - unstaked[1]
        log_growth = [np.log1p(bet * excess).sum() for bet in self.bets]
        growth = np.exp(np.minimum(log_growth, _MAX_LOG_GROWTH))
        wealth = (self.wealth + stake) * growth
        state = replace(
            self,
            wealth=wealth,
            largest=np.maximum(self.largest, stake) * growth,
            largest_row=np.where(stake > self.largest, first_row, self.largest_row),
            n_before=self.n_before + 1,
            evidence=float(wealth.mean() + unstaked[1]),
        )
        if state.evidence < self.alarm_level:
            return state
        return replace(state, alarm_at=last_row, change_at=int(state.largest_row[wealth.argmax()]))

    def _after_chunk(self, excess: Array, rows: Array) -> tuple["Detector", Array]:
        n_old, n_units = len(self.excess), len(self.excess) + len(excess)
        n_blocks, n_whole = -(-n_units // BLOCK), n_units // BLOCK
        excess = np.concatenate([self.excess, excess, np.zeros(n_blocks * BLOCK - n_units)])
        rows = np.concatenate([self.rows, rows])
        unstaked = 1 / np.sqrt(1 + (self.n_before + np.arange(len(excess) + 1)) / _HORIZON)

        # The axes are block, bet and unit. Each stake is divided by the growth that it missed.
        growth = self.bets[:, None] * excess.reshape(n_blocks, 1, BLOCK)
        growth += 1
        np.cumprod(growth, axis=2, out=growth)
        fresh, stakes = -np.diff(unstaked).reshape(n_blocks, 1, BLOCK), np.empty_like(growth)
        stakes[..., 0] = fresh[..., 0]
        np.divide(fresh[..., 1:], growth[..., :-1], out=stakes[..., 1:])
        wealth = np.cumsum(stakes, axis=2)
        opening = _carry(np.add, self.wealth, wealth[..., -1], growth[..., -1])
        wealth += opening[:-1, :, None]
        wealth *= growth
        evidence = (wealth.mean(axis=1).ravel() + unstaked[1:])[:n_units]

        if (is_over := evidence >= self.alarm_level).any():
            last = int(is_over.argmax())
            block, place = divmod(last, BLOCK)
            stakes[block, :, place + 1 :] = 0
            _, since = self._largest_parts(stakes[: block + 1], growth, rows)
            return replace(
                self,
                evidence=float(evidence[last]),
                alarm_at=int(rows[last]),
                change_at=int(since[wealth[block, :, place].argmax()]),
            ), evidence[n_old : last + 1]
        largest, since = self._largest_parts(stakes[:n_whole], growth, rows)
        return replace(
            self,
            wealth=opening[n_whole].copy(),
            largest=largest,
            largest_row=since,
            n_before=self.n_before + n_whole * BLOCK,
            excess=excess[n_whole * BLOCK : n_units].copy(),
            rows=rows[n_whole * BLOCK :].copy(),
            evidence=float(evidence[-1]),
        ), evidence[n_old:]

    def _largest_parts(self, stakes: Array, growth: Array, rows: Array) -> tuple[Array, Array]:
        """Follow each bet's most valuable stake, whose row is the likeliest start of a change."""
        if not len(stakes):
            return self.largest, self.largest_row
        places, bets = stakes.argmax(axis=2), np.arange(len(self.bets))
        tops = np.take_along_axis(stakes, places[..., None], axis=2)[..., 0]
        largest = _carry(np.maximum, self.largest, tops, growth[: len(tops), :, -1])
        is_new = tops > largest[:-1]
        block = len(tops) - 1 - is_new[::-1].argmax(axis=0)
        since = rows[block * BLOCK + places[block, bets]]
        return largest[-1].copy(), np.where(is_new.any(axis=0), since, self.largest_row)


def _carry(join: np.ufunc, first: Array, added: Array, growth: Array) -> Array:
    """Return a value at the start of each block, and after the last."""
    values = [first]
    for more, grown in zip(added.copy(), growth.copy(), strict=True):
        values.append(join(values[-1], more) * grown)
    return np.array(values)


MOST_POINTS = 512


@dataclass(frozen=True, eq=False)
class History(PlainState, saved_as="history"):
    """Totals at evenly spaced counts of units. When they are too many, every other one goes.

    A point holds the units counted, the rows seen, the error mass, the counted mass and the
    evidence.
    """

    points: Array = field(default_factory=lambda: np.array([[0.0, 0, 0, 0, 1]]))
    latest: Array = field(default_factory=lambda: np.array([0.0, 0, 0, 0, 1]))

    @property
    def count(self) -> int:
        """The number of units counted."""
        return int(self.latest[0])

    def after(self, rows: Array, errors: Array, counted: Array, evidence: Array) -> "History":
        """Return the record after one or more further units."""
        count = self.count + len(rows)
        step = _spacing(count)
        kept = np.append(np.arange(-(self.count + 1) % step, len(rows), step), len(rows) - 1)
        totals = [
            np.cumsum(np.append(total, masses))[kept + 1]  # In order, however they were batched.
            for total, masses in zip(self.latest[2:4], (errors, counted), strict=True)
        ]
        new = np.column_stack([self.count + kept + 1, rows[kept], *totals, evidence[kept]])
        old = self.points[:: step // _spacing(self.count)]
        return History(np.concatenate([old, new[:-1]]), new[-1].copy())

    def running(self, window: int) -> tuple[Array, Array, Array, int]:
        """Return each point's row, running risk and evidence, and the window that was used."""
        is_kept = self.points[-1, 0] == self.count
        points = self.points if is_kept else np.vstack([self.points, self.latest])
        step = _spacing(self.count)
        lag = max(-(-window // step), 1)
        errors, counted = (points[lag:] - points[:-lag]).T[2:4]
        risk = np.full(len(points), np.nan)
        np.divide(errors, counted, out=risk[lag:], where=counted > 0)
        return points[:, 1], risk, points[:, 4], lag * step

    def risk_from(self, row: int) -> tuple[int, float]:
        """Return the nearest row up to this one from which the risk is known, and that risk."""
        point = self.points[np.searchsorted(self.points[:, 1], row) - 1]
        errors, counted = (self.latest - point)[2:4]
        return int(point[1]) + 1, float(errors / counted) if counted > 0 else np.nan


def _spacing(count: int) -> int:
    return 1 << (max(count - 1, 0) // MOST_POINTS).bit_length()


@dataclass(frozen=True, eq=False)
class TargetState(PlainState, saved_as="target_state"):
    """A target, with its test and its past."""

    constraint: Constraint
    detector: Detector
    history: History = field(default_factory=History)

    def after(self, rows: Array, errors: Array, counted: Array) -> "TargetState":
        """Return the state after more units, each known at its row."""
        if not len(rows):
            return self
        detector, evidence = self.detector.after(
            errors / self.constraint.unit_alpha - counted, rows
        )
        return TargetState(
            self.constraint, detector, self.history.after(rows, errors, counted, evidence)
        )

    def after_period(
        self, first_row: int, last_row: int, errors: Array, counted: Array
    ) -> "TargetState":
        """Return the state after the units of one period, which are known at its last row."""
        if not len(errors):
            return self
        excess = errors / self.constraint.unit_alpha - counted
        detector = self.detector.after_period(excess, first_row, last_row)
        evidence = np.full(len(errors), np.nan)
        if self.detector.alarm_at is None:
            evidence[:] = detector.evidence
        history = self.history.after(np.full(len(errors), last_row), errors, counted, evidence)
        return TargetState(self.constraint, detector, history)

    def restarted(self) -> "TargetState":
        """Return the state before any unit."""
        detector = Detector.start(self.constraint.unit_alpha, 1.0)
        return TargetState(
            self.constraint, replace(detector, alarm_level=self.detector.alarm_level)
        )

    def estimate(self, row: int = 1) -> tuple[int, float]:
        """Return the metric from about this row on, and the row from which it is exact."""
        start, risk = self.history.risk_from(row)
        return start, float(self.constraint.to_metric(risk))
