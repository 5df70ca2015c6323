"""Programs that worked still work: with the backend on, and with what it made once it is off."""

import contextlib
import copy
import inspect
import pickle
import subprocess
import sys
from pathlib import Path

import joblib
import matplotlib
import numpy as np
import pandas as pd
import pytest
import scipy.cluster.hierarchy
import scipy.spatial.distance
import sklearn
import sklearn.metrics
from numpy.testing import assert_allclose, assert_array_equal
from samples import sample
from sklearn import (
    cluster,
    decomposition,
    ensemble,
    linear_model,
    manifold,
    neighbors,
    neural_network,
    preprocessing,
    svm,
)
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline

from fastml import backend
from fastml.backend._catalogue import targets

pytestmark = [pytest.mark.any_isa, pytest.mark.filterwarnings("ignore:.*Maximum iterations")]
pytestmark += [pytest.mark.filterwarnings("ignore::FutureWarning")]  # of the defaults that scikit-learn is changing

X = sample("blobs", 300, 5)
y = (X[:, 0] > 0).astype(int) + (X[:, 1] > 2)

MODELS = [
    cluster.KMeans(5, random_state=0),
    cluster.MiniBatchKMeans(5, random_state=0),
    cluster.AgglomerativeClustering(5),
    neighbors.NearestNeighbors(),
    neighbors.KNeighborsClassifier(weights="distance"),
    neighbors.KNeighborsRegressor(),
    linear_model.LinearRegression(),
    linear_model.Ridge(),
    linear_model.RidgeCV(),
    linear_model.Lasso(0.01, tol=1e-9),
    linear_model.ElasticNet(0.01, tol=1e-9),
    linear_model.LassoCV(tol=1e-9),
    linear_model.ElasticNetCV(tol=1e-9),
    linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-9),
    linear_model.LogisticRegressionCV(Cs=[0.1, 1], solver="newton-cholesky", tol=1e-9),
    svm.LinearSVC(tol=1e-12),
    svm.LinearSVR(loss="squared_epsilon_insensitive", tol=1e-12),
    decomposition.PCA(3),
    preprocessing.StandardScaler(),
    svm.SVC(tol=1e-7),
    svm.SVR(tol=1e-7),
    neural_network.MLPClassifier(max_iter=5, random_state=0),
    neural_network.MLPRegressor(max_iter=5, random_state=0),
]
USERS = [
    ensemble.GradientBoostingClassifier(n_estimators=5, random_state=0),
    ensemble.AdaBoostRegressor(linear_model.Ridge(), n_estimators=3, random_state=0),
    ensemble.BaggingClassifier(neighbors.KNeighborsClassifier(), 3, random_state=0),
    cluster.DBSCAN(eps=2),
    cluster.SpectralClustering(3, gamma=0.01, random_state=0),
    cluster.Birch(n_clusters=5),
    neighbors.LocalOutlierFactor(novelty=True),
    make_pipeline(preprocessing.StandardScaler(), decomposition.PCA(4), neighbors.KNeighborsClassifier()),
]


@pytest.fixture(autouse=True)
def fresh_report():
    backend.report(reset=True)
    yield
    assert not backend.is_enabled()


def answers(model, points=X[:40] + 0.1):
    asked = [
        name
        for name in ("predict", "predict_proba", "decision_function", "transform", "kneighbors")
        if hasattr(model, name)
    ]
    return np.concatenate([np.ravel(getattr(model, name)(points)) for name in asked] or [model.labels_])


def test_every_adapter_is_tested():
    text = "".join(path.read_text("utf-8") for path in Path(__file__).parent.glob("test_*.py"))
    assert [target.name for target in targets() if target.methods and target.name not in text] == []


