"""The Learn then Test estimator."""

import copy
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.utils import ClassifierTags, Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from ltt_sklearn._calibration._plan import Plan, user_grid
from ltt_sklearn._calibration._predictor import Predictor, Reading, answered_rows, selected_rows
from ltt_sklearn._calibration._sample import PendingRows, Reader
from ltt_sklearn._certification._certify import certified_lambdas, certify
from ltt_sklearn._certification._objective import make_objective
from ltt_sklearn._certification._summary import summarize
from ltt_sklearn._core._outcome import KINDS, Decision, Outcome, Rows
from ltt_sklearn._model._chance import warn_if_worse_than_chance
from ltt_sklearn._model._labels import as_target, check_label_columns
from ltt_sklearn._model._outputs import resolve_method
from ltt_sklearn._model._wrapper import ModelWrapper, collect_metadata, forget_fit
from ltt_sklearn._utils._containers import check_columns, check_rows, column_names, unmask
from ltt_sklearn._utils._parallel import Workers
from ltt_sklearn._utils._typing import Array, Setting
from ltt_sklearn._utils._validation import check_option, check_plugin, check_share
from ltt_sklearn.exceptions import NotCertifiedError, NotCertifiedWarning
from ltt_sklearn.risks import RiskFunction
from ltt_sklearn.risks._base import as_risks
from ltt_sklearn.rules import DecisionRule


def _gives(kind: str) -> Callable[["LTTCalibrator"], bool]:
    """Offer a method unless the rule or the risks are known to give another kind of decision."""

    def check(self: "LTTCalibrator") -> bool:
        if hasattr(self, "certified_"):
            kinds = {self._kind}
        else:
            design = getattr(self.rule, "_design", None)
            kinds = set(KINDS) if design is None else {design.kind}
            for risk in self._given_risks():
                kinds &= set(risk._profiles)
        if kind not in kinds:
            raise AttributeError(f"This calibrator's rule does not give {KINDS[kind]}.")
        return True

    return check


def _model_has(method: str) -> Callable[["LTTCalibrator"], bool]:
    return lambda self: getattr(self._model, method) is not None


