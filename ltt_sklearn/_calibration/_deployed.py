"""What a fitted calibrator does with its certificate: predict, score, and deploy another λ."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from sklearn.base import clone
from sklearn.utils import ClassifierTags, Tags
from sklearn.utils.metaestimators import available_if

from ltt_sklearn._calibration._choice import Choice, SeparateChoice, SharedChoice
from ltt_sklearn._calibration._fallback import safe_setting
from ltt_sklearn._calibration._flow import Calibration
from ltt_sklearn._calibration._held_out import observe, usefulness_of
from ltt_sklearn._calibration._job import Job
from ltt_sklearn._calibration._predictor import (
    Predictor,
    Reading,
    answered_rows,
    selected_rows,
    stages,
)
from ltt_sklearn._calibration._sample import Sample
from ltt_sklearn._calibration._sampling import Sampling, read_sampling
from ltt_sklearn._calibration._wording import complete_certificate, draft_certificate
from ltt_sklearn._certification._certificate._data import Certificate
from ltt_sklearn._certification._certificate._running import uncertified_groups
from ltt_sklearn._certification._estimator import Certifier, Figure, HeldOut
from ltt_sklearn._certification._objective import make_objective
from ltt_sklearn._core._outcome import KINDS, Decision, Outcome, Rows
from ltt_sklearn._inputs._reader import ModelReader
from ltt_sklearn._utils import Array, Setting
from ltt_sklearn._utils._containers import check_columns, unmask
from ltt_sklearn._utils._parallel import Workers
from ltt_sklearn._utils._validation import check_fitted, declared, warn_user
from ltt_sklearn.exceptions import NotCertifiedError, NotCertifiedWarning
from ltt_sklearn.risks import RiskFunction
from ltt_sklearn.risks._base import needs_of
from ltt_sklearn.risks._constraints import as_risks, column_prefixes
from ltt_sklearn.risks._groups import PerGroup, grouping_needs, groups_in
from ltt_sklearn.rules import DecisionRule
from ltt_sklearn.rules._base import BoundRule


def _gives(kind: str) -> Callable[["BaseCalibrator"], bool]:
    """Offer a method unless the rule or the risks are known to give another kind of decision."""

    def check(self: "BaseCalibrator") -> bool:
        if self.__sklearn_is_fitted__():
            kinds = {self._kind}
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

    def _set_fitted(
        self,
        reader: ModelReader,
        sample: Sample,
        job: Job,
        found: Calibration,
        method: dict[str, Any],
        **fields: Any,
    ) -> None:
        """Keep what a calibration found; ``fields`` go to the certificate."""
        self._design = sample.sampling.design
        groups = [each and each.labels for each in sample.groups]
        findings, p_values = found.findings, found.p_values
        self.risks_, self.rule_, self.procedure_ = job.risks, job.rule.rule, found.procedure
        is_shared = len(p_values) == 1 or len(set(map(repr, p_values))) == 1
        self.p_value_ = p_values[0] if is_shared else p_values
        self.objective_ = found.objective
        self.constraints_, self.results_ = findings.constraints, findings.results
        if reader.task.kind != "regression":
            self.classes_ = reader.task.classes
        self._reader, self._kind, self._notes = reader, job.kind, found.notes
        self._known_groups = groups
        method = findings.method | method
        if self._design.is_grouped:
            method.update(n_groups=len(sample), n_rows=len(sample.rows))
        objective = make_objective(found.objective, job.kind, reader.task)
        choice = found.separate or SharedChoice({}).at(findings.results, findings.best)
        if findings.best is None:
            choice = replace(choice, setting=found.fallback or safe_setting(sample, job))
        findings = replace(findings, method=method)
        self._deploy(
            choice,
            draft_certificate(
                findings, choice, reader, job.rule, objective, self._design, **fields
            ),
        )

    @property
    def certified_groups_(self) -> list[Any]:
        """The groups that passed, with ``PerGroup(separate=True)``."""
        check_fitted(self)
        if not isinstance(self._choice, SeparateChoice):
            raise AttributeError("certified_groups_ needs PerGroup(..., separate=True).")
        return list(self._choice.settings)

    def _chosen(self) -> Setting:
        return self._choice.best

    def _options(self) -> list[Setting]:
        return self._choice.options(self.results_)

    def _find(self, setting: Any) -> Choice | None:
        return self._choice.find(self.results_, setting)

    def _deploy(self, index: Choice, certificate: Certificate) -> None:
        self._choice, rule = index, BoundRule(self.rule_, self._reader.task)
        self.certificate_ = complete_certificate(
            certificate, rule, self._choice, self.constraints_, self.results_, self._notes
        )

    def predict(self, X: Any, **params: Any) -> Array:
        """Predict with the chosen λ.

        Where the rule gives sets of classes or intervals, this is the model's own prediction,
        and the guarantee is about ``predict_set`` or ``predict_interval``.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...)
            Whatever the model takes.
        **params : array-like of shape (n_rows,)
            The metadata that name each row's group, for ``PerGroup``.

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
            The metadata that name each row's group, for ``PerGroup``.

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
            The metadata that name each row's group, for ``PerGroup``.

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
            The metadata that name each row's group, for ``PerGroup``.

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
            The metadata that name each row's group, for ``PerGroup``.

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
            The metadata that name each row's group, for ``PerGroup``.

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
        check_columns(self._reader.columns, X)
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
        check_columns(self._reader.columns, X)
        return self.estimator_.decision_function(unmask(X))

    def score(self, X: Any, y: Any, **params: Any) -> float:
        """Return the objective on held-out rows, higher being better.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...)
            Whatever the model takes.
        y : array-like of shape (n_rows,) or (n_rows, n_labels)
            The truth.
        **params : array-like of shape (n_rows,)
            ``groups`` and ``sample_weight``, as for ``fit``, and the per-row metadata that the
            objective needs if it is a risk. ``sampling_rate`` applies to these rows too.

        Returns
        -------
        score : float
            Sizes, widths and risks are negated. It is the objective's worst value where that is
            undefined or nothing is certified.
        """
        try:
            outcome, rows = self._predictor.outcome(X, y, self._score_needs(), params)
        except NotCertifiedError:
            return make_objective(self.objective_, self._kind, self._reader.task).worst
        return self._usefulness(outcome, rows, self._sampling(rows, params))

    @property
    def _workers(self) -> Workers:
        return Workers(self.batch_size, self.n_jobs, self.verbose)

    @property
    def _predictor(self) -> Predictor:
        check_fitted(self)
        return Predictor(self._reader, self.rule_, self._choice)

    def _given_risks(self) -> list[RiskFunction]:
        """Return the risks as set, passing over what ``fit`` will refuse."""
        risks = self.risk if isinstance(self.risk, (list, tuple)) else [self.risk]
        return [risk for risk in risks if isinstance(risk, RiskFunction)]

    def _needs(self) -> tuple[str, ...]:
        return needs_of(*self._given_risks(), self.objective)

    def _score_needs(self) -> tuple[str, ...]:
        return (*needs_of(getattr(self, "objective_", self.objective)), *self._group_needs())

    def _group_needs(self, separate_only: bool = True) -> tuple[str, ...]:
        """Return the metadata that name a row's group."""
        grouped = [risk for risk in self._given_risks() if isinstance(risk, PerGroup)]
        grouped = [risk for risk in grouped if risk.separate or not separate_only]
        return tuple(name for risk in grouped for name in grouping_needs(risk) if name != "X")

    def _own_requests(self) -> Any:
        routing = super()._own_requests()
        for name in self._group_needs():
            routing.predict.add_request(param=name, alias=True)
        return routing

    def _read(self, X: Any, params: dict[str, Any], reading: Reading) -> Array:
        """Apply the chosen λ, with a warning wherever the certificate does not reach."""
        predictor = self._predictor
        if params and (unused := sorted(set(params) - set(self._group_needs(False)))):
            raise TypeError(f"Got {', '.join(unused)}, which no PerGroup names as its by.")
        result = predictor.read(X, params, reading, self._workers)
        if gap := self._not_covered(X, params):
            warn_user(gap, NotCertifiedWarning)
        return result

    def _not_covered(self, X: Any, params: dict[str, Any]) -> str | None:
        """Say which of these rows no guarantee covers, if any."""
        if isinstance(choice := self._choice, SeparateChoice):
            present = groups_in(choice.grouping, X, params) or {*choice.rows, *choice.left_out}
            return uncertified_groups(present.difference(choice.settings))
        if not self.certificate_.certified:
            return self.summary()
        for risk, known in zip(self.risks_, self._known_groups, strict=True):
            if known and (unseen := groups_in(risk, X, params).difference(known)):
                return (
                    f"The groups {sorted(unseen, key=str)[:10]} were not among the calibration "
                    "rows, so no guarantee covers their rows."
                )
        return None

    def _held_out(
        self, X: Any, y: Any, params: dict[str, Any], risk: RiskFunction | None
    ) -> HeldOut:
        risks, objective = (self.risks_, self.objective_) if risk is None else ([risk], None)
        try:
            outcome, rows = self._predictor.outcome(X, y, needs_of(*risks, objective), params)
        except NotCertifiedError:
            return HeldOut([], {"objective": self.score(X, y, **params)})
        sampling = self._sampling(rows, params)
        figures = (
            {} if objective is None else {"objective": self._usefulness(outcome, rows, sampling)}
        )
        return HeldOut(observe(risks, outcome, rows, sampling, type(self.rule_).__name__), figures)

    def _sampling(self, rows: Rows, params: dict[str, Any]) -> Sampling:
        given = {name: params.get(name) for name in self._design_needs()}
        return read_sampling(self._design, len(rows), given)

    def _usefulness(self, outcome: Outcome, rows: Rows, sampling: Sampling) -> float:
        objective = make_objective(self.objective_, self._kind, self._reader.task)
        return (
            usefulness_of(objective, outcome, rows, sampling)
            if self.best_lambda_ is not None
            else objective.worst
        )

    def _figures(self) -> dict[str, Figure]:
        risks = [] if self.risk is None else as_risks(self.risk)
        found = {} if risks else {"neg_risk": Figure("risk")}
        for risk, name in zip(risks, column_prefixes(risks), strict=True):
            name = name if declared(risk).higher_is_better else f"neg_{name}"
            found[name] = Figure("risk", clone(risk), (*needs_of(risk), *self._design_needs()))
        objective = Figure("objective", needs=(*self._score_needs(), *self._design_needs()))
        return {**found, "objective": objective, "certified": Figure("certified")}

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
