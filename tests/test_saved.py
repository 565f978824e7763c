"""What users saved with any release opens whole, and makes the same decisions."""

import copy
import gzip
import importlib
import inspect
import io
import pickle
import pickletools
import pkgutil
import re

import matplotlib.pyplot as plt
import numpy as np
import pytest
from sklearn.base import clone

import ltt_sklearn
from ltt_sklearn import Certificate, LTTCalibrator, _saving
from ltt_sklearn._core._design import Design
from ltt_sklearn.labeling import ActiveCalibrator
from ltt_sklearn.monitoring import RiskMonitor
from ltt_sklearn.risks import PerGroup, Precision, Recall
from tests.save_fixtures import DECISIONS, SAVED, describe, observe, read_json, use
from tests.saved_cases import cases, draw_tables, fit

# The plain pickles of format 1 hold a bare object, and record the result of one method.
FULL, BARE = sorted(SAVED.glob("*/*.gz")), sorted(SAVED.glob("*/*.pickle"))
RECORDS = {path: read_json(path.with_suffix(".json")) for path in FULL + BARE}
TABLES = {folder: read_json(folder / "tables.json") for folder in SAVED.glob("format_*")}
ESTIMATORS = [path for path in FULL if "params" in RECORDS[path]["observed"]["state"]]
ESTIMATORS = [path for path in ESTIMATORS if not path.stem.startswith("ongoing")]  # Not from fit.
# Plain data, with no format version of its own.
UNSTAMPED = {"exceptions"}
# These pass between plug-ins during one fit, and no fitted object keeps them.
NEVER_SAVED = {"LossSummary", "Outcome", "Problem", "Verdict"}
NEVER_SAVED |= {"PValueTags", "ProcedureTags", "RiskStructure", "RiskTags", "RuleTags"}


def each_of(paths):
    assert paths
    return pytest.mark.parametrize("path", paths, ids=lambda p: f"{p.parent.name}-{p.stem}")


def read(path):
    return gzip.decompress(path.read_bytes()) if path in FULL else path.read_bytes()


def load(path):
    return pickle.loads(read(path))


def table_of(path):
    return TABLES[path.parent].get(RECORDS[path]["data"])


def names_in(saved):
    """Return the module and the name of each class and function in a pickle of protocol 3."""
    return {tuple(arg.split()) for op, arg, _ in pickletools.genops(saved) if op.name == "GLOBAL"}


def assert_keeps(found, recorded, where="it"):
    """Require all that was recorded; a later release may add parameters and attributes."""
    if isinstance(recorded, dict):
        assert isinstance(found, dict) and recorded.keys() <= found.keys(), where
        for key, value in recorded.items():
            assert_keeps(found[key], value, f"{where}[{key!r}]")
    elif isinstance(recorded, list):
        assert isinstance(found, list) and len(found) == len(recorded), where
        for index, value in enumerate(recorded):
            assert_keeps(found[index], value, f"{where}[{index}]")
    elif isinstance(recorded, float):
        assert found == pytest.approx(recorded, rel=1e-9, nan_ok=True), where
    else:
        assert found == recorded, where


def expected(path):
    """Return what was recorded, with the changes of wording that CHANGELOG.md lists."""
    observed = copy.deepcopy(RECORDS[path]["observed"])
    if path.parent.name == "format_2" and path.stem.startswith("separate"):
        observed["summary"] = re.sub("(for|in) each group", r"\1 each segment", observed["summary"])
    if path.parent.name == "format_2" and path.stem.endswith(("active_pilot", "active_search")):
        observed["state"]["procedure_"] = None
        search = "a search from the strictest threshold"
        observed["summary"] = observed["summary"].replace("FixedSequence", search)
    return observed


def public_members():
    names = [each.name for each in pkgutil.iter_modules(ltt_sklearn.__path__, "ltt_sklearn.")]
    modules = [ltt_sklearn, *(importlib.import_module(name) for name in names if "._" not in name)]
    return [getattr(module, name) for module in modules for name in module.__all__]


def private_names_in(saved):
    """Return our private classes and functions among all that pickling ``saved`` meets."""
    met = set()

    class Walker(pickle.Pickler):
        def persistent_id(self, value):
            met.add(value if inspect.isclass(value) or inspect.isfunction(value) else type(value))

    Walker(io.BytesIO()).dump(saved)
    ours = {each for each in met if each.__module__.startswith("ltt_sklearn")}
    return {each.__name__ for each in ours - {*public_members(), _saving._load_saved}}


@pytest.fixture(scope="module")
def new_objects():
    return {name: saved for name, _, saved, _ in cases(draw_tables())}


@each_of(FULL)
def test_it_opens_and_behaves_as_it_did(path):
    saved = load(path)["saved"]
    saved_again = pickle.loads(pickle.dumps(saved))
    for each in (saved, saved_again):
        assert_keeps(observe(each, table_of(path)), expected(path))


@each_of(BARE)
def test_a_bare_object_opens_and_decides_as_it_did(path):
    fitted, record = load(path), RECORDS[path]
    result = getattr(fitted, record["method"])(np.array(record["rows"]))
    assert result.tolist() == record["result"]
    assert len(np.unique(result)) > 1
    if path.stem == "stream":
        assert f"n_seen={fitted.n_seen}, n_selected={fitted.n_selected}," in record["text"]
    else:
        assert fitted.summary() == record["text"]
        assert describe(clone(fitted))["params"] == describe(fitted)["params"]


