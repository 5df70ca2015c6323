"""The docstring entries that trees, forests and boosting share."""

from fastml._core import docstrings

documented = docstrings.documented.extended("""
X : array-like or sparse matrix of shape (n_samples, n_features)
    The samples, one in each row. In dense X, NaN is a missing value.
y.any : array-like of shape (n_samples,) or (n_samples, n_outputs)
    Each sample's class or target, or a column of them for each output.
check_input : bool, default=True
    It changes nothing, as the input is always checked.
criterion.regression : {"squared_error", "friedman_mse", "absolute_error", "poisson"}, default="squared_error"
    The impurity that splits reduce. The first two are the same. Under "absolute_error" a leaf predicts its median
    and not its mean. "poisson" needs targets of 0 or more.
criterion.classes : {"gini", "entropy", "log_loss"}, default="gini"
    The impurity that splits reduce. The last two are the same.
splitter : {"best", "random"}, default="best"
    Whether a split tries every threshold of a feature, or draws one.
max_depth : int, default=None
    The most splits between a tree's root and a leaf. None sets no limit.
min_samples_split : int or float, default=2
    The fewest rows in a node that is split: a count, or a fraction of all the rows.
min_samples_leaf : int or float, default=1
    The fewest rows in a leaf: a count, or a fraction of all the rows.
min_weight_fraction_leaf : float, default=0.0
    The least share of the total weight in a leaf, up to 0.5.
max_features : int, float, "sqrt", "log2" or None
    How many features each split draws to choose from: a count, a fraction, a function of their number, or None for
    all.
max_leaf_nodes : int or None
    The most leaves in a tree. Under this limit, the splits that gain most are made first.
min_impurity_decrease : float, default=0.0
    A split is made only if it lowers the tree's weighted mean impurity by at least this much.
class_weight.trees : dict, list of dicts or "balanced", default=None
    A factor on the weights of each class's samples, in a dict for each output.
ccp_alpha : float, default=0.0
    A branch is pruned unless it lowers the tree's impurity by more than this for each leaf that it adds.
monotonic_cst : array-like of shape (n_features,), default=None
    For each feature, 1 if the prediction must never fall as it rises, -1 if it must never rise, and otherwise 0. It
    needs one output. With classes there must be two, and it holds for the probability of the second.
categorical_features : "from_dtype", array-like or None
    The columns to split by subsets of their values, which may be any number of words or numbers. Give their
    positions, their names or a flag for each column. "from_dtype" takes a frame's categorical and text columns.
tree_ : Tree
    The nodes, as arrays.
max_features_ : int
    The number of features that each split drew.
feature_importances_ : ndarray of shape (n_features,)
    Each feature's share of what all the splits gain.
categories_ : list or None
    For each column, its sorted categories, or None if it is numeric. With no categorical column, it is None.
n_outputs_ : int
    The number of columns in y.
classes_.outputs : ndarray of shape (n_classes,), or list of them
    The sorted classes; for several outputs, those of each.
n_classes_ : int or ndarray of shape (n_outputs,)
    Their number.
""")
