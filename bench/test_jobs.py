"""Times one library's runs under pytest-benchmark. `python -m bench` starts this once for each library."""

import json
import os
import time
import timeit

import numpy as np
import pytest

from bench.catalogue import JOBS

EVERY_FASTML_RUN = [(name, "fastml") for name in JOBS]
RUNS = json.loads(os.environ["FASTML_BENCH_RUNS"]) if "FASTML_BENCH_RUNS" in os.environ else EVERY_FASTML_RUN


@pytest.mark.parametrize(("name", "runner"), RUNS)
def test_job(benchmark, name, runner):
    job = JOBS[name]
    try:
        inputs = job.inputs()
    except FileNotFoundError as error:
        pytest.skip(f"no data: {error.filename}")
    run = job.runs[runner]
    start = time.perf_counter()
    result = run(*inputs)  # this first run imports, and warms up at full size
    first = time.perf_counter() - start
    answer = np.atleast_1d(job.answer(result, *inputs))
    assert np.isfinite(answer).all()
    del result
    seconds = first if first > 2 else timeit.timeit(lambda: run(*inputs), number=1)
    iterations = max(1, int(0.002 / seconds))
    rounds = int(np.clip(0.6 / seconds / iterations, 1 if seconds > 1 else 2, 40))
    benchmark.extra_info.update(job=name, runner=runner, answer=answer.tolist())
    benchmark.pedantic(run, inputs, rounds=rounds, iterations=iterations)
