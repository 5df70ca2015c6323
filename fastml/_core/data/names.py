"""The names by which a report calls a model's features."""

from typing import Any

from fastml._core.data.frames import column_names


def as_names(given: Any, name: str, count: int) -> list[str]:
    if isinstance(given, str) or not hasattr(given, "__iter__"):
        raise TypeError(f"{name} must be a list of names; got {given!r}.")
    if len(names := [str(item) for item in given]) != count:
        raise ValueError(f"{name} must contain {count} elements, got {len(names)}.")
    return names


def numbered_names(count: int) -> list[str]:
    return [f"feature_{j}" for j in range(count)]


def names_of_features(count: int, given: Any = None, X: Any = None, model: Any = None) -> list[str]:
    """Those given, or else a frame's own, those that a model saw in `fit`, or numbers from 0."""
    if given is None:
        known = column_names(X) or list(getattr(model, "feature_names_in_", ()))
        given = known if len(known) == count else numbered_names(count)
    return as_names(given, "feature_names", count)
