import warnings
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from bench.job import Array, Job, digits_split, spaced, table, use, words
from bench.svm import one_hot_adult

PENALTY = 0.01  # on the squares of the factors
SIDES = ("user", "item")


def by_torch(X: Array, y: Array, hidden: int, epochs: int) -> float:
    torch, nn = use("torch.from_numpy"), use("torch.nn")
    inputs, targets = torch(X), torch(y.astype(np.int64))
    model = nn.Sequential(nn.Linear(X.shape[1], hidden), nn.ReLU(), nn.Linear(hidden, int(y.max()) + 1))
    optimiser = use("torch.optim.Adam")(model.parameters(), fused=True)
    for _ in range(epochs):
        for batch in use("torch.randperm")(len(X)).split(200):
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(inputs[batch]), targets[batch]).backward()
            optimiser.step()
    return float((model(inputs[:4000]).argmax(1) == targets[:4000]).float().mean())


@cache
def jax_epoch() -> Callable[..., Any]:
    """Adam over a stack of batches of row numbers, as one jitted scan. Its first call for each shape compiles it."""
    jax, jnp = import_module("jax"), import_module("jax.numpy")

    def loss(weights: Any, X: Any, y: Any) -> Any:
        first, first_bias, second, second_bias = weights
        scores = jax.nn.relu(X @ first + first_bias) @ second + second_bias
        if scores.shape[1] == 1:
            losses = jax.nn.softplus(scores[:, 0]) - y * scores[:, 0]
        else:
            losses = -jnp.take_along_axis(jax.nn.log_softmax(scores), y[:, None], axis=1)
        return losses.mean() + 0.5e-4 * (jnp.square(first).sum() + jnp.square(second).sum()) / len(y)

    def epoch(state: Any, X: Any, y: Any, batches: Any) -> Any:
        def step(state: Any, batch: Any) -> Any:
            weights, means, squares, t = state
            value, gradients = jax.value_and_grad(loss)(weights, X[batch], y[batch])
            means = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, means, gradients)
            squares = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, squares, gradients)
            rate = 1e-3 * jnp.sqrt(1 - 0.999**t) / (1 - 0.9**t)
            weights = jax.tree.map(lambda w, m, v: w - rate * m / (jnp.sqrt(v) + 1e-8), weights, means, squares)
            return (weights, means, squares, t + 1), value

        return jax.lax.scan(step, state, batches)

    return jax.jit(epoch)


def by_jax(X: Array, y: Array, hidden: int, epochs: int) -> float:
    """scikit-learn's model, penalty, starting weights and batches, in float32."""
    random, n_outputs = np.random.RandomState(0), int(y.max()) + 1 if y.max() > 1 else 1
    weights = [
        (random.uniform(-1, 1, size) * np.sqrt(6 / sum(shape))).astype(np.float32)
        for shape in ((X.shape[1], hidden), (hidden, n_outputs))
        for size in (shape, shape[1])
    ]
    zeros = [np.zeros_like(part) for part in weights]
    state, inputs, targets = use("jax.device_put")(((weights, zeros, zeros, np.float32(1)), X, y.astype(np.int32)))
    order = np.arange(len(X), dtype=np.int32)
    for _ in range(epochs):
        order = order[random.permutation(len(X))]
        state, _ = jax_epoch()(state, inputs, targets, order.reshape(-1, 200))
    first, first_bias, second, second_bias = map(np.asarray, state[0])
    scores = np.maximum(X[:4000] @ first + first_bias, 0) @ second + second_bias
    return float(np.mean((scores.argmax(axis=1) if n_outputs > 1 else scores[:, 0] > 0) == y[:4000]))


def network_job(name: str, goal: float, make: Callable[[], tuple[Array, Array]], hidden: int, epochs: int) -> Job:
    def estimator(library: str) -> Callable[..., float]:
        def run(X: Array, y: Array) -> float:
            model = use(f"{library}.neural_network.MLPClassifier")(
                (hidden,), max_iter=epochs, n_iter_no_change=epochs, random_state=0
            )
            with warnings.catch_warnings(action="ignore"):
                return model.fit(X, y).score(X[:4000], y[:4000])

        return run

    runs = {
        "fastml": estimator("fastml"),
        "sklearn": estimator("sklearn"),
        "torch": lambda X, y: by_torch(X, y, hidden, epochs),
        "jax": lambda X, y: by_jax(X, y, hidden, epochs),
    }
    return Job(
        f"network, {name}, {hidden} hidden, {epochs} epochs", goal, make, runs, spaced, 0.05
    )  # torch starts from other weights


def sparse_network_job(name: str, make: Callable[[], tuple[Any, Array]], model: str, epochs: int) -> Job:
    def estimator(library: str) -> Callable[..., Array]:
        def run(X: Any, y: Array) -> Array:
            network = use(f"{library}.neural_network.{model}")(max_iter=epochs, n_iter_no_change=epochs, random_state=0)
            with warnings.catch_warnings(action="ignore"):
                return network.fit(X, y).predict(X)

        return run

    runs = {library: estimator(library) for library in ("fastml", "sklearn")}
    return Job(f"{model}, {name}, {epochs} epochs", 2, make, runs, spaced, 1e-3)


