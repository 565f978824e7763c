"""An alarm for when a deployed rule stops meeting its targets."""

import copy
import threading
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from ltt_sklearn._calibrator._base import BaseCalibrator, deployment_of
from ltt_sklearn._certificate._certificate import Certificate
from ltt_sklearn._certificate._wording import name_rule, word_alarm, word_monitor_promise
from ltt_sklearn._core._design import WEIGHT_NAMES, Design, check_group_size
from ltt_sklearn._core._outcome import Decision, MissingLabelsError, Outcome, Rows
from ltt_sklearn._engine._predict import DeployedRule
from ltt_sklearn._inputs._labels import check_label_columns, encode_groups
from ltt_sklearn._inputs._reader import SAMPLING_NAMES, Inputs, read_inputs
from ltt_sklearn._saving import Saved
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._resuming import check_new_rows, no_rows, remember
from ltt_sklearn._utils._validation import bullets, check_number, check_share, counted, listed
from ltt_sklearn.model_selection._folds import find_inner
from ltt_sklearn.monitoring._detector import Detector, TargetState
from ltt_sklearn.monitoring._from_certificate import (
    deployment_from,
    read_outputs,
    with_saved_segments,
)
from ltt_sklearn.monitoring._live_rows import (
    hash_live_rows,
    read_outcome,
    reading_order,
    remember_labels,
    shuffle_keys_if_sorted,
    split_periods,
)
from ltt_sklearn.monitoring._targets import Masses, RowFilter, watched_risks
from ltt_sklearn.risks import F1, RiskFunction
from ltt_sklearn.risks._base import needs_of
from ltt_sklearn.risks._constraints import as_risks, is_about_agreement, ungrouped
from ltt_sklearn.risks._groups import Segments


