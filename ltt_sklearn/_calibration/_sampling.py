"""How the rows were drawn: their groups, their sampling weights and the rate of each class."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ltt_sklearn._certification._issuing import ASSUMPTION
from ltt_sklearn._model._group_labels import encode_groups, unique_codes
from ltt_sklearn._model._task import Task
from ltt_sklearn._utils._containers import check_rows
from ltt_sklearn._utils._messages import counted, warn_user
from ltt_sklearn._utils._saving import Saved
from ltt_sklearn._utils._typing import Array
from ltt_sklearn._utils._validation import as_floats, check_count, check_number
from ltt_sklearn.risks import PerGroup, RiskFunction


@dataclass(frozen=True)
class Design(Saved):
    """The calibrator's checked settings about the sample."""

    cap: int = 1  # max_rows_per_group.
    max_sample_weight: float | None = None
    class_rates: tuple[float, ...] | None = None  # In the order of the classes.
    is_grouped: bool = False


@dataclass(frozen=True, eq=False)
class Sampling:
    """A design, with the group and the weight of each of some rows."""

    design: Design
    n_units: int
    codes: Array | None = None  # Each row's group.
    weights: Array | None = None

    def rows_of(self, units: Array) -> Array:
        """Return the rows of some units."""
        return (
            units
            if self.codes is None
            else np.flatnonzero(np.isin(self.codes, units, kind="table"))
        )

    def in_one_class(self) -> "Sampling":
        """Drop the class rates: within one class, every row was kept with the same chance."""
        return replace(self, design=replace(self.design, class_rates=None))

    def take(self, rows: Array) -> "Sampling":
        """Select rows by position."""
        weights = None if self.weights is None else self.weights[rows]
        if self.codes is None:
            return Sampling(self.design, len(rows), None, weights)
        kept, codes = unique_codes(self.codes[rows])
        return Sampling(self.design, len(kept), codes, weights)


def read_design(estimator: Any, task: Task, params: dict[str, Any]) -> Design:
    """Check the estimator's settings against the ``groups`` and ``sample_weight`` given to fit."""
    design = _before_the_model(estimator, params)
    return replace(design, class_rates=_by_class(estimator.sampling_rate, task))


def check_sampling(estimator: Any, n_rows: int, params: dict[str, Any]) -> None:
    """Raise the errors about the sample that can be found before any model is trained or run."""
    read_sampling(_before_the_model(estimator, params), n_rows, params)


def _before_the_model(estimator: Any, params: dict[str, Any]) -> Design:
    """Return the design, with the class rates in the user's order."""
    cap = check_count(estimator.max_rows_per_group, "max_rows_per_group")
    most = estimator.max_sample_weight
    if cap > 1 and "groups" not in params:
        raise ValueError(
            f"max_rows_per_group={cap} is set, but fit got no groups. Pass fit(X, y, groups=...), "
            "and let no risk or objective read that name."
        )
    if most is None and "sample_weight" in params:
        raise ValueError(
            "sample_weight needs max_sample_weight: the largest weight that your sampling could "
            "give any row, which is 1 over the smallest chance of being sampled. The largest "
            "weight in these rows is not such a bound."
        )
    if most is not None and "sample_weight" not in params:
        raise ValueError(
            f"max_sample_weight={most!r} is set, but fit got no weights. Pass "
            "fit(X, y, sample_weight=...), and let no risk or objective read that name."
        )
    most = None if most is None else check_number(most, "max_sample_weight", 0)
    return Design(cap, most, _given_rates(estimator.sampling_rate), "groups" in params)


def warn_if_read_as_metadata(needs: tuple[str, ...], risks: list[RiskFunction]) -> list[str]:
    """Warn where ``groups`` or ``sample_weight`` does not describe the sample; return the text."""
    keys = [risk.by for risk in risks if isinstance(risk, PerGroup)]
    messages = [
        f"A risk or the objective reads {name!r}, so it is ordinary metadata, and the rows are "
        f"taken to be {taken}. If they are not, the guarantee is void: let it read that column "
        f"under another name, and pass {name}= to fit as well."
        for name, taken in (("groups", "independent"), ("sample_weight", "a plain random sample"))
        if name in needs and name not in keys
    ]
    for message in messages:
        warn_user(message, UserWarning)
    return messages


def _given_rates(setting: Any) -> tuple[float, ...] | None:
    if setting is None:
        return None
    if not isinstance(setting, Mapping):
        raise TypeError(
            "sampling_rate must be a dict with the share of each class that was kept, such as "
            f"{{'ok': 0.1}}; got {setting!r}."
        )
    for label, rate in setting.items():
        if not 0 < check_number(rate, f"sampling_rate[{label!r}]") <= 1:
            raise ValueError(
                f"sampling_rate[{label!r}] is the share of those rows that was kept, above 0 and "
                f"at most 1; got {rate:g}. If one in ten was kept, write 0.1."
            )
    return tuple(rate for rate in setting.values() if rate < 1) or None


