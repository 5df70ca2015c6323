"""Which method finds the principal axes. `size` is the side of the smaller Gram matrix, min(n, d)."""

from typing import NamedTuple

from fastml.decomposition._lanczos import Effort, basis_size

MOST_FOR_ALL_EIGENVECTORS = 500  # up to this size, finding them all is cheaper than iterating for a few
MOST_FOR_DENSE_GRAM = 4000  # beyond this size, iterating on dense data is likely to be cheaper than forming the matrix
SIZE_PER_DENSE_AXIS = 200  # but not with less than this much size for each axis, as each costs passes over the data
ENTRIES_FOR_WIDE_BLOCKS = 32  # stored for each unit of size; with more, passes cost more than the basis that they build
GRAM_BYTES_PER_ENTRY = 40  # with the copies that finding its eigenvectors takes


class PcaPlan(NamedTuple):
    """Every plan finds the same axes. Where a shortcut stalls or loses digits, the next method takes over."""

    iterate: bool  # first try Lanczos on the data, with no Gram matrix
    wide: bool  # the Gram matrix is that of the rows, not of the columns
    float32: bool  # first try the columns' products in float32


def plan_pca(n: int, d: int, k: int | None, sparse: bool, float32: bool) -> PcaPlan:
    """The cheapest way to k axes of n samples of d features. k is None if it depends on the variances."""
    wide = n < d
    return PcaPlan(worth_iterating(min(n, d), k, sparse), wide, float32 and not (sparse or wide or k == d))


def worth_iterating(size: int, k: int | None, sparse: bool) -> bool:
    """Whether Lanczos on the data is likely to be quicker than forming its Gram matrix."""
    if not k:
        return False
    if sparse:
        return size > MOST_FOR_ALL_EIGENVECTORS and _has_room_for_lanczos(size, k)
    return size > max(MOST_FOR_DENSE_GRAM, SIZE_PER_DENSE_AXIS * k)


def effort_on_data(size: int, n_stored: int | None, float32: bool, gram_fits: bool) -> Effort:
    """How long to iterate on the data. Dense data (no `n_stored`) is given up on early if its Gram matrix fits."""
    if n_stored is not None:
        effort = Effort(restarts=min(size // 10, 1000))
        return effort._replace(block=8, patience=4) if n_stored > ENTRIES_FOR_WIDE_BLOCKS * size else effort
    # A pass costs little more for 8 vectors than for 2, and float32 results need fewer digits.
    effort = Effort(restarts=size // 1500 if gram_fits else 100, block=8, patience=1)
    return effort._replace(tolerance=1e-7) if float32 else effort


def effort_on_gram(size: int, k: int) -> Effort | None:
    """How long to iterate on a Gram matrix, or None if finding all its eigenvectors is cheaper."""
    least_size = min(MOST_FOR_ALL_EIGENVECTORS, 180 + 16 * k)  # a product costs little once the matrix is formed
    if size > least_size and _has_room_for_lanczos(size, k):
        return Effort(restarts=size // 25)  # about as long as finding them all takes
    return None


def _has_room_for_lanczos(size: int, k: int) -> bool:
    return size > basis_size(k, k) + k
