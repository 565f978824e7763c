"""The code in the manual and the examples runs, and certifies what it says."""

import runpy

import pytest

from tests.helpers import ROOT
from tests.programs import code_of, run_program

PAGES = [p for p in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))] if code_of(p)]


def test_the_code_is_found():
    assert ROOT / "README.md" in PAGES
    assert len(PAGES) > 1


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_page(page, tmp_path, monkeypatch):
    """Warnings are errors here; a fit may fail to certify only to show the error."""
    code = code_of(page)
    _, certified = run_program(code, tmp_path, monkeypatch)
    assert bool(certified) == (".fit(" in code)
    assert certified.count(False) == code.count("except NotCertifiedError")


def test_quickstart(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples" / "quickstart.py"))
    printed = capsys.readouterr().out
    assert "recall is at least 0.9" in printed
    assert "held-out" in printed
