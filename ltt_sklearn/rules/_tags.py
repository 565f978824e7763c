"""What a rule declares about itself."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from ltt_sklearn._model._outputs import model_scores
from ltt_sklearn._model._task import Task
from ltt_sklearn._utils._declarations import PluginTags
from ltt_sklearn._utils._typing import Array, Setting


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

    _claims_are_about = ("decide",)

    @property
    def has_stages(self) -> bool:
        """Whether the rule asks several models in turn."""
        return bool(self.costs)

    def _without_claims(self) -> "RuleTags":
        names = "kind", "cuts", "allows", "comparison", "describe", "outputs_at"
        lost: dict[str, Any] = dict.fromkeys(names)
        return replace(self, growth={}, ends=(), declines=False, **lost)
