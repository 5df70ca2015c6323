# A sparse row as a small hash table, which gives any feature's value at a cost that does not depend on the width.

from libc.stdint cimport int32_t


cdef enum:
    SLOTS_PER_ENTRY = 16
    CROWDED = -1  # as the feature of a slot that several entries fall in

cdef struct Slot:
    double value
    int32_t feature

cdef struct SparseRow:
    Slot* slots  # by a feature's low bits; an empty one holds a zero
    size_t mask
    const int32_t* features  # rising
    const void* values  # none is zero
    bint is_float32
    Py_ssize_t n_entries


cdef inline double entry_of(const SparseRow* row, Py_ssize_t entry) noexcept nogil:
    return (<const float*>row.values)[entry] if row.is_float32 else (<const double*>row.values)[entry]


cdef inline void fill_slots(SparseRow* row) noexcept nogil:
    cdef Py_ssize_t entry
    cdef Slot* slot
    for entry in range(row.n_entries):
        slot = &row.slots[row.features[entry] & row.mask]
        slot.feature = CROWDED if slot.value else row.features[entry]
        slot.value = entry_of(row, entry)


cdef inline void empty_slots(SparseRow* row) noexcept nogil:
    cdef Py_ssize_t entry
    for entry in range(row.n_entries):
        row.slots[row.features[entry] & row.mask] = Slot(0, 0)


cdef inline double sparse_value(const SparseRow* row, int32_t feature) noexcept nogil:
    cdef const Slot* slot = &row.slots[feature & row.mask]
    cdef double[2] choices = [0, slot.value]  # indexed, since a branch would often be mispredicted
    if slot.feature != CROWDED:
        return choices[slot.feature == feature]
    cdef Py_ssize_t entry = 0, count = row.n_entries
    while count > 1:
        entry += count // 2 * (row.features[entry + count // 2] <= feature)
        count -= count // 2
    return entry_of(row, entry) if row.features[entry] == feature else 0
