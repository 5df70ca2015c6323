"""The top eigenvectors of a positive semi-definite operator, by block Lanczos with thick restarts.

See Wu and Simon (2000), "Thick-restart Lanczos method for large symmetric eigenvalue problems".
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastml._core.data.validation import Array
from fastml._core.linalg.spectrum import spectrum_of
from fastml._kernels.linalg.cholesky import cholesky
from fastml._kernels.linalg.long_rows import combine, inner_products, zero_rows

Operator = Callable[[Array], Array]  # from rows to their images

_INDEPENDENT = 1e-2  # the least eigenvalue of unit rows' products at which Cholesky's QR keeps working precision


class Effort(NamedTuple):
    restarts: int = 1  # at most
    block: int = 2  # vectors to a product, at first
    tolerance: float = 1e-11  # on each residual, relative to its eigenvalue
    patience: int = 0  # products between tests of convergence; with 0, it is tested only when the basis is full


class Eigenpairs(NamedTuple):
    values: Array
    vectors: Array  # as rows
    converged: bool


def basis_size(k: int, block: int = 2) -> int:
    """The most vectors held in a search for k."""
    return 2 * k + 16 * min(max(block, 2), 8) + 4 * block


def top_eigenvectors(operator: Operator, size: int, k: int, effort: Effort) -> Eigenpairs:
    """The k greatest eigenvalues, and their vectors. `size` is over `basis_size(k, k) + k`.

    Where the leading values are very close but unequal, it can stall, and then gives its best estimates.
    """
    block = 1 if k == 1 and effort.block == 2 else effort.block
    while True:
        found = _search(operator, size, k, block, effort)
        # A block of b vectors finds at most b copies of an eigenvalue, so where it finds b there may be more.
        last = found.values[block - 1 : -1]
        if block >= k or not found.converged or not (found.values[: len(last)] - last <= 1e-8 * last).any():
            return found
        block = min(k, 4 * block)


def _search(operator: Operator, size: int, k: int, block: int, effort: Effort) -> Eigenpairs:
    """`projected` is the lower triangle of the operator in the first `held` rows of the orthonormal `basis`."""
    room = basis_size(k, block)
    random = np.random.default_rng(0)
    basis = zero_rows(room + block, size)
    rest = zero_rows(block, size)
    projected = np.zeros((room, room))
    rest[:, :size] = random.random((block, size)) - 0.5
    _append(basis, 0, rest, np.zeros(block), size, random)
    held = restarts = untested = 0
    coupled = 0  # but for rounding, the next images have no part along the rows before this one
    while True:
        rest[:, :size] = operator(basis[held : held + block, :size])
        held += block
        near = _remove_overlaps(rest, basis[coupled:held])
        overlaps = _remove_overlaps(rest, basis[:held])
        coupling = _append(basis, held, rest, np.square(overlaps).sum(axis=1), size, random)
        overlaps[:, coupled:] += near
        projected[held - block : held, :held] = overlaps
        coupled = held - block
        untested += 1
        full = held + block > room
        if not full and not (0 < effort.patience <= untested and held >= k + block):
            continue
        untested = 0
        values, ritz_vectors = spectrum_of(projected[:held, :held])
        residuals = np.linalg.norm(ritz_vectors[:k, -block:] @ coupling, axis=1)
        converged = bool((residuals <= effort.tolerance * values[:k] + 1e-15 * values[0]).all())
        restarts += full
        if converged or restarts >= effort.restarts:
            vectors = zero_rows(k, size)
            combine(ritz_vectors[:k], basis[:held], vectors, False)
            return Eigenpairs(np.maximum(values[:k], 0), vectors[:, :size], converged)
        if full:
            kept = k + (held - k) // 3
            combine(ritz_vectors[:kept], basis[:held], basis[:kept], False)
            basis[kept : kept + block] = basis[held : held + block]
            projected[:kept, :kept] = np.diag(values[:kept])
            held, coupled = kept, 0


def _remove_overlaps(vectors: Array, basis: Array) -> Array:
    """Take from the vectors their parts along orthonormal rows, and return the sizes of those parts."""
    overlaps = inner_products(vectors, basis)
    combine(-overlaps, basis, vectors, True)
    return overlaps


def _append(basis: Array, held: int, vectors: Array, lost: Array, size: int, random: np.random.Generator) -> Array:
    """Append orthonormal rows that span `vectors`, and return the vectors in terms of them.

    The vectors have just been made orthogonal to the first `held` rows, and `lost` so much of their squared lengths.
    """
    added = basis[held : held + len(vectors)]
    products = inner_products(vectors, vectors)
    lengths = np.sqrt(products.diagonal() + lost)
    if lengths.all() and np.linalg.eigvalsh(products / lengths / lengths[:, None])[0] > _INDEPENDENT:
        triangles = cholesky(products)
        assert triangles is not None
        root, inverse = triangles
        combine(inverse.T, vectors, added, False)
        return root.T
    added[:] = vectors
    for row in range(held, held + len(vectors)):
        _orthonormalise(basis, row, size, random)
    return inner_products(vectors, added)


def _orthonormalise(basis: Array, row: int, size: int, random: np.random.Generator) -> None:
    """Make one row orthonormal to those before it. If it depends on them, a random one takes its place."""
    vector = basis[row : row + 1]
    length = math.sqrt(inner_products(vector, vector)[0, 0])
    while row:  # a projection that keeps most of the length leaves it orthogonal to working precision
        _remove_overlaps(vector, basis[:row])
        before, length = length, math.sqrt(inner_products(vector, vector)[0, 0])
        if length > before / 2:
            break
        if not length:
            vector[0, :size] = random.normal(size=size)
            length = math.sqrt(inner_products(vector, vector)[0, 0])
    vector /= length
