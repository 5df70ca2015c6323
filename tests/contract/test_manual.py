"""The manual's examples and the example programs run, and the README's table of names is true."""

import fnmatch
import re
import runpy
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest

import fastml
from fastml import backend
from fastml.backend._catalogue import targets

pytestmark = [pytest.mark.any_isa, pytest.mark.filterwarnings("ignore::UserWarning")]

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("Agg")
    yield
    import_module("matplotlib.pyplot").close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_runs_and_links_lead_somewhere(page):
    text, names = page.read_text("utf-8"), {}
    for block in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(block, names)
    assert [link for link in re.findall(r"\]\(([^)#:]+)[#)]", text) if not (page.parent / link).exists()] == []


# The peers' functions that gain because they call one that the backend takes, with arguments that show it.
POINTS = np.arange(12.0).reshape(6, 2) ** 2
INDIRECT = {
    "scipy.cluster.hierarchy": dict.fromkeys(
        ["single", "complete", "average", "weighted", "centroid", "median", "ward"], (POINTS,)
    ),
    "sklearn.cluster": {"dbscan": (POINTS,)},
    "sklearn.linear_model": {"lasso_path": (POINTS, POINTS[:, 0])},
    "sklearn.metrics.pairwise": {"pairwise_distances_chunked": (POINTS,)},
    "sklearn.neighbors": {"kneighbors_graph": (POINTS, 2), "radius_neighbors_graph": (POINTS, 50)},
}


@pytest.mark.parametrize(("module", "name"), [(module, name) for module in INDIRECT for name in INDIRECT[module]])
def test_the_backend_reaches_functions_that_it_does_not_patch(module, name):
    with backend.enabled():
        backend.report(reset=True)
        list(getattr(import_module(module), name)(*INDIRECT[module][name]))
        assert re.match(r"fastml ran ([1-9]\d*) of \1 calls", backend.report(reset=True))


def named(text, names):
    """Those of the names that the text quotes, where * stands for any ending. Each quotation must match one."""
    matches = {pattern: fnmatch.filter(names, pattern) for pattern in re.findall(r"`([\w*]+)`", text)}
    assert [pattern for pattern in matches if not matches[pattern]] == []
    return {name for pattern in matches for name in matches[pattern]}


def test_the_table_of_names_is_true():
    readme = (ROOT / "README.md").read_text("utf-8")
    rows = re.findall(r"^\| `((?:scipy|sklearn)[\w.]+)` \|(.*)\|(.*)\|$", readme, re.MULTILINE)
    namesakes = {f"sklearn.{topic}" for topic in [*fastml._TOPICS, "metrics.pairwise"] if find_spec(f"sklearn.{topic}")}
    assert {row[0] for row in rows} == namesakes | {"scipy.spatial.distance", "scipy.cluster.hierarchy"}
    unlisted = {(target.module, target.name) for target in targets()}
    for peer, taken, imported in rows:
        theirs, ours = import_module(peer), re.sub(r"sklearn|scipy\.\w+", "fastml", peer)
        shared = {name for name in import_module(ours).__all__ if hasattr(theirs, name)}
        if ours == "fastml.metrics":  # it repeats some of the next row's
            shared -= {"pairwise", *fastml.metrics.pairwise.__all__}
        patched = {name for name in shared if (peer, name) in unlisted}
        unlisted -= {(peer, name) for name in patched}
        indirect = set(INDIRECT.get(peer, ()))
        listed = named(taken, dir(theirs)) | (indirect if "shorthands" in taken else set())
        assert listed == patched | indirect
        if "the rest, except" in imported:
            assert named(imported, theirs.__all__) == set(theirs.__all__) - shared
        else:
            assert named(imported, dir(theirs)) == shared - listed
    lacking = {name for _, name in unlisted}
    assert named(re.search(r"The backend also speeds up[^.]*", readme)[0], lacking) == lacking


@pytest.fixture
def run(monkeypatch, capsys):
    def run_example(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return run_example


@pytest.mark.parametrize(
    ("name", "path", "said"),
    [
        ("burglar.py", None, "275"),
        ("overfitting.py", None, "tree"),
        ("house_prices.py", "regression/kc_house_data.csv.gz", "sqft_living"),
        ("house_hunt.py", "regression/kc_house_data.csv.gz", "the optimum is 44,960"),
        ("insurance.py", "regression/insurance.csv", "Held-out R²: 0.8"),
        ("cities.py", "cities/world_cities.csv.gz", "New York City"),
        ("movies.py", "ratings", "Like Toy Story"),
    ],
)
def test_examples(name, path, said, run, data):
    assert said in run(name, *([data(path)] if path else []))


def test_the_digit_recogniser_writes_a_submission(run):
    pixels = pd.DataFrame(np.eye(4, 784, dtype=int).repeat(3, axis=0) * 255).add_prefix("pixel")
    pd.concat([pd.Series([7, 2, 1, 0], name="label").repeat(3).reset_index(drop=True), pixels], axis=1).to_csv(
        "train.csv", index=False
    )
    pixels[::-6].to_csv("test.csv", index=False)
    run("digit_recogniser.py", "train.csv", "test.csv")
    assert Path("submission.csv").read_text().split() == ["ImageId,Label", "1,0", "2,2"]
