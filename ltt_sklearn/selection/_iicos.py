"""The II-COS selector."""

import copy
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils.metadata_routing import UNUSED
from sklearn.utils.validation import check_is_fitted

from ltt_sklearn._calibrator._base import Certifier, HeldOut, Observed, ScorerSpec
from ltt_sklearn._certificate._build import Provenance
from ltt_sklearn._engine._defaults import choose_p_values
from ltt_sklearn._engine._result import Part, Result
from ltt_sklearn._engine._support import check_supported
from ltt_sklearn._engine._sweep import one_column
from ltt_sklearn._inputs._callers import find_callers
from ltt_sklearn._inputs._labels import as_target
from ltt_sklearn._inputs._reader import (
    read_inputs,
)
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._containers import (
    as_array,
    as_rows,
    check_columns,
    column_names,
    count_rows,
    unmask,
)
from ltt_sklearn._utils._random import Seed
from ltt_sklearn._utils._validation import (
    check_number,
    check_option,
    check_plugin,
    check_share,
    check_up_to_one,
    warn_user,
)
from ltt_sklearn.exceptions import SelectionStallWarning
from ltt_sklearn.procedures import FixedSequence, FWERProcedure
from ltt_sklearn.risks import FalseDiscoveryRate, RiskFunction, SelectionCost
from ltt_sklearn.risks._base import needs_of
from ltt_sklearn.risks._constraints import as_risks
from ltt_sklearn.selection._base import (
    BaseSelector,
    describe_sample,
    in_target,
    target_score,
)
from ltt_sklearn.selection._calibration import (
    calibrate_rule,
    rule_at,
    sets_max_lfdr,
    split_rows,
)
from ltt_sklearn.selection._candidates import (
    FittedInputs,
    as_constraints,
    check_risks,
    counts_false_picks,
    local_fdr,
    read_batch,
)
from ltt_sklearn.selection._certificate import (
    certificate_for_stream,
    describe_forecast,
    explain,
    explain_stall,
)
from ltt_sklearn.selection._conformal import ConformalSelector
from ltt_sklearn.selection._lfdr import KernelLFDR, LocalFDR
from ltt_sklearn.selection._metrics import SelectionReport, build_report
from ltt_sklearn.selection._rule import (
    DEFAULT_N_SELECT,
    Candidates,
    Rule,
    advance,
    bounds_every_pair,
    check_n_select,
    new_state,
    simulate,
)
from ltt_sklearn.selection._similarity import Similarity, fit_features
from ltt_sklearn.selection._stream import REFIT, SelectionStream


