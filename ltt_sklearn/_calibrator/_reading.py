"""A calibrator's first rows: the task, the default risk and rule, and the model's one pass."""

import copy
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ltt_sklearn._core._grid import Grid
from ltt_sklearn._core._outcome import Rows, make_rows, row_width
from ltt_sklearn._engine._defaults import default_objectives, default_risk, default_rule, user_grid
from ltt_sklearn._engine._objective import make_objective
from ltt_sklearn._engine._sample import FitConfig, PendingRows
from ltt_sklearn._inputs._functions import FunctionClassifier
from ltt_sklearn._inputs._labels import NO_LABELS, check_labels, distinct_labels, infer_classes
from ltt_sklearn._inputs._lists import Lists, label_lists
from ltt_sklearn._inputs._outputs import (
    Task,
    classification_task,
    is_regression_model,
    last_step,
    model_classes,
    model_lists,
    model_scores,
    sum_to_one,
)
from ltt_sklearn._inputs._reader import (
    Inputs,
    Reader,
    check_direction,
    note_logits,
    run_in_batches,
    warn_if_worse_than_chance,
)
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._containers import as_array, column_names, count_rows, take_rows
from ltt_sklearn._utils._parallel import BATCH_CELLS, Workers
from ltt_sklearn._utils._validation import check_plugin, declared
from ltt_sklearn.risks import (
    AbstentionRate,
    Agreement,
    Coverage,
    HitRate,
    NoFalseItems,
    RiskFunction,
    SelectionRate,
)
from ltt_sklearn.risks._constraints import (
    as_risks,
    is_about_agreement,
    runs_user_code,
    state_risks,
    ungrouped,
)
from ltt_sklearn.risks._groups import check_by, is_by_class
from ltt_sklearn.rules import (
    Cascade,
    DecisionRule,
    LabelSet,
    RuleTags,
    Threshold,
    TopK,
    UncertaintyAbstention,
)
from ltt_sklearn.rules._base import BoundRule, fitted_copy, last_answers
from ltt_sklearn.rules._cascade import check_stored_outputs

_LONG_LIST = 256  # With batch_size, shorter lists are kept, so that no row is scored twice.


class ReadOptions(NamedTuple):
    """The settings that decide how rows are read. None stands for a default."""

    risks: list[RiskFunction] | None
    rule: DecisionRule | None
    grid: Grid | None
    pos_label: Any
    abstain_label: Any
    classes: Array | None  # All the labels, where y may lack some.
    model: Any = None
    method: str = ""
    run: Callable[[Any, str, Any], Array] | None = None  # Replaces the rule's `outputs`.


def check_options(estimator: Any, classes: Any = None) -> ReadOptions:
    """Check and copy an estimator's risks and rule, before its model is trained or run."""
    risks = None if estimator.risk is None else copy.deepcopy(as_risks(estimator.risk))
    for risk in risks or ():
        check_by(risk)
    rule = grid = None
    if estimator.rule is not None:
        hint = "Wrap a function in FunctionRule."
        rule = fitted_copy(check_plugin(estimator.rule, "rule", DecisionRule, hint))
        grid = user_grid(estimator.lambda_grid, rule)
    classes = None if classes is None else check_labels(as_array(classes), "classes")
    return ReadOptions(risks, rule, grid, estimator.pos_label, estimator.abstain_label, classes)


def check_cascade_risks(options: ReadOptions, has_labels: bool) -> None:
    """Refuse a bad target, or a lack of labels, before a cascade's costly models are run."""
    if not isinstance(options.rule, Cascade) or options.risks is None:
        return
    state_risks(options.risks, "label", {}, type(options.rule).__name__)
    for risk in () if has_labels else options.risks:
        is_free = isinstance(ungrouped(risk), (AbstentionRate, Agreement, SelectionRate))
        if is_by_class(risk) or not (is_free or runs_user_code(risk)):
            raise ValueError(
                f"{NO_LABELS} {risk!r} needs labels. Without them, certify Agreement with the "
                "last model."
            )


