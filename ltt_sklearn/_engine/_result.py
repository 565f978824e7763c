"""What a calibration found. Every way of calibrating returns a Result, and every reader uses it."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._core._grid import setting_at
from ltt_sklearn._saving import PlainState
from ltt_sklearn._utils import Array, Setting

Table = dict[str, Array]  # One row for each λ, as in `results_`.


@dataclass(frozen=True, eq=False)
class Part(PlainState, saved_as="result_part"):
    """One grid, tested on one sample: all the rows or one segment's, at one look."""

    table: Table
    constraints: list[Constraint]
    delta: float | None  # Its share.
    chosen: int | None  # The row of the table that is deployed.
    n_units: int = 0  # The size of the sample.
    diagnosis: Sequence[str] = ()  # Why nothing passed.
    figures: Sequence[Array] = ()  # At each λ, for the risks' notes, in their order.
    segment: Any = None
    look: int | None = None

    @property
    def setting(self) -> Setting:
        """The chosen λ."""
        assert self.chosen is not None
        return setting_at(parameter_columns(self.table), self.chosen)

    def promised(self) -> list[Constraint]:
        """Return the constraints, each open one with its bound at the chosen λ if there is one."""
        return [
            each.with_target(self.table[f"{each.name}_bound"].item(self.chosen))
            if each.is_open and self.chosen is not None
            else each
            for each in self.constraints
        ]

    def certified_only(self) -> "Part":
        """Return the part with only its certified rows, and none chosen."""
        kept = self.table["certified"]
        table = {name: column[kept] for name, column in self.table.items()}
        return replace(self, table=table, chosen=None, figures=[f[kept] for f in self.figures])


@dataclass(frozen=True, eq=False)
class Result(PlainState, saved_as="result"):
    """The parts that were tested, the latest look's first, and the tools that tested them."""

    parts: list[Part]
    guarantee: str
    method: dict[str, Any]  # For the certificate.
    objective: Any = None  # In the form that a user would pass.
    p_values: Sequence[Any] = ()  # One for each risk, if plug-ins made the tests.
    procedure: Any = None
    fallback: Setting | None = None  # The λ for uncertified rows, if the method settles it.
    segment_title: str | None = None  # Set if each segment has its own λ.
    untested_segments: Sequence[Any] = ()

    @property
    def is_separate(self) -> bool:
        """Whether each segment has its own λ."""
        return self.segment_title is not None

    @property
    def latest(self) -> list[Part]:
        """The parts of the latest look that tested anything: one, or one for each segment."""
        return [p for p in self.parts if p.look == self.parts[0].look and p.constraints]

    @property
    def chosen(self) -> dict[Any, Part]:
        """The part with the λ in use, by segment. The key is None for a λ that all rows share."""
        return {part.segment: part for part in self.parts if part.chosen is not None}

    @property
    def is_certified(self) -> bool:
        """Whether a λ is certified, in every segment that was tested."""
        return 0 < len(self.chosen) == len(self.latest)

    @property
    def constraints(self) -> list[Constraint]:
        """What was tested. An open target is the bound at the chosen λ."""
        return [each for part in self.latest for each in part.promised()]

    def table(self) -> Table:
        """Return all the parts as one table."""
        first = self.parts[0]
        sizes = [len(part.table["certified"]) for part in self.parts]
        table = {}
        if first.look is not None:
            table["look"] = np.repeat([part.look for part in self.parts], sizes)
        if self.is_separate:
            table["group"] = np.fromiter((p.segment for p in self.parts), object).repeat(sizes)
        if len(self.parts) == 1:
            return table | first.table
        for name in dict.fromkeys(name for part in self.parts for name in part.table):
            columns = [
                part.table[name] if name in part.table else np.full(size, np.nan)
                for part, size in zip(self.parts, sizes, strict=True)
            ]
            table[name] = np.concatenate(columns)
        return table

    def best(self) -> Any:
        """Return the chosen λ or, by segment, each one's λ or None. None if nothing passed."""
        settings = {segment: part.setting for segment, part in self.chosen.items()}
        if not (settings and self.is_separate):
            return settings.get(None)
        return {part.segment: settings.get(part.segment) for part in self.latest}

    def certified_settings(self) -> list[Any]:
        """Return all that :meth:`choose` accepts."""
        return [
            {part.segment: setting} if self.is_separate else setting
            for part in self.parts
            for setting in certified_lambdas(part.table)
        ]

    def choose(self, wanted: Any) -> "Result | None":
        """Return the result with this λ chosen, or a λ for some segments; None if not certified."""
        if not self.is_separate:
            wanted = {None: wanted}
        elif isinstance(wanted, Mapping):
            failed = {part.segment for part in self.latest}.difference(self.chosen)
            wanted = {s: each for s, each in wanted.items() if each is not None or s not in failed}
        else:
            return None
        found = {}
        for position, part in enumerate(self.parts):
            row = find_certified(part.table, wanted.get(part.segment))
            if row is not None:
                found[part.segment] = position, row
        if not found or len(found) < len(wanted):
            return None
        parts = with_choices(self.parts, found)
        return replace(self, parts=parts, method={**self.method, "chosen_by": "user"})


def with_choices(parts: list[Part], choices: Mapping[Any, tuple[int, int]]) -> list[Part]:
    """Return the parts with, for some segments, the part at a position and its row chosen."""
    changed = list(parts)
    for position, part in enumerate(parts):
        if part.segment in choices:
            at, row = choices[part.segment]
            changed[position] = replace(part, chosen=row if at == position else None)
    return changed


def parameter_columns(results: dict[str, Array]) -> dict[str, Array]:
    """Return the values of each parameter in a ``results_`` table."""
    return {key[6:]: values for key, values in results.items() if key.startswith("param_")}


def certified_lambdas(results: dict[str, Array]) -> list[Setting]:
    """Return the certified λ of a ``results_`` table."""
    columns = parameter_columns(results)
    return [setting_at(columns, index) for index in np.flatnonzero(results["certified"]).tolist()]


def find_certified(results: dict[str, Array], setting: Any) -> int | None:
    """Return the last row of a ``results_`` table that certifies this λ, if there is one."""
    columns = parameter_columns(results)
    if not columns or not isinstance(setting, Mapping) or set(setting) != set(columns):
        return None
    rows = np.flatnonzero(results["certified"])
    for name, column in columns.items():
        rows = rows[[_is_same(value, setting[name]) for value in column[rows].tolist()]]
    return int(rows[-1]) if len(rows) else None


def _is_same(first: Any, second: Any) -> bool:
    if isinstance(first, (numbers.Real, str)) and isinstance(second, (numbers.Real, str)):
        return bool(first == second)
    return repr(first) == repr(second)
