"""The most living space for a budget, with a limit on the land to look after, and at most one house in a postcode.

python examples/house_hunt.py kc_house_data.csv.gz
"""

import sys

import pandas as pd

from fastml import knapsack

LIMITS = {"price": 5_000_000, "sqft_lot": 60_000}

if len(sys.argv) < 2:
    sys.exit(__doc__)
houses = pd.read_csv(sys.argv[1]).sort_values("zipcode")
problem = houses.sqft_living, houses[list(LIMITS)], LIMITS

best = knapsack.solve(*problem, groups=houses.zipcode, max_items=12)
print(best, end="\n\n")
print(houses.loc[best.mask, ["zipcode", "sqft_living", *LIMITS]].to_string(index=False), end="\n\n")

quick = knapsack.greedy(*problem, groups=houses.zipcode, max_items=12)
print(f"The greedy rule finds {quick.value:,} square feet, and the optimum is {best.value:,}.")
