"""The II-COS estimator."""

import copy
import math
from dataclasses import replace
from typing import Any

from sklearn.utils.metadata_routing import UNUSED

from ltt_sklearn._certification._certificate._data import Certificate
from ltt_sklearn._certification._certify import parameter_columns
from ltt_sklearn._certification._issuing import DataDigest, Findings, report
from ltt_sklearn._core._grid import setting_at
from ltt_sklearn._inputs._callers import find_callers
from ltt_sklearn._utils import Array, Setting
from ltt_sklearn._utils._containers import column_names
from ltt_sklearn._utils._random import Seed
from ltt_sklearn._utils._validation import check_plugin, check_share, warn_user
from ltt_sklearn.exceptions import SelectionStallWarning
from ltt_sklearn.risks import FalseDiscoveryRate, RiskFunction
from ltt_sklearn.risks._base import needs_of
from ltt_sklearn.selection import KernelLFDR, LocalFDR, Similarity
from ltt_sklearn.selection._certified._candidates import rule_at, sets_max_lfdr
from ltt_sklearn.selection._certified._shortfall import explain
from ltt_sklearn.selection._certified._trial import choose_tools, run_trial, split_rows
from ltt_sklearn.selection._checks import check_quota, check_trial_picks, check_up_to_one
from ltt_sklearn.selection._costs import as_constraint, check_risk, counts_false_picks
from ltt_sklearn.selection._migration import add_certificate
from ltt_sklearn.selection._reader import fit_reader, read, read_calibration
from ltt_sklearn.selection._replay import replay
from ltt_sklearn.selection._running import RunningSelector
from ltt_sklearn.selection._state import Arrivals, Rule
from ltt_sklearn.selection._summary import (
    complete_for_selector,
    describe_forecast,
    draft_for_selector,
)
from ltt_sklearn.selection._target import describe_sample
from ltt_sklearn.selection._wording import why_no_forecast


