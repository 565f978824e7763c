"""What a risk declares about itself."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from ltt_sklearn._core._outcome import KINDS, Outcome
from ltt_sklearn._utils._declarations import PluginTags
from ltt_sklearn._utils._typing import Array
from ltt_sklearn._utils._validation import check_option

# Each row's value, and the mask of the rows that count (None for all).
Measure = Callable[[Outcome], tuple[Array, Array | None]]
Weight = str | Callable[[Any], Any] | None


@dataclass(frozen=True)
class RiskStructure:
    """How a risk changes with one kind of decision. It is a part of :class:`RiskTags`.

    Parameters
    ----------
    part : {"selected", "rejected", "answered", "included"}, default=None
        The part of the decision that the risk depends on: the rows given ``pos_label``, the rows
        given another label, the rows answered, or what a set or interval includes.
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
        the definition settles it. For precision they are "negative" and "positive".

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


_OPTIONS = {
    "part": ("selected", "rejected", "answered", "included"),
    "structure": ("monotone", "nested", "trend"),
    "errors_in": ("positive", "negative"),
    "correct_in": ("positive", "negative"),
}


@dataclass(frozen=True)
class RiskTags(PluginTags):
    """What a risk declares, from its ``__ltt_tags__`` method.

    The defaults and the proofs read these, and never the risk's class. A subclass that overrides
    ``loss`` or ``where`` loses the structure that it inherited, and ``fit`` spot-checks yours.

    Parameters
    ----------
    label, set, interval, value : RiskStructure, default=None
        The structure under each kind of decision. The risk serves the kinds that are given, or
        all four if none is.
    higher_is_better : bool, default=False
        Whether to report 1 minus the risk, as for precision.
    name : str, default=None
        The prefix of its columns in ``results_``. None takes it from the class.
    metric : str, default=None
        What is measured, in words. None takes it from the name.
    weight : str or callable, default=None
        What each row is worth: the name of a column of X or of an argument of ``fit``, or a
        function of X. The risk is then the weighted mean of the loss.
    max_weight : float, default=None
        The cap on that worth, which ``weight`` needs.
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
        """The structure for each kind of decision that the risk serves."""
        given = {kind: getattr(self, kind) for kind in KINDS if getattr(self, kind)}
        return given or dict.fromkeys(KINDS, _UNDECLARED)

    def _without_claims(self) -> "RiskTags":
        return replace(self, label=None, set=None, interval=None, value=None)


_UNDECLARED = RiskStructure()
