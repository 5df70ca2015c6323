"""Power sets, as tuples or as bitmasks. Bit i of a mask stands for item i; the order is that of the masks."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from itertools import chain, compress, repeat
from numbers import Integral
from operator import add
from typing import Any, TypeVar

import numpy as np

from fastml._core import docstrings
from fastml._core.arithmetic.exact import INT64_MAX, narrowed, read_capacity, read_weights, total
from fastml._core.data.validation import Array, as_array, as_integer, as_vector, first_place, plain_array
from fastml._core.runtime.limits import require_memory
from fastml._core.runtime.progress import progress
from fastml._kernels.knapsack import bitmasks
from fastml._kernels.knapsack.tally import pairs_within, with_item

__all__ = [
    "count_fitting",
    "fitting_masks",
    "masks",
    "masks_of_size",
    "of_size",
    "power_set",
    "subset_sums",
    "to_rows",
    "to_strings",
]

T = TypeVar("T")

_CHUNK_SIZE = 65536
_TABLE_ITEMS = 8  # whose subsets `power_set` lists once, and joins to each subset of the rest

documented = docstrings.documented.extended("""
n : int
    The number of items, up to 64.
masks : int or array-like of int
    The masks, in each of which bit i stands for item i.
weights : array-like of shape (n,)
    The weight of each item, 0 or more. Short decimals such as 0.1 are exact, as in `fastml.knapsack.solve`.
capacity : number
    The most weight allowed.
chunk_size : int, default=65536
    The most masks in a chunk.
chunk : ndarray of uint64
    The next masks, ascending. Bit i of each stands for item i.
