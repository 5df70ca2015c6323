"""Maps of data in two or three dimensions, with the names and signatures of `sklearn.manifold`."""

from fastml.manifold._tsne import TSNE

__all__ = ["TSNE"]
