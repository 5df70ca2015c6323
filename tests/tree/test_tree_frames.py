"""Every library's categorical columns give the same numbers."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from fastml._core.trees.features import apply_categories, learn_categories

pytestmark = pytest.mark.any_isa


def in_chunks(words):
    """Each chunk has a dictionary of its own."""
    return pa.table(
        {"x": pa.chunked_array([pa.array(part, "string").dictionary_encode() for part in (words[:2], words[2:])])}
    )


def with_untidy_dictionary(words):
    dictionary = ["unused", *words]  # it repeats values, and holds the null
    return pa.table({"x": pa.DictionaryArray.from_arrays(np.arange(1, len(dictionary), dtype=np.int16), dictionary)})


FORMS = {
    "pandas": lambda words: pd.DataFrame({"x": pd.Categorical(words, ["z", "d", "c", "b", "a"])}),
    "pandas on Arrow": lambda words: in_chunks(words).to_pandas(types_mapper=pd.ArrowDtype),
    "Arrow text": lambda words: pa.table({"x": pa.array(words, "string")}),
    "Arrow chunks": in_chunks,
    "Arrow untidy": with_untidy_dictionary,
    "Arrow untidy chunks": lambda words: pa.concat_tables(map(with_untidy_dictionary, (words[:1], words[1:]))),
    "Arrow batch": lambda words: with_untidy_dictionary(words).to_batches()[0],
    "Polars text": lambda words: pl.DataFrame({"x": words}, {"x": pl.String}),
    "Polars": lambda words: pl.DataFrame({"x": words}, {"x": pl.Categorical}),
    "Polars enum": lambda words: pl.DataFrame({"x": words}, {"x": pl.Enum(["z", "d", "c", "b", "a"])}),
}


@pytest.mark.parametrize("n", [1, 700])
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_categories_are_numbered_by_value(form, n):
    encoded, categories = learn_categories(form(["c", "a", None, "b", "c"] * n), "from_dtype")
    assert categories[0].tolist() == ["a", "b", "c"]
    assert_array_equal(encoded.matrix.ravel(), [2, 0, np.nan, 1, 2] * n)
    assert_array_equal(apply_categories(form(["d", "b", "b"] * n), categories).matrix.ravel(), [np.nan, 1, 1] * n)
    assert_array_equal(apply_categories(form([None] * 3 * n), categories).matrix.ravel(), [np.nan] * 3 * n)
