"""The Learn then Test estimator."""

import copy
from typing import Any

from ltt_sklearn._calibration._deployed import BaseCalibrator
from ltt_sklearn._calibration._flow import calibrate
from ltt_sklearn._calibration._grids import user_grid
from ltt_sklearn._calibration._job import Job, default_objectives
from ltt_sklearn._calibration._migration import from_format_1
from ltt_sklearn._calibration._reading import Request, read_rows_for
from ltt_sklearn._calibration._sample import Sample
from ltt_sklearn._calibration._sampling import read_design, read_sampling
from ltt_sklearn._certification._objective import make_objective
from ltt_sklearn._core._outcome import Rows
from ltt_sklearn._model._outputs import resolve_method
from ltt_sklearn._model._reader import ModelReader
from ltt_sklearn._utils._containers import column_names
from ltt_sklearn._utils._validation import check_plugin, check_share
from ltt_sklearn.risks import RiskFunction
from ltt_sklearn.risks._groups import find_groups
from ltt_sklearn.risks._stating import as_risks, state_risks
from ltt_sklearn.rules import DecisionRule
from ltt_sklearn.rules._base import fitted_copy


class LTTCalibrator(BaseCalibrator):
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
        "negative_predictive_value", "accuracy", "f1", "answered", "selected", "set_size", "width"
        or "error"; a risk, to make it best; or ``objective(y, decision)``, higher being better.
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
    max_rows_per_group : int, default=1
        With ``groups`` at ``fit``, the most rows that one group counts for. At 1 each group counts
        once. At the most rows that any group can have, every row counts, which takes more groups.
    max_sample_weight : float, default=None
        The largest ``sample_weight`` that any row could have had. ``sample_weight`` needs it.
    sampling_rate : dict, default=None
        For each class that was down-sampled, the chance that a row was kept: ``{"ok": 0.1}``.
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
    certificate_ : Certificate
        What is guaranteed, or why nothing is, as plain data.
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

    See Also
    --------
    Certificate : What it guarantees, as plain data.
    ltt_sklearn.model_selection.LTTCalibratorCV : Searches its settings and keeps the guarantee.
    IICOSSelector : Picks rows from a stream.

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
        max_rows_per_group: int = 1,
        max_sample_weight: float | None = None,
        sampling_rate: dict[Any, float] | None = None,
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
        self.max_rows_per_group = max_rows_per_group
        self.max_sample_weight = max_sample_weight
        self.sampling_rate = sampling_rate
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
            ``groups``, the customer or document of each row, where rows are independent only
            between groups; ``sample_weight``, 1 over the chance that a row was sampled; and the
            per-row metadata that the risks need. Where ``cv`` trains the model,
            ``estimator__<name>`` goes to its ``fit``.

        Returns
        -------
        self : LTTCalibrator
            The fitted calibrator.
        """
        self._start_fit()
        delta = check_share(self.delta, "delta")
        reader, sample, job = self._read_sample(X, y, params)
        cautions = sample.cautions(job.rule)
        found = calibrate(sample, job, delta)
        self._adopt(
            reader, sample, job, found, delta=delta, cautions=cautions, data_sha256=sample.sha256()
        )
        if not self.certified_:
            self._announce_failure()
        return self

    def _read_sample(
        self, X: Any, y: Any, params: dict[str, Any]
    ) -> tuple[ModelReader, Sample, Job]:
        """Set ``estimator_``, run it, and work out what to test."""
        risks = None if self.risk is None else copy.deepcopy(as_risks(self.risk))
        rule, grid = None, None
        if self.rule is not None:
            rule = check_plugin(self.rule, "rule", DecisionRule, "Wrap a function in FunctionRule.")
            rule = fitted_copy(rule)
            grid = user_grid(self.lambda_grid, rule)
        label_columns = column_names(y)
        X, y, data, seed = self._fit_model(X, y, params)
        model, workers = self.estimator_, self._workers
        method = resolve_method(model, self.response_method)
        request = Request(
            model, method, risks, rule, grid, self.pos_label, self.abstain_label, workers
        )
        rows, risks, bound = read_rows_for(request, X, y, {n: data[n] for n in self._needs()})

        task, columns = rows.task, column_names(X)
        if task.kind != "multilabel" or (method == "precomputed" and columns):
            label_columns = columns if task.kind == "multilabel" else []
        shape = rows.outputs.shape[1:] if isinstance(rows, Rows) else task.classes.shape
        drawn = {name: data[name] for name in self._design_needs() if name in data}
        sampling = read_sampling(read_design(self, task, drawn), len(rows), drawn)
        sample = Sample(rows, [find_groups(risk, task, y, data) for risk in risks], sampling, seed)

        grid = grid or user_grid(self.lambda_grid, bound.rule)
        kind = bound.tags.kind or bound.decide(rows.load().outputs, (grid or [{}])[0]).kind
        if bound.tags.declines:
            task.declined_label()  # Fail now, and not in production, if there is none.
        # Name a risk that the rule cannot serve, before its objective is found not to fit.
        state_risks(risks, kind, bound.tags.growth, bound.name)
        settings = (
            [self.objective]
            if self.objective is not None
            else default_objectives(risks, bound, kind)
        )
        objectives = [make_objective(setting, kind, task) for setting in settings]
        job = Job(risks, bound, kind, objectives, grid, self.p_value, self.procedure, workers)
        return ModelReader(model, task, columns, label_columns, shape), sample, job

    def _design_needs(self) -> tuple[str, ...]:
        return tuple(name for name in ("groups", "sample_weight") if name not in self._needs())

    def _migrate(self, version: int) -> None:
        if "certified_" in vars(self):
            from_format_1(self)
