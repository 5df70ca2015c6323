"""Checking the parameters of boosting that shape its trees."""

import math
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from fastml._core.data.validation import Array, as_integer, as_real, require_choice
from fastml.ensemble._boosting_rounds import Growth

_NO_LIMIT = 2**31
_MOST_INTERACTING = {"no_interactions": 1, "pairwise": 2}


def _slopes(constraints: Any, names: list[Any] | None, n_categories: Array) -> Array:
    d = len(n_categories)
    if constraints is None:
        return np.zeros(d, np.int8)
    if isinstance(constraints, Mapping):
        if names is None:
            raise ValueError("monotonic_cst is a dict, but X has no feature names. Pass a list, one for each feature.")
        if unknown := constraints.keys() - set(names):
            raise ValueError(f"monotonic_cst names {min(unknown, key=repr)!r}, which is not a column of X.")
        constraints = [constraints.get(name, 0) for name in names]
    slopes = np.asarray(constraints)
    if slopes.shape != (d,):
        raise ValueError(f"monotonic_cst has shape {slopes.shape} but the input data X has {d} features.")
    if not np.isin(slopes, (-1, 0, 1)).all():
        raise ValueError(f"monotonic_cst must be an array-like of -1, 0 or 1; got {constraints!r}.")
    if slopes[n_categories >= 0].any():
        raise ValueError("Categorical features cannot have monotonic constraints.")
    return slopes.astype(np.int8)


def _groups(constraints: Any, d: int) -> Array:
    """Flags of the columns in each group. Those in none are one more group."""
    try:
        listed = [list(group) for group in constraints]
    except TypeError:
        raise ValueError(f"interaction_cst must be a sequence of sets of positions; got {constraints!r}.") from None
    groups = np.zeros((len(listed) + 1, d), bool)
    for flags, group in zip(groups, listed, strict=False):
        if not all(isinstance(column, Integral) and 0 <= int(column) < d for column in group):
            raise ValueError(f"interaction_cst must hold positions from 0 to {d - 1}; got {group!r}.")
        flags[list(map(int, group))] = True
    groups[-1] = ~groups.any(axis=0)
    return groups


def _limit(value: Any, name: str, least: int) -> int:
    return _NO_LIMIT if value is None else as_integer(value, name, least)


def growth_of(model: Any, names: list[Any] | None, n_categories: Array) -> Growth:
    if not 0 < (learning_rate := as_real(model.learning_rate, "learning_rate")) < math.inf:
        raise ValueError(f"learning_rate must be positive and finite; got {learning_rate}.")
    if isinstance(model.max_features, Integral) or not 0 < as_real(model.max_features, "max_features") <= 1:
        raise ValueError(f"max_features must be a share of the features, a float in (0, 1]; got {model.max_features}.")
    if (max_bins := as_integer(model.max_bins, "max_bins", 2)) > 255:
        raise ValueError(f"max_bins must be at most 255; got {max_bins}.")
    groups, most_interacting = None, 0
    if isinstance(model.interaction_cst, str):
        require_choice(model.interaction_cst, "interaction_cst", _MOST_INTERACTING)
        most_interacting = _MOST_INTERACTING[model.interaction_cst]
    elif model.interaction_cst is not None:
        groups = _groups(model.interaction_cst, len(n_categories))
    return Growth(
        learning_rate=learning_rate,
        max_leaves=_limit(model.max_leaf_nodes, "max_leaf_nodes", 2),
        max_depth=_limit(model.max_depth, "max_depth", 1),
        least_count=min(as_integer(model.min_samples_leaf, "min_samples_leaf", 1), _NO_LIMIT),
        l2=as_real(model.l2_regularization, "l2_regularization", 0),
        feature_share=float(model.max_features),
        max_bins=max_bins,
        n_categories=n_categories,
        slopes=_slopes(model.monotonic_cst, names, n_categories),
        groups=groups,
        most_interacting=most_interacting,
    )
