"""Nearest neighbours by the tile: each block of keys is scanned while it is in cache, and never stored.

With a filter (see filters.pyx) the scan reads bounds instead. It draws up a shortlist for each row, and only the
columns that stay on it are measured exactly. A filter that lets too much through gives way to the next, and the last to
the tile itself. With cells, a band of rows passes over those that are out of reach.

This file leads each band over the columns. bands.pxd cuts up the work, and scanner.pyx reads each block.
"""

from libc.stdint cimport int64_t

from fastml._kernels.arrays.rows cimport Word, pick
from fastml._kernels.base.narrow cimport STRIPE
from fastml._kernels.base.pool cimport Task, atomic_get, atomic_set
from fastml._kernels.base.scalar cimport ceil_div
from fastml._kernels.distance.prefilter_cost cimport SEARCH_SURVIVOR_COST
from fastml._kernels.distance.quantised_tile cimport EncodingBuffers, QuantisedTile
from fastml._kernels.distance.tile cimport PointTile, Selection, Tile, Walk, Workspace, begin_walk, ends_run, next_block
from fastml._kernels.neighbors.bands cimport SCATTERED_STRETCH, Chunking, Home, Route, plan_chunks, scattered_route
from fastml._kernels.neighbors.filters cimport Bounds, Filter, FilteredRow
from fastml._kernels.neighbors.pair_rule cimport MIXED, ceiling_of, has_groups, has_slope, has_weights, node_group
from fastml._kernels.neighbors.scanner cimport (
    MOST_FILTERS,
    SPARE_PAIRS,
    Scanner,
    ScanQuery,
    empty_queue,
    measure_shortlists,
    scan_block,
)
from fastml._kernels.neighbors.search cimport NeighborSearch
from fastml._kernels.neighbors.shortlist cimport Shortlist, clear_shortlist, shortlist_limit
from fastml._kernels.neighbors.top_k cimport Nearest, begin, insert

cdef enum:
    TRIAL_COLUMNS = 192  # a filter's first run, in whole panels: enough to show that it stops nothing
    # Most survivors come early, while the limits are loose. So many for each row do not count against a filter:
    FREE_SHORTLISTS = 2
    COLUMNS_PER_FREE_SURVIVOR = 128
    # Among few columns those free survivors could cost more than the whole search, so a few rows go ahead as scouts.
    SCOUTS = STRIPE
    MOST_SCOUTED_COLUMNS = 16384
    SHORTLIST_ENTRIES = 50_000  # for all the rows that a worker holds; so a greater k means fewer rows
    LEAST_STRETCH = 768  # columns: consecutive cells are scanned together until they have so many
    # Searches come in runs, when the pool is awake, so even a few microseconds are worth sharing.
    NANOSECONDS_PER_THREAD = 3000


