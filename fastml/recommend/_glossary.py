"""The text that the recommenders' docstrings share."""

from fastml._core import docstrings

documented = docstrings.documented.extended("""
X.interactions : sparse matrix, data frame or array-like of shape (n_interactions,)
    A SciPy sparse matrix of users by items; or a frame whose columns are the users, the items and perhaps the
    values, in that order; or each interaction's user. An id is an integer, a string or any other sortable value.
items.column : array-like of shape (n_interactions,), default=None
    Each interaction's item, if X holds the users alone. If X holds pairs of user and item, this takes the values
    instead, as scikit-learn's tools pass `y`.
values.column : array-like of shape (n_interactions,), default=None
    Each interaction's count or rating, if X does not hold it.
items.history : array-like of shape (n_entries,)
    The ids of the items in the new user's history.
values.history : array-like of shape (n_entries,), default=None
    The user's count or rating for each of them. Counts are 1 by default.
unknown.history : {"error", "ignore"}, default="error"
    What to do about an item in the history that `fit` never saw.
n : int, default=10
    How many items to return. There are fewer if fewer remain.
allow : array-like or set of item ids, default=None
    If given, only these items are considered. Ids that `fit` never saw are ignored.
exclude : array-like or set of item ids, default=None
    Items that are never returned. Ids that `fit` never saw are ignored.
max_iter : int, default=15
    The number of rounds. Each solves for the users and then for the items.
user_ids_ : ndarray of shape (n_users,)
    The users' ids, sorted. For a sparse matrix they are the row numbers.
item_ids_ : ndarray of shape (n_items,)
    The items' ids, sorted. For a sparse matrix they are the column numbers.
user_factors_ : ndarray of shape (n_users, n_factors)
    The float32 factors of each of `user_ids_`.
item_factors_ : ndarray of shape (n_items, n_factors)
    The float32 factors of each of `item_ids_`.
popularity_ : ndarray of shape (n_items,)
    For each of `item_ids_`, the share of the users who have a positive value for it.
n_features_in_ : int
    The number of items.
""")
