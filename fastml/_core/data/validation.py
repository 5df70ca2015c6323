"""The one path from what users hold to what kernels take. A clean array passes through without a copy."""

import math
import reprlib
from collections.abc import Collection, Mapping
from numbers import Integral, Real
from typing import Any, NoReturn
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from fastml._core.data.frames import (
    TIMES,
    as_objects,
    column_names,
    columns_of,
    first_present,
    has,
    is_beyond_numpy,
    is_frame,
    is_missing,
    is_series,
    is_vector,
    lazy_step,
    stack_vectors,
    stored_columns,
    stored_names,
    vector_widths,
)
from fastml._kernels.arrays.extent import extent
from fastml._kernels.arrays.reorder import row_major

Array = NDArray[Any]

_NATIVE = frozenset(map(np.dtype, "?bBhHiIlLqQfd"))
_ENCODER = "fastml.preprocessing.TableEncoder"
_ENCODE = (
    f"Turn the table into numbers with {_ENCODER}. Trees, forests and boosting can also read text as categories, "
    "given categorical_features='from_dtype'."
)

# The latest frame to be read for each argument. A kernel finds a NaN long after, when only the array is at hand.
_frames: WeakValueDictionary[str, Any] = WeakValueDictionary()


def as_array(data: Any, name: str, *, half: bool = False) -> Array:
    """`data` as an aligned, native, C-ordered array of booleans, integers, float32 or float64; with `half`, float16."""
    if type(data) is np.ndarray and data.dtype in _NATIVE and (flags := data.flags).c_contiguous and flags.aligned:
        return data
    array = _unwrap(data, name)
    kind = array.dtype.kind
    if kind == "O":
        array = _from_objects(array, name, data)
    elif kind == "c":
        raise ValueError(f"Complex data not supported: {name} must hold real numbers.")
    elif kind not in "biuf":
        what = "text" if kind in "SUT" else f"values of type {array.dtype}"
        where = f", as in column {names[0]!r}" if (names := column_names(data)) else ""
        raise ValueError(f"{name} holds {what}{where}; convert it to numbers first.{_remedy(array, name)}")
    dtype = array.dtype.newbyteorder("=")
    if dtype not in _NATIVE and not (half and dtype == np.float16):
        dtype = np.dtype(np.float32 if dtype.itemsize < 4 else np.float64)
    flags = array.flags
    by_columns = array.ndim == 2 and array.strides[0] == dtype.itemsize >= 4 and not flags.c_contiguous
    if by_columns and flags.aligned and array.dtype == dtype and not array.strides[1] % dtype.itemsize:
        return row_major(array)
    return array.astype(dtype, order="C", copy=not flags.aligned)


def column_as_array(column: Any, name: str, remedy: str = _ENCODE) -> Array:
    """One column of a table as numbers, or an error that ends with the remedy."""
    try:
        return as_array(column, name, half=True)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{error} {remedy}") from None


def note_frame(data: Any, name: str) -> None:
    """Let an error about the array that is made from a frame give the name of the column."""
    if has(data, "schema") or has(data, "iloc"):
        _frames[name] = data


def _unwrap(data: Any, name: str) -> Array:
    if is_frame(data):
        return _from_frame(data, name)
    array = plain_array(data, name)
    if array.dtype == object and array.ndim == 1:
        first = first_present(array)
        return stack_vectors(array, name) if is_vector(first) or isinstance(first, tuple) else array
    return array


def _from_frame(frame: Any, name: str) -> Array:
    if step := lazy_step(frame):
        raise TypeError(
            f"{name} is lazy. Pass {name}.{step}()" + ", or use fastml.distributed" * (step == "compute") + "."
        )
    note_frame(frame, name)
    if has(frame, "iloc"):
        few = frame if len(frame) <= 100 else frame.iloc[:1]
        if (values := few.to_numpy()).dtype != object:
            return _unrounded(frame, values if few is frame else frame.to_numpy())
    if widths := vector_widths(frame):
        labels = (f"Column {label!r} of {name}" for label in stored_names(frame) or ())
        parts = [
            as_array(stack_vectors(column, label), label, half=True) if j in widths else column_as_array(column, label)
            for j, (label, column) in enumerate(zip(labels, stored_columns(frame), strict=True))
        ]
        return parts[0] if len(parts) == 1 else np.column_stack(parts)
    if has(frame, "iloc"):  # taken whole, a pandas frame of mixed or nullable columns would box every value
        columns = [np.asarray(column) for column in stored_columns(frame)]
        if all(column.dtype.kind in "biuf" for column in columns):
            return _unrounded(frame, np.stack(columns).T)
    return plain_array(frame, name)


