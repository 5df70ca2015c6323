"""Find the kinds of neighbourhood in a table of California's housing, and draw them on a t-SNE map and on the state."""

import argparse

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from fastml import plot
from fastml.cluster import HDBSCAN
from fastml.manifold import TSNE
from fastml.mixture import GaussianMixture
from fastml.preprocessing import TableEncoder

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("csv", help="California's 1990 census blocks, with the column ocean_proximity")
parser.add_argument("picture", nargs="?", default="neighbourhoods.png")
parser.add_argument("--rows", type=int, default=6000, help="the size of the sample")
arguments = parser.parse_args()

blocks = pd.read_csv(arguments.csv).sample(arguments.rows, random_state=0)
features = blocks[["longitude", "latitude", "housing_median_age", "ocean_proximity"]].assign(
    income=np.log(blocks["median_income"]),
    value=np.log(blocks["median_house_value"]),
    bedrooms=np.log(blocks["total_bedrooms"] / blocks["households"]),  # which has gaps
)
# The encoder fills the gaps, spells out the category, and puts every column on one scale.
X = TableEncoder(weights={"longitude": 3, "latitude": 3, "bedrooms": 0.5}).fit_transform(features)

labels = HDBSCAN(min_cluster_size=len(X) // 100, min_samples=10).fit_predict(X)
for label, group in blocks.groupby(labels):
    name = "noise" if label < 0 else f"cluster {label}"
    value, where = group["median_house_value"].median(), group["ocean_proximity"].mode()[0]
    print(f"{name}: {len(group)} blocks, mostly {where}, median house ${value:,.0f}")

# HDBSCAN leaves sparse regions out as noise. A mixture places every block, and says how sure it is.
memberships = GaussianMixture(labels.max() + 1, random_state=0).fit(X).predict_proba(X)
print(f"A mixture is 90% sure of {np.mean(memberships.max(axis=1) > 0.9):.0%} of the blocks.")

mapped = pd.DataFrame(TSNE().fit_transform(X), columns=["t-SNE 1", "t-SNE 2"])
figure, (left, middle, right) = plt.subplots(1, 3, figsize=(18, 5.5), layout="constrained")
plot.clusters(blocks[["longitude", "latitude"]], labels, ax=left).set_title("HDBSCAN, on the state")
plot.clusters(mapped, labels, ax=middle).set_title("HDBSCAN, on the t-SNE map")
plot.clusters(mapped, memberships.argmax(axis=1), ax=right).set_title("Gaussian mixture, on the t-SNE map")
figure.savefig(arguments.picture)
