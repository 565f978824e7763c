"""The pool: the model's outputs on rows without labels, and what is to be certified on them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ltt_sklearn._calibration._grids import user_grid
from ltt_sklearn._calibration._job import Job, default_objectives, default_risk, default_rule
from ltt_sklearn._calibration._reading import Request, _plain_task, _says_regression
from ltt_sklearn._calibration._sample import Sample, labels_of, sample_of
from ltt_sklearn._calibration._sampling import Design, Sampling
from ltt_sklearn._certification._objective import make_objective
from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._core._grid import Grid
from ltt_sklearn._core._outcome import Rows
from ltt_sklearn._model._classes import infer_classes
from ltt_sklearn._model._labels import check_labels, code_dtype
from ltt_sklearn._model._outputs import last_step, model_classes, model_scores
from ltt_sklearn._model._reader import ModelReader, run_in_batches
from ltt_sklearn._model._task import Task, classification_task
from ltt_sklearn._utils._containers import as_array, column_names, take_rows
from ltt_sklearn._utils._declarations import declared
from ltt_sklearn._utils._parallel import Workers
from ltt_sklearn._utils._random import Seed
from ltt_sklearn._utils._saving import Saved
from ltt_sklearn._utils._typing import Array
from ltt_sklearn.risks import RiskFunction
from ltt_sklearn.risks._stating import state_risks
from ltt_sklearn.rules import DecisionRule
from ltt_sklearn.rules._bound import BoundRule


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
        return sample_of(rows, labels_of(rows), self.risks, sampling, Seed(seed), None)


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
    """Run the model once, and work out the task, the risks and the rule without any label."""
    model, method, outputs = request.model, request.method, None
    if classes is None and _says_regression(request):
        task = _plain_task(request, "regression", np.empty(0))
    else:
        run = declared(request.rule).outputs if request.rule else model_scores
        outputs = run_in_batches(run, model, method, X, request.workers)
        task = _classification(request, X, outputs, classes)
    risks = request.risks or [default_risk(task)]
    rule = BoundRule(request.rule or default_rule(task, risks), task)
    if outputs is None:
        outputs = run_in_batches(rule.tags.outputs, model, method, X, request.workers)
    task.check_outputs(outputs, rule.takes_extra_columns)
    if rule.tags.check is not None:
        rule.tags.check(task, outputs)
    if rule.tags.declines:
        task.declined_label()  # Fail before any label is spent, if there is none.
    grid = user_grid(lambda_grid, rule.rule)
    kind = rule.tags.kind or rule.decide(outputs, (grid or [{}])[0]).kind
    columns = column_names(X)
    label_columns = columns if task.kind == "multilabel" and method == "precomputed" else []
    reader = ModelReader(model, task, columns, label_columns, outputs.shape[1:])
    # Precomputed outputs are the user's own array, which may change while the labels come in.
    return ScoredPool(reader, outputs.copy(), data, risks, rule.rule, kind, grid)


def _classification(request: Request, X: Any, outputs: Array, given: Any) -> Task:
    width, pos_label = 2 if outputs.ndim == 1 else outputs.shape[1], request.pos_label
    if _is_multilabel(request):
        return _plain_task(request, "multilabel", np.arange(width))
    classes = model_classes(request.model)
    if given is not None:
        given = check_labels(as_array(given), "classes")
        if given.ndim != 1 or not len(set(given.tolist())) == len(given) > 1:
            raise ValueError(f"classes must list two or more labels once each; got {given!r}.")
        if classes is not None and given.tolist() != classes.tolist():
            raise ValueError(
                f"classes={given.tolist()[:20]} differs from the model's own, "
                f"{classes.tolist()[:20]}. Leave classes=None."
            )
    if classes is None:
        classes = np.arange(width) if given is None else given
        if pos_label is None and len(classes) == 2:
            pos_label = classes.tolist()[1]
        if request.method == "precomputed" and len(classes) == width:
            classes = infer_classes(classes, outputs, width, column_names(X))
    return classification_task(classes, request.method, pos_label, request.abstain_label)


def _is_multilabel(request: Request) -> bool:
    """Tell whether the rule or the model says that a row has several labels."""
    model = last_step(request.model)[0]
    return (
        (request.rule is not None and declared(request.rule).tasks == ("multilabel",))
        or (hasattr(model, "classes_") and model_classes(model) is None)
        or bool(getattr(model, "multilabel_", False))
    )
