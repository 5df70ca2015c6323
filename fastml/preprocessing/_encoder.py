"""A table as a matrix, in one step."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np

from fastml._core import docstrings
from fastml._core.data.frames import has, is_frame, is_missing, lazy_step, stored_names
from fastml._core.data.sparse import is_sparse
from fastml._core.data.validation import Array, as_flag, as_integer, as_real, require_choice
from fastml._core.estimator import Transformer, public
from fastml._core.runtime.limits import require_memory
from fastml._core.storage import State, Upgrades
from fastml.preprocessing._coders import Coder, Recipe, category_recipe, coder_for, number_recipe, vector_recipe
from fastml.preprocessing._table import (
    Column,
    as_numbers,
    as_ranks,
    by_columns,
    is_records,
    is_single_value,
    kind_of,
    names_of,
    order_of,
    read_table,
    settings,
    tidy,
)

_FEW_RECORDS = 16  # up to which a loop over the values beats NumPy's calls for each column

documented = docstrings.documented.extended("""
X : table
    A pandas, Polars or PyArrow table, a dict of columns, a list of records (dicts of values), or a matrix.
X_out : ndarray or csr_matrix of shape (n_samples, n_features_out)
    The encoded table, in float64. It is sparse if `sparse_output` is set.
""")


def _with_bands(state: State) -> State:
    """Format 1 takes no value for its column's mean."""
    if "_recipes" not in state:
        return state
    return state | {"_recipes": {name: recipe | {"band": 0.0} for name, recipe in state["_recipes"].items()}}


def _with_no_pooling(state: State) -> State:
    """Up to format 3 the output is dense, and every category has a column."""
    state = {"max_categories": None, "min_frequency": None, "sparse_output": False} | state
    if "_recipes" not in state:
        return state
    unpooled = {"reference": [], "pooled": False}
    return state | {"_recipes": {name: unpooled | recipe for name, recipe in state["_recipes"].items()}}


