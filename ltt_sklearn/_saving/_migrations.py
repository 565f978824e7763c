"""From the state of an earlier format to that of the next, as functions from dict to dict.

Formats 1 and 2 name private classes that no longer exist. Each is read as an inert dict.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ltt_sklearn._utils._containers import take_rows
from ltt_sklearn._utils._random import draw_integer
from ltt_sklearn._utils._resuming import hash_pool, hash_rows, no_rows, record_settings

TAG = "__saved_as__"
State = dict[str, Any]


def migrate(class_names: list[str], state: State, version: int) -> State:
    """Return an object's state in the current format, given the names of its class and bases."""
    for steps in _STEPS[version - 1 :]:
        for name in reversed(class_names):
            if name in steps:
                state = steps[name](dict(state))
    return state


class Retired(dict[str, Any]):
    """The state of a private class of format 2."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __setstate__(self, state: State) -> None:
        state = {key: value for key, value in state.items() if key != "_format_version"}
        self.update(RETIRED[self.name](state))


def _tagged(tag: str, **added: Any) -> Callable[[State], State]:
    return lambda state: {TAG: tag, **added, **state}


# From format 1 to format 2. `certificate_` is left None, and is built once the state is loaded.


def _calibrator_1(state: State) -> State:
    if state.pop("certified_", None) is None:
        return state
    task, columns = state.pop("_task"), state.pop("_columns")
    reader = {
        TAG: "reader",
        "model": state["estimator_"],
        "task": task,
        "columns": columns,
        "label_columns": columns if task.kind == "multilabel" else [],
        "shape": state.pop("_output_shape"),
    }
    row = _find_row(state["results_"], state.pop("best_lambda_"))
    choice = {"setting": state.pop("_setting"), "row": row}
    state.update(_reader=reader, _choice=choice, _notes={}, _design=_design({}))
    return _without_certificate(state, state.pop("_delta"), state.pop("_grid_origin"))


def _selectors_1(state: State) -> State:
    if "_target" in state:
        state["_columns"] = state.get("_reader", {}).get("score_columns", [])
        state["_cautions"] = []
    return state


def _iicos_selector_1(state: State) -> State:
    if state.pop("certified_", None) is None:
        return state
    del state["certified_lambdas_"]
    results = state["results_"]
    state["_row"] = _find_row(results, state.pop("best_lambda_"))
    state["_is_extrapolated"] = [False] * len(results.get("certified", ()))
    state["_basis"] = []
    # The summary holds the delta of the fit, which set_params cannot have changed.
    stated = re.search(r"delta=([0-9.e-]*[0-9])", state["_summary"])
    delta = float(stated[1]) if results and stated else None
    return _without_certificate(state, delta, "user" if state["lambda_grid"] else "reserved")


def _without_certificate(state: State, delta: float | None, grid: str) -> State:
    """Keep, under ``_facts``, what a certificate of format 2 would have held."""
    tests = state["p_value_"] if isinstance(state["p_value_"], list) else [state["p_value_"]]
    procedure = type(state["procedure_"]).__name__
    if procedure == "PerRisk":
        procedure += f"({', '.join(_class_names(state['procedure_'].procedures))})"
    method = {
        "p_values": _class_names(tests),
        "procedure": procedure,
        "n_settings": len(state["results_"].get("certified", ())),
        "grid": grid,
        "chosen_by": "objective",
    }
    is_asymptotic = any(test is None or test.asymptotic for test in tests)
    state["_facts"] = {
        "guarantee": "asymptotic" if is_asymptotic else "finite-sample",
        "delta": delta,
        "method": method if state["results_"] else {},
        "cautions": (),
        "data_sha256": None,
        "versions": {},
        "saved_summary": state.pop("_summary"),
    }
    return state | {"certificate_": None}


def _ltt_result_1(state: State) -> State:
    passed = np.flatnonzero(state["certified"])
    best = int(passed[state["p_values"][passed].argmin()]) if len(passed) else None
    return state | {"names": list(range(len(state["certified"]))), "best": best}


def _class_names(plugins: list[Any]) -> list[str]:
    return list(dict.fromkeys(type(each).__name__ for each in plugins))


def _find_row(results: State, setting: State | None) -> int | None:
    """Return the last certified row of ``results_`` that has this λ."""
    if not setting:
        return None
    rows = np.flatnonzero(results["certified"]).tolist()
    for name, value in setting.items():
        column = results[f"param_{name}"].tolist()
        rows = [row for row in rows if column[row] == value or repr(column[row]) == repr(value)]
    return rows[-1]


# From format 2 to format 3.


def _calibrators_2(state: State) -> State:
    looks = state.pop("_looks", None)
    if "_choice" not in state:
        return state
    choice, design = state.pop("_choice"), state.pop("_design")
    if "certificate_" not in state:  # The fit raised NotCertifiedError, which left it unfitted.
        left = "_reader", "_kind", "_known_groups", "_notes"
        return {name: value for name, value in state.items() if name not in left}
    design = design | {"ignores_groups": _has_segments_named_groups(state["risks_"])}
    state["_deployed"] = _deployed_rule(
        state.pop("_reader"), state["rule_"], state.pop("_kind"), choice
    )
    state["_known_segments"] = state.pop("_known_groups")
    notes = state.pop("_notes")
    constraints = state["constraints_"]
    if design["is_grouped"]:
        is_sampled = bool(design["class_rates"]) or "sample_weight" in design["weight_names"]
        changes = {"max_rows_per_group": design["cap"], "sampled_in_groups": is_sampled}
        constraints = [replace(each, **changes) for each in constraints]
    parts = _parts(state["results_"], constraints, choice, notes)
    p_values = state["p_value_"] if isinstance(state["p_value_"], list) else [state["p_value_"]]
    tools = {
        "objective": state["objective_"],
        "p_values": p_values,
        "procedure": state["procedure_"],
    }
    state = _with_result(state, parts, design, tools)
    method = state["_result"]["method"]
    if "scope" in method:
        is_by_score = method["p_values"][0].startswith("Sequential")
        method["rows_chosen"] = "by score" if is_by_score else "at random"
    if "rows" in choice:
        state["_result"].update(segment_title=choice["title"], untested_segments=choice["left_out"])
    if looks is not None:
        state["_batches"] = _stored_batches(looks, design, state)
        if "rows" not in choice or not choice["rows"]:
            parts[0]["diagnosis"] = looks["found"]["findings"]["diagnosis"]
    return state


def _iicos_selector_2(state: State) -> State:
    if "certificate_" not in state:
        return state
    results, certificate = state["results_"], state["certificate_"]
    row = state.pop("_row", None)
    if certificate is not None and certificate.certified:
        names = [name[6:] for name in results if name.startswith("param_")]
        row = _find_row(results, {name: certificate.setting.get(name, np.inf) for name in names})
    parts = _parts(results, state.get("constraints_", []), {"row": row}, {}) if results else []
    return _with_result(state, parts, _design({}), {})


def _with_result(state: State, parts: list[State], design: State, tools: State) -> State:
    facts = state.pop("_facts", None) or vars(state["certificate_"])
    kept = ("delta", "cautions", "data_sha256", "versions", "saved_summary")
    state["_provenance"] = {TAG: "provenance", "design": design, "method": {}}
    state["_provenance"].update((name, facts[name]) for name in kept)
    about = {"guarantee": facts["guarantee"], "method": dict(facts["method"])}
    state["_result"] = {TAG: "result", "parts": parts, **about, **tools}
    return state


def _parts(results: State, constraints: list[Any], choice: State, notes: State) -> list[State]:
    """Cut ``results_`` wherever the look or the segment changes."""
    n_rows = len(results["certified"])
    table = {name: column for name, column in results.items() if name not in ("look", "group")}
    figures = {text: values for text, values in notes.items() if values is not None}
    sizes = [figures.pop(text) for text in list(figures) if text.startswith("This evidence is")]
    pooled = [figures.pop(text) for text in list(figures) if text.startswith("With every row")]
    if len(pooled) == len(constraints):
        table |= {f"{c.name}_pooled": each for c, each in zip(constraints, pooled, strict=True)}
    looks = results["look"].tolist() if "look" in results else [None] * n_rows
    segments = results["group"].tolist() if "group" in results else [None] * n_rows
    keys = list(zip(looks, segments, strict=True)) or [(0 if "look" in results else None, None)]
    starts = [0, *(row for row in range(1, n_rows) if keys[row] != keys[row - 1])]
    chosen = choice["rows"] if "rows" in choice else {None: choice["row"]}
    n_risks = len(constraints) // max(len(chosen), 1)
    parts = []
    for start, stop in zip(starts, [*starts[1:], n_rows], strict=True):
        look, segment = keys[start]
        row = chosen.get(segment)
        first = n_risks * list(chosen).index(segment) if chosen else 0
        reason = choice.get("reasons", {}).get(segment)
        part = {
            TAG: "result_part",
            "table": {name: column[start:stop] for name, column in table.items()},
            "constraints": constraints[first : first + n_risks],
            "delta": None,  # It was not kept.
            "chosen": row - start if row is not None and start <= row < stop else None,
            "n_units": int(sizes[0][start]) if sizes else 0,
            "diagnosis": [reason] if reason else [],
            "figures": [values[start:stop] for values in figures.values()],
        }
        parts.append(part | {"segment": segment, "look": look})
    return parts


def _deployed_rule(reader: State, rule: Any, kind: str, choice: State) -> State:
    return {
        TAG: "deployed_rule",
        "reader": reader,
        "rule": rule,
        "kind": kind,
        "setting": choice["setting"],
        "segment_by": choice.get("grouping"),
        "segment_settings": choice.get("settings", {}),
    }


def _has_segments_named_groups(risks: list[Any]) -> bool:
    keys = (getattr(risk, "by", None) for risk in risks)
    return any("groups" in (by if isinstance(by, (list, tuple)) else [by]) for by in keys)


def _design(state: State) -> State:
    names = ("sample_weight",) if state.get("max_sample_weight") else ()
    return {TAG: "design", "cap": 1, "is_grouped": False, "weight_names": names, **state}


def _stored_batches(looks: State, design: State, calibrator: State) -> State:
    received, settings = looks["received"], looks["settings"]
    order = np.argsort(received["places"], kind="stable")
    design = design | {"n_units": int(received["places"].max()) + 1}
    if design["is_grouped"]:  # Format 2 did not keep which label each group has.
        design.update(codes=received["places"][order], labels=list(received["groups"]))
    if received["weights"] is not None:
        design["weights"] = received["weights"][order]
    models = {name: calibrator[name] for name in ("estimator", "rule")}
    return {
        TAG: "stored_batches",
        **{name: take_rows(received[name], order) for name in ("outputs", "truth", "data")},
        "design": design,
        "row_hashes": hash_rows(received["outputs"], received["truth"]),
        "first_size": looks["first_size"],
        "random_state": draw_integer(settings["random_state"]),
        "is_seed_fixed": settings["random_state"] is not None,
        "last_seed": received["seed"],
        "settings": record_settings(settings | models),
        "n_looks": looks["n_done"],
        "seed_reads_scores": False,
    }


def _monitor_2(state: State) -> State:
    old = state.pop("_snapshot")
    state["_deployed"] = _deployed_rule(old["reader"], old["rule"], old["kind"], old["choice"])
    state["_certificate"] = old["certificate"]
    state["_certified_risks"] = old["risks"]
    is_named_groups = _has_segments_named_groups(old["risks"])
    state["_design"] = state["_design"] | {"ignores_groups": is_named_groups}
    state["_targets"] = state.pop("_watches")
    state["_recent_groups"] = dict.fromkeys(state["_recent_groups"]["_queue"])
    state["_row_history"] = no_rows()
    state["_recent_periods"] = {}
    state["_takes_outputs"] = False
    counts = {TAG: "row_filter", "n_others": state["_n_seen"]}  # Its targets stay watched.
    state["_filters"] = [counts | {"kept": kept} for kept in ("flagged", "positive")]
    state["_has_format_2_order"] = True  # It goes on to the result that it would have had.
    return state


def _active_calibrator_2(state: State) -> State:
    if "_labelling" not in state:
        return state
    start, work = state.pop("_starting_point"), state["_labelling"]
    pool = work["stage"] and work["stage"]["pool"]
    # Sorted, a nested value such as risk__alpha overrides that of the risk, which may be newer.
    work["settings"] = record_settings(dict(sorted(start["settings"].items())))
    work.update(metadata={}, digest=start["digest"], failed_fit={}, random_state=None)
    work.update(rule=pool and pool["rule"], pool_hash=pool and hash_pool(pool["outputs"]))
    work["sampler"] = work.pop("stage")
    return state


_STEPS: list[dict[str, Callable[[State], State]]] = [
    {
        "LTTCalibrator": _calibrator_1,
        "BaseSelector": _selectors_1,
        "IICOSSelector": _iicos_selector_1,
        "SelectionStream": lambda state: state | {"_pending": {}},
        "LTTResult": _ltt_result_1,
    },
    {
        "BaseCalibrator": _calibrators_2,
        "ActiveCalibrator": _active_calibrator_2,
        "IICOSSelector": _iicos_selector_2,
        "SelectionStream": lambda state: state | {"_needs_natural_order": False},
        "RiskMonitor": _monitor_2,
        "LTTResult": lambda state: state | {"certificate": None},
    },
]
RETIRED: dict[str, Callable[[State], State]] = {
    "ChosenRows": _tagged("chosen_rows"),
    "CutSequence": _tagged("cut_sequence"),
    "Design": _design,
    "Detector": _tagged("detector"),
    "FrozenMap": _tagged("frozen_map"),
    "History": _tagged("history"),
    "Labelling": _tagged("labeling_state"),
    "ModelPair": _tagged("model_pair"),
    "ModelReader": _tagged("reader"),
    "Pilot": _tagged("pilot"),
    "RandomRows": _tagged("random_rows"),
    "ScoredPool": _tagged("pool"),
    "ThresholdSearch": lambda state: (
        {k: v for k, v in state.items() if k != "tuning"} | {TAG: "search"}
    ),
    "Watch": _tagged("target_state"),
    "WatchedRisk": _tagged("watched_risk"),
    # The object that holds one of these takes it apart.
    **dict.fromkeys(["Calibration", "Findings", "Looks", "Received", "RecentGroups"], dict),
    **dict.fromkeys(
        ["SeparateChoice", "SharedChoice", "Snapshot", "StartingPoint", "Tuning"], dict
    ),
}
