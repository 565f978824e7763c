"""The base of all decision rules."""

import copy
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from sklearn.base import BaseEstimator, clone

from ltt_sklearn._model._outputs import private_copy
from ltt_sklearn._utils._declarations import declared
from ltt_sklearn._utils._saving import Saved
from ltt_sklearn._utils._typing import Array, Setting
from ltt_sklearn.rules._tags import RuleTags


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
    >>> class TopK(DecisionRule):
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
