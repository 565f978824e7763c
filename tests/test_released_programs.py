"""Every program in a released README or manual still runs, with no warning."""

import pytest

from ltt_sklearn import IICOSSelector, LTTCalibrator
from tests.helpers import ROOT
from tests.programs import run_program

PROGRAMS = ROOT / "tests" / "data" / "programs"

# What must hold of a program's variables when it ends. The others assert for themselves.
CHECKS = {
    "release_1/README": lambda v: (
        v["y"][3500:][v["flags"] == 1].mean() > 0.85 and v["picked"].sum() == 20
    ),
    "release_1/pipelines": lambda v: (
        v["search"].certified_
        and v["scores"]["test_precision"].mean() > 0.85
        and v["report"].share_certified == 1
    ),
    "release_1/planning_and_plotting": lambda v: v["n_flagged"] > 22 and v["triage"].certified_,
    "release_1/plugins": lambda v: 0 < v["result"].certified.sum() < 10,
    "release_1/risks_and_rules": lambda v: len(v["fair"].constraints_) == 2,
    "release_1/scaling": lambda v: (
        0.9 < v["segmenter"].predict_set(v["scores"])[v["masks"]].mean() < 0.99
    ),
    "release_1/selection": lambda v: (
        v["stream"].done and v["report"].false_selection_proportion[-1] < 0.25
    ),
}
# The changelog's upgrade step for programs that compare two fits: give each the same seed.
NEED_A_SEED = ("release_2/guide_plugins", "release_2/recipes_cascade")
NAMES = sorted(f"{path.parent.name}/{path.stem}" for path in PROGRAMS.glob("*/*.txt"))


def test_every_check_has_a_program():
    assert set(CHECKS) < set(NAMES)


@pytest.mark.parametrize("name", NAMES)
def test_it_still_runs_and_certifies(name, tmp_path, monkeypatch):
    code = (PROGRAMS / f"{name}.txt").read_text("utf-8")
    if name in NEED_A_SEED:
        for cls in (LTTCalibrator, IICOSSelector):
            monkeypatch.setitem(cls.__init__.__kwdefaults__, "random_state", 0)
    variables, certified = run_program(code, tmp_path, monkeypatch)
    assert bool(certified) == (".fit(" in code)
    assert certified.count(False) == code.count("except NotCertifiedError")
    if name in CHECKS:
        assert CHECKS[name](variables)
