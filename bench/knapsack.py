from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from bench.job import Array, Job, spaced, use


def doubling(values: Array) -> Array:
    sums = np.empty(1 << len(values), values.dtype)
    sums[0] = 0
    for bit, value in enumerate(values):
        np.add(sums[: 1 << bit], value, out=sums[1 << bit : 2 << bit])
    return sums


def by_ortools(kind: str) -> Callable[..., int]:
    def run(values: Array, weights: Array, capacity: int) -> int:
        home = "ortools.algorithms.python.knapsack_solver"
        solver = use(f"{home}.KnapsackSolver")(getattr(use(f"{home}.SolverType"), f"KNAPSACK_{kind}_SOLVER"), "")
        solver.init(values.tolist(), [weights.tolist()], [capacity])
        return solver.solve()

    return run


def knapsack_job(name: str, goal: float, n: int, most: int, bonus: int | None, peer: str, **options: Any) -> Job:
    def inputs() -> tuple[Array, Array, int]:
        weights, values = np.random.default_rng(0).integers(1, most + 1, (2, n))
        return values if bonus is None else weights + bonus, weights, int(weights.sum()) // 2

    runs: dict[str, Callable[..., Any]] = {
        "fastml": lambda *problem: use("fastml.knapsack.solve")(*problem, **options).value,
        f"ortools:{peer.lower().replace('_', ' ')}": by_ortools(peer),
    }
    return Job(f"knapsack, {name}", goal, inputs, runs, spaced, 0)


def by_cp_sat(values: Array, weights: Array, capacities: Array, groups: Array | None) -> int:
    cp_model = import_module("ortools.sat.python.cp_model")
    model = cp_model.CpModel()
    packed = [model.new_bool_var("") for _ in values]
    for row, capacity in zip(weights.tolist(), capacities.tolist(), strict=True):
        model.add(cp_model.LinearExpr.weighted_sum(packed, row) <= capacity)
    for group in () if groups is None else np.unique(groups):
        model.add_at_most_one(packed[item] for item in np.flatnonzero(groups == group))
    model.maximize(cp_model.LinearExpr.weighted_sum(packed, values.tolist()))
    solver = cp_model.CpSolver()  # on all the cores
    if solver.solve(model) != cp_model.OPTIMAL:
        raise RuntimeError("CP-SAT did not prove its answer.")
    return round(solver.objective_value)


def by_highs(values: Array, weights: Array, capacities: Array, groups: Array | None) -> int:
    constraint = use("scipy.optimize.LinearConstraint")
    rows = [constraint(weights, ub=capacities)]
    if groups is not None:
        members = use("scipy.sparse.csr_array")((np.ones(len(groups)), (groups, np.arange(len(groups)))))
        rows.append(constraint(members, ub=1))
    result = use("scipy.optimize.milp")(
        -values, constraints=rows, integrality=1, bounds=(0, 1), options={"mip_rel_gap": 0}
    )
    return round(-result.fun)


def by_fastml(values: Array, weights: Array, capacities: Array, groups: Array | None) -> int:
    return use("fastml.knapsack.solve")(values, weights, capacities, groups=groups).value


def limits_job(goal: float, n: int, m: int, group_size: int = 1, seed: int = 0) -> Job:
    """Chu and Beasley's recipe: values follow the weights, and half of the items, or of the groups, fit on average."""

    def inputs() -> tuple[Array, Array, Array, Array | None]:
        rng = np.random.default_rng(seed)
        weights = rng.integers(1, 1001, (m, n))
        values = weights.sum(axis=0) // m + rng.integers(0, 501, n)
        groups = np.arange(n) // group_size if group_size > 1 else None
        return values, weights, weights.sum(axis=1) // (2 * group_size), groups

    name = f"knapsack, {n:,} items{f' in groups of {group_size}' * (group_size > 1)}, {m} limit{'s' * (m > 1)}"
    runs = {"fastml": by_fastml, "ortools:CP-SAT": by_cp_sat, "scipy:HiGHS": by_highs}
    return Job(name, goal, inputs, runs, spaced, 0)


JOBS = [
    Job(
        "subset sums, 26 items",
        1.5,
        lambda: (np.random.default_rng(0).integers(1, 10_000, 26),),
        {"fastml": lambda values: use("fastml.subsets.subset_sums")(values), "numpy": doubling},
        spaced,
        0,
    ),
    knapsack_job("brute force, 28 items", 10, 28, 10_000, None, "BRUTE_FORCE", method="brute_force"),
    knapsack_job("10,000 uncorrelated items", 2000, 10_000, 10_000, None, "MULTIDIMENSION_BRANCH_AND_BOUND"),
    knapsack_job("2,000 items, value = weight + 100", 5000, 2000, 1000, 100, "DIVIDE_AND_CONQUER"),
    limits_job(10, 100, 5),
    limits_job(20, 2000, 2),
    limits_job(200, 20_000, 1, group_size=10),
    limits_job(10, 1000, 3, group_size=5),
]
