"""A Dask array as blocks of whole rows, and work on each."""

import copy
import functools
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import dask
import dask.array
import numpy as np
from dask.callbacks import Callback

from fastml._core.data.frames import has, is_categorical, is_frame, is_text, stored_columns
from fastml._core.data.validation import Array, as_array, as_matrix, as_weights, exact_array
from fastml._core.estimator import Estimator, as_sample_weight
from fastml._core.runtime.progress import progress
from fastml._core.runtime.threads import threads

_FAN_IN = 16


def _alone(function: Callable[..., Any], first_row: int | None, n_jobs: int | None, *arguments: Any) -> Any:
    """Dask runs a task on each core, so a task keeps to one thread unless `n_jobs` says otherwise."""
    try:
        with threads(1 if n_jobs is None else n_jobs):
            return function(*arguments)
    except ValueError as error:
        if first_row:
            raise ValueError(f"{error} (Rows are counted from row {first_row}, the first of their block.)") from None
        raise


def _on_array(function: Callable[..., Any], name: str, block: Any, *arguments: Any) -> Any:
    return function(as_array(block, name), *arguments)


def task(function: Callable[..., Any], *arguments: Any, first_row: int | None = None, n_jobs: int | None = None) -> Any:
    return dask.delayed(functools.partial(_alone, function, first_row, n_jobs), name=None, pure=False)(*arguments)


def computed(*lazy: Any, verbose: int, label: str) -> tuple[Any, ...]:
    """`dask.compute`, with a bar that counts the tasks. A cluster does not report them, so its bar fills at the end."""
    with progress(verbose, label, nested=False) as report:

        def count(key: Any, result: Any, graph: Any, state: dict[str, Any], worker: Any) -> None:
            report(done := len(state["finished"]), done + sum(len(state[s]) for s in ("waiting", "ready", "running")))

        with Callback(posttask=count) if verbose else nullcontext():
            return tuple(dask.compute(*lazy))


def shared(value: Any) -> Any:
    """A value that many tasks read, held once in the graph."""
    return dask.delayed(value, traverse=False)


def merged(parts: Sequence[Any], merge: Callable[..., Any]) -> Any:
    """`merge` applied to runs of neighbouring parts until one is left: the same tree wherever it runs."""
    while len(parts) > 1:
        parts = [task(merge, *parts[start : start + _FAN_IN]) for start in range(0, len(parts), _FAN_IN)]
    return parts[0]


def _sized(lazy: Any) -> Any:
    """A Dask array or frame as an array whose chunks' sizes are known."""
    array = lazy.to_dask_array(lengths=True) if has(lazy, "to_dask_array") else lazy
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array


def _refuse_text(frame: Any, name: str) -> None:
    for column in stored_columns(frame._meta):
        categorical = is_categorical(column) and column.dtype.categories.dtype.kind not in "biuf"
        if categorical or column.dtype.kind in "Mm" or (is_text(column) and column.dtype != object):
            raise ValueError(
                f"Column {column.name!r} of {name} holds {column.dtype} values. Turn the table into numbers first: fit "
                f"a fastml.preprocessing.TableEncoder to a sample, and use "
                f"{name}.map_partitions(encoder.transform, meta=encoder.transform({name}.head()))."
            )


