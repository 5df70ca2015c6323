import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn.manifold
from numpy.testing import assert_array_equal
from samples import sample
from sklearn.utils import estimator_checks

from fastml import threads
from fastml._core.runtime.limits import TooLargeError
from fastml.decomposition import PCA
from fastml.distance import cdist
from fastml.manifold import TSNE
from fastml.neighbors import NearestNeighbors, kneighbors_graph

POINTS = np.round(sample("blobs", 150, 6) * 2**12) / 2**12  # exact in float32, and after a shift
RANDOM = {"init": "random", "random_state": 0, "perplexity": 10, "max_iter": 300}


def neighbours_kept(X, Y):
    before, after = (NearestNeighbors(n_neighbors=10).fit(Z).kneighbors(return_distance=False) for Z in (X, Y))
    return (before[:, :, None] == after[:, None, :]).any(axis=2).mean()


@pytest.mark.any_isa
def test_digits_keep_as_many_neighbours_as_with_opentsne(data):
    X = PCA(50).fit_transform(np.load(data("mnist/mnist.npz"))["X_train"][:5000].astype(np.float32) / 255)
    by_opentsne = 0.486  # version 1.0.4, with its defaults and exact neighbours
    assert neighbours_kept(X, TSNE().fit_transform(X)) > 0.98 * by_opentsne


@pytest.mark.parametrize(("n_components", "method"), [(1, "exact"), (2, "exact"), (2, "barnes_hut")])
def test_it_takes_scikit_learns_steps(n_components, method):
    """Small steps from a wide start keep rounding from growing."""
    X, start = sample("blobs", 50, 4), sample("normal", 50, n_components).astype(np.float32)
    options = {"method": method, "angle": 0, "perplexity": 5, "init": start, "learning_rate": 0.001, "max_iter": 300}
    ours, theirs = (kind(n_components, **options).fit(X) for kind in (TSNE, sklearn.manifold.TSNE))
    assert (ours.embedding_.shape, ours.embedding_.dtype) == (theirs.embedding_.shape, theirs.embedding_.dtype)
    assert np.linalg.norm(ours.embedding_ - theirs.embedding_) < 0.01 * np.linalg.norm(theirs.embedding_ - start)
    assert (ours.n_iter_, ours.learning_rate_) == (theirs.n_iter_, theirs.learning_rate_)
    assert ours.kl_divergence_ == pytest.approx(theirs.kl_divergence_, rel=0.01)


def test_three_dimensions_reach_a_lower_divergence_than_scikit_learns():
    X, options = sample("normal", 80, 4), {"method": "exact", "perplexity": 10, "max_iter": 500}
    assert 0 < TSNE(3, **options).fit(X).kl_divergence_ < sklearn.manifold.TSNE(3, **options).fit(X).kl_divergence_


def test_the_parameters_are_scikit_learns():
    assert TSNE().get_params() == sklearn.manifold.TSNE().get_params()
    assert TSNE(early_exaggeration=1, max_iter=250).fit(sample("normal", 400, 2)).learning_rate_ == 100


@pytest.mark.parametrize(
    "hold",
    [
        lambda X: X + 1.7e9,
        lambda X: X * 2.0**-600,
        lambda X: X * 2.0**600,
        lambda X: (X * 2**12).astype(np.int64) + 2**60,
        np.float32,
        pd.DataFrame,
        scipy.sparse.csc_array,
    ],
    ids=["shifted", "tiny", "huge", "long integers", "float32", "frame", "sparse"],
)
def test_the_same_values_give_the_same_map(hold):
    assert_array_equal(TSNE(max_iter=300).fit_transform(hold(POINTS)), TSNE(max_iter=300).fit_transform(POINTS))


@pytest.mark.parametrize("n_components", [2, 3])
def test_threads_change_no_bit(n_components):
    X, results = sample("blobs", 1100, 5), []
    for count in (1, 2, 7):
        with threads(count):
            model = TSNE(n_components, **RANDOM).fit(X)
        results.append((model.embedding_.tobytes(), model.kl_divergence_))
    assert results[0] == results[1] == results[2]


@pytest.mark.parametrize(("metric", "arguments"), [("cityblock", {}), ("cosine", {}), ("minkowski", {"p": 3})])
def test_every_way_to_give_a_metric(metric, arguments):
    X = POINTS[np.r_[:60, :5]]  # with copies, whose distances are stored zeros
    expected = TSNE(metric=metric, metric_params=arguments, **RANDOM).fit_transform(X)
    D = cdist(X, X, metric, **arguments)
    graph = kneighbors_graph(D, 31, metric="precomputed", mode="distance")
    radii = np.sort(D)[np.arange(65), 31 + np.arange(65) % 9, None]
    rows, columns = np.nonzero(radii >= D)
    ragged = scipy.sparse.coo_array((D[rows, columns], (rows, columns)))
    for given in (D, graph, ragged):
        before = pickle.dumps(given)
        assert_array_equal(TSNE(metric="precomputed", **RANDOM).fit_transform(given), expected)
        assert pickle.dumps(given) == before
    function = TSNE(metric=lambda x, y, **p: cdist([x], [y], metric, **p).item(), metric_params=arguments, **RANDOM)
    assert_array_equal(function.fit_transform(X), expected)


