"""The engines that build the tree, each a few kernels put together. _plan.py chooses among them."""

from collections.abc import Callable

import numpy as np

from fastml._core.data.scaling import SAFE, common_unit, near_origin
from fastml._core.data.validation import Array
from fastml._core.geometry.index import Index, finder_among, finder_in_cells, tree_beats_cells, tree_pays
from fastml._core.geometry.linkage_methods import BY_SIZE, ON_SQUARES, REDUCIBLE
from fastml._core.geometry.matrices import as_nonnegative, fill_matrix
from fastml._core.geometry.metric import SQUARED_EUCLIDEAN
from fastml._core.runtime.limits import memory_size, require_memory, require_time
from fastml._kernels.arrays.rows import Rows
from fastml._kernels.arrays.squareform import Square
from fastml._kernels.distance.pairwise import Layout, store_distances
from fastml._kernels.distance.tile import PointTile, Tile
from fastml._kernels.hierarchy.boruvka import Boruvka
from fastml._kernels.hierarchy.centroids import Centroids
from fastml._kernels.hierarchy.cluster_distances import cluster_distances
from fastml._kernels.hierarchy.duplicates import merges_with_copies
from fastml._kernels.hierarchy.knn_linkage import KnnLinkage
from fastml._kernels.hierarchy.lance_williams import LanceWilliams, empty_matrix
from fastml._kernels.hierarchy.linkage_matrix import linkage_matrix
from fastml._kernels.hierarchy.medians import PairwiseMedians
from fastml._kernels.hierarchy.merging import Clusters, Method
from fastml._kernels.hierarchy.smalltree import small_linkage
from fastml._kernels.neighbors.brute_force import BruteForceSearch
from fastml._kernels.neighbors.search import NeighborSearch
from fastml.hierarchy._copies import Copies, without_copies
from fastml.hierarchy._input import GivenDistances, Points, condensed_form
from fastml.hierarchy._plan import LinkageEngine, choose_engine, first_list_length, next_list_length, stores_distances

Source = Points | GivenDistances

_BEST_REDUCTION = 8  # the most by which the "knn" engine is expected to divide the number of clusters
# The share of live centres below which their search is rebuilt. Without a tree, it reads the dead ones too.
_SPARSEST_TREE = 0.5
_SPARSEST_SCAN = 0.75
_SAVE_MEMORY = "Single, ward, centroid and median linkage from points need memory only in proportion to their number."
_SAVE_TIME = "Cluster a sample, or use KMeans."


def build_tree(source: Source, method: Method | None) -> Array:
    """The linkage matrix. A method of None is the median of the pairwise distances."""
    n = source.n
    if method is None:
        require_memory(19 * n * n, f"median_pairwise linkage of {n:,} points", _SAVE_MEMORY)
        return linkage_matrix(PairwiseMedians(_square(source), n).merge_reciprocal(), by_height=True)
    if type(source) is GivenDistances and method in ON_SQUARES:  # squaring would hide the sign
        as_nonnegative(source.distances, "y")
    engine = choose_engine(method, n, source.d, False)
    if engine == "small":  # too few for their copies to be worth finding
        return _by_matrix(source, method, None, engine)
    if copies := without_copies(source):
        Z = _among_distinct(copies, method)
        if not (Z[:, 2] < 0).any():  # a negative distance would come before the copies
            return linkage_matrix(merges_with_copies(Z, copies.distinct, copies.originals), by_height=False)
    return _by_engine(source, method, None, engine)


def _among_distinct(copies: Copies, method: Method) -> Array:
    source = copies.source
    if source.n == 1:
        return np.empty((0, 4))
    sizes = copies.sizes if method in BY_SIZE else None
    return _by_engine(source, method, sizes, choose_engine(method, source.n, source.d, sizes is not None))


def _by_engine(source: Source, method: Method, sizes: Array | None, engine: LinkageEngine) -> Array:
    """The tree of points that each stand for `sizes` copies, or for one."""
    if engine in ("small", "matrix"):
        return _by_matrix(source, method, sizes, engine)
    if engine == "spanning_tree":
        return _by_spanning_tree(source)
    if engine == "centroids" and isinstance(source, Points):
        return _by_centroids(source, method, sizes)
    if engine == "knn":
        return _by_knn(source, method, sizes)
    raise ValueError(f"No engine {engine!r} takes this input.")


