"""Who did what: a sparse matrix or three columns, as compressed rows and the ids behind them."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastml._core.data.frames import column_names, columns_of, has, is_frame, lazy_step, require_same_index
from fastml._core.data.sparse import Csr, as_csr, is_sparse
from fastml._core.data.targets import as_labels, encode_labels
from fastml._core.data.validation import Array, as_vector, exact_array
from fastml._kernels.recommend.compress import compress


def rows_of(starts: Array) -> Array:
    """The row of each entry of compressed rows."""
    return np.arange(len(starts) - 1, dtype=np.int32).repeat(np.diff(starts))


def pair_keys(rows: Array, columns: Array, n_columns: int) -> Array:
    """One number for each pair, which sorts by row and then by column."""
    return rows * np.int64(n_columns) + columns


def as_rows(rows: Array, columns: Array, values: Array, shape: tuple[int, int]) -> Csr:
    """Entries as compressed rows, with any repeats and zeros kept."""
    order = pair_keys(rows, columns, shape[1]).argsort(kind="stable")
    return Csr(values[order], columns[order].astype(np.int32), rows[order].searchsorted(np.arange(shape[0] + 1)), shape)


def added_up(rows: Array, columns: Array, values: Array, n_columns: int) -> tuple[Array, Array, Array]:
    """The entries with those of the same row and column added up, and zeros left out."""
    pairs, places = np.unique(pair_keys(rows, columns, n_columns), return_inverse=True)
    totals = np.bincount(places, values)
    rows, columns = np.divmod(pairs[totals != 0], n_columns)
    return rows.astype(np.int32), columns.astype(np.int32), totals[totals != 0]


class CompressedRows(NamedTuple):
    """Compressed rows, with each row's columns in rising order."""

    starts: Array
    columns: Array
    values: Array

    def transposed(self, n_columns: int) -> "CompressedRows":
        return CompressedRows(*compress(self.columns, rows_of(self.starts), self.values, n_columns))


class Interactions(NamedTuple):
    user_ids: Array
    item_ids: Array
    users: Array  # int32, one to an entry
    items: Array
    values: Array  # as given
    id_names: list[str] | None = None  # of the columns of users and items
    has_values: bool = True  # or else they are all 1

    def by_user_and_item(self, values: Array) -> tuple[CompressedRows, CompressedRows]:
        by_item = CompressedRows(*compress(self.items, self.users, values, len(self.item_ids)))
        return by_item.transposed(len(self.user_ids)), by_item

    def summed(self) -> "Interactions":
        users, items, values = added_up(self.users, self.items, self.values, len(self.item_ids))
        return self._replace(users=users, items=items, values=values)

    def popularity(self) -> Array:
        """The share of the users with a positive value for each item, if no pair is repeated."""
        return np.bincount(self.items[self.values > 0], minlength=len(self.item_ids)) / len(self.user_ids)


def is_pairs(X: Any) -> bool:
    """Whether X is a frame, matrix or list of (user, item), as scikit-learn's tools pass it."""
    if isinstance(X, list):
        return bool(X) and all(isinstance(row, (list, tuple)) and len(row) == 2 for row in X)
    return has(X, "shape") and X.shape[1:] == (2,) and not is_sparse(X)


def split_pairs(X: Any) -> tuple[Any, ...]:
    return tuple(columns_of(X) if is_frame(X) else zip(*X, strict=True) if isinstance(X, list) else X.T)


def id_names(X: Any, items: Any = None) -> list[str] | None:
    """What the users and the items are called, in a frame or as two series, if both have names."""
    names = column_names(X) or [ids.name if has(ids, "name") else None for ids in (X, items)]
    texts = [name for name in names[:2] if isinstance(name, str) and name]
    return texts if len(texts) == 2 else None


def _columns(X: Any, values: Any) -> tuple[Any, Any, Any]:
    """The users, items and values in a table of two or three columns."""
    if is_frame(X):
        if len(names := column_names(X) or []) not in (2, 3):
            raise TypeError(
                f"X has the columns {names!r:.200}. Select those of the users, the items and perhaps the values, in "
                "that order."
            )
        columns = tuple(columns_of(X))
    elif isinstance(X, list) and is_pairs(X) and isinstance(X[0], tuple):
        columns = split_pairs(X)
    elif isinstance(X, tuple) and len(X) == 3:
        columns = X
    else:
        raise TypeError(
            "Give a SciPy sparse matrix of users by items, or columns: (users, items) or (users, items, values), apart "
            "or as a frame. A dense array could mean either; for a matrix, use scipy.sparse.csr_array(X)."
        )
    if len(columns) == 3 and values is not None:
        raise TypeError("The values are given twice: as the third column of X, and as `values`.")
    return columns[0], columns[1], columns[2] if len(columns) == 3 else values


