"""Running work in batches through joblib."""

import itertools
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from joblib import effective_n_jobs
from sklearn.utils.parallel import Parallel, delayed

from ltt_sklearn._utils._validation import check_count, counted

BATCH_CELLS = 2**22  # Scores in one batch of a sweep over many labels.


class Workers(NamedTuple):
    """The user's ``batch_size``, ``n_jobs`` and ``verbose``."""

    batch_size: int | None = None
    n_jobs: int | None = None
    verbose: int = 0

    def batches(self, n_rows: int, at_most: int | None = None) -> list[slice]:
        """Cut the rows into batches: of ``batch_size``, or else one a job and ``at_most`` rows."""
        if self.batch_size is not None:
            size = check_count(self.batch_size, "batch_size")
        else:
            size = -(-n_rows // (1 if self.n_jobs is None else effective_n_jobs(self.n_jobs)))
        return slices(n_rows, max(min(size, at_most or size), 1))

    def chunks(self, n_tasks: int) -> list[slice]:
        """Cut a list of small tasks into enough chunks to keep the jobs busy and show progress."""
        n_chunks = max(4 * effective_n_jobs(self.n_jobs), 10)
        return slices(n_tasks, -(-n_tasks // n_chunks))

    def map(
        self, func: Callable[..., Any], arguments: Iterable[tuple[Any, ...]], count: int, title: str
    ) -> list[Any]:
        """Call ``func`` on each of ``count`` tuples of arguments; results keep their order."""
        if self.verbose:
            print(f"[ltt_sklearn] {title}: {counted(count, 'task')}", file=sys.stderr)
        if count == 1:
            return [func(*each) for each in arguments]
        parallel = Parallel(n_jobs=self.n_jobs, verbose=10 if self.verbose else 0)
        return parallel(delayed(func)(*each) for each in arguments)

    def each(
        self, func: Callable[..., Any], arguments: Iterable[tuple[Any, ...]], count: int, title: str
    ) -> Iterator[Any]:
        """Do as ``map`` does, but hold only one result for each job at a time."""
        remaining, n_jobs = iter(arguments), effective_n_jobs(self.n_jobs)
        for start in range(0, count, n_jobs):
            wave = list(itertools.islice(remaining, n_jobs))
            yield from self.map(func, wave, len(wave), f"{title}, {start:,} of {count:,} done")


def slices(length: int, size: int) -> list[slice]:
    """Do as ``gen_batches`` does, whose checks take longer than a small model's prediction."""
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]
