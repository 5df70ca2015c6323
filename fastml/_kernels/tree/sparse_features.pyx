"""A sparse matrix and the ranks of its entries.

A large node reads the columns that it draws, and keeps the entries in its own rows. A small one instead goes through
its rows once, and links their entries by feature.
"""

cimport cython
cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t

from fastml._kernels.base.arena cimport Arena
from fastml._kernels.base.counting_sort cimport claim_place, open_buckets
from fastml._kernels.base.pool cimport Job, Task
from fastml._kernels.base.scalar cimport ceil_div
from fastml._kernels.tree.feature_matrix cimport USUAL_ROW, Column, EntryLink, FeatureMatrix, NodeRows
from fastml._kernels.tree.sort cimport Entry, item_of, key_of, make_entry, ordered_bits, rank_values

cnp.import_array()

cdef enum:
    LINKING_COST = 4  # of an entry, relative to passing over one in a column
    N_CHUNKS = 256  # of columns to rank
    ROWS_BETWEEN_POLLS = 1 << 8  # for Ctrl-C


@cython.final
cdef class SparseFeatures(FeatureMatrix):
    """From the arrays of a checked `Csr` with fewer than 2^31 entries. Without `ranked`, only values can be read."""

    cdef const void* data  # by entry
    cdef bint float32
    cdef const int32_t* feature_of  # by entry
    cdef const int64_t* row_start  # (n + 1,)
    cdef int64_t* column_start  # (d + 2,)
    cdef Entry* by_column  # an entry's number as the key, and its row
    cdef uint32_t* ranks  # by entry
    cdef uint32_t* zero_rank  # (d,)

    def __init__(self, cnp.ndarray data, cnp.ndarray indices, cnp.ndarray indptr, Py_ssize_t d, bint ranked):
        cdef Ranker job = Ranker.__new__(Ranker)
        cdef Py_ssize_t n_entries = data.shape[0], row, entry, feature
        self.keep_alive((data, indices, indptr))
        self.n, self.d = indptr.shape[0] - 1, d
        self.data = cnp.PyArray_DATA(data)
        self.float32 = cnp.PyArray_ITEMSIZE(data) == sizeof(float)
        self.feature_of = <const int32_t*>cnp.PyArray_DATA(indices)
        self.row_start = <const int64_t*>cnp.PyArray_DATA(indptr)
        self.column_start = self.new_int64s(d + 2)
        self.by_column = <Entry*>self.allocate(n_entries, sizeof(Entry))
        with nogil:
            open_buckets(self.feature_of, n_entries, d, self.column_start)
            for row in range(self.n):
                if row % ROWS_BETWEEN_POLLS == 0:
                    job.check()
                for entry in range(self.row_start[row], self.row_start[row + 1]):
                    self.by_column[claim_place(self.column_start, self.feature_of[entry])] = make_entry(entry, row)
        if not ranked:
            return
        self.ranks = <uint32_t*>self.allocate(n_entries, sizeof(uint32_t))
        self.zero_rank = <uint32_t*>self.allocate(d, sizeof(uint32_t))
        job.X = self
        job.plan(20.0 * (n_entries + d))
        for feature in range(d):
            job.stride = max(job.stride, self.column_start[feature + 1] - self.column_start[feature] + 1)
        job.values = <uint64_t*>job.allocate(job.n_threads * job.stride, sizeof(uint64_t))
        job.entries = <Entry*>job.allocate(job.n_threads * job.stride, sizeof(Entry))
        job.scratch = <Entry*>job.allocate(job.n_threads * job.stride, sizeof(Entry))
        with nogil:
            job.run(<Task>Ranker.rank_chunk, N_CHUNKS)

    cdef inline double value_of(self, Py_ssize_t entry) noexcept nogil:
        return (<const float*>self.data)[entry] if self.float32 else (<const double*>self.data)[entry]

    cdef int init_node_rows(self, NodeRows* node, Arena arena, Py_ssize_t max_features) except -1:
        node.most_links = <Py_ssize_t>(<double>self.row_start[self.n] * max_features / self.d / LINKING_COST)
        node.links = <EntryLink*>arena.allocate(node.most_links + 1, sizeof(EntryLink))
        node.listed = arena.new_int32s(min(node.most_links, self.d) + 1)
        node.first_link = <uint32_t*>arena.allocate_zeros(self.d, sizeof(uint32_t))
        node.item_of_row = <uint32_t*>arena.allocate_zeros(self.n, sizeof(uint32_t))
        return 0

    cdef void open_node(self, NodeRows* node) noexcept nogil:
        cdef Py_ssize_t i, entry, feature, n_links = 0, n_features = 0
        for i in range(node.n_features):
            node.first_link[node.listed[i]] = 0
        for i in range(node.count):
            node.item_of_row[node.rows[i]] = i
            if n_links <= node.most_links:
                n_links += self.row_start[node.rows[i] + 1] - self.row_start[node.rows[i]]
        node.features = NULL
        if n_links <= node.most_links:
            node.features = node.listed
            for i in range(node.count - 1, -1, -1):  # so that each list rises
                for entry in range(self.row_start[node.rows[i]], self.row_start[node.rows[i] + 1]):
                    feature = self.feature_of[entry]
                    node.listed[n_features] = feature
                    n_features += node.first_link[feature] == 0
                    node.links[n_links] = EntryLink(entry, i, node.first_link[feature])
                    node.first_link[feature] = n_links
                    n_links -= 1
        node.n_features = n_features

    cdef Py_ssize_t find_entries(self, const NodeRows* node, Py_ssize_t feature, Entry* found) noexcept nogil:
        """The node's entries of a feature, each as its number and its item. A node's rows rise, and so do these."""
        cdef Py_ssize_t place, count = 0
        cdef uint32_t link = node.first_link[feature], row, item, last = node.count - 1
        while link:
            found[count] = make_entry(node.links[link].entry, node.links[link].item)
            count += 1
            link = node.links[link].next
        if node.features == NULL:
            for place in range(self.column_start[feature], self.column_start[feature + 1]):
                row = item_of(self.by_column[place])
                item = min(node.item_of_row[row], last)  # of any other row, it is left from an earlier node
                found[count] = make_entry(key_of(self.by_column[place]), item)
                count += node.rows[item] == row
        return count

    cdef void read_ranks(self, const NodeRows* node, Py_ssize_t feature, Column* column) noexcept nogil:
        cdef Entry* entries = column.entries
        cdef Py_ssize_t i, count = self.find_entries(node, feature, entries)
        cdef uint32_t zero = self.zero_rank[feature], rank
        cdef uint32_t least = zero if count < node.count else self.ranks[key_of(entries[0])], greatest = least
        for i in range(count):
            rank = self.ranks[key_of(entries[i])]
            entries[i] = make_entry(rank, item_of(entries[i]))
            least = min(least, rank)
            greatest = max(greatest, rank)
        column[0] = Column(entries, count, zero, least, greatest)

    cdef Py_ssize_t read_values(
        self, const NodeRows* node, Py_ssize_t feature, double* values, Entry* entries
    ) noexcept nogil:
        cdef Py_ssize_t i, count = self.find_entries(node, feature, entries)
        for i in range(count):
            values[i] = self.value_of(key_of(entries[i]))
        return count

    cdef double value_at(self, Py_ssize_t row, Py_ssize_t feature) noexcept nogil:
        if row == USUAL_ROW:
            return 0
        cdef Py_ssize_t low = self.row_start[row], high = self.row_start[row + 1] - 1, middle
        while low < high:
            middle = (low + high) // 2
            if self.feature_of[middle] < feature:
                low = middle + 1
            else:
                high = middle
        return self.value_of(low)


