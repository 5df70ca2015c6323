"""The tile: a cache-sized block of distances between some rows of X and some rows of Y (its columns).

A consumer opens a workspace for each worker, takes rows, and walks over the columns (see tile.pxd), getting the keys of
a few of those rows at a time. A key is a distance less its finish, such as a square root.
"""

from libc.math cimport INFINITY, NAN, isnan
from libc.string cimport memcpy, memset

from fastml._kernels.arrays.extent cimport extent
from fastml._kernels.arrays.rows cimport Form, Rows, Word
from fastml._kernels.base.arena cimport Arena
from fastml._kernels.base.narrow cimport PANEL, STRIPE
from fastml._kernels.base.pool cimport Job
from fastml._kernels.base.scalar cimport CACHE_LINE, ceil_div, prefetch, round_up
from fastml._kernels.base.simd cimport LANES, iota, less, load, splat, store, vec, vselect
from fastml._kernels.distance.listed_pairs cimport measure_listed_pairs, multiply_listed_pairs, prefetch_rows
from fastml._kernels.distance.metric_kernel cimport (
    BOOLEAN,
    IN_REGISTERS,
    LOGARITHMIC,
    MONOTONE,
    ON_DIFFERENCES,
    Finish,
    Formula,
    MetricSpec,
    Step,
    distances_of,
    has_trait,
    in_float32,
    measure,
)
from fastml._kernels.distance.panels cimport MOST_SHORT_WORDS, MOST_SIDE, pack_group, pack_short

cdef enum:
    PITCH = 8 * LANES * PANEL  # the bytes in PANEL vectors
    PANEL_BYTES = 50_000 * LANES  # the columns taken at once stay in the second-level cache, which grows with vectors
    ROW_BYTES = 4_000_000  # more rows at once would repay packing better, but take more memory if they are converted
    MOST_TAKEN = 512  # rows or columns at once, however short they are
    LONG_ROW_WORDS = 4096  # from here on, a panel's empty lanes would waste a megabyte
    LEAST_PREFETCHED_WORDS = 8
    LONGEST_PREFETCHED_ROW = 2048  # bytes
    MOST_WORKSPACE_BYTES = 2_000_000_000  # in all; huge workspaces mean fewer workers


cdef Workspace* new_workspace(
    Tile tile, Arena arena, Py_ssize_t n_rows, Py_ssize_t n_columns, Py_ssize_t block_rows
) except NULL:
    cdef Workspace* workspace = <Workspace*>arena.allocate_zeros(1, sizeof(Workspace))
    # Whole panels of the narrowest words, and a vector more so that rows are not a multiple of 4 kB apart.
    workspace.stride = round_up(max(n_columns, 1), 2 * LANES * PANEL) + LANES
    workspace.block = arena.new_doubles(block_rows * workspace.stride)
    tile.allocate_buffers(arena, workspace, n_rows, n_columns)
    return workspace


