# Points against a run of centres, by their 16-bit codes. A centre has a lane, and a point's words are broadcast from
# where they lie. So any list of points can be scanned without packing it.
#
# A key is half the squared distance between two codes, plus 1 to 2. As a float32, which is never subnormal, it
# carries in its lowest bits the centre's place in the run, so that a minimum finds both.

from libc.stdint cimport int32_t

from fastml._kernels.base.arena cimport Arena
from fastml._kernels.base.floats cimport FLOAT_LANES, fless_bits, fload, fsplat, fstore, fvec, fvmax, fvmin
from fastml._kernels.base.narrow cimport add32, splat32, transpose_step
from fastml._kernels.base.scalar cimport CACHE_LINE, ceil_div, highest_bit, inlined, prefetch, round_up
from fastml._kernels.base.shorts cimport short_dot
from fastml._kernels.base.simd cimport LANES, load, vec
from fastml._kernels.cluster.bounds cimport MOST_BATCH, TwoNearest
from fastml._kernels.cluster.short_codes cimport (
    ShortCode,
    ShortGrid,
    encode,
    fvsqrt,
    with_bits,
    words_of,
    words_to_floats,
)


cdef extern from *:
    enum: HEIGHT "(LANES == 8 ? 8 : 4)"  # points whose sums are in registers together; it divides FLOAT_LANES

cdef enum:
    MOST_HEIGHT = 8
    WORDS_PER_LINE = CACHE_LINE // 4
    # A lane without a centre has a key from 2^29 to 2^30, and these bits of the exponent then raise it above all.
    SPARE_HALF_NORM = 1 << 29
    SPARE_TAG = 0x60000000


cdef struct CodedCentres:  # by place: the centres group by group, and spare lanes to the end of the last vector
    Py_ssize_t n_words
    int32_t* words  # (vectors, n_words, FLOAT_LANES), of the negated levels
    int32_t* half_norms
    int32_t* tags  # the place within its group
    float* residuals
    float* excesses
    int32_t tag_mask
    float worst_residual


cdef inline int allocate_centres(
    CodedCentres* centres, Arena arena, Py_ssize_t k, Py_ssize_t d, Py_ssize_t group_size
) except -1:
    cdef Py_ssize_t place, n_places = round_up(k, FLOAT_LANES)
    centres.n_words = ceil_div(d, 2)
    centres.words = <int32_t*>arena.allocate_zeros(n_places * centres.n_words, sizeof(int32_t))
    centres.half_norms = arena.new_int32s(n_places)
    centres.tags = arena.new_int32s(n_places)
    centres.residuals = arena.new_floats(k)
    centres.excesses = arena.new_floats(k)
    centres.tag_mask = (2 << highest_bit(group_size)) - 1
    for place in range(n_places):
        centres.half_norms[place] = SPARE_HALF_NORM
        centres.tags[place] = place % group_size if place < k else SPARE_TAG
    return 0


cdef inline int32_t* words_from(const CodedCentres* centres, Py_ssize_t place) noexcept nogil:
    return centres.words + place // FLOAT_LANES * FLOAT_LANES * centres.n_words + place % FLOAT_LANES


cdef inline void set_centre(
    CodedCentres* centres, Py_ssize_t place, const ShortGrid* grid, const double* centre, ShortCode* negated
) noexcept nogil:
    """`negated` is room for one code."""
    cdef int32_t* words = words_from(centres, place)
    cdef Py_ssize_t w
    centres.excesses[place] = encode(grid, centre, -1, negated)
    for w in range(centres.n_words):
        words[w * FLOAT_LANES] = words_of(negated)[w]
    centres.half_norms[place] = negated.half_norm + 1
    centres.residuals[place] = negated.residual


cdef inline void find_worst_residual(CodedCentres* centres, Py_ssize_t k) noexcept nogil:
    cdef Py_ssize_t place
    centres.worst_residual = 0
    for place in range(k):
        centres.worst_residual = max(centres.worst_residual, centres.residuals[place])


cdef inline inlined find_keys(
    int n_vectors, const CodedCentres* centres, Py_ssize_t place, const ShortCode** points, fvec* keys
) noexcept nogil:
    """keys[r * n_vectors + v], for HEIGHT points and one or two vectors of centres from `place`.

    The points FLOAT_LANES further on in the list are fetched meanwhile.
    """
    cdef const int32_t* words = words_from(centres, place)
    cdef Py_ssize_t w, n_words = centres.n_words
    cdef vec totals[MOST_HEIGHT][2]
    cdef vec y[2]
    cdef vec x
    cdef int r, v
    for r in range(HEIGHT):
        prefetch(words_of(points[FLOAT_LANES + r]) + n_words - 1)
        for v in range(n_vectors):
            totals[r][v] = add32(load(centres.half_norms + place + v * FLOAT_LANES), splat32(points[r].half_norm))
    for w in range(n_words):
        if w % WORDS_PER_LINE == 0:
            for r in range(HEIGHT):
                prefetch(<const int32_t*>points[FLOAT_LANES + r] + w)
        for v in range(n_vectors):
            y[v] = load(words + (v * n_words + w) * FLOAT_LANES)
        for r in range(HEIGHT):
            x = splat32(words_of(points[r])[w])
            for v in range(n_vectors):
                totals[r][v] = short_dot(x, y[v], totals[r][v])
    for r in range(HEIGHT):
        for v in range(n_vectors):
            keys[r * n_vectors + v] = words_to_floats(totals[r][v])