def read_first_rows(
    options: ReadOptions, inputs: Inputs, needs: Iterable[str], workers: Workers
) -> tuple[Reader, Rows | PendingRows, list[RiskFunction], BoundRule]:
    """Run the model once. Return how to read later rows, these rows, the risks and the rule."""
    model, method, X = options.model, options.method, inputs.X
    data = inputs.metadata(needs)
    if method == "precomputed":
        _check_only_scores(options, X, data)
    is_cascade = options.rule is not None and declared(options.rule).has_stages
    if not is_cascade and any(map(is_about_agreement, options.risks or ())):
        options = _read_as_free_text(options, inputs)
    y = _stand_in_labels(options, X) if inputs.y is None else inputs.y
    if y.ndim == 1 and "groups" in inputs.params:
        _refuse_items_as_rows(options)
    outputs = None
    if _has_lists(options, inputs):
        y = label_lists(y[:, None] if y.ndim == 1 else y)
        task = _plain_task(options, "multilabel", np.arange(0))
    elif y.ndim == 2:
        task = _plain_task(options, "multilabel", np.arange(y.shape[1]))
    elif _says_regression(options):
        if inputs.y is None and options.classes is not None:
            raise ValueError("The model predicts numbers. Leave classes=None for regression.")
        task = _plain_task(options, "regression", np.empty(0))
    else:
        run = declared(options.rule).outputs if options.rule else model_scores
        outputs = run_in_batches(options.run or run, model, method, X, workers)
        task = _task_from_outputs(options, X, y, outputs)
        if inputs.y is None:
            task = _with_given_classes(options, task, X, outputs)
    if task.kind == "binary" and outputs is not None and (outputs.ndim == 1 or sum_to_one(outputs)):
        _refuse_items_as_rows(options)
    risks = options.risks or [default_risk(task)]
    rule = BoundRule(options.rule or default_rule(task, risks), task)

    columns, label_columns = column_names(X), []
    if task.kind == "multilabel":
        label_columns = columns if method == "precomputed" and columns else inputs.label_columns
        is_large = inputs.n_rows * row_width(task, y) > BATCH_CELLS
        is_batched = workers.batch_size is not None
        if task.has_lists:
            label_columns = []
            is_batched = is_batched and (is_large or row_width(task, y) > _LONG_LIST)
        is_plain = rule.tags.cuts and rule.tags.outputs in (model_scores, model_lists)
        can_wait = is_plain and inputs.y is not None
        if can_wait and (is_batched or (is_large and method == "precomputed")):
            shape = None if task.has_lists else task.classes.shape
            pending = _pending(task, model, inputs._replace(y=y), data, workers)
            return Reader(model, task, columns, label_columns, shape), pending, risks, rule
    if outputs is None or (options.rule is None and isinstance(rule.rule, UncertaintyAbstention)):
        outputs = run_in_batches(rule.tags.outputs, model, method, X, workers)
    task.check_outputs(outputs, rule.takes_extra_columns)
    if rule.tags.check is not None:
        rule.tags.check(task, outputs)
    if is_cascade and method == "precomputed" and inputs.y is None:
        check_stored_outputs(outputs, len(rule.tags.costs))
    rows = make_rows(task, outputs, None if inputs.y is None else task.encode(y), data)
    shape = None if task.has_lists else outputs.shape[1:]
    return Reader(model, task, columns, label_columns, shape), rows, risks, rule


def _check_only_scores(options: ReadOptions, X: Any, data: dict[str, Any]) -> None:
    """Refuse an amount or a segment among precomputed scores, where the rule would read it too."""
    names = column_names(X)
    if len(names) < 2 or (options.rule is not None and declared(options.rule).kind is None):
        return
    if shared := [name for name in data if name in names]:
        raise ValueError(
            f"With estimator='precomputed', every column of X is a score, and {shared[0]!r} would "
            f"be read as one. Take it out of X, and pass it as {shared[0]}=... beside X and y."
        )


