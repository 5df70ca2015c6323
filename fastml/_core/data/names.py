"""The names by which a report calls a model's features."""

from typing import Any


def as_names(given: Any, name: str, count: int) -> list[str]:
    if isinstance(given, str) or not hasattr(given, "__iter__"):
        raise TypeError(f"{name} must be a list of names; got {given!r}.")
    if len(names := [str(item) for item in given]) != count:
        raise ValueError(f"{name} must contain {count} elements, got {len(names)}.")
    return names


def numbered_names(count: int) -> list[str]:
    return [f"feature_{j}" for j in range(count)]


def names_of_features(model: Any, given: Any, prefix: str) -> list[str]:
    """The names that are `given`, or else those that the model saw in `fit`, or else numbers after a prefix."""
    if given is None:
        given = getattr(model, "feature_names_in_", (f"{prefix}{j}" for j in range(model.n_features_in_)))
    return as_names(given, "feature_names", model.n_features_in_)
