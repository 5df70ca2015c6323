cimport cython
from libc.stdint cimport int32_t, uint8_t, uint32_t, uint64_t

from fastml._kernels.base.pool cimport Job, Task
from fastml._kernels.boosting.histogram cimport Gradients, RowList, Sums
from fastml._kernels.boosting.splits cimport Parent, Split, SplitRules
from fastml._kernels.boosting.table cimport MOST_BINS, BinnedTable


cdef struct GrowthOptions:
    Py_ssize_t max_leaves, max_depth, least_count
    double least_curvature, l2, smoothing  # as in SplitRules, but in the gradients' own units
    double learning_rate
    double feature_share  # of the allowed columns, that each node draws
    Py_ssize_t most_interacting  # columns on a path from the root; 0 for any number
    double quantile  # of its residuals, that a leaf takes; NaN for a Newton step
    bint is_exponential  # the curvature can grow e-fold for each unit of the score

cdef struct Lesson:  # what one tree learns from
    const float* pairs  # (n_training, 2), as in Gradients
    double gradient_bound, curvature_bound  # the sums of their sizes
    double dispersion  # the sum of the squared gradients, over that of the curvatures
    double* scores  # IN and OUT (n_rows,)
    const double* targets  # (n_rows,)
    const double* weights  # (n_rows,), or null
    uint64_t seed

cdef struct GrowingNode:
    Sums total
    Split split
    double step, lower, upper
    double gain  # of its split
    Sums* histogram  # or null, if it was not worth keeping
    int32_t parent, left, depth  # the right child follows the left
    int32_t size, position  # of its subtree, and its place in depth-first order

cdef struct Span:  # of `rows`
    uint32_t start, count

cdef struct Search:  # for a node's best split
    Py_ssize_t node
    Parent parent
    Sums* histogram
    bint is_wanted  # or else its histogram serves only to find its sibling's


@cython.final
cdef class Grower(Job):
    cdef BinnedTable table
    cdef GrowthOptions options
    cdef const uint8_t* groups  # (n_groups, n_columns): the columns that may interact
    cdef Py_ssize_t n_groups
    cdef int most_threads

    cdef Lesson lesson
    cdef Gradients gradients
    cdef SplitRules rules
    cdef GrowingNode* nodes
    cdef Py_ssize_t n_nodes, most_nodes
    cdef double* gains  # a heap of the leaves that can be split, with `waiting`
    cdef Py_ssize_t* waiting
    cdef Py_ssize_t n_waiting

    cdef uint32_t* rows  # (n_rows,); in each block, a node's rows are a run
    cdef Py_ssize_t n_blocks, n_training_blocks, longest_block
    cdef Py_ssize_t* block_starts  # (n_blocks + 1,)
    cdef Span* spans  # (n_blocks, most_nodes)
    cdef Sums* block_totals
    cdef uint32_t* spare_rows  # (most_threads, longest_block)
    cdef uint8_t* sparse_bins  # likewise
    cdef uint64_t* flags  # (most_threads, n_flags), for `partition`
    cdef Py_ssize_t n_flags
    cdef Py_ssize_t divided  # the node whose rows are being divided
    cdef uint8_t goes_left[MOST_BINS]

    cdef Py_ssize_t n_entries  # in a histogram
    cdef Sums** free_histograms
    cdef Py_ssize_t n_free_histograms
    cdef Sums* partial_histograms  # (n_partials, n_entries): a thread's, of the rows that it took
    cdef int n_partials
    cdef uint8_t* is_started  # by partial histogram

    cdef Search searches[2]
    cdef int n_searches
    cdef bint subtracts, by_rows
    cdef Py_ssize_t n_dense_bands
    cdef Split* candidates  # (bands, 2)
    cdef uint8_t* allowed  # (2, n_columns)
    cdef int32_t* columns  # (n_columns,), to list some in

    cdef double* residuals  # (2, n_training), with their weights, leaf by leaf
    cdef Py_ssize_t* residual_starts  # by node

    cdef int plan_blocks(self) except -1
    cdef int plan_histograms(self) except -1
    cdef int grow(self, Lesson lesson) except -1 nogil
    cdef object records(self)
    cdef int spread(self, Task task, Py_ssize_t n_chunks, double nanoseconds) except -1 nogil
    cdef RowList rows_of(self, Py_ssize_t node, Py_ssize_t block) noexcept nogil
    cdef void choose_units(self) noexcept nogil
    cdef void start_block(self, Py_ssize_t block, int worker) noexcept nogil
    cdef void add_node(self, Py_ssize_t parent, Sums total, double lower, double upper) noexcept nogil
    cdef bint can_split(self, Py_ssize_t node) noexcept nogil
    cdef int split(self, Py_ssize_t node) except -1 nogil
    cdef void divide_block(self, Py_ssize_t block, int worker) noexcept nogil
    cdef void add_search(self, Py_ssize_t node, Sums* histogram) noexcept nogil
    cdef const uint8_t* choose_columns(self, Py_ssize_t node, uint8_t* allowed) noexcept nogil
    cdef void allow_interactions(self, Py_ssize_t node, uint8_t* allowed) noexcept nogil
    cdef int divide_and_search(self) except -1 nogil
    cdef void conclude(self, int which) noexcept nogil
    cdef Sums* take_histogram(self) noexcept nogil
    cdef void release(self, Sums* histogram) noexcept nogil
    cdef Py_ssize_t first_quad(self, Py_ssize_t band) noexcept nogil
    cdef void fill(self, Py_ssize_t band, RowList rows, Sums* histogram, int worker) noexcept nogil
    cdef void fill_block(self, Py_ssize_t block, int worker) noexcept nogil
    cdef void gather_band(self, Py_ssize_t band, const Search* search, int worker) noexcept nogil
    cdef void search_band(self, Py_ssize_t band, int worker) noexcept nogil
    cdef void take_newton_steps(self) noexcept nogil
    cdef int take_quantiles(self) except -1 nogil
    cdef void take_quantile(self, Py_ssize_t node, int worker) noexcept nogil
    cdef void update_scores(self, Py_ssize_t block, int worker) noexcept nogil