class IICOSSelector(RunningSelector):
    """Select rows from a stream or a pool, under bounds on their mean cost and similarity.

    This is II-COS (Huo, Lu, Ren and Zou, NeurIPS 2024). Its control is asymptotic, and assumes
    that the model's score tells all about the label. With ``delta``, Learn then Test certifies
    the bound on the cost in finite samples, with no assumption on the model.

    Parameters
    ----------
    estimator : estimator or "precomputed"
        A classifier, regressor or Pipeline, or any object with a prediction method. With
        "precomputed", X holds the scores.
    risk : RiskFunction, default=None
        The individual constraint: ``FalseDiscoveryRate(alpha)``, ``Precision(at_least)`` or
        ``SelectionCost(alpha, ...)``. None is ``FalseDiscoveryRate(0.1)``.
    target : label, list of labels or Interval, default=None
        What is wanted. None is ``classes_[1]`` of a binary classifier.
    similarity : Similarity, default=None
        The interactive constraint. None leaves the individual constraint alone, which is SAST.
    n_select : int, default=None
        Stop after this many selections; None never stops. A certificate under a ``similarity``
        needs it.
    lfdr : LocalFDR, default=None
        The estimate of the local false discovery rate. None is ``KernelLFDR()``, which is floored
        by the false share of the calibration rows unless you state its ``bandwidth``.
    max_lfdr : float, default=None
        Never select a row whose local FDR is above this. None is ``max(0.5, alpha)`` for a false
        share, unless ``lambda_grid`` sets it, and no cap for a cost. 1 is the paper's rule, which
        spends any saved budget on rows that are almost surely false.
    delta : float, default=None
        The most that the chance of a false certificate may be. None certifies nothing, and
        runs the paper's procedure.
    lambda_grid : dict of lists or list of dicts, default=None
        The settings to test: ``"max_lfdr"``, and under a ``similarity`` also ``"level"`` (the
        working bound on the running mean cost) and ``"max_similarity"``. Without one, it may set
        ``"max_cost"`` instead, a bound on each row's expected cost, as the default does for costs
        that vary by row. Those left out keep the selector's own values. None makes a grid from
        rows that are not tested.
    p_value : PValue, default=None
        None is ``Binomial()`` if both costs are numbers, and otherwise ``BestBet()``, or
        ``HoeffdingBentkus()`` on very many rows.
    procedure : FWERProcedure, default=None
        None is a fixed sequence, from the setting forecast as likeliest to pass to the quickest.
    score_column : str or int, default=None
        With "precomputed", the name or position of the column of X that holds the score. The
        other columns may then hold anything. None reads all of X as scores.
    response_method : {"auto", "predict_proba", "decision_function", "predict"}, default="auto"
        The model's method that gives the scores; "auto" takes the first that it has.
    cv : "prefit", float or splitter, default="prefit"
        "prefit" never trains. A share, or a splitter with one split, trains a clone on one part
        of the rows and calibrates on the other.
    on_failure : {"warn", "raise"}, default="warn"
        What ``fit`` does when ``delta`` is set and nothing is certified. After a warning,
        nothing is selected.
    random_state : int, RandomState or None, default=None
        Seeds the splits, the forecasts and the test streams. Selecting is never random.

    Attributes
    ----------
    estimator_ : estimator
        The fitted model: a copy, unless it is frozen.
    classes_ : ndarray of shape (n_classes,)
        The labels, for a classifier.
    risk_ : RiskFunction
        The individual constraint.
    lfdr_ : LocalFDR
        The estimate of the local FDR that was used.
    max_similarity_ : float or None
        The bound K that ``similarity`` asks for.
    expected_stopping_time_ : float
        The forecast of the rows needed for ``n_select`` selections, or for 100 if that is None.
        Infinite if the rule cannot start, stalls in trial runs, or failed to be certified.
    certificate_ : Certificate
        What is controlled and how surely, as plain data; without ``delta`` it is not certified.
    constraints_ : list of Constraint
        The individual constraint.
    certified_ : bool
        Whether there is a certificate; always False without ``delta``.
    best_lambda_ : dict or None
        The certified setting that is forecast to fill the quota soonest.
    certified_lambdas_ : list of dict
        All certified settings.
    results_ : dict of ndarray
        One entry for each setting tested, as for :class:`LTTCalibrator`; empty without ``delta``.
        ``objective`` is minus the forecast stopping time, and ``n_unfinished`` counts the test
        streams that ran out of rows.
    p_value_ : PValue or None
        The p-value that was used.
    procedure_ : FWERProcedure or None
        The procedure that was used.

    See Also
    --------
    ltt_sklearn.selection.ConformalSelector : A finite-sample false discovery rate in a batch.
    ltt_sklearn.selection.Similarity : The bound that makes the selections diverse.
    ltt_sklearn.selection.SelectionStream : Row by row, with feedback from labels if you like.
    iicos_select : The same rule on arrays of local FDRs.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from sklearn.linear_model import LogisticRegression
    >>> from ltt_sklearn import IICOSSelector
    >>> from ltt_sklearn.risks import FalseDiscoveryRate
    >>> from ltt_sklearn.selection import Similarity
    >>> X, y = make_classification(6000, n_features=4, class_sep=2, random_state=0)
    >>> model = LogisticRegression().fit(X[:1000], y[:1000])
    >>> selector = IICOSSelector(
    ...     model, FalseDiscoveryRate(0.1), similarity=Similarity(fraction=0.6), n_select=50
    ... ).fit(X[1000:4000], y[1000:4000])
    >>> int(selector.select(X[4000:]).sum())
    50
    """

    __metadata_request__fit = {"X_unlabeled": UNUSED}

    def __init__(
        self,
        estimator: Any,
        risk: RiskFunction | None = None,
        *,
        target: Any = None,
        similarity: Similarity | None = None,
        n_select: int | None = None,
        lfdr: LocalFDR | None = None,
        max_lfdr: float | None = None,
        delta: float | None = None,
        lambda_grid: Any = None,
        p_value: Any = None,
        procedure: Any = None,
        score_column: str | int | None = None,
        response_method: str = "auto",
        cv: Any = "prefit",
        on_failure: str = "warn",
        random_state: Any = None,
    ) -> None:
        self.estimator = estimator
        self.risk = risk
        self.target = target
        self.similarity = similarity
        self.n_select = n_select
        self.lfdr = lfdr
        self.max_lfdr = max_lfdr
        self.delta = delta
        self.lambda_grid = lambda_grid
        self.p_value = p_value
        self.procedure = procedure
        self.score_column = score_column
        self.response_method = response_method
        self.cv = cv
        self.on_failure = on_failure
        self.random_state = random_state

    def fit(self, X: Any, y: Any, X_unlabeled: Any = None, **params: Any) -> "IICOSSelector":
        """Estimate the local FDR on the calibration rows and, with ``delta``, certify the rule.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...)
            Whatever the model takes; it reaches the model untouched.
        y : array-like of shape (n_rows,)
            The labels, matched to X by position.
        X_unlabeled : array-like of shape (n_unlabeled, ...), default=None
            Other rows like the stream's, and not the stream itself. A certificate under a
            ``similarity`` wants about 100 streams' worth; otherwise they only help to forecast.
        **params : array-like of shape (n_rows,)
            Costs that the risk names and that are not columns of X, and ``groups`` for ``cv``,
            which ``delta`` refuses.

        Returns
        -------
        self : IICOSSelector
            The fitted selector.
        """
        self._start_fit()
        self._check_settings()
        risk = copy.deepcopy(self._risk())
        lfdr = KernelLFDR() if self.lfdr is None else copy.deepcopy(self.lfdr)
        rule = Rule(
            level=as_constraint(risk).alpha,
            max_lfdr=self._max_lfdr(risk),
            max_similarity=None,
            kernel=None,
        )
        callers = find_callers(self)
        share = None
        if self.delta is not None:
            share = callers.share_of(check_share(self.delta, "delta"), has_groups=False)
        promise = None if self.delta is None else "delta"
        reads_columns = self.similarity is not None or bool(set(needs_of(risk)) - set(params))
        X, outputs, is_target, data, seed = self._fit_target(X, y, params, promise, reads_columns)
        own = None if self.delta is None else split_rows(len(is_target), seed)[0]
        self._reader = fit_reader(
            self.estimator_, self._target, risk, lfdr, self.similarity, X, outputs, is_target, own
        )
        metadata = {name: values for name, values in data.items() if name != "X"}
        batch = read_calibration(self._reader, X, metadata, outputs)
        if self.similarity is not None:
            rows = slice(None) if own is None else own
            features = batch.arrivals.features[rows]
            rule, cautions = self.similarity._fit_rule(rule, features, is_target[rows], seed)
            self._cautions = self._cautions + cautions
            for caution in cautions:
                warn_user(caution, UserWarning)
        self.risk_, self.lfdr_, self.max_similarity_ = risk, lfdr, rule["max_similarity"]
        self._n_select = check_quota(self.n_select)
        unlabeled = batch.arrivals[:0] if X_unlabeled is None else self._read_unlabeled(X_unlabeled)
        self.constraints_, self._rule = [as_constraint(risk)], rule
        sample = f"{describe_sample(self._target, is_target)} Local FDR: {lfdr!r}."
        self._basis = [*self._score_layout()[1], sample]
        fields = {
            "cautions": self._cautions,
            "data_sha256": DataDigest().update(outputs, is_target).hexdigest(),
        }
        costs = batch.realized_cost(is_target)
        if share is None:
            self._fit_plain(batch.arrivals + unlabeled, costs, seed, fields)
        else:
            self._fit_certified(batch.arrivals, costs, unlabeled, seed, share, fields)
        method = {**self.certificate_.method, **callers.describe(), **seed.describe()}
        self.certificate_ = replace(self.certificate_, method=method)
        if share is not None and not self.certified_:
            self._announce_failure()
        return self

    def _fit_plain(self, rows: Arrivals, costs: Array, seed: Seed, fields: dict[str, Any]) -> None:
        forecast, problems = replay(self._rule, rows, self._n_select, seed), []
        if self.similarity is not None:
            check_trial_picks(forecast.picks, rows, costs, self._rule["level"])
        if math.isinf(forecast.stopping_time):
            problems = [why_no_forecast(self._rule, rows, is_started=bool(len(forecast.picks)))]
        self._basis += problems + describe_forecast(
            forecast.stopping_time, self._n_select, forecast.is_extrapolated
        )
        self.expected_stopping_time_, self.results_ = forecast.stopping_time, {}
        self.p_value_: Any = None
        self.procedure_: Any = None
        self._deploy(None, self._draft(None, None, **fields))
        for problem in problems:
            warn_user(problem, SelectionStallWarning)

    def _fit_certified(
        self,
        rows: Arrivals,
        costs: Array,
        unlabeled: Arrivals,
        seed: Seed,
        share: float,
        fields: dict[str, Any],
    ) -> None:
        (constraint,), delta = self.constraints_, check_share(self.delta, "delta")
        self.p_value_, self.procedure_ = choose_tools(
            self.p_value, self.procedure, constraint, len(rows)
        )
        trial = run_trial(
            self._rule,
            constraint,
            self._n_select,
            rows,
            costs,
            unlabeled,
            lambda_grid=self.lambda_grid,
            test=self.p_value_,
            procedure=self.procedure_,
            delta=share,
            seed=seed,
        )
        findings = report(trial.tested, lambda tested: explain(trial))
        findings.method.update(n_rows=len(rows), n_tested=trial.planner.n_labelled)
        self.constraints_ = findings.constraints
        self.results_ = findings.results | {"n_unfinished": trial.n_unfinished}
        self._is_extrapolated = [outlook.is_extrapolated for outlook in trial.outlooks]
        self._deploy(findings.best, self._draft(delta, findings, **fields))

    def _draft(self, delta: float | None, findings: Findings | None, **fields: Any) -> Certificate:
        reader = self._score_layout()[0]
        return draft_for_selector(reader, self.risk_, delta, findings, **fields)

    def _chosen(self) -> Setting:
        setting = self.certificate_.setting  # It leaves out an infinite bound.
        return {name: setting.get(name, math.inf) for name in parameter_columns(self.results_)}

    def _deploy(self, index: int | None, certificate: Certificate) -> None:
        notes = self._basis
        if index is not None:
            self._rule = rule_at(self._rule, setting_at(parameter_columns(self.results_), index))
            self.expected_stopping_time_ = time = -float(self.results_["objective"][index])
            notes = describe_forecast(time, self._n_select, self._is_extrapolated[index]) + notes
        elif self.results_:
            self._rule = rule_at(self._rule, {"max_lfdr": -math.inf})
            self.expected_stopping_time_ = math.inf
        self.certificate_ = complete_for_selector(
            certificate,
            self.constraints_[0],
            self.risk_,
            self._rule,
            self._n_select,
            self.results_,
            index,
            notes,
        )

    def _from_format_1(self) -> None:
        super()._from_format_1()
        add_certificate(self)

    def _check_settings(self) -> None:
        check_quota(self.n_select)
        if self.similarity is not None:
            check_plugin(self.similarity, "similarity", Similarity, "Write Similarity(at_most=K).")
        if self.lfdr is not None:
            check_plugin(self.lfdr, "lfdr", LocalFDR, "Use KernelLFDR() or LogisticLFDR().")
        if self.delta is not None:
            check_share(self.delta, "delta")
            return
        for name in ("lambda_grid", "p_value", "procedure"):
            if getattr(self, name) is not None:
                raise ValueError(f"{name} serves certification alone. Set delta too, such as 0.1.")

    def _read_unlabeled(self, X: Any) -> Arrivals:
        if absent := sorted(set(needs_of(self.risk_)) - {"X", *column_names(X)}):
            raise ValueError(f"X_unlabeled needs the costs {absent} too: make them columns.")
        try:
            return read(self._reader, X, {}).arrivals
        except ValueError as error:
            raise ValueError(f"In X_unlabeled: {error}") from error

    def _risk(self) -> RiskFunction:
        return FalseDiscoveryRate(0.1) if self.risk is None else check_risk(self.risk)

    def _max_lfdr(self, risk: RiskFunction) -> float:
        if self.max_lfdr is not None:
            return check_up_to_one(self.max_lfdr, "max_lfdr")
        if sets_max_lfdr(self.lambda_grid) or not counts_false_picks(risk):
            return 1.0
        return max(0.5, as_constraint(risk).alpha)

    def _needs(self) -> tuple[str, ...]:
        return needs_of(self._risk())

    def _requested_metadata(self) -> list[str]:
        return [*super()._requested_metadata(), "X_unlabeled"]
