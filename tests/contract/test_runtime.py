"""Imports, instruction sets, threads and progress bars."""

import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from samples import sample

import fastml
from fastml._core.runtime import limits
from fastml._kernels import cpu
from fastml._kernels.base import pool
from fastml.cluster import choose_k
from fastml.distance import pdist
from fastml.hierarchy import linkage
from fastml.metrics import silhouette_score

pytestmark = pytest.mark.any_isa


def python(code, cwd=None, **variables):
    settings = {name: value for name, value in os.environ.items() if not name.endswith("NUM_THREADS")}
    command = [sys.executable, "-c", textwrap.dedent(code)]
    finished = subprocess.run(command, cwd=cwd, env=settings | variables, capture_output=True, text=True, timeout=100)
    return finished.stdout + finished.stderr


@pytest.mark.parametrize("isa", cpu.instruction_sets())
def test_the_instruction_set_can_be_capped(isa):
    if not any(Path(fastml.__file__).parent.glob(f"_kernels/distance/{isa}/tile.*")):
        pytest.skip("this build is for another instruction set")
    said = python(
        "import fastml; fastml.show_config(); from fastml._kernels.distance import tile; print(tile.__file__)",
        FASTML_ISA=isa,
    )
    assert f"instruction set: {isa} " in said
    assert Path(said.splitlines()[-1]).parent.name == isa


@pytest.mark.parametrize(
    ("variables", "said"),
    [
        ({"OMP_NUM_THREADS": "1"}, "threads: 1\n"),
        ({"OMP_NUM_THREADS": "1", "FASTML_NUM_THREADS": "7"}, "threads: 7\n"),
        ({"FASTML_NUM_THREADS": "many"}, "must be a positive integer"),
        ({"FASTML_ISA": "sse9"}, "must be one of"),
    ],
)
def test_settings(variables, said):
    assert said in python("import fastml; fastml.show_config()", **variables)


def test_control_groups(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "_CGROUPS", tmp_path)
    assert limits.cpu_quota() == np.inf
    (tmp_path / "cpu.max").write_text("150000 100000\n")
    (tmp_path / "memory.max").write_text("100000000\n")
    assert limits.cpu_quota() == 1.5
    with pytest.raises(MemoryError, match=r"0.4 GB of memory, and there are 0.1 GB"):
        pdist(np.zeros((10_000, 1)))


@pytest.mark.parametrize("setting", ["", "\n", "max 100000\n", "max\n", "0 0\n"])
def test_a_control_group_without_limits(tmp_path, monkeypatch, setting):
    monkeypatch.setattr(limits, "_CGROUPS", tmp_path)
    physical = limits.memory_size()
    (tmp_path / "cpu.max").write_text(setting)
    (tmp_path / "memory.max").write_text(setting.partition(" ")[0])
    assert (limits.cpu_quota(), limits.memory_size()) == (np.inf, physical)


def test_version_1_limits_below_the_root(tmp_path, monkeypatch):
    files = {
        "cgroup": "5:memory:/slurm/job/step\n3:cpu,cpuacct:/slurm/job/step\n2:cpuset:/other\n",
        "cpu,cpuacct/slurm/job/cpu.cfs_quota_us": "300000",
        "cpu,cpuacct/slurm/job/cpu.cfs_period_us": "100000",
        "cpu,cpuacct/slurm/job/step/cpu.cfs_quota_us": "-1",
        "cpu,cpuacct/slurm/job/step/cpu.cfs_period_us": "100000",
        "memory/memory.limit_in_bytes": str(2**63 - 4096),
        "memory/slurm/job/memory.limit_in_bytes": "123456",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(limits, "_CGROUPS", tmp_path)
    monkeypatch.setattr(limits, "_MEMBERSHIP", tmp_path / "cgroup")
    assert (limits.cpu_quota(), limits.memory_size()) == (3, 123456)


def test_help_needs_no_extra():
    code = """
        import sys
        sys.modules.update(dict.fromkeys(["dask", "matplotlib", "scipy", "sklearn", "tqdm"]))
        import fastml
        help(fastml)
    """
    said = python(code)
    assert "show_config" in said
    assert "Error" not in said


def test_threads_nest():
    with fastml.threads(3):
        with fastml.threads(1):
            assert pool.thread_count() == 1
        assert pool.thread_count() == 3
    with pytest.raises(ValueError, match="nonzero"), fastml.threads(0):
        pass


def test_an_unbuilt_checkout_says_what_to_do(tmp_path):
    shutil.copytree(Path(fastml.__file__).parent, tmp_path / "fastml", ignore=shutil.ignore_patterns("*.so", "*.pyd"))
    assert "pip install -e ." in python("import fastml", cwd=tmp_path)


def test_imports_are_lazy_and_numpy_alone():
    code = """
        import sys, fastml
        assert "fastml.distance" not in sys.modules
        fastml.distance, fastml.hierarchy, fastml.subsets, fastml.knapsack
        print(sorted({"scipy", "sklearn", "matplotlib", "pandas", "tqdm"} & set(sys.modules)))
    """
    assert python(code) == "[]\n"


def test_estimators_work_without_scikit_learn():
    code = """
        import sys, pickle
        sys.modules["sklearn"] = sys.modules["scipy"] = None
        from fastml.cluster import KMeans
        from fastml.neighbors import KNeighborsRegressor
        X = [[0], [1], [10], [11]]
        model = pickle.loads(pickle.dumps(KMeans(2, init=[[0], [9]]).fit(X)))
        y = [1, 2, 3, 4]
        print(model.predict(X), model.fit_transform(X)[0], KNeighborsRegressor(1).fit(X, y).score(X, y))
    """
    assert python(code) == "[0 0 1 1] [ 0.5 10.5] 1.0\n"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_has_its_own_pool():
    code = """
        import os, threading, warnings, numpy as np
        from fastml.cluster import KMeans
        warnings.simplefilter("ignore", DeprecationWarning)
        X = np.random.default_rng(0).normal(size=(20000, 8))
        fit = lambda: KMeans(9, max_iter=5, random_state=0).fit(X).inertia_
        expected = fit()
        threading.Thread(target=lambda: [fit() for _ in iter(int, 1)], daemon=True).start()
        for _ in range(5):
            if not (child := os.fork()):
                os._exit(fit() != expected)
            print(os.waitpid(child, 0)[1], end="", flush=True)
        os._exit(0)
    """
    assert python(code, FASTML_NUM_THREADS="2") == "00000"


@pytest.mark.parametrize(
    "call",
    [
        lambda X: pdist(X, verbose=True),
        lambda X: linkage(X, verbose=True),
        lambda X: choose_k(X + 9 * (X > 0), [2, 4], verbose=True),
        lambda X: silhouette_score(X, X[:, 0] > 0, verbose=True),
    ],
)
def test_progress_bars(call, capsys):
    call(sample("normal", 100, 2))
    assert "100%" in capsys.readouterr().err
