"""Sort by radix, and replace values by their ranks."""

from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcpy, memset

from fastml._kernels.base.pool cimport Job
from fastml._kernels.base.scalar cimport ceil_div, highest_bit, lowest_bit

cdef enum:
    MOST_FOR_INSERTION = 40  # entries, which insertion sorts faster than radix
    NARROW_DIGIT = 8  # bits; a wider digit saves passes, but has more counters to clear and sum
    WIDE_DIGIT = 11
    MOST_FOR_NARROW_DIGIT = 2048  # entries
    ENTRIES_BETWEEN_POLLS = 1 << 16  # for Ctrl-C


cdef inline void insertion_sort(Entry* entries, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i, place
    cdef Entry entry
    for i in range(1, n):
        entry = entries[i]
        place = i
        while place and key_of(entries[place - 1]) > key_of(entry):
            entries[place] = entries[place - 1]
            place -= 1
        entries[place] = entry


cdef inline void sort_by_digit(const Entry* source, Entry* target, Py_ssize_t n, int shift, int width) noexcept nogil:
    """One stable pass of the radix sort, by the `width` bits of the key from `shift` up."""
    cdef uint32_t places[1 << WIDE_DIGIT]
    cdef uint32_t digit, count, total = 0, mask = (1 << width) - 1
    cdef Py_ssize_t i
    cdef Entry entry
    memset(places, 0, sizeof(uint32_t) << width)
    for i in range(n):
        places[(key_of(source[i]) >> shift) & mask] += 1
    for digit in range(mask + 1):
        count = places[digit]
        places[digit] = total
        total += count
    for i in range(n):
        entry = source[i]
        digit = (key_of(entry) >> shift) & mask
        target[places[digit]] = entry
        places[digit] += 1


cdef void sort_entries(Job job, int worker, Entry* entries, Entry* scratch, Py_ssize_t n) noexcept nogil:
    """Stable, lowest digit first, over only the bits that differ. Ctrl-C can leave them in any order."""
    cdef uint32_t differing = 0
    cdef Py_ssize_t i
    if n <= MOST_FOR_INSERTION:
        insertion_sort(entries, n)
        return
    for i in range(n):
        differing |= key_of(entries[i] ^ entries[0])
    if not differing:
        return
    cdef int shift = lowest_bit(differing), top = highest_bit(differing) + 1
    cdef int n_passes = ceil_div(top - shift, NARROW_DIGIT if n <= MOST_FOR_NARROW_DIGIT else WIDE_DIGIT)
    cdef int width = ceil_div(top - shift, n_passes)
    cdef Entry* source = entries
    cdef Entry* target = scratch
    while shift < top and not (n > ENTRIES_BETWEEN_POLLS and job.cancelled(worker)):
        sort_by_digit(source, target, n, shift, width)
        source, target = target, source
        shift += width
    if source != entries:
        memcpy(entries, source, n * sizeof(Entry))


cdef Py_ssize_t rank_values(
    Job job, int worker, const uint64_t* values, Entry* entries, Entry* scratch, Py_ssize_t n
) noexcept nogil:
    """Sort n > 0 entries by values[item], make each one's key its rank from 0, and return how many ranks there are.

    It sorts by the top 32 bits of the values' span, and then any run that ties there by the low bits.
    """
    cdef Py_ssize_t i, start = 0, end
    cdef uint64_t least = values[item_of(entries[0])], greatest = least, differing = 0, offset
    cdef uint32_t rank = 0
    cdef bint ends_tie
    for i in range(n):
        least = min(least, values[item_of(entries[i])])
        greatest = max(greatest, values[item_of(entries[i])])
    cdef int n_low_bits = max(0, highest_bit((greatest - least) | 1) - 31)
    cdef uint64_t low_bits = (<uint64_t>1 << n_low_bits) - 1
    for i in range(n):
        offset = values[item_of(entries[i])] - least
        entries[i] = make_entry(offset >> n_low_bits, item_of(entries[i]))
        differing |= offset
    sort_entries(job, worker, entries, scratch, n)

    while start < n:
        end = start + 1
        while end < n and key_of(entries[end]) == key_of(entries[start]):
            end += 1
        if end - start > 1 and differing & low_bits:
            for i in range(start, end):
                entries[i] = make_entry((values[item_of(entries[i])] - least) & low_bits, item_of(entries[i]))
            sort_entries(job, worker, entries + start, scratch, end - start)
        for i in range(start, end):
            ends_tie = i + 1 == end or key_of(entries[i + 1]) != key_of(entries[i])
            entries[i] = make_entry(rank, item_of(entries[i]))
            rank += ends_tie
        start = end
    return rank
