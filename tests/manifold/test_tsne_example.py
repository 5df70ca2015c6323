import runpy
import sys
from pathlib import Path

import matplotlib
import pytest
from matplotlib import pyplot

pytestmark = pytest.mark.any_isa


def test_the_example_finds_and_draws_neighbourhoods(data, tmp_path, monkeypatch, capsys):
    table, picture = data("regression/california_housing.csv.gz"), tmp_path / "map.png"
    monkeypatch.setattr(sys, "argv", ["neighbourhoods.py", str(table), str(picture), "--rows", "1500"])
    matplotlib.use("Agg")
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "neighbourhoods.py"))
    pyplot.close("all")
    printed = capsys.readouterr().out
    assert "noise: " in printed
    assert "mostly NEAR BAY" in printed
    assert picture.stat().st_size
