"""partial_fit: testing a growing sample at sizes fixed in advance, each time with a share of δ."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ltt_sklearn._core._design import Design
from ltt_sklearn._core._grid import Grid
from ltt_sklearn._core._losses import lowest_finite
from ltt_sklearn._core._outcome import Rows
from ltt_sklearn._engine._calibrate import Measured, Scheme, choose_method, restate_risks
from ltt_sklearn._engine._defaults import default_grid
from ltt_sklearn._engine._list_sweep import merge_items
from ltt_sklearn._engine._objective import make_objective
from ltt_sklearn._engine._per_segment import config_in_segment, each_segment
from ltt_sklearn._engine._result import Result, parameter_columns, with_choices
from ltt_sklearn._engine._sample import FitConfig, PendingRows, Sample, make_sample, seed_for
from ltt_sklearn._inputs._lists import Lists, as_table
from ltt_sklearn._saving import PlainState
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._containers import join_rows
from ltt_sklearn._utils._parallel import Workers
from ltt_sklearn._utils._random import Seed
from ltt_sklearn._utils._resuming import check_new_rows, hash_rows, no_rows, record_settings
from ltt_sklearn._utils._validation import listed
from ltt_sklearn.procedures._base import shuffled_rows
from ltt_sklearn.risks._constraints import runs_user_code
from ltt_sklearn.risks._groups import Segments, find_segments
from ltt_sklearn.rules import LabelSet
from ltt_sklearn.rules._base import BoundRule

_WIDE = 1000  # Rows with fewer scores are kept whole, and each look makes its own default grid.


def look_size(first: int, k: int) -> int:
    """Return the number of units that look k tests: the first batch's, times 1.5 to the k."""
    return -(-first * 3**k // 2**k)


def look_share(k: int) -> float:
    """Return look k's share of δ. The shares of all the looks sum to 1."""
    return 5 / ((k + 5) * (k + 6))


@dataclass(frozen=True, eq=False)
class StoredBatches(PlainState, saved_as="stored_batches"):
    """The rows that ``partial_fit`` has been given, in the order in which it tests them."""

    outputs: Array
    truth: Array
    data: dict[str, Any]
    design: Design
    row_hashes: Array  # In the order given.
    first_size: int
    random_state: int  # Drawn at the first batch.
    is_seed_fixed: bool
    last_seed: int
    settings: dict[str, Any]  # From `record_settings`, to find later changes.
    n_looks: int = 0
    seed_reads_scores: bool = True  # False for work that began in format 2.
    is_labelled: bool = True
    grid: Grid | None = None  # If set, each row's items were merged between its thresholds.

    def __len__(self) -> int:
        """Return the number of units."""
        return self.design.n_units

    @property
    def next_size(self) -> int:
        """The number of units that the next look tests."""
        return look_size(self.first_size, self.n_looks)

    def append(self, rows: Any, params: dict[str, Any], config: FitConfig) -> "StoredBatches":
        """Add a batch. If a look will test only a part of it, its units are shuffled."""
        if self.grid is not None:
            rows = _merged(rows, self.grid, config.workers)
        if not isinstance(rows.outputs, Lists) and rows.outputs.shape[1:] != self.outputs.shape[1:]:
            raise ValueError(
                f"Each row's scores have shape {rows.outputs.shape[1:]}, and had shape "
                f"{self.outputs.shape[1:]} in the first batch. Pass the same columns every time."
            )
        design = self.design.read(len(rows), params)
        seed = self._seed(rows, config.rule)
        chained = int(np.random.default_rng([self.last_seed, seed.value]).integers(2**63))
        seed = replace(seed, digest=chained, adds_draw=False)
        places = np.arange(design.n_units)
        if self.next_size < len(self) + design.n_units:
            places = _shuffled_places(design.n_units, seed)
        design, order = design.reorder(places)
        design = self.design.concat(design)
        hashes = _hashes(rows)
        if not design.is_grouped:  # A repeated group is found by its label.
            check_new_rows(no_rows() | {"rows": self.row_hashes}, hashes, "partial_fit")
        rows = rows.take(order)
        return replace(
            self,
            outputs=np.concatenate([self.outputs, rows.outputs]),
            truth=np.concatenate([self.truth, rows.truth]),
            data=join_rows(self.data, rows.data),
            design=design,
            row_hashes=np.append(self.row_hashes, hashes),
            last_seed=seed.value,
        )

    def sample_at(self, look: int, config: FitConfig) -> Sample:
        """Return the sample that a look tests."""
        kept = self.design.rows_of(np.arange(look_size(self.first_size, look)))
        rows = self.rows(config).take(kept)
        seed = self._seed(rows, config.rule)
        return make_sample(rows, config.risks, self.design.take(kept), seed, look)

    def rows(self, config: FitConfig) -> Rows:
        """Return all the rows."""
        return Rows(config.rule.task, self.outputs, self.truth, self.data, self.is_labelled)

    def describe(self) -> dict[str, Any]:
        """Return the entries for a certificate's ``method``."""
        return {
            "n_looks": self.n_looks,
            "n_received": len(self),
            "next_look": self.next_size,
            "random_state": self.random_state,
        }

    def _seed(self, rows: Rows, rule: BoundRule) -> Seed:
        seed = Seed(
            0, self.random_state, is_fixed=self.is_seed_fixed, reads_scores=self.seed_reads_scores
        )
        return seed_for(seed, rows, rule)


def _hashes(rows: Rows) -> Array:
    parts = [rows.outputs, rows.truth] if rows.is_labelled else [rows.outputs]
    return hash_rows(*map(as_table, parts))


def _shuffled_places(n_units: int, seed: Seed) -> Array:
    return seed.stream("batch order").permutation(n_units)


def _can_merge(sample: Sample, config: FitConfig) -> bool:
    """Tell whether the rows are wide, and all that is read of them is counts at thresholds."""
    risks = [*config.risks, *(each.risk for each in config.objectives if each.risk)]
    return (
        isinstance(sample.rows, PendingRows)
        and sample.rows.width > (_WIDE if config.grid is None else len(config.grid))
        and type(config.rule.rule) is LabelSet
        and all(each.measure for each in config.objectives)
        and not any(map(runs_user_code, risks))
    )


def _grid_for_all_looks(sample: Sample, config: FitConfig, delta: float) -> tuple[Grid | None, int]:
    """Return one grid, if there can be one, and the number of units reserved to make it."""
    if config.grid is not None or len(sample) < 2:
        return config.grid, 0
    *_, case, procedure = choose_method(sample, config)
    grid, n_reserved = default_grid(config.rule, sample, case, procedure, delta)
    # A grid of observed scores is valid only under the procedure that it was made for.
    if repr(choose_method(sample, replace(config, grid=grid))[-1]) != repr(procedure):
        return None, 0
    return grid, n_reserved


def _merged(rows: PendingRows, grid: Grid, workers: Workers) -> Rows:
    points = np.unique(lowest_finite(grid.values["threshold"]))
    parts = [merge_items(each.outputs, each.truth, points) for each in rows.batches(workers)]
    outputs, truth = (np.concatenate(each) for each in zip(*parts, strict=True))
    return Rows(rows.task, outputs, truth, rows.data)


def store_first_batch(
    sample: Sample, config: FitConfig, delta: float, settings: dict[str, Any]
) -> StoredBatches:
    """Keep a copy of the first batch, whose size fixes the sizes of all the looks."""
    grid, n_reserved = None, 0
    if _can_merge(sample, config):
        grid, n_reserved = _grid_for_all_looks(sample, config, delta * look_share(0))
    pending: Any = sample.rows
    given = pending.load() if grid is None else _merged(pending, grid, config.workers)
    seed = sample.seed
    design, order = sample.design.reorder(np.arange(len(sample)))
    if n_reserved:  # No look may test them.
        kept = design.rows_of(np.sort(shuffled_rows(len(sample), seed)[n_reserved:]))
        design, order = design.take(kept), order[kept]
    rows = given.take(order)
    assert seed.random_state is not None
    return StoredBatches(
        rows.outputs,
        rows.truth,
        rows.data,
        design,
        row_hashes=_hashes(given),
        first_size=design.n_units,
        random_state=seed.random_state,
        is_seed_fixed=seed.is_fixed,
        last_seed=seed.value,
        settings=record_settings(settings),
        is_labelled=rows.is_labelled,
        grid=grid,
    )


def make_due_looks(
    batches: StoredBatches, result: Any, scheme: Scheme, config: FitConfig, delta: float
) -> tuple[StoredBatches, Result]:
    """Make each look that is due, given the ``result`` of the earlier ones, or None."""
    if batches.grid is not None:
        config = replace(config, grid=batches.grid)
    while batches.next_size <= len(batches):
        sample = batches.sample_at(batches.n_looks, config)
        earlier, result = result, scheme(sample, config, delta * look_share(batches.n_looks))
        if earlier is not None and not _new_segments(earlier, sample.segments):
            result = _with_earlier(result, earlier, sample, config)
        batches = replace(batches, n_looks=batches.n_looks + 1)
    if new := _new_segments(result, _segments_in(batches.rows(config), config)):
        result = _withdrawn(result, new)
    return batches, result


def changes_result(batches: StoredBatches, batch: Any, result: Result, config: FitConfig) -> bool:
    """Tell whether the latest batch makes a look due, or has a segment that was not tested."""
    if batches.next_size <= len(batches):
        return True
    return bool(_new_segments(result, _segments_in(batch, config)))


def _segments_in(rows: Any, config: FitConfig) -> Iterable[Segments | None]:
    """Yield each risk's segments, which are found only if they are asked for."""
    return (find_segments(risk, rows) for risk in config.risks)


def _new_segments(result: Result, by_risk: Iterable[Segments | None]) -> list[str]:
    """Name the segments that one shared λ would have to cover, and that were not tested."""
    if result.is_separate:
        return []
    tested = {(each.risk_index, each.group) for each in result.constraints}
    return [
        segments.name(label)
        for index, segments in enumerate(by_risk)
        for label in (segments.labels if segments else ())
        if segments and (index, segments.name(label)) not in tested
    ]


def _withdrawn(result: Result, new_segments: list[str]) -> Result:
    why = f"No look has tested {listed(new_segments, 10)}, which came later. The next one will."
    parts = []
    for part in result.parts:
        table = {**part.table, "certified": np.zeros_like(part.table["certified"])}
        parts.append(replace(part, table=table, chosen=None, diagnosis=[why]))
    return replace(result, parts=parts)


def _with_earlier(latest: Result, earlier: Result, sample: Sample, config: FitConfig) -> Result:
    """Add the λ that earlier looks certified, and choose among all by the latest rows."""
    kept = [part.certified_only() for part in earlier.parts if part.table["certified"].any()]
    objective = make_objective(latest.objective, config.kind, config.rule.task)
    config = replace(config, objectives=[objective])
    samples = dict(each_segment(sample, config)) if earlier.is_separate else {None: sample}
    parts = list(latest.parts)
    for part in kept:
        own = config_in_segment(config, part.segment) if earlier.is_separate else config
        rows = samples[part.segment]
        values = parameter_columns(part.table)
        grid = Grid(values, None, np.arange(len(part.table["certified"])))
        usefulness = Measured(rows, own, grid, restate_risks(rows, own)).usefulness(None)
        parts.append(replace(part, table={**part.table, "objective": usefulness}))

    # Ties go to the latest look's choice, and then to the smaller p-value.
    best: dict[Any, tuple[Any, ...]] = {}
    for position, part in enumerate(parts):
        is_latest = position < len(latest.parts)
        if is_latest and part.chosen is None:
            continue
        value = np.nan_to_num(part.table["objective"], nan=-np.inf)
        row = part.chosen if is_latest else int(np.lexsort((part.table["p_value"], -value))[0])
        key = (-value[row], not is_latest, part.table["p_value"][row], position, row)
        best[part.segment] = min(best.get(part.segment, key), key)
    choices = {segment: key[-2:] for segment, key in best.items()}
    return replace(latest, parts=with_choices(parts, choices))
