"""The cost model of the filters: whether bounding distances in low precision beats measuring them all.

A filter saves a share of each pair's cost that grows with the number of features. Against that stand the encoding, paid
once, and the pairs that survive, each of which is measured on its own. The functions here decide from the shape of the
job, before anything is encoded. How many pairs survive shows only as the job runs, so a kernel can still give a filter
up, by the cost in `_kernels/distance/prefilter_cost.pxd`. No choice changes an answer.
"""

from fastml._kernels.distance.quantised_tile import LEVELS_PER_WORD

# The prefilter, of 8-bit codes. Costs are counted in features of one pair in a block.
SEARCH_LEAST_FEATURES = 12  # with fewer, a pair's cost is mostly the scan of its key, which codes do not shorten
SEARCH_LEAST_QUERIES = 120  # to repay the encoding
EXTRA_SURVIVORS = 4  # for each query, beyond its k
SURVIVOR_COST = 6000
SURVIVOR_COST_PER_FEATURE = 60
LONGEST_CHEAP_LIST = 24  # beyond this k, the heap of bounds makes each survivor dearer in proportion

# The filter by products of 16-bit numbers, which converts the points afresh for each band of queries.
CODES_LEAST_POINTS = 4000  # with fewer, its tighter bounds are worth more than the speed of 8 bits
PRODUCT_LEAST_FEATURES = 64
PRODUCT_LEAST_QUERIES = 24
PRODUCT_SURVIVOR_COST_PER_FEATURE = 16

# Sketches. With their codes they must fit in 1.5 bytes a feature, which sets the least width for each length.
# Where bytes must be widened to be multiplied, a shorter sketch saves more than its further survivors cost.
SKETCH_LENGTHS = {128 if LEVELS_PER_WORD == 4 else 80: 512, 64: 256}
SKETCH_LEAST_QUERIES = 1000  # to repay sketching the points
SKETCH_LEAST_WORK = 2e10  # queries x points x features, to repay finding the axes
# With fewer points than this, plus so many for each neighbour, too great a share of them passes.
SKETCH_LEAST_POINTS = 3000 * LEVELS_PER_WORD
SKETCH_POINTS_PER_NEIGHBOUR = 600 * LEVELS_PER_WORD


def prefilter_pays_for_search(n_points: int, d: int, k: int) -> bool:
    """Whether a query for its k nearest saves more than its survivors cost, once the points are encoded."""
    survivors_cost = (k + EXTRA_SURVIVORS) * (SURVIVOR_COST + SURVIVOR_COST_PER_FEATURE * d)
    survivors_cost *= max(1, k // LONGEST_CHEAP_LIST)
    return d >= SEARCH_LEAST_FEATURES and n_points * d > survivors_cost


def product_filter_pays(n_queries: int, n_points: int, d: int, k: int) -> bool:
    """Whether it saves more than it takes to measure the k nearest, which are all that survive."""
    survivors_cost = k * (SURVIVOR_COST * max(1, k // LONGEST_CHEAP_LIST) + PRODUCT_SURVIVOR_COST_PER_FEATURE * d)
    return d >= PRODUCT_LEAST_FEATURES and n_queries >= PRODUCT_LEAST_QUERIES and n_points * d * 0.75 > survivors_cost


def sketch_length(d: int) -> int:
    """For rows of d features, or 0 if they are too short to gain."""
    return max((length for length, least in SKETCH_LENGTHS.items() if d >= least), default=0)


def sketch_pays(n_points: int, d: int, k: int, n_queries: int) -> bool:
    """Whether a search through the prefilter is long enough to try sketches first."""
    long_enough = n_queries >= SKETCH_LEAST_QUERIES and n_queries * n_points * d >= SKETCH_LEAST_WORK
    enough_points = n_points >= SKETCH_LEAST_POINTS + SKETCH_POINTS_PER_NEIGHBOUR * k
    return long_enough and enough_points and sketch_length(d) > 0
