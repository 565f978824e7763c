"""How the rows were drawn: their groups, their sampling weights and the rate of each class."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ltt_sklearn._certification._issuing import ASSUMPTION
from ltt_sklearn._inputs._callers import HOW_TO_PASS_METADATA
from ltt_sklearn._inputs._labels import encode_groups, unique_codes
from ltt_sklearn._inputs._task import Task
from ltt_sklearn._saving import Saved
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._containers import check_rows
from ltt_sklearn._utils._validation import as_floats, check_count, check_number, counted, declared
from ltt_sklearn.risks._constraints import as_risks

WEIGHT_NAMES = ("sample_weight", "group_weight")


@dataclass(frozen=True)
class Design(Saved):
    """The calibrator's checked settings about the sample."""

    cap: int = 1  # max_rows_per_group.
    max_sample_weight: float | None = None
    class_rates: tuple[float, ...] | None = None  # In the order of the classes.
    is_grouped: bool = False
    weight_names: tuple[str, ...] = ("sample_weight",)  # Those that max_sample_weight bounds.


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
    rates, most = _given_rates(estimator.sampling_rate), estimator.max_sample_weight
    names = tuple(name for name in WEIGHT_NAMES if name in params)
    if most is None and names:
        raise ValueError(
            f"{names[0]} needs max_sample_weight: the largest weight that your sampling could "
            "give any row, which is 1 over the smallest chance of being sampled. The largest "
            "weight in these rows is not such a bound."
        )
    if most is not None and not names:
        raise ValueError(
            f"max_sample_weight={most!r} is set, but fit got no weights. Pass "
            f"fit(X, y, sample_weight=...). {HOW_TO_PASS_METADATA}"
        )
    most = None if most is None else check_number(most, "max_sample_weight", 0)
    cap = _read_cap(estimator, params, bool(rates) or "sample_weight" in params)
    return Design(cap, most, rates, "groups" in params, names)


def _read_cap(estimator: Any, params: dict[str, Any], are_rows_sampled: bool) -> int:
    """Return ``max_rows_per_group``. It has no default where 1 would give a misleading claim."""
    if estimator.max_rows_per_group is not None:
        cap = check_count(estimator.max_rows_per_group, "max_rows_per_group")
        if cap > 1 and "groups" not in params:
            raise ValueError(
                f"max_rows_per_group={cap} is set, but fit got no groups. Pass "
                f"fit(X, y, groups=...). {HOW_TO_PASS_METADATA}"
            )
        return cap
    if "groups" not in params:
        return 1
    if are_rows_sampled:
        raise ValueError(
            "With groups and sampled rows (sample_weight or sampling_rate), set "
            "max_rows_per_group to the most rows that any group could have. If whole groups were "
            "sampled, pass their weights as group_weight instead."
        )
    risks = [] if estimator.risk is None else as_risks(estimator.risk)
    if any(declared(risk).weight is not None for risk in risks):
        raise ValueError(
            "With groups and a risk that has a weight, set max_rows_per_group. A group with more "
            "rows is scaled down to that many, so for a claim about the total amount, choose the "
            "most rows that any group could have."
        )
    return 1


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
    """Read the ``groups`` and the weights of some rows, where they are given."""
    codes, n_units = None, n_rows
    if params.get("groups") is not None:
        codes, labels = encode_groups(params["groups"], "groups")
        check_rows(range(n_rows), groups=codes)
        n_units = len(labels)
    factors = {
        name: read_weights(params[name], name, n_rows)
        for name in WEIGHT_NAMES
        if params.get(name) is not None
    }
    if "group_weight" in factors:
        _check_one_weight_a_group(factors["group_weight"], codes)
    if codes is not None and (design.class_rates or "sample_weight" in factors):
        _check_group_sizes(codes, design.cap)
    if not factors:
        return Sampling(design, n_units, codes)
    weights = np.prod(list(factors.values()), axis=0)
    most = design.max_sample_weight
    if most is None:  # Only a score, which promises nothing, has none.
        most = max(weights.max(), 1e-300)
    if weights.max() > most * (1 + 1e-6):
        raise ValueError(
            f"{' times '.join(factors)} reaches {weights.max():g}, above max_sample_weight="
            f"{most:g}. Set that to the largest weight that your sampling could give any row. Do "
            "not cap the weights: that would bias the estimate."
        )
    return Sampling(replace(design, max_sample_weight=most), n_units, codes, weights.clip(max=most))


def _check_one_weight_a_group(weights: Array, codes: Array | None) -> None:
    if codes is None:
        raise ValueError("group_weight needs groups. For sampled rows, use sample_weight.")
    one_of_each = np.empty(codes.max() + 1)
    one_of_each[codes] = weights
    if not np.allclose(weights, one_of_each[codes], rtol=1e-9, atol=0):
        raise ValueError(
            "group_weight is 1 over the chance that a whole group was sampled, so it must be the "
            "same on every row of a group. For sampled rows, use sample_weight."
        )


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


def _check_group_sizes(codes: Array, cap: int) -> None:
    """Refuse to scale down a group whose rows were themselves sampled: that would be biased."""
    if (largest := np.bincount(codes).max()) > cap:
        raise ValueError(
            f"A group has {largest:,} rows, above max_rows_per_group={cap}. Where rows were "
            "sampled, every row must count. Set max_rows_per_group to the most rows that any group "
            "could have, which may be more than you see here. If whole groups were sampled, pass "
            "their weights as group_weight instead."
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
            f"{' times '.join(design.weight_names)} is in proportion to 1 over the chance of being "
            f"sampled, and no row could weigh more than {design.max_sample_weight:g}."
        )
    has_row_weights = design.max_sample_weight and "sample_weight" in design.weight_names
    if design.is_grouped and (design.class_rates or has_row_weights):
        found.append(f"no group could have more than {counted(design.cap, 'sampled row')}.")
    return found
