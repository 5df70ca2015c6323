"""Reading the columns of a frame, a dict, records or a matrix, and telling what kind of thing each holds."""

import datetime
import re
import reprlib
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence, Set
from decimal import Decimal
from numbers import Real
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from fastml._core.data.frames import (
    as_list,
    declared_order,
    distinct,
    first_present,
    has,
    holds_vectors,
    in_utc,
    is_boolean,
    is_categorical,
    is_frame,
    is_missing,
    is_series,
    is_struct,
    is_text,
    lazy_step,
    stack_vectors,
    stored_columns,
    stored_names,
)
from fastml._core.data.names import numbered_names
from fastml._core.data.resolution import is_constant, precision_of, rounding_band
from fastml._core.data.scaling import difference
from fastml._core.data.sparse import is_sparse
from fastml._core.data.validation import Array, as_array, as_matrix, as_real, exact_array, require_choice

KINDS = ("number", "boolean", "category", "ordinal", "date", "vector", "drop")

_ANSWERS = [("no", "yes"), ("false", "true"), ("n", "y"), ("f", "t")]
_TRUTH = {word: place for pair in _ANSWERS for place, word in enumerate(pair)} | {"0": 0, "1": 1}
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?|\d{8}T\d{4}.*")
_CLOCK = r"((,| at)?[ :T_-]+\d{1,2}:\d\d.*)?"
_MONTH = (
    "jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?|(nov|dec)(ember)?"
)
_OTHER_DATE = re.compile(r"(\d{4}:\d\d:\d\d|\d{1,4}[/.-]\d{1,2}[/.-]\d{2,4})" + _CLOCK)
_WORDED_DATE = re.compile(  # a month's name, and a number on either side or both: Oct 13, 2014; 13-OCT-14; May 2014
    r"(?![a-z]+\d\d?$)"  # but SEPT1 and MARCH1 are names, as of genes
    rf"(?=.*\d)((mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+)?(\d{{1,4}}(st|nd|rd|th)?( of)?\W*)?({_MONTH})"
    rf"(\W*\d{{1,4}}(st|nd|rd|th)?)?(\W+\d{{2,4}})?{_CLOCK}",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"[-+$€£]? ?\d[\d,. ]*([eE][-+]?\d+)?%?")
_PARSE = "Parse them first, as with pandas.to_datetime or Polars' str.to_date"
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)


class Column(NamedTuple):
    """Numbers, booleans, datetimes or vectors in `values`; or distinct `levels`, and in `values` each row's place."""

    name: Hashable
    values: Array
    missing: Array
    levels: list[Any] | None = None
    declared: str | None = None  # the kind that its type gives it, whatever its levels are
    order: list[Any] | None = None  # that its type gives its levels

    def refuse(self, level: Any, why: str) -> ValueError:
        row = np.argmax(self.values == (level if self.levels is None else self.levels.index(level)))
        return ValueError(f"Column {self.name!r} holds {level!r} in row {row}, which {why}.")


def is_single_value(item: Any) -> bool:
    return isinstance(item, (str, bytes)) or not has(item, "__len__")


def is_records(X: Any) -> bool:
    return isinstance(X, (list, tuple)) and len(X) > 0 and isinstance(X[0], Mapping)


def _listed(names: Iterable[Hashable]) -> str:
    return ", ".join(map(repr, names))[:500] or "none"


def by_columns(
    records: Sequence[Any], names: Iterable[Hashable] | None = None, required: Iterable[Hashable] = ()
) -> dict[Hashable, list[Any]]:
    """Records as a dict of columns, by default for all their keys. An absent key is a missing value, or `required`."""
    needed = dict.fromkeys(required).keys()
    for row, record in enumerate(records):
        if not isinstance(record, (dict, Mapping)):
            raise TypeError(f"X is a list of records, but row {row} is {record!r:.60} and not a dict.")
        if not needed <= record.keys():
            absent = next(name for name in needed if name not in record)
            raise ValueError(
                f"Record {row} lacks the column {absent!r}. It has {_listed(record)}. "
                "Give None for a value that is missing."
            )
    if names is None:
        names = {name: None for record in records for name in record}
    return {name: [record.get(name) for record in records] for name in names}


