"""Pictures of data and models. Matplotlib is imported only when something is drawn."""

from fastml.plot._boundary import decision_boundary
from fastml.plot._clusters import clusters, elbow, silhouette_curve
from fastml.plot._heatmap import ClusteredHeatmap, clustered_heatmap
from fastml.plot._importances import feature_importances
from fastml.plot._path import regularization_path
from fastml.plot._regression import cost_contours, loss_curve, regression_fit
from fastml.plot._tree import plot_tree
from fastml.plot._variance import explained_variance

__all__ = [
    "ClusteredHeatmap",
    "clustered_heatmap",
    "clusters",
    "cost_contours",
    "decision_boundary",
    "elbow",
    "explained_variance",
    "feature_importances",
    "loss_curve",
    "plot_tree",
    "regression_fit",
    "regularization_path",
    "silhouette_curve",
]
