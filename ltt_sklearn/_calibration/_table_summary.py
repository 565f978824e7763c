"""What was certified from a table of losses, in plain words."""

from typing import Any

import numpy as np

from ltt_sklearn._certification._certify import Tested
from ltt_sklearn._certification._diagnosis import FRESH_ROWS
from ltt_sklearn._certification._issuing import describe_method, promise
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._validation import counted

_MOST_LISTED = 20


def summarize(
    tested: Tested, names: list[Any], estimates: Array, best: int | None, reason: str
) -> str:
    """Return the promise, the ``best`` setting with the ``reason``, and each one's evidence."""
    problem, verdict = tested.problem, tested.verdict
    guarantee = "asymptotic" if problem.tests[0].asymptotic else "finite-sample"
    lines = [promise(guarantee, tested.delta, problem.constraints, best is not None)]
    if best is not None:
        lines += [f"  - at every certified setting, {c.statement()}" for c in problem.constraints]
        lines.append(f"Best: {names[best]!r}, with the {reason} among the certified settings.")
    lines.append(f"Certified {verdict.certified.sum():,} of {counted(len(names), 'setting')}:")
    p_values = verdict.p_values.max(axis=0)
    order = np.lexsort((estimates[:, 0], p_values, ~verdict.certified))
    for index in order[:_MOST_LISTED]:
        observed = ", ".join(
            f"{mean:.4g} on {counted(int(each.count[index]), 'row')}"
            for mean, each in zip(estimates[index], verdict.summaries, strict=True)
        )
        status = "certified" if verdict.certified[index] else "not certified"
        lines.append(
            f"  - {names[index]!r}: {status} (observed {observed}; p = {p_values[index]:.2g})"
        )
    if len(order) > _MOST_LISTED:
        lines.append(f"  - and {len(order) - _MOST_LISTED:,} more")
    method = describe_method(problem.tests, tested.procedure, len(names), "user")
    lines.append(f"Method: {method['p_values'][0]} p-values and {method['procedure']}.")
    assumption = (
        "Assumes: the rows are independent, drawn like the future rows, and did not shape the "
        "settings; and no future loss lies outside the bounds."
    )
    return "\n".join([*lines, FRESH_ROWS if best is None else assumption])
