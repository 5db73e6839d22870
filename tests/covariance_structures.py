"""mclust's covariance structures in NumPy, from the definition of their letters."""

import numpy as np
from scipy import linalg


def _list_shapes(name, k, column_count):
    sizes = (1, column_count - 1, column_count * (column_count - 1) // 2)
    return [({"I": 0, "E": 1, "V": k}[letter], size) for letter, size in zip(name, sizes, strict=True)]


def count_coordinates(name, k, column_count):
    return sum(count * size for count, size in _list_shapes(name, k, column_count))


def _decompose(name, matrices):
    """Return the (k, d) eigenvalues and the eigenvectors, in an order that is common where the structure needs it."""
    if name[2] == "V":
        return np.linalg.eigh(matrices)
    vectors = np.eye(matrices.shape[1]) if name[2] == "I" else np.linalg.eigh(matrices.sum(0))[1]
    return np.einsum("ia,kij,ja->ka", vectors, matrices, vectors), vectors


def build_covariances(name, coordinates, k, column_count, center=None):
    """Move the log volumes, the log shapes and the angles of `center`, by default identity matrices."""
    shapes = _list_shapes(name, k, column_count)
    parts = np.split(coordinates, np.cumsum([count * size for count, size in shapes])[:-1])
    volume, shape, angles = (
        np.broadcast_to(part.reshape(count, size) if count else 0, (k, size))
        for part, (count, size) in zip(parts, shapes, strict=True)
    )
    values, vectors = (1, np.eye(column_count)) if center is None else _decompose(name, center)
    values = values * np.exp(volume + np.column_stack([shape, -shape.sum(1)]))
    generators = np.zeros((k, column_count, column_count))
    generators[:, *np.triu_indices(column_count, 1)] = angles
    vectors = vectors @ linalg.expm(generators - generators.mT)
    return (vectors * values[:, None]) @ vectors.mT


def assert_has_structure(name, matrices, rtol=1e-9):
    values, vectors = _decompose(name, matrices)
    assert (values > 0).all()
    np.testing.assert_allclose((vectors * values[:, None]) @ vectors.mT, matrices, atol=rtol * values.max())
    log_volumes = np.log(values).mean(1, keepdims=True)
    log_shapes = np.log(values) - log_volumes
    if name[0] == "E":
        np.testing.assert_allclose(log_volumes - log_volumes[0], 0, atol=rtol)
    if name[1] != "V":
        np.testing.assert_allclose(log_shapes - (log_shapes[0] if name[1] == "E" else 0), 0, atol=rtol)
