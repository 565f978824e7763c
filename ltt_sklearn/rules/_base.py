"""The base of all decision rules, their tags, and applying one to a task's outputs."""

import copy
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone

from ltt_sklearn._core._outcome import Decision, read_decision
from ltt_sklearn._inputs._lists import Lists
from ltt_sklearn._inputs._outputs import Task, model_lists, model_scores, private_copy
from ltt_sklearn._saving import Saved
from ltt_sklearn._utils import Array, Setting
from ltt_sklearn._utils._validation import PluginTags, declared, is_built_in


@dataclass(frozen=True)
class RuleTags(PluginTags):
    """What a rule declares, from its ``__ltt_tags__`` method.

    ``kind`` and ``growth`` let the proofs apply, and ``cuts`` adds a default grid and one fast
    pass over the rows. A subclass that overrides ``decide`` loses all three, and ``fit``
    spot-checks yours.

    Parameters
    ----------
    kind : {"label", "set", "interval", "value"}, default=None
        What ``decide`` returns.
    growth : dict, default={}
        For each part of the decision (see :class:`~ltt_sklearn.risks.RiskStructure`), the
        parameters that it depends on: 1 if it only grows with the parameter, row by row, and -1
        if it only shrinks. A threshold has ``{"selected": {"threshold": -1}, "rejected":
        {"threshold": 1}}``.
    cuts : callable, default=None
        ``cuts(outputs, y)`` gives the parameter's value at which each row's decision changes; for
        sets, at which each label joins; for intervals, at which the truth ``y`` is covered. Only
        intervals may read ``y``. Several parameters share the cuts, and each must be at most the
        next; or else a rule that gives labels returns a column of cuts for each parameter. With
        ``costs``, a row must be answered by the first model whose change has happened, or else by
        the last.
    sign : {1, -1}, default=1
        1 if the change has happened once the parameter is at most the cut, as in
        ``score >= threshold``, and -1 once it is at least the cut.
    ends : tuple of dict, default=()
        The rule's extreme settings, the most cautious first. When nothing is certified, the
        first that meets every target on any rows is used.
    allows : callable, default=None
        ``allows(**values)`` marks the grid points that make sense.
    declines : bool, default=False
        Whether it may decline rows.
    comparison : str, default=None
        The rule as a formula, for the certificate.
    describe : callable, default=None
        ``describe(task, setting)`` says in words what the rule does.
    tasks : tuple of str, default=all four
        The kinds of :class:`Task` that it serves.
    reads : {"score", "class_scores", "outputs"}, default=None
        What ``decide`` and ``cuts`` get: the score of ``pos_label``, a score for each class, or
        a regressor's one or two columns. None is described in :meth:`DecisionRule.decide`.
    gives_positions : bool, default=False
        Whether ``decide`` returns positions in ``classes_``, and the rows answered.
    parameters : list of str, default=None
        The names of the parameters. None reads them from ``decide``.
    models : tuple of str, default=()
        The constructor arguments that hold fitted models, which cloning must not reset.
    outputs : callable, default=the model's outputs
        ``outputs(model, method, X)`` runs the models, and returns one array.
    outputs_at : callable, default=None
        ``outputs_at(setting, model, method, X)`` replaces ``outputs`` once λ is chosen, and may
        skip the work that this λ does not need. With ``costs`` it also takes ``last=False``, when
        the last model's outputs will not be read.
    objective : str, default=None
        The name of the default objective, if the rule settles it.
    costs : tuple of float, default=()
        For a rule that asks several models in turn, the cost of each on one row. The outputs then
        hold as many columns for each model, which ``reads="class_scores"`` gives in the shape
        (n_rows, n_models, n_classes), and ``decide`` returns ``(decision, answered, stage)``.
    check : callable, default=None
        ``check(task, outputs)`` raises an error on calibration outputs that the rule would misread.
    prediction : callable, default=None
        ``prediction(outputs)`` is what ``predict`` gives beside an interval. None means the first
        column.
    is_integer : bool, default=False
        Whether the parameter and the cuts are counts, so that a default grid holds integers.

    See Also
    --------
    DecisionRule : The base class that returns these.
    ltt_sklearn.risks.RiskTags : What a risk declares.

    Examples
    --------
    >>> from ltt_sklearn.rules import DecisionRule, RuleTags
    >>> class Above(DecisionRule):
    ...     def decide(self, outputs, cut):
    ...         return outputs >= cut
    ...     def __ltt_tags__(self):
    ...         growth = {"selected": {"cut": -1}, "rejected": {"cut": 1}}
    ...         return RuleTags("label", growth, cuts=lambda scores, y: scores, reads="score")
    """

    kind: str | None = None
    growth: dict[str, dict[str, int]] = field(default_factory=dict)
    cuts: Callable[[Array, Array], Array] | None = None
    sign: int = 1
    ends: tuple[Setting, ...] = ()
    allows: Callable[..., Array] | None = None
    declines: bool = False
    comparison: str | None = None
    describe: Callable[[Task, Setting], str] | None = None
    tasks: tuple[str, ...] = ("binary", "multiclass", "multilabel", "regression")
    reads: str | None = None
    gives_positions: bool = False
    parameters: list[str] | None = None
    models: tuple[str, ...] = ()
    outputs: Callable[[Any, str, Any], Array] = model_scores
    outputs_at: Callable[..., Array] | None = None
    objective: str | None = None
    costs: tuple[float, ...] = ()
    check: Callable[[Task, Array], None] | None = None
    prediction: Callable[[Array], Array] | None = None
    is_integer: bool = False

    _claims_are_about = ("decide",)

    @property
    def has_stages(self) -> bool:
        """Whether the rule asks several models in turn."""
        return bool(self.costs)

    def _without_claims(self) -> "RuleTags":
        names = "kind", "cuts", "allows", "comparison", "describe", "outputs_at"
        lost: dict[str, Any] = dict.fromkeys(names)
        return replace(self, growth={}, ends=(), declines=False, **lost)


