"""The labelled rows that ``partial_fit`` has been given so far, in the order that it tests them."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ltt_sklearn._calibration._sampling import Design, Sampling
from ltt_sklearn._core._outcome import Rows
from ltt_sklearn._inputs._labels import encode_groups, show_group
from ltt_sklearn._inputs._reader import ModelReader, run_in_batches
from ltt_sklearn._inputs._task import Task
from ltt_sklearn._inputs._wrapper import collect_metadata, read_rows
from ltt_sklearn._saving import Saved
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._containers import as_array, join_rows
from ltt_sklearn._utils._parallel import Workers
from ltt_sklearn._utils._random import Seed
from ltt_sklearn._utils._validation import listed
from ltt_sklearn.rules._base import BoundRule


@dataclass(frozen=True, eq=False)
class Received(Saved):
    """Rows, each with the place of its unit in the order of testing."""

    outputs: Array
    truth: Array
    data: dict[str, Any]
    places: Array
    weights: Array | None
    groups: frozenset[Any]  # The labels of the units, if those are groups.
    seed: int

    def __len__(self) -> int:
        """Return the number of units."""
        return int(self.places.max()) + 1

    def shuffled(self, seed: Seed) -> "Received":
        """Put the units in a random order."""
        return replace(self, places=seed.stream("batch order").permutation(len(self))[self.places])

    def followed_by(self, batch: "Received") -> "Received":
        """Return these rows and then the batch's."""
        if shared := self.groups & batch.groups:
            raise ValueError(
                f"The groups {listed(sorted(map(show_group, shared)), 5)} were in an earlier batch "
                "too. Pass all the rows of a group in one batch."
            )
        if batch.outputs.shape[1:] != self.outputs.shape[1:]:
            raise ValueError(
                f"Each row's scores have shape {batch.outputs.shape[1:]}, and had shape "
                f"{self.outputs.shape[1:]} in the first batch. Pass the same columns every time."
            )
        return Received(
            join_rows(self.outputs, batch.outputs),
            join_rows(self.truth, batch.truth),
            join_rows(self.data, batch.data),
            join_rows(self.places, batch.places + len(self)),
            None if self.weights is None else join_rows(self.weights, batch.weights),
            self.groups | batch.groups,
            batch.seed,
        )

    def first(self, n_units: int, task: Task, design: Design) -> tuple[Rows, Sampling]:
        """Return the rows of the first units."""
        kept = np.flatnonzero(self.places < n_units)
        kept = kept[np.argsort(self.places[kept], kind="stable")]
        rows = Rows(task, self.outputs, self.truth, self.data)
        return rows.take(kept), self.sampling(design).take(kept)

    def sampling(self, design: Design) -> Sampling:
        """Return the group and the weight of every row."""
        return Sampling(design, len(self), self.places if design.is_grouped else None, self.weights)


def receive(rows: Rows, sampling: Sampling, groups: Any, seed: int) -> Received:
    """Keep a copy of one batch, which the caller may then overwrite."""
    rows = rows.take(np.arange(len(rows)))
    places = np.arange(len(rows)) if sampling.codes is None else sampling.codes.copy()
    labels = [] if sampling.codes is None else encode_groups(groups, "groups")[1]
    weights = None if sampling.weights is None else sampling.weights.copy()
    return Received(rows.outputs, rows.truth, rows.data, places, weights, frozenset(labels), seed)


def read_more_rows(
    reader: ModelReader,
    rule: BoundRule,
    X: Any,
    y: Any,
    needs: tuple[str, ...],
    params: dict[str, Any],
    workers: Workers,
) -> Rows:
    """Read a later batch as the first one was read."""
    truth, X = reader.truth(y), read_rows(reader.model, X, y, params)[0]
    run = partial(run_in_batches, rule.tags.outputs, workers=workers)
    outputs = reader.outputs(X, run, rule.takes_extra_columns)
    if rule.tags.check is not None:
        rule.tags.check(reader.task, outputs)
    return Rows(reader.task, outputs, truth, collect_metadata(X, needs, params))


def check_classes(classes: Any, task: Task) -> None:
    """Refuse ``classes`` that are not the model's."""
    if classes is not None and set(as_array(classes).tolist()) != set(task.classes.tolist()):
        raise ValueError(
            f"classes is {as_array(classes).tolist()[:20]}, and the scores are for the classes "
            f"{task.classes.tolist()[:20]}. Pass those, or leave classes=None."
        )
