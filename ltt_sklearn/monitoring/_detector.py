"""The sequential test of one target, as proved in docs/proofs/monitor.md.

Each bet ν has a wealth R ← (R + u(t - 1) - u(t)) (1 + ν z), where z ≥ -1 is a unit's excess loss.
Within a block of units that is a cumulative product and a cumulative sum. Blocks start at fixed
counts, and an unfinished one is computed again from its start, so the rounding does not depend on
how the units were batched.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from ltt_sklearn._utils._saving import Saved
from ltt_sklearn._utils._typing import Array

BLOCK = 512  # No factor is below 1/2, so a block's product cannot underflow.
_CHUNK = 32 * BLOCK
_HORIZON = 1000


def bets_for(alpha: float) -> Array:
    """Return 1/2, 1/4, ... down to 1/64, or to α / 4: a rare loss needs smaller bets."""
    return np.ldexp(0.5, -np.arange(max(6, math.ceil(math.log2(4 / alpha)))))


@dataclass(frozen=True, eq=False)
class Detector(Saved):
    """The evidence against one target. It stops at its alarm."""

    bets: Array
    alarm_level: float
    # By bet, at the start of the block: the wealth, its largest part, and the row that staked it.
    wealth: Array
    largest: Array
    largest_row: Array
    n_before: int = 0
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
