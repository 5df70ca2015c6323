"""Gaussian mixtures, with the names and signatures of `sklearn.mixture`."""

from fastml.mixture._gaussian import GaussianMixture

__all__ = ["GaussianMixture"]
