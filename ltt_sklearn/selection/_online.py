"""The online tests LOND, SAFFRON and ADDIS, with the defaults of the R package onlineFDR."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from scipy.fft import irfft, rfft

from ltt_sklearn._utils import Array

# The papers' λ and τ: a p-value above the first and at most the second spends wealth.
_SPENDING_RANGE = {"saffron": (0.5, 1.0), "addis": (0.25, 0.5)}
_BLOCK = 512  # A power of two.


def reject_online(p_values: Array, method: str, alpha: float, n_select: int | None) -> Array:
    """Test the p-values in order, until ``n_select`` have been rejected."""
    if method == "lond":
        rejections = _lond(p_values, alpha)
    else:
        rejections = _addis(p_values, alpha, *_SPENDING_RANGE[method])
    selected = np.zeros(len(p_values), bool)
    selected[list(islice(rejections, n_select))] = True
    return selected


def _lond(p_values: Array, alpha: float) -> Iterator[int]:
    times = np.arange(1, len(p_values) + 1)
    shares = 0.07720838 * np.log(times.clip(2)) / (times * np.exp(np.sqrt(np.log(times))))
    count = 0
    for t, (p_value, level) in enumerate(zip(p_values.tolist(), alpha * shares, strict=True)):
        if p_value <= level * (count + 1):
            count += 1
            yield t


def _addis(p_values: Array, alpha: float, low: float, high: float) -> Iterator[int]:
    """Yield the positions that ADDIS rejects. With ``high=1`` it is SAFFRON.

    A step is a p-value that spends wealth. Each rejection earns wealth, which is shared over the
    later steps, so the levels are a convolution. A rejection updates its own block of steps at
    once. Later steps are updated in ranges that double, for a total time of order n log² n.
    """
    n_steps = 2 * len(p_values) + _BLOCK
    shares = (high - low) * 0.4374901658 / np.arange(1, n_steps + 1) ** 1.6
    earned = np.zeros(n_steps)
    levels = np.zeros(n_steps)
    reward = earned[0] = alpha / 2  # The first rejection earns the rest of alpha.
    levels[:_BLOCK] = reward * shares[:_BLOCK]
    step = 0
    for t, p_value in enumerate(p_values.tolist()):
        if p_value <= low and p_value <= levels[step]:
            n_left = _BLOCK - step % _BLOCK
            levels[step : step + n_left] += reward * shares[:n_left]
            earned[step] += reward
            reward = alpha
            yield t
        elif low < p_value <= high:
            step += 1
            if step % _BLOCK == 0:
                size = step & -step  # The largest power of two that divides it.
                spectrum = rfft(earned[step - size : step], 2 * size) * rfft(shares[: 2 * size])
                levels[step : step + size] += irfft(spectrum)[size:]
