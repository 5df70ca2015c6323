"""The text of the parameters and attributes that many docstrings share.

Decorate a function, or a class for itself and the methods that it defines. A line that starts with names in braces
becomes their entries. The rest of that line goes after the last one's type, and indented lines go on with its text::

    @documented
    class Model(Estimator):
        '''One line that says what it does.

        Parameters
        ----------
        {metric}, default="euclidean"
            It may also be "precomputed".
        {random_state, n_jobs, verbose}

        Attributes
        ----------
        {n_features_in_, feature_names_in_}
        '''

What follows a dot in a name only tells versions apart: {X.sparse} is an entry for X. A topic adds or replaces entries
for itself::

    documented = docstrings.documented.extended('''
    max_depth : int, default=None
        The most splits on the way to a leaf.
    ''')
"""

from __future__ import annotations

import re
from types import FunctionType
from typing import TypeVar

T = TypeVar("T")

_NAMES_IN_BRACES = re.compile(r"^( *)\{([A-Za-z_][\w., ]*)\}(.*)$", re.MULTILINE)


class Glossary:
    """Entries in NumPy's style, as lines by name, and the decorator that puts them into docstrings."""

    def __init__(self, entries: dict[str, list[str]]) -> None:
        self._entries = entries

    def extended(self, text: str) -> Glossary:
        """A glossary that also has the entries in `text`. Each starts with an unindented "name : type"."""
        entries = dict(self._entries)
        for entry in re.split(r"\n(?=\S)", text.strip()):
            head, *lines = entry.rstrip().split("\n")
            name, kind = head.split(" : ", 1)
            entries[name] = [f"{name.partition('.')[0]} : {kind}", *lines]
        return Glossary(entries)

    def __call__(self, thing: T) -> T:
        members = vars(thing).values() if isinstance(thing, type) else ()
        for each in (thing, *(member for member in members if isinstance(member, FunctionType))):
            if each.__doc__ and "{" in each.__doc__:  # `python -OO` drops docstrings
                each.__doc__ = _NAMES_IN_BRACES.sub(self._expanded, each.__doc__)
        return thing

    def _expanded(self, line: re.Match[str]) -> str:
        indent, names, rest = line.groups()
        *entries, (head, *text) = (self._entries[name] for name in names.split(", "))
        lines = [*(part for entry in entries for part in entry), head + rest, *text]
        return "\n".join(part and indent + part for part in lines)


documented = Glossary({}).extended("""
X : array-like of shape (n_samples, n_features)
    The samples, one in each row.
X.sparse : array-like or sparse matrix of shape (n_samples, n_features)
    The samples, one in each row.
X.or_distances : array-like or sparse matrix of shape (n_samples, n_features) or (n_samples, n_samples)
    The samples, or with ``metric="precomputed"`` the distances among them.
y.ignored : None, default=None
    Not used. It is there so that pipelines can pass it.
y.labels : array-like of shape (n_samples,)
    Each sample's class.
y.multilabel : array-like of shape (n_samples,) or (n_samples, n_outputs)
    Each sample's class, or a column of classes for each output.
y.target : array-like of shape (n_samples,)
    The number to predict for each sample.
y.targets : array-like of shape (n_samples,) or (n_samples, n_targets)
    The number or numbers to predict for each sample.
labels : array-like of shape (n_samples,)
    Each sample's cluster. There must be at least 2 clusters, and fewer than samples.
sample_weight : array-like of shape (n_samples,), default=None
    How much each sample counts. No weight may be negative, and a sample of weight 0 is as if absent.
class_weight : dict or "balanced", default=None
    A factor on the weights of each class's samples. "balanced" gives every class the same total weight.
class_weight.by_rows : dict or "balanced", default=None
    A factor on the weights of each class's samples. "balanced" is inverse to the number of rows in each class.
input_features : array-like of str, default=None
    The names of the input's features. If given, they must agree with those seen in `fit`.
metric : str or callable
    The distance between two samples: the name of a metric in `fastml.distance`, or a function of two vectors.
metric_params : dict, default=None
    The metric's own arguments, such as ``w``, ``V`` or ``VI``.
random_state : int, RandomState or Generator, default=None
    The source of random numbers. An integer makes the result repeatable, and None draws from NumPy's global state.
n_jobs : int, default=None
    The number of threads, which never changes the result. None leaves it to `fastml.threads`, and so by default
    uses every core. -1 is the default count, -2 one fewer, and so on.
verbose : bool or int, default=False
    Whether to show a progress bar, which needs tqdm.
ax : matplotlib Axes, default=None
    Where to draw.
self : object
    The fitted estimator.
classes_ : ndarray of shape (n_classes,)
    The classes seen in `fit`, sorted.
n_features_in_ : int
    The number of features seen in `fit`.
feature_names_in_ : ndarray of shape (n_features_in_,)
    The names of the features seen in `fit`. It is set only if X was a data frame whose column names are all strings.
""")
