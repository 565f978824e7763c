"""The base of all decision rules."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, clone

from ltt_sklearn._core._grid import Grid
from ltt_sklearn._core._losses import Flips
from ltt_sklearn._core._outcome import Decision, Outcome, Rows, read_decision
from ltt_sklearn._model._outputs import model_outputs
from ltt_sklearn._model._task import Task
from ltt_sklearn._utils._declarations import drop_stale_declarations
from ltt_sklearn._utils._typing import Array, Setting


class Sweep(NamedTuple):
    """The states that each row passes through as λ moves, and where it flips between them.

    If ``unit_size`` is given, the decision varies within a state: the states tell coverage
    alone, and a row's size is the parameter times its ``unit_size``.
    """

    states: Iterable[Outcome]
    flips: tuple[Flips, ...]
    unit_size: Array | None = None


class Design(NamedTuple):
    """What a built-in rule declares about itself. Proofs rest on ``growth``.

    ``growth`` gives, for each part of the outcome, the parameters that it depends on: +1 if it
    grows with the parameter, row by row, and -1 if it shrinks. ``extremes`` are the rule's
    limiting settings, the most cautious first. A row passes its cut when ``sign * λ`` is at most
    ``sign`` times the cut.
    """

    kind: str
    growth: dict[str, dict[str, int]]
    extremes: tuple[Setting, ...]
    declines: bool = False
    sign: int = 1


class DecisionRule(BaseEstimator, ABC):
    """Base class of decision rules.

    A subclass writes ``decide``, whose arguments after ``outputs`` are the parameters λ. It needs
    a ``lambda_grid``, and is evaluated λ by λ. Each row's decision must depend on that row alone.

    Examples
    --------
    >>> import numpy as np
    >>> from ltt_sklearn.rules import DecisionRule
    >>> class TopK(DecisionRule):
    ...     def decide(self, outputs, k):
    ...         return outputs >= np.sort(outputs, axis=1)[:, [-k]]
    """

    _design: Design | None = None  # None for a rule that is opaque.
    _tasks: tuple[str, ...] = ("binary", "multiclass", "multilabel", "regression")

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        drop_stale_declarations(cls, DecisionRule, ("decide",), ("_design",))

    @abstractmethod
    def decide(self, outputs: Array, *args: Any, **setting: Any) -> Any:
        """Return each row's decision at one λ.

        Parameters
        ----------
        outputs : ndarray of shape (n_rows,) or (n_rows, n_columns)
            The score of ``pos_label`` for a binary model, a score for each class for other
            classifiers, a regressor's predictions, or precomputed scores as you gave them.
        **setting : dict
            The parameters λ.

        Returns
        -------
        decision : ndarray, or tuple of two
            A boolean mask of the rows to give ``pos_label``; or labels; or an (n_rows, n_classes)
            mask of sets; or a regressor's predictions, or its (n_rows, 2) intervals. To decline
            rows, return ``(decision, answered)`` with a boolean mask.
        """

    def _parameters(self) -> list[str] | None:
        """Return the names of the parameters λ, or None if the grid may choose them."""
        return required_parameters(self.decide)

    def _fitted_copy(self) -> "DecisionRule":
        """Return a copy that later changes to this rule cannot reach."""
        return clone(self)

    def _check_serves(self, task: Task) -> None:
        if task.kind not in self._tasks:
            raise ValueError(
                f"{type(self).__name__} is for {' or '.join(self._tasks)} tasks, and this model's "
                f"is {task.kind}. Leave rule=None to infer one."
            )

    def _check_outputs(self, task: Task, outputs: Array) -> None:
        """Refuse calibration outputs that this rule would misread."""

    def _outputs(self, model: Any, method: str, X: Any) -> Array:
        """Run the models that this rule reads."""
        return model_outputs(model, method, X)

    def _view(self, task: Task, outputs: Array) -> Array:
        """Return the outputs as ``decide`` takes them."""
        is_pair = task.kind == "binary" and (outputs.ndim == 1 or outputs.shape[1] == 2)
        return task._score(outputs) if is_pair and task.method != "precomputed" else outputs

    def _decision(self, task: Task, outputs: Array, setting: Setting) -> Decision:
        view = self._view(task, outputs).view()
        view.flags.writeable = False  # The next λ, and the user, need the scores unchanged.
        return read_decision(self.decide(view, **setting), task, outputs)

    def _describe(self, task: Task, setting: Setting) -> str | None:
        """Say in words what the rule does at one λ."""
        return None

    # The rest is for rules with a design.

    def _sweep(self, rows: Rows, grid: Grid) -> Sweep:
        raise NotImplementedError

    def _cuts(self, rows: Rows) -> Array:
        """Return the values of a parameter at which these rows' losses can change."""
        return self._view(rows.task, rows.outputs)

    def _on_probability_scale(self, task: Task) -> bool:
        """Tell whether the parameters range over [0, 1], if the model keeps to that range."""
        return task.method == "predict_proba"

    def _allows(self, values: dict[str, Array]) -> Array | None:
        """Return the mask of the settings that make sense, if some may not."""
        return None


def required_parameters(func: Callable[..., Any]) -> list[str] | None:
    """Return the arguments of ``func`` after the first, if the grid must set exactly those."""
    parameters = list(inspect.signature(func).parameters.values())[1:]
    named = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    if all(each.kind in named and each.default is each.empty for each in parameters):
        return [each.name for each in parameters]
    return None


def everywhere(rows: Rows, flag: bool) -> Array:
    """Return a constant mask over the rows."""
    return np.full(len(rows), flag)


def threshold_extremes(first: float) -> tuple[Setting, ...]:
    """Return the two ends of a threshold, starting with the given one."""
    return {"threshold": first}, {"threshold": -first}
