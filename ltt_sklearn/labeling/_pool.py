"""The pool of rows without labels, and the base of the ways to choose among them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ltt_sklearn._calibration._flow import Calibration
from ltt_sklearn._calibration._job import Job, default_objectives, make_job
from ltt_sklearn._calibration._reading import Request, read_rows_for
from ltt_sklearn._calibration._sample import Sample, labels_of, sample_of
from ltt_sklearn._calibration._sampling import Design, Sampling
from ltt_sklearn._certification._objective import make_objective
from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._core._grid import Grid
from ltt_sklearn._core._outcome import Rows
from ltt_sklearn._inputs._labels import check_labels, code_dtype, infer_classes
from ltt_sklearn._inputs._outputs import last_step, model_classes, model_scores
from ltt_sklearn._inputs._reader import ModelReader, run_in_batches
from ltt_sklearn._inputs._task import Task, are_probabilities, classification_task
from ltt_sklearn._saving import Saved
from ltt_sklearn._utils import Array, Setting
from ltt_sklearn._utils._containers import as_array, column_names, count_rows, take_rows
from ltt_sklearn._utils._parallel import Workers
from ltt_sklearn._utils._random import Seed
from ltt_sklearn._utils._validation import declared
from ltt_sklearn.risks import RiskFunction
from ltt_sklearn.risks._constraints import state_risks
from ltt_sklearn.rules import DecisionRule
from ltt_sklearn.rules._base import BoundRule


@dataclass(frozen=True, eq=False)
class ScoredPool(Saved):
    """The outputs and metadata of every row, with the risks and the rule."""

    reader: ModelReader
    outputs: Array
    data: dict[str, Any]
    risks: list[RiskFunction]
    rule: DecisionRule
    kind: str  # Of decision.
    grid: Grid | None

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

    def job(self, workers: Workers) -> Job:
        """Return the settings of a calibration, with the default tests."""
        settings = default_objectives(self.risks, self.bound, self.kind)
        objectives = [make_objective(each, self.kind, self.task) for each in settings]
        return Job(self.risks, self.bound, self.kind, objectives, self.grid, None, None, workers)

    def rows(self, positions: Array, labels: list[Any]) -> Rows:
        """Return some rows with their labels. Where a label is None, a placeholder stands in."""
        outputs = self.outputs[positions]
        truth = placeholder_truth(self.task, outputs)
        if known := [at for at, label in enumerate(labels) if label is not None]:
            truth[known] = self.reader.truth([labels[at] for at in known])
        data = {name: take_rows(values, positions) for name, values in self.data.items()}
        return Rows(self.task, outputs, truth, data)

    def sample(self, rows: Rows, seed: int) -> Sample:
        """Return some rows as independent, unweighted calibration rows."""
        sampling = Sampling(Design(), len(rows))
        return sample_of(rows, labels_of(rows), self.risks, sampling, Seed(seed))


def placeholder_truth(task: Task, outputs: Array) -> Array:
    """Return encoded labels that let a risk be computed where the true ones are not known."""
    if task.kind == "regression":
        return task.own_answer(outputs).copy()
    if task.kind == "multilabel":
        return np.ones((len(outputs), len(task.classes)), bool)
    every_class: Array = np.arange(len(task.classes), dtype=code_dtype(len(task.classes)))
    return np.tile(every_class, len(outputs) // len(every_class) + 1)[: len(outputs)]


def score_pool(
    request: Request, X: Any, data: dict[str, Any], classes: Any, lambda_grid: Any
) -> ScoredPool:
    """Read the pool as a calibrator reads its rows, with stand-ins for the labels."""
    model, method, workers = request.model, request.method, request.workers
    is_multilabel, columns = _is_multilabel(request), column_names(X)
    header = columns if method == "precomputed" else []
    given = None if classes is None or is_multilabel else _check_classes(classes, model)
    if given is None and model_classes(model) is None and isinstance(request.pos_label, str):
        raise ValueError(
            f"pos_label={request.pos_label!r} names a class, but the pool has no labels from which "
            "to read the others. List them all in classes=, in the order of the columns."
        )
    rows, risks, rule = read_rows_for(request, X, _stand_in_labels(request, X, given), data)
    task = rows.task
    if isinstance(rows, Rows):
        outputs = rows.outputs
    else:
        outputs = task.check_outputs(run_in_batches(model_scores, model, method, X, workers))
    if given is not None and model_classes(model) is None:
        if set(task.classes.tolist()) != set(given.tolist()):
            raise ValueError(
                f"classes={given.tolist()[:20]} does not fit outputs of shape {outputs.shape}. "
                "List one label for each column, or leave classes=None for regression."
            )
        # A calibrator sorts the labels that it sees, and these are in the order of the columns.
        order = infer_classes(given, outputs, len(given), header)
        is_second = len(given) == 2 and request.pos_label is None
        pos_label = given.tolist()[1] if is_second else request.pos_label
        task = classification_task(order, method, pos_label, request.abstain_label)
    rows = Rows(task, outputs, placeholder_truth(task, outputs), data)
    settings = {"lambda_grid": lambda_grid, "objective": None, "p_value": None, "procedure": None}
    job = make_job(settings, risks, BoundRule(rule.rule, task), rows, workers)
    is_guessed = method == "precomputed" and request.rule is None and given is None
    if is_guessed and job.kind == "set" and outputs.ndim == 1 and not are_probabilities(outputs):
        raise ValueError(
            "The pool has no labels to show what its one column holds. For predicted numbers, pass "
            "rule=PredictionInterval(). For logits, use FunctionClassifier(classes=[...], "
            'output="logits") as the model.'
        )
    reader = ModelReader(model, task, columns, header if is_multilabel else [], outputs.shape[1:])
    # Precomputed outputs are the user's own array, which may change while the labels come in.
    return ScoredPool(reader, outputs.copy(), data, risks, rule.rule, job.kind, job.grid)


def _stand_in_labels(request: Request, X: Any, given: Array | None) -> Array:
    """Return a y from which the task can be read. Only a multilabel one has an entry a row."""
    model = request.model
    if _is_multilabel(request):
        labels = getattr(model, "classes_", None)
        if labels is None:
            labels = np.atleast_1d(model_scores(model, request.method, take_rows(X, slice(1)))[0])
        return np.ones((count_rows(X), len(labels)), bool)
    classes = model_classes(model) if given is None else given
    return np.arange(2) if classes is None else classes


def _check_classes(classes: Any, model: Any) -> Array:
    given, own = check_labels(as_array(classes), "classes"), model_classes(model)
    if given.ndim != 1 or not len(set(given.tolist())) == len(given) > 1:
        raise ValueError(f"classes must list two or more labels once each; got {given!r}.")
    if own is not None and given.tolist() != own.tolist():
        raise ValueError(
            f"classes={given.tolist()[:20]} differs from the model's own, {own.tolist()[:20]}. "
            "Leave classes=None."
        )
    return given


def _is_multilabel(request: Request) -> bool:
    """Tell whether the rule or the model says that a row has several labels."""
    model = last_step(request.model)[0]
    return (
        (request.rule is not None and declared(request.rule).tasks == ("multilabel",))
        or (hasattr(model, "classes_") and model_classes(model) is None)
        or any(getattr(model, name, False) for name in ("multilabel_", "multilabel"))
    )


Labels = dict[int, Any]  # By position in the pool; None for a skipped row.


class Terms(NamedTuple):
    """The checked settings that a stage is built from."""

    budget: int
    delta: float
    scope: str
    seed: int


class Conclusion(NamedTuple):
    """What a stage found, and the parts of the certificate that depend on how it chose rows."""

    sample: Sample
    found: Calibration
    how: str  # How the rows were chosen, in words.
    assumptions: list[str]
    method: dict[str, Any]  # Replaces entries of the certificate's.


class Stage(Saved, ABC):
    """A way to choose rows, and to certify from their labels. It is given checked input only."""

    pool: ScoredPool

    @property
    @abstractmethod
    def pending(self) -> Array:
        """The rows that were asked for and have no label yet."""

    @property
    @abstractmethod
    def finished(self) -> bool:
        """Whether it needs no more labels."""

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
    def conclude(self, labels: Labels, job: Job) -> Conclusion:
        """Return what all the labels certify."""
