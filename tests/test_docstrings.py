"""Every public name has an example, cross-references that resolve, and its true parameters."""

import importlib
import inspect
import pkgutil
import re

import pytest

import ltt_sklearn

MODULES = [ltt_sklearn] + [
    importlib.import_module(f"ltt_sklearn.{each.name}")
    for each in pkgutil.iter_modules(ltt_sklearn.__path__)
    if not each.name.startswith("_")
]
PUBLIC = [(module, name) for module in MODULES for name in module.__all__]


def sections(thing):
    """Return the text under each heading of a docstring."""
    _, *parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.cleandoc(thing.__doc__ or ""), flags=re.M)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def entries(section):
    """Return the names that start a section's unindented lines."""
    heads = [line.split(" :")[0] for line in section.splitlines() if line[:1].strip()]
    return [name.strip("*\\ ") for head in heads for name in head.split(",")]


def resolves(name, module, owner):
    """Tell whether Sphinx would find the name: in full, or beside the name that cites it."""
    for prefix in ("", f"{module.__name__}.", f"{module.__name__}.{owner}."):
        try:
            pkgutil.resolve_name(prefix + name)
        except (ImportError, AttributeError, ValueError):
            continue
        return "._" not in name
    return False


def parameter_faults(thing, is_required):
    documented = entries(sections(thing).get("Parameters", ""))
    if not documented and not is_required:
        return []
    actual = [name for name in inspect.signature(thing).parameters if name not in ("self", "cls")]
    if getattr(thing, "__isabstractmethod__", False) and "args" in actual:
        actual.remove("args")  # It only lets a subclass name its own arguments.
    return [] if documented == actual else [f"{thing.__name__} documents {documented}: {actual}"]


def faults(module, name):
    thing = getattr(module, name)
    found = sections(thing)
    cited = entries(found.get("See Also", ""))
    problems = [f"{each} does not resolve" for each in cited if not resolves(each, module, name)]
    if not cited:
        problems.append("no See Also")
    if ">>> " not in found.get("Examples", ""):
        problems.append("no Examples")
    # Users call functions and build estimators; results and reports are built for them.
    problems += parameter_faults(thing, inspect.isfunction(thing) or hasattr(thing, "get_params"))
    for key, method in inspect.getmembers(thing, inspect.isroutine):
        if key[0] != "_" and (getattr(method, "__module__", "") or "").startswith("ltt_sklearn"):
            problems += parameter_faults(method, False)
    return problems


@pytest.mark.parametrize(("module", "name"), PUBLIC, ids=[name for _, name in PUBLIC])
def test_a_public_name_is_documented(module, name):
    assert faults(module, name) == []


def test_each_kind_of_fault_is_found(monkeypatch):
    def sample(first, second):
        """Do nothing.

        Parameters
        ----------
        first : int
            A number.

        See Also
        --------
        Certificate, Missing : Only the first exists.
        """

    monkeypatch.setattr(ltt_sklearn, "sample", sample, raising=False)
    assert faults(ltt_sklearn, "sample") == [
        "Missing does not resolve",
        "no Examples",
        "sample documents ['first']: ['first', 'second']",
    ]