class IICOSSelector(BaseSelector, Certifier):
    """Select rows from a stream or a pool, under bounds on their mean cost and similarity.

    This is II-COS (Huo, Lu, Ren and Zou, NeurIPS 2024). Its control is asymptotic, and assumes
    that the model's score tells all about the label. With ``delta``, Learn then Test certifies
    the bound on the cost in finite samples, with no assumption on the model.

    Parameters
    ----------
    estimator : estimator or "precomputed"
        A classifier, regressor or Pipeline, or any object with a prediction method. With
        "precomputed", X holds the scores.
    risk : RiskFunction or list of RiskFunction, default=None
        The individual constraint: ``FalseDiscoveryRate(alpha)``, ``Precision(at_least)`` or
        ``SelectionCost(alpha, ...)``. None is ``FalseDiscoveryRate(0.1)``. With a list, each pick
        keeps every limit; ``delta`` and ``max_excess`` refuse one.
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
        Maximum probability of a false certificate. None certifies nothing, and runs
        the paper's procedure.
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
    risk_ : RiskFunction or list of RiskFunction
        The individual constraint; a list if there are several.
    lfdr_ : LocalFDR
        The estimate of the local FDR that was used.
    max_similarity_ : float or None
        The bound K that ``similarity`` asks for.
    expected_stopping_time_ : float
        The forecast of the rows needed for ``n_select`` selections, or for 100 if that is None.
        Infinite if the rule cannot start, stalls in simulations, or failed to be certified.
    certificate_ : Certificate
        What is controlled and how surely, as plain data; without ``delta`` it is not certified.
    constraints_ : list of Constraint
        One for each risk.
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
        risk: RiskFunction | list[RiskFunction] | None = None,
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
        check_supported("IICOSSelector" + " with delta" * (self.delta is not None), self, y, params)
        risks = copy.deepcopy(self._risks())
        self.risk_ = risks[0] if len(risks) == 1 else risks
        self.lfdr_ = KernelLFDR() if self.lfdr is None else copy.deepcopy(self.lfdr)
        self.constraints_ = as_constraints(risks)
        self._n_select = check_n_select(self.n_select)
        level, *other_levels = (each.alpha for each in self.constraints_)
        self._rule = Rule(level=level, max_lfdr=self._max_lfdr(), max_similarity=None, kernel=None)
        if other_levels:
            self._rule["other_levels"] = other_levels
        callers = find_callers(self)
        share = None
        if self.delta is not None:
            share = callers.share_of(check_share(self.delta, "delta"), has_groups=False)
        reads_columns = self.similarity is not None or bool(set(self._needs()) - set(params))
        X, outputs, is_target, data, seed = self._fit_target(X, y, params, reads_columns)

        # With delta, the rows that will be tested must not shape the rule.
        rows = slice(None) if self.delta is None else split_rows(len(is_target), seed)[0]
        self._reader = self._fit_inputs(X, outputs, is_target, rows)
        metadata = {name: values for name, values in data.items() if name != "X"}
        batch = read_batch(self._reader, X, metadata, outputs)
        if self.similarity is not None:
            self._fit_similarity(self.similarity, batch.candidates[rows], is_target[rows], seed)
        self.max_similarity_ = self._rule["max_similarity"]
        unlabeled = batch.candidates[:0]
        if X_unlabeled is not None and count_rows(X_unlabeled, "X_unlabeled"):
            unlabeled = self._read_unlabeled(X_unlabeled)

        sample = f"{describe_sample(self._target, is_target)} Local FDR: {self.lfdr_!r}."
        self._basis = [*self._score_layout()[1], sample]
        costs = batch.realized_cost(is_target)
        problems: list[str] = []
        if share is None:
            result, problems = self._fit_plain(batch.candidates + unlabeled, costs, seed)
        else:
            result = self._fit_certified(batch.candidates, costs[0], unlabeled, seed, share)
        self.results_ = result.table() if result.parts else {}
        delta = None if self.delta is None else check_share(self.delta, "delta")
        self._deploy(result, self._make_provenance(delta, callers, seed, outputs, is_target))
        for problem in problems:
            warn_user(problem, SelectionStallWarning)
        if share is not None and not self.certified_:
            self._announce_failure()
        return self

    def start_stream(self, *, max_excess: float | None = None) -> SelectionStream:
        """Start a stream, to be fed one row or one batch at a time.

        Parameters
        ----------
        max_excess : float, default=None
            Turns on feedback through :meth:`~ltt_sklearn.selection.SelectionStream.observe`.
            If each label is known before the next pick, R picks then hold at most
            ``alpha * R + max_excess + 1`` false ones, for any model and any stream. Each label
            still unknown at the last pick adds at most one. This replaces the promise on the mean
            false share, which a short stream can then miss. It is refused with ``delta`` and
            with ``SelectionCost``.

        Returns
        -------
        stream : SelectionStream
            A fresh stream with its own state.
        """
        check_is_fitted(self)
        rule = self._rule if max_excess is None else self._rule_with_feedback(max_excess)
        wait = self.expected_stopping_time_ / (self._n_select or DEFAULT_N_SELECT)
        refusal = None
        if self.results_ and not self.certified_:
            refusal = "Nothing was certified, so nothing is selected. See the selector's summary()."
        needs_order = self.certified_ and self._order_matters()
        return SelectionStream(self._reader, rule, self._n_select, wait, refusal, needs_order)

    def select(self, X: Any, **params: Any) -> Array:
        """Run one fresh stream over the rows, in order. The selector does not change.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...)
            The stream.
        **params : array-like of shape (n_rows,)
            Costs that the risk names and that are not columns of X.

        Returns
        -------
        selected : ndarray of bool of shape (n_rows,)
            The decision on each row. There are fewer than ``n_select`` if the rows run out.
        """
        return self.start_stream()._decide(as_rows(X), params)

    def select_batch(self, X: Any, **params: Any) -> Array:
        """Select from a whole pool, by running the rule from the lowest local FDR up.

        The order of the rows matters only among equal scores. Both constraints hold as in a
        stream, and the control is as asymptotic. With ``delta`` it is refused under a
        ``similarity`` or an ``n_select``, because the certificate is for rows in their natural
        order; otherwise it equals ``select``.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...)
            The pool.
        **params : array-like of shape (n_rows,)
            Costs that the risk names and that are not columns of X.

        Returns
        -------
        selected : ndarray of bool of shape (n_rows,)
            The decision on each row. There are fewer than ``n_select`` if no more rows fit.
        """
        check_is_fitted(self)
        if self.results_:
            if self._order_matters():
                raise ValueError(
                    "select_batch is refused with delta under a similarity or an n_select: the "
                    "certificate covers rows in their natural order, and sorting changes which "
                    "are picked. Use select, or ConformalSelector with method='bh' for a "
                    "finite-sample guarantee on a batch."
                )
            return self.select(X, **params)
        X = as_rows(X)
        if not count_rows(X):
            return np.zeros(0, bool)
        batch = read_batch(self._reader, X, params)
        scores = target_score(self._target, batch.outputs, True)
        order = np.lexsort([-scores, batch.candidates.lfdr])  # The local FDR has flat stretches.
        chosen = advance(self._rule, new_state(), batch.candidates[order], self._n_select)
        selected = np.zeros(len(order), bool)
        selected[order[chosen]] = True
        return selected

    def evaluate(
        self, X: Any, y: Any, selected: ArrayLike | None = None, **params: Any
    ) -> SelectionReport:
        """Measure a labelled stream over time, by this selector's target, costs and similarity.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...)
            The stream.
        y : array-like of shape (n_rows,)
            Its labels, which play no part in selecting.
        selected : array-like of bool of shape (n_rows,), default=None
            The decisions to measure, such as a baseline's. None is ``select(X)``.
        **params : array-like of shape (n_rows,)
            Costs that the risk names and that are not columns of X.

        Returns
        -------
        report : SelectionReport
            The false selection proportion, cost and similarity after each row, and the
            stopping time. With a list of risks, the cost is that of the first one that is not a
            false share.
        """
        return self._evaluate(X, y, params | {"selected": selected})[0]

    def score_samples(self, X: Any) -> Array:
        """Return 1 - local FDR, row by row. It carries no selection guarantee.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...)
            Whatever the model takes.

        Returns
        -------
        chance : ndarray of shape (n_rows,)
            The estimated chance that each row is in the target.
        """
        check_is_fitted(self)
        return 1 - local_fdr(self._reader, self._outputs(X))

    def predict(self, X: Any) -> Array:
        """Return the model's own prediction, row by row. It carries no selection guarantee.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...)
            Whatever the model takes.

        Returns
        -------
        y : ndarray of shape (n_rows,)
            In your own labels. Where there are only scores, it is the class with the highest,
            or of two classes the likelier by the local FDR.
        """
        check_is_fitted(self)
        classes = self._target["classes"]
        if hasattr(self.estimator_, "classes_") and hasattr(self.estimator_, "predict"):
            check_columns(self._columns, X)
            return as_array(self.estimator_.predict(unmask(X))).ravel()
        outputs = self._outputs(X)
        lfdr = local_fdr(self._reader, outputs)
        if classes is None:
            return outputs
        if len(classes) > 2:
            return classes[outputs.argmax(axis=1)]
        (wanted,) = self._target["wanted"]
        return classes[np.where(lfdr < 0.5, wanted, 1 - wanted)]

    def _evaluate(
        self, X: Any, y: Any, params: dict[str, Any], risk_index: int | None = None
    ) -> tuple[SelectionReport, Array]:
        """Return the report on one risk's cost, and each risk's real cost of each row."""
        stream = self.start_stream()
        inputs = read_inputs(self.estimator_, X, y, params)
        selected = inputs.params.pop("selected", None)
        is_target = in_target(self._target, as_target(inputs.y))
        batch = read_batch(self._reader, inputs.X, inputs.params)
        costs = batch.realized_cost(is_target)
        if risk_index is None:
            risk_index = int(np.argmin([counts_false_picks(each) for each in as_risks(self.risk_)]))
        report = build_report(
            is_target,
            stream._advance(batch.candidates) if selected is None else selected,
            costs[risk_index],
            self._rule["kernel"],
            batch.candidates.features,
            self._n_select,
            bounds_every_pair(self._rule),
        )
        return report, costs

    def _order_matters(self) -> bool:
        """Return True if a certified rule's picks depend on the order of the rows."""
        return self._rule["kernel"] is not None or self._n_select is not None

    def _rule_with_feedback(self, max_excess: float) -> Rule:
        """Return the rule with a limit on the excess of false picks in place of their mean."""
        if self.results_:
            raise ValueError(
                "max_excess cannot be used with delta: the certificate is for the rule without "
                "feedback. Leave max_excess out, or fit with delta=None."
            )
        if isinstance(self.risk_, list) or not counts_false_picks(self.risk_):
            raise ValueError(
                f"max_excess counts false picks, so it cannot bound the cost in {self.risk_!r}. "
                "Use FalseDiscoveryRate or Precision as the only risk, or leave max_excess out."
            )
        return {**self._rule, "max_excess": check_number(max_excess, "max_excess", 0)}

    def _held_out(
        self, X: Any, y: Any, params: dict[str, Any], risk: RiskFunction | None
    ) -> HeldOut:
        found, costs = self._evaluate(X, y, params)
        observed = [
            Observed(constraint, one_column(constraint.to_unit(cost[found.selected])))
            for constraint, cost in zip(self.constraints_, costs, strict=True)
        ]
        # A certificate under a similarity is about the last selection of a full quota.
        is_short = self.certified_ and self._rule["kernel"] is not None and not found.stopping_time
        metrics = {
            "false_selection_proportion": float(found.false_selection_proportion[-1]),
            "cost": float(found.realized_cost[-1]),
            "similarity": float(found.similarity[-1]),
            "stopping_time": float(found.stopping_time or np.nan),
            "n_selected": float(found.n_selected[-1]),
        }
        return HeldOut(observed, metrics, not is_short)

    def _figures(self) -> dict[str, ScorerSpec]:
        applies = {
            "false_selection_proportion": True,
            "cost": any(isinstance(each, SelectionCost) for each in self._risks()),
            "similarity": self.similarity is not None,
            "stopping_time": self.n_select is not None,
        }
        found = {
            f"neg_{name}": ScorerSpec(name, needs=self._needs())
            for name in applies
            if applies[name]
        }
        found["n_selected"] = ScorerSpec("n_selected", needs=self._needs())
        return found if self.delta is None else {**found, "certified": ScorerSpec("certified")}

    def _fit_inputs(self, X: Any, outputs: Array, is_target: Array, rows: Any) -> FittedInputs:
        """Learn the local FDR and the feature space from ``rows`` alone."""
        model, target, lfdr = self.estimator_, self._target, self.lfdr_
        scores = target_score(target, outputs[rows], lfdr.monotone)
        ends = target["ends"] if target["classes"] is None else None
        table = lfdr._fit_table(scores, is_target[rows], ends)
        space = last_step = None
        if self.similarity is not None:
            column = target.get("column")
            space, last_step = fit_features(self.similarity, model, column, X, is_target, rows)
        dtypes = X.dtypes.items() if hasattr(X, "iloc") and X.ndim == 2 else ()
        return FittedInputs(
            model=model,
            target=target,
            monotone=lfdr.monotone,
            table=table,
            risk=self.risk_,
            space=space,
            last_step=last_step,
            is_table=len(getattr(X, "shape", ())) == 2,
            score_columns=column_names(X),
            text_columns=[name for name, dtype in dtypes if dtype.kind == "O"],
        )

    def _fit_similarity(
        self, similarity: Similarity, rows: Candidates, is_target: Array, seed: Seed
    ) -> None:
        self._rule["aggregate"] = check_option(similarity.aggregate, "aggregate", ("mean", "max"))
        kernel, bound, cautions = similarity._fit(rows.features, is_target, seed)
        self._rule["kernel"] = kernel
        self._rule["max_similarity"] = bound
        self._cautions = self._cautions + cautions
        for caution in cautions:
            warn_user(caution, UserWarning)

    def _fit_plain(self, rows: Candidates, costs: Array, seed: Seed) -> tuple[Result, list[str]]:
        """Forecast the rule as it is. Return a result with no test, and any warning."""
        forecast = simulate(self._rule, rows, self._n_select, seed)
        if self.similarity is not None:
            expected = [rows.cost, *rows.other_costs.T]
            for index, constraint in enumerate(self.constraints_):
                _check_simulated_cost(
                    forecast.picks, expected[index], costs[index], constraint.alpha
                )
        problems = []
        if math.isinf(forecast.stopping_time):
            problems = [f"{explain_stall(self._rule, rows, len(forecast.picks) > 0)} {REFIT}"]
        self._basis += problems + describe_forecast(
            forecast.stopping_time, self._n_select, forecast.is_extrapolated
        )
        self.expected_stopping_time_ = forecast.stopping_time
        self.p_value_: Any = None
        self.procedure_: Any = None
        return Result([], "asymptotic", {}), problems

    def _fit_certified(
        self, rows: Candidates, costs: Array, unlabeled: Candidates, seed: Seed, share: float
    ) -> Result:
        (constraint,) = self.constraints_
        (self.p_value_,) = choose_p_values(self.p_value, [constraint], len(rows), None)
        procedure = FixedSequence(order="safest") if self.procedure is None else self.procedure
        self.procedure_ = clone(check_plugin(procedure, "procedure", FWERProcedure))
        run = calibrate_rule(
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
        tested = run.tested
        self.constraints_ = tested.problem.constraints
        self._is_extrapolated = [forecast.is_extrapolated for forecast in run.forecasts]
        table = tested.table() | {"n_unfinished": run.n_unfinished}
        diagnosis = explain(run) if tested.best is None else []
        part = Part(table, self.constraints_, share, tested.best, len(rows), diagnosis)
        method = tested.method() | {"n_rows": len(rows), "n_tested": run.planner.n_labelled}
        return Result([part], tested.guarantee, method)

    def _deploy(self, result: Result, provenance: Provenance) -> None:
        self._result = result
        self._provenance = provenance
        notes = self._basis
        if part := result.chosen.get(None):
            assert part.chosen is not None
            self._rule = rule_at(self._rule, part.setting)
            time = self.expected_stopping_time_ = -float(part.table["objective"][part.chosen])
            notes = (
                describe_forecast(time, self._n_select, self._is_extrapolated[part.chosen]) + notes
            )
        elif result.parts:
            self._rule = rule_at(self._rule, {"max_lfdr": -math.inf})
            self.expected_stopping_time_ = math.inf
        reader = self._score_layout()[0]
        self.certificate_ = certificate_for_stream(
            reader, as_risks(self.risk_), self._rule, self._n_select, result, provenance, notes
        )

    def _after_load(self) -> None:
        if "risk_" in vars(self):  # Format 1 had no constraints_.
            self.__dict__.setdefault("constraints_", as_constraints(as_risks(self.risk_)))
        super()._after_load()

    def _check_settings(self) -> None:
        if self.similarity is not None:
            check_plugin(self.similarity, "similarity", Similarity, "Write Similarity(at_most=K).")
        if self.lfdr is not None:
            check_plugin(self.lfdr, "lfdr", LocalFDR, "Use KernelLFDR() or LogisticLFDR().")
        for name in ("lambda_grid", "p_value", "procedure"):
            if self.delta is None and getattr(self, name) is not None:
                raise ValueError(f"{name} is used only to certify. Set delta too, such as 0.1.")
        if self.delta is not None and len(self._risks()) > 1:
            raise ValueError(
                "With delta, IICOSSelector certifies one risk, and got a list of several. Use "
                "LTTCalibrator, which certifies them all at one threshold, or set delta=None to "
                "keep every limit asymptotically."
            )

    def _read_unlabeled(self, X: Any) -> Candidates:
        if absent := sorted(set(needs_of(*as_risks(self.risk_))) - {"X", *column_names(X)}):
            raise ValueError(f"X_unlabeled needs the costs {absent} too: make them columns.")
        try:
            return read_batch(self._reader, X, {}).candidates
        except ValueError as error:
            raise ValueError(f"In X_unlabeled: {error}") from error

    def _risks(self) -> list[RiskFunction]:
        return [FalseDiscoveryRate(0.1)] if self.risk is None else check_risks(self.risk)

    def _max_lfdr(self) -> float:
        if self.max_lfdr is not None:
            return check_up_to_one(self.max_lfdr, "max_lfdr")
        pairs = zip(as_risks(self.risk_), self.constraints_, strict=True)
        shares = [constraint.alpha for risk, constraint in pairs if counts_false_picks(risk)]
        if sets_max_lfdr(self.lambda_grid) or not shares:
            return 1.0
        return max(0.5, min(shares))

    def _needs(self) -> tuple[str, ...]:
        return needs_of(*self._risks())

    def _requested_metadata(self) -> list[str]:
        return [*super()._requested_metadata(), "X_unlabeled"]


def _check_simulated_cost(
    picks: Array, expected_cost: Array, realized_cost: Array, level: float
) -> None:
    """Refuse a rule whose picks among the labelled rows clearly cost more than ``level``."""
    picked, weights = np.unique(picks[picks < len(realized_cost)], return_counts=True)
    if len(picked) < 30:  # Too few for a standard error.
        return
    shares = weights / weights.sum()
    mean = shares @ realized_cost[picked]
    standard_error = np.linalg.norm(shares * (realized_cost[picked] - expected_cost[picked]))
    if mean > level + 4 * standard_error:
        raise ValueError(
            "In simulated streams of the calibration rows, the picks have a mean cost (by default, "
            f"a false share) of {mean:.3g}, clearly above {level:.3g}. The Similarity favours "
            "unusual rows, on which the model is overconfident. Train the model on the "
            f"Similarity's features too, loosen the Similarity, or set delta. {REFIT}"
        )


def trace_stream(selector: Any, X: Any, y: Any, params: dict[str, Any]) -> dict[str, Any]:
    """Run one fresh stream over the rows, and return the arguments of ``StreamDisplay``."""
    if isinstance(selector, ConformalSelector):
        raise TypeError("StreamDisplay needs an IICOSSelector: ConformalSelector runs no stream.")
    if not isinstance(selector, IICOSSelector):
        raise TypeError("StreamDisplay needs an IICOSSelector. For this, use RiskCurveDisplay.")
    check_is_fitted(selector)
    rows = read_batch(selector._reader, X, params).candidates
    selected = selector.start_stream()._advance(rows)
    # The state changes only at a selection, so feeding those alone retraces it.
    stream = selector.start_stream()
    estimates = []
    for row in np.flatnonzero(selected):
        stream._advance(rows[row : row + 1])
        estimates.append((stream.estimated_risk, stream.estimated_similarity))
    risk, similarity = np.reshape(estimates, (-1, 2)).T
    report = None
    if y is not None:
        report = selector._evaluate(X, y, params | {"selected": selected}, risk_index=0)[0]
    return {
        "selected": selected,
        "constraint": selector.constraints_[0],
        "estimated_risk": risk,
        "estimated_similarity": similarity,
        "max_similarity": selector.max_similarity_,
        "n_select": selector._n_select,
        "report": report,
    }
