"""Reading a model's outputs, X and y, and checking that the scores are what they seem."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ltt_sklearn._inputs._labels import as_target, check_label_columns
from ltt_sklearn._inputs._outputs import join_precomputed
from ltt_sklearn._inputs._task import Task
from ltt_sklearn._saving import Saved
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._containers import check_columns, count_rows, take_rows
from ltt_sklearn._utils._parallel import Workers
from ltt_sklearn._utils._validation import warn_user
from ltt_sklearn.exceptions import WorseThanChanceWarning


@dataclass(frozen=True, eq=False)
class ModelReader(Saved):
    """Reads new rows and labels as the calibration rows were read."""

    model: Any
    task: Task
    columns: list[Any]  # Of X, if it had names.
    label_columns: list[Any]  # Of a multilabel y, if it or the scores had names.
    shape: tuple[int, ...] | None  # Of one row's outputs.

    def outputs(self, X: Any, run: Callable[..., Array], extra_columns: bool) -> Array:
        """Call ``run(model, method, X)``, and check that its result is laid out as at ``fit``."""
        check_columns(self.columns, X)
        outputs = run(self.model, self.task.method, join_precomputed(self.model, X))
        return self.task.check_outputs(outputs, extra_columns, self.shape)

    def truth(self, y: Any) -> Array:
        """Return the encoded labels."""
        check_label_columns(self.label_columns, y)
        return self.task.encode(as_target(y))


def run_in_batches(
    run: Callable[..., Array], model: Any, method: str, X: Any, workers: Workers
) -> Array:
    """Return the outputs for all rows; X is sliced only if there are several batches."""
    batches = workers.batches(count_rows(X))
    if method == "precomputed" or not batches:
        return run(model, method, X)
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