@public
@documented
class TableEncoder(Transformer):
    """Turns a table of numbers, dates, text and vectors into a float64 matrix.

    Numbers and dates are scaled, yes/no becomes 1/0, and a category becomes a 0/1 column for each of its values.
    An ordinal becomes its rank, which is scaled as a number, and a vector is kept as it is. Anything missing but a
    category takes the column's mean. A column with missing values in `fit` also gets a 0/1 column that flags them.

    Parameters
    ----------
    scale : {"standard", "minmax"} or None, default="standard"
        Whether numbers get mean 0 and variance 1, run from 0 to 1, or stay as they are (dates in days since 1970).
    types : dict, default=None
        By column name, "number", "boolean", "category", "ordinal", "date", "vector" or "drop", in place of what the
        values suggest. A list of values makes the column an ordinal in that order. Otherwise an ordinal follows the
        order of its categorical type, if that has one, or else is sorted. The columns of a matrix are named
        "feature_0", "feature_1" and so on, and their positions serve as well.
    weights : dict, default=None
        By column name, a factor for that column's outputs: its importance to a distance.
    drop_first : bool, default=False
        Whether to leave out each category's first value, as a regression with an intercept needs.
    max_categories : int or None, default=100
        The most 0/1 columns for one category's values. If it has more values, the commonest keep their columns, and
        the last column stands for all the rest, including values that `fit` did not see. None sets no limit.
    min_frequency : int or float, default=None
        A value that is in fewer rows than this also goes with the rest. A float below 1 is a share of the rows.
    sparse_output : bool, default=False
        Whether to give a SciPy sparse matrix, whose size does not grow with the number of categories.

    Attributes
    ----------
    types_ : dict
        What each column was read as.
    categories_ : dict
        By column name, the values of a category that have their own output, or those of an ordinal in order.
    n_features_in_ : int
        The number of columns seen in `fit`.
    {feature_names_in_}

    Examples
    --------
    >>> from fastml.preprocessing import TableEncoder
    >>> table = {"age": [20, 30, 40, 60], "size": ["S", "L", "M", "S"], "city": ["Oslo", "Oslo", "Lima", "Pune"]}
    >>> encoder = TableEncoder("minmax", types={"size": ["S", "M", "L"]}, min_frequency=2).fit(table)
    >>> encoder.get_feature_names_out().tolist()
    ['age', 'size', 'city=Oslo', 'city is infrequent']
    >>> encoder.transform({"age": 50, "size": "M", "city": "Kyiv"}).tolist()
    [[0.75, 0.5, 0.0, 1.0]]
    """

    types_: dict[Hashable, str]
    _recipes: dict[Hashable, Recipe]
    _coders: tuple[Coder, ...]

    _derived = ("_coders",)
    _upgrades: ClassVar[Upgrades] = {1: _with_bands, 3: _with_no_pooling}

    def __init__(
        self,
        scale: str | None = "standard",
        *,
        types: Mapping[Any, Any] | None = None,
        weights: Mapping[Any, float] | None = None,
        drop_first: bool = False,
        max_categories: int | None = 100,
        min_frequency: float | None = None,
        sparse_output: bool = False,
    ) -> None:
        self.scale = scale
        self.types = types
        self.weights = weights
        self.drop_first = drop_first
        self.max_categories = max_categories
        self.min_frequency = min_frequency
        self.sparse_output = sparse_output

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags

    def _restore(self) -> None:
        self._coders = _coders_for(self._recipes)

    @property
    def categories_(self) -> dict[Hashable, list[Any]]:
        """By column name, the values of a category that have their own output, or those of an ordinal in order."""
        self._require_fitted()
        return {name: list(recipe["levels"]) for name, recipe in self._recipes.items() if "levels" in recipe}

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn each column's kind, scale and categories.

        Parameters
        ----------
        {X}
        {y.ignored}

        Returns
        -------
        {self}
        """
        self._learn(X)
        return self

    def fit_transform(self, X: Any, y: Any = None, **arguments: Any) -> Any:
        """Fit and transform, reading the table once.

        Parameters
        ----------
        {X}
        {y.ignored}
        **arguments : dict
            Not used.

        Returns
        -------
        {X_out}
        """
        return self._encode(self._learn(X))

    def _learn(self, X: Any) -> dict[Hashable, Column]:
        if self.scale is not None:
            require_choice(self.scale, "scale", ("standard", "minmax"))
        as_flag(self.sparse_output, "sparse_output")
        X = by_columns(X) if is_records(X) else X
        names = names_of(X)
        types, orders, weights = settings(names, self.types, self.weights)
        columns = read_table(X, [name for name in names if types.get(name) != "drop"])
        kinds = {name: types.get(name) or kind_of(columns[name]) for name in names}
        limits = self._limits(_count_rows(columns))
        recipes = {
            name: {"kind": kinds[name], "weight": weights.get(name, 1.0), "flagged": bool(column.missing.any())}
            | self._recipe(column, kinds[name], orders.get(name), limits)
            for name, column in columns.items()
        }
        named = all(isinstance(name, str) for name in names) and (isinstance(X, Mapping) or is_frame(X))
        extra = {"feature_names_in_": np.array(names, dtype=object)} if named else {}
        self._commit(None, len(names), types_=kinds, _recipes=recipes, _coders=_coders_for(recipes), **extra)
        return columns

    def _limits(self, n: int) -> tuple[float, float]:
        """The most outputs for a category, and the least count of a value that has its own."""
        most = math.inf if self.max_categories is None else as_integer(self.max_categories, "max_categories", 1)
        if self.min_frequency is None:
            return most, 0
        if isinstance(self.min_frequency, Integral):
            return most, as_integer(self.min_frequency, "min_frequency", 1)
        if not 0 < (share := as_real(self.min_frequency, "min_frequency")) < 1:
            raise ValueError(f"min_frequency must be an integer, or a share between 0 and 1; got {share}.")
        return most, share * n * (1 - 1e-15)  # 0.07 of 100 rows is 7, though the product rounds up

    def _recipe(self, column: Column, kind: str, order: list[Any] | None, limits: tuple[float, float]) -> Recipe:
        if kind == "category":
            return category_recipe(column, *limits, bool(self.drop_first))
        if kind == "vector":
            return vector_recipe(column)
        if kind == "ordinal":
            order = order or order_of([column])
            return {"levels": order} | number_recipe(as_ranks(column, order)[~column.missing], kind, self.scale)
        return number_recipe(as_numbers(column, kind)[~column.missing], kind, self.scale)

    def transform(self, X: Any) -> Any:
        """Encode a table, a list of records, or one record.

        Columns match by name, and others are ignored. A record may leave out a key only if that column had missing
        values in `fit`. An unseen category counts as infrequent if there is such a column, and is otherwise all zeros.

        Parameters
        ----------
        {X}
            One record, or one row of a pandas frame, gives one row.

        Returns
        -------
        {X_out}
        """
        self._require_fitted()
        if isinstance(X, Mapping) and not is_sparse(X) and self._is_one_record(X):
            X = [X]
        if is_records(X):
            return self._encode_records(X)
        if isinstance(X, Mapping) or (is_frame(X) and (not self._saw_a_matrix() or _has_text_names(X))):
            return self._encode(read_table(X, self._recipes))
        columns = list(read_table(X).values())  # a matrix has no names, so its columns go by position
        if len(columns) != self.n_features_in_:
            raise ValueError(
                f"X has {len(columns)} features, but TableEncoder is expecting {self.n_features_in_} features as input."
            )
        return self._encode(
            {name: column._replace(name=name) for name, column in zip(self.types_, columns, strict=True)}
        )

    def _saw_a_matrix(self) -> bool:
        """Whether the columns' names are its own, and not the user's."""
        return "feature_names_in_" not in vars(self) and all(isinstance(name, str) for name in self.types_)

    def _is_one_record(self, X: Mapping[Any, Any]) -> bool:
        """Whether a dict mostly holds one value for a column, and not a sequence. The odd one out gets the blame."""
        singles = [
            is_single_value(X[name]) or (recipe["kind"] == "vector" and _is_flat(X[name], len(recipe["mean"])))
            for name, recipe in self._recipes.items()
            if name in X
        ]
        return 2 * sum(singles) > len(singles)

    def _encode_records(self, records: Sequence[Any]) -> Any:
        required = [coder.name for coder in self._coders if not coder.flagged]
        table = by_columns(records, self._recipes, required)
        if len(records) <= _FEW_RECORDS:
            with suppress(TypeError, ValueError, LookupError, OverflowError):  # `_encode` deals with the value
                return self._encode_values(table, len(records))
        return self._encode(read_table(table))

    def _encode_values(self, table: Mapping[Hashable, list[Any]], n: int) -> Any:
        out, left = np.zeros((n, self._width())), 0
        for coder in self._coders:
            right = left + len(coder.suffixes)
            for row, level in enumerate(map(tidy, table[coder.name])):
                place, value = coder.entry(level)
                if value:
                    out[row, left + place] = value
                if level is None and coder.flagged:
                    out[row, right - 1] = coder.weight
            left = right
        return _csr_matrix(out) if self.sparse_output else out

    def _width(self) -> int:
        return sum(len(coder.suffixes) for coder in self._coders)

    def _entries(self, columns: Mapping[Hashable, Column]) -> Iterator[tuple[int, Array | None, Array]]:
        """From left to right, a place in the output and the `Entries` that are counted from there."""
        left = 0
        for coder in self._coders:
            column = columns[coder.name]
            yield left, *coder.entries(column)
            left += len(coder.suffixes)
            if coder.flagged:
                yield left - 1, None, column.missing[:, None] * coder.weight

    def _encode(self, columns: Mapping[Hashable, Column]) -> Any:
        n, width = _count_rows(columns), self._width()
        if self.sparse_output:
            return _as_sparse(list(self._entries(columns)), (n, width))
        widest = max(self._coders, key=lambda coder: len(coder.suffixes))
        require_memory(
            8 * n * width,
            "The encoded table",
            f"Column {widest.name!r} alone makes {len(widest.suffixes):,} columns. "
            "Set sparse_output=True, or lower max_categories.",
        )
        out = np.zeros((n, width))
        for left, places, values in self._entries(columns):
            if places is None:
                out[:, left : left + values.shape[1]] = values
            else:
                rows = values.nonzero()[0]
                out.reshape(-1)[rows * width + left + places[rows]] = values[rows]
        return out

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names of the output's columns.

        Parameters
        ----------
        {input_features}

        Returns
        -------
        ndarray of str
            Names such as "age", "age is missing", "region=north", "region is infrequent" and "embedding[0]".
            As in scikit-learn, the columns of a matrix are "x0", "x1" and so on here.
        """
        self._require_fitted()
        self._numbered_names(0, input_features)
        if input_features is None and self._saw_a_matrix():
            input_features = [f"x{j}" for j in range(self.n_features_in_)]
        shown = dict(zip(self.types_, self.types_ if input_features is None else input_features, strict=True))
        names = [f"{shown[coder.name]}{suffix}" for coder in self._coders for suffix in coder.suffixes]
        return np.array(names, dtype=object)


