"""Testing a growing sample at sizes fixed in advance, each time with a share of δ."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ltt_sklearn._calibration._batches import Received, receive
from ltt_sklearn._calibration._choice import certified_rows_by_group
from ltt_sklearn._calibration._flow import Calibration, Scheme, usefulness_at
from ltt_sklearn._calibration._job import Job
from ltt_sklearn._calibration._sample import Sample, labels_of, sample_of, seed_for
from ltt_sklearn._calibration._sampling import WEIGHT_NAMES, Design, read_sampling
from ltt_sklearn._calibration._separate import each_group, job_in_group
from ltt_sklearn._certification._certify import parameter_columns
from ltt_sklearn._core._grid import Grid
from ltt_sklearn._core._outcome import Rows
from ltt_sklearn._saving import Saved
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._random import Seed, draw_integer
from ltt_sklearn._utils._resuming import (
    changed_setting,
    check_new_rows,
    hash_rows,
    no_rows,
    record_settings,
)
from ltt_sklearn._utils._validation import listed
from ltt_sklearn.risks._groups import PerGroup
from ltt_sklearn.rules._base import BoundRule

_FROM_LOOK = "This evidence is from the look at the first {{:,.0f}} {}s."
KEEP_THE_SETTINGS = (
    "Adding rows with partial_fit keeps the guarantee. Another model, target or setting needs a "
    "new calibrator and fresh rows."
)


def look_size(first: int, k: int) -> int:
    """Return the number of units that look k tests: the first batch's, times 1.5 to the k."""
    return -(-first * 3**k // 2**k)


def look_share(k: int) -> float:
    """Return look k's share of δ. The shares of all the looks sum to 1."""
    return 5 / ((k + 5) * (k + 6))


@dataclass(frozen=True, eq=False)
class Looks(Saved):
    """All that ``partial_fit`` keeps between calls."""

    settings: dict[str, Any]  # The calibrator's, at the first batch, without the models.
    record: dict[str, Any]  # From `record_settings`, to find later changes.
    received: Received
    row_hashes: Array  # In the order given, which `received` does not keep.
    first_size: int
    random_state: Any  # Drawn at the first batch.
    seed_reads_scores: bool = True  # False for work that began in format 2.
    n_done: int = 0
    found: Calibration | None = None  # The latest look, with what earlier ones certified.

    def seed(self, rows: Rows, rule: BoundRule) -> Seed:
        """Return the seed for some of the rows."""
        is_fixed = self.settings["random_state"] is not None
        base = Seed(0, self.random_state, is_fixed=is_fixed, reads_scores=self.seed_reads_scores)
        return seed_for(base, rows, rule)

    @property
    def last_size(self) -> int:
        """The number of units that the latest look tested."""
        return look_size(self.first_size, self.n_done - 1)

    @property
    def next_size(self) -> int:
        """The number of units that the next look tests."""
        return look_size(self.first_size, self.n_done)


def start_looks(settings: dict[str, Any], sample: Sample, groups: Any) -> Looks:
    """Begin with the first batch, whose size fixes the sizes of all the looks."""
    rows = sample.rows.load()
    received = receive(rows, sample.sampling, groups, sample.seed.value)
    hashes = hash_rows(rows.outputs, rows.truth)
    kept = {name: value for name, value in settings.items() if name not in ("estimator", "rule")}
    return Looks(
        copy.deepcopy(kept),
        record_settings(settings),
        received,
        hashes,
        len(sample),
        sample.seed.random_state,
    )


def looks_from_format_2(looks: Looks, settings: dict[str, Any]) -> Looks:
    """Add the record and the hashes. Format 2 kept no model, and the rule only as text."""
    kept = {name: value for name, value in looks.settings.items() if name != "rule"}
    hashes = hash_rows(looks.received.outputs, looks.received.truth)
    return replace(
        looks,
        settings=kept,
        record=record_settings(settings | kept),
        row_hashes=hashes,
        random_state=draw_integer(kept["random_state"]),
        seed_reads_scores=False,
    )


def check_unchanged(looks: Looks, settings: dict[str, Any]) -> None:
    """Refuse settings that have changed since the first batch."""
    if name := changed_setting(looks.record, settings):
        raise ValueError(
            f"{name.partition('__')[0]} has changed since the first batch, which would void the "
            "guarantee. Set it back, or start a new calibrator on fresh rows."
        )


def add_batch(
    looks: Looks, rows: Rows, rule: BoundRule, design: Design, drawn: dict[str, Any]
) -> Looks:
    """Append a batch. If a look will test only a part of it, its units are shuffled."""
    before = looks.received
    has_weights = before.weights is not None
    for name, was_given, is_given in (
        ("groups", design.is_grouped, "groups" in drawn),
        ("sample_weight or group_weight", has_weights, not drawn.keys().isdisjoint(WEIGHT_NAMES)),
    ):
        if is_given != was_given:
            raise ValueError(
                f"The first batch had {'' if was_given else 'no '}{name}, unlike this one. Pass "
                "the same arguments with every batch."
            )
    hashes = hash_rows(rows.outputs, rows.truth)
    if not design.is_grouped:  # A repeated group is found by its label.
        check_new_rows(no_rows() | {"rows": looks.row_hashes}, hashes, "partial_fit")
    seed = looks.seed(rows, rule)
    seed.value = int(np.random.default_rng([before.seed, seed.value]).integers(2**63))
    batch = receive(rows, read_sampling(design, len(rows), drawn), drawn.get("groups"), seed.value)
    if looks.next_size < len(before) + len(batch):
        batch = batch.shuffled(seed)
    received = before.followed_by(batch)
    return replace(looks, received=received, row_hashes=np.append(looks.row_hashes, hashes))


def first_units(looks: Looks, job: Job, design: Design, n_units: int) -> Sample:
    """Return the sample of the first units."""
    rows, sampling = looks.received.first(n_units, job.rule.task, design)
    return sample_of(rows, labels_of(rows), job.risks, sampling, looks.seed(rows, job.rule))


def so_far(looks: Looks) -> Calibration:
    """Return what the looks have certified, and when the next one comes."""
    assert looks.found is not None
    findings = looks.found.findings
    counts = {
        "n_looks": looks.n_done,
        "n_received": len(looks.received),
        "next_look": looks.next_size,
        "random_state": looks.random_state,
    }
    return replace(looks.found, findings=replace(findings, method=findings.method | counts))


def look(
    looks: Looks, scheme: Scheme, sample_of: Callable[[int], Sample], job: Job, delta: float
) -> Looks:
    """Make each look that is due; ``sample_of(n)`` gives the first n units."""
    while looks.next_size <= len(looks.received):
        sample, k = sample_of(looks.next_size), looks.n_done
        found = _numbered(scheme(sample, job, delta * look_share(k)), sample, k)
        if looks.found is not None and not _new_groups(looks.found, sample):
            found = _with_earlier(looks.found, found, sample, job)
        looks = replace(looks, n_done=k + 1, found=found)
    assert looks.found is not None
    has_groups = any(isinstance(risk, PerGroup) for risk in job.risks)
    if has_groups and (new := _new_groups(looks.found, sample_of(len(looks.received)))):
        return replace(looks, found=_withdrawn(looks.found, new))
    return looks


def _numbered(found: Calibration, sample: Sample, k: int) -> Calibration:
    results = found.findings.results
    n_settings, unit = (
        len(results["certified"]),
        "row" if sample.sampling.codes is None else "group",
    )
    findings = replace(found.findings, results={"look": np.full(n_settings, k), **results})
    note = {} if found.separate else {_FROM_LOOK.format(unit): np.full(n_settings, len(sample))}
    return replace(found, findings=findings, notes={**found.notes, **note})


def _new_groups(found: Calibration, sample: Sample) -> list[str]:
    """Name the groups that one shared λ would have to cover, and that were not tested."""
    if found.separate is not None:
        return []
    tested = {(each.risk_index, each.group) for each in found.findings.constraints}
    return [
        groups.name(label)
        for index, groups in enumerate(sample.groups)
        for label in (groups.labels if groups else ())
        if groups and (index, groups.name(label)) not in tested
    ]


def _withdrawn(found: Calibration, new_groups: list[str]) -> Calibration:
    results = found.findings.results
    results = {**results, "certified": np.zeros_like(results["certified"])}
    why = f"No look has tested {listed(new_groups, 10)}, which came later. The next one will."
    findings = replace(found.findings, results=results, best=None, diagnosis=[why])
    return replace(found, findings=findings)


def _with_earlier(
    earlier: Calibration, found: Calibration, sample: Sample, job: Job
) -> Calibration:
    """Add the λ that earlier looks certified, and choose among all by the latest rows."""
    before, latest = earlier.findings.results, found.findings.results
    kept, start = before["certified"], len(latest["certified"])
    unknown = np.full(len(kept), np.nan)  # Format 2 had no pooled figures.
    results = {
        name: np.concatenate([latest[name], before.get(name, unknown)[kept]]) for name in latest
    }
    notes = {
        text: None if figures is None or old is None else np.concatenate([figures, old[kept]])
        for text, figures in found.notes.items()
        for old in [earlier.notes[text]]
    }
    findings = replace(found.findings, results=results)
    if found.separate is None:
        rows = np.arange(start, len(results["certified"]))
        best = _most_useful(results, rows, findings.best, sample, job, found)
        findings = replace(
            findings, best=best, diagnosis=findings.diagnosis if best is None else []
        )
        return replace(found, findings=findings, notes=notes)
    chosen, members = dict(found.separate.rows), certified_rows_by_group(results)
    for label, part in each_group(sample, job):
        if label in members:
            rows, own = members[label][members[label] >= start], job_in_group(job, label)
            chosen[label] = _most_useful(results, rows, chosen[label], part, own, found)
    return replace(
        found, findings=findings, notes=notes, separate=found.separate.at(results, chosen)
    )


def _most_useful(
    results: dict[str, Array],
    rows: Array,
    best: int | None,
    sample: Sample,
    job: Job,
    found: Calibration,
) -> int | None:
    """Measure the objective of earlier looks' rows again, in place, and return the best row."""
    if not len(rows):
        return best
    values = {name: column[rows] for name, column in parameter_columns(results).items()}
    grid = Grid(values, None, np.arange(len(rows)))
    results["objective"][rows] = usefulness_at(sample, job, grid, found.objective)
    rows = rows[np.argsort(results["p_value"][rows], kind="stable")]
    rows = rows if best is None else np.append(best, rows)
    return int(rows[np.nan_to_num(results["objective"][rows], nan=-np.inf).argmax()])
