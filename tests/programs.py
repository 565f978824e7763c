"""Run a program from the manual, and see what it fitted."""

import functools
import re
import runpy

import matplotlib.pyplot as plt

from ltt_sklearn import IICOSSelector, LTTCalibrator
from ltt_sklearn.exceptions import NotCertifiedError
from ltt_sklearn.labeling import ActiveCalibrator
from ltt_sklearn.model_selection import Race

CODE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def code_of(page):
    """Join the Python blocks of a Markdown page into one program."""
    return "\n".join(CODE.findall(page.read_text("utf-8")))


def run_program(code, folder, monkeypatch):
    """Run the code in `folder`; return its variables and, for each fit, whether it certified.

    A fit that ends in NotCertifiedError counts as not certified. A selector without delta
    certifies nothing by design, and gives None. An active calibrator's fit ends with the last
    call of `tell`, whether `fit` or the program makes it.
    """
    certified = []

    def watch(fit):
        @functools.wraps(fit)
        def watched(self, *args, **kwargs):
            try:
                fit(self, *args, **kwargs)
            except NotCertifiedError:
                certified.append(False)
                raise
            if self.delta is None and isinstance(self, IICOSSelector):
                certified.append(None)
            elif not isinstance(self, ActiveCalibrator) or hasattr(self, "certified_"):
                certified.append(self.certified_)
            return self

        return watched

    for estimator in (LTTCalibrator, IICOSSelector, Race):
        monkeypatch.setattr(estimator, "fit", watch(estimator.fit))
    monkeypatch.setattr(ActiveCalibrator, "tell", watch(ActiveCalibrator.tell))
    monkeypatch.chdir(folder)
    script = folder / "program.py"
    script.write_text(code, "utf-8")
    try:
        return runpy.run_path(str(script), run_name="__main__"), certified
    finally:
        plt.close("all")
