from fastml._kernels.distance.tile cimport Walk, Workspace
from fastml._kernels.neighbors.bands cimport Home, Route
from fastml._kernels.neighbors.filters cimport FilteredRow
from fastml._kernels.neighbors.search cimport NeighborSearch
from fastml._kernels.neighbors.shortlist cimport Shortlist
from fastml._kernels.neighbors.top_k cimport Nearest


cdef enum:
    MOST_FILTERS = 3
    QUEUE = 8  # pairs that wait for a filter's checker, while their columns are fetched from memory
    SPARE_PAIRS = 256  # room for further shortlists, so that pairs are measured in full vectors


cdef struct ScanQuery:  # one row of the band in hand
    Py_ssize_t row
    Py_ssize_t next_barred
    Nearest best
    Shortlist shortlist
    FilteredRow filtered
    Py_ssize_t n_survivors  # of the filter in use


cdef struct Hit:
    ScanQuery* query  # null for none
    Py_ssize_t column
    double key


cdef struct Scanner:  # one worker's state
    void* search  # the NeighborSearch
    Py_ssize_t capacity  # of a shortlist
    Workspace* workspace
    Workspace* filter_workspaces[MOST_FILTERS]
    ScanQuery* queries  # (most_rows,)
    Home* homes  # (most_rows,), if there are cells
    Route route
    Walk walk
    void* filter  # the Filter that the walk is over, or null
    Hit queue[QUEUE]
    size_t n_queued
    # The pairs that have left the shortlists to be measured. Each array is (capacity + SPARE_PAIRS,).
    Py_ssize_t n_pairs
    ScanQuery** pair_queries
    Py_ssize_t* pair_rows
    Py_ssize_t* pair_columns
    double* pair_keys


cdef void scan_block(NeighborSearch search, Scanner* scanner) noexcept nogil
cdef void empty_queue(NeighborSearch search, Scanner* scanner) noexcept nogil
cdef void measure_shortlists(
    NeighborSearch search, Scanner* scanner, ScanQuery* queries, Py_ssize_t n_rows, Py_ssize_t may_stay
) noexcept nogil
