import numpy as np
import pandas as pd
import pytest
import sklearn
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from samples import sample

from fastml import plot
from fastml.cluster import KMeans, choose_k
from fastml.distance import cdist, pdist

pytestmark = pytest.mark.any_isa


@pytest.fixture
def ax():
    return Figure().subplots()


def test_names_stay_text(ax):
    frame = pd.DataFrame([[0, 1], [2, 3], [4, 5]], columns=[r"$\bad$", "y"])
    plot.clusters(frame, ["_a", r"$\worse$", "_a"], ax=ax).figure.canvas.draw()
    ax.figure.draw_without_rendering()
    assert ax.get_xlabel() == r"$\bad$"
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [r"$\worse$", "_a"]
    colour_at = dict(
        zip(ax.collections[0].get_offsets()[:, 0], map(tuple, ax.collections[0].get_facecolors()), strict=True)
    )
    assert colour_at[0] == colour_at[4] != colour_at[2]


def test_flat_data_is_projected_without_distortion(ax):
    X = sample("blobs", 300, 2) @ np.linalg.qr(sample("normal", 7, 2))[0].T + 5
    model = KMeans(25, random_state=0).fit(X)
    plot.clusters(X, model.labels_, model.cluster_centers_, ax=ax)
    assert_allclose(pdist(np.asarray(ax.collections[1].get_offsets())), pdist(model.cluster_centers_))
    assert ax.get_legend() is None


@pytest.mark.parametrize("output", ["pandas", "polars"])
def test_configured_frames_change_nothing(output, ax):
    X, labels = sample("blobs", 50, 4), np.arange(50) % 3
    with sklearn.config_context(transform_output=output):
        plot.clusters(X, labels, X[:3], ax=ax)
    plain = plot.clusters(X, labels, X[:3], ax=Figure().subplots())
    for ours, expected in zip(ax.collections, plain.collections, strict=True):
        assert_array_equal(ours.get_offsets(), expected.get_offsets())


def test_curves(ax):
    choice = choose_k(sample("blobs", 400, 5), range(10, 15), random_state=0)
    assert_array_equal(plot.elbow(choice, ax=ax).lines[0].get_xydata().T, [choice.ks, choice.inertia])
    assert_array_equal(plot.silhouette_curve(choice, ax=Figure().subplots()).lines[0].get_ydata(), choice.silhouette)


def legend_of(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.mark.parametrize("dtype", [int, float, object])
@pytest.mark.parametrize("count", [9, 19])
def test_noise_is_small_and_grey_and_beneath(dtype, count, ax):
    X, labels = sample("normal", 200, 2), np.arange(200) % (count + 1) - 1
    strays, members = plot.clusters(X, labels.astype(dtype), ax=ax).collections
    assert sorted(strays.get_offsets()[:, 0]) == sorted(X[labels < 0, 0])
    assert sorted(members.get_offsets()[:, 0]) == sorted(X[labels >= 0, 0])
    assert strays.get_sizes()[0] < members.get_sizes()[0]
    assert np.ptp(strays.get_facecolors()[:, :3]) == 0
    assert np.ptp(members.get_facecolors()[:, :3], axis=1).min() > 0
    assert len(np.unique(members.get_facecolors(), axis=0)) == count
    assert legend_of(ax)[count:] == ["noise"]


@pytest.mark.parametrize(
    ("labels", "noise", "legend"),
    [
        ([-1, 1, 1], None, ["-1", "1"]),
        ([-1, -1, -1], -1, ["noise"]),
        ([-3, -1, 0], [-1, -2, -3], ["0", "noise"]),
        ([-3, -1, 0], np.array([-1, -3]), ["0", "noise"]),
        (["a", "other", "z"], "other", ["a", "z", "noise"]),
    ],
)
def test_which_label_is_noise(labels, noise, legend, ax):
    plot.clusters([[0, 0], [1, 0], [2, 1]], labels, noise=noise, ax=ax).figure.draw_without_rendering()
    assert legend_of(ax) == legend


def test_one_feature_has_a_named_row_for_each_cluster(ax):
    plot.clusters([[0], [1], [8], [9], [30]], ["low", "low", "high", "high", "?"], [[0.5], [8.5]], noise="?", ax=ax)
    rows = {label.get_text(): label.get_position()[1] for label in ax.get_yticklabels()}
    assert list(rows) == ["noise", "high", "low"]
    assert ax.collections[-1].get_offsets().tolist() == [[0.5, rows["low"]], [8.5, rows["high"]]]


@pytest.mark.parametrize("n", [24, 400])
def test_tsne_parts_clusters_that_a_plane_cannot(n, ax):
    centres, labels = 12 * np.eye(6), np.arange(n) % 6
    plot.clusters(centres[labels] + sample("normal", n, 6), labels, centres, projection="tsne", ax=ax)
    points, crosses = (np.asarray(collection.get_offsets()) for collection in ax.collections)
    colours = np.array([key.get_color() for key in ax.get_legend().legend_handles])
    assert_array_equal(ax.collections[0].get_facecolors(), colours[cdist(points, crosses).argmin(axis=1)])
    assert ax.get_xlabel() == "t-SNE 1"
    with pytest.raises(ValueError, match="projection must be one of"):
        plot.clusters(centres, range(6), projection="umap", ax=ax)
