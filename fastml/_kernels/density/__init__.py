"""Clustering by density: DBSCAN on the pairs within a radius, and HDBSCAN on the spanning tree."""
