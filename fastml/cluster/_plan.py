"""How the assignment step of k-means is to run. Every plan gives the same labels, so only speed is at stake."""

import math
from typing import Literal, NamedTuple

from fastml._kernels.base.pool import side_by_side_pays
from fastml._kernels.cluster.assignment import full_scan_cycles
from fastml._kernels.cluster.box_filter import MOST_FEATURES
from fastml._kernels.cluster.point_codes import short_code_bytes

Codes = Literal["stored", "fresh"]

# Boxes spare most points their scan, and cost a sort.
BOXES_LEAST_POINTS = 20_000
BOXES_LEAST_CENTRES = 16

# 16-bit codes make each term of a distance about 8 times cheaper. They cost their encoding, and bounds for each point.
CODES_LEAST_FEATURES = 4
CODES_MOST_FEATURES = 16_000  # beyond this, a chunk's codes take more than a few MB
CODES_MOST_CENTRES = 1 << 16  # a key gives up a bit of precision each time the number doubles
CODES_LEAST_WORK = 1e6  # rows x centres x features, to repay the fixed costs
STORED_LEAST_TERMS = 150  # centres x features
FRESH_LEAST_FEATURES = 16  # codes that are made afresh for each pass must repay that in the pass
ONCE_LEAST_CENTRES = 20  # for a single pass, in which no bound spares a row its encoding
ONCE_LEAST_WORK = 5e6

# Groups of centres spare distances, and cost a lower bound for each point and a linkage of the centres.
GROUP_MULTIPLE = 16
TILE_GROUP = 48  # centres
CODED_GROUP_TERMS = 3000  # centres x features: a shorter scan costs less than taking its result
LARGEST_CODED_GROUP = 128
GROUPS_LEAST_TERMS = 2000  # centres x (features + 2): a shorter scan is cheaper than the group filter
GROUPS_LEAST_POINTS_PER_CENTRE = 20

# Sketches rule out most groups at a fraction of the cost of their codes, and cost the axes and a projection.
SKETCHES_LEAST_FEATURES = 384  # they then also fit in the room that the bounds leave free
SKETCHES_LEAST_CENTRES = 128
SKETCHES_LEAST_POINTS = 15_000

# Codes and lower bounds must leave the manual's promise whole: at most the size of the data plus 32 bytes a row.
SPARE_BYTES = 16  # of the 32, beside a label, an upper bound and a move
BYTES_PER_GROUP = 6  # a bound takes 4, so that a third of the room stays free

# Bounds spare the scan of the points that stay, and cost time for every point. In cycles a point:
BOUND_UPDATE_CYCLES = 10
CROSSING_CYCLES = 45  # beyond a scan, for a point that passes the global filter
CROSSINGS_PER_MOVE = 7  # about so many points pass it for each that changes cluster
BOUNDS_MARGIN = 0.75  # bounds are kept once they would cost less than this share of a full scan

# Several starts can each take a thread, which spares them the hand-offs of every round.
SERIAL_ROUND_NANOSECONDS = 15e3
LEAST_ROUND_NANOSECONDS = 10e3  # shorter fits are mostly Python
MOST_START_BYTES = 8e6  # the working memory of one start, which is then taken for each thread

NEVER, ALWAYS = 0.0, math.inf


class AssignmentPlan(NamedTuple):
    """Bounds are kept after the first round in which the share of the points that move is below `bounds_below`.

    With bounds, dense points may be scanned by their 16-bit `codes`, and the centres be in groups of `group_size`.
    Groups of stored codes may first be tried by `sketches`, if a few axes hold much of the variance.
    Without bounds, dense points of a few features may be in `boxes`.
    """

    bounds_below: float
    codes: Codes | None = None
    group_size: int | None = None
    boxes: bool = False
    sketches: bool = False


FULL_SCAN = AssignmentPlan(NEVER)
BOXES = AssignmentPlan(NEVER, boxes=True)


def choose_codes(n: int, d: int, k: int, itemsize: int, iterated: bool) -> Codes | None:
    """Whether dense points are encoded once, in each pass, or not at all."""
    if not CODES_LEAST_FEATURES <= d <= CODES_MOST_FEATURES or k > CODES_MOST_CENTRES or n * k * d < CODES_LEAST_WORK:
        return None
    if iterated and short_code_bytes(d) + BYTES_PER_GROUP <= d * itemsize + SPARE_BYTES:
        return "stored" if k * d >= STORED_LEAST_TERMS else None
    pays = iterated or (k >= ONCE_LEAST_CENTRES and n * k * d >= ONCE_LEAST_WORK)
    return "fresh" if pays and d >= FRESH_LEAST_FEATURES else None


def choose_group_size(n: int, d: int, k: int, room: int, coded: bool) -> int | None:
    """For dense points with `room` bytes each for their lower bounds. None is one group."""
    if k * (d + 2) < GROUPS_LEAST_TERMS or n < GROUPS_LEAST_POINTS_PER_CENTRE * k:
        return None
    wanted = min(CODED_GROUP_TERMS / d, LARGEST_CODED_GROUP) if coded else TILE_GROUP
    size = GROUP_MULTIPLE * math.ceil(max(wanted, k / max(1, room // BYTES_PER_GROUP)) / GROUP_MULTIPLE)
    return size if 1.5 * size <= k else None


def break_even_share(k: int, d: int) -> float:
    """The share s of moving points at which bounds begin to pay, or 0 if they never do.

    update + s x crossings x (crossing + scan) = margin x scan
    """
    scan = full_scan_cycles(k, d)
    saving = BOUNDS_MARGIN * scan - BOUND_UPDATE_CYCLES
    return saving / (CROSSINGS_PER_MOVE * (CROSSING_CYCLES + scan)) if saving > 0 else NEVER


def plan_assignment(
    n: int, d: int, k: int, *, itemsize: int, dense: bool, iterated: bool, spherical: bool = False
) -> AssignmentPlan:
    """`iterated` says that the k centres will move."""
    boxes_pay = iterated and BOXES_LEAST_POINTS <= n < 2**32 and k >= BOXES_LEAST_CENTRES
    if boxes_pay and dense and not spherical and d <= MOST_FEATURES:
        return BOXES
    codes = choose_codes(n, d, k, itemsize, iterated) if dense else None
    room = d * itemsize + SPARE_BYTES - (short_code_bytes(d) if codes == "stored" else 0)
    group_size = choose_group_size(n, d, k, room, codes is not None) if dense and iterated else None
    if codes or group_size:
        wide = d >= SKETCHES_LEAST_FEATURES and k >= SKETCHES_LEAST_CENTRES and n >= SKETCHES_LEAST_POINTS
        return AssignmentPlan(ALWAYS, codes, group_size, sketches=wide and codes == "stored" and group_size is not None)
    if iterated and (share := break_even_share(k, d)) != NEVER:
        return AssignmentPlan(share)
    return FULL_SCAN


def starts_side_by_side(n: int, k: int, d: int, n_values: int, n_starts: int, n_threads: int) -> bool:
    """Whether each start runs on one thread. The n points store `n_values` numbers in all."""
    one_round = 5 * n + k * n_values / 100  # nanoseconds
    if one_round < LEAST_ROUND_NANOSECONDS or 32 * n + 4 * n_values + 32 * k * d > MOST_START_BYTES:
        return False
    return side_by_side_pays(n_starts, n_threads, SERIAL_ROUND_NANOSECONDS / (SERIAL_ROUND_NANOSECONDS + one_round))