@pytest.mark.parametrize("model", MODELS + USERS, ids=lambda model: type(model).__name__)
def test_same_answers_on_off_and_pickled(model):
    plain = clone(model).fit(X, y)
    with backend.enabled():
        fitted = clone(model).fit(X, y)
        assert_allclose(answers(fitted), answers(plain), atol=1e-5)
        stored = pickle.dumps(fitted)
        assert_allclose(answers(pickle.loads(stored)), answers(plain), atol=1e-5)
    assert type(fitted) is type(model)
    assert b"fastml" not in stored
    assert_allclose(answers(fitted), answers(plain), atol=1e-5)
    assert {name for name in vars(fitted) if name[0] != "_"} == {name for name in vars(plain) if name[0] != "_"}


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
@pytest.mark.parametrize("piped", [False, True])
def test_nothing_falls_back_under_defaults(model, piped):
    user = make_pipeline(preprocessing.StandardScaler(), clone(model)) if piped else clone(model)
    with backend.enabled():
        user.fit(X, y)
        answers(user[-1] if piped else user)
    assert "original" not in backend.report()
    assert f"{type(model).__name__}.fit " in backend.report()


def test_disabling_restores_everything():
    owners = [scipy.spatial.distance, scipy.cluster.hierarchy, sklearn.metrics, *map(type, MODELS)]
    before = [dict(vars(owner)) for owner in owners]
    with backend.enabled():
        backend.enable()
        from scipy.spatial.distance import cdist

        cdist(X, X)
    assert backend.report(reset=True).startswith("fastml ran 1 of 1")
    for owner, old in zip(owners, before, strict=True):
        assert all(vars(owner)[name] is old[name] for name in old)
        assert vars(owner).keys() - old.keys() <= {"__slotnames__"}
    cdist(X, X)
    assert pickle.loads(pickle.dumps(cdist)) is scipy.spatial.distance.cdist
    assert backend.report().startswith("fastml ran 0 of 0")


def test_what_fastml_refuses_goes_to_the_original_and_is_reported():
    square = scipy.spatial.distance.cdist(X[:9], X[:9])
    with backend.enabled():
        scipy.spatial.distance.pdist(X)
        with pytest.warns(scipy.cluster.hierarchy.ClusterWarning):
            scipy.cluster.hierarchy.linkage(square)
        linear_model.LinearRegression(tol=0.01).fit(X, y)
        with pytest.raises(ValueError, match="'n_clusters' parameter of KMeans must be"):
            cluster.KMeans(0).fit(X)
    report = backend.report()
    assert "original: y looks like a square matrix of distances" in report
    assert "original: tol=0.01" in report
    assert any(line.split()[2:] == ["pdist", "fastml"] for line in report.splitlines())


def test_nonnegative_fits_are_taken():
    models = [linear_model.LinearRegression(positive=True), linear_model.Ridge(positive=True, tol=1e-12)]
    for model in models:
        expected = dict(vars(model.fit(X, y)))
        with backend.enabled():
            model.fit(X, y)
        assert vars(model).keys() == expected.keys()
        np.testing.assert_allclose(model.coef_, expected["coef_"], atol=1e-5)
    assert backend.report().startswith("fastml ran 2 of 2")


class Counting(cluster.KMeans):
    def _init_centroids(self, *args, **kwargs):
        self.seeded = True
        return super()._init_centroids(*args, **kwargs)


def test_subclasses_edits_and_frames():
    frame = pd.DataFrame(X, columns=list("abcde"))
    with backend.enabled():
        assert Counting(3).fit(X).seeded
        model = cluster.KMeans(2, random_state=0).fit(X)
        labels = model.labels_
        model.cluster_centers_ = model.cluster_centers_[::-1].copy()
        assert_array_equal(model.predict(X), 1 - labels)
        model = neighbors.KNeighborsClassifier().fit(frame, y)
        assert model.set_params(n_neighbors=9).kneighbors(frame)[1].shape == (300, 9)
        with pytest.warns(UserWarning, match="feature names"):
            model.predict(X)
        assert decomposition.PCA(2).set_output(transform="pandas").fit_transform(frame).columns.tolist() == [
            "pca0",
            "pca1",
        ]
        stream = cluster.MiniBatchKMeans(3, random_state=0).fit(X)
    assert stream.partial_fit(X).n_steps_ > 1


