"""A rule together with the task that it serves."""

from dataclasses import replace
from typing import Any

import numpy as np

from ltt_sklearn._core._outcome import Decision, read_decision
from ltt_sklearn._model._task import Task
from ltt_sklearn._utils._declarations import declared
from ltt_sklearn._utils._typing import Array, Setting
from ltt_sklearn.rules._base import DecisionRule
from ltt_sklearn.rules._tags import RuleTags


class BoundRule:
    """Applies a rule to a task's outputs. It is made when needed, and never saved."""

    def __init__(self, rule: DecisionRule, task: Task) -> None:
        self.rule, self.task, self.name = rule, task, type(rule).__name__
        self.tags: RuleTags = declared(rule)
        if task.kind not in self.tags.tasks:
            raise ValueError(
                f"{self.name} is for {' or '.join(self.tags.tasks)} tasks, and this model's "
                f"is {task.kind}. Leave rule=None to infer one."
            )
        if self.tags.reads == "score":
            task.require_positive(self.name)

    @property
    def takes_extra_columns(self) -> bool:
        """Whether the outputs may have columns after those of the classes."""
        return self.tags.kind is None or self.tags.reads is None or self.tags.has_stages

    @property
    def may_decline(self) -> bool:
        """Whether it says that it declines rows, or says nothing."""
        return self.tags.kind is None or self.tags.declines

    def view(self, outputs: Array) -> Array:
        """Return the outputs as ``decide`` takes them."""
        task, reads = self.task, self.tags.reads
        is_pair = task.kind == "binary" and outputs.shape[1:] in ((), (2,))
        if reads == "score" or (reads is None and is_pair and task.method != "precomputed"):
            outputs = task.score(outputs)
        elif reads == "class_scores":
            n_models = len(self.tags.costs)
            outputs = task.tables(outputs, n_models) if n_models else task.table(outputs)
        view = outputs.view()
        view.flags.writeable = False  # The next λ, and the user, need the scores unchanged.
        return view

    def decide(self, outputs: Array, setting: Setting) -> Decision:
        """Return each row's decision at one λ."""
        result = self.rule.decide(self.view(outputs), **setting)
        extra: dict[str, Any] = {}
        if self.tags.has_stages:
            if not (isinstance(result, tuple) and len(result) == 3):
                raise ValueError(f"{self.name} must return (decision, answered, stage).")
            stage, result = np.asarray(result[2]), result[:2]
            extra = {"stage": stage, "cost": np.cumsum(self.tags.costs, dtype=np.float64)[stage]}
        if self.tags.prediction is not None:
            extra["point"] = self.tags.prediction(outputs)
        if self.tags.gives_positions:
            return Decision("label", *result, **extra)
        decision = read_decision(result, self.task, outputs)
        return replace(decision, **extra) if extra else decision

    def cuts(self, outputs: Array, truth: Array) -> Array:
        """Return the values of a parameter at which the rows' decisions change."""
        assert self.tags.cuts is not None
        return np.asarray(self.tags.cuts(self.view(outputs), truth))
