"""The manual's examples and the example programs run."""

import re
import runpy
import sys
from importlib import import_module
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest

import fastml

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


def test_every_public_name_has_a_docstring():
    topics = [getattr(fastml, name) for name in fastml._TOPICS]
    assert [name for topic in topics for name in topic.__all__ if not getattr(topic, name).__doc__] == []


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
