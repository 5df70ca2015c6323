"""The benchmarks blame a peer only when it is outvoted."""

from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.any_isa

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("answers", "wrong_peers", "unsettled"),
    [
        ({"fastml": 1, "a": 1.001, "b": 1}, [], []),
        ({"fastml": 1, "a": 1, "b": 2}, ["b"], []),
        ({"fastml": 1, "a": 1, "a:elkan": 2}, ["a:elkan"], []),
        ({"fastml": 1, "a": 1, "b": 2, "b:other": 2}, ["b", "b:other"], []),
        ({"fastml": 1, "a": 2}, [], ["a"]),
        ({"fastml": 1, "a": 2, "b": 2}, [], ["a", "b"]),
        ({"fastml": 1, "a": 1, "b": 2, "c": 2}, [], ["b", "c"]),
    ],
)
def test_votes(answers, wrong_peers, unsettled, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from bench.verdict import judge

    assert judge({runner: np.array([value]) for runner, value in answers.items()}, 0.01) == (wrong_peers, unsettled)
