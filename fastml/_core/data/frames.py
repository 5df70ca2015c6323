"""The names and columns of pandas, Polars and PyArrow tables, read without importing any of them.

Attributes are looked up on the type, because a pandas object also answers to the names of its columns or rows.

A stored column that holds a vector in each row, such as "emb", counts as the columns "emb[0]", "emb[1]" and so on.
"""

import datetime
from collections.abc import Hashable, Iterable, Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

_FEW_ROWS = 2000  # Python numbers this many values in the time that Polars takes to plan a query
_MAY_NEST = ("object", "list", "large_list", "fixed_size_list", "array")  # how the names of such types start
_PLAIN = ("float", "double", "int", "uint", "bool")  # likewise
_NOT_NUMBERS = ("date", "time", "duration", "struct")  # likewise

TIMES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)


def has(data: Any, attribute: str) -> bool:
    """`hasattr`, which no name in the data can mislead."""
    return _type_has(type(data), attribute)  # type: ignore[arg-type]


@lru_cache(1024)
def _type_has(kind: type, attribute: str) -> bool:
    """Cached, since a miss on a type costs a formatted exception."""
    return hasattr(kind, attribute)


def is_frame(data: Any) -> bool:
    return has(data, "columns")


def is_series(data: Any) -> bool:
    return has(data, "to_numpy") and not is_frame(data)


def lazy_step(data: Any) -> str | None:
    """The method that evaluates a lazy frame of Polars or Dask."""
    return "collect" if has(data, "collect") else "compute" if has(data, "compute") and is_frame(data) else None


def is_missing(value: Any) -> bool:
    """Whether an object is None, pandas' NA, NaN or NaT."""
    return value is None or type(value).__name__ == "NAType" or value != value


def stored_names(data: Any) -> list[Hashable] | None:
    """A frame's names, of any type; None for anything else."""
    names = data.column_names if has(data, "column_names") else data.columns if is_frame(data) else None
    return None if names is None else as_list(names)


def stored_columns(frame: Any) -> Iterable[Any]:
    """Each column, as its library's series."""
    if has(frame, "iloc"):
        return (column for _, column in frame.items())
    return frame.columns if has(frame, "column_names") else (frame[name] for name in frame.columns)


def stored_types(data: Any) -> list[Any]:
    """The type of each column of a frame, as its library gives it; none for anything else."""
    if not is_frame(data):
        return []
    return as_list(data.schema.types if has(data, "column_names") else data.dtypes if has(data, "dtypes") else ())


def holds_only_numbers(frame: Any) -> bool:
    """Whether its types show as much, which saves a walk over the columns."""
    names = [str(held).lower() for held in set(() if lazy_step(frame) else stored_types(frame))]
    return bool(names) and all(name.startswith(_PLAIN) for name in names)


def column_names(data: Any) -> list[Hashable] | None:
    """`stored_names`, with one for each place in a column of vectors."""
    if (names := stored_names(data)) is None or not (widths := vector_widths(data)):
        return names
    return [
        part
        for j, name in enumerate(names)
        for part in ([f"{name}[{i}]" for i in range(widths[j])] if j in widths else [name])
    ]


def columns_of(frame: Any) -> Iterator[Any]:
    """`stored_columns`, with an array for each place in a column of vectors."""
    widths = vector_widths(frame)
    for j, (name, column) in enumerate(zip(stored_names(frame) or (), stored_columns(frame), strict=True)):
        yield from stack_vectors(column, f"Column {name!r}").T if j in widths else [column]


def is_vector(value: Any) -> bool:
    """Whether a cell is a list or an array. A tuple may as well be an id or a category."""
    return isinstance(value, list) or (has(value, "__array__") and getattr(value, "ndim", 0) > 0)


def first_present(column: Any) -> Any:
    """The first value that is not missing, or None."""
    for cell in column:
        value = cell.as_py() if has(cell, "as_py") else cell.to_list() if has(cell, "to_list") else cell
        if is_vector(value) or not is_missing(value):
            return value
    return None


def holds_vectors(column: Any) -> bool:
    typed = has(column, "dtype") or has(column, "to_pylist")
    return (not typed or _type_name(column).startswith(_MAY_NEST)) and is_vector(first_present(column))


def vector_widths(data: Any) -> dict[int, int]:
    """The length of the vectors in each stored column that holds any, by its position."""
    if lazy_step(data) or not any(str(held).lower().startswith(_MAY_NEST) for held in set(stored_types(data))):
        return {}
    columns = enumerate(stored_columns(data))
    return {j: len(first_present(column)) for j, column in columns if holds_vectors(column)}