def _pending(
    task: Task, model: Any, inputs: Inputs, data: dict[str, Any], workers: Workers
) -> PendingRows:
    positions = np.arange(inputs.n_rows)
    return PendingRows(task, model, inputs.X, inputs.y, data, positions, workers.batch_size)


def read_more_rows(
    reader: Reader,
    rule: BoundRule,
    inputs: Inputs,
    needs: Iterable[str],
    workers: Workers,
    can_wait: bool = False,
) -> Rows | PendingRows:
    """Read a later batch as the first one was read. If it can wait, the model is not run yet."""
    if can_wait:
        return _pending(reader.task, reader.model, inputs, inputs.metadata(needs), workers)
    truth = None if inputs.y is None else reader.task.encode(inputs.y)
    data = inputs.metadata(needs)
    run = partial(run_in_batches, rule.tags.outputs, workers=workers)
    outputs = reader.outputs(inputs.X, run, rule.takes_extra_columns)
    if rule.tags.check is not None:
        rule.tags.check(reader.task, outputs)
    return make_rows(reader.task, outputs, truth, data)


def make_config(
    estimator: Any, risks: list[RiskFunction], rule: BoundRule, rows: Any, workers: Workers
) -> FitConfig:
    """Work out what to test, from the estimator's settings."""
    grid = user_grid(estimator.lambda_grid, rule.rule)
    kind = rule.tags.kind or rule.decide(rows.load().outputs, (grid or [{}])[0]).kind
    if rule.tags.declines:
        rule.task.declined_label()  # Fail now, and not in production, if there is none.
    p_value, procedure = estimator.p_value, estimator.procedure
    has_own = estimator.objective is not None
    config = FitConfig(risks, rule, kind, [], grid, p_value, procedure, workers, has_own)
    _ = config.stated  # Name a risk that the rule cannot serve, before its objective fails too.
    if has_own:
        names: Any = [estimator.objective]
    elif getattr(rows, "is_labelled", True):
        names = default_objectives(risks, rule, kind)
    else:
        selects = kind == "label" and rule.tags.reads == "score" and not rule.tags.declines
        names = [rule.tags.objective or ("selected" if selects else "answered")]
    config.objectives.extend(make_objective(name, kind, rule.task) for name in names)
    return config


def check_scores(rows: Any, rule: BoundRule, is_direction_stated: bool = True) -> list[str]:
    """Return the signs that the rule would misread the scores, and warn of the grave ones."""
    if not (isinstance(rows, Rows) and len(rows)):
        return []
    task, outputs, truth = rule.task, rows.outputs, rows.truth
    by_class = rule.tags.reads == "class_scores"
    if by_class and rule.tags.has_stages:
        tables = rule.view(outputs)
        truth = truth if rows.is_labelled else last_answers(tables)
        found = note_logits(task, tables[:, 0])
        for k in range(tables.shape[1]):
            whose = f"The scores of model {k} of the cascade"
            found += warn_if_worse_than_chance(task, tables[:, k], truth, whose)
        return found
    if rule.takes_extra_columns or not rows.is_labelled:
        return []
    if not is_direction_stated:
        check_direction(task, outputs, truth, "pos_label")
    found = note_logits(task, outputs) if by_class else []
    return found + warn_if_worse_than_chance(task, outputs, truth)


def _read_as_free_text(options: ReadOptions, inputs: Inputs) -> ReadOptions:
    """Outside a cascade, ``Agreement`` needs one confidence a row, and whether it matched."""
    tags = declared(options.rule or Threshold())
    labels = options.classes if inputs.y is None else inputs.y
    is_flag = labels is None or (labels.ndim == 1 and set(labels.tolist()) <= {0, 1})
    is_implied = options.rule is not None or (
        options.method == "precomputed" and as_array(inputs.X).size == inputs.n_rows
    )
    is_threshold = is_implied and tags.reads == "score" and not tags.declines
    if not (is_threshold and (is_flag or options.pos_label is not None)):
        raise ValueError(
            "Agreement needs a costly model to agree with. For classifiers, pass "
            "rule=Cascade([large]) and call fit(X). For free text, pass rule=Threshold(), with the "
            "confidence in the cheap answer as the score, and y True where that answer matched."
        )
    return options._replace(pos_label=1) if options.pos_label is None else options


