"""The parts of a certificate that name its scope and its labels."""

from dataclasses import replace

from ltt_sklearn._certification._certificate._data import Certificate
from ltt_sklearn._utils._messages import counted
from ltt_sklearn.labeling._stage import Conclusion
from ltt_sklearn.labeling._work import Labelling

# For each scope: the rows that the claims are about, what is random, and what is assumed.
_SCOPES = {
    "future": (
        "future rows",
        "the pool and the choice of rows to label",
        "the pool's rows are independent, drawn like the future rows, and did not shape the model "
        "or these settings.",
    ),
    "pool": (
        "the pool's own rows, and no others",
        "the choice of rows to label",
        "the model and these settings were fixed before the rows to label were chosen.",
    ),
}


def with_scope(draft: Certificate, work: Labelling, conclusion: Conclusion) -> Certificate:
    """Say which rows the certificate is about, and what it rests on."""
    about, chance, assumption = _SCOPES[work.scope]
    about += f" (scope={work.scope!r})"
    promise = f"{draft.promise} The claim was about {about}."
    if draft.certified:
        promise = (
            f"Certified (finite-sample) for {about}. With probability at least "
            f"{100 * (1 - work.delta):.10g}% over {chance} (delta={work.delta:g}):"
        )
    labels = {
        "scope": work.scope,
        "random_state": work.random_state,
        "budget": work.budget,
        "n_pool": work.n_rows,
        "n_labels": len(work.labels),
        "n_skipped": _n_skipped(work),
    }
    return replace(
        draft,
        promise=promise,
        assumptions=(assumption, *conclusion.assumptions),
        diagnosis=(describe_labels(work, conclusion), *draft.diagnosis) if draft.diagnosis else (),
        method={**draft.method, **conclusion.method, **labels},
    )


def describe_labels(work: Labelling, conclusion: Conclusion) -> str:
    """Say how many labels were used, and how their rows were chosen."""
    text = (
        f"It used {counted(len(work.labels), 'label')} on a pool of {work.n_rows:,} rows, "
        f"{conclusion.how}. The budget was {work.budget:,}."
    )
    if n_skipped := _n_skipped(work):
        text += f" The worst label was assumed for {counted(n_skipped, 'skipped row')}."
    return text


def _n_skipped(work: Labelling) -> int:
    return sum(label is None for label in work.labels.values())
