import pickle
import re
import runpy
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.any_isa


def test_from_the_raw_file_to_one_record(data, tmp_path, monkeypatch, capsys):
    saved, path = tmp_path / "model.pickle", data("classification/flights.csv.gz")
    monkeypatch.setattr(sys, "argv", ["flights.py", str(path), "--rows", "8000", "--save", str(saved)])
    names = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "flights.py"), run_name="__main__")
    scores = [float(score) for score in re.findall(r"(0\.\d+) ±", capsys.readouterr().out)]
    assert len(scores) == 3
    assert min(scores) > 0.6
    model, evening = pickle.loads(saved.read_bytes()), names["record"]
    chances = model.predict_proba([evening, evening | {"sched_dep_time": 600, "sched_arr_time": 815, "dest": "new"}])
    assert chances[0, 1] == model.predict_proba(evening)[0, 1] > chances[1, 1]
