"""The setting for rows that no certificate covers, if one is safe whatever their labels."""

from dataclasses import replace

import numpy as np

from ltt_sklearn._calibration._job import Job
from ltt_sklearn._calibration._measure import outcome_at
from ltt_sklearn._calibration._sample import Sample
from ltt_sklearn._core._outcome import Rows
from ltt_sklearn._utils import Setting
from ltt_sklearn.risks._base import needs_of
from ltt_sklearn.risks._constraints import checked_losses, ungrouped

_N_ROWS = 256


def safe_setting(sample: Sample, job: Job) -> Setting:
    """Return the first end of the rule that meets every target on any row; empty if none does."""
    ends = job.rule.tags.ends
    if ends and job.rule.tags.has_stages:  # The last model answers, as it would with no cascade.
        return dict(ends[0])
    rows = _some_rows(sample)
    for setting in ends:
        if all(_is_safe(job, each, setting) for each in (rows, _with_other_labels(rows))):
            return dict(setting)
    return {}


def _some_rows(sample: Sample) -> Rows:
    """Return evenly spaced rows, and some of those that no threshold selects."""
    positions = np.arange(0, len(sample.rows), len(sample.rows) // _N_ROWS + 1)
    if isinstance(sample.rows, Rows) and sample.rows.outputs.ndim == 1:
        positions = np.append(positions, sample.rows.outputs.argmin())
    return sample.rows.take(positions).load()


def _with_other_labels(rows: Rows) -> Rows:
    if rows.task.kind == "multilabel":
        return replace(rows, truth=~rows.truth)
    if rows.task.kind == "regression":
        return replace(rows, truth=rows.truth + 1e6 * (1 + np.abs(rows.truth).max()))
    return replace(rows, truth=(rows.truth.astype(np.intp) + 1) % len(rows.task.classes))


def _is_safe(job: Job, rows: Rows, setting: Setting) -> bool:
    outcome = outcome_at(job.rule, job.kind, rows, setting)
    for risk, constraint in zip(job.risks, job.stated(), strict=True):
        try:
            losses, counted = checked_losses(risk, constraint, outcome)
        except ValueError:  # The loss leaves its bounds there.
            return False
        # Other rows may have other metadata, and other segments other targets.
        varies = needs_of(ungrouped(risk)) or getattr(risk, "targets", None)
        is_over = losses > (0 if varies else constraint.unit_alpha)
        if (is_over if counted is None else is_over & counted).any():
            return False
    return True
