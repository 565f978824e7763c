"""The pool of rows without labels, and the base of the ways to choose among them."""

import copy
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ltt_sklearn._calibrator._reading import ReadOptions, make_config, read_first_rows
from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._core._design import Design
from ltt_sklearn._core._grid import Grid
from ltt_sklearn._core._outcome import Rows
from ltt_sklearn._engine._defaults import default_objectives
from ltt_sklearn._engine._objective import make_objective
from ltt_sklearn._engine._result import Result
from ltt_sklearn._engine._sample import FitConfig, Sample, make_sample
from ltt_sklearn._inputs._labels import as_target
from ltt_sklearn._inputs._outputs import (
    Task,
    are_probabilities,
    placeholder_truth,
)
from ltt_sklearn._inputs._reader import Inputs, Reader
from ltt_sklearn._saving import PlainState
from ltt_sklearn._utils import Array, Setting
from ltt_sklearn._utils._containers import take_rows
from ltt_sklearn._utils._parallel import Workers
from ltt_sklearn._utils._random import Seed
from ltt_sklearn.risks import Agreement, RiskFunction
from ltt_sklearn.risks._constraints import state_risks, ungrouped
from ltt_sklearn.risks._groups import is_by_class
from ltt_sklearn.rules import Cascade, DecisionRule
from ltt_sklearn.rules._base import BoundRule, last_answers
from ltt_sklearn.rules._cascade import first_model_only, run_later_model


@dataclass(frozen=True, eq=False)
class ScoredPool(PlainState, saved_as="pool"):
    """The outputs and metadata of every row, with the risks and the rule."""

    reader: Reader
    outputs: Array
    data: dict[str, Any]
    risks: list[RiskFunction]
    rule: DecisionRule
    kind: str  # Of decision.
    grid: Grid | None
    index: Array | None = None  # Of a pandas X.

    def __len__(self) -> int:
        return len(self.outputs)

    @property
    def task(self) -> Task:
        """What the outputs mean."""
        return self.reader.task

    @property
    def bound(self) -> BoundRule:
        """The rule, applied to the task."""
        return BoundRule(self.rule, self.task)

    def constraints(self) -> list[Constraint]:
        """Return one for each risk."""
        rule = self.bound
        return state_risks(self.risks, self.kind, rule.tags.growth, rule.name)

    def config(self, workers: Workers) -> FitConfig:
        """Return the settings of a calibration, with the default tests."""
        names = default_objectives(self.risks, self.bound, self.kind)
        objectives = [make_objective(each, self.kind, self.task) for each in names]
        config = FitConfig(self.risks, self.bound, self.kind, objectives, self.grid)
        return replace(config, workers=workers, may_choose_rows=False)

    @property
    def tables(self) -> Array:
        """A cascade's outputs by row, model and class: a view, with NaN for calls not yet made."""
        return self.outputs.reshape(len(self), len(self.bound.tags.costs), -1)

    def has_gaps(self, positions: Array) -> bool:
        """Tell whether a later model of a cascade has yet to run on some of these rows."""
        return bool(first_model_only(self.rule) and np.isnan(self.outputs[positions]).any())

    def fill_gaps(self, X: Any, positions: Array) -> None:
        """Run the later models on the rows that they lack. Each result is kept at once."""
        tables, model, method = self.tables, self.reader.model, self.task.method
        for stage in range(1, tables.shape[1]):
            if len(rows := positions[np.isnan(tables[positions, stage, 0])]):
                tables[rows, stage] = run_later_model(
                    self.rule, stage, model, method, take_rows(X, rows), tables.shape[2]
                )

    def last_labels(self, positions: Array) -> list[Any]:
        """Return the answers of a cascade's last model."""
        return self.task.decode(last_answers(self.bound.view(self.outputs[positions]))).tolist()

    def rows(self, positions: Array, labels: list[Any]) -> Rows:
        """Return some rows with their labels. Where a label is None, a placeholder stands in."""
        outputs = self.outputs[positions]
        truth = placeholder_truth(self.task, outputs)
        if known := [at for at, label in enumerate(labels) if label is not None]:
            truth[known] = self.task.encode(as_target([labels[at] for at in known]))
        return Rows(self.task, outputs, truth, take_rows(self.data, positions))

    def sample(self, rows: Rows, seed: int) -> Sample:
        """Return some rows as independent, unweighted calibration rows."""
        return make_sample(rows, self.risks, Design(n_units=len(rows)), Seed(seed))


def needs_labels(risks: list[RiskFunction], rule: Any) -> bool:
    """Return False if the last model of a cascade gives all that the risks read."""
    compare = [type(ungrouped(risk)) is Agreement and not is_by_class(risk) for risk in risks]
    return not (type(rule) is Cascade and compare and all(compare))


def score_pool(
    estimator: Any, options: ReadOptions, inputs: Inputs, needs: tuple[str, ...], workers: Workers
) -> ScoredPool:
    """Read the pool as a calibrator reads its rows, with no labels."""
    options = options._replace(run=first_model_only(options.rule))
    reader, rows, risks, rule = read_first_rows(options, inputs, needs, workers)
    rows = rows.load()
    config = make_config(estimator, risks, rule, rows, workers)
    is_guessed = options.method == "precomputed" and options.rule is options.classes is None
    is_one_number = rows.outputs.ndim == 1 and not are_probabilities(rows.outputs)
    if is_guessed and config.kind == "set" and is_one_number:
        raise ValueError(
            "The pool has no labels to show what its one column holds. For predicted numbers, pass "
            "rule=PredictionInterval(). For logits, use FunctionClassifier(classes=[...], "
            'output="logits") as the model.'
        )
    # These may be the user's own arrays, which can change while the labels come in.
    outputs, data = rows.outputs.copy(), copy.deepcopy(rows.data)
    index = inputs.X.index.to_numpy() if hasattr(inputs.X, "iloc") else None
    return ScoredPool(reader, outputs, data, risks, rule.rule, config.kind, config.grid, index)


Labels = dict[int, Any]  # By position in the pool; None for a skipped row.


class LabelingConfig(NamedTuple):
    """The checked settings that a sampler is built from."""

    budget: int
    delta: float
    scope: str
    seed: int
    random_state: int | None


class Sampler(PlainState, ABC):
    """A way to choose rows, and to certify from their labels. It is given checked input only."""

    pool: ScoredPool
    rows_chosen: str  # For the certificate.

    @property
    @abstractmethod
    def pending(self) -> Array:
        """The rows that were asked for and have no label yet."""

    @property
    @abstractmethod
    def finished(self) -> bool:
        """Whether it needs no more labels."""

    @property
    def planned(self) -> Array:
        """The rows without a label that it is sure to ask for."""
        return self.pending

    @property
    def certified_so_far(self) -> Setting | None:
        """The most useful λ that has passed, if it tests as the labels come."""
        return None

    @abstractmethod
    def ask(self, n_rows: int) -> Array:
        """Return up to ``n_rows`` rows to label, the pending ones first."""

    @abstractmethod
    def check(self, rows: Array, labels: list[Any]) -> None:
        """Raise an error if it cannot use these labels."""

    @abstractmethod
    def tell(self, rows: Array, labels: list[Any]) -> None:
        """Take the labels of some pending rows."""

    @abstractmethod
    def conclude(self, labels: Labels, config: FitConfig) -> tuple[Sample, Result]:
        """Return the labelled rows, and what they certify."""
