"""The Pipelines and searches that are fitting an estimator, found on the call stack.

scikit-learn does not tell an estimator who is fitting it, and both can void a certificate: a step
that learns from the labels of the calibration rows, and a search that refits its winner on the rows
that chose it.
"""

import inspect
from collections.abc import Iterator
from typing import Any, NamedTuple

from sklearn.feature_selection import SelectorMixin, VarianceThreshold
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, ParameterGrid, RandomizedSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import Pipeline

from ltt_sklearn._inputs._outputs import model_tags

_USE_CV = "Use LTTCalibratorCV, or pass refit=False and fit the best settings on fresh rows."
HOW_TO_PASS_METADATA = (
    "Inside a scikit-learn search or Pipeline, call "
    "sklearn.set_config(enable_metadata_routing=True) so that it arrives, or use LTTCalibratorCV."
)


class Callers(NamedTuple):
    """What the enclosing Pipelines and searches mean for a certificate."""

    searches: list[Any]  # Those that are refitting their winner.
    search_has_groups: bool
    unfrozen_steps: list[str]  # Fitted on the calibration rows, without their labels.

    @property
    def n_candidates(self) -> int:
        """The number of settings that the searches chose among."""
        product = 1
        for search in self.searches:
            product *= _count_candidates(search)
        return product

    @property
    def param_grids(self) -> list[Any]:
        """What each of the searches chose among."""
        names = "param_grid", "param_distributions"
        return [getattr(search, name, {}) for search in self.searches for name in names]

    def share_of(self, delta: float | None, has_groups: bool) -> float | None:
        """Return this fit's share of δ. None, a promise in expectation, cannot be shared."""
        if self.search_has_groups and not has_groups:
            raise ValueError(
                "The search splits the rows by groups, but groups never reached this fit, which "
                f"would take the rows to be independent. {HOW_TO_PASS_METADATA}"
            )
        if delta is not None:
            return delta / self.n_candidates
        if self.n_candidates > 1:
            raise ValueError(
                f"{type(self.searches[0]).__name__} is refitting on the rows that chose these "
                "settings, which voids a guarantee in expectation (delta=None, or method='bh'). "
                f"{_USE_CV}"
            )
        return None

    def describe(self) -> dict[str, Any]:
        """Return the entries for a certificate's ``method``."""
        entries: dict[str, Any] = {}
        if self.n_candidates > 1:
            entries["n_candidates"] = self.n_candidates
        if self.unfrozen_steps:
            entries["unfrozen_steps"] = self.unfrozen_steps
        return entries


def find_callers(estimator: Any) -> Callers:
    """Find the Pipelines and searches whose ``fit`` led here. Refuse steps that read labels."""
    searches: list[Any] = []
    steps: list[tuple[str, Any]] = []
    has_groups = False
    fitting = {id(estimator)}  # The estimators between this one and the caller at hand.
    for caller, params in _running_fits():
        if id(caller) in fitting:
            continue
        if isinstance(caller, OneVsRestClassifier) and _holds(caller, type(estimator)):
            raise ValueError(
                "OneVsRestClassifier reads the scores and never applies the certified threshold. "
                f"Put it inside {type(estimator).__name__}, as its model, or use "
                "MultiOutputClassifier for a threshold on each label."
            )
        if isinstance(caller, Pipeline):
            steps = _earlier_steps(caller, fitting, type(estimator)) + steps
        winner = getattr(caller, "best_estimator_", None)
        if id(winner) in fitting and _holds(winner, type(estimator)):
            searches.append(caller)
            has_groups |= _splits_by_groups(caller, params)
        fitting.add(id(caller))
    for name, step in steps:
        if any(map(_reads_labels, _unfrozen_parts(step))):
            raise ValueError(
                f"The Pipeline step {name!r} learns from the labels of the calibration rows, which "
                f"would void the guarantee. Put the Pipeline inside {type(estimator).__name__}, "
                "as its model, with cv=0.3; or fit that step on other rows and wrap it in "
                "sklearn.frozen.FrozenEstimator."
            )
    return Callers(searches, has_groups, [name for name, step in steps if _is_unfrozen(step)])


def _running_fits() -> Iterator[tuple[Any, Any]]:
    """Yield each estimator whose ``fit`` is running, innermost first, with its ``params``."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_name == "fit" and hasattr(frame.f_locals.get("self"), "get_params"):
            yield frame.f_locals["self"], frame.f_locals.get("params")
        frame = frame.f_back


def _earlier_steps(pipeline: Pipeline, fitting: set[int], cls: type) -> list[tuple[str, Any]]:
    for position, (_, step) in enumerate(pipeline.steps):
        if id(step) in fitting and _holds(step, cls):
            return list(pipeline.steps[:position])
    return []


def _count_candidates(search: Any) -> int:
    cls = type(search)
    if cls is GridSearchCV:
        return len(ParameterGrid(search.param_grid))
    if cls is RandomizedSearchCV:
        return search.n_iter
    if cls.__module__.startswith("sklearn.") and hasattr(search, "n_candidates_"):  # Halving.
        return search.n_candidates_[0]
    raise ValueError(
        f"{cls.__name__} is refitting on the rows that chose these settings. That is valid only "
        "if the candidates were fixed in advance, as in GridSearchCV, RandomizedSearchCV and the "
        f"halving searches. {_USE_CV}"
    )


def _splits_by_groups(search: Any, params: Any) -> bool:
    if isinstance(params, dict) and params.get("groups") is not None:
        return True
    cv = getattr(search, "cv", None)
    if not hasattr(cv, "get_metadata_routing"):
        return False
    return bool(cv.get_metadata_routing().consumes("split", ["groups"]))  # type: ignore[union-attr]


def _holds(estimator: Any, cls: type) -> bool:
    return any(isinstance(part, cls) for part in _unfrozen_parts(estimator))


def _is_unfrozen(step: Any) -> bool:
    return next(_unfrozen_parts(step), None) is not None


def _unfrozen_parts(value: Any) -> Iterator[Any]:
    """Yield an estimator and those nested in its parameters, as far as ``fit`` trains them."""
    if isinstance(value, (list, tuple)):
        for member in value:
            yield from _unfrozen_parts(member)
    elif hasattr(value, "fit") and not isinstance(value, (type, FrozenEstimator)):
        yield value
        # IterativeImputer's regressor is trained on other columns, and never on y.
        if hasattr(value, "get_params") and type(value).__name__ != "IterativeImputer":
            yield from _unfrozen_parts(list(value.get_params(deep=False).values()))


def _reads_labels(step: Any) -> bool:
    tags = model_tags(step)
    if tags is not None and tags.target_tags.required:
        return True
    if isinstance(step, SelectorMixin):
        return not isinstance(step, VarianceThreshold)
    if hasattr(step, "fit_resample"):
        return True
    if type(step).__module__.startswith("sklearn."):
        return type(step).__module__.startswith("sklearn.cross_decomposition")
    arguments = list(inspect.signature(step.fit).parameters.values())[1:2]
    return any(y.default is y.empty and y.kind is y.POSITIONAL_OR_KEYWORD for y in arguments)
