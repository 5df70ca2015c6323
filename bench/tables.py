"""Real tables for trees and their ensembles, as numbers that every library takes.

A text column holds each value's place in sorted order, and a missing value is NaN.
"""

from typing import Any

import numpy as np

from bench.job import DATA, Array, Split, use

FLIGHTS_CATEGORIES = [4, 6, 7, 8]  # carrier, tail number, origin and destination
ADULT_CATEGORIES = [1, 3, 5, 6, 7, 8, 9, 13]


def _read(name: str) -> Any:
    return use("pandas.read_csv")(DATA / "classification" / name, na_values="?")


def _numbers(frame: Any) -> Array:
    for name in frame.select_dtypes(exclude="number"):
        codes = frame[name].factorize(sort=True)[0]
        frame[name] = np.where(codes < 0, np.nan, codes)
    return np.ascontiguousarray(frame.to_numpy(np.float64))


def _split(X: Array, y: Any, cut: int) -> Split:
    y = np.asarray(y, np.int32)
    return X[:cut], y[:cut], X[cut:], y[cut:]


def flights() -> Split:
    """327,346 x 10, shuffled, with no value missing, five sixths to train. Did it arrive over 15 minutes late?"""
    frame = _read("flights.csv.gz").dropna(subset="arr_delay").drop(columns=["dep_delay", "air_time"])
    frame = frame.iloc[np.random.default_rng(0).permutation(len(frame))].copy()
    late = frame.pop("arr_delay") > 15
    return _split(_numbers(frame), late, len(frame) * 5 // 6)


def letter() -> Split:
    """20,000 x 16 in 26 classes, the first 16,000 to train."""
    table = np.load(DATA / "classification" / "letter.npz")
    return _split(table["X"].astype(np.float64), table["y"], 16_000)


def adult() -> Split:
    """48,842 x 14 with missing values, in its published split. Is the income over $50,000?"""
    train, test = _read("adult_train.csv.gz"), _read("adult_test.csv.gz")
    frame = use("pandas.concat")([train, test])
    rich = frame.pop("income") == ">50K"
    return _split(_numbers(frame), rich, len(train))