class DecisionRule(Saved, BaseEstimator, ABC):
    """Base class of decision rules.

    A subclass writes ``decide``, whose arguments after ``outputs`` are the parameters λ. It needs
    a ``lambda_grid``, and is evaluated λ by λ, unless its ``__ltt_tags__`` method returns
    :class:`RuleTags` that declare more. Each row's decision must depend on that row alone.

    See Also
    --------
    FunctionRule : Makes a rule from a function, with no class to write.
    RuleTags : What a rule may declare.

    Examples
    --------
    >>> import numpy as np
    >>> from ltt_sklearn.rules import DecisionRule
    >>> class Highest(DecisionRule):
    ...     def decide(self, outputs, k):
    ...         return outputs >= np.sort(outputs, axis=1)[:, [-k]]
    """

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

    def __ltt_tags__(self) -> RuleTags:
        """Declare the rule's structure; by default, nothing."""
        return RuleTags()

    def __sklearn_clone__(self) -> "DecisionRule":
        return copy.copy(self) if declared(self).models else super().__sklearn_clone__()

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Get the parameters; those of a fitted model are not among them."""
        return super().get_params(deep=deep and not declared(self).models)

    def set_params(self, **params: Any) -> "DecisionRule":
        """Set the parameters; those of a fitted model are refused."""
        for name in declared(self).models:
            if any(key.startswith(f"{name}__") for key in params):
                raise ValueError(f"The {name} model is already fitted, and never edited.")
        return super().set_params(**params)


def fitted_copy(rule: DecisionRule) -> DecisionRule:
    """Return a copy that later changes to the rule, or to its models, cannot reach."""
    twin = clone(rule)
    for name in declared(rule).models:
        setattr(twin, name, private_copy(getattr(rule, name)))
    return twin


def parameters_of(rule: DecisionRule) -> list[str] | None:
    """Return the names of the parameters λ, or None if the grid may choose them."""
    return declared(rule).parameters or required_parameters(rule.decide)


def required_parameters(func: Callable[..., Any]) -> list[str] | None:
    """Return the arguments of ``func`` after the first, if the grid must set exactly those."""
    parameters = list(inspect.signature(func).parameters.values())[1:]
    named = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    if all(each.kind in named and each.default is each.empty for each in parameters):
        return [each.name for each in parameters]
    return None


def scores_as_cuts(scores: Array, y: Array) -> Array:
    """Return the cuts of a rule that compares its parameter with the scores themselves."""
    return scores


def threshold_ends(first: float) -> tuple[Setting, ...]:
    """Return the two ends of a threshold, starting with the given one."""
    return {"threshold": first}, {"threshold": -first}


class FunctionRule(DecisionRule):
    """Any function of the model's outputs and the parameters λ.

    It needs a ``lambda_grid`` and is evaluated λ by λ. The outputs may have extra columns after
    those of the classes, such as an outlier score.

    Parameters
    ----------
    func : callable
        ``func(outputs, **λ)``, as :meth:`DecisionRule.decide`. Use a module-level function if you
        will pickle the rule.

    See Also
    --------
    DecisionRule : The base class, for a rule that declares its structure.

    Examples
    --------
    >>> from ltt_sklearn.rules import FunctionRule
    >>> def both_agree(scores, first, second):
    ...     return (scores[:, 0] >= first) & (scores[:, 1] >= second)
    >>> rule = FunctionRule(both_agree)
    """

    def __init__(self, func: Callable[..., Any]) -> None:
        self.func = func

    def decide(self, outputs: Array, *args: Any, **setting: Any) -> Any:
        """Return each row's decision at one λ; see :meth:`DecisionRule.decide`."""
        return self.func(outputs, *args, **setting)

    def __ltt_tags__(self) -> RuleTags:
        return RuleTags(parameters=required_parameters(self.func) if callable(self.func) else None)


