"""The knapsack problem: choose items of the greatest total value whose total weights fit their capacities."""

from fastml.knapsack._greedy import fractional, greedy
from fastml.knapsack._packing import FractionalPacking, Packing
from fastml.knapsack._solve import solve

__all__ = ["FractionalPacking", "Packing", "fractional", "greedy", "solve"]

for _public in (FractionalPacking, Packing):
    _public.__module__ = __name__  # so that a pickle names only public modules
