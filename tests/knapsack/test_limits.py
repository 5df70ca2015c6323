"""Several limits, groups, and the other rules, against every packing and against HiGHS."""

import itertools
import math
import pickle
import signal
from fractions import Fraction

import numpy as np
import pytest
from scipy import optimize, sparse

import fastml
from fastml.knapsack import _search, fractional, greedy, solve

RULES = ["counts", "groups", "exactly_one", "max_items", "required"]
COMBINATIONS = [
    rules
    for size in range(len(RULES) + 1)
    for rules in itertools.combinations(RULES, size)
    if "groups" in rules or "exactly_one" not in rules
]


def small_problem(rng, m, rules, n=None):
    n = rng.integers(0, 7 if "counts" in rules else 15) if n is None else n
    top = rng.choice([4, 30, 1000])
    weights = rng.integers(0, top, (m, n))
    weights *= rng.integers(0, m, n) == np.arange(m)[:, None] if rng.random() < 0.3 else 1  # one limit for each item
    values = rng.integers(-top // 4, top, n) + weights.sum(axis=0) * rng.integers(2)
    options = {
        "counts": rng.choice([0, 1, 1, 2, 3, 4], n),
        "groups": rng.integers(0, n // 2 + 1, n),
        "exactly_one": True,
        "max_items": int(rng.integers(n // 4, n + 2)),
        "required": rng.random(n) < 0.1,
    }
    capacity = (weights.sum(axis=1) * rng.uniform(0.2, 0.9, m)).astype(int)
    return (values, weights, capacity), {rule: options[rule] for rule in rules}


def allowed(amounts, weights, capacity, counts=1, groups=None, exactly_one=False, max_items=math.inf, required=False):
    """Whether each row of copies obeys the rules."""
    fits = (amounts @ np.transpose(weights) <= capacity).all(axis=1) & (amounts.sum(axis=1) <= max_items)
    fits &= ((amounts <= counts) & (amounts >= required)).all(axis=1)
    for label in () if groups is None else np.unique(groups):
        n_packed = (amounts[:, groups == label] > 0).sum(axis=1)
        fits &= n_packed == 1 if exactly_one else n_packed <= 1
    return fits


def brute_force(values, weights, capacity, **options):
    """The optimum, or None if no packing is possible."""
    shape = options.get("counts", np.ones(len(values), int)) + 1
    amounts = np.indices(shape).reshape(len(values), math.prod(shape)).T
    return max(amounts[allowed(amounts, weights, capacity, **options)] @ values, default=None)


def highs(values, weights, capacity, whole=True, counts=1, groups=None, exactly_one=False, max_items=None, required=0):
    """The variables are the copies of each item, and whether it is the one of its group."""
    n = len(values)
    counts, required = np.broadcast_to(counts, n), np.broadcast_to(required, n)
    rows = [(np.hstack([weights, np.zeros_like(weights)]), -np.inf, capacity)]
    if max_items is not None:
        rows.append((np.repeat([1, 0], n), 0, max_items))
    if groups is not None:
        members = sparse.coo_array((np.ones(n), (np.unique(groups, return_inverse=True)[1], n + np.arange(n))))
        rows.append((members, int(exactly_one), 1))
        rows.append((sparse.hstack([sparse.eye(n), -sparse.diags(counts * 1.0)]), -np.inf, 0))
        rows.append((sparse.hstack([sparse.eye(n), -sparse.eye(n)]), 0, np.inf))
    result = optimize.milp(
        np.concatenate([-values, np.zeros(n)]),
        constraints=[optimize.LinearConstraint(*row) for row in rows],
        integrality=np.full(2 * n, int(whole)),
        bounds=optimize.Bounds(np.tile(required, 2), np.concatenate([counts, np.ones(n)])),
        options={"mip_rel_gap": 0},
    )
    assert result.status in (0, 2)
    return None if result.status else round(-result.fun) if whole else -result.fun


def check(packing, problem, options, optimum, proved=True):
    values, weights, capacity = problem
    amounts = np.zeros(len(values), int)
    amounts[packing.items] = packing.counts
    assert packing.items.tolist() == np.flatnonzero(amounts).tolist() == np.flatnonzero(packing.mask).tolist()
    assert allowed(amounts[None], weights, capacity, **options).all()
    assert packing.weight == tuple(weights @ amounts)
    assert amounts @ values == packing.value <= optimum <= packing.upper_bound
    assert packing.optimal or not proved
    assert packing.value == packing.upper_bound or not packing.optimal


def chu_beasley(rng, n, m, share=0.5):
    weights = rng.integers(1, 1001, (m, n))
    values = weights.sum(axis=0) // m + rng.integers(0, 501, n)
    return values, weights, (weights.sum(axis=1) * share).astype(int)


@pytest.mark.parametrize("m", [1, 2, 4])
@pytest.mark.parametrize("rules", COMBINATIONS, ids="+".join)
def test_every_combination_against_every_packing(rng, m, rules):
    for _ in range(14):
        problem, options = small_problem(rng, m, rules)
        optimum = brute_force(*problem, **options)
        if optimum is None:
            with pytest.raises(ValueError, match="No packing is possible"):
                solve(*problem, **options)
            continue
        check(solve(*problem, **options), problem, options, optimum)
        near = solve(*problem, **options, gap=0.1)
        check(near, problem, options, optimum, proved=False)
        assert near.upper_bound - near.value <= 0.1 * abs(near.value)
        if "exactly_one" not in rules:
            check(greedy(*problem, **options), problem, options, optimum, proved=False)
            check(solve(*problem, **options, time_limit=0), problem, options, optimum, proved=False)


@pytest.mark.parametrize("rules", COMBINATIONS, ids="+".join)
def test_every_combination_against_highs(rng, rules):
    for m in (1, 3):
        problem, options = small_problem(rng, m, rules, 36)
        if "counts" in rules:
            options["counts"] += 1
        if "required" in rules:
            options["required"] = np.arange(36) == 5
        if "max_items" in rules:
            options["max_items"] = 18 if "exactly_one" in rules else 9
        optimum = highs(*problem, **options)
        if optimum is None:
            with pytest.raises(ValueError, match="No packing is possible"):
                solve(*problem, **options)
        else:
            check(solve(*problem, **options), problem, options, optimum)


@pytest.mark.parametrize("rules", COMBINATIONS, ids="+".join)
def test_fractional_against_highs(rng, rules):
    for m in (1, 2, 3, 9):
        (values, weights, capacity), options = small_problem(rng, m, rules, 20)
        capacity = capacity + rng.choice([0, 0.25], m)
        optimum = highs(values, weights, capacity, whole=False, **options)
        if optimum is None:
            with pytest.raises(ValueError, match="No packing is possible"):
                fractional(values, weights, capacity, **options)
            continue
        packing = fractional(values, weights, capacity, **options)
        assert packing.value == pytest.approx(optimum) == packing.fractions @ values
        assert weights @ packing.fractions == pytest.approx(packing.weight)
        assert (packing.weight <= capacity).all()


@pytest.mark.parametrize(("n", "m", "size"), [(40, 5, 1), (150, 2, 1), (25, 12, 1), (60, 3, 4), (1000, 1, 10)])
def test_correlated_problems_against_highs(rng, n, m, size):
    problem = chu_beasley(rng, n, m, 0.5 / size)
    options = {"groups": np.arange(n) // size} if size > 1 else {}
    optimum = highs(*problem, **options)
    check(solve(*problem, **options), problem, options, optimum)
    for limit in ({"time_limit": 0}, {"memory_limit": 0}, {"memory_limit": 100_000}, {"gap": 0.002}):
        check(solve(*problem, **options, **limit), problem, options, optimum, proved=False)


@pytest.mark.parametrize("exactly_one", [False, True])
@pytest.mark.parametrize("size", [2, 7, 31, 90])
def test_groups_under_one_limit_against_a_table(rng, size, exactly_one):
    for bonus, noise in [(0, 1), (30, 1), (30, 4), (0, 200)] * 2:
        weights = rng.integers(1, 200, (360 // size, size)) * rng.choice([1, 2], p=[0.3, 0.7])
        values = weights + bonus + rng.integers(0, noise, weights.shape)
        capacity = int(weights.min(axis=1).sum() + rng.random() * np.ptp(weights, axis=1).sum())
        best = np.zeros(capacity + 1)
        for group in zip(values, weights, strict=True):
            before = np.concatenate([np.full(400, -np.inf), best])
            taken = [before[400 - weight : len(before) - weight] + value for value, weight in zip(*group, strict=True)]
            best = np.max(taken if exactly_one else [best, *taken], axis=0)
        problem = values.ravel(), weights.reshape(1, -1), [capacity]
        options = {"groups": np.arange(values.size) // size, "exactly_one": exactly_one}
        check(solve(*problem, **options), problem, options, best[-1])
        check(solve(*problem, **options, time_limit=0), problem, options, best[-1], proved=False)


@pytest.mark.parametrize("base", [2**44, 2**51, 2**62, 2**80, 10**400], ids=lambda base: base.bit_length())
@pytest.mark.parametrize("m", [1, 2])
def test_integers_that_differ_only_in_their_last_bits(rng, base, m):
    for _ in range(12):
        numbers = base // rng.integers(1, 4, (m + 1, 11)).astype(object) + rng.integers(0, 9, (m + 1, 11)).astype(
            object
        )
        problem = numbers[0], numbers[1:], numbers[1:, : rng.integers(2, 6)].sum(axis=1) - int(rng.integers(0, 3))
        options = {"groups": rng.integers(0, 8, 11)}
        optimum = brute_force(*problem, **options)
        check(solve(*problem, **options), problem, options, optimum)
        check(greedy(*problem, **options), problem, options, optimum, proved=False)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("m", [1, 2])
def test_floats_are_never_overweight(rng, dtype, m):
    exact = np.frompyfunc(Fraction, 1, 1)
    for _ in range(12):
        numbers = (rng.random((m + 1, 9)) * 10.0 ** rng.integers(-rng.choice([1, 20]), 3, (m + 1, 9))).astype(dtype)
        capacity = numbers[1:, :4].astype(float).sum(axis=1)
        groups = np.arange(9) % 7
        packing = solve(numbers[0], numbers[1:], capacity, groups=groups)
        values, *weights = exact(numbers.astype(float))
        assert packing.optimal
        assert allowed(packing.mask[None] * 1, weights, exact(capacity), groups=groups).all()
        assert packing.value == pytest.approx(brute_force(values, weights, exact(capacity), groups=groups), rel=1e-13)


@pytest.mark.parametrize("huge", [[1e20], [1e30, 1e300], [1e20, 1.1e20, 1.3e20]], ids=str)
def test_a_huge_value_does_not_blur_the_others(rng, huge):
    values, weights, capacity = chu_beasley(rng, 80, 2)
    values = values * rng.uniform(1, 1.01, 80)
    weights_with = np.hstack([weights, np.full((2, len(huge)), 5)])
    packing = solve([*values, *huge], weights_with, capacity + 5 * len(huge))
    assert packing.optimal
    assert packing.items.tolist() == [*solve(values, weights, capacity).items, *range(80, 80 + len(huge))]


@pytest.mark.parametrize("scale", [1, 1e25])
def test_a_few_large_groups_of_floats(rng, scale):
    values, weights = rng.random((2, 1000)) * [[scale], [1]], rng.integers(1, 10**6, (2, 1000))
    packing = solve(values.ravel(), weights.ravel(), 10**5, groups=np.arange(2000) // 1000, exactly_one=True)
    pairs = zip(*np.nonzero(weights[0, :, None] + weights[1] <= 10**5), strict=True)
    first, second = max(pairs, key=lambda pair: Fraction(values[0, pair[0]]) + Fraction(values[1, pair[1]]))
    assert packing.items.tolist() == [first, 1000 + second]


def test_values_that_double():
    packing = solve([2**i for i in range(300)], [[1] * 298 + [3, 3], [1] * 300], [5, 4])
    assert packing.items.tolist() == [296, 297, 299]


def test_equal_items_and_many_copies():
    values, weights = np.array([7, 4, 5]), np.array([[5, 3, 2], [2, 2, 5]])
    optimum = highs(values, weights, [2001, 1800], counts=400)
    assert solve(values, weights, [2001, 1800], counts=400).value == optimum
    assert solve(np.tile(values, 400), np.tile(weights, 400), [2001, 1800]).value == optimum
    packing = solve(values, weights, [7 * 10**8, 7 * 10**8], counts=math.inf)
    assert packing.counts.tolist() == [10**8, 10**8]
    assert solve([3, 1], [0, 1], 5, counts=math.inf, max_items=4).value == 12


@pytest.mark.parametrize(("n", "m", "size"), [(70, 5, 1), (300, 3, 5)])
@pytest.mark.parametrize("options", [{}, {"gap": 0.001}, {"memory_limit": 300_000}], ids=str)
def test_the_result_ignores_the_thread_count(rng, n, m, size, options):
    values, weights, capacity = chu_beasley(rng, n, m, 0.5 / size)
    found = []
    for count in (1, 2, 5):
        with fastml.threads(count):  # with such coarse values, many packings tie
            packing = solve(values // 40, weights, capacity, groups=np.arange(n) // size, **options)
        found.append((packing.items.tolist(), packing.upper_bound))
    assert found[0] == found[1] == found[2]


def test_a_hard_problem_stops_at_a_gap_or_a_limit(rng):
    problem = chu_beasley(rng, 250, 20)
    near = solve(*problem, gap=0.03)
    assert near.value < near.upper_bound <= 1.03 * near.value
    stopped = solve(*problem, time_limit=0.01)
    assert not stopped.optimal
    assert greedy(*problem).value <= stopped.value < stopped.upper_bound <= fractional(*problem).value


def test_limits_that_share_no_items_are_solved_apart(rng):
    values, costs = rng.integers(1, 1001, (2, 800))
    members = np.arange(800) % 16 == np.arange(16)[:, None]
    problem = values, costs * members, members @ costs // 2
    optimum = sum(solve(values[own], costs[own], costs[own].sum() // 2).value for own in members)
    check(solve(*problem), problem, {}, optimum)
    check(solve(*problem, time_limit=0), problem, {}, optimum, proved=False)


def test_a_block_that_overruns_its_share_of_the_time_gets_the_rest(rng, monkeypatch):
    values, weights, capacity = chu_beasley(rng, 50, 3)
    optimum = 2 * solve(values, weights, capacity).value
    problem = np.tile(values, 2), np.kron(np.eye(2, dtype=int), weights), np.tile(capacity, 2)
    monkeypatch.setattr(_search, "monotonic", lambda: -math.inf)  # so every share has run out
    check(solve(*problem, time_limit=1000), problem, {}, optimum)


def test_equal_values_leave_only_the_question_of_what_fits(rng):
    options = {"groups": np.arange(16) // 4, "exactly_one": True}
    for _ in range(30):
        problem = np.ones(16, int), rng.integers(0, 100, (3, 16)), rng.integers(130, 170, 3)
        if brute_force(*problem, **options):
            check(solve(*problem, **options), problem, options, 4)
        else:
            with pytest.raises(ValueError, match="No packing is possible"):
                solve(*problem, **options)


def test_many_ties_in_small_numbers(rng):
    """The continuous bound is reached, but not by the items of which it is least sure."""
    values, *weights = rng.integers(1, 11, (3, 20_000))
    problem = values, np.array(weights), np.sum(weights, axis=1) // 3
    check(solve(*problem), problem, {}, math.floor(fractional(*problem).value))


def test_no_packing_in_time(rng):
    weights = rng.integers(0, 10**6, (4, 80))
    weights = np.vstack([weights, 10**6 - weights])  # so every limit must be met exactly
    with pytest.raises(TimeoutError, match="There may be none"):
        solve([1] * 80, weights, [2 * 10**7] * 8, groups=np.arange(80) // 2, exactly_one=True, time_limit=0)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer signal")
@pytest.mark.parametrize("m", [1, 20])
def test_ctrl_c(rng, m):
    weights = rng.integers(2**44, 2**45, (m, 120))
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.03)
    try:
        with pytest.raises(KeyboardInterrupt):
            solve(weights[0], weights, weights.sum(axis=1) // 4, groups=np.arange(120) // 2, memory_limit=2e9)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


@pytest.mark.parametrize("rules", [(), ("counts", "required"), ("groups", "exactly_one", "max_items")], ids="+".join)
def test_dask_gives_the_same_optimum(rng, rules):
    dask = pytest.importorskip("dask")
    from fastml.distributed import solve_knapsack

    for m, n_tasks in itertools.product((1, 3), (1, 8, 8)):
        problem, options = small_problem(rng, m, rules)
        optimum = brute_force(*problem, **options)
        with dask.config.set(scheduler="threads"):
            if optimum is None:
                with pytest.raises(ValueError, match="No packing is possible"):
                    solve_knapsack(*problem, **options, n_tasks=n_tasks)
            else:
                packing = solve_knapsack(*problem, **options, n_tasks=n_tasks)
                check(pickle.loads(pickle.dumps(packing)), problem, options, optimum)