cdef class BruteForceSearch(NeighborSearch):
    """`filters` are in order of rising cost.

    `keep_packed` suits many searches for a few rows each, and is needed if points are to move. It allows only one
    filter, a CodeFilter.
    """

    cdef readonly tuple filters
    cdef int n_filters
    cdef void* filter_at[MOST_FILTERS]  # the same, for use without the GIL
    cdef double survivor_costs[MOST_FILTERS]  # in what the filter saves on one pair
    cdef int64_t abandoned[MOST_FILTERS]  # it lets too much through
    cdef int64_t scouted
    cdef QuantisedTile packed_codes  # the filter's tile, if it is kept packed
    cdef Scanner** scanners
    cdef int most_threads
    cdef Py_ssize_t most_rows  # in a band
    cdef Py_ssize_t capacity  # of a shortlist
    cdef Chunking chunking
    cdef double* part_distances  # (n_rows, n_parts, k), if the columns are in parts
    cdef Py_ssize_t* part_indices
    cdef EncodingBuffers encoding_buffers

    cdef Py_ssize_t n_cells  # 0 for none
    cdef const Py_ssize_t[::1] cell_starts
    cdef const double[:, ::1] cell_gaps
    cdef Py_ssize_t* cell_of  # (n,)
    cdef double* cell_groups  # (n_cells,)

    def __init__(self, Tile tile not None, filters=(), bint keep_packed=False):
        cdef Filter filter
        cdef PointTile checker
        cdef Tile successor
        cdef double saving
        cdef int i
        self.tile = tile
        self.filters = tuple(filters)
        self.n_filters = len(self.filters)
        if self.n_filters > (1 if keep_packed else MOST_FILTERS):
            raise ValueError("There are too many filters.")
        for i in range(self.n_filters):
            filter = self.filters[i]
            checker = tile if filter.checker is None else filter.checker
            successor = self.filters[i + 1].tile if i + 1 < self.n_filters else tile
            self.filter_at[i] = <void*>filter
            saving = max(successor.cost - filter.tile.cost, successor.cost / (2 if successor is tile else 8))
            self.survivor_costs[i] = SEARCH_SURVIVOR_COST * checker.cost / saving
            if checker is not tile or (checker.Y.room(Word.FLOATS) and checker.Y.room(Word.DOUBLES)):
                self.survivor_costs[i] *= 2  # a checker mostly waits for memory, and other columns must be converted
        if keep_packed and self.n_filters:
            self.packed_codes = self.filters[0].tile
            self.packed_codes.keep_packed()
        elif keep_packed:
            (<PointTile?>tile).keep_packed()

    def use_cells(self, starts, gaps):
        """Say that cell c is the points from starts[c] up to starts[c + 1], for rows and columns alike.

        No pair between cells a and b has a key below gaps[a, b]. The points must not move.
        """
        cdef Py_ssize_t cell, point
        self.cell_starts = starts
        self.cell_gaps = gaps
        self.n_cells = len(gaps)
        self.cell_of = self.new_indices(self.tile.n_rows)
        self.cell_groups = self.new_doubles(self.n_cells)
        for cell in range(self.n_cells):
            for point in range(self.cell_starts[cell], self.cell_starts[cell + 1]):
                self.cell_of[point] = cell

    @property
    def cost(self):
        """Nanoseconds a pair, roughly."""
        return self.pair_cost()

    @property
    def n_abandoned(self):
        """How many filters have been given up."""
        return sum([self.abandoned[i] for i in range(self.n_filters)])

    cdef double pair_cost(self) noexcept nogil:
        cdef int i
        for i in range(self.n_filters):
            if not atomic_get(&self.abandoned[i]):
                return (<Filter>self.filter_at[i]).tile.cost
        return self.tile.cost

    cdef int allocate_workers(self) except -1:
        cdef Tile tile = self.tile
        cdef Py_ssize_t i, worker, n_part_rows
        cdef Scanner* scanner
        if self.n_cells and (self.rule.barred_starts or has_slope(self.rule.kind)):
            raise ValueError("Cells do not suit this rule.")
        self.capacity = 2 * self.k + 64
        self.most_rows = min(tile.n_rows, tile.height, STRIPE + SHORTLIST_ENTRIES // self.capacity)
        self.plan((tile.n_rows + 10.0) * tile.n_columns * tile.cost)  # packing the columns costs about 10 rows
        cdef Workspace** workspaces = self.open_tile(tile)
        cdef Workspace** filter_workspaces[MOST_FILTERS]
        for i in range(self.n_filters):
            filter_workspaces[i] = self.open_tile(self.filters[i].tile)
        if self.packed_codes is not None:
            self.encoding_buffers = self.packed_codes.y_codes.new_encoding_buffers(self)
        self.most_threads = self.n_threads
        self.scanners = <Scanner**>self.allocate(self.n_threads, sizeof(Scanner*))
        for worker in range(self.n_threads):
            scanner = <Scanner*>self.allocate_zeros(1, sizeof(Scanner))
            scanner.search = <void*>self
            scanner.capacity = self.capacity
            scanner.workspace = workspaces[worker]
            scanner.queries = <ScanQuery*>self.allocate(self.most_rows, sizeof(ScanQuery))
            if self.n_cells:
                scanner.homes = <Home*>self.allocate(self.most_rows, sizeof(Home))
            for i in range(self.n_filters):
                scanner.filter_workspaces[i] = filter_workspaces[i][worker]
            if self.n_filters:
                self.allocate_shortlists(scanner)
            self.scanners[worker] = scanner
        if self.n_threads > 1:
            n_part_rows = 4 * self.n_threads * self.most_rows  # `plan_chunks` makes under 4 chunks a thread with parts
            self.part_distances = self.new_doubles(n_part_rows * self.k)
            self.part_indices = self.new_indices(n_part_rows * self.k)
        return 0

    cdef Workspace** open_tile(self, Tile tile) except NULL:
        return tile.open(self, self.most_rows, min(tile.width, tile.n_columns), STRIPE)

    cdef int allocate_shortlists(self, Scanner* scanner) except -1:
        cdef Py_ssize_t i, n = self.most_rows, k = self.k, capacity = self.capacity
        cdef double* upper_bounds = self.new_doubles(n * k)
        cdef Py_ssize_t* upper_columns = self.new_indices(n * k)
        cdef Bounds* bounds = <Bounds*>self.allocate(n * capacity, sizeof(Bounds))
        cdef Py_ssize_t* columns = self.new_indices(n * capacity)
        cdef Shortlist* shortlist
        for i in range(n):
            shortlist = &scanner.queries[i].shortlist
            shortlist.least_uppers.distances = upper_bounds + i * k
            shortlist.least_uppers.indices = upper_columns + i * k
            shortlist.bounds = bounds + i * capacity
            shortlist.columns = columns + i * capacity
        scanner.pair_queries = <ScanQuery**>self.allocate(capacity + SPARE_PAIRS, sizeof(ScanQuery*))
        scanner.pair_rows = self.new_indices(capacity + SPARE_PAIRS)
        scanner.pair_columns = self.new_indices(capacity + SPARE_PAIRS)
        scanner.pair_keys = self.new_padded_doubles(capacity + SPARE_PAIRS)
        return 0

    cdef int search_rows(self) except -1 nogil:
        cdef double nanoseconds = (self.n_rows + 2.0) * self.tile.n_columns * self.pair_cost()
        self.n_threads = <int>max(1.0, min(<double>self.most_threads, nanoseconds / <double>NANOSECONDS_PER_THREAD))
        cdef bint filtered = self.n_filters and self.packed_codes is None and not self.n_cells
        self.chunking = plan_chunks(self.n_rows, self.tile.n_columns, self.k, self.most_rows, self.n_threads, filtered)
        if self.n_cells:
            self.chunking.part_width = self.tile.n_columns
            self.chunking.n_parts = 1
        cdef Py_ssize_t n_bands = ceil_div(self.n_rows, self.chunking.height)
        self.run(<Task>BruteForceSearch.search_chunk, n_bands * self.chunking.n_parts)
        if self.chunking.n_parts > 1:
            self.merge_parts()
        return 0

    cdef void search_chunk(self, Py_ssize_t chunk, int worker) noexcept nogil:
        cdef Chunking chunking = self.chunking
        cdef Py_ssize_t part = chunk % chunking.n_parts, top = chunk // chunking.n_parts * chunking.height
        cdef Py_ssize_t n_rows = min(chunking.height, self.n_rows - top), n_scouts = 0
        if n_rows >= 4 * SCOUTS and self.needs_scouts():
            n_scouts = SCOUTS
            self.search_band(worker, top, n_scouts, part, True)
            atomic_set(&self.scouted, 1)
        self.search_band(worker, top + n_scouts, n_rows - n_scouts, part, False)

    cdef bint needs_scouts(self) noexcept nogil:
        cdef bint few_columns = self.tile.n_columns <= MOST_SCOUTED_COLUMNS and self.chunking.n_parts == 1
        cdef bint may_abandon = self.n_filters and self.packed_codes is None and not self.n_cells
        return may_abandon and few_columns and not atomic_get(&self.scouted)

    cdef void search_band(
        self, int worker, Py_ssize_t top, Py_ssize_t n_rows, Py_ssize_t part, bint scouting
    ) noexcept nogil:
        cdef ScanQuery* queries = self.scanners[worker].queries
        cdef Chunking chunking = self.chunking
        cdef Py_ssize_t i
        cdef Py_ssize_t left = part * chunking.part_width
        cdef Py_ssize_t right = min(left + chunking.part_width, self.tile.n_columns)
        for i in range(n_rows):
            self.open_query(&queries[i], top + i, part)
        self.scanners[worker].route = Route(left, right, n_rows, 0, 0, 0, 0, 0, 0)
        if self.n_cells:
            self.scanners[worker].route = Route(0, 0, n_rows, self.cell_of[queries[0].row], 0, 0, 0, 0, 0)
        elif self.n_filters and (<Filter>self.filter_at[0]).checker is not None and not self.rule.barred_starts:
            self.scanners[worker].route = scattered_route(left, right, n_rows)  # its survivors are many and costly
        for i in range(self.n_filters):
            if not atomic_get(&self.abandoned[i]) and self.scan_filtered(i, worker, top, n_rows, scouting):
                break
        self.scan_keys(worker, top, n_rows)
        if chunking.n_parts == 1:
            for i in range(n_rows):
                self.close_row(queries[i].row, &queries[i].best)
        if part == 0:
            self.advance(n_rows)

    cdef void open_query(self, ScanQuery* query, Py_ssize_t position, Py_ssize_t part) noexcept nogil:
        """Begin one part of the columns for the row at this position in the search."""
        cdef Py_ssize_t row = pick(self.rows, position), k = self.k
        cdef Py_ssize_t place = (position * self.chunking.n_parts + part) * k
        cdef double radius = ceiling_of(self.rule, row)
        query.row = row
        if self.rule.barred_starts:
            query.next_barred = self.rule.barred_starts[row]
        if self.chunking.n_parts == 1:
            self.open_row(row, &query.best)
        else:
            begin(&query.best, self.part_distances + place, self.part_indices + place, k, radius, self.tile.finish)

    cdef void merge_parts(self) noexcept nogil:
        cdef Nearest best
        cdef Py_ssize_t i, j, row, size = self.chunking.n_parts * self.k
        for i in range(self.n_rows):
            row = pick(self.rows, i)
            self.open_row(row, &best)
            for j in range(i * size, (i + 1) * size):
                insert(&best, self.part_distances[j], self.part_indices[j])
            self.close_row(row, &best)

    cdef void scan_keys(self, int worker, Py_ssize_t top, Py_ssize_t n_rows) noexcept nogil:
        """Offer a band of rows the columns that are left on its route."""
        cdef Scanner* scanner = self.scanners[worker]
        cdef Selection columns
        scanner.filter = NULL
        if not next_columns(self, scanner, worker, &columns):
            return
        self.tile.take_rows(scanner.workspace, self.rows, top, n_rows)
        while True:
            scanner.walk = begin_walk(self.tile, scanner.workspace, self, worker, columns, self.tile.width, STRIPE)
            while next_block(&scanner.walk):
                scan_block(self, scanner)
            if not next_columns(self, scanner, worker, &columns):
                return

    cdef bint scan_filtered(
        self, Py_ssize_t which, int worker, Py_ssize_t top, Py_ssize_t n_rows, bint scouting
    ) noexcept nogil:
        """`scan_keys` through a filter. If too much survives, it leaves the rest of the route and returns False."""
        cdef Scanner* scanner = self.scanners[worker]
        cdef ScanQuery* queries = scanner.queries
        cdef Workspace* workspace = scanner.filter_workspaces[which]
        cdef void* tile = <void*>(<Filter>self.filter_at[which]).tile
        cdef Walk* walk = &scanner.walk
        cdef Selection columns
        cdef Py_ssize_t i, n_survivors, n_costly = 0, n_scanned = 0
        cdef Py_ssize_t width = min((<Tile>tile).width, <Py_ssize_t>TRIAL_COLUMNS)
        cdef Py_ssize_t n_free = FREE_SHORTLISTS * self.capacity + self.tile.n_columns // COLUMNS_PER_FREE_SURVIVOR
        cdef double survivor_cost = self.survivor_costs[which]
        cdef bint pays = True
        scanner.filter = self.filter_at[which]
        (<Tile>tile).take_rows(workspace, self.rows, top, n_rows)
        for i in range(n_rows):
            clear_shortlist(&queries[i].shortlist, self.k)
            queries[i].filtered = FilteredRow(queries[i].row, workspace, workspace.row_words[i])
            queries[i].n_survivors = 0
        while pays and next_columns(self, scanner, worker, &columns):
            walk[0] = begin_walk(<Tile>tile, workspace, self, worker, columns, width, STRIPE)
            while pays and next_block(walk):
                scan_block(self, scanner)
                if ends_run(walk):
                    walk.width = width = (<Tile>tile).width
                    n_scanned += walk.right - walk.left
                    n_survivors = 0
                    for i in range(n_rows):
                        n_survivors += queries[i].n_survivors
                    pays = n_survivors <= n_rows * (n_free + n_scanned / survivor_cost)
        empty_queue(self, scanner)
        if not pays:
            scanner.route.left = walk.right
        measure_shortlists(self, scanner, queries, n_rows, 0)
        for i in range(n_rows):
            n_costly += (queries[i].n_survivors - self.k) * survivor_cost > n_scanned
        # A few odd rows say little about the rest.
        if 2 * n_costly > n_rows if scouting else not pays and n_rows >= STRIPE:
            atomic_set(&self.abandoned[which], 1)
        return pays

    cdef void update_tags(self) noexcept nogil:
        cdef Py_ssize_t cell, start
        if has_groups(self.rule.kind):
            for cell in range(self.n_cells):
                start = self.cell_starts[cell]
                self.cell_groups[cell] = node_group(self.rule.groups + start, self.cell_starts[cell + 1] - start)

    cdef void update_point(self, Py_ssize_t column) noexcept nogil:
        if has_weights(self.rule.kind) and self.rule.weights[column] != self.rule.weights[column]:
            return  # a weight of NaN has removed it
        if self.packed_codes is None:
            (<PointTile>self.tile).repack(self.scanners[0].workspace, column)
        else:
            self.packed_codes.y_codes.update(column, self.encoding_buffers)
            self.packed_codes.repack(self.scanners[0].filter_workspaces[0], column)


cdef inline bint next_columns(BruteForceSearch search, Scanner* scanner, int worker, Selection* columns) noexcept nogil:
    """Take the next stretch of the band's route, if there is one."""
    cdef Route* route = &scanner.route
    if route.left == route.right and route.n_passed < search.n_cells and not search.cancelled(worker):
        find_cells(search, scanner)
    elif route.left == route.right and route.n_passed < route.n_stretches and not search.cancelled(worker):
        route.left = route.origin + route.n_passed * route.step % route.n_stretches * SCATTERED_STRETCH
        route.right = min(route.left + SCATTERED_STRETCH, route.end)
        route.n_passed += 1
    columns[0] = Selection(NULL, route.left, route.right - route.left)
    route.left = route.right
    return columns.count > 0


cdef Py_ssize_t list_homes(BruteForceSearch search, Scanner* scanner) noexcept nogil:
    """Sum up each run of the band's rows that lies in one cell, and return how many there are."""
    cdef Py_ssize_t i, count = 0
    cdef const ScanQuery* query
    cdef Home home
    for i in range(scanner.route.n_rows):
        query = &scanner.queries[i]
        home.cell = search.cell_of[query.row]
        home.group = search.rule.groups[query.row] if has_groups(search.rule.kind) else MIXED
        home.limit = shortlist_limit(&query.shortlist, &query.best) if scanner.filter else query.best.limit
        if count and scanner.homes[count - 1].cell == home.cell:
            count -= 1
            home.limit = max(home.limit, scanner.homes[count].limit)
            if home.group != scanner.homes[count].group:
                home.group = MIXED
        scanner.homes[count] = home
        count += 1
    return count


cdef inline bint in_reach(BruteForceSearch search, const Home* homes, Py_ssize_t count, Py_ssize_t cell) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        if search.cell_gaps[homes[i].cell, cell] <= homes[i].limit:
            if homes[i].group == MIXED or homes[i].group != search.cell_groups[cell]:
                return True
    return False


cdef void find_cells(BruteForceSearch search, Scanner* scanner) noexcept nogil:
    """Lead the route to the next few consecutive cells that are in reach of some row."""
    cdef Route* route = &scanner.route
    cdef Py_ssize_t cell, n_homes = list_homes(search, scanner)
    while route.n_passed < search.n_cells and route.right - route.left < LEAST_STRETCH:
        cell = (route.first_cell + route.n_passed) % search.n_cells
        if in_reach(search, scanner.homes, n_homes, cell):
            if route.left == route.right:
                route.left = search.cell_starts[cell]
            elif route.right != search.cell_starts[cell]:
                return
            route.right = search.cell_starts[cell + 1]
        route.n_passed += 1