def _taking_rows(transform: Callable[..., Any]) -> Callable[..., Any]:
    """A pandas row becomes a record before `set_output` sees it, which would take its labels for those of rows."""

    @functools.wraps(transform)
    def taking_rows(self: TableEncoder, X: Any) -> Any:
        is_row = has(X, "iloc") and X.ndim == 1 and any(name in X.index for name in vars(self).get("_recipes", ()))
        return transform(self, [X.to_dict()] if is_row else X)

    return taking_rows


TableEncoder.transform = _taking_rows(TableEncoder.transform)  # type: ignore[method-assign]


def _coders_for(recipes: Mapping[Hashable, Recipe]) -> tuple[Coder, ...]:
    return tuple(coder_for(name, recipe) for name, recipe in recipes.items())


def _count_rows(columns: Mapping[Hashable, Column]) -> int:
    return len(next(iter(columns.values())).missing)


def _is_flat(vector: Any, width: int) -> bool:
    """Whether it is one vector, and not a column of them. Nothing but gaps is a column, unless they are `width` NaN."""
    if not all(map(is_single_value, vector)):
        return False
    return not all(map(is_missing, vector)) or (len(vector) == width and all(item is not None for item in vector))


def _has_text_names(frame: Any) -> bool:
    return bool(lazy_step(frame)) or any(isinstance(name, str) for name in stored_names(frame) or ())


def _csr_matrix(*arguments: Any) -> Any:
    from scipy.sparse import csr_matrix

    return csr_matrix(*arguments)


def _as_sparse(entries: list[tuple[int, Array | None, Array]], shape: tuple[int, int]) -> Any:
    """Side by side, the entries have the same few slots in every row. Those that hold 0 are left out."""
    data = np.column_stack([values for _, _, values in entries])
    indices, slot = np.empty(data.shape, np.int32), 0
    for left, places, values in entries:
        count = values.size // len(values)
        indices[:, slot : slot + count] = left + (np.arange(count) if places is None else places[:, None])
        slot += count
    stored = data != 0
    return _csr_matrix((data[stored], indices[stored], np.append(0, stored.sum(axis=1).cumsum())), shape)
