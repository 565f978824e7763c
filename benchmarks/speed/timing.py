"""Processor time, which other work on the machine disturbs least."""

import time

import numpy as np


def best_times(*tasks, repeats=5):
    """Return each task's least processor time, taking turns so that drift hits all alike."""
    times = np.empty((repeats, len(tasks)))
    for index in np.ndindex(times.shape):
        start = time.process_time()
        tasks[index[1]]()
        times[index] = time.process_time() - start
    return times.min(axis=0)