@each_of(ESTIMATORS)
def test_it_can_be_fitted_again(path):
    """A later release may choose another λ, but must certify where the saved one did."""
    loaded, table, before = load(path), table_of(path), RECORDS[path]["observed"]
    assert_keeps(describe(loaded["unfitted"])["params"], before["state"]["params"])
    refitted = fit(clone(loaded["saved"]), table)
    results = use(refitted, table)
    assert_keeps(use(fit(loaded["unfitted"], table), table), results)
    assert getattr(refitted, "certified_", None) == before["state"].get("certified_")
    for name in set(DECISIONS) & set(before["results"]):
        assert np.shape(results[name]) == np.shape(before["results"][name])
        assert results[f"{name} warns"] == before["results"][f"{name} warns"]


@each_of([path for path in FULL if path.stem.startswith("display")])
def test_a_display_draws(path):
    figure = load(path)["saved"].plot().figure_
    plt.close(figure)
    assert figure.axes[0].has_data()


@each_of([path for path in RECORDS if path.stem not in UNSTAMPED])
def test_an_older_release_refuses_it(path, monkeypatch):
    monkeypatch.setattr(_saving, "FORMAT_VERSION", 0)
    with pytest.raises(ValueError, match="Upgrade ltt_sklearn"):
        load(path)


def test_every_public_class_has_a_fixture():
    """For a new class, add a case to tests/saved_cases.py and run tests/save_fixtures.py."""
    members = public_members()
    held = set().union(*(names_in(read(path)) for path in RECORDS))
    held = [getattr(importlib.import_module(m), name) for m, name in held if "numpy" not in m]
    words = {arg for path in RECORDS for _, arg, _ in pickletools.genops(read(path))}
    held += [cls for name, cls in _saving._CLASSES.items() if name in words]
    covered = {base for each in filter(inspect.isclass, held) for base in each.__mro__}
    missing = {each.__name__ for each in filter(inspect.isclass, members) if each not in covered}
    assert missing - set(ltt_sklearn.exceptions.__all__) == NEVER_SAVED


def test_the_state_of_a_new_fit_is_that_of_the_current_format(new_objects):
    """A failure here calls for a new FORMAT_VERSION, with a migration and new fixtures."""
    folder = max(TABLES)
    for name, new in new_objects.items():
        saved = load(folder / f"{name}.gz")["saved"]
        if name.startswith("display"):  # It decides nothing, so a default on the class will do.
            assert vars(saved).keys() <= vars(new).keys() <= set(dir(saved)), name
        elif not isinstance(new, list | tuple):
            assert vars(saved).keys() == vars(new).keys(), name


def test_a_new_pickle_holds_only_public_names_and_arrays(new_objects):
    modules = {module for module, _ in names_in(pickle.dumps(new_objects, protocol=3))}
    others = ("numpy", "builtins", "collections", "tests.saved_models", "tblib")
    ours = {m for m in modules if not m.startswith(others)}
    assert "ltt_sklearn" in ours
    assert all(name.startswith("ltt_sklearn") and "._" not in name for name in ours), ours


def test_no_saved_kind_holds_a_private_class(new_objects):
    assert private_names_in([Design]) == {"Design"}
    assert private_names_in(new_objects) == set()
    assert private_names_in([load(path) for path in RECORDS]) == set()


@pytest.mark.parametrize("risk", [Precision(0.7), Recall(0.7)], ids=repr)
@pytest.mark.filterwarnings("ignore::ltt_sklearn.exceptions.NotCertifiedWarning")
def test_no_state_of_unfinished_work_holds_a_private_class(risk):
    rng = np.random.default_rng(0)
    scores = rng.random(900)
    y = rng.random(900) < scores
    ids = np.arange(900) // 2
    active = ActiveCalibrator("precomputed", risk, budget=150, random_state=0).start(scores)
    while len(rows := active.ask(15)):
        assert private_names_in(active) == set()
        assert private_names_in(active.tell(rows, y[rows])) == set()
    by_region = PerGroup(risk, by="region")
    batches = LTTCalibrator("precomputed", by_region, lambda_grid=[0.3, 0.7], random_state=0)
    metadata = [
        {"region": ids[rows] % 2, "groups": ids[rows]} for rows in np.split(np.arange(900), 3)
    ]
    parts = list(zip(np.split(scores, 3), np.split(y, 3), metadata, strict=True))
    for X_part, y_part, params in parts:
        assert private_names_in(batches.partial_fit(X_part, y_part, **params)) == set()
    monitor = RiskMonitor(batches)
    for X_part, y_part, params in parts:
        assert private_names_in(monitor.update(X_part, y_part, **params)) == set()


@pytest.fixture
def corners():
    return pickle.loads(gzip.decompress((SAVED.parent / "format_2_corners.pickle.gz").read_bytes()))


def test_a_calibrator_whose_fit_raised_loads_unfitted(corners):
    scores, y, _ = corners["rows"]
    assert not hasattr(corners["failed"], "certified_")
    assert corners["failed"].set_params(risk=Recall(0.8)).fit(scores, y).certified_


def test_saved_segments_that_are_named_groups_stay_segments(corners):
    (scores, y, segment), calibrator = corners["rows"], corners["by_groups"]
    assert calibrator.score(scores, y, groups=segment) == pytest.approx(corners["score"])
    risk = PerGroup(Recall(0.8), "groups", only=[0, 1])
    from_json = RiskMonitor(Certificate.from_json(corners["json"]), risk=risk)
    for monitor in (corners["monitor"], RiskMonitor(calibrator), from_json):
        evidence = monitor.update(scores, y, groups=segment).results["evidence"]
        assert evidence == pytest.approx(corners["evidence"])
    assert calibrator.partial_fit(scores, y, groups=segment).best_lambda_ == corners["next_lambda"]