def sparse_scaler_job(name: str, make: Callable[[], tuple[Any, Array]]) -> Job:
    def estimator(library: str) -> Callable[..., Any]:
        return lambda X, _: use(f"{library}.preprocessing.StandardScaler")(with_mean=False).fit_transform(X)

    runs = {library: estimator(library) for library in ("fastml", "sklearn")}
    return Job(f"StandardScaler, {name}", 2, make, runs, lambda scaled, *_: spaced(scaled.data))


SPARSE_INPUTS = {
    "one-hot adult": lambda: one_hot_adult(32_561)[:2],
    "tf-idf 10,000 x 20,000": lambda: words(10_000, 20_000),
}


def table_classes() -> tuple[Array, Array]:
    X, y = table(20_000, 20)
    return X.astype(np.float32), y > 0


@cache
def plays() -> Any:
    """2,000,000 draws of a user and an item, the items by a long-tailed popularity."""
    rng = np.random.default_rng(0)
    pairs = rng.integers(50_000, size=2_000_000), (20_000 * rng.random(2_000_000) ** 2).astype(int)
    return use("scipy.sparse.csr_matrix")((np.ones(2_000_000, np.float32), pairs), shape=(50_000, 20_000))


def by_implicit(matrix: Any, rounds: int, alpha: float = 1) -> Any:
    with use("threadpoolctl.threadpool_limits")(1, "blas"):
        model = use("implicit.cpu.als.AlternatingLeastSquares")(
            64, regularization=PENALTY, alpha=alpha, iterations=rounds, random_state=0
        )
        model.fit(matrix, show_progress=False)
    return model


def by_fastml(matrix: Any, rounds: int, alpha: float = 1) -> Any:
    model = use("fastml.recommend.ImplicitALS")(
        64, regularization=PENALTY, alpha=alpha, max_iter=rounds, random_state=0
    )
    return model.fit(matrix)


def by_irspack(matrix: Any, rounds: int, alpha: float) -> Any:
    """Its confidence is alpha0 plus the value, so each value gives up that 1."""
    excess = matrix.copy()
    excess.data = alpha * excess.data - 1
    options = {"alpha0": 1, "reg": PENALTY, "nu": 0, "loss_type": "ORIGINAL", "train_epochs": rounds}
    return use("irspack.IALSRecommender")(excess, 64, **options).learn()


def als_loss(model: Any, matrix: Any, alpha: float) -> float:
    """The whole objective. The squares of all the scores sum to the product of the two sides' Gram matrices."""
    if hasattr(model, "get_user_embedding"):
        factors = model.get_user_embedding(), model.get_item_embedding()
    else:
        factors = tuple(getattr(model, f"{side}_factors{'_' * hasattr(model, 'user_ids_')}") for side in SIDES)
    users, items = (side.astype(np.float64) for side in factors)
    loss = np.sum((users.T @ users) * (items.T @ items)) + PENALTY * (np.sum(users**2) + np.sum(items**2))
    for start in range(0, len(users), 1000):
        part = matrix[start : start + 1000].tocoo()
        scores = np.einsum("ij,ij->i", users[start + part.row], items[part.col])
        loss += np.sum(alpha * part.data * (1 - scores) ** 2 - scores**2)
    return float(loss)


def als_job(alpha: float) -> Job:
    runs = {
        "fastml": lambda matrix: by_fastml(matrix, 10, alpha),
        "implicit": lambda matrix: by_implicit(matrix, 10, alpha),
        "irspack": lambda matrix: by_irspack(matrix, 10, alpha),
    }
    name = f"implicit ALS, 50,000 x 20,000, 64 factors, alpha={alpha}, 10 rounds"
    return Job(name, 2.5, lambda: (plays(),), runs, lambda model, matrix: als_loss(model, matrix, alpha), 0.01)


@cache
def trained(library: str) -> Any:
    """Each library's model, holding the same factors."""
    model, rng = (by_fastml if library == "fastml" else by_implicit)(plays(), 1), np.random.default_rng(0)
    for side, n in zip(SIDES, plays().shape, strict=True):
        setattr(model, f"{side}_factors{'_' * (library == 'fastml')}", rng.normal(size=(n, 64)).astype(np.float32))
    return model


JOBS = [
    network_job("float32 table 20,000 x 20", 2.5, table_classes, 32, 30),
    network_job("digits", 2, lambda: digits_split()[:2], 100, 5),
    *(
        sparse_network_job(name, make, model, 5)
        for name, make in SPARSE_INPUTS.items()
        for model in ("MLPClassifier", "MLPRegressor")
    ),
    *(sparse_scaler_job(name, make) for name, make in SPARSE_INPUTS.items()),
    als_job(1),
    als_job(10),
    Job(
        "recommend 10 to each of 50,000 users",
        2,
        lambda: (np.arange(50_000), plays()),
        {
            "fastml": lambda users, matrix: trained("fastml").recommend(users).scores,
            "implicit": lambda users, matrix: trained("implicit").recommend(users, matrix)[1],
        },
        spaced,
        1e-5,
    ),
]