def _by_class(setting: Any, task: Task) -> tuple[float, ...] | None:
    if setting is None:
        return None
    if task.kind not in ("binary", "multiclass"):
        raise ValueError(
            f"sampling_rate needs one class a row, and this task is {task.kind}. Pass "
            "sample_weight, with max_sample_weight."
        )
    known = task.classes.tolist()
    if unknown := [label for label in setting if label not in known]:
        raise ValueError(
            f"sampling_rate names {unknown[:5]}, and the classes are {known[:20]}. Use the "
            "labels of y as its keys."
        )
    rates = tuple(float(setting.get(label, 1)) for label in known)
    return rates if min(rates) < 1 else None


def read_sampling(design: Design, n_rows: int, params: dict[str, Any]) -> Sampling:
    """Read the ``groups`` and ``sample_weight`` of some rows, where they are given."""
    codes, weights, n_units = None, None, n_rows
    if params.get("sample_weight") is not None:
        weights = read_weights(params["sample_weight"], "sample_weight", n_rows)
        if design.max_sample_weight is None:  # Only a score, which promises nothing, has none.
            design = replace(design, max_sample_weight=max(weights.max(), 1e-300))
        elif weights.max() > design.max_sample_weight * (1 + 1e-6):
            raise ValueError(
                f"sample_weight reaches {weights.max():g}, above max_sample_weight="
                f"{design.max_sample_weight:g}. Set that to the largest weight that your sampling "
                "could give any row. Do not cap the weights: that would bias the estimate."
            )
        weights = weights.clip(max=design.max_sample_weight or 0)
    if params.get("groups") is not None:
        codes, labels = encode_groups(params["groups"], "groups")
        check_rows(range(n_rows), groups=codes)
        n_units = len(labels)
    sampling = Sampling(design, n_units, codes, weights)
    check_group_sizes(sampling)
    return sampling


def read_weights(values: Any, name: str, n_rows: int) -> Array:
    """Return one finite weight a row, none negative."""
    weights = as_floats(values, f"The values of {name}")
    if weights.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(
            f"{name} must hold one number for each of {n_rows} rows, got {weights.shape}."
        )
    if n_bad := np.count_nonzero(weights < 0):
        raise ValueError(
            f"{name} is negative in {n_bad} rows. Give every row a weight of 0 or more."
        )
    return weights.ravel()


def check_group_sizes(sampling: Sampling) -> None:
    """Refuse to scale down a group whose rows were themselves sampled: that would be biased."""
    codes, weights, cap = sampling.codes, sampling.weights, sampling.design.cap
    if codes is None:
        return
    is_sampled = sampling.design.class_rates is not None
    if weights is not None and not is_sampled:
        one_of_each = np.empty(sampling.n_units)
        one_of_each[codes] = weights
        is_sampled = not np.allclose(weights, one_of_each[codes], rtol=1e-9, atol=0)
    if is_sampled and (largest := np.bincount(codes).max()) > cap:
        raise ValueError(
            f"A group has {largest:,} rows, above max_rows_per_group={cap}. Where rows were "
            "sampled or weighted within their groups, every row must count. Set "
            "max_rows_per_group to the most rows that any group could have, which may be more "
            "than you see here."
        )


def describe_design(design: Design, task: Task) -> dict[str, Any]:
    """Return the settings that are in use, for the certificate."""
    rates = dict(zip(task.classes.tolist(), design.class_rates or (), strict=False))
    settings = {
        "max_rows_per_group": design.cap if design.is_grouped else None,
        "max_sample_weight": design.max_sample_weight,
        "sampling_rate": [[label, rate] for label, rate in rates.items() if rate < 1] or None,
    }
    return {name: value for name, value in settings.items() if value is not None}


def assumptions(design: Design, task: Task) -> list[str]:
    """Say what a guarantee on such a sample rests on."""
    found = [ASSUMPTION]
    if design.is_grouped:
        found = [
            ASSUMPTION.replace("calibration rows", "groups").replace("future rows", "future groups")
        ]
    if design.class_rates or design.max_sample_weight:
        found = [found[0].replace(", and did not", " except as stated below, and did not")]
    for label, rate in describe_design(design, task).get("sampling_rate", ()):
        found.append(f"each row of class {label!r} was kept independently, with chance {rate:g}.")
    if design.max_sample_weight:
        found.append(
            "sample_weight is in proportion to 1 over the chance of being sampled, and no row "
            f"could weigh more than {design.max_sample_weight:g}."
        )
    if design.is_grouped and (design.class_rates or design.max_sample_weight):
        found.append(
            "no group that was sampled row by row could have more than "
            f"{counted(design.cap, 'row')}."
        )
    return found
