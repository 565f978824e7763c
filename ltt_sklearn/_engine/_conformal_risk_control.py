"""Conformal risk control (delta=None): the loosest λ that meets the target in expectation."""

import numpy as np

from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._core._grid import Grid, product_grid
from ltt_sklearn._core._outcome import Rows
from ltt_sklearn._engine._calibrate import (
    Measured,
    describe_method,
    highest,
    make_table,
    restate_risks,
)
from ltt_sklearn._engine._defaults import for_float32
from ltt_sklearn._engine._result import Result
from ltt_sklearn._engine._sample import FitConfig, Sample
from ltt_sklearn._engine._sweep import grid_scores, outcome_at
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._parallel import BATCH_CELLS
from ltt_sklearn._utils._validation import declared
from ltt_sklearn.p_values import LossSummary
from ltt_sklearn.risks._constraints import checked_losses
from ltt_sklearn.rules._base import parameters_of

_POINTS_A_PASS = 300
_ROUNDING = 1e-9

_USE_DELTA = "Set delta, such as 0.1, for a guarantee that holds with high probability."


def calibrate_in_expectation(sample: Sample, config: FitConfig, delta: None = None) -> Result:
    """Find the loosest λ that passes. A default grid is refined until no score lies next to it."""
    name, safer = _one_safe_direction(config, config.stated)
    safest = _safest_value(config, name, safer)
    task = config.rule.task
    most_rows = BATCH_CELLS // sample.rows.width + 1 if task.kind == "multilabel" else None
    rows = sample.rows.take(slice(most_rows)).load()
    _check_any_row_is_safe(config, config.stated, rows, {name: safest})

    if config.grid is not None:
        values = config.grid.values[name]
        if safest not in values:
            values = np.append(values, safest)
        return _test_grid(sample, config, product_grid({name: values}), safer)
    untried = _candidates(config, rows, name, safer)
    tried = np.array([safest])
    while True:
        step = len(untried) // _POINTS_A_PASS + 1
        tried = safer * np.unique(safer * np.append(tried, untried[::step]))[::-1]
        result = _test_grid(sample, config, product_grid({name: tried}, "observed"), safer)
        untried = _between(untried, tried, result.parts[0].table["certified"], safer)
        if not len(untried):
            return result


def _test_grid(sample: Sample, config: FitConfig, grid: Grid, safer: int) -> Result:
    """Pass each λ that would meet every target even with one more row of the largest loss."""
    measured = Measured(sample, config, grid, restate_risks(sample, config))
    evidence = list(zip(measured.constraints, map(LossSummary, measured.evidence), strict=True))
    ((name, values),) = grid.values.items()
    safety = safer * values
    safest = int(safety.argmax())
    for constraint, summary in evidence:
        _check_safe_end(constraint, *summary.per_row(safest))
    passed = np.all([_excess(*pair) <= _ROUNDING for pair in evidence], axis=0)

    objective = measured.usefulness(None)
    chosen, diagnosis = None, []
    if not passed.any():
        diagnosis = [_too_few_rows(evidence, safest)]
    elif config.has_own_objective:
        chosen = int(highest(safety, highest(objective, passed)).argmax())
    else:
        chosen = int(np.where(passed, safety, np.nan).argsort()[0])
    no_p_values = np.full(len(grid), np.nan)
    table = make_table(grid, passed, objective, [(*pair, no_p_values) for pair in evidence])
    if config.rule.tags.is_integer:  # An infinite safest value has made floats of them all.
        counts = [int(each) if float(each).is_integer() else each for each in values.tolist()]
        table[f"param_{name}"] = np.array(counts, object)
    part = measured.part(table, None, chosen, diagnosis)
    method = describe_method("conformal risk control", [], grid, len(sample)) | sample.describe()
    if chosen is not None and not config.has_own_objective:
        method["chosen_by"] = "loosest"
    fallback = grid[safest]
    return Result([part], "in expectation", method, measured.objective.setting, fallback=fallback)


def _excess(constraint: Constraint, summary: LossSummary) -> Array:
    """Return by how much the losses, with one more of the largest size, exceed the target."""
    alpha = constraint.unit_alpha
    return summary.total + summary.largest - alpha * (summary.count + 1)