def read_table(X: Any, wanted: Collection[Hashable] | None = None) -> dict[Hashable, Column]:
    """The columns by name, or only those `wanted`. A matrix's are named feature_0, feature_1 and so on."""
    if is_sparse(X):
        as_array(X, "X")
    if step := lazy_step(X):
        raise TypeError(f"X is lazy. Pass X.{step}().")
    if isinstance(X, (str, bytes, PathLike)):
        raise TypeError(f"X must be a table or records; got {reprlib.repr(X)}. Read the file or parse the JSON first.")
    if isinstance(X, Mapping):
        given = X
    elif isinstance(X, (list, tuple)) and not X:
        raise ValueError("X is empty, and must have at least one row.")
    elif (names := stored_names(X)) is not None:
        given = dict(zip(names, stored_columns(X), strict=True))
        if len(given) < len(names):
            raise ValueError(f"X has more than one column named {max(names, key=names.count)!r}.")
    elif is_series(X) and not is_struct(X):
        if not holds_vectors(X):
            raise ValueError("X is one column, and must be a table. Select a list of columns, as in table[['size']].")
        return read_table(stack_vectors(X, "X"), wanted)
    else:
        matrix = X if np.ma.isMaskedArray(X) else np.asarray(X, dtype=object if isinstance(X, (list, tuple)) else None)
        if matrix.ndim != 2 or matrix.dtype.kind == "c" or not matrix.size:
            as_matrix(X if matrix.dtype.kind == "c" else np.empty(matrix.shape), "X")
        given = dict(zip(numbered_names(matrix.shape[1]), matrix.T, strict=True))
    if absent := [name for name in wanted or () if name not in given]:
        raise ValueError(f"X lacks the column {absent[0]!r}. It has {_listed(given)}.")
    columns = {name: _read_column(name, given[name]) for name in (given if wanted is None else wanted)}
    lengths = {len(column.values): name for name, column in columns.items()}
    if len(lengths) > 1:
        raise ValueError(f"The columns differ in length: {', '.join(f'{c!r} has {n}' for n, c in lengths.items())}.")
    if not lengths or 0 in lengths:
        raise ValueError("X must have at least one row and one column.")
    return columns


def _read_column(name: Hashable, values: Any) -> Column:
    if is_single_value(values) or isinstance(values, Mapping) or getattr(values, "ndim", 1) == 0:
        raise ValueError(f"Column {name!r} must be a sequence of values, one to a row; got {values!r:.60}.")
    if getattr(values, "ndim", 1) > 1 or holds_vectors(values):
        vectors = _read_vectors(name, values)
        return Column(name, vectors, np.asarray(np.isnan(vectors).any(axis=1)), declared="vector")
    declared = order = None
    if is_series(values):
        declared = "category" if is_categorical(values) else "boolean" if is_boolean(values) else None
        if declared == "category":
            order = declared_order(values)
        elif not is_text(values) and not is_struct(values):
            values = exact_array(in_utc(values), repr(name))
    if isinstance(values, np.ndarray) and values.dtype.kind in "biufMm":
        masked, values = np.ma.getmaskarray(values), np.ma.getdata(values)
        if values.dtype.kind == "m":
            values = values / np.timedelta64(1, "s")
        return Column(name, values, masked | np.isnan(values))
    try:
        found, places = distinct(values)
    except TypeError as error:
        raise TypeError(f"In column {name!r}, each argument must be a string, a date or a number: {error}.") from None
    levels: dict[Any, int] = {}
    numbers = [-1 if level is None else levels.setdefault(level, len(levels)) for level in map(tidy, found)]
    codes = np.array(numbers, np.intp)[places]
    return Column(name, codes, codes < 0, list(levels), declared, order)