cdef inline inlined keep_two_least(
    int n_vectors, const CodedCentres* centres, Py_ssize_t place, const ShortCode** points, fvec* least, fvec* second
) noexcept nogil:
    """Update, lane by lane, the two least keys of HEIGHT points."""
    cdef fvec keys[2 * MOST_HEIGHT]
    cdef fvec key
    cdef int r, v
    find_keys(n_vectors, centres, place, points, keys)
    for r in range(HEIGHT):
        for v in range(n_vectors):
            key = with_bits(keys[r * n_vectors + v], ~centres.tag_mask, load(centres.tags + place + v * FLOAT_LANES))
            second[r] = fvmin(second[r], fvmax(least[r], key))
            least[r] = fvmin(least[r], key)


cdef inline inlined fold_lanes(fvec* least, fvec* second) noexcept nogil:
    """From a vector for each of FLOAT_LANES points to one vector, the first, with a lane for each.

    It is a transposition in which each stage also halves the number of vectors.
    """
    cdef int stage, i, apart
    for stage in range(2 + (LANES > 2) + (LANES > 4)):
        apart = FLOAT_LANES >> (stage + 1)
        for i in range(apart):
            transpose_step(sizeof(float), apart, <vec*>least + i)
            transpose_step(sizeof(float), apart, <vec*>second + i)
            second[i] = fvmin(fvmin(second[i], second[i + apart]), fvmax(least[i], least[i + apart]))
            least[i] = fvmin(least[i], least[i + apart])


cdef inline fvec least_length(fvec key) noexcept nogil:
    """Between the codes. Here and below, 2^-20 covers the roundings in float32 and in the exact distances."""
    return fvsqrt(fvmax(key + key - fsplat(4), fsplat(0))) * fsplat(1 - 2.0 ** -20)


cdef inline void two_nearest_codes(
    const CodedCentres* centres, Py_ssize_t start, Py_ssize_t end, const ShortCode** points, TwoNearest* found
) noexcept nogil:
    """Scan the group of places from `start` to `end` for FLOAT_LANES points. The bounds are in steps of the grid."""
    cdef fvec least[MOST_BATCH]
    cdef fvec second[MOST_BATCH]
    cdef float residuals[MOST_BATCH]
    cdef Py_ssize_t place = start
    cdef int r, part
    for r in range(FLOAT_LANES):
        least[r] = second[r] = fsplat(1e30)
        residuals[r] = points[r].residual
    while place < end:
        for part in range(FLOAT_LANES // HEIGHT):
            r = part * HEIGHT
            if end - place > FLOAT_LANES:
                keep_two_least(2, centres, place, points + r, least + r, second + r)
            else:
                keep_two_least(1, centres, place, points + r, least + r, second + r)
        place += 2 * FLOAT_LANES
    fold_lanes(least, second)

    cdef fvec error = (fload(residuals) + fsplat(centres.worst_residual)) * fsplat(1 + 2.0 ** -20)
    cdef fvec key = with_bits(least[0], ~centres.tag_mask, splat32(0))
    cdef float untagging = 2 + centres.tag_mask * 2.0 ** -22  # twice the most that a key was before it lost its bits
    fstore(<float*>found.places, with_bits(least[0], centres.tag_mask, splat32(0)))
    fstore(found.low, least_length(key) - error)
    fstore(found.second_low, least_length(with_bits(second[0], ~centres.tag_mask, splat32(0))) - error)
    fstore(found.high, fvsqrt(key * fsplat(untagging)) * fsplat(1 + 2.0 ** -20) + error)


cdef inline void codes_within(
    const CodedCentres* centres, Py_ssize_t place, const ShortCode** points, const float* upper, unsigned* lanes
) noexcept nogil:
    """For each of HEIGHT points, a bit for each of a vector of places whose centre may be within its `upper`."""
    cdef fvec keys[MOST_HEIGHT]
    cdef double length
    cdef int r
    find_keys(1, centres, place, points, keys)
    for r in range(HEIGHT):
        length = <double>upper[r] + points[r].residual + centres.worst_residual
        lanes[r] = fless_bits(keys[r], fsplat(<float>min((0.5 * length * length + 3) * (1 + 2.0 ** -20), 1e30)))
