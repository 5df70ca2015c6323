"""Run the kernels of an installed fastml that has NumPy and nothing else."""

from importlib import resources
from importlib.util import find_spec

import numpy as np

import fastml

assert find_spec("scipy") is None
assert find_spec("sklearn") is None
assert "site-packages" in fastml.__file__
assert resources.files("fastml").joinpath("py.typed").is_file()
for topic in set(dir(fastml)) - {"distributed"}:
    getattr(fastml, topic)
fastml.show_config()

X = np.random.default_rng(0).normal(size=(2000, 8)) + 50 * (np.arange(2000) % 2)[:, None]
parity = np.arange(2000) % 2
assert np.allclose(fastml.distance.cdist(X[:50], X), np.linalg.norm(X[:50, None] - X, axis=2))
tree = fastml.hierarchy.fcluster(fastml.hierarchy.linkage(X, "average"), 2, "maxclust")
means = fastml.cluster.KMeans(2, random_state=0).fit(X).labels_
for labels in (tree, means):
    assert ((labels != labels[0]) == parity).all()
assert fastml.neighbors.KNeighborsClassifier().fit(X, parity).score(X, parity) == 1
for model in (fastml.linear_model.LogisticRegressionCV(Cs=2, cv=2), fastml.svm.LinearSVC()):
    assert model.fit(X, parity).score(X, parity) == 1
assert fastml.linear_model.LassoCV().fit(X, parity).score(X, parity) > 0.99
for model in (fastml.ensemble.RandomForestClassifier(5), fastml.ensemble.HistGradientBoostingClassifier(max_iter=5)):
    assert model.fit(X, parity).score(X, parity) == 1
for model in (fastml.cluster.DBSCAN(10), fastml.cluster.HDBSCAN(200), fastml.mixture.GaussianMixture(2)):
    labels = model.fit_predict(X)
    assert ((labels != labels[0]) == parity).all()
assert np.isfinite(fastml.manifold.TSNE().fit_transform(X[:200])).all()
assert fastml.subsets.subset_sums([1, 2, 4]).tolist() == list(range(8))
assert fastml.knapsack.solve([175, 90, 20, 50, 10, 200], [10, 9, 4, 2, 1, 20], 20, method="brute_force").value == 275
print("The installed kernels work.")