class Blocks:
    """The blocks that have rows. `n_jobs` is the number of threads for each task of `map`."""

    def __init__(self, X: Any, name: str = "X", n_jobs: int | None = None) -> None:
        if is_lazy(X) and is_frame(X):
            _refuse_text(X, name)
        X = _sized(X) if is_lazy(X) else dask.array.from_array(as_matrix(X, name), chunks=("auto", -1), name=False)
        as_matrix(np.broadcast_to(np.zeros((), X.dtype), [min(size, 1) for size in X.shape]), name)
        self.array, self.name, self.n_jobs = X.rechunk({1: -1}), name, n_jobs
        self.n, self.d = X.shape
        sizes = np.array(self.array.chunks[0])
        self._filled = sizes.nonzero()[0]
        self.sizes, self.starts = sizes[self._filled].tolist(), (sizes.cumsum() - sizes)[self._filled].tolist()
        self.parts = list(self.array.to_delayed()[self._filled, 0])

    def alongside(self, y: Any, name: str) -> list[Any]:
        """Another array's rows, cut in the same places."""
        if y is None:
            return [None] * len(self.parts)
        y = _sized(y) if is_lazy(y) else dask.array.from_array(exact_array(y, name), chunks=-1, name=False)
        if y.ndim not in (1, 2) or len(y) != self.n:
            raise ValueError(f"{name} must have a row for each of the {self.n} samples; got shape {y.shape}.")
        return list(y.rechunk((tuple(self.sizes), -1)[: y.ndim]).to_delayed().ravel())

    def map(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """A task of `function(block, *arguments)` for each block. An argument that is a list has an item for each."""
        on_array = functools.partial(_on_array, function, self.name)
        columns = [argument if isinstance(argument, list) else [argument] * len(self.parts) for argument in arguments]
        return [
            task(on_array, *row, first_row=start, n_jobs=self.n_jobs)
            for start, *row in zip(self.starts, self.parts, *columns, strict=True)
        ]

    def stack(self, results: Sequence[Any], dtype: Any, *row_shape: int) -> Any:
        """A lazy array from a task for each block."""
        pieces = zip(results, self.sizes, strict=True)
        return dask.array.concatenate(
            [dask.array.from_delayed(part, (size, *row_shape), dtype) for part, size in pieces]
        )

    def rows(self, index: Array) -> Array:
        """A few of the rows, reading only the blocks that hold them."""
        homes = np.searchsorted(self.starts, index, "right") - 1
        wanted = np.unique(homes)
        pieces = dask.compute(*(task(np.take, self.parts[b], index[homes == b] - self.starts[b], 0) for b in wanted))
        return np.concatenate(pieces)[homes.argsort(kind="stable").argsort()]


def is_lazy(X: Any) -> bool:
    return isinstance(X, dask.array.Array) or has(X, "to_dask_array")


def checked_weights(blocks: Blocks, sample_weight: Any) -> tuple[list[Any], int]:
    """Each block's weights, and the number of rows whose weight is not 0."""
    if not is_lazy(sample_weight):
        if np.isscalar(sample_weight):
            as_sample_weight(sample_weight, 1)
            sample_weight = dask.array.full(blocks.n, sample_weight, chunks=(tuple(blocks.sizes),))
        else:
            sample_weight = as_sample_weight(sample_weight, blocks.n)
    parts = blocks.alongside(sample_weight, "sample_weight")
    if sample_weight is None:
        return parts, blocks.n
    places = zip(parts, blocks.sizes, blocks.starts, strict=True)
    weights = [task(as_weights, part, "sample_weight", size, first_row=start) for part, size, start in places]
    count = int(sum(dask.compute(*(task(np.count_nonzero, part) for part in weights))))
    as_sample_weight(count, 1)  # which refuses 0
    return weights, count


def blocks_like_fitted(model: Estimator, X: Any) -> Blocks:
    if not is_lazy(X):
        return Blocks(model._like_fitted(X))
    model._require_fitted()
    blocks = Blocks(X)
    model._like_fitted(X._meta_nonempty if has(X, "_meta_nonempty") else np.zeros((1, blocks.d)))
    return blocks


def by_blocks(model: Estimator, method: Callable[..., Array], X: Any, *, features: bool = True) -> Any:
    """`method(model, X)` for an array in memory; for a Dask array, the same lazily, block by block.

    Where `set_output` asks for a frame, the result is computed, since scikit-learn wraps only arrays in memory.
    """
    if not is_lazy(X):
        return method(model, X)
    blocks = blocks_like_fitted(model, X) if features else Blocks(X)
    given = method(model, np.ones((1, blocks.d), blocks.array.dtype))
    example = np.asarray(given)
    frozen = shared(functools.partial(method, copy.copy(model)))  # a later fit must not change a lazy result
    result = blocks.stack(blocks.map(_call, frozen), example.dtype, *example.shape[1:])
    return result.compute() if is_frame(given) else result


def _call(block: Array, function: Callable[[Array], Array]) -> Array:
    return np.asarray(function(block))  # `set_output` applies to the whole
