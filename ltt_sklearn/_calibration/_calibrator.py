"""The Learn then Test estimator."""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any

from sklearn.utils.metaestimators import available_if

from ltt_sklearn._calibration._batches import check_classes, read_more_rows
from ltt_sklearn._calibration._deployed import BaseCalibrator
from ltt_sklearn._calibration._grids import user_grid
from ltt_sklearn._calibration._job import Job, make_job
from ltt_sklearn._calibration._looks import (
    KEEP_THE_SETTINGS,
    Looks,
    add_batch,
    check_unchanged,
    first_units,
    look,
    looks_from_format_2,
    so_far,
    start_looks,
)
from ltt_sklearn._calibration._migration import from_format_1
from ltt_sklearn._calibration._reading import Request, read_rows_for
from ltt_sklearn._calibration._sample import Sample, sample_of, with_outputs
from ltt_sklearn._calibration._sampling import read_design, read_sampling
from ltt_sklearn._calibration._separate import scheme_for
from ltt_sklearn._core._outcome import Rows
from ltt_sklearn._inputs._callers import find_callers
from ltt_sklearn._inputs._labels import as_target
from ltt_sklearn._inputs._outputs import model_classes, resolve_method
from ltt_sklearn._inputs._reader import ModelReader
from ltt_sklearn._inputs._wrapper import SAMPLING_NAMES, is_prefit, split_metadata
from ltt_sklearn._utils._containers import column_names
from ltt_sklearn._utils._validation import check_option, check_plugin, check_share, warn_user
from ltt_sklearn.exceptions import NotCertifiedError, NotCertifiedWarning
from ltt_sklearn.risks import RiskFunction
from ltt_sklearn.risks._constraints import as_risks
from ltt_sklearn.risks._groups import check_by, check_targets
from ltt_sklearn.rules import DecisionRule
from ltt_sklearn.rules._base import BoundRule, fitted_copy


