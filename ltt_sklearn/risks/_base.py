"""The base of all risks, their tags, and risks made from a function."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from sklearn.base import BaseEstimator

from ltt_sklearn._core._outcome import KINDS, Outcome
from ltt_sklearn._saving import Saved
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._containers import with_nan
from ltt_sklearn._utils._validation import PluginTags, check_option, check_share, declared

# Each row's value, and the mask of the rows that count (None for all).
Measure = Callable[[Outcome], tuple[Array, Array | None]]
Target = float | Literal["best"]
Weight = str | Callable[[Any], Any] | None


_OPTIONS = {
    "part": ("selected", "rejected", "answered", "included", "kept"),
    "structure": ("monotone", "nested", "trend"),
    "errors_in": ("positive", "negative"),
    "correct_in": ("positive", "negative"),
}


@dataclass(frozen=True)
class RiskStructure:
    """How a risk changes with one kind of decision. It is a part of :class:`RiskTags`.

    Parameters
    ----------
    part : {"selected", "rejected", "answered", "included", "kept"}, default=None
        The part of the decision that the risk depends on: the rows given ``pos_label``, the rows
        given another label, the rows answered, what a set or interval includes, or the rows that
        keep a cheaper model's answer.
    safer : {1, -1, 0}, default=0
        1 if the risk falls as that part grows, and -1 if it falls as the part shrinks.
    structure : {"monotone", "nested", "trend"}, default=None
        "monotone", like recall: the same rows always count, and no row's loss rises in the safer
        direction. "nested", like precision: the rows of the part count, and a row's loss does not
        depend on λ. "trend" claims nothing but the direction in which to search.
    noun : str, default="rows"
        The rows that count, in words.
    objective : str, default=None
        The name of the default objective, or "risk" for this risk itself.
    fractional : bool or "multilabel", default=False
        Whether a ``binary`` risk's loss can lie between its bounds under this kind of decision:
        always, or only where a row may have several true labels.
    errors_in, correct_in : {"positive", "negative"}, default=None
        The true class of every counted row that is an error, and of every one that is not, if
        the definition implies it. For precision they are "negative" and "positive".

    See Also
    --------
    RiskTags : Holds one of these for each kind of decision.

    Examples
    --------
    >>> from ltt_sklearn.risks import RiskStructure
    >>> like_recall = RiskStructure("selected", safer=1, structure="monotone")
    """

    part: str | None = None
    safer: int = 0
    structure: str | None = None
    noun: str = "rows"
    objective: str | None = None
    fractional: bool | str = False
    errors_in: str | None = None
    correct_in: str | None = None

    def __post_init__(self) -> None:
        for name, options in _OPTIONS.items():
            if getattr(self, name) is not None:
                check_option(getattr(self, name), name, options)
        if self.safer not in (1, -1, 0) or (self.structure and not (self.part and self.safer)):
            raise ValueError("A structure needs the part that it is about, and safer=1 or -1.")


@dataclass(frozen=True)
class RiskTags(PluginTags):
    """What a risk declares, from its ``__ltt_tags__`` method.

    The defaults and the proofs read these, and never the risk's class. A subclass that overrides
    ``loss`` or ``where`` loses the structure that it inherited, and ``fit`` spot-checks yours.

    Parameters
    ----------
    label, set, interval, value : RiskStructure, default=None
        The structure under each kind of decision. The risk supports the kinds that are given, or
        all four if none is.
    higher_is_better : bool, default=False
        Whether to report 1 minus the risk, as for precision.
    name : str, default=None
        The prefix of its columns in ``results_``. None takes it from the class.
    metric : str, default=None
        What is measured, in words. None takes it from the name.
    weight : str or callable, default=None
        The weight of each row: the name of a column of X or of an argument of ``fit``, or a
        function of X. The risk is then the weighted mean of the loss.
    max_weight : float, default=None
        The cap on one row's weight, required with ``weight``.
    outcome_weights : tuple of float, default=(1, 1, 1, 1)
        For a 0/1 loss, the weights of an error on a positive row and on a negative one, and then
        of a correct positive and a correct negative row. F1 has (1, 1, 2, 1).
    notes : dict, default={}
        Sentences for the summary, by kind of decision: ``{kind: (sentence, measure)}``. The
        sentence has a slot for the mean of ``measure(outcome)``, which returns each row's value
        and the rows that count.

    See Also
    --------
    RiskFunction : The base class that returns these.
    ltt_sklearn.rules.RuleTags : What a rule declares.

    Examples
    --------
    >>> from ltt_sklearn.risks import RiskFunction, RiskStructure, RiskTags
    >>> class FalseAlerts(RiskFunction):
    ...     binary = True
    ...     def __init__(self, alpha):
    ...         self.alpha = alpha
    ...     def loss(self, outcome):
    ...         return ~outcome.positive
    ...     def where(self, outcome):
    ...         return outcome.selected
    ...     def __ltt_tags__(self):
    ...         return RiskTags(label=RiskStructure("selected", -1, "nested", objective="recall"))
    """

    label: RiskStructure | None = None
    set: RiskStructure | None = None
    interval: RiskStructure | None = None
    value: RiskStructure | None = None
    higher_is_better: bool = False
    name: str | None = None
    metric: str | None = None
    weight: Weight = None
    max_weight: float | None = None
    outcome_weights: tuple[float, float, float, float] = (1.0, 1.0, 1.0, 1.0)
    notes: dict[str, tuple[str, Measure]] = field(default_factory=dict)

    _claims_are_about = ("loss", "where")

    @property
    def kinds(self) -> dict[str, RiskStructure]:
        """The structure for each kind of decision that the risk supports."""
        given = {kind: getattr(self, kind) for kind in KINDS if getattr(self, kind)}
        return given or dict.fromkeys(KINDS, RiskStructure())

    def _without_claims(self) -> "RiskTags":
        return replace(self, label=None, set=None, interval=None, value=None)


class RiskFunction(Saved, BaseEstimator, ABC):
    """Base class of risks: the mean of a per-row loss, over the rows that count.

    A subclass stores its target as ``alpha`` and writes ``loss``; for a conditional risk it also
    writes ``where``. A row's loss must depend on that row alone. Its ``__ltt_tags__`` method may
    return :class:`RiskTags`, which allow the stronger procedures.

    Attributes
    ----------
    alpha : float or "best"
        The target: the maximum allowed risk. With ``"best"``, which every risk takes,
        ``LTTCalibrator`` reports the strictest target that it can promise.
    bounds : tuple of float, default=(0, 1)
        The range of the loss. A loss outside it is an error.
    binary : bool, default=False
        Whether the loss takes only its two bounds, by definition. It allows the exact binomial
        test.
    needs : tuple of str, default=()
        The per-row metadata to put in ``outcome.data``: keyword arguments of ``fit``, columns of
        X, or ``"X"`` itself.

    See Also
    --------
    make_risk : A risk from a plain function.
    RiskTags : What a risk may declare.

    Examples
    --------
    >>> from ltt_sklearn.risks import RiskFunction
    >>> class MissedAmount(RiskFunction):
    ...     bounds, needs = (0, 500), ("amount",)
    ...     def __init__(self, alpha):
    ...         self.alpha = alpha
    ...     def loss(self, outcome):
    ...         return outcome.data["amount"] * (outcome.positive & ~outcome.selected)
    """

    alpha: Any
    bounds: Any = (0.0, 1.0)
    binary: Any = False
    needs: Any = ()

    @abstractmethod
    def loss(self, outcome: Outcome) -> Array:
        """Return the loss of each row.

        Parameters
        ----------
        outcome : Outcome
            The decisions and the true labels.

        Returns
        -------
        loss : ndarray of shape (n_rows,)
            Within ``bounds`` on every row that counts.
        """

    def where(self, outcome: Outcome) -> Array | None:
        """Return the rows that count.

        Parameters
        ----------
        outcome : Outcome
            The decisions and the true labels.

        Returns
        -------
        counted : ndarray of bool of shape (n_rows,), or None
            None means every row.
        """
        return None

    def __ltt_tags__(self) -> RiskTags:
        """Declare the risk's structure; by default, nothing."""
        return RiskTags()

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        """Show the target also where it is the default, which scikit-learn would leave out."""
        defaults = inspect.signature(type(self)).parameters
        shown = [
            f"{name}={value!r}"
            for name, value in self.get_params(deep=False).items()
            if name not in defaults
            or repr(value) != repr(defaults[name].default)
            or (name in ("alpha", "at_least") and value is not None)
        ]
        return f"{type(self).__name__}({', '.join(shown)})"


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
        The weight of each row.
    max_weight : float, default=None
        The cap on one row's weight.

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
        alpha: Target,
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
        name = name.strip("_") if name.isidentifier() else ""
        return RiskTags(name=name or "risk", weight=self.weight, max_weight=self.max_weight)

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
    alpha: Target,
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
        ``loss(y, decision, **needs)``, giving one value per row from that row alone. ``y`` holds
        your own labels, and ``decision`` is what ``predict`` would return, or ``predict_set`` or
        ``predict_interval`` if the rule makes those. Use a module-level function if you will
        pickle the risk.
    alpha : float
        The maximum allowed mean loss, strictly inside ``bounds``.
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
        The weight of each row, as in :class:`Recall`. The risk is then the weighted mean loss. To
        correct for how the rows were sampled, pass ``sample_weight`` to ``fit`` instead.
    max_weight : float, default=None
        The cap on one row's weight, required with ``weight``.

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
        raise TypeError("loss and where must be functions of (y, decision), one value per row.")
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


