import numpy as np
import pytest

from fastk._data.conversion import check_values

LAYOUTS = {
    "row-major": np.ascontiguousarray,
    "column-major": np.asfortranarray,
    "reversed": lambda X: X[::-1].copy()[::-1],
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "padded": lambda X: np.hstack([X, X])[:, : X.shape[1]],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(700, 1), (700, 3), (9, 1100)], ids=str)
def test_check_values_finds_nan_in_any_position(cpu_path, layout, shape):
    rng = np.random.default_rng(0)
    X = LAYOUTS[layout](rng.random(shape, np.float32))
    check_values(X, "X", 1)
    for index in [0, X.size - 1, *rng.integers(X.size, size=20)]:
        row, column = np.unravel_index(index, shape)
        X[row, column] = np.nan
        with pytest.raises(ValueError, match=f"NaN, at row {row}, column {column}"):
            check_values(X, "X", 1)
        X[row, column] = 0