@cython.final
cdef class Ranker(Job):
    cdef SparseFeatures X
    cdef Py_ssize_t stride
    cdef uint64_t* values  # (workers, stride), as are the others
    cdef Entry* entries
    cdef Entry* scratch

    cdef void rank_chunk(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef Py_ssize_t feature, width = ceil_div(self.X.d, N_CHUNKS)
        for feature in range(chunk * width, min((chunk + 1) * width, self.X.d)):
            self.rank_column(feature, worker)

    cdef void rank_column(self, Py_ssize_t feature, int worker) noexcept nogil:
        """The column's entries, and one zero after them."""
        cdef const Entry* column = self.X.by_column + self.X.column_start[feature]
        cdef Py_ssize_t i, count = self.X.column_start[feature + 1] - self.X.column_start[feature]
        cdef uint64_t* values = self.values + worker * self.stride
        cdef Entry* entries = self.entries + worker * self.stride
        for i in range(count + 1):
            values[i] = ordered_bits(self.X.value_of(key_of(column[i])) if i < count else 0)
            entries[i] = i
        rank_values(self, worker, values, entries, self.scratch + worker * self.stride, count + 1)
        for i in range(count + 1):
            if item_of(entries[i]) == count:
                self.X.zero_rank[feature] = 1 + key_of(entries[i])
            else:
                self.X.ranks[key_of(column[item_of(entries[i])])] = 1 + key_of(entries[i])