def test_searches_workers_embeddings_and_seaborn():
    import seaborn

    matplotlib.use("Agg")
    search = GridSearchCV(neighbors.KNeighborsClassifier(), {"n_neighbors": [1, 9]}, n_jobs=2)
    expected = clone(search).set_params(n_jobs=1).fit(X, y).cv_results_["mean_test_score"]
    order = seaborn.clustermap(X[:30]).dendrogram_row.reordered_ind
    with backend.enabled():
        assert_array_equal(search.fit(X, y).cv_results_["mean_test_score"], expected)
        with joblib.parallel_config("threading"):
            assert cross_val_score(search.best_estimator_, X, y, n_jobs=2).mean() == expected.max()
        assert (
            manifold.trustworthiness(
                X[:90], manifold.TSNE(max_iter=300, perplexity=9, random_state=0).fit_transform(X[:90])
            )
            > 0.9
        )
        assert seaborn.clustermap(X[:30]).dendrogram_row.reordered_ind == order
    matplotlib.pyplot.close("all")
    assert "NearestNeighbors.kneighbors" in backend.report()


def test_the_command_line_and_the_notebook(tmp_path):
    (tmp_path / "beside.py").write_text("POINTS = [[0, 0], [3, 4]]")
    (tmp_path / "program.py").write_text(
        "import sys, beside\nfrom scipy.spatial.distance import pdist\n"
        "print(__name__, sys.argv[1:], pdist(beside.POINTS))\nsys.exit(3)"
    )
    for target, folder in (([str(tmp_path / "program.py")], None), (["-m", "program"], tmp_path)):
        command = [sys.executable, "-m", "fastml", "--report", *target, "-m", "--report"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert (done.returncode, done.stdout) == (3, "__main__ ['-m', '--report'] [5.]\n")
        assert done.stderr.startswith("fastml ran 1 of 1 calls")

    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    shell = InteractiveShell(
        config=Config(HistoryManager={"enabled": False}), ipython_dir=str(tmp_path), user_module=type(sys)("cell")
    )
    shell.run_line_magic("load_ext", "fastml")
    assert backend.is_enabled()
    shell.run_line_magic("unload_ext", "fastml")


def test_weighted_mini_batches_are_the_originals():
    model = next(model for model in MODELS if type(model).__name__ == "MiniBatchKMeans")
    weights = 1.0 + np.arange(len(X)) % 4
    plain = clone(model).fit(X, sample_weight=weights)
    with backend.enabled():
        fitted = clone(model).fit(X, sample_weight=weights)
    assert "original" not in backend.report()
    assert_allclose(fitted.cluster_centers_, plain.cluster_centers_)


def test_a_program_is_set_up_as_python_sets_it_up(tmp_path):
    text = (
        "import atexit, pickle, sys\nclass Own: pass\n"
        "print(__file__, sys.argv, sys.path[0], __package__)\natexit.register(lambda: print(pickle.dumps(Own())))"
    )
    (tmp_path / "package").mkdir()
    for name in ("program.py", "package/__main__.py"):
        (tmp_path / name).write_text(text)
    for target in (["program.py"], ["package"], ["-m", "package"]):
        plain, fast = (
            subprocess.check_output([sys.executable, *prefix, *target], cwd=tmp_path)
            for prefix in ([], ["-m", "fastml"])
        )
        assert plain == fast != b""


@pytest.mark.parametrize(
    "model",
    [*MODELS, decomposition.PCA(3, svd_solver="randomized"), neural_network.MLPRegressor(solver="sgd", max_iter=5)],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_random_stream_goes_on_as_it_would(model):
    points = X * (300 if getattr(model, "solver", None) == "sgd" else 1)  # which diverges, and so falls back

    def next_draw():
        unseeded = clone(model).set_params(**{name: None for name in model.get_params() if name == "random_state"})
        np.random.seed(0)  # noqa: NPY002
        with contextlib.suppress(ValueError):
            unseeded.fit(points, y)
        return np.random.random()  # noqa: NPY002

    expected = next_draw()
    with backend.enabled():
        assert next_draw() == expected


def test_a_randomized_pca_by_default_draws_too(rng):
    wide, streams = rng.normal(size=(600, 200)), [np.random.RandomState(0) for _ in range(2)]
    decomposition.PCA(5, random_state=streams[0]).fit(wide)
    with backend.enabled():
        decomposition.PCA(5, random_state=streams[1]).fit(wide)
    assert streams[0].random() == streams[1].random()


@pytest.mark.parametrize(
    "hold",
    [
        list,
        lambda X: X.astype("f2"),
        lambda X: X.astype(">f4"),
        lambda X: pd.DataFrame(X).astype("Float32"),
        pd.DataFrame,
    ],
)
def test_narrow_floats_give_the_originals_type(hold):
    held = hold(X.astype(np.float32))

    def results():
        model = cluster.MiniBatchKMeans(3, random_state=0).fit(held)
        return model.transform(held).dtype, len(model.predict(held)), decomposition.PCA(2).fit_transform(held).dtype

    expected = results()
    with backend.enabled():
        assert results() == expected


@pytest.mark.parametrize("model", [svm.SVC(), neural_network.MLPClassifier(max_iter=5, random_state=0)], ids=repr)
def test_zero_weights_mean_what_they_mean_to_the_original(model):
    weights = 1.0 * (np.arange(len(y)) % 3 > 0)
    expected = answers(clone(model).fit(X, y, sample_weight=weights))
    with backend.enabled():
        assert_allclose(answers(clone(model).fit(X, y, sample_weight=weights)), expected)


def test_set_output_and_edits_in_place():
    with backend.enabled():
        frame = (
            decomposition.PCA(2).set_output(transform="pandas").fit_transform(pd.DataFrame(X, index=-np.arange(300)))
        )
        machine = svm.SVC().fit(X, y)
        machine.intercept_ += 1
        edited = machine.decision_function(X)
    assert (frame.index[1], frame.columns[1]) == (-1, "pca1")
    assert "original" not in backend.report()
    assert_allclose(edited, machine.decision_function(X), atol=1e-5)


@pytest.mark.parametrize("function", [scipy.spatial.distance.cdist, sklearn.metrics.euclidean_distances])
def test_a_function_imported_beforehand_is_accelerated_and_stays_itself(function):
    stored, signature, state = pickle.dumps(function), inspect.signature(function), dict(vars(function))
    with backend.enabled():
        assert (pickle.dumps(function), inspect.signature(function)) == (stored, signature)
        assert pickle.loads(stored)([[0, 0]], [[3, 4]]) == 5
    assert backend.report().startswith("fastml ran 1 of 1")
    assert vars(function) == state


@pytest.mark.parametrize("options", [{}, {"p": 3}, {"metric": "canberra"}, {"algorithm": "ball_tree"}], ids=str)
@pytest.mark.parametrize("leave", [lambda model: model, copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_neighbours_model_leaves_as_the_original_would_have_made_it(rng, options, leave):
    table = rng.normal(size=(600, 3))
    table[:, 2] = 1.6e9 + rng.uniform(0, 3600, 600)  # where scikit-learn's brute force cancels
    model = neighbors.KNeighborsClassifier(**options)
    plain = clone(model).fit(table[:500], table[:500, 0] > 0)
    with backend.enabled():
        left = leave(model.fit(table[:500], table[:500, 0] > 0))
    assert "original" not in backend.report()
    assert left._fit_method == plain._fit_method != "brute"
    assert_array_equal(left.kneighbors(table[500:]), plain.kneighbors(table[500:]))


@pytest.mark.parametrize("shape", [(11, 2), (12, 2), (50, 15), (50, 16)])
def test_a_neighbours_model_has_a_tree_where_the_original_would(rng, shape):
    points = rng.normal(size=shape)
    with backend.enabled():
        fitted = neighbors.NearestNeighbors().fit(points)
    assert fitted._fit_method == neighbors.NearestNeighbors().fit(points)._fit_method


def test_an_explicit_tol_goes_to_the_original():
    table = X * [1, 1, 1, 1, 0.01]
    plain = linear_model.LinearRegression(tol=0.5).fit(table, y)
    with backend.enabled():
        assert_array_equal(linear_model.LinearRegression(tol=0.5).fit(table, y).coef_, plain.coef_)
    assert "original: tol=0.5" in backend.report()


@pytest.mark.parametrize("kind", ["total", "total beside a time", "kelvin"])
def test_a_regression_on_scaled_rounding_goes_to_the_original(kind, rng):
    shares, t = rng.random((5, 200)), np.float32(rng.normal(15, 8, 200))
    other = t + np.float32(273.15) if kind == "kelvin" else sum(shares / shares.sum(axis=0))
    table, target = preprocessing.StandardScaler().fit_transform(np.column_stack([t, other])), t + rng.normal(size=200)
    if "time" in kind:
        table = np.column_stack([table, 1.6e9 + 3e8 * rng.random(200)])
    plain = linear_model.LinearRegression().fit(table, target)
    with backend.enabled():
        assert_array_equal(linear_model.LinearRegression().fit(table, target).coef_, plain.coef_)
    assert "may be only rounding" in backend.report()


@pytest.mark.parametrize("span", [3e8, 3e17])
def test_a_regression_keeps_real_columns_beside_a_huge_one(span, rng):
    table = np.column_stack([rng.normal(size=(200, 3)), span * (5 + rng.random(200))])
    with backend.enabled():
        model = linear_model.LinearRegression().fit(table, table[:, 0] + rng.normal(size=200))
    assert_allclose(model.coef_, [1, 0, 0, 0], atol=0.3)


STREAMS = [model for model in MODELS if hasattr(model, "partial_fit")]
STREAMS += [
    neural_network.MLPRegressor(solver="sgd", learning_rate=schedule, max_iter=5, random_state=0)
    for schedule in ("constant", "invscaling")
]


@pytest.mark.parametrize("model", STREAMS, ids=repr)
def test_partial_fit_goes_on_from_fit_as_it_would(model):
    def program():
        stream = clone(model).partial_fit(X, y, **({"classes": [0, 1, 2]} if hasattr(model, "predict_proba") else {}))
        return answers(stream.fit(X[:, :3], y).partial_fit(X[:, :3], y), X[:40, :3])

    expected = program()
    with backend.enabled():
        assert_allclose(program(), expected, atol=1e-8)
    assert "original" not in backend.report()


@pytest.mark.parametrize(("kind", "n_classes"), [(svm.SVC, 2), (svm.SVC, 4), (svm.SVR, 4)])
@pytest.mark.parametrize("timed", [False, True])
def test_a_linear_machine_beside_a_time_column_is_the_same_on_leaving(rng, kind, n_classes, timed):
    table = np.column_stack([rng.normal(size=(400, 2)), timed * (1.6e9 + rng.uniform(0, 3e8, 400))])
    target = (table[:, 0] + rng.normal(0, 0.2, 400)).argsort().argsort() * n_classes // 400
    with backend.enabled():
        model = kind(kernel="linear").fit(table, target)
        inside = answers(model, table)
    assert "original" not in backend.report()
    left = pickle.loads(pickle.dumps(model))
    assert_allclose(answers(left, table), inside, atol=1e-6)
    assert left.score(table, target) > 0.75
    assert np.abs(left.coef_[0]).argmax() == 0
    assert (left.support_ < 0).all() == timed


def test_a_polynomial_machine_that_would_change_on_leaving_goes_to_the_original(rng):
    table = rng.normal(size=(60, 2))
    with backend.enabled():
        model = svm.SVC(kernel="poly").fit(table + 100, table[:, 0] + rng.normal(size=60) > 0)
        inside = model.decision_function(table + 100)
    assert_allclose(model.decision_function(table + 100), inside, atol=0.02)


def test_columns_named_like_attributes():
    frame = pd.DataFrame(X, columns=["dask", "nnz", "tocsr", "dtype", "indptr"])
    with backend.enabled():
        assert_allclose(linear_model.Ridge().fit(frame, y).coef_, linear_model.Ridge().fit(X, y).coef_)
    assert "original" not in backend.report()


@pytest.mark.parametrize("path", [linear_model.lasso_path, linear_model.enet_path])
def test_a_path_is_the_originals(path):
    streams = [np.random.RandomState(0) for _ in range(2)]
    expected = path(X, y, tol=1e-12, max_iter=10_000, random_state=streams[0])
    with backend.enabled():
        found = path(X, y, tol=1e-12, max_iter=10_000, random_state=streams[1])
    assert backend.report().startswith("fastml ran 1 of 1")
    assert_allclose(found[0], expected[0])
    assert_allclose(found[1], expected[1], atol=1e-8)
    assert streams[0].random() == streams[1].random()
