"""Applying a rule with a λ for each group of rows, or for each class."""

from collections.abc import Callable, Sequence
from dataclasses import fields

import numpy as np

from ltt_sklearn._core._losses import lowest_finite
from ltt_sklearn._core._outcome import Decision
from ltt_sklearn._utils._typing import Array, Setting
from ltt_sklearn.rules._bound import BoundRule

Parts = Sequence[tuple[Array, Setting]]  # The positions of each group's rows, and its λ.


def in_parts(parts: Parts, work: Callable[[Array, Setting], Array]) -> Array:
    """Call ``work(rows, setting)`` for each group, and return the results in the rows' order."""
    return _in_order(parts, [work(rows, setting) for rows, setting in parts])


def decide_by_group(rule: BoundRule, outputs: Array, parts: Parts) -> Decision:
    """Return each row's decision at its own group's λ."""
    found = [rule.decide(outputs[rows], setting) for rows, setting in parts]
    joined = {
        name: _in_order(parts, [getattr(each, name) for each in found])
        for name in (field.name for field in fields(Decision))
        if name not in ("kind", "answered") and getattr(found[0], name) is not None
    }
    if any(each.answered is not None for each in found):
        joined["answered"] = _in_order(parts, [each.answered_mask() for each in found])
    return Decision(found[0].kind, **joined)


def decide_by_class(rule: BoundRule, outputs: Array, settings: Sequence[Setting]) -> Decision:
    """Return sets that hold each class wherever that class's own λ would include it."""
    sign, values = rule.tags.sign, np.array([next(iter(each.values())) for each in settings])
    cuts = rule.cuts(outputs, np.zeros(len(outputs), int))  # The cuts of a set never read y.
    return Decision("set", sign * cuts >= lowest_finite(sign * values))


def _in_order(parts: Parts, values: list[Array]) -> Array:
    joined = np.concatenate(values)
    ordered = np.empty_like(joined)
    ordered[np.concatenate([rows for rows, _ in parts])] = joined
    return ordered