cdef class Tile(Arena):
    """The interface that consumers see, whether the distances are computed or stored."""

    cdef Workspace** open(self, Job job, Py_ssize_t n_rows, Py_ssize_t n_columns, Py_ssize_t block_rows) except NULL:
        """A workspace for each of the job's workers, to take up to so many rows and columns and fill `block_rows`.

        The job owns them. It loses workers if they would take too much memory.
        """
        cdef Workspace** workspaces = <Workspace**>job.allocate(job.n_threads, sizeof(Workspace*))
        cdef Py_ssize_t worker, before = job.n_allocated
        workspaces[0] = new_workspace(self, job, n_rows, n_columns, block_rows)
        cdef Py_ssize_t affordable = MOST_WORKSPACE_BYTES // (job.n_allocated - before)
        job.n_threads = <int>max(1, min(<Py_ssize_t>job.n_threads, affordable))
        for worker in range(1, job.n_threads):
            workspaces[worker] = new_workspace(self, job, n_rows, n_columns, block_rows)
        return workspaces

    cdef int allocate_buffers(
        self, Arena arena, Workspace* workspace, Py_ssize_t n_rows, Py_ssize_t n_columns
    ) except -1:
        """Give a new workspace what this kind of tile needs besides the block."""
        return 0

    cdef void take_rows(
        self, Workspace* workspace, const Py_ssize_t* index, Py_ssize_t start, Py_ssize_t count
    ) noexcept nogil:
        workspace.rows = Selection(index, start, count)

    cdef void take_columns(
        self, Workspace* workspace, const Py_ssize_t* index, Py_ssize_t start, Py_ssize_t count
    ) noexcept nogil:
        workspace.columns = Selection(index, start, count)

    cdef void fill(self, Workspace* workspace, Py_ssize_t first, Py_ssize_t count) noexcept nogil:
        """Put in the block the keys of `count` of the rows taken, from the `first`."""

    cdef void pad_block(self, Workspace* workspace, Py_ssize_t count) noexcept nogil:
        """Make the lanes past the last column NaN, so that no comparison picks them."""
        cdef Py_ssize_t _, used = workspace.columns.count % LANES
        cdef double* last = workspace.block + workspace.columns.count - used
        if used:
            for _ in range(count):
                store(last, vselect(less(iota(), splat(used)), load(last), splat(NAN)))
                last += workspace.stride

    cdef void to_distances(self, Workspace* workspace, Py_ssize_t count) noexcept nogil:
        """Finish the keys in the block's first `count` rows."""
        cdef Finish finish = self.finish
        cdef Py_ssize_t r, v, n_vectors = ceil_div(workspace.columns.count, LANES)
        cdef double* row
        if finish != Finish.SAME:
            for r in range(count):
                row = workspace.block + r * workspace.stride
                for v in range(workspace.unwanted // LANES, n_vectors):
                    store(row + v * LANES, distances_of(finish, load(row + v * LANES)))


cdef Word exact_word(Rows X, Rows Y) noexcept:
    """The integer word that holds both sides, if they are integers too large for doubles. Else DOUBLES."""
    if X.form != Form.PLAIN or X.kind == b"f" or Y.kind == b"f" or not max(X.greatest, Y.greatest) >= 2.0 ** 53:
        return Word.DOUBLES
    if X.kind != b"i" and Y.kind != b"i":
        return Word.UNSIGNED
    if (X.kind == b"i" or X.greatest < 2.0 ** 63) and (Y.kind == b"i" or Y.greatest < 2.0 ** 63):
        return Word.SIGNED
    return Word.DOUBLES


cdef inline void prefetch_run(Rows rows, Py_ssize_t start, Py_ssize_t count) noexcept nogil:
    """Packing reads many short rows side by side, which the hardware does not see to be one run of memory."""
    cdef Py_ssize_t line
    if rows.stride <= LONGEST_PREFETCHED_ROW:
        for line in range(min(count, rows.n - start) * rows.stride // CACHE_LINE):
            prefetch(rows.data + start * rows.stride + line * CACHE_LINE)


cdef double cost_of_pair(const MetricSpec* spec, Py_ssize_t row_bytes) noexcept:
    """Nanoseconds, roughly."""
    cdef double effort = 4
    if has_trait(spec.step, LOGARITHMIC):
        effort = 40
    elif has_trait(spec.step, IN_REGISTERS) and spec.weights == NULL:
        effort = 1
    return (3 + row_bytes * effort / 50.0) / LANES


cdef class PointTile(Tile):
    """Distances computed from dense points: in float64, unless `float32` allows less."""

    def __init__(self, Formula formula not None, Rows X not None, Rows Y not None, bint float32=False):
        if X.d != Y.d:
            raise ValueError(f"The points have {X.d} and {Y.d} features.")
        self.formula = formula
        self.X, self.Y = X, Y
        self.spec = formula.spec
        self.spec.depth = X.d - 1 if has_trait(formula.spec.step, BOOLEAN) else X.d
        self.spec.finite = X.greatest < INFINITY and Y.greatest < INFINITY
        cdef Word word = self.choose_arithmetic(float32)
        cdef bint doubles = word == Word.DOUBLES
        self.squared = self.spec.step == Step.SQUARE
        self.geometric = doubles and self.spec.step in (Step.SQUARE, Step.ABSOLUTE) and formula.weights is None
        self.monotone = doubles and has_trait(formula.spec.step, MONOTONE)
        self.configure(word, word, sizeof(float) if word == Word.FLOATS else sizeof(double), X.d)

    cdef Word choose_arithmetic(self, bint float32) noexcept:
        """Suit `spec` to the data, and return the word that rows are to be read as.

        The range of the data only says whether some pair could need care. Pairs that need none keep their bits.
        """
        cdef Rows X = self.X, Y = self.Y
        cdef Step step = self.spec.step
        cdef Word word = exact_word(X, Y) if has_trait(step, ON_DIFFERENCES) else Word.DOUBLES
        cdef bint in_range
        self.spec.integers = word != Word.DOUBLES
        if float32 and in_float32(step) != step and self.spec.weights == NULL:
            in_range = X.form != Form.PLAIN or magnitudes_within(X, Y, 1e-11, 1e17)  # of float32, once squared
            if in_range or not (X.room(Word.FLOATS) or Y.room(Word.FLOATS)):  # or the data are float32 already
                self.spec.step = in_float32(step)
                self.spec.guarded = not in_range
                return Word.FLOATS
        if step == Step.SQUARE and self.spec.finish == Finish.ROOT:
            if self.spec.scales == NULL:
                in_range = squares_stay_in_range(X, Y)
            else:  # the scales and the data may each take half of the exponent's range
                least, greatest = extent(self.formula.scales)
                if not (1e-70 < least and greatest < 1e70):
                    self.spec.weights = NULL  # they are out of range, and the scales are not
                in_range = self.spec.weights != NULL and magnitudes_within(X, Y, 1e-65, 1e70)
            if not in_range:
                self.spec.step = Step.SCALED_SQUARE
                self.spec.finish = Finish.SAME
        return word

    cdef void configure(self, Word row_word, Word column_word, int word_size, Py_ssize_t n_words) noexcept:
        """Set the tile's shape, once X, Y and `spec` are known."""
        cdef Py_ssize_t row_bytes = max(n_words, 1) * word_size
        self.row_word, self.column_word = row_word, column_word
        self.word_size = word_size
        self.n_words = n_words
        self.n_rows, self.n_columns = self.X.n, self.Y.n
        self.finish = self.spec.finish
        self.panel_columns = PITCH // word_size
        cdef Py_ssize_t most_columns = min(PANEL_BYTES // row_bytes, <Py_ssize_t>MOST_TAKEN)
        cdef Py_ssize_t most_rows = min(ROW_BYTES // row_bytes, <Py_ssize_t>MOST_TAKEN)
        self.width = max(1, most_columns // self.panel_columns) * self.panel_columns
        self.height = max(1, most_rows // STRIPE) * STRIPE
        self.cost = cost_of_pair(&self.spec, row_bytes)

    cdef int allocate_buffers(
        self, Arena arena, Workspace* workspace, Py_ssize_t n_rows, Py_ssize_t n_columns
    ) except -1:
        cdef Py_ssize_t n_panels = 0 if self.resident else ceil_div(n_columns, self.panel_columns)
        cdef Py_ssize_t n_fetched = 2 * LANES  # at once, by `pack` and `pairs`
        if self.n_rows == 1:  # two vectors may be very long
            n_fetched = min(n_fetched, self.n_columns)
        workspace.pitch = PITCH
        if not self.resident and self.n_words >= LONG_ROW_WORDS:
            # With less than a panel of columns in all, the pitch shrinks, and the empty lanes read their neighbours.
            workspace.pitch = min(workspace.pitch, n_columns * self.word_size)
        workspace.row_words = <const char**>arena.allocate(n_rows, sizeof(char*))
        workspace.row_buffer = <char*>arena.allocate(max(n_rows, n_fetched), self.X.room(self.row_word))
        workspace.column_buffer = <char*>arena.allocate(n_fetched, self.Y.room(self.column_word))
        workspace.own_panels = <char*>arena.new_bytes(n_panels * self.n_words * workspace.pitch + PITCH)
        return 0

    cdef void take_rows(
        self, Workspace* workspace, const Py_ssize_t* index, Py_ssize_t start, Py_ssize_t count
    ) noexcept nogil:
        workspace.rows = Selection(index, start, count)
        self.X.fetch(index, start, count, self.row_word, workspace.row_buffer, workspace.row_words)

    cdef void take_columns(
        self, Workspace* workspace, const Py_ssize_t* index, Py_ssize_t start, Py_ssize_t count
    ) noexcept nogil:
        workspace.columns = Selection(index, start, count)
        if self.resident:
            workspace.panels = self.resident + start * self.n_words * self.word_size
        else:
            workspace.panels = workspace.own_panels
            self.pack(workspace, workspace.columns, workspace.own_panels, workspace.pitch)

    cdef void pack(self, Workspace* workspace, Selection columns, char* panels, Py_ssize_t pitch) noexcept nogil:
        """Transpose columns into panels, a vector's worth at a time."""
        cdef const char* fetched[MOST_SIDE]
        cdef Py_ssize_t side = sizeof(vec) // self.word_size, panel_bytes = self.n_words * pitch
        cdef Py_ssize_t done = 0, group = 0, count
        cdef char* target
        if self.n_words <= MOST_SHORT_WORDS and self.word_size == sizeof(double) and not self.Y.room(self.column_word):
            pack_short(self.n_words, self.Y, columns.index, columns.start, columns.count, panels)
            return
        if columns.count % self.panel_columns:  # stray bits in empty lanes could be slow subnormals
            memset(panels + columns.count // self.panel_columns * panel_bytes, 0, panel_bytes)
        while done < columns.count:
            count = min(side, columns.count - done)
            if not columns.index:
                prefetch_run(self.Y, columns.start + done + side, side)
            self.Y.fetch(columns.index, columns.start + done, count, self.column_word, workspace.column_buffer, fetched)
            target = panels + group // PANEL * panel_bytes + group % PANEL * sizeof(vec)
            pack_group(self.word_size, fetched, count, self.n_words, target, pitch)
            done += side
            group += 1

    cdef void fill(self, Workspace* workspace, Py_ssize_t first, Py_ssize_t count) noexcept nogil:
        cdef const char** rows = workspace.row_words + first
        cdef Py_ssize_t panel_bytes = self.n_words * workspace.pitch
        cdef Py_ssize_t n_skipped = workspace.unwanted // self.panel_columns if workspace.unwanted else 0
        cdef Py_ssize_t column = n_skipped * self.panel_columns
        cdef const char* panel = workspace.panels + n_skipped * panel_bytes
        while column < workspace.columns.count:
            measure(&self.spec, rows, count, panel, workspace.pitch, workspace.block + column, workspace.stride)
            panel += panel_bytes
            column += self.panel_columns
        self.pad_block(workspace, count)

    cdef int keep_packed(self) except -1:
        """Pack all of Y once, before any workspace is opened. Columns must then be taken in whole panels, in order."""
        cdef Workspace workspace
        workspace.column_buffer = <char*>self.allocate(2 * LANES, self.Y.room(self.column_word))
        self.resident = <char*>self.allocate(self.n_columns // self.panel_columns + 1, self.n_words * PITCH)
        with nogil:
            self.pack(&workspace, Selection(NULL, 0, self.n_columns), self.resident, PITCH)
        return 0

    cdef void repack(self, Workspace* workspace, Py_ssize_t column) noexcept nogil:
        """Follow a change to one row of Y, after `keep_packed`."""
        cdef const char* row
        cdef Py_ssize_t place = column % self.panel_columns, size = self.word_size
        cdef char* target = self.resident + ((column - place) * self.n_words + place) * size
        self.Y.fetch(NULL, column, 1, self.column_word, workspace.column_buffer, &row)
        pack_group(self.word_size, &row, 1, self.n_words, target, PITCH)

    cdef void pairs(
        self, Workspace* workspace, const Py_ssize_t* rows, const Py_ssize_t* columns, Py_ssize_t count, double* keys
    ) noexcept nogil:
        """The keys of listed pairs, the same as `fill` gives. Rows and columns must then be taken again.

        Unless the tile is `geometric` or sums products, the workspace needs room for one row and one column.
        """
        cdef const char* x[MOST_SIDE]
        cdef const char* y[MOST_SIDE]
        cdef vec found[2]
        cdef Word x_word = Word.DOUBLES if self.X.room(Word.FLOATS) else Word.FLOATS  # float32 is read in place
        cdef Word y_word = Word.DOUBLES if self.Y.room(Word.FLOATS) else Word.FLOATS
        cdef Py_ssize_t done = 0, some, j
        cdef bint products = self.spec.step == Step.PRODUCT
        if not self.geometric and not products:
            workspace.unwanted = 0
            for j in range(count):
                self.take_rows(workspace, rows, j, 1)
                self.take_columns(workspace, columns, j, 1)
                self.fill(workspace, 0, 1)
                keys[j] = workspace.block[0]
            return
        if products and x_word != y_word:
            x_word = y_word = Word.DOUBLES
        while done < count:
            some = min(2 * LANES, count - done)
            if self.n_words >= LEAST_PREFETCHED_WORDS:
                prefetch_rows(self.Y, columns, done + some, min(done + 4 * LANES, count))
            self.X.fetch(rows, done, some, x_word, workspace.row_buffer, x)
            self.Y.fetch(columns, done, some, y_word, workspace.column_buffer, y)
            for j in range(some, 2 * LANES):  # empty lanes repeat the first pair
                x[j], y[j] = x[0], y[0]
            if products and x_word == Word.FLOATS:
                multiply_listed_pairs(True, x, y, self.n_words, some, found)
            elif products:
                multiply_listed_pairs(False, x, y, self.n_words, some, found)
            elif self.squared:
                measure_listed_pairs(Step.SQUARE, x_word, y_word, x, y, self.n_words, some, found)
            else:
                measure_listed_pairs(Step.ABSOLUTE, x_word, y_word, x, y, self.n_words, some, found)
            if some == 2 * LANES:  # a copy of constant size needs no call
                memcpy(keys + done, found, sizeof(found))
            else:
                memcpy(keys + done, found, some * sizeof(double))
            done += some
        if not isnan(self.spec.undefined):
            for j in range(count):
                if isnan(keys[j]):
                    keys[j] = self.spec.undefined