def _read_vectors(name: Hashable, values: Any) -> Array:
    stacked = stack_vectors(values, f"Column {name!r}")
    try:
        return as_array(stacked, "X").astype(np.float64, copy=False)
    except (TypeError, ValueError):
        raise ValueError(
            f"Column {name!r} holds lists like {first_present(stacked.tolist())!r:.60}, and not all are vectors of "
            f"real numbers. Convert it first, or leave it out with types={{{name!r}: 'drop'}}."
        ) from None


def tidy(item: Any) -> Any:
    """A plain Python value, or None for one that is missing. Spaces around text do not count."""
    if isinstance(item, np.datetime64):
        item = item.astype("datetime64[us]")
    if isinstance(item, np.generic):
        item = item.item()
    if isinstance(item, str):
        return item.strip() or None
    return None if is_missing(item) else item


def kind_of(column: Column) -> str:
    """What a column holds, by its type or else by its values. Where that is in doubt, say so."""
    if column.declared:
        return column.declared
    if column.levels is None:
        return {"b": "boolean", "M": "date"}.get(column.values.dtype.kind, "number")
    name, levels, types = column.name, column.levels, set(map(type, column.levels))
    advice = f"Say what it is, as in types={{{name!r}: 'category'}}, or 'drop' it"
    if types == {str}:
        words = {level.lower() for level in levels}
        if any(words == set(pair) or (len(pair[0]) > 1 and words < set(pair)) for pair in _ANSWERS):
            return "boolean"
    if types == {bool}:
        return "boolean"
    if all(issubclass(kind, (Real, Decimal, datetime.timedelta, datetime.time)) for kind in types):
        return "number"
    if all(issubclass(kind, datetime.date) for kind in types):
        return "date"
    if types != {str}:
        held = " and ".join(sorted(kind.__name__ for kind in types))
        what = f"mixes {held}" if len(types) > 1 else f"holds {held} values, which are not numbers, dates or text"
        raise ValueError(f"Column {name!r} {what}. {advice}.")
    if all(map(_ISO_DATE.fullmatch, levels)):
        return "date"
    dates = [level for level in levels if any(form.fullmatch(level) for form in (_ISO_DATE, _OTHER_DATE, _WORDED_DATE))]
    if len(dates) == len(levels):
        example = next(level for level in levels if not _ISO_DATE.fullmatch(level))
        doubt = "of unclear order" if _OTHER_DATE.fullmatch(example) else "which are not in ISO 8601 form"
        raise ValueError(f"Column {name!r} holds dates like {example!r}, {doubt}. {_PARSE}. {advice}.")
    if len(dates) >= max(10, 0.8 * len(levels)):
        odd = min(set(levels) - set(dates))
        raise ValueError(f"Column {name!r} is text such as {odd!r}, but mostly dates. {_PARSE}. {advice}.")
    numeric = [level for level in levels if _NUMBER.fullmatch(level)]
    if len(numeric) >= max(10, 0.8 * len(levels)) and not all(
        n.isdigit() and len(n) == len(numeric[0]) for n in numeric
    ):
        odd = next((level for level in levels if level not in numeric), levels[0])
        raise ValueError(f"Column {name!r} is text such as {odd!r}, but mostly numbers. Convert it first. {advice}.")
    if len(levels) >= max(10, 0.9 * np.count_nonzero(~column.missing)):
        raise ValueError(f"Column {name!r} is text with nearly all distinct values, like names or ids. {advice}.")
    return "category"


