"""The bases of the estimators that certify: choose, summary, predict and score."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
from sklearn.base import clone
from sklearn.utils import ClassifierTags, Tags
from sklearn.utils.metaestimators import available_if

from ltt_sklearn._certificate._build import Provenance, build_certificate
from ltt_sklearn._certificate._certificate import Certificate
from ltt_sklearn._certificate._summary import failure_warning
from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._core._design import Design
from ltt_sklearn._core._losses import Losses
from ltt_sklearn._core._outcome import KINDS, Decision
from ltt_sklearn._engine._objective import make_objective
from ltt_sklearn._engine._predict import (
    DeployedRule,
    Reading,
    answered_rows,
    safe_setting,
    selected_rows,
    stages,
)
from ltt_sklearn._engine._result import Result
from ltt_sklearn._engine._sample import FitConfig, Sample
from ltt_sklearn._engine._sweep import Quantity, one_column
from ltt_sklearn._inputs._labels import NO_LABELS, check_group_types
from ltt_sklearn._inputs._reader import SAMPLING_NAMES, Inputs, Reader
from ltt_sklearn._inputs._wrapper import ModelWrapper, forget_fit
from ltt_sklearn._utils import Array, Setting
from ltt_sklearn._utils._containers import check_columns, unmask
from ltt_sklearn._utils._parallel import Workers
from ltt_sklearn._utils._random import Seed
from ltt_sklearn._utils._validation import (
    check_count,
    check_fitted,
    check_option,
    declared,
    warn_user,
)
from ltt_sklearn.exceptions import NotCertifiedError, NotCertifiedWarning
from ltt_sklearn.risks import PerGroup, RiskFunction
from ltt_sklearn.risks._base import needs_of
from ltt_sklearn.risks._constraints import (
    as_risks,
    checked_losses,
    column_prefixes,
    is_about_agreement,
    state_risks,
)
from ltt_sklearn.risks._groups import (
    find_segments,
    in_segments,
    segment_needs,
    segments_present,
    separate_grouping,
    split_by_segment,
)
from ltt_sklearn.rules import DecisionRule

_Self = TypeVar("_Self", bound="Certifier")


class Observed(NamedTuple):
    """One constraint, and its losses on held-out rows, as a table with one column."""

    constraint: Constraint
    losses: Losses

    @property
    def estimate(self) -> float:
        """The metric as the user named it; NaN if no row counts."""
        return float(self.constraint.to_metric(self.losses.mean()[0]))


class HeldOut(NamedTuple):
    """What a fitted estimator does on labelled rows that it has not seen."""

    observed: list[Observed]
    figures: dict[str, float]
    is_covered: bool = True  # Whether its promise is about these rows at all.


class ScorerSpec(NamedTuple):
    """What one scorer measures, and the metadata that it reads."""

    name: str
    risk: RiskFunction | None = None
    needs: tuple[str, ...] = ()


class Certifier(ModelWrapper):
    """Base of the estimators that end in a ``certificate_``."""

    on_failure: str
    certificate_: Certificate
    results_: dict[str, Array]
    constraints_: list[Constraint]
    _result: Result
    _provenance: Provenance

    @property
    def certified_(self) -> bool:
        """Whether the targets are certified."""
        check_fitted(self)
        return self.certificate_.certified

    @property
    def best_lambda_(self) -> Setting | None:
        """The chosen λ, or None."""
        check_fitted(self)
        return self._result.best()

    @property
    def certified_lambdas_(self) -> list[Setting]:
        """Every certified λ."""
        check_fitted(self)
        return self._result.certified_settings()

    def choose(self: _Self, setting: Setting) -> _Self:
        """Deploy another certified λ. The guarantee covers them all, so any choice is safe.

        The next look of ``partial_fit`` chooses by the objective again.

        Parameters
        ----------
        setting : dict
            One of ``certified_lambdas_``. Any other is refused.

        Returns
        -------
        self : object
            This estimator, with its predictions and its ``certificate_`` at that λ.
        """
        check_fitted(self)
        if (result := self._result.choose(setting)) is None:
            settings = self.certified_lambdas_
            example = f", such as {settings[-1]}" if settings else ""
            raise ValueError(
                f"{setting!r} is not certified, or is not a dict. Pass one of "
                f"certified_lambdas_, which has {len(settings):,}{example}."
            )
        self._deploy(result, replace(self._provenance, saved_summary=None))
        return self

    def summary(self) -> str:
        """Say what is guaranteed, at which λ and on how many rows, or why nothing is.

        Returns
        -------
        summary : str
            Plain text, to print or to log.
        """
        check_fitted(self)
        return self.certificate_.summary()

    def _start_fit(self) -> None:
        forget_fit(self)
        check_option(self.on_failure, "on_failure", ("warn", "raise"))

    def _announce_failure(self) -> None:
        """Warn that nothing was certified, or raise and leave no fit behind."""
        certificate = self.certificate_
        if self.on_failure == "raise":
            forget_fit(self)
            raise NotCertifiedError(certificate.summary())
        warn_user(failure_warning(certificate), NotCertifiedWarning)

    def _deploy(self, result: Result, provenance: Provenance) -> None:
        """Use the result's choice, or else the fallback, and set ``certificate_``."""
        raise NotImplementedError

    def _after_load(self) -> None:
        if vars(self).get("certificate_", ...) is None:  # Format 1 had none.
            self._deploy(self._result, self._provenance)

    def _held_out(
        self, X: Any, y: Any, params: dict[str, Any], risk: RiskFunction | None
    ) -> HeldOut:
        raise NotImplementedError

    def _figures(self) -> dict[str, ScorerSpec]:
        raise NotImplementedError

    def __sklearn_is_fitted__(self) -> bool:
        return "certificate_" in vars(self)