def _has_lists(options: ReadOptions, inputs: Inputs) -> bool:
    """Tell whether the rows are lists, which may happen to have one length."""
    if not isinstance(inputs.y, np.ndarray):
        return isinstance(inputs.y, Lists)
    if inputs.y.ndim == 1:  # Lists of one label each were read as a column.
        is_listed = options.method == "precomputed" and isinstance(inputs.X, list)
        if not (is_listed and np.shape(inputs.X[0]) == (1,)):
            return False
    model = last_step(options.model)[0]
    if len(inputs.label_columns) > 1 or hasattr(model, "classes_"):
        return False
    if options.method == "precomputed" and len(column_names(inputs.X)) > 1:
        return False
    if options.rule is not None and type(options.rule) not in (LabelSet, TopK):
        return False
    return bool(_for_lists(options)) or isinstance(model, FunctionClassifier)


def _for_lists(options: ReadOptions) -> list[Any]:
    """Return the rule and the risks that are about several items in each row."""
    plugins = [options.rule, *map(ungrouped, options.risks or ())]
    return [each for each in plugins if isinstance(each, (HitRate, NoFalseItems, TopK))]


def _refuse_items_as_rows(options: ReadOptions) -> None:
    """Refuse a risk or rule for lists, which would certify sets of the rows' classes instead."""
    plugins = _for_lists(options)
    if any(isinstance(ungrouped(risk), Coverage) for risk in options.risks or ()):
        plugins = [each for each in plugins if each is not options.rule]  # The top k classes.
    if plugins:
        raise ValueError(
            f"{plugins[-1]!r} needs a list of scores and a list of 0/1 labels for each answer or "
            "query, and each of these rows is one item. Gather them first, as in "
            "frame.groupby('query').agg(list). For sets of a classifier's classes, use Coverage."
        )


def _plain_task(options: ReadOptions, kind: str, classes: Array) -> Task:
    if options.pos_label is not None:
        raise ValueError(f"pos_label has no meaning in a {kind} task; leave it None.")
    return Task(kind, options.method, classes, None, options.abstain_label)


def _risks_serve(options: ReadOptions, *kinds: str) -> bool:
    return all(set(kinds) & set(declared(risk).kinds) for risk in options.risks or [])


def _says_regression(options: ReadOptions) -> bool:
    """Tell whether the model, the risks or the rule settle that y is a number to predict."""
    tasks = (declared(options.rule) if options.rule else RuleTags()).tasks
    if model_classes(options.model) is not None or "regression" not in tasks:
        return False
    return (
        tasks == ("regression",)
        or not _risks_serve(options, "label", "set")
        or (is_regression_model(options.model) and _risks_serve(options, "value", "interval"))
    )


