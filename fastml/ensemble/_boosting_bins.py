"""From the columns of X to features of at most 256 bins, and how those lie in a histogram."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from fastml._core.data.sparse import Csr, Matrix
from fastml._core.data.validation import Array
from fastml._kernels.base.pool import side_by_side
from fastml._kernels.boosting.cuts import cut_columns
from fastml._kernels.boosting.table import BIN_LIMIT, FEATURE, QUAD_SIZE

_SAMPLED_ROWS = 200_000  # that the thresholds are found from
_VALUES_PER_BATCH = 1 << 17
_CATEGORIES_PER_FEATURE = BIN_LIMIT - 1
_RARE_CATEGORY = 10  # rows; where there are more categories than bins, a rarer one counts as missing
_SPARSE_SHARE = 1 / 8  # of the rows, that are outside a sparse feature's usual bin
_FEWEST_SPARSE = 16  # features of a dense matrix that repay a band
_ENTRIES_PER_BAND = 32  # in a row, on average
_BAND_SIZE = 1 << 15  # entries of a histogram that stay in the cache
_NOWHERE = -1

Cuts = tuple[Array, Array, Array, Array]  # as `cut_columns` returns them


@dataclass(frozen=True)
class Layout:
    """A numeric column that varies is one feature. A categorical one is a feature for each 255 of its categories."""

    features: Array  # the dense ones and then the sparse, each completed to whole quads
    n_dense: int
    thresholds: Array  # the numeric columns', end to end
    places: Array  # by category of each column in turn: its feature times BIN_LIMIT plus its bin, or -1
    categories: dict[int, Array]  # by categorical feature: the category in each bin after the missing one
    feature_of: Array  # by column: one of its features, or -1
    sparse_columns: Array
    quad_starts: Array  # in a histogram's entries
    band_starts: Array  # in quads


def _sample(n: int) -> Array:
    """One row from each of equal stretches, so that neither an order nor a period in the rows can mislead."""
    edges = np.arange(_SAMPLED_ROWS + 1) * n // _SAMPLED_ROWS
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])


def _cut_dense(X: Array, rows: Array | None, weights: Array | None, max_bins: int) -> Cuts:
    n, d = len(X if rows is None else rows), X.shape[1]
    width = max(1, _VALUES_PER_BATCH // n)

    def cut_batch(first: int) -> Cuts:
        if rows is None:
            batch = X[:, first : first + width].T
        else:
            batch = X.ravel().take(rows * d + np.arange(first, min(first + width, d))[:, None])
        columns = batch.astype(np.result_type(X, np.float32), order="C", copy=rows is None)
        sorted_weights = None
        if weights is None:
            columns.sort()
        else:
            order = columns.argsort()
            columns = np.take_along_axis(columns, order, 1)
            sorted_weights = weights[order.ravel()]
        values = columns.astype(np.float64, copy=False).ravel()
        return cut_columns(values, sorted_weights, n * np.arange(len(columns) + 1), np.zeros(len(columns)), max_bins)

    return _joined(side_by_side(cut_batch, range(0, d, width), 8.0 * n * d))


def _cut_sparse(X: Csr, weights: Array | None, max_bins: int) -> Cuts:
    d = X.shape[1]
    entries = _grouped(X.indices)
    counts = np.bincount(X.indices, minlength=d)
    starts = np.r_[0, counts.cumsum()]
    zeros = (len(X) - counts).astype(np.float64)
    stored_weights = None
    if weights is not None:
        stored_weights = weights.repeat(np.diff(X.indptr))
        left_over = weights.sum() - np.bincount(X.indices, stored_weights, d)
        zeros = np.where(zeros > 0, np.maximum(left_over, weights.min()), 0)

    def cut_batch(columns: tuple[int, int]) -> Cuts:
        first, end = columns
        chosen = entries[starts[first] : starts[end]]
        chosen = chosen[X.data[chosen].argsort()]
        chosen = chosen[_grouped(X.indices[chosen])]
        values = X.data[chosen].astype(np.float64)
        sorted_weights = None if stored_weights is None else stored_weights[chosen]
        return cut_columns(values, sorted_weights, starts[first : end + 1] - starts[first], zeros[first:end], max_bins)

    edges = np.unique(np.r_[0, starts.searchsorted(np.arange(0, len(entries), _VALUES_PER_BATCH)), d])
    return _joined(side_by_side(cut_batch, pairwise(edges), 40.0 * len(entries)))


def _grouped(columns: Array) -> Array:
    """The stable order that sorts these columns. Sorting them with their places as low bits is the quickest way."""
    shift = len(columns).bit_length()
    return np.sort(columns.astype(np.int64) << shift | np.arange(len(columns))) & (1 << shift) - 1


def _joined(batches: list[Cuts]) -> Cuts:
    thresholds, n_bins, n_nonzero, has_missing = map(np.concatenate, zip(*batches, strict=True))
    return thresholds, n_bins, n_nonzero, has_missing


def _numeric_features(
    X: Matrix, rows: Array | None, weights: Array | None, is_numeric: Array, max_bins: int, least_count: int
) -> tuple[Array, Array, Array]:
    """The features, the share of the rows in which each is not zero, and the thresholds."""
    n = len(X if rows is None else rows)
    if n > _SAMPLED_ROWS:
        sample = _sample(n)
        rows = sample if rows is None else rows[sample]
        weights = None if weights is None else weights[sample]
        n, least_count = _SAMPLED_ROWS, 1
    if isinstance(X, Csr):
        thresholds, n_bins, n_nonzero, has_missing = _cut_sparse(X if rows is None else X[rows], weights, max_bins)
    else:
        thresholds, n_bins, n_nonzero, has_missing = _cut_dense(X, rows, weights, max_bins)
    firsts = n_bins.cumsum() - n_bins
    columns = np.flatnonzero(is_numeric & (n_bins + has_missing > 1) & (n_nonzero >= least_count))
    features = np.zeros(len(columns), FEATURE)
    features["column"] = columns
    features["first"] = firsts[columns]
    features["n_bins"] = n_bins[columns] + 1
    features["usual_bin"] = np.add.reduceat(thresholds < 0, firsts, dtype=np.intp)[columns] + 1
    return features, n_nonzero[columns] / n, thresholds


def _categorical_features(X: Matrix, rows: Array | None, n_categories: Array) -> tuple[Array, Array, list[Array]]:
    """The features, the share of the rows in each, and each one's categories. The commonest share the first."""
    features, shares, members = [], [], []
    first = 0
    for column in np.flatnonzero(n_categories > 0):
        assert isinstance(X, np.ndarray)
        codes = X[slice(None) if rows is None else rows, column]
        counts = np.bincount(codes[~np.isnan(codes)].astype(np.intp), minlength=n_categories[column])
        kept = np.flatnonzero(counts)
        is_divided = len(kept) > _CATEGORIES_PER_FEATURE
        if is_divided:
            kept = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts >= _RARE_CATEGORY)]
        for start in range(0, len(kept), _CATEGORIES_PER_FEATURE):
            members.append(np.sort(kept[start : start + _CATEGORIES_PER_FEATURE]))
            shares.append(counts[members[-1]].sum() / len(codes))
            features.append((first, column, len(members[-1]) + 1, 0, 0, True, is_divided, shares[-1] < 1, 0))
        first += n_categories[column]
    return np.array(features, FEATURE), np.array(shares), members