def _is_prefit(calibrator: "LTTCalibrator") -> bool:
    if not is_prefit(calibrator.cv):
        raise AttributeError("partial_fit never trains the model, so it needs cv='prefit'.")
    return True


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
        ``FunctionClassifier`` and ``FunctionRegressor`` wrap a plain function, and
        ``QuantileInterval`` also takes a pair of regressors, ``(low, high)``.
    risk : RiskFunction or list of RiskFunction, default=None
        What to guarantee, all at once. None means 90% precision for a binary model, 90% accuracy
        among answered rows for a multiclass one, a false discovery rate of 10% for a multilabel
        one, and 90% coverage for a regressor.
    delta : float or None, default=0.1
        The most that the chance of a false certificate may be. None asks for conformal risk
        control instead: a monotone risk, such as recall or coverage, meets its target in
        expectation over the calibration rows. That is a weaker promise, which needs fewer rows.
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
        "negative_predictive_value", "accuracy", "f1", "answered", "selected", "set_size", "width",
        "error" or "cost"; a risk, to make it best; or ``objective(y, decision)``, higher being
        better. Ties go to the smaller p-value, and then to the safer λ.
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
        When nothing is certified, warn or raise ``NotCertifiedError`` at ``fit``. After a warning,
        predictions fall back on a setting that meets every target on any rows, such as flagging
        nothing for precision. If there is no such setting, they raise ``NotCertifiedError``.
    max_rows_per_group : int, default=None
        With ``groups`` at ``fit``, the most rows that one group counts for. At 1 each group counts
        once. At the most rows that any group can have, every row counts, which takes more groups.
        None means 1, but it must be stated if rows were sampled or a risk has a ``weight``.
    max_sample_weight : float, default=None
        The largest weight that any row could have had: ``sample_weight``, ``group_weight``, or
        their product. Both need it.
    sampling_rate : dict, default=None
        For each class that was down-sampled, the chance that a row was kept: ``{"ok": 0.1}``.
    batch_size : int, default=None
        The number of rows in one call of the model. None means all, shared among the jobs.
    n_jobs : int, default=None
        The number of joblib jobs for batches, and for rules that are evaluated λ by λ.
    random_state : int, RandomState or None, default=None
        Seeds every split and shuffle. If the fit made any, the certificate's
        ``method["random_state"]`` repeats it. Do not try seeds, or run it again, until it
        certifies.
    verbose : int, default=0
        If positive, show progress on standard error.

    Attributes
    ----------
    certificate_ : Certificate
        What is guaranteed, or why nothing is, as plain data.
    certified_ : bool
        Whether any λ was certified; with ``PerGroup(separate=True)``, in every group tested.
    best_lambda_ : dict or None
        The chosen λ. With separate groups it maps each to its λ, or to None if it failed.
    certified_lambdas_ : list of dict
        Every certified λ; with separate groups, each as ``{group: λ}``.
    certified_groups_ : list
        With separate groups, those that passed.
    results_ : dict of ndarray
        One row for each λ, ready for a DataFrame: ``param_<name>``, ``p_value``, ``certified``,
        ``objective``, and for each constraint ``<name>_estimate``, ``<name>_count`` and
        ``<name>_p_value``, from the rows that were tested. ``groups`` add ``<name>_pooled``,
        ``PerGroup(separate=True)`` adds ``group``, and ``partial_fit`` adds ``look``.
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
        The p-value, or one for each risk if they differ; None with ``delta=None``.
    procedure_ : FWERProcedure
        The procedure; None with ``delta=None``.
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

    _looks: Looks | None = None  # What partial_fit keeps.

    def __init__(
        self,
        estimator: Any,
        risk: RiskFunction | list[RiskFunction] | None = None,
        *,
        delta: float | None = 0.1,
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
        max_rows_per_group: int | None = None,
        max_sample_weight: float | None = None,
        sampling_rate: dict[Any, float] | None = None,
        batch_size: int | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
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
            between groups; ``sample_weight``, 1 over the chance that a row was sampled;
            ``group_weight``, 1 over the chance that its whole group was; and the per-row metadata
            that the risks need. Where ``cv`` trains the model, ``estimator__<name>`` goes to its
            ``fit``.

        Returns
        -------
        self : LTTCalibrator
            The fitted calibrator.
        """
        self._start_fit()
        self._looks = None
        delta = None if self.delta is None else check_share(self.delta, "delta")
        callers = find_callers(self)
        share = callers.share_of(delta, params.get("groups") is not None)
        reader, sample, job = self._read_sample(X, y, params)
        cautions = self._cautions(sample, job)
        found = scheme_for(job, share)(sample, job, share)
        method = callers.describe() | sample.seed.describe()
        fields = {"delta": delta, "cautions": cautions, "data_sha256": sample.sha256()}
        self._set_fitted(reader, sample, job, found, method, **fields)
        if not self.certified_:
            self._announce_failure()
        return self

    @available_if(_is_prefit)
    def partial_fit(self, X: Any, y: Any, classes: Any = None, **params: Any) -> "LTTCalibrator":
        """Add a batch of labelled rows. Stop whenever you like: the guarantee allows for it.

        The rows so far are tested when their number reaches that of the first batch, and then each
        time that it has grown by half. Each such look takes a share of δ, and what an earlier look
        certified stays certified. The calibrator keeps the rows' outputs, labels and metadata.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...)
            New rows, in whatever form the model takes. Rows that repeat earlier batches are
            refused. No batch's size may depend on its own labels.
        y : array-like of shape (n_rows,) or (n_rows, n_labels)
            The truth, matched to X by position.
        classes : array-like of shape (n_classes,), default=None
            All the labels, for precomputed scores whose first batch may lack some.
        **params : array-like of shape (n_rows,)
            As for ``fit``. With ``groups``, all the rows of a group must come in one batch.

        Returns
        -------
        self : LTTCalibrator
            The calibrator, with the most useful λ certified so far. A batch that raises an error
            other than ``NotCertifiedError`` changes nothing.
        """
        check_option(self.on_failure, "on_failure", ("warn", "raise"))
        twin, n_done = copy.copy(self), self._looks.n_done if self._looks else 0
        looks, reader, job, cautions = twin._receive(X, y, classes, params)
        delta = looks.settings["delta"]
        first = partial(first_units, looks, job, twin._design)
        twin._looks = looks = look(looks, scheme_for(job, delta), first, job, delta)
        sample = first(looks.last_size)
        fields = {"delta": delta, "cautions": cautions, "data_sha256": sample.sha256()}
        twin._set_fitted(reader, sample, job, so_far(looks), {}, retry=KEEP_THE_SETTINGS, **fields)
        self.__dict__.update(twin.__dict__)
        if not self.certified_ and looks.n_done > n_done:
            if self.on_failure == "raise":
                raise NotCertifiedError(self.summary())
            warn_user(self.summary(), NotCertifiedWarning)
        return self

    def _receive(
        self, X: Any, y: Any, classes: Any, params: dict[str, Any]
    ) -> tuple[Looks, ModelReader, Job, Sequence[str]]:
        """Read one batch, and add it to those that came before."""
        settings = self.get_params(deep=False)
        if self._looks is not None and self.__sklearn_is_fitted__():
            looks, reader, rule = (
                self._looks,
                self._reader,
                BoundRule(self.rule_, self._reader.task),
            )
            check_unchanged(looks, settings)
            params = split_metadata(self, params)[0]
            rows = read_more_rows(reader, rule, X, y, self._needs(), params, self._workers)
            check_classes(classes, reader.task)
            drawn = {name: params[name] for name in self._design_needs() if name in params}
            looks = add_batch(looks, rows, rule, self._design, drawn)
            job = make_job(looks.settings, self.risks_, rule, rows, self._workers)
            return looks, reader, job, self.certificate_.cautions
        if self.__sklearn_is_fitted__():
            raise ValueError(
                "partial_fit cannot continue from fit, which has spent all of delta. Start a new "
                "calibrator with partial_fit, on fresh rows."
            )
        if self.delta is None:
            raise ValueError(
                "partial_fit needs delta: stopping when you like would void a promise in "
                "expectation. Set delta, such as 0.1, or use fit on a sample of a fixed size."
            )
        check_share(self.delta, "delta")
        reader, sample, job = self._read_sample(X, y, params, classes)
        check_classes(classes, reader.task)
        self._design = sample.sampling.design
        looks = start_looks(settings, sample, params.get("groups"))
        return looks, reader, job, self._cautions(sample, job)

    def _read_sample(
        self, X: Any, y: Any, params: dict[str, Any], classes: Any = None
    ) -> tuple[ModelReader, Sample, Job]:
        """Set ``estimator_``, run it, and work out what to test."""
        risks = None if self.risk is None else copy.deepcopy(as_risks(self.risk))
        for risk in risks or ():
            check_by(risk)
        rule, grid = None, None
        if self.rule is not None:
            rule = check_plugin(self.rule, "rule", DecisionRule, "Wrap a function in FunctionRule.")
            rule = fitted_copy(rule)
            grid = user_grid(self.lambda_grid, rule)
        label_columns = column_names(y)
        X, y, data, seed = self._fit_model(X, y, params)
        model, workers = self.estimator_, self._workers
        method = resolve_method(model, self.response_method)
        classes = None if classes is None else as_target(classes)
        request = Request(
            model, method, risks, rule, grid, self.pos_label, self.abstain_label, workers, classes
        )
        rows, risks, bound = read_rows_for(request, X, y, {n: data[n] for n in self._needs()})

        task, columns = rows.task, column_names(X)
        if task.kind != "multilabel" or (method == "precomputed" and columns):
            label_columns = columns if task.kind == "multilabel" else []
        shape = rows.outputs.shape[1:] if isinstance(rows, Rows) else task.classes.shape
        drawn = {name: data[name] for name in self._design_needs() if name in data}
        sampling = read_sampling(read_design(self, task, drawn), len(rows), drawn)
        sample = sample_of(rows, y, risks, sampling, with_outputs(seed, rows, bound))
        job = make_job(vars(self), risks, bound, rows, workers)
        for risk, groups in zip(risks, sample.groups, strict=True):
            check_targets(risk, groups)
        return ModelReader(model, task, columns, label_columns, shape), sample, job

    def _cautions(self, sample: Sample, job: Job) -> list[str]:
        is_direction_stated = (
            self.pos_label is not None or model_classes(self.estimator_) is not None
        )
        return sample.cautions(job.rule, is_direction_stated)

    def _own_requests(self) -> Any:
        routing = super()._own_requests()
        for name, alias in routing.fit.requests.items():
            routing.partial_fit.add_request(param=name, alias=alias)
        return routing

    def _design_needs(self) -> tuple[str, ...]:
        return SAMPLING_NAMES

    def _from_format_1(self) -> None:
        if "certified_" in vars(self):
            from_format_1(self)

    def _from_format_2(self) -> None:
        if self._looks is not None:
            self._looks = looks_from_format_2(self._looks, self.get_params(deep=False))
