"""From a table that may hold categories and missing values to the matrix that the kernels read."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Number
from typing import Any

import numpy as np

from fastml._core.data.frames import (
    TIMES,
    column_names,
    columns_of,
    distinct,
    first_present,
    holds_only_numbers,
    is_categorical,
    is_frame,
    is_missing,
    is_text,
    lazy_step,
)
from fastml._core.data.sparse import is_sparse
from fastml._core.data.validation import Array, as_matrix, column_as_array, note_frame, refuse_infinity

Categories = list[Array | None]  # by feature: the sorted categories, or None if it is numeric

_LIST_IT = "List it in categorical_features, or encode the table with fastml.preprocessing.TableEncoder."


def readable(X: Array) -> Array:
    """A matrix from `as_matrix` in a type that the kernels read. NaN is a missing value; infinity is refused."""
    if X.dtype.kind == "f":
        refuse_infinity(X, "X")
        return X
    if X.dtype.kind == "b":
        return X.view(np.uint8)
    if X.itemsize == 8 or X.dtype in (np.uint8, np.int32):
        return X
    return X.astype(np.promote_types(X.dtype, np.int32))


@dataclass
class Encoded:
    """A table whose categories have been replaced by their numbers. It keeps the table as given, and its names."""

    matrix: Array
    source: Any
    column_names: list[Any] | None = None

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return self.matrix


def table_columns(X: Any) -> list[Any]:
    if is_frame(X) and not lazy_step(X):
        return list(columns_of(X))
    table = np.array(X, dtype=object) if isinstance(X, (list, tuple)) else X
    if type(table) is np.ndarray and table.dtype.kind in "OSUT" and table.ndim == 2:
        return list(table.T)
    return list(as_matrix(X, "X").T)


def _holds_categories(column: Any) -> bool:
    """A column of objects does unless it starts with a number, a date or a dict, as those have types of their own."""
    if is_categorical(column) or not is_text(column):
        return is_categorical(column)
    return not isinstance(first_present(column), (Number, *TIMES, Mapping))


def _chosen(choice: Any, columns: list[Any], names: list[Any]) -> list[bool]:
    """Which columns `categorical_features` names."""
    d = len(columns)
    if isinstance(choice, str) and choice == "from_dtype":
        return [_holds_categories(column) for column in columns]
    listed = np.asarray(choice)
    if listed.ndim != 1 or (listed.size and listed.dtype.kind not in "biuOU"):
        raise ValueError(
            f"categorical_features must be None, 'from_dtype', or a list of positions, names or flags; got {choice!r}."
        )
    if listed.dtype.kind == "b":
        if len(listed) != d:
            raise ValueError(f"categorical_features has {len(listed)} flags, but X has {d} features.")
        return listed.tolist()
    wanted = set(listed.tolist())
    by_position = listed.dtype.kind in "iu"
    known = list(range(d)) if by_position else (names or [None] * d)
    if unknown := wanted - set(known):
        raise ValueError(f"categorical_features lists {min(unknown, key=repr)!r}, which is not a column of X.")
    return [name in wanted for name in known]


def _sorted(values: list[Any], label: str) -> Array:
    try:
        present = sorted(value for value in values if not is_missing(value))
    except TypeError:
        raise TypeError(f"{label} mixes types, so its categories cannot be sorted. Convert it to text.") from None
    return np.fromiter(present, object, len(present))


def _require_same_kind(names: Array, values: list[Any], label: str) -> None:
    if not len(names):
        return
    for value in values:
        if not is_missing(value) and isinstance(value, str) != isinstance(names[0], str):
            raise TypeError(f"{label} holds {value!r}, but its categories were like {names[0]!r}.")


def _encode(X: Any, columns: list[Any], chosen: list[bool], known: Categories | None) -> tuple[Encoded, Categories]:
    matrix = np.empty((len(columns), len(columns[0]) if columns else 0))
    categories: Categories = [None] * len(columns)
    titles = column_names(X)
    for feature, column in enumerate(columns):
        label = f"Column {titles[feature] if titles else feature!r} of X"
        if chosen[feature]:
            values, places = distinct(column)
            names = None if known is None else known[feature]
            if names is None:
                names = _sorted(values, label)
            categories[feature] = names
            _require_same_kind(names, values, label)
            codes = {name: code for code, name in enumerate(names.tolist())}
            matrix[feature] = np.array([codes.get(value, math.nan) for value in values])[places]
        else:
            matrix[feature] = column_as_array(column, f"{label}, which is not in categorical_features,", _LIST_IT)
    note_frame(X, "X")
    return Encoded(matrix.T, X, titles), categories


def learn_categories(X: Any, choice: Any) -> tuple[Any, Categories | None]:
    """X with the chosen columns encoded, and their categories; or X itself and None if there are none."""
    by_type = isinstance(choice, str) and choice == "from_dtype"
    if (is_frame(X) and not holds_only_numbers(X)) if by_type else choice is not None:
        if is_sparse(X):
            raise ValueError("categorical_features needs dense X, as a sparse matrix holds only numbers.")
        columns = table_columns(X)
        if any(chosen := _chosen(choice, columns, column_names(X) or [])):
            return _encode(X, columns, chosen, None)
    return X, None


def count_categories(categories: Categories | None, n_features: int) -> Array:
    """How many each feature has, or -1 if it is numeric."""
    if categories is None:
        return np.full(n_features, -1)
    return np.array([-1 if names is None else len(names) for names in categories])


def apply_categories(X: Any, categories: Categories) -> Encoded:
    """X encoded as in training. A category that was not seen then counts as missing."""
    columns = table_columns(X)
    if len(columns) != len(categories):
        raise ValueError(f"X has {len(columns)} features, but the tree is expecting {len(categories)} features.")
    return _encode(X, columns, [names is not None for names in categories], categories)[0]
