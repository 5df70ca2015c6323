"""Summaries say why a standard error is missing, and results show as tables in which users' text stays text."""

import pickle
import xml.etree.ElementTree as ET

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from IPython.core.formatters import DisplayFormatter
from numpy.testing import assert_allclose
from scipy import sparse

from fastml import distributed
from fastml._core.display import Table
from fastml.cluster import choose_k
from fastml.linear_model import LinearRegression, LogisticRegression
from fastml.preprocessing import TableEncoder

pytestmark = pytest.mark.any_isa

each_model = pytest.mark.parametrize("model", [LinearRegression(), LogisticRegression(alpha=0)], ids=repr)
GROUPS = [["sky=fog", "sky=rain", "sky=sun"], ["a", "b", "a + b", "2 a"], ["side=left", "side=right"]]


@pytest.fixture
def table(rng):
    a, b, free = rng.integers(100, size=(3, 400))
    columns = {"sky": rng.choice(["sun", "fog", "rain"], 400), "a": a, "b": b, "free": free, "flat": 0 * a + 7}
    columns |= {"a + b": a + b, "2 a": 2.0**21 * a, "side": rng.choice(["left", "right"], 400)}
    return TableEncoder(None).set_output(transform="pandas").fit_transform(columns), rng.integers(2, size=400)


@each_model
@pytest.mark.parametrize("form", [np.float64, np.float32, sparse.csr_array])
def test_dependent_columns_are_named_by_group(model, form, table):
    X, y = table
    summary = pickle.loads(pickle.dumps(model.fit(form(X.to_numpy()), y))).summary(feature_names=X.columns)
    assert summary.dependent == GROUPS
    assert summary.redundant == ["sky=sun", "flat", "a + b", "2 a", "side=right"]
    text = " ".join(str(summary).split())
    assert "'side=left' and 'side=right' depend on each other: the rest determine 'side=right'." in text
    assert "Nothing varies in 'flat'." in text
    assert "TableEncoder(drop_first=True)" in text


def test_dask_names_them_too(table):
    X, y = table
    model = distributed.LogisticRegression(alpha=0).fit(da.from_array(X.to_numpy(), chunks=(150, -1)), y)
    assert model.summary(feature_names=X.columns).dependent == GROUPS


@each_model
def test_the_advice_keeps_the_fit_and_fills_the_table(model, table):
    X, y = table
    predict = getattr(model, "decision_function", model.predict)
    summary, before = model.fit(X, y).summary(), predict(X)
    fewer = X.drop(columns=summary.redundant)
    after = model.fit(fewer, y).summary()
    assert_allclose(predict(fewer), before, atol=1e-7)
    assert np.isfinite(after.standard_errors).all()
    assert after.notes == after.dependent == after.redundant == []


def test_a_real_table(data):
    table = pd.read_csv(data("classification/adult_test.csv.gz"))
    y = table.pop("age")
    X = TableEncoder().set_output(transform="pandas").fit_transform(table)
    summary = LinearRegression().fit(X, y).summary()
    sources = [sorted({name.partition("=")[0] for name in group}) for group in summary.dependent]
    assert sources[:3] == [["occupation", "workclass"], ["education", "education_num"], ["marital_status"]]
    fewer = LinearRegression().fit(X.drop(columns=summary.redundant), y).summary()
    assert np.isfinite(fewer.standard_errors).all()
    assert fewer.r_squared == pytest.approx(summary.r_squared)


@each_model
def test_what_an_earlier_release_stored_still_shows(model, table):
    del model.fit(*table)._evidence_["dependence"]
    summary = model.summary()
    assert "does not determine the coefficients of 'sky=fog'" in summary.notes[0]
    for name in ("dependent", "redundant", "notes"):
        del vars(summary)[name]
    assert "sky=fog" in str(pickle.loads(pickle.dumps(summary)))


def test_no_degrees_of_freedom():
    assert "no degrees of freedom" in LinearRegression().fit([[0], [1]], [1, 3]).summary().notes[0]


def shown(result):
    """The lines in a terminal, and the HTML in a notebook."""
    formats = DisplayFormatter().format(result)[0]
    return formats["text/plain"].splitlines(), ET.fromstring(formats["text/html"])


def cells(page):
    return [["".join(cell.itertext()) for cell in row] for row in page.iter("tr")]


@each_model
def test_users_text_stays_text(model, rng):
    names = ["<b>bold</b> & 'so' on", "from $5 to $9", "two\nlines\x1b[31m\u202e"]
    X = pd.DataFrame(rng.normal(size=(50, 3)), columns=names).assign(**{"<i>": 1})
    labels = np.arange(50) % 2
    y = labels if isinstance(model, LinearRegression) else np.array(["<u>", "</table>"])[labels]
    lines, page = shown(summary := model.fit(X, y).summary())
    assert [row[0] for row in cells(page)] == ["", "intercept", *names[:2], r"two\nlines\x1b[31m\u202e", "<i>"]
    assert_allclose([float(row[2]) for row in cells(page)[1:]], summary.standard_errors, rtol=1e-5)
    assert not {element.tag for element in page.iter()} & {"b", "i", "u"}
    assert all(text.count("$") < 2 for text in page.itertext())
    assert all(line.isprintable() for line in lines)


def test_columns_line_up_in_a_terminal():
    table = Table(["", "n"], [["東京", "1"], ["e\u0301", "100"]], "cities", ["a note"])
    assert table.text().splitlines() == ["cities", "        n", "東京    1", "e\u0301     100", "a note"]


def test_the_choice_of_k(rng):
    choice = choose_k(rng.normal(size=(90, 2)) + np.eye(3, 2).repeat(30, axis=0) * 30, [1, 2, 3, 4], random_state=0)
    lines, page = shown(choice)
    assert [line.split() for line in lines[:5]] == [" ".join(row).split() for row in cells(page)]
    assert [row[0] for row in cells(page)] == ["k", "1", "2", "3 *", "4"]
    assert_allclose([float(row[2]) for row in cells(page)[1:]], choice.silhouette, atol=5e-4)
    assert choice[:2] == (3, choice.model)