def held_out(
    fitted: Certifier, X: Any, y: Any, params: dict[str, Any], risk: RiskFunction | None = None
) -> HeldOut:
    """Measure a fitted estimator on labelled rows, by its own risks or by one other."""
    check_fitted(fitted)
    return fitted._held_out(X, y, params, risk)


def figures(estimator: Certifier) -> dict[str, ScorerSpec]:
    """Return what can be scored on an estimator, by the names of the scorers."""
    return estimator._figures()


def result_of(fitted: Certifier) -> Result:
    """Return what a fitted estimator found."""
    check_fitted(fitted)
    return fitted._result


def record_seed(fitted: Certifier, seed: Seed) -> None:
    """Issue the certificate again, with the seed of the search that made the fit."""
    method = {**fitted._provenance.method, **seed.describe()}
    fitted._deploy(fitted._result, replace(fitted._provenance, method=method))


def _gives(kind: str) -> Callable[["BaseCalibrator"], bool]:
    """Offer a method unless the rule or the risks are known to give another kind of decision."""

    def check(self: "BaseCalibrator") -> bool:
        if self.__sklearn_is_fitted__():
            kinds = {self._deployed.kind}
        else:
            own = declared(self.rule).kind if isinstance(self.rule, DecisionRule) else None
            served = (declared(risk).kinds for risk in self._given_risks())
            kinds = set([own] if own else KINDS).intersection(*served)
        if kind not in kinds:
            raise AttributeError(f"This calibrator's rule does not give {KINDS[kind]}.")
        return True

    return check


def _has_stages(self: "BaseCalibrator") -> bool:
    return isinstance(self.rule, DecisionRule) and declared(self.rule).has_stages


def _model_has(method: str) -> Callable[["BaseCalibrator"], bool]:
    return lambda self: getattr(self._model, method) is not None