def _one_safe_direction(config: FitConfig, risks: list[Constraint]) -> tuple[str, int]:
    """Return the rule's parameter and its safer direction, if the theorem covers the config."""
    if config.p_value is not None or config.procedure is not None:
        raise ValueError("delta=None uses no p-value and no procedure. Leave both None.")
    for risk, constraint in zip(config.risks, risks, strict=True):
        if constraint.structure != "monotone" or len(set(declared(risk).outcome_weights)) > 1:
            raise ValueError(
                "delta=None needs a monotone risk, such as Recall or Coverage: the same rows "
                "count at every setting, and no row's loss rises as the setting gets safer. "
                f"{constraint.source} is not one. {_USE_DELTA}"
            )
        if not constraint.bounded:
            raise ValueError(
                f"delta=None needs a bounded loss, and that of {constraint.source} has no bound. "
                "Give it finite bounds, chosen without looking at these rows."
            )
        if constraint.safer != risks[0].safer:
            raise ValueError(
                f"delta=None needs one setting that is safest for all the risks, and "
                f"{risks[0].source} and {constraint.source} have different ones. {_USE_DELTA}"
            )
    if len(config.grid.values if config.grid else parameters_of(config.rule.rule) or ()) != 1:
        raise ValueError(
            f"delta=None needs a rule with one parameter, unlike {config.rule.name}. {_USE_DELTA}"
        )
    return next(iter(risks[0].safer.items()))


def _safest_value(config: FitConfig, name: str, safer: int) -> float:
    values = [end[name] for end in config.rule.tags.ends]
    if not values and config.rule.tags.cuts:
        return safer * np.inf
    values += config.grid.values[name].tolist() if config.grid else []
    return max(values, key=lambda value: safer * value)


def _check_any_row_is_safe(
    config: FitConfig, risks: list[Constraint], rows: Rows, safest: dict[str, float]
) -> None:
    """Try the safest λ with other labels too, since these rows may lack the ones that it misses."""
    keeps_nothing = config.kind == "set" and config.rule.tags.sign in risks[0].safer.values()
    if not keeps_nothing and np.isneginf(rows.outputs.ravel()).any():
        raise ValueError(
            "delta=None cannot take a score of -inf: no setting ever selects such a row or item, "
            f"and the safest setting must meet the target on any row. {_USE_DELTA}"
        )
    if rows.task.kind in ("binary", "multiclass"):
        outcome = outcome_at(config.rule, config.kind, rows.with_other_labels(), safest)
        for risk, constraint in zip(config.risks, risks, strict=True):
            _check_safe_end(constraint, *checked_losses(risk, constraint, outcome))


def _check_safe_end(constraint: Constraint, losses: Array, counted: Array | None) -> None:
    is_over = losses > constraint.unit_alpha + _ROUNDING
    if (is_over if counted is None else is_over & counted).any():
        raise ValueError(
            "delta=None needs the rule's safest setting to meet the target on every possible row, "
            f"and for {constraint.source} it does not. {_USE_DELTA}"
        )


def _candidates(config: FitConfig, rows: Rows, name: str, safer: int) -> Array:
    """Return, for each score, the loosest λ that has that score on its safe side.

    The λ is moved a little further where the score itself is not on the safe side, and where rows
    tie, since a model's last digits can differ from batch to batch.
    """
    tags = config.rule.tags
    scores = grid_scores(config.rule, rows)[0]
    cuts, counts = np.unique(safer * scores, return_counts=True)
    cuts = cuts.astype(np.float64)
    room = np.append(np.diff(cuts), np.abs(cuts[-1]) + 1) / 2
    share = np.where(counts > 1, 1e-5, 0 if safer != tags.sign else _ROUNDING)
    moved = cuts + np.minimum(room, share * (np.abs(cuts) + room))
    if tags.kind == "interval":  # Its bounds are rounded, and may just miss the truth.
        moved = np.unique(np.append(moved, cuts + _ROUNDING * np.abs(cuts)))
    values = for_float32(safer * moved, config.rule, scores)
    return values[tags.allows(**{name: values})] if tags.allows else values


def _between(candidates: Array, tried: Array, passed: Array, safer: int) -> Array:
    """Return the candidates that are looser than all that passed and safer than all that failed."""
    if not passed.any():
        return candidates[:0]
    safety, known = safer * candidates, safer * tried.astype(np.float64)  # TopK's are integers.
    loosest, failed = known[passed].min(), known[~passed].max(initial=-np.inf)
    return candidates[(failed < safety) & (safety < loosest)]


def _too_few_rows(evidence: list[tuple[Constraint, LossSummary]], safest: int) -> str:
    constraint, summary = max(evidence, key=lambda pair: _excess(*pair)[safest])
    fewest = int(np.ceil(summary.largest / constraint.unit_alpha - 1 - _ROUNDING))
    noun = f"{constraint.noun} of the largest weight" if constraint.by_unit else constraint.noun
    return (
        f"There are too few rows for '{constraint.statement()}': even the safest setting takes at "
        f"least {fewest:,} {noun}, and there are {summary.count[safest]:,}."
    )