def read(X: Any, items: Any, values: Any) -> Interactions:
    if is_sparse(X):
        if items is not None or values is not None:
            raise TypeError("A sparse matrix holds the users, the items and the values, so give it alone.")
        csr = as_csr(X, "X")
        if len(csr) >= 2**31:
            raise ValueError(f"X has {len(csr):,} users, and there can be up to 2**31 - 1.")
        return Interactions(np.arange(len(csr)), np.arange(csr.shape[1]), rows_of(csr.indptr), csr.indices, csr.data)
    if step := lazy_step(X):
        raise TypeError(f"X is lazy. Pass X.{step}().")
    names = id_names(X, items)
    if items is None:
        X, items, values = _columns(X, values)
    elif values is None and is_pairs(X):
        (X, items), values = split_pairs(X), exact_array(items, "values")  # as X and y, they pair by position
    require_same_index(users=X, items=items, values=values)
    (user_ids, users), (item_ids, places) = (
        encode_labels(as_ids(ids, name)) for ids, name in ((X, "users"), (items, "items"))
    )
    if len(users) != len(places):
        raise ValueError(f"users and items must have one length; got {len(users)} and {len(places)}.")
    amounts = np.ones(len(users)) if values is None else as_vector(values, "values", len(users))
    users, places = users.astype(np.int32), places.astype(np.int32)
    return Interactions(user_ids, item_ids, users, places, amounts, names, values is not None)


def as_ids(ids: Any, name: str) -> Array:
    if not is_one(ids) and hasattr(ids, "__len__") and not len(ids):
        raise ValueError(f"There are no {name}: at least one interaction is needed.")
    array = as_labels(ids, None, name)
    if array.ndim != 1:
        raise ValueError(f"{name} must be a vector of ids; got shape {array.shape}.")
    return array


class Directory:
    """Sorted ids, to look up."""

    def __init__(self, ids: Array, noun: str) -> None:
        self.ids, self._noun = ids, noun

    @cached_property
    def _places(self) -> dict[Any, int]:
        return {name: place for place, name in enumerate(self.ids.tolist())}

    def find(self, wanted: Any) -> Array:
        """The place of each of one or several ids; -1 for one that is unknown."""
        return self._find(self._listed(wanted))

    def _find(self, ids: Array) -> Array:
        if ids.dtype.kind == self.ids.dtype.kind != "O":
            places = self.ids.searchsorted(ids).clip(max=len(self.ids) - 1)
            return np.where(self.ids[places] == ids, places, -1)
        if len(ids) and isinstance(ids[0], str) != isinstance(self.ids[0], str):
            raise ValueError(
                f"The {self._noun} ids are like {self.ids[:1].tolist()[0]!r}; got {ids[:1].tolist()[0]!r}."
            )
        return np.array([self._places.get(name, -1) for name in ids.tolist()], np.intp)

    def require(self, wanted: Any, remedy: str = "") -> Array:
        places = self._find(ids := self._listed(wanted))
        if (places < 0).any():
            first = ids[places < 0][:1].tolist()[0]
            raise ValueError(f"Unknown {self._noun} {first!r}. {remedy}".rstrip())
        return places

    def _listed(self, wanted: Any) -> Array:
        name = f"{self._noun}s"
        if isinstance(wanted, Mapping):
            raise TypeError(f"The {name} must be a list of ids, not a dict. Give its keys, and any values apart.")
        if is_one(wanted):
            wanted = [wanted.item() if isinstance(wanted, np.ndarray) else wanted]
        elif not isinstance(wanted, Sequence) and not has(wanted, "__array__"):  # a set, or a generator
            wanted = list(wanted)
        ids = as_ids(wanted, name) if len(wanted) else self.ids[:0]
        if ids.dtype == bool != self.ids.dtype:
            raise TypeError(f"The {name} must be ids, not a mask. Select them, as in model.{self._noun}_ids_[mask].")
        return ids


def is_one(ids: Any) -> bool:
    return isinstance(ids, (str, bytes)) or not isinstance(ids, Iterable) or getattr(ids, "ndim", 1) == 0
