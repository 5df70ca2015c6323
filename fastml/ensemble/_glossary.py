"""The docstring entries that the forests share, and those of the boosting estimators."""

from fastml._core.trees import glossary

documented = glossary.documented.extended("""
n_estimators : int, default=100
    The number of trees.
bootstrap : bool
    Whether each tree draws its rows, with replacement and in proportion to their weights, or takes them all. For
    the limits on a node's size, a row that is drawn twice is one row of weight 2.
oob_score : bool or callable, default=False
    Whether to predict each row by the trees that did not draw it, and score that as the `score` method would. A
    function of the true and the predicted y replaces that score. It needs `bootstrap`.
warm_start.forest : bool, default=False
    Whether `fit` keeps the trees that it has, and adds more up to `n_estimators`.
class_weight.forest : dict, list of dicts, "balanced" or "balanced_subsample", default=None
    A factor on the weights of each class's samples, in a dict for each output. "balanced" gives every class the
    same total weight, and "balanced_subsample" does so among the rows that each tree draws.
max_samples : int or float, default=None
    How many rows a tree draws: a count, a multiple of their total weight, or None for as many as there are. It
    needs `bootstrap`.
estimators_ : list of decision trees
    The fitted trees. Each can predict alone, or be drawn by `fastml.plot.plot_tree`.
estimator_ : decision tree
    An unfitted tree with their parameters.
estimators_samples_ : list of ndarray
    The rows that each tree drew.
feature_importances_.forest : ndarray of shape (n_features,)
    Each feature's share of the fall in impurity, averaged over the trees.
oob_score_ : float
    With `oob_score`, the score of the out-of-bag predictions. A row that every tree drew is left out.
oob_prediction_ : ndarray of shape (n_samples,) or (n_samples, n_outputs)
    With `oob_score`, those predictions, or NaN for such a row.
oob_decision_function_ : ndarray of shape (n_samples, n_classes) or (n_samples, n_classes, n_outputs)
    With `oob_score`, the out-of-bag probabilities, or NaN for such a row.
learning_rate : float, default=0.1
    The share of each tree's full step that is taken.
max_iter : int, default=100
    The most rounds. Each adds one tree, or one for each of more than two classes.
min_samples_leaf.boosting : int, default=20
    The fewest rows in a leaf, whatever they weigh.
l2_regularization : float, default=0.0
    A penalty on the squares of the leaves' values, which shrinks those of small leaves most.
max_features.boosting : float, default=1.0
    The share of the features that each split draws to choose from.
max_bins : int, default=255
    The most bins, up to 255, into which a numeric feature is cut. Missing values have one more.
monotonic_cst.boosting : array-like of shape (n_features,) or dict, default=None
    By position or by name: 1 if the prediction must never fall as a feature rises, -1 if it must never rise, and
    otherwise 0.
interaction_cst : "pairwise", "no_interactions" or list of sets of int, default=None
    The features that may share a path from a tree's root: any two, none, or those in one set. The features in no
    set form one more.
warm_start.boosting : bool, default=False
    Whether `fit` adds rounds to those already fitted, up to `max_iter`.
early_stopping : "auto" or bool, default="auto"
    Whether to stop when the score stops rising. "auto" does so above 10,000 rows, or if `fit` is given `X_val`.
scoring : str, callable or None, default="loss"
    What early stopping watches: the loss, a scikit-learn scorer or its name, or with None the `score` method.
validation_fraction : float, int or None, default=0.1
    The share or number of rows held out for early stopping. With None, the training rows are watched.
n_iter_no_change : int, default=10
    Early stopping ends the fit after so many rounds without a rise in the score.
tol : float, default=1e-7
    The least rise that counts.
random_state.boosting : int, RandomState or Generator, default=None
    The source of the rows held out and of the draws of features. Nothing else is random.
trees_ : list of fastml.tree.Tree
    The trees, round after round. Their leaves' values already include the learning rate.
baseline_ : ndarray of shape (n_trees_per_iteration_,)
    The score before any tree.
n_iter_ : int
    The number of rounds.
n_trees_per_iteration_ : int
    The number of trees in each.
loss_curve_ : ndarray of shape (n_iter_ + 1,)
    The mean loss on the training rows, at the start and after each round.
validation_loss_curve_ : ndarray of shape (n_iter_ + 1,)
    The same on the rows held out. It is empty if none were.
do_early_stopping_ : bool
    Whether early stopping was on.
train_score_ : ndarray of shape (n_iter_ + 1,)
    The `scoring` of the training rows, or empty without early stopping. A loss is negated, so that higher is
    better.
validation_score_ : ndarray of shape (n_iter_ + 1,)
    The same of the rows held out.
is_categorical_ : ndarray of shape (n_features,) or None
    Whether each feature is categorical, or None if none is.
""")
