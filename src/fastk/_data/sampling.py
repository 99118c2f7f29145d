"""Random samples of rows."""

import numpy as np
from numpy.typing import NDArray

from fastk._data.base import Dataset
from fastk._runtime.validation import Rng

SEED_BYTES = 16  # bytes; the entropy pool size of a `SeedSequence`. Affects results.


def draw_seed(rng: Rng) -> int:
    """Draw a seed for an independent `numpy.random.Generator`."""
    return int.from_bytes(rng.bytes(SEED_BYTES))


def sample_rows(data: Dataset, size: int, rng: Rng) -> NDArray[np.int64]:
    """Return up to `size` distinct indices of rows with weight > 0, in ascending order."""
    # Unlike `RandomState.choice`, `Generator.choice` does not permute all row indices.
    generator = np.random.default_rng(draw_seed(rng))
    row_count = data.n_nonzero_weights
    ranks = generator.choice(row_count, min(size, row_count), replace=False)
    return data.get_weighted_indices(np.sort(ranks))