class Rate(RiskFunction):
    """A 0/1 risk, whose rows may be weighted."""

    binary = True
    weight: Weight = None
    max_weight: float | None = None

    def _tags(self, *structures: Any, **others: Any) -> RiskTags:
        others.update(weight=self.weight, max_weight=self.max_weight)
        others["higher_is_better"] = isinstance(self, AtLeast)
        return RiskTags(*structures, **others)


class AtMost(Rate):
    """A rate with an upper target."""

    def __init__(
        self, alpha: Target = 0.1, *, weight: Weight = None, max_weight: float | None = None
    ) -> None:
        self.alpha = alpha
        self.weight = weight
        self.max_weight = max_weight


class AtLeast(Rate):
    """A rate stated as a lower target on 1 minus the risk."""

    def __init__(
        self,
        at_least: Target = 0.9,
        *,
        weight: Weight = None,
        max_weight: float | None = None,
    ) -> None:
        self.at_least = at_least
        self.weight = weight
        self.max_weight = max_weight

    @property
    def alpha(self) -> Target:
        """The maximum allowed risk: 1 - ``at_least``."""
        if is_best(self.at_least):
            return "best"
        # Rounding makes 1 - 0.9 the same 0.1 that a user would type.
        return round(1 - check_share(self.at_least, f"at_least of {type(self).__name__}"), 15)


