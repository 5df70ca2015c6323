"""The backend follows a program into its workers, and nowhere else. Each program runs in a Python of its own."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import fastml

pytestmark = pytest.mark.any_isa

ROOT = str(Path(fastml.__file__).parents[1])


@pytest.fixture
def run(tmp_path):
    """Run a script under `python -m fastml --report`, and return what it printed and the report."""

    def run(text, **environment):
        (tmp_path / "program.py").write_text(textwrap.dedent(text))
        (tmp_path / "temporary").mkdir(exist_ok=True)
        inherited = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
        inherited.pop("PYTHONPATH", None)  # so that only the working folder leads to a fastml that is not installed
        done = subprocess.run(
            [sys.executable, "-m", "fastml", "--report", tmp_path / "program.py"],
            cwd=ROOT,
            env=inherited | {"TMPDIR": str(tmp_path / "temporary")} | environment,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        assert not list((tmp_path / "temporary").glob("fastml-*"))
        return done.stdout.split(), done.stderr

    return run


def calls(report, name, place="fastml"):
    return sum(map(int, re.findall(rf"^ *(\d+) +[\d.]+ +{re.escape(name)} +{place}", report, re.MULTILINE)))


SPY = """
import multiprocessing
from scipy.spatial import distance

if __name__ == "__main__":
    from fastml._core.runtime.threads import core_count

def threads_in_a_call(_):
    import fastml.distance
    from fastml._kernels.base.pool import thread_count

    fastml.distance.pdist = lambda X: thread_count()
    return distance.pdist([[0], [1]])
"""


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_multiprocessing_shares_the_cores(run, method):
    if sys.platform == "win32" and method != "spawn":
        pytest.skip("Windows cannot fork")
    program = f"""
if __name__ == "__main__":
    distance.cdist([[0]], [[1]])
    for n in (1, 2):
        with multiprocessing.get_context("{method}").Pool(n) as pool:
            print(set(pool.map(threads_in_a_call, range(3))) == {{max(1, core_count() // n)}})
        pool.join()
"""
    printed, report = run(SPY + program)
    assert printed == ["True", "True"]
    assert (calls(report, "pdist"), calls(report, "cdist")) == (6, 1)


def test_a_search_by_joblib_and_what_is_not_covered(run):
    printed, report = run("""
        import numpy as np
        from sklearn.model_selection import GridSearchCV
        from sklearn.naive_bayes import GaussianNB
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import MinMaxScaler
        from sklearn.svm import SVC

        X = np.random.default_rng(0).normal(size=(90, 2))
        grid = {"svc__max_iter": [-1, 10**6]}
        search = GridSearchCV(make_pipeline(MinMaxScaler(), SVC()), grid, cv=3, n_jobs=2, refit=False)
        print(search.fit(X, X[:, 0] > 0).best_score_ > 0.9, hasattr(SVC(), "predict_proba"))
        GaussianNB().fit(X, X[:, 0] > 0)
    """)
    assert printed == ["True", "False"]
    assert (calls(report, "SVC.fit"), calls(report, "SVC.fit", "original: max_iter=1000000")) == (3, 3)
    assert calls(report, "SVC.predict") == 6
    assert (calls(report, "MinMaxScaler.fit", "not covered"), calls(report, "GaussianNB.fit", "not covered")) == (6, 1)
    assert "GridSearchCV" not in report


def test_only_those_that_asked(run):
    printed, _ = run("""
        import subprocess, sys
        from joblib import Parallel, delayed
        from fastml import backend

        def has_fastml():
            return "fastml" in sys.modules

        def workers():
            return {*Parallel(2)(delayed(has_fastml)() for _ in range(4))}

        print(workers())
        subprocess.run([sys.executable, "-c", "import sys; print('fastml' in sys.modules)"])
        backend.disable()
        print(workers())
        with backend.enabled():
            print(workers())
    """, PYTHONUNBUFFERED="1")  # fmt: skip
    assert printed == ["{True}", "False", "{False}", "{True}"]


def test_a_dask_client(run):
    pytest.importorskip("distributed")
    program = """
if __name__ == "__main__":
    from distributed import Client

    with Client(n_workers=1, threads_per_worker=2, dashboard_address=None, host="127.0.0.1") as client:
        print(*client.gather(client.map(threads_in_a_call, range(3))))
"""
    printed, report = run(SPY + program)
    assert printed == ["1"] * 3
    assert calls(report, "pdist") == 3


def test_threads_leave_each_other_a_core(run):
    program = """
from concurrent.futures import ThreadPoolExecutor
import fastml.distance
from fastml._kernels.base.pool import thread_count

def count(X):
    if X == "outer":
        with ThreadPoolExecutor(1) as other:
            return other.submit(distance.pdist, "inner").result()
    return thread_count()

fastml.distance.pdist = count
print(distance.pdist("outer") == max(1, core_count() - 1), distance.pdist("inner") == core_count())
"""
    assert run(SPY + program)[0] == ["True", "True"]


def test_a_reset_covers_the_workers(run):
    program = """
from fastml import backend

if __name__ == "__main__":
    with multiprocessing.Pool(1) as pool:
        pool.map(threads_in_a_call, range(5))
        print(backend.report(reset=True).split()[2])
        pool.map(threads_in_a_call, range(2))
"""
    printed, report = run(SPY + program)
    assert (printed, calls(report, "pdist")) == (["5"], 2)


def test_nothing_is_loaded_before_it_is_needed(run):
    printed, report = run("""
        import os, sys
        print("numpy" in sys.modules)
        os.environ["OMP_NUM_THREADS"] = "1"
        import sklearn.cluster, threadpoolctl
        print(any(name.startswith(("fastml.cluster", "fastml.backend._families")) for name in sys.modules))
        print("sklearn.neural_network" in sys.modules, type(sklearn.cluster.__loader__).__name__)
        print(*[info["num_threads"] for info in threadpoolctl.threadpool_info() if info["internal_api"] == "fastml"])
    """)
    assert printed == ["False", "False", "False", "SourceFileLoader", "1"]
    assert report.startswith("fastml ran 0 of 0")


def test_threadpoolctl_limits_the_pool_even_before_the_first_call(run):
    printed, _ = run("""
        from threadpoolctl import threadpool_limits
        from scipy.spatial.distance import pdist

        with threadpool_limits(1):
            import numpy as np
            from fastml._kernels.base import pool
            X = np.zeros((1000, 50))
            pdist(X)
            print(pool.thread_count(), pool.shared_rounds())
        pdist(X)
        print(pool.thread_count(), pool.shared_rounds() > 0)
    """, FASTML_NUM_THREADS="3")  # fmt: skip
    assert printed == ["1", "0", "3", "True"]