def plain_array(data: Any, name: str) -> Array:
    """`data` as an array of whatever it holds, unless that would drop a mask. Integers alone stay integers."""
    if has(data, "nnz"):
        size = math.prod(data.shape) * data.dtype.itemsize / 1e9
        cost = f", which needs {size:,.1f} GB, or reduce it with fastml.decomposition.TruncatedSVD" * (size >= 0.1)
        raise TypeError(f"{name} is sparse, and this function takes only dense data. Use {name}.toarray(){cost}.")
    if isinstance(data, np.ma.MaskedArray) and np.ma.is_masked(data):
        raise ValueError(f"{name} has a masked value at {first_place(np.ma.getmaskarray(data))}.")
    if is_beyond_numpy(data):
        return as_objects(data)
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ValueError(f"{name} must be rectangular, with rows of equal length: {error}") from None
    return _unrounded(data, array)


def exact_array(data: Any, name: str) -> Array:
    """`plain_array` for ids and amounts: as objects, if floats or gaps among them would round large integers."""
    array = plain_array(data, name)
    if isinstance(data, np.ndarray) or not may_be_rounded(array):
        return array
    objects = as_objects(data)
    return objects if any(issubclass(kind, Integral) for kind in set(map(type, objects.flat))) else array


def may_be_rounded(array: Array) -> bool:
    """Whether an array is float64, with values too large for it to tell neighbouring integers apart."""
    return array.dtype == np.float64 and bool((np.abs(array) >= 2**53).any())


def _unrounded(data: Any, array: Array) -> Array:
    """NumPy's `array` for `data`, or the integers that it made floats of, as it does to int64 beside uint64."""
    if array.dtype != np.float64 or not array.size or not array.item(0).is_integer():
        return array
    if is_frame(data):
        suspect = all(np.asarray(column).dtype.kind in "biu" for column in columns_of(data))
    else:
        suspect = isinstance(data, (list, tuple))
    if suspect and may_be_rounded(array) and (integers := _as_integers(as_objects(data))) is not None:
        return integers
    return array


def _as_integers(objects: Array) -> Array | None:
    """As int64, uint64 or Python's integers, whichever first holds them all; None if any is not an integer."""
    kinds = set(map(type, objects.flat))
    if np.timedelta64 in kinds or not all(issubclass(kind, (Integral, np.bool_)) for kind in kinds):
        return None
    values = list(map(int, objects.flat))
    low, high = min(values, default=0), max(values, default=0)
    fitting = (dtype for dtype in (np.int64, np.uint64) if np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max)
    return np.array(values, next(fitting, object)).reshape(objects.shape)


def _from_objects(objects: Array, name: str, data: Any) -> Array:
    if (integers := _as_integers(objects)) is not None and integers.dtype != object:
        return integers
    values = objects.ravel().tolist()
    numbers = np.empty(len(values))
    for position, value in enumerate(values):
        try:
            if isinstance(value, (str, bytes)):
                raise ValueError("text must be converted to numbers first")
            if type(value) is not float and isinstance(value, TIMES):
                raise TypeError("dates and times must be converted to numbers first")
            numbers[position] = math.nan if value is None or type(value).__name__ == "NAType" else float(value)
        except (TypeError, ValueError, OverflowError) as error:
            index = np.unravel_index(position, objects.shape)
            place = _describe(index, column_names(data))
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"{name} holds {reprlib.repr(value)} at {place}: {error}.{_remedy(objects, name)}") from None
    return numbers.reshape(objects.shape)


def _remedy(array: Array, name: str) -> str:
    """A sentence on what to do with input that is not numbers, if there is more to say than to convert it."""
    first = array.flat[0] if array.size else None
    if array.ndim == 2:
        return f" {_ENCODE}"
    if isinstance(first, Mapping):
        return f" Records, and dicts of columns, become a matrix with {_ENCODER}."
    return " To predict labels, use a classifier." if name == "y" and isinstance(first, str) else ""


def first_place(flags: Array) -> str:
    """Where the first true entry is, in words."""
    return _describe(np.unravel_index(np.argmax(flags), flags.shape))


def _describe(index: tuple[Any, ...], names: list[Any] | None = None) -> str:
    if len(index) != 2:
        return f"position {', '.join(map(str, index)) or 0}"
    row, column = map(int, index)
    label = repr(names[column] if names else column)
    return f"row {row}, column {column}" + (f" ({label})" if label != repr(column) else "")


def _names_at(index: tuple[Any, ...], shape: tuple[int, ...], name: str) -> list[Any] | None:
    """The names of a recent frame that has this shape and no finite number in this place; this argument's first."""
    recent = dict(_frames.copy())
    for frame in (recent.pop(name, ()), *recent.values()):
        if (names := column_names(frame)) is not None and (len(frame), len(names)) == shape:
            value = np.asarray(list(columns_of(frame))[index[1]])[index[0]]
            if is_missing(value) or value in (math.inf, -math.inf):
                return names
    return None


