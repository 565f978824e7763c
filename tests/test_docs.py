"""The code in the manual and the examples runs, and certifies what it says."""

import re
import runpy

import matplotlib.pyplot as plt
import pytest

from tests.helpers import ROOT

CODE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    p
    for p in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if CODE.search(p.read_text("utf-8"))
]


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path):
    """Warnings are errors here, so a block that fails to certify fails the test."""
    script = tmp_path / "page.py"
    script.write_text("\n".join(CODE.findall(page.read_text("utf-8"))), "utf-8")
    assert runpy.run_path(str(script), run_name="__main__")


def test_quickstart(capsys):
    runpy.run_path(str(ROOT / "examples" / "quickstart.py"))
    printed = capsys.readouterr().out
    assert "recall is at least 0.9" in printed
    assert "held-out" in printed