def _by_column(given: Any, argument: str, columns: Collection[Hashable]) -> dict[Hashable, Any]:
    """A setting by the columns' names. Those of a matrix also answer to their positions, and to scikit-learn's x0."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise TypeError(f"{argument} must be a dict keyed by column name; got {given!r}.")
    name_of = {name: name for name in columns}
    if list(columns) == numbered_names(len(columns)):
        name_of |= {alias: name for j, name in enumerate(columns) for alias in (j, f"x{j}")}
    if unknown := [key for key in given if key not in name_of]:
        raise ValueError(f"{argument} names the column {unknown[0]!r}, which X lacks. It has {_listed(columns)}.")
    return {name_of[key]: value for key, value in given.items()}


def settings(
    columns: Collection[Hashable], types: Any, weights: Any
) -> tuple[dict[Hashable, str], dict[Hashable, list[Any]], dict[Hashable, float]]:
    """The user's `types` and `weights`, checked: by column, the kinds, the orders that are listed, and the weights."""
    kinds, orders = _by_column(types, "types", columns), {}
    for name, kind in kinds.items():
        if not is_single_value(kind) and not isinstance(kind, (Set, Mapping)):
            kinds[name], orders[name] = "ordinal", list(map(tidy, kind if type(kind) is np.ndarray else as_list(kind)))
            if not len(kind) or None in orders[name] or len(set(orders[name])) < len(kind):
                raise ValueError(f"types[{name!r}] must list each value once, and none that is missing; got {kind!r}.")
        else:
            require_choice(kind, f"types[{name!r}]", KINDS)
    weights = _by_column(weights, "weights", columns)
    importance = {name: as_real(weight, f"weights[{name!r}]", 0) for name, weight in weights.items()}
    if np.inf in importance.values():
        raise ValueError("weights must be finite.")
    return kinds, orders, importance


def names_of(X: Any) -> list[Hashable]:
    if isinstance(X, Mapping) and not is_sparse(X):
        return list(X)
    return list(read_table(X)) if lazy_step(X) or not is_frame(X) else stored_names(X) or []


def _refuse_vectors(column: Column, kind: str) -> None:
    if column.declared == "vector":
        raise ValueError(f"Column {column.name!r} holds vectors, where a {kind} is expected.")


def as_vectors(column: Column, width: int | None = None) -> Array:
    """A column of vectors, of this length if one is given, with NaN for what is missing."""
    if width is not None and column.declared != "vector" and column.missing.all():
        return np.full((len(column.missing), width), np.nan)
    if column.levels and all(isinstance(level, tuple) for level in column.levels):  # which were read as categories
        column = _read_column(column.name, [None if k < 0 else list(column.levels[k]) for k in column.values.tolist()])
    if column.declared != "vector" or width not in (None, column.values.shape[1]):
        wanted = "a list or an array" if width is None else f"a vector of {width} numbers"
        raise ValueError(f"Column {column.name!r} must hold {wanted} in each row.")
    if (infinite := np.isinf(column.values).any(axis=1)).any():
        raise ValueError(f"Column {column.name!r} holds infinity in row {infinite.argmax()}.")
    return column.values


def as_numbers(column: Column, kind: str) -> Array:
    """A number, boolean or date column as numbers, which are 0 where it is missing. Dates are days since 1970."""
    if column.missing.all():
        return np.zeros(len(column.missing))
    _refuse_vectors(column, kind)
    if column.levels is not None:
        convert = CONVERSIONS[kind]
        numbers = []
        for level in column.levels:
            try:
                numbers.append(convert(level))
            except (TypeError, ValueError, LookupError, OverflowError):
                raise column.refuse(level, f"is not a {kind}" + f". {_PARSE}" * (kind == "date")) from None
        return np.where(column.missing, 0, exact_array(numbers, repr(column.name))[column.values])
    values = column.values
    if (values.dtype.kind == "M") != (kind == "date"):
        raise ValueError(f"Column {column.name!r} holds {values.dtype} values, where a {kind} is expected.")
    if kind == "date":
        values = (values - np.datetime64(0, "D")) / np.timedelta64(1, "D")
    values = np.where(column.missing, 0, values) if column.missing.any() else values
    if (bad := (values != 0) & (values != 1) if kind == "boolean" else np.isinf(values)).any():
        raise column.refuse(values[bad][0].item(), f"is not a {'finite number' if kind == 'number' else kind}")
    return values


