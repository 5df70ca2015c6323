"""Forests and gradient boosting, with the names and signatures of `sklearn.ensemble`."""

from fastml.ensemble._boosting_models import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from fastml.ensemble._forest_models import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)

__all__ = [
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "HistGradientBoostingClassifier",
    "HistGradientBoostingRegressor",
    "RandomForestClassifier",
    "RandomForestRegressor",
]