def is_best(target: Any) -> bool:
    """Tell whether a target asks for the best bound that can be promised."""
    if isinstance(target, str) and target != "best":
        raise TypeError(f'A target must be a number or "best", got {target!r}.')
    return isinstance(target, str)


def is_open(risk: RiskFunction, among: Callable[..., bool] = any) -> bool:
    """Tell whether a risk's target is "best", in ``any`` segment or in ``all``."""
    by_segment = getattr(risk, "targets", None)
    others = by_segment.values() if isinstance(by_segment, Mapping) else ()
    return among(map(is_best, [getattr(risk, "alpha", None), *others]))


def needs_of(*risks: Any) -> tuple[str, ...]:
    """Return the names of the metadata that these risks read; anything else reads none."""
    names: list[str] = []
    for risk in risks:
        if isinstance(risk, RiskFunction):
            names += [risk.needs] if isinstance(risk.needs, str) else risk.needs
            names += _weight_needs(declared(risk).weight)
    return tuple(dict.fromkeys(names))


def _weight_needs(weight: Weight) -> list[str]:
    """Return the metadata behind a risk's ``weight``."""
    if weight is None:
        return []
    if isinstance(weight, str):
        return [weight]
    if callable(weight):
        return ["X"]
    raise TypeError(
        "weight must be the name of a column of X or of an argument of fit, or a function of "
        "X. For an array, use weight='amount' and fit(X, y, amount=array)."
    )


def check_1d(risk: RiskFunction, values: Any, n_rows: int, method: str) -> Array:
    """Check that one of a risk's functions returned shape (n_rows,), and return the array."""
    array = np.asarray(values)
    if array.shape != (n_rows,):
        raise ValueError(
            f"{method} of {risk!r} must return one value for each of {n_rows} rows, got "
            f"shape {array.shape}."
        )
    return with_nan(array)
