"""A distance between the rows of mixed tables."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from fastml._core.data.validation import Array
from fastml._core.geometry.matrices import allocate, fill_matrix
from fastml._core.geometry.metric import Metric
from fastml._kernels.arrays.rows import Rows
from fastml._kernels.distance.metric_kernel import Formula, Step
from fastml.preprocessing._table import (
    Column,
    as_levels,
    as_numbers,
    as_ranks,
    by_columns,
    gaps_from,
    is_records,
    kind_of,
    names_of,
    order_of,
    read_table,
    settings,
    varies,
)


def gower_distances(
    X: Any, Y: Any = None, *, types: Mapping[Any, Any] | None = None, weights: Mapping[Any, float] | None = None
) -> Array:
    """Gower's distance (1971) between the rows of tables that mix numbers, dates and categories.

    It is the weighted mean, over the columns that neither row lacks, of ``|x - y| / range`` for a number, a date or
    the rank of an ordinal, and of 0 or 1 for a category or yes/no. Ranges span X and Y together.

    Parameters
    ----------
    X : table
        A pandas, Polars or PyArrow table, a dict of columns, a list of records (dicts of values), or a matrix.
    Y : table, default=None
        A second table with the same columns. By default it is X.
    types : dict, default=None
        By column name, a kind or an order in place of what the values suggest, as for `TableEncoder`.
    weights : dict, default=None
        By column name, how much that column counts. The others count 1.

    Returns
    -------
    ndarray of shape (n_samples_X, n_samples_Y)
        Distances from 0 to 1. Rows that have no column in common are NaN apart.

    Examples
    --------
    >>> from fastml.preprocessing import gower_distances
    >>> people = {"age": [20, 30, 60], "city": ["Oslo", "Oslo", "Lima"]}
    >>> gower_distances(people)[0].tolist()
    [0.0, 0.125, 1.0]
    """
    given = [by_columns(table) if is_records(table) else table for table in ((X,) if Y is None else (X, Y))]
    kinds, orders, importance = settings(names := names_of(given[0]), types, weights)
    wanted = [name for name in names if kinds.get(name) != "drop"]
    tables = [read_table(table, wanted) for table in given]
    features = [_feature([table[name] for table in tables], kinds.get(name), orders.get(name)) for name in wanted]
    points = np.column_stack(features)
    n = len(tables[0][wanted[0]].values)
    rows = Rows(points[:n])
    columns = rows if Y is None else Rows(points[n:])
    formula = Formula(Step.GOWER, weights=np.array([importance.get(name, 1.0) for name in wanted]))
    return fill_matrix(Metric("gower", formula), rows, columns, allocate((n, columns.n)))


def _feature(parts: list[Column], kind: str | None, order: list[Any] | None) -> Array:
    """One column of all the tables: numbers that differ by at most 1, or whole numbers for categories."""
    kind = kind or kind_of(next((part for part in parts if not part.missing.all()), parts[0]))
    missing = np.concatenate([part.missing for part in parts])
    if kind == "vector":
        name = parts[0].name
        raise ValueError(f"Gower's distance has no rule for the vectors in {name!r}. Pass types={{{name!r}: 'drop'}}.")
    if kind == "ordinal":
        order, kind = order or order_of(parts), "number"
        parts = [Column(part.name, as_ranks(part, order), part.missing) for part in parts]
    if kind == "category":
        number_of: dict[Hashable, int] = {}
        numbered = (
            np.array([*(number_of.setdefault(level, len(number_of)) for level in levels), 0])[places]
            for levels, places in map(as_levels, parts)
        )
        values = np.concatenate(list(numbered))
    else:
        values = np.zeros(len(missing))
        if present := [as_numbers(part, kind)[~part.missing] for part in parts if not part.missing.all()]:
            origin = min((numbers.min(keepdims=True) for numbers in present), key=np.ndarray.item)
            gaps = np.concatenate([gaps_from(origin, numbers) for numbers in present])
            if varies(gaps, origin, kind, *(numbers.dtype for numbers in present)):
                values[~missing] = gaps / gaps.max()
    return np.where(missing, np.nan, values)
