"""Problems as people hold them: frames, labels and money; and what they are told."""

import math
import pickle
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

from fastml import subsets
from fastml.knapsack import fractional, greedy, solve

pytestmark = pytest.mark.any_isa

PROJECTS = {
    "gain": [9, 7, 6, 5, 4],
    "cost": [5.5, 4.25, 3.0, 2.0, 0.15],
    "days": [6, 2, 2, 3, 1],
    "region": ["north", "south", "south", "east", "north"],
}
LIMITS = {"days": 7, "cost": 9.9}


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow", "dict"])
def test_columns_by_name(library):
    make = (
        dict
        if library == "dict"
        else getattr(pytest.importorskip(library), "table" if "arrow" in library else "DataFrame")
    )
    table = make(PROJECTS)
    weights = make({name: PROJECTS[name] for name in ("cost", "days")})
    packing = solve(table["gain"], weights, LIMITS, groups=table["region"])
    assert (packing.items.tolist(), packing.weight, packing.capacity) == ([1, 3, 4], {"cost": 6.4, "days": 6}, LIMITS)
    assert type(packing.weight["days"]) is int
    assert greedy(table["gain"], weights, LIMITS).weight.keys() == LIMITS.keys()
    assert fractional(table["gain"], weights, LIMITS).weight["days"] == pytest.approx(7)


def test_the_mask_is_right_on_a_sorted_frame():
    frame = pd.DataFrame(PROJECTS).sort_values("cost").astype({"region": "category", "days": "Int64", "cost": "f4"})
    packing = solve(
        frame.gain, frame[["cost", "days"]], pd.Series(LIMITS), groups=frame.region, required=frame.gain == 6
    )
    assert sorted(frame[packing.mask].index) == [2, 3, 4]
    assert frame[solve(frame.gain, frame.cost, 6).mask].gain.sum() == 15
    with pytest.raises(ValueError, match="positions or labels"):
        solve(frame.gain, frame.cost, 6, required=[2])
    with pytest.raises(ValueError, match="values and groups have different indexes"):
        solve(frame.gain, frame.cost, 6, groups=frame.region.sort_index())
    with pytest.raises(ValueError, match=r"values and weights\['days'\] have different indexes"):
        solve(frame.gain, {"cost": frame.cost, "days": frame.days.sort_index()}, LIMITS)


@pytest.mark.parametrize("required", [[2], {2}, np.uint8([2]), [False, False, True, False, False]], ids=str)
def test_required_as_positions_or_a_mask(required):
    assert solve(PROJECTS["gain"], PROJECTS["cost"], 3, required=required).items.tolist() == [2]


def test_booleans_held_as_objects_are_a_mask():
    must = pd.Series([True, None]).fillna(False)  # as a merge leaves them
    assert must.dtype == object
    assert solve([1, 5], [1, 1], 1, required=must).items.tolist() == [0]
    assert solve([1, -5], [1, 1], 2, required=must.to_numpy()).items.tolist() == [0]


def test_named_rows_are_not_paired_with_capacities_in_another_order():
    frame = pd.DataFrame(PROJECTS)
    with pytest.raises(ValueError, match=r"order \['cost', 'days'\], but capacity is in the order \['days', 'cost'\]"):
        solve(frame.gain, [frame.cost, frame.days], pd.Series(LIMITS))
    assert solve(frame.gain, [frame.days, frame.cost], pd.Series(LIMITS)).capacity == (7, 9.9)


def test_the_table_escapes_control_characters():
    name = "coût\n\x1b[2J"
    assert repr(solve([1], {name: [2]}, {name: 3})).splitlines()[1:] == [
        "limit          used  capacity  left",
        r"coût\n\x1b[2J     2         3     1",
    ]


def test_a_notebook_shows_the_table_with_names_as_text():
    page = solve([1], {"<b>cost": [2]}, {"<b>cost": 3})._repr_html_()
    assert "<caption>Packing of value 1 (optimal)" in page
    assert ">&lt;b&gt;cost</th>" in page


def test_each_row_keeps_its_own_numbers():
    packing = solve([1, 1, 1], [[0.1, 0.2, 0.3], [2**60 + 1, 2**60, 0], [1, 1, 1]], [0.3, 2**61, math.inf])
    assert (packing.value, packing.capacity) == (1, (0.3, 2**61, math.inf))


