"""What the topics share: validation, threads, limits, progress and the estimator base."""

from fastml._core import runtime as runtime