def _is_finite(array: Array) -> bool:
    if array.dtype == np.float16:  # whose greatest magnitudes are infinity and NaN, by their bits too
        bits = array.reshape(-1).view(np.uint16)
        return bool(bits.view(np.int16).max(initial=0) < 0x7C00 and bits.max(initial=0) < 0xFC00)
    return array.dtype.kind != "f" or extent(array)[1] < math.inf


def require_finite(array: Array, name: str) -> None:
    """Refuse NaN and infinity in an array from `as_array`."""
    if not _is_finite(array):
        refuse_not_finite(array, name)


def refuse_infinity(array: Array, name: str) -> None:
    """For input in which NaN has a meaning."""
    if not _is_finite(array) and (infinite := np.isinf(array)).any():
        index = np.unravel_index(np.argmax(infinite), array.shape)
        place = _describe(index, _names_at(index, array.shape, name))
        raise ValueError(f"Input {name} contains infinity at {place}; a value must be finite, or NaN.")


def refuse_not_finite(array: Array, name: str) -> NoReturn:
    index = np.unravel_index(np.argmin(np.isfinite(array)), array.shape)
    names, missing = _names_at(index, array.shape, name), np.isnan(array[index])
    what = "NaN (a missing value)" if missing else "infinity"
    remedy = f" Drop such rows, or fill the gaps, as {_ENCODER} does." if missing and names else ""
    raise ValueError(f"Input {name} contains {what} at {_describe(index, names)}; every value must be finite.{remedy}")


def as_matrix(data: Any, name: str, *, allow_empty: bool = False, half: bool = False) -> Array:
    """A 2-D array of samples by features. The values are not looked at."""
    array = as_array(data, name, half=half)
    if array.ndim != 2:
        if array.ndim > 2:
            hint = f"For a stack of images, use {name}.reshape(len({name}), -1)."
        elif has(data, "to_frame") and is_series(data):
            hint = f"Reshape your data with {name}.to_frame(), or select a list of columns, as in table[['size']]."
        else:
            hint = (
                f"Reshape your data with {name}.reshape(-1, 1) if it has a single feature, "
                f"or {name}.reshape(1, -1) if it is a single sample."
            )
        raise ValueError(f"{name} must be a 2-dimensional array; got shape {array.shape}. {hint}")
    if not allow_empty and not array.size:
        what = "feature(s)" if len(array) else "sample(s)"
        raise ValueError(f"{name} has 0 {what} (shape={array.shape}) while a minimum of 1 is required.")
    return array


def as_vector(data: Any, name: str, length: int | None = None) -> Array:
    """A finite 1-D array, of the given length if there is one."""
    array = as_array(data, name)
    if array.ndim != 1 or length not in (None, len(array)):
        wanted = "be 1-dimensional" if length is None else f"have shape ({length},)"
        raise ValueError(f"{name} must {wanted}; got shape {array.shape}.")
    require_finite(array, name)
    return array


def as_weights(data: Any, name: str, length: int) -> Array:
    """Non-negative float64 weights."""
    weights = as_vector(data, name, length).astype(np.float64, copy=False)
    if (weights < 0).any():
        raise ValueError(f"Negative values are not allowed: {name} has one at {first_place(weights < 0)}.")
    return weights


def fitted_array(value: Any, name: str, *shape: int, dtype: Any = np.float64) -> Array:
    """A fitted attribute, which the user may have changed, if it has the given shape; -1 is any length."""
    array = as_array(value, name)
    if array.shape != shape and (
        array.ndim != len(shape) or any(want not in (-1, got) for want, got in zip(shape, array.shape, strict=True))
    ):
        raise ValueError(f"{name} has shape {array.shape}, but the rest of the model needs {shape}.")
    return array if dtype is None else array.astype(dtype, copy=False)


def as_integer(value: Any, name: str, least: int) -> int:
    if type(value) is not int and (not isinstance(value, Integral) or isinstance(value, bool)):
        raise TypeError(f"{name} must be an integer; got {value!r}.")
    if value < least:
        raise ValueError(f"{name} must be at least {least}; got {value}.")
    return int(value)


def as_real(value: Any, name: str, least: float = -math.inf) -> float:
    if type(value) is not float and not isinstance(value, Real):
        raise TypeError(f"{name} must be a real number; got {value!r}.")
    if not float(value) >= least:
        raise ValueError(f"{name} must be a number, at least {least}; got {value}.")
    return float(value)


def require_choice(value: Any, name: str, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def as_flag(value: Any, name: str) -> bool:
    if not isinstance(value, (bool, np.bool_)):
        raise TypeError(f"{name} must be True or False; got {value!r}.")
    return bool(value)
