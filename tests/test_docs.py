"""The code in the manual and the examples runs, and certifies what it says."""

import importlib
import json
import pkgutil
import re
import runpy

import pytest

import ltt_sklearn
from ltt_sklearn import LTTCalibrator
from tests.helpers import ROOT
from tests.programs import code_of, run_program

PAGES = [p for p in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))] if code_of(p)]


def test_the_code_is_found():
    assert ROOT / "README.md" in PAGES
    assert {page.parent.name for page in PAGES} >= {"docs", "guide", "recipes"}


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


def test_the_api_index_lists_every_public_name_once():
    modules = [m.name for m in pkgutil.iter_modules(ltt_sklearn.__path__) if m.name[0] != "_"]
    public = [*ltt_sklearn.__all__]
    for module in modules:
        public += [
            f"{module}.{n}" for n in importlib.import_module(f"ltt_sklearn.{module}").__all__
        ]
    listed = re.findall(r"^   ([\w.]+)$", (ROOT / "docs/api.md").read_text("utf-8"), re.MULTILINE)
    assert sorted(listed) == sorted(public)


def test_the_gallery_shows_every_example():
    gallery = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/examples/*.md"))
    shown = re.findall(r"\{literalinclude\} \.\./\.\./examples/(\S+)", gallery)
    assert sorted(shown) == sorted(
        path.relative_to(ROOT / "examples").as_posix() for path in ROOT.glob("examples/**/*.py")
    )


def test_the_guide_describes_every_field_of_the_json():
    flagger = LTTCalibrator("precomputed").fit([0.1, 0.8] * 100, [0, 1] * 100)
    content = json.loads(flagger.certificate_.to_json())
    page = (ROOT / "docs/guide/certificate.md").read_text("utf-8")
    assert [name for name in [*content, *content["claims"][0]] if f"`{name}`" not in page] == []


@pytest.mark.parametrize("name", ["README.md", "CONTRIBUTING.md"])
def test_the_files_named_outside_the_manual_exist(name):
    text = (ROOT / name).read_text("utf-8")
    paths = re.findall(r"\]\(([\w./]+)\)", text) + re.findall(r"`([\w/]+\.(?:py|md))`", text)
    assert paths
    assert [
        p for p in paths if not ((ROOT / p).exists() or (ROOT / "ltt_sklearn" / p).exists())
    ] == []
