"""Run SciPy's and scikit-learn's own installed tests with the backend on.

    python tests/peers/run.py [family or test module ...] [pytest's options]

Each file in families/ has lines of two kinds:

    run sklearn.svm.tests.test_svm      a module of tests; of several on one line, the first that is installed
    test_svc_iris|test_svr    reason    a pattern of tests that are expected to fail, two or more spaces, and why

This fails if any other test fails, or if the backend meets a fault in fastml.
"""

import re
import sys
import tempfile
from collections import Counter
from contextlib import chdir
from importlib.util import find_spec
from itertools import takewhile
from pathlib import Path

import pytest

from fastml import backend

FAMILIES = {path.stem: path.read_text().splitlines() for path in sorted(Path(__file__).parent.glob("families/*.txt"))}
EXPECTED = [
    re.split(r"\s{2,}", line)[0]
    for lines in FAMILIES.values()
    for line in lines
    if line and not line.startswith(("#", "run "))
]


def is_installed(module):
    try:
        return find_spec(module) is not None
    except ModuleNotFoundError:
        return False


def modules_of(family):
    for choices in (line.split()[1:] for line in FAMILIES[family] if line.startswith("run ")):
        yield next(filter(is_installed, choices), choices[0])


class Tally:
    def __init__(self):
        self.outcomes, self.expected, self.surprises = Counter(), Counter(), []

    def pytest_runtest_logreport(self, report):
        if report.failed:
            name = report.nodeid.split("::")[-1].partition("[")[0]
            if any(re.fullmatch(pattern, name) for pattern in EXPECTED):
                self.expected[name] += 1
            else:
                self.surprises.append(f"{report.nodeid}: {str(report.longrepr).strip().splitlines()[-1][:200]}")
        if report.failed or (report.passed and report.when == "call"):
            self.outcomes[report.outcome] += 1


if __name__ == "__main__":
    names = list(takewhile(lambda word: not word.startswith("-"), sys.argv[1:]))
    modules = [module for name in names or FAMILIES for module in (modules_of(name) if name in FAMILIES else [name])]
    options = ["-q", "--tb=line", "-rN", "--disable-warnings", "-p", "no:cacheprovider", "--show-capture=no"]
    backend.enable()
    tally = Tally()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):  # away from this project's pytest settings
        status = pytest.main(["--pyargs", *dict.fromkeys(modules), *options, *sys.argv[1 + len(names) :]], [tally])
    report = backend.report().splitlines()
    problems = tally.surprises + [line for line in report if "FAULT" in line]
    passed, failed = tally.outcomes["passed"], tally.outcomes["failed"]
    print(
        "Expected failures:", ", ".join(f"{name} ({count})" for name, count in tally.expected.most_common()) or "none"
    )
    print(f"{passed:,} of {passed + failed:,} of the peers' tests pass ({passed / max(passed + failed, 1):.1%})")
    print(*report[: None if names else 1], sep="\n")
    sys.exit("\n".join(["Unexpected failures:", *problems]) if problems else status > 1 or not passed)