def test_the_table():
    weights = {"cost": [1100.10, 2200.20], "days": [1, 2], "staff": [3, 4]}
    packing = solve([1000, 500], weights, {"cost": 3300.4, "days": 3, "staff": math.inf}, max_items=5)
    assert str(pickle.loads(pickle.dumps(packing))).splitlines() == [
        "Packing of value 1,500 (optimal), items [0, 1]",
        "limit         used  capacity  left",
        "cost       3,300.3   3,300.4   0.1",
        "days             3         3     0",
        "staff            7       inf   inf",
        "max_items        2         5     3",
    ]
    assert str(greedy([2] * 30, [2] * 30, 41)).startswith("Packing of value 40 (upper bound 41), 20 items\n")


def test_a_packing_of_the_first_release_loads():
    state = {
        "value": 3,
        "weight": 2,
        "items": np.array([1]),
        "counts": np.array([1]),
        "optimal": True,
        "upper_bound": 3,
    }
    stored = b"cfastml.knapsack\nPacking\n)\x81" + pickle.dumps((None, state), 2)[2:-1] + b"b."
    packing = pickle.loads(stored)
    assert str(packing).split()[-2:] == ["weight", "2"]
    with pytest.raises(AttributeError, match="no mask"):
        _ = packing.mask


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_arithmetic_on_prices_means_the_decimals(rng, dtype):
    assert solve([1, 1], 3 * np.array([1.10, 2.20], dtype), dtype(9.90)).weight == 9.9
    assert subsets.count_fitting(3 * np.array([1.10, 2.20], dtype), dtype(9.90)) == 4
    assert solve([1], [29], 0.29 * 100).value == solve([1, 1], [3.3, 6.6], 3 * 3.3).value - 1 == 1
    for _ in range(50):
        cents, copies = rng.integers(1, 5000, 6), rng.integers(1, 9, 6)
        costs = (cents / 100).astype(dtype) * copies.astype(dtype)
        budget = int(cents @ copies)
        assert solve([1] * 6, costs, budget / 100).value == 6
        assert solve([1] * 6, costs, (budget - 1) / 100).value == 5


def test_a_cent_is_not_rounding_in_float32():
    assert solve([1, 1], np.float32([79999.99, 69999.99]), 149999.98).weight == 149999.98
    assert solve([1, 1], np.float32([70000.01, 70000.01]), 140000).weight == 70000.01
    assert solve([1], [100000], np.float32(99999.99)).value == 0
    assert solve([1], [1000000], np.float32(999999.9)).value == 0


def test_a_longer_decimal_is_not_rounding():
    assert solve([1], [9.00000000000001], 9).value == solve([1], [9], 8.99999999999999).value == 0
    assert solve([1, 1], [1, 1e-300], 1).value == 1
    assert solve([1], [2.0**53 + 2], 2.0**53).value == 0


