"""Who is wrong, where the libraries' answers to a job differ."""

from typing import NamedTuple

import numpy as np

from bench.job import Array


class Verdict(NamedTuple):
    wrong_peers: list[str]  # more libraries agree with fastml than with these
    unsettled: list[str]  # as many agree with these, so fastml may be the one that is wrong


def judge(answers: dict[str, Array], tolerance: float) -> Verdict:
    """The answers are by runner, as "library" or "library:variant". A library has one vote."""
    allowed = tolerance * np.abs(answers["fastml"]).max()

    def allies(runner: str) -> set[str]:
        return {other for other, answer in answers.items() if np.abs(answer - answers[runner]).max() <= allowed}

    def votes(runners: set[str]) -> int:
        return len({runner.partition(":")[0] for runner in runners})

    ours = allies("fastml")
    verdict = Verdict([], [])
    for runner in answers:
        if runner not in ours:
            (verdict.wrong_peers if votes(ours) > votes(allies(runner)) else verdict.unsettled).append(runner)
    return verdict