def _number(level: Any) -> Any:
    if isinstance(level, datetime.time):
        return level.hour * 3600 + level.minute * 60 + level.second + level.microsecond / 1e6
    number = level.total_seconds() if isinstance(level, datetime.timedelta) else float(level)
    if not np.isfinite(number):
        raise ValueError
    whole = isinstance(level, (int, Decimal)) or (isinstance(level, str) and level.lstrip("+-").isdecimal())
    return int(level) if whole and number.is_integer() else number


def _truth(level: Any) -> int:
    return _TRUTH[level.lower()] if isinstance(level, str) else {0: 0, 1: 1}[level]


def _days(level: Any) -> float:
    moment = datetime.datetime.fromisoformat(level.isoformat() if isinstance(level, datetime.date) else level)
    return ((moment if moment.tzinfo else moment.replace(tzinfo=datetime.UTC)) - _EPOCH) / datetime.timedelta(days=1)


CONVERSIONS = {"number": _number, "boolean": _truth, "date": _days}  # of a tidy value, by the kind of its column


def gaps_from(origin: Array, numbers: Array) -> Array:
    """numbers - origin as float64. Large integers, of whatever types, are subtracted before they are rounded."""
    types = {numbers.dtype, origin.dtype}
    if np.dtype(object) in types or (len(types) > 1 and abs(origin.item()) >= 2**52):
        return (_as_python(numbers) - _as_python(origin)).astype(np.float64)
    if len(types) > 1 and max(-float(numbers.min()), float(numbers.max())) < 2**53:  # one rounding, whatever the type
        return np.subtract(numbers, origin, dtype=np.float64)
    return difference(numbers, origin)


def _as_python(numbers: Array) -> Array:
    return np.array([int(x) if x == int(x) else x for x in numbers.tolist()], object)


def _spread(gaps: Array, origin: Array, kind: str, *types: np.dtype[Any]) -> tuple[float, float, float, int]:
    """The deviation, size, precision and count of numbers, given as gaps from the least. Dates are exact."""
    reach = float(gaps.max()) or 1.0
    precision = 0.0 if kind == "date" else max(map(precision_of, types))
    return (gaps / reach).std() * reach, float(origin.item()), precision, len(gaps)


def varies(gaps: Array, origin: Array, kind: str, *types: np.dtype[Any]) -> bool:
    """Whether numbers of these types, given as gaps from the least, differ by more than rounding."""
    return not is_constant(*_spread(gaps, origin, kind, *types))


def band_of(gaps: Array, origin: Array, kind: str, dtype: np.dtype[Any]) -> float:
    """The `rounding_band` of numbers of this type, given as gaps from the least."""
    return float(rounding_band(*_spread(gaps, origin, kind, dtype)))


def as_levels(column: Column) -> tuple[list[Any], Array]:
    """A column's distinct values and each row's place among them, which is -1 where it is missing."""
    _refuse_vectors(column, "category")
    if column.levels is not None:
        levels, places = column.levels, column.values
    else:
        distinct, codes = np.unique(column.values[~column.missing], return_inverse=True)
        levels, places = [tidy(level) for level in distinct], np.full(len(column.values), -1)
        places[~column.missing] = codes
    return [int(level) if isinstance(level, float) and level.is_integer() else level for level in levels], places


def in_order(levels: Iterable[Any]) -> list[Any]:
    """Sorted, with any text last."""
    return sorted(levels, key=lambda level: (isinstance(level, str), level))


def order_of(parts: list[Column]) -> list[Any]:
    """The levels of an ordinal column, which may come in parts: as its type orders them, or else sorted."""
    if parts[0].order is not None:
        return [level for level in dict.fromkeys(map(tidy, parts[0].order)) if level is not None]
    return in_order({level for part in parts for level in as_levels(part)[0]})


def as_ranks(column: Column, order: list[Any]) -> Array:
    """Each row's place in the order, which is 0 where it is missing."""
    levels, places = as_levels(column)
    rank_of = {level: rank for rank, level in enumerate(order)}
    if unknown := [level for level in levels if level not in rank_of]:
        raise column.refuse(unknown[0], f"is not in its order, {order!r:.200}")
    return np.array([*(rank_of[level] for level in levels), 0])[places]
