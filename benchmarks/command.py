"""The command line that every page's benchmarks share."""

import argparse
import inspect
import sys
import warnings
from pathlib import Path

import numpy as np


def run(description, parts):
    """Print the tables of the parts named, or of all.

    A part is a function, and gets the options that it names. One that returns False has found too
    many false certificates, which makes the exit status 1.
    """
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    parser.add_argument("--runs", type=int, help="repetitions, in place of each part's own number")
    parser.add_argument("--scores", type=Path, help="the folder of published model outputs")
    options = vars(parser.parse_args())
    if unknown := set(options["parts"]) - set(parts):
        parser.error(f"unknown parts {sorted(unknown)}; choose from {', '.join(parts)}")
    warnings.simplefilter("ignore")  # Many fits are meant to certify nothing, and each warns.
    failed = []
    for name in options["parts"] or parts:
        print(f"\n## {name}\n", flush=True)
        takes = inspect.signature(parts[name]).parameters
        given = {key: options[key] for key in takes if options.get(key) is not None}
        if any(key not in given and each.default is each.empty for key, each in takes.items()):
            print("Skipped: this part needs --scores.")
            continue
        np.random.seed(0)  # noqa: NPY002  Seeds every fit that has random_state=None.
        if parts[name](**given) is False:
            failed.append(name)
    if failed:
        sys.exit(f"Above the level, beyond Monte Carlo error: {', '.join(failed)}")