def _in_quads(chosen: Array, n_bins: Array) -> Array:
    """The chosen features, with the most bins first so that those of a quad are alike, and then -1 for its gaps."""
    listed = np.flatnonzero(chosen)
    listed = listed[np.argsort(-n_bins[listed], kind="stable")]
    return np.concatenate([listed, np.full(-len(listed) % QUAD_SIZE, _NOWHERE)])


def lay_out(
    X: Matrix,
    rows: Array | None,
    weights: Array | None,
    n_categories: Array,
    slopes: Array,
    max_bins: int,
    least_count: int,
) -> Layout:
    """The layout for training on these rows of X (None for all), which have these weights."""
    numeric, shares, thresholds = _numeric_features(X, rows, weights, n_categories < 0, max_bins, least_count)
    categorical, category_shares, members = _categorical_features(X, rows, n_categories)
    gap = np.array([(0, _NOWHERE, 1, 0, 0, False, False, False, 0)], FEATURE)
    found, shares = np.concatenate([numeric, categorical, gap]), np.concatenate([shares, category_shares, [0]])
    found["slope"][:-1] = slopes[found["column"][:-1]]

    is_sparse = shares[:-1] < _SPARSE_SHARE
    if not isinstance(X, Csr) and np.count_nonzero(is_sparse) < _FEWEST_SPARSE:
        is_sparse[:] = False
    dense = _in_quads(~is_sparse, found["n_bins"])
    order = np.concatenate([dense, _in_quads(is_sparse, found["n_bins"])])
    features, shares = found[order], shares[order]
    sizes = QUAD_SIZE * (features["n_bins"][::QUAD_SIZE].astype(np.intp) | 1)  # odd, to spread over the cache's sets

    n_dense_quads = len(dense) // QUAD_SIZE
    band_size = max(_BAND_SIZE, len(X))  # a band also takes memory for each row
    loads = (shares.reshape(-1, QUAD_SIZE).sum(axis=1) / _ENTRIES_PER_BAND + sizes / band_size)[n_dense_quads:]
    marks = loads.cumsum() * (math.ceil(loads.sum()) / (loads.sum() or 1))
    _, band_starts, bands = np.unique(np.r_[0, marks][:-1].astype(np.intp), return_index=True, return_inverse=True)
    features["band"][len(dense) :] = bands.repeat(QUAD_SIZE)

    real = np.flatnonzero(order != _NOWHERE)
    feature_of = np.full(X.shape[1], _NOWHERE, np.int64)
    feature_of[features["column"][real]] = real
    categories = {int(f): members[order[f] - len(numeric)] for f in np.flatnonzero(features["is_categorical"])}
    places = np.full(np.maximum(n_categories, 0).sum(), _NOWHERE, np.int64)
    for f, codes in categories.items():
        places[features["first"][f] + codes] = f * BIN_LIMIT + 1 + np.arange(len(codes))
    return Layout(
        features=features,
        n_dense=int(np.count_nonzero(~is_sparse)),
        thresholds=thresholds,
        places=places,
        categories=categories,
        feature_of=feature_of,
        sparse_columns=np.unique(features["column"][real[real >= len(dense)]]).astype(np.int64),
        quad_starts=np.r_[0, sizes.cumsum()].astype(np.intp),
        band_starts=np.r_[n_dense_quads + band_starts, len(sizes)].astype(np.intp),
    )
