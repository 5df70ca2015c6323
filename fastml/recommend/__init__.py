"""Collaborative filtering by alternating least squares, and the means to judge it."""

from fastml.recommend._als import ExplicitALS, ImplicitALS
from fastml.recommend._held_out import RankingScores
from fastml.recommend._model import Recommendations
from fastml.recommend._popular import MostPopular

__all__ = ["ExplicitALS", "ImplicitALS", "MostPopular", "RankingScores", "Recommendations"]
