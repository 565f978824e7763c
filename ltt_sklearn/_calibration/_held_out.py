"""A deployed rule's risks and objective on labelled rows, by their groups and weights."""

from functools import partial

import numpy as np

from ltt_sklearn._calibration._evidence import metric_weights, weigh, weigh_objective
from ltt_sklearn._calibration._measure import Quantity
from ltt_sklearn._calibration._sampling import Sampling
from ltt_sklearn._certification._estimator import Observed, one_column
from ltt_sklearn._certification._objective import Objective
from ltt_sklearn._core._outcome import Outcome, Rows
from ltt_sklearn._utils._validation import declared
from ltt_sklearn.risks import RiskFunction
from ltt_sklearn.risks._constraints import checked_losses, state_risks
from ltt_sklearn.risks._groups import find_groups, in_groups


def observe(
    risks: list[RiskFunction], outcome: Outcome, rows: Rows, sampling: Sampling, rule: str
) -> list[Observed]:
    """Return the evidence on each risk, or each risk and group."""
    observed: list[Observed] = []
    y = rows.task.decode(rows.truth)
    for risk, stated in zip(risks, state_risks(risks, outcome.kind, {}, rule), strict=True):
        losses = one_column(*Quantity(partial(checked_losses, risk, stated)).evaluate(outcome))
        evidence = weigh(stated, declared(risk), outcome.kind, sampling, rows)
        groups = find_groups(risk, rows.task, y, rows.data)
        constraints = in_groups(evidence.constraint, groups)
        observed += map(Observed, constraints, evidence.in_groups(losses, groups))
    return observed


def usefulness_of(objective: Objective, outcome: Outcome, rows: Rows, sampling: Sampling) -> float:
    """Return the objective; its worst value where it is undefined."""
    if objective.measure is None:
        value = objective.call(outcome, metric_weights(sampling, rows))
    else:
        evidence = weigh_objective(objective, outcome.kind, sampling, rows)
        losses = evidence.of(one_column(*Quantity(objective.measure).evaluate(outcome)))
        value = objective.signed(Observed(evidence.constraint, losses).estimate)
    return objective.worst if np.isnan(value) else value
