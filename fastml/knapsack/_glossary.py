"""The docstring entries that pose a knapsack problem."""

from fastml._core import docstrings

documented = docstrings.documented.extended("""
values : array-like of shape (n,)
    The value of each item. One of value 0 or less is packed only if a rule demands it.
weights : array-like of shape (n,) or (m, n), data frame, or dict of columns
    The weight of each item, 0 or more, under one limit or under each of m.
capacity : number, array-like of shape (m,), or dict
    The most weight allowed, 0 or more. For a frame or a dict, it is a dict with a number for each column.
counts : number or array-like of shape (n,), default=None
    The copies available, of all items or of each, with ``math.inf`` for no limit. None is one of each.
groups : array-like of shape (n,), default=None
    A label for each item. Of the items with one label, at most one is packed, in as many copies as it has.
exactly_one : bool, default=False
    Whether an item of every group must be packed, even at a loss.
max_items : int, default=None
    The most items to pack. Each copy counts.
required : array-like, default=None
    The items that must go in, as a boolean for each item or as positions.
""")