class BaseCalibrator(Certifier):
    """Base of the estimators that deploy a rule at a certified λ."""

    risk: Any
    rule: Any
    objective: Any
    pos_label: Any
    batch_size: int | None
    n_jobs: int | None
    verbose: int

    _deployed: DeployedRule

    @property
    def certified_groups_(self) -> list[Any]:
        """The segments that passed, with ``PerGroup(separate=True)``."""
        check_fitted(self)
        if not self._result.is_separate:
            raise AttributeError("certified_groups_ needs PerGroup(..., separate=True).")
        return [part.segment for part in self._result.latest if part.segment in self._result.chosen]

    def predict(self, X: Any, **params: Any) -> Array:
        """Predict with the chosen λ.

        Where the rule gives sets of classes or intervals, this is the model's own prediction,
        and the guarantee is about ``predict_set`` or ``predict_interval``.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...)
            Whatever the model takes.
        **params : array-like of shape (n_rows,)
            The metadata that name each row's segment, for ``PerGroup``.

        Returns
        -------
        y : ndarray of shape (n_rows,) or (n_rows, n_labels)
            Your own labels, with ``abstain_label`` for the rows declined.
        """
        return self._read(X, params, Decision.prediction)

    @available_if(_gives("label"))
    def select(self, X: Any, **params: Any) -> Array:
        """Mark the rows predicted ``pos_label``.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...)
            Whatever the model takes.
        **params : array-like of shape (n_rows,)
            The metadata that name each row's segment, for ``PerGroup``.

        Returns
        -------
        selected : ndarray of bool of shape (n_rows,)
            False for a declined row.
        """
        return self._read(X, params, selected_rows)

    def answered(self, X: Any, **params: Any) -> Array:
        """Mark the rows that the rule does not decline.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...)
            Whatever the model takes.
        **params : array-like of shape (n_rows,)
            The metadata that name each row's segment, for ``PerGroup``.

        Returns
        -------
        answered : ndarray of bool of shape (n_rows,)
            All True if the rule never declines.
        """
        return self._read(X, params, answered_rows)

    @available_if(_gives("set"))
    def predict_set(self, X: Any, **params: Any) -> Array:
        """Give each row its set of labels.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...)
            Whatever the model takes.
        **params : array-like of shape (n_rows,)
            The metadata that name each row's segment, for ``PerGroup``.

        Returns
        -------
        sets : ndarray of bool of shape (n_rows, n_classes)
            Columns follow ``classes_``. A declined row has an empty set; see ``answered``.
        """
        return self._read(X, params, Decision.shown)

    @available_if(_gives("interval"))
    def predict_interval(self, X: Any, **params: Any) -> Array:
        """Give each row its interval.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...)
            Whatever the model takes.
        **params : array-like of shape (n_rows,)
            The metadata that name each row's segment, for ``PerGroup``.

        Returns
        -------
        intervals : ndarray of shape (n_rows, 2)
            The lower and upper bounds, both included; NaN for a declined row.
        """
        return self._read(X, params, Decision.shown)

    @available_if(_has_stages)
    def stage(self, X: Any, **params: Any) -> Array:
        """Say which model of a cascade answers each row.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...)
            Whatever the models take.
        **params : array-like of shape (n_rows,)
            The metadata that name each row's segment, for ``PerGroup``.

        Returns
        -------
        stage : ndarray of int of shape (n_rows,)
            0 for the first model, 1 for the next, and so on.
        """
        return self._read(X, params, stages)

    @available_if(_model_has("predict_proba"))
    def predict_proba(self, X: Any) -> Array:
        """Return the model's own probabilities, which carry no guarantee.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...)
            Whatever the model takes.

        Returns
        -------
        probabilities : ndarray of shape (n_rows, n_classes)
            As the model gives them.
        """
        check_fitted(self)
        check_columns(self._deployed.reader.columns, X)
        return self.estimator_.predict_proba(unmask(X))

    @available_if(_model_has("decision_function"))
    def decision_function(self, X: Any) -> Array:
        """Return the model's own scores, which carry no guarantee.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...)
            Whatever the model takes.

        Returns
        -------
        scores : ndarray of shape (n_rows,) or (n_rows, n_classes)
            As the model gives them.
        """
        check_fitted(self)
        check_columns(self._deployed.reader.columns, X)
        return self.estimator_.decision_function(unmask(X))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, **params: Any) -> float:
        """Return the objective on held-out rows, higher being better.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...)
            Whatever the model takes.
        y : array-like of shape (n_rows,) or (n_rows, n_labels)
            The truth. It may be None if the objective needs no labels.
        sample_weight : array-like of shape (n_rows,), default=None
            As for ``fit``.
        **params : array-like of shape (n_rows,)
            ``groups`` and ``group_weight``, as for ``fit``, and the per-row metadata that the
            objective needs if it is a risk. ``sampling_rate`` applies to these rows too.

        Returns
        -------
        score : float
            Sizes, widths and risks are negated. It is the objective's worst value where that is
            undefined or nothing is certified.
        """
        check_fitted(self)
        params["sample_weight"] = sample_weight
        return self._measure(X, y, params, [], self.objective_).figures["objective"]

    def _set_fitted(
        self,
        reader: Reader,
        sample: Sample,
        config: FitConfig,
        result: Result,
        provenance: Provenance,
    ) -> None:
        """Keep what a calibration found."""
        self.risks_ = config.risks
        self.rule_ = config.rule.rule
        self.procedure_ = result.procedure
        self.objective_ = result.objective
        self.results_ = result.table()
        p_values = result.p_values or [None]
        is_shared = len(p_values) == 1 or len(set(map(repr, p_values))) == 1
        self.p_value_ = p_values[0] if is_shared else p_values
        if reader.task.kind != "regression":
            self.classes_ = reader.task.classes
        self._known_segments = [each and each.labels for each in sample.segments]
        fallback: Setting = {}
        if result.is_separate or not result.is_certified:
            fallback = result.fallback or safe_setting(sample, config)
        segment_by = separate_grouping(config.risks)
        self._deployed = DeployedRule(reader, self.rule_, config.kind, fallback, segment_by)
        self._deploy(result, provenance)

    def _deploy(self, result: Result, provenance: Provenance) -> None:
        self._result = result
        self._provenance = provenance
        self.constraints_ = result.constraints
        self._deployed = self._deployed.at(result)
        self.certificate_ = build_certificate(
            result, self._deployed, self.risks_, self._known_segments, provenance
        )

    @property
    def _workers(self) -> Workers:
        if self.batch_size is not None:
            check_count(self.batch_size, "batch_size")
        return Workers(self.batch_size, self.n_jobs, self.verbose)

    def _given_risks(self) -> list[RiskFunction]:
        """Return the risks as set, passing over what ``fit`` will refuse."""
        risks = self.risk if isinstance(self.risk, (list, tuple)) else [self.risk]
        return [risk for risk in risks if isinstance(risk, RiskFunction)]

    def _needs(self) -> tuple[str, ...]:
        return needs_of(*self._given_risks(), self.objective)

    def _score_needs(self) -> tuple[str, ...]:
        return (*needs_of(getattr(self, "objective_", self.objective)), *self._segment_needs())

    def _segment_needs(self, separate_only: bool = True) -> tuple[str, ...]:
        """Return the metadata that name a row's segment."""
        grouped = [risk for risk in self._given_risks() if isinstance(risk, PerGroup)]
        grouped = [risk for risk in grouped if risk.separate or not separate_only]
        return tuple(name for risk in grouped for name in segment_needs(risk) if name != "X")

    def _own_requests(self) -> Any:
        routing = super()._own_requests()
        for name in self._segment_needs():
            routing.predict.add_request(param=name, alias=True)
        return routing

    def _design_needs(self) -> tuple[str, ...]:
        return SAMPLING_NAMES

    def _read(self, X: Any, params: dict[str, Any], reading: Reading) -> Array:
        """Apply the chosen λ, with a warning wherever the certificate does not reach."""
        check_fitted(self)
        if params and (unused := sorted(set(params) - set(self._segment_needs(False)))):
            raise TypeError(f"Got {', '.join(unused)}, which no PerGroup names as its by.")
        inputs = self._deployed.reader.read(X, params=params)
        result = self._deployed.read(inputs, reading, self._workers)
        if message := self._not_covered(inputs):
            warn_user(message, NotCertifiedWarning)
        return result

    def _not_covered(self, inputs: Inputs) -> str | None:
        """Say which of these rows no guarantee covers, if any."""
        if self._result.is_separate:
            return self._deployed.uncertified_segments(inputs)
        if not self.certificate_.certified:
            return failure_warning(self.certificate_)
        for risk, known in zip(self.risks_, self._known_segments, strict=True):
            if not known or getattr(risk, "only", None) is not None:
                continue
            if unseen := segments_present(risk, inputs).difference(known):
                check_group_types(known, unseen, "The segment")
                return (
                    f"The segments {sorted(unseen, key=str)[:10]} were not among the calibration "
                    "rows, so no guarantee covers their rows."
                )
        return None

    def _held_out(
        self, X: Any, y: Any, params: dict[str, Any], risk: RiskFunction | None
    ) -> HeldOut:
        if risk is not None:
            return self._measure(X, y, params, [risk], None)
        return self._measure(X, y, params, self.risks_, self.objective_)

    def _measure(
        self, X: Any, y: Any, params: dict[str, Any], risks: list[RiskFunction], setting: Any
    ) -> HeldOut:
        """Return some risks, and any objective, on new rows, by their groups and weights."""
        deployed = self._deployed
        if y is None and self._provenance.design.class_rates:
            raise ValueError(f"{NO_LABELS} With sampling_rate, the labels weigh the rows.")
        inputs = deployed.reader.read(X, y, params)
        design = self._provenance.design.read(inputs.n_rows, inputs.params)
        objective = make_objective(setting or "answered", deployed.kind, deployed.reader.task)
        every_model = any(map(is_about_agreement, [*risks, setting]))
        try:
            outcome, rows = deployed.outcome(inputs, needs_of(*risks, setting), every_model)
        except NotCertifiedError:
            return HeldOut([], {"objective": objective.worst})
        observed: list[Observed] = []
        stated = state_risks(risks, outcome.kind, {}, type(self.rule_).__name__)
        for risk, constraint in zip(risks, stated, strict=True):
            losses = one_column(
                *Quantity(partial(checked_losses, risk, constraint)).evaluate(outcome)
            )
            tags = declared(risk)
            constraint = design.restate(constraint, tags, outcome.kind, rows.task)
            losses = design.make_unit_losses(losses, constraint, tags, outcome.kind, rows)
            segments = find_segments(risk, rows)
            evidence = split_by_segment(losses, constraint, segments)
            observed += map(Observed, in_segments(constraint, segments), evidence)
        if objective.measure is None:
            value = objective.call(outcome, design.metric_weights(rows.truth))
        else:
            values = one_column(*Quantity(objective.measure).evaluate(outcome))
            value = float(objective.mean(values, design, outcome.kind, rows)[0])
        is_defined = self._result.chosen and not np.isnan(value)
        return HeldOut(observed, {"objective": value if is_defined else objective.worst})

    def _figures(self) -> dict[str, ScorerSpec]:
        risks = [] if self.risk is None else as_risks(self.risk)
        found = {} if risks else {"neg_risk": ScorerSpec("risk")}
        for risk, name in zip(risks, column_prefixes(risks), strict=True):
            name = name if declared(risk).higher_is_better else f"neg_{name}"
            found[name] = ScorerSpec("risk", clone(risk), (*needs_of(risk), *self._design_needs()))
        objective = ScorerSpec("objective", needs=(*self._score_needs(), *self._design_needs()))
        return {**found, "objective": objective, "certified": ScorerSpec("certified")}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        parts = {own.label.part for risk in self._given_risks() if (own := declared(risk)).label}
        if parts & {"selected", "rejected"} and tags.estimator_type is None:
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        if tags.classifier_tags is not None:
            tags.classifier_tags.poor_score = True  # It trades accuracy for the guarantee.
            if parts & {"selected", "rejected"} and self.pos_label is None:
                tags.classifier_tags.multi_class = False
        if tags.regressor_tags is not None:
            tags.regressor_tags.poor_score = True  # Its score is the objective, not R².
        return tags


class Deployment(NamedTuple):
    """What a fitted calibrator has deployed, as data that its later changes do not reach."""

    rule: DeployedRule
    design: Design
    risks: list[RiskFunction]
    known_segments: list[list[Any] | None]  # For each risk.
    certificate: Certificate


def deployment_of(fitted: BaseCalibrator) -> Deployment:
    """Return a calibrator's state. The model is shared, since a refit only replaces it."""
    check_fitted(fitted)
    design, risks = fitted._provenance.design, copy.deepcopy(fitted.risks_)
    return Deployment(fitted._deployed, design, risks, fitted._known_segments, fitted.certificate_)
