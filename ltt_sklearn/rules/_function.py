"""A rule made from a function."""

from collections.abc import Callable
from typing import Any

from ltt_sklearn._utils._typing import Array
from ltt_sklearn.rules._base import DecisionRule, required_parameters
from ltt_sklearn.rules._tags import RuleTags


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
