"""What the summaries of least squares and of logistic regression share: the table, and the reasons for its gaps."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastml._core.data.validation import Array
from fastml._core.display import Table
from fastml._core.linalg.factor import Factor

_RELATED = 1e-3  # the cosine between two features' rows of the null space, above which it is not rounding
_MOST_LISTED = 6


def coefficient_table(names: list[str], statistic: str, *columns: Array) -> Table:
    """A row for each coefficient, given their values, standard errors, statistics and p-values."""
    rows = [
        [name, f"{value:.6g}", f"{error:.6g}", f"{score:.4g}", f"{p:.3g}"]
        for name, value, error, score, p in zip(names, *columns, strict=True)
    ]
    return Table(["", "coefficient", "std. error", statistic, "p"], rows)


def note_dependence(factor: Factor) -> dict[str, Array]:
    """Which features are constant, which depend on others, and for those an orthonormal basis of the null space."""
    involved = factor.null.any(axis=1)
    return {
        "constant": np.flatnonzero(~involved & ~factor.half.any(axis=1)),
        "involved": np.flatnonzero(involved),
        "null": factor.null[involved] * factor.lengths[involved, None] if involved.any() else np.empty((0, 0)),
    }


def _groups(null: Array) -> Iterator[Array]:
    """The sets of rows that share no dependence: the blocks of the projection null null', which no basis changes."""
    directions = null / np.linalg.norm(null, axis=1, keepdims=True)
    left = np.ones(len(null), bool)
    while left.any():
        group = reached = np.flatnonzero(left)[:1]
        while len(reached):
            left[reached] = False
            reached = np.flatnonzero(left & (np.abs(directions @ directions[reached].T) > _RELATED).any(axis=1))
            group = np.union1d(group, reached)
        yield group


def _redundant(null: Array) -> list[int]:
    """Rows of one group, as late as may be, without whose features no dependence is left. By Gram-Schmidt."""
    rest, chosen = null.copy(), []
    for _ in range(max(1, round(float(np.square(null).sum())))):  # a projection's trace is its rank
        lengths = np.linalg.norm(rest, axis=1)
        chosen.append(row := int(np.flatnonzero(lengths >= _RELATED * lengths.max())[-1]))
        rest -= np.outer(rest @ rest[row], rest[row] / lengths[row] ** 2)
    return sorted(chosen)


def _listed(names: list[str]) -> str:
    quoted = list(map(repr, names))
    if len(quoted) > _MOST_LISTED:
        return f"{', '.join(quoted[:3])}, ..., {quoted[-1]} ({len(quoted)} in all)"
    return " and ".join(filter(None, [", ".join(quoted[:-1]), quoted[-1]]))


def explain(dependence: dict[str, Array] | None, names: list[str], errors: Array) -> dict[str, Any]:
    """A summary's `dependent`, `redundant` and `notes`, given the standard errors of the features."""
    if dependence is None:  # the model is from an earlier release, or there were too many features to factorise
        gaps = [name for name, error in zip(names, errors, strict=True) if np.isnan(error)]
        advice = "Leave out columns that are constant or follow from others, and fit again."
        notes = [f"The data does not determine the coefficients of {_listed(gaps)}. {advice}"] if gaps else []
        return {"dependent": [], "redundant": [], "notes": notes}
    involved, null = dependence["involved"], dependence["null"]
    dependent, redundant, notes = [], [], []
    for rows in _groups(null):
        dependent.append([names[j] for j in involved[rows]])
        redundant += (spare := involved[rows[_redundant(null[rows])]].tolist())
        notes.append(
            f"The columns {_listed(dependent[-1])} depend on each other: "
            f"the rest determine {_listed([names[j] for j in spare])}."
        )
    if constant := dependence["constant"].tolist():
        notes.append(f"Nothing varies in {_listed([names[j] for j in constant])}.")
    if notes:
        notes.append(
            "The data does not determine such columns' coefficients, so their standard errors are NaN; the fitted "
            "values are sound. Leave out the columns in this summary's `redundant`, and fit again."
            + " For the 0/1 columns of a category, use TableEncoder(drop_first=True)."
            * bool(dependent)
        )
    return {"dependent": dependent, "redundant": [names[j] for j in sorted(redundant + constant)], "notes": notes}
