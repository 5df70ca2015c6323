"""Python threads that share a model, a generator or the pool. Without the GIL they truly run at once."""

import os
import pickle
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest
from entry_points import ENTRIES, Fitted
from numpy.testing import assert_array_equal
from samples import sample

import fastml
from fastml._kernels.base import pool
from fastml.cluster import KMeans
from fastml.neighbors import NearestNeighbors
from fastml.recommend import ImplicitALS

pytestmark = pytest.mark.filterwarnings("ignore::fastml._core.estimator.ConvergenceWarning")

FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
N_THREADS = 4
REPEATS = 10 if FREE_THREADED else 1
X = sample("blobs", 200, 6)
MODELS = [name for name, entry in ENTRIES.items() if isinstance(entry.use, Fitted)]


def at_once(work):
    """work(number) on each of several threads, which start together."""
    start = Barrier(N_THREADS)

    def run(number):
        start.wait()
        return work(number)

    with ThreadPoolExecutor(N_THREADS) as threads:
        return list(threads.map(run, range(N_THREADS)))


@pytest.fixture(autouse=True)
def eager_threads():
    """Even the smallest job competes for the pool."""
    usual = pool.set_hand_off(1e-3)
    yield
    pool.set_hand_off(usual)


@pytest.mark.skipif(not FREE_THREADED, reason="needs free-threaded Python")
def test_no_kernel_turns_the_gil_on():
    code = """if True:
        import importlib, pkgutil, sys, fastml._kernels as kernels
        names = [module.name for module in pkgutil.walk_packages(kernels.__path__, "fastml._kernels.")]
        print(len(list(map(importlib.import_module, names))) > 100, sys._is_gil_enabled())
    """
    settings = {name: value for name, value in os.environ.items() if name != "PYTHON_GIL"}
    assert subprocess.check_output([sys.executable, "-c", code], env=settings, text=True) == "True False\n"


@pytest.mark.parametrize("name", MODELS)
def test_threads_fit_their_own_models_and_ask_a_shared_one(name):
    """The shared model has just been loaded, so the threads race to build whatever it makes at its first use."""
    kind, use = ENTRIES[name][:2]
    model = use.fit(kind, X)
    stored, expected = pickle.dumps(model), use.ask(model, X)
    for _ in range(REPEATS):
        shared = pickle.loads(stored)
        for found in at_once(lambda number, shared=shared: use.ask(shared, X) if number else use(kind, X)):
            assert_array_equal(found, expected)


@pytest.mark.skipif(not FREE_THREADED, reason="with the GIL, the contract's own test of threads covers it")
@pytest.mark.parametrize("name", [name for name in ENTRIES if name not in MODELS])
def test_threads_call_a_function_on_the_same_array(name):
    expected = ENTRIES[name].call(X)
    for _ in range(REPEATS):
        for found in at_once(lambda _: ENTRIES[name].call(X)):
            assert_array_equal(found, expected)


@pytest.mark.parametrize("d", [3, 40], ids=["tree", "codes"])
def test_threads_race_to_build_an_index(d):
    points = sample("blobs", 4000, d)
    expected = NearestNeighbors().fit(points).kneighbors(points[:300])
    for _ in range(REPEATS):
        shared = NearestNeighbors().fit(points)
        for found in at_once(lambda _, shared=shared: shared.kneighbors(points[:300])):
            assert_array_equal(found, expected)


def test_threads_share_a_recommender():
    model = ImplicitALS(4, max_iter=2, random_state=0).fit(np.arange(600) % 41, np.arange(600) ** 2 % 53, np.ones(600))
    stored, expected = pickle.dumps(model), model.recommend(0).scores
    for _ in range(REPEATS):
        shared = pickle.loads(stored)
        for found in at_once(lambda _, shared=shared: shared.recommend(0).scores):
            assert_array_equal(found, expected)


def test_each_thread_keeps_its_own_seed_and_thread_count():
    def fit(seed):
        with fastml.threads(seed + 1):
            centres = [KMeans(5, max_iter=1, random_state=seed).fit(X).cluster_centers_ for _ in range(5 * REPEATS)]
            assert pool.thread_count() == seed + 1
        return centres

    assert_array_equal(at_once(fit), [fit(seed) for seed in range(N_THREADS)])


def test_of_errors_raised_together_one_comes_back():
    together = Barrier(2)

    def fail(number):
        together.wait(10)
        raise KeyError(number)

    for _ in range(20 * REPEATS):
        with fastml.threads(2), pytest.raises(KeyError, match=r"[01]"):
            pool.side_by_side(fail, range(2), 1e9)
