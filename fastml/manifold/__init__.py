"""Maps of data in two or three dimensions, with the names and signatures of `sklearn.manifold`."""
