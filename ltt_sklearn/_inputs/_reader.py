"""Reading X, y and metadata at every entry point, and checking the scores that they give."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ltt_sklearn._inputs._labels import as_target, check_label_columns, order_by_class
from ltt_sklearn._inputs._lists import Lists, label_lists
from ltt_sklearn._inputs._outputs import Task, check_last_columns, is_precomputed, join_precomputed
from ltt_sklearn._saving import PlainState
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._containers import (
    as_array,
    as_rows,
    check_columns,
    check_rows,
    column_names,
    count_rows,
    take_column,
    take_rows,
    unmask,
)
from ltt_sklearn._utils._parallel import Workers
from ltt_sklearn._utils._validation import warn_user
from ltt_sklearn.exceptions import WorseThanChanceWarning

SAMPLING_NAMES = ("groups", "sample_weight", "group_weight")  # They always describe the sample.


class Inputs(NamedTuple):
    """X, y and the per-row metadata, checked against each other."""

    X: Any  # In the user's container, which the model gets.
    y: Any  # From `as_target`, or None.
    params: dict[str, Any]  # Arrays.
    n_rows: int
    label_columns: list[Any]  # Of y, if it had names.

    def take(self, rows: Array | slice) -> "Inputs":
        """Select rows by position."""
        X, y = take_rows(self.X, rows), take_rows(self.y, rows)
        return Inputs(X, y, take_rows(self.params, rows), count_rows(X), self.label_columns)

    def metadata(self, needs: Iterable[str]) -> dict[str, Any]:
        """Return what ``needs`` names: X itself, a keyword argument, or else a column of X."""
        data = {}
        for name in needs:
            if name == "X" and self.X is not None:
                data[name] = self.X
            elif name in self.params:
                data[name] = self.params[name]
            elif name in SAMPLING_NAMES or name == "X":
                raise ValueError(f"The risk needs {name!r} for each row. Pass it as {name}=...")
            elif name in column_names(self.X):
                data[name] = take_column(self.X, name)
            else:
                raise ValueError(
                    f"The risk needs {name!r} for each row. Pass it as {name}=... beside X and y, "
                    "or make it a column of X."
                )
        return data


def read_inputs(
    model: Any,
    X: Any,
    y: Any = None,
    params: Any = None,
    allow_empty: bool = False,
    has_lists: bool = False,
) -> Inputs:
    """Check the arguments of any entry point, before the model is run on them."""
    X, y, target = unmask(as_rows(X)), as_rows(y), None
    if y is not None and count_rows(y, "y"):
        target = label_lists(y) if has_lists else as_target(y)
    if not (has_lists or isinstance(target, Lists)):  # A list of masks looks like one of tables.
        X = join_precomputed(model, X)
    given = {name: as_rows(each) for name, each in (params or {}).items() if each is not None}
    if y is not None and is_precomputed(model):
        check_label_columns(column_names(X), y)
    n_rows = check_rows(X=X, y=y, **given)
    if not (n_rows or allow_empty):
        raise ValueError("X is empty: it has 0 rows, and at least one sample is needed.")
    arrays = {
        name: label_lists(values, name) if has_lists and name == "decisions" else as_array(values)
        for name, values in given.items()
    }
    return Inputs(X, target, arrays, n_rows, column_names(y))


@dataclass(frozen=True, eq=False)
class Reader(PlainState, saved_as="reader"):
    """A fitted model, with the layout that its inputs, its outputs and the labels had at fit."""

    model: Any
    task: Task
    columns: list[Any]  # Of X, if it had names.
    label_columns: list[Any]  # Of a multilabel y, if it or the scores had names.
    shape: tuple[int, ...] | None  # Of one row's outputs.

    def read(self, X: Any, y: Any = None, params: Any = None, allow_empty: bool = False) -> Inputs:
        """Check new rows as :func:`read_inputs` does, and their columns against those at fit."""
        inputs = read_inputs(self.model, X, y, params, allow_empty, self.task.has_lists)
        check_last_columns(self.task, X)
        check_columns(self.columns, X)
        check_label_columns(self.label_columns, y)
        return inputs

    def outputs(self, X: Any, run: Callable[..., Array], extra_columns: bool) -> Array:
        """Call ``run(model, method, X)``, and check that its result is laid out as at fit."""
        task = self.task
        outputs = run(self.model, task.method, X)
        is_unnamed = task.method == "precomputed" and not self.columns
        if is_unnamed and not extra_columns and task.kind in ("binary", "multiclass"):
            outputs = order_by_class(outputs, column_names(X), task.classes)
        return task.check_outputs(outputs, extra_columns, self.shape)


def run_in_batches(
    run: Callable[..., Array], model: Any, method: str, X: Any, workers: Workers
) -> Array:
    """Return the outputs for all rows; X is sliced only if there are several batches."""
    if method == "precomputed":
        return run(model, method, X)
    batches = workers.batches(count_rows(X))
    parts = [X] if len(batches) == 1 else (take_rows(X, batch) for batch in batches)
    outputs = workers.map(run, ((model, method, p) for p in parts), len(batches), "model outputs")
    return outputs[0] if len(outputs) == 1 else np.concatenate(outputs)


_SAMPLE, _MOST_CLASSES = 2048, 20
_CLEARLY, _HIGHEST_AUC = 4.0, 0.47  # In standard errors below chance, and as a value.


def check_direction(task: Task, outputs: Array, truth: Array, argument: str) -> None:
    """Refuse one column of scores that runs backwards for the class that we had to guess."""
    if task.kind != "binary" or outputs.ndim > 1 or task.classes.tolist() == [0, 1]:
        return
    is_positive = truth == task.positive
    auc = _auc_if_clearly_low(outputs[is_positive], outputs[~is_positive])
    if auc is not None:
        (other,) = set(task.classes.tolist()) - {task.pos_label}
        raise ValueError(
            f"One column of scores does not say which class it is about, and as scores for "
            f"{task.pos_label!r} they run backwards (ROC AUC {auc:.2f}). Pass {argument}="
            f"{other!r} if a higher score means {other!r}."
        )


def warn_if_worse_than_chance(
    task: Task, outputs: Array, truth: Array, whose: str = "The scores"
) -> list[str]:
    """Warn if the scores rank the rows clearly worse than chance, and return any warning."""
    rows = slice(None, None, len(truth) // _SAMPLE + 1)
    if task.kind == "regression":
        values = truth[rows]
        pairs = {"high values": (task.own_answer(outputs[rows]), values > np.median(values))}
    elif task.kind == "multilabel":
        rows = slice(None, None, truth.size // (4 * _SAMPLE) + 1)
        pairs = {"true labels": (outputs[rows].ravel(), truth[rows].ravel())}
    else:
        if task.kind == "binary" and not 0.02 < truth[rows].mean() < 0.98:
            rows = slice(None)  # An even sample would miss a rare class.
        classes = [task.positive or 0] if task.kind == "binary" else range(len(task.classes))
        pairs = {
            f"the class {task.classes.tolist()[k]!r}": (
                task.score(outputs[rows]) if task.kind == "binary" else outputs[rows, k],
                truth[rows] == k,
            )
            for k in classes[:_MOST_CLASSES]
        }
    for subject, (scores, is_true) in pairs.items():
        if (auc := _auc_if_clearly_low(scores[is_true], scores[~is_true])) is not None:
            message = (
                f"{whose} do worse than chance at finding {subject} (ROC AUC {auc:.2f}). They "
                "may run backwards, or their columns may be in another order than the labels. "
                "Check that a higher score means that answer, and check pos_label."
            )
            warn_user(message, WorseThanChanceWarning)
            return [message]
    return []


def note_logits(task: Task, outputs: Array) -> list[str]:
    """Point out class scores that a softmax would make comparable from row to row.

    The guarantee holds on them as they are, so this is no warning.
    """
    if task.kind == "multilabel" or task.method == "decision_function" or outputs.ndim == 1:
        return []
    some = outputs[:_SAMPLE]
    is_centred = np.allclose(some.sum(axis=1), 0)  # As are margins, [-s, s].
    if is_centred or not (-np.inf < some.min() < 0 and some.max() > 1):
        return []
    return [
        f"The scores run from {some.min():.3g} to {some.max():.3g}, and look like logits. They "
        "are compared as they are, which is valid. For logits, FunctionClassifier(classes=[...], "
        'output="logits") applies a softmax first, which usually serves this rule better.'
    ]


def _auc_if_clearly_low(true: Array, false: Array) -> float | None:
    true, false = (np.sort(each[:: len(each) // _SAMPLE + 1]) for each in (true, false))
    true, false = true[true > -np.inf], false[false > -np.inf]
    n_pairs = len(true) * len(false)
    if not n_pairs:
        return None
    auc = (false.searchsorted(true).sum() + false.searchsorted(true, "right").sum()) / n_pairs / 2
    error = np.sqrt((len(true) + len(false) + 1) / n_pairs / 12)
    return auc if auc < min(0.5 - _CLEARLY * error, _HIGHEST_AUC) else None
