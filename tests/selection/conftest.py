import itertools

import numpy as np
import pytest
from sklearn.datasets import load_iris


@pytest.fixture
def petals():
    return load_iris().data[:, 2:]


@pytest.fixture
def make_grid_blobs():
    """Returns a function that generates unit-variance blobs on a grid of spacing 10, shuffled."""

    def make_blobs(n_columns, n_rows, cluster_size=60):
        rng = np.random.default_rng(0)
        centers = 10.0 * np.array(list(itertools.product(range(n_columns), range(n_rows))))
        rows = rng.permutation(np.repeat(centers, cluster_size, axis=0))
        return rows + rng.normal(size=rows.shape)

    return make_blobs


@pytest.fixture(
    params=["uniform 2", "uniform 10", "Gaussian 2", "Gaussian 10", "oblong", "tilted", "sphere"]
)
def noise(request):
    """Rows with no clusters."""
    rng = np.random.default_rng(0)
    uniform, normal = rng.random((600, 10)), rng.normal(size=(600, 10))
    return {
        "uniform 2": uniform[:, :2],
        "uniform 10": uniform,
        "Gaussian 2": normal[:, :2],
        "Gaussian 10": normal,
        "oblong": uniform * np.linspace(1, 3, 10),
        "tilted": normal @ rng.normal(size=(10, 10)),
        "sphere": normal[:, :3] / np.linalg.norm(normal[:, :3], axis=1, keepdims=True),
    }[request.param]