class LTTCalibrator(ModelWrapper):
    """Choose a decision rule's settings λ so that a risk provably meets its target.

    With probability at least 1 - ``delta`` over the calibration rows, every certified λ meets all
    the targets. This holds in finite samples and for any model, if the calibration rows are
    independent, are drawn like the future rows, and did not shape the model or these settings.

    For ``rule``, ``lambda_grid``, ``p_value``, ``procedure`` and ``objective``, None means the
    most powerful choice that we know to be valid for this model and these risks.

    Parameters
    ----------
    estimator : object or "precomputed"
        A fitted classifier, regressor or Pipeline, or any object with ``predict_proba``,
        ``decision_function`` or ``predict``. With ``"precomputed"``, X holds the outputs: the
        score of ``pos_label``, or a column for each class, or a prediction and perhaps its spread.
    risk : RiskFunction or list of RiskFunction, default=None
        What to guarantee, all at once. None means 90% precision for a binary model, 90% accuracy
        among answered rows for a multiclass one, a false discovery rate of 10% for a multilabel
        one, and 90% coverage for a regressor.
    delta : float, default=0.1
        The most that the chance of a false certificate may be.
    rule : DecisionRule, default=None
        How outputs and λ become a decision.
    lambda_grid : dict of lists, list of dicts or sequence, default=None
        The λ to test, as in ``GridSearchCV``; a plain sequence if the rule has one parameter.
        Repeats are dropped. It must not be made from the calibration rows.
    p_value : PValue or list of PValue, default=None
        The test of each λ; a list has one for each risk.
    procedure : FWERProcedure, default=None
        How δ is spent over the grid.
    objective : str, RiskFunction or callable, default=None
        What to optimise among the certified λ: "recall", "precision", "specificity",
        "negative_predictive_value", "accuracy", "answered", "selected", "set_size", "width" or
        "error"; a risk, to make it best; or ``objective(y, decision)``, higher being better.
        Ties go to the smaller p-value, and then to the safer λ.
    pos_label : object, default=None
        The class that precision and its kin are about. None means ``classes_[1]`` of a binary
        model; a multiclass model needs it named.
    response_method : {"auto", "predict_proba", "decision_function", "predict"}, default="auto"
        The model's method that gives the outputs; "auto" tries them in that order.
    cv : "prefit", float or splitter, default="prefit"
        "prefit" never trains. A float is the share of rows to calibrate on, after training a
        clone on the others; a splitter must make one split. The model is never refitted.
    abstain_label : object, default="auto"
        What ``predict`` gives for a declined row. "auto" is -1 for numeric labels, "abstain" for
        strings and NaN for regression. With None the model answers every row, and only those
        marked by ``answered`` are covered.
    on_failure : {"warn", "raise"}, default="warn"
        When nothing is certified, warn at ``fit`` and at each prediction and use the λ that is
        safest for the first risk, or raise ``NotCertifiedError`` at ``fit``.
    batch_size : int, default=None
        The number of rows in one call of the model. None means all, shared among the jobs.
    n_jobs : int, default=None
        The number of joblib jobs for batches, and for rules that are evaluated λ by λ.
    random_state : int, RandomState or None, default=0
        Seeds every split and shuffle, together with the labels. Do not try seeds until one
        certifies.
    verbose : int, default=0
        If positive, show progress on standard error.

    Attributes
    ----------
    certified_ : bool
        Whether any λ was certified.
    best_lambda_ : dict or None
        The chosen λ.
    certified_lambdas_ : list of dict
        Every certified λ.
    results_ : dict of ndarray
        One row for each λ, ready for a DataFrame: ``param_<name>``, ``p_value``, ``certified``,
        ``objective``, and for each constraint ``<name>_estimate``, ``<name>_count`` and
        ``<name>_p_value``, from the rows that were tested.
    constraints_ : list of Constraint
        What was tested: one for each risk, or each risk and group.
    estimator_ : object
        A private copy of the fitted model; a ``FrozenEstimator`` is shared instead.
    classes_ : ndarray of shape (n_classes,)
        The labels, for classification.
    risks_ : list of RiskFunction
        The risks.
    rule_ : DecisionRule
        The rule.
    p_value_ : PValue or list of PValue
        The p-value, or one for each risk if they differ.
    procedure_ : FWERProcedure
        The procedure.
    objective_ : str, RiskFunction or callable
        The objective.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from sklearn.linear_model import LogisticRegression
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.risks import Precision
    >>> X, y = make_classification(3000, class_sep=1.5, random_state=0)
    >>> model = LogisticRegression().fit(X[:1000], y[:1000])
    >>> flagger = LTTCalibrator(model, Precision(at_least=0.9)).fit(X[1000:2000], y[1000:2000])
    >>> flagger.certified_
    True
    >>> bool(y[2000:][flagger.select(X[2000:])].mean() >= 0.9)
    True
    """

    _label_columns: list[Any] = []

    def __init__(
        self,
        estimator: Any,
        risk: RiskFunction | list[RiskFunction] | None = None,
        *,
        delta: float = 0.1,
        rule: DecisionRule | None = None,
        lambda_grid: Any = None,
        p_value: Any = None,
        procedure: Any = None,
        objective: Any = None,
        pos_label: Any = None,
        response_method: str = "auto",
        cv: Any = "prefit",
        abstain_label: Any = "auto",
        on_failure: str = "warn",
        batch_size: int | None = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: int = 0,
    ) -> None:
        self.estimator = estimator
        self.risk = risk
        self.delta = delta
        self.rule = rule
        self.lambda_grid = lambda_grid
        self.p_value = p_value
        self.procedure = procedure
        self.objective = objective
        self.pos_label = pos_label
        self.response_method = response_method
        self.cv = cv
        self.abstain_label = abstain_label
        self.on_failure = on_failure
        self.batch_size = batch_size
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any, **params: Any) -> "LTTCalibrator":
        """Test each λ on the calibration rows, and choose among those certified.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...)
            Whatever the model takes; it reaches the model untouched.
        y : array-like of shape (n_rows,) or (n_rows, n_labels)
            The truth, matched to X by position.
        **params : array-like of shape (n_rows,)
            The per-row metadata that the risks need, and ``groups`` for ``cv``.

        Returns
        -------
        self : LTTCalibrator
            The fitted calibrator.
        """
        forget_fit(self)
        delta = check_share(self.delta, "delta")
        check_option(self.on_failure, "on_failure", ("warn", "raise"))
        plan = self._plan(X, y, params)
        task = plan.rows.task
        if plan.rule._design is not None and plan.rule._design.declines:
            task._declined_label()  # Fail now, and not in production, if there is none.
        doubt = None
        if plan.rule._design is not None and isinstance(plan.rows, Rows):
            doubt = warn_if_worse_than_chance(task, plan.rows.outputs, plan.rows.truth)
        certificate = certify(plan.problem(), plan.procedure, delta)

        best = certificate.best
        setting = plan.safest_setting() if best is None else plan.grid[best]
        objective = make_objective(plan.objective_setting, plan.kind, task)
        remarks = [] if best is None else plan.remarks(best)
        summary = summarize(certificate, task, plan.rule, setting, objective, remarks)
        summary = summary if doubt is None else f"{doubt}\n{summary}"
        if best is None and self.on_failure == "raise":
            raise NotCertifiedError(summary)

        self.risks_, self.rule_, self.procedure_ = plan.risks, plan.rule, plan.procedure
        is_shared = len(plan.risks) == 1 or len(set(map(repr, plan.p_values))) == 1
        self.p_value_ = plan.p_values[0] if is_shared else plan.p_values
        self.objective_ = plan.objective_setting
        self.constraints_ = plan.constraints
        self.results_ = certificate.results()
        self.best_lambda_ = certificate.best_lambda
        if task.kind != "regression":
            self.classes_ = task.classes
        self._task, self._kind, self._setting, self._summary = task, plan.kind, setting, summary
        self._delta, self._grid_origin = delta, plan.grid.origin
        is_pending = isinstance(plan.rows, PendingRows)
        self._output_shape = None if is_pending else plan.rows.load().outputs.shape[1:]
        self._columns = column_names(X)
        if task.kind == "multilabel" and column_names(y):
            self._label_columns = column_names(y)
        self._known_groups = [groups and groups[1] for groups in plan.groups]
        self.certified_ = best is not None
        if not self.certified_:
            warnings.warn(summary, NotCertifiedWarning, stacklevel=2)
        return self

    def _plan(self, X: Any, y: Any, params: dict[str, Any]) -> Plan:
        """Set ``estimator_``, run it, and work out what to test."""
        risks = None if self.risk is None else copy.deepcopy(as_risks(self.risk))
        rule, grid = None, None
        if self.rule is not None:
            rule = check_plugin(self.rule, "rule", DecisionRule, "Wrap a function in FunctionRule.")
            rule = rule._fitted_copy()
            grid = user_grid(self.lambda_grid, rule)
        X, y, data, seed = self._fit_model(X, y, params)
        method = resolve_method(self.estimator_, self.response_method)
        first = grid[0] if grid else None
        reader = Reader(
            self.estimator_,
            method,
            risks,
            rule,
            self.pos_label,
            self.abstain_label,
            first,
            self._workers,
        )
        rows, risks, rule = reader.read(X, y, data)
        return Plan(
            rows,
            [risk._groups(rows.task, y, data) for risk in risks],
            risks,
            rule,
            grid or user_grid(self.lambda_grid, rule),
            self.p_value,
            self.procedure,
            self.objective,
            seed,
            self._workers,
        )

    def predict(self, X: Any) -> Array:
        """Predict with the chosen λ.

        Where the rule gives sets of classes or intervals, this is the model's own prediction,
        and the guarantee is about ``predict_set`` or ``predict_interval``.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...)
            Whatever the model takes.

        Returns
        -------
        y : ndarray of shape (n_rows,) or (n_rows, n_labels)
            Your own labels, with ``abstain_label`` for the rows declined.
        """
        return self._read(X, Decision.prediction)

    @available_if(_gives("label"))
    def select(self, X: Any) -> Array:
        """Mark the rows predicted ``pos_label``.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...)
            Whatever the model takes.

        Returns
        -------
        selected : ndarray of bool of shape (n_rows,)
            False for a declined row.
        """
        return self._read(X, selected_rows)

    def answered(self, X: Any) -> Array:
        """Mark the rows that the rule does not decline.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...)
            Whatever the model takes.

        Returns
        -------
        answered : ndarray of bool of shape (n_rows,)
            All True if the rule never declines.
        """
        return self._read(X, answered_rows)

    @available_if(_gives("set"))
    def predict_set(self, X: Any) -> Array:
        """Give each row its set of labels.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...)
            Whatever the model takes.

        Returns
        -------
        sets : ndarray of bool of shape (n_rows, n_classes)
            Columns follow ``classes_``. A declined row has an empty set; see ``answered``.
        """
        return self._read(X, Decision.shown)

    @available_if(_gives("interval"))
    def predict_interval(self, X: Any) -> Array:
        """Give each row its interval.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...)
            Whatever the model takes.

        Returns
        -------
        intervals : ndarray of shape (n_rows, 2)
            The lower and upper bounds, both included; NaN for a declined row.
        """
        return self._read(X, Decision.shown)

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
        check_is_fitted(self)
        check_columns(self._columns, X)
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
        check_is_fitted(self)
        check_columns(self._columns, X)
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
            The per-row metadata that the objective needs, if it is a risk.

        Returns
        -------
        score : float
            Sizes, widths and risks are negated. It is the objective's worst value where that is
            undefined or nothing is certified.
        """
        check_is_fitted(self)
        if params.get("sample_weight") is not None:
            raise ValueError("sample_weight is not supported: the objective is unweighted.")
        objective = make_objective(self.objective_, self._kind, self._task)
        value = objective.on(self._outcome(X, y, self._score_needs(), params))
        return value if self.certified_ and not np.isnan(value) else objective.worst

    def summary(self) -> str:
        """Say what is guaranteed, at which λ and on how many rows, or why nothing is.

        Returns
        -------
        summary : str
            Plain text, to print or to log.
        """
        check_is_fitted(self)
        return self._summary

    @property
    def certified_lambdas_(self) -> list[Setting]:
        """Every certified λ."""
        check_is_fitted(self)
        return certified_lambdas(self.results_)

    @property
    def _workers(self) -> Workers:
        return Workers(self.batch_size, self.n_jobs, self.verbose)

    def _given_risks(self) -> list[RiskFunction]:
        """Return the risks as set, passing over what ``fit`` will refuse."""
        risks = self.risk if isinstance(self.risk, (list, tuple)) else [self.risk]
        return [risk for risk in risks if isinstance(risk, RiskFunction)]

    def _needs(self) -> tuple[str, ...]:
        names = [name for risk in self._given_risks() for name in risk._needs()]
        return tuple(dict.fromkeys([*names, *self._score_needs()]))

    def _score_needs(self) -> tuple[str, ...]:
        objective = getattr(self, "objective_", self.objective)
        return objective._needs() if isinstance(objective, RiskFunction) else ()

    @property
    def _predictor(self) -> Predictor:
        check_is_fitted(self)
        layout = self._columns, self._output_shape
        return Predictor(self.estimator_, self.rule_, self._task, self._setting, *layout)

    def _read(self, X: Any, reading: Reading) -> Array:
        """Apply the chosen λ, with a warning wherever the certificate does not reach."""
        result = self._predictor.read(X, reading, self._workers)
        if not self.certified_:
            warnings.warn(self._summary, NotCertifiedWarning, stacklevel=3)
        for risk, known in zip(self.risks_, self._known_groups, strict=True):
            groups = risk._groups_in(X)
            if groups is not None and (unseen := groups - set(known or ())):
                warnings.warn(
                    f"The groups {sorted(unseen, key=str)[:10]} were not among the calibration "
                    "rows, so no guarantee covers their rows.",
                    NotCertifiedWarning,
                    stacklevel=3,
                )
        return result

    def _outcome(self, X: Any, y: Any, needs: tuple[str, ...], params: dict[str, Any]) -> Outcome:
        """Set the decisions on labelled rows beside their truth, with no warning."""
        is_table = self._task.method == "precomputed" and self._columns
        check_label_columns(self._columns if is_table else self._label_columns, y)
        (decision, outputs), target = self._predictor.decide(X), as_target(y)
        data = collect_metadata(X, needs, params)
        check_rows(outputs, y=target, **{k: v for k, v in data.items() if k != "X"})
        return Rows(self._task, outputs, self._task._encode(target), data).outcome(decision)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "certified_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        parts = {risk._profiles.get("label", (None,))[0] for risk in self._given_risks()}
        if parts & {"selected", "rejected"} and tags.estimator_type is None:
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        if tags.classifier_tags is not None:
            tags.classifier_tags.poor_score = True  # It trades accuracy for the guarantee.
            if parts & {"selected", "rejected"} and self.pos_label is None:
                tags.classifier_tags.multi_class = False
        if tags.regressor_tags is not None:
            tags.regressor_tags.poor_score = True  # Its score is the objective, not R².
        return tags
