"""k-means, agglomerative clustering and clustering by density, with the names and signatures of `sklearn.cluster`."""

from fastml.cluster._agglomerative import AgglomerativeClustering
from fastml.cluster._choose import KChoice, choose_k
from fastml.cluster._dbscan import DBSCAN, dbscan
from fastml.cluster._hdbscan import HDBSCAN
from fastml.cluster._kmeans import KMeans, kmeans_plusplus
from fastml.cluster._minibatch import MiniBatchKMeans

__all__ = [
    "DBSCAN",
    "HDBSCAN",
    "AgglomerativeClustering",
    "KChoice",
    "KMeans",
    "MiniBatchKMeans",
    "choose_k",
    "dbscan",
    "kmeans_plusplus",
]
