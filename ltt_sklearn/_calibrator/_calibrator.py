"""The Learn then Test estimator."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from sklearn.utils.metaestimators import available_if

from ltt_sklearn._calibrator._base import BaseCalibrator
from ltt_sklearn._calibrator._reading import (
    check_cascade_risks,
    check_options,
    check_scores,
    make_config,
    read_first_rows,
    read_more_rows,
)
from ltt_sklearn._certificate._build import Provenance
from ltt_sklearn._certificate._summary import failure_warning
from ltt_sklearn._core._design import Design, make_design, match_rates
from ltt_sklearn._engine._bounds import calibrate_with_bounds
from ltt_sklearn._engine._calibrate import Scheme, calibrate
from ltt_sklearn._engine._conformal_risk_control import calibrate_in_expectation
from ltt_sklearn._engine._partial_fit import (
    StoredBatches,
    changes_result,
    make_due_looks,
    store_first_batch,
)
from ltt_sklearn._engine._per_segment import calibrate_per_segment
from ltt_sklearn._engine._result import Result
from ltt_sklearn._engine._sample import FitConfig, Sample, make_sample, with_outputs
from ltt_sklearn._engine._support import check_fixed_targets, check_supported
from ltt_sklearn._inputs._callers import find_callers
from ltt_sklearn._inputs._labels import NO_LABELS
from ltt_sklearn._inputs._outputs import Task, check_last_columns, model_classes, resolve_method
from ltt_sklearn._inputs._reader import Inputs, Reader, read_inputs
from ltt_sklearn._inputs._wrapper import is_prefit, split_metadata
from ltt_sklearn._utils._containers import as_array, as_rows, count_rows
from ltt_sklearn._utils._resuming import changed_setting
from ltt_sklearn._utils._validation import check_option, check_share, declared, warn_user
from ltt_sklearn.exceptions import NotCertifiedError, NotCertifiedWarning
from ltt_sklearn.risks import RiskFunction
from ltt_sklearn.risks._base import is_open
from ltt_sklearn.risks._constraints import as_risks, is_about_agreement
from ltt_sklearn.risks._groups import check_named_segments, check_targets, separate_grouping
from ltt_sklearn.rules import DecisionRule
from ltt_sklearn.rules._cascade import check_one_last_model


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
        one, and 90% coverage for a regressor. A target of ``"best"``, as in ``Precision("best")``,
        asks for the strictest one that can be promised at each λ.
    delta : float or None, default=0.1
        Maximum probability of a false certificate. None asks for conformal risk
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
        How δ is spent over the grid, for the targets that are numbers.
    objective : str, RiskFunction or callable, default=None
        What to optimise among the certified λ: "recall", "precision", "specificity",
        "negative_predictive_value", "accuracy", "f1", "answered", "selected", "set_size", "width",
        "error" or "cost"; a risk, to make it best; or ``objective(y, decision)``, higher being
        better. Ties go to the smaller p-value, and then to the safer λ. With a target of
        ``"best"``, None means the first such risk's bound.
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
        nothing for precision. If there is no such setting, they raise ``NotCertifiedError``. A
        cascade always falls back on its last model, with no guarantee.
    max_rows_per_group : int, default=None
        With ``groups`` at ``fit``, the maximum number of rows that a group counts for. At 1 each
        group counts once. At the size of the largest possible group every row counts, which takes
        more groups. Only the rows that count towards a risk matter, such as the flagged ones for
        precision. If those were sampled, a setting at which a group has more is not certified.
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
        Whether any λ was certified; with ``PerGroup(separate=True)``, in every segment tested.
    best_lambda_ : dict or None
        The chosen λ. With separate segments it maps each to its λ, or to None if it failed.
    certified_lambdas_ : list of dict
        Every certified λ; with separate segments, each as ``{segment: λ}``.
    certified_groups_ : list
        With separate segments, those that passed.
    results_ : dict of ndarray
        One row for each λ, ready for a DataFrame: ``param_<name>``, ``p_value``, ``certified``,
        ``objective``, and for each constraint ``<name>_estimate``, ``<name>_count`` and
        ``<name>_p_value``, from the rows that were tested. ``groups`` add ``<name>_pooled``,
        ``PerGroup(separate=True)`` adds ``group``, and ``partial_fit`` adds ``look``. A target of
        ``"best"`` adds ``<name>_bound``; all the bounds hold at once.
    constraints_ : list of Constraint
        What was tested: one for each risk, or each risk and segment.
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
        The procedure; None with ``delta=None``, or if every target is ``"best"``.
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

    _batches: StoredBatches | None = None  # What partial_fit keeps.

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

    def fit(self, X: Any, y: Any = None, **params: Any) -> "LTTCalibrator":
        """Test each λ on the calibration rows, and choose among those certified.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...)
            Whatever the model takes; it reaches the model untouched.
        y : array-like of shape (n_rows,) or (n_rows, n_labels)
            The truth, matched to X by position. It may be None if no risk needs labels, as with
            ``SelectionRate``, or ``Agreement`` in a cascade.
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
        self._batches = None
        delta = None if self.delta is None else check_share(self.delta, "delta")
        if delta is None:
            check_fixed_targets("delta=None", self.risk)
        callers = find_callers(self)
        share = callers.share_of(delta, params.get("groups") is not None)
        if callers.searches and any(map(is_about_agreement, self._given_risks())):
            check_one_last_model(self.rule, callers.param_grids)
        reader, sample, config, cautions = self._read_sample(X, y, params)
        result = self._scheme(config)(sample, config, share)
        method = callers.describe() | sample.seed.describe()
        design = sample.design.without_rows()
        provenance = Provenance(delta, design, method, cautions, sample.sha256())
        self._set_fitted(reader, sample, config, result, provenance)
        if not self.certified_:
            self._announce_failure()
        return self

    @available_if(_is_prefit)
    def partial_fit(
        self, X: Any, y: Any = None, classes: Any = None, **params: Any
    ) -> "LTTCalibrator":
        """Add a batch of rows. Stop whenever you like: the guarantee allows for it.

        The rows so far are tested when their number reaches that of the first batch, and then each
        time that it has grown by half. Each such look takes a share of δ, and what an earlier look
        certified stays certified. The calibrator keeps the rows' outputs, labels and metadata.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...)
            New rows, in whatever form the model takes. Rows that repeat earlier batches are
            refused. No batch's size may depend on its own labels.
        y : array-like of shape (n_rows,) or (n_rows, n_labels)
            The truth, as for ``fit``: in every batch, or in none.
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
        check_supported("partial_fit", self, y, params)
        n_looks = self._batches.n_looks if self._batches else 0
        twin = copy.copy(self)  # An error leaves this estimator as it was.
        if self.__sklearn_is_fitted__():
            twin._add_batch(X, y, classes, params)
        else:
            twin._add_first_batch(X, y, classes, params)
        self.__dict__.update(vars(twin))
        if self._batches and self._batches.n_looks > n_looks and not self.certified_:
            if self.on_failure == "raise":
                raise NotCertifiedError(self.summary())
            warn_user(failure_warning(self.certificate_), NotCertifiedWarning)
        return self

    def _add_first_batch(self, X: Any, y: Any, classes: Any, params: dict[str, Any]) -> None:
        delta = check_share(self.delta, "delta")
        X, y = as_rows(X), as_rows(y)
        if not (count_rows(X) if y is None else count_rows(y, "y")):
            read_inputs(self.estimator, X, y, params, allow_empty=True)
            return
        reader, sample, config, cautions = self._read_sample(X, y, params, classes)
        _check_classes(classes, reader.task)
        batches = store_first_batch(sample, config, delta, self.get_params(deep=False))
        self._look(batches, None, reader, config, cautions)

    def _add_batch(self, X: Any, y: Any, classes: Any, params: dict[str, Any]) -> None:
        if self._batches is None:
            raise ValueError(
                "partial_fit cannot continue from fit, which has spent all of delta. Start a new "
                "calibrator with partial_fit, on fresh rows."
            )
        if name := changed_setting(self._batches.settings, self.get_params(deep=False)):
            raise ValueError(
                f"{name.partition('__')[0]} has changed since the first batch, which would void "
                "the guarantee. Set it back, or start a new calibrator on fresh rows."
            )
        reader, rule = self._deployed.reader, self._deployed.bound
        _check_classes(classes, reader.task)
        inputs = reader.read(X, y, split_metadata(self, params)[0], allow_empty=True)
        if not inputs.n_rows:
            return
        if self._batches.is_labelled == (y is None):
            raise ValueError(
                f"The first batch had {'' if y is None else 'no '}y, unlike this one. Pass y with "
                "every batch, or with none."
            )
        is_merged = self._batches.grid is not None
        rows = read_more_rows(reader, rule, inputs, self._needs(), self._workers, is_merged)
        config = make_config(self, self.risks_, rule, rows, self._workers)
        batches = self._batches.append(rows, inputs.params, config)
        if changes_result(batches, rows, self._result, config):
            self._look(batches, self._result, reader, config, self._provenance.cautions)
        else:
            self._batches = batches
            self._deploy(self._result, replace(self._provenance, method=batches.describe()))

    def _look(
        self,
        batches: StoredBatches,
        earlier: Result | None,
        reader: Reader,
        config: FitConfig,
        cautions: Sequence[str],
    ) -> None:
        delta = check_share(self.delta, "delta")
        batches, result = make_due_looks(batches, earlier, self._scheme(config), config, delta)
        sample = batches.sample_at(batches.n_looks - 1, config)
        design = batches.design.without_rows()
        provenance = Provenance(delta, design, batches.describe(), cautions, sample.sha256())
        self._batches = batches
        self._set_fitted(reader, sample, config, result, provenance)

    def _scheme(self, config: FitConfig) -> Scheme:
        """Return the way to calibrate: with δ or in expectation, for all rows or by segment."""
        scheme: Scheme = calibrate
        if self.delta is None:
            scheme = calibrate_in_expectation
        elif any(map(is_open, config.risks)):
            scheme = calibrate_with_bounds
        return partial(calibrate_per_segment, scheme) if separate_grouping(config.risks) else scheme

    def _read_sample(
        self, X: Any, y: Any, params: dict[str, Any], classes: Any = None
    ) -> tuple[Reader, Sample, FitConfig, list[str]]:
        """Set ``estimator_``, run it, and work out what to test. Also return any cautions."""
        options = check_options(self, classes)
        if y is None and (self.risk is None or self.sampling_rate is not None):
            raise ValueError(NO_LABELS)
        check_cascade_risks(options, y is not None)
        inputs, seed = self._fit_model(X, y, params)
        design = read_design(self, inputs)
        design.warn_if_weights_are_chances()
        model, workers = self.estimator_, self._workers
        options = options._replace(model=model, method=resolve_method(model, self.response_method))
        reader, rows, risks, rule = read_first_rows(options, inputs, self._needs(), workers)

        check_last_columns(reader.task, X)
        design = match_rates(design, self.sampling_rate, reader.task)
        sample = make_sample(rows, risks, design, with_outputs(seed, rows, rule))
        config = make_config(self, risks, rule, rows, workers)
        if y is None and config.kind in ("set", "interval"):
            raise ValueError(NO_LABELS)
        for risk, segments in zip(risks, sample.segments, strict=True):
            check_targets(risk, segments)
            check_named_segments(risk, segments)
        is_direction_stated = self.pos_label is not None or model_classes(model) is not None
        return reader, sample, config, check_scores(rows, rule, is_direction_stated)

    def _own_requests(self) -> Any:
        routing = super()._own_requests()
        for name, alias in routing.fit.requests.items():
            routing.partial_fit.add_request(param=name, alias=alias)
        return routing


def read_design(calibrator: LTTCalibrator, inputs: Inputs) -> Design:
    """Return the design of these rows, as far as it is known before the model is run."""
    risks = [] if calibrator.risk is None else as_risks(calibrator.risk)
    has_amounts = any(declared(risk).weight is not None for risk in risks)
    return make_design(calibrator, inputs.params, has_amounts).read(inputs.n_rows, inputs.params)


def _check_classes(classes: Any, task: Task) -> None:
    """Refuse ``classes`` that are not the model's."""
    if classes is not None and set(as_array(classes).tolist()) != set(task.classes.tolist()):
        raise ValueError(
            f"classes is {as_array(classes).tolist()[:20]}, and the scores are for the classes "
            f"{task.classes.tolist()[:20]}. Pass those, or leave classes=None."
        )