def stack_vectors(column: Any, name: str) -> NDArray[Any]:
    """A column of vectors as a matrix of their own type. A missing vector is a row of NaN."""
    cells = column if isinstance(column, (list, tuple)) else np.asarray(column)
    if isinstance(cells, np.ndarray) and cells.ndim > 1:
        matrix = cells
    else:
        rows, width = list(cells), len(first_present(cells))
        for row, cell in enumerate(rows):
            if is_vector(cell) or isinstance(cell, tuple):
                if len(cell) != width:
                    raise ValueError(
                        f"{name} must hold vectors of equal length, but row {row} has {len(cell)} values "
                        f"and the first has {width}."
                    )
            elif is_missing(cell):
                rows[row] = np.full(width, np.nan, np.float16)  # the type that widens no other
            else:
                raise ValueError(f"{name} holds vectors, but {cell!r:.40} in row {row}.")
        matrix = np.array(rows)
    if matrix.ndim != 2:
        raise ValueError(f"{name} holds an array of shape {matrix.shape[1:]} in each row. Flatten each one first.")
    return matrix


def _type_name(series: Any) -> str:
    return str(series.type if has(series, "to_pylist") else series.dtype).lower()


def is_categorical(series: Any) -> bool:
    return _type_name(series).startswith(("categor", "enum", "dictionary"))


def declared_order(series: Any) -> list[Any] | None:
    """The categories of a categorical series, if its type puts them in order."""
    if has(series, "to_pylist"):
        whole = series.combine_chunks() if has(series, "combine_chunks") else series
        return whole.dictionary.to_pylist() if series.type.ordered else None
    ordered = getattr(series.dtype, "ordered", _type_name(series).startswith("enum"))
    return as_list(series.dtype.categories) if ordered else None


def is_boolean(series: Any) -> bool:
    return _type_name(series).startswith("bool")


def is_text(series: Any) -> bool:
    """Whether its type is text, or Python objects."""
    return _type_name(series).startswith(("object", "string", "large_string")) or _type_name(series) == "str"


def is_struct(series: Any) -> bool:
    return _type_name(series).startswith("struct")


def is_beyond_numpy(data: Any) -> bool:
    """Whether NumPy would fail on it, or get other values than it holds.

    Such are a series of 128-bit integers, PyArrow's categories with nulls, which are filled in, and a frame with dates
    beside other columns, which Polars turns into counts of days.
    """
    if has(data, "iloc") or lazy_step(data):
        return False
    if not is_series(data):
        types = set(stored_types(data))
        return len(types) > 1 and any(str(held).lower().startswith(_NOT_NUMBERS) for held in types)
    return is_categorical(data) and data.null_count > 0 if has(data, "to_pylist") else "int128" in _type_name(data)


def in_utc(series: Any) -> Any:
    """A pandas series of zoned times as plain ones in UTC, which is how the other libraries give theirs to NumPy."""
    return series.dt.tz_convert(None) if has(series, "iloc") and getattr(series.dtype, "tz", None) else series


def as_list(column: Any) -> list[Any]:
    """The values of a series, a vector or a sequence, unrounded."""
    for method in ("to_pylist", "to_list", "tolist"):
        if has(column, method):
            return getattr(column, method)()
    return list(column)


def as_objects(data: Any) -> NDArray[Any]:
    """A frame, a series or nested sequences as an array of their values, unrounded."""
    if is_frame(data):
        return np.stack([as_objects(column) for column in columns_of(data)]).T
    return np.fromiter(as_list(data), object, len(data)) if is_series(data) else np.array(data, object)


def distinct(column: Any) -> tuple[list[Any], NDArray[Any]]:
    """The values in a column, missing ones too, and each row's position among them."""
    if has(column, "factorize"):
        places, found = column.factorize()
        return [*found.tolist(), None], np.where(places < 0, len(found), places)
    if has(column, "dictionary_encode") and (is_categorical(column) or is_text(column)):
        # Decoded first, since each chunk has a dictionary of its own, which may hold repeats, nulls and unused values.
        encoded = (column.cast(column.type.value_type) if is_categorical(column) else column).dictionary_encode()
        whole = encoded.combine_chunks() if has(encoded, "combine_chunks") else encoded
        return [*whole.dictionary.to_pylist(), None], whole.indices.fill_null(len(whole.dictionary)).to_numpy()
    is_long_polars = has(column, "replace_strict") and len(column) > _FEW_ROWS
    if is_long_polars and (is_categorical(column) or _type_name(column) == "string"):
        found = column.unique(maintain_order=True).drop_nulls()
        places = column.replace_strict(found, np.arange(len(found)), default=len(found))
        return [*found.to_list(), None], places.to_numpy()
    if type(column) is np.ndarray and column.dtype.kind in "biuf":
        found, places = np.unique(column, return_inverse=True)
        return found.tolist(), places
    values = as_list(column)
    numbers = {value: number for number, value in enumerate(dict.fromkeys(values))}
    return list(numbers), np.fromiter(map(numbers.__getitem__, values), np.intp, len(values))


def require_same_index(**columns: Any) -> None:
    """Refuse pandas series that would pair differently by position and by label."""
    indexes = [(name, column.index) for name, column in columns.items() if has(column, "iloc")]
    for name, index in indexes[1:]:
        first, first_index = indexes[0]
        if len(index) == len(first_index) and not index.equals(first_index):
            raise ValueError(
                f"{first} and {name} have different indexes. Use {name}.loc[{first}.index] to pair them by label, "
                f"or {name}.to_numpy() to pair them by position."
            )
