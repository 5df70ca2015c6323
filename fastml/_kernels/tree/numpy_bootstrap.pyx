"""The bootstrap samples that NumPy's `RandomState(seed)` draws, by `randint` or, with weights, by `choice`.

A scikit-learn forest keeps only each tree's seed, and draws its rows again from that. NumPy has frozen these streams.
The generator is the Mersenne Twister (Matsumoto and Nishimura, 1998).
"""

from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memset

from fastml._kernels.base.scalar cimport highest_bit
from fastml._kernels.tree.bootstrap cimport Bootstrap


cdef enum:
    N_WORDS = 624
    MIDDLE = 397

cdef struct Twister:
    uint32_t words[N_WORDS]
    int position


cdef void seed_twister(Twister* twister, uint32_t word) noexcept nogil:
    cdef int i
    for i in range(N_WORDS):
        twister.words[i] = word
        word = 1812433253U * (word ^ (word >> 30)) + i + 1
    twister.position = 0


cdef inline uint32_t next_word(Twister* twister) noexcept nogil:
    cdef int here = twister.position
    cdef int following = here + 1 if here + 1 < N_WORDS else 0
    cdef int middle = here + MIDDLE if here + MIDDLE < N_WORDS else here + MIDDLE - N_WORDS
    cdef uint32_t joined = (twister.words[here] & 0x80000000U) | (twister.words[following] & 0x7FFFFFFFU)
    cdef uint32_t word = twister.words[middle] ^ (joined >> 1) ^ ((joined & 1) * 0x9908B0DFU)
    twister.words[here] = word
    twister.position = following
    word ^= word >> 11
    word ^= (word << 7) & 0x9D2C5680U
    word ^= (word << 15) & 0xEFC60000U
    return word ^ (word >> 18)


cdef inline double next_share(Twister* twister) noexcept nogil:
    """Uniform on [0, 1), from 27 bits and then 26."""
    cdef uint64_t high = next_word(twister) >> 5
    return ((high << 26) + (next_word(twister) >> 6)) * 2.0**-53


cdef class NumpyBootstrap(Bootstrap):
    """Weights, if given, are the probabilities that `choice` would be given."""

    def __init__(self, Py_ssize_t n, Py_ssize_t n_draws, const double[::1] weights):
        Bootstrap.__init__(self, n, n_draws, weights)
        cdef Py_ssize_t row
        if self.cumulative:
            for row in range(n):
                self.cumulative[row] /= self.cumulative[n - 1]

    cdef void count_draws(self, uint64_t seed, double* counts) noexcept nogil:
        cdef Twister twister
        cdef Py_ssize_t row, n_drawn = 0, mask = (<Py_ssize_t>2 << highest_bit((self.n - 1) | 1)) - 1
        cdef double share
        seed_twister(&twister, seed)
        memset(counts, 0, self.n * sizeof(double))
        while n_drawn < self.n_draws:
            if self.cumulative:
                share = next_share(&twister)
                row = self.guide[min(<Py_ssize_t>(share * self.n), self.n - 1)]
                while self.cumulative[row] <= share:
                    row += 1
            else:
                row = next_word(&twister) & mask
            if row < self.n:
                counts[row] += 1
                n_drawn += 1