def last_answers(tables: Array) -> Array:
    """Return the top class of the last of several models, or -1 where it was not run."""
    scores = tables[:, -1]
    return np.where(np.isnan(scores[:, 0]), -1, scores.argmax(axis=1))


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
        if task.has_lists:
            if not is_built_in(rule) or self.tags.kind != "set":
                raise ValueError(
                    f"{self.name} reads a table with a column for each label, and these rows are "
                    "lists or masks. Use LabelSet or TopK, on scores of your own making."
                )
            self.tags = replace(self.tags, outputs=model_lists)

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
        if isinstance(outputs, Lists):
            return outputs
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
        view = self.view(outputs)
        result = self.rule.decide(view, **setting)
        extra: dict[str, Any] = {}
        if self.tags.has_stages:
            if not (isinstance(result, tuple) and len(result) == 3):
                raise ValueError(f"{self.name} must return (decision, answered, stage).")
            stage, result = np.asarray(result[2]), result[:2]
            extra = {"stage": stage, "cost": np.cumsum(self.tags.costs, dtype=np.float64)[stage]}
            extra["kept"] = stage < len(self.tags.costs) - 1
            if self.tags.reads == "class_scores":
                extra["last"] = last_answers(view)
        if self.tags.prediction is not None:
            extra["point"] = self.tags.prediction(outputs)
        if self.tags.gives_positions:
            return Decision("label", *result, **extra)
        decision = read_decision(result, self.task, outputs)
        return replace(decision, **extra) if extra else decision

    def cuts(self, outputs: Array, truth: Array) -> Any:
        """Return the values of a parameter at which the rows' decisions change."""
        assert self.tags.cuts is not None
        cuts = self.tags.cuts(self.view(outputs), truth)
        return cuts if isinstance(cuts, Lists) else np.asarray(cuts)
