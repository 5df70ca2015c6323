"""Forests and gradient boosting, with the names and signatures of `sklearn.ensemble`."""
