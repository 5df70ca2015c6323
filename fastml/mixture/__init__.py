"""Gaussian mixtures, with the names and signatures of `sklearn.mixture`."""