class RiskMonitor(Saved):
    """Raise an alarm when a deployed calibrator stops meeting its targets on live rows.

    While every target holds, the chance of ever raising an alarm is at most ``false_alarm``, for a
    stream of any length and however often you look. The monitor uses bounded memory, and gives the
    same result however rows in time order are batched.

    It watches the rule as it is deployed now. After ``choose`` or another ``fit``, make a new one.

    Parameters
    ----------
    estimator : object
        A fitted calibrator, or a search or Pipeline that ends in one. Or a calibrator's
        :class:`~ltt_sklearn.Certificate`: ``update`` then takes the model's outputs as X.
    false_alarm : float, default=0.05
        Maximum probability of ever raising a false alarm. It is shared equally among
        the risks and the segments of a ``PerGroup``. With ``separate=True``, segments that failed
        are left out, unless all did.
    risk : RiskFunction or list of RiskFunction, default=None
        Targets to watch in place of the calibrator's. Their losses must be bounded.
    max_sample_weight : float, default=None
        The largest ``sample_weight`` that a live row could have, if only a sample of them gets
        labels. None takes the calibrator's, for updates that pass weights.

    See Also
    --------
    ltt_sklearn.LTTCalibrator : Certifies the targets.
    ltt_sklearn.plotting.RiskMonitorDisplay : Draws the running risk and the evidence.

    Examples
    --------
    >>> import numpy as np
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.monitoring import RiskMonitor
    >>> from ltt_sklearn.risks import Precision
    >>> rng = np.random.default_rng(0)
    >>> scores = rng.beta(0.5, 0.5, (3, 2000))
    >>> y = rng.random((3, 2000)) < scores * [[1], [1], [0.8]]  # The last batch has drifted.
    >>> flagger = LTTCalibrator("precomputed", Precision(0.9)).fit(scores[0], y[0])
    >>> monitor = RiskMonitor(flagger, false_alarm=0.05)
    >>> monitor.update(scores[1], y[1]).alarm
    False
    >>> monitor.update(scores[2], y[2]).alarm
    True
    """

    def __init__(
        self,
        estimator: Any,
        false_alarm: float = 0.05,
        *,
        risk: RiskFunction | list[RiskFunction] | None = None,
        max_sample_weight: float | None = None,
    ) -> None:
        self._false_alarm = check_share(false_alarm, "false_alarm")
        self._takes_outputs = isinstance(estimator, Certificate)
        inner, steps = find_inner(estimator, is_fitted=True)
        self._steps = copy.deepcopy(steps)  # A refit changes them in place.
        if self._takes_outputs:
            deployment = deployment_from(estimator, needs_risks=risk is None)
        elif isinstance(inner, BaseCalibrator):
            deployment = deployment_of(inner)
        else:
            raise TypeError(
                "estimator must be a fitted calibrator, a search or Pipeline that ends in one, or "
                f"a Certificate; got {type(inner).__name__}."
            )
        self._deployed = deployment.rule
        self._certificate = deployment.certificate
        self._certified_risks = deployment.risks
        risks = deployment.risks if risk is None else copy.deepcopy(as_risks(risk))
        self._risks = watched_risks(deployment, risks)
        targets = {
            (index, label): constraint
            for index, each in enumerate(self._risks)
            for label, constraint in each.targets.items()
        }
        if self._takes_outputs and risk is None:  # Its dates have become text, and would be quoted.
            names = {claim.name: claim.group for claim in self._certificate.claims}
            targets = {
                key: replace(each, group=names.get(each.name, each.group))
                for key, each in targets.items()
            }
        self._left_out: list[str] = []
        if risk is None and (passed := set(self._deployed.segment_settings)):
            failed = {each.group for key, each in targets.items() if key[1] not in passed}
            self._left_out = sorted(map(str, failed))
            targets = {key: each for key, each in targets.items() if key[1] in passed}
        if any(np.isnan(each.alpha) for each in targets.values()):
            raise ValueError(
                'A target of "best" stands for the certified bound, and there is none. Pass risk= '
                "with a number as its target."
            )
        share = self._false_alarm / len(targets)
        self._targets = {
            key: TargetState(constraint, Detector.start(constraint.unit_alpha, share))
            for key, constraint in targets.items()
        }
        self._design = deployment.design.in_one_class()
        self._is_weighted: bool | None = None  # Until the first update settles it.
        if max_sample_weight is not None:
            most = check_number(max_sample_weight, "max_sample_weight", 0)
            self._design, self._is_weighted = replace(self._design, max_sample_weight=most), True
        self._recent_groups: dict[Any, None] = {}
        self._recent_periods: dict[Any, None] = {}
        self._row_history = no_rows()
        self._filters = [RowFilter(kept) for kept in ("flagged", "positive", "passed-on")]
        self._has_format_2_order = False
        self._n_seen = self._n_unknown = 0
        self._after_load()

    @property
    def false_alarm(self) -> float:
        """Maximum probability of ever raising a false alarm."""
        return self._false_alarm

    @property
    def n_seen(self) -> int:
        """The number of rows given to :meth:`update`."""
        return self._n_seen

    @property
    def alarm(self) -> bool:
        """Whether any target has raised its alarm. Once True, it stays True."""
        return self.alarm_at is not None

    @property
    def alarm_at(self) -> int | None:
        """The number of rows seen at the first alarm, or None."""
        return self._first.detector.alarm_at

    @property
    def alarm_on(self) -> str | None:
        """The name of the risk, with any segment, that raised the first alarm, or None."""
        return self._first.constraint.name if self.alarm else None

    @property
    def change_at(self) -> int | None:
        """An estimate of the row, from 1, at which that target began to be missed, or None."""
        return self._first.detector.change_at

    @property
    def results(self) -> dict[str, Array]:
        """One row for each target, ready for a DataFrame.

        The columns are ``name``, ``target``, ``estimate`` (over all the rows seen), ``count``,
        ``watched``, ``evidence``, ``alarm_level``, ``alarm``, ``alarm_at`` and ``change_at``. The
        last two are NaN without an alarm. A target that the rows can say nothing about, such as
        recall given only flagged rows, is not ``watched``, and its estimate is NaN.
        """
        states = target_states(self)
        hidden = self._hidden(self._filters)
        columns = {
            name: np.array([getattr(each.detector, name) for each in states], float)
            for name in ("evidence", "alarm_level", "alarm_at", "change_at")
        }
        return {
            "name": np.array([each.constraint.name for each in states]),
            "target": np.array([each.constraint.target for each in states]),
            "estimate": np.array([each.estimate()[1] for each in states]),
            "count": np.array([each.history.count for each in states]),
            "watched": np.array([key not in hidden for key in self._targets]),
            "alarm": ~np.isnan(columns["alarm_at"]),
            **columns,
        }

    def update(
        self,
        X: Any,
        y: Any = None,
        *,
        decisions: Any = None,
        answered: Any = None,
        period: Any = None,
        **params: Any,
    ) -> "RiskMonitor":
        """Read more live rows, in the order given. A batch that is refused changes nothing.

        Pass the rows in the order of the decisions. A batch that is sorted by label, score or
        decision is shuffled, and one that repeats earlier rows is refused; with ``period``, one
        that repeats a period. Which rows get a label must not depend on their labels.

        Parameters
        ----------
        X : array-like of shape (n_rows, ...) or None
            Whatever the estimator, or the certificate's ``predict``, takes. Beside ``decisions``
            it is read only for the columns that the risks name, and may be None.
        y : array-like of shape (n_rows,) or (n_rows, n_labels), default=None
            The truth. It may be left out if no watched risk reads it, as with ``SelectionRate``.
        decisions : array-like of shape (n_rows, ...), default=None
            What ``predict`` gave at the time, or ``predict_set`` or ``predict_interval`` if the
            rule makes those. The model is then not run.
        answered : array-like of bool of shape (n_rows,), default=None
            What ``answered`` gave at the time. It is needed only where ``decisions`` does not show
            the declined rows, as with ``abstain_label=None``.
        period : label or array-like of shape (n_rows,), default=None
            The day, week or other period of these rows, so that a group may come back in a later
            one. Each period comes once and whole, with its rows in any order, and the alarm is
            read at its end. Pass it in every update, or in none.
        **params : array-like of shape (n_rows,)
            ``groups``, if the calibrator was fitted with them. Without ``period``, each is whole
            and new, and they come in the order in which they started.
            ``sample_weight``, 1 over the chance that a live row got its label, or ``group_weight``
            if whole groups were chosen: in every update, or in none. And the per-row metadata that
            the risks need.

        Returns
        -------
        self : RiskMonitor
            This monitor.
        """
        if X is None and decisions is None:
            raise ValueError("X and decisions are both None. Pass at least one of them.")
        if answered is not None and decisions is None:
            raise ValueError("answered was given without decisions. Pass both, or X alone.")
        params = {name: values for name, values in params.items() if values is not None}
        needs = needs_of(*(each.risk for each in self._risks))
        metadata = {*needs, *needs_of(*self._certified_risks, self._deployed.segment_by)}
        is_one_period = not isinstance(period, Iterable) or isinstance(period, (str, tuple))
        logged = {"decisions": decisions, "answered": answered}
        logged["period"] = None if is_one_period else period
        deployed, inputs = self._read(X, y, params | logged)
        if not inputs.n_rows:
            return self
        if is_one_period and period is not None:
            inputs.params["period"] = np.fromiter([period], object, 1).repeat(inputs.n_rows)
        # A risk may read a column of that name.
        periods = None if "period" in metadata else inputs.params.get("period")
        if self._takes_outputs:
            inputs = with_saved_segments(inputs, deployed, [each.risk for each in self._risks])
        compares_models = any(is_about_agreement(each.risk) for each in self._risks)
        with self._lock:
            is_weighted = self._check_arguments(params, metadata, periods is not None)
            outcome, rows, decision = read_outcome(deployed, inputs, needs, compares_models)
            filters = [each.after(self._risks, rows, decision) for each in self._filters]
            targets = self._targets_to_continue(filters)
            if periods is None:
                changes = self._state_after(targets, outcome, rows, decision, inputs.params)
            else:
                changes = self._state_after_periods(targets, outcome, rows, periods, inputs.params)
            # In one step, for interrupts.
            vars(self).update(changes, _filters=filters, _is_weighted=is_weighted)
        return self

    def summary(self) -> str:
        """Say whether there is an alarm, on which target and since when, and what it means.

        Returns
        -------
        summary : str
            Plain text, to print or to log.
        """
        certificate, hidden = self._certificate, self._hidden(self._filters)
        watched = [each for key, each in self._targets.items() if key not in hidden]
        lines = _describe_targets(watched, self._n_seen)
        unwatched = (
            f'"{self._targets[key].constraint.statement()}": not watched, because the updates hold '
            f"only {kept} rows. To watch it, pass the other rows too, mixed with them in time "
            "order."
            for key, kept in hidden.items()
        )
        lines += bullets(unwatched, len(hidden), "results")
        if self._left_out:
            lines.append(f"Not watched, for lack of a certificate: {listed(self._left_out, 10)}.")
        if self._n_unknown:
            rows = counted(self._n_unknown, "row")
            lines.append(f"Not watched: {rows} in segments that were not known in advance.")
        certified = {(c.metric, c.group, c.target) for c in certificate.claims if c.certified}
        targets = [each.constraint for each in watched]
        is_certified = all((c.metric, c.group, round(c.target, 15)) in certified for c in targets)
        lines += word_alarm(certificate, is_certified, self.alarm)
        lines.append(f"Rule: {name_rule(certificate)}, as deployed when this monitor was made.")
        has_periods = bool(self._recent_periods)
        lines += word_monitor_promise(self._false_alarm, self._design.is_grouped, has_periods)
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"<RiskMonitor: {self._n_seen:,} rows seen, alarm_at={self.alarm_at}>"

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        del state["_lock"]
        return state

    def _after_load(self) -> None:
        self._lock = threading.Lock()

    def _read(self, X: Any, y: Any, params: dict[str, Any]) -> tuple[DeployedRule, Inputs]:
        """Read a batch, and return it with the rule that decides it."""
        deployed = self._deployed
        if self._takes_outputs and X is not None and params["decisions"] is None:
            return read_outputs(self._certificate, deployed, X, y, params)
        if X is None or not self._steps:
            return deployed, deployed.reader.read(X, y, params, allow_empty=True)
        return deployed, self._read_through_steps(X, y, params)

    def _read_through_steps(self, X: Any, y: Any, params: dict[str, Any]) -> Inputs:
        """Read a batch, and pass X through the Pipeline steps before the calibrator."""
        reader = self._deployed.reader
        inputs = read_inputs(None, X, y, params, allow_empty=True, has_lists=reader.task.has_lists)
        check_label_columns(reader.label_columns, y)
        if not inputs.n_rows:
            return inputs
        X = inputs.X
        for step in self._steps:
            X = step.transform(X)
        return inputs._replace(X=reader.read(X).X)

    def _targets_to_continue(self, filters: list[RowFilter]) -> dict[Any, TargetState]:
        """Copy the states. A target that alarmed while it was not watched starts again."""
        targets = dict(self._targets)
        for key in self._hidden(self._filters).keys() - self._hidden(filters).keys():
            if targets[key].detector.alarm_at is not None:
                targets[key] = targets[key].restarted()
        return targets

    def _state_after(
        self,
        targets: dict[Any, TargetState],
        outcome: Outcome,
        rows: Rows,
        decision: Decision,
        params: dict[str, Any],
    ) -> dict[str, Any]:
        """Return the attributes that a batch changes, and change none."""
        design = self._read_design(len(rows), params)
        changes: dict[str, Any] = {"_n_seen": self._n_seen + len(rows)}
        if design.codes is None:
            hashes = hash_live_rows(rows, decision)
            runs = check_new_rows(self._row_history, hashes, "update")
            changes["_row_history"] = remember(self._row_history, hashes, runs)
            read_at = np.arange(len(rows)) + (self._n_seen + 1)
        else:
            to_hash = None if self._has_format_2_order else list(design.labels)
            turns, ends = reading_order(design.codes, to_hash, self._n_seen)
            order = np.argsort(turns)
            labels = [design.labels[code] for code in order.tolist()]
            changes["_recent_groups"] = remember_labels(self._recent_groups, labels, "groups")
            design = replace(design, codes=turns[design.codes], labels=labels)
            read_at = ends[order]
        keys = None
        if not self._has_format_2_order:
            keys = shuffle_keys_if_sorted(rows, decision, design.codes)
        if keys is not None:
            read_at[:] = changes["_n_seen"]

        found, changes["_n_unknown"] = self._measure(outcome, rows, design)
        for key, (units, errors, masses) in found.items():
            turn = slice(None) if keys is None else np.argsort(keys[units])
            targets[key] = targets[key].after(read_at[units], errors[turn], masses[turn])
        return changes | {"_targets": targets}

    def _state_after_periods(
        self,
        targets: dict[Any, TargetState],
        outcome: Outcome,
        rows: Rows,
        period: Array,
        params: dict[str, Any],
    ) -> dict[str, Any]:
        """Do as ``_state_after`` does, where a unit is one group's rows in one period."""
        periods = split_periods(period)
        recent = remember_labels(self._recent_periods, list(periods), "period")
        turns = np.empty(len(rows), np.int64)  # The position of each unit's period.
        for turn, members in enumerate(periods.values()):
            turns[members] = turn
        if self._design.has_groups(params):
            codes, labels = encode_groups(params["groups"], "groups")
            params = params | {"groups": turns * len(labels) + codes}
            turns = np.unique(params["groups"]) // len(labels)
        design = self._read_design(len(rows), params)
        ends = (self._n_seen + np.cumsum([0, *map(len, periods.values())])).tolist()

        found, n_unknown = self._measure(outcome, rows, design)
        for key, (units, errors, masses) in found.items():
            for turn, own in enumerate(Segments(turns[units], list(periods), "period").members()):
                first, last = ends[turn] + 1, ends[turn + 1]
                targets[key] = targets[key].after_period(first, last, errors[own], masses[own])
        return {
            "_n_seen": ends[-1],
            "_recent_periods": recent,
            "_targets": targets,
            "_n_unknown": n_unknown,
        }

    def _read_design(self, n_rows: int, params: dict[str, Any]) -> Design:
        design = self._design.read(n_rows, params)
        if design.codes is not None and "sample_weight" in params:
            check_group_size(np.bincount(design.codes).max(), design.cap)
        return design

    def _measure(
        self, outcome: Outcome, rows: Rows, design: Design
    ) -> tuple[dict[Any, Masses], int]:
        """Return each target's evidence, and the number of rows so far in unknown segments."""
        by_target, n_unknown = {}, self._n_unknown
        for index, each in enumerate(self._risks):
            try:
                found = list(each.measure(outcome, rows, design))
            except MissingLabelsError:
                raise ValueError(
                    f"{each.risk!r} needs labels, and y is None. Pass y. For an early warning "
                    "without labels, make a second monitor with risk=SelectionRate(...) or "
                    "risk=AbstentionRate(...)."
                ) from None
            for label, n_members, masses in found:
                if (index, label) in self._targets:
                    by_target[index, label] = masses
                elif label not in each.targets:
                    n_unknown += n_members
        return by_target, n_unknown

    def _hidden(self, filters: list[RowFilter]) -> dict[Any, str]:
        """Return the targets that the rows can say nothing about, each with the rows passed."""
        # Flagged rows that are all positive show a perfect precision, and no second filter.
        flagged, positive, *others = filters
        if positive.n_in_run <= flagged.n_in_run:
            filters = [flagged, *others]
        return {
            key: each.kept
            for key, state in self._targets.items()
            for each in filters
            if each.hides(key[0], state.detector.alarm_at is not None)
            and not self._has_f1_alarm(key)
        }

    def _has_f1_alarm(self, key: Any) -> bool:
        """Tell whether F1 has alarmed. That stands: the rows left out could only lower it."""
        is_f1 = type(ungrouped(self._risks[key[0]].risk)) is F1
        return is_f1 and self._targets[key].detector.alarm_at is not None

    @property
    def _first(self) -> TargetState:
        return min(target_states(self), key=lambda each: each.detector.alarm_at or np.inf)

    def _check_arguments(
        self, params: dict[str, Any], metadata: set[str], has_period: bool
    ) -> bool:
        """Refuse missing or unexpected metadata. Return whether the rows have weights."""
        if self._n_seen and has_period != bool(self._recent_periods):
            raise ValueError(
                f"This monitor's earlier rows had {'no' if has_period else 'a'} period, unlike "
                "these. Pass period in every update or in none, or make a new monitor."
            )
        drawn = {name: params[name] for name in SAMPLING_NAMES if name in params}
        if unread := sorted(set(params) - {*metadata, *drawn}):
            raise TypeError(f"update got {unread}, which no risk reads. Leave them out.")
        if self._design.is_grouped:
            if "groups" not in params:
                raise ValueError(
                    "The calibrator was fitted with groups, so update needs them too: the rows of "
                    "one group are not separate evidence. Pass update(..., groups=...)."
                )
        elif self._design.has_groups(params):
            raise ValueError(
                "update got groups, and the calibrator was fitted without them. If rows are "
                "independent only between groups, calibrate again with fit(X, y, groups=...)."
            )
        is_weighted = not drawn.keys().isdisjoint(WEIGHT_NAMES)
        if is_weighted and self._design.max_sample_weight is None:
            raise ValueError(
                "sample_weight needs RiskMonitor(..., max_sample_weight=...): 1 over the smallest "
                "chance that any live row has of getting a label."
            )
        if self._is_weighted not in (None, is_weighted):
            raise ValueError(
                f"This monitor's rows {'have no' if is_weighted else 'need'} sample_weight, and "
                f"this update has {'some' if is_weighted else 'none'}. Pass it in every update, "
                "or in none."
            )
        return is_weighted


