"""What a monitor needs from a calibrator, taken from its certificate alone."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ltt_sklearn import risks, rules
from ltt_sklearn._calibrator._base import Deployment
from ltt_sklearn._certificate._apply import deploy
from ltt_sklearn._certificate._certificate import Certificate, as_kept_segments, check_output_names
from ltt_sklearn._core._design import Design
from ltt_sklearn._engine._predict import DeployedRule
from ltt_sklearn._inputs._reader import Inputs, read_inputs
from ltt_sklearn._utils._containers import column_names
from ltt_sklearn.risks import PerGroup, RiskFunction
from ltt_sklearn.risks._groups import segment_needs


def deployment_from(certificate: Certificate, needs_risks: bool) -> Deployment:
    """Return the rule, the risks and the design that the certificate describes."""
    if not certificate.runnable or certificate.rule not in rules.__all__:
        raise ValueError(
            f"This certificate cannot run the rule {certificate.rule}, so it cannot be monitored "
            "alone. A monitor takes the certificate of a calibrator with a built-in rule. For a "
            "rule of your own, pass the fitted calibrator."
        )
    if needs_risks and not certificate.risks:
        statements = [claim.statement for claim in certificate.claims[:5]]
        raise ValueError(
            "This certificate does not hold its risks: one of them runs your own code, or it was "
            f"written by an earlier release. Pass them as risk=. It claims: {statements}."
        )
    certified = [_make_risk(entry) for entry in certificate.risks]
    segments: list[Any] = [list(entry.get("segments", ())) for entry in certificate.risks]
    by = certificate.risks[0].get("by") if certified else str(certificate.group_by).split(" and ")
    deployed = deploy(certificate, None, by)[0]
    cap = certificate.method.get("max_rows_per_group")
    most = certificate.method.get("max_sample_weight")
    is_grouped, ignores_groups = cap is not None, certificate.group_by == "groups"
    design = Design(cap or 1, most, is_grouped=is_grouped, ignores_groups=ignores_groups)
    return Deployment(deployed, design, certified, segments, certificate)


def _make_risk(entry: Mapping[str, Any]) -> Any:
    cls = getattr(risks, entry["name"], None)
    if not (isinstance(cls, type) and issubclass(cls, RiskFunction)):
        raise ValueError(f"This release has no risk {entry['name']!r}. Upgrade ltt_sklearn.")
    risk = cls(**entry["params"])
    if "by" not in entry:
        return risk
    targets = dict(entry["targets"]) or None
    return PerGroup(risk, entry["by"], targets=targets, only=entry.get("only"))


def read_outputs(
    certificate: Certificate, deployed: DeployedRule, outputs: Any, y: Any, params: dict[str, Any]
) -> tuple[DeployedRule, Inputs]:
    """Read a batch whose X is what ``Certificate.predict`` takes. Return the rule for it too."""
    is_empty = getattr(outputs, "shape", ())[:1] == (0,) or (type(outputs) is list and not outputs)
    if is_empty or hasattr(outputs, "iloc"):  # The index is compared before it is lost.
        has_lists = deployed.reader.task.has_lists
        inputs = read_inputs(None, outputs, y, params, allow_empty=True, has_lists=has_lists)
        if is_empty:
            return deployed, inputs
        y, params = inputs.y, inputs.params
    check_output_names(certificate, outputs)
    with_model, X = deploy(certificate, outputs)
    return replace(with_model, segment_by=deployed.segment_by), with_model.reader.read(X, y, params)


def with_saved_segments(
    inputs: Inputs, deployed: DeployedRule, watched: list[RiskFunction]
) -> Inputs:
    """Return the batch with its segments written as a certificate keeps them: dates as text."""
    grouped = [each for each in (deployed.segment_by, *watched) if isinstance(each, PerGroup)]
    names = {name for risk in grouped for name in segment_needs(risk)}
    known = list(deployed.segment_settings)
    params = dict(inputs.params)
    given = names.intersection([*params, *column_names(inputs.X)])
    for name, values in inputs.metadata(given).items():
        params[name] = as_kept_segments(values, known, "The segment")
    return inputs._replace(params=params)