@pytest.mark.parametrize("rate", [1.12, 1 / 3, math.pi * 1e-9])
@pytest.mark.parametrize("rules", [{}, {"groups": np.arange(200) // 2}, {"max_items": 70}, {"counts": 2}], ids=list)
def test_values_in_proportion_to_the_costs(rng, rate, rules):
    cost = rng.integers(100_000, 2_000_000, 200) / 100
    packing = solve(cost * rate, cost, 1e6, memory_limit=1e8, **rules)
    assert (packing.optimal, packing.weight) == (True, 1e6)
    assert packing.value == pytest.approx(1e6 * rate, rel=1e-14)


@pytest.mark.parametrize("scale", [1, 2**40 + 1, Fraction(1, 7), 2**-0.5])
def test_a_gap_ends_a_hopeless_search(rng, scale):
    weights = rng.integers(2**52, 2**53, 100)
    packing = solve(weights.astype(object) * scale, weights, int(weights.sum()) // 2, gap=1e-6)
    assert packing.value < packing.upper_bound <= packing.value * (1 + 1e-6)
    assert packing.upper_bound >= int(weights.sum()) // 2 * scale * (1 - 1e-12)
    assert not packing.optimal


WEIGHTS = {"cost": [1.5, 2, 3, 1], "days": [3, 1, 1, 3]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"required": [1, 2]}, r"capacity\['cost'\] is 4.5, but at least 5.0 is needed for the items that must"),
        ({"required": [0, 3], "max_items": 1}, "max_items is 1, but at least 2"),
        ({"required": [0, 3], "groups": list("abba")}, "positions 0 and 3 are both in group 'a'"),
        ({"required": [1], "counts": [1, 0, 1, 1]}, "position 1 is required, but its count is 0"),
        ({"groups": list("abba"), "exactly_one": True, "counts": [1, 0, 0, 1]}, "every item of group 'b'"),
        ({"groups": list("abba"), "exactly_one": True, "max_items": 1}, "max_items is 1.*one item from each group"),
        ({"groups": list("aabb"), "exactly_one": True, "capacity": {"cost": 2.5, "days": 2}}, "group 'b' fits"),
        (
            {"groups": list("aabb"), "exactly_one": True, "capacity": {"cost": 4, "days": 3}},
            r"capacity\['cost'\] and capacity\['days'\] together",
        ),
    ],
)
def test_an_impossible_problem_names_the_limit(change, message):
    with pytest.raises(ValueError, match=f"No packing is possible.*{message}"):
        solve(**{"values": [1, 2, 3, 4], "weights": WEIGHTS, "capacity": {"cost": 4.5, "days": 6}} | change)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"capacity": 4}, TypeError, "must be a dict"),
        ({"capacity": {"cost": 4}}, ValueError, r"nothing for \['days'\]"),
        ({"capacity": {"cost": 4, "day": 4}}, ValueError, r"names \['day'\]"),
        ({"capacity": {"cost": 4, "days": -1}}, ValueError, r"capacity\['days'\] must be a number"),
        ({"weights": WEIGHTS | {"days": [1, 1, math.nan, 1]}}, ValueError, r"weights\['days'\] contains NaN.*2"),
        ({"weights": WEIGHTS | {"days": [1, -1, 1, 1]}}, ValueError, r"weights\['days'\] must not be negative"),
        ({"weights": np.ones((4, 2)), "capacity": [1, 1]}, ValueError, r"weights\.T"),
        ({"weights": np.ones((2, 4))}, TypeError, "capacity has names"),
        ({"groups": [1, 2]}, ValueError, "each of the 4 items"),
        ({"groups": "abcd"}, TypeError, "groups must be a vector"),
        ({"groups": [[1], [2], [3], [4]]}, TypeError, "groups must hold labels"),
        ({"groups": ["a", None, "a", "b"]}, ValueError, "no label at position 1"),
        ({"groups": ["a", "a", pd.NA, "b"]}, ValueError, "no label at position 2"),
        ({"groups": np.array([1, 1, 2, np.nan])}, ValueError, "no label at position 3"),
        ({"groups": pd.Series([None, "a", "a", "b"])}, ValueError, "no label at position 0"),
        ({"exactly_one": True}, ValueError, "needs groups"),
        ({"max_items": 2.5}, TypeError, "max_items"),
        ({"required": [True, False]}, ValueError, "each of the 4 items"),
        ({"required": [4]}, ValueError, "from 0 to 3"),
        ({"required": [0, 1, 0, 0]}, ValueError, r"astype\(bool\)"),
        ({"required": [0.5]}, TypeError, "required"),
        ({"gap": 5}, ValueError, "gap"),
        ({"gap": math.nan}, ValueError, "gap"),
        ({"groups": [0] * 4, "counts": 10**9, "capacity": {"cost": 1e9, "days": 1e9}}, MemoryError, "larger lots"),
    ],
)
def test_bad_input(change, error, message):
    with pytest.raises(error, match=message):
        solve(**{"values": [1, 2, 3, 4], "weights": WEIGHTS, "capacity": {"cost": 4.5, "days": 6}} | change)


def test_greedy_weighs_an_item_by_its_shares_of_the_limits():
    problem = [6, 6, 5, 1], [[90, 30, 40, 10], [1, 8, 2, 1]], [100, 10]  # the shares are 1, 1.1, 0.6 and 0.2
    assert greedy(*problem).items.tolist() == [1, 2]
    assert greedy(*problem, "value").items.tolist() == [0, 3]
    assert greedy(*problem, "weight", groups=[0, 1, 2, 2]).items.tolist() == [0, 3]


def test_houses(data):
    """The optimum is that of HiGHS at gap 0."""
    houses = pd.read_csv(data("regression/kc_house_data.csv.gz")).sort_values("price")
    limits = {"price": 5_000_000, "sqft_lot": 60_000}
    packing = solve(houses.sqft_living, houses[list(limits)], limits, groups=houses.zipcode, max_items=12)
    chosen = houses[packing.mask]
    assert chosen.zipcode.is_unique
    assert chosen[list(limits)].sum().to_dict() == packing.weight
    assert (chosen.sqft_living.sum(), len(chosen), packing.optimal) == (44_960, 12, True)