def _by_matrix(source: Source, method: Method, sizes: Array | None, engine: LinkageEngine) -> Array:
    unit = scale = 1.0  # what the distances, or else the points, are divided by so that they are safe to square
    if method in ON_SQUARES:
        if isinstance(source, GivenDistances):
            unit = common_unit(source.distances, source.greatest, "y")
        elif not 1 / SAFE < source.rows.least <= source.rows.greatest < SAFE:
            points, scale = near_origin(source.rows)
            source = Points(source.metric, points)
    if engine == "small":
        Z = small_linkage(source.tile(), method, unit)
    else:
        Z = _finish(LanceWilliams(_square(source), source.n, method, unit, sizes=sizes), method, unit)
    if scale != 1:
        Z[:, 2] *= scale
    return Z


def _finish(clusters: Clusters, method: Method, unit: float = 1.0) -> Array:
    """Make the merges that are left. `unit` is that of the distances, before any squaring."""
    reducible = method in REDUCIBLE
    merges = clusters.merge_reciprocal() if reducible else clusters.merge_nearest_first()
    return linkage_matrix(merges, reducible, method in ON_SQUARES, unit)


def _square(source: Source) -> Array:
    n = source.n
    require_memory(8 * n * n, f"The matrix of distances among {n:,} points", _SAVE_MEMORY)
    matrix = empty_matrix(n)
    if isinstance(source, Points):
        fill_matrix(source.metric, source.rows, source.rows, matrix)
    elif source.distances.ndim == 1 and source.distances.dtype == np.float64:
        Square(matrix, n).expand(source.distances)
    else:
        store_distances(source.tile(), matrix, Layout.MIRRORED)
    return matrix


def _wants_tree(tile: PointTile, pays: Callable[[PointTile], bool] = tree_pays) -> bool:
    """Whether to search by a k-d tree. If not, every pair is read, and a job that would take too long is refused."""
    if pays(tile):
        return True
    require_time(tile.cost * tile.n_rows**2, f"Linkage of {tile.n_rows:,} points", _SAVE_TIME)
    return False


def _by_spanning_tree(source: Source) -> Array:
    """The merges of single linkage are the edges of a minimum spanning tree, from the shortest."""
    if isinstance(source, GivenDistances):
        return linkage_matrix(Boruvka(BruteForceSearch(source.tile())).spanning_tree(), True)
    tile = PointTile(source.metric.formula, source.rows, source.rows)
    if _wants_tree(tile, tree_beats_cells):
        finder, _, order = finder_among(tile.formula, source.rows, by_tree=True)
    else:
        finder, order = finder_in_cells(tile)
    return linkage_matrix(Boruvka(finder).spanning_tree(), True, names=order)


def _by_centroids(source: Points, method: Method, sizes: Array | None) -> Array:
    points, unit = near_origin(source.rows)
    formula = SQUARED_EUCLIDEAN.formula
    by_tree = _wants_tree(PointTile(formula, points, points))

    def index(centres: Array) -> tuple[NeighborSearch, Array, Array | None]:
        finder, rows, order = finder_among(formula, Rows(centres), by_tree, moving=True)
        return finder, rows.array, order

    sparsest = _SPARSEST_TREE if by_tree else _SPARSEST_SCAN
    clusters = Centroids(points.array.astype(np.float64), method, index, sparsest, sizes)
    return _finish(clusters, method, unit)


def _by_knn(source: Source, method: Method, sizes: Array | None) -> Array:
    n = source.n
    what = f"{method.name.capitalize()} linkage of {n:,} points"
    require_memory(8 * (n / _BEST_REDUCTION) ** 2, f"{what}, even at best,", _SAVE_MEMORY)
    k = first_list_length(n)
    zero_is_copy = False  # whether points at distance 0 are at the same distance from any other
    if isinstance(source, Points):
        tile: Tile = source.tile()
        zero_is_copy = PointTile(source.metric.formula, source.rows, source.rows).monotone
        require_time(tile.cost * n * n, what, _SAVE_TIME)
        if stores_distances(n, tile.cost, memory_size()):
            source = GivenDistances(n, condensed_form(source), 0.0)
        else:
            finder = Index(source.metric.formula, source.rows).finder(source.rows, k)
    if isinstance(source, GivenDistances):
        tile = source.tile()
        finder = BruteForceSearch(tile)

    distances, neighbours = finder.nearest(k)
    clusters = KnnLinkage(tile, method, distances, neighbours, sizes)
    if zero_is_copy:  # each point's nearest is then the first of its copies
        clusters.merge_copies(neighbours[:, 0])
    clusters.merge_proved(most_members=k)
    while longer := next_list_length(n, k, clusters.n_alive):
        k = longer
        clusters.relist(*finder.nearest(k))
        clusters.merge_proved(most_members=k)
    del finder  # its tree or codes make way for the matrix

    require_memory(8 * clusters.n_alive**2, what, _SAVE_MEMORY)
    return _finish(LanceWilliams(cluster_distances(clusters), clusters.n_alive, method, earlier=clusters), method)
