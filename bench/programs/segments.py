"""What kinds of house are sold in King County?"""

import sys

import numpy as np
import pandas as pd
from sklearn.cluster import DBSCAN, AgglomerativeClustering, KMeans
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score, davies_bouldin_score, silhouette_score
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import LocalOutlierFactor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

houses = pd.read_csv(f"{sys.argv[1]}/regression/kc_house_data.csv.gz")
features = houses[["bedrooms", "bathrooms", "floors", "grade", "condition", "yr_built", "lat", "long"]]
features = features.join(np.log(houses[["price", "sqft_living", "sqft_lot"]]))
X = make_pipeline(StandardScaler(), PCA(0.95)).fit_transform(features)

usual = LocalOutlierFactor(contamination=0.02).fit_predict(X) == 1
X, houses = X[usual], houses[usual]
print(f"{X.shape[1]} components, {np.count_nonzero(~usual)} outliers")

scores, segments = {}, {}
for k in range(3, 7):
    segments[k] = KMeans(k, n_init=10, random_state=0).fit_predict(X)
    scores[k] = silhouette_score(X, segments[k])
    print(f"k = {k}: silhouette {scores[k]:.3f}, Davies-Bouldin {davies_bouldin_score(X, segments[k]):.3f}")
k = max(scores, key=scores.get)
print(f"best: {k} segments, with median prices", *sorted(houses["price"].groupby(segments[k]).median()))

others = {
    "Ward": AgglomerativeClustering(k),
    "mixture": GaussianMixture(k, random_state=0),
    "DBSCAN": DBSCAN(eps=1.0, min_samples=20),
}
for name, model in others.items():
    print(f"{name}: agreement {adjusted_rand_score(segments[k], model.fit_predict(X)):.3f}")
