# The primitives of words.h.

from libc.stdint cimport uint8_t, uint32_t, uint64_t


cdef extern from "words.h" nogil:
    uint64_t bytes_within(const uint8_t* bytes, uint8_t least, uint8_t span)
    unsigned pick_bits(const uint32_t* set, const uint32_t* places, uint32_t origin)
    int deal_words(const uint32_t* words, unsigned to_first, uint32_t* first, uint32_t* second)