@pytest.mark.parametrize("init", ["pca", "random"])
@pytest.mark.parametrize("n", [2, 12, 300])
def test_equal_rows_give_a_finite_picture(n, init):
    model = TSNE(perplexity=min(5, n - 1), init=init, random_state=0).fit(np.full((n, 3), 0.1))
    assert np.isfinite(model.embedding_).all()
    assert np.isfinite(model.kl_divergence_)


def test_copies_stay_with_their_own():
    labels = np.arange(600) % 4
    Y = TSNE().fit_transform(np.eye(4)[labels])
    assert_array_equal(labels[NearestNeighbors(n_neighbors=1).fit(Y).kneighbors()[1][:, 0]], labels)


@pytest.mark.parametrize("X", [POINTS[:, :1], POINTS[:, :1] * [1, 2, 3]], ids=["column", "line"])
def test_flat_data_can_use_the_whole_map(X):
    Y = TSNE(random_state=0).fit_transform(X)
    assert Y.std(axis=0).min() > 0.1
    assert neighbours_kept(X, Y) > 0.8


def test_a_given_start_is_used_and_left_alone():
    start = 1e-4 * np.random.RandomState(0).standard_normal((150, 2))  # as scikit-learn draws it
    start.flags.writeable = False
    assert_array_equal(TSNE(**RANDOM | {"init": start}).fit_transform(POINTS), TSNE(**RANDOM).fit_transform(POINTS))


def test_stopping():
    assert TSNE(max_iter=333).fit(POINTS).n_iter_ == 332
    assert TSNE(min_grad_norm=1e9).fit(POINTS).n_iter_ == 99  # each stage ends at its first check
    still = TSNE(learning_rate=1e-30, min_grad_norm=0, n_iter_without_progress=60)
    assert still.fit(POINTS).n_iter_ == 399


def test_progress_bars(capsys):
    TSNE(verbose=1, max_iter=250).fit(POINTS)
    shown = capsys.readouterr().err
    assert "neighbours: 100%" in shown
    assert "t-SNE: 100%" in shown


@pytest.mark.any_isa
def test_memory_is_linear_in_the_rows():
    X = sample("normal", 8000, 2)
    tracemalloc.start()
    TSNE(min_grad_norm=1e9).fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3500 * len(X)


SQUARE = cdist(POINTS, POINTS)
PRECOMPUTED = {"metric": "precomputed", "init": "random"}


@pytest.mark.any_isa
@pytest.mark.parametrize(
    ("X", "options", "cause"),
    [
        (POINTS[:1], {}, "1 sample"),
        (POINTS[:30], {}, r"perplexity \(30.0\) must be less than n_samples"),
        (POINTS, {"perplexity": 0}, "perplexity must be positive"),
        (POINTS, {"n_components": 4}, "n_components must be 1, 2 or 3"),
        (POINTS, {"angle": 1.5}, "angle must be between"),
        (POINTS, {"method": "fft"}, "method must be one of"),
        (POINTS, {"max_iter": 249}, "max_iter must be at least 250"),
        (POINTS, {"early_exaggeration": 0.5}, "early_exaggeration"),
        (POINTS, {"learning_rate": "fast"}, "learning_rate must be one of"),
        (POINTS, {"learning_rate": 1e30}, "Lower learning_rate"),
        (POINTS, {"init": "spectral"}, "init must be one of"),
        (POINTS, {"init": POINTS}, "init must have a row for each sample"),
        (POINTS, {"init": np.full((150, 2), np.nan)}, "init contains NaN"),
        (POINTS, {"init": POINTS[:, :2] * 1e100}, "scale of init"),
        (POINTS, {"metric": "nearness"}, "nearness"),
        (POINTS, {"metric": lambda x, y: -1.0}, "Negative values"),
        (POINTS, PRECOMPUTED, "square"),
        (SQUARE, {"metric": "precomputed"}, 'init="pca" needs points'),
        (-SQUARE, PRECOMPUTED, "Negative values .* row 0, column 1"),
        (scipy.sparse.csr_array(-SQUARE), PRECOMPUTED, "Negative values .* row 0, column 1"),
        (kneighbors_graph(POINTS, 90, mode="distance"), PRECOMPUTED, "needs 91 neighbours .* has only 90"),
    ],
)
def test_bad_input(X, options, cause):
    model = TSNE(**options)
    with pytest.raises(ValueError, match=cause):
        model.fit(X)
    assert not hasattr(model, "embedding_")


@pytest.mark.any_isa
def test_all_pairs_of_many_rows_are_refused():
    with pytest.raises(TooLargeError, match="barnes_hut"):
        TSNE(method="exact").fit(np.zeros((3_000_000, 1), bool))


@pytest.mark.any_isa
@estimator_checks.parametrize_with_checks([TSNE(perplexity=2, max_iter=250)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.any_isa
def test_frames_and_pickles():
    frame = pd.DataFrame(POINTS, index=np.arange(150) + 7).add_prefix("x")
    model = TSNE(max_iter=250).set_output(transform="pandas")
    mapped = model.fit_transform(frame)
    assert (list(mapped.columns), list(mapped.index)) == (["tsne0", "tsne1"], list(frame.index))
    loaded = pickle.loads(pickle.dumps(model))
    assert_array_equal(loaded.embedding_, mapped)
    assert_array_equal(loaded.feature_names_in_, frame.columns)