""")


def power_set(items: Iterable[T]) -> Iterator[tuple[T, ...]]:
    """Every subset of some items, lazily and in the order of their masks.

    Parameters
    ----------
    items : iterable
        The items, of which there may be any number.

    Yields
    ------
    subset : tuple

    Examples
    --------
    >>> from fastml import subsets
    >>> ["".join(subset) for subset in subsets.power_set("abc")]
    ['', 'a', 'b', 'ab', 'c', 'ac', 'bc', 'abc']
    """
    items = tuple(items)
    table: list[tuple[T, ...]] = [()]
    for item in items[:_TABLE_ITEMS]:
        table += [(*subset, item) for subset in table]
    rest = items[_TABLE_ITEMS:]
    tails = (_members(rest, mask) for mask in range(1 << len(rest)))
    return chain.from_iterable(map(add, table, repeat(tail)) for tail in tails)


def _members(items: tuple[T, ...], mask: int) -> tuple[T, ...]:
    lowest_bit_first = f"{mask:b}"[::-1]
    return tuple(compress(items, map(int, lowest_bit_first)))


def of_size(items: Iterable[T], size: int) -> Iterator[tuple[T, ...]]:
    """The subsets of one size, lazily and in the order of their masks.

    Parameters
    ----------
    items : iterable
        The items, of which there may be any number.
    size : int
        The number of items in each subset.

    Yields
    ------
    subset : tuple

    Examples
    --------
    >>> from fastml import subsets
    >>> ["".join(subset) for subset in subsets.of_size("abcd", 2)]
    ['ab', 'ac', 'bc', 'ad', 'bd', 'cd']
    """
    return _of_size(tuple(items), as_integer(size, "size", 0))


def _of_size(items: tuple[T, ...], size: int) -> Iterator[tuple[T, ...]]:
    if not 0 < size <= len(items):
        if size == 0:
            yield ()
        return
    singletons = [(item,) for item in items]
    places = [*range(1, size), len(items)]  # of all members but the first, then a stop
    while True:
        others = tuple([items[place] for place in places[:-1]])
        yield from map(add, singletons[: places[0]], repeat(others))
        # Move up the lowest member that has room, and send those below it back to the start.
        for member in range(size - 1):
            if places[member] + 1 < places[member + 1]:
                places[member] += 1
                break
            places[member] = member + 1
        else:
            return


def subset_sums(values: Any) -> Array:
    """The sum of every subset of some numbers.

    Parameters
    ----------
    values : array-like of shape (n,)
        The numbers. Integers whose sums could overflow int64 are refused.

    Returns
    -------
    sums : ndarray of shape (2**n,)
        Entry m is the sum over the set bits of m. Integers give int64, and floats give float64.

    Examples
    --------
    >>> from fastml import subsets
    >>> subsets.subset_sums([1, 10, 100]).tolist()
    [0, 1, 10, 11, 100, 101, 110, 111]
    """
    given = plain_array(values, "values")
    values = as_vector(given, "values")
    n = len(values)
    advice = "Work through masks(n) in chunks instead."
    require_memory(8 * 2.0 ** min(n, 1000), f"The 2^{n} subset sums", advice)
    if all(isinstance(x, Integral) for x in given.tolist()):
        numbers = list(map(int, given))
        if sum(x for x in numbers if x > 0) > INT64_MAX or sum(x for x in numbers if x < 0) < -INT64_MAX - 1:
            raise ValueError("Some sums of values would overflow int64; convert values to floats to round them.")
    sums = np.empty(1 << n, np.float64 if values.dtype.kind == "f" and n else np.int64)
    bitmasks.subset_sums(values.astype(sums.dtype), sums)
    return sums


@documented
def masks(n: int, start: int = 0, stop: int | None = None, *, chunk_size: int = _CHUNK_SIZE) -> Iterator[Array]:
    """A range of masks, a chunk at a time.

    Parameters
    ----------
    {n}
    start : int, default=0
        The first mask.
    stop : int, default=None
        The mask after the last. None is ``2**n``.
    {chunk_size}

    Yields
    ------
    {chunk}

    Examples
    --------
    >>> from fastml import subsets
    >>> [chunk.tolist() for chunk in subsets.masks(3, chunk_size=5)]
    [[0, 1, 2, 3, 4], [5, 6, 7]]
    """
    end = 1 << _as_width(n)
    start = as_integer(start, "start", 0)
    stop = end if stop is None else as_integer(stop, "stop", 0)
    if max(start, stop) > end:
        raise ValueError(f"start and stop must be at most 2^{n} = {end}; got {start} and {stop}.")
    step = _as_chunk_size(chunk_size, stop - start)
    return (np.arange(min(step, stop - first), dtype=np.uint64) + first for first in range(start, stop, step))


@documented
def masks_of_size(n: int, size: int, *, chunk_size: int = _CHUNK_SIZE) -> Iterator[Array]:
    """The masks of the subsets of one size, a chunk at a time.

    Parameters
    ----------
    {n}
    size : int
        The number of items in each subset.
    {chunk_size}

    Yields
    ------
    {chunk}

    Examples
    --------
    >>> from fastml import subsets
    >>> [chunk.tolist() for chunk in subsets.masks_of_size(4, 2)]
    [[3, 5, 6, 9, 10, 12]]
    """
    n = _as_width(n)
    size = as_integer(size, "size", 0)
    count = math.comb(n, size)
    step = _as_chunk_size(chunk_size, count)

    def chunks() -> Iterator[Array]:
        mask = (1 << min(size, 64)) - 1
        for done in range(0, count, step):
            chunk = np.empty(min(step, count - done), np.uint64)
            mask = bitmasks.fill_same_size(mask, chunk)
            yield chunk

    return chunks()


@documented
def fitting_masks(weights: Any, capacity: Any, *, chunk_size: int = _CHUNK_SIZE) -> Iterator[Array]:
    """The masks of the subsets whose weight is at most a capacity, a chunk at a time.

    The time goes with the number listed, and not with ``2**n``. There may be up to 64 items.

    Parameters
    ----------
    {weights, capacity, chunk_size}

    Yields
    ------
    {chunk}

    Examples
    --------
    >>> from fastml import subsets
    >>> [subsets.to_strings(chunk, 3).tolist() for chunk in subsets.fitting_masks([0.1, 0.2, 0.25], 0.3)]
    [['000', '100', '010', '110', '001']]
    """
    integers, room = _read_load(weights, capacity)
    step = _as_chunk_size(chunk_size, 1 << _as_width(len(integers), "The number of weights"))
    # The kernel gets the weights rounded down to fit int64, so it may list a few too many.
    shift = max(0, (room + 1).bit_length() - 63)
    rounded = narrowed(np.minimum(integers.astype(object) >> shift, (room >> shift) + 1))

    def chunks() -> Iterator[Array]:
        mask = 0
        while True:
            chunk = np.empty(step, np.uint64)
            count, mask = bitmasks.fill_fitting(rounded, room >> shift, mask, chunk)
            chunk = chunk[:count]
            if shift:  # each weight lost under one unit, so only masks that nearly fill the room can be too heavy
                rows = to_rows(chunk, len(rounded))
                close = np.flatnonzero(rows @ rounded > (room >> shift) - len(rounded))
                chunk = np.delete(chunk, close[rows[close] @ integers.astype(object) > room])
            if len(chunk):
                yield chunk
            if not mask:
                return

    return chunks()


@documented
def count_fitting(weights: Any, capacity: Any, *, verbose: bool = False) -> int:
    """How many subsets, the empty one included, weigh at most a capacity.

    It pairs the distinct sums of two halves of the items, so its cost goes with the lesser of ``2**(n / 2)`` and the
    capacity.

    Parameters
    ----------
    {weights, capacity, verbose}

    Returns
    -------
    count : int

    Examples
    --------
    >>> from fastml import subsets
    >>> subsets.count_fitting([1] * 100, 2)
    5051
    """
    integers, room = _read_load(weights, capacity)
    usable = sorted(weight for weight in integers.tolist() if weight <= room)
    if sum(usable) <= room:
        return 1 << len(usable)
    divisor = math.gcd(*usable)
    usable, room = [weight // divisor for weight in usable], room // divisor
    whole = np.int64 if max(room, 1 << len(usable)) <= INT64_MAX else object
    bytes_per_sum = 96 if whole is np.int64 else 400 + len(usable) // 4
    needed = bytes_per_sum * min(_most_sums(usable[::2], room), 2**900)
    require_memory(needed, "Counting these subsets", "Round the weights to a coarser unit.")

    tallies = [(np.zeros(1, whole), np.ones(1, whole))] * 2  # of alternate items: the sums, and their counts
    with progress(verbose, "subsets") as report:
        for done, weight in enumerate(usable):
            tallies[done % 2] = with_item(*tallies[done % 2], weight, room)
            report(done, len(usable))
    return pairs_within(*tallies[0], *tallies[1], room)


def _most_sums(ascending: list[int], room: int) -> int:
    """A bound on the number of distinct sums up to `room`.

    They are no more than the subsets of the sizes that can fit, the whole numbers up to `room`, or the multisets.
    """
    subsets = of_that_size = 1
    lightest = 0
    for size, weight in enumerate(ascending):
        lightest += weight
        if lightest > room or subsets > room:
            break
        of_that_size = of_that_size * (len(ascending) - size) // (size + 1)
        subsets += of_that_size
    repeats = np.unique(np.array(ascending, object), return_counts=True)[1]
    return min(subsets, room + 1, math.prod((repeats + 1).tolist()))


@documented
def to_rows(masks: Any, n: int) -> Array:
    """Unpack masks into booleans, item 0 first.

    Parameters
    ----------
    {masks, n}

    Returns
    -------
    rows : ndarray of bool
        It has the shape of `masks`, with one more axis of length `n`.

    Examples
    --------
    >>> from fastml import subsets
    >>> subsets.to_rows([1, 6], 3).tolist()
    [[True, False, False], [False, True, True]]
    """
    return _unpack(masks, n, 1).view(bool)


@documented
def to_strings(masks: Any, n: int) -> Array:
    """Write masks as strings of zeros and ones, item 0 first.

    Parameters
    ----------
    {masks, n}

    Returns
    -------
    strings : ndarray of str
        It has the shape of `masks`.

    Examples
    --------
    >>> from fastml import subsets
    >>> subsets.to_strings([1, 6], 4).tolist()
    ['1000', '0110']
    """
    digits = _unpack(masks, n, 5)
    if not n:
        return np.full(digits.shape[:-1], "")
    return np.add(digits, ord("0"), dtype=np.uint32).view(f"U{n}")[..., 0]


def _unpack(data: Any, n: int, bytes_per_bit: int) -> Array:
    n = _as_width(n)
    array = as_array(data, "masks")
    if array.dtype.kind == "f" and not isinstance(data, np.ndarray):
        array = as_array(np.array(data, object), "masks")  # NumPy makes floats of small int64 beside uint64
    if array.dtype.kind not in "iu" and array.size:
        raise TypeError(f"masks must be integers below 2^64; got {array.dtype}.")
    if array.size and (array.min() < 0 or int(array.max()) >> n):
        bad = (array < 0) | (array > (1 << n) - 1)
        raise ValueError(f"masks must be from 0 to 2^{n} - 1; got {array[bad][0]} at {first_place(bad)}.")
    require_memory(array.size * n * bytes_per_bit, "Unpacking these masks", "Convert them a chunk at a time.")
    return np.unpackbits(array.astype("<u8")[..., None].view(np.uint8), axis=-1, count=n, bitorder="little")


def _read_load(weights: Any, capacity: Any) -> tuple[Array, int]:
    scaled = read_weights(weights)
    room = read_capacity(capacity, scaled)
    everything = total(scaled.integers)
    return scaled.integers, everything if room is None else min(math.floor(room), everything)


def _as_width(n: Any, name: str = "n") -> int:
    if (n := as_integer(n, name, 0)) > 64:
        raise ValueError(f"{name} must be at most 64, the bits in a mask; got {n}. power_set has no such limit.")
    return n


def _as_chunk_size(chunk_size: Any, count: int) -> int:
    size = min(as_integer(chunk_size, "chunk_size", 1), max(count, 1))
    require_memory(8 * size, f"A chunk of {size:,} masks", "Use a smaller chunk_size.")
    return size
