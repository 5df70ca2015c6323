"""Filling a table's gaps from the nearest rows (Troyanskaya et al., 2001, "Missing value estimation methods")."""

import numpy as np

from fastml._core.data.validation import Array
from fastml._kernels.neighbors.donors import as_panels, nearest_donors
from fastml.neighbors._votes import votes_for

_MOST_DONORS_AT_ONCE = 1 << 22


def fill_gaps(X: Array, table: Array, n_neighbors: int, weights: str) -> None:
    """Replace each NaN of X by the mean of the nearest rows of `table` that have a value in its column.

    Where no such row shares a column with it, the column's mean serves. Every column of `table` must have a value.
    """
    k = min(n_neighbors, len(table))
    incomplete = np.flatnonzero(np.isnan(X).any(axis=1))
    if not len(incomplete):
        return
    panels = as_panels(table)
    height = max(1, _MOST_DONORS_AT_ONCE // (k * X.shape[1]))
    for top in range(0, len(incomplete), height):
        chosen = incomplete[top : top + height]
        rows = np.ascontiguousarray(X[chosen], np.float64)
        keys, donors = nearest_donors(rows, panels, k)
        gap_rows, gap_columns = np.isnan(rows).nonzero()
        X[chosen[gap_rows], gap_columns] = _means(table, gap_columns, keys, donors, weights)


def _means(table: Array, columns: Array, keys: Array, donors: Array, weights: str) -> Array:
    order = keys.argsort(axis=1, kind="stable")
    distances, donors = np.sqrt(np.take_along_axis(keys, order, 1)), np.take_along_axis(donors, order, 1)
    found = np.isfinite(distances)
    votes = votes_for(distances, weights)
    votes = found if votes is None else votes * found
    totals = np.sum(votes * np.where(found, table[donors, columns[:, None]], 0), axis=1, dtype=np.float64)
    if found[:, 0].all():
        return totals / votes.sum(axis=1)
    means = np.take(np.nanmean(table, axis=0, dtype=np.float64), columns)
    return np.divide(totals, votes.sum(axis=1), out=means, where=found[:, 0])