def _task_from_outputs(options: ReadOptions, X: Any, y: Array, outputs: Array) -> Task:
    classes, pos_label = model_classes(options.model), options.pos_label
    if classes is None:
        tags = declared(options.rule) if options.rule else RuleTags()
        if tags.has_stages:  # The first model's columns stand for all.
            first = outputs[:, : outputs.shape[1] // len(tags.costs)]
            outputs = first[:, 0] if first.shape[1] == 1 else first
        width = 2 if outputs.ndim == 1 else outputs.shape[1]
        seen = distinct_labels(y if options.classes is None else options.classes)
        is_opaque = options.rule is not None and tags.kind is None and not tags.has_stages
        is_continuous = y.dtype.kind == "f" and bool((seen % 1).any())
        is_count = y.dtype.kind in "iuf" and width == 2 < len(seen) and not is_opaque
        if (is_continuous or is_count) and _risks_serve(options, "value", "interval"):
            return _plain_task(options, "regression", np.empty(0))
        if is_continuous:
            raise ValueError(
                f"Unknown label type: y is continuous, and {options.risks} is about classes. On "
                "a regressor use Coverage, ErrorAbove, MeanAbsoluteError or MeanSquaredError."
            )
        if is_opaque and width != len(seen):
            width = _classes_of_rule(options, outputs, len(seen))
        header = column_names(X) if options.method == "precomputed" else []
        header = header[: len(header) // (len(tags.costs) or 1)]
        is_one = pos_label is None and seen.tolist() == [1] and _counts_positives(options)
        classes = infer_classes(seen, outputs, width, header, 1 if is_one else pos_label)
    return classification_task(classes, options.method, pos_label, options.abstain_label)


def _counts_positives(options: ReadOptions) -> bool:
    """Tell whether the risks count positive rows alone, so that a lone class must be that one."""
    shapes = [declared(risk).kinds.get("label") for risk in options.risks or []]
    return bool(shapes) and all(s and s.errors_in == s.correct_in == "positive" for s in shapes)


def _classes_of_rule(options: ReadOptions, outputs: Array, n_seen: int) -> int:
    """Count the classes where the columns are the rule's business and need not match them."""
    assert options.rule is not None and options.grid is not None
    result = options.rule.decide(outputs.copy(), **options.grid[0])
    shape = np.shape(result[0] if isinstance(result, tuple) else result)
    return shape[1] if len(shape) == 2 else max(n_seen, 2)


def _stand_in_labels(options: ReadOptions, X: Any) -> Array:
    """Return a y from which the task can be read. Only a multilabel one has an entry a row."""
    model, given = options.model, options.classes
    if _is_multilabel(options):
        labels = getattr(model, "classes_", None)
        if labels is None:
            labels = np.atleast_1d(model_scores(model, options.method, take_rows(X, slice(1)))[0])
        return np.ones((count_rows(X), len(labels)), bool)
    own = model_classes(model)
    if given is None:
        if own is None and isinstance(options.pos_label, str):
            raise ValueError(
                f"pos_label={options.pos_label!r} names a class, but there are no labels from "
                "which to read the others. List them all in classes=, in the order of the columns. "
                "LTTCalibrator.fit has no classes: there, leave pos_label=None, and the classes "
                "are 0, 1, ..."
            )
        return np.arange(2) if own is None else own
    if given.ndim != 1 or not len(set(given.tolist())) == len(given) > 1:
        raise ValueError(f"classes must list two or more labels once each; got {given!r}.")
    if own is not None and given.tolist() != own.tolist():
        raise ValueError(
            f"classes={given.tolist()[:20]} differs from the model's own, {own.tolist()[:20]}. "
            "Leave classes=None."
        )
    return given


def _with_given_classes(options: ReadOptions, task: Task, X: Any, outputs: Array) -> Task:
    """Without y, ``classes`` lists the labels in the order of the columns, and is not sorted."""
    given = options.classes
    if given is None or model_classes(options.model) is not None:
        return task
    if set(task.classes.tolist()) != set(given.tolist()):
        raise ValueError(
            f"classes={given.tolist()[:20]} does not fit outputs of shape {outputs.shape}. "
            "List one label for each column, or leave classes=None for regression."
        )
    header = column_names(X) if options.method == "precomputed" else []
    pos_label = options.pos_label
    if pos_label is None and len(given) == 2:
        pos_label = given.tolist()[1]
    order = infer_classes(given, outputs, len(given), header)
    return classification_task(order, options.method, pos_label, options.abstain_label)


def _is_multilabel(options: ReadOptions) -> bool:
    """Tell whether the rule or the model says that a row has several labels."""
    model = last_step(options.model)[0]
    return (
        (options.rule is not None and declared(options.rule).tasks == ("multilabel",))
        or (hasattr(model, "classes_") and model_classes(model) is None)
        or any(getattr(model, name, False) for name in ("multilabel_", "multilabel"))
    )
