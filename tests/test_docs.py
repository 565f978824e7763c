"""The code in the manual and the examples runs, and certifies what it says."""

import importlib
import json
import pkgutil
import re
import runpy
from pathlib import Path

import joblib
import pytest

import ltt_sklearn
from ltt_sklearn import LTTCalibrator
from tests import combinations
from tests.helpers import ROOT
from tests.programs import code_of, run_program

PAGES = [p for p in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))] if code_of(p)]
PAGES.remove(ROOT / "docs/recipes/mlflow.md")  # See test_mlflow.py.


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


def test_the_table_of_features_is_the_one_in_the_code():
    """Run python -m tests.combinations after a change to it."""
    assert combinations.make_table() in combinations.PAGE.read_text("utf-8")


def test_the_gallery_shows_every_example():
    gallery = (ROOT / "docs/examples.md").read_text("utf-8")
    shown = re.findall(r"\{literalinclude\} \.\./examples/(\S+)", gallery)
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


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    """Return the names that the CSV recipe defines, before it has written any file."""
    monkeypatch.chdir(tmp_path)
    code = code_of(ROOT / "docs/recipes/label_budget.md")
    definitions, _ = code.split("while label_next_rows():")
    names = {}
    exec(definitions, names)
    return names


@pytest.mark.parametrize(
    "text",
    [
        "row,label\n12,yes\n1234,no\n5,skip\n7,\n",
        "Row , Label\n12,Yes\n1234,no \n5, SKIP\n7, \n",
        "\ufeffrow;label\r\n12;yes\r\n1234;no\r\n5;skip\r\n7;\r\n;\r\n",
        "label\trow\nyes\t12.0\nno\t1234.0\nskip\t5.0\n\t7.0",
        'row,text,label\n12,"café; a, b",yes\n\n1234,"c\nd",no\n5,,skip\n7\n12,,yes\n',
    ],
)
def test_the_csv_recipe_reads_the_same_labels(recipe, text):
    recipe["SHEET"].write_bytes(text.encode())
    assert recipe["read_labels"](recipe["SHEET"]) == {12: 1, 1234: 0, 5: None}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"row,label\n12,maybe\n", "row 12: 'maybe' is not one of"),
        (b"row,label\n12,NA\n", "row 12: 'na' is not one of"),
        (b"row;label\n1.000;yes\n", "row number '1.000'"),
        (b"row,label\n1.23E+05,yes\n", "row number '1.23e"),
        (b"row,label\n12,yes\n12,no\n", "row 12 has two different answers"),
        (b"row,label\n1,234,yes\n", "Expected 2 fields in line 2"),
        (b"Report,\nrow,label\n12,yes\n", "columns 'row' and 'label' in line 1"),
        (b"row,label,label\n12,yes,no\n", "columns 'row' and 'label' in line 1"),
        ("row,label\n12,yes\n".encode("utf-16"), "as CSV UTF-8"),
        (b"", "with the header first"),
    ],
)
def test_the_csv_recipe_names_the_cause_and_changes_no_file(recipe, content, cause):
    recipe["label_next_rows"]()
    saved = recipe["SAVED"].read_bytes()
    recipe["SHEET"].write_bytes(content)
    with pytest.raises(ValueError, match=cause):
        recipe["label_next_rows"]()
    assert recipe["SAVED"].read_bytes() == saved
    assert recipe["SHEET"].read_bytes() == content


def test_the_csv_recipe_asks_again_for_a_blank(recipe):
    recipe["label_next_rows"]()
    first, second, *_ = joblib.load(recipe["SAVED"]).ask()
    recipe["SHEET"].write_text(f"row,label\n{first},yes\n{second},\n")
    recipe["label_next_rows"]()
    assert joblib.load(recipe["SAVED"]).labels_ == {first: 1}
    assert f"{second}," in recipe["SHEET"].read_text().splitlines()


@pytest.mark.parametrize("writer", ["joblib.dump", "pandas.DataFrame.to_csv"])
def test_the_csv_recipe_survives_an_interrupt_while_it_saves(recipe, monkeypatch, writer):
    def interrupt(_, path, **options):
        Path(path).write_text("half a file")
        raise KeyboardInterrupt

    recipe["label_next_rows"]()
    first, second, *_ = joblib.load(recipe["SAVED"]).ask()
    recipe["SHEET"].write_text(f"row,label\n{first},yes\n{second},skip\n")
    with monkeypatch.context() as patch:
        patch.setattr(writer, interrupt)
        with pytest.raises(KeyboardInterrupt):
            recipe["label_next_rows"]()
    recipe["label_next_rows"]()
    assert joblib.load(recipe["SAVED"]).labels_ == {first: 1, second: None}
