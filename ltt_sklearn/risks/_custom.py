"""A risk made from a function."""

from collections.abc import Callable, Sequence
from typing import Any

from ltt_sklearn._core._outcome import Outcome
from ltt_sklearn._utils._typing import Array
from ltt_sklearn.risks._base import RiskFunction
from ltt_sklearn.risks._tags import RiskTags, Weight


class FunctionRisk(RiskFunction):
    """The risk that :func:`make_risk` returns, which explains the parameters.

    Parameters
    ----------
    func : callable
        The loss.
    alpha : float
        The target.
    bounds : tuple of float, default=(0, 1)
        The range of the loss.
    binary : bool, default=False
        Whether the loss takes only its two bounds.
    condition : callable, default=None
        The rows that count.
    needs : sequence of str, default=()
        The per-row metadata that both functions receive.
    weight : str or callable, default=None
        What each row is worth.
    max_weight : float, default=None
        The cap on that worth.

    See Also
    --------
    make_risk : The usual way to build one.

    Examples
    --------
    >>> import numpy as np
    >>> from ltt_sklearn.risks import FunctionRisk
    >>> error_rate = FunctionRisk(np.not_equal, alpha=0.2, binary=True)
    """

    def __init__(
        self,
        func: Callable[..., Any],
        alpha: float,
        *,
        bounds: tuple[float, float] = (0, 1),
        binary: bool = False,
        condition: Callable[..., Any] | None = None,
        needs: Sequence[str] = (),
        weight: Weight = None,
        max_weight: float | None = None,
    ) -> None:
        self.func = func
        self.alpha = alpha
        self.bounds = bounds
        self.binary = binary
        self.condition = condition
        self.needs = needs
        self.weight = weight
        self.max_weight = max_weight

    def __ltt_tags__(self) -> RiskTags:
        name = getattr(self.func, "__name__", "")
        name = name.strip("_") if name.isidentifier() and name.strip("_") else "risk"
        return RiskTags(name=name, weight=self.weight, max_weight=self.max_weight)

    def _call(self, func: Callable[..., Any], outcome: Outcome) -> Array:
        names = [self.needs] if isinstance(self.needs, str) else self.needs
        data = {name: outcome.data[name] for name in names}
        return func(outcome.y, outcome.decision, **data)

    def loss(self, outcome: Outcome) -> Array:
        """Return the function's loss for each row."""
        return self._call(self.func, outcome)

    def where(self, outcome: Outcome) -> Array | None:
        """Return the rows that meet the condition."""
        return None if self.condition is None else self._call(self.condition, outcome)


def make_risk(
    loss: Callable[..., Any],
    alpha: float,
    *,
    bounds: tuple[float, float] = (0, 1),
    binary: bool = False,
    where: Callable[..., Any] | None = None,
    needs: Sequence[str] = (),
    weight: Weight = None,
    max_weight: float | None = None,
) -> FunctionRisk:
    """Make a risk from a bounded per-row loss.

    Parameters
    ----------
    loss : callable
        ``loss(y, decision, **needs)``, giving one value a row from that row alone. ``y`` holds
        your own labels, and ``decision`` is what ``predict`` would return, or ``predict_set`` or
        ``predict_interval`` if the rule makes those. Use a module-level function if you will
        pickle the risk.
    alpha : float
        The most that the mean loss may be, strictly inside ``bounds``.
    bounds : tuple of float, default=(0, 1)
        The range of the loss, known before seeing the rows. A loss outside it is an error.
    binary : bool, default=False
        Whether the loss takes only its two bounds, by definition. It allows the exact binomial
        test.
    where : callable, default=None
        ``where(y, decision, **needs)``, giving the mask of the rows that count.
    needs : sequence of str, default=()
        Per-row metadata, passed to both functions by keyword. Each name is a keyword argument of
        ``fit``, a column of X, or ``"X"`` for X itself.
    weight : str or callable, default=None
        What each row is worth, as in :class:`Recall`. The risk is then the weighted mean loss. For
        the chance with which a row was sampled, pass ``sample_weight`` to ``fit`` instead.
    max_weight : float, default=None
        The cap on that worth, which ``weight`` needs.

    Returns
    -------
    risk : FunctionRisk
        The risk.

    See Also
    --------
    RiskFunction : The base class, for a risk that declares its structure.

    Examples
    --------
    >>> from ltt_sklearn.risks import make_risk
    >>> def missed_amount(y, decision, amount):
    ...     return amount * ((y == "fraud") & (decision == "ok"))
    >>> risk = make_risk(missed_amount, alpha=2.0, bounds=(0, 500), needs=["amount"])
    """
    if not callable(loss) or not (where is None or callable(where)):
        raise TypeError("loss and where must be functions of (y, decision), one value a row.")
    return FunctionRisk(
        loss,
        alpha,
        bounds=bounds,
        binary=binary,
        condition=where,
        needs=needs,
        weight=weight,
        max_weight=max_weight,
    )
