"""Growing, pruning and walking decision trees (Breiman et al., 1984, "Classification and Regression Trees").

    feature_matrix   X by node and feature, as ranks; `dense_features` and `sparse_features` make them, by `sort`
    criterion        a node's sums, and what a cut gains (`cuts`): a new impurity goes here
    splitter         which cuts of a feature are proposed: `categories`, `random_cuts`, or every threshold
    thresholds       the best of the proposed cuts, from sums; `medians` does the same for the absolute error
    grow             which node is split next, on which features, and by which thread
    build            one whole tree: its `bootstrap`, growth, `prune` and `node_values`
    walk             sends rows down stored trees

`walk` sees only a `node` and its values, so any grower, such as boosting's, can store a `fastml.tree.Tree`.
"""

from fastml._kernels import add_instruction_set

add_instruction_set(__path__)