def target_states(monitor: RiskMonitor) -> list[TargetState]:
    """Return each target's state as it is reported: one that is not watched has seen nothing."""
    hidden = monitor._hidden(monitor._filters)
    return [each.restarted() if key in hidden else each for key, each in monitor._targets.items()]


def _describe_targets(states: list[TargetState], n_seen: int) -> list[str]:
    """Return the verdict, and a line for each target, with the earliest alarms first."""
    ranked = sorted(
        states, key=lambda each: (each.detector.alarm_at or np.inf, -each.detector.evidence)
    )
    seen = counted(n_seen, "row")
    if not ranked:
        return [f"No target is watched after {seen}."]
    first = ranked[0].detector.alarm_at
    title = f"No alarm after {seen}." if first is None else f"ALARM at row {first:,} ({seen} seen)."
    return [title, *bullets(map(_line, ranked), len(ranked), "results")]


def _line(state: TargetState) -> str:
    constraint, detector = state.constraint, state.detector
    target = f'"{constraint.statement()}"'
    if detector.change_at is not None:
        start, estimate = state.estimate(detector.change_at)
        return (
            f"{target}: alarm at row {detector.alarm_at:,}, for a miss that began near row "
            f"{detector.change_at:,} (observed {estimate:.3g} from row {start:,} on)"
        )
    if not state.history.count:
        return f"{target}: no {constraint.noun} yet"
    return (
        f"{target}: no alarm (observed {state.estimate()[1]:.3g} on {state.history.count:,} "
        f"{constraint.noun}; evidence {detector.evidence:.2g} of the {detector.alarm_level:,.4g} "
        "needed)"
    )
